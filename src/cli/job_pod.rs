//! Finds the one pod of a job that `logs` or `ui` reads, or says where else to look.

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};

use super::find::{AppName, Search};
use super::screen::{note, program};
use super::session::{Namespaces, Session};
use crate::allocator::PodRef;
use crate::policy::text::some_of;
use crate::policy::{Links, Role};
use crate::spark::annotations::EXECUTOR_ID_LABEL;
use crate::spark::{app_from_pods, observe, pod};

pub struct JobPod {
    pub reference: PodRef,
    /// Spark's own, among any sidecars.
    pub container: Container,
    pub has_finished: bool,
    pub links: Links,
}

#[derive(Clone, Copy)]
pub enum Which {
    Driver,
    Executor(u32),
    /// The pod that has the name, or else the driver.
    Named,
}

/// The end of an error, with the addresses that outlive a pod.
pub fn elsewhere(links: &Links) -> String {
    let all = [("its logs are at", &links.logs), ("the History Server has it at", &links.history)];
    all.into_iter().filter_map(|(words, link)| Some(format!("; {words} {}", link.as_ref()?))).collect()
}

/// The pod has started. A name that several jobs share means the live one, or else the latest.
pub async fn find(session: &Session, name: &str, scope: &Namespaces, which: Which) -> anyhow::Result<JobPod> {
    let wanted = AppName::new(name, scope, session)?;
    let search = Search::new(session, true).await?;
    let found = search.find_to_read(&wanted).await?;
    let app = found.apps.first();
    if app.is_none() && found.pods.is_empty() {
        return Err(search.not_found(&wanted, &found));
    }
    let namespace = app.map_or(&*wanted.namespace, |app| &app.namespace);
    ensure!(
        !found.is_forbidden,
        "you may not read pods in namespace {namespace}; ask for get and list on them"
    );
    if found.apps.len() > 1 {
        note(format_args!("{} applications have this name; this is the latest", found.apps.len()));
    }
    // Outside the queues, a pod has only its label to say whose it is.
    let is_its_pod = |pod: &&Pod| match app {
        Some(app) if app.observed.is_none() => app_from_pods::belongs_to(pod, app),
        Some(app) => observe::app_id(pod) == &*app.id,
        None => true,
    };
    let mut pods = found.pods.iter().filter(is_its_pod);
    let ids = some_of(pods.clone().filter_map(|pod| pod::label(pod, EXECUTOR_ID_LABEL)));
    let chosen = match which {
        Which::Executor(id) => pods.find(|pod| pod::label(pod, EXECUTOR_ID_LABEL) == Some(&id.to_string())),
        Which::Named if found.pod.as_ref().and_then(pod::role).is_some() => found.pod.as_ref(),
        Which::Named | Which::Driver => pods.find(|pod| pod::role(pod) == Some(Role::Driver)),
    };
    let links = app.map(|app| app.links.clone()).unwrap_or_default();
    let (job, rest) =
        (format!("{namespace}/{}", app.map_or(&*wanted.name, |app| &app.id)), elsewhere(&links));
    let Some((chosen, role)) = chosen.and_then(|pod| Some((pod, pod::role(pod)?))) else {
        match which {
            Which::Executor(id) => {
                bail!("{job} has no pod for executor {id}; those that have one: {ids}{rest}")
            }
            _ if app.is_none_or(|app| app.client_mode) => {
                bail!(
                    "{job} has no driver pod; in client mode its log and its UI are where it was started{rest}"
                )
            }
            _ => bail!("the driver pod of {job} is gone{rest}"),
        }
    };
    let (reference, has_finished) = (observe::reference(chosen), observe::has_finished(chosen));
    ensure!(
        has_finished || observe::spark_pod(chosen, role, None).started.is_some(),
        "pod {0} has not started; `{1} why -n {namespace} {0}` says what holds it",
        reference.name,
        program()
    );
    let container = pod::spark_container(chosen, role).map(|(_, own)| own.clone()).unwrap_or_default();
    Ok(JobPod { reference, container, has_finished, links })
}
