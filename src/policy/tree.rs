//! Builds the tree of queues from the file, and checks that it makes sense.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::format::{self, At, Calculator, Common, QueueOrdering, State, WithinQueue};
use super::names::{LONGEST_NAME, ROOT, is_queue_name};
use super::partitions::{DEFAULT_PARTITION, Partition};
use super::preemption::ClusterPreemption;
use super::problem::{Findings, Position};
use super::queue::{Acl, Limits, MAX_DEPTH, People, Queue};
use super::settings::Settings;
use super::share_keys::ShareKeys;
use super::shares::{Shares, totals};
use super::text::{quoted, some_of};
use super::values::{Capacity, Part, Percent, Text};
use crate::resources::{MEMORY, format_amount};

pub const MAX_QUEUES: usize = 10_000;
const DEFAULT_MAX_CREATED: u32 = 1000;
/// Percentages may miss 100 by this much, as in YARN, so that thirds can be written.
const TOLERANCE: f64 = 0.000_501;

pub(super) struct TreeBuilder<'a> {
    pub partitions: &'a [Partition],
    pub calculator: Calculator,
    pub preempts: bool,
    pub found: &'a mut Findings,
    pub count: usize,
}

/// A queue whose own keys are read, and whose children are still to come.
struct UnbuiltQueue<'a> {
    at: Position,
    path: String,
    shares: Shares,
    priority: i32,
    /// Its guarantee and maximum as fractions of the cluster, while only percentages lead to it.
    fractions: Option<(f64, f64)>,
    common: Common<'a>,
    children: &'a [At<format::Queue>],
}

