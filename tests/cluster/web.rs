//! Who may see and do what over HTTP, asked of a follower so that each answer is the leader's.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::api::Api;
use xtask::cluster::Options;
use xtask::spark::{self, PODS};

use crate::yard::{Yard, client_pod, eventually, eventually_says, policy, text, with};

/// The user name of a service account in the namespace `default`.
pub fn account(name: &str) -> String {
    format!("system:serviceaccount:default:{name}")
}

/// Creates that account, and returns a token of it.
pub fn token_of(yard: &Yard, name: &str) -> String {
    yard.api
        .post("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": name}}))
        .unwrap();
    yard.account_token("default", name, &Value::Null).unwrap()
}

pub fn bind(yard: &Yard, namespace: &str, (kind, role): (&str, &str), user: &str) {
    let binding = json!({
        "metadata": {"generateName": "test-"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role},
        "subjects": [{"kind": "User", "name": user}],
    });
    yard.api
        .post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings"), &binding)
        .unwrap();
}

#[track_caller]
fn assert_fails(result: Result<Value>, code: u16, words: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.starts_with(&format!("{code}: ")) && error.contains(words), "{error}");
}

/// A namespace that only carol may use, with her application `secret`.
fn hide_an_app(yard: &Yard) {
    yard.api.post("/api/v1/namespaces", &json!({"metadata": {"name": "private"}})).unwrap();
    bind(yard, "private", ("ClusterRole", "edit"), "carol");
    let pod = with(client_pod("secret", 1, "small"), |pod| {
        (pod["metadata"]["namespace"], pod["spec"]["serviceAccountName"]) =
            ("private".into(), "default".into())
    });
    eventually(true, || yard.user("carol").post("/api/v1/namespaces/private/pods", &pod).is_ok());
}

