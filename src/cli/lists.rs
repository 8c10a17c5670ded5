//! `sparkyard queues`, `apps` and `nodes`.

use std::sync::Arc;

use anyhow::ensure;
use strum::VariantArray;

use super::kubeconfig::Connection;
use super::screen::{self, Output};
use super::session::{self, NoReport, Session, SparkyardNamespace, failure};
use super::tables;
use crate::kubernetes::now;
use crate::policy::text::quoted;
use crate::report::{AppState, AppView, Filter};
use crate::spark::{app_from_pods, observe};

#[derive(clap::Args)]
pub struct ListFlags {
    #[command(flatten)]
    pub home: SparkyardNamespace,
    #[command(flatten)]
    pub output: Output,
}

#[derive(clap::Args)]
pub struct QueuesArgs {
    /// Only this queue and those below it, with their users
    queue: Option<String>,
    #[command(flatten)]
    common: ListFlags,
}

#[derive(clap::Args)]
pub struct OwnerFlags {
    /// Only these queues and those below them
    #[arg(short, long, value_name = "QUEUE", value_delimiter = ',')]
    queue: Vec<String>,
    /// Only this user; may be repeated
    #[arg(short, long, value_name = "USER")]
    user: Vec<String>,
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    owners: OwnerFlags,
    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = session::namespace)]
    namespace: Option<String>,
    /// kubectl's flag for all namespaces, which is the default here
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    all_namespaces: bool,
}

#[derive(clap::Args)]
pub struct AppsArgs {
    /// Only those with this text in their name, id, user, queue or namespace
    search: Option<String>,
    /// Only these states
    #[arg(
        short,
        long,
        value_name = "STATE",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "live"
    )]
    #[arg(value_parser = ["live", "ended", "all", "submitted", "accepted", "running", "finished", "failed", "killed"])]
    state: Vec<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    common: ListFlags,
}

impl OwnerFlags {
    fn filter(&self) -> Filter {
        Filter { queues: self.queue.clone(), users: self.user.clone(), ..Filter::default() }
    }
}

impl Selection {
    pub fn filter(&self) -> Filter {
        Filter { namespace: self.namespace.clone(), ..self.owners.filter() }
    }
}

pub async fn queues(args: &QueuesArgs, connection: &Connection) -> anyhow::Result<()> {
    let report = Session::open(connection, &args.common.home).await?.report(false).await?;
    let filter = Filter { queues: args.queue.iter().cloned().collect(), ..Filter::default() };
    let queues: Vec<_> = report.queues.iter().filter(|queue| filter.admits_queue(&queue.view.path)).collect();
    if let Some(name) = &args.queue {
        ensure!(
            !queues.is_empty(),
            "there is no queue {}; `{} queues` lists them",
            quoted(name),
            super::screen::program()
        );
    }
    args.common.output.print_items(&queues, || {
        let has_users = args.queue.is_some() && queues.iter().any(|queue| !queue.users.is_empty());
        tables::queues(&queues)
            + &if has_users { format!("\n{}", tables::users(&queues)) } else { String::new() }
    })
}

pub async fn nodes(args: &ListFlags, connection: &Connection) -> anyhow::Result<()> {
    let report = Session::open(connection, &args.home).await?.report(false).await?;
    args.output.print_items(&report.nodes, || tables::nodes(&report.nodes))
}

pub async fn apps(args: &AppsArgs, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.common.home).await?;
    let is_wanted = |state: &AppState| {
        let words = ["all", if state.has_ended() { "ended" } else { "live" }, (*state).into()];
        args.state.iter().any(|wanted| words.iter().any(|word| wanted.eq_ignore_ascii_case(word)))
    };
    let filter = Filter {
        states: AppState::VARIANTS.iter().copied().filter(is_wanted).collect(),
        search: args.search.clone().unwrap_or_default(),
        ..args.selection.filter()
    };
    let mut apps = match session.report(true).await {
        Ok(report) => report.apps,
        Err(cause @ NoReport::Forbidden(_)) => apps_of_pods(&session, &filter, &cause).await?,
        Err(other) => return Err(other.into()),
    };
    apps.retain(|app| filter.admits(app));
    if apps.is_empty() && !args.common.output.is_json() {
        screen::note(format_args!("No applications match, with --state {}.", args.state.join(",")));
        return Ok(());
    }
    args.common.output.print_items(&apps, || tables::apps(apps.iter().map(|app| &**app), now()))
}

async fn apps_of_pods(
    session: &Session,
    filter: &Filter,
    cause: &NoReport,
) -> anyhow::Result<Vec<Arc<AppView>>> {
    let namespace = session.namespace(filter.namespace.as_deref())?;
    let pods = session.spark_pods(&namespace, None).await.map_err(|error| match error.code() {
        Some(403) => anyhow::anyhow!("{cause}, or name with -n a namespace whose pods you may list"),
        _ => failure("list pods", &error),
    })?;
    screen::warn(format_args!(
        "this is only what the pods of namespace {namespace} show, without costs: {cause}"
    ));
    let mut apps = app_from_pods::apps(pods.iter().filter(|pod| observe::is_admitted(pod)), now());
    apps.sort_by_key(|app| app.state.has_ended());
    Ok(apps.into_iter().map(Arc::new).collect())
}
