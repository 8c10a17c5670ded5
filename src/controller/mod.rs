//! What a replica does, with no I/O and no clock of its own.
//!
//! The [`Controller`] is told what the watches show and what time it is, and answers with calls to
//! make. Each call's answer goes back to the part that made it. Every replica keeps a `mirror` of
//! the cluster, takes part in the `election` and runs the `audit`. The parts in `leader` work only on
//! the replica that holds the Lease.

mod actions;
mod adoption;
mod allowed_changes;
mod audit;
mod billing;
mod calls;
mod clock;
mod conditions;
mod election;
mod events;
mod filter;
mod grants;
mod in_flight;
mod leader;
mod meter;
mod mirror;
#[cfg(test)]
mod mode_tests;
mod order_store;
mod orders;
mod relabelling;
mod releases;
mod sizing;
mod state;
mod status_store;
mod watched;

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

pub use calls::{Answer, Call, Condition, Count, Document, Failure, Lease, PodPatch, Reply, Version};
#[cfg(any(test, feature = "bench"))]
pub use clock::Agenda;
pub use clock::{Now, backoff};
pub use election::LEASE_DURATION;
pub use events::{Event, Severity, Subject};
pub use filter::{Held, NodeChoice};
pub use state::{Options, ReplicaState};
pub use status_store::HEARTBEAT;
pub use watched::{NodeList, PodChange, PodList, Watched};

use crate::allocator::{Allocator, Amendment, AppKey, Observed, Order, Shape, Uid};
use crate::policy::{Policy, Problems, Refusal};
use crate::report::History;
use crate::resources::Resources;
use crate::spark::annotations::Requester;
use crate::spark::driver_lookup::{Known, ReadPods};
use crate::spark::modes::{Mode, Modes};
use crate::spark::observed_jobs::ObservedJobs;
use crate::spark::what_if::Submitter;
use crate::spark::{WholePod, observe};
use allowed_changes::Change;
use audit::Audit;
use calls::{Caller, Outbox};
use clock::Clock;
use election::Election;
use leader::{Context, Leader};
use mirror::Mirror;

/// Goes out with a call, and comes back with its answer.
#[derive(Debug)]
pub struct Ticket {
    caller: Caller,
    /// The ledger that the call was made for.
    listed_epoch: Option<u64>,
    sent: Duration,
}

/// What one [`Controller::poll`] wants done.
#[derive(Debug, Default)]
pub struct Work {
    pub calls: Vec<(Ticket, Call)>,
    pub events: Vec<Event>,
    pub counts: Vec<Count>,
}

#[derive(Debug)]
pub struct Controller {
    options: Options,
    clock: Clock,
    mirror: Mirror,
    election: Election,
    audit: Audit,
    leader: Leader,
    outbox: Outbox,
    /// The calls that have had no answer yet, apart from the election's.
    open_calls: usize,
    /// Counts the ledger's changes, so that readers can tell when their copy is out of date.
    changes: u64,
    /// The changes of other people's pods are counted apart, as readers are in no hurry for them.
    foreign_changes: u64,
    /// How many differences the audits have found.
    drift: usize,
}

impl Controller {
    pub fn new(options: Options, now: Now) -> Result<Self, Problems> {
        // Stands in until a real policy is read. Nothing is admitted or granted under it.
        let blank = Policy::parse("{version: 1, queues: [{name: default}]}")?;
        Ok(Self {
            mirror: Mirror::new(Arc::new(blank)),
            election: Election::new(options.identity.clone()),
            audit: Audit::new(options.audit_interval, now),
            options,
            clock: Clock::new(now),
            leader: Leader::default(),
            outbox: Outbox::default(),
            open_calls: 0,
            changes: 0,
            foreign_changes: 0,
            drift: 0,
        })
    }

    /// Call it before anything else that changes the controller.
    pub fn set_time(&mut self, steady: Duration) {
        self.clock.advance(steady);
    }

