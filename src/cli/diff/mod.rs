//! `sparkyard policy diff` and `apply`: what a policy would do to the live cluster, and putting it in force.

mod cluster;
mod text;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::files;
use super::kubeconfig::Connection;
use super::messages::refusal_of;
use super::screen::{Output, note, warn};
use super::session::{Session, SparkyardNamespace, failure};
use super::stored_policy::StoredPolicy;
use crate::kubernetes::{DEADLINE, POLICY_NAME, now, within};
use crate::policy::CONFIG_MAP_KEY;
use crate::report::diff::{PolicyDiff, PolicyVersion};

#[derive(clap::Args)]
pub struct Args {
    /// The policy or manifest; - reads standard input
    file: PathBuf,
    #[command(flatten)]
    home: SparkyardNamespace,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    common: Args,
    /// Apply it without asking, even if it affects jobs
    #[arg(short, long)]
    yes: bool,
}

pub async fn compare(
    session: &Session,
    old: PolicyVersion,
    new: PolicyVersion,
) -> anyhow::Result<PolicyDiff> {
    Ok(PolicyDiff::new(cluster::snapshot(session, &old.policy).await?, old, new, now()))
}

fn read(args: &Args) -> anyhow::Result<PolicyVersion> {
    let (version, warnings) = files::read_policy_version(&args.file)?;
    warnings.into_iter().for_each(warn);
    Ok(version)
}

fn none_in_force(session: &Session) -> String {
    format!("no policy is in force in namespace {}", session.home)
}

pub async fn diff(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let (new, session) = (read(args)?, Session::open(connection, &args.home).await?);
    let old = StoredPolicy::read(&session).await?.in_force.with_context(|| {
        format!("{}; check --sparkyard-namespace, or use `policy check --live`", none_in_force(&session))
    })?;
    let diff = compare(&session, old, new).await?;
    args.output.print(&diff, || text::describe(&diff))
}

pub async fn apply(
    ApplyArgs { common: args, yes }: &ApplyArgs,
    connection: &Connection,
) -> anyhow::Result<()> {
    let (new, session) = (read(args)?, Session::open(connection, &args.home).await?);
    let (text, stored) = (new.text.clone(), StoredPolicy::read(&session).await?);
    let had_policy = stored.in_force.is_some();
    if let Some(old) = stored.in_force {
        let diff = compare(&session, old, new).await?;
        args.output.print(&diff, || text::describe(&diff))?;
        if !diff.jobs.is_empty() && !yes {
            confirm(diff.jobs.len(), args.file != *"-")?;
        }
    } else {
        note(format_args!("There is nothing to compare with: {}.", none_in_force(&session)));
    }
    write(&session, &text, stored.version).await?;

    let deadline = Instant::now() + DEADLINE;
    while StoredPolicy::read(&session).await?.last_good.as_ref() != Some(&text) {
        if Instant::now() > deadline {
            let written = "the policy is written, but no replica has put it in force yet";
            ensure!(had_policy, "{written}; check that Sparkyard runs in namespace {}", session.home);
            warn(format_args!("{written}; `sparkyard doctor` says why"));
            return Ok(());
        }
        sleep(Duration::from_millis(200)).await;
    }
    note("The policy is in force.");
    Ok(())
}

/// `is_input_free` is false if the policy came from standard input.
fn confirm(jobs: usize, is_input_free: bool) -> anyhow::Result<()> {
    let affected = format!("affects {jobs} job{}", if jobs == 1 { "" } else { "s" });
    ensure!(
        is_input_free && std::io::stdin().is_terminal() && std::io::stderr().is_terminal(),
        "nothing was applied, because the change {affected} and there is no terminal to ask on; add --yes to apply it anyway"
    );
    write!(std::io::stderr(), "The change {affected}. Apply it? [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was applied");
    Ok(())
}

/// Replaces only the `version` that was compared with, or creates the ConfigMap if there was none.
async fn write(session: &Session, text: &str, version: Option<String>) -> anyhow::Result<()> {
    let object = json!({"metadata": {"name": POLICY_NAME, "resourceVersion": version}, "data": {CONFIG_MAP_KEY: text}});
    let (api, object) = (session.config_maps(), serde_json::from_value::<ConfigMap>(object)?);
    let written = match version {
        Some(_) => {
            within(DEADLINE, api.patch(POLICY_NAME, &PatchParams::default(), &Patch::Merge(object))).await
        }
        None => within(DEADLINE, api.create(&PostParams::default(), &object)).await,
    };
    match written {
        Ok(_) => Ok(()),
        Err(error) if error.code() == Some(409) => {
            bail!("nothing was applied, because somebody has changed the policy meanwhile; run this again")
        }
        Err(error) => match refusal_of(&error) {
            Some(sentence) => bail!("{sentence}; use a sparkyard command as new as the server"),
            None => Err(failure("write the policy", &error)),
        },
    }
}
