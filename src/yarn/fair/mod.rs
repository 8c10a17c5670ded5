//! The FairScheduler's allocation file.
//!
//! `allocations` finds the elements that Hadoop reads, and `sizes` reads its ways to write resources.
//! `placement` turns the rules, and notes where they create queues. `queues` gives each queue its keys, with
//! those for its room from `shares`.

mod allocations;
mod placement;
mod queues;
mod shares;
mod sizes;
#[cfg(test)]
mod tests;

use super::notes::{ImportError, NoteKind};
use super::properties::{Properties, Property};
use super::queue::YarnQueue;
use super::source::Element;
use super::yaml::{Keys, Yaml};
use super::{layout, site};
use allocations::{Allocations, Declared, Scheduling};
use queues::QueueWriter;

const PREEMPTION: &str = "yarn.scheduler.fair.preemption";

/// The policy's top-level keys, and its queues.
pub fn read(file: &Element, properties: &Properties) -> Result<(Keys, YarnQueue), ImportError> {
    site::check_scheduler(properties, "FairScheduler");
    let mut file = Allocations::read(file, properties)?;
    let placement = placement::rules(file.placement, &mut file.root, properties)?;

    // The FairScheduler holds a maximum in every resource, even where it shares only memory.
    let is_capped = |queue: &Declared| {
        ["maxResources", "maxChildResources"].iter().any(|key| queue.fields.contains_key(key))
    };
    let is_dominant = file.root.scheduling == Scheduling::Drf
        || file.defaults.contains_key("queueMaxResourcesDefault")
        || file.root.any(&is_capped);
    let mut keys = vec![
        ("resourceCalculator", Yaml::plain(if is_dominant { "dominant" } else { "memory" })),
        ("preemption", preemption(properties)?),
        ("minExecutors", Yaml::plain(0)),
        ("maxPriority", Yaml::plain(0)),
    ];
    keys.extend(site::max_attempts(properties)?);
    let mut root = QueueWriter::new(&file, is_dominant, properties)?.root()?;
    layout::write_settings(&mut root);
    keys.append(&mut root.keys);
    let users = file.users.iter().map(|(name, max)| (*name, max)).collect();
    keys.extend(site::user_limits(file.defaults.get("userMaxAppsDefault"), users)?);
    keys.push(("placement", placement));

    let reason = "it becomes maxDriverShare, which always lets a queue's first driver start, and at 100% limits nothing";
    properties.note(NoteKind::Changed, None, "maxAMShare", reason);
    Ok((keys, root))
}

/// The FairScheduler wins back only what a timeout in its file asks for, and so no guarantee as such.
fn preemption(properties: &Properties) -> Result<Yaml, ImportError> {
    let flag = |name: &str, unset| properties.site(name).map_or(Ok(unset), Property::flag);
    if !properties.has_site {
        properties.assume(PREEMPTION, "preemption was off; pass --yarn-site to read it");
    }
    let is_on = flag(PREEMPTION, false)?;
    let mut keys = vec![("mode", Yaml::plain(if is_on { "enforce" } else { "disabled" }))];
    if is_on && flag("yarn.scheduler.fair.am.preemption", true)? {
        keys.push(("drivers", Yaml::plain("lastResort")));
    }
    keys.push(("after", Yaml::plain("never")));
    Ok(Yaml::map(keys))
}
