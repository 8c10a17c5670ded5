//! Whether a live job would be admitted if it were submitted again.
//!
//! Its pods say where it was placed, but neither how it named that queue nor which groups its user has.
//! So each way to submit it that the old policy would have put there is tried on the new one.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::access::{People, known_groups};
use super::snapshot::Images;
use crate::allocator::ledger::App;
use crate::allocator::{Allocator, AppKey, Job, Origin, fewest_executors};
use crate::policy::names::last_name;
use crate::policy::{AUTO, Refusal, Role, Submission};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub reason: String,
    /// False where it depends on the user's groups, or on how the job names its queue, partition or image.
    pub is_certain: bool,
}

/// One way in which a job may have been submitted.
struct Way {
    requested: Option<String>,
    groups: Vec<String>,
}

/// What was true of the live jobs under the old policy.
pub struct Submissions {
    /// It is empty for a job that the old policy would refuse as well.
    ways: HashMap<AppKey, Vec<Way>>,
    /// Without those that the old policy chose for `auto`.
    images: Images,
    draining: HashSet<AppKey>,
}

impl Submissions {
    pub fn infer(old: &Allocator, people: &People, mut images: Images) -> Self {
        let (ledger, mut ways, mut draining) = (old.ledger(), HashMap::new(), HashSet::new());
        for app in ledger.apps() {
            let job = &app.job;
            let own_images = images.entry(job.key.clone()).or_default();
            own_images.retain(|(role, _, image)| {
                let terms = old.policy().terms(&job.queue, &job.partition, *role, &job.conf.spark_version);
                terms.image(AUTO).as_ref() != Ok(image)
            });
            let with_group = |group: Option<&String>| -> Vec<Way> {
                let groups: Vec<_> = known_groups(&job.user).into_iter().chain(group.cloned()).collect();
                let names = [Some(&*job.queue), Some(last_name(&job.queue)), None];
                let way =
                    |name: Option<&str>| Way { requested: name.map(str::to_owned), groups: groups.clone() };
                let leads_here = |way: &Way| admit(old, app, way, own_images).as_deref() == Ok(&job.queue);
                names.into_iter().map(way).filter(leads_here).collect()
            };
            // A group is assumed only where the job could not have got in without one. Service accounts
            // have no other groups than their own, which no person has.
            let mut found = with_group(None);
            if found.is_empty() && !is_of_accounts(&job.user) {
                let possible = people.groups.iter().filter(|group| !is_of_accounts(group));
                found = possible.flat_map(|group| with_group(Some(group))).collect();
            }
            ways.insert(job.key.clone(), found);
            if ledger.queues()[app.leaf].origin == Origin::Draining {
                draining.insert(job.key.clone());
            }
        }
        Self { ways, images, draining }
    }

    pub fn was_draining(&self, app: &App) -> bool {
        self.draining.contains(&app.job.key)
    }

    pub fn refusal(&self, new: &Allocator, app: &App) -> Option<Refused> {
        let (ways, images) = (self.ways.get(&app.job.key)?, self.images.get(&app.job.key)?);
        let refusals: Vec<_> = ways.iter().filter_map(|way| admit(new, app, way, images).err()).collect();
        let first = refusals.first()?;
        let is_doubtful = match first {
            Refusal::NotPermitted { .. } => !is_of_accounts(&app.job.user),
            other => matches!(other, Refusal::ImageNotAllowed { .. } | Refusal::PartitionClosed { .. }),
        };
        Some(Refused { reason: first.fault(), is_certain: refusals.len() == ways.len() && !is_doubtful })
    }
}

/// Whether this is a service account, or a group of them.
fn is_of_accounts(name: &str) -> bool {
    name.starts_with("system:serviceaccount")
}

/// The queue that the job gets. Limits on the number of jobs are left out, since they pass by themselves.
fn admit(
    allocator: &Allocator,
    app: &App,
    way: &Way,
    images: &[(Role, String, String)],
) -> Result<String, Refusal> {
    let (policy, job) = (allocator.policy(), &app.job);
    let (user, namespace, requested) = (&*job.user, &*job.namespace, way.requested.as_deref());
    let groups = &policy.groups_of(user, &way.groups);
    let submission = Submission { requested, user, groups, namespace, app: &job.name };
    let queue = policy.place(&submission, &|path| allocator.has_queue(path))?;
    match allocator.check_new_app(&queue, user, groups) {
        Err(
            Refusal::TooManyApps { .. } | Refusal::TooManyAppsOfUser { .. } | Refusal::TooManyQueues { .. },
        ) => {}
        verdict => verdict?,
    }
    let predicted = app.sizing.as_ref().filter(|sizing| !sizing.guessed);
    let (executor, of_executors) = match (allocator.executor_of(&job.key), predicted) {
        (Some(pod), _) => (Some(&pod.shape.requests), &pod.job.partition),
        (None, Some(sizing)) => {
            (Some(&sizing.executor.requests), sizing.partition.as_ref().unwrap_or(&job.partition))
        }
        (None, None) => (None, &job.partition),
    };
    let partition = |role| if role == Role::Driver { &job.partition } else { of_executors };
    [Role::Driver, Role::Executor]
        .into_iter()
        .try_for_each(|role| policy.check_partition(&queue, partition(role)))?;

    let terms = |role| policy.terms(&queue, partition(role), role, &job.conf.spark_version);
    for (role, container, image) in images {
        let terms = terms(*role);
        terms.check_image(container, &terms.image(image)?)?;
    }
    let driver = allocator.ledger().driver_of(app).map(|pod| &pod.shape.requests);
    driver.map_or(Ok(()), |requests| terms(Role::Driver).check_size(Role::Driver, requests))?;
    executor.map_or(Ok(()), |requests| terms(Role::Executor).check_size(Role::Executor, requests))?;
    if let Some((driver, executor)) = driver.zip(executor) {
        let least = Job { queue: queue.as_str().into(), ..Job::clone(job) }.min_executors_under(policy);
        let count = predicted.map_or(1, |sizing| fewest_executors(least, (sizing.initial, sizing.most)));
        let together = &driver.times(*of_executors == job.partition) + &executor.times(count);
        terms(Role::Executor).check_ceilings("the driver and its first executors request", &together)?;
    }
    Ok(queue)
}
