//! The controller behind its lock. The lock is only ever held for the length of a closure, and so
//! never across an `await`.

use std::any::type_name_of_val;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, watch};
use tracing::{debug, error};

use super::clock;
use crate::controller::{Controller, ReplicaState};

/// The longest that [`SharedController::read_each`] holds the lock at a time.
pub const SLICE: Duration = Duration::from_micros(500);

/// A longer hold of the lock is logged at the level `debug`, where the memory benchmark reads it.
const LONG_HOLD: Duration = Duration::from_millis(5);

fn timed<T>(holder: &str, hold: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let (result, took) = (hold(), start.elapsed());
    if took > LONG_HOLD {
        debug!(holder, micros = took.as_micros(), "the ledger's lock was held for long");
    }
    result
}

pub struct SharedController {
    controller: Mutex<Controller>,
    /// A copy that probes and the forwarding of requests can read without the lock.
    state: watch::Sender<ReplicaState>,
    changed: Notify,
}

/// Ends a change, also one that panics.
struct Change<'a>(MutexGuard<'a, Controller>, &'a watch::Sender<ReplicaState>);

impl Drop for Change<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            error!("a change to the ledger was cut short, so it is rebuilt from the cluster");
            self.0.start_over();
        }
        let state = self.0.state();
        self.1.send_if_modified(|known| std::mem::replace(known, state) != *known);
    }
}

impl SharedController {
    pub fn new(controller: Controller) -> Self {
        let state = watch::Sender::new(controller.state());
        Self { controller: Mutex::new(controller), state, changed: Notify::new() }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Controller) -> T) -> T {
        let controller = self.controller.lock();
        timed(type_name_of_val(&read), || read(&controller))
    }

    /// Reads item by item, and lets others at the ledger in between. It blocks its thread.
    pub fn read_each<K, T: IntoIterator>(
        &self,
        keys: Vec<K>,
        read: impl Fn(&Controller, K) -> T,
    ) -> Vec<T::Item> {
        let (mut items, mut keys) = (Vec::with_capacity(keys.len()), keys.into_iter());
        let mut controller = self.controller.lock();
        while keys.len() > 0 {
            let since = Instant::now();
            timed(type_name_of_val(&read), || {
                while since.elapsed() <= SLICE
                    && let Some(key) = keys.next()
                {
                    items.extend(read(&controller, key));
                }
            });
            MutexGuard::bump(&mut controller);
        }
        items
    }

    /// Changes the controller, and has it polled for the consequences.
    pub fn update<T>(&self, change: impl FnOnce(&mut Controller) -> T) -> T {
        let result = self.update_quietly(change);
        self.changed.notify_one();
        result
    }

    /// For the poll itself.
    pub fn update_quietly<T>(&self, change: impl FnOnce(&mut Controller) -> T) -> T {
        let mut locked = Change(self.controller.lock(), &self.state);
        locked.0.set_time(clock::steady());
        timed(type_name_of_val(&change), || change(&mut locked.0))
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn state(&self) -> ReplicaState {
        self.state.borrow().clone()
    }

    /// Returns the first state that passes the test.
    pub async fn until(&self, test: impl Fn(&ReplicaState) -> bool) -> ReplicaState {
        // The sender lives in `self`, so waiting cannot fail.
        self.state.subscribe().wait_for(test).await.map(|state| state.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use crate::allocator::tests::world::node;
    use crate::controller::{PodList, Watched};
    use crate::testing::offline;

    #[tokio::test]
    async fn a_panic_in_a_change_stops_all_decisions_until_the_ledger_is_rebuilt() {
        let replica = offline("queues: [{name: a}]");
        let (shared, epoch) = (&replica.controller, replica.state().progress.epoch);
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            shared.update(|controller| {
                controller.watch(Watched::Nodes(vec![node("half", "cpu=1")]));
                panic!("in the middle of a change");
            })
        }));
        assert!(panicked.is_err() && !replica.is_deciding() && !replica.state().progress.is_ready());
        assert_eq!(replica.read(|ledger| ledger.nodes().count()), 0);

        let lists = |epoch| {
            [Watched::Nodes(vec![]), Watched::ClientOrders(vec![]), Watched::Pods(PodList::default(), epoch)]
        };
        lists(epoch).into_iter().for_each(|list| replica.watch(list));
        assert!(!replica.is_deciding(), "a list from before the panic counted");
        lists(epoch + 1).into_iter().for_each(|list| replica.watch(list));
        assert!(!replica.is_deciding(), "it does not know yet whether it is installed");
        replica.watch(Watched::Installed(None));
        assert!(replica.is_deciding());
        assert!(replica.policy().lineage("root.a").queue.path == "root.a");
    }
}
