//! `cargo xtask replay`: plays one workload in real time on a local cluster and in the simulator, and
//! compares the waits.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::cluster::{Cluster, Options, down};
use xtask::{spark, tools};

const POLICY: &str = "version: 1\nimages: {default: r.io/spark:4}\npreemption: {after: 5s}\n\
    queues: [{name: a, capacity: 50%}, {name: b, capacity: 50%}]";
const JOBS: usize = 20;
const NODES: u32 = 3;
/// The stand-in for Spark loses no work.
const SIMULATE: &str = "simulate policy.yaml -w workload.json --task-time 0s --jobs --no-report -o json";
/// The share of the cluster's mean wait by which the simulator's may differ.
const TOLERANCE: f64 = 0.2;

#[derive(clap::Args)]
pub struct Args {
    /// Decides the jobs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The sparkyard to run [default: a new release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

struct Job {
    name: String,
    queue: &'static str,
    at: u64,
    runs: u32,
    executors: u32,
}

/// More than the nodes can take. Queue `a` has them alone at first, so `b` has to preempt.
fn workload(seed: u64) -> Vec<Job> {
    let (mut dice, mut at) = (fastrand::Rng::with_seed(seed), 0);
    let job = |number| {
        at += dice.u64(2..=6);
        let queue = if number < 4 || dice.bool() { "a" } else { "b" };
        Job { name: format!("job-{number}"), queue, at, runs: dice.u32(15..=35), executors: dice.u32(1..=4) }
    };
    (0..JOBS).map(job).collect()
}

pub fn run(Args { seed, binary }: &Args) -> Result<()> {
    let binary = binary.as_ref().map_or_else(tools::release_build, |path| Ok(path.canonicalize()?))?;
    let (jobs, dir) = (workload(*seed), tempfile::Builder::new().prefix("sparkyard-replay-").tempdir()?);
    let on_signal = dir.path().to_owned();
    ctrlc::set_handler(move || std::process::exit(i32::from(down(&on_signal).is_err()) + 1))?;
    let options = Options { policy: Some(POLICY.to_owned()), nodes: NODES, ..Options::default() };
    let real = crate::start(dir.path(), &binary, &options).and_then(|cluster| on_cluster(&cluster, &jobs));
    down(dir.path())?;
    let (real, pod_start) = real?;
    let simulated = in_simulator(&binary, dir.path(), &jobs, pod_start)?;

    println!(
        "| Job | Queue | At | Runs | Executors | Wait on the cluster | Wait in the simulator |\n|---|---|---|---|---|---|---|"
    );
    for (job, (real, simulated)) in jobs.iter().zip(real.iter().zip(&simulated)) {
        let Job { name, queue, at, runs, executors } = job;
        println!("| {name} | {queue} | {at} | {runs} | {executors} | {real:.1} | {simulated} |");
    }
    let mut errors: Vec<_> =
        real.iter().zip(&simulated).map(|(real, simulated)| (real - simulated).abs()).collect();
    errors.sort_by(f64::total_cmp);
    let [real, simulated] = [real, simulated].map(|waits| waits.iter().sum::<f64>() / JOBS as f64);
    println!("A pod took {pod_start:.1} s to start, which the simulator was told in whole seconds.");
    println!("The mean wait is {real:.1} s on the cluster, and {simulated:.1} s in the simulator.");
    println!(
        "A job's two waits differ by {:.1} s in the median, and by {:.1} s at most.",
        errors[JOBS / 2],
        errors[JOBS - 1]
    );
    ensure!(
        (real - simulated).abs() <= TOLERANCE * real,
        "the mean waits differ by more than {}%",
        TOLERANCE * 100.0
    );
    Ok(())
}

/// Each job's seconds from its submission to its grant, and the seconds that a pod took to start.
fn on_cluster(cluster: &Cluster, jobs: &[Job]) -> Result<(Vec<f64>, f64)> {
    spark::create_namespace(&cluster.api)?;
    let (start, mut drivers, mut submitted) = (Instant::now(), spark::Jobs::new(&cluster.api), Vec::new());
    while submitted.len() < jobs.len() || drivers.unfinished() > 0 {
        ensure!(start.elapsed() < Duration::from_mins(10), "{} jobs hang", drivers.unfinished());
        if let Some(job) = jobs.get(submitted.len()).filter(|job| job.at <= start.elapsed().as_secs()) {
            // A pod's own stamp has only whole seconds.
            submitted.push(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64());
            drivers.submit(
                job.queue,
                &job.name,
                job.queue,
                job.executors as usize,
                (job.runs * job.executors).into(),
            )?;
        }
        drivers.step()?;
        std::thread::sleep(Duration::from_millis(100));
    }
    let apps = cluster.web.list("/api/v1/apps")?;
    let wait = |(job, submitted): (&Job, f64)| {
        let granted = apps.iter().find(|app| app["id"] == job.name).and_then(|app| app["granted"].as_f64());
        Ok((granted.with_context(|| format!("{} is not listed as granted", job.name))? / 1000.0 - submitted)
            .max(0.0))
    };
    // The first job has the cluster to itself, so all that it takes beyond its work is the start of two pods.
    let first = apps.iter().find(|app| app["id"] == jobs[0].name);
    let took = first.and_then(|app| Some(app["ended"].as_f64()? - app["granted"].as_f64()?));
    let pod_start =
        (took.context("the first job is not listed as ended")? / 1000.0 - f64::from(jobs[0].runs)) / 2.0;
    Ok((jobs.iter().zip(submitted).map(wait).collect::<Result<_>>()?, pod_start.max(0.0)))
}

fn in_simulator(binary: &Path, dir: &Path, jobs: &[Job], pod_start: f64) -> Result<Vec<f64>> {
    let entry = |Job { name, queue, at, runs, executors }: &Job| json!({"name": name, "queue": queue, "user": queue, "at": format!("{at}s"), "runs": format!("{runs}s"), "executors": executors});
    let Options { node_cpu, node_memory, .. } = Options::default();
    let nodes = [json!({"count": NODES, "size": {"cpu": node_cpu, "memory": node_memory}})];
    let workload = json!({"version": 1, "nodes": nodes, "jobs": Vec::from_iter(jobs.iter().map(entry))});
    std::fs::write(dir.join("policy.yaml"), POLICY)?;
    std::fs::write(dir.join("workload.json"), workload.to_string())?;
    let figures: Value = serde_json::from_str(&xtask::output(
        Command::new(binary)
            .current_dir(dir)
            .args(SIMULATE.split(' '))
            .arg(format!("--pod-start={pod_start:.0}s")),
    )?)?;
    let wait = |index: usize| {
        let job = &figures["runs"][0]["jobs"][index];
        Some(job["started"].as_f64()? - job["submitted"].as_f64()?)
    };
    (0..jobs.len()).map(wait).collect::<Option<_>>().context("a job did not start in the simulator")
}
