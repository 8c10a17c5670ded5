//! A command's connection to the API server, through which it reads the leader's status and history, pods
//! and Events.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kube::api::ListParams;
use kube::{Api, Client};

use super::kubeconfig::Connection;
use super::screen::{span, warn};
use crate::allocator::{Moment, Time};
use crate::controller::HEARTBEAT;
use crate::kubernetes::{
    CallError, DEADLINE, STATUS_NAME, StoreError, list_some, now, read_history, read_status, read_usage,
    within,
};
use crate::policy::names::{is_label_value, is_object_name};
use crate::report::usage::{UsageQuery, UsageTable};
use crate::report::{AppView, History, Report, Status};
use crate::spark::annotations::{APP_ID_LABEL, CONNECT_SERVER, ROLE_LABEL};

/// The status is stale after two missed heartbeats, with some room for clocks that differ.
const STALE_AFTER: Duration = Duration::from_secs(HEARTBEAT.as_secs() * 5 / 2);
const MOST_EVENTS: u32 = 500;

#[derive(clap::Args)]
pub struct SparkyardNamespace {
    /// The namespace in which Sparkyard is installed
    #[arg(long, value_name = "NAME", env = "SPARKYARD_NAMESPACE", default_value = "sparkyard-system")]
    #[arg(value_parser = namespace, help_heading = "Cluster")]
    sparkyard_namespace: String,
}

#[derive(clap::Args)]
pub struct Namespaces {
    /// The job's namespace [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME", value_parser = namespace, help_heading = "Cluster")]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub home: SparkyardNamespace,
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid = is_object_name(text) && !text.contains('.');
    is_valid.then(|| text.to_owned()).ok_or("a namespace has only lower-case letters, digits and dashes")
}

pub struct Session {
    pub client: Client,
    /// The namespace in which Sparkyard is installed.
    pub home: String,
}

/// Why there is no report.
#[derive(Debug, thiserror::Error)]
pub enum NoReport {
    #[error(
        "you may not read Sparkyard's status; ask an administrator for the Role sparkyard-viewer in namespace {0} (the chart's value viewers)"
    )]
    Forbidden(String),
    #[error(
        "namespace {0} has no ConfigMap {STATUS_NAME}; check that Sparkyard runs, or name its namespace with --sparkyard-namespace"
    )]
    Absent(String),
    #[error("{0}; use a sparkyard command as new as the server")]
    Unreadable(String),
    #[error("{0}")]
    Failed(anyhow::Error),
}

/// A failed call as one line. Its source is dropped, since that can quote a pod.
pub fn failure(doing: &str, error: &CallError) -> anyhow::Error {
    let remedy = match error.code() {
        None => "; check that the kubeconfig's API server can be reached",
        Some(401) => "; log in to the cluster again",
        Some(_) => "",
    };
    anyhow!("cannot {doing}: {error}{remedy}")
}

pub fn is_stale(report: &Report) -> bool {
    now().since(report.at) > STALE_AFTER
}

/// Warnings for a status that is stale or incomplete.
pub fn status_warnings(report: &Report) -> Vec<String> {
    let stale = is_stale(report).then(|| {
        let age = span(now().since(report.at).as_secs());
        format!("Sparkyard's status is {age} old, so it may have no leader; check its pods")
    });
    let omitted = (report.omitted > 0)
        .then(|| format!("the {} newest applications did not fit into Sparkyard's status", report.omitted));
    stale.into_iter().chain(omitted).collect()
}

impl Session {
    pub fn new(client: Client, home: &SparkyardNamespace) -> Self {
        Self { client, home: home.sparkyard_namespace.clone() }
    }

    pub async fn open(connection: &Connection, home: &SparkyardNamespace) -> anyhow::Result<Self> {
        Ok(Self::new(connection.client().await?, home))
    }

    fn no_report(&self, error: StoreError) -> NoReport {
        match error {
            StoreError::Call(error) if error.code() == Some(403) => NoReport::Forbidden(self.home.clone()),
            StoreError::Call(error) => NoReport::Failed(failure("read Sparkyard's status", &error)),
            unreadable => NoReport::Unreadable(unreadable.to_string()),
        }
    }

