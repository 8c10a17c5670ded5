//! What the local dashboard knows of the cluster, read with the user's own rights.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::sync::Mutex;

use crate::allocator::Allocator;
use crate::cli::session::{NoReport, Session, failure};
use crate::cli::stored_policy::StoredPolicy;
use crate::kubernetes::{CallError, DEADLINE, now, within};
use crate::policy::Policy;
use crate::report::usage::{UsageQuery, UsageTable};
use crate::report::{AppView, History, Report, Status, Trends};
use crate::spark::annotations::{DRIVER, USER};
use crate::spark::{app_from_pods, observe, pod};

const STATUS_KEPT_FOR: Duration = Duration::from_secs(1);
/// The history takes twenty reads. It is read sooner when a job has left the status.
const HISTORY_KEPT_FOR: Duration = Duration::from_secs(30);
const POLICY_KEPT_FOR: Duration = Duration::from_secs(5);

/// The error says why the user cannot read it.
type ReadPolicy = Result<Arc<StoredPolicy>, String>;

pub struct Source {
    pub session: Session,
    pub user: String,
    /// Whose pods are read for a user who may not read the status, unless a page names another.
    namespace: String,
    /// Any policy will do for a ledger that only lists pods.
    some_policy: Arc<Policy>,
    stored: Mutex<Option<Stored>>,
    policy: Mutex<Option<(Instant, ReadPolicy)>>,
    pub trends: parking_lot::Mutex<Trends>,
}

struct Stored {
    status: (Instant, Status),
    history: (Instant, Arc<History>),
    report: Arc<Report>,
}

impl Source {
    /// Fails if the pages would have nothing to show.
    pub async fn open(session: Session, namespace: String, some_policy: Arc<Policy>) -> anyhow::Result<Self> {
        let api = Api::<SelfSubjectReview>::all(session.client.clone());
        let review =
            within(DEADLINE, api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
        let review = review.map_err(|error| failure("ask who you are", &error))?;
        let user = review.status.and_then(|status| status.user_info?.username).unwrap_or_default();
        let (stored, policy, trends) = Default::default();
        let source = Self { session, user, namespace, some_policy, stored, policy, trends };
        match source.report().await {
            Ok(_) | Err(NoReport::Forbidden(_)) => Ok(source),
            Err(other) => Err(other.into()),
        }
    }

    pub async fn report(&self) -> Result<Arc<Report>, NoReport> {
        let mut stored = self.stored.lock().await;
        if let Some(fresh) = stored.as_ref().filter(|last| last.status.0.elapsed() < STATUS_KEPT_FOR) {
            return Ok(fresh.report.clone());
        }
        let status = self.session.stored_status().await?;
        let live: HashSet<_> = status.apps.iter().map(|app| &app.uid).collect();
        let is_current = |last: &&Stored| {
            last.history.0.elapsed() < HISTORY_KEPT_FOR
                && last.status.1.apps.iter().all(|app| live.contains(&app.uid))
        };
        let history = match stored.as_ref().filter(is_current) {
            Some(last) => last.history.clone(),
            None => (Instant::now(), Arc::new(self.session.history().await?)),
        };
        let report = Arc::new(Report::new(&status, &history.1));
        Ok(stored.insert(Stored { status: (Instant::now(), status), history, report }).report.clone())
    }

    pub async fn usage(&self, query: UsageQuery) -> Result<UsageTable, NoReport> {
        self.report().await?;
        let history = self.stored.lock().await.as_ref().map(|last| last.history.1.clone());
        self.session.usage(query, &history.unwrap_or_default()).await
    }

    /// A report with only the jobs that one namespace's pods show.
    pub async fn report_from_pods(&self, namespace: Option<&str>) -> Result<Arc<Report>, CallError> {
        let pods = self.session.spark_pods(namespace.unwrap_or(&self.namespace), None).await?;
        let apps = app_from_pods::apps(pods.iter().filter(|pod| observe::is_admitted(pod)), now());
        Ok(Arc::new(Report {
            at: now(),
            apps: apps.into_iter().map(Arc::new).collect(),
            ..Report::default()
        }))
    }

    /// A ledger with this job's pods in it. It has none if the user may not list them.
    pub async fn ledger_of(&self, app: &AppView) -> Allocator {
        let mut pods = self.session.pods_of(app).await.unwrap_or_default();
        // An observed job's pods were never admitted, and so do not say whose they are.
        for pod in pods.iter_mut().filter(|_| app.observed.is_some()) {
            let driver =
                pod::owning_pod(&pod.metadata).filter(|_| !app.client_mode).map(|owner| owner.uid.clone());
            pod.annotations_mut().insert(USER.to_owned(), app.user.to_string());
            pod.annotations_mut().extend(driver.map(|uid| (DRIVER.to_owned(), uid)));
        }
        let observed =
            |pod| observe::pod(pod, pod.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref()));
        let mut ledger = Allocator::new(self.some_policy.clone());
        ledger.rebuild(pods.iter().map(observed).collect(), false, now());
        ledger
    }

    pub async fn policy(&self) -> ReadPolicy {
        let mut policy = self.policy.lock().await;
        if let Some((_, fresh)) = policy.as_ref().filter(|(at, _)| at.elapsed() < POLICY_KEPT_FOR) {
            return fresh.clone();
        }
        let read = StoredPolicy::read(&self.session).await.map(Arc::new).map_err(|error| error.to_string());
        policy.insert((Instant::now(), read)).1.clone()
    }

    /// Samples the queues for the charts, which so begin when the command does.
    pub async fn keep_trends(&self) -> anyhow::Result<()> {
        loop {
            if let Ok(report) = self.report().await {
                // The stored status stays as it is while nothing changes.
                self.trends.lock().add(&Report {
                    at: now(),
                    queues: report.queues.clone(),
                    ..Report::default()
                });
            }
            tokio::time::sleep(crate::report::TREND_STEP).await;
        }
    }
}
