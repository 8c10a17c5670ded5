//! A replica's mirror while a namespace changes its mode and pods are adopted, on a clock that the test sets.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::adoption::Adopter;
use super::calls::{Call, Failure, Outbox, Reply};
use super::clock::Now;
use super::mirror::Mirror;
use super::{PodChange, PodList, Watched};
use crate::allocator::tests::world::node;
use crate::allocator::{Action, AppKey, Time};
use crate::policy::Role;
use crate::report;
use crate::spark::WholePod;
use crate::spark::admission::{Decision, Installation};
use crate::spark::adoption::{self, Adoption};
use crate::spark::annotations::Requester;
use crate::spark::driver_lookup::{Known, ReadPods};
use crate::spark::modes::{Mode, Modes, NamespaceMode};
use crate::spark::unguarded::Leftover;
use crate::spark::what_if::Submitter;
use crate::testing::policy;

/// One node of eight cores, the namespace `team` whose mode changes, and the enforced one `others`.
struct Site {
    mirror: Mirror,
    pods: BTreeMap<String, Value>,
    now: Time,
}

fn typed(raw: &Value) -> WholePod {
    WholePod::deserialize(raw).unwrap()
}

impl Site {
    fn new(mode: Mode) -> Self {
        let queues = "preemption: {after: 1s}\nqueues: [{name: a, capacity: 10%}, {name: b, acl: {submit: {users: [alice]}}}]";
        let mut site = Self {
            mirror: Mirror::new(Arc::new(policy(queues))),
            pods: BTreeMap::new(),
            now: Time::from_millis(100_000),
        };
        site.apply(Watched::Nodes(vec![node("node", "cpu=8 memory=8Gi pods=110")]));
        site.apply(Watched::Installed(Some(Time::from_millis(0))));
        site.set_mode(mode);
        site
    }

    fn apply(&mut self, watched: Watched) {
        self.mirror.apply(watched, true, self.now);
    }

    fn set_mode(&mut self, mode: Mode) {
        let labelled = HashMap::from([("team".into(), mode), ("others".into(), Mode::Enforce)]);
        let modes = Arc::new(Modes::new(&labelled, &[("team".to_owned(), self.now.to_string())].into()));
        self.apply(Watched::Modes(modes.clone(), true));
        let mut list = PodList::default();
        for pod in self.pods.values().map(typed) {
            list.push(PodChange::in_mode(modes.of_pod(&pod), &pod, true, None), &self.mirror.ledger);
        }
        self.apply(Watched::Pods(list, self.mirror.progress.epoch));
    }

    /// A client-mode executor of one core, whose job has its namespace's name.
    fn executor(&self, namespace: &str, name: &str, queue: &str, node: Option<&str>) -> Value {
        let labels =
            json!({"spark-role": "executor", "spark-app-selector": namespace, "sparkyard.io/queue": queue});
        let container = json!({"name": "spark", "image": "spark", "resources": {"requests": {"cpu": "1"}}});
        json!({
            "metadata": {"name": name, "uid": name, "namespace": namespace, "labels": labels, "creationTimestamp": self.now.to_string()},
            "spec": {"nodeName": node, "containers": [container]},
            "status": {"phase": if node.is_some() { "Running" } else { "Pending" }},
        })
    }

    fn show(&mut self, raw: Value, exists: bool) {
        let pod = typed(&raw);
        self.apply(Watched::Pod(PodChange::in_mode(self.mirror.modes.of_pod(&pod), &pod, exists, None)));
        self.pods.insert(pod.metadata.name.unwrap(), raw);
        self.pods.retain(|_, known| exists || known["metadata"]["uid"] != json!(pod.metadata.uid));
    }

    fn submit_as_alice(&mut self, name: &str, node: Option<&str>) {
        let (raw, alice) = (
            self.executor("team", name, "b", node),
            Requester { user: "alice".into(), ..Requester::default() },
        );
        let submitter = Submitter::of(
            &typed(&self.executor("team", name, "b", None)),
            alice,
            self.mirror.ledger.policy(),
        );
        self.mirror.observed.note_submitter(name.into(), submitter, self.now);
        self.show(raw, true);
    }

    fn ask<T>(&self, question: impl FnOnce(Known<'_>) -> T) -> T {
        let Mirror { ledger, unadmitted, observed, modes, .. } = &self.mirror;
        let installation = Installation { scheduler: None, has_policy: true, modes };
        question(Known { ledger, unadmitted, observed, installation, read: &ReadPods::new() })
    }

    fn adopt(&mut self, name: &str) {
        let mut raw = self.pods[name].clone();
        let judged = self.ask(|known| adoption::judge(known, &typed(&raw), Role::Executor, self.now));
        let Ok(Adoption::Adopt(mut patch)) = judged else { panic!("{name} is not adopted") };
        self.mirror.modes.of("team").vouch_for_adoption(&mut patch);
        json_patch::merge(&mut raw, &patch);
        self.show(raw, true);
    }

    /// Lets time pass. Neither ledger may end a job or touch a pod meanwhile.
    fn wait_quietly(&mut self, seconds: i64) {
        let Mirror { ledger, observed, modes, .. } = &mut self.mirror;
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            assert_eq!(ledger.tick(self.now), Vec::<Action>::new());
            assert_eq!(observed.tick(ledger, || modes.observes_any(), self.now), []);
        }
        assert!(observed.ledger().into_iter().chain([&*ledger]).all(|ledger| ledger.recount().is_empty()));
    }

