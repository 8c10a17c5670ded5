//! The job that a command line describes, and the settings that make it a Sparkyard job.
//!
//! Settings can be credentials. No message repeats one, and none is copied from a file to the
//! command line, where other users could see it: see [`SparkSubmit::carry_over`].

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::ensure;

use super::command_line::CommandLine;
use crate::cli::files;
use crate::policy::names::{full_path, is_label_value, label_value};
use crate::policy::{AUTO, Role};
use crate::spark::annotations::{PARTITION, QUEUE_LABEL, QUEUE_PATH, SETTABLE};
use crate::spark::conf::SparkConf;
use crate::spark::executor_conf::{SparkSettings, in_properties};

pub const NAMESPACE: &str = "spark.kubernetes.namespace";
pub const CONTEXT: &str = "spark.kubernetes.context";
const MASTER: &str = "spark.master";
const DEPLOY_MODE: &str = "spark.submit.deployMode";
const YARN_QUEUE: &str = "spark.yarn.queue";
const IMAGE: &str = "spark.kubernetes.container.image";
const WAIT: &str = "spark.kubernetes.submission.waitAppCompletion";

/// The options that stand for a setting, each with the environment variable that applies if nothing else
/// sets it.
const OPTIONS: [(&str, &str, Option<&str>); 14] = [
    ("--master", MASTER, Some("MASTER")),
    ("--remote", "spark.remote", Some("SPARK_REMOTE")),
    ("--deploy-mode", DEPLOY_MODE, Some("DEPLOY_MODE")),
    ("--queue", YARN_QUEUE, None),
    ("--name", "spark.app.name", None),
    ("--driver-memory", "spark.driver.memory", Some("SPARK_DRIVER_MEMORY")),
    ("--driver-cores", "spark.driver.cores", None),
    ("--executor-memory", "spark.executor.memory", Some("SPARK_EXECUTOR_MEMORY")),
    ("--executor-cores", "spark.executor.cores", Some("SPARK_EXECUTOR_CORES")),
    ("--num-executors", "spark.executor.instances", None),
    ("--files", "spark.files", None),
    ("--jars", "spark.jars", None),
    ("--archives", "spark.archives", None),
    ("--py-files", "spark.submit.pyFiles", None),
];

pub struct SparkSubmit {
    pub line: CommandLine,
    /// The settings of each source. A later source overrides an earlier one.
    layers: Vec<SparkSettings>,
    /// What this command adds on the command line.
    added: SparkSettings,
    /// What it adds to a copy of the properties file, and that file's text.
    added_to_file: SparkSettings,
    properties: String,
    pub is_cluster_mode: bool,
    /// Whether to stay until a job in cluster mode has ended.
    pub waits: bool,
}

pub enum Master {
    /// None is given, or YARN.
    OfKubeconfig,
    Kubernetes(String),
    /// Local, standalone or Spark Connect.
    Other,
}

/// The setting for a label or an annotation.
pub fn key(role: Role, kind: &str, name: &str) -> String {
    format!("spark.kubernetes.{role}.{kind}.{name}")
}

/// The text of a file that spark-submit will read again, and so must not be a pipe.
pub fn read_file(path: &Path) -> anyhow::Result<String> {
    ensure!(path.is_file(), "{} is not a file; check the path", path.display());
    files::read(path)
}

impl SparkSubmit {
    pub fn new(
        line: CommandLine,
        defaults: Option<&Path>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Self> {
        let own_file = line.get("--properties-file").map(Path::new);
        let defaults = defaults.filter(|_| own_file.is_none() || line.get("--load-spark-defaults").is_some());
        let of_variables =
            OPTIONS.iter().filter_map(|(_, key, name)| Some((key.to_string(), variable((*name)?)?)));
        let mut layers = vec![of_variables.collect()];
        let mut properties = String::new();
        for path in
            defaults.into_iter().chain(own_file).chain(line.all("--extra-properties-file").map(Path::new))
        {
            let text = read_file(path)?;
            let conf = SparkConf::parse(&text);
            if Some(path) == own_file.or(defaults) {
                properties = text;
            }
            layers.push(conf.below("").map(|(key, value)| (key.to_owned(), value.to_owned())).collect());
        }
        let pairs = line.all("--conf").filter_map(|pair| pair.split_once('='));
        layers.push(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect());
        let options =
            OPTIONS.iter().filter_map(|(name, key, _)| Some((key.to_string(), line.get(name)?.to_owned())));
        layers.push(options.collect());
        let (added, added_to_file) = Default::default();
        let mut job =
            Self { line, layers, added, added_to_file, properties, is_cluster_mode: false, waits: true };
        job.is_cluster_mode =
            job.get(MASTER) == Some("yarn-cluster") || job.get(DEPLOY_MODE) == Some("cluster");
        job.waits = (job.first_of(&[WAIT, "spark.yarn.submit.waitAppCompletion"]))
            .is_none_or(|value| !value.eq_ignore_ascii_case("false"));
        Ok(job)
    }

    /// Every source of settings, the weakest first.
    fn sources(&self) -> impl DoubleEndedIterator<Item = &SparkSettings> {
        let (below, command_line) = self.layers.split_at(self.layers.len() - 2);
        below.iter().chain([&self.added_to_file]).chain(command_line).chain([&self.added])
    }

    fn is_on_command_line(&self, key: &str) -> bool {
        self.sources().rev().take(3).any(|source| source.contains_key(key))
    }

    /// The value of one of these keys. The last source that has any of them decides, and within it the
    /// first key.
    pub fn first_of(&self, keys: &[&str]) -> Option<&str> {
        let value = self.sources().rev().find_map(|source| keys.iter().find_map(|key| source.get(*key)))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    pub fn keys(&self) -> BTreeSet<String> {
        self.sources().flat_map(SparkSettings::keys).cloned().collect()
    }

    /// Gives the setting `to` a value that was made from the setting `from`. What came from a file goes
    /// to a file, unless only the command line can override `to`.
    pub fn carry_over(&mut self, from: &str, to: &str, value: &str) {
        if self.is_on_command_line(from) || self.is_on_command_line(to) {
            self.set(to, value);
        } else {
            self.added_to_file.insert(to.to_owned(), value.to_owned());
        }
    }

    /// The text of the properties file that has to replace the job's, if any has to.
    pub fn properties(&self) -> Option<String> {
        in_properties(&self.properties, &self.added_to_file).filter(|_| !self.added_to_file.is_empty())
    }

    /// Adds the settings that no source has, and returns their keys.
    pub fn take_defaults<'a>(&mut self, defaults: &'a SparkSettings) -> Vec<&'a str> {
        let known = self.keys();
        let lacking: Vec<_> = defaults.iter().filter(|(key, _)| !known.contains(*key)).collect();
        lacking.iter().for_each(|(key, value)| self.set(key, value));
        self.gather_annotations();
        lacking.into_iter().map(|(key, _)| key.as_str()).collect()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.first_of(&[key])
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.added.insert(key.to_owned(), value.to_owned());
    }

