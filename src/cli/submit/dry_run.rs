//! Sends the pods that Spark would send to the API server as a dry run. Every submit does so first, and
//! `--dry-run` shows the result.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ApiResource, DynamicObject, PostParams};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::job::{SparkSubmit, read_file};
use super::obstacles;
use super::target::Target;
use crate::allocator::Name;
use crate::cli::messages::refusal_of;
use crate::cli::screen::{self, Output, labelled, plain};
use crate::cli::session::failure;
use crate::kubernetes::{DEADLINE, within};
use crate::policy::{DEFAULT_PARTITION, MinExecutors, Refusal, Role, Terms};
use crate::report::shared;
use crate::resources::Resources;
use crate::spark::annotations::{EXECUTOR_TERMS, PARTITION, PREVIEW, USER, decode};
use crate::spark::executor_conf::SparkSettings;
use crate::spark::predicted_pods::PredictedPods;
use crate::spark::preview::{Misfit, Preview};
use crate::spark::sizing::{self, SizingError};
use crate::spark::terms;
use crate::spark::{observe, patch, pod};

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
    executor_partition: Option<Name>,
    /// The pod as admission would store it, or else as Spark would send it.
    driver: Option<PodSize>,
    executor: Option<PodSize>,
    initial_executors: u32,
    /// `None` for no limit.
    max_executors: Option<u32>,
    warnings: Vec<String>,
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

/// What a dry run is of.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub target: &'a Target,
    pub spark_version: &'a str,
    pub id: &'a str,
    /// The user that Spark will name on the job's first pod, as far as it is known.
    pub proxy_user: Option<&'a str>,
}

struct DryRun<'a> {
    job: &'a SparkSubmit,
    target: &'a Target,
    predicted: PredictedPods<'a>,
    prediction: Prediction,
    /// What would keep the job from running even if it were admitted.
    obstacles: Vec<String>,
    /// What admission gave the job's first pod.
    executor_terms: Option<Terms>,
    /// Whether the job's partition or account is in doubt, as when a template could not be read.
    is_partial: bool,
}

impl<'a> Trial<'a> {
    fn begin(self, job: &'a SparkSubmit, settings: &'a SparkSettings) -> DryRun<'a> {
        let Self { target, spark_version, id, proxy_user } = self;
        let predicted = PredictedPods { settings, spark_version, id, proxy_user };
        let obstacles = obstacles::in_settings(job, &predicted.conf());
        DryRun {
            job,
            target,
            predicted,
            prediction: Prediction::default(),
            obstacles,
            executor_terms: None,
            is_partial: false,
        }
    }

    /// What admission says beside the job's first pod. It is `None` if the dry run fails or is refused.
    pub async fn preview(self, job: &SparkSubmit) -> Option<Preview> {
        let (settings, [role, _]) = (job.settings(), job.roles());
        let mut dry_run = self.begin(job, &settings);
        let template = dry_run.template(role).ok()?;
        let pod = dry_run.predict(role, template.as_deref()).ok()?;
        preview_in(&dry_run.send(&pod, role).await.ok()?)
    }

    /// `--dry-run`.
    pub async fn show(self, job: &SparkSubmit, output: &Output) -> anyhow::Result<()> {
        let settings = job.settings();
        let mut dry_run = self.begin(job, &settings);
        let (initial_executors, most) = dry_run.predicted.conf().executor_counts()?;
        let refusal = match dry_run.check().await {
            Ok(()) => None,
            Err(Stop::Refused(sentence)) => Some(sentence),
            Err(Stop::Failed(error)) => return Err(error),
        };
        let faults: Vec<_> = refusal.into_iter().chain(dry_run.obstacles).collect();
        let prediction = Prediction {
            admitted: faults.is_empty(),
            refusal: Some(faults.join("\n")).filter(|text| !text.is_empty()),
            namespace: self.target.namespace.clone(),
            deploy_mode: if job.is_cluster_mode { "cluster" } else { "client" },
            initial_executors,
            max_executors: Some(most).filter(|most| *most < u32::MAX),
            ..dry_run.prediction
        };
        prediction.warnings.iter().for_each(screen::warn);
        let load = queue_load(self.target, &prediction).await;
        output.print(&prediction, || prediction.text(load))?;
        fail_with(&faults)
    }

    /// Stops a real submit at an obstacle, and returns the executors' terms if they are known.
    ///
    /// A refusal alone is left to the real admission, since a job's code or a remote template can make its
    /// pods differ from the predicted ones.
    pub async fn clear(self, job: &SparkSubmit) -> anyhow::Result<Option<Terms>> {
        let settings = job.settings();
        let mut dry_run = self.begin(job, &settings);
        let verdict = dry_run.check().await;
        dry_run.prediction.warnings.iter().for_each(screen::warn);
        // A queue that refuses the job has supplied none of its settings, which may be the cause.
        if let Err(Stop::Refused(sentence)) = verdict
            && !dry_run.obstacles.is_empty()
        {
            dry_run.obstacles.insert(0, sentence);
        }
        fail_with(&dry_run.obstacles).map(|()| dry_run.executor_terms)
    }
}

