//! Workloads that really ran: Sparkyard's own list of applications, or YARN's.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::workload::{
    MAX_EXECUTORS, MAX_SECONDS, Submitter, Timing, Workload, WorkloadJob, executor_seconds, pod,
};
use crate::allocator::{Name, Spent};
use crate::policy::MinExecutors;
use crate::policy::text::quoted;
use crate::report::AppState;
use crate::resources::{Amount, CPU, MEMORY, MIB, Resources};

/// YARN does not report the size of an ApplicationMaster. These are Spark's, in millicores and MiB.
const YARN_DRIVER: [f64; 2] = [1000.0, 2048.0];

/// Reads a trace. Returns `None` if the text is not one.
pub(super) fn read(text: &str, largest: &Resources, timing: Timing) -> anyhow::Result<Option<Workload>> {
    // YAML may start with a brace too, but seldom with a quoted key.
    if !text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"')) {
        return Ok(None);
    }
    let keys: BTreeMap<String, IgnoredAny> = parse(text, "this JSON is cut off or damaged; export it again")?;
    let (found, note) = if keys.contains_key("items") {
        let list: RecordedApps = parse(text, "export it with `sparkyard apps --state all -o json`")?;
        let note = "Each job asks for the most executors that it had, and ends when it has used as many core-seconds as it did.".to_owned();
        (list.items.into_iter().map(|app| app.job(timing)).collect::<Vec<_>>(), note)
    } else if keys.contains_key("apps") {
        let reply: YarnReply = parse(text, "save the reply of /ws/v1/cluster/apps as it is")?;
        let note = format!(
            "YARN reports only totals, so each job has its average cores and memory: a driver of cpu 1, memory 2Gi, and the fewest executors of at most {largest}. GPUs are not read."
        );
        let apps = reply.apps.and_then(|apps| apps.app).unwrap_or_default();
        (apps.into_iter().map(|app| app.job(largest)).collect(), note)
    } else if keys.contains_key("jobs") {
        return Ok(None);
    } else {
        bail!(
            "this JSON has no `items` as Sparkyard writes, no `apps` as YARN does, and no `jobs`; export it again"
        );
    };
    gather(found, note).map(Some)
}

fn parse<T: DeserializeOwned>(text: &str, remedy: &str) -> anyhow::Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let cause: String = cause.chars().take(200).collect();
        anyhow!("line {}, column {}: {cause}; {remedy}", error.line(), error.column())
    })
}

/// A job whose `at` is still in milliseconds since 1970, and whether it had ended.
type TraceJob = Option<(WorkloadJob, bool)>;

fn gather(found: Vec<TraceJob>, note: String) -> anyhow::Result<Workload> {
    let (all, unfinished) = (found.len(), found.iter().flatten().filter(|(_, has_ended)| !has_ended).count());
    let mut jobs: Vec<_> = found.into_iter().flatten().map(|(job, _)| job).collect();
    // Both lists have the newest first, and Kubernetes' stamps have whole seconds.
    jobs.reverse();
    jobs.sort_by_key(|job| job.at);
    let Some(first) = jobs.first().map(|job| job.at) else {
        bail!(
            "none of its {all} applications has run; export the ended ones too, as a user who may see their usage"
        );
    };
    for job in &mut jobs {
        job.at = job.at.saturating_sub(first) / 1000;
        ensure!(
            job.executors <= MAX_EXECUTORS && job.work / i64::from(job.executors.max(1)) <= MAX_SECONDS,
            "application {} has more than {MAX_EXECUTORS} executors or runs for over 10 years; remove it",
            quoted(&job.name)
        );
        ensure!(
            job.at <= MAX_SECONDS,
            "application {} comes over 10 years after the first; remove the one whose time is wrong",
            quoted(&job.name)
        );
    }
    let mut notes = vec![note];
    if all > jobs.len() {
        notes.push(format!("Left out, as they never ran: {} of {all} applications.", all - jobs.len()));
    }
    if unfinished > 0 {
        notes.push(format!(
            "Still running, and cut to their work so far: {unfinished} of {all} applications."
        ));
    }
    Ok(Workload { jobs, notes, ..Workload::default() })
}

fn submitter(user: Name, namespace: Name, app: &Name, queue: Name) -> Arc<Submitter> {
    Arc::new(Submitter {
        user,
        groups: Vec::new(),
        namespace,
        app: app.clone(),
        queue: Some(queue),
        is_recorded: true,
    })
}

#[derive(Deserialize)]
struct RecordedApps {
    items: Vec<Recorded>,
}

/// The fields of [`crate::report::AppView`] that say what a job was.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    namespace: Name,
    name: Name,
    user: Name,
    queue: Name,
    state: String,
    submitted: i64,
    run_seconds: u32,
    core_seconds: i64,
    memory_mib_seconds: i64,
    partition: Option<Name>,
    priority: Option<i32>,
    driver_size: Option<Resources>,
    executor_size: Option<Resources>,
    peak_executors: u32,
}

