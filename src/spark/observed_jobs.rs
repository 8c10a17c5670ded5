//! The jobs of observed namespaces, and what the queues would have done to them.
//!
//! To the ledger that decides, their pods are foreign. They are followed in a second ledger, which has
//! the enforced jobs too and decides nothing, so no grant, eviction or deletion can come from them.
//! It exists only while something is observed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::unadmitted::Unadmitted;
use super::unguarded::{ObservedPod, UnguardedPod};
use super::what_if::{self, Submitter};
use crate::allocator::{Allocator, AppKey, Job, Observed, Pod, Summary, Time, Uid};
use crate::policy::{Refusal, Role};
use crate::report::{self, AppView, Finding, Observation};

/// A pod that the watch has not shown by then was never stored.
const SUBMITTER_KEPT: Duration = Duration::from_secs(30);
const MAX_SUBMITTERS: usize = 10_000;
/// By then, every pod of a job has been adopted that ever will be.
const ADOPTION_TAKES: Duration = Duration::from_mins(1);

/// A job whose namespace has become enforced. Its cost so far goes with it once all its pods are adopted.
#[derive(Debug)]
struct Handover {
    to: AppKey,
    pods: Vec<Uid>,
    view: AppView,
    at: Time,
}

#[derive(Debug, Default)]
pub struct ObservedJobs {
    ledger: Option<Allocator>,
    observations: HashMap<AppKey, Observation>,
    /// Of the pods that the webhook has seen and the watch has not, each with the time of that.
    submitters: HashMap<Uid, (Submitter, Time)>,
    handovers: Vec<Handover>,
    /// The ledger's latest ended application that [`Self::tick`] has dealt with.
    last_ended: Option<Arc<Summary>>,
}

/// What the webhook and the watches show.
impl ObservedJobs {
    pub fn note_submitter(&mut self, pod: Uid, submitter: Submitter, now: Time) {
        if self.submitters.len() < MAX_SUBMITTERS {
            self.submitters.entry(pod).or_insert((submitter, now));
        }
    }

    /// For changes of nodes and of the policy.
    pub fn ledger_mut(&mut self) -> Option<&mut Allocator> {
        self.ledger.as_mut()
    }

    /// Takes in a pod as the ledger that decides is told of it, or as `observed` if it is.
    pub fn take_pod(
        &mut self,
        change: &Observed,
        observed: Option<ObservedPod>,
        others: &Unadmitted,
        now: Time,
    ) {
        if self.ledger.is_none() || observed.is_some_and(|pod| self.take_observed(pod, others, now).is_some())
        {
            return;
        }
        if let Observed::Spark(adopted) = change
            && let Some(key) = self.job_of(&adopted.uid).map(|job| job.key.clone())
            && let Some((view, pods)) = self.remove(&key, now)
        {
            let pods = pods.into_iter().map(|pod| pod.uid).collect();
            self.handovers.push(Handover { to: adopted.job.key.clone(), pods, view, at: now });
        }
        self.ledger.iter_mut().for_each(|ledger| ledger.observe(change.clone(), now));
    }

    /// Takes a complete list, before the `deciding` ledger does. New pods are judged in the order in
    /// which they came.
    pub fn take_list(
        &mut self,
        deciding: &Allocator,
        (list, unguarded, others): (&[Observed], &[UnguardedPod], &Unadmitted),
        observes_any: bool,
        now: Time,
    ) {
        if self.ledger.is_none() && (observes_any || unguarded.iter().any(|pod| pod.observed.is_some())) {
            let ledger = self.ledger.insert(Allocator::new(deciding.policy().clone()));
            ledger.rebuild(Vec::new(), false, now);
            ledger.set_governed_since(None);
            ledger.replace_nodes(deciding.nodes().cloned().collect());
        }
        let Some(ledger) = &mut self.ledger else { return };
        // A job that has just begun or ceased to be observed has not ended.
        for UnguardedPod { pod, observed, .. } in unguarded {
            if let Some(key) = ledger.pod(&pod.uid).map(|known| known.job.key.clone())
                && (observed.is_none() || !self.observations.contains_key(&key))
            {
                ledger.forget_app(&key, now);
                self.observations.remove(&key);
            }
        }
        let observed: HashMap<_, _> =
            unguarded.iter().filter_map(|found| Some((&found.pod.uid, found.observed.as_ref()?))).collect();
        let (mut spark, mut rest) = (Vec::new(), Vec::new());
        for change in list {
            let facts = match (change, observed.get(change.uid())) {
                (_, Some(pod)) => Some(&*pod.facts),
                (Observed::Spark(pod), _) => Some(&**pod),
                (Observed::Unchanged(uid), _) => deciding.pod(uid),
                _ => None,
            };
            spark.extend(facts.map(|facts| (facts, change)));
            rest.push(facts.map_or_else(|| change.clone(), |facts| Observed::Unchanged(facts.uid.clone())));
        }
        ledger.replace_pods(rest, now);
        spark.sort_by_key(|(pod, _)| (pod.arrival.created, pod.role != Role::Driver));
        for (facts, change) in spark {
            match observed.get(&facts.uid) {
                Some(pod) => self.take_pod(change, Some(ObservedPod::clone(pod)), others, now),
                None => self.take_pod(&Observed::Spark(Box::new(facts.clone())), None, others, now),
            }
        }
    }

