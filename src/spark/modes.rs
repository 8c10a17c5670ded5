//! Each namespace's mode, and what it means for the annotations on its pods.
//!
//! While a namespace is not enforced, nothing guards its pods, so they can carry any annotation. When it
//! becomes enforced, the time is recorded. An older pod is believed only once it shows that time, to the
//! nanosecond, which nobody could know before the guard was back.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::annotations::{CREATOR, ENFORCED_SINCE, QUEUE_PATH, Requester, WRITTEN, decode};
use super::reserved::is_reserved;
use super::{observe, pod};
use crate::allocator::{Name, Time};
use crate::json::entry;

/// API servers apply new webhooks, or a namespace's new label, within this time.
pub const ENFORCING_TAKES: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
    Off,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct NamespaceMode {
    pub mode: Mode,
    /// When an enforced namespace left another mode, if it ever had one.
    pub since: Option<Timestamp>,
}

/// What is stored of each namespace that is or was not enforced: its mode, or since when it is enforced.
pub type ModeRecords = BTreeMap<String, String>;

/// The records for these modes. `now` goes to each namespace that has just become enforced.
pub fn updated_records(labelled: &HashMap<Name, Mode>, old: &ModeRecords, now: Timestamp) -> ModeRecords {
    let record = |(namespace, mode): (&Name, &Mode)| {
        let record = match mode {
            Mode::Enforce => old.get(&**namespace)?.parse().unwrap_or(now).to_string(),
            other => other.to_string(),
        };
        Some((namespace.to_string(), record))
    };
    labelled.iter().filter_map(record).collect()
}

/// Until the namespaces have been listed, all count as enforced.
#[derive(Debug, Default, PartialEq)]
pub struct Modes(Option<HashMap<Name, NamespaceMode>>);

impl Modes {
    /// A namespace stops being enforced with its label, and starts only once that is recorded.
    pub fn new(labelled: &HashMap<Name, Mode>, records: &ModeRecords) -> Self {
        let in_force = |(namespace, mode): (&Name, &Mode)| {
            let record = records.get(&**namespace).filter(|_| *mode == Mode::Enforce);
            let since = record.and_then(|record| record.parse().ok());
            let mode = match record.filter(|_| since.is_none()) {
                Some(earlier) if earlier.parse() == Ok(Mode::Observe) => Mode::Observe,
                Some(_) => Mode::Off,
                None => *mode,
            };
            (namespace.clone(), NamespaceMode { mode, since })
        };
        Self(Some(labelled.iter().map(in_force).collect()))
    }

    /// `None` for a namespace that the watch has not shown.
    pub fn get(&self, namespace: &str) -> Option<NamespaceMode> {
        self.0.as_ref().map_or(Some(NamespaceMode::default()), |all| all.get(namespace).copied())
    }

    /// A namespace that the watch has not shown is left alone.
    pub fn of(&self, namespace: &str) -> NamespaceMode {
        self.get(namespace).unwrap_or(NamespaceMode { mode: Mode::Off, since: None })
    }

    pub fn of_pod(&self, pod: &Pod) -> NamespaceMode {
        self.of(pod.metadata.namespace.as_deref().unwrap_or_default())
    }

    pub fn observes_any(&self) -> bool {
        self.0.iter().flatten().any(|(_, found)| found.mode == Mode::Observe)
    }

    /// The enforced namespaces that had another mode, each with the second in which that ended.
    pub fn enforced_since(&self) -> impl Iterator<Item = (Name, Time)> {
        self.0
            .iter()
            .flatten()
            .filter_map(|(namespace, found)| Some((namespace.clone(), second_of(found.since?))))
    }
}

fn second_of(stamp: Timestamp) -> Time {
    Time::from_millis(stamp.as_second() * 1000)
}

impl NamespaceMode {
    /// Whether this is a Spark pod whose annotations nothing has guarded.
    pub fn is_unguarded(self, pod: &Pod) -> bool {
        let is_older = |since: Timestamp| {
            observe::created(pod) <= second_of(since) + ENFORCING_TAKES
                && pod::annotation(pod, ENFORCED_SINCE).is_none_or(|shown| shown.parse().ok() != Some(since))
        };
        (self.mode != Mode::Enforce || self.since.is_some_and(is_older)) && pod::role(pod).is_some()
    }

