//! The model's own record of its pods, with which the bill must agree.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api_server::ApiServer;
use super::checks::{Checked, Rule, require};
use super::jobs::SparkJob;
use super::objects::{MONTH_ENDS, START, StoredPod};
use super::policies::LEAVES;
use super::replicas::{Replicas, SentReading};
use crate::allocator::{Allocator, Name, Time, Uid};
use crate::report::usage::{Column, UsageRow};

/// Stamps have whole seconds, at both ends of a pod's life, and clocks differ by as much.
const SECONDS_OFF_PER_POD: f64 = 3.0;

/// One step of a pod's time on its node.
struct Step {
    at: Duration,
    queue: &'static str,
    cores: u32,
}

/// The first and the last stored reading that had a pod, and from when on the first could bill it with no estimate.
struct Billed {
    from: Duration,
    first: Duration,
    last: Duration,
}

struct PodRecord {
    uid: Uid,
    job: usize,
    /// When it got its node, and at its end.
    cores: (u32, u32),
    steps: Vec<Step>,
    has_started: bool,
    billed: Option<Billed>,
    /// For how long some replica had it in another queue, or had yet to hear of its end.
    mistaken: Duration,
    is_mistaken: bool,
}

#[derive(Default)]
pub struct Records {
    pods: BTreeMap<Name, PodRecord>,
    until: Time,
    readings: Vec<SentReading>,
    /// The process whose reading was stored last.
    writer: (usize, u32),
    /// The time of the reading that ended the first month.
    closing: Option<Duration>,
    closed: Vec<UsageRow>,
}

impl Records {
    /// Call it at the end of each step. Returns whether the bill was written in it.
    pub fn follow(
        &mut self,
        step: Duration,
        api: &ApiServer,
        jobs: &[SparkJob],
        replicas: &mut Replicas,
    ) -> Result<bool, (Rule, String)> {
        self.readings.append(&mut replicas.readings);
        let since = std::mem::replace(&mut self.until, api.bill.until());
        for (name, pod) in api.pods.iter().filter(|(_, pod)| pod.takes_room()) {
            let record = self.pods.entry(name.clone()).or_insert_with(|| PodRecord::new(pod));
            (record.cores.1, record.has_started) = (pod.cores, record.has_started || pod.is_running());
            record.steps.push(Step { at: api.now, queue: jobs[pod.job].queue, cores: pod.cores });
        }
        let processes = || replicas.all.iter().filter_map(|replica| replica.process.as_ref());
        let controllers = || processes().map(|process| &process.controller);
        for record in self.pods.values_mut() {
            let truth = record.steps.last().filter(|last| last.at == api.now).map(|last| last.queue);
            let is_mistaken = |ledger: &Allocator| {
                let known = ledger.ledger().pod_and_app(&record.uid);
                known.is_some_and(|(_, app)| Some(&*app.job.queue) != truth)
            };
            // A replica whose ledger is empty has yet to learn better.
            let is_any_unready = controllers().count() < replicas.all.len()
                || controllers().any(|controller| !controller.state().progress.is_ready());
            record.is_mistaken = record.is_mistaken && is_any_unready
                || controllers().any(|controller| is_mistaken(controller.ledger()))
                || truth.is_none() && processes().any(|process| process.watches.has_news_of(&record.uid));
            if record.is_mistaken {
                record.mistaken += step;
            }
        }
        if since == self.until {
            return Ok(false);
        }
        let until = self.until.since(START);
        if let Some(SentReading { process, pods, .. }) =
            self.readings.iter().find(|sent| sent.at == self.until)
        {
            let is_new_writer = std::mem::replace(&mut self.writer, *process) != *process;
            // By job, when the youngest pod came that the last writer had.
            let mut youngest = BTreeMap::new();
            for record in self.pods.values().filter(|record| record.billed.is_some()) {
                let known: &mut Duration = youngest.entry(record.job).or_default();
                *known = record.steps[0].at.max(*known);
            }
            for (_, record) in self.pods.iter_mut().filter(|(name, _)| pods.contains(name)) {
                // Stamps have whole seconds, so only a younger pod is known to have been missed.
                let is_in_doubt = is_new_writer
                    && youngest
                        .get(&record.job)
                        .is_some_and(|at| record.steps[0].at <= *at + Duration::from_secs(1));
                let from = if is_in_doubt { since.since(START) } else { Duration::ZERO };
                record.billed.get_or_insert(Billed { from, first: until, last: until }).last = until;
            }
        }
        if until >= MONTH_ENDS {
            self.closing.get_or_insert(until);
            let closed: Vec<_> = api.bill.rows().into_iter().filter(|row| row.closed).collect();
            let earlier = std::mem::replace(&mut self.closed, closed);
            require(earlier.is_empty() || earlier == self.closed, Rule::AClosedMonthStays, || {
                format!("{earlier:?} became {:?}", self.closed)
            })?;
        }
        Ok(true)
    }

