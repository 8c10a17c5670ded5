//! Winning a guarantee back.

use std::time::Duration;

use super::world::{World, job, uid};
use crate::policy::MinExecutors;

const HALVES: &str = "queues: [{name: a}, {name: b}]";
const NONE: [&str; 0] = [];

/// Queue a has borrowed all eight cores, and queue b asks for four.
fn contested(settings: &str) -> World {
    let mut world = World::new(&format!("{settings}\n{HALVES}"), &[8]);
    world.submit(job("hog", "a", 7));
    world.submit(job("starved", "b", 3));
    world
}

#[test]
fn after_the_delay_the_newest_executors_go_and_nothing_more() {
    let mut world = contested("");
    world.grace = Duration::from_secs(10);
    world.run(14);
    assert_eq!(world.victims(), NONE);
    world.run(1);
    world.assert_says("starved", "other pods are being preempted");
    world.run(9);
    assert_eq!(world.placed(["hog", "starved"]), [8, 0]);
    world.run(100);
    assert_eq!(
        (world.victims(), world.placed(["hog", "starved"])),
        (vec!["hog-7", "hog-6", "hog-5", "hog-4"], [4, 4])
    );
    assert_eq!(world.app("hog").preemptions, 4);
}

#[test]
fn observe_reports_once_and_the_other_switches_evict_nothing() {
    for (settings, reported) in
        [("preemption: {mode: observe}", 4), ("preemption: {mode: disabled}", 0), ("preemptible: false", 0)]
    {
        let mut world = contested(settings);
        world.run(60);
        assert_eq!(
            (world.victims().len(), world.placed(["hog", "starved"])),
            (reported, [8, 0]),
            "{settings}"
        );
    }
}

#[test]
fn executors_above_a_minimum_go_first_and_a_last_one_last() {
    let mut world = World::new(&format!("preemption: {{after: 1s}}\nmaxDriverShare: 100%\n{HALVES}"), &[10]);
    for (name, executors, minimum) in [("old", 3, 1), ("mid", 3, 3), ("new", 1, 1)] {
        world.submit(
            job(name, "a", executors)
                .with(|spec| spec.job.min_executors = Some(MinExecutors::Count(minimum))),
        );
    }
    world.submit(job("starved", "b", 9).client());
    world.run(5);
    assert_eq!(world.victims(), ["old-3", "old-2", "mid-3", "mid-2", "new-1"]);
}

#[test]
fn only_pods_that_clear_one_node_are_evicted() {
    let mut world = World::new(&format!("preemption: {{after: 1s}}\nscoring: spread\n{HALVES}"), &[4, 4]);
    world.submit(job("hog", "a", 8).client());
    let nodes: Vec<_> = (1..=8).map(|index| world.node_of(&format!("hog-{index}")).to_owned()).collect();
    world.submit(job("wide", "b", 1).each("cpu=3 memory=1Gi").client());
    world.run(5);
    let cleared: Vec<_> =
        world.victims().iter().map(|name| nodes[name[4..].parse::<usize>().unwrap() - 1].as_str()).collect();
    assert_eq!(cleared, [world.node_of("wide-1"); 3]);
}

#[test]
fn nobody_is_evicted_where_that_would_not_be_enough() {
    let mut world = World::new(&format!("preemption: {{after: 1s}}\n{HALVES}"), &[4, 4]);
    world.submit(job("pinned", "b", 0).with(|spec| spec.job.min_executors = Some(MinExecutors::Count(0))));
    world.submit(job("hog", "a", 7).client());
    world.submit(job("too-much", "b", 1).each("cpu=4 memory=1Gi").client());
    world.run(30);
    assert_eq!(world.victims(), NONE);
}

#[test]
fn drivers_go_only_as_a_last_resort() {
    for (drivers, victims) in [("never", vec![]), ("lastResort", vec!["hog"])] {
        let mut world = World::new(
            &format!("preemption: {{after: 1s, drivers: {drivers}}}\nminExecutors: 0\n{HALVES}"),
            &[4],
        );
        world.submit(job("hog", "a", 0).with(|spec| spec.driver = Some(super::world::shape("cpu=4"))));
        assert_eq!(world.allocator.is_immune(&uid("hog")), victims.is_empty());
        world.submit(job("starved", "b", 1).client());
        world.run(5);
        assert_eq!(world.victims(), victims);
    }
}

#[test]
fn a_protected_pod_is_passed_over() {
    let mut world = World::new(&format!("preemption: {{after: 1s}}\n{HALVES}"), &[4]);
    world.protected.push("budgeted");
    ["plain", "budgeted"].into_iter().for_each(|name| world.submit(job(name, "a", 2).client()));
    world.submit(job("starved", "b", 1).client());
    world.run(5);
    assert_eq!(world.placed(["plain", "budgeted", "starved"]), [1, 2, 1]);
    assert_eq!(world.app("budgeted").preemptions, 0);
}

