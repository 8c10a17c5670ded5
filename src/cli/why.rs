//! `sparkyard why`: what holds a job, or how it ended.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use serde::Serialize;

use super::find::{AppName, Found, Search};
use super::kubeconfig::Connection;
use super::operators::{KIND, SparkApplication};
use super::screen::{self, Output, labelled, plain};
use super::session::{Namespaces, Session};
use crate::allocator::Moment;
use crate::kubernetes::now;
use crate::policy::Role;
use crate::policy::names::is_object_name;
use crate::policy::text::quoted;
use crate::report::{AppState, AppView, Report, Why};
use crate::spark::{app_from_pods, exit, observe, pod};

const MOMENTS_SHOWN: usize = 40;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, an application's id or name, or a SparkApplication
    name: String,
    /// Show the timeline of a job that has not ended, too
    #[arg(long)]
    timeline: bool,
    #[command(flatten)]
    scope: Namespaces,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
struct Explanation {
    #[serde(skip)]
    heading: String,
    #[serde(flatten)]
    why: Why,
    /// The state of the executor that was asked about.
    pod: Option<String>,
    /// How the driver's pod ended.
    driver: Option<String>,
    /// What the operator says of a job that has ended.
    operator: Option<String>,
    application: Option<AppView>,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.scope.home).await?;
    let wanted = AppName::new(&args.name, &args.scope, &session)?;
    let search = Search::new(&session, true).await?;
    let mut found = search.find_to_read(&wanted).await?;
    // An observed job's pods have no annotations that could say whose they are.
    if let Some((pod, report)) =
        found.pod.as_ref().filter(|_| found.apps.is_empty()).zip(search.report.as_ref().ok())
    {
        let is_its_job = |app: &&Arc<AppView>| {
            app.observed.is_some() && pod.metadata.namespace.as_deref() == Some(&app.namespace)
        };
        found.apps.extend(report.find(observe::app_id(pod)).find(is_its_job).map(|app| AppView::clone(app)));
    }
    let of_app = match found.apps.first() {
        Some(app) => Some(of_app(&search, &found, app).await),
        None => None,
    };
    let answer = match with_resource(&session, &wanted, &found, of_app).await {
        Some(answer) => answer,
        None => {
            of_events(&session, &wanted, &found).await.ok_or_else(|| search.not_found(&wanted, &found))?
        }
    };
    args.output.print(&answer, || answer.text(args.timeline))?;
    if found.apps.len() > 1 {
        screen::note(format_args!("{} applications have this name; this is the latest", found.apps.len()));
    }
    match (&search.report, &answer.application) {
        (Err(cause), Some(app)) if app.wait.is_some() => {
            screen::note(format_args!("Who holds the room is not shown: {cause}"));
        }
        (Err(cause), None) => screen::note(format_args!("The history is not shown: {cause}")),
        _ => {}
    }
    Ok(())
}

pub fn heading(app: &AppView) -> String {
    let name = app.display_name.as_ref().unwrap_or(&app.name);
    let name = if *name == app.id { String::new() } else { format!(" ({name})") };
    let (state, user) = (<&str>::from(app.state), quoted(&app.user));
    format!("{}/{}{name} of user {user} in queue {} is {state}", app.namespace, app.id, app.queue)
}

async fn of_app(search: &Search<'_>, found: &Found, app: &AppView) -> Explanation {
    let mut app = app.clone();
    let lacks_cause = app.state == AppState::Killed && app.diagnostics.is_none();
    if !app.client_mode && (search.report.is_err() || lacks_cause) {
        recall_events(search.session, &mut app).await;
    }
    let ended_driver = found.driver_of(&app).filter(|_| app.state.has_ended());
    app.exits.driver = app.exits.driver.take().or(ended_driver.and_then(exit::of));
    let executor = found.pod.as_ref().filter(|pod| pod::role(pod) == Some(Role::Executor));
    Explanation {
        heading: heading(&app),
        why: search.report.as_ref().unwrap_or(&Report::default()).why(&app),
        pod: match executor {
            Some(pod) => Some(executor_state(search.session, pod).await),
            None => None,
        },
        driver: found
            .driver_of(&app)
            .filter(|driver| !observe::is_stopped(driver))
            .and_then(app_from_pods::ending),
        operator: None,
        application: Some(app),
    }
}

/// Fills in the cause and the timeline from Sparkyard's Events on the driver, for when the history is not
/// available.
pub async fn recall_events(session: &Session, app: &mut AppView) {
    let events =
        session.events(&app.namespace, &format!("source=sparkyard,involvedObject.uid={}", app.uid)).await;
    app.diagnostics = app.diagnostics.take().or(cause_in(&events));
    if app.moments.is_empty() {
        app.moments = events;
    }
}

/// Why Sparkyard ended the pod that these Events are about, if it did.
fn cause_in(events: &[Moment]) -> Option<String> {
    events.iter().rev().find_map(|event| {
        let evicted = (*event.reason == *"Preempted").then_some(&*event.message);
        let ended = ["deleted by Sparkyard: ", "stopped by Sparkyard: "]
            .map(|start| event.message.strip_prefix(start));
        ended.into_iter().flatten().next().or(evicted).map(str::to_owned)
    })
}

