//! Deletes the executors that were deferred for quota once there is room, so that their drivers
//! create real ones.

use std::collections::BTreeMap;
use std::time::Duration;

use super::endings::end_pod;
use crate::allocator::ledger::{App, Ledger};
use crate::allocator::limits::quotas::replacements;
use crate::allocator::model::{Action, Name, Time};

/// How long drivers get to replace the executors that were deleted for them.
const REPLACING_TAKES: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct DeferredExecutors {
    /// The namespaces whose quotas do not count the last replacements yet, and until when.
    paused: BTreeMap<Name, Time>,
}

impl DeferredExecutors {
    pub fn replace(&mut self, ledger: &mut Ledger, actions: &mut Vec<Action>, now: Time) {
        self.paused.retain(|namespace, until| now < *until && !ledger.quotas_of(namespace).is_empty());
        let mut waiting: BTreeMap<&Name, Vec<&App>> = BTreeMap::new();
        for app in ledger.app_index().with_deferred.iter().filter_map(|key| ledger.app(key)) {
            if !app.is_over() && !self.paused.contains_key(&app.job.namespace) {
                waiting.entry(&app.job.namespace).or_default().push(app);
            }
        }
        let mut endings = Vec::new();
        for (namespace, apps) in waiting {
            let found = replacements(ledger, namespace, apps, now);
            if !found.is_empty() {
                self.paused.insert(namespace.clone(), now + REPLACING_TAKES);
            }
            endings.extend(found);
        }
        endings.into_iter().for_each(|(uid, cause)| end_pod(ledger, &uid, cause, actions, now));
    }
}
