//! A YARN queue, with the policy keys that it becomes.

use super::notes::NoteKind;
use super::properties::{Properties, Property};
use super::yaml::Keys;
use crate::policy::names;
use crate::policy::text::quoted;

#[derive(Default)]
pub struct YarnQueue {
    /// As YARN spells it. That of a template ends in `*`.
    pub path: String,
    /// The keys that come first: its name and capacities.
    pub head: Keys,
    pub keys: Keys,
    /// The value of each key that a policy inherits. A parent has those that YARN would give a new leaf below it.
    pub settings: Keys,
    pub children: Vec<YarnQueue>,
    pub template: Option<Box<YarnQueue>>,
    /// Whether a job creates a queue below this one just by naming it.
    pub creates_on_request: bool,
}

impl YarnQueue {
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty() && self.template.is_none()
    }

    pub fn descendants(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::descendants)).collect()
    }
}

/// YARN allows more characters in a name than a Kubernetes label does.
pub fn policy_name(name: &str) -> String {
    if names::is_queue_name(name) { name.to_owned() } else { names::queue_name_for(name) }
}

pub fn note_renaming(name: &str, source: &Property, properties: &Properties) {
    let own = policy_name(name);
    if own != name {
        let reason = format!("{} becomes {own}, as a name has only letters, digits, - and _", quoted(name));
        properties.note_on(NoteKind::Changed, source, &reason);
    }
}
