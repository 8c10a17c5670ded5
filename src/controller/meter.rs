//! Notes for the bill from when to when each pod is on a node, and whose it is.
//!
//! Every replica does so, whatever happens to its ledger. So one that takes over knows the pods that ended
//! after the last leader's last reading.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tracing::warn;

use super::watched::Finish;
use crate::allocator::ledger::{Ledger, QueueId};
use crate::allocator::{Allocator, AppKey, Grant, Name, Pod, Time, Uid};
use crate::policy::{Role, Tags};
use crate::report::shared;
use crate::report::usage::{Amounts, End, Guarantees, Key, Line, Reading, Stretch};
use crate::spark::observed_jobs::ObservedJobs;

/// A replica that does not lead keeps a pod for at least this long after its end.
const ENDED_KEPT: Duration = Duration::from_mins(1);
const MAX_ENDED: usize = 100_000;
const MAX_UNANSWERED: usize = 1000;

/// The ledger that decides, and that of the observed jobs if there is one.
#[derive(Clone, Copy)]
pub struct Ledgers<'a>(pub &'a Ledger, Option<&'a Ledger>);

impl<'a> Ledgers<'a> {
    pub fn of(deciding: &'a Allocator, observed: &'a ObservedJobs) -> Self {
        Self(deciding.ledger(), observed.ledger().map(Allocator::ledger))
    }

    /// Each with whether it is that of the observed jobs.
    fn each(self) -> impl Iterator<Item = (&'a Ledger, bool)> {
        [(self.0, false)].into_iter().chain(self.1.map(|observed| (observed, true)))
    }
}

/// What a list of pods has shown beyond the ledgers.
#[derive(Debug)]
pub struct Listed {
    pub finished: Vec<(Uid, Finish)>,
    /// The pods that may have come, changed or gone. `None` stands for all.
    pub changed: Option<Vec<Uid>>,
}

#[derive(Debug, Default)]
pub struct Meter {
    /// A hash table of this size would double under churn, and hold the lock while it does. Readings share
    /// the stretches.
    live: BTreeMap<Uid, Arc<Stretch>>,
    /// Each with when that was noticed, oldest first.
    ended: VecDeque<(Time, Uid, Arc<Stretch>)>,
    /// One copy of each line, for all its pods.
    lines: HashSet<Arc<Line>>,
    /// Kept for the lines, because a created queue goes with its last job.
    guarantees: Guarantees,
    last_number: u64,
    /// See [`Reading`] for these two.
    earlier: Vec<(Time, u64)>,
    perhaps_billed: u64,
    has_news: bool,
}

/// What the watches show.
impl Meter {
    /// Takes in a pod as the ledgers have it now.
    pub fn update(&mut self, uid: &Uid, ledgers: Ledgers<'_>, now: Time) {
        let found =
            ledgers.each().find_map(|(ledger, is_observed)| Some((ledger.entry(uid)?, ledger, is_observed)));
        let Some((entry, ledger, is_observed)) = found else { return };
        let Some((bound, since)) = on_node(&entry.pod, entry.grant.as_ref()) else { return };
        let was_spot = self.live.get(uid).is_some_and(|known| known.line.key.spot);
        let (line, has_started) =
            (self.line(&entry.pod, ledger, is_observed, was_spot), entry.pod.started.is_some());
        let Some(stretch) = self.live.get_mut(uid) else {
            // A pod from before the install, or from before its namespace was enforced, is billed from then on.
            let from = since.max(ledger.governed_since_in(&line.key.namespace).unwrap_or(since));
            (self.last_number, self.has_news) = (self.last_number + 1, true);
            let (fingerprint, number) = (uid.fingerprint(), self.last_number);
            let stretch = Stretch { line, bound, from, end: End::NotYet, has_started, fingerprint, number };
            self.live.insert(uid.clone(), stretch.into());
            return;
        };
        if has_started && !stretch.has_started {
            (Arc::make_mut(stretch).has_started, self.has_news) = (true, true);
        }
        if stretch.line != line {
            let first_move =
                line.left.iter().find(|left| stretch.line.left.iter().all(|known| known.at < left.at));
            let at = first_move.map_or(now, |left| left.at.min(now)).max(stretch.from);
            let before = std::mem::replace(stretch, Stretch { line, from: at, ..**stretch }.into());
            self.push_ended(uid.clone(), before, End::At(at), now);
        }
    }

