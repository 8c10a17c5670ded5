//! The Kubernetes Events that Sparkyard leaves on objects.

use std::sync::Arc;

use crate::allocator::{Name, PodRef, Source};

#[derive(Debug, Clone, Copy)]
pub enum Severity {
    Normal,
    Warning,
}

/// The object that an Event is about.
#[derive(Debug, Clone)]
pub struct Subject {
    pub api_version: Name,
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
    pub uid: Option<Name>,
}

#[derive(Debug)]
pub struct Event {
    pub about: Subject,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    /// The operator's resource, which gets a copy.
    source: Option<Arc<Source>>,
}

impl Event {
    pub fn new(about: Subject, severity: Severity, reason: &'static str, message: String) -> Self {
        Self { about, severity, reason, message, source: None }
    }

    pub fn on_pod(pod: &PodRef, severity: Severity, reason: &'static str, message: String) -> Self {
        let about = Subject {
            api_version: "v1".into(),
            kind: "Pod".into(),
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: Some(pod.uid.to_string().into()),
        };
        Self { about, severity, reason, message, source: pod.source.clone() }
    }

    pub fn on_source(
        source: &Source,
        namespace: &str,
        severity: Severity,
        reason: &'static str,
        message: String,
    ) -> Self {
        let Source { api_version, kind, name, uid, .. } = source.clone();
        let about = Subject { api_version, kind, namespace: namespace.into(), name, uid: Some(uid) };
        Self::new(about, severity, reason, message)
    }

    pub fn copy_for_source(&self) -> Option<Self> {
        let (source, Subject { namespace, name, .. }) = (self.source.as_ref()?, &self.about);
        let message = format!("pod {name}: {}", self.message);
        Some(Self::on_source(source, namespace, self.severity, self.reason, message))
    }
}