fn fail_with(faults: &[String]) -> anyhow::Result<()> {
    ensure!(
        faults.is_empty(),
        "{}",
        faults.iter().map(|fault| plain(fault)).collect::<Vec<_>>().join("\nerror: ")
    );
    Ok(())
}

fn preview_in(stored: &Pod) -> Option<Preview> {
    decode(pod::annotation(stored, PREVIEW)?)
}

impl DryRun<'_> {
    fn template(&mut self, role: Role) -> anyhow::Result<Option<String>> {
        let key = format!("spark.kubernetes.{role}.podTemplateFile");
        match self.job.get(&key).map(|path| path.strip_prefix("file://").unwrap_or(path)) {
            Some(path) if path.contains("://") => {
                let warning = format!("{key} is not a local file, so Sparkyard cannot check it beforehand");
                self.prediction.warnings.push(warning);
                self.is_partial = true;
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
            let own_template = self.template(Role::Driver)?;
            let driver = self.predict(Role::Driver, own_template.as_deref())?;
            let stored = self.try_to_create(&driver, Role::Driver).await?;
            let own_partition = executor["metadata"]["annotations"][PARTITION].as_str().map(Name::from);
            let is_apart = own_partition.is_some() && own_partition != self.prediction.partition;
            self.check_executors(&stored, template.as_deref(), is_apart)?;
            // The driver does not exist, so the executor has to name the same queue, partition and image
            // itself.
            executor["metadata"]["labels"] = driver["metadata"]["labels"].clone();
            executor["metadata"]["labels"][crate::spark::annotations::ROLE_LABEL] =
                Role::Executor.as_str().into();
            executor["metadata"]["annotations"] = driver["metadata"]["annotations"].clone();
            patch::annotate(&mut executor, PARTITION, None);
            let own = executor["spec"]["containers"].as_array_mut().and_then(|list| list.last_mut());
            if let Some((own, size)) = own.zip(self.prediction.executor.as_ref()) {
                own["image"] = size.image.as_str().into();
            }
            let partition = match own_partition {
                None if executor["spec"]["nodeSelector"] != driver["spec"]["nodeSelector"] => {
                    self.selected_partition(&executor).await?
                }
                own => own,
            };
            let partition = partition.or(self.prediction.partition.clone());
            patch::annotate(&mut executor, PARTITION, partition.as_deref().map(str::to_owned));
        }
        self.try_to_create(&executor, Role::Executor).await.map(drop)
    }

    /// The partition that an executor's node selector picks, if it picks one. Otherwise an executor without
    /// a driver gets its queue's, while a real one follows its driver.
    async fn selected_partition(&mut self, executor: &Value) -> Result<Option<Name>, Stop> {
        let stored = self.send(executor, Role::Executor).await?;
        let (given, usual) =
            (observe::job(&stored, Role::Executor).partition, preview_in(&stored).unwrap_or_default());
        let is_usual = *given == usual.default_partition;
        // No selector picks the default partition, but one may have picked the queue's.
        self.is_partial |=
            is_usual && *given != *DEFAULT_PARTITION && Some(&given) != self.prediction.partition.as_ref();
        Ok(Some(given).filter(|_| !is_usual))
    }

    /// Repeats the check that admission makes on the driver's ConfigMap, with the terms that it gave the
    /// driver.
    fn check_executors(&mut self, driver: &Pod, template: Option<&str>, is_apart: bool) -> Result<(), Stop> {
        let Some(terms) = pod::annotation(driver, EXECUTOR_TERMS).and_then(decode::<Terms>) else {
            return Ok(());
        };
        // The executors may choose another partition, which their own dry run checks.
        let ceilings = if is_apart { Vec::new() } else { terms.ceilings };
        let terms = Terms { pool: Default::default(), ceilings, ..terms };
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

    async fn send(&self, raw: &Value, role: Role) -> Result<Pod, Stop> {
        let (client, kind) = (self.target.session.client.clone(), ApiResource::erase::<Pod>(&()));
        let api = kube::Api::<DynamicObject>::namespaced_with(client, &self.target.namespace, &kind);
        let params = PostParams { dry_run: true, field_manager: None };
        let stored = match within(DEADLINE, api.create(&params, &DynamicObject::deserialize(raw)?)).await {
            Ok(stored) => Pod::deserialize(serde_json::to_value(stored)?)?,
            Err(error) => {
                return Err(match (refusal_of(&error), error.code()) {
                    (Some(sentence), _) => Stop::Refused(Refusal::with_queue_flag(sentence)),
                    (None, Some(400 | 403 | 404 | 422)) => {
                        Stop::Refused(format!("Kubernetes would refuse the {role}: {error}"))
                    }
                    (None, _) => Stop::Failed(failure(&format!("try the {role}"), &error)),
                });
            }
        };
        pod::annotation(&stored, USER)
            .context("Sparkyard did not see the pod; check that it is installed and running, that the namespace's mode is enforce, and that the job names no other scheduler")?;
        Ok(stored)
    }

    async fn try_to_create(&mut self, raw: &Value, role: Role) -> Result<Pod, Stop> {
        let stored = self.send(raw, role).await?;
        self.show(&stored, role);
        let job = observe::job(&stored, role);
        self.prediction.user.get_or_insert(job.user);
        self.prediction.queue.get_or_insert(job.queue);
        self.prediction.executor_partition = Some(job.partition.clone()).filter(|_| role == Role::Executor);
        self.prediction.partition.get_or_insert(job.partition);
        self.executor_terms = self.executor_terms.take().or(job.terms.as_deref().and_then(decode));
        self.heed(preview_in(&stored).unwrap_or_default(), &stored, role);
        Ok(stored)
    }

    fn heed(&mut self, preview: Preview, stored: &Pod, role: Role) {
        let conf = self.predicted.conf();
        let has_executors = conf.executor_counts().is_ok_and(|(_, most)| most > 0);
        let mut note = |is_certain: bool, sentence: String| {
            if is_certain && !self.is_partial { &mut self.obstacles } else { &mut self.prediction.warnings }
                .push(sentence)
        };
        match preview.misfit.filter(|_| role == Role::Driver || has_executors) {
            Some(Misfit { fault, remedy, may_grow: false }) => note(true, format!("{fault}; {remedy}")),
            Some(Misfit { fault, remedy, .. }) => note(
                false,
                format!("{fault}; it waits until an autoscaler adds one that fits, or else {remedy}"),
            ),
            None => {}
        }
        if !preview.denied_verbs.is_empty() && obstacles::uses_own_account(&conf) {
            let (account, namespace) = (pod::account(stored), &self.target.namespace);
            let sentence = format!(
                "the driver's service account {account} may not {} pods in namespace {namespace}, which it needs for its executors; name another in spark.kubernetes.authenticate.driver.serviceAccountName, or see `{} doctor -n {namespace}`",
                preview.denied_verbs.join(", "),
                screen::program()
            );
            note(has_executors && preview.denied_verbs.iter().any(|verb| verb == "create"), sentence);
        }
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
        let partition = self.partition.as_ref().map(|first| match &self.executor_partition {
            Some(other) if other != first => format!("{first} for the driver, {other} for the executors"),
            _ => first.to_string(),
        });
        let lines = [
            ("Namespace", Some(format!("{}, in {} mode", self.namespace, self.deploy_mode))),
            ("User", self.user.as_deref().map(str::to_owned)),
            ("Queue", self.queue.as_deref().map(str::to_owned)),
            ("Partition", partition),
            ("In use", load),
            ("Driver", self.driver.as_ref().map(size)),
            ("Executors", self.executor.as_ref().map(|each| format!("{count}, each with {}", size(each)))),
        ];
        let lines: Vec<_> = lines.into_iter().filter_map(|(label, line)| Some((label, line?))).collect();
        let verdict = if self.admitted { "admitted" } else { "refused" };
        format!("The job would be {verdict}. Nothing was created.\n{}", labelled(&lines))
    }
}
