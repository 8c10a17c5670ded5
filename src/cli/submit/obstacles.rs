//! Finds what keeps a job from running on Kubernetes although admission would let it in.

use super::job::SparkSubmit;
use crate::policy::Role;
use crate::policy::text::one_line;
use crate::spark::conf::SparkConf;

const UPLOAD_PATH: &str = "spark.kubernetes.file.upload.path";
const SHUFFLE_TRACKING: &str = "spark.dynamicAllocation.shuffleTracking.enabled";
const FILE_LISTS: [(&str, &str); 4] = [
    ("spark.submit.pyFiles", "a file of --py-files"),
    ("spark.archives", "a file of --archives"),
    ("spark.files", "a file of --files"),
    ("spark.jars", "a file of --jars"),
];

/// One sentence for each obstacle in the job's settings.
pub fn in_settings(job: &SparkSubmit, conf: &SparkConf) -> Vec<String> {
    let roles = [Role::Driver, Role::Executor]
        .into_iter()
        .filter(|role| job.is_cluster_mode || *role == Role::Executor);
    let devices = roles.flat_map(|role| devices_without_vendor(conf, role));
    local_files(job).into_iter().chain(shuffle(conf)).chain(devices).collect()
}

/// Whether Spark takes this for a file on the submitting machine.
fn is_local(file: &str) -> bool {
    let is_scheme = |start: &str| start.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let scheme = file.split_once(':').map(|(start, _)| start).filter(|start| is_scheme(start));
    !["", "spark-internal"].contains(&file) && scheme.is_none_or(|scheme| scheme == "file")
}

fn local_files(job: &SparkSubmit) -> Option<String> {
    let application = job.line.application.first().filter(|file| is_local(&file.to_string_lossy()));
    let lists = FILE_LISTS
        .iter()
        .filter(|(key, _)| job.get(key).is_some_and(|list| list.split(',').map(str::trim).any(is_local)));
    let local: Vec<_> =
        application.map(|_| "the application").into_iter().chain(lists.map(|(_, what)| *what)).collect();
    (job.is_cluster_mode && job.get(UPLOAD_PATH).is_none() && !local.is_empty()).then(|| {
        format!(
            "the driver cannot reach what is only on this machine: {}; set {UPLOAD_PATH} to shared storage such as s3a://BUCKET/spark, or write local:///PATH for a file in the image",
            local.join(", ")
        )
    })
}

fn shuffle(conf: &SparkConf) -> Option<String> {
    if conf.is_on("spark.shuffle.service.enabled") {
        return Some(format!(
            "Kubernetes has no external shuffle service, so the executors would not start; set spark.shuffle.service.enabled=false, and for dynamic allocation {SHUFFLE_TRACKING}=true"
        ));
    }
    let keeps_shuffle_data = conf.text(SHUFFLE_TRACKING).is_none()
        || conf.is_on(SHUFFLE_TRACKING)
        || conf.is_on("spark.decommission.enabled")
            && conf.is_on("spark.storage.decommission.shuffleBlocks.enabled")
        || conf.text("spark.shuffle.sort.io.plugin.class").is_some();
    (conf.is_on("spark.dynamicAllocation.enabled") && !keeps_shuffle_data).then(|| {
        format!("dynamic allocation needs shuffle tracking on Kubernetes; set {SHUFFLE_TRACKING}=true")
    })
}

fn devices_without_vendor(conf: &SparkConf, role: Role) -> Vec<String> {
    let prefix = format!("spark.{role}.resource.");
    let asked = conf.below(&prefix).filter(|(_, amount)| !["", "0"].contains(amount));
    let devices = asked.filter_map(|(key, _)| key.strip_suffix(".amount"));
    let lacking =
        devices.filter(|device| conf.text(&format!("{prefix}{device}.vendor")).is_none()).map(one_line);
    lacking
        .map(|device| format!("{prefix}{device}.amount needs a vendor on Kubernetes; set {prefix}{device}.vendor, for instance to nvidia.com"))
        .collect()
}

/// Whether the driver will create its executors itself, and as its service account.
pub fn uses_own_account(conf: &SparkConf) -> bool {
    let has_credentials = conf
        .below("spark.kubernetes.authenticate.driver.")
        .any(|(key, _)| key.contains("oauthToken") || key.contains("clientKey"));
    !has_credentials
        && conf.text("spark.kubernetes.allocation.pods.allocator").is_none_or(|name| name == "direct")
}
