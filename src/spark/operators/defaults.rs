//! The defaults that Sparkyard fills in on an operator's resource, and the warnings that it gives.

use serde_json::Value;

use super::kind::ResourceKind;
use super::manifest::{IMAGE, Manifest, ROLES, key};
use crate::json::{at, entry};
use crate::policy::{AUTO, Role};

const TIMEOUTS: [&str; 3] = ["spec", "applicationTolerations", "applicationTimeoutConfig"];
const DRIVER_START: &str = "driverStartTimeoutMillis";
const EXECUTOR_START: &str = "executorStartTimeoutMillis";

/// Gives each role an image, since Spark makes no pod without one, and stops Apache's operator from
/// failing a driver for the time that it waits in its queue. `old` is `null` for a new resource.
pub fn fill(kind: ResourceKind, resource: &mut Value, old: &Value) {
    let (manifest, old) = (Manifest::read(kind, resource), Manifest::read(kind, old));
    for (path, image) in ROLES.map(|role| missing_image(&manifest, &old, role)).into_iter().flatten() {
        let spec = entry(resource, kind.spec_path());
        *entry(spec, &path.iter().map(String::as_str).collect::<Vec<_>>()) = image.into();
    }
    if kind == ResourceKind::Apache && at(resource, &TIMEOUTS)[DRIVER_START].is_null() {
        // Zero is no limit. The queue's startTimeout covers a driver that is placed and never starts.
        *entry(entry(resource, &TIMEOUTS), &[DRIVER_START]) = 0.into();
    }
}

/// The image that a role lacks, and the path below the application's spec at which to write it.
fn missing_image(manifest: &Manifest<'_>, old: &Manifest<'_>, role: Role) -> Option<(Vec<String>, String)> {
    let of_template = manifest.template_image(role).map(|image| image.value);
    let (shared, own) = match manifest.kind {
        ResourceKind::Connect => {
            let is_missing =
                of_template.is_none() && manifest.spec["image"].as_str().is_none_or(str::is_empty);
            return is_missing.then(|| (vec!["image".to_owned()], AUTO.to_owned()));
        }
        ResourceKind::Apache => {
            let setting = |key: String| vec!["sparkConf".to_owned(), key];
            (setting(IMAGE.to_owned()), setting(key(role, "container.image")))
        }
        _ => (vec!["image".to_owned()], vec![role.to_string(), "image".to_owned()]),
    };
    if let Some(image) = manifest.image(role) {
        // An image that was copied from the template goes on following it.
        let before = [old.image(role).cloned(), old.template_image(role)];
        let is_copy = before.iter().all(|before| before.as_ref().is_some_and(|it| it.value == image.value));
        return of_template.filter(|new| is_copy && *new != image.value).map(|new| (own, new));
    }
    // Kubeflow's spec.image would override an image that sparkConf gives to the other role.
    let would_override = manifest.kind != ResourceKind::Apache
        && ROLES
            .iter()
            .any(|role| manifest.image(*role).is_some_and(|image| image.field.contains("sparkConf")));
    Some(match of_template {
        Some(image) => (own, image),
        None => (if would_override { own } else { shared }, AUTO.to_owned()),
    })
}

/// Warnings about settings that will not work as the resource's author expects.
pub fn warnings(manifest: &Manifest<'_>, queue: &str, max_attempts: Option<u32>) -> Vec<String> {
    let mut warnings = Vec::new();
    if manifest.kind == ResourceKind::Apache {
        let (timeouts, field) = (at(manifest.resource, &TIMEOUTS), TIMEOUTS.join("."));
        let least = &manifest.spec["applicationTolerations"]["instanceConfig"];
        let needs_executors =
            ["initExecutors", "minExecutors"].iter().any(|key| least[key].as_i64() > Some(0));
        for (timeout, applies) in [(DRIVER_START, true), (EXECUTOR_START, needs_executors)] {
            if applies && timeouts[timeout].as_i64().is_none_or(|millis| millis > 0) {
                warnings.push(format!(
                    "{field}.{timeout} also runs while the job waits in its queue, and then fails it; set it to 0"
                ));
            }
        }
    }
    if let Some((max, field)) = max_attempts.and_then(|max| Some((max, reruns_past(manifest, max)?))) {
        warnings.push(format!(
            "{field} allows more runs than the maxAttempts of {max} of queue {queue}; later ones will be refused"
        ));
    }
    warnings
}

/// The field that lets the operator run the application more than `max` times.
fn reruns_past(manifest: &Manifest<'_>, max: u32) -> Option<String> {
    let (path, reruns): (&[&str], _) = match manifest.kind {
        ResourceKind::Apache => {
            let config = &manifest.spec["applicationTolerations"]["restartConfig"];
            config["restartPolicy"].as_str().filter(|policy| *policy != "Never")?;
            (&["applicationTolerations", "restartConfig"], config["maxRestartAttempts"].as_u64().unwrap_or(3))
        }
        _ => match manifest.spec["restartPolicy"]["type"].as_str()? {
            "Always" => (&["restartPolicy"], u64::MAX),
            "OnFailure" => (&["restartPolicy"], manifest.spec["restartPolicy"]["onFailureRetries"].as_u64()?),
            _ => return None,
        },
    };
    (reruns >= max.into()).then(|| manifest.field(path))
}
