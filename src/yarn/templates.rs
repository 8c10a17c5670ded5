//! YARN's two ways to create queues on demand, which both become a `childTemplate`.

use super::capacity::YarnCapacity;
use super::leaf::LeafLimits;
use super::notes::{ImportError, NoteKind};
use super::properties::Property;
use super::queue::YarnQueue;
use super::reader::{QueueContext, QueueReader};
use super::site;
use super::yaml::{Keys, Yaml};
use crate::policy::names::last_name;

const LEGACY: &str = "auto-create-child-queue";
const FLEXIBLE: &str = "auto-queue-creation-v2";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Creation {
    Legacy,
    Flexible,
}

impl<'a> QueueReader<'a> {
    pub(super) fn creation(
        &self,
        level: &QueueContext<'a>,
        children: Option<&Property>,
    ) -> Result<Option<Creation>, ImportError> {
        let key = format!("{LEGACY}.enabled");
        if let Some(switch) = level.scope.get(&key)
            && switch.flag()?
        {
            return match children {
                Some(_) => Err(switch.error(&format!(
                    "a queue with this switch cannot list queues of its own; remove one of the two, or use {FLEXIBLE}.enabled"
                ))),
                None => Ok(Some(Creation::Legacy)),
            };
        }
        Ok(level.scope.is_on(&format!("{FLEXIBLE}.enabled"))?.then_some(Creation::Flexible))
    }

    pub(super) fn template_level(
        &self,
        parent: &QueueContext<'a>,
        creation: Creation,
    ) -> Result<QueueContext<'a>, ImportError> {
        let (prefixes, unset) = match creation {
            Creation::Legacy => {
                (vec![format!("{}.leaf-queue-template", parent.path)], YarnCapacity::Percent(0.0))
            }
            Creation::Flexible => (templates(&parent.path, "leaf-template"), YarnCapacity::Weight(1.0)),
        };
        self.level(parent, self.scope(prefixes), format!("{}.*", parent.path), &unset)
    }

    pub(super) fn add_template(
        &self,
        queue: &mut YarnQueue,
        parent: &QueueContext<'a>,
        level: QueueContext<'a>,
        head: Keys,
        creation: Creation,
    ) -> Result<(), ImportError> {
        let switch = if creation == Creation::Legacy { LEGACY } else { FLEXIBLE };
        if let Some(max) = parent.scope.get(&format!("{switch}.max-queues")).map(site::count).transpose()? {
            queue.keys.push(("maxCreatedQueues", Yaml::plain(max.unwrap_or(i32::MAX.into()))));
        }
        if let Some(property) = level.scope.get("capacity").filter(|_| creation == Creation::Legacy) {
            let reason = "once the created queues outgrow their parent they all shrink, where YARN guarantees latecomers nothing";
            self.properties.note_on(NoteKind::Changed, property, reason);
        }
        queue.creates_on_request = creation == Creation::Flexible;
        let template = match creation == Creation::Flexible && self.creates_parents(parent) {
            true => self.parent_template(parent, level, head)?,
            false => self.leaf_template(level, head, creation)?,
        };
        queue.template = Some(Box::new(template));
        Ok(())
    }

    fn leaf_template(
        &self,
        mut level: QueueContext<'a>,
        head: Keys,
        creation: Creation,
    ) -> Result<YarnQueue, ImportError> {
        let mut keys = self.own_keys(&mut level)?;
        let limits = LeafLimits::read(&level.scope, creation == Creation::Flexible)?;
        // YARN does not count the applications of a leaf that it created the legacy way.
        if creation == Creation::Flexible {
            keys.extend(limits.app_counts(&level.path, None, false)?);
        }
        let settings = limits.settings(&level.inherited, self.site)?;
        Ok(YarnQueue { path: level.path, head, keys, settings, ..YarnQueue::default() })
    }

    /// A policy has one template for the leaves and the parents that are created at one level.
    fn parent_template(
        &self,
        above: &QueueContext<'a>,
        leaf: QueueContext<'a>,
        leaf_head: Keys,
    ) -> Result<YarnQueue, ImportError> {
        let settings = self.leaf_template(leaf, leaf_head, Creation::Flexible)?.settings;
        let scope = self.scope(templates(&above.path, "parent-template"));
        let mut level = self.level(above, scope, format!("{}.*", above.path), &YarnCapacity::Weight(1.0))?;
        let head = self.head(&level, &self.listed_labels(above, [&level].into_iter()))?;
        let keys = self.own_keys(&mut level)?;
        let inner = self.template_level(&level, Creation::Flexible)?;
        let inner_head = self.head(&inner, &self.listed_labels(&level, [&inner].into_iter()))?;
        let reason =
            "a leaf created at this level gets the capacity, ACLs and application counts of a created parent";
        self.properties.note(NoteKind::Changed, None, &format!("the templates of {}", above.path), reason);
        let template = Some(Box::new(self.leaf_template(inner, inner_head, Creation::Flexible)?));
        Ok(YarnQueue { path: level.path, head, keys, settings, template, ..YarnQueue::default() })
    }

    /// Whether the file shows that two levels of queues are created below this one.
    fn creates_parents(&self, parent: &QueueContext<'a>) -> bool {
        let starts = [
            format!("{}.{FLEXIBLE}.parent-template.", parent.path),
            format!("{}.*.{FLEXIBLE}.", parent.path),
        ];
        let is_two_below = |target: &str| {
            let mut above = target.rsplit('.').skip(1);
            above.next().is_some_and(|name| name.contains('%'))
                && above.next().unwrap_or("root") == last_name(&parent.path)
        };
        starts.iter().any(|start| self.properties.below(start).next().is_some())
            || self.mappings.targets().any(is_two_below)
    }
}

/// The prefixes of a parent's templates, best first. `*` may stand for the last names of its path.
fn templates(parent: &str, kind: &str) -> Vec<String> {
    let names: Vec<_> = parent.split('.').collect();
    let paths = (0..names.len().min(3))
        .map(|wild| [&names[..names.len() - wild], &vec!["*"; wild][..]].concat().join("."));
    let paths: Vec<_> = paths.collect();
    [kind, "template"]
        .iter()
        .flat_map(|kind| paths.iter().map(move |path| format!("{path}.{FLEXIBLE}.{kind}")))
        .collect()
}
