//! The comparison with the FairScheduler.

use std::sync::LazyLock;

use super::hadoop::Recording;
use super::judge::{Change, assert_each_decides, assert_found, judge_all};
use super::scenario::Scenario;

static RECORDING: LazyLock<Recording> = LazyLock::new(|| Recording::open("fair.jsonl"));

const LIMITS: [(&str, Change); 12] = [
    ("weight", |s| remove(s, "weight")),
    ("minResources", |s| remove(s, "minResources")),
    ("maxResources", |s| remove(s, "maxResources")),
    ("maxChildResources", |s| remove(s, "maxChildResources")),
    ("maxRunningApps", |s| remove(s, "maxRunningApps")),
    ("userMaxAppsDefault", |s| remove(s, "userMaxAppsDefault")),
    ("maxAMShare", |s| remove(s, "maxAMShare")),
    ("drf", |s| remove(s, "defaultQueueSchedulingPolicy")),
    ("a leaf's policy", |s| remove(s, "schedulingPolicy")),
    ("ACLs", |s| remove(s, "aclSubmitApps")),
    ("placement", |s| remove(s, "queuePlacementPolicy")),
    ("preemption", |s| s.site.retain(|_, value| value != "true")),
];

fn remove(scenario: &mut Scenario, element: &str) {
    let (file, end) = (scenario.allocations.as_mut().unwrap(), format!("</{element}>"));
    while let Some((from, to)) = file.find(&format!("<{element}>")).zip(file.find(&end)) {
        file.replace_range(from..to + end.len(), "");
    }
}

#[test]
fn queues_and_users_hold_what_they_hold_in_hadoop() {
    judge_all(&RECORDING);
}

#[test]
fn every_limit_decides_some_scenario() {
    assert_each_decides(&RECORDING, &LIMITS);
}

#[test]
fn a_lost_weight_or_maximum_is_found() {
    assert_found(&RECORDING, |s| remove(s, "weight"));
    assert_found(&RECORDING, |s| remove(s, "maxResources"));
}
