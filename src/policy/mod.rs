//! The policy: its file format, its checks, and what it says about one job. Pure.
//!
//! `read` and `format` turn text into the file's structure, `tree` and `settings` turn that into a
//! checked [`Policy`], and `placement`, `terms` and `shares` answer questions about it.

mod empty;
mod format;
mod images;
mod inherited;
pub mod names;
mod partitions;
mod placement;
mod problem;
mod queue;
mod read;
mod refusal;
mod settings;
mod shares;
mod terms;
#[cfg(test)]
mod tests;
pub mod text;
mod tree;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use format::{Calculator, DriverPreemption, KeptRoom, Ordering, PreemptionMode, Scoring};
pub use images::AUTO;
pub use partitions::{DEFAULT_PARTITION, Labels, NodePool, Partition, Toleration, selects};
pub use placement::Submission;
pub use problem::{Position, Problem, Problems};
pub use queue::{Lineage, MAX_DEPTH, Queue, Standing};
pub use read::{CONFIG_MAP_KEY, MAX_BYTES, Source, decode, from_yaml};
pub use refusal::Refusal;
pub use settings::Settings;
pub use shares::{Bounds, Share};
pub use terms::{ContainerSize, Terms};
pub use tree::MAX_QUEUES;
pub use values::{Amounts, MinExecutors, Part, Percent, Span, Text, named_amount};

use crate::resources::{CPU, MEMORY, Resources, is_extended};
use format::strings;
use problem::Findings;

const VERSION: u32 = 1;
/// The allocator keeps books for each queue in each partition, which take about 3 KiB with their reports.
const MAX_QUEUES_TIMES_PARTITIONS: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Driver,
    Executor,
}

impl Role {
    /// As in Spark's `spark-role` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Driver => "driver",
            Self::Executor => "executor",
        }
    }
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

