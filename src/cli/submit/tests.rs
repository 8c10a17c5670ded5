use std::ffi::OsString;
use std::time::{Duration, Instant};

use super::attempts::Attempts;
use super::command_line::CommandLine;
use super::job::{Master, SparkSubmit, key};
use super::stderr_filter::StderrFilter;
use super::{obstacles, yarn_settings};
use crate::policy::Role;
use crate::spark::annotations::PARTITION;

fn words(text: &str) -> Vec<OsString> {
    text.split_whitespace().map(Into::into).collect()
}

fn joined(words: &[OsString]) -> String {
    words.join(" ".as_ref()).into_string().unwrap()
}

/// `DIR` is a folder with these two files.
fn job(line: &str, defaults: &str, own: &str) -> SparkSubmit {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [("defaults", defaults), ("own", own)] {
        std::fs::write(dir.path().join(name), text).unwrap();
    }
    let line = CommandLine::parse(&words(&line.replace("DIR", dir.path().to_str().unwrap())));
    let mut job = SparkSubmit::new(line, Some(&dir.path().join("defaults")), |_| None).unwrap();
    job.adapt();
    job
}

#[test]
fn options_end_at_the_application_and_a_value_is_never_an_option() {
    let line = CommandLine::parse(&words(
        "--name --dry-run --queue=a=b -v -nx --new 1 -c k=v --dry-run app.py --queue c -n",
    ));
    assert_eq!(joined(&line.own), "-nx --dry-run");
    assert_eq!(joined(&line.written), "--name --dry-run --queue=a=b -v --new 1 -c k=v");
    assert_eq!(joined(&line.application), "app.py --queue c -n");
    assert_eq!(
        [line.get("--queue"), line.get("--conf"), line.bad_option.as_deref()],
        ["a=b", "k=v", "--new"].map(Some)
    );
    assert_eq!(CommandLine::parse(&words("--queue")).bad_option.unwrap(), "--queue");
}

#[test]
fn the_queue_comes_from_the_strongest_source() {
    const LABEL: &str = "spark.kubernetes.executor.label.sparkyard.io/queue";
    let (defaults, own) = (format!("{LABEL} defaults"), "spark.yarn.queue = own");
    for (line, queue) in [
        ("", "defaults"),
        ("--properties-file DIR/own", "own"),
        ("--extra-properties-file DIR/own", "own"),
        ("--properties-file DIR/own -c spark.yarn.queue=conf", "conf"),
        ("-c spark.kubernetes.driver.label.sparkyard.io/queue=label -c spark.yarn.queue=conf", "label"),
        ("--queue first --queue=flag -c spark.yarn.queue=conf", "flag"),
    ] {
        assert_eq!(job(&format!("{line} a.py"), &defaults, own).get(LABEL), Some(queue), "{line}");
    }
    assert_eq!(job("--properties-file DIR/own a.py", &defaults, "").get(LABEL), None);
    assert_eq!(
        job("--properties-file DIR/own --load-spark-defaults a.py", &defaults, "").get(LABEL),
        Some("defaults")
    );
}

#[test]
fn what_is_added_comes_before_the_application_and_repeats_no_secret() {
    let defaults = "spark.yarn.submit.waitAppCompletion false\nspark.secret hunter2\nspark.yarn.queue old";
    let mut job = job("--master yarn-cluster --queue etl a.jar --master x", defaults, "");
    assert!(matches!(job.master(), Master::OfKubeconfig) && job.is_cluster_mode && !job.waits);
    job.set_master("https://k:6443/");
    assert_eq!(
        joined(&job.arguments(None)),
        "--master yarn-cluster --queue etl --conf spark.kubernetes.container.image=auto \
         --conf spark.kubernetes.driver.label.sparkyard.io/queue=etl \
         --conf spark.kubernetes.submission.waitAppCompletion=false --master k8s://https://k:6443 \
         --deploy-mode cluster --conf spark.yarn.queue=etl a.jar --master x"
    );
}

#[test]
fn only_a_refusals_trace_is_taken_out_however_the_output_is_cut() {
    let other =
        "INFO start\nERROR Please check \"kubectl auth can-i create pod\" first.\nException: quota\n\tat a\n";
    let refused = "ERROR Please check \"kubectl auth can-i create pod\" first.\nException in thread \"main\" x: \
        admission webhook \"pods.sparkyard.io\" denied the request: no; try root.a. Received status: Status().\n\
        \tat b\nCaused by: c\n\t... 3 more\n";
    for size in [1, 7, 4096] {
        let mut out = Vec::new();
        let mut filter = StderrFilter::new(&mut out);
        [other, refused, "INFO end"].concat().as_bytes().chunks(size).for_each(|chunk| filter.feed(chunk));
        filter.finish();
        assert_eq!(filter.refusal.unwrap(), "no; try root.a");
        assert_eq!(String::from_utf8(out).unwrap(), format!("{other}INFO end"));
    }
}

