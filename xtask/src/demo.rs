//! `cargo xtask demo`: three teams share a local cluster, and the queues are drawn as they go.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::cluster::{Cluster, Options, down};
use xtask::spark::{self, Jobs};
use xtask::tools;

const POLICY: &str = "\
version: 1
images:
  default: apache/spark:4.0.1
preemption:
  after: 5s
queues:
  - {name: etl, capacity: 50%}
  - {name: ml, capacity: 25%}
  - {name: adhoc, capacity: 25%, maxCapacity: 50%}
placement:
  - queue: $requested
  - queue: adhoc
";

struct Act {
    at_second: u64,
    caption: &'static str,
    /// The user, the job, its queue, its executors, and its work in executor-seconds.
    jobs: &'static [(&'static str, &'static str, &'static str, usize, f64)],
}

const SCRIPT: [Act; 4] = [
    Act {
        at_second: 0,
        caption: "adhoc asks for 12 executors: it borrows idle cores, and stops at its maxCapacity of 50%.",
        jobs: &[("ana", "explore", "adhoc", 12, 150.0)],
    },
    Act {
        at_second: 5,
        caption: "ml starts training and borrows the rest. The cluster is full.",
        jobs: &[("mei", "train", "ml", 10, 170.0)],
    },
    Act {
        at_second: 10,
        caption: "etl's jobs arrive and wait. After 5 s it takes its guarantee back, from executors only.",
        jobs: &[("eli", "orders", "etl", 3, 27.0), ("eva", "clicks", "etl", 3, 33.0)],
    },
    Act {
        at_second: 25,
        caption: "As jobs finish, their cores are lent again, and the queues drain.",
        jobs: &[],
    },
];
const LONGEST: Duration = Duration::from_secs(180);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn run(keep: bool) -> Result<()> {
    tools::kubernetes()?;
    let binary = tools::quick_build()?;
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;
    let mut dir = tempfile::Builder::new().prefix("sparkyard-demo-").tempdir()?;
    let played = crate::start(
        dir.path(),
        &binary,
        &Options { policy: Some(POLICY.to_owned()), nodes: 4, ..Options::default() },
    )
    .and_then(|cluster| {
        play(&cluster)?;
        Ok(cluster)
    });
    let is_interrupted = INTERRUPTED.load(Ordering::Relaxed);
    if let (Ok(cluster), true, false) = (&played, keep, is_interrupted) {
        dir.disable_cleanup(true);
        print!("{}", farewell(cluster));
        return Ok(());
    }
    down(dir.path())?;
    eprintln!("The cluster is stopped and removed.");
    ensure!(!is_interrupted, "interrupted");
    played.map(drop)
}

fn play(cluster: &Cluster) -> Result<()> {
    spark::create_namespace(&cluster.api)?;
    let mut out = std::io::stdout();
    writeln!(out, "\n4 nodes, 16 cores. Each pod takes one core. Dashboard: {}/", cluster.web.url)?;
    writeln!(out, "  # used   + borrowed   o held for executors   - guaranteed, idle   . may be borrowed")?;
    let (mut jobs, mut script, start) = (Jobs::new(&cluster.api), SCRIPT.iter().peekable(), Instant::now());
    let (mut shown, mut shown_at) = (String::new(), start);
    while !INTERRUPTED.load(Ordering::Relaxed) {
        ensure!(
            start.elapsed() < LONGEST,
            "the jobs did not finish; Sparkyard's log:\n{}",
            cluster.log("sparkyard")?
        );
        if let Some(act) = script.next_if(|act| start.elapsed().as_secs() >= act.at_second) {
            writeln!(out, "\n{}", act.caption)?;
            act.jobs.iter().try_for_each(|(user, name, queue, executors, work)| {
                jobs.submit(user, name, queue, *executors, *work)
            })?;
            shown.clear();
        }
        jobs.step()?;
        std::thread::sleep(Duration::from_millis(250));
        let queues = cluster.web.list("/api/v1/queues")?;
        let is_drained = script.peek().is_none()
            && jobs.unfinished() == 0
            && queues.first().is_some_and(|root| cores(&root["used"]) == 0);
        let picture: String = queues.iter().filter(|queue| queue["leaf"] == true).map(bar).collect();
        if picture != shown
            && (out.is_terminal() || is_drained || shown_at.elapsed() > Duration::from_millis(1500))
        {
            match shown.lines().count() {
                lines @ 1.. if out.is_terminal() => write!(out, "\x1b[{lines}A\x1b[J{picture}")?,
                _ => write!(out, "\n{picture}")?,
            }
            (shown, shown_at) = (picture, Instant::now());
        }
        if is_drained {
            return summary(cluster);
        }
    }
    Ok(())
}

