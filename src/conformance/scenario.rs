//! A file of scenarios with Hadoop's answers: a header line, then one scenario on each line.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

/// GiB, cores and GPUs.
pub type Size = [u32; 3];
pub type Properties = BTreeMap<String, String>;

#[derive(Deserialize)]
pub struct Header {
    pub hadoop: String,
    pub groups: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Deserialize)]
pub struct Scenario {
    pub seed: u64,
    pub cluster: Size,
    /// Without `yarn.scheduler.capacity.`.
    pub scheduler: Properties,
    /// Without `yarn.`.
    pub site: Properties,
    pub steps: Vec<Step>,
    /// One for each step.
    pub seen: Vec<Seen>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Step {
    /// Ends the application that the step with this index submitted.
    Finish(usize),
    Submit(App),
}

/// Written as a list of its fields.
#[derive(Clone, Deserialize)]
pub struct App {
    pub user: String,
    pub queue: Option<String>,
    pub name: String,
    pub priority: Option<i32>,
    pub driver: Size,
    pub executor: Size,
    pub executors: u32,
}

/// What Hadoop did in one step, once things had settled. Written as a list of its fields.
#[derive(Clone, Deserialize)]
pub struct Seen {
    /// Where a submission went, unless it was refused.
    pub queue: Option<String>,
    /// The applications whose number of containers changed, each with the new number.
    pub counts: Vec<(usize, u32)>,
    /// The letters of Evidence.java.
    pub evidence: String,
    /// The guarantee of the submission's queue, in MiB and cores.
    #[serde(default)]
    pub guarantee: Option<[i64; 2]>,
}

/// Set by `cargo xtask conformance` to the scenarios that Hadoop has just run.
fn fresh() -> Option<PathBuf> {
    std::env::var_os("SPARKYARD_CONFORMANCE").map(PathBuf::from)
}

pub static RECORDED: LazyLock<(Header, Vec<Scenario>)> = LazyLock::new(|| {
    let recorded = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/recorded.jsonl");
    let text = std::fs::read_to_string(fresh().unwrap_or_else(recorded)).unwrap();
    let mut lines = text.lines();
    let header = serde_json::from_str(lines.next().unwrap()).unwrap();
    (header, lines.map(|line| serde_json::from_str(line).unwrap()).collect())
});

impl Scenario {
    pub fn policy(&self) -> String {
        let xml = |prefix: &str, properties: &Properties| {
            let each = properties.iter().map(|(name, value)| {
                format!("<property><name>{prefix}{name}</name><value>{value}</value></property>\n")
            });
            format!("<configuration>\n{}</configuration>", each.collect::<String>())
        };
        let (scheduler, site) = (xml("yarn.scheduler.capacity.", &self.scheduler), xml("yarn.", &self.site));
        let imported = crate::yarn::import(&scheduler, Some(&site));
        imported.unwrap_or_else(|error| panic!("Hadoop takes scenario {}, but: {error}", self.seed)).policy
    }
}