    /// Reads the status before the history. The leader adds an ended application to the history before it
    /// drops it from the status, so none is missed.
    async fn read(&self, with_history: bool) -> Result<Report, NoReport> {
        let status = self.stored_status().await?;
        Ok(Report::new(&status, &if with_history { self.history().await? } else { History::default() }))
    }

    pub async fn stored_status(&self) -> Result<Status, NoReport> {
        let status = read_status(&self.config_maps()).await.map_err(|error| self.no_report(error))?;
        status.ok_or_else(|| NoReport::Absent(self.home.clone()))
    }

    pub async fn history(&self) -> Result<History, NoReport> {
        let read = read_history(&self.config_maps()).await;
        let (history, faults) = read.map_err(|error| self.no_report(error.into()))?;
        faults.iter().for_each(|fault| warn(format_args!("a part of the history is missing: {fault}")));
        Ok(history)
    }

    pub async fn usage(&self, query: UsageQuery, history: &History) -> Result<UsageTable, NoReport> {
        read_usage(&self.config_maps(), query, history).await.map_err(|error| self.no_report(error))
    }

    /// The report without the history. It prints no warnings.
    pub async fn status(&self) -> Result<Report, NoReport> {
        self.read(false).await
    }

    pub async fn report(&self, with_history: bool) -> Result<Report, NoReport> {
        self.read(with_history).await.inspect(|report| status_warnings(report).into_iter().for_each(warn))
    }

    /// Those of Sparkyard's own namespace.
    pub fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.home)
    }

    pub fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The namespace's Spark pods, or those of them that have this label.
    pub async fn spark_pods(
        &self,
        namespace: &str,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<Pod>, CallError> {
        let narrowed = label.map(|(key, value)| format!(",{key}={value}")).unwrap_or_default();
        let selector = format!("{ROLE_LABEL} in (driver,executor,{CONNECT_SERVER}){narrowed}");
        let mut pods = Vec::new();
        list_some(self.pods(namespace), ListParams::default().labels(&selector), |pod| pods.push(pod))
            .await?;
        Ok(pods)
    }

    /// The pods that have this application's id. A job without that label is named after its one pod.
    pub async fn pods_of(&self, app: &AppView) -> Result<Vec<Pod>, CallError> {
        if is_label_value(&app.id) {
            let labelled = self.spark_pods(&app.namespace, Some((APP_ID_LABEL, &app.id))).await?;
            if !labelled.is_empty() {
                return Ok(labelled);
            }
        }
        Ok(within(DEADLINE, self.pods(&app.namespace).get_opt(&app.id)).await?.into_iter().collect())
    }

    /// For where Events only add to an answer, so that a failure gives none.
    pub async fn events(&self, namespace: &str, fields: &str) -> Vec<Moment> {
        self.read_events(namespace, fields).await.unwrap_or_default()
    }

    /// The Events with these fields, oldest first.
    pub async fn read_events(&self, namespace: &str, fields: &str) -> Result<Vec<Moment>, CallError> {
        let api = Api::<Event>::namespaced(self.client.clone(), namespace);
        let listed =
            within(DEADLINE, api.list(&ListParams::default().fields(fields).limit(MOST_EVENTS))).await?;
        let moment = |event: Event| {
            let at = event.last_timestamp.or(event.metadata.creation_timestamp)?;
            let message = super::messages::key_line(&event.message.unwrap_or_default());
            Some(Moment {
                at: Time::from_millis(at.0.as_millisecond()),
                reason: event.reason?.into(),
                message: message.into(),
            })
        };
        let mut moments: Vec<_> = listed.into_iter().filter_map(moment).collect();
        moments.sort_by_key(|moment| moment.at);
        Ok(moments)
    }

    /// The given namespace, or else the kubeconfig's.
    pub fn namespace(&self, given: Option<&str>) -> anyhow::Result<String> {
        let name = given.unwrap_or(self.client.default_namespace());
        namespace(name).ok().with_context(|| format!("{name:?} is no namespace's name; give one with -n"))
    }
}
