//! `sparkyard bench NAME`: the benchmarks that need the crate's insides. Each prints its samples as
//! JSON, which `cargo xtask bench` turns into figures. Only a build with the feature `bench` has them.

mod allocator;
mod api_server;
mod floor;
mod handlers;
mod load;
mod memory;
mod world;

use anyhow::Result;
use serde_json::Value;

#[derive(clap::Args)]
pub struct Args {
    name: Benchmark,
    /// How often the measure and its baseline take turns
    #[arg(long, default_value_t = 3)]
    rounds: u8,
    /// The share of the full number of pods and nodes
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    #[command(flatten)]
    floor: floor::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Benchmark {
    Mutate,
    Extender,
    Memory,
    Allocator,
    Scenario,
    Floor,
}

pub fn run(&Args { name, rounds, scale, ref floor }: &Args) -> Result<Value> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match name {
        Benchmark::Mutate => runtime.block_on(handlers::mutate(rounds)),
        Benchmark::Extender => runtime.block_on(handlers::extender(rounds, scale)),
        Benchmark::Allocator => allocator::run(),
        Benchmark::Scenario => allocator::scenario(),
        Benchmark::Floor => runtime.block_on(floor::serve(floor)),
        Benchmark::Memory => runtime.block_on(memory::run(scale)),
    }
}

/// A recording, such as `spark-4.3.0/python.driver-pod`.
fn recorded(name: &str) -> Result<Value> {
    let path = format!("{}/tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    let text = anyhow::Context::with_context(std::fs::read(&path), || format!("cannot read {path}"))?;
    Ok(serde_json::from_slice(&text)?)
}
