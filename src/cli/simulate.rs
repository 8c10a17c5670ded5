//! `sparkyard simulate`: plays a workload under one or two policies, with no cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::files;
use super::flags::at_least;
use super::screen::Output;
use crate::policy::text::{quoted, some_of};
use crate::policy::{Policy, named_amount};
use crate::resources::Resources;
use crate::simulate::{
    self, Comparison, EXAMPLE_POLICIES, EXAMPLE_WORKLOAD, Figures, NamedPolicy, NodeGroup, Timing, Workload,
};

#[derive(clap::Args)]
pub struct Args {
    /// One policy, or two to compare; with no files at all, a built-in example runs
    #[arg(value_name = "POLICY", num_args = 0..=2, requires = "workload")]
    policies: Vec<PathBuf>,
    /// A hand-written workload, `sparkyard apps --state all -o json`, or YARN's /ws/v1/cluster/apps; - reads standard input
    #[arg(short, long, value_name = "FILE", requires = "policies")]
    workload: Option<PathBuf>,
    /// Nodes, as in count=20,cpu=16,memory=64Gi, in place of the workload's in that partition; repeat it, as gpu:count=4,... for another; count=auto finds the fewest
    #[arg(long, value_name = "[PARTITION:]AMOUNTS", value_parser = NodeGroup::parse)]
    nodes: Vec<NodeGroup>,
    /// With count=auto, the limit for the 95th percentile of delay [default: the waits in a trace from YARN]
    #[arg(long, value_name = "TIME", value_parser = at_least::<0>)]
    max_delay: Option<Duration>,
    /// How long a pod takes from its grant until it works [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = at_least::<0>)]
    pod_start: Option<Duration>,
    /// How long an autoscaled node takes to come [default: 90s]
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>)]
    node_start: Option<Duration>,
    /// How long a task takes; a preempted executor loses the one that it has begun [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = at_least::<0>)]
    task_time: Option<Duration>,
    /// The largest executor to assume in a trace from YARN, which reports only totals
    #[arg(long, value_name = "AMOUNTS", value_parser = parse_executor, default_value = "cpu=4,memory=16Gi")]
    yarn_executor: Resources,
    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "sparkyard-simulation.html")]
    report: PathBuf,
    /// Write no HTML report
    #[arg(long, conflicts_with = "report")]
    no_report: bool,
    /// Also list what became of each job
    #[arg(long)]
    jobs: bool,
    /// Also measure how well the expected starts would match the starts
    #[arg(long)]
    check_forecast: bool,
    /// Print the example's workload, to start your own from
    #[arg(long, exclusive = true)]
    print_example: bool,
    #[command(flatten)]
    output: Output,
}

