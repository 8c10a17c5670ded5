//! Gives each declared queue, and the template of created ones, the keys of a policy.

use std::time::Duration;

use super::allocations::{Allocations, Declared, Fields, Scheduling, clamped};
use super::shares::ShareWriter;
use super::sizes::{amounts, lower};
use crate::yarn::acl;
use crate::yarn::notes::{ImportError, NoteKind};
use crate::yarn::properties::{Properties, Property};
use crate::yarn::queue::{YarnQueue, policy_name};
use crate::yarn::site::{self, Amounts};
use crate::yarn::yaml::{Keys, Yaml, percent};

/// What a queue has from those above it.
#[derive(Clone)]
struct Above<'a> {
    /// `None` for root.
    open: Option<acl::Open>,
    scheduling: Option<Scheduling>,
    max_running: Option<i64>,
    is_protected: bool,
    shares: ShareWriter<'a>,
}

pub struct QueueWriter<'a> {
    file: &'a Allocations<'a>,
    properties: &'a Properties,
    is_dominant: bool,
    has_fair_timeout: bool,
    pod_max: Amounts,
}

impl<'a> QueueWriter<'a> {
    pub fn new(
        file: &'a Allocations<'a>,
        is_dominant: bool,
        properties: &'a Properties,
    ) -> Result<Self, ImportError> {
        let has_timeout = |fields: &Fields| {
            fields.keys().any(|name| name.to_lowercase().ends_with("fairsharepreemptiontimeout"))
        };
        let has_fair_timeout =
            has_timeout(&file.defaults) || file.root.any(&|queue| has_timeout(&queue.fields));
        Ok(Self { file, properties, is_dominant, has_fair_timeout, pod_max: site::pod_max(properties)? })
    }

    pub fn root(&self) -> Result<YarnQueue, ImportError> {
        let root = &self.file.root;
        for own in ["weight", "minResources"].iter().filter_map(|name| root.fields.get(name)) {
            self.properties.skip(own, "root always has the whole cluster");
        }
        let above = Above {
            open: None,
            scheduling: None,
            max_running: None,
            is_protected: false,
            shares: ShareWriter::new(self.file, self.is_dominant, self.properties),
        };
        self.queue(root, Keys::new(), above)
    }

