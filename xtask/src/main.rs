//! `cargo xtask`: the demo, the tests and the local cluster.

mod bench;
mod conformance;
mod demo;
mod endurance;
mod replay;
mod swim;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use xtask::autoscaler;
use xtask::cluster::{Cluster, Options, down};
use xtask::{manifests, output, tools};

#[derive(Parser)]
#[command(
    name = "cargo xtask",
    bin_name = "cargo xtask",
    about = "Sparkyard's demo, tests and local cluster"
)]
enum Task {
    /// Watch three teams share a local cluster
    Demo {
        /// Leave the cluster running afterwards
        #[arg(long)]
        keep: bool,
    },
    /// Run every test, after installing what they need
    Test {
        /// Passed on to the test programs, such as a part of a test's name
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Break a two-replica cluster again and again while jobs run, and check that no job is lost and the queues hold
    Chaos(endurance::Args),
    /// Run the autoscaling scenarios with a real autoscaler, built with its kwok provider
    #[group(required = true, multiple = false)]
    Autoscaler {
        /// Cluster Autoscaler's program
        program: Option<PathBuf>,
        /// A folder with Karpenter's program as `karpenter`, and its CRDs in `crds`
        #[arg(long, value_name = "D")]
        karpenter: Option<PathBuf>,
    },
    /// Play seeds of the simulation in which replicas suffer faults; a single seed shows every step
    Faults {
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds
        #[arg(long, default_value_t = 100_000)]
        count: u64,
    },
    /// Measure speed and memory beside their baselines, and print the table of docs/performance.md
    Bench(bench::Args),
    /// Play one workload on a local cluster and in the simulator, and compare the waits
    Replay(replay::Args),
    /// Print a workload for `sparkyard simulate` that is built on one of SWIM's traces
    Swim {
        /// Such as FB-2009_samples_24_times_1hr_0.tsv
        trace: PathBuf,
    },
    /// Render manifests/install.yaml from the chart
    Manifests,
    /// Make the image, the chart, the plain install and the command line of a release, in target/dist
    Dist(xtask::dist::Args),
    /// Compare the allocator with Hadoop's CapacityScheduler
    Conformance(conformance::Args),
    /// Install a release on a real kubelet, upgrade to it, and run real Spark jobs (needs root)
    E2e(xtask::e2e::Args),
    /// Start, restart or stop a local cluster
    #[command(subcommand)]
    Cluster(ClusterTask),
    /// Install conda-forge packages into the cache, and print their bin folder
    #[command(hide = true)]
    Install { name: String, packages: Vec<String> },
    /// Play the kubelets of a local cluster
    #[command(hide = true)]
    Kubelet(Folder),
}

#[derive(clap::Args)]
struct Folder {
    /// The cluster's folder
    #[arg(long, value_name = "D")]
    dir: PathBuf,
}

#[derive(Subcommand)]
enum ClusterTask {
    /// Start a cluster and leave it running
    Up {
        #[command(flatten)]
        folder: Folder,
        /// A policy, or a ConfigMap manifest that holds one [default: one queue]
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// How many simulated nodes
        #[arg(long, value_name = "N", default_value_t = Options::default().nodes)]
        nodes: u32,
        /// The CPU of each node
        #[arg(long, value_name = "CORES", default_value_t = Options::default().node_cpu)]
        node_cpu: String,
        /// The memory of each node
        #[arg(long, value_name = "SIZE", default_value_t = Options::default().node_memory)]
        node_memory: String,
        /// The schedulers' limit on requests per second
        #[arg(long, value_name = "Q", default_value_t = Options::default().scheduler_qps)]
        scheduler_qps: u32,
    },
    /// Kill Sparkyard with SIGKILL, start it again, and wait until it is ready
    Restart {
        #[arg(value_parser = ["sparkyard"])]
        component: String,
        #[command(flatten)]
        folder: Folder,
    },
    /// Stop a cluster; its logs stay
    Down(Folder),
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo { keep } => demo::run(keep)?,
        Task::Chaos(args) => endurance::run(&args)?,
        Task::Bench(args) => bench::run(&args)?,
        Task::Replay(args) => replay::run(&args)?,
        Task::Swim { trace } => print!("{}", swim::workload(&trace)?),
        Task::Manifests => std::fs::write(manifests::plain_path(), manifests::plain()?)?,
        Task::Dist(args) => drop(xtask::dist::run(args)?),
        Task::Conformance(args) => conformance::run(&args)?,
        Task::Test { arguments } => test(&arguments)?,
        Task::Autoscaler { program, karpenter } => {
            tools::kubernetes()?;
            let mut command = tools::cargo();
            for (name, path) in
                [(autoscaler::CLUSTER_AUTOSCALER, program), (autoscaler::KARPENTER, karpenter)]
            {
                path.map(std::fs::canonicalize)
                    .transpose()?
                    .into_iter()
                    .for_each(|path| _ = command.env(name, path));
            }
            xtask::run(command.args([
                "test",
                "--locked",
                "--test",
                "cluster",
                "cloud::",
                "--",
                "--nocapture",
            ]))?;
        }
        Task::Faults { seed, count } => {
            let mut command =
                std::process::Command::new(tools::release_build_with(&["--features", "bench"])?);
            let status = command.args(["faults", &seed.to_string(), &count.to_string()]).status()?;
            anyhow::ensure!(status.success(), "replay a seed that failed with --seed N --count 1");
        }
        Task::E2e(args) => xtask::e2e::run(args)?,
        Task::Install { name, packages } => println!(
            "{}",
            tools::conda(&name, &packages.iter().map(String::as_str).collect::<Vec<_>>())?.display()
        ),
        Task::Kubelet(Folder { dir }) => xtask::kubelet::run(&Cluster::open(&dir)?.api),
        Task::Cluster(ClusterTask::Restart { folder, .. }) => {
            Cluster::open(&folder.dir)?.restart_sparkyard()?
        }
        Task::Cluster(ClusterTask::Down(Folder { dir })) => down(&dir)?,
        Task::Cluster(ClusterTask::Up { folder, policy, nodes, node_cpu, node_memory, scheduler_qps }) => {
            let binary = std::env::var_os("SPARKYARD_BINARY")
                .map_or_else(tools::release_build, |path| Ok(path.into()))?;
            let policy = policy.map(|file| read_policy(&binary, &file)).transpose()?;
            let cluster = start(
                &folder.dir,
                &binary,
                &Options { policy, nodes, node_cpu, node_memory, scheduler_qps, ..Options::default() },
            )?;
            eprintln!(
                "Ready. Kubeconfig: {}  Sparkyard: {}",
                cluster.dir.join("kubeconfig").display(),
                cluster.web.url
            );
        }
    }
    Ok(())
}