    /// Fails until the bill is past the last pod, and the first month is closed.
    pub fn is_all_billed(&self, api: &ApiServer) -> Checked {
        let last = self.pods.values().filter_map(|pod| pod.steps.last()).map(|step| step.at).max();
        let is_billed = self.until > START + last.unwrap_or_default() + Duration::from_secs(4);
        require(is_billed && api.bill.is_settled(), Rule::TheBillAgrees, || "the bill is behind".to_owned())
    }

    /// The core-seconds that the pods used, and those that were billed.
    pub fn totals(&self, step: Duration, api: &ApiServer) -> (f64, f64) {
        let used =
            self.pods.values().map(|pod| pod.steps.iter().map(|step| f64::from(step.cores)).sum::<f64>());
        let billed: f64 = api.bill.rows().iter().map(|row| row.used.core_seconds).sum();
        ((used.sum::<f64>() * step.as_secs_f64()).round(), billed.round())
    }

    /// Each job is billed what its pods used, in each queue, and in the month that has ended. It may be
    /// more by what is marked as estimated, and less by pods that no leader knew of.
    pub fn agree_with_bill(&self, step: Duration, api: &ApiServer, jobs: &[SparkJob]) -> Checked {
        let rows = api.bill.rows();
        // Executors whose driver was gone before any reading had it.
        let untagged = rows.iter().filter(|row| row.name(Column::Tags).is_empty());
        let untagged: f64 = untagged.map(|row| row.used.core_seconds).sum();
        for (index, job) in jobs.iter().enumerate() {
            let rows: Vec<_> = rows.iter().filter(|row| row.name(Column::Tags) == job.template.id).collect();
            let pods: Vec<_> = self.pods.values().filter(|pod| pod.job == index).collect();
            let estimated: f64 = rows.iter().map(|row| row.estimated.core_seconds).sum();
            let doubt = |pod: &&PodRecord| {
                f64::from(pod.cores.1) * (SECONDS_OFF_PER_POD + pod.mistaken.as_secs_f64())
            };
            // A pod can also come and go within one step.
            let doubt = pods.iter().map(doubt).sum::<f64>() + 1.0;
            // No replica can know of a move that only a pod showed which is gone, and whose time is estimated.
            let is_queue_unknown = job.orders > 0 && estimated > 0.0;
            let queues: &[_] = if is_queue_unknown { &["root"] } else { &LEAVES };
            for (queue, is_first_month) in
                queues.iter().copied().flat_map(|queue| [(queue, true), (queue, false)])
            {
                let end = if is_first_month { MONTH_ENDS } else { Duration::MAX };
                let closing = self.closing.filter(|_| is_first_month).unwrap_or(Duration::MAX);
                let (mut least, mut most) = (-doubt - untagged, doubt + estimated);
                for pod in &pods {
                    let seconds = |end: Duration| {
                        let steps =
                            pod.steps.iter().filter(|step| step.queue.starts_with(queue) && step.at < end);
                        steps.count() as f64 * step.as_secs_f64()
                    };
                    most += f64::from(pod.cores.1) * seconds(end);
                    if let Some(Billed { from, last, .. }) =
                        pod.billed.as_ref().filter(|it| it.first <= closing)
                    {
                        let (from, end) =
                            if estimated > 0.0 { (*from, end.min(*last)) } else { (Duration::ZERO, end) };
                        least += f64::from(pod.cores.0) * (seconds(end) - seconds(end.min(from)));
                    }
                }
                let cells =
                    rows.iter().filter(|row| row.queue.starts_with(queue) && (row.closed || !is_first_month));
                let billed: f64 = cells.map(|row| row.used.core_seconds).sum();
                require((least..=most).contains(&billed), Rule::TheBillAgrees, || {
                    let (id, month) =
                        (&job.template.id, if is_first_month { " in the first month" } else { "" });
                    format!("{id} has {billed} core-seconds in {queue}{month}, not {least:.1} to {most:.1}")
                })?;
            }
            let (runs, has_started) =
                (rows.iter().map(|row| row.runs).sum::<u64>(), pods.iter().any(|pod| pod.has_started));
            require(
                runs <= has_started.into() || job.is_client_mode && has_started,
                Rule::TheBillAgrees,
                || format!("{} counts as {runs} runs", job.template.id),
            )?;
        }
        Ok(())
    }
}

impl PodRecord {
    fn new(pod: &StoredPod) -> Self {
        let (uid, job, cores) = (pod.change.uid.clone(), pod.job, (pod.cores, pod.cores));
        Self {
            uid,
            job,
            cores,
            steps: Vec::new(),
            has_started: false,
            billed: None,
            mistaken: Duration::ZERO,
            is_mistaken: false,
        }
    }
}
