//! `sparkyard simulate`: plays a workload under one or two policies, with no cluster.

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::files;
use super::screen::Output;
use crate::policy::text::{quoted, some_of};
use crate::policy::{Policy, named_amount};
use crate::resources::Resources;
use crate::simulate::{self, Comparison, EXAMPLE_POLICIES, EXAMPLE_WORKLOAD, Figures, NodeGroup, Workload};

#[derive(clap::Args)]
pub struct Args {
    /// One policy, or two to compare; with no files at all, a built-in example runs
    #[arg(value_name = "POLICY", num_args = 0..=2, requires = "workload")]
    policies: Vec<PathBuf>,
    /// A hand-written workload, `sparkyard apps --state all -o json`, or YARN's /ws/v1/cluster/apps; - reads standard input
    #[arg(short, long, value_name = "FILE", requires = "policies")]
    workload: Option<PathBuf>,
    /// The cluster, as in count=20,cpu=16,memory=64Gi, in place of the workload's; repeat it, as gpu:count=4,... for a partition
    #[arg(long, value_name = "[PARTITION:]AMOUNTS", value_parser = NodeGroup::parse)]
    nodes: Vec<NodeGroup>,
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
                .map(|path| Ok((path.display().to_string(), files::read_policy(path)?.0)));
            let policies = policies.collect::<anyhow::Result<Vec<_>>>()?;
            (path.display().to_string(), files::read_up_to(path, simulate::MAX_BYTES)?, policies)
        }
        None => {
            eprintln!(
                "This is the built-in example: queues capped at their guarantees, then free to borrow. See --help for your own."
            );
            let policies =
                EXAMPLE_POLICIES.iter().map(|(name, text)| Ok(((*name).to_owned(), Policy::parse(text)?)));
            ("example".to_owned(), EXAMPLE_WORKLOAD.to_owned(), policies.collect::<anyhow::Result<_>>()?)
        }
    };
    let mut workload = Workload::read(&text, &args.yarn_executor).with_context(|| name.clone())?;
    drop(text);
    if !args.nodes.is_empty() {
        workload.nodes.clone_from(&args.nodes);
    }
    check_cluster(&workload, &policies)?;
    let mut comparison = Comparison::new(&name, &workload, play(policies, &workload)?);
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
    Ok(())
}

/// Nodes of a partition that only one policy has are default ones under the other, as in a real cluster.
fn check_cluster(workload: &Workload, policies: &[(String, Policy)]) -> anyhow::Result<()> {
    let partitions = || policies.iter().flat_map(|(_, policy)| &policy.partitions);
    ensure!(
        !workload.nodes.is_empty()
            || policies.iter().all(|(_, policy)| policy.partitions[0].scales_to.is_some()),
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
fn play(policies: Vec<(String, Policy)>, workload: &Workload) -> anyhow::Result<Vec<Figures>> {
    let bar = &ProgressBar::new((policies.len() * workload.jobs.len()) as u64)
        .with_style(ProgressStyle::with_template("Simulating {wide_bar} {percent}% of the jobs, {elapsed}")?)
        .with_finish(ProgressFinish::AndClear);
    std::thread::scope(|scope| {
        let start = |(name, policy): (String, Policy)| {
            scope.spawn(move || simulate::play(&name, policy, workload, &|jobs| bar.inc(jobs)))
        };
        let threads: Vec<_> = policies.into_iter().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("the simulation failed"))?)
            .collect()
    })
}
