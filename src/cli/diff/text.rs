//! A comparison of policies, as tables for people.

use serde_json::Value;

use crate::cli::screen::{amounts, table};
use crate::policy::text::{printable, some_of};
use crate::report::diff::{AffectedJob, ChangedKey, LostAccess, PolicyDiff, QueueChange};
use crate::resources::Resources;

/// `-o json` has each value whole.
const LONGEST_VALUE: usize = 120;

pub fn describe(diff: &PolicyDiff) -> String {
    fn part<T, const N: usize>(header: [&str; N], items: &[T], row: fn(&T) -> [String; N]) -> Option<String> {
        (!items.is_empty()).then(|| table(&header, items.iter().map(row)))
    }
    let tables = [
        part(["QUEUE", "KEY", "NOW", "NEW"], &diff.keys, key),
        part(["QUEUE", "PARTITION", "CHANGE", "USED", "GUARANTEE", "MAXIMUM"], &diff.queues, queue),
        part(["WHO", "LOSES", "IN QUEUES"], &diff.lost_access, access),
        part(["NAMESPACE", "ID", "NAME", "USER", "QUEUE", "WHAT HAPPENS"], &diff.jobs, job),
    ];
    let mut parts: Vec<_> = tables.into_iter().flatten().collect();
    if parts.is_empty() {
        parts.push("Nothing changes.\n".to_owned());
    } else if diff.jobs.is_empty() {
        parts.push("No job that runs or waits now is affected.\n".to_owned());
    }
    parts.join("\n")
}

fn key(key: &ChangedKey) -> [String; 4] {
    let show = |value: &Option<Value>| {
        let text =
            value.as_ref().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        let text = text.unwrap_or("not set".to_owned());
        printable(&text, LONGEST_VALUE) + if text.chars().count() > LONGEST_VALUE { "..." } else { "" }
    };
    [key.queue.clone(), key.key.clone(), show(&key.before), show(&key.after)]
}

fn queue(queue: &QueueChange) -> [String; 6] {
    let step = |sides: [Option<&Resources>; 2]| match sides.map(|side| side.map_or("-".to_owned(), amounts)) {
        [before, after] if before == after => before,
        [before, after] => format!("{before} -> {after}"),
    };
    let sides = [queue.before.as_ref(), queue.after.as_ref()];
    [
        queue.path.to_string(),
        queue.partition.clone(),
        <&str>::from(queue.change).to_owned(),
        amounts(&queue.used),
        step(sides.map(|side| side.map(|side| &side.guarantee))),
        step(sides.map(|side| side.map(|side| &side.maximum))),
    ]
}

fn access(lost: &LostAccess) -> [String; 3] {
    [lost.who.clone(), format!("acl.{}", lost.right), some_of(&lost.queues)]
}

fn job(job: &AffectedJob) -> [String; 6] {
    let lost = job.loses_executors;
    let fates = [
        job.ends.as_ref().map(|cause| format!("is ended: {cause}")),
        (lost > 0).then(|| format!("loses {lost} executor{}", if lost == 1 { "" } else { "s" })),
        job.drains.then(|| "is left in a draining queue".to_owned()),
        job.refused.as_ref().map(|refused| {
            let verb = if refused.is_certain { "is" } else { "may be" };
            format!("{verb} refused if submitted again: {}", refused.reason)
        }),
    ];
    let [namespace, id, name, user, queue] =
        [&job.namespace, &job.id, &job.name, &job.user, &job.queue].map(ToString::to_string);
    [namespace, id, name, user, queue, fates.into_iter().flatten().collect::<Vec<_>>().join("; ")]
}
