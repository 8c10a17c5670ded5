//! Turns YARN's capacity-scheduler.xml or fair-scheduler.xml into a policy. Nothing here does I/O.
//!
//! `source` reads the files, and `properties` tracks which of their keys were used. `tree` walks the
//! CapacityScheduler's queues, `reader` reads each with the help of `capacity`, `labels`, `leaf` and `acl`,
//! and `templates` covers those that are created on demand. `mappings` and `site` add the rest, and `fair`
//! does all that for the FairScheduler. `layout` and `yaml` write the policy, and `unused` explains each
//! property that nothing has read.

mod acl;
mod capacity;
mod fair;
mod labels;
mod layout;
mod leaf;
mod mappings;
mod notes;
mod placement;
mod properties;
mod queue;
mod reader;
mod site;
mod source;
mod templates;
#[cfg(test)]
mod tests;
mod tree;
mod unused;
mod yaml;

pub use labels::partition as partition_of_label;
pub use notes::{ImportError, Note, SourceFile, SourceLine};

use crate::policy::Policy;
use notes::NoteKind;
use properties::Properties;
use queue::YarnQueue;
use source::Source;
use yaml::{Keys, Yaml};

#[derive(Debug)]
pub struct Imported {
    /// The policy's text, which has passed every check.
    pub policy: String,
    /// What was assumed, changed or left out.
    pub notes: Vec<Note>,
}

/// Takes the text of the scheduler's file and of yarn-site.xml. A configuration file may be XML or Ambari's
/// `key=value` lines.
pub fn import(scheduler: &str, yarn_site: Option<&str>) -> Result<Imported, ImportError> {
    match source::read(scheduler, SourceFile::Scheduler)? {
        Source::Properties(entries) => import_capacity(Properties::read(entries, yarn_site)?),
        Source::Allocations(file) => {
            let properties = Properties::read(Vec::new(), yarn_site)?;
            let (keys, root) = fair::read(&file, &properties)?;
            unused::explain_site(&properties);
            write("fair-scheduler.xml", keys, &root, properties)
        }
    }
}

fn import_capacity(properties: Properties) -> Result<Imported, ImportError> {
    let site = site::ClusterSettings::read(&properties)?;
    let mappings = mappings::read(&properties)?;
    let labels = labels::NodeLabels::find(&properties, site.has_labels)?;
    let mut root = reader::QueueReader::new(&properties, &site, &labels, &mappings).root()?;
    let placement = placement::rules(&properties, &mappings, &root)?;

    let mut keys = site.keys.clone();
    layout::write_settings(&mut root);
    keys.append(&mut root.keys);
    keys.extend(site::users(&properties)?);
    keys.extend(labels.partitions().map(|partitions| ("partitions", partitions)));
    keys.extend(placement.map(|rules| ("placement", rules)));
    unused::explain(&properties, &root);
    write("capacity-scheduler.xml", keys, &root, properties)
}

/// Writes the top-level `keys` and the queues below `root`, and checks the result.
fn write(file: &str, keys: Keys, root: &YarnQueue, properties: Properties) -> Result<Imported, ImportError> {
    let mut keys = layout::joined([vec![("version", Yaml::plain(1))], keys, layout::below(root)].concat());
    if root.children.is_empty() {
        keys.push(("queues", Yaml::List(Vec::new())));
    }
    let policy = format!("# Imported from YARN's {file}.\n{}", yaml::document(&keys));

    let parsed = Policy::parse(&policy).map_err(|problems| {
        let causes: Vec<_> = problems.0.iter().take(3).map(|problem| problem.message.as_str()).collect();
        ImportError::whole(format!("no valid policy says the same, as {}", causes.join(" | ")))
    })?;
    for warning in &parsed.warnings {
        properties.note(
            NoteKind::Warning,
            None,
            &format!("line {} of the policy", warning.at.line),
            &warning.message,
        );
    }
    Ok(Imported { policy, notes: properties.into_notes() })
}
