//! `sparkyard kill`, `move` and `priority`. Each is one patch of a pod, which the webhook
//! authorises from the caller's identity.

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use serde::Serialize;
use serde_json::json;

use super::confirmation::Confirmation;
use super::find::{AppName, Found, Search};
use super::kubeconfig::Connection;
use super::messages::refusal_of;
use super::operators::{KIND, SparkApplication};
use super::screen::{self, Output, plain};
use super::session::{Namespaces, Session, failure};
use crate::allocator::{Amendment, Name, Order, Uid};
use crate::kubernetes::{CallError, DEADLINE, within};
use crate::policy::text::{quoted, some_of};
use crate::report::AppView;
use crate::spark::annotations::{ORDER, decode, encode};
use crate::spark::{observe, pod};

/// In client mode an order is written on an executor, which may be gone by then. This many are tried.
const PODS_TRIED: usize = 5;

#[derive(clap::Args)]
pub struct OrderFlags {
    #[command(flatten)]
    scope: Namespaces,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct KillArgs {
    /// An application's id or name, one of its pods, or its SparkApplication
    #[arg(required = true, value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub common: OrderFlags,
}

#[derive(clap::Args)]
pub struct MoveArgs {
    /// An application's id or name, one of its pods, or its SparkApplication
    pub name: String,
    /// The leaf queue to move it to
    pub queue: String,
    #[command(flatten)]
    pub common: OrderFlags,
}

#[derive(clap::Args)]
pub struct PriorityArgs {
    /// An application's id or name, one of its pods, or its SparkApplication
    pub name: String,
    /// Higher goes first, within its queue
    #[arg(allow_negative_numbers = true)]
    pub priority: i32,
    #[command(flatten)]
    pub common: OrderFlags,
}

#[derive(Serialize)]
struct Receipt {
    namespace: Name,
    id: Name,
    uid: Name,
    queue: Name,
    priority: i32,
    by: Name,
    message: String,
}

/// Gives the order to each application, also after one has failed.
pub async fn run(
    names: &[String],
    order: Order,
    common: &OrderFlags,
    connection: &Connection,
) -> anyhow::Result<()> {
    let session = Session::open(connection, &common.scope.home).await?;
    let search = Search::new(&session, true).await?;
    let (mut receipts, mut errors) = (Vec::new(), Vec::new());
    for name in names {
        match send_order(&search, name, &order, &common.scope).await {
            Ok(receipt) => receipts.push(receipt),
            Err(error) if names.len() > 1 => errors.push(plain(&format!("{name}: {error:#}"))),
            Err(error) => return Err(error),
        }
    }
    let line = |done: &Receipt| plain(&format!("{}/{} {}", done.namespace, done.id, done.message)) + "\n";
    common.output.print_items(&receipts, || receipts.iter().map(line).collect())?;
    ensure!(errors.is_empty(), errors.join("\nerror: "));
    Ok(())
}

async fn send_order(
    search: &Search<'_>,
    name: &str,
    order: &Order,
    scope: &Namespaces,
) -> anyhow::Result<Receipt> {
    let wanted = AppName::new(name, scope, search.session)?;
    let found = search.find(&wanted).await?;
    let app = only_live_app(search, &wanted, &found)?;
    let (amendment, target) = write(search.session, &found, app, order).await?;
    if *order == Order::Kill {
        warn_of_restart(search.session, app, &target).await;
    }
    Ok(Receipt {
        namespace: app.namespace.clone(),
        id: app.id.clone(),
        uid: app.uid.clone(),
        priority: amendment.priority.unwrap_or(app.priority),
        message: amendment.describe().1,
        queue: amendment.queue,
        by: amendment.by,
    })
}

/// Gives an order to an application that has been found already.
pub async fn give(session: &Session, app: &AppView, order: &Order) -> anyhow::Result<Amendment> {
    ensure!(!app.state.has_ended(), "{}/{} has ended already", app.namespace, app.id);
    let pods = session.pods_of(app).await.map_err(|error| failure("read the job's pods", &error))?;
    Ok(write(session, &Found { pods, ..Found::default() }, app, order).await?.0)
}

/// The one live application that the name means. Any doubt is an error, so that no order goes to the
/// wrong job.
fn only_live_app<'a>(search: &Search, wanted: &AppName, found: &'a Found) -> anyhow::Result<&'a AppView> {
    let latest = found.apps.first().ok_or_else(|| search.not_found(wanted, found))?;
    let live: Vec<_> = found.apps.iter().filter(|app| !app.state.has_ended()).collect();
    let (name, namespace) = (quoted(&wanted.name), &latest.namespace);
    // An id that Spark made up cannot be somebody else's by chance.
    let is_unique = *latest.uid == *wanted.name
        || *latest.id == *wanted.name && latest.id.strip_prefix("spark-").is_some_and(|hex| hex.len() == 32);
    ensure!(
        **namespace == *wanted.namespace || is_unique,
        "{name} is not in namespace {}, but {namespace} has one; add -n {namespace} if you mean that",
        wanted.namespace
    );
    match live[..] {
        [] => bail!("{namespace}/{} has ended already, as {}", latest.id, <&str>::from(latest.state)),
        [app] => Ok(app),
        _ => {
            let own_name = |app: &&AppView| {
                let pod = found.pods_of(app).next().and_then(|pod| pod.metadata.name.clone());
                app.driver_pod.as_deref().map(str::to_owned).or(pod).unwrap_or_else(|| app.id.to_string())
            };
            bail!(
                "{} live applications are called {name}; name one of {}",
                live.len(),
                some_of(live.iter().map(own_name))
            )
        }
    }
}