impl Recorded {
    fn job(self, timing: Timing) -> TraceJob {
        let sized =
            |size: Option<Resources>| size.filter(|size| size.cpu() > 0 || size.memory() > 0).map(pod);
        let (driver, executor) = (sized(self.driver_size), sized(self.executor_size));
        let (executors, run) =
            (executor.as_ref().map_or(0, |_| self.peak_executors), f64::from(self.run_seconds));
        if executors == 0 && (driver.is_none() || self.run_seconds == 0) {
            return None;
        }
        let executor = executor.unwrap_or_default();
        let (core_seconds, memory_mib_seconds) = (self.core_seconds, self.memory_mib_seconds);
        let spent = Spent { core_seconds, memory_mib_seconds, ..Spent::default() };
        let had_room = match executors {
            0 => run,
            _ => executor_seconds(spent, run, &driver.clone().unwrap_or_default(), &executor),
        };
        // The recorded time includes the start of each pod, which the simulation adds again.
        let work = had_room - timing.pod_start as f64 * f64::from(executors.max(1));
        let job = WorkloadJob {
            submitter: submitter(self.user, self.namespace, &self.name, self.queue),
            name: self.name,
            at: self.submitted,
            partition: self.partition,
            priority: self.priority,
            min_executors: (executors == 0).then_some(MinExecutors::Count(0)),
            driver,
            executor,
            executors,
            work: (work.round() as i64).max(1),
            yarn_wait: None,
        };
        Some((job, has_ended(&self.state)))
    }
}

fn has_ended(state: &str) -> bool {
    state.parse().is_ok_and(AppState::has_ended)
}

/// With no applications, Hadoop 2 writes `null` and Hadoop 3 `{}`.
#[derive(Deserialize)]
struct YarnReply {
    apps: Option<YarnApps>,
}

#[derive(Deserialize)]
struct YarnApps {
    app: Option<Vec<YarnApp>>,
}

/// The fields of Hadoop's `AppInfo`. Times and usage are 0 for a reader whom the ACLs keep out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct YarnApp {
    user: Name,
    name: Name,
    queue: Name,
    state: String,
    /// When it was submitted.
    started_time: i64,
    /// When its ApplicationMaster was launched; older releases lack it.
    launch_time: Option<i64>,
    /// From `started_time` to its end, or to now.
    elapsed_time: i64,
    /// These two include the ApplicationMaster.
    vcore_seconds: i64,
    memory_seconds: i64,
    priority: Option<i32>,
    unmanaged_application: Option<bool>,
    app_node_label_expression: Option<Name>,
}

impl YarnApp {
    fn job(self, largest: &Resources) -> TraceJob {
        if self.started_time <= 0 || self.vcore_seconds <= 0 || self.memory_seconds <= 0 {
            return None;
        }
        let waited = self.launch_time.map_or(0, |launched| launched.saturating_sub(self.started_time).max(0));
        let run = (self.elapsed_time.saturating_sub(waited) as f64 / 1000.0).round().max(1.0);
        let average = [self.vcore_seconds as f64 * 1000.0 / run, self.memory_seconds as f64 / run];
        let has_driver = self.unmanaged_application != Some(true);
        let driver =
            [0, 1].map(|index| if has_driver { YARN_DRIVER[index].min(average[index]) } else { 0.0 });
        let rest = [0, 1].map(|index| average[index] - driver[index]);
        // Less than half a core beside the driver is only the rounding of YARN's sums.
        let is_alone = has_driver && rest[0] < 500.0;
        let fewest = (rest[0] / largest.cpu() as f64).max(rest[1] * MIB as f64 / largest.memory() as f64);
        let executors = if is_alone { 0 } else { (fewest.ceil() as u32).max(1) };
        let size = |[cpu, memory]: [f64; 2]| {
            let whole = |amount: f64| amount.clamp(1.0, 1e12).round() as Amount;
            pod([(CPU, whole(cpu)), (MEMORY, whole(memory) * MIB)].into_iter().collect())
        };
        let job = WorkloadJob {
            submitter: submitter(self.user, "default".into(), &self.name, self.queue),
            name: self.name,
            at: self.started_time,
            // YARN writes `<Not set>` and `<DEFAULT_PARTITION>`.
            partition: self
                .app_node_label_expression
                .filter(|label| !label.is_empty() && !label.starts_with('<')),
            priority: self.priority.filter(|priority| *priority >= 0),
            min_executors: is_alone.then_some(MinExecutors::Count(0)),
            driver: has_driver.then(|| size(if is_alone { average } else { driver })),
            executor: size(rest.map(|amount| amount / f64::from(executors.max(1)))),
            executors,
            work: (run * f64::from(executors.max(1))) as i64,
            yarn_wait: self.launch_time.filter(|launched| *launched > 0).map(|_| waited / 1000),
        };
        Some((job, has_ended(&self.state)))
    }
}
