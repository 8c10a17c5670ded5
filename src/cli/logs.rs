//! `sparkyard logs`: prints the log of a job's driver or executor, with the user's own rights.

use std::io::{ErrorKind, IsTerminal, Write};
use std::pin::pin;

use anyhow::{Context, anyhow};
use futures::{AsyncBufReadExt, AsyncReadExt};
use kube::api::LogParams;

use super::job_pod::{self, JobPod, Which, elsewhere};
use super::kubeconfig::Connection;
use super::screen::plain_lines;
use super::session::{Namespaces, Session, failure};
use crate::kubernetes::{DEADLINE, within};

/// A longer line is printed in pieces.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A pod, an application's id or name, or a SparkApplication
    name: String,
    /// Go on printing until the pod ends
    #[arg(short, long)]
    follow: bool,
    /// The executor with this id, instead of the driver
    #[arg(long, value_name = "N")]
    executor: Option<u32>,
    #[command(flatten)]
    scope: Namespaces,
}

pub async fn run(args: &Args, connection: &Connection) -> anyhow::Result<()> {
    let session = Session::open(connection, &args.scope.home).await?;
    let which = args.executor.map_or(Which::Named, Which::Executor);
    let JobPod { reference: pod, container, links, .. } =
        job_pod::find(&session, &args.name, &args.scope, which).await?;
    let params = LogParams { container: Some(container.name), follow: args.follow, ..LogParams::default() };
    let api = session.pods(&pod.namespace);
    let log = within(DEADLINE, api.log_stream(&pod.name, &params)).await.map_err(|error| {
        anyhow!("{}{}", failure(&format!("read the log of pod {}", pod.name), &error), elsewhere(&links))
    })?;
    let (mut log, mut line, mut stdout) = (pin!(log), Vec::new(), std::io::stdout());
    let is_terminal = stdout.is_terminal();
    loop {
        line.clear();
        let read = log.as_mut().take(LONGEST_LINE).read_until(b'\n', &mut line).await;
        if read.context("the log broke off; run the command again")? == 0 {
            return Ok(stdout.flush()?);
        }
        if is_terminal {
            line = for_terminal(&line).into_bytes();
        }
        match stdout.write_all(&line) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
    }
}

/// A job's output must not steer the terminal. The tabs of stack traces stay.
fn for_terminal(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line).replace("\r\n", "\n");
    text.split('\t').map(plain_lines).collect::<Vec<_>>().join("\t")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_tabs_and_no_escapes() {
        assert_eq!(super::for_terminal(b"\tat a\x1b[2J\xff\r\n"), "\tat a\\u001b[2J\u{fffd}\n");
    }
}
