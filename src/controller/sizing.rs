//! Finds out how large a new driver's executors will be. That is in its ConfigMaps, which Spark
//! creates about a second after the pod.

use std::collections::HashMap;
use std::time::Duration;

use super::calls::{Answer, Call, Caller, Outbox, Reply};
use super::clock::{Agenda, Now};
use super::events::{Event, Severity};
use crate::allocator::{Allocator, Job, Pod, Sizing, Uid};
use crate::policy::MinExecutors;
use crate::policy::names::refers_to;
use crate::policy::text::{printable, quoted};
use crate::spark::conf::SparkConf;
use crate::spark::{WholePod, sizing, terms, volumes};

/// After this long the driver goes ahead on Spark's defaults.
const GUESS_AFTER: Duration = Duration::from_secs(4);
/// Until then, a ConfigMap that comes late still replaces the guess.
const GIVE_UP_AFTER: Duration = Duration::from_mins(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_DISPLAY_NAME: usize = 200;
const CONCURRENT_READS: usize = 16;

#[derive(Debug, Default)]
pub struct Sizings {
    /// The drivers whose ConfigMaps are looked for, and since when.
    sought: HashMap<Uid, Duration>,
    /// The predicted executors whose volumes are being read.
    predicted: HashMap<Uid, (WholePod, Sizing)>,
    reads: Agenda<Uid>,
    guesses: Agenda<Uid>,
    in_flight: usize,
}

impl Sizings {
    pub fn add(&mut self, driver: Uid, now: Now) {
        if self.sought.insert(driver.clone(), now.steady).is_none() {
            self.reads.add(now.steady, driver.clone());
            self.guesses.add(now.steady + GUESS_AFTER, driver);
        }
    }

    pub fn poll(&mut self, ledger: &mut Allocator, outbox: &mut Outbox, now: Now) {
        while self.in_flight < CONCURRENT_READS
            && let Some(uid) = self.reads.take_due(now)
        {
            let job = ledger.pod(&uid).map(|driver| &driver.job);
            if let Some((job, properties)) = job.and_then(|job| Some((job, job.conf.properties.clone()?))) {
                let (namespace, template) = (job.namespace.clone(), job.conf.template.clone());
                outbox.call(Caller::Sizing(uid), Call::ReadSparkConf { namespace, properties, template });
                self.in_flight += 1;
            } else {
                self.sought.remove(&uid);
                guess(&uid, "the driver mounts no Spark configuration", ledger, outbox);
            }
        }
        while let Some(uid) = self.guesses.take_due(now) {
            let driver = ledger.pod(&uid).filter(|_| self.sought.contains_key(&uid));
            if let Some(name) = driver.and_then(|driver| driver.job.conf.properties.clone()) {
                guess(&uid, &format!("ConfigMap {name} cannot be read yet"), ledger, outbox);
            }
        }
    }

    pub fn handle(
        &mut self,
        uid: Uid,
        answer: Answer,
        ledger: &mut Allocator,
        outbox: &mut Outbox,
        now: Now,
    ) {
        self.in_flight -= 1;
        if let Some((executor, mut sizing)) = self.predicted.remove(&uid) {
            if let Ok(Reply::Volumes(nodes)) = answer {
                sizing.executor = sizing::with_volumes(&executor, &nodes);
            }
            return ledger.set_sizing(&uid, sizing);
        }
        let Some((since, driver)) = self.sought.remove(&uid).zip(ledger.pod(&uid).cloned()) else { return };
        if let Ok(Reply::SparkConf { properties, template }) = answer {
            match predict(&driver, properties, template, ledger, outbox) {
                Err(cause) => guess(&uid, &cause, ledger, outbox),
                Ok((executor, sizing)) if volumes::claims(&executor).is_empty() => {
                    ledger.set_sizing(&uid, sizing)
                }
                Ok((executor, sizing)) => {
                    let (namespace, claims) = (driver.job.namespace.clone(), volumes::claims(&executor));
                    outbox.call(Caller::Sizing(uid.clone()), Call::ReadVolumes { namespace, claims });
                    self.predicted.insert(uid, (executor, sizing));
                    self.in_flight += 1;
                }
            }
        } else if now.steady < since + GIVE_UP_AFTER {
            let pause = (now.steady.saturating_sub(since) / 2).clamp(SHORTEST_PAUSE, GUESS_AFTER);
            self.reads.add(now.steady + pause, uid.clone());
            self.sought.insert(uid, since);
        } else {
            guess(&uid, "its ConfigMap did not appear within a minute", ledger, &mut Outbox::default());
        }
    }
}

/// Also notes the name that the job's author gave it. The error says why the size has to be guessed.
fn predict(
    driver: &Pod,
    properties: Option<String>,
    template: Option<String>,
    ledger: &mut Allocator,
    outbox: &mut Outbox,
) -> Result<(WholePod, Sizing), String> {
    let (job, name) = (&driver.job, driver.job.conf.properties.as_deref().unwrap_or_default());
    let conf = SparkConf::parse(&properties.ok_or(format!("ConfigMap {name} has no spark.properties"))?);
    let written = conf.text("spark.app.name").map(|name| printable(name, LONGEST_DISPLAY_NAME));
    if let Some(written) = written.filter(|written| !written.trim().is_empty() && *written != *job.name) {
        ledger.set_display_name(&job.key, written.into());
    }
    if let Some(message) = yarn_queue_warning(&conf, job) {
        outbox.events.push(Event::on_pod(
            &driver.reference(),
            Severity::Warning,
            "YarnQueueIgnored",
            message,
        ));
    }
    let found = sizing::executor_terms(&conf, template.as_deref(), job, ledger.policy());
    let (partition, terms) = found.map_err(|refusal| refusal.to_string())?;
    let predicted = sizing::predict(&conf, template.as_deref(), &job.conf.spark_version, &terms);
    let (executor, sizing) = predicted.map_err(|error| error.to_string())?;
    Ok((executor, Sizing { partition: Some(partition.into()), ..sizing }))
}

fn guess(uid: &Uid, cause: &str, ledger: &mut Allocator, outbox: &mut Outbox) {
    let Some(driver) = ledger.pod(uid) else { return };
    if driver.job.min_executors_under(ledger.policy()) != MinExecutors::Count(0) {
        let message = format!("room is held for executors of Spark's default size, as {cause}");
        outbox.events.push(Event::on_pod(&driver.reference(), Severity::Normal, "SizeGuessed", message));
    }
    let guessed = sizing::guess(&driver.shape, &terms::executor_terms(&driver.job, ledger.policy()));
    ledger.set_sizing(uid, guessed);
}

/// Spark on Kubernetes drops this setting without a word.
fn yarn_queue_warning(conf: &SparkConf, job: &Job) -> Option<String> {
    let wanted = conf.text("spark.yarn.queue").filter(|wanted| !refers_to(wanted, &job.queue))?;
    let remedy = "set spark.kubernetes.driver.label.sparkyard.io/queue instead";
    Some(format!("spark.yarn.queue is {}, but the job is in queue {}; {remedy}", quoted(wanted), job.queue))
}