#[test]
fn tokens_decide_what_is_seen_and_who_may_kill_move_and_change_priority() {
    let [owner, admin] = ["owner", "admin"].map(account);
    let queues = format!(
        "minExecutors: 0\nmaxDriverShare: 100%\nqueues:\n\
         - {{name: a, capacity: 50%, acl: {{admin: {{users: ['{admin}']}}}}}}\n\
         - {{name: b, capacity: 50%, acl: {{admin: {{users: ['{admin}']}}}}}}\n\
         - {{name: small, maxCapacity: {{cpu: 1}}, acl: {{admin: {{users: ['{admin}']}}}}}}\n\
         - {{name: closed, acl: {{submit: {{users: [carol]}}}}}}"
    );
    let flags = "--anonymous-read=false".to_owned();
    let yard =
        Yard::with(Options { policy: Some(policy(&queues)), replicas: 2, flags, ..Options::default() });
    let nobody = yard.replica(1 - yard.leader().unwrap()).unwrap();
    let with_token = |token: &str| Api::new(&nobody.url, &yard.ca_bundle(), Some(token)).unwrap();
    bind(&yard, "sparkyard-system", ("Role", "sparkyard-viewer"), &account("viewer"));
    let [as_owner, as_admin, stranger, viewer] =
        ["owner", "admin", "stranger", "viewer"].map(|name| with_token(&token_of(&yard, name)));
    hide_an_app(&yard);
    eventually(json!("RUNNING"), || {
        viewer.get("/api/v1/apps/secret").unwrap_or_default()["app"]["state"].take()
    });
    yard.user(&owner).post(PODS, &client_pod("blocked", 1, "small")).unwrap();
    let jobs = ["json-owner", "json-admin", "yarn-owner", "yarn-admin"];
    for job in jobs {
        spark::submit(&yard.user(&owner), &spark::driver(job, "a"), "").unwrap();
    }
    eventually(5, || viewer.list("/api/v1/apps?state=RUNNING").unwrap().len());

    let for_viewers =
        ["queues", "queues/a", "nodes", "usage", "policy"].map(|path| format!("/api/v1/{path}"));
    let for_viewers =
        [&for_viewers[..], &["metrics", "scheduler", "nodes"].map(|path| format!("/ws/v1/cluster/{path}"))];
    for path in for_viewers.concat() {
        assert_fails(nobody.get(&path), 401, "needs a Kubernetes token");
        assert_fails(stranger.get(&path), 403, "ask an administrator for the Role sparkyard-viewer");
        viewer.get(&path).unwrap();
    }
    for path in
        ["/api/v1/session", "/api/v1/apps", "/api/v1/apps/none", "/ws/v1/cluster/info", "/ws/v1/cluster/apps"]
    {
        assert_fails(nobody.get(path), 401, "needs a Kubernetes token");
        assert_fails(with_token("wrong").get(path), 401, "does not accept this token");
    }
    for path in ["/", "/cluster", "/metrics", "/healthz", "/api/v1/status"] {
        nobody.get(path).unwrap();
    }
    let for_audience = |audience: &str| {
        let path = "/api/v1/namespaces/default/serviceaccounts/viewer/token";
        let issued = yard.api.post(path, &json!({"spec": {"audiences": [audience]}})).unwrap();
        with_token(&text(&issued["status"]["token"])).get("/api/v1/session")
    };
    let session = for_audience("sparkyard").unwrap();
    assert_eq!((text(&session["user"]), &session["deciding"]), (account("viewer"), &json!(true)));
    assert_fails(for_audience("vault"), 401, "does not accept this token");

    // Everyone may list pods in the namespace spark, and only carol in the other.
    for path in ["/api/v1/apps", "/ws/v1/cluster/apps", "/api/v1/apps/blocked"] {
        let [all, part] = [&viewer, &stranger].map(|caller| caller.get(path).unwrap().to_string());
        assert!(all.contains("carol") && part.contains("blocked"), "{all}\n{part}");
        assert!(!["carol", "secret", "private"].iter().any(|word| part.contains(word)), "{part}");
    }
    let why = stranger.get("/api/v1/apps/blocked").unwrap()["why"].take();
    assert_eq!((&why["reason"], &why["moreHolders"]), (&json!("QueueFull"), &json!(1)));
    let counted = stranger.get("/ws/v1/cluster/appstatistics?states=running").unwrap();
    assert_eq!(counted["appStatInfo"]["statItem"][0]["count"], 4);
    assert_fails(stranger.get("/api/v1/apps/secret"), 404, "that you may see");
    assert_fails(
        stranger.post("/api/v1/apps/secret/orders", &json!({"action": "kill"})),
        404,
        "that you may see",
    );
    assert_fails(
        stranger.get("/api/v1/apps?namespace=private"),
        403,
        "may not list pods in namespace private",
    );

    // The administrator of its queue sees carol's job, though not her namespace.
    for path in
        ["/api/v1/apps", "/api/v1/apps?namespace=private", "/api/v1/apps/secret", "/api/v1/apps/blocked"]
    {
        assert!(as_admin.get(path).unwrap().to_string().contains("carol"), "{path}");
    }
    assert_eq!(as_admin.list("/api/v1/apps?namespace=private").unwrap().len(), 1);

    let targets = as_owner.list("/api/v1/apps/json-owner/queues").unwrap();
    assert_eq!(
        targets.iter().map(|target| text(&target["queue"])).collect::<Vec<_>>(),
        ["root.b", "root.small"]
    );
    assert!(targets[0]["refusal"].is_null() && text(&targets[1]["refusal"]).contains("maxCapacity"));
    assert_fails(stranger.get("/api/v1/apps/json-owner/queues"), 403, "neither owns this application");

    let order = |caller: &Api, job: &str, order: Value| {
        if job.starts_with("json") {
            return caller.post(&format!("/api/v1/apps/{job}/orders"), &order);
        }
        let field =
            ["queue", "priority"].into_iter().find(|field| order.get(field).is_some()).unwrap_or("state");
        let body = json!({field: order.get(field).unwrap_or(&json!("KILLED"))}).to_string();
        caller.send("PUT", &format!("/ws/v1/cluster/apps/{job}/{field}"), "application/json", body)
    };
    let move_to = |queue: &str| json!({"action": "move", "queue": queue});
    assert_fails(
        order(&as_owner, "json-owner", move_to("closed")),
        403,
        "is not in acl.submit of queue root.closed",
    );
    assert_fails(order(&as_owner, "yarn-owner", move_to("small")), 409, "maxCapacity");
    assert_fails(order(&as_owner, "json-owner", move_to("typo")), 400, "does not exist; move it to");
    let as_form =
        as_owner.send("POST", "/api/v1/apps/json-owner/orders", "text/plain", r#"{"action":"kill"}"#.into());
    assert_fails(as_form, 400, "as application/json");
    for (wanted, field, value, event) in [
        (json!({"action": "priority", "priority": 7}), "priority", json!(7), "given priority 7"),
        (move_to("b"), "queue", json!("root.b"), "moved to queue root.b"),
        (json!({"action": "kill"}), "state", json!("KILLED"), "killed"),
    ] {
        let user_of =
            |job: &str| if job.ends_with("owner") { (&as_owner, &owner) } else { (&as_admin, &admin) };
        for job in jobs {
            assert_fails(order(&nobody, job, wanted.clone()), 401, "needs a Kubernetes token");
            for other in [&stranger, &viewer] {
                assert_fails(
                    order(other, job, wanted.clone()),
                    403,
                    "neither owns this application nor is in acl.admin",
                );
            }
            assert_ne!(viewer.get(&format!("/api/v1/apps/{job}")).unwrap()["app"][field], value);
            order(user_of(job).0, job, wanted.clone()).unwrap();
        }
        for job in jobs {
            eventually(value.clone(), || {
                viewer.get(&format!("/api/v1/apps/{job}")).unwrap()["app"][field].take()
            });
            eventually_says(&format!("{event} by user \"{}\"", user_of(job).1), || yard.events(job));
        }
    }
    eventually([0; 4], || yard.counts(jobs));
    assert_fails(order(&as_owner, "json-owner", move_to("a")), 409, "has ended");
}