    /// `None` if the pod belongs to no observed job, and starts none.
    fn take_observed(&mut self, pod: ObservedPod, others: &Unadmitted, now: Time) -> Option<()> {
        let ObservedPod { mut facts, whole } = pod;
        let submitter = self.submitters.remove(&facts.uid).map(|(submitter, _)| submitter);
        let (known, joined) = (self.job_of(&facts.uid).cloned(), self.job_joined_by(&facts).cloned());
        let (ledger, Job { namespace, id, .. }) = (self.ledger.as_mut()?, &*facts.job);
        let joining = || joined.map(|job| what_if::joined_by(ledger.policy(), &job, &whole));
        let refusal;
        (facts.job, refusal) = match known.map(|job| (job, None)).or_else(joining) {
            Some(found) => found,
            // Its job is being adopted, or its driver is another scheduler's.
            None if facts.role == Role::Executor
                && (ledger
                    .jobs_named(namespace, id)
                    .any(|(job, _)| !self.observations.contains_key(&job.key))
                    || others
                        .of_app(namespace, id, Role::Driver)
                        .any(|driver| driver.names_other_scheduler)) =>
            {
                return None;
            }
            None => {
                let requester = submitter.as_ref().and_then(|submitter| submitter.requester.as_ref());
                let (job, refusal) = what_if::new_job(ledger, &whole, facts.role, requester);
                let observation = Observation { user_known: requester.is_some(), ..Observation::default() };
                self.observations.insert(job.key.clone(), observation);
                (Arc::new(job), refusal)
            }
        };
        let observation = self.observations.get_mut(&facts.job.key)?;
        let had_node = ledger.pod(&facts.uid).map(|known| known.bound.is_some());
        let (uid, name) = (facts.uid.clone(), facts.name.clone());
        let mut notes = Vec::new();
        if had_node.is_none() && observation.refused.is_none() {
            let broken_rule = || what_if::check_pod(ledger.policy(), &facts.job, &whole, facts.role).err();
            let refusal = refusal.or(submitter.and_then(|submitter| submitter.refusal)).or_else(broken_rule);
            observation.refused = refusal.map(|refusal: Refusal| Finding::new((&refusal).into(), &refusal));
            notes.extend(observation.refused.clone().map(|finding| ("WouldBeRefused", finding)));
        }
        // A pod takes its room when it gets a node, so that is when its queue would have had the last word.
        let takes_room = facts.bound.is_some() && had_node != Some(true);
        if takes_room && observation.refused.is_none() && observation.held.is_none() {
            let waiting = Pod { bound: None, grant: None, started: None, ..Pod::clone(&facts) };
            observation.held = ledger.would_wait(waiting, now).map(|wait| Finding::new(wait.reason(), &wait));
            notes.extend(observation.held.clone().map(|finding| ("WouldWait", finding)));
        }
        ledger.observe(Observed::Spark(facts), now);
        for (reason, finding) in notes {
            ledger.note(&uid, reason, &format!("pod {name}: {}", finding.message), now);
        }
        Some(())
    }

    fn job_of(&self, pod: &Uid) -> Option<&Arc<Job>> {
        Some(&self.ledger.as_ref()?.pod(pod)?.job).filter(|job| self.observations.contains_key(&job.key))
    }

    fn job_joined_by(&self, pod: &Pod) -> Option<&Arc<Job>> {
        let job = self.job_named(&pod.job.namespace, &pod.job.id).filter(|_| pod.role == Role::Executor)?;
        (!self.ledger.as_ref()?.is_earlier_run(&job.key, &pod.name)).then_some(job)
    }

    /// Takes a job out without ending it. Returns its last view and its pods.
    fn remove(&mut self, key: &AppKey, now: Time) -> Option<(AppView, Vec<Pod>)> {
        let ledger = self.ledger.as_mut()?;
        let pods =
            ledger.ledger().entries(ledger.ledger().app(key)?).map(|entry| Pod::clone(&entry.pod)).collect();
        self.observations.remove(key);
        Some((ledger.forget_app(key, now)?.into(), pods))
    }