    /// Each listed job's user and core-seconds, and whether it is observed.
    fn jobs(&self) -> Vec<(String, i64, bool)> {
        let Mirror { ledger, observed, .. } = &self.mirror;
        let views = observed.keys().filter_map(|key: &AppKey| observed.view(key, self.now));
        let views = views.chain(report::app_views(ledger, self.now));
        views.map(|app| (app.user.to_string(), app.spent.core_seconds, app.observed.is_some())).collect()
    }
}

#[test]
fn a_job_takes_its_user_and_its_exact_cost_from_mode_to_mode() {
    let mut site = Site::new(Mode::Observe);
    ["one", "two", "three"].into_iter().for_each(|name| site.submit_as_alice(name, Some("node")));
    site.wait_quietly(10);
    site.show(site.pods["three"].clone(), false);
    site.wait_quietly(10);
    assert_eq!(site.jobs(), [("alice".to_owned(), 50, true)]);

    site.set_mode(Mode::Enforce);
    // Judged as the first pod of a new job, this one would be refused, which counts against a running job.
    let (next, sender) =
        (typed(&site.executor("team", "four", "b", None)), Requester::account("team", "default"));
    assert!(matches!(
        site.ask(|known| known.decide(&next, Role::Executor, &sender)),
        Ok(Ok(Decision::LeftAlone))
    ));
    for name in ["one", "two"] {
        site.adopt(name);
        site.wait_quietly(5);
    }
    assert_eq!(site.jobs(), [("alice".to_owned(), 70, false)]);
    assert!(site.mirror.observed.ledger().is_none());

    site.set_mode(Mode::Observe);
    site.wait_quietly(60);
    assert_eq!(site.jobs(), [("alice".to_owned(), 190, true)]);
}

#[test]
fn an_observed_job_that_would_be_starved_costs_a_borrower_nothing() {
    let mut site = Site::new(Mode::Observe);
    for number in 0..8 {
        let mut pod = site.executor("others", &format!("borrower-{number}"), "a", Some("node"));
        pod["metadata"]["annotations"] =
            json!({"sparkyard.io/user": "bob", "sparkyard.io/submitted": site.now.to_string()});
        site.show(pod, true);
    }
    site.submit_as_alice("starved", None);
    site.wait_quietly(120);
    assert_eq!(site.jobs(), [("alice".to_owned(), 0, true), ("bob".to_owned(), 960, false)]);
}

#[test]
fn every_way_in_which_a_pod_can_wait_for_sparkyard_is_undone() {
    let site = Site::new(Mode::Off);
    let gates = |names: &[&str]| json!({"spec": {"schedulingGates": Vec::from_iter(names.iter().map(|name| json!({"name": name})))}});
    let annotated = |key: &str| json!({"metadata": {"annotations": {key: "true"}}});
    let waiting = json!({"spec": {"nodeName": "node"}, "status": {"conditions": [{"type": "sparkyard.io/Waiting", "status": "True"}]}});
    for (changes, expected) in [
        (vec![], Some(Leftover::Held)),
        (vec![gates(&["sparkyard.io/queue"]), annotated("sparkyard.io/released")], Some(Leftover::Held)),
        (vec![gates(&["sparkyard.io/quota", "sparkyard.io/queue"])], Some(Leftover::StandIn)),
        (vec![gates(&["sparkyard.io/queue"]), annotated("sparkyard.io/unsettled")], Some(Leftover::StandIn)),
        (vec![waiting], Some(Leftover::WaitingCondition)),
        (vec![annotated("sparkyard.io/released")], None),
        (vec![json!({"spec": {"schedulerName": "default-scheduler"}})], None),
    ] {
        let mut pod = site.executor("team", "one", "a", None);
        let admitted = [annotated("sparkyard.io/user"), json!({"spec": {"schedulerName": "sparkyard"}})];
        admitted.iter().chain(&changes).for_each(|change| json_patch::merge(&mut pod, change));
        let off = NamespaceMode { mode: Mode::Off, since: None };
        let found = PodChange::in_mode(off, &typed(&pod), true, Some("sparkyard")).unguarded.unwrap();
        assert_eq!(found.leftover, expected, "{changes:?}");
    }
}

#[test]
fn the_eviction_of_a_pod_in_no_queue_is_for_the_version_that_was_judged() {
    let mut site = Site::new(Mode::Enforce);
    site.now = site.now + Duration::from_mins(10);
    let mut raw = site.executor("others", "late", "a", None);
    raw["metadata"]["resourceVersion"] = "7".into();
    site.show(raw.clone(), true);
    let (mut adopter, mut outbox) = (Adopter::default(), Outbox::default());
    let now = Now { wall: Time::from_millis(site.now.millis() + 10_000), ..Now::default() };
    site.ask(|known| {
        adopter.poll(known, &mut outbox, now);
        adopter.handle("late".into(), Ok(Reply::Pod(Some(typed(&raw).into()))), known, &mut outbox, now);
        let conflict = Failure { code: Some(409), message: String::new() };
        adopter.handle("late".into(), Err(conflict), known, &mut outbox, now);
    });
    let [(_, Call::ReadPod { .. }), (_, Call::Evict { version, .. })] = &outbox.calls[..] else {
        panic!("{:?}", outbox.calls)
    };
    assert_eq!(version.as_deref(), Some("7"));
    assert!(outbox.events.is_empty(), "an eviction that did not happen is not reported");
}
