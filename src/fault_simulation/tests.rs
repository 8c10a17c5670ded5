use strum::VariantArray;

use super::faults::Fault;
use super::policies::VARIANTS;
use super::{play, play_all, report};

/// `SEEDS=500..900` plays others. A single seed, as in `SEEDS=7..8`, shows every step.
#[test]
fn every_rule_holds_through_every_fault() {
    let chosen = std::env::var("SEEDS").unwrap_or("0..200".to_owned());
    let (first, end) = chosen.split_once("..").unwrap();
    let (report, has_passed) = report(first.parse().unwrap()..end.parse().unwrap());
    assert!(has_passed, "{report}");
}

/// In these, an order follows another before the leader's watch has shown it, or the watch stalls.
#[test]
fn orders_last_while_the_watch_lags() {
    for seed in [3572, 6061, 7205, 9475] {
        assert_eq!(play(seed, false).failure, None, "seed {seed}");
    }
}

#[test]
fn the_runs_are_not_idle_and_every_kind_of_fault_hits() {
    let runs = play_all(0..40);
    assert_eq!(VARIANTS.len(), 3);
    for fault in Fault::VARIANTS {
        assert!(runs.iter().any(|run| run.faults.contains_key(fault)), "{fault:?} never hit");
    }
    assert!(runs.iter().all(|run| run.bound_pods > 0));
    assert!(runs.iter().filter(|run| run.removed_pods > 0).count() > runs.len() / 2);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..6 {
        let first = play(seed, true);
        assert!(first.trace.len() > 20);
        assert_eq!(first, play(seed, true));
    }
}
