//! A burst of executors from create to bind, in turn on stock Kubernetes, with Sparkyard, and with a
//! webhook and an extender that do nothing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::metrics::Writes;
use super::run::Run;
use super::stage::{RAISED_QPS, Setup, Stage};
use super::table::{Figure, median, number};

pub const SPARKYARD: Setup<'_> = Setup::Sparkyard { policy: "version: 1\nqueues: [{name: default}]" };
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
    fn measure(run: &Run, setup: Setup<'_>, pods: u32, qps: u32) -> Result<Self> {
        let name = match setup {
            Setup::Stock => "stock",
            Setup::Floor => "floor",
            Setup::Sparkyard { .. } => "sparkyard",
        };
        let stage = Stage::up(run, &format!("{name}-{qps}-qps"), setup, qps)?;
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

/// The bursts of each setup.
fn take_turns<const N: usize>(
    run: &Run,
    setups: [Setup<'_>; N],
    pods: u32,
    qps: u32,
) -> Result<[Vec<Burst>; N]> {
    let mut bursts = setups.map(|_| Vec::new());
    for round in 0..usize::from(run.rounds) {
        // None always goes first.
        for side in (0..N).map(|turn| (round + turn) % N) {
            bursts[side].push(Burst::measure(run, setups[side], pods, qps)?);
        }
    }
    Ok(bursts)
}

fn each(bursts: &[Burst], read: impl Fn(&Burst) -> f64) -> Vec<f64> {
    bursts.iter().map(read).collect()
}

fn rate(name: &str, pods: u32, sides: [&[Burst]; 2]) -> Figure {
    let [own, stock] = sides.map(|side| each(side, |burst| f64::from(pods) / burst.seconds));
    Figure::ratio(
        format!("{pods} executors from create to bind, {name}: rate over stock"),
        &own,
        &stock,
        "pods/s",
    )
}

pub fn limited(run: &Run) -> Result<Vec<Figure>> {
    let pods = run.scaled(EXECUTORS, 20);
    let [own, stock] = take_turns(run, [SPARKYARD, Setup::Stock], pods, DEFAULT_QPS)?;
    Ok(vec![rate("default rate limit", pods, [&own, &stock])])
}

pub fn unlimited(run: &Run) -> Result<Vec<Figure>> {
    let pods = run.scaled(EXECUTORS, 20);
    let [own, stock, floor] = &take_turns(run, [SPARKYARD, Setup::Stock, Setup::Floor], pods, RAISED_QPS)?;
    let figures = |name: &str, side: &[Burst]| {
        let cpu = |side, test: fn(&str) -> bool| each(side, |burst| burst.cpu_of(test));
        let compared = |name: &str, test| {
            Figure::ratio(
                format!("In that run, {name} over stock"),
                &cpu(side, test),
                &cpu(stock, test),
                "CPU seconds",
            )
        };
        let (ours, theirs) = (cpu(side, |name| name == "sparkyard"), cpu(side, |name| name != "sparkyard"));
        [
            rate(name, pods, [side, stock]),
            Figure::ratio("In that run, its own CPU over the control plane's", &ours, &theirs, "CPU seconds"),
            compared("the API server's CPU", |name| name == "kube-apiserver"),
            compared("the schedulers' CPU", |name| name.ends_with("-scheduler")),
        ]
    };
    let per_pod =
        each(own, |Burst { writes, .. }| (writes.pods + writes.statuses + writes.events) / f64::from(pods));
    let config_maps = median(&each(own, |burst| burst.writes.config_maps * 60.0 / burst.seconds));
    let writes = Figure::new("Writes for an uncontended executor", per_pod)
        .noting(format!("besides {} writes of ConfigMaps a minute", number(config_maps)));
    Ok(figures("Sparkyard", own).into_iter().chain([writes]).chain(figures("the floor", floor)).collect())
}
