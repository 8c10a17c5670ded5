//! Turns a policy's text into a checked [`Policy`], or into the list of its errors.

use std::sync::Arc;
use std::time::Duration;

use super::format::{self, Calculator, KeptRoom, PreemptionMode, strings};
use super::links::Links;
use super::model::{Policy, User};
use super::preemption::ClusterPreemption;
use super::prices::Prices;
use super::problem::{Findings, Position, Problem, Problems};
use super::spot::SpotNodes;
use super::{empty, partitions, read, tree};

const VERSION: u32 = 1;

/// The allocator keeps sums for each queue in each partition, which take about 3 KiB with their reports.
const MAX_QUEUES_TIMES_PARTITIONS: usize = 100_000;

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
        let no_nodes = format::Nodes::default();
        let nodes = file.nodes.as_ref().unwrap_or(&no_nodes);
        let preemption = ClusterPreemption::of(file.common().preemption.map(|file| &file.value));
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
        let gateways = file.proxy_users.iter().flatten();
        for (_, people) in gateways.clone().filter(|(name, _)| name.0.contains(['*', '?'])) {
            found.error(people.at, "a key of proxyUsers is no pattern; write the gateway's whole user name");
        }
        let spot_nodes = Arc::new(SpotNodes::build(nodes, found));
        Self {
            trusted_submitters: trusted.map(|name| name.value.0.clone()).collect(),
            proxy_users: gateways.map(|(name, people)| (name.0.clone(), (&people.value).into())).collect(),
            root: tree::TreeBuilder { partitions: &partitions, calculator, preempts, found, count: 0 }
                .root(file),
            calculator,
            minimum_allocation: file.minimum_allocation.iter().flat_map(|step| step.0.clone()).collect(),
            kept_room: file.kept_room.unwrap_or(KeptRoom::Request),
            preemption,
            prices: file
                .prices
                .as_ref()
                .map(|file| Prices::build(file, &partitions, found))
                .unwrap_or_default(),
            partitions,
            node_lost_after: nodes.lost_after.map_or(Duration::from_mins(5), |span| span.0),
            wait_for_nodes: nodes.wait_for.map_or(Duration::from_mins(3), |span| span.0),
            spot_nodes,
            links: file.links.as_ref().map(|links| Links::build(links, found)).unwrap_or_default(),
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
}