fn parse_executor(text: &str) -> Result<Resources, String> {
    const REMEDY: &str = "write it as cpu=4,memory=16Gi";
    let read = |pair: &str| {
        pair.split_once('=')
            .ok_or(REMEDY.to_owned())
            .and_then(|(name, amount)| named_amount(name.trim(), amount))
    };
    let size: Resources = text.split(',').map(read).collect::<Result<_, _>>()?;
    if size.cpu() > 0 && size.memory() > 0 && size.iter().count() == 2 {
        Ok(size)
    } else {
        Err(REMEDY.to_owned())
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if args.print_example {
        return super::screen::print(EXAMPLE_WORKLOAD);
    }
    let inputs = || args.policies.iter().chain(&args.workload);
    ensure!(
        inputs().filter(|path| *path == "-").count() <= 1,
        "only one file can come from standard input; name the others"
    );
    let report = args.report.canonicalize().ok();
    ensure!(
        args.no_report || report.is_none() || inputs().all(|path| path.canonicalize().ok() != report),
        "the report would overwrite {}, which is an input; give --report another file",
        args.report.display()
    );
    let (name, text, policies) = match &args.workload {
        Some(path) => {
            let policies = args
                .policies
                .iter()
                .map(|path| Ok(NamedPolicy::new(&path.display().to_string(), files::read_policy(path)?.0)));
            let policies = policies.collect::<anyhow::Result<Vec<_>>>()?;
            (path.display().to_string(), files::read_up_to(path, simulate::MAX_BYTES)?, policies)
        }
        None => {
            eprintln!(
                "This is the built-in example: queues capped at their guarantees, then free to borrow. See --help for your own."
            );
            let policies =
                EXAMPLE_POLICIES.iter().map(|(name, text)| Ok(NamedPolicy::new(name, Policy::parse(text)?)));
            ("example".to_owned(), EXAMPLE_WORKLOAD.to_owned(), policies.collect::<anyhow::Result<_>>()?)
        }
    };
    let timing = Timing {
        pod_start: args.pod_start.map_or(Timing::USUAL.pod_start, seconds),
        node_start: args.node_start.map_or(Timing::USUAL.node_start, seconds),
        task: args.task_time.map_or(Timing::USUAL.task, seconds),
    };
    let mut workload = Workload::read(&text, &args.yarn_executor, timing).with_context(|| name.clone())?;
    drop(text);
    workload.replace_nodes(&args.nodes);
    check_cluster(&workload, &policies)?;
    let goal = goal(args, &mut workload)?;
    let mut comparison =
        Comparison::new(&name, &workload, play(&policies, &workload, goal, args.check_forecast)?);
    if !args.jobs {
        comparison.runs.iter_mut().for_each(|run| run.jobs.clear());
    }
    args.output.print(&comparison, || comparison.text())?;
    if !args.no_report {
        std::fs::write(&args.report, comparison.html()?).with_context(|| {
            format!("cannot write {} (use --report or --no-report)", args.report.display())
        })?;
        eprintln!("The report with charts is in {}", args.report.display());
    }
    ensure!(
        goal.is_none() || comparison.nodes_needed.is_some(),
        "no count of nodes is enough; see above for the jobs that cannot finish, or else raise --max-delay or the queues' limits"
    );
    Ok(())
}

fn seconds(span: Duration) -> i64 {
    span.as_secs().cast_signed()
}

/// The group of nodes whose count is sought, and the limit for the delay.
fn goal(args: &Args, workload: &mut Workload) -> anyhow::Result<Option<(usize, i64)>> {
    let mut sought = workload.nodes.iter().enumerate().filter(|(_, group)| group.is_auto);
    let Some((index, group)) = sought.next() else {
        ensure!(
            args.max_delay.is_none(),
            "--max-delay needs --nodes count=auto,cpu=16,memory=64Gi with your own sizes"
        );
        return Ok(None);
    };
    ensure!(!args.check_forecast, "--check-forecast needs a number of nodes; write one in place of auto");
    ensure!(sought.next().is_none(), "only one --nodes can have count=auto; give the others a number");
    if let Some(limit) = args.max_delay {
        return Ok(Some((index, seconds(limit))));
    }
    let limit = simulate::yarns_delay(workload, &group.partition).context(
        "count=auto needs a limit, unless the workload is a trace from YARN with launchTime; add one, as in --max-delay 5m",
    )?;
    workload
        .notes
        .push("The limit for the delay is the 95th percentile of the waits that YARN gave.".to_owned());
    Ok(Some((index, limit)))
}

/// Nodes of a partition that only one policy has are default ones under the other, as in a real cluster.
fn check_cluster(workload: &Workload, policies: &[NamedPolicy]) -> anyhow::Result<()> {
    let partitions = || policies.iter().flat_map(|named| &named.policy.partitions);
    ensure!(
        workload.nodes.iter().any(|group| group.count > 0 || group.is_auto)
            || policies.iter().all(|named| named.policy.partitions[0].scales_to.is_some()),
        "the cluster has no nodes; add --nodes count=20,cpu=16,memory=64Gi with your own figures"
    );
    let known: std::collections::BTreeSet<_> = partitions().map(|partition| &partition.name).collect();
    if let Some(group) = workload.nodes.iter().find(|group| !known.contains(&group.partition)) {
        bail!(
            "nodes are in partition {}, which no policy has; use one of {}",
            quoted(&group.partition),
            some_of(known)
        );
    }
    workload.check_nodes()
}

/// Each policy has a thread. The bar shows only on a terminal.
fn play(
    policies: &[NamedPolicy],
    workload: &Workload,
    goal: Option<(usize, i64)>,
    checks_forecast: bool,
) -> anyhow::Result<Vec<Figures>> {
    // How many counts a search will play is not known beforehand.
    let template = match goal {
        Some(_) => "Simulating one count of nodes after another: {human_pos} jobs, {elapsed}",
        None => "Simulating {wide_bar} {percent}% of the jobs, {elapsed}",
    };
    let bar =
        &ProgressBar::new((policies.len() * workload.jobs.len() * (1 + usize::from(checks_forecast))) as u64)
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
    let progress = &|jobs| bar.inc(jobs);
    let play = &|policy: &NamedPolicy| {
        if let Some((group, limit)) = goal {
            return simulate::fewest_nodes(policy, workload, group, limit, progress);
        }
        let figures = simulate::play(policy, workload, &workload.nodes, progress)?;
        let forecast =
            checks_forecast.then(|| simulate::check_forecast(policy, workload, &figures, progress));
        Ok(Figures { forecast: forecast.transpose()?, ..figures })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = policies.iter().map(|policy| scope.spawn(move || play(policy))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("the simulation failed"))?)
            .collect()
    })
}
