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