impl Calculator {
    /// Whether a resource counts against queues.
    #[inline]
    pub fn counts(self, resource: &str) -> bool {
        resource == MEMORY || self == Self::Dominant && (resource == CPU || is_extended(resource))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Preemption {
    pub mode: PreemptionMode,
    pub after: Duration,
    pub drivers: DriverPreemption,
    pub max_per_round: u32,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct User {
    groups: Vec<String>,
    max_running_apps: Option<u32>,
}

/// A policy that has passed every check.
#[derive(Debug, PartialEq)]
pub struct Policy {
    pub root: Arc<Queue>,
    pub calculator: Calculator,
    pub minimum_allocation: Resources,
    pub kept_room: KeptRoom,
    pub preemption: Preemption,
    /// The default partition comes first.
    pub partitions: Vec<Partition>,
    pub node_lost_after: Duration,
    pub warnings: Vec<Problem>,
    included_nodes: Option<Vec<String>>,
    excluded_nodes: Vec<String>,
    placement: Vec<placement::Rule>,
    users: BTreeMap<String, User>,
    trusted_submitters: Vec<String>,
}

impl Policy {
    pub fn parse(text: &str) -> Result<Self, Problems> {
        Self::parse_with(text, Findings::error)
    }

    /// Reads a policy that has been in force, perhaps under a release with fewer checks. Keys with no
    /// value and too many queues for its partitions are only warnings here. An empty `acl.submit` lets nobody in.
    pub fn parse_last_good(text: &str) -> Result<Self, Problems> {
        Self::parse_with(text, Findings::warn)
    }

    fn parse_with(text: &str, report: fn(&mut Findings, Position, String)) -> Result<Self, Problems> {
        let file = read::file(text)?;
        if file.version.value != VERSION {
            let problem = format!(
                "version {} is not known to this Sparkyard; write version: {VERSION}",
                file.version.value
            );
            return Err(file.version.at.problem(problem).into());
        }
        let mut found = Findings::default();
        for Problem { at, message } in empty::find(text)? {
            report(&mut found, at, message);
        }
        let mut policy = Self::build(&file, &mut found);
        let (queues, partitions) = (policy.root.descendants().len() - 1, policy.partitions.len());
        if queues * partitions > MAX_QUEUES_TIMES_PARTITIONS {
            let cause = format!(
                "{queues} queues times {partitions} partitions are more than {MAX_QUEUES_TIMES_PARTITIONS}"
            );
            report(
                &mut found,
                file.queues.at,
                format!("{cause}; merge partitions, or create queues from a childTemplate"),
            );
        }
        policy.placement = policy.build_placement(&file.placement, &mut found);
        for problems in [&mut found.errors, &mut found.warnings] {
            problems.sort();
            problems.dedup();
        }
        if found.errors.is_empty() {
            Ok(Self { warnings: found.warnings, ..policy })
        } else {
            Err(Problems(found.errors))
        }
    }

    fn build(file: &format::File, found: &mut Findings) -> Self {
        let (no_preemption, no_nodes) = Default::default();
        let (preemption, nodes) =
            (file.preemption.as_ref().unwrap_or(&no_preemption), file.nodes.as_ref().unwrap_or(&no_nodes));
        let preemption = Preemption {
            mode: preemption.mode.unwrap_or(PreemptionMode::Enforce),
            after: preemption.after.map_or(Duration::from_secs(15), |span| span.0),
            drivers: preemption.drivers.unwrap_or(DriverPreemption::Never),
            max_per_round: preemption.max_per_round.map_or(50, u32::from),
        };
        let calculator = file.resource_calculator.unwrap_or(Calculator::Dominant);
        let partitions = partitions::build(&file.partitions, found);
        let preempts = preemption.mode == PreemptionMode::Enforce;
        let user = |file: &format::User| User {
            groups: strings(&file.groups),
            max_running_apps: file.max_running_apps,
        };
        let trusted = file.trusted_submitters.iter().flatten();
        for name in trusted.clone().filter(|name| name.value.0.contains(['*', '?'])) {
            found.error(name.at, "a trusted submitter is no pattern; write the operator's whole user name");
        }
        Self {
            trusted_submitters: trusted.map(|name| name.value.0.clone()).collect(),
            root: tree::Builder { partitions: &partitions, calculator, preempts, found, count: 0 }.root(file),
            calculator,
            minimum_allocation: file.minimum_allocation.iter().flat_map(|step| step.0.clone()).collect(),
            kept_room: file.kept_room.unwrap_or(KeptRoom::Request),
            preemption,
            partitions,
            node_lost_after: nodes.lost_after.map_or(Duration::from_mins(5), |span| span.0),
            warnings: Vec::new(),
            included_nodes: nodes.include.is_some().then(|| strings(&nodes.include)),
            excluded_nodes: strings(&nodes.exclude),
            placement: Vec::new(),
            users: file.users.iter().flatten().map(|(name, file)| (name.0.clone(), user(file))).collect(),
        }
    }

    /// The JSON Schema of the file, for editors.
    pub fn schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<format::File>()
    }

    pub fn lineage<'a>(&'a self, path: &'a str) -> Lineage<'a> {
        Lineage::trace(&self.root, path)
    }

    /// The part of `resources` that counts against queues.
    #[inline]
    pub fn counted(&self, resources: &Resources) -> Resources {
        resources.only(|name| self.calculator.counts(name))
    }

    /// The groups that Kubernetes authenticated, then those that the policy adds.
    pub fn groups_of(&self, user: &str, authenticated: &[String]) -> Vec<String> {
        let extra = self.users.get(user).into_iter().flat_map(|user| &user.groups);
        authenticated.iter().chain(extra.filter(|group| !authenticated.contains(group))).cloned().collect()
    }

    /// How many applications a user may run in the whole cluster, where the policy names the user.
    pub fn max_running_apps_of(&self, user: &str) -> Option<u32> {
        self.users.get(user)?.max_running_apps
    }

    /// Whether this user is an operator that creates pods for others.
    pub fn trusts(&self, user: &str) -> bool {
        self.trusted_submitters.iter().any(|trusted| trusted == user)
    }

    pub fn trusts_anyone(&self) -> bool {
        !self.trusted_submitters.is_empty()
    }

    /// For a simulation, whose nodes have no real names.
    pub fn taking_every_node(self) -> Self {
        Self { included_nodes: None, excluded_nodes: Vec::new(), ..self }
    }

    pub fn takes_node(&self, name: &str) -> bool {
        self.included_nodes.as_ref().is_none_or(|patterns| text::matches_any(patterns, name))
            && !text::matches_any(&self.excluded_nodes, name)
    }

    /// The index of the partition that these labels select: the most specific, then the first by name.
    pub fn partition_for(&self, labels: &Labels) -> usize {
        let matching = self
            .partitions
            .iter()
            .enumerate()
            .filter(|(_, partition)| selects(&partition.pool.selector, labels));
        matching
            .rev()
            .max_by_key(|(_, partition)| partition.pool.selector.len())
            .map_or(0, |(index, _)| index)
    }

    /// The rules for one role of a job in the queue at `path`.
    pub fn terms(&self, path: &str, partition: &str, role: Role, spark_version: &str) -> Terms {
        let lineage = self.lineage(path);
        let settings = &lineage.queue.settings;
        let ceiling = |(path, queue): &(&str, &Arc<Queue>)| {
            let absolute = queue.shares.get(partition)?.max.named().filter_map(|(name, part)| match part {
                Part::Absolute(amount) if self.calculator.counts(name) => {
                    Some((name.to_owned(), i64::try_from(amount).ok()?))
                }
                _ => None,
            });
            Some(terms::Ceiling { queue: (*path).to_owned(), max: absolute.collect() })
                .filter(|ceiling| !ceiling.max.is_empty())
        };
        Terms {
            auto: settings.image_defaults.choose(role, spark_version).map(str::to_owned),
            images: settings.images.clone(),
            resources: if role == Role::Driver { &settings.driver } else { &settings.executor }.rules(),
            ceilings: lineage.steps.iter().rev().filter_map(ceiling).collect(),
            pool: self
                .partitions
                .iter()
                .find(|known| known.name == partition)
                .map(|known| known.pool.clone())
                .unwrap_or_default(),
            max_lifetime_millis: settings.max_lifetime.and_then(|limit| limit.as_millis().try_into().ok()),
            adopted: false,
        }
    }
}