#[test]
fn a_round_is_bounded_but_one_hold_always_fits() {
    let mut world = contested("preemption: {after: 1s, maxPerRound: 1}");
    world.run(1);
    assert_eq!(world.victims().len(), 4);

    let mut world = World::new(&format!("preemption: {{after: 1s, maxPerRound: 2}}\n{HALVES}"), &[10]);
    ["a", "b"].into_iter().for_each(|queue| world.submit(job(queue, queue, 10).client()));
    assert_eq!([(); 4].map(|()| (world.run(1), world.victims().len()).1), [2, 4, 5, 5]);
}

#[test]
fn under_a_full_parent_the_sibling_pays_and_held_room_goes_before_pods() {
    let mut world = World::new(
        "preemption: {after: 1s}\nqueues: [{name: p, maxCapacity: 50%, queues: [{name: x}, {name: y}]}, {name: q, capacity: 0w}]",
        &[8],
    );
    world.submit(
        job("sibling", "p.x", 3)
            .with(|spec| (spec.is_slow_to_ask, spec.job.min_executors) = (true, Some(MinExecutors::All))),
    );
    world.submit(job("stranger", "q", 4).client());
    world.submit(job("starved", "p.y", 2).client());
    world.run(5);
    assert_eq!((world.victims(), world.placed(["starved", "stranger"])), (vec![], [2, 4]));
    assert_eq!(world.queue("root.p.x").held.cpu(), 1000);
}

/// Two jobs of queue a have four cores each, and nothing is free.
fn two_borrowers(preemption: &str) -> World {
    let mut world = World::new(&format!("preemption: {{after: 1s, {preemption}}}\n{HALVES}"), &[8]);
    ["old", "new"].into_iter().for_each(|name| world.submit(job(name, "a", 4).client()));
    world
}

#[test]
fn losses_are_spread_over_jobs() {
    let mut world = two_borrowers("");
    world.submit(job("starved", "b", 4).client());
    world.run(5);
    assert_eq!(world.victims(), ["new-4", "old-4", "new-3", "old-3"]);
}

#[test]
fn a_job_that_has_just_lost_executors_is_spared_where_another_will_do() {
    let mut world = two_borrowers("");
    let mut visit = |name: &str, executors, pause| {
        let before = world.victims().len();
        world.submit(job(name, "b", executors).client());
        world.run(10);
        world.end(name);
        world.run(pause);
        world.victims()[before..].iter().map(|pod| &pod[..3]).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(visit("one", 1, 10), "new");
    assert_eq!(visit("two", 2, 10), "old old");
    assert_eq!(visit("three", 1, 10), "old");
    assert_eq!(visit("four", 1, 10), "new");
    assert_eq!(visit("five", 1, 1800), "new");
    // By now all is forgotten, and the newest goes.
    assert_eq!(visit("six", 1, 0), "new");
}

#[test]
fn a_new_leader_remembers_who_has_lost_executors() {
    let mut world = two_borrowers("");
    world.submit(job("first", "b", 1).client());
    world.run(10);
    world.end("first");
    world.run(10);
    let stored = world.app("new");
    world.restart();
    assert!(world.restore_history(&stored, world.now));
    world.submit(job("second", "b", 1).client());
    world.run(10);
    assert_eq!(world.victims(), ["new-4", "old-4"]);
}

#[test]
fn a_pod_is_not_preempted_before_its_minimum_run_time() {
    let mut world = two_borrowers("minRunTime: 1m");
    let started = world.now;
    world.submit(job("starved", "b", 1).client());
    world.run(10);
    assert_eq!(world.allocator.next_timer(world.now), Some(started + Duration::from_mins(1)));
    world.run(49);
    assert_eq!(world.victims(), NONE);
    world.run(1);
    assert_eq!(world.victims(), ["new-4"]);
}

#[test]
fn an_executor_that_decommissions_gets_at_least_the_decommission_time() {
    let mut world = two_borrowers("decommissionTime: 90s");
    for (own, given) in [((false, 30), None), ((true, 30), Some(90)), ((true, 600), None)] {
        world.edit(&uid("new-4"), |pod| (pod.decommissions, pod.grace_seconds) = own);
        assert_eq!(world.allocator.eviction_grace(&uid("new-4")), given);
    }
    world.grace = Duration::from_secs(90);
    world.submit(job("starved", "b", 1).client());
    world.run(89);
    assert_eq!((world.victims(), world.placed(["starved"])), (vec!["new-4"], [0]));
    world.run(3);
    assert_eq!((world.victims().len(), world.placed(["starved"])), (1, [1]));
}