    /// Takes over what was known of a job at the time `at`, to an earlier leader or while the job was
    /// enforced. Returns whether it is observed now.
    pub fn restore(&mut self, earlier: &AppView, at: Time, now: Time) -> bool {
        let job = match earlier.client_mode {
            true => self
                .job_named(&earlier.namespace, &earlier.id)
                .filter(|job| matches!(job.key, AppKey::Client(_))),
            false => self.job_with_key(&AppKey::Driver((*earlier.uid).into())),
        };
        let Some(mut job) = job.cloned() else { return false };
        if self.observations.get(&job.key).is_some_and(|own| !own.user_known) {
            // What was found for its service account may not hold for its user.
            if earlier.user != job.user || earlier.queue != job.queue {
                let pods = self.remove(&job.key, now).map(|(_, pods)| pods).unwrap_or_default();
                let corrected =
                    |job: &Job| Arc::new(what_if::owned_by(job, earlier.user.clone(), earlier.queue.clone()));
                job = corrected(&job);
                let Some(ledger) = &mut self.ledger else { return false };
                for pod in pods {
                    ledger.observe(Observed::Spark(Box::new(Pod { job: corrected(&pod.job), ..pod })), now);
                }
            }
            let admitted = Observation { user_known: true, ..Observation::default() };
            self.observations
                .insert(job.key.clone(), earlier.observed.as_deref().cloned().unwrap_or(admitted));
        }
        self.ledger
            .iter_mut()
            .for_each(|ledger| ledger.restore_history(&job.key, earlier.stored_history(), at));
        true
    }

    /// Returns the jobs that have ended since the last call, oldest first.
    pub fn tick(
        &mut self,
        deciding: &mut Allocator,
        observes_any: impl Fn() -> bool,
        now: Time,
    ) -> Vec<AppView> {
        self.submitters.retain(|_, (_, at)| now < *at + SUBMITTER_KEPT);
        let is_due = |Handover { pods, at, .. }: &mut Handover| {
            now >= *at + ADOPTION_TAKES || !pods.iter().any(|uid| deciding.is_foreign(uid))
        };
        for Handover { to, view, at, .. } in self.handovers.extract_if(.., is_due).collect::<Vec<_>>() {
            deciding.restore_history(&to, view.stored_history(), at);
        }
        let Some(ledger) = &mut self.ledger else { return Vec::new() };
        ledger.tick(now);
        let is_new =
            |summary: &&Arc<Summary>| self.last_ended.as_ref().is_none_or(|last| !Arc::ptr_eq(last, summary));
        let mut ended = Vec::new();
        for summary in ledger.recently_ended().take_while(is_new) {
            let key = &summary.job.key;
            let Some(observation) = self.observations.get(key) else { continue };
            ended.push(AppView {
                observed: Some(Arc::new(observation.clone())),
                ..Summary::clone(summary).into()
            });
            // In client mode, a later run can have the same key.
            if !ledger.ledger().app(key).is_some_and(|app| app.is_listed()) {
                self.observations.remove(key);
            }
        }
        self.last_ended = ledger.recently_ended().next().cloned();
        if self.observations.is_empty() && !observes_any() {
            self.ledger = None;
        }
        ended.reverse();
        ended
    }
}

/// What readers can ask.
impl ObservedJobs {
    pub fn ledger(&self) -> Option<&Allocator> {
        self.ledger.as_ref()
    }

    pub fn keys(&self) -> impl Iterator<Item = &AppKey> {
        self.observations.keys()
    }

    fn job_with_key(&self, key: &AppKey) -> Option<&Arc<Job>> {
        Some(&self.ledger.as_ref()?.ledger().app(key).filter(|_| self.observations.contains_key(key))?.job)
    }

    /// The newest observed job with this id.
    pub fn job_named(&self, namespace: &str, id: &str) -> Option<&Arc<Job>> {
        let apps = self.ledger.as_ref()?.ledger().apps_with_id(id);
        let apps = apps
            .filter(|app| *app.job.namespace == *namespace && self.observations.contains_key(&app.job.key));
        apps.max_by_key(|app| app.arrival).map(|app| &app.job)
    }

    /// Nothing of an observed job waits for its queue.
    pub fn view(&self, key: &AppKey, now: Time) -> Option<AppView> {
        let observed = Some(Arc::new(self.observations.get(key)?.clone()));
        Some(AppView {
            observed,
            wait: None,
            diagnostics: None,
            ..report::app_view(self.ledger.as_ref()?, key, now)?
        })
    }
}