    pub fn watch(&mut self, watched: Watched) {
        match &watched {
            Watched::Pod(change) => self.audit.note_pod(&change.uid),
            Watched::Node(name, _) => self.audit.note_node(name),
            Watched::Pods(..) | Watched::Nodes(_) => self.audit.note_list(),
            _ => {}
        }
        match &watched {
            Watched::Pod(pod) if !pod.is_spark && self.ledger().pod(&pod.uid).is_none() => {
                self.foreign_changes += 1
            }
            _ => self.changes += 1,
        }
        if let Watched::Pod(PodChange { observed: Some(Observed::Spark(pod)), .. }) = &watched
            && self.is_deciding()
        {
            self.leader.order_store().note_pod(pod, &self.mirror.ledger);
        }
        let listed_epoch = self.mirror.progress.listed_epoch;
        self.mirror.apply(watched, self.holds_lease(), self.clock.now().wall);
        if self.mirror.progress.listed_epoch != listed_epoch {
            self.restart_parts();
        }
    }

    /// Decides what the changes and the time call for. Call it after anything else, and ten times a second.
    pub fn poll(&mut self) -> Work {
        self.look_for_drift();
        let is_deciding = self.is_deciding();
        let Mirror { ledger, progress, .. } = &mut self.mirror;
        // A leader whose Lease has lapsed pauses. It goes on if nobody has taken the Lease meanwhile.
        if progress.is_ready() && (is_deciding || !ledger.is_deciding()) {
            for action in ledger.tick(self.clock.now().wall) {
                self.changes += 1;
                self.leader.dispatch(action, ledger, &mut self.outbox, self.clock.now());
            }
        }
        self.follow_observed_jobs(is_deciding);
        let changes = [self.changes, self.foreign_changes];
        let (leader, context) = self.lend();
        if is_deciding {
            leader.poll(context, changes)
        } else {
            leader.pause(context)
        }
        self.take_work(is_deciding)
    }

    fn follow_observed_jobs(&mut self, is_deciding: bool) {
        let Mirror { ledger, observed, modes, progress, .. } = &mut self.mirror;
        let is_recording = is_deciding && self.leader.has_history();
        // A leader that cannot record an end yet lets it wait.
        if progress.is_ready() && (is_recording || !ledger.is_deciding()) {
            for ended in observed.tick(ledger, || modes.observes_any(), self.clock.now().wall) {
                self.changes += 1;
                if is_recording {
                    self.leader.record_observed(ended.with_links(&self.mirror.ledger.policy().links));
                }
            }
        }
    }

    fn look_for_drift(&mut self) {
        let (Mirror { ledger, progress, .. }, now) = (&mut self.mirror, self.clock.now());
        if !progress.is_current() {
            return;
        }
        let drift = self.audit.poll(ledger, &mut self.outbox, now)
            + self.leader.allowed_changes().poll(ledger, &mut self.outbox, now);
        if drift > 0 {
            warn!(drift, "the ledger differs from the cluster, and is rebuilt");
            self.drift += drift;
            progress.epoch += 1;
        }
    }

    /// This is the one place where a call leaves, and so where leadership is checked for each.
    fn take_work(&mut self, is_deciding: bool) -> Work {
        let mut calls = Vec::new();
        for (caller, call) in std::mem::take(&mut self.outbox.calls) {
            if is_deciding || caller == Caller::Audit {
                calls.push((caller, call));
            } else {
                let (leader, context) = self.lend();
                leader.handle(caller, Err(Failure::not_leader()), context);
            }
        }
        self.open_calls += calls.len();
        calls.extend(
            self.election.poll(self.open_calls > 0, self.clock.now()).map(|call| (Caller::Election, call)),
        );
        let (listed_epoch, sent) = (self.mirror.progress.listed_epoch, self.clock.now().steady);
        Work {
            calls: calls
                .into_iter()
                .map(|(caller, call)| (Ticket { caller, listed_epoch, sent }, call))
                .collect(),
            events: std::mem::take(&mut self.outbox.events),
            counts: std::mem::take(&mut self.outbox.counts),
        }
    }

