//! The steps of one submission: translate the job, ask its queue, check it, and run its attempts.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Instant;

use super::attempts::Attempts;
use super::dry_run::Trial;
use super::follow::{self, FailedAttempt, Signals};
use super::installation::SparkInstallation;
use super::job::{SparkSubmit, key};
use super::private_file::PrivateFile;
use super::target::Target;
use super::yarn_settings;
use crate::cli::screen::{self, Output};
use crate::kubernetes::now;
use crate::policy::Role;
use crate::spark::executor_conf;
use crate::spark::proxy_user::SPARK_USER;

/// The label by which this command finds the pods of its own submission.
const SUBMISSION_LABEL: &str = "sparkyard.io/submission";
const POD_NAME: &str = "spark.kubernetes.driver.pod.name";

pub struct Launch<'a> {
    job: SparkSubmit,
    target: &'a Target,
    spark: &'a SparkInstallation,
    /// The application id of the dry runs.
    id: String,
    /// The user that Spark is to name on the job's first pod.
    proxy_user: Option<String>,
    /// False once it is known that Sparkyard will not go by that name.
    may_be_gateway: bool,
    attempts: Attempts,
}

fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl<'a> Launch<'a> {
    pub async fn prepare(
        mut job: SparkSubmit,
        target: &'a Target,
        spark: &'a SparkInstallation,
    ) -> anyhow::Result<Self> {
        yarn_settings::translate(&mut job).iter().for_each(screen::warn);
        if let Some(name) =
            spark.variable("SPARK_YARN_APP_NAME").filter(|_| job.get("spark.app.name").is_none())
        {
            job.set("spark.app.name", &name);
        }
        job.adapt();
        let of_process = spark.variable(SPARK_USER).filter(|_| !job.is_cluster_mode);
        let proxy_user = job.line.get("--proxy-user").map(str::to_owned).or(of_process);
        let (id, attempts) = (format!("spark-{}", new_id()), Attempts::of(&job, None)?);
        let mut launch = Self { job, target, spark, id, proxy_user, may_be_gateway: true, attempts };
        let Some(preview) = launch.trial().preview(&launch.job).await else { return Ok(launch) };
        let supplied = launch.job.take_defaults(&preview.spark_conf);
        if !supplied.is_empty() {
            screen::note(format_args!("The queue supplies {}", supplied.join(", ")));
        }
        yarn_settings::keep_executors_in(&mut launch.job, &preview.default_partition);
        launch.attempts = Attempts::of(&launch.job, preview.max_attempts)?;
        launch.may_be_gateway = preview.gateway_name.is_some();
        launch.proxy_user = launch.proxy_user.or(preview.gateway_name);
        Ok(launch)
    }

    fn trial(&self) -> Trial<'_> {
        let spark_version = self.spark.version.as_deref().unwrap_or_default();
        Trial { target: self.target, spark_version, id: &self.id, proxy_user: self.proxy_user.as_deref() }
    }

    pub async fn show(self, output: &Output) -> anyhow::Result<()> {
        self.trial().show(&self.job, output).await
    }

    pub async fn run(mut self, program: &Path) -> anyhow::Result<ExitCode> {
        let terms = self.trial().clear(&self.job).await?;
        let mut variables = self.target.variables();
        if !self.job.is_cluster_mode {
            // In cluster mode, admission writes the executors' terms into the driver's ConfigMap. Here they
            // are set if Spark's version is known, since the image can depend on it.
            if let Some(terms) = terms.filter(|_| self.spark.version.is_some()) {
                let conf = self.job.settings().into_iter().collect();
                executor_conf::settings(&conf, &terms)
                    .iter()
                    .for_each(|(key, value)| self.job.set(key, value));
            }
            // Executors name their user only by this variable, which beats `--proxy-user` in Spark.
            let user = self.proxy_user.iter().filter(|_| self.may_be_gateway);
            variables.extend(user.map(|user| (SPARK_USER, user.into())));
        }
        let mut signals = Signals::catch()?;
        let properties = self.job.properties().as_deref().map(PrivateFile::new).transpose()?;
        let pod_name = self.job.get(POD_NAME).map(str::to_owned);
        loop {
            let id = new_id();
            for role in [Role::Driver, Role::Executor] {
                self.job.set(&key(role, "label", SUBMISSION_LABEL), &id);
            }
            let mut command = Command::new(program);
            self.spark.pass(&mut command, &variables);
            command.args(self.job.arguments(properties.as_ref().map(PrivateFile::path)));
            let label = format!("{SUBMISSION_LABEL}={id}");
            let failure = match follow::run(command, &self.job, self.target, &label, &mut signals).await {
                Err(error) if error.is::<FailedAttempt>() => error,
                result => return result,
            };
            let Some(next) = self.attempts.after_failure(Instant::now()) else { return Err(failure) };
            screen::warn(failure);
            screen::note(format_args!(
                "{} sparkyard: submitting attempt {next} of {}",
                now(),
                self.attempts.most
            ));
            // The failed driver stays, with its log and its name.
            pod_name.iter().for_each(|name| self.job.set(POD_NAME, &format!("{name}-{}", &id[..6])));
        }
    }
}
