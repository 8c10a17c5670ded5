//! A checked policy, and what it says about users, nodes and pods.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::format::{Calculator, KeptRoom, Spot};
use super::images::AUTO;
use super::links::Links;
use super::partitions::{Labels, Partition, selects};
use super::preemption::ClusterPreemption;
use super::prices::Prices;
use super::problem::Problem;
use super::queue::{Lineage, People, Queue};
use super::refusal::Refusal;
use super::role::Role;
use super::rule::Rule;
use super::spot::SpotNodes;
use super::terms::{self, PriorityRule, Terms};
use super::text;
use super::values::Part;
use crate::resources::Resources;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct User {
    pub(super) groups: Vec<String>,
    pub(super) max_running_apps: Option<u32>,
}

/// A policy that has passed every check.
#[derive(Debug, PartialEq)]
pub struct Policy {
    pub root: Arc<Queue>,
    pub calculator: Calculator,
    pub minimum_allocation: Resources,
    pub kept_room: KeptRoom,
    pub preemption: ClusterPreemption,
    /// The default partition comes first.
    pub partitions: Vec<Partition>,
    pub node_lost_after: Duration,
    /// How long an autoscaler gets to add a node. Zero says that there is none.
    pub wait_for_nodes: Duration,
    pub spot_nodes: Arc<SpotNodes>,
    pub links: Links,
    pub prices: Prices,
    pub warnings: Vec<Problem>,
    pub(super) included_nodes: Option<Vec<String>>,
    pub(super) excluded_nodes: Vec<String>,
    pub(super) placement: Vec<Rule>,
    pub(super) users: BTreeMap<String, User>,
    pub(super) trusted_submitters: Vec<String>,
    pub(super) proxy_users: BTreeMap<String, People>,
}

impl Policy {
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

    /// The people for whom this user may submit, if it is a gateway.
    pub fn clients_of(&self, gateway: &str) -> Option<&People> {
        self.proxy_users.get(gateway)
    }

    pub fn trusts_anyone(&self) -> bool {
        !self.trusted_submitters.is_empty()
    }

    /// Whether this is `auto`, or an alias in any queue. No node can pull such an image.
    pub fn is_placeholder(&self, image: &str) -> bool {
        image == AUTO || self.root.descendants().iter().any(|queue| queue.settings.images.has_alias(image))
    }

    /// The same policy without `nodes.include` and `nodes.exclude`, for a simulation, whose nodes have no
    /// real names.
    pub fn taking_every_node(self) -> Self {
        Self { included_nodes: None, excluded_nodes: Vec::new(), ..self }
    }

    pub fn takes_node(&self, name: &str) -> bool {
        self.included_nodes.as_ref().is_none_or(|patterns| text::matches_any(patterns, name))
            && !text::matches_any(&self.excluded_nodes, name)
    }

    /// Whether some queue sends executors to spot nodes.
    pub fn uses_spot(&self) -> bool {
        let queues = self.root.descendants();
        let templates = queues.iter().filter_map(|queue| queue.template.as_ref());
        let mut settings =
            queues.iter().map(|queue| &queue.settings).chain(templates.map(|queue| &queue.settings));
        settings.any(|settings| matches!(settings.spot, Spot::Executors | Spot::Borrowed))
    }

    /// The index of the partition with this name. One that has left the policy has returned its nodes to
    /// the default one.
    pub fn partition_named(&self, name: &str) -> usize {
        self.partitions.iter().position(|partition| partition.name == name).unwrap_or(0)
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

    /// Refuses a job in a partition that is not open to its queue.
    pub fn check_partition(&self, queue: &str, partition: &str) -> Result<(), Refusal> {
        let spec = self.lineage(queue).queue;
        if spec.shares.contains_key(partition) {
            return Ok(());
        }
        let open = text::some_of(spec.open_partitions());
        Err(Refusal::PartitionClosed { partition: partition.to_owned(), queue: queue.to_owned(), open })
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
            priority: Some(settings.priority_rule()).filter(|rule| *rule != PriorityRule::NONE),
            ..Terms::default()
        }
    }
}