fn read_policy(sparkyard: &Path, file: &Path) -> Result<String> {
    output(Command::new(sparkyard).args(["policy", "check"]).arg(file))?;
    std::fs::read_to_string(file)
        .with_context(|| format!("cannot read {} as UTF-8, which a ConfigMap needs", file.display()))
}

/// Brings a cluster up, with a process that plays its kubelets.
fn start(dir: &Path, binary: &Path, options: &Options) -> Result<Cluster> {
    let cluster = Cluster::up(dir, binary, options)?;
    cluster.spawn("kubelet", &std::env::current_exe()?, vec!["kubelet".to_owned(), "--dir=.".to_owned()])?;
    Ok(cluster)
}

fn test(arguments: &[String]) -> Result<()> {
    tools::kubernetes()?;
    tools::java()?;
    tools::SPARK_VERSIONS.into_iter().try_for_each(|version| tools::spark(version).map(drop))?;
    // A cluster test waits for a third of its time.
    let threads = std::thread::available_parallelism()?.get() * 3 / 2;
    let status = tools::cargo()
        .env("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").unwrap_or(threads.to_string()))
        // With these, Kubernetes' servers start with a quarter less CPU time.
        .envs([("GOGC", "400"), ("GOMAXPROCS", "1")])
        .args(["test", "--workspace", "--locked", "--no-fail-fast", "--"])
        .args(arguments)
        .status()?;
    ensure!(status.success(), "tests failed");
    Ok(())
}
