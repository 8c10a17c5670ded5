//! The three verbs on requests recorded from kube-scheduler, in both of its forms.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Reply, VerbCall};
use crate::allocator::tests::world::node;
use crate::kubernetes::{Replica, now};
use crate::report;
use crate::spark::observe;
use crate::testing::{offline, recorded};

const FORMS: [&str; 2] = ["nodecache", "fullnodes"];

fn replica(queue: &str) -> Arc<Replica> {
    let replica = offline(&format!("nodes: {{exclude: [n2]}}\nqueues: [{{name: default, {queue}}}]"));
    replica.edit_ledger(|ledger| {
        ledger.replace_nodes(["n0", "n1", "n2"].map(|name| node(name, "cpu=4 memory=4Gi")).into())
    });
    replica
}

/// The recorded call, for an ungated executor of this size.
fn call(name: &str, uid: &str, cpu: &str) -> Value {
    let mut call = recorded(&format!("kube-scheduler/{name}"));
    call["Pod"]["metadata"] = json!({"name": uid, "namespace": "spark", "uid": uid, "labels": {"spark-role": "executor"}, "annotations": {"sparkyard.io/user": "alice"}});
    call["Pod"]["spec"]["schedulerName"] = "sparkyard".into();
    call["Pod"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    call
}

fn args<T: serde::de::DeserializeOwned>(call: &Value) -> T {
    serde_json::from_str(&call.to_string()).unwrap()
}

fn ask(
    verb: fn(&Replica, &VerbCall<'_>) -> Reply,
    replica: &Replica,
    call: &Value,
    may_choose: bool,
) -> Value {
    serde_json::from_slice(&verb(replica, &VerbCall { body: &call.to_string(), may_choose }).unwrap())
        .unwrap()
}

fn filter(replica: &Replica, call: &Value) -> (Vec<String>, Value) {
    outcome(call, &ask(super::filter, replica, call, false))
}

fn choose(replica: &Replica, call: &Value) -> Vec<String> {
    outcome(call, &ask(super::filter, replica, call, true)).0
}

/// The nodes that pass, in the form in which they were offered, and the reasons of the others.
fn outcome(call: &Value, result: &Value) -> (Vec<String>, Value) {
    assert_eq!(
        (result["Nodes"].is_null(), result["NodeNames"].is_null()),
        (call["Nodes"].is_null(), call["NodeNames"].is_null())
    );
    let whole =
        result["Nodes"]["items"].as_array().into_iter().flatten().map(|node| &node["metadata"]["name"]);
    let mut names: Vec<_> = whole
        .chain(result["NodeNames"].as_array().into_iter().flatten())
        .map(|name| name.as_str().unwrap().to_owned())
        .collect();
    names.sort();
    (names, result["FailedAndUnresolvableNodes"].clone())
}

#[tokio::test]
async fn filter_passes_what_the_queue_allows_and_gives_the_reason_otherwise() {
    for name in FORMS.map(|form| format!("filter-{form}")) {
        let replica = replica("maxCapacity: 25%");
        for _ in 0..2 {
            let (passed, failed) = filter(&replica, &call(&name, "first", "2"));
            assert_eq!(passed, ["n0", "n1"]);
            assert_eq!(
                failed,
                json!({"n2": "node(s) are excluded, not ready, or outside the job's partition or zone"})
            );
            let (passed, failed) = filter(&replica, &call(&name, "second", "1"));
            assert!(passed.is_empty());
            assert_eq!(
                failed["n0"],
                "held by Sparkyard: it needs cpu 1, and queue root.default is at its maxCapacity of cpu 2"
            );
        }
        assert_eq!(replica.read(report::queue_views)[0].used.cpu(), 2000);
        let mut foreign = call(&name, "web", "1");
        foreign["Pod"]["metadata"]["labels"].take();
        assert_eq!(filter(&replica, &foreign).0, ["n0", "n1", "n2"]);
    }
}

#[tokio::test]
async fn prioritize_scores_from_0_to_10() {
    for (form, (scoring, expected)) in FORMS.into_iter().zip([("pack", [10, 3]), ("spread", [0, 7])]) {
        let replica = replica(&format!("scoring: {scoring}"));
        let mut busy = call("filter-nodecache", "busy", "3")["Pod"].take();
        busy["spec"]["nodeName"] = "n0".into();
        replica.edit_ledger(|ledger| ledger.observe(observe::pod(&args(&busy), Some("sparkyard")), now()));
        filter(&replica, &call("filter-nodecache", "new", "1"));
        let scores =
            ask(super::prioritize, &replica, &call(&format!("prioritize-{form}"), "new", "1"), false);
        let of = |name| scores.as_array().unwrap().iter().find(|score| score["Host"] == name).unwrap();
        assert_eq!(["n0", "n1"].map(|name| of(name)["Score"].clone()), expected);
    }
}

fn offering(uid: &str, cpu: &str, nodes: &[&str]) -> Value {
    let mut call = call("filter-nodecache", uid, cpu);
    call["NodeNames"] = nodes.into();
    call
}

#[tokio::test]
async fn one_node_is_chosen_by_the_queues_scoring_and_only_at_the_first_attempt() {
    for (form, (scoring, is_same)) in FORMS.into_iter().zip([("pack", true), ("spread", false)]) {
        let replica = replica(&format!("scoring: {scoring}"));
        let [first, second] = ["first", "second"].map(|uid| call(&format!("filter-{form}"), uid, "1"));
        let chosen = [&first, &second].map(|call| choose(&replica, call));
        assert_eq!((chosen.each_ref().map(Vec::len), chosen[0] == chosen[1]), ([1, 1], is_same), "{scoring}");
        assert_eq!(choose(&replica, &first), ["n0", "n1"]);
    }
}

#[tokio::test]
async fn in_a_sample_without_its_node_a_pod_takes_its_reservation_along_and_no_other_pods_room() {
    let replica = replica("scoring: pack");
    assert_eq!(choose(&replica, &offering("first", "3", &["n2", "n1"])), ["n1"]);
    assert!(choose(&replica, &offering("second", "3", &["n1", "n2"])).is_empty());
    assert_eq!(choose(&replica, &offering("second", "3", &["n1", "n0"])), ["n0"]);
}

#[tokio::test]
async fn a_node_with_a_soft_taint_is_usable_but_never_chosen() {
    let replica = replica("scoring: pack");
    for (name, expected) in [("n0", &["n1"][..]), ("n1", &["n0", "n1"])] {
        let tainted = json!({
            "metadata": {"name": name},
            "spec": {"taints": [{"key": "to-be-removed", "effect": "PreferNoSchedule"}]},
            "status": {"allocatable": {"cpu": "4", "memory": "4Gi", "pods": "110"}},
        });
        replica.edit_ledger(|ledger| ledger.set_node(&name.into(), Some(observe::node(&args(&tainted)))));
        assert_eq!(choose(&replica, &offering(name, "1", &["n0", "n1"])), expected);
    }
}

#[tokio::test]
async fn a_pod_with_a_preference_keeps_all_its_nodes() {
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]});
    for (part, key, value) in [
        ("spec", "affinity", json!({"nodeAffinity": preferred})),
        ("spec", "affinity", json!({"podAffinity": preferred})),
        ("spec", "affinity", json!({"podAntiAffinity": preferred})),
        ("spec", "topologySpreadConstraints", json!([{"topologyKey": "zone"}])),
        ("spec", "tolerations", json!([{"operator": "Exists"}])),
        ("spec", "volumes", json!([{"persistentVolumeClaim": {"claimName": "shuffle"}}])),
        ("spec", "resourceClaims", json!([{"name": "gpu"}])),
        ("metadata", "ownerReferences", json!([{"kind": "StatefulSet"}])),
    ] {
        let mut call = offering("pod", "1", &["n0", "n1"]);
        call["Pod"][part][key] = value;
        assert_eq!(choose(&replica("scoring: pack"), &call), ["n0", "n1"], "{key}");
    }
}

