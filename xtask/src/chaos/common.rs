//! The limits and small helpers that all parts of a chaos run use.

use std::time::Duration;

use serde_json::Value;

/// How many of the load's pods each queue's maximum has room for.
pub(super) const MAXIMUMS: [(&str, usize); 4] = [("a", 8), ("b", 8), ("burst", 45), ("long", 8)];

pub(super) const PATIENCE: Duration = Duration::from_secs(120);

/// A thread that has panicked must not hide what the others found.
pub(super) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Whether the webhook has seen this pod.
pub(super) fn is_admitted(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["sparkyard.io/user"].is_string()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
