//! Jobs that a gateway submits for someone else.

use super::*;

const GATEWAY: &str = "system:serviceaccount:tools:airflow";
const GATEWAYS: &str = "
images: {default: r.io/spark:4}
proxyUsers: {'system:serviceaccount:tools:airflow': {users: [ann], groups: [analysts]}, everyones: '*'}
users: {bo: {groups: [analysts]}}
queues: [{name: default}, {name: ops, acl: {submit: {groups: [ops]}}}]
";

async fn user_or_refusal(replica: &Replica, request: &Value) -> String {
    admit(replica, request).await.map_or_else(|refusal| refusal, |pod| outcome(&pod)[1].to_owned())
}

#[tokio::test]
async fn a_driver_counts_as_its_proxy_users_only_if_a_gateway_may_say_so() {
    let replica = offline(GATEWAYS);
    let driver = |sender: &str, args: &str| {
        sent_by(sender, DRIVER, |pod| pod["spec"]["containers"][0]["args"] = args.split(' ').collect())
    };
    for (sender, args, expected) in [
        (GATEWAY, "driver --proxy-user ann --properties-file f", "ann"),
        (GATEWAY, "driver --proxy-user bo --properties-file f", "bo"),
        (GATEWAY, "driver --proxy-user eve --properties-file f", "proxyUsers does not let"),
        (GATEWAY, "driver --properties-file f a.jar --proxy-user ann", GATEWAY),
        (GATEWAY, "driver --properties-file f a.jar driver --proxy-user ann", "the pod names more than one"),
        (GATEWAY, "x driver --proxy-user eve --properties-file f", "proxyUsers does not let"),
        ("everyones", "driver --proxy-user eve --properties-file f", "eve"),
        ("everyones", "driver --proxy-user system:admin --properties-file f", "proxyUsers does not let"),
        ("stranger", "driver --proxy-user ann --properties-file f", "stranger"),
    ] {
        let found = user_or_refusal(&replica, &driver(sender, args)).await;
        assert!(found.starts_with(expected), "{sender} {args}: {found}");
    }
    let for_ann = driver(GATEWAY, "driver --proxy-user ann");
    let mut in_ops = for_ann.clone();
    in_queue("ops")(&mut in_ops["object"]);
    assert!(user_or_refusal(&replica, &in_ops).await.starts_with("user \"ann\" is not in acl.submit"));

    store(&replica, admit(&replica, &for_ann).await.unwrap(), &json!("1"));
    let mut from_job = driver(GATEWAY, "driver --proxy-user bo");
    from_job["userInfo"]["extra"] = json!({"authentication.kubernetes.io/pod-uid": ["1"]});
    assert!(user_or_refusal(&replica, &from_job).await.starts_with("a Spark pod cannot act for"));
}

#[tokio::test]
async fn a_gateways_client_mode_job_outlasts_a_change_of_proxy_users_and_no_stranger_joins_it() {
    let (replica, unlisted) =
        (offline(GATEWAYS), "images: {default: r.io/spark:4}\nqueues: [{name: default}]");
    let executor = |sender: &str, id: &str, users: &[&str]| {
        sent_by(sender, "spark-3.5.10/client-mode.executor-pod", |pod| {
            pod["metadata"]["labels"]["spark-app-selector"] = id.into();
            let variables = users.iter().map(|user| json!({"name": "SPARK_USER", "value": user}));
            pod["spec"]["containers"][0]["env"] = variables.collect();
        })
    };
    let judged =
        async |sender, id, users: &[&str]| user_or_refusal(&replica, &executor(sender, id, users)).await;
    assert_eq!(judged(GATEWAY, "a", &["airflow"]).await, GATEWAY);
    assert!(
        judged(GATEWAY, "a", &["root"])
            .await
            .ends_with("set SPARK_USER=airflow for a job of the gateway's own")
    );
    assert!(judged(GATEWAY, "a", &["ann", "bo"]).await.starts_with("the pod names more than one"));
    store(&replica, admit(&replica, &executor(GATEWAY, "a", &["ann"])).await.unwrap(), &json!("1"));
    assert_eq!(judged("stranger", "a", &["ann"]).await, "stranger");

    replica.set_policy(policy(unlisted));
    assert_eq!(judged(GATEWAY, "a", &["ann"]).await, "ann");
    assert_eq!(judged(GATEWAY, "b", &["ann"]).await, GATEWAY);
    store(&replica, admit(&replica, &executor(GATEWAY, "b", &["root"])).await.unwrap(), &json!("2"));
    replica.set_policy(policy(GATEWAYS));
    assert_eq!(judged(GATEWAY, "b", &["root"]).await, GATEWAY);
}
