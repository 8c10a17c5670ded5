//! The policies that a run switches between. Their maximums are whole cores, so the checks can
//! compare with them without any of Sparkyard's arithmetic.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;

use crate::policy::Policy;

pub const LEAVES: [&str; 3] = ["root.team.a", "root.team.b", "root.c"];
pub const PARTITIONS: [&str; 2] = ["default", "fast"];
/// From this seed on, the policies have every kind of preemption, and some jobs decommission their executors.
pub const FULL_PREEMPTION_FROM: u64 = 85_000;
/// In seconds. It is longer than a pod's own grace period.
pub const DECOMMISSION_TIME: u32 = 12;
/// A run switches between this many of the [`VARIANTS`].
const IN_A_RUN: usize = 3;
const CAPPED: [&str; 4] = ["root.team", LEAVES[0], LEAVES[1], LEAVES[2]];

pub struct Variant {
    pub policy: Arc<Policy>,
    /// For each of [`CAPPED`], in each partition.
    maximums: [[u32; 2]; 4],
    /// That of the last leaf.
    pub lifetime: Option<Duration>,
}

impl Variant {
    /// The index of the policy with which a run starts.
    pub fn first(seed: u64, rng: &mut Rng) -> usize {
        Self::next(if seed < FULL_PREEMPTION_FROM { 0 } else { IN_A_RUN }, rng)
    }

    /// The index of one that may follow the `present` one.
    pub fn next(present: usize, rng: &mut Rng) -> usize {
        present / IN_A_RUN * IN_A_RUN + rng.usize(..IN_A_RUN)
    }

    /// The queues at and above a leaf that have a maximum, each with its index.
    pub fn capped(leaf: &str) -> impl Iterator<Item = (usize, &'static str)> {
        CAPPED.into_iter().enumerate().filter(move |(_, queue)| leaf.starts_with(queue))
    }

    pub fn maximum(&self, capped: usize, partition: usize) -> u32 {
        self.maximums[capped][partition]
    }
}

/// With `preemption` keys, the queues have weights, and one has a minimum.
fn variant(
    maximums: [[u32; 2]; 4],
    team: u32,
    lifetime: Option<u64>,
    settings: &str,
    preemption: Option<&str>,
) -> Option<Variant> {
    let (unit, minimum) = if preemption.is_some() { ("w", "minCapacity: {cpu: 4}, ") } else { ("%", "") };
    let preemption = preemption.unwrap_or("after: 4s");
    let shares = |queue: usize, percent: u32| {
        let [default, fast] = maximums[queue];
        format!(
            "capacity: {percent}{unit}, maxCapacity: {{cpu: {default}}}, \
             partitions: {{fast: {{capacity: {percent}{unit}, maxCapacity: {{cpu: {fast}}}}}}}"
        )
    };
    let limit = lifetime.map_or("unlimited".to_owned(), |seconds| format!("{seconds}s"));
    let text = format!(
        "version: 1
nodes: {{lostAfter: 8s, waitFor: 30s}}
preemption: {{{preemption}, decommissionTime: {DECOMMISSION_TIME}s}}
partitions: {{fast: {{nodeSelector: {{pool: fast}}}}}}
startTimeout: 40s
scheduleTimeout: 10s
holdTimeout: 20s
{settings}
queues:
  - {{name: team, {}, queues: [{{name: a, {}}}, {{name: b, {}}}]}}
  - {{name: c, {minimum}{}, maxLifetime: {limit}}}",
        shares(0, team),
        shares(1, 50),
        shares(2, 50),
        shares(3, 100 - team)
    );
    let policy = Policy::parse(&text).inspect_err(|problems| eprintln!("{problems}")).ok()?;
    Some(Variant { policy: Arc::new(policy), maximums, lifetime: lifetime.map(Duration::from_secs) })
}

pub static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    let limits = [
        ([[10, 6], [7, 4], [7, 4], [8, 5]], 60, None),
        ([[7, 4], [5, 4], [4, 4], [12, 6]], 30, Some(70)),
        ([[14, 8], [12, 6], [6, 6], [4, 4]], 75, Some(200)),
    ];
    let settings = [
        ("ordering: fifo", None),
        ("ordering: fair\nminUserShare: 50%", None),
        ("scoring: spread\nmaxRunningApps: 4", None),
        (
            "queueOrdering: drf",
            Some("after: 2s, minCapacityAfter: 0s, withinQueue: priority, minRunTime: 3s"),
        ),
        (
            "minUserShare: 25%",
            Some("after: 6s, minCapacityAfter: 0s, fairShareAfter: 2s, withinQueue: users"),
        ),
        (
            "ordering: fair\nqueueOrdering: fair",
            Some("after: never, fairShareAfter: 2s, fairShareThreshold: 80%, withinQueue: jobs"),
        ),
    ];
    let pairs = limits.into_iter().cycle().zip(settings);
    pairs
        .filter_map(|((maximums, team, lifetime), (settings, preemption))| {
            variant(maximums, team, lifetime, settings, preemption)
        })
        .collect()
});
