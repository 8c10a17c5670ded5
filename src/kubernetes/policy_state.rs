//! Which policy is in force, for people to see.

use crate::allocator::{Name, Time};

#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct PolicyState {
    /// `None` while there has never been a good one.
    pub text: Option<Name>,
    /// When this replica read it.
    pub since: Time,
    /// Why the ConfigMap's present text is not in force.
    pub error: Option<String>,
}
