//! Stands in for the webhook: it gives a job its queue and checks it against the policy.

use std::cell::Cell;
use std::sync::Arc;

use foldhash::HashMap;

use super::workload::{Submitter, WorkloadJob};
use crate::allocator::{Allocator, Name, fewest_executors};
use crate::policy::{Refusal, Role, Submission, Terms};

#[derive(Default)]
pub(super) struct SimulatedAdmission {
    // Finding a leaf by its short name takes a search, so the answers that cannot change are kept.
    placed: HashMap<Arc<Submitter>, Name>,
    recorded: HashMap<Name, Option<Name>>,
    /// The terms of the driver and of executors, by queue and partition.
    terms: HashMap<(Name, Name), [Terms; 2]>,
    /// The number of recorded jobs whose queue the policy lacks.
    pub replaced: u64,
}

impl SimulatedAdmission {
    pub fn place(&mut self, ledger: &Allocator, submitter: &Arc<Submitter>) -> Result<Name, Refusal> {
        let policy = ledger.policy();
        if let Some(queue) = submitter.queue.as_ref().filter(|_| submitter.is_recorded) {
            let find = || policy.find_leaf(queue, &|_| true).ok().map(Name::from);
            if let Some(path) = self.recorded.entry(queue.clone()).or_insert_with(find) {
                return Ok(path.clone());
            }
            self.replaced += 1;
        }
        if let Some(path) = self.placed.get(submitter) {
            return Ok(path.clone());
        }
        let submission = Submission {
            requested: submitter.queue.as_deref().filter(|_| !submitter.is_recorded),
            user: &submitter.user,
            groups: &policy.groups_of(&submitter.user, &submitter.groups),
            namespace: &submitter.namespace,
            app: &submitter.app,
        };
        let may_change = Cell::new(false);
        let exists = |path: &str| {
            may_change.set(true);
            ledger.has_queue(path)
        };
        let path = Name::from(policy.place(&submission, &exists)?);
        if !may_change.get() {
            self.placed.insert(submitter.clone(), path.clone());
        }
        Ok(path)
    }

    /// Whether the job is let into its queue and partition.
    pub fn check(
        &mut self,
        ledger: &Allocator,
        job: &WorkloadJob,
        queue: &Name,
        partition: &Name,
    ) -> Result<(), Refusal> {
        let (policy, submitter) = (ledger.policy(), &job.submitter);
        if submitter.is_recorded {
            ledger.check_room_for_app(queue, &submitter.user, None)?;
        } else {
            ledger.check_new_app(
                queue,
                &submitter.user,
                &policy.groups_of(&submitter.user, &submitter.groups),
            )?;
        }
        policy.check_partition(queue, partition)?;
        let spec = policy.lineage(queue).queue;
        let [for_driver, for_executors] =
            self.terms.entry((queue.clone(), partition.clone())).or_insert_with(|| {
                [Role::Driver, Role::Executor].map(|role| policy.terms(queue, partition, role, ""))
            });
        job.driver.iter().try_for_each(|driver| for_driver.check_size(Role::Driver, driver))?;
        if job.executors == 0 {
            return Ok(());
        }
        for_executors.check_size(Role::Executor, &job.executor)?;
        let Some(driver) = &job.driver else { return Ok(()) };
        let setting = job.min_executors.unwrap_or(spec.settings.min_executors);
        let first = fewest_executors(setting, (job.executors, job.executors));
        for_executors.check_ceilings(
            "the driver and its first executors request",
            &(driver + &job.executor.times(first)),
        )
    }
}
