//! Reads from a pod's status how it ended.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};

use super::{observe, pod};
use crate::allocator::{Exit, Time};
use crate::policy::text::printable;

const LONGEST_CAUSE: usize = 60;
const LONGEST_MESSAGE: usize = 400;

pub(super) fn termination(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let (_, container) = pod::spark_container(pod, pod::role(pod)?)?;
    let mut statuses = pod.status.as_ref()?.container_statuses.iter().flatten();
    statuses.find(|status| status.name == container.name)?.state.as_ref()?.terminated.as_ref()
}

/// When the last of its containers ended, once all have.
pub fn finished_at(pod: &Pod) -> Option<Time> {
    let ends = pod.status.as_ref()?.container_statuses.iter().flatten().map(|status| {
        Some(Time::from_millis(
            status.state.as_ref()?.terminated.as_ref()?.finished_at.as_ref()?.0.as_millisecond(),
        ))
    });
    ends.collect::<Option<Vec<_>>>()?.into_iter().max()
}

/// How a pod ended, as in `exit code 137 (OOMKilled)`. The container's message is left out, because it
/// can be the end of its log.
pub fn ending(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let exit = |end: &ContainerStateTerminated| match end.reason.as_deref() {
        None | Some("Error" | "Completed") => format!("exit code {}", end.exit_code),
        Some(reason) => format!("exit code {} ({reason})", end.exit_code),
    };
    let failed_init = status.init_container_statuses.iter().flatten().find_map(|init| {
        let end = init.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        Some(format!("{} in init container {}", exit(end), init.name))
    });
    let cause = disruption(pod).map(|(reason, message)| match message {
        Some(message) => format!("{reason}: {}", message.trim().chars().take(300).collect::<String>()),
        None => reason.to_owned(),
    });
    let parts: Vec<_> = termination(pod).map(exit).or(failed_init).into_iter().chain(cause).collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// The reason and the message with which Kubernetes ended the pod, if it did.
fn disruption(pod: &Pod) -> Option<(&str, Option<&str>)> {
    let status = pod.status.as_ref()?;
    let condition = observe::condition(pod, "DisruptionTarget").filter(|found| found.status == "True");
    let (reason, message) = condition
        .filter(|_| status.reason.is_none())
        .map_or((&status.reason, &status.message), |found| (&found.reason, &found.message));
    Some((reason.as_deref()?, message.as_deref()))
}

/// What went wrong with a Spark pod that has finished or is gone. Spark deletes the executors that it no
/// longer needs, so the exit code of a deleted pod says nothing.
pub fn of(pod: &Pod) -> Option<Exit> {
    pod::role(pod).filter(|_| !observe::is_stopped(pod))?;
    let end = termination(pod).filter(|end| end.exit_code != 0);
    let cause = match (end, disruption(pod)) {
        (Some(end), _) if end.reason.as_deref() == Some("OOMKilled") => "OOMKilled".to_owned(),
        (_, Some((reason, _))) => reason.to_owned(),
        _ if pod.metadata.deletion_timestamp.is_some() => return None,
        (Some(end), None) => format!("exit code {}", end.exit_code),
        (None, None) if observe::phase(pod) == Some("Failed") => "Error".to_owned(),
        (None, None) => return None,
    };
    let message = printable(&ending(pod)?, LONGEST_MESSAGE).into();
    Some(Exit { cause: printable(&cause, LONGEST_CAUSE).into(), message })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::testing::recorded;

    #[test]
    fn an_eviction_is_a_loss_and_a_success_or_sparks_own_deletion_is_none() {
        let pod = |name: &str| Pod::deserialize(recorded(&format!("spark-4.3.0/status.{name}"))).unwrap();
        assert_eq!(of(&pod("driver-succeeded")), None);
        let mut executor = pod("executor-evicted");
        assert_eq!(&*of(&executor).unwrap().cause, "EvictionByEvictionAPI");
        executor.status.as_mut().unwrap().conditions = None;
        assert_eq!(of(&executor), None);
        executor.metadata.deletion_timestamp = None;
        assert_eq!(&*of(&executor).unwrap().cause, "exit code 143");
    }
}
