//! The settings that queues inherit: the nearest one wins, key by key.
//!
//! Each queue has a copy of these, so whatever can be large is shared with the queue above.

use std::sync::Arc;
use std::time::Duration;

use super::format::{Common, Ordering, QueueOrdering, Scoring, Spot, Zones};
use super::images::{self, ImageDefaults, ImageRules};
use super::inherited::Inherited;
use super::partitions::DEFAULT_PARTITION;
use super::preemption::QueuePreemption;
use super::problem::Findings;
use super::spark_conf::SparkDefaults;
use super::terms::{PriorityRule, SizeSettings};
use super::values::MinExecutors;

/// A job's image rules travel on its driver, whose annotations Kubernetes limits to 256 KiB.
const MAX_IMAGE_RULE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub image_defaults: Arc<ImageDefaults>,
    pub images: ImageRules,
    pub driver: SizeSettings,
    pub executor: SizeSettings,
    pub spark_conf: SparkDefaults,
    pub ordering: Ordering,
    pub queue_ordering: QueueOrdering,
    pub scoring: Scoring,
    pub min_executors: MinExecutors,
    pub max_driver_share: f64,
    pub min_user_share: f64,
    pub user_limit_factor: Option<f64>,
    user_weights: Inherited<f64>,
    pub default_priority: i32,
    pub max_priority: i32,
    pub preemptible: bool,
    pub preemption: QueuePreemption,
    pub default_partition: Arc<String>,
    pub spot: Spot,
    pub zones: Zones,
    pub start_timeout: Duration,
    pub schedule_timeout: Duration,
    pub hold_timeout: Duration,
    pub max_lifetime: Option<Duration>,
    pub max_attempts: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image_defaults: Arc::default(),
            images: ImageRules::default(),
            driver: SizeSettings::default(),
            executor: SizeSettings::default(),
            spark_conf: SparkDefaults::default(),
            ordering: Ordering::Fifo,
            queue_ordering: QueueOrdering::Guarantee,
            scoring: Scoring::Pack,
            min_executors: MinExecutors::Auto,
            max_driver_share: 0.5,
            min_user_share: 1.0,
            user_limit_factor: None,
            user_weights: Inherited::default(),
            default_priority: PriorityRule::NONE.default,
            max_priority: PriorityRule::NONE.max,
            preemptible: true,
            preemption: QueuePreemption::default(),
            default_partition: DEFAULT_PARTITION.to_owned().into(),
            spot: Spot::Any,
            zones: Zones::Any,
            start_timeout: Duration::from_mins(10),
            schedule_timeout: Duration::from_mins(1),
            hold_timeout: Duration::from_mins(5),
            max_lifetime: None,
            max_attempts: None,
        }
    }
}

impl Settings {
    pub fn user_weight(&self, user: &str) -> f64 {
        self.user_weights.get(user).unwrap_or(1.0)
    }

    /// The priority that counts for an application that asks for `requested`.
    pub fn priority(&self, requested: Option<i32>) -> i32 {
        self.priority_rule().apply(requested)
    }

    pub(super) fn priority_rule(&self) -> PriorityRule {
        PriorityRule { default: self.default_priority, max: self.max_priority }
    }

    /// These settings with a queue's own laid over them.
    pub(super) fn overlaid(&self, own: &Common<'_>, found: &mut Findings) -> Self {
        let mut next = Self {
            ordering: own.ordering.copied().unwrap_or(self.ordering),
            queue_ordering: own.queue_ordering.copied().unwrap_or(self.queue_ordering),
            scoring: own.scoring.copied().unwrap_or(self.scoring),
            min_executors: own.min_executors.copied().unwrap_or(self.min_executors),
            max_driver_share: own.max_driver_share.map_or(self.max_driver_share, |share| share.0),
            min_user_share: own.min_user_share.map_or(self.min_user_share, |share| share.0),
            user_limit_factor: own
                .user_limit_factor
                .map_or(self.user_limit_factor, |factor| factor.0.map(|factor| factor.0)),
            default_priority: own.default_priority.copied().unwrap_or(self.default_priority),
            max_priority: own.max_priority.copied().unwrap_or(self.max_priority),
            preemptible: own.preemptible.copied().unwrap_or(self.preemptible),
            preemption: own.preemption.map_or(self.preemption, |file| self.preemption.overlaid(&file.value)),
            default_partition: own
                .default_partition
                .map_or_else(|| self.default_partition.clone(), |name| name.value.0.clone().into()),
            spot: own.spot.copied().unwrap_or(self.spot),
            zones: own.zones.copied().unwrap_or(self.zones),
            start_timeout: own.start_timeout.map_or(self.start_timeout, |span| span.0),
            schedule_timeout: own.schedule_timeout.map_or(self.schedule_timeout, |span| span.0),
            hold_timeout: own.hold_timeout.map_or(self.hold_timeout, |span| span.0),
            max_lifetime: own.max_lifetime.map_or(self.max_lifetime, |span| span.0.map(|span| span.0)),
            max_attempts: own.max_attempts.map(|max| max.get()).or(self.max_attempts),
            ..self.clone()
        };
        if let Some(weights) = own.user_weights {
            next.user_weights
                .overlay(weights.iter().map(|(user, weight)| (user.0.clone(), weight.0)).collect());
        }
        if let Some(file) = own.images {
            if let Some(defaults) = ImageDefaults::of(&file.value) {
                next.image_defaults = Arc::new(defaults);
            }
            next.images.overlay(&file.value);
            if serde_json::to_string(&next.images).map_or(0, |json| json.len()) > MAX_IMAGE_RULE_BYTES {
                found.error(
                    file.at,
                    "a queue's aliases, rewrites and allow list take more than 64 KiB; use patterns",
                );
            } else {
                images::check(file, &next.image_defaults, &next.images, found);
            }
        }
        if let Some(file) = own.spark_conf {
            next.spark_conf.overlay(file, found);
        }
        if let Some(resources) = own.resources {
            resources.driver.iter().for_each(|file| next.driver.overlay(file, found));
            resources.executor.iter().for_each(|file| next.executor.overlay(file, found));
        }
        next
    }
}
