//! The annotations that only Sparkyard may write, and the refusal of a pod that brings one.

use k8s_openapi::api::core::v1::Pod;

use super::annotations;
use crate::policy::Refusal;
use crate::policy::text::suggestion;

pub fn is_reserved(key: &str) -> bool {
    key.starts_with(annotations::PREFIX) && !annotations::SETTABLE.contains(&key)
}

/// Whether the pod has a reserved annotation that other parts of Sparkyard would believe.
/// `has_creator` says that the pod's `creator` annotation is known to be true.
pub fn has_reserved_annotation(pod: &Pod, has_creator: bool) -> bool {
    pod.metadata.annotations.iter().flatten().any(|(key, _)| {
        is_reserved(key) && key != annotations::QUEUE_PATH && !(key == annotations::CREATOR && has_creator)
    })
}

pub fn reserved_annotation(key: &str) -> Refusal {
    let names = annotations::SETTABLE.map(|known| known.trim_start_matches(annotations::PREFIX));
    let hint = match suggestion(key.trim_start_matches(annotations::PREFIX), names) {
        _ if key == annotations::QUEUE_LABEL => ", and set the queue as a label".to_owned(),
        Some(close) => format!(", or write {}{close}", annotations::PREFIX),
        None => String::new(),
    };
    Refusal::ReservedAnnotation { key: key.to_owned(), hint }
}