#[test]
fn yarns_settings_are_translated_and_what_came_from_a_file_stays_in_one() {
    let own = "spark.yarn.appMasterEnv.TOKEN hunter2\nspark.yarn.dist.jars b.jar\nspark.yarn.dist.files c,a\n\
               spark.yarn.executor.memoryOverhead 1g\nspark.driver.memoryOverhead 1g\nspark.yarn.am.cores 2";
    let line = "--deploy-mode cluster --properties-file DIR/own --files a -c spark.executor.memoryOverhead=2g \
                -c spark.yarn.driver.memoryOverhead=3g -c spark.yarn.am.memory=1g -c spark.yarn.new=hunter2 a.py";
    let mut job = job(line, "", own);
    assert_eq!(
        yarn_settings::translate(&mut job),
        [
            "spark.yarn.new has no equal here, and is ignored",
            "spark.yarn.am.cores, spark.yarn.am.memory have no equal here, and are ignored; there is no application master beside the driver"
        ]
    );
    let keys =
        ["executor.memoryOverhead", "driver.memoryOverhead", "files", "jars", "kubernetes.driverEnv.TOKEN"];
    assert_eq!(
        keys.map(|key| job.get(&format!("spark.{key}")).unwrap()),
        ["2g", "3g", "a,c", "b.jar", "hunter2"]
    );
    assert!(!joined(&job.arguments(None)).contains("TOKEN"));
    let file = job.properties().unwrap();
    assert!(file.starts_with(own) && file.contains("spark.kubernetes.driverEnv.TOKEN=hunter2"), "{file}");
}

#[test]
fn each_role_gets_the_partition_of_its_own_label() {
    let (am, executor) =
        ("-c spark.yarn.am.nodeLabelExpression=core", "-c spark.yarn.executor.nodeLabelExpression=GPU");
    for (line, expected) in [
        (format!("--deploy-mode cluster {am} {executor}"), [Some("core"), Some("GPU")]),
        (format!("--deploy-mode cluster {executor}"), [None, Some("GPU")]),
        (format!("--deploy-mode cluster {am}"), [Some("core"), Some("usual")]),
        (am.to_owned(), [None, None]),
        (format!("{am} {executor}"), [None, Some("GPU")]),
    ] {
        let mut job = job(&format!("{line} a.py"), "", "");
        yarn_settings::translate(&mut job);
        job.adapt();
        yarn_settings::keep_executors_in(&mut job, "usual");
        let partitions =
            [Role::Driver, Role::Executor].map(|role| job.get(&key(role, "annotation", PARTITION)));
        assert_eq!(partitions, expected, "{line}");
    }
}

#[test]
fn only_settings_that_cannot_work_are_obstacles() {
    const DYNAMIC: &str =
        "-c spark.dynamicAllocation.enabled=true -c spark.dynamicAllocation.shuffleTracking.enabled=false";
    for (line, words) in [
        ("--deploy-mode cluster /a:b/a.py", Some("this machine: the application;")),
        (
            "--deploy-mode cluster --archives s3a://b/e,file:///e.zip#e local:///a.py",
            Some("a file of --archives;"),
        ),
        ("--deploy-mode cluster --py-files hdfs:///b.py spark-internal", None),
        ("--deploy-mode cluster -c spark.kubernetes.file.upload.path=s3a://b a.py", None),
        (
            "--py-files b.py -c spark.driver.resource.gpu.amount=1 -c spark.executor.resource.gpu.amount=0 a.py",
            None,
        ),
        ("-c spark.executor.resource.gpu.amount=1 a.py", Some("set spark.executor.resource.gpu.vendor")),
        ("-c spark.shuffle.service.enabled=TRUE a.py", Some("no external shuffle service")),
        ("-c spark.dynamicAllocation.enabled=true a.py", None),
        (&format!("{DYNAMIC} a.py"), Some("needs shuffle tracking")),
        (&format!("{DYNAMIC} -c spark.shuffle.sort.io.plugin.class=Remote a.py"), None),
    ] {
        let job = job(line, "", "");
        let found = obstacles::in_settings(&job, &job.settings().into_iter().collect());
        assert!(
            found.len() == words.iter().len() && words.is_none_or(|it| found[0].contains(it)),
            "{line}: {found:?}"
        );
    }
}

#[test]
fn attempts_end_at_the_lower_limit_and_old_failures_stop_counting() {
    let line = "--deploy-mode cluster -c spark.yarn.maxAppAttempts=5 -c spark.yarn.am.attemptFailuresValidityInterval=1h a.py";
    let (mut attempts, start) = (Attempts::of(&job(line, "", ""), Some(2)).unwrap(), Instant::now());
    let next = [0, 61, 62].map(|minutes| attempts.after_failure(start + Duration::from_mins(minutes)));
    assert_eq!(next, [Some(2), Some(2), None]);
    assert_eq!(Attempts::of(&job("--deploy-mode cluster a.py", "", ""), Some(3)).unwrap().most, 1);
    assert!(Attempts::of(&job(&line.replace("=5", "=x"), "", ""), None).is_err());
}
