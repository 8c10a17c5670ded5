//! The command line. Results go to stdout and all else to stderr; the exit code is 0, 1 for a
//! refusal or failure, and 2 for wrong usage.

mod check;
mod files;
mod import;
mod kubeconfig;
mod release;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Run the admission webhook, the allocator and the scheduler extender
    Serve(Box<serve::Args>),
    /// Switch Sparkyard off and let every waiting pod through, in an emergency or to uninstall
    Release(release::Args),
    /// Work with policy files
    #[command(subcommand)]
    Policy(PolicyCommand),
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Check a policy, or a ConfigMap manifest that holds one, and print its queues
    Check(check::Args),
    /// Print the policy for YARN's capacity-scheduler.xml, and list what it leaves out
    Import(import::Args),
    /// Print the policy's JSON Schema, for editors
    Schema,
}

pub fn run() -> ExitCode {
    let Cli { connection, command } = Cli::parse();
    crate::tls::install_provider();
    let result = match command {
        Command::Release(args) => block_on(release::run(args, &connection)),
        Command::Serve(args) => block_on(serve::run(*args, &connection)),
        Command::Policy(PolicyCommand::Check(args)) => check::run(&args, &connection),
        Command::Policy(PolicyCommand::Import(args)) => import::run(&args),
        Command::Policy(PolicyCommand::Schema) => print(&format!("{:#}\n", Policy::schema().as_value())),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(task)
}

/// Writes a result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