#[tokio::test]
async fn preempt_evicts_nobody_for_a_pod_that_may_not_run_and_never_a_driver() {
    for name in FORMS.map(|form| format!("preempt-{form}")) {
        let replica = replica("maxCapacity: 50%");
        let preempt = |uid, cpu| {
            ask(super::preempt, &replica, &call(&name, uid, cpu), false)["NodeNameToMetaVictims"].take()
        };
        let allowed = preempt("first", "3");
        assert_eq!(allowed.as_object().unwrap().keys().collect::<Vec<_>>(), ["n0", "n1"]);
        assert_eq!(preempt("second", "3"), json!({}));

        let mut driver = call(&name, allowed["n0"]["Pods"][0]["UID"].as_str().unwrap(), "1")["Pod"].take();
        driver["metadata"]["labels"]["spark-role"] = "driver".into();
        replica.edit_ledger(|ledger| ledger.observe(observe::pod(&args(&driver), Some("sparkyard")), now()));
        assert_eq!(preempt("first", "3"), json!({"n1": allowed["n1"]}));
    }
}

#[tokio::test]
async fn a_name_with_escapes_is_understood_and_one_that_is_no_string_is_refused() {
    let (replica, call) = (replica("scoring: pack"), offering("pod", "1", &["n0", "n2"]));
    let with_name = |name: &str| {
        let body = call.to_string().replace(r#""n0""#, name);
        super::filter(&replica, &VerbCall { body: &body, may_choose: false })
    };
    assert_eq!(
        outcome(&call, &serde_json::from_slice(&with_name(r#""\u006e0""#).unwrap()).unwrap()).0,
        ["n0"]
    );
    assert!(with_name("0").unwrap_err().to_string().contains("expected a string"));
}

#[test]
fn a_call_with_absurdly_many_nodes_or_containers_is_not_read() {
    let read = |names: usize, containers: usize| {
        let call = json!({"Pod": {"spec": {"containers": vec![json!({}); containers]}}, "NodeNames": vec![""; names]});
        serde_json::from_str::<super::ExtenderArgs<'_>>(&call.to_string()).is_ok()
    };
    assert_eq!([read(50_000, 10), read(50_001, 10), read(10, 60_000)], [true, false, false]);
}
