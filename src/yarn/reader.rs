//! Reads the properties of one YARN queue: its capacities, and the keys that parents and leaves both have.

use std::collections::BTreeMap;

use super::acl;
use super::capacity::{self, YarnCapacity, YarnShare};
use super::labels::{self, ACCESSIBLE, NodeLabels};
use super::leaf::{self, InheritedLimits};
use super::mappings::Mappings;
use super::notes::{ImportError, NoteKind, printable};
use super::properties::{Properties, Property, QueueProperties, named};
use super::site::{self, ClusterSettings, PodMax};
use super::yaml::{Keys, Yaml, amount, decimal};
use crate::resources::{CPU, MEMORY};

/// A queue whose capacities are read, with what it has from its parent.
#[derive(Clone)]
pub(super) struct QueueContext<'a> {
    pub(super) path: String,
    pub(super) scope: QueueProperties<'a>,
    pub(super) labels: NodeLabels,
    /// By label; the default partition's is the empty one.
    pub(super) shares: BTreeMap<String, YarnShare>,
    /// The shares that the policy may have to lower, as the file has them. YARN checks their sum.
    pub(super) written: BTreeMap<String, YarnShare>,
    /// Its guarantee as a part of each partition, where that is fixed.
    pub(super) fractions: BTreeMap<String, f32>,
    /// Its guarantee and maximum as the policy's check works them out, while both are percentages.
    pub(super) percents: Option<(f64, f64)>,
    pub(super) inherited: InheritedLimits,
    /// `None` for root.
    pub(super) open: Option<acl::Open>,
    pub(super) by_priority: bool,
    pub(super) is_stopped: bool,
    pub(super) max_running: Option<i64>,
}

pub struct QueueReader<'a> {
    pub(super) properties: &'a Properties,
    pub(super) site: &'a ClusterSettings,
    pub(super) labels: &'a NodeLabels,
    pub(super) mappings: &'a Mappings<'a>,
    pub(super) count: usize,
}

impl<'a> QueueReader<'a> {
    pub fn new(
        properties: &'a Properties,
        site: &'a ClusterSettings,
        labels: &'a NodeLabels,
        mappings: &'a Mappings<'a>,
    ) -> Self {
        Self { properties, site, labels, mappings, count: 0 }
    }

    pub(super) fn scope(&self, prefixes: Vec<String>) -> QueueProperties<'a> {
        QueueProperties { properties: self.properties, prefixes }
    }

    pub(super) fn level(
        &self,
        parent: &QueueContext<'a>,
        scope: QueueProperties<'a>,
        path: String,
        unset: &YarnCapacity,
    ) -> Result<QueueContext<'a>, ImportError> {
        let labels = parent.labels.open_to(&scope, self.labels)?;
        let mut share = YarnShare::read(&scope, "", self.site, unset.clone())?;
        let (mut percents, written) = (None, BTreeMap::from([(String::new(), share.clone())]));
        if let (Some((guarantee, max)), YarnCapacity::Percent(own), YarnCapacity::Percent(own_max)) =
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
                self.properties.note_on(NoteKind::Changed, property, &reason);
            }
            percents = Some((guarantee * *own / 100.0, max));
        }
        let mut shares = BTreeMap::from([(String::new(), share)]);
        for label in &labels.0 {
            shares.insert(
                label.clone(),
                YarnShare::read(&scope, &format!("{ACCESSIBLE}.{label}."), self.site, unset.clone())?,
            );
        }
        Ok(QueueContext {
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
    pub(super) fn listed_labels<'l>(
        &self,
        parent: &QueueContext<'a>,
        children: impl Iterator<Item = &'l QueueContext<'a>> + Clone,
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
                self.properties.note(NoteKind::Changed, None, &format!("node label {label}"), &reason);
            } else if children.clone().any(|child| child.shares.get(label) != child.shares.get("")) {
                listed.push(label.clone());
            }
        }
        listed
    }

    pub(super) fn head(&self, level: &QueueContext<'a>, listed: &[String]) -> Result<Keys, ImportError> {
        let mut keys = level.shares.get("").map(YarnShare::keys).unwrap_or_default();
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
    pub(super) fn own_keys(&self, level: &mut QueueContext<'a>) -> Result<Keys, ImportError> {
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
            pod_max.extend(size.map(|size| (resource.to_owned(), amount(resource, size as f64))));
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
        keys.extend(site::resources(pod_max));
        let (acl, open) = acl::read(scope, level.open, self.site.has_acls);
        level.open = Some(open);
        keys.extend(acl.map(|acl| ("acl", acl)));
        Ok(keys)
    }
}
