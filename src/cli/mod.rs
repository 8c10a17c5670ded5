//! The command line. Results go to stdout and all else to stderr; the exit code is 0, 1 for a
//! refusal or failure, and 2 for wrong usage.

mod check;
mod confirmation;
mod dashboard;
mod diff;
mod doctor;
mod files;
mod find;
mod flags;
mod import;
mod install;
mod job_pod;
mod kubeconfig;
mod lists;
mod logs;
mod messages;
mod operators;
mod orders;
mod release;
mod screen;
mod serve;
mod session;
mod simulate;
mod stored_policy;
mod submit;
mod tables;
mod top;
mod ui;
mod usage;
mod why;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::kubeconfig::block_on;
use self::screen::{print, program};
use crate::allocator::Order;
use crate::policy::Policy;

/// YARN-style capacity queues for Spark on Kubernetes
#[derive(Parser)]
#[command(name = "sparkyard", version)]
struct Cli {
    #[command(flatten)]
    connection: kubeconfig::Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run spark-submit with YARN's --queue, say why the job waits, and fail if it fails
    Submit(submit::Args),
    /// Say what holds a job, or how it ended
    Why(why::Args),
    /// Print the log of a job's driver, or of one of its executors
    Logs(logs::Args),
    /// Serve a running job's Spark UI on this machine
    Ui(ui::Args),
    /// List applications
    Apps(lists::AppsArgs),
    /// List queues, with their guarantees and use
    Queues(lists::QueuesArgs),
    /// List nodes, with their use and held room
    Nodes(lists::ListFlags),
    /// Watch the busy queues and the largest applications
    Top(top::Args),
    /// List what each queue and user has used, by month
    Usage(usage::UsageArgs),
    /// Open the dashboard in a browser, as the kubeconfig's user
    Dashboard(dashboard::Args),
    /// End applications
    Kill(orders::KillArgs),
    /// Move a running or waiting application to another queue
    Move(orders::MoveArgs),
    /// Change an application's priority
    Priority(orders::PriorityArgs),
    /// Run the admission webhook, the allocator and the scheduler extender
    Serve(Box<serve::Args>),
    /// Check an install and its namespaces, and name a remedy for each fault
    Doctor(doctor::Args),
    /// Switch Sparkyard off and let every waiting pod through, in an emergency or to uninstall
    Release(release::Args),
    /// Play a workload under one or two policies, with no cluster
    Simulate(simulate::Args),
    /// Work with policy files
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run one of the benchmarks of `cargo xtask bench`
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    Bench(crate::bench::Args),
    /// Play seeds of the simulation of faults, for `cargo xtask faults`
    #[cfg(feature = "bench")]
    #[command(hide = true)]
    Faults { first: u64, count: u64 },
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Check a policy, or a ConfigMap manifest that holds one, and print its queues
    Check(check::Args),
    /// Show what a policy would do to the cluster's queues and jobs, compared with the one in force
    Diff(diff::Args),
    /// Show the same and put the policy in force; it asks first if jobs are affected
    Apply(diff::ApplyArgs),
    /// Print the policy for YARN's capacity-scheduler.xml or fair-scheduler.xml, and list what it leaves out
    Import(import::Args),
    /// Print the policy's JSON Schema, for editors
    Schema,
}

fn parse(arguments: &[OsString]) -> Cli {
    let matches = Cli::command().bin_name(program()).get_matches_from(arguments);
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match &cli.command {
        Command::Submit(args) => args.with_own_options_first(arguments).map_or(cli, |sorted| parse(&sorted)),
        _ => cli,
    }
}

pub fn run() -> ExitCode {
    let Cli { connection, command } = parse(&std::env::args_os().collect::<Vec<_>>());
    crate::tls::install_provider();
    let order = |names: &[String], order, common| block_on(orders::run(names, order, &common, &connection));
    let result = match command {
        Command::Submit(args) => return block_on(submit::run(&args, &connection)).unwrap_or_else(fail),
        Command::Why(args) => block_on(why::run(&args, &connection)),
        Command::Logs(args) => block_on(logs::run(&args, &connection)),
        Command::Ui(args) => block_on(ui::run(&args, &connection)),
        Command::Apps(args) => block_on(lists::apps(&args, &connection)),
        Command::Queues(args) => block_on(lists::queues(&args, &connection)),
        Command::Nodes(args) => block_on(lists::nodes(&args, &connection)),
        Command::Top(args) => block_on(top::run(&args, &connection)),
        Command::Usage(args) => block_on(usage::run(&args, &connection)),
        Command::Dashboard(args) => block_on(dashboard::run(&args, &connection)),
        Command::Doctor(args) => block_on(doctor::run(&args, &connection)),
        Command::Kill(args) => order(&args.names, Order::Kill, args.common),
        Command::Move(args) => order(&[args.name], Order::Move { queue: args.queue.into() }, args.common),
        Command::Priority(args) => {
            order(&[args.name], Order::Priority { priority: args.priority }, args.common)
        }
        Command::Completions { shell } => completions(shell),
        #[cfg(feature = "bench")]
        Command::Bench(args) => crate::bench::run(&args).and_then(|report| print(&format!("{report}\n"))),
        #[cfg(feature = "bench")]
        Command::Faults { first, count } => {
            let (report, has_passed) = crate::fault_simulation::report(first..first.saturating_add(count));
            print(&report).and_then(|()| has_passed.then_some(()).ok_or(anyhow::anyhow!("a rule was broken")))
        }
        Command::Release(args) => block_on(release::run(args, &connection)),
        Command::Serve(args) => block_on(serve::run(*args, &connection)),
        Command::Simulate(args) => simulate::run(&args),
        Command::Policy(PolicyCommand::Check(args)) => check::run(&args, &connection),
        Command::Policy(PolicyCommand::Diff(args)) => block_on(diff::diff(&args, &connection)),
        Command::Policy(PolicyCommand::Apply(args)) => block_on(diff::apply(&args, &connection)),
        Command::Policy(PolicyCommand::Import(args)) => import::run(&args),
        Command::Policy(PolicyCommand::Schema) => print(&format!("{:#}\n", Policy::schema().as_value())),
    };
    result.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {}", screen::plain_lines(&format!("{error:#}")));
    ExitCode::FAILURE
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "sparkyard", &mut script);
    print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// clap finds two flags or groups of one name only when a command is run.
    #[test]
    fn no_two_flags_of_a_command_clash() {
        Cli::command().debug_assert();
    }
}
