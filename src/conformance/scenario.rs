//! A scenario, as `cargo xtask conformance` writes it, and what a scheduler did in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// GiB, cores and GPUs.
pub type Size = [u32; 3];
pub type Properties = BTreeMap<String, String>;
/// Each user's groups.
pub type Groups = BTreeMap<String, Vec<String>>;

#[derive(Clone, PartialEq, Deserialize)]
pub struct Scenario {
    pub seed: u64,
    /// Each node's label, which may be empty, and its size.
    pub nodes: Vec<(String, Size)>,
    /// The CapacityScheduler's properties, without `yarn.scheduler.capacity.`.
    #[serde(default)]
    pub scheduler: Properties,
    /// The FairScheduler's allocation file.
    pub allocations: Option<String>,
    /// Without `yarn.`.
    pub site: Properties,
    pub steps: Vec<Step>,
    /// Whether time passes after the last step, until preemption has settled.
    pub preempts: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// Ends the application that the step with this index submitted.
    Finish(usize),
    Submit(App),
}

/// Written as a list of its fields.
#[derive(Clone, PartialEq, Deserialize)]
pub struct App {
    pub user: String,
    pub queue: Option<String>,
    pub name: String,
    pub priority: Option<i32>,
    pub driver: Size,
    pub executor: Size,
    pub executors: u32,
    #[serde(default)]
    pub label: Option<String>,
}

/// What a scheduler did in one step, once things had settled. Preemption counts as one more step.
#[derive(Debug, Clone, Deserialize)]
pub struct Seen {
    /// Where a submission went, unless it was refused: `QUEUE`, or `QUEUE@LABEL`.
    pub place: Option<String>,
    /// The applications whose number of containers changed, each with the new number.
    pub counts: Vec<(usize, u32)>,
}

/// A queue's guarantee and maximum, in MiB, cores and GPUs.
#[derive(Serialize)]
pub struct Bounds(pub [i64; 3], pub [i64; 3]);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// One node, and containers that are all of one size.
    EqualSizes,
    OneNode,
    SeveralNodes,
    Labels,
    Preemption,
}

impl Scenario {
    pub fn kind(&self) -> Kind {
        match self.nodes.as_slice() {
            _ if self.preempts => Kind::Preemption,
            [_] if self.has_equal_sizes() => Kind::EqualSizes,
            [_] => Kind::OneNode,
            nodes if nodes.iter().all(|(label, _)| label.is_empty()) => Kind::SeveralNodes,
            _ => Kind::Labels,
        }
    }

    fn has_equal_sizes(&self) -> bool {
        let sizes = self.steps.iter().flat_map(|step| match step {
            Step::Submit(app) => vec![app.driver, app.executor],
            Step::Finish(_) => Vec::new(),
        });
        sizes.collect::<BTreeSet<_>>().len() == 1
    }

    pub fn has_gpus(&self) -> bool {
        self.site.contains_key("resource-types")
    }

    pub fn policy(&self) -> String {
        let xml = |prefix: &str, properties: &Properties| {
            let each = properties.iter().map(|(name, value)| {
                format!("<property><name>{prefix}{name}</name><value>{value}</value></property>\n")
            });
            format!("<configuration>\n{}</configuration>", each.collect::<String>())
        };
        let queues =
            self.allocations.clone().unwrap_or_else(|| xml("yarn.scheduler.capacity.", &self.scheduler));
        let imported = crate::yarn::import(&queues, Some(&xml("yarn.", &self.site)));
        imported.unwrap_or_else(|error| panic!("scenario {} is not imported: {error}", self.seed)).policy
    }
}