async fn write(
    session: &Session,
    found: &Found,
    app: &AppView,
    order: &Order,
) -> anyhow::Result<(Amendment, Pod)> {
    let namespace = &app.namespace;
    let lacks_right = |verbs: &str| {
        anyhow!(
            "Kubernetes does not let you {verbs} pods in namespace {namespace}, and an order is a patch of the job's pod; ask an administrator for a role with get, list and patch on pods there, such as edit"
        )
    };
    let targets: Vec<(Name, Uid)> = match &app.driver_pod {
        Some(driver) => vec![(driver.clone(), Uid::from(&*app.uid))],
        None if found.is_forbidden => return Err(lacks_right("list")),
        None => {
            let live =
                found.pods_of(app).filter(|pod| observe::is_live_spark_pod(pod)).map(observe::reference);
            live.map(|pod| (pod.name, pod.uid)).take(PODS_TRIED).collect()
        }
    };
    for (name, uid) in targets {
        let patch = Patch::Merge(json!({"metadata": {"uid": uid, "annotations": {ORDER: encode(order)}}}));
        let confirmation = Confirmation::prepare(session, app, &uid).await;
        match within(DEADLINE, session.pods(namespace).patch(&name, &PatchParams::default(), &patch)).await {
            Ok(stored) => {
                let amendment = pod::annotation(&stored, ORDER).and_then(decode).context(
                    "Sparkyard's webhook did not see the order, so it has no effect; check that Sparkyard is installed, and as new as this command",
                )?;
                confirmation.wait(&observe::reference(&stored), &amendment).await?;
                return Ok((amendment, stored));
            }
            Err(error) => match refusal_of(&error) {
                Some(sentence) => bail!("{sentence}"),
                None if error.is_gone() || is_another_pod(&error) => {}
                None if error.code() == Some(403) && error.to_string().contains("cannot patch") => {
                    return Err(lacks_right("patch"));
                }
                None => return Err(failure("write the order", &error)),
            },
        }
    }
    bail!(
        "{namespace}/{} has no live pod to take the order; it has ended, or has no executor just now",
        app.id
    )
}

/// Whether a patch failed because the pod was replaced by another of that name. The API server reports
/// this as an attempt to change the UID.
fn is_another_pod(error: &CallError) -> bool {
    error.code() == Some(422) && error.to_string().contains("metadata.uid")
}

/// Warns if the job may go on after a kill: its driver runs in client mode, or its operator may restart
/// it.
async fn warn_of_restart(session: &Session, app: &AppView, target: &Pod) {
    if app.client_mode {
        return screen::note(
            "Its driver runs in client mode: Sparkyard ends its executors and refuses new ones.",
        );
    }
    let owner = target.metadata.owner_references.iter().flatten().find(|owner| owner.kind == KIND);
    let source = app.source.as_ref().filter(|source| *source.kind == *KIND);
    let Some((name, uid)) =
        source.map(|source| (&*source.name, &*source.uid)).or(owner.map(|owner| (&*owner.name, &*owner.uid)))
    else {
        return;
    };
    let resource = SparkApplication::find(session, &app.namespace, name)
        .await
        .into_iter()
        .find(|found| found.uid == uid);
    let (kind, cause) = match &resource {
        None => ("sparkapplication".to_owned(), "may have a restart policy".to_owned()),
        Some(resource) => match resource.restart_policy() {
            Some(policy) => (resource.full_kind(), format!("has the restart policy {policy}")),
            None => return,
        },
    };
    screen::warn(format_args!(
        "{KIND} {name} {cause}, so its operator may run it again; to end it for good: kubectl delete -n {} {kind} {name}",
        app.namespace
    ));
}
