//! The work that goes on during a chaos run, and the watcher of its queues.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::PATIENCE;
use crate::api::Api;
use crate::retry;
use crate::spark::{self, Jobs, PODS};

/// Enough unfinished jobs that both queues always have pods waiting.
const BACKLOG: usize = 10;
/// The most pods that may be on nodes: of queue `a` or `b`, and of queue `burst`.
pub(super) const MAXIMUMS: [usize; 2] = [8, 45];

/// The most pods that the queues have had on nodes at once, in the order of [`MAXIMUMS`].
pub(super) type Peaks = [AtomicUsize; 2];

/// Reads the API server's events alone.
pub(super) fn watch(api: &Api, peaks: &Peaks) {
    while let Ok(events) = retry(PATIENCE, || api.watch(PODS)) {
        let mut on_nodes = HashMap::new();
        for event in events {
            let (pod, uid) = (&event["object"], event["object"]["metadata"]["uid"].to_string());
            let queue = &pod["metadata"]["labels"]["sparkyard.io/queue"];
            if event["type"] != "DELETED"
                && pod["spec"]["nodeName"].is_string()
                && pod["status"]["phase"] != "Succeeded"
            {
                on_nodes.insert(uid, queue.clone());
            } else {
                on_nodes.remove(&uid);
            }
            let count = on_nodes.values().filter(|other| *other == queue).count();
            peaks[usize::from(queue == "root.burst")].fetch_max(count, Ordering::Relaxed);
        }
    }
}

/// Fills an empty queue past its maximum with small pods, again and again, so that faults also
/// strike executors that have skipped the gate. Returns how many did.
pub(super) fn bursts(api: &Api, is_over: &AtomicBool) -> Result<usize> {
    let mut ungated = 0;
    for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
        for number in 0..MAXIMUMS[1] + 5 {
            let mut pod = spark::pod("executor", &format!("burst-{round}-{number}"), "burst");
            pod["metadata"]["labels"]["sparkyard.io/queue"] = "burst".into();
            pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": "50m"}});
            ungated +=
                usize::from(api.post(PODS, &pod).is_ok_and(|pod| pod["spec"]["schedulingGates"].is_null()));
            sleep(Duration::from_millis(if number < 15 { 200 } else { 20 }));
        }
        sleep(Duration::from_secs(3));
        retry(PATIENCE, || api.delete(&format!("{PODS}?labelSelector=spark-app-selector=burst")))?;
        sleep(Duration::from_secs(2));
    }
    Ok(ungated)
}

/// Keeps jobs coming until told to stop, then sees them out. Returns how many ran.
pub(super) fn jobs(api: &Api, seed: u64, is_over: &AtomicBool) -> Result<usize> {
    let (mut jobs, mut random, mut count) = (Jobs::new(api), fastrand::Rng::with_seed(seed), 0);
    let mut deadline = None;
    while deadline.is_none() || jobs.unfinished() > 0 {
        deadline = deadline.or(is_over.load(Ordering::Relaxed).then(|| Instant::now() + PATIENCE));
        ensure!(
            deadline.is_none_or(|deadline| Instant::now() < deadline),
            "{} jobs are stranded",
            jobs.unfinished()
        );
        // Calls fail while things are broken, and the next round tries again, as Spark would.
        if deadline.is_none() && jobs.unfinished() < BACKLOG {
            let name = format!("job-{:x}", random.u64(..));
            count += usize::from(
                jobs.submit(
                    "alice",
                    &name,
                    ["a", "b"][random.usize(..2)],
                    random.usize(1..7),
                    2.0 + random.f64() * 8.0,
                )
                .is_ok(),
            );
        }
        let _ = jobs.step();
        sleep(Duration::from_millis(250));
    }
    Ok(count)
}
