//! The settings and limits that the dashboard shows of a queue.

use serde_json::{Value, json};

use crate::policy::{Ordering, Policy};

pub fn queue_settings(policy: &Policy, path: &str) -> Value {
    let spec = policy.lineage(path).queue;
    let (settings, limits) = (&spec.settings, spec.limits);
    json!({
        "ordering": if settings.ordering == Ordering::Fifo { "fifo" } else { "fair" },
        "preemptible": settings.preemptible,
        "maxDriverShare": settings.max_driver_share,
        "minUserShare": settings.min_user_share,
        "userLimitFactor": settings.user_limit_factor,
        "maxRunningApps": limits.running,
        "maxRunningAppsPerUser": limits.running_per_user,
        "maxApps": limits.apps,
        "maxAppsPerUser": limits.apps_per_user,
    })
}
