//! Finds the application that a name stands for, in the leader's report and among the pods.
//! A user may lack the right to either. Pods are fresher, and the report knows more.

use anyhow::{anyhow, bail};
use k8s_openapi::api::core::v1::Pod;

use super::operators::NAME_LABELS;
use super::session::{Namespaces, NoReport, Session, failure, is_stale};
use crate::kubernetes::{CallError, DEADLINE, now, within};
use crate::policy::names::{is_label_value, is_object_name};
use crate::policy::text::{quoted, some_of};
use crate::report::{AppView, Report};
use crate::spark::annotations::{APP_ID_LABEL, APP_NAME_LABEL};
use crate::spark::{app_from_pods, observe, pod};

/// What kubectl puts before a name.
const KINDS: [&str; 5] = ["pod", "pods", "sparkapplication", "sparkapplications", "sparkapp"];

pub struct Search<'a> {
    pub session: &'a Session,
    pub report: Result<Report, NoReport>,
}

pub struct AppName {
    pub name: String,
    pub namespace: String,
    /// Whether the namespace was asked for, and is not just the kubeconfig's.
    has_explicit_namespace: bool,
}

#[derive(Default)]
pub struct Found {
    /// The applications, all of one namespace: live ones first, then the newest.
    pub apps: Vec<AppView>,
    /// The pod that has exactly this name.
    pub pod: Option<Pod>,
    /// All pods with those applications' ids.
    pub pods: Vec<Pod>,
    /// Whether Kubernetes refused to show pods.
    pub is_forbidden: bool,
}

impl AppName {
    /// Reads `NAME`, `KIND/NAME` or `NAMESPACE/NAME`.
    pub fn new(text: &str, scope: &Namespaces, session: &Session) -> anyhow::Result<Self> {
        let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
        let is_kind = |prefix: &&str| KINDS.contains(&prefix.split('.').next().unwrap_or_default());
        let given = prefix.filter(|prefix| !is_kind(prefix)).or(scope.namespace.as_deref());
        Ok(Self {
            name: name.to_owned(),
            namespace: session.namespace(given)?,
            has_explicit_namespace: given.is_some(),
        })
    }
}

impl Found {
    pub fn pods_of<'a>(&'a self, app: &'a AppView) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(|pod| app_from_pods::belongs_to(pod, app))
    }

    pub fn driver_of<'a>(&'a self, app: &AppView) -> Option<&'a Pod> {
        self.pods.iter().find(|pod| observe::uid(pod) == (*app.uid).into())
    }
}

impl<'a> Search<'a> {
    pub async fn new(session: &'a Session, with_history: bool) -> anyhow::Result<Self> {
        match session.report(with_history).await {
            Err(NoReport::Failed(error)) => Err(error),
            report => Ok(Self { session, report }),
        }
    }

    /// Looks in the wanted namespace. If that has no match and was not given explicitly, a match in
    /// exactly one other namespace is taken.
    pub async fn find(&self, wanted: &AppName) -> anyhow::Result<Found> {
        let here = self.find_in(&wanted.namespace, &wanted.name).await?;
        if !here.apps.is_empty() || here.pod.is_some() || wanted.has_explicit_namespace {
            return Ok(here);
        }
        let mut others: Vec<_> = self.listed(&wanted.name, None).iter().map(|app| &*app.namespace).collect();
        others.sort_unstable();
        others.dedup();
        match others[..] {
            [] => Ok(here),
            [only] => self.find_in(only, &wanted.name).await,
            _ => bail!(
                "{} is in several namespaces; pick one of {} with -n",
                quoted(&wanted.name),
                some_of(others)
            ),
        }
    }

    /// Also tries the label that Spark makes of the name, which is all that pods show. Several names give
    /// one label, so this is not for orders.
    pub async fn find_to_read(&self, wanted: &AppName) -> anyhow::Result<Found> {
        let found = self.find(wanted).await?;
        let lower = wanted.name.to_lowercase();
        let words: Vec<_> =
            lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let label = words.join("-");
        if !found.apps.is_empty() || found.pod.is_some() || label == wanted.name || label.is_empty() {
            return Ok(found);
        }
        self.find_in(&wanted.namespace, &label).await
    }

    pub fn not_found(&self, wanted: &AppName, found: &Found) -> anyhow::Error {
        let (name, namespace) = (quoted(&wanted.name), &wanted.namespace);
        match (&self.report, found.is_forbidden) {
            _ if found.pod.as_ref().and_then(pod::role).is_some() => {
                anyhow!("pod {name} is in none of Sparkyard's queues; try kubectl describe pod")
            }
            _ if found.pod.is_some() => anyhow!("pod {name} is not Spark's; try kubectl describe pod"),
            (Err(cause), true) => {
                anyhow!("you may not read pods in namespace {namespace}, so check -n; and {cause}")
            }
            (Err(cause), false) => anyhow!(
                "no pod, application or SparkApplication in namespace {namespace} is called {name}, so check the name and -n; a job whose pods are gone is only in the history, and {cause}"
            ),
            (Ok(_), _) => anyhow!(
                "no pod, application or SparkApplication in namespace {namespace} is called {name}; `{} apps --state all` lists the applications",
                super::screen::program()
            ),
        }
    }

