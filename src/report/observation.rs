//! What the queues would have done to a job in an observed namespace.

use serde::{Deserialize, Serialize};

use crate::allocator::Name;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observation {
    /// The first refusal that one of its pods would have met.
    pub refused: Option<Finding>,
    /// The first limit that would have made one of its pods wait.
    pub held: Option<Finding>,
    /// False if the job only counts as its service account's.
    pub user_known: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The fixed word of the refusal or the wait.
    pub reason: Name,
    pub message: String,
}

impl Finding {
    pub fn new(reason: &str, message: &impl ToString) -> Self {
        Self { reason: reason.into(), message: message.to_string() }
    }
}

impl Observation {
    /// For a column of a table.
    pub fn word(&self) -> String {
        match (&self.refused, &self.held) {
            (Some(refusal), _) => format!("observed, would be refused: {}", refusal.reason),
            (None, Some(wait)) => format!("observed, would wait: {}", wait.reason),
            (None, None) => "observed".to_owned(),
        }
    }

    pub fn sentence(&self) -> String {
        let refused =
            self.refused.iter().map(|refusal| format!("it would have been refused: {}", refusal.message));
        let held = self.held.iter().map(|wait| format!("a pod of it would have waited: {}", wait.message));
        let found: Vec<_> = refused.chain(held).collect();
        let found =
            if found.is_empty() { "nothing would have stopped it".to_owned() } else { found.join("; and ") };
        let doubt =
            if self.user_known { "" } else { " (its submitter is not known, so its queue may be another)" };
        format!("its namespace is only observed; if it were enforced, {found}{doubt}")
    }
}
