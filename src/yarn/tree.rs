//! Walks YARN's queues from root down.

use std::collections::{BTreeMap, BTreeSet};

use super::capacity::{self, YarnCapacity, YarnShare};
use super::leaf::{self, InheritedLimits, LeafLimits};
use super::notes::{ImportError, printable};
use super::properties::Property;
use super::queue::{YarnQueue, note_renaming, policy_name};
use super::reader::{QueueContext, QueueReader};
use super::yaml::{Keys, Yaml};
use crate::policy::names::ROOT;
use crate::policy::text::quoted;
use crate::policy::{MAX_DEPTH, MAX_QUEUES};

impl<'a> QueueReader<'a> {
    pub fn root(mut self) -> Result<YarnQueue, ImportError> {
        let partitions = || self.labels.0.iter().cloned().chain([String::new()]);
        let level = QueueContext {
            path: ROOT.to_owned(),
            scope: self.scope(vec![ROOT.to_owned()]),
            labels: self.labels.clone(),
            shares: partitions().map(|label| (label, YarnShare::WHOLE)).collect(),
            fractions: partitions().map(|label| (label, 1.0)).collect(),
            written: BTreeMap::new(),
            percents: Some((1.0, 1.0)),
            inherited: InheritedLimits::default(),
            open: None,
            by_priority: false,
            is_stopped: false,
            max_running: None,
        };
        let mut root = self.queue(level, Keys::new())?;
        if root.is_leaf() {
            let remedy = "give the scheduler's own file, which lists the queues there";
            return Err(ImportError::whole(format!(
                "yarn.scheduler.capacity.root.queues is not set; {remedy}"
            )));
        }
        root.keys.insert(0, ("maxApps", Yaml::plain(leaf::system_max(self.properties)?)));
        Ok(root)
    }

    fn queue(&mut self, mut level: QueueContext<'a>, head: Keys) -> Result<YarnQueue, ImportError> {
        let keys = self.own_keys(&mut level)?;
        let mut queue = YarnQueue { path: level.path.clone(), head, keys, ..YarnQueue::default() };
        let list = level.scope.get("queues").filter(|list| list.list().next().is_some());
        let creation = self.creation(&level, list)?;
        if list.is_none() && creation.is_none() {
            let limits = LeafLimits::read(&level.scope, false)?;
            queue.settings = limits.settings(&level.inherited, self.site)?;
            let fraction = level
                .fractions
                .values()
                .copied()
                .reduce(f32::max)
                .filter(|_| level.fractions.contains_key(""));
            let is_absolute =
                level.shares.values().any(|share| matches!(share.capacity, YarnCapacity::Each(_)));
            queue.keys.extend(limits.app_counts(&level.path, fraction, is_absolute)?);
            return Ok(queue);
        }
        queue.settings =
            LeafLimits::read(&self.scope(Vec::new()), false)?.settings(&level.inherited, self.site)?;
        if let Some(ordering) = level.scope.get("ordering-policy") {
            match ordering.text() {
                "utilization" => level.by_priority = false,
                "priority-utilization" => level.by_priority = true,
                _ => self
                    .properties
                    .skip(ordering, "a parent's ordering is utilization or priority-utilization"),
            }
        }
        let mut children = list.map_or(Ok(Vec::new()), |list| self.children(&level, list))?;
        let template = creation.map(|creation| self.template_level(&level, creation)).transpose()?;
        let listed = self.listed_labels(&level, children.iter().chain(&template));
        for child in children.drain(..) {
            let name = policy_name(&child.path[level.path.len() + 1..]);
            let head = [vec![("name", Yaml::text(&name))], self.head(&child, &listed)?].concat();
            queue.children.push(self.queue(child, head)?);
        }
        if let Some((template, creation)) = template.zip(creation) {
            let head = self.head(&template, &listed)?;
            self.add_template(&mut queue, &level, template, head, creation)?;
        }
        Ok(queue)
    }

    fn children(
        &mut self,
        parent: &QueueContext<'a>,
        list: &Property,
    ) -> Result<Vec<QueueContext<'a>>, ImportError> {
        let (mut seen, mut children) = (BTreeSet::new(), Vec::new());
        // Percentages apply to what amounts leave, so beside those they say nothing about the cluster.
        let capacity = |name| self.properties.peek(&format!("{}.{name}.capacity", parent.path));
        let has_amounts = list.list().filter_map(capacity).any(|own| own.text().starts_with('['));
        let parent = &QueueContext { percents: parent.percents.filter(|_| !has_amounts), ..parent.clone() };
        for name in list.list() {
            self.count += 1;
            if self.count > MAX_QUEUES || parent.path.matches('.').count() >= MAX_DEPTH {
                return Err(list.error(&format!(
                    "the tree passes {MAX_DEPTH} levels or {MAX_QUEUES} queues; make it smaller"
                )));
            }
            if name.contains(['.', '*']) || name.contains("${") || name.len() > 1024 {
                return Err(list.invalid("names with commas between them, and no dots"));
            }
            if !seen.insert(name) {
                return Err(list.error(&format!("{} is listed twice; remove one", quoted(name))));
            }
            note_renaming(name, list, self.properties);
            let path = format!("{}.{name}", parent.path);
            children.push(self.level(
                parent,
                self.scope(vec![path.clone()]),
                path,
                &YarnCapacity::Percent(0.0),
            )?);
        }
        let allows_zero = parent.scope.is_on("allow-zero-capacity-sum")?;
        for (label, own) in &parent.shares {
            let shares: Vec<_> =
                children.iter().filter_map(|child| child.shares.get(label).cloned()).collect();
            let shares: Vec<_> = shares.iter().collect();
            let has_share = matches!(own.capacity, YarnCapacity::Percent(value) if value > 0.0);
            let written =
                children.iter().filter_map(|child| child.written.get(label).or(child.shares.get(label)));
            capacity::check_siblings(
                &written.collect::<Vec<_>>(),
                self.site.is_legacy,
                allows_zero || !has_share || !label.is_empty(),
            )
            .map_err(|cause| {
                let label =
                    if label.is_empty() { String::new() } else { format!(" for label {}", printable(label)) };
                list.error(&format!("the capacities of these queues{label} {cause}"))
            })?;
            // Zero is zero in a cluster of any size.
            for child in &mut children {
                if matches!(
                    child.shares.get(label),
                    Some(YarnShare { capacity: YarnCapacity::Percent(0.0) | YarnCapacity::Weight(0.0), .. })
                ) {
                    child.fractions.insert(label.clone(), 0.0);
                }
            }
            let Some((fractions, above)) = capacity::fractions(&shares).zip(parent.fractions.get(label))
            else {
                continue;
            };
            for (child, fraction) in
                children.iter_mut().filter(|child| child.shares.contains_key(label)).zip(fractions)
            {
                child.fractions.insert(label.clone(), fraction * above);
            }
        }
        Ok(children)
    }
}
