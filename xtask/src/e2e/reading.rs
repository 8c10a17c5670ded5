//! A job's author reads its logs and its Spark UI, kills it, and reads the driver's log again.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::control_plane::USER;
use super::job::Job;
use super::site::Site;
use crate::{output, retry};

/// It is also the name in Spark's UI and in its log.
const NAME: &str = "reader";

fn as_author(site: &Site, line: &str) -> Command {
    let mut command = site.sparkyard();
    command.env("KUBECONFIG", site.dir.join(format!("pki/{USER}.kubeconfig")));
    command.args(line.split(' ')).args(["--namespace", crate::spark::NAMESPACE]);
    command
}

fn check_output(site: &Site, line: &str, words: &str) -> Result<()> {
    let text = output(&mut as_author(site, line))?;
    ensure!(text.contains(words), "`sparkyard {line}` does not say {words:?}");
    site.report(&format!("`sparkyard {line}` prints {} lines, with {words:?}", text.lines().count()));
    Ok(())
}

pub fn play(site: &Site) -> Result<()> {
    let job = Job { site, name: NAME, queue: "adhoc", executors: 1, executor_cpu: "400m", last: 1_000 };
    job.submit_with(&["spark.executor.instances=1".to_owned(), "spark.ui.enabled=true".to_owned()])?;
    job.wait_until_busy()?;
    check_output(site, "logs reader", "Submitted application: reader")?;
    check_output(site, "logs reader --executor 1", "Starting executor ID 1")?;

    let mut server = as_author(site, "ui reader").stdout(Stdio::piped()).spawn()?;
    let address = server.stdout.take().and_then(|out| BufReader::new(out).lines().next());
    let outcome =
        address.context("`sparkyard ui` printed no address").and_then(|line| check_ui(site, &line?));
    server.kill()?;
    server.wait()?;
    outcome?;

    output(&mut as_author(site, "kill reader"))?;
    retry(std::time::Duration::from_secs(120), || {
        let status = job.driver()?["status"].take();
        ensure!(status["reason"] == "DeadlineExceeded", "its driver is {}", status["phase"]);
        ensure!(job.executor_pods()?.is_empty(), "it still has executors");
        Ok(())
    })?;
    // Spark writes this only if it gets a signal and the time to act on it.
    check_output(site, "logs reader --follow", "Successfully stopped SparkContext")?;
    check_output(site, "why reader", "KILLED: it was killed by user")
}

fn check_ui(site: &Site, address: &str) -> Result<()> {
    for (path, words) in [
        ("", "reader - Spark Jobs"),
        ("static/webui.js", "function"),
        ("api/v1/applications", "\"name\" : \"reader\""),
    ] {
        let page = ureq::get(format!("{address}{path}"))
            .config()
            .proxy(None)
            .build()
            .call()?
            .body_mut()
            .read_to_string()?;
        ensure!(page.contains(words), "{address}{path} does not say {words:?}");
        site.report(&format!("`sparkyard ui` serves /{path}, with {words:?}"));
    }
    Ok(())
}