impl TreeBuilder<'_> {
    pub fn root(mut self, file: &format::File) -> Arc<Queue> {
        let common = file.common();
        if file.queues.value.is_empty() && common.child_template.is_none() {
            self.found.error(
                file.queues.at,
                "there are no queues; add one, such as {name: default, capacity: 100%}",
            );
        }
        let shares = Shares::of_root(self.partitions);
        let (at, children) = (file.queues.at, &file.queues.value);
        let level = UnbuiltQueue {
            at,
            path: ROOT.to_owned(),
            shares,
            priority: 0,
            fractions: Some((1.0, 1.0)),
            common,
            children,
        };
        self.queue(level, &Settings::default())
    }

    fn queue(&mut self, level: UnbuiltQueue<'_>, inherited: &Settings) -> Arc<Queue> {
        let own = &level.common;
        let settings = inherited.overlaid(own, self.found);
        let (mut children, mut template) = (BTreeMap::new(), None);
        self.count += 1;
        if level.path.matches('.').count() > MAX_DEPTH || self.count == MAX_QUEUES + 2 {
            self.found.error(
                level.at,
                format!("the tree passes {MAX_DEPTH} levels or {MAX_QUEUES} queues here; make it smaller"),
            );
        } else if self.count <= MAX_QUEUES + 1 {
            (children, template) = self.below(&level, &settings);
        }
        let queue = Queue {
            path: level.path,
            shares: level.shares,
            priority: level.priority,
            settings,
            limits: Limits {
                running: own.max_running_apps.copied(),
                running_per_user: own.max_running_apps_per_user.copied(),
                apps: own.max_apps.copied(),
                apps_per_user: own.max_apps_per_user.copied(),
            },
            acl: own.acl.map(Acl::from).unwrap_or_default(),
            stopped: own.state == Some(&State::Stopped),
            children,
            template,
            max_created: own.max_created_queues.copied().unwrap_or(DEFAULT_MAX_CREATED),
        };
        if queue.acl.admin.as_ref().is_some_and(People::is_everyone) {
            let cause = format!(
                "acl.admin of {} lets anyone with a token of this cluster kill and move jobs",
                queue.path
            );
            self.found.warn(
                level.at,
                format!("{cause}; name the administrators, and open the queue with acl.submit"),
            );
        }
        if let Some(file) = own.preemption.filter(|file| file.value.within_queue == Some(WithinQueue::Users))
            && !queue.limits_users()
        {
            let cause = "with minUserShare at 100%, no user takes room from another";
            self.found.warn(file.at, format!("{cause}; lower it to share a queue among its users"));
        }
        if queue.is_leaf() {
            self.check_leaf(&queue, own.default_partition.map_or(level.at, |name| name.at), level.fractions);
        }
        Arc::new(queue)
    }

    fn below(
        &mut self,
        parent: &UnbuiltQueue<'_>,
        settings: &Settings,
    ) -> (BTreeMap<String, Arc<Queue>>, Option<Arc<Queue>>) {
        let template = parent.common.child_template;
        let files =
            parent.children.iter().map(|child| &child.value).chain(template.map(|template| &*template.value));
        let listed: BTreeSet<&str> = files
            .flat_map(|file| file.partitions.iter().flatten())
            .map(|(name, _)| name.0.as_str())
            .collect();
        let mut children = BTreeMap::new();
        for At { value: file, at } in parent.children {
            let Some(At { value: Text(name), at: name_at }) = &file.name else {
                self.found.error(*at, "this queue has no name; add one");
                continue;
            };
            if !is_queue_name(name) {
                let remedy =
                    format!("use up to {LONGEST_NAME} letters, digits, - and _, and `queues` for nesting");
                self.found.error(*name_at, format!("{} cannot name a queue; {remedy}", quoted(name)));
                continue;
            }
            let level = self.level(file, *at, name, parent, &listed, settings.queue_ordering);
            if children.insert(name.clone(), self.queue(level, settings)).is_some() {
                self.found
                    .error(*name_at, format!("{} has two queues named {name}; rename one", parent.path));
            }
        }
        self.check_sums(parent, &children);
        let template = template.map(|At { value: file, at }| {
            if file.name.is_some() || file.queues.is_some() {
                self.found.error(*at, "a childTemplate cannot have `name` or `queues`; remove them");
            }
            let level = UnbuiltQueue {
                children: &[],
                ..self.level(file, *at, "*", parent, &listed, settings.queue_ordering)
            };
            self.queue(level, settings)
        });
        (children, template)
    }

    /// A partition that no sibling lists is shared like the default one; otherwise it is open only
    /// to those that list it.
    fn level<'f>(
        &mut self,
        file: &'f format::Queue,
        at: Position,
        name: &str,
        parent: &UnbuiltQueue<'_>,
        listed: &BTreeSet<&str>,
        ordering: QueueOrdering,
    ) -> UnbuiltQueue<'f> {
        let path = format!("{}.{name}", parent.path);
        if let Some(own) = file.common().preemption {
            ClusterPreemption::refuse_below_root(own, self.found);
        }
        let (capacity, min, max) =
            (file.capacity.as_ref(), file.min_capacity.as_ref(), file.max_capacity.as_ref());
        let share = ShareKeys { at, capacity, min, max }.read(self.calculator, ordering, self.found);
        let mut shares = BTreeMap::new();
        for (Text(name), own) in file.partitions.iter().flatten() {
            if name == DEFAULT_PARTITION {
                self.found.error(
                    own.at,
                    "the default partition's share is the queue's own `capacity`; move it there",
                );
            } else if !parent.shares.contains_key(name) {
                let open = some_of(parent.shares.iter().map(|(name, _)| name));
                let cause =
                    format!("partition {} is not declared or not open to {}", quoted(name), parent.path);
                self.found.error(own.at, format!("{cause}; add it there, or use one of {open}"));
            } else {
                let format::PartitionShare { capacity, min_capacity: min, max_capacity: max } = &own.value;
                let keys = ShareKeys {
                    at: own.at,
                    capacity: capacity.as_ref(),
                    min: min.as_ref(),
                    max: max.as_ref(),
                };
                shares.insert(name.clone(), keys.read(self.calculator, ordering, self.found));
            }
        }
        let fractions = match (parent.fractions, &share.capacity, &share.max) {
            (
                Some((guarantee, max)),
                Capacity::Uniform(Part::Percent(own)),
                Capacity::Uniform(Part::Percent(own_max)),
            ) => Some((guarantee * own, max * own_max)),
            _ => None,
        };
        let beside_amounts = parent
            .children
            .iter()
            .filter_map(|child| child.value.capacity.as_ref())
            .any(|capacity| matches!(capacity.value, Capacity::Each(_)));
        let fractions = fractions.filter(|_| !beside_amounts);
        if let (Some((guarantee, max)), Some(file)) =
            (fractions.filter(|(guarantee, max)| *guarantee > max + 1e-9), &file.max_capacity)
        {
            let cause = format!(
                "{path} is guaranteed {} of the cluster but may use only {}",
                Percent(guarantee),
                Percent(max)
            );
            self.found.error(file.at, format!("{cause}; raise maxCapacity or lower capacity"));
        }
        let lists = |name: &str| file.partitions.iter().flatten().any(|(own, _)| own.0 == name);
        let shares = parent.shares.of_child(share, shares, |name| !listed.contains(name) || lists(name));
        let children = file.queues.as_deref().unwrap_or_default();
        UnbuiltQueue {
            at,
            path,
            shares,
            priority: file.priority.unwrap_or(0),
            fractions,
            common: file.common(),
            children,
        }
    }

    fn check_sums(&mut self, parent: &UnbuiltQueue<'_>, children: &BTreeMap<String, Arc<Queue>>) {
        let Some(last) = parent.children.last() else { return };
        let at = last.value.capacity.as_ref().map_or(last.at, |capacity| capacity.at);
        for (partition, parent_share) in parent.shares.iter() {
            let capacities = || {
                children.values().filter_map(|child| child.shares.get(partition)).map(|share| &share.capacity)
            };
            let is_copy =
                |child: &Arc<Queue>| child.shares.get(partition) == child.shares.get(DEFAULT_PARTITION);
            let place = match partition {
                DEFAULT_PARTITION => parent.path.clone(),
                _ if children.values().all(is_copy) => continue,
                _ => format!("{} in partition {partition}", parent.path),
            };
            let named = capacities().flat_map(Capacity::named).map(|(name, _)| name);
            for resource in named.chain([MEMORY]).collect::<BTreeSet<_>>() {
                let (amounts, percents, weights) =
                    totals(capacities().filter_map(|capacity| capacity.part(resource)));
                let sum = format!("the capacities below {place} add up to {}", Percent(percents));
                if percents > 1.0 + TOLERANCE {
                    self.found.error(at, format!("{sum}; lower them to 100% in all"));
                } else if percents > 1.0 - TOLERANCE && weights > 0.0 {
                    self.found.warn(at, format!("{sum}, so a queue with a weight or no capacity is guaranteed nothing; lower them to give it a share"));
                } else if percents > 0.0
                    && percents < 1.0 - TOLERANCE
                    && weights == 0.0
                    && parent.common.child_template.is_none()
                {
                    self.found.warn(
                        at,
                        format!("{sum}, and the rest is guaranteed to nobody; raise them to 100% in all"),
                    );
                }
                if let Some(Part::Absolute(own)) = parent_share.capacity.part(resource)
                    && amounts > own
                {
                    let (amounts, own) = (format_amount(resource, amounts), format_amount(resource, own));
                    self.found.error(at, format!("the queues below {place} are guaranteed {resource} {amounts}, and it has {own}; lower them"));
                }
            }
        }
    }

    fn check_leaf(&mut self, leaf: &Queue, at: Position, fractions: Option<(f64, f64)>) {
        let (path, partition) = (&leaf.path, &leaf.settings.default_partition);
        if !leaf.shares.contains_key(partition) {
            let open = some_of(leaf.open_partitions());
            self.found.error(
                at,
                format!(
                    "the defaultPartition {} is not open to {path}; use one of {open}",
                    quoted(partition)
                ),
            );
        }
        let is_pinned = fractions.is_some_and(|(guarantee, max)| max <= guarantee + 1e-9)
            || leaf
                .shares
                .iter()
                .all(|(_, share)| matches!(share.max, Capacity::Each(_)) && share.max == share.capacity);
        if self.preempts && !leaf.settings.preemptible && !is_pinned {
            let cause = format!(
                "{path} can borrow but not be preempted, so other queues may not get their guarantees back"
            );
            self.found.warn(at, format!("{cause}; lower its maxCapacity to its guarantee"));
        }
    }
}
