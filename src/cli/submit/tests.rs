use std::ffi::OsString;

use super::command_line::CommandLine;
use super::job::{Master, SparkSubmit};
use super::stderr_filter::StderrFilter;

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
        joined(&job.arguments()),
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
