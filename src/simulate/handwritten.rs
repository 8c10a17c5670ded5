//! The hand-written workload: each entry is one job, or a series of like ones.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::workload::{
    MAX_EXECUTORS, MAX_JOBS, MAX_SECONDS, NodeGroup, Submitter, Workload, WorkloadJob, pod,
};
use crate::allocator::Name;
use crate::policy::{self, Amounts, MinExecutors, Percent, Position, Span, Text};
use crate::resources::{CPU, MEMORY, MIB, Resources};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadFile {
    version: Spanned<u32>,
    seed: Option<u64>,
    nodes: Option<Vec<Spanned<NodeEntry>>>,
    jobs: Spanned<Vec<Spanned<JobSeries>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeEntry {
    count: u32,
    size: Amounts,
    partition: Option<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct JobSeries {
    name: Text,
    queue: Option<Text>,
    user: Option<Text>,
    users: Option<Vec<Text>>,
    groups: Option<Vec<Text>>,
    namespace: Option<Text>,
    partition: Option<Text>,
    priority: Option<i32>,
    min_executors: Option<MinExecutors>,
    at: Option<Span>,
    count: Option<u32>,
    every: Option<Span>,
    runs: Span,
    vary: Option<Percent>,
    executors: Option<u32>,
    executor: Option<Amounts>,
    driver: Option<Amounts>,
    client_mode: Option<bool>,
}

fn at<T>(place: &Spanned<T>) -> impl FnOnce(anyhow::Error) -> anyhow::Error {
    move |error| Position::from(place.referenced).problem(error.to_string()).into()
}

pub(super) fn read(text: &str) -> anyhow::Result<Workload> {
    ensure!(
        text.len() <= policy::MAX_BYTES,
        "it is no trace, and a hand-written workload may have at most 1 MiB; use `count` for jobs that are alike"
    );
    let file = policy::from_yaml::<Option<WorkloadFile>>(text)?
        .ok_or_else(|| anyhow!("it is empty; `sparkyard simulate --print-example` prints a workload"))?;
    if file.version.value != VERSION {
        let problem = anyhow!("this version is not known to this Sparkyard; write version: {VERSION}");
        return Err(at(&file.version)(problem));
    }
    if file.jobs.value.is_empty() {
        return Err(at(&file.jobs)(anyhow!("there are no jobs; add one")));
    }
    let mut workload = Workload::default();
    for entry in file.nodes.iter().flatten() {
        let NodeEntry { count, size, partition } = &entry.value;
        let group = NodeGroup::new(partition.as_ref().map(|name| &*name.0), *count, size_of(size).collect());
        workload.nodes.push(group.map_err(at(entry))?);
    }
    // Each entry has its own random generator, so that editing one leaves the others as they were.
    let mut rng = fastrand::Rng::with_seed(file.seed.unwrap_or(1));
    for entry in &file.jobs.value {
        entry.value.expand(&mut rng.fork(), &mut workload.jobs).map_err(at(entry))?;
    }
    Ok(workload)
}

fn size_of(amounts: &Amounts) -> impl Iterator<Item = (&str, crate::resources::Amount)> {
    amounts.0.iter().map(|(name, amount)| (name.as_str(), *amount))
}

/// The requests of one pod. The defaults are Spark's: one core, and 1g with its overhead.
fn pod_of(amounts: Option<&Amounts>) -> Resources {
    pod([(CPU, 1000), (MEMORY, 1408 * MIB)]
        .into_iter()
        .chain(amounts.into_iter().flat_map(size_of))
        .collect())
}

fn name(text: &Text) -> Name {
    text.0.as_str().into()
}

impl JobSeries {
    fn submitters(&self) -> anyhow::Result<Vec<Arc<Submitter>>> {
        ensure!(self.user.is_none() || self.users.is_none(), "it has both `user` and `users`; keep one");
        let mut users: Vec<Name> = self.user.iter().chain(self.users.iter().flatten()).map(name).collect();
        if users.is_empty() {
            users.push(name(&self.name));
        }
        let submitter = |user| Submitter {
            user,
            groups: self.groups.iter().flatten().map(|group| group.0.clone()).collect(),
            namespace: self.namespace.as_ref().map_or("default".into(), name),
            app: name(&self.name),
            queue: self.queue.as_ref().map(name),
            is_recorded: false,
        };
        let groups = self.groups.as_ref().map_or(0, Vec::len);
        ensure!(users.len() * groups <= 100_000, "it has too many users and groups; split the entry");
        Ok(users.into_iter().map(submitter).map(Arc::new).collect())
    }

    fn expand(&self, rng: &mut fastrand::Rng, jobs: &mut Vec<WorkloadJob>) -> anyhow::Result<()> {
        let (count, executors) = (self.count.unwrap_or(1), self.executors.unwrap_or(2));
        let is_client = self.client_mode.unwrap_or(false);
        let seconds = |span: Option<Span>| span.map_or(0.0, |span| span.0.as_secs_f64());
        let (mut at, every, runs) = (seconds(self.at), seconds(self.every), seconds(Some(self.runs)));
        ensure!(count > 0, "`count` is 0; write 1 or more, or remove the entry");
        ensure!(
            jobs.len() + count as usize <= MAX_JOBS,
            "this makes more than {MAX_JOBS} jobs; lower `count`"
        );
        ensure!(self.every.is_none() || self.count.is_some(), "`every` needs a `count` of jobs; add one");
        ensure!(executors <= MAX_EXECUTORS, "a job may have at most {MAX_EXECUTORS} executors; write fewer");
        ensure!(runs >= 1.0, "`runs` is less than a second, the simulator's step; write 1s or more");
        ensure!(
            (at + every * f64::from(count - 1)).max(runs) <= MAX_SECONDS as f64,
            "this takes more than 10 years; shorten `at`, `every` or `runs`"
        );
        ensure!(!is_client || self.driver.is_none(), "in client mode the driver is no pod; remove `driver`");
        ensure!(!is_client || executors > 0, "in client mode a job needs executors; write 1 or more");
        let (submitters, vary) = (self.submitters()?, self.vary.map_or(0.0, |percent| percent.0));
        let (driver, executor) = (pod_of(self.driver.as_ref()), pod_of(self.executor.as_ref()));
        let mut varied = |value: f64| value * (1.0 + vary * (2.0 * rng.f64() - 1.0));
        for (number, submitter) in (1..=count).zip(submitters.iter().cycle()) {
            let executors = (varied(executors.into()).round() as u32).clamp(executors.min(1), MAX_EXECUTORS);
            jobs.push(WorkloadJob {
                name: if count == 1 { name(&self.name) } else { format!("{}-{number}", self.name.0).into() },
                submitter: submitter.clone(),
                at: at.round() as i64,
                partition: self.partition.as_ref().map(name),
                priority: self.priority,
                min_executors: self.min_executors.or((executors == 0).then_some(MinExecutors::Count(0))),
                driver: (!is_client).then(|| driver.clone()),
                executor: executor.clone(),
                executors,
                work: (varied(runs).round() as i64).max(1) * i64::from(executors.max(1)),
                yarn_wait: None,
            });
            at += varied(every);
        }
        Ok(())
    }
}
