//! Reads the SparkApplication of either operator, for what its pods cannot tell.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use super::messages::key_line;
use super::session::Session;
use crate::kubernetes::{DEADLINE, within};
use crate::policy::names::is_object_name;
use crate::report::Why;
use crate::spark::operators::ResourceKind;

pub const KIND: &str = "SparkApplication";
/// The labels by which each operator's pods name their resource.
pub const NAME_LABELS: [&str; 2] = ["sparkoperator.k8s.io/app-name", "spark.operator/spark-app-name"];
/// Where one operator's resource has its state, message and restart policy, as JSON pointers.
struct Operator {
    kind: ResourceKind,
    state: &'static str,
    message: &'static str,
    restart_policy: &'static str,
    /// The state after a submit that made no driver.
    failed_submit: &'static str,
}

const OPERATORS: [Operator; 2] = [
    Operator {
        kind: ResourceKind::Kubeflow,
        state: "/status/applicationState/state",
        message: "/status/applicationState/errorMessage",
        restart_policy: "/spec/restartPolicy/type",
        failed_submit: "SUBMISSION_FAILED",
    },
    Operator {
        kind: ResourceKind::Apache,
        state: "/status/currentState/currentStateSummary",
        message: "/status/currentState/message",
        restart_policy: "/spec/applicationTolerations/restartConfig/restartPolicy",
        failed_submit: "SchedulingFailure",
    },
];

pub struct SparkApplication {
    operator: &'static Operator,
    pub uid: String,
    data: Value,
}

impl SparkApplication {
    /// The SparkApplications of this name. An operator is skipped if its CRD is absent or the user may
    /// not read it.
    pub async fn find(session: &Session, namespace: &str, name: &str) -> Vec<Self> {
        let mut found = Vec::new();
        for operator in OPERATORS.iter().filter(|_| is_object_name(name)) {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
                operator.kind.group(),
                operator.kind.version(),
                KIND,
            ));
            let api = Api::<DynamicObject>::namespaced_with(session.client.clone(), namespace, &kind);
            if let Ok(DynamicObject { metadata, data, .. }) = within(DEADLINE, api.get(name)).await {
                found.push(Self { operator, uid: metadata.uid.unwrap_or_default(), data });
            }
        }
        found
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.data.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn full_kind(&self) -> String {
        format!("sparkapplication.{}", self.operator.kind.group())
    }

    pub fn restart_policy(&self) -> Option<&str> {
        self.text(self.operator.restart_policy).filter(|policy| *policy != "Never")
    }

    /// The message of a failed submit. Both operators go on to another state after one.
    pub fn failed_submit(&self) -> Option<&str> {
        let (state, message) = (self.text(self.operator.state)?, self.text(self.operator.message));
        if state == self.operator.failed_submit
            || message.is_some_and(|text| {
                text.contains("failed to run spark-submit") || text.contains(".sparkyard.io")
            })
        {
            return Some(message.unwrap_or("the operator gives no cause"));
        }
        let history = self.data["status"]["stateTransitionHistory"].as_object()?;
        let last_id = history.keys().filter_map(|id| id.parse::<u64>().ok()).max()?;
        let before = history.get(&last_id.checked_sub(1)?.to_string())?;
        before["message"].as_str().filter(|_| before["currentStateSummary"] == self.operator.failed_submit)
    }

    /// The state that the operator reports, as a sentence.
    pub fn state_summary(&self) -> Option<String> {
        let message = self.text(self.operator.message).map(|message| format!(": {}", key_line(message)));
        Some(format!(
            "its operator has it in state {}{}",
            self.text(self.operator.state)?,
            message.unwrap_or_default()
        ))
    }

    /// The answer to `why` for a resource that has no driver.
    pub fn why(&self) -> Why {
        let (reason, summary, remedy) = match (self.failed_submit(), self.state_summary()) {
            (Some(message), _) => (
                "SubmissionFailed",
                format!("its operator could not submit it: {}", key_line(message)),
                Some("applying it again with that mended"),
            ),
            _ if self.data["spec"]["suspend"] == true => {
                ("Suspended", "it is suspended".to_owned(), Some("setting spec.suspend to false"))
            }
            (None, Some(state)) => ("NoDriver", format!("it has no driver pod; {state}"), None),
            (None, None) => (
                "NotSubmitted",
                "no operator has taken it up yet".to_owned(),
                Some("an operator that runs and watches this namespace"),
            ),
        };
        Why { reason: reason.to_owned(), summary, remedy: remedy.map(str::to_owned), ..Why::default() }
    }
}