    /// Takes in all pods of an application that has got an order.
    pub fn update_app(&mut self, key: &AppKey, ledgers: Ledgers<'_>, now: Time) {
        ledgers
            .0
            .app(key)
            .into_iter()
            .flat_map(|app| app.pods.uids())
            .for_each(|uid| self.update(uid, ledgers, now));
    }

    /// Takes in a pod that the watch shows as finished or deleted.
    pub fn end(&mut self, uid: &Uid, finish: Option<&Finish>, now: Time) {
        if let Some(stretch) = self.live.remove(uid) {
            // The kubelet's stamp has whole seconds, so a prompt watch knows better.
            let at = finish.map_or(now, |finish| now.min(finish.at + Duration::from_secs(1)));
            self.push_ended(uid.clone(), stretch, End::At(at), now);
        }
    }

    /// Takes in the ledgers after a list of pods.
    pub fn replace(&mut self, ledgers: Ledgers<'_>, Listed { finished, changed }: Listed, now: Time) {
        let seen_to_end: HashSet<_> = self.ended.iter().map(|(_, uid, _)| uid.clone()).collect();
        for (uid, Finish { at, pod }) in finished {
            let unknown = pod.filter(|_| !self.live.contains_key(&uid) && !seen_to_end.contains(&uid));
            let unknown = unknown.and_then(|pod| {
                let ((bound, from), has_started) =
                    (on_node(&pod, pod.grant.as_ref())?, pod.started.is_some());
                let (line, fingerprint) = (self.line(&pod, ledgers.0, false, false), uid.fingerprint());
                Some(Arc::new(Stretch {
                    line,
                    bound,
                    from,
                    end: End::NotYet,
                    has_started,
                    fingerprint,
                    number: 0,
                }))
            });
            if let Some(stretch) = unknown.or_else(|| self.live.remove(&uid)) {
                self.push_ended(uid, stretch, End::At(now.min(at + Duration::from_millis(500))), now);
            }
        }
        let is_missing = |uid: &&Uid| ledgers.each().all(|(ledger, _)| ledger.entry(uid).is_none());
        let missing: Vec<_> = match &changed {
            Some(changed) => changed.iter().filter(is_missing).cloned().collect(),
            None => self.live.keys().filter(is_missing).cloned().collect(),
        };
        for uid in missing {
            let Some(stretch) = self.live.remove(&uid) else { continue };
            // One that is still there is in a namespace that was switched off.
            let end = if ledgers.0.is_foreign(&uid) { End::At(now) } else { End::Before(now) };
            self.push_ended(uid, stretch, end, now);
        }
        let app_of = |uid: &Uid| Some(&ledgers.0.pod(uid)?.job.key);
        let changed: Option<HashSet<_>> = changed.map(|changed| changed.iter().filter_map(app_of).collect());
        for (ledger, is_observed) in ledgers.each() {
            let is_changed =
                |key| is_observed || changed.as_ref().is_none_or(|changed| changed.contains(key));
            let apps = ledger.apps().filter(|app| is_changed(&app.job.key));
            apps.flat_map(|app| app.pods.uids()).for_each(|uid| self.update(uid, ledgers, now));
        }
    }

    /// Call it when another replica may have been billing up to now.
    pub fn take_over(&mut self) {
        self.perhaps_billed = self.last_number;
    }

    pub fn note_policy(&mut self) {
        self.has_news = true;
    }

    fn push_ended(&mut self, uid: Uid, mut stretch: Arc<Stretch>, end: End, now: Time) {
        if self.ended.len() >= MAX_ENDED {
            warn!("too many pods have ended that may not be billed yet, so the older half is forgotten");
            self.forget_unbilled(self.ended[MAX_ENDED / 2].0 + Duration::from_millis(1));
        }
        Arc::make_mut(&mut stretch).end = end;
        self.ended.push_back((now, uid, stretch));
        self.has_news = true;
    }

