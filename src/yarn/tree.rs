//! Walks YARN's queues from root down.

mod created;

use std::collections::{BTreeMap, BTreeSet};

use super::acl;
use super::capacity::{self, Capacity, Share};
use super::labels::{self, ACCESSIBLE, Labels};
use super::leaf::{self, Inherited, Limits};
use super::mappings::Mappings;
use super::properties::{Properties, Property, Scope, named};
use super::report::{Error, Kind, printable};
use super::site::{self, PodMax, Site};
use super::yaml::{Keys, Yaml, decimal};
use crate::policy::names::{self, ROOT};
use crate::policy::text::quoted;
use crate::policy::{MAX_DEPTH, MAX_QUEUES};
use crate::resources::{CPU, MEMORY};

#[derive(Default)]
pub struct Queue {
    /// As YARN spells it. That of a template ends in `*`.
    pub path: String,
    /// The keys that come first: its name and capacities.
    pub head: Keys,
    pub keys: Keys,
    /// For a queue that takes jobs, the value of each key that a policy inherits.
    pub settings: Keys,
    pub children: Vec<Queue>,
    pub template: Option<Box<Queue>>,
    /// Whether a job creates a queue below this one just by naming it.
    pub creates_on_request: bool,
}

impl Queue {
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

/// A queue whose capacities are read, with what it has from its parent.
#[derive(Clone)]
struct Level<'a> {
    path: String,
    scope: Scope<'a>,
    labels: Labels,
    /// By label; the default partition's is the empty one.
    shares: BTreeMap<String, Share>,
    /// The shares that the policy may have to lower, as the file has them. YARN checks their sum.
    written: BTreeMap<String, Share>,
    /// Its guarantee as a part of each partition, where that is fixed.
    fractions: BTreeMap<String, f32>,
    /// Its guarantee and maximum as the policy's check works them out, while both are percentages.
    percents: Option<(f64, f64)>,
    inherited: Inherited,
    /// `None` for root.
    open: Option<acl::Open>,
    by_priority: bool,
    is_stopped: bool,
    max_running: Option<i64>,
}

pub struct Reader<'a> {
    properties: &'a Properties,
    site: &'a Site,
    labels: &'a Labels,
    mappings: &'a Mappings<'a>,
    count: usize,
}

impl<'a> Reader<'a> {
    pub fn new(
        properties: &'a Properties,
        site: &'a Site,
        labels: &'a Labels,
        mappings: &'a Mappings<'a>,
    ) -> Self {
        Self { properties, site, labels, mappings, count: 0 }
    }

    pub fn root(mut self) -> Result<Queue, Error> {
        let partitions = || self.labels.0.iter().cloned().chain([String::new()]);
        let level = Level {
            path: ROOT.to_owned(),
            scope: self.scope(vec![ROOT.to_owned()]),
            labels: self.labels.clone(),
            shares: partitions().map(|label| (label, Share::WHOLE)).collect(),
            fractions: partitions().map(|label| (label, 1.0)).collect(),
            written: BTreeMap::new(),
            percents: Some((1.0, 1.0)),
            inherited: Inherited::default(),
            open: None,
            by_priority: false,
            is_stopped: false,
            max_running: None,
        };
        let mut root = self.queue(level, Keys::new())?;
        if root.is_leaf() {
            let remedy = "give the scheduler's own file, which lists the queues there";
            return Err(Error::whole(format!("yarn.scheduler.capacity.root.queues is not set; {remedy}")));
        }
        root.keys.insert(0, ("maxApps", Yaml::plain(leaf::system_max(self.properties)?)));
        Ok(root)
    }