fn cores(amounts: &Value) -> u64 {
    amounts["cpu"].as_u64().unwrap_or(0) / 1000
}

fn bar(queue: &Value) -> String {
    let [used, held, guarantee, maximum] =
        ["used", "held", "guarantee", "maximum"].map(|key| cores(&queue[key]));
    let cell = |core: u64| match core {
        _ if core < used.min(guarantee) => "##",
        _ if core < used => "++",
        _ if core < used + held => "oo",
        _ if core < guarantee => "--",
        _ => "..",
    };
    let (name, cells) =
        (queue["path"].as_str().unwrap_or_default(), (0..maximum).map(cell).collect::<String>());
    format!(
        "  {name:<11}{cells:<32}  {used:>2} cores, {guarantee} guaranteed, {:>2} pods waiting\n",
        queue["waitingPods"].as_u64().unwrap_or(0)
    )
}

fn summary(cluster: &Cluster) -> Result<()> {
    let mut out = std::io::stdout();
    writeln!(
        out,
        "\n  {:<9}{:<6}{:<12}{:>7}{:>6}{:>16}  STATUS",
        "JOB", "USER", "QUEUE", "WAITED", "RAN", "EXECUTORS LOST"
    )?;
    for app in cluster.web.list("/api/v1/apps")? {
        let [name, user, queue, status] =
            ["name", "user", "queue", "finalStatus"].map(|key| app[key].as_str().unwrap_or_default());
        let [waited, ran, lost] =
            ["waitSeconds", "runSeconds", "preemptions"].map(|key| app[key].as_u64().unwrap_or(0));
        writeln!(out, "  {name:<9}{user:<6}{queue:<12}{waited:>6}s{ran:>5}s{lost:>16}  {status}")?;
    }
    Ok(writeln!(out)?)
}

fn farewell(cluster: &Cluster) -> String {
    let quote = |path: PathBuf| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let in_dir = |name: &str| quote(Path::join(&cluster.dir, name));
    format!(
        "The cluster stays up. Its nodes are simulated, so pods are placed but run nothing. Try (pip install pyspark):

  export KUBECONFIG={kubeconfig}
  spark-submit --master k8s://{server} --deploy-mode cluster \\
    --conf spark.kubernetes.namespace=spark --conf spark.kubernetes.container.image=auto \\
    --conf spark.kubernetes.driver.label.sparkyard.io/queue=etl \\
    --conf spark.kubernetes.submission.waitAppCompletion=false --class Main local:///app.jar
  {kubectl} get pods -n spark -o wide -L sparkyard.io/queue

The dashboard is at {url}/. To open it signed in, and kill or move a job, run: {sparkyard} dashboard

Stop it with: cargo xtask cluster down --dir {dir}
",
        kubeconfig = in_dir("kubeconfig"),
        url = cluster.web.url,
        server = cluster.api.url,
        kubectl = in_dir("bin/kubectl"),
        sparkyard = in_dir("bin/sparkyard"),
        dir = quote(cluster.dir.clone()),
    )
}