    /// The report's applications for a name. `spark.app.name` is tried last, since many applications
    /// share one.
    fn listed<'s>(&'s self, name: &'s str, namespace: Option<&str>) -> Vec<&'s AppView> {
        let Ok(report) = &self.report else { return Vec::new() };
        let is_there = |app: &&AppView| namespace.is_none_or(|namespace| *app.namespace == *namespace);
        let exact: Vec<_> = report.find(name).map(|app| &**app).filter(is_there).collect();
        let by_name = report.apps.iter().map(|app| &**app).filter(|app| app.is_named(name)).filter(is_there);
        if exact.is_empty() { by_name.collect() } else { exact }
    }

    async fn find_in(&self, namespace: &str, name: &str) -> anyhow::Result<Found> {
        let (listed, mut found) = (self.listed(name, Some(namespace)), Found::default());
        match self.read_pods(namespace, name, listed.first().copied(), &mut found).await {
            Err(error) if error.code() == Some(403) => found.is_forbidden = true,
            Err(error) => return Err(failure("read pods", &error)),
            Ok(()) => {}
        }
        let named = found.pod.as_ref().filter(|pod| pod::role(pod).is_some());
        if found.pods.is_empty() {
            found.pods.extend(named.cloned());
        }
        let seen =
            app_from_pods::apps(found.pods.iter().filter(|pod| observe::is_admitted(pod)), now()).into_iter();
        let seen = seen.filter(|app| named.is_none_or(|pod| app_from_pods::belongs_to(pod, app)));
        let mut apps: Vec<_> = seen.map(|seen| self.best_view(seen)).collect();
        for app in listed.into_iter().filter(|_| named.is_none()) {
            if apps.iter().all(|known| !known.is_same_run(app)) {
                apps.push(app.clone());
            }
        }
        apps.sort_by_key(|app| (app.state.has_ended(), std::cmp::Reverse(app.submitted)));
        Ok(Found { apps, ..found })
    }

    async fn read_pods(
        &self,
        namespace: &str,
        name: &str,
        listed: Option<&AppView>,
        found: &mut Found,
    ) -> Result<(), CallError> {
        if is_object_name(name) {
            found.pod = within(DEADLINE, self.session.pods(namespace).get_opt(name)).await?;
        }
        let labels = match found.pod.as_ref().filter(|pod| pod::role(pod).is_some()) {
            Some(pod) => vec![(APP_ID_LABEL, observe::app_id(pod))],
            None => {
                let own = [APP_ID_LABEL].into_iter().chain(NAME_LABELS).map(|key| (key, name));
                own.chain(listed.map(|app| (APP_ID_LABEL, &*app.id)))
                    .chain([(APP_NAME_LABEL, name)])
                    .collect()
            }
        };
        for (key, value) in labels.into_iter().filter(|(_, value)| is_label_value(value) && !value.is_empty())
        {
            let mut pods = self.session.spark_pods(namespace, Some((key, value))).await?;
            // Executors may have another name than their driver, so only its id finds them all.
            if let Some(id) = pods.first().and_then(|pod| pod::label(pod, APP_ID_LABEL)).map(str::to_owned)
                && key == APP_NAME_LABEL
            {
                pods.retain(|pod| observe::app_id(pod) != id);
                pods.extend(self.session.spark_pods(namespace, Some((APP_ID_LABEL, &id))).await?);
            }
            if !pods.is_empty() {
                found.pods = pods;
                break;
            }
        }
        Ok(())
    }

    /// The report's view of a run, unless the run's pods show that the report is out of date.
    fn best_view(&self, seen: AppView) -> AppView {
        let Ok(report) = &self.report else { return seen };
        let mut runs = report.apps.iter().flat_map(|app| [app].into_iter().chain(&app.earlier_attempts));
        let Some(listed) = runs.find(|run| run.is_same_run(&seen)) else { return seen };
        let is_behind = is_stale(report)
            || seen.state.has_ended() && !seen.client_mode
            || seen.state > listed.state && !seen.client_mode
            || seen.wait.is_some() && listed.wait.is_none()
            || seen.waiting_pods == 0 && listed.wait.is_some();
        if listed.state.has_ended() {
            (**listed).clone()
        } else if is_behind {
            AppView {
                moments: listed.moments.clone(),
                display_name: listed.display_name.clone(),
                exits: listed.exits.clone(),
                links: if seen.state.has_ended() {
                    listed.without_pods().links
                } else {
                    listed.links.clone()
                },
                earlier_attempts: listed.earlier_attempts.clone(),
                ..seen
            }
        } else {
            AppView { problem: seen.problem.or(listed.problem.clone()), ..(**listed).clone() }
        }
    }
}
