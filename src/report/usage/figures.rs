//! The numbers in a row of the bill.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::allocator::Spent;
use crate::policy::Price;
use crate::resources::{MIB, Resources, float};

/// Requests times seconds, and what they cost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Amounts {
    pub core_seconds: f64,
    pub memory_mib_seconds: f64,
    pub gpu_seconds: f64,
    pub cost: f64,
}

impl Amounts {
    /// What these requests come to in one second.
    pub fn per_second(requests: &Resources) -> Self {
        Self {
            core_seconds: float(requests.cpu()) / 1000.0,
            memory_mib_seconds: float(requests.memory()) / float(MIB),
            gpu_seconds: float(requests.gpus()),
            cost: 0.0,
        }
    }

    pub fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            core_seconds: combine(self.core_seconds, other.core_seconds),
            memory_mib_seconds: combine(self.memory_mib_seconds, other.memory_mib_seconds),
            gpu_seconds: combine(self.gpu_seconds, other.gpu_seconds),
            cost: combine(self.cost, other.cost),
        }
    }

    pub fn times(self, factor: f64) -> Self {
        self.zip(self, |own, _| own * factor)
    }

    /// The difference, with no amount below zero.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, |own, other| (own - other).max(0.0))
    }

    /// Core-hours, GiB-hours and GPU-hours.
    pub fn hours(self) -> [f64; 3] {
        [self.core_seconds, self.memory_mib_seconds / 1024.0, self.gpu_seconds]
            .map(|seconds| seconds / 3600.0)
    }

    pub fn priced(self, price: Price) -> Self {
        let [cores, gib, gpus] = self.hours();
        Self { cost: cores * price.core_hour + gib * price.gib_hour + gpus * price.gpu_hour, ..self }
    }

    /// Without the digits that would only take up room in a ConfigMap.
    pub fn rounded(self) -> Self {
        let steps = Self { core_seconds: 100.0, memory_mib_seconds: 1.0, gpu_seconds: 100.0, cost: 1e6 };
        self.zip(steps, |own, steps| (own * steps).round() / steps)
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// In whole seconds.
    pub fn spent(self) -> Spent {
        Spent {
            core_seconds: self.core_seconds as i64,
            memory_mib_seconds: self.memory_mib_seconds as i64,
            gpu_seconds: self.gpu_seconds as i64,
        }
    }
}

impl From<Spent> for Amounts {
    fn from(spent: Spent) -> Self {
        Self {
            core_seconds: spent.core_seconds as f64,
            memory_mib_seconds: spent.memory_mib_seconds as f64,
            gpu_seconds: spent.gpu_seconds as f64,
            cost: 0.0,
        }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.zip(other, |own, other| own + other);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    /// How many runs started.
    pub runs: u64,
    pub used: Amounts,
    /// The part of `used` that was above the queue's guarantee.
    #[serde(skip_serializing_if = "Amounts::is_zero")]
    pub borrowed: Amounts,
    /// The part of `used` for pods whose end nobody saw.
    #[serde(skip_serializing_if = "Amounts::is_zero")]
    pub estimated: Amounts,
}

impl Figures {
    pub fn rounded(self) -> Self {
        let [used, borrowed, estimated] = [self.used, self.borrowed, self.estimated].map(Amounts::rounded);
        Self { runs: self.runs, used, borrowed, estimated }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            runs: self.runs.saturating_sub(other.runs),
            used: self.used.minus(other.used),
            borrowed: self.borrowed.minus(other.borrowed),
            estimated: self.estimated.minus(other.estimated),
        }
    }
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.runs = self.runs.saturating_add(other.runs);
        self.used += other.used;
        self.borrowed += other.borrowed;
        self.estimated += other.estimated;
    }
}
