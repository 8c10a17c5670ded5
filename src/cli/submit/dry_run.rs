//! `sparkyard submit --dry-run`: sends the pods that Spark would send to the API server as a dry run, and
//! shows the result.

use std::path::Path;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, PostParams};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::{SparkSubmit, read_file};
use super::target::Target;
use crate::allocator::Name;
use crate::cli::messages::refusal_of;
use crate::cli::screen::{self, Output, labelled, plain};
use crate::cli::session::failure;
use crate::json::entry;
use crate::kubernetes::{DEADLINE, within};
use crate::policy::{MinExecutors, Refusal, Role, Terms};
use crate::report::shared;
use crate::resources::Resources;
use crate::spark::annotations::{EXECUTOR_TERMS, PARTITION, USER, decode};
use crate::spark::predicted_pods::PredictedPods;
use crate::spark::sizing::{self, SizingError};
use crate::spark::terms;
use crate::spark::{observe, pod};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Prediction {
    admitted: bool,
    refusal: Option<String>,
    namespace: String,
    deploy_mode: &'static str,
    user: Option<Name>,
    queue: Option<Name>,
    partition: Option<Name>,
    /// The pod as admission would store it, or else as Spark would send it.
    driver: Option<PodSize>,
    executor: Option<PodSize>,
    initial_executors: u32,
    /// `None` for no limit.
    max_executors: Option<u32>,
}

#[derive(Serialize)]
struct PodSize {
    image: String,
    requests: Resources,
}

impl PodSize {
    fn of(pod: &Pod, role: Role) -> Option<Self> {
        let image = pod::spark_container(pod, role)?.1.image.clone()?;
        Some(Self { image, requests: shared(&pod::spec_requests(pod)) })
    }
}

enum Stop {
    Refused(String),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

struct DryRun<'a> {
    job: &'a SparkSubmit,
    target: &'a Target,
    predicted: PredictedPods<'a>,
    prediction: Prediction,
}

pub async fn run(
    job: &SparkSubmit,
    target: &Target,
    spark_version: &str,
    id: &str,
    output: &Output,
) -> anyhow::Result<()> {
    let settings = job.settings();
    let predicted = PredictedPods { settings: &settings, spark_version, id };
    let (initial_executors, most) = predicted.conf().executor_counts()?;
    let prediction = Prediction {
        namespace: target.namespace.clone(),
        deploy_mode: if job.is_cluster_mode { "cluster" } else { "client" },
        initial_executors,
        max_executors: Some(most).filter(|most| *most < u32::MAX),
        ..Prediction::default()
    };
    let mut dry_run = DryRun { job, target, predicted, prediction };
    let refusal = match dry_run.check().await {
        Ok(()) => None,
        Err(Stop::Refused(sentence)) => Some(sentence),
        Err(Stop::Failed(error)) => return Err(error),
    };
    let prediction = Prediction { admitted: refusal.is_none(), refusal, ..dry_run.prediction };
    let load = queue_load(target, &prediction).await;
    output.print(&prediction, || prediction.text(load))?;
    prediction.refusal.map_or(Ok(()), |sentence| Err(anyhow!(plain(&sentence))))
}

/// The terms that admission would give a client-mode job's executors. It is `None` if the dry run fails
/// or is refused.
pub async fn executor_terms(
    job: &SparkSubmit,
    target: &Target,
    spark_version: &str,
    id: &str,
) -> Option<Terms> {
    let settings = job.settings();
    let predicted = PredictedPods { settings: &settings, spark_version, id };
    let mut dry_run = DryRun { job, target, predicted, prediction: Prediction::default() };
    let template = dry_run.template(Role::Executor).ok()?;
    let executor = dry_run.predict(Role::Executor, template.as_deref()).ok()?;
    let stored = dry_run.try_to_create(&executor, Role::Executor).await.ok()?;
    decode(pod::annotation(&stored, EXECUTOR_TERMS)?)
}