/// One executor's own state.
async fn executor_state(session: &Session, executor: &Pod) -> String {
    let own = observe::reference(executor);
    let name = &own.name;
    if !observe::is_live_spark_pod(executor) {
        let fields = format!("source=sparkyard,involvedObject.uid={}", own.uid);
        let cause = cause_in(&session.events(&own.namespace, &fields).await);
        let how = app_from_pods::ending(executor).into_iter().chain(cause);
        let verb =
            if executor.metadata.deletion_timestamp.is_some() { "is being deleted" } else { "has ended" };
        return how.fold(format!("{name} {verb}"), |line, part| format!("{line}: {part}"));
    }
    let has_started = observe::spark_pod(executor, Role::Executor, None).started.is_some();
    match (observe::problem(executor), pod::node_name(executor)) {
        _ if app_from_pods::waits(executor) => format!("{name} is one of the executors that wait"),
        (Some(problem), _) => Why::of_problem(&problem).summary,
        (None, Some(node)) if has_started => format!("{name} runs on node {node}"),
        (None, Some(node)) => format!("{name} is starting on node {node}"),
        (None, None) => format!("{name} has room in its queue, and no node yet"),
    }
}

/// Adds what a SparkApplication's status says. With no live run, that can be newer than the last run.
async fn with_resource(
    session: &Session,
    wanted: &AppName,
    found: &Found,
    run: Option<Explanation>,
) -> Option<Explanation> {
    let app = found.apps.first();
    if found.pod.is_some() || app.is_some_and(|app| !app.state.has_ended()) {
        return run;
    }
    let is_its_run = |resource: &SparkApplication, app: &AppView| {
        let owners = found.driver_of(app).and_then(|driver| driver.metadata.owner_references.as_ref());
        app.source.as_ref().is_some_and(|source| *source.uid == *resource.uid)
            || owners.into_iter().flatten().any(|owner| owner.uid == resource.uid)
    };
    let namespace = app.map_or(&*wanted.namespace, |app| &app.namespace);
    let Some(resource) = SparkApplication::find(session, namespace, &wanted.name).await.into_iter().next()
    else {
        return run;
    };
    let run = run.filter(|_| app.is_some_and(|app| is_its_run(&resource, app)));
    if resource.failed_submit().is_none()
        && let Some(run) = run
    {
        return Some(Explanation { operator: resource.state_summary(), ..run });
    }
    let mut timeline = run.map(|run| run.why.timeline).unwrap_or_default();
    timeline.extend(session.events(namespace, &format!("involvedObject.uid={}", resource.uid)).await);
    timeline.sort_by_key(|moment| moment.at);
    Some(Explanation {
        heading: format!("{KIND} {namespace}/{} is not running", wanted.name),
        why: Why { timeline, ..resource.why() },
        ..Explanation::default()
    })
}

/// Explains a pod that is gone from its Events, which Kubernetes keeps for about an hour.
async fn of_events(session: &Session, wanted: &AppName, found: &Found) -> Option<Explanation> {
    if found.pod.is_some() || !is_object_name(&wanted.name) {
        return None;
    }
    let fields = format!("source=sparkyard,involvedObject.name={}", wanted.name);
    let timeline = session.events(&wanted.namespace, &fields).await;
    // Sparkyard's kube-scheduler uses the same source name, and its Scheduled event does not say how the
    // pod ended.
    let last = timeline.iter().rfind(|event| *event.reason != *"Scheduled")?;
    let summary = format!("the last that Sparkyard said of it: {}", last.message);
    Some(Explanation {
        heading: format!("{}/{} is gone", wanted.namespace, wanted.name),
        why: Why { reason: "Gone".to_owned(), summary, timeline, ..Why::default() },
        ..Explanation::default()
    })
}

impl Explanation {
    fn text(&self, with_timeline: bool) -> String {
        let own = [("Pod", &self.pod), ("Driver", &self.driver), ("Operator", &self.operator)];
        let mut lines: Vec<_> =
            own.into_iter().filter_map(|(label, line)| Some((label, line.clone()?))).collect();
        lines.extend(self.why.details());
        lines.extend(self.application.as_ref().and_then(|app| app.expectation(now())));
        if let Some(AppView { links, .. }) = &self.application {
            let all = [("Spark UI", &links.ui), ("History", &links.history), ("Logs", &links.logs)];
            lines.extend(
                all.into_iter().filter_map(|(label, link)| Some((label, link.as_ref()?.to_string()))),
            );
        }
        if with_timeline || self.application.as_ref().is_none_or(|app| app.state.has_ended()) {
            let line =
                |Moment { at, reason, message }: &Moment| ("Timeline", format!("{at}  {reason}: {message}"));
            let timeline = &self.why.timeline;
            lines.extend(timeline.iter().skip(timeline.len().saturating_sub(MOMENTS_SHOWN)).map(line));
        }
        let Why { reason, summary, .. } = &self.why;
        format!("{}\n{}\n{}", plain(&self.heading), plain(&format!("{reason}: {summary}")), labelled(&lines))
    }
}