    fn default(&self, name: &str) -> Option<&'a Property> {
        self.file.defaults.get(name)
    }

    /// A queue whose `head` is written. `level` is what it has from above, and becomes what it hands down.
    fn queue(
        &self,
        declared: &'a Declared,
        head: Keys,
        mut level: Above<'a>,
    ) -> Result<YarnQueue, ImportError> {
        let (fields, is_root) = (&declared.fields, level.open.is_none());
        let mut queue = YarnQueue { path: declared.path.clone(), head, ..YarnQueue::default() };
        if declared.is_parent && level.scheduling.replace(declared.scheduling) != Some(declared.scheduling) {
            let word = if declared.scheduling == Scheduling::Drf { "drf" } else { "fair" };
            queue.keys.push(("queueOrdering", Yaml::plain(word)));
        }
        self.add_limits(&mut queue, fields, declared.is_parent, declared.scheduling, &mut level)?;
        queue.keys.extend(self.preemption(fields, is_root)?);
        let pod_max = match fields.get("maxContainerAllocation") {
            Some(own) => Some(lower(amounts(own, self.properties)?, &self.pod_max)),
            None => is_root.then(|| self.pod_max.clone()),
        };
        queue.keys.extend(pod_max.and_then(|max| site::resources(site::written(&max))));
        let lists = ["aclSubmitApps", "aclAdministerApps"].map(|name| fields.get(name));
        let (acl, open) = acl::write(lists, level.open, self.properties);
        queue.keys.extend(acl.map(|acl| ("acl", acl)));
        level.open = Some(open);

        level.shares.scale_weights(&declared.children)?;
        for child in &declared.children {
            let (mut below, name) = (level.clone(), ("name", Yaml::text(&policy_name(&child.name))));
            let head = below.shares.keys(&child.fields, child.fields.get("maxResources"))?;
            queue.children.push(self.queue(child, [vec![name], head].concat(), below)?);
        }
        // A policy knows a parent with no children only by its template.
        let levels =
            declared.created_levels.max(usize::from(declared.is_parent && declared.children.is_empty()));
        let child_max = fields.get("maxChildResources");
        if let Some(own) = child_max.filter(|_| levels == 0) {
            self.properties.skip(own, "it is only for created queues, and no rule creates one here");
        }
        if levels > 0 && !self.file.default_scheduling.fits_below(declared.scheduling) {
            let reason = "Hadoop creates no queue with the default policy drf below one with fair, so maxCreatedQueues is 0";
            self.properties.note(NoteKind::Warning, None, &format!("queue {}", declared.path), reason);
            queue.keys.push(("maxCreatedQueues", Yaml::plain(0)));
        }
        queue.template = self.template(&declared.path, levels, child_max, level)?;
        Ok(queue)
    }

    fn template(
        &self,
        parent: &str,
        levels: usize,
        max: Option<&Property>,
        mut level: Above<'a>,
    ) -> Result<Option<Box<YarnQueue>>, ImportError> {
        let Some(further) = levels.checked_sub(1) else { return Ok(None) };
        let head = level.shares.keys(&Fields::new(), max)?;
        let mut queue = YarnQueue { path: format!("{parent}.*"), head, ..YarnQueue::default() };
        self.add_limits(&mut queue, &Fields::new(), further > 0, self.file.default_scheduling, &mut level)?;
        level.shares.scale_weights(&[])?;
        queue.template = self.template(&queue.path, further, None, level)?;
        Ok(Some(Box::new(queue)))
    }

    /// Adds the limit on running applications, and the settings that a policy inherits.
    fn add_limits(
        &self,
        queue: &mut YarnQueue,
        fields: &Fields,
        is_parent: bool,
        scheduling: Scheduling,
        level: &mut Above<'a>,
    ) -> Result<(), ImportError> {
        let own_share = fields.get("maxAMShare");
        own_share
            .filter(|_| is_parent)
            .inspect(|own| self.properties.skip(own, "YARN applies it only on a leaf"));
        let share = own_share.filter(|_| !is_parent).or(self.default("queueMaxAMShareDefault"));
        let driver_share = match share {
            Some(own) if own.number()? == -1.0 => 1.0,
            Some(own) => clamped(own, 1.0, self.properties)?,
            None => 0.5,
        };
        let running = fields.get("maxRunningApps").or(self.default("queueMaxAppsDefault"));
        let mut max_running = running.map(site::count).transpose()?.flatten();
        if let Some(own) = running.filter(|_| max_running == Some(0)) {
            self.properties.note_on(NoteKind::Warning, own, "it lets no job start, here as in YARN");
        }
        if let Some(own) = share.filter(|_| driver_share == 0.0 && !is_parent) {
            self.properties.note_on(
                NoteKind::Changed,
                own,
                "it lets no job start, and becomes maxRunningApps: 0",
            );
            max_running = Some(0);
        }
        // The default limits every queue, but that adds nothing below one that it limits already.
        let adds_limit = |max: &i64| {
            fields.contains_key("maxRunningApps") || level.max_running.is_none_or(|above| *max < above)
        };
        if let Some(max) = max_running.filter(adds_limit) {
            level.max_running = Some(level.max_running.map_or(max, |above| above.min(max)));
            queue.keys.push(("maxRunningApps", Yaml::plain(max)));
        }
        if let Some(own) = fields.get("allowPreemptionFrom") {
            if own.flag().is_err() {
                self.properties.note_on(
                    NoteKind::Changed,
                    own,
                    "any text but true counts as false, here as in YARN",
                );
            } else if level.is_protected && own.flag()? {
                self.properties.skip(own, "a queue above forbids preemption, which this cannot undo");
            }
            level.is_protected |= !own.flag().unwrap_or(false);
        }
        if !is_parent && scheduling == Scheduling::Drf {
            let reason = "inside a leaf it becomes ordering: fair, which compares the memory of jobs; queues are still compared by drf";
            self.properties.note(NoteKind::Changed, None, "the policy drf", reason);
        }
        let is_fifo = scheduling == Scheduling::Fifo;
        queue.settings = vec![
            ("ordering", Yaml::plain(if is_fifo { "fifo" } else { "fair" })),
            ("maxDriverShare", percent(driver_share * 100.0)),
            ("preemptible", Yaml::plain(!level.is_protected)),
            (
                "preemption.withinQueue",
                Yaml::plain(if self.has_fair_timeout && !is_fifo { "jobs" } else { "never" }),
            ),
        ];
        Ok(())
    }

    /// A queue's own timeouts and threshold. Root has the file's defaults.
    fn preemption(
        &self,
        fields: &'a Fields,
        is_root: bool,
    ) -> Result<Option<(&'static str, Yaml)>, ImportError> {
        let find = |name: &str, defaults: &[&str]| {
            let defaults = defaults.iter().filter(|_| is_root).filter_map(|name| self.default(name));
            let mut all = fields.get(name).into_iter().chain(defaults);
            let first = all.next()?;
            let reason = format!("the value on line {} counts instead", first.place.line);
            all.for_each(|other| self.properties.skip(other, &reason));
            Some(first)
        };
        let fair_defaults = ["defaultFairSharePreemptionTimeout", "fairSharePreemptionTimeout"];
        let mut keys = Keys::new();
        for (key, own) in [
            ("minCapacityAfter", find("minSharePreemptionTimeout", &["defaultMinSharePreemptionTimeout"])),
            ("fairShareAfter", find("fairSharePreemptionTimeout", &fair_defaults)),
        ] {
            let Some(own) = own else { continue };
            own.integer()?;
            let seconds = clamped(own, f64::MAX, self.properties)? as u64;
            let is_endless = seconds >= i32::MAX as u64;
            keys.push((
                key,
                if is_endless { Yaml::plain("never") } else { site::span(Duration::from_secs(seconds)) },
            ));
        }
        let threshold = match find("fairSharePreemptionThreshold", &["defaultFairSharePreemptionThreshold"]) {
            Some(own) => Some(clamped(own, 1.0, self.properties)?),
            None => (is_root && self.has_fair_timeout).then_some(0.5),
        };
        keys.extend(threshold.map(|part| ("fairShareThreshold", percent(part * 100.0))));
        Ok((!keys.is_empty()).then(|| ("preemption", Yaml::map(keys))))
    }
}
