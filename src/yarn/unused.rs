//! Says why each property that nothing has read has no place in the policy.

use std::collections::HashMap;

use super::notes::{NoteKind, SourceFile, printable};
use super::properties::{PREFIX, Properties, Property};
use super::queue::YarnQueue;

const PLACEMENT: &str =
    "kube-scheduler picks the nodes, so there are no heartbeats, reservations or locality delays to tune";
const UNREAD: &str = "the CapacityScheduler does not read this key, or Sparkyard has nothing like it";

/// The reasons, by a part of the key. The first that matches applies.
const REASONS: [(&[&str], &str); 20] = [
    (&["fair.allocation.file"], "the file that you named was read"),
    (
        &["undeclared-pools", "user-as-default-queue"],
        "the FairScheduler reads it only where its file has no queuePlacementPolicy",
    ),
    (&["increment-allocation"], "pods are charged exactly what they request"),
    (&["waitTimeBeforeKill"], "a preempted pod gets its own grace period"),
    (
        &["preemption", "scheduler.monitor", "StarvationCheck", "fair.update-interval"],
        "Sparkyard's preemption is off, or paces itself; see `preemption` in the policy",
    ),
    (
        &[
            "locality",
            "per-node-heartbeat",
            "schedule-asynchronously",
            "multi-node",
            "reservations-continue",
            "offswitch",
            "fair.assignmultiple",
            "max.assign",
            "continuous-scheduling",
            "reservable-nodes",
        ],
        PLACEMENT,
    ),
    (&["reservable", "reservation-"], "Sparkyard has no reservation system"),
    (&["size-based-weight", "sizebasedweight"], "fair ordering goes by the memory in use alone"),
    (&["acl_application_max_priority"], "maxPriority is one ceiling for all users of a queue"),
    (&["workflow-priority"], "a job states its own priority in the annotation sparkyard.io/priority"),
    (&["acl_administer_jobs"], "YARN does not read it either; its key is acl_administer_queue"),
    (&["yarn.admin.acl"], "Kubernetes' RBAC says who administers the cluster"),
    (&["auto-removal", "queue-expiration"], "a created queue goes as soon as it is idle"),
    (
        &["maximum-queue-depth", "fail-on-exceeding", "management-policy"],
        "the childTemplate alone says which queues are created",
    ),
    (
        &["-template.", ".template."],
        "no queue is created from it, or YARN does not apply this key to a created queue",
    ),
    (
        &["mapping-rule-json", "queue-mappings", "queue-placement-rules"],
        "mapping-rule-format alone says which rules are read",
    ),
    (&["minimum-allocation-vcores"], "the default calculator counts only memory"),
    (&["resource-types"], "Kubernetes' nodes declare their own resources"),
    (&["fail-fast"], "Sparkyard rebuilds its state from the pods, and drains a queue that is gone"),
    (&["user-metrics"], "Sparkyard's metrics are not set in the policy"),
];

const LEAF_KEYS: [&str; 5] = [
    "user-limit-factor",
    "minimum-user-limit-percent",
    "maximum-am-resource-percent",
    "maximum-applications",
    "default-application-priority",
];

pub fn explain(properties: &Properties, root: &YarnQueue) {
    let queues: HashMap<_, _> =
        root.descendants().into_iter().map(|queue| (queue.path.as_str(), queue)).collect();
    note_each(properties, |property| reason(property, &queues));
}

/// The same for the FairScheduler, whose only properties are those of yarn-site.xml.
pub fn explain_site(properties: &Properties) {
    note_each(properties, |property| match property.name.as_str() {
        "yarn.acl.enable" => {
            Some("the FairScheduler checks its ACLs whatever this says, and so does the policy")
        }
        name if name.starts_with(PREFIX) => Some("the FairScheduler does not read it"),
        name if name.contains("minimum-allocation") => Some("pods are charged exactly what they request"),
        name => known(name),
    });
}

fn note_each(properties: &Properties, reason: impl Fn(&Property) -> Option<&'static str>) {
    let mut unrelated = Vec::new();
    for property in properties.unused() {
        match reason(property) {
            Some(reason) => properties.skip(property, reason),
            None => unrelated.push(printable(&property.name)),
        }
    }
    // A real yarn-site.xml has hundreds, which would bury the rest.
    if !unrelated.is_empty() {
        let reason = format!("they are not about queues: {}", unrelated.join(", "));
        properties.note(NoteKind::NotCarried, None, "the other properties of yarn-site.xml", &reason);
    }
}

fn known(key: &str) -> Option<&'static str> {
    REASONS.iter().find(|(parts, _)| parts.iter().any(|part| key.contains(part))).map(|(_, reason)| *reason)
}

fn reason(property: &Property, queues: &HashMap<&str, &YarnQueue>) -> Option<&'static str> {
    let Some(key) = property.name.strip_prefix(PREFIX) else {
        let elsewhere = "it is not a key of the CapacityScheduler; if it belongs in yarn-site.xml, pass that with --yarn-site";
        return if property.place.file == SourceFile::Scheduler {
            Some(elsewhere)
        } else {
            known(&property.name)
        };
    };
    let ends = key.match_indices('.').map(|(end, _)| end);
    let Some((queue, own)) = ends.map_while(|end| Some((queues.get(&key[..end])?, &key[end + 1..]))).last()
    else {
        let lacks_root = key
            .split_once('.')
            .is_some_and(|(first, _)| queues.contains_key(format!("root.{first}").as_str()));
        return Some(match known(key) {
            _ if lacks_root => "its queue's path does not start with root, so YARN does not read it either",
            reason => reason.unwrap_or(UNREAD),
        });
    };
    Some(match known(own) {
        Some(reason) => reason,
        None if LEAF_KEYS.contains(&own) => "YARN reads it only on a leaf, and does not hand it down",
        None if queue.path == "root"
            && (own.ends_with("capacity") && !own.contains('.')
                || own.starts_with("accessible-node-labels")) =>
        {
            "root always has the whole of every partition"
        }
        None if own.starts_with("accessible-node-labels") && own.ends_with("capacity") => {
            "the queue has no access to this label"
        }
        None if own.starts_with("accessible-node-labels.") => {
            "a queue's limits are the same in every partition"
        }
        None if own.contains('.') && !own.starts_with("auto-") => {
            "no `queues` property lists this queue, so YARN does not read it either"
        }
        None => UNREAD,
    })
}
