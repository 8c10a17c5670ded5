//! The answer to "why is my job not running?", and the story of one that has ended.

use serde::Serialize;

use super::app_view::{AppState, AppView, FinalStatus};
use super::failure::describe_exits;
use super::forecast::Forecast;
use super::snapshot::Report;
use super::waits::LinePosition;
use crate::allocator::{Moment, Name, Problem, ProblemReason, Rivals, Time};
use crate::policy::names::is_within;
use crate::policy::text::quoted;
use crate::resources::Resources;

const HOLDERS_SHOWN: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    /// A fixed word: a waiting reason, a problem, or the application's state.
    pub reason: String,
    pub summary: String,
    /// The policy key that sets the limit.
    pub key: Option<String>,
    /// The figures of the queue that has no room.
    pub usage: Option<String>,
    pub place: Option<LinePosition>,
    /// The largest of the applications that have the room.
    pub holders: Vec<Holder>,
    pub more_holders: usize,
    /// What else is wrong, where the application also waits.
    pub also: Option<String>,
    /// For a job in an observed namespace, what the queues would have done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<String>,
    /// What would let it start.
    pub remedy: Option<String>,
    #[serde(flatten)]
    pub forecast: Forecast,
    /// The timeline of all its attempts.
    pub timeline: Vec<Moment>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Holder {
    pub uid: Name,
    pub namespace: Name,
    pub name: Name,
    pub user: Name,
    pub queue: Name,
    pub has: Resources,
}

impl Why {
    /// The answer for a pod that something other than its queue holds up.
    pub fn of_problem(problem: &Problem) -> Self {
        let Problem { pod, message, .. } = problem;
        let (summary, remedy) = match &problem.reason {
            ProblemReason::NoNode => (
                format!("pod {pod} has room in its queue, but kube-scheduler finds no node: {message}"),
                "a node that passes those checks, or a pod that asks for less",
            ),
            ProblemReason::ExecutorsRefused => (
                format!("its executors are being refused: {message}"),
                "submitting it again with that mended",
            ),
            ProblemReason::NoExecutors => (
                message.to_string(),
                "mending what the driver's log shows, often a ResourceQuota or its service account's right to create pods",
            ),
            ProblemReason::NodeNotReady => (
                format!("pod {pod} may have stopped, as {message}; its room went back to its queue"),
                "the node coming back, or being deleted or tainted node.kubernetes.io/out-of-service",
            ),
            ProblemReason::Image(reason) => (
                format!("the image of pod {pod} cannot be pulled ({reason}): {message}"),
                "a right image name, and a pull secret if its registry needs one",
            ),
            ProblemReason::Container(reason) => (
                format!("pod {pod} cannot start ({reason}): {message}"),
                "mending what `kubectl describe pod` shows for it",
            ),
        };
        Self {
            reason: problem.reason.as_str().to_owned(),
            summary,
            remedy: Some(remedy.to_owned()),
            ..Self::default()
        }
    }

    /// What follows the summary, as labelled lines; the timeline is left to the caller.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let holder = |Holder { namespace, name, user, queue, has, .. }: &Holder| {
            format!("{namespace}/{name} of user {} in {queue} has {has}", quoted(user))
        };
        let more = (self.more_holders > 0).then(|| format!("and {} more", self.more_holders));
        let mut lines = Vec::new();
        lines.extend(self.observed.clone().map(|observed| ("Observed", observed)));
        lines.extend(self.key.clone().map(|key| ("Policy key", key)));
        lines.extend(self.usage.clone().map(|usage| ("In use", usage)));
        lines.extend(
            self.place.map(|LinePosition { number, of }| {
                ("In line", format!("number {number} of {of} in its queue"))
            }),
        );
        lines.extend(self.holders.iter().map(holder).chain(more).map(|line| ("Held by", line)));
        lines.extend(self.also.clone().map(|also| ("Also", also)));
        lines.extend(self.remedy.clone().map(|remedy| ("Starts with", remedy)));
        lines
    }
}

impl Report {
    pub fn why(&self, app: &AppView) -> Why {
        let problem = app.problem.as_deref().map(Why::of_problem);
        let why = match (&app.wait, problem) {
            (Some(wait), problem) => Why {
                reason: wait.reason.to_string(),
                summary: wait.message.clone(),
                key: wait.key.as_deref().map(str::to_owned),
                place: wait.place,
                also: problem.map(|problem| problem.summary),
                remedy: Some(wait.remedy.to_string()),
                ..wait.rivals.as_ref().map(|rivals| self.holders(app, rivals)).unwrap_or_default()
            },
            (None, Some(problem)) => problem,
            (None, None) => Why {
                reason: <&str>::from(app.state).to_owned(),
                summary: describe_state(app),
                ..Why::default()
            },
        };
        // A kill has its own cause, and the driver's exit code is only the result of it.
        let mut exits = app.exits.clone();
        exits.driver.take_if(|_| app.state == AppState::Killed && app.diagnostics.is_some());
        let summary =
            describe_exits(&exits).iter().fold(why.summary, |start, rest| format!("{start}; {rest}"));
        let runs = app.earlier_attempts.iter().map(|run| &**run).chain([app]);
        let observed = app.observed.as_ref().map(|observation| observation.sentence());
        Why {
            timeline: runs.flat_map(timeline).collect(),
            observed,
            summary,
            forecast: app.forecast.clone(),
            ..why
        }
    }

