//! Reads a queue's `capacity`, `minCapacity` and `maxCapacity` in one partition, and checks them together.

use super::format::{At, Calculator, QueueOrdering};
use super::problem::{Findings, Position};
use super::shares::Share;
use super::values::{Amounts, Capacity, Part};
use crate::resources::{CPU, MEMORY, is_extended};

pub(super) struct ShareKeys<'a> {
    pub at: Position,
    pub capacity: Option<&'a At<Capacity>>,
    pub min: Option<&'a At<Amounts>>,
    pub max: Option<&'a At<Capacity>>,
}

impl ShareKeys<'_> {
    /// `ordering` is that of the queue's parent.
    pub fn read(&self, calculator: Calculator, ordering: QueueOrdering, found: &mut Findings) -> Share {
        self.check_names(calculator, found);
        let default = Share::default();
        let share = Share {
            capacity: self.capacity.map_or(default.capacity, |file| file.value.clone()),
            min: self.min.map(|file| file.value.0.clone().into_iter().collect()),
            max: self.max.map_or(default.max, |file| file.value.clone()),
        };
        let [capacity_at, max_at] =
            [self.capacity, self.max].map(|file| file.map_or(self.at, |file| file.at));
        for name in [CPU, MEMORY]
            .into_iter()
            .filter(|name| calculator.counts(name) && share.capacity.part(name).is_none())
        {
            found.error(
                capacity_at,
                format!("this capacity guarantees no {name}, which every pod needs; add it"),
            );
        }
        let is_weight = |part| matches!(part, Part::Weight(_));
        if share.max.named().map(|(_, part)| part).chain(share.max.part(CPU)).any(is_weight) {
            found.error(max_at, "a maxCapacity cannot be a weight; write a percentage or amounts");
        }
        for (name, max) in share.max.named() {
            let Part::Absolute(max) = max else { continue };
            let key = match share.capacity.part(name) {
                Some(Part::Absolute(own)) if own > max => "capacity",
                _ if share.minimum(name) > max => "minCapacity",
                _ => continue,
            };
            found.error(
                max_at,
                format!("maxCapacity is below {key} for {name}; raise the one or lower the other"),
            );
        }
        if share.weight().is_none() {
            if let Some(min) = self.min {
                found
                    .error(min.at, "a minCapacity goes with a weight; write the capacity as one, such as 2w");
            }
            if ordering != QueueOrdering::Guarantee {
                let remedy = "write one, such as 2w, or give the parent queueOrdering: guarantee";
                found.error(capacity_at, format!("queueOrdering: {ordering} goes by weights; {remedy}"));
            }
        }
        share
    }

    fn check_names(&self, calculator: Calculator, found: &mut Findings) {
        let capacities = self.capacity.into_iter().chain(self.max);
        let named = capacities.flat_map(|file| file.value.named().map(|(name, _)| (name, file.at)));
        let least = self.min.iter().flat_map(|file| file.value.0.keys().map(|name| (name.as_str(), file.at)));
        for (name, at) in named.chain(least) {
            if ![CPU, MEMORY].contains(&name) && !is_extended(name) {
                found.error(
                    at,
                    format!("queues share cpu, memory and extended resources, not {name}; remove it"),
                );
            }
            if !calculator.counts(name) {
                found.warn(
                    at,
                    format!(
                        "{name} has no effect with resourceCalculator: memory; remove it, or use dominant"
                    ),
                );
            }
        }
    }
}
