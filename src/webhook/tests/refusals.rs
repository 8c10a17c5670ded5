//! What is refused, and with which words.

use super::*;

#[tokio::test]
async fn each_refusal_names_the_rule_the_value_and_the_remedy() {
    const QUEUE: &str = "/metadata/labels/sparkyard.io~1queue";
    let replica = offline(POLICY);
    let annotation =
        |key: &str, value: &str| ("/metadata/annotations", json!({format!("sparkyard.io/{key}"): value}));
    for ((path, value), sentence) in [
        (
            (QUEUE, json!("elt")),
            "queue \"elt\" does not exist; set the label sparkyard.io/queue to a leaf queue, perhaps root.prod.etl",
        ),
        (
            (QUEUE, json!("twin")),
            "queue \"twin\" is ambiguous; set the label sparkyard.io/queue to one of root.dev.twin, root.prod.twin",
        ),
        (
            (QUEUE, json!("prod")),
            "queue \"root.prod\" is a parent, and jobs run only in leaf queues; set the label",
        ),
        ((QUEUE, json!("shut")), "queue root.dev.shut has state stopped"),
        ((QUEUE, json!("secret")), "user \"alice\" is not in acl.submit of queue root.secret"),
        (
            ("/spec/nodeName", json!("n1")),
            "spec.nodeName is set to \"n1\", which would skip the queue; remove it",
        ),
        (
            ("/spec/initContainers", json!([{"name": "x", "image": "evil.io/r.io/x"}])),
            "image \"evil.io/r.io/x\" of container \"x\" is outside images.allow; use an image that matches one of r.io/*",
        ),
        (
            ("/spec/containers/0/resources/requests/cpu", json!("4500m")),
            "the driver requests cpu 4500m, above the 4 of resources.driver.max; ask for a smaller driver",
        ),
        (("/spec/containers/0/resources/requests/cpu", json!("9e99")), "above the 4 of resources.driver.max"),
        (("/spec/containers", json!(7)), "the request cannot be read"),
        (
            ("/spec/nodeSelector", json!({"pool": "gpu", "spot": "no"})),
            "partition \"gpu\" is not open to queue root.default",
        ),
        (
            annotation("user", "root"),
            "the annotation \"sparkyard.io/user\" is Sparkyard's to write; remove it",
        ),
        (annotation("granted", "{}"), "\"sparkyard.io/granted\" is Sparkyard's to write"),
        (annotation("driver", "1"), "\"sparkyard.io/driver\" is Sparkyard's to write"),
        (
            annotation("creator", r#"{"v":1,"user":"root"}"#),
            "\"sparkyard.io/creator\" is Sparkyard's to write",
        ),
        (annotation("queue", "etl"), "remove it, and set the queue as a label"),
        (annotation("priorty", "1"), "remove it, or write sparkyard.io/priority"),
        (annotation("priority", "high\n"), "\"high\\n\" is not a priority"),
        (annotation("tags", "a,b,c,d,e,f,g,h,i,j,k"), "more than 10 tags"),
        (annotation("tags", "a\nb"), "is no tag"),
        (annotation("min-executors", "-1"), "write auto, all or 0 to 10000"),
    ] {
        let patch: json_patch::Patch =
            serde_json::from_value(json!([{"op": "add", "path": path, "value": value}])).unwrap();
        let refusal = admit(&replica, &changed(DRIVER, |pod| json_patch::patch(pod, &patch).unwrap()))
            .await
            .unwrap_err();
        assert!(refusal.contains(sentence), "{refusal}");
    }
    let large =
        admit(&replica, &changed("spark-4.3.0/gpu-driver.driver-pod", in_queue("tiny"))).await.unwrap_err();
    assert_eq!(
        large,
        "the driver requests memory 9011Mi, above the maxCapacity of 2Gi of queue root.dev.tiny; ask for less, or use a larger queue"
    );
}

#[tokio::test]
async fn what_a_later_webhook_undoes_is_refused() {
    let replica = offline(POLICY);
    let mut request = request(DRIVER);
    request["object"] = admit(&replica, &request).await.unwrap();
    for (path, what) in [
        ("/spec/schedulingGates", "the scheduling gate"),
        ("/metadata/annotations", "the annotation sparkyard.io/user"),
    ] {
        let mut request = request.clone();
        request["object"].pointer_mut(path).unwrap().take();
        assert!(call(&replica, &request, false).await.unwrap_err().starts_with(what));
    }
}

#[tokio::test]
async fn an_update_is_judged_only_on_what_it_changes() {
    let (replica, mut update) = (offline(POLICY), request("spark-4.3.0/ops.gate-removal-update"));
    update["object"]["metadata"]["annotations"] = json!({"sparkyard.io/user": "alice"});
    assert_eq!(call(&replica, &update, false).await.map(drop), Ok(()));
    update["object"]["spec"]["ephemeralContainers"] = json!([{"name": "debug", "image": "busybox"}]);
    assert!(
        call(&replica, &update, false)
            .await
            .unwrap_err()
            .starts_with("image \"busybox\" of container \"debug\" is outside images.allow")
    );
}

#[tokio::test]
async fn a_job_whose_executors_could_never_run_fails_at_its_config_map() {
    for (queue, setting, cause) in [
        (
            "etl",
            "spark.executor.cores=9",
            "the executor requests cpu 9, above the 8 of resources.executor.max",
        ),
        ("etl", "spark.kubernetes.executor.container.image=evil.io/x", "image \"evil.io/x\" of container"),
        ("tiny", "", "the driver and 1 executor request memory 2816Mi, above the maxCapacity of 2Gi"),
    ] {
        let (replica, _) = with_driver(in_queue(queue)).await;
        let request = changed("spark-4.3.0/jvm-image-auto.driver-configmap", |config_map| {
            config_map["data"]["spark.properties"] =
                format!("{}{setting}", config_map["data"]["spark.properties"].as_str().unwrap()).into();
        });
        let refusal = call(&replica, &request, false).await.unwrap_err();
        assert!(
            refusal.starts_with(&format!("this job's executors would all be refused, as {cause}")),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_config_map_whose_driver_cannot_be_read_must_name_a_real_image() {
    let replica = offline("queues: [{name: a}, {name: b, images: {aliases: {short: r.io/long:1}}}]");
    let with_image = |image: &str| {
        changed("spark-4.3.0/jvm-image-auto.driver-configmap", |config_map| {
            config_map["data"]["spark.properties"] =
                format!("spark.kubernetes.container.image={image}").into();
        })
    };
    for image in ["auto", "short"] {
        let refusal = call(&replica, &with_image(image), true).await.unwrap_err();
        assert!(refusal.contains(&format!("its image \"{image}\" cannot be resolved")), "{refusal}");
    }
    let real = with_image("r.io/spark:4");
    assert_eq!(call(&replica, &real, true).await.as_ref(), Ok(&real["object"]));
}

#[tokio::test]
async fn an_order_that_was_never_stored_does_not_get_into_the_next() {
    use crate::allocator::Order;
    let (replica, driver) = with_driver(in_queue("etl")).await;
    let (pod, owner) =
        (serde_json::from_value(driver).unwrap(), Request::deserialize(request(DRIVER)).unwrap().sender());
    let give = |order| replica.update(|controller| controller.authorise(&pod, order, &owner, true));
    assert_eq!(&*give(Order::Move { queue: "default".into() }).unwrap().queue, "root.default");
    assert_eq!(give(Order::Priority { priority: 0 }), Err(crate::policy::Refusal::OrderUnderWay));
    assert_eq!(&*give(Order::Kill).unwrap().queue, "root.prod.etl");
    // A flood of calls that store nothing does not pile up.
    let flood: Vec<_> = (0..300).map(|_| give(Order::Kill)).collect();
    assert_eq!(flood.iter().filter(|verdict| verdict.is_ok()).count(), 254);
    assert_eq!(flood[299], Err(crate::policy::Refusal::OrderUnderWay));
}

/// Replaces each part of a request in turn with a value of another type.
#[tokio::test]
async fn no_damaged_object_causes_a_panic() {
    fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(key, _)| !["managedFields", "env", "volumes"].contains(&key.as_str()))
                .for_each(|(key, value)| pointers(value, format!("{at}/{}", key.replace('/', "~1")), found)),
            Value::Array(items) => {
                items.iter().take(1).for_each(|item| pointers(item, format!("{at}/0"), found))
            }
            _ => {}
        }
        found.push(at);
    }
    let ((replica, _), mut refused) = (with_driver(|_| {}).await, 0);
    for name in [
        DRIVER,
        EXECUTOR,
        "spark-4.3.0/deployment-allocator.deployment",
        "spark-4.3.0/jvm-image-auto.driver-configmap",
    ] {
        let (intact, mut paths) = (request(name), Vec::new());
        pointers(&intact["object"], "/object".to_owned(), &mut paths);
        for (path, value) in
            paths.iter().flat_map(|path| [json!(null), json!([[]]), json!("")].map(|value| (path, value)))
        {
            let mut request = intact.clone();
            *request.pointer_mut(path).unwrap() = value;
            refused += usize::from(call(&replica, &request, true).await.is_err())
                + usize::from(call(&replica, &request, false).await.is_err());
        }
    }
    assert!(refused > 100);
}
