//! `sparkyard submit`: runs the user's own spark-submit, and adds what a script written for YARN expects:
//! `--queue` and YARN's settings, waiting for the job, and its result as the exit code.

mod attempts;
mod command_line;
mod dry_run;
mod follow;
mod installation;
mod job;
mod launch;
mod listing;
mod obstacles;
mod private_file;
mod stderr_filter;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod yarn_settings;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, anyhow};
use clap::error::ErrorKind;

use self::command_line::CommandLine;
use self::installation::SparkInstallation;
use self::job::{Master, SparkSubmit};
use self::launch::Launch;
use super::kubeconfig::Connection;
use super::screen::{self, Output};
use super::session::Namespaces;
use crate::policy::text::quoted;

#[derive(clap::Args)]
pub struct Args {
    /// Show the queue, images, sizes and verdict, and create nothing
    #[arg(long)]
    dry_run: bool,
    /// The program to run [default: spark-submit on PATH, or in $SPARK_HOME/bin]
    #[arg(long, value_name = "FILE", env = "SPARKYARD_SPARK_SUBMIT")]
    spark_submit: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    scope: Namespaces,
    /// spark-submit's options, the application, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGUMENT")]
    arguments: Vec<OsString>,
}

impl Args {
    /// The command line with this command's options moved to the front, if any stands behind one of
    /// spark-submit's.
    pub fn with_own_options_first(&self, all: &[OsString]) -> Option<Vec<OsString>> {
        let CommandLine { own, written, application, .. } = CommandLine::parse(&self.arguments);
        let head = all.strip_suffix(&*self.arguments).filter(|_| !own.is_empty())?;
        let head = head.strip_suffix(&["--".into()]).unwrap_or(head);
        Some([head, &own, &written, &application].concat()).filter(|sorted| sorted != all)
    }
}

fn misuse(message: &str) -> ! {
    clap::Error::raw(ErrorKind::InvalidValue, screen::plain(message) + "\n").exit()
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<ExitCode> {
    let spark = SparkInstallation::find(args.spark_submit.as_deref())?;
    let variable = |name: &str| spark.variable(name);
    let mut job = SparkSubmit::new(CommandLine::parse(&args.arguments), spark.defaults.as_deref(), variable)?;
    let has = |options: &[&str]| options.iter().any(|option| job.line.get(option).is_some());
    let is_about_a_job = has(&["--kill", "--status"]);
    let submits =
        !job.line.application.is_empty() && !is_about_a_job && !has(&["--version", "--usage-error"]);
    let is_ours = !matches!(job.master(), Master::Other);
    let version = spark.version.as_deref().unwrap_or_default();
    // Spark will read the kubeconfig that spark-env.sh names, so this command has to as well.
    let mut connection = connection.clone();
    let of_script = spark
        .changed("KUBECONFIG")
        .and_then(|files| std::env::split_paths(files).find(|file| file.is_file()));
    connection.kubeconfig = connection.kubeconfig.or(of_script);
    if args.dry_run {
        match &job.line.bad_option {
            Some(option) => {
                misuse(&format!("{} is no option of spark-submit, or lacks its value", quoted(option)))
            }
            None if !submits => misuse("--dry-run needs an application: a jar, or a Python or R file"),
            None if !is_ours => misuse("--dry-run needs a job for Kubernetes; leave the master out"),
            None if version.is_empty() => {
                screen::warn("Spark's version is not known, so images may differ; set SPARK_HOME")
            }
            None => {}
        }
        let target = target::resolve(&mut job, &args.scope, &connection, version).await?;
        Launch::prepare(job, &target, &spark).await?.show(&args.output).await?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.output.is_json() {
        misuse("-o json goes with --dry-run; a job in cluster mode prints just its id");
    }
    let program = spark.program.as_ref().ok_or_else(|| match &args.spark_submit {
        Some(given) => anyhow!("{} is not a program; check --spark-submit", given.display()),
        None => anyhow!(
            "cannot find spark-submit; put it on PATH, set SPARK_HOME, or name it with --spark-submit"
        ),
    })?;
    let mut command = Command::new(program);
    if is_ours && (submits || is_about_a_job) {
        let target = target::resolve(&mut job, &args.scope, &connection, version).await?;
        if submits {
            return Launch::prepare(job, &target, &spark).await?.run(program).await;
        }
        spark.pass(&mut command, &target.variables());
    } else if submits {
        screen::warn("the master is neither Kubernetes nor YARN, so this job does not go through Sparkyard");
    }
    Err(command.args(job.arguments(None)).exec()).context("cannot run spark-submit")
}