    fn holders(&self, app: &AppView, Rivals { queue, user }: &Rivals) -> Why {
        let scope = self.queue(queue, &app.partition).map(|queue| &queue.view);
        let is_rival = |other: &&AppView| {
            other.granted_pods > 0
                && other.observed.is_none()
                && other.partition == app.partition
                && is_within(&other.queue, queue)
                && user.as_ref().is_none_or(|user| other.user == *user)
        };
        let share = |other: &AppView| {
            let sizes = scope.into_iter().flat_map(|scope| scope.maximum.iter());
            sizes
                .map(|(name, size)| (other.used.get(name) + other.held.get(name)) as f64 / size as f64)
                .fold(0.0, f64::max)
        };
        let mut rivals: Vec<_> = self
            .apps
            .iter()
            .map(|other| &**other)
            .filter(is_rival)
            .map(|other| (share(other), other))
            .collect();
        rivals.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let holder = |(_, other): &(f64, &AppView)| Holder {
            uid: other.uid.clone(),
            namespace: other.namespace.clone(),
            name: other.name.clone(),
            user: other.user.clone(),
            queue: other.queue.clone(),
            has: &other.used + &other.held,
        };
        Why {
            usage: scope.map(|scope| {
                let used = &scope.used + &scope.held;
                format!(
                    "{queue} has {used}; its guarantee is {}, its maximum {}",
                    scope.guarantee, scope.maximum
                )
            }),
            holders: rivals.iter().take(HOLDERS_SHOWN).map(holder).collect(),
            more_holders: rivals.len().saturating_sub(HOLDERS_SHOWN),
            ..Why::default()
        }
    }
}

fn span(seconds: u64) -> humantime::FormattedDuration {
    humantime::format_duration(std::time::Duration::from_secs(seconds))
}

fn describe_state(app: &AppView) -> String {
    let cause = app.diagnostics.as_deref().filter(|_| app.state == AppState::Killed);
    // A stored view has the cause only as a sentence. That of an order already says that it was killed.
    let by_whom = cause.filter(|cause| cause.starts_with("it was killed"));
    let how = match (app.state, app.final_status) {
        (state, _) if app.observed.is_some() && !state.has_ended() => {
            return format!(
                "{} of its pods have a node, and {} have none yet",
                app.granted_pods, app.waiting_pods
            );
        }
        (AppState::Submitted | AppState::Accepted | AppState::Running, _) if app.waiting_pods > 0 => {
            return format!("{} of its pods wait, and Sparkyard has not said why yet", app.waiting_pods);
        }
        (AppState::Submitted | AppState::Accepted, _) => {
            return "it has room in its queue, and is starting".to_owned();
        }
        (AppState::Running, _) => return format!("it runs with {}, and nothing of it waits", app.used),
        (AppState::Failed, _) => "it failed",
        (AppState::Killed, _) => by_whom.unwrap_or("it was killed"),
        (AppState::Finished, FinalStatus::Succeeded) => "it succeeded",
        (AppState::Finished, _) => "it ended",
    };
    let times = match app.ended {
        Some(_) => {
            format!("{how} after waiting {} and running {}", span(app.wait_seconds), span(app.run_seconds))
        }
        None => how.to_owned(),
    };
    match cause {
        Some(cause) if by_whom.is_none() => format!("{times}: {cause}"),
        _ => times,
    }
}

fn timeline(run: &AppView) -> Vec<Moment> {
    let moment = |at: Option<Time>, reason: &str, message: String| {
        at.map(|at| Moment { at, reason: reason.into(), message: message.into() })
    };
    let attempt =
        run.source.as_ref().map(|source| format!("attempt {} ", source.attempt)).unwrap_or_default();
    // A view that was made from pods alone has no costs.
    let cost = match (run.spent.core_seconds, run.peak_executors) {
        (0, 0) => String::new(),
        (seconds, executors) => format!(", with {seconds} core-seconds, at most {executors} executors"),
    };
    let first =
        moment(Some(run.submitted), "Submitted", format!("{attempt}submitted by user {}", quoted(&run.user)));
    // Kubernetes' stamps have whole seconds, so a start can seem to come before its grant.
    let milestones = [
        moment(run.granted, "Granted", "given room".to_owned()),
        moment(run.started.map(|at| at.max(run.granted.unwrap_or(at))), "Started", "started".to_owned()),
    ];
    let mut between: Vec<_> = run.moments.iter().cloned().chain(milestones.into_iter().flatten()).collect();
    between.sort_by_key(|moment| moment.at);
    let last = moment(run.ended, "Ended", format!("{}{cost}", run.final_status.as_str()));
    first.into_iter().chain(between).chain(last).collect()
}
