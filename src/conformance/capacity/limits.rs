//! Takes each limit out of a scenario. If that changes the outcome, the scenario tests that limit.

use crate::conformance::judge::Change;
use crate::conformance::scenario::Scenario;

pub const LIMITS: [(&str, Change); 28] = [
    ("capacity in percent", |s| level(s, |value| value.parse::<u32>().is_ok())),
    ("capacity as weights", |s| level(s, |value| value.ends_with('w'))),
    ("capacity in amounts", |s| level(s, |value| value.starts_with('['))),
    ("mixed capacities", |s| {
        if s.scheduler.contains_key("legacy-queue-mode.enabled") {
            level(s, |_| true);
        }
    }),
    ("zero guarantee", |s| change(s, ".capacity", |value| (value == "0w").then_some("1w"))),
    ("maximum capacity", |s| remove(s, "maximum-capacity")),
    ("dominant calculator", |s| {
        if !s.has_gpus() {
            remove(s, "resource-calculator");
        }
    }),
    ("GPUs", |s| s.nodes.iter_mut().for_each(|(_, size)| size[2] *= 100)),
    ("fair ordering", |s| change(s, "ordering-policy", |value| (value == "fair").then_some("fifo"))),
    ("application priority", |s| s.site.retain(|key, _| !key.ends_with("priority"))),
    ("default priority", |s| remove(s, "default-application-priority")),
    ("queue priority", |s| remove(s, ".priority")),
    ("user-limit-factor", lift_user_limit),
    ("minimum-user-limit-percent", |s| remove(s, "minimum-user-limit-percent")),
    ("user weights", |s| remove(s, ".weight")),
    ("driver share", |s| {
        remove(s, "maximum-am-resource-percent");
        s.scheduler.insert("maximum-am-resource-percent".into(), "1".into());
    }),
    ("running applications of a queue", |s| {
        s.scheduler.retain(|key, _| !(key.starts_with("root") && key.ends_with("parallel-apps")))
    }),
    ("running applications of a user", |s| s.scheduler.retain(|key, _| !key.starts_with("user."))),
    ("maximum-applications", |s| change(s, "maximum-applications", |_| Some("9000"))),
    ("ACLs", |s| s.site.retain(|key, _| key != "acl.enable")),
    ("stopped queues", |s| remove(s, ".state")),
    ("legacy mappings", |s| remove(s, "queue-mappings")),
    ("JSON mappings", |s| remove(s, "mapping-rule-json")),
    ("legacy queue templates", |s| change(s, "leaf-queue-template.capacity", |_| Some("100"))),
    ("flexible queue templates", |s| {
        s.scheduler.retain(|key, _| !(key.contains("-v2.") && key.contains("template.")))
    }),
    ("a label's maximum capacity", |s| {
        s.scheduler.retain(|key, _| !(key.contains("-labels.") && key.ends_with("maximum-capacity")))
    }),
    ("default label", |s| remove(s, "default-node-label-expression")),
    ("preemption", turn_off_preemption),
];

fn remove(scenario: &mut Scenario, end: &str) {
    scenario.scheduler.retain(|key, _| !key.ends_with(end));
}

fn change(scenario: &mut Scenario, end: &str, new: fn(&str) -> Option<&'static str>) {
    for (_, value) in scenario.scheduler.iter_mut().filter(|(key, _)| key.ends_with(end)) {
        *value = new(value).unwrap_or(value).to_owned();
    }
}

/// Gives all queues the same weight, in a tree whose capacities are all of one kind.
fn level(scenario: &mut Scenario, is_kind: fn(&str) -> bool) {
    let is_capacity = |key: &str| key.ends_with(".capacity") && !key.contains("template");
    if scenario.scheduler.iter().all(|(key, value)| !is_capacity(key) || is_kind(value)) {
        scenario
            .scheduler
            .iter_mut()
            .filter(|(key, _)| is_capacity(key))
            .for_each(|(_, value)| *value = "1w".into());
        scenario.scheduler.insert("legacy-queue-mode.enabled".into(), "false".into());
    }
}

pub fn lift_user_limit(scenario: &mut Scenario) {
    remove(scenario, "user-limit-factor");
    scenario.scheduler.insert("user-limit-factor".into(), "-1".into());
}

pub fn turn_off_preemption(scenario: &mut Scenario) {
    scenario.site.retain(|key, _| !key.ends_with("monitor.enable"));
}

/// Ranks siblings by a priority that Hadoop did not have, and leaves every limit as it is.
pub fn break_queue_order(scenario: &mut Scenario) {
    let paths: Vec<_> = scenario
        .scheduler
        .keys()
        .filter_map(|key| key.strip_suffix(".capacity"))
        .map(str::to_owned)
        .collect();
    for (rank, path) in paths.into_iter().enumerate() {
        scenario.scheduler.insert(format!("{path}.priority"), rank.to_string());
    }
    scenario.scheduler.insert("root.ordering-policy".into(), "priority-utilization".into());
}
