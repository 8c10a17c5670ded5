//! Says how an application's pods failed, and which of Spark's settings would help.

use crate::allocator::Exits;
use crate::policy::Role;

/// What a cause means, where Kubernetes' word or the exit code does not say.
fn meaning(cause: &str, role: Role) -> Option<String> {
    Some(match cause {
        "OOMKilled" => {
            format!("killed for passing the pod's memory limit, so raise spark.{role}.memoryOverhead")
        }
        // Spark's own code for an OutOfMemoryError.
        "exit code 52" => format!("the Java heap was full, so raise spark.{role}.memory"),
        "EvictionByEvictionAPI" => "preempted for another queue, or drained from a node".to_owned(),
        "PreemptionByScheduler" => "preempted for a pod of a higher PriorityClass".to_owned(),
        "Evicted" => "the kubelet found too little memory or disk left".to_owned(),
        _ => return None,
    })
}

/// `None` if nothing went wrong.
pub fn describe_exits(exits: &Exits) -> Option<String> {
    let explained = |text: String, cause: &str, role| match meaning(cause, role) {
        Some(meaning) => format!("{text}: {meaning}"),
        None => text,
    };
    let driver = (exits.driver.iter())
        .map(|exit| explained(format!("its driver ended with {}", exit.message), &exit.cause, Role::Driver));
    let executors = exits.lost_executors.iter().map(|(cause, count)| {
        let plural = if *count == 1 { "" } else { "s" };
        explained(format!("it lost {count} executor{plural} to {cause}"), cause, Role::Executor)
    });
    Some(driver.chain(executors).collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}
