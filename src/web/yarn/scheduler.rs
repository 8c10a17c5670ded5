//! `/scheduler`: the tree of queues. A queue's own fields are those of the default partition.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::format::{YarnResource, YarnResult, extend, label, percent};
use crate::allocator::Origin;
use crate::policy::names::{ROOT, last_name};
use crate::policy::{DEFAULT_PARTITION, Ordering, Policy, PreemptionMode};
use crate::report::{QueueReport, Report};
use crate::resources::Resources;
use crate::web::call::Call;

pub async fn scheduler(call: Call) -> YarnResult {
    let (report, policy) = (call.full_report().await?, call.site.policy());
    let make = move || {
        let mut info = QueueTree::new(&report, &policy).describe((ROOT, false));
        extend(&mut info, json!({"type": "capacityScheduler"}));
        json!({"scheduler": {"schedulerInfo": info}})
    };
    Ok(call.site.readers.json(make).await?)
}

/// A queue's path, and whether it is a leaf. A draining leaf can have the same path as a parent.
type Key<'a> = (&'a str, bool);

struct QueueTree<'a> {
    policy: &'a Policy,
    /// Each queue's row in each partition, the default partition first.
    rows: HashMap<Key<'a>, Vec<&'a QueueReport>>,
    children: HashMap<&'a str, Vec<Key<'a>>>,
}

fn taken(queue: &QueueReport) -> Resources {
    &queue.view.used + &queue.view.held
}

impl<'a> QueueTree<'a> {
    fn new(report: &'a Report, policy: &'a Policy) -> Self {
        let mut tree = Self { policy, rows: HashMap::new(), children: HashMap::new() };
        for queue in &*report.queues {
            let key = (&*queue.view.path, queue.view.leaf);
            let rows = tree.rows.entry(key).or_default();
            if let Some((parent, _)) = key.0.rsplit_once('.').filter(|_| rows.is_empty()) {
                tree.children.entry(parent).or_default().push(key);
            }
            rows.push(queue);
        }
        tree
    }

    /// The queue's ancestors in its partition, from its parent up to root.
    fn ancestors(&self, queue: &'a QueueReport) -> impl Iterator<Item = &'a QueueReport> {
        let paths = queue.view.path.rmatch_indices('.').map(|(end, _)| (&queue.view.path[..end], false));
        let rows = paths.filter_map(|key| self.rows.get(&key)).flatten().copied();
        rows.filter(|row| row.view.partition == queue.view.partition)
    }

    fn capacities(&self, queue: &'a QueueReport) -> Value {
        let (view, used) = (&queue.view, taken(queue));
        let parent = &self.ancestors(queue).next().unwrap_or(queue).view;
        let size = &self.ancestors(queue).last().unwrap_or(queue).view.maximum;
        let share = |part, whole| percent(self.policy, part, whole);
        json!({
            "capacity": share(&view.guarantee, &parent.guarantee),
            "maxCapacity": share(&view.maximum, &parent.maximum),
            "usedCapacity": share(&used, if view.guarantee.is_zero() { size } else { &view.guarantee }),
            "absoluteCapacity": share(&view.guarantee, size),
            "absoluteMaxCapacity": share(&view.maximum, size),
            "absoluteUsedCapacity": share(&used, size),
        })
    }

    fn describe(&self, key: Key<'a>) -> Value {
        let rows = self.rows.get(&key).map_or(&[][..], Vec::as_slice);
        let Some(&main) = rows.first() else { return json!({"queueName": key.0, "queuePath": key.0}) };
        let (view, count) =
            (&main.view, |read: fn(&QueueReport) -> i64| rows.iter().map(|row| read(row)).sum::<i64>());
        let by_partition = rows.iter().map(|row| {
            let mut capacities = self.capacities(row);
            extend(&mut capacities, json!({"partitionName": label(&row.view.partition)}));
            capacities
        });
        let labels = rows.iter().map(|row| &*row.view.partition).filter(|name| *name != DEFAULT_PARTITION);
        let (running, waiting) =
            (count(|row| row.tally.running_apps.into()), count(|row| row.tally.waiting_apps.into()));
        let mut info = json!({
            "queueName": last_name(key.0),
            "queuePath": key.0,
            "state": match view.origin {
                Origin::Draining => "DRAINING",
                _ if view.stopped => "STOPPED",
                _ => "RUNNING",
            },
            "numApplications": running + waiting,
            "resourcesUsed": YarnResource::up(&taken(main)),
            "minEffectiveCapacity": YarnResource::down(&view.guarantee),
            "maxEffectiveCapacity": YarnResource::down(&view.maximum),
            "allocatedContainers": count(|row| row.tally.granted_pods),
            "pendingContainers": count(|row| row.view.waiting_pods),
            "nodeLabels": Value::from_iter(labels),
            "capacities": {"queueCapacitiesByPartition": Value::from_iter(by_partition)},
        });
        extend(&mut info, self.capacities(main));
        if view.leaf {
            let containers = count(|row| row.tally.granted_pods);
            let counts = json!({"numActiveApplications": running, "numPendingApplications": waiting, "numContainers": containers});
            extend(&mut info, counts);
            extend(&mut info, self.leaf(main));
        }
        // Datadog's check stops at a top-level queue that has no `queues`, even a leaf.
        if !view.leaf || key.0.matches('.').count() == 1 {
            let children = self.children.get(key.0).filter(|_| !view.leaf).into_iter().flatten();
            info["queues"] = json!({"queue": Value::from_iter(children.map(|child| self.describe(*child)))});
        }
        info
    }

    fn leaf(&self, queue: &'a QueueReport) -> Value {
        let (view, spec) = (&queue.view, self.policy.lineage(&queue.view.path).queue);
        let settings = &spec.settings;
        let for_user =
            view.guarantee.scaled(settings.max_driver_share * settings.user_limit_factor.unwrap_or(1.0));
        let users = queue.users.iter().map(|user| {
            json!({
                "username": user.name,
                "resourcesUsed": YarnResource::up(&user.used),
                "AMResourceUsed": YarnResource::up(&user.tally.drivers),
                "numActiveApplications": user.tally.running_apps,
                "numPendingApplications": user.tally.waiting_apps,
            })
        });
        json!({
            "type": "capacitySchedulerLeafQueueInfo",
            "maxApplications": spec.limits.apps,
            "maxApplicationsPerUser": spec.limits.apps_per_user,
            "maxParallelApps": spec.limits.running,
            "userLimit": (settings.min_user_share * 100.0).round() as i64,
            "userLimitFactor": settings.user_limit_factor.unwrap_or(-1.0),
            "configuredMaxAMResourceLimit": settings.max_driver_share,
            "AMResourceLimit": YarnResource::up(&view.driver_limit),
            "userAMResourceLimit": YarnResource::up(&for_user.min(&view.driver_limit)),
            "usedAMResource": YarnResource::up(&queue.tally.drivers),
            "preemptionDisabled": !settings.preemptible || self.policy.preemption.mode != PreemptionMode::Enforce,
            "orderingPolicyInfo": if settings.ordering == Ordering::Fifo { "fifo" } else { "fair" },
            "defaultPriority": settings.default_priority,
            "isAutoCreatedLeafQueue": view.origin == Origin::Created,
            "users": {"user": Value::from_iter(users)},
        })
    }
}
