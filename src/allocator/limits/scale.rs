//! Resources as shares of a partition, compared and rounded as YARN does it.

use std::cmp::Ordering;

use crate::allocator::ledger::{Ledger, ROOT};
use crate::policy::Policy;
use crate::resources::{Amount, CPU, MEMORY, MIB, Resources, divide, float};

/// The least of each that YARN can count.
const UNITS: [(&str, Amount); 2] = [(CPU, 1000), (MEMORY, MIB)];

/// Compares and rounds vectors against one partition's size.
#[derive(Clone, Copy)]
pub struct Scale<'a> {
    policy: &'a Policy,
    pub size: &'a Resources,
}

impl<'a> Scale<'a> {
    pub fn of(ledger: &'a Ledger, partition: usize) -> Self {
        Self { policy: ledger.policy(), size: &ledger.account(ROOT, partition).bounds.maximum }
    }

    /// Calls `visit` with each counted resource's share of the partition, and its name.
    #[inline]
    fn shares(self, amounts: &Resources, mut visit: impl FnMut(f64, &'a str)) {
        self.size.pair(amounts, |name, size, amount| {
            if self.policy.calculator.counts(name) {
                visit(float(amount) / float(size), name);
            }
        });
    }

    /// The largest share of the partition that these amounts are of any resource, and its name.
    pub fn dominant(self, amounts: &Resources) -> (f64, &'a str) {
        let mut largest = None;
        self.shares(amounts, |share, name| {
            largest = largest.filter(|(largest, _)| *largest > share).or(Some((share, name)));
        });
        largest.unwrap_or((0.0, MEMORY))
    }

    pub fn share(self, amounts: &Resources) -> f64 {
        self.dominant(amounts).0
    }

    /// Compares by the largest share, and on a tie by the next largest.
    pub fn compare(self, a: &Resources, b: &Resources) -> Ordering {
        let sorted = |amounts: &Resources| {
            let mut shares = Vec::new();
            self.shares(amounts, |share, _| shares.push(share));
            shares.sort_by(|a, b| b.total_cmp(a));
            shares
        };
        let by_largest = self.share(a).partial_cmp(&self.share(b)).unwrap_or(Ordering::Equal);
        if by_largest.is_ne() || a == b {
            return by_largest;
        }
        sorted(a).partial_cmp(&sorted(b)).unwrap_or(Ordering::Equal)
    }

    pub fn larger(self, a: Resources, b: Resources) -> Resources {
        if self.compare(&a, &b).is_ge() { a } else { b }
    }

    pub fn smaller(self, a: Resources, b: Resources) -> Resources {
        if self.compare(&a, &b).is_le() { a } else { b }
    }

    pub fn round_up(self, amounts: &Resources) -> Resources {
        amounts.zip(&self.policy.minimum_allocation, |amount, step| {
            if step > 1 { divide(amount + step - 1, step) * step } else { amount }
        })
    }

    /// YARN counts in whole cores and MiB, and cuts off the rest before it rounds up to its step.
    pub fn whole(self, amounts: &Resources) -> Resources {
        let mut whole = amounts.clone();
        for (name, unit) in UNITS {
            if self.policy.minimum_allocation.get(name) >= unit {
                whole.set(name, divide(amounts.get(name), unit) * unit);
            }
        }
        whole
    }

    /// What YARN's divisions that round up come to, in whole cores and MiB.
    pub fn whole_up(self, amounts: &Resources) -> Resources {
        let below = self.whole(amounts);
        let mut whole = below.clone();
        for (name, unit) in UNITS.into_iter().filter(|(name, _)| below.get(name) < amounts.get(name)) {
            whole.set(name, below.get(name) + unit);
        }
        whole
    }

    pub fn round_down(self, amounts: &Resources) -> Resources {
        amounts.zip(&self.policy.minimum_allocation, |amount, step| {
            if step > 1 { divide(amount, step) * step } else { amount }
        })
    }
}