impl DryRun<'_> {
    fn template(&self, role: Role) -> anyhow::Result<Option<String>> {
        let key = format!("spark.kubernetes.{role}.podTemplateFile");
        match self.job.get(&key).map(|path| path.strip_prefix("file://").unwrap_or(path)) {
            Some(path) if path.contains("://") => {
                screen::warn(format_args!(
                    "{key} is not a local file, so Sparkyard cannot check it beforehand"
                ));
                Ok(None)
            }
            path => path.map(|path| read_file(Path::new(path))).transpose().context(key),
        }
    }

    fn show(&mut self, pod: &Pod, role: Role) {
        let shown =
            if role == Role::Driver { &mut self.prediction.driver } else { &mut self.prediction.executor };
        *shown = PodSize::of(pod, role);
    }

    fn predict(&mut self, role: Role, template: Option<&str>) -> anyhow::Result<Value> {
        let raw = self.predicted.pod(role, template).map_err(|problem| anyhow!(problem))?;
        self.show(
            &Pod::deserialize(&raw).map_err(|_| anyhow!("the {role} pod template is not a pod"))?,
            role,
        );
        Ok(raw)
    }

    async fn check(&mut self) -> Result<(), Stop> {
        let template = self.template(Role::Executor)?;
        let mut executor = self.predict(Role::Executor, template.as_deref())?;
        if self.job.is_cluster_mode {
            let driver = self.predict(Role::Driver, self.template(Role::Driver)?.as_deref())?;
            let stored = self.try_to_create(&driver, Role::Driver).await?;
            self.check_executors(&stored, template.as_deref())?;
            // The driver does not exist, so the executor has to name the same queue, partition and image
            // itself.
            executor["metadata"]["labels"] = driver["metadata"]["labels"].clone();
            executor["metadata"]["labels"][crate::spark::annotations::ROLE_LABEL] =
                Role::Executor.as_str().into();
            executor["metadata"]["annotations"] = driver["metadata"]["annotations"].clone();
            *entry(&mut executor, &["metadata", "annotations", PARTITION]) =
                self.prediction.partition.as_deref().into();
            let own = executor["spec"]["containers"].as_array_mut().and_then(|list| list.last_mut());
            if let Some((own, size)) = own.zip(self.prediction.executor.as_ref()) {
                own["image"] = size.image.as_str().into();
            }
        }
        self.try_to_create(&executor, Role::Executor).await.map(drop)
    }

    /// Repeats the check that admission makes on the driver's ConfigMap, with the terms that it gave the
    /// driver.
    fn check_executors(&mut self, driver: &Pod, template: Option<&str>) -> Result<(), Stop> {
        let Some(terms) = pod::annotation(driver, EXECUTOR_TERMS).and_then(decode::<Terms>) else {
            return Ok(());
        };
        let refused = |cause| Stop::Refused(Refusal::ExecutorsRefused { cause: Box::new(cause) }.to_string());
        let (executor, sizing) =
            match sizing::predict(&self.predicted.conf(), template, self.predicted.spark_version, &terms) {
                Err(SizingError::Refused(cause)) => return Err(refused(cause)),
                other => other?,
            };
        self.show(&executor, Role::Executor);
        terms::check(&executor, Role::Executor, &terms).map_err(refused)?;
        let least = observe::job(driver, Role::Driver).min_executors.unwrap_or(MinExecutors::Auto);
        let (driver, counts) = (pod::spec_requests(driver), (sizing.initial, sizing.most));
        sizing::check_start(&terms, &driver, &sizing.executor.requests, least, counts).map_err(refused)
    }

    async fn try_to_create(&mut self, raw: &Value, role: Role) -> Result<Pod, Stop> {
        let (client, kind) = (self.target.session.client.clone(), ApiResource::erase::<Pod>(&()));
        let api = kube::Api::<DynamicObject>::namespaced_with(client, &self.target.namespace, &kind);
        let params = PostParams { dry_run: true, field_manager: None };
        let stored = match within(DEADLINE, api.create(&params, &DynamicObject::deserialize(raw)?)).await {
            Ok(stored) => Pod::deserialize(serde_json::to_value(stored)?)?,
            Err(error) => {
                return Err(match (refusal_of(&error), error.code()) {
                    (Some(sentence), _) => Stop::Refused(sentence.to_owned()),
                    (None, Some(400 | 403 | 404 | 422)) => {
                        Stop::Refused(format!("Kubernetes would refuse the {role}: {error}"))
                    }
                    (None, _) => Stop::Failed(failure(&format!("try the {role}"), &error)),
                });
            }
        };
        pod::annotation(&stored, USER)
            .context("Sparkyard did not see the pod; check that it is installed and running, and that the job names no other scheduler")?;
        self.show(&stored, role);
        let job = observe::job(&stored, role);
        self.prediction.user.get_or_insert(job.user);
        self.prediction.queue.get_or_insert(job.queue);
        self.prediction.partition.get_or_insert(job.partition);
        Ok(stored)
    }
}

/// How busy the queue is, for those who may see it.
async fn queue_load(target: &Target, prediction: &Prediction) -> Option<String> {
    let (path, partition) = (prediction.queue.as_ref()?, prediction.partition.as_ref()?);
    let report = target.session.status().await.ok()?;
    let queue = report.queue(path, partition)?;
    let (used, waiting) = (&queue.view.used + &queue.view.held, queue.tally.waiting_apps);
    Some(format!("{used}, of at most {}; applications waiting: {waiting}", queue.view.maximum))
}

impl Prediction {
    fn text(&self, load: Option<String>) -> String {
        let count = match self.max_executors {
            Some(most) if most == self.initial_executors => most.to_string(),
            Some(most) => format!("{} to {most}", self.initial_executors),
            None => format!("{} or more", self.initial_executors),
        };
        let size = |size: &PodSize| format!("{}; image {}", size.requests, size.image);
        let lines = [
            ("Namespace", Some(format!("{}, in {} mode", self.namespace, self.deploy_mode))),
            ("User", self.user.as_deref().map(str::to_owned)),
            ("Queue", self.queue.as_deref().map(str::to_owned)),
            ("Partition", self.partition.as_deref().map(str::to_owned)),
            ("In use", load),
            ("Driver", self.driver.as_ref().map(size)),
            ("Executors", self.executor.as_ref().map(|each| format!("{count}, each with {}", size(each)))),
        ];
        let lines: Vec<_> = lines.into_iter().filter_map(|(label, line)| Some((label, line?))).collect();
        let verdict = if self.admitted { "admitted" } else { "refused" };
        format!("The job would be {verdict}. Nothing was created.\n{}", labelled(&lines))
    }
}