    pub fn master(&self) -> Master {
        match self.get(MASTER) {
            _ if self.get("spark.remote").is_some() => Master::Other,
            None | Some("yarn" | "yarn-cluster" | "yarn-client") => Master::OfKubeconfig,
            Some(master) => match master.strip_prefix("k8s://") {
                Some(url) if url.contains("://") => Master::Kubernetes(url.to_owned()),
                Some(host) => Master::Kubernetes(format!("https://{host}")),
                None => Master::Other,
            },
        }
    }

    pub fn set_master(&mut self, url: &str) {
        self.set(MASTER, &format!("k8s://{}", url.trim_end_matches('/')));
    }

    /// The role of the application's first pod, and the other one.
    pub fn roles(&self) -> [Role; 2] {
        if self.is_cluster_mode { [Role::Driver, Role::Executor] } else { [Role::Executor, Role::Driver] }
    }

    /// Puts the job's annotations on its first pod. Each role has its own partition, so a driver never gets
    /// its executors', and executors in client mode get the driver's only if they have none.
    fn gather_annotations(&mut self) {
        for name in SETTABLE {
            let [own, other] = self.roles().map(|role| key(role, "annotation", name));
            let value = match name {
                PARTITION => self.get(&own).or(self.get(&other).filter(|_| !self.is_cluster_mode)),
                _ => self.first_of(&[&own, &other]),
            };
            if let Some(value) = value.map(str::to_owned) {
                self.set(&own, &value);
            }
        }
    }

    /// Puts the queue and Sparkyard's annotations on the application's first pod. In cluster mode it also
    /// tells spark-submit not to wait, since this command does.
    pub fn adapt(&mut self) {
        let [role, other] = self.roles();
        let label = key(role, "label", QUEUE_LABEL);
        if let Some(queue) = self.first_of(&[&label, &key(other, "label", QUEUE_LABEL), YARN_QUEUE]) {
            let queue = queue.to_owned();
            if is_label_value(&queue) {
                self.set(&label, &queue);
            } else {
                self.set(&label, &label_value(&full_path(&queue)));
                self.set(&key(role, "annotation", QUEUE_PATH), &full_path(&queue));
            }
            // A `spark.yarn.queue` that names another queue is overwritten, or Spark would report it as
            // ignored.
            if self.layers.iter().any(|layer| layer.get(YARN_QUEUE).is_some_and(|own| *own != queue)) {
                self.set(YARN_QUEUE, &queue);
            }
        }
        self.gather_annotations();
        if self.get(IMAGE).is_none() {
            self.set(IMAGE, AUTO);
        }
        if self.is_cluster_mode {
            self.set(DEPLOY_MODE, "cluster");
            self.set(WAIT, "false");
        }
    }

    /// The arguments for spark-submit. The added settings come last among the options, where they
    /// override the others.
    pub fn arguments(&self, properties: Option<&Path>) -> Vec<OsString> {
        let added = self.added.iter().flat_map(|(key, value)| {
            match OPTIONS.iter().find(|(_, own, _)| own == key && key != YARN_QUEUE) {
                Some((option, ..)) => [option.to_string(), value.clone()],
                None => ["--conf".to_owned(), format!("{key}={value}")],
            }
        });
        let (before, after) = (self.line.written.iter().cloned(), self.line.application.iter().cloned());
        let file = properties.into_iter().flat_map(|path| ["--properties-file".into(), path.into()]);
        before.chain(file).chain(added.map(OsString::from)).chain(after).collect()
    }

    /// All settings, with those that spark-submit works out itself.
    pub fn settings(&self) -> SparkSettings {
        let application = self.line.application.first().map(Path::new).unwrap_or(Path::new(""));
        let file = application.file_name().unwrap_or_default().to_string_lossy();
        let mut settings = SparkSettings::from([(
            "spark.app.name".to_owned(),
            self.line.get("--class").unwrap_or(&file).to_owned(),
        )]);
        settings.extend(self.sources().flat_map(SparkSettings::clone));
        let kind = match file.rsplit_once('.') {
            Some((_, "py")) => "python",
            Some((_, "R" | "r")) => "r",
            _ => "java",
        };
        // Only in cluster mode does Spark size executors by the application's language.
        if self.is_cluster_mode {
            settings.insert("spark.kubernetes.resource.type".to_owned(), kind.to_owned());
        }
        settings
    }
}
