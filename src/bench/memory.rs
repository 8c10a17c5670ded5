//! The resident memory and the CPU time of a whole `sparkyard serve`, as the kernel reports them, and its
//! longest holds of the ledger's lock, through a start, a relist, a new term as leader, an audit and churn.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use axum::body::{Body, to_bytes};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};

use super::api_server::{ApiServer, Course};
use super::world::{MILLICORES_PER_APP, PODS_PER_APP, World};

const PATIENCE: Duration = Duration::from_mins(10);
/// An audit compares five seconds after its list, and then recounts in parts.
const AUDIT_ENDS_AFTER: Duration = Duration::from_secs(18);
/// How often every pod is replaced.
const TURNOVERS: u64 = 10;

struct ServerProcess {
    process: Child,
    kubeconfig: PathBuf,
    url: String,
    api: Arc<ApiServer>,
    /// In microseconds.
    longest_hold: Arc<AtomicU64>,
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait(), std::fs::remove_file(&self.kubeconfig));
    }
}

/// Passes the log on, apart from the lines about holds of the lock that are not the longest yet.
fn follow_log(log: ChildStderr) -> Arc<AtomicU64> {
    let longest = Arc::<AtomicU64>::default();
    let noted = longest.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(log).lines().map_while(Result::ok) {
            let micros = line.rsplit_once("micros=").and_then(|(_, micros)| micros.parse().ok());
            if micros.is_none_or(|micros| noted.fetch_max(micros, Ordering::Relaxed) < micros) {
                eprintln!("{line}");
            }
        }
    });
    longest
}

impl ServerProcess {
    fn start(world: World, audit_interval: Duration) -> Result<Self> {
        let (api, listener) = (ApiServer::new(world), TcpListener::bind("127.0.0.1:0")?);
        let config = json!({
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
        });
        listener.set_nonblocking(true)?;
        tokio::spawn(axum_server::from_tcp(listener)?.serve(api.clone().router().into_make_service()));
        let kubeconfig = std::env::temp_dir().join(format!("sparkyard-bench-{:x}.json", fastrand::u64(..)));
        std::io::Write::write_all(
            &mut std::fs::File::create_new(&kubeconfig)?,
            config.to_string().as_bytes(),
        )?;
        let http = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut process = Command::new(std::env::current_exe()?)
            .args(["serve", "--anonymous-read", &format!("--http-listen={http}")])
            .args(["webhook", "peer", "extender"].map(|port| format!("--{port}-listen=127.0.0.1:0")))
            .arg(format!("--audit-interval={}s", audit_interval.as_secs()))
            .arg("--kubeconfig")
            .arg(&kubeconfig)
            .env("RUST_LOG", "warn,sparkyard::kubernetes::shared=debug")
            .stderr(Stdio::piped())
            .spawn()?;
        let longest_hold = follow_log(process.stderr.take().context("the server has no log")?);
        Ok(Self { process, kubeconfig, url: format!("http://{http}"), api, longest_hold })
    }

    async fn get(&self, path: &str) -> Result<Value> {
        let client = Client::builder(TokioExecutor::new()).build_http::<Body>();
        let body = client.get(format!("{}{path}", self.url).parse()?).await?.into_body();
        Ok(serde_json::from_slice(&to_bytes(Body::new(body), usize::MAX).await?)?)
    }

    /// Whether the server leads, and its ledger has every pod.
    async fn check_books(&self) -> Result<()> {
        ensure!(self.get("/api/v1/status").await?["deciding"] == true, "it does not decide");
        let used = self.get("/api/v1/queues").await?["items"][0]["used"]["cpu"].take();
        ensure!(used == self.api.world.apps * MILLICORES_PER_APP, "its ledger has {used} millicores");
        Ok(())
    }

    async fn wait(&mut self, what: &str, is_reached: impl Fn(&Course) -> bool) -> Result<()> {
        let (start, mut state) = (Instant::now(), Err(anyhow::anyhow!("it has not got there")));
        while start.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(200)).await;
            if let Some(status) = self.process.try_wait()? {
                bail!("the server ended during the {what} ({status})");
            }
            if is_reached(&self.course()) {
                state = self.check_books().await;
            }
            if state.is_ok() {
                let (seconds, resident) = (start.elapsed().as_secs(), self.bytes("VmRSS")? >> 20);
                eprintln!("{what}: {seconds} s, then {resident} MiB");
                break;
            }
        }
        state.with_context(|| format!("the {what} does not end"))
    }

    fn course(&self) -> Course {
        *self.api.course.borrow()
    }

    fn bytes(&self, key: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth(1));
        Ok(line.with_context(|| format!("the kernel reports no {key}"))?.parse::<u64>()? << 10)
    }

    fn cpu_seconds(&self) -> Result<f64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }

    /// The most that was resident, and the longest hold of the lock, since the last call.
    fn end_stage(&self) -> Result<Value> {
        let peak = self.bytes("VmHWM")?;
        std::fs::write(format!("/proc/{}/clear_refs", self.process.id()), "5")?;
        Ok(json!({"peak": peak, "hold_micros": self.longest_hold.swap(0, Ordering::Relaxed)}))
    }

    /// The figures would flatter a server that had left these two out.
    async fn check_forecast_and_bill(&self) -> Result<()> {
        let apps = self.get("/api/v1/apps?state=running").await?.to_string();
        ensure!(apps.contains("\"expectedEnd\":1"), "no running job has an expected end");
        ensure!(self.api.has_written("sparkyard-usage"), "it keeps no bill");
        Ok(())
    }
}

pub async fn run(scale: f64) -> Result<Value> {
    let world = World::as_watched(scale)?;
    let (apps, mut report) = (world.apps, json!({"pods": world.apps * PODS_PER_APP}));
    // So short that audits also fall into the other stages.
    let mut server = ServerProcess::start(world, Duration::from_secs_f64(2.0 + 28.0 * scale))?;
    server.wait("start", |course| course.watches > 0).await?;
    report["started"] = server.end_stage()?;

    let before = server.course();
    server.api.course.send_modify(|course| course.expiries += 1);
    server.wait("relist", |course| course.watches > before.watches).await?;
    report["relist"] = server.end_stage()?;

    let before = server.course();
    server.api.end_term();
    server.wait("new term", |course| course.watches > before.watches).await?;
    // The new leader also reads what the last one stored.
    tokio::time::sleep(Duration::from_secs(3)).await;
    report["takeover"] = server.end_stage()?;

    let before = server.course();
    server.wait("audit", |course| course.lists > before.lists).await?;
    tokio::time::sleep(AUDIT_ENDS_AFTER).await;
    report["audit"] = server.end_stage()?;

    let (mut resident, mut cpu_seconds) = (Vec::new(), Vec::new());
    for turnovers in 1..=TURNOVERS {
        let before = server.cpu_seconds()?;
        server.api.course.send_modify(|course| course.to_replace = turnovers * apps);
        server.wait("churn", |course| course.replaced == course.to_replace).await?;
        resident.push(server.bytes("VmRSS")?);
        cpu_seconds.push(server.cpu_seconds()? - before);
    }
    (report["resident"], report["cpu_seconds"]) = (resident.into(), cpu_seconds.into());
    report["churn"] = server.end_stage()?;
    server.check_forecast_and_bill().await?;
    Ok(report)
}
