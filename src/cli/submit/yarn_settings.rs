//! Translates the `spark.yarn.*` settings of Spark 3.5 and 4, which Spark ignores on Kubernetes.
//!
//! `job` handles `queue` and `submit.waitAppCompletion`, and `attempts` the settings for another attempt.

use std::collections::BTreeMap;

use super::attempts::{MAX_ATTEMPTS, VALIDITY};
use super::job::{SparkSubmit, key};
use crate::policy::Role;
use crate::policy::text::one_line;
use crate::spark::annotations::{PARTITION, PRIORITY, TAGS};
use crate::yarn::partition_of_label;

const PREFIX: &str = "spark.yarn.";
const AM_LABEL: &str = "spark.yarn.am.nodeLabelExpression";

/// Settings with another name.
const RENAMED: [(&str, &str); 10] = [
    ("driver.memoryOverhead", "spark.driver.memoryOverhead"),
    ("executor.memoryOverhead", "spark.executor.memoryOverhead"),
    ("max.executor.failures", "spark.executor.maxNumFailures"),
    ("max.worker.failures", "spark.executor.maxNumFailures"),
    ("executor.failuresValidityInterval", "spark.executor.failuresValidityInterval"),
    ("keytab", "spark.kerberos.keytab"),
    ("principal", "spark.kerberos.principal"),
    ("kerberos.relogin.period", "spark.kerberos.relogin.period"),
    ("access.hadoopFileSystems", "spark.kerberos.access.hadoopFileSystems"),
    ("access.namenodes", "spark.kerberos.access.hadoopFileSystems"),
];
/// Lists of files, which add to the other list.
const MERGED: [(&str, &str); 4] = [
    ("dist.files", "spark.files"),
    ("dist.jars", "spark.jars"),
    ("dist.archives", "spark.archives"),
    ("dist.pyFiles", "spark.submit.pyFiles"),
];
/// Settings that work as they are, in this command or in Spark.
const KEPT: [&str; 4] =
    ["queue", "submit.waitAppCompletion", "kerberos.renewal.excludeHadoopFileSystems", "isPython"];
/// What to do without the settings whose keys start like this. The first match counts.
const ADVICE: [(&[&str], &str); 10] = [
    (
        &["maxAppAttempts", "am.attemptFailuresValidityInterval"],
        "only a job in cluster mode that this command waits for is submitted again",
    ),
    (&["am.", "appMasterEnv."], "there is no application master beside the driver"),
    (
        &["driver.resource.", "executor.resource.", "resourceGpu", "resourceFpga"],
        "ask for a device with spark.executor.resource.NAME.amount, .vendor and .discoveryScript",
    ),
    (&["archive", "jar", "populateHadoopClasspath"], "Spark's and Hadoop's jars come from the image"),
    (
        &["stagingDir", "preserve.staging.files", "submit.file.replication"],
        "local files go to spark.kubernetes.file.upload.path",
    ),
    (&["exclude.nodes"], "choose nodes with a partition, a node selector or a pod template"),
    (&["historyServer."], "the History Server reads spark.eventLog.dir as before"),
    (&["rolledLog.", "includeDriverLogsLink"], "Kubernetes keeps the pods' logs"),
    (&["user.classpath.first"], "set spark.driver.userClassPathFirst and spark.executor.userClassPathFirst"),
    (&["config."], "write paths as they are in the image"),
];

/// The setting that takes this one's value.
fn equal_of(job: &SparkSubmit, name: &str) -> Option<String> {
    let annotation = |role, name| Some(key(role, "annotation", name));
    match (name, name.strip_prefix("appMasterEnv.")) {
        (_, Some(variable)) if job.is_cluster_mode => Some(format!("spark.kubernetes.driverEnv.{variable}")),
        ("am.nodeLabelExpression", _) if job.is_cluster_mode => annotation(Role::Driver, PARTITION),
        ("executor.nodeLabelExpression", _) => annotation(Role::Executor, PARTITION),
        ("priority", _) => annotation(job.roles()[0], PRIORITY),
        ("tags", _) => annotation(job.roles()[0], TAGS),
        _ => RENAMED.iter().find(|(old, _)| *old == name).map(|(_, new)| (*new).to_owned()),
    }
}

/// Sets the equal of each setting, and returns the warnings about those that have none. A setting for
/// Kubernetes wins over YARN's, unless that comes from a stronger source.
pub fn translate(job: &mut SparkSubmit) -> Vec<String> {
    let (mut changes, mut ignored) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for old in job.keys() {
        let Some((name, value)) = old.strip_prefix(PREFIX).zip(job.get(&old)) else { continue };
        let is_for_attempts = [MAX_ATTEMPTS, VALIDITY].contains(&&*old) && job.is_cluster_mode && job.waits;
        let is_one_attempt = old == MAX_ATTEMPTS && value == "1";
        if let Some(new) = equal_of(job, name) {
            if job.first_of(&[&new, &old]) == Some(value) {
                let value =
                    if new.ends_with(PARTITION) { partition_of_label(value) } else { value.to_owned() };
                changes.push((old.clone(), new, value));
            }
        } else if let Some((_, new)) = MERGED.iter().find(|(list, _)| *list == name) {
            let mut files: Vec<_> = job.get(new).into_iter().flat_map(|list| list.split(',')).collect();
            let more: Vec<_> = value.split(',').map(str::trim).filter(|file| !files.contains(file)).collect();
            files.extend(more);
            changes.push((old.clone(), (*new).to_owned(), files.join(",")));
        } else if !KEPT.contains(&name) && !is_for_attempts && !is_one_attempt {
            let advice = ADVICE.iter().find(|(starts, _)| starts.iter().any(|start| name.starts_with(start)));
            ignored.entry(advice.map(|(_, advice)| *advice)).or_default().push(one_line(&old));
        }
    }
    changes.iter().for_each(|(old, new, value)| job.carry_over(old, new, value));
    let warning = |(advice, keys): (Option<&str>, Vec<String>)| {
        let verb = if keys.len() == 1 { "has no equal here, and is" } else { "have no equal here, and are" };
        format!(
            "{} {verb} ignored{}",
            keys.join(", "),
            advice.map(|advice| format!("; {advice}")).unwrap_or_default()
        )
    };
    ignored.into_iter().map(warning).collect()
}

/// Under YARN, executors do not follow the label of their driver, but stay in their queue's partition.
pub fn keep_executors_in(job: &mut SparkSubmit, default_partition: &str) {
    let own = key(Role::Executor, "annotation", PARTITION);
    if job.is_cluster_mode && job.get(AM_LABEL).is_some() && job.get(&own).is_none() {
        job.set(&own, default_partition);
    }
}