    fn line(&mut self, pod: &Pod, ledger: &Ledger, is_observed: bool, was_spot: bool) -> Arc<Line> {
        let (policy, app) = (ledger.policy(), ledger.app(&pod.job.key));
        let (job, partition) =
            (app.map_or(&pod.job, |app| &app.job), policy.partition_named(&pod.job.partition));
        let node = pod.bound.as_ref().and_then(|(node, _)| ledger.nodes().get(node));
        let key = Key {
            queue: job.queue.clone(),
            user: job.user.clone(),
            namespace: job.namespace.clone(),
            partition: policy.partitions[partition].name.as_str().into(),
            spot: node
                .and_then(|node| node.node.as_ref())
                .map_or(was_spot, |node| policy.spot_nodes.includes(&node.labels)),
            tags: Key::joined(job.terms.as_deref().map(Tags::in_terms).unwrap_or_default().0),
            ..Key::default()
        };
        let line = Line {
            run: job.key.run_name(),
            key,
            left: job.amendment.as_ref().map(|last| last.left.clone()).unwrap_or_default(),
            size: shared(&pod.shape.requests),
            is_driver: pod.role == Role::Driver,
            is_observed,
        };
        self.lines.get(&line).cloned().unwrap_or_else(|| {
            let line = Arc::new(line);
            self.guarantees.extend(app.map(|app| guarantee(ledger, (app.leaf, partition), is_observed)));
            self.lines.insert(line.clone());
            line
        })
    }
}

/// Readings.
impl Meter {
    /// Whether anything has changed since the last reading.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether so many pods have ended that a reading should not wait.
    pub fn is_filling_up(&self) -> bool {
        self.ended.len() >= MAX_ENDED / 4
    }

    pub fn read(&mut self, ledgers: Ledgers<'_>, at: Time) -> Reading {
        let mut guarantees = self.guarantees.clone();
        for (ledger, is_observed) in ledgers.each() {
            let leaves = ledger.queues().leaf_accounts().into_iter();
            guarantees.extend(leaves.map(|account| guarantee(ledger, account, is_observed)));
        }
        let stretches = self.ended.iter().map(|(.., stretch)| stretch).chain(self.live.values());
        let reading = Reading {
            at,
            stretches: stretches.cloned().collect(),
            earlier: self.earlier.clone(),
            perhaps_billed: self.perhaps_billed,
            prices: ledgers.0.policy().prices.clone(),
            guarantees: guarantees.clone(),
        };
        if self.earlier.len() >= MAX_UNANSWERED {
            self.earlier.remove(1);
        }
        self.earlier.push((at, self.last_number));
        (self.guarantees, self.has_news) = (guarantees, false);
        reading
    }

    /// Call it when the last reading is in the journal.
    pub fn mark_billed(&mut self) {
        if let Some((at, number)) = self.earlier.pop() {
            (self.earlier, self.perhaps_billed) = (vec![(at, number)], number);
            self.forget_before(at);
        }
    }

    /// For a replica that does not lead.
    pub fn expire(&mut self, now: Time) {
        if self.ended.front().is_some_and(|(noticed, ..)| now >= *noticed + 2 * ENDED_KEPT) {
            self.forget_unbilled(now - ENDED_KEPT);
        }
    }

    /// The next reading is then compared with the journal like a new leader's, which estimates what it lacks.
    fn forget_unbilled(&mut self, before: Time) {
        self.earlier.clear();
        self.take_over();
        self.forget_before(before);
    }

    fn forget_before(&mut self, time: Time) {
        while self.ended.pop_front_if(|(noticed, ..)| *noticed < time).is_some() {}
        self.lines.retain(|line| Arc::strong_count(line) > 1);
        let queues: HashSet<_> = self.lines.iter().map(|line| &line.key.queue).collect();
        self.guarantees.retain(|(queue, ..), _| queues.contains(queue));
    }
}

/// The stamp of the pod's bind, and from when on it costs something.
fn on_node(pod: &Pod, grant: Option<&Grant>) -> Option<(Time, Time)> {
    Some((pod.bound.as_ref()?.1, pod.on_node_since(grant)?))
}

/// A resource that queues do not count is never borrowed.
fn guarantee(
    ledger: &Ledger,
    (leaf, partition): (QueueId, usize),
    is_observed: bool,
) -> ((Name, Name, bool), Amounts) {
    let bounds = &ledger.account(leaf, partition).bounds;
    let [guarantee, maximum] = [&bounds.guarantee, &bounds.maximum].map(Amounts::per_second);
    let key = (
        ledger.queues()[leaf].path.clone(),
        ledger.policy().partitions[partition].name.as_str().into(),
        is_observed,
    );
    (key, guarantee.zip(maximum, |guarantee, maximum| if maximum > 0.0 { guarantee } else { f64::INFINITY }))
}
