//! The policies that a run switches between. Their maximums are whole cores, so the checks can
//! compare with them without any of Sparkyard's arithmetic.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::policy::Policy;

pub const LEAVES: [&str; 3] = ["root.team.a", "root.team.b", "root.c"];
pub const PARTITIONS: [&str; 2] = ["default", "fast"];
const CAPPED: [&str; 4] = ["root.team", LEAVES[0], LEAVES[1], LEAVES[2]];

pub struct Variant {
    pub policy: Arc<Policy>,
    /// For each of [`CAPPED`], in each partition.
    maximums: [[u32; 2]; 4],
    /// That of the last leaf.
    pub lifetime: Option<Duration>,
}

impl Variant {
    /// The queues at and above a leaf that have a maximum, each with its index.
    pub fn capped(leaf: &str) -> impl Iterator<Item = (usize, &'static str)> {
        CAPPED.into_iter().enumerate().filter(move |(_, queue)| leaf.starts_with(queue))
    }

    pub fn maximum(&self, capped: usize, partition: usize) -> u32 {
        self.maximums[capped][partition]
    }
}

fn variant(maximums: [[u32; 2]; 4], team: u32, lifetime: Option<u64>, settings: &str) -> Option<Variant> {
    let shares = |queue: usize, percent: u32| {
        let [default, fast] = maximums[queue];
        format!(
            "capacity: {percent}%, maxCapacity: {{cpu: {default}}}, \
             partitions: {{fast: {{capacity: {percent}%, maxCapacity: {{cpu: {fast}}}}}}}"
        )
    };
    let limit = lifetime.map_or("unlimited".to_owned(), |seconds| format!("{seconds}s"));
    let text = format!(
        "version: 1
nodes: {{lostAfter: 8s}}
preemption: {{after: 4s}}
partitions: {{fast: {{nodeSelector: {{pool: fast}}}}}}
startTimeout: 40s
scheduleTimeout: 10s
holdTimeout: 20s
{settings}
queues:
  - {{name: team, {}, queues: [{{name: a, {}}}, {{name: b, {}}}]}}
  - {{name: c, {}, maxLifetime: {limit}}}",
        shares(0, team),
        shares(1, 50),
        shares(2, 50),
        shares(3, 100 - team)
    );
    let policy = Policy::parse(&text).inspect_err(|problems| eprintln!("{problems}")).ok()?;
    Some(Variant { policy: Arc::new(policy), maximums, lifetime: lifetime.map(Duration::from_secs) })
}

pub static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    [
        variant([[10, 6], [7, 4], [7, 4], [8, 5]], 60, None, "ordering: fifo"),
        variant([[7, 4], [5, 4], [4, 4], [12, 6]], 30, Some(70), "ordering: fair\nminUserShare: 50%"),
        variant([[14, 8], [12, 6], [6, 6], [4, 4]], 75, Some(200), "scoring: spread\nmaxRunningApps: 4"),
    ]
    .into_iter()
    .flatten()
    .collect()
});
