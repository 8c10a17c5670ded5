//! Helpers that the unit tests of several rooms share.

use proptest::test_runner::{Config, RngSeed};

use crate::controller::Options;
use crate::kubernetes::Replica;
use crate::policy::Policy;
use crate::resources::{Resources, parse_amount};

/// The same cases in every run. `PROPTEST_CASES` asks for more.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |cases| cases.parse().unwrap());
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Reads `cpu=1 memory=2Gi`.
pub fn resources(text: &str) -> Resources {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, amount)| (name, parse_amount(name, amount).unwrap())).collect()
}

/// Reads a policy that leaves out its `version` line.
pub fn policy(text: &str) -> Policy {
    Policy::parse(&format!("version: 1\n{text}")).unwrap_or_else(|problems| panic!("{problems}"))
}

pub fn fixtures() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// A recorded request, such as `spark-4.3.0/python.driver-pod`.
pub fn recorded(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(fixtures().join(format!("{name}.json"))).unwrap()).unwrap()
}

/// The names of the recordings from Spark that end like this.
pub fn recordings(ending: &str) -> Vec<String> {
    let files = |folder: &'static str| {
        let entries = std::fs::read_dir(fixtures().join(folder)).unwrap();
        entries.map(move |entry| format!("{folder}/{}", entry.unwrap().path().file_stem().unwrap().display()))
    };
    let mut names: Vec<_> = ["spark-3.5.10", "spark-4.3.0"]
        .into_iter()
        .flat_map(files)
        .filter(|name| name.ends_with(ending))
        .collect();
    names.sort();
    names
}

/// A server with this policy, whose every call to the API server fails.
pub fn offline(text: &str) -> std::sync::Arc<Replica> {
    let unreachable = tower::service_fn(|_| async {
        Err::<axum::http::Response<kube::client::Body>, _>(std::io::Error::other("offline"))
    });
    let options = Options {
        namespace: "sparkyard-system".into(),
        scheduler_name: Some("sparkyard".into()),
        ..Options::default()
    };
    let replica = Replica::new(kube::Client::new(unreachable, "default"), options).unwrap();
    replica.set_policy(policy(text));
    replica.lead_alone();
    replica
}
