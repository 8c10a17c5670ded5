//! The tables that the listing commands and `top` share.

use super::screen::{amounts, span, table};
use crate::allocator::{Origin, Time};
use crate::policy::names::last_name;
use crate::report::{AppView, NodeView, QueueReport};

pub fn queues(queues: &[&QueueReport]) -> String {
    let header = [
        "QUEUE",
        "PARTITION",
        "STATE",
        "GUARANTEE",
        "MAXIMUM",
        "USED",
        "HELD",
        "WAITING",
        "RUNNING/WAITING APPS",
        "OBSERVED",
    ];
    let columns = header.len() - usize::from(queues.iter().all(|queue| queue.tally.observed.is_zero()));
    let depth = |queue: &QueueReport| queue.view.path.matches('.').count();
    let top = queues.iter().map(|queue| depth(queue)).min().unwrap_or_default();
    let row = |queue: &&QueueReport| {
        let (view, indent) = (&queue.view, depth(queue) - top);
        let state = match () {
            () if view.origin == Origin::Draining => "Draining",
            () if view.stopped => "Stopped",
            () => "Running",
        };
        [
            if indent == 0 { view.path.to_string() } else { "  ".repeat(indent) + last_name(&view.path) },
            view.partition.clone(),
            state.to_owned(),
            amounts(&view.guarantee),
            amounts(&view.maximum),
            amounts(&view.used),
            amounts(&view.held),
            amounts(&view.waiting),
            format!("{}/{}", queue.tally.running_apps, queue.tally.waiting_apps),
            amounts(&queue.tally.observed),
        ]
        .into_iter()
        .take(columns)
    };
    table(&header[..columns], queues.iter().map(row))
}

pub fn users(queues: &[&QueueReport]) -> String {
    let rows = queues.iter().flat_map(|queue| {
        queue.users.iter().map(|user| {
            [
                user.name.to_string(),
                queue.view.path.to_string(),
                queue.view.partition.clone(),
                amounts(&user.used),
                amounts(&user.waiting),
                format!("{}/{}", user.tally.running_apps, user.tally.waiting_apps),
            ]
        })
    });
    table(&["USER", "QUEUE", "PARTITION", "USED", "WAITING", "RUNNING/WAITING APPS"], rows)
}

pub fn apps<'a>(apps: impl Iterator<Item = &'a AppView>, now: Time) -> String {
    let header = [
        "NAMESPACE",
        "ID",
        "NAME",
        "USER",
        "QUEUE",
        "PRIORITY",
        "STATE",
        "PODS",
        "USED",
        "AGE",
        "WAITS FOR",
        "EXPECTED",
    ];
    let row = |app: &AppView| {
        let wait = app.wait.as_ref().map(|wait| match wait.place {
            Some(place) if place.of > 1 => format!("{} ({} of {})", wait.reason, place.number, place.of),
            _ => wait.reason.to_string(),
        });
        [
            app.namespace.to_string(),
            app.id.to_string(),
            app.source.as_ref().map_or(&app.name, |source| &source.name).to_string(),
            app.user.to_string(),
            app.queue.to_string(),
            app.priority.to_string(),
            <&str>::from(app.state).to_owned(),
            format!("{}/{}", app.granted_pods, app.granted_pods.saturating_add(app.waiting_pods)),
            amounts(&app.used),
            span(now.since(app.submitted).as_secs()),
            wait.or(app.observed.as_ref().map(|observation| observation.word()))
                .or(app.problem.as_ref().map(|problem| problem.reason.as_str().to_owned()))
                .unwrap_or("-".to_owned()),
            match app.forecast.brief(now) {
                Some(when) => format!("{} {when}", if app.granted.is_none() { "start" } else { "end" }),
                None => if app.forecast.note.is_some() { "not known" } else { "-" }.to_owned(),
            },
        ]
    };
    table(&header, apps.map(row))
}

pub fn nodes(nodes: &[NodeView]) -> String {
    let row = |node: &NodeView| {
        let head = [&*node.name, &node.partition, node.state.into()].map(str::to_owned);
        let sizes = [&node.allocatable, &node.used, &node.held, &node.foreign, &node.free].map(amounts);
        head.into_iter().chain(sizes).chain([node.spark_pods.to_string()])
    };
    let header =
        ["NODE", "PARTITION", "STATE", "ALLOCATABLE", "SPARK", "HELD", "OTHER PODS", "FREE", "SPARK PODS"];
    table(&header, nodes.iter().map(row))
}