    pub fn answer(&mut self, Ticket { caller, listed_epoch, sent }: Ticket, answer: Answer) {
        self.open_calls -= usize::from(caller != Caller::Election);
        match caller {
            Caller::Election => {
                if matches!(answer, Ok(Reply::Lease(_, Some(date))) if self.clock.compare(date, sent)) {
                    warn!("this machine's clock differs from the API server's, which is used instead");
                    // The ends that it has noted are by the wrong clock.
                    self.mirror.meter = Default::default();
                    self.start_over();
                }
                let (held_lease, now) = (self.holds_lease(), self.clock.now());
                self.election.handle(answer, self.mirror.is_new_install(now.wall), now);
                self.mirror.progress.epoch += u64::from(self.holds_lease() != held_lease);
            }
            // The part that made the call is gone.
            _ if listed_epoch != self.mirror.progress.listed_epoch => {}
            Caller::Audit => self.audit.handle(answer, self.clock.now()),
            _ => {
                self.changes += u64::from(!matches!(
                    answer,
                    Ok(Reply::Status { .. } | Reply::Written { .. } | Reply::Billed { .. })
                ));
                let (leader, context) = self.lend();
                leader.handle(caller, answer, context);
            }
        }
    }

    /// Stops deciding for good, and hands the Lease back.
    pub fn resign(&mut self) {
        self.election.resign(self.clock.now());
    }

    /// Throws the ledger away, because it cannot be trusted. The Lease is kept.
    pub fn start_over(&mut self) {
        self.mirror.forget();
        self.changes += 1;
        self.restart_parts();
    }

    fn restart_parts(&mut self) {
        self.leader.start_over();
        self.audit = Audit::new(self.options.audit_interval, self.clock.now());
        self.outbox.calls.clear();
    }

    fn holds_lease(&self) -> bool {
        self.election.leadership().valid_until.is_some()
    }

    fn lend(&mut self) -> (&mut Leader, Context<'_>) {
        let Mirror { ledger, unadmitted, observed, leftovers, modes, progress, meter, .. } = &mut self.mirror;
        let installation = self.options.installation(progress, modes);
        (
            &mut self.leader,
            Context {
                ledger,
                unadmitted,
                observed,
                leftovers,
                meter,
                installation,
                outbox: &mut self.outbox,
                now: self.clock.now(),
            },
        )
    }
}

/// What readers can ask.
impl Controller {
    pub fn state(&self) -> ReplicaState {
        ReplicaState {
            progress: self.mirror.progress.clone(),
            leadership: self.election.leadership().clone(),
        }
    }

    pub fn is_deciding(&self) -> bool {
        self.state().is_deciding(self.clock.now().steady)
    }

    pub fn now(&self) -> Now {
        self.clock.now()
    }

    pub fn ledger(&self) -> &Allocator {
        &self.mirror.ledger
    }

    /// `read` are the pods that an earlier lookup has asked for.
    pub fn known<'a>(&'a self, read: &'a ReadPods) -> Known<'a> {
        let Mirror { ledger, unadmitted, observed, modes, progress, .. } = &self.mirror;
        Known { ledger, unadmitted, observed, installation: self.options.installation(progress, modes), read }
    }

    /// The modes under which the ledger was built.
    pub fn modes(&self) -> &Modes {
        &self.mirror.modes
    }

    pub fn observed(&self) -> &ObservedJobs {
        &self.mirror.observed
    }

    pub fn history(&self) -> Arc<History> {
        self.leader.history()
    }

    /// Whether [`Self::history`] is complete, as it is on a leader that has read the stored one.
    pub fn has_history(&self) -> bool {
        self.is_deciding() && self.leader.has_history()
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Has the status stored anew, because something in it has changed outside the ledger.
    pub fn note_change(&mut self) {
        self.changes += 1;
    }

    /// Adds a pod to the list that an audit has asked for.
    pub fn list_for_audit(&self, pod: PodChange, list: &mut PodList) {
        if self.audit.needs(&pod.uid) {
            list.push(pod, self.ledger());
            // It has been compared, and its UID is in the list.
            list.observed.pop_if(|last| matches!(last, Observed::Unchanged(_)));
        }
    }

    pub fn drift(&self) -> usize {
        self.drift
    }
}

/// The requests that change the ledger. With `commit` false, they only say what would happen.
impl Controller {
    /// Whether an executor may go without a gate. `stamp` is its time of admission in microseconds.
    pub fn may_skip_gate(&mut self, app: &AppKey, executor: &Shape, stamp: i64, commit: bool) -> bool {
        let Mirror { ledger, in_flight, .. } = &mut self.mirror;
        let Some(own) = in_flight.count(self.clock.now().wall) else { return false };
        if commit {
            in_flight.insert(stamp);
        }
        // Each other replica is taken to have admitted as many.
        ledger.is_uncontended(app, executor, (own as u32).saturating_mul(self.options.replicas.max(1)))
    }

