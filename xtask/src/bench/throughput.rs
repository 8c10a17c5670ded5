//! A burst of executors from create to bind, on stock Kubernetes and with Sparkyard in turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::metrics::Writes;
use super::run::Run;
use super::stage::{RAISED_QPS, Stage};
use super::table::{Figure, median, number};

pub const POLICY: &str = "version: 1\nqueues: [{name: default}]";
const DEFAULT_QPS: u32 = 50;
const EXECUTORS: u32 = 2000;
const EXECUTORS_PER_APP: u32 = 100;

struct Burst {
    seconds: f64,
    /// By process.
    cpu: BTreeMap<String, f64>,
    writes: Writes,
}

impl Burst {
    fn measure(run: &Run, policy: Option<&str>, pods: u32, qps: u32) -> Result<Self> {
        let name = if policy.is_some() { "sparkyard" } else { "stock" };
        let stage = Stage::up(run, &format!("{name}-{qps}-qps"), policy, qps)?;
        let apps = stage.start_apps("default", pods.div_ceil(EXECUTORS_PER_APP))?;
        // The drivers' own waiting reasons are cleared meanwhile.
        std::thread::sleep(Duration::from_secs(1));
        let (writes, before) = (Writes::read(&stage.cluster)?, stage.cluster.cpu_seconds()?);
        let start = Instant::now();
        stage.burst(&apps, pods)?;
        let end = stage.binds.take(pods as usize)?.pop().context("no pod was bound")?.at;
        let mut cpu = stage.cluster.cpu_seconds()?;
        cpu.iter_mut().for_each(|(name, seconds)| *seconds -= before.get(name).unwrap_or(&0.0));
        let seconds = (end - start).as_secs_f64();
        eprintln!("{name}: {pods} pods in {seconds:.1} s; CPU seconds {cpu:.2?}");
        Ok(Self { seconds, cpu, writes: Writes::read(&stage.cluster)?.since(writes) })
    }

    fn cpu_of(&self, test: impl Fn(&str) -> bool) -> f64 {
        self.cpu.iter().filter(|(name, _)| test(name)).fold(0.0, |sum, (_, seconds)| sum + seconds)
    }
}

/// The bursts with Sparkyard, and those without.
fn take_turns(run: &Run, pods: u32, qps: u32) -> Result<[Vec<Burst>; 2]> {
    let mut bursts = [Vec::new(), Vec::new()];
    for round in 0..usize::from(run.rounds) {
        // Neither always goes first.
        for side in [(round + 1) % 2, round % 2] {
            bursts[side].push(Burst::measure(run, [Some(POLICY), None][side], pods, qps)?);
        }
    }
    Ok(bursts)
}

fn each(bursts: &[Burst], read: impl Fn(&Burst) -> f64) -> Vec<f64> {
    bursts.iter().map(read).collect()
}

fn rate(limit: &str, pods: u32, sides: &[Vec<Burst>; 2]) -> Figure {
    let [own, stock] = sides.each_ref().map(|side| each(side, |burst| f64::from(pods) / burst.seconds));
    let name = format!("{pods} executors from create to bind, {limit}: rate over the stock scheduler's");
    Figure::ratio(name, &own, &stock, "pods/s")
}

pub fn limited(run: &Run) -> Result<Vec<Figure>> {
    let pods = run.scaled(EXECUTORS, 20);
    Ok(vec![rate("default rate limit", pods, &take_turns(run, pods, DEFAULT_QPS)?)])
}

pub fn unlimited(run: &Run) -> Result<Vec<Figure>> {
    let pods = run.scaled(EXECUTORS, 20);
    let sides = take_turns(run, pods, RAISED_QPS)?;
    let [own, stock] = &sides;
    let cpu = |test: fn(&str) -> bool| [own, stock].map(|side| each(side, |burst| burst.cpu_of(test)));
    let compared = |name: &str, test| {
        let [own, stock] = cpu(test);
        Figure::ratio(format!("In that run, {name} over stock"), &own, &stock, "CPU seconds")
    };
    let ([ours, _], [theirs, _]) = (cpu(|name| name == "sparkyard"), cpu(|name| name != "sparkyard"));
    let per_pod =
        each(own, |Burst { writes, .. }| (writes.pods + writes.statuses + writes.events) / f64::from(pods));
    let config_maps = median(&each(own, |burst| burst.writes.config_maps * 60.0 / burst.seconds));
    Ok(vec![
        rate("rate limits raised", pods, &sides),
        Figure::ratio("In that run, Sparkyard's CPU over the control plane's", &ours, &theirs, "CPU seconds"),
        compared("the API server's CPU", |name| name == "kube-apiserver"),
        compared("the schedulers' CPU", |name| name.ends_with("-scheduler")),
        Figure::new("Writes for an uncontended executor", per_pod)
            .noting(format!("besides {} writes of ConfigMaps a minute", number(config_maps))),
    ])
}