    /// The pod without the annotations that cannot be believed.
    pub fn believed(self, pod: &Pod) -> Cow<'_, Pod> {
        let mut pod = Cow::Borrowed(pod);
        if self.is_unguarded(&pod) {
            let annotations = pod.to_mut().metadata.annotations.get_or_insert_default();
            annotations.retain(|key, _| !is_reserved(key) || key == QUEUE_PATH);
        }
        pod
    }

    /// Whether a `creator` annotation may have been written by anyone, before the namespace was enforced.
    pub fn doubts_creator(self, text: &str) -> bool {
        let shown = || decode::<Requester>(text)?.enforced_since?.parse().ok();
        self.since.is_some_and(|since| shown() != Some(since))
    }

    /// Removes such an annotation from a pod, a pod template or an operator's resource.
    pub fn drop_doubted_creator(self, object: &mut Value) {
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, value| {
                key != CREATOR || !self.doubts_creator(value.as_str().unwrap_or_default())
            });
        }
    }

    /// Makes a pod that is being admitted believed.
    pub fn vouch_for(self, raw: &mut Value) {
        if let Some(since) = self.since {
            *entry(raw, &["metadata", "annotations", ENFORCED_SINCE]) = since.to_string().into();
        }
    }

    /// Makes the merge patch of an adoption remove whatever the pod brought, and vouch for the rest.
    pub fn vouch_for_adoption(self, patch: &mut Value) {
        for key in WRITTEN.into_iter().filter(|_| self.since.is_some()) {
            // A key that the patch lacks becomes `null`.
            entry(patch, &["metadata", "annotations", key]);
        }
        self.vouch_for(patch);
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    const NOW: &str = "2026-03-01T10:00:00.123456789Z";

    #[test]
    fn a_namespace_leaves_with_its_label_and_joins_with_its_record() {
        let now: Timestamp = NOW.parse().unwrap();
        for (label, record, in_force, next_record) in [
            (Mode::Enforce, None, Mode::Enforce, None),
            (Mode::Enforce, Some("observe"), Mode::Observe, Some(NOW)),
            (Mode::Enforce, Some("off"), Mode::Off, Some(NOW)),
            (Mode::Enforce, Some("damaged"), Mode::Off, Some(NOW)),
            (Mode::Enforce, Some("2025-01-01T00:00:00Z"), Mode::Enforce, Some("2025-01-01T00:00:00Z")),
            (Mode::Observe, Some(NOW), Mode::Observe, Some("observe")),
            (Mode::Off, None, Mode::Off, Some("off")),
        ] {
            let labelled = HashMap::from([("team".into(), label)]);
            let mut records = ModeRecords::from([("deleted".to_owned(), "off".to_owned())]);
            records.extend(record.map(|record| ("team".to_owned(), record.to_owned())));
            assert_eq!(Modes::new(&labelled, &records).of("team").mode, in_force, "{label} {record:?}");
            let next = updated_records(&labelled, &records, now);
            assert_eq!(next.values().collect::<Vec<_>>(), Vec::from_iter(next_record), "{label} {record:?}");
        }
        assert_eq!(Modes::new(&HashMap::new(), &ModeRecords::new()).of("unseen").mode, Mode::Off);
    }

    #[test]
    fn an_older_pod_is_believed_only_with_the_very_time_and_adoption_removes_what_it_brought() {
        let enforced = NamespaceMode { mode: Mode::Enforce, since: NOW.parse().ok() };
        let raw = |created: &str, shown: &str| {
            let annotations =
                json!({"sparkyard.io/user": "bob", "sparkyard.io/order": "kill", ENFORCED_SINCE: shown});
            json!({"metadata": {"creationTimestamp": created, "labels": {"spark-role": "driver"}, "annotations": annotations}})
        };
        let is_believed = |mode: NamespaceMode, raw: &Value| {
            observe::is_admitted(&mode.believed(&Pod::deserialize(raw).unwrap()))
        };
        let mut older = raw("2026-03-01T10:00:00Z", "2026-03-01T10:00:00Z");
        assert!(!is_believed(enforced, &older));
        assert!(is_believed(enforced, &raw("2026-03-01T09:00:00Z", NOW)));
        assert!(is_believed(enforced, &raw("2026-03-01T10:00:11Z", "")));
        assert!(!is_believed(NamespaceMode { mode: Mode::Observe, since: None }, &raw(NOW, NOW)));

        let mut patch = json!({"metadata": {"annotations": {"sparkyard.io/user": "alice"}}});
        enforced.vouch_for_adoption(&mut patch);
        json_patch::merge(&mut older, &patch);
        assert_eq!(
            older["metadata"]["annotations"],
            json!({"sparkyard.io/user": "alice", ENFORCED_SINCE: NOW})
        );
        assert!(is_believed(enforced, &older));
    }
}
