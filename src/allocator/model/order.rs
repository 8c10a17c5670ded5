//! An order that a person gives to an application: kill it, move it, or change its priority.

use serde::{Deserialize, Serialize};

use super::keys::Name;
use super::time::Time;
use crate::policy::text::quoted;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Order {
    Kill,
    Move { queue: Name },
    Priority { priority: i32 },
}

/// The last order to an application, with the queue and priority that all its orders add up to.
/// It is stored on pods.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Amendment {
    pub order: Order,
    pub by: Name,
    /// Each order has a later time than the one before it.
    pub at: Time,
    /// A client-mode application stays known by the queue that it was admitted to.
    pub admitted_to: Name,
    pub queue: Name,
    pub priority: Option<i32>,
    /// Its latest moves, oldest first, so that any replica can bill the time before them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<LeftQueue>,
    /// Whether its Event has been written.
    #[serde(default)]
    pub announced: bool,
}

/// A queue that an application was moved out of, and when.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LeftQueue {
    pub queue: Name,
    pub at: Time,
}

impl Amendment {
    /// The reason and the message for the order's Event and for the timeline.
    pub fn describe(&self) -> (&'static str, String) {
        let by = quoted(&self.by);
        match &self.order {
            Order::Kill => ("Killed", format!("killed by user {by}")),
            Order::Move { queue } => ("Moved", format!("moved to queue {queue} by user {by}")),
            Order::Priority { priority } => {
                ("PriorityChanged", format!("given priority {priority} by user {by}"))
            }
        }
    }

    /// The copy for the application's other pods.
    pub fn announced(&self) -> Self {
        Self { announced: true, ..self.clone() }
    }
}
