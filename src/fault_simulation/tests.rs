use std::collections::BTreeSet;

use strum::VariantArray;

use super::faults::Fault;
use super::policies::{FULL_PREEMPTION_FROM, VARIANTS};
use super::{play, play_all, report};

/// `SEEDS=500..900` plays others. A single seed, as in `SEEDS=7..8`, shows every step.
#[test]
fn every_rule_holds_through_every_fault() {
    let chosen = std::env::var("SEEDS").unwrap_or("0..200".to_owned());
    let (first, end) = chosen.split_once("..").unwrap();
    let (report, has_passed) = report(first.parse().unwrap()..end.parse().unwrap());
    assert!(has_passed, "{report}");
}

#[test]
fn every_rule_holds_with_every_kind_of_preemption() {
    let runs = play_all(FULL_PREEMPTION_FROM..FULL_PREEMPTION_FROM + 60);
    let failed: Vec<_> = runs.iter().filter_map(|run| Some((run.seed, run.failure.as_ref()?))).collect();
    assert!(failed.is_empty(), "{failed:#?}");
    let said: BTreeSet<_> = runs.iter().flat_map(|run| &run.preemptions).collect();
    let causes = [
        "its guarantee",
        "its minCapacity",
        "fair share, and queue root.team",
        "higher priority",
        "a user who",
        "a job that",
    ];
    let missing: Vec<_> =
        causes.iter().filter(|cause| !said.iter().any(|said| said.contains(*cause))).collect();
    assert!(missing.is_empty(), "nothing was preempted for {missing:?}");
}

/// Each of these has a rare overlap of faults that the first 200 seeds lack.
#[test]
fn every_rule_holds_in_the_rare_cases() {
    let cases: [(&str, &[u64]); 29] = [
        ("the zone has no nodes for executors in a partition of their own", &[1367, 5790, 7996, 12442]),
        ("a probe is granted before its tie to spot nodes is written", &[9721]),
        ("the call that deletes a probe is lost", &[7588]),
        ("the pod that carries an unseen order is to be evicted", &[54176]),
        ("an order follows another, or the watch stalls", &[3572, 6061, 7205, 9475]),
        ("a kill is first seen in a rebuild, after a node was lost", &[34136, 55683, 74320]),
        ("a pod waits to start on a node that has just returned", &[16293, 62383]),
        ("a new ledger gets its pods before its nodes", &[12506, 18957, 41308, 70553, 80507]),
        ("a new ledger gets its pods before it knows of the install", &[80433]),
        ("the patch that settles an executor lands late", &[83640]),
        ("an application grows while it is being moved", &[37649, 43094, 68803]),
        ("the leader dies before it has taken a grant off its pod", &[39519]),
        ("the pods that show a client-mode order are all lost", &[27505, 53003]),
        ("a replica is frozen while it first asks for the time", &[3436, 7848, 8827]),
        ("a pod gets its node just as the last leader takes its last reading", &[3239]),
        ("the only pod that shows a kill or a move goes before any replica has seen it", &[7758, 9009]),
        ("a frozen replica learns late of an executor's adoption and its end", &[5576]),
        ("an executor outlives its driver, and goes unseen", &[7025]),
        ("an executor from before a move is adopted after it", &[15176]),
        ("a job is moved before its first reading, and all replicas fail", &[22554]),
        ("the last leader gave a grant's room away before it had taken the grant off its pod", &[31443]),
        ("a kill follows a move that the watch has not shown", &[37861, 74197, 76425]),
        ("a driver's reserved node is never offered, and the others are held", &[38062]),
        ("an executor is settled after its driver has gone", &[38698]),
        ("a queue is within its maximum only by a deletion that is then lost", &[39172, 56652]),
        ("a pod that the last leader missed is as old as one that goes unseen", &[43367]),
        (
            "a pod that the last leader missed has ended, or one beside it has",
            &[50320, 51607, 53762, 57358, 82387, 85509, 90740, 99132],
        ),
        ("a driver gets its node before its grant is written, and the leader starts over", &[59352]),
        ("a driver is due to start early while it is being moved", &[62202]),
    ];
    let runs = cases
        .iter()
        .flat_map(|(case, seeds)| seeds.iter().map(move |seed| (case, seed, play(*seed, false).failure)));
    let failed: Vec<_> = runs.filter(|(.., failure)| failure.is_some()).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn the_runs_are_not_idle_and_every_kind_of_fault_hits() {
    let runs = play_all(0..40);
    assert_eq!(VARIANTS.len(), 6);
    for fault in Fault::VARIANTS {
        assert!(runs.iter().any(|run| run.faults.contains_key(fault)), "{fault:?} never hit");
    }
    assert!(runs.iter().all(|run| run.bound_pods > 0));
    let (used, billed) =
        runs.iter().fold((0.0, 0.0), |sum, run| (sum.0 + run.core_seconds.0, sum.1 + run.core_seconds.1));
    assert!((billed / used - 1.0_f64).abs() < 0.02, "{billed} of {used} core-seconds were billed");
    assert!(runs.iter().filter(|run| run.bought_nodes > 0).count() > runs.len() / 4);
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
