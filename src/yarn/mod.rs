//! Turns YARN's capacity-scheduler.xml into a policy. Nothing here does I/O.
//!
//! `source` reads the files, and `properties` tracks which of their keys were used. `tree` walks the
//! queues, `reader` reads each with the help of `capacity`, `labels`, `leaf` and `acl`, and `templates`
//! covers those that are created on demand. `mappings` and `site` add the rest. `layout` and `yaml` write
//! the policy, and `unused` explains each property that nothing has read.

mod acl;
mod capacity;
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

pub use notes::{ImportError, Note, SourceFile, SourceLine};

use crate::policy::Policy;
use notes::NoteKind;
use properties::Properties;
use yaml::Yaml;

#[derive(Debug)]
pub struct Imported {
    /// The policy's text, which has passed every check.
    pub policy: String,
    /// What was assumed, changed or left out.
    pub notes: Vec<Note>,
}

/// Takes the text of each file, as XML or as Ambari's `key=value` lines.
pub fn import(capacity_scheduler: &str, yarn_site: Option<&str>) -> Result<Imported, ImportError> {
    let properties = Properties::read(capacity_scheduler, yarn_site)?;
    let site = site::ClusterSettings::read(&properties)?;
    let mappings = mappings::read(&properties)?;
    let labels = labels::NodeLabels::find(&properties, site.has_labels)?;
    let mut root = reader::QueueReader::new(&properties, &site, &labels, &mappings).root()?;
    let placement = placement::rules(&properties, &mappings, &root)?;

    let mut keys = vec![("version", Yaml::plain(1))];
    keys.extend(site.keys.clone());
    layout::hoist(&mut root);
    keys.append(&mut root.keys);
    keys.extend(site::users(&properties)?);
    keys.extend(labels.partitions().map(|partitions| ("partitions", partitions)));
    keys.extend(placement.map(|rules| ("placement", rules)));
    keys.extend(layout::below(&root));
    if root.children.is_empty() {
        keys.push(("queues", Yaml::List(Vec::new())));
    }
    let policy = format!("# Imported from YARN's capacity-scheduler.xml.\n{}", yaml::document(&keys));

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
    unused::explain(&properties, &root);
    Ok(Imported { policy, notes: properties.into_notes() })
}