    fn scope(&self, prefixes: Vec<String>) -> Scope<'a> {
        Scope { properties: self.properties, prefixes }
    }

    fn queue(&mut self, mut level: Level<'a>, head: Keys) -> Result<Queue, Error> {
        let keys = self.own_keys(&mut level)?;
        let mut queue = Queue { path: level.path.clone(), head, keys, ..Queue::default() };
        let list = level.scope.get("queues").filter(|list| list.list().next().is_some());
        let creation = self.creation(&level, list)?;
        if list.is_none() && creation.is_none() {
            let limits = Limits::read(&level.scope, false)?;
            queue.settings = limits.settings(&level.inherited, self.site)?;
            let fraction = level
                .fractions
                .values()
                .copied()
                .reduce(f32::max)
                .filter(|_| level.fractions.contains_key(""));
            let is_absolute = level.shares.values().any(|share| matches!(share.capacity, Capacity::Each(_)));
            queue.keys.extend(limits.app_counts(&level.path, fraction, is_absolute)?);
            return Ok(queue);
        }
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

    fn children(&mut self, parent: &Level<'a>, list: &Property) -> Result<Vec<Level<'a>>, Error> {
        let (mut seen, mut children) = (BTreeSet::new(), Vec::new());
        // Percentages apply to what amounts leave, so beside those they say nothing about the cluster.
        let capacity = |name| self.properties.peek(&format!("{}.{name}.capacity", parent.path));
        let has_amounts = list.list().filter_map(capacity).any(|own| own.text().starts_with('['));
        let parent = &Level { percents: parent.percents.filter(|_| !has_amounts), ..parent.clone() };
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
            if policy_name(name) != name {
                let reason = format!(
                    "{} becomes {}, as a name has only letters, digits, - and _",
                    quoted(name),
                    policy_name(name)
                );
                self.properties.about(Kind::Changed, list, &reason);
            }
            let path = format!("{}.{name}", parent.path);
            children.push(self.level(
                parent,
                self.scope(vec![path.clone()]),
                path,
                &Capacity::Percent(0.0),
            )?);
        }
        let allows_zero = parent.scope.is_on("allow-zero-capacity-sum")?;
        for (label, own) in &parent.shares {
            let shares: Vec<_> =
                children.iter().filter_map(|child| child.shares.get(label).cloned()).collect();
            let shares: Vec<_> = shares.iter().collect();
            let has_share = matches!(own.capacity, Capacity::Percent(value) if value > 0.0);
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
                    Some(Share { capacity: Capacity::Percent(0.0) | Capacity::Weight(0.0), .. })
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

    fn level(
        &self,
        parent: &Level<'a>,
        scope: Scope<'a>,
        path: String,
        unset: &Capacity,
    ) -> Result<Level<'a>, Error> {
        let labels = parent.labels.open_to(&scope, self.labels)?;
        let mut share = Share::read(&scope, "", self.site, unset.clone())?;
        let (mut percents, written) = (None, BTreeMap::from([(String::new(), share.clone())]));
        if let (Some((guarantee, max)), Capacity::Percent(own), Capacity::Percent(own_max)) =
            (parent.percents, &mut share.capacity, &share.max)
        {
            let max = max * own_max / 100.0;
            if guarantee * *own / 100.0 > max + 1e-10
                && let Some(property) = scope.get("capacity")
            {
                *own = (max / guarantee * 1e8).floor() / 1e6;
                let reason = format!(
                    "it becomes {}%, since maximum-capacity lets the queue use no more",
                    decimal(*own)
                );
                self.properties.about(Kind::Changed, property, &reason);
            }
            percents = Some((guarantee * *own / 100.0, max));
        }
        let mut shares = BTreeMap::from([(String::new(), share)]);
        for label in &labels.0 {
            shares.insert(
                label.clone(),
                Share::read(&scope, &format!("{ACCESSIBLE}.{label}."), self.site, unset.clone())?,
            );
        }
        Ok(Level {
            path,
            scope,
            labels,
            shares,
            written,
            fractions: BTreeMap::new(),
            percents,
            ..parent.clone()
        })
    }

    /// The labels that siblings must list. A policy shares any other like the default partition.
    fn listed_labels<'l>(
        &self,
        parent: &Level<'a>,
        children: impl Iterator<Item = &'l Level<'a>> + Clone,
    ) -> Vec<String>
    where
        'a: 'l,
    {
        let mut listed = Vec::new();
        for label in &parent.labels.0 {
            if children.clone().all(|child| !child.shares.contains_key(label)) {
                let reason = format!(
                    "the queues below {} may use it, as a policy cannot close it to them all",
                    printable(&parent.path)
                );
                self.properties.note(Kind::Changed, None, &format!("node label {label}"), &reason);
            } else if children.clone().any(|child| child.shares.get(label) != child.shares.get("")) {
                listed.push(label.clone());
            }
        }
        listed
    }

    fn head(&self, level: &Level<'a>, listed: &[String]) -> Result<Keys, Error> {
        let mut keys = level.shares.get("").map(Share::keys).unwrap_or_default();
        let own = listed
            .iter()
            .filter_map(|label| Some((labels::partition(label), Yaml::map(level.shares.get(label)?.keys()))));
        let own: Vec<_> = own.collect();
        keys.extend((!own.is_empty()).then(|| ("partitions", Yaml::map(own))));
        if let Some(property) = level.scope.get("priority") {
            match site::priority(property)? {
                0 => {}
                priority if level.by_priority => keys.push(("priority", Yaml::plain(priority))),
                _ => self.properties.skip(
                    property,
                    "it orders siblings only where the parent's ordering-policy is priority-utilization",
                ),
            }
        }
        Ok(keys)
    }

    /// The keys that parents and leaves have alike. Leaves in `level` what the children inherit.
    fn own_keys(&self, level: &mut Level<'a>) -> Result<Keys, Error> {
        let (scope, mut keys) = (&level.scope, Keys::new());
        level.inherited = level.inherited.overlaid(scope)?;
        if let Some(state) = scope.get("state") {
            match (state.text().to_uppercase().as_str(), level.is_stopped) {
                ("RUNNING", false) | ("STOPPED", true) => {}
                ("STOPPED", false) => {
                    level.is_stopped = true;
                    keys.push(("state", Yaml::plain("stopped")));
                }
                ("RUNNING", true) => {
                    return Err(state.error("a queue cannot be RUNNING below a STOPPED one; stop it too"));
                }
                _ => return Err(state.invalid("RUNNING or STOPPED")),
            }
        }
        // The global key limits every queue, but that adds nothing below one that it limits already.
        let running = scope.or_global("max-parallel-apps").map(site::count).transpose()?.flatten();
        if let Some(max) = running.filter(|max| level.max_running.is_none_or(|above| *max < above)) {
            level.max_running = Some(max);
            keys.push(("maxRunningApps", Yaml::plain(max)));
        }
        let mut weights = BTreeMap::new();
        for prefix in scope.prefixes.iter().rev() {
            for (user, property) in named(self.properties, &format!("{prefix}.user-settings."), ".weight") {
                weights.insert(user, Yaml::Plain(decimal(leaf::multiplier(property, self.properties)?)));
            }
        }
        keys.extend((!weights.is_empty()).then(|| ("userWeights", Yaml::map(weights))));
        let mut pod_max = PodMax::new();
        for (resource, key) in [(MEMORY, "maximum-allocation-mb"), (CPU, "maximum-allocation-vcores")] {
            let size = scope.get(key).map(Property::integer).transpose()?.filter(|size| *size > 0);
            pod_max.extend(size.map(|size| (resource.to_owned(), capacity::amount(resource, size as f64))));
        }
        if let Some(property) = scope.get("maximum-allocation") {
            pod_max.extend(capacity::amounts(
                property,
                property.text().trim_matches(['[', ']']),
                self.properties,
                false,
            )?);
        }
        if level.open.is_none() {
            pod_max = self.site.pod_max.clone().into_iter().chain(pod_max).collect();
        }
        if !pod_max.is_empty() {
            let role = Yaml::map([("max", Yaml::map(pod_max))]);
            keys.push(("resources", Yaml::map([("driver", role.clone()), ("executor", role)])));
        }
        let (acl, open) = acl::read(scope, level.open, self.site.has_acls);
        level.open = Some(open);
        keys.extend(acl.map(|acl| ("acl", acl)));
        Ok(keys)
    }
}
