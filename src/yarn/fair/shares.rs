//! A queue's weight, minimum and maximum.

use super::allocations::{Allocations, Declared, Fields, clamped};
use super::sizes::{Percents, Size, amounts, amounts_key};
use crate::resources::MEMORY;
use crate::yarn::notes::{ImportError, NoteKind};
use crate::yarn::properties::{Properties, Property};
use crate::yarn::site::Amounts;
use crate::yarn::yaml::{Keys, Yaml, decimal};

/// The largest that a policy takes.
const MAX_WEIGHT: f64 = 10_000.0;

/// Each queue gets a copy of its parent's.
#[derive(Clone)]
pub struct ShareWriter<'a> {
    properties: &'a Properties,
    is_dominant: bool,
    default_max: Option<&'a Property>,
    /// The parent's maximum, as far as percentages make it.
    percents: Percents,
    is_capped_in_amounts: bool,
    /// Root's maximum, for the queues just below it.
    root_max: Option<&'a Property>,
    /// What the weights of this queue and its siblings are multiplied by.
    weight_factor: f64,
}

impl<'a> ShareWriter<'a> {
    /// For the queues just below root.
    pub fn new(file: &'a Allocations<'a>, is_dominant: bool, properties: &'a Properties) -> Self {
        let default_max = file.defaults.get("queueMaxResourcesDefault");
        let root_max = file.root.fields.get("maxResources").or(default_max);
        if let Some(own) = root_max {
            let reason = "it capped root, which a policy cannot; each queue just below root gets this cap, but not their sum";
            properties.note_on(NoteKind::Changed, own, reason);
        }
        Self {
            properties,
            is_dominant,
            default_max,
            percents: Percents::ALL,
            is_capped_in_amounts: false,
            root_max,
            weight_factor: 1.0,
        }
    }

    /// Makes the weights of these siblings, and of their template, fit a policy.
    pub fn scale_weights(&mut self, siblings: &[Declared]) -> Result<(), ImportError> {
        let mut factor = 1.0_f64;
        for own in siblings.iter().filter_map(|child| child.fields.get("weight")) {
            if own.number()? > MAX_WEIGHT {
                factor = factor.min(MAX_WEIGHT / own.number()?);
                let reason = format!(
                    "a policy takes up to {MAX_WEIGHT}, so it and its siblings' shrink in proportion"
                );
                self.properties.note_on(NoteKind::Changed, own, &reason);
            }
        }
        self.weight_factor = factor;
        Ok(())
    }

    /// `capacity`, `minCapacity` and `maxCapacity`. The queue's maximum then counts for its children.
    pub fn keys(&mut self, fields: &Fields, max: Option<&Property>) -> Result<Keys, ImportError> {
        let weight = fields.get("weight").map_or(Ok(1.0), |own| clamped(own, f64::MAX, self.properties))?;
        let mut keys = vec![("capacity", Yaml::Plain(format!("{}w", decimal(weight * self.weight_factor))))];
        let mut min =
            fields.get("minResources").map_or(Ok(Amounts::new()), |own| amounts(own, self.properties))?;
        min.retain(|_, least| *least > 0.0);
        if let Some(own) =
            fields.get("minResources").filter(|_| !self.is_dominant && min.keys().any(|name| name != MEMORY))
        {
            self.properties.note_on(
                NoteKind::Changed,
                own,
                "only memory is kept, as the policy fair shares nothing else",
            );
            min.retain(|name, _| name == MEMORY);
        }
        keys.extend(amounts_key("minCapacity", &min));

        let root_max = self.root_max.take();
        let Some(own) = max.or(self.default_max).or(root_max) else {
            return Ok(keys);
        };
        let mut size = Size::read(own, self.properties)?;
        if let Some(root_max) = root_max {
            size = size.within(&Size::read(root_max, self.properties)?);
        }
        match size {
            Size::Amounts(mut max) => {
                for (name, most) in &mut max {
                    if let Some(least) = min.get(name).filter(|least| **least > *most) {
                        *most = *least;
                        self.properties.note_on(
                            NoteKind::Changed,
                            own,
                            "it is raised to minResources, here as in YARN",
                        );
                    }
                }
                if max.values().any(|most| *most == 0.0) {
                    self.properties.note_on(
                        NoteKind::Warning,
                        own,
                        "with a 0 the queue refuses jobs, here as in YARN",
                    );
                }
                self.is_capped_in_amounts |= !max.is_empty();
                keys.extend(amounts_key("maxCapacity", &max));
            }
            Size::Percents(max) => {
                let written = max.below(&self.percents);
                if written.is_some() && self.is_capped_in_amounts {
                    let reason = "it was a part of the cluster, and becomes a part of a maximum above that is in amounts; write amounts here too";
                    self.properties.note_on(NoteKind::Changed, own, reason);
                }
                self.percents = max.zip(&self.percents, f64::min);
                keys.extend(written.map(|max| ("maxCapacity", max)));
            }
        }
        Ok(keys)
    }
}