    /// Counts the first pod of an application from its admission on, if its queue still takes one.
    pub fn expect(&mut self, pod: crate::allocator::Pod, commit: bool) -> Result<(), Refusal> {
        self.changes += 1;
        self.mirror.ledger.expect(pod, commit, self.clock.now().wall)
    }

    /// Notes who is creating a pod in an observed namespace.
    pub fn note_submitter(&mut self, pod: &WholePod, sender: Requester) {
        let submitter = Submitter::of(pod, sender, self.mirror.ledger.policy());
        self.mirror.observed.note_submitter(observe::uid(pod), submitter, self.clock.now().wall);
    }

    /// Checks that a pod's queues have room for it to grow to these requests.
    pub fn resize(&mut self, pod: &Uid, requests: &Resources, commit: bool) -> Option<Result<(), Refusal>> {
        self.changes += 1;
        let now = self.clock.now();
        if self.leader.allowed_changes().is_full() {
            let cause = "too many other resizes and orders are under way".to_owned();
            return Some(Err(Refusal::NoRoomToGrow { growth: requests.to_string(), cause }));
        }
        let verdict = self.is_deciding().then(|| self.mirror.ledger.grow(pod, requests, commit, now.wall))?;
        if commit && verdict.is_ok() {
            self.leader.allowed_changes().add(pod.clone(), Change::Resize(requests.clone()), now);
        }
        Some(verdict)
    }

    /// What to store on this pod for a kill, a move or a change of priority. Only the leader can say.
    pub fn authorise(
        &mut self,
        pod: &WholePod,
        order: Order,
        by: &Requester,
        commit: bool,
    ) -> Result<Amendment, Refusal> {
        if self.mirror.modes.of_pod(pod).mode != Mode::Enforce {
            return Err(Refusal::NotEnforced { namespace: observe::reference(pod).namespace.to_string() });
        }
        self.is_deciding().then_some(()).ok_or(Refusal::NoLeader)?;
        self.changes += 1;
        let (ledger, allowed) = (&mut self.mirror.ledger, self.leader.allowed_changes());
        orders::authorise(ledger, allowed, pod, (order, by), commit, self.clock.now())
    }

    /// Answers kube-scheduler's filter.
    pub fn filter(&mut self, pod: &WholePod, offered: &[&str], may_choose: bool) -> Result<NodeChoice, Held> {
        self.ask_queue(pod, offered)?;
        let pod = &*self.mirror.modes.of_pod(pod).believed(pod);
        Ok(filter::choose(&mut self.mirror.ledger, pod, offered, may_choose, self.clock.now().wall))
    }

    /// Whether the pod's queue lets it run. kube-scheduler has found the `suitable` nodes for it.
    pub fn ask_queue(&mut self, pod: &WholePod, suitable: &[&str]) -> Result<(), Held> {
        let is_guarded = !self.mirror.modes.of_pod(pod).is_unguarded(pod);
        let Some(role) = filter::queued_role(pod).filter(|_| is_guarded) else { return Ok(()) };
        self.is_deciding().then_some(()).ok_or(Held::NoLeader)?;
        let pod = observe::spark_pod(pod, role, self.options.scheduler_name.as_deref());
        self.changes += 1;
        self.mirror.ledger.note_suitable(&pod.uid, suitable);
        self.mirror.ledger.decide(pod, self.clock.now().wall).map_err(|wait| Held::Waiting(Box::new(wait)))
    }

    /// Makes this the leader of an empty cluster.
    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn lead_alone(&mut self) {
        self.election.win_for_a_day(self.clock.now());
        self.mirror.ledger.set_governed_since(Some(crate::allocator::Time::MIN));
        let progress = &mut self.mirror.progress;
        (progress.listed_epoch, progress.has_nodes, progress.has_orders) = (Some(progress.epoch), true, true);
        progress.has_install = true;
    }

    #[cfg(any(test, fuzzing, feature = "bench"))]
    pub fn ledger_mut(&mut self) -> &mut Allocator {
        self.changes += 1;
        &mut self.mirror.ledger
    }
}
