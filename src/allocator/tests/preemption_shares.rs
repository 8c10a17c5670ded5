//! Preemption for a minimum or a fair share, and inside a queue.

use std::time::Duration;

use super::world::{Spec, World, job};

fn client(name: &str, queue: &str, executors: u32) -> Spec {
    job(name, queue, executors).client()
}

fn with_priority(spec: Spec, priority: i32) -> Spec {
    spec.with(|spec| spec.job.priority = Some(priority))
}

/// Queue a has all twelve cores, b wants as many, and c, with half of all weight, is idle.
fn contested(of_b: &str) -> World {
    let text = format!("queues: [{{name: a}}, {{name: b, {of_b}}}, {{name: c, capacity: 2w}}]");
    let mut world = World::new(&text, &[12]);
    world.submit(client("hog", "a", 12));
    world.submit(client("starved", "b", 12));
    world
}

#[test]
fn each_claim_has_its_own_wait_and_its_own_reach() {
    for (of_b, expected) in [
        ("preemption: {after: 5s}", [0, 3, 3, 3]),
        ("preemption: {after: never}", [0, 0, 0, 0]),
        ("preemption: {after: 5s, fairShareAfter: 25s}", [0, 3, 3, 6]),
        ("preemption: {after: never, fairShareAfter: 5s, fairShareThreshold: 60%}", [0, 4, 4, 4]),
        ("minCapacity: {cpu: 2}, preemption: {minCapacityAfter: 5s}", [0, 2, 3, 3]),
        (
            "minCapacity: {cpu: 9, memory: 9Gi}, preemption: {after: never, minCapacityAfter: 5s}",
            [0, 9, 9, 9],
        ),
        ("maxCapacity: {cpu: 5}, preemption: {after: never, fairShareAfter: 5s}", [0, 5, 5, 5]),
    ] {
        let mut world = contested(of_b);
        let placed = [4, 6, 10, 60].map(|seconds| (world.run(seconds), world.placed(["starved"])[0]).1);
        assert_eq!((placed, world.victims().len()), (expected, expected[3]), "{of_b}");
    }
}

#[test]
fn a_fair_share_is_taken_only_from_queues_above_theirs() {
    let text = "preemption: {after: never, fairShareAfter: 1s}\nqueues: [{name: a}, {name: b}, {name: c}, {name: d}]";
    let mut world = World::new(text, &[12]);
    world.submit(client("hog", "a", 8));
    world.submit(client("modest", "b", 4));
    world.submit(client("starved", "c", 12));
    world.run(30);
    assert_eq!((world.placed(["hog", "modest", "starved"]), world.victims().len()), ([4, 4, 4], 4));
}

#[test]
fn by_weight_a_minimum_comes_first_and_then_adds_nothing() {
    for (ordering, expected) in [("drf", [7, 5]), ("guarantee", [8, 4])] {
        let queues = "queues: [{name: a, minCapacity: {cpu: 7, memory: 7Gi}}, {name: b}, {name: c}]";
        let mut world = World::new(&format!("queueOrdering: {ordering}\n{queues}"), &[12]);
        ["a", "b"].into_iter().for_each(|queue| world.add(client(queue, queue, 12)));
        world.drive();
        world.settle();
        assert_eq!(world.placed(["a", "b"]), expected, "{ordering}");
    }
}

fn one_queue(within: &str, settings: &str) -> World {
    let text = format!("preemption: {{after: 5s, {within}}}\n{settings}\nqueues: [{{name: q}}]");
    let mut world = World::new(&text, &[12]);
    world.grace = Duration::from_secs(3);
    world
}

#[test]
fn a_higher_priority_takes_from_the_lowest_and_never_a_driver() {
    for (within, expected, evicted) in
        [("withinQueue: priority, drivers: lastResort", [1, 3, 8], 8), ("", [6, 6, 0], 0)]
    {
        let mut world = one_queue(within, "");
        world.submit(with_priority(job("low", "q", 5), 1));
        world.submit(with_priority(job("mid", "q", 5), 2));
        world.submit(with_priority(job("high", "q", 7).user("bob"), 3));
        world.run(4);
        assert_eq!(world.victims().len(), 0);
        world.run(60);
        assert_eq!(
            (world.placed(["low", "mid", "high"]), world.victims().len()),
            (expected, evicted),
            "{within}"
        );
    }
}

#[test]
fn a_protected_queue_or_an_equal_priority_loses_nothing() {
    for (settings, priority) in [("preemptible: false", 1), ("maxPriority: 0", 1), ("", 0)] {
        let mut world = one_queue("withinQueue: priority", settings);
        world.submit(client("first", "q", 12));
        world.submit(with_priority(client("second", "q", 4), priority));
        world.run(30);
        assert_eq!(world.victims().len(), 0, "{settings}");
    }
}

#[test]
fn jobs_get_equal_shares_and_what_one_does_not_want_goes_to_the_others() {
    for (threshold, expected) in [("100%", [5, 2, 5]), ("50%", [7, 2, 3])] {
        let mut world =
            one_queue(&format!("withinQueue: jobs, fairShareThreshold: {threshold}"), "ordering: fair");
        world.submit(client("small", "q", 2));
        world.submit(client("hog", "q", 12));
        world.submit(client("late", "q", 12));
        world.run(60);
        assert_eq!((world.placed(["hog", "small", "late"]), world.victims().len()), (expected, expected[2]));
    }
}

#[test]
fn users_get_equal_shares_by_weight_but_keep_their_minimum() {
    for (settings, expected) in [
        ("minUserShare: 10%", [6, 6]),
        ("minUserShare: 10%\nuserWeights: {bob: 2}", [4, 8]),
        ("minUserShare: 75%", [9, 3]),
        ("minUserShare: 100%", [12, 0]),
    ] {
        let mut world = one_queue("withinQueue: users", settings);
        world.submit(with_priority(client("hog", "q", 12), 1));
        world.submit(with_priority(client("late", "q", 12).user("bob"), 2));
        world.run(60);
        assert_eq!(
            (world.placed(["hog", "late"]), world.victims().len()),
            (expected, expected[1]),
            "{settings}"
        );
    }
}

#[test]
fn a_user_at_a_limit_makes_room_only_from_jobs_of_their_own() {
    for within in ["users", "priority"] {
        let mut world = one_queue(&format!("withinQueue: {within}"), "userLimitFactor: 0.4");
        world.submit(client("other", "q", 5).user("bob"));
        world.submit(with_priority(client("own", "q", 12), 1));
        world.submit(with_priority(client("urgent", "q", 3), 2));
        world.run(60);
        assert_eq!(
            (world.placed(["other", "own", "urgent"]), world.victims().len()),
            ([5, 2, 3], 3),
            "{within}"
        );
    }
}

#[test]
fn observe_reports_a_claim_inside_a_queue_once() {
    let mut world = one_queue("withinQueue: jobs, mode: observe", "");
    ["hog", "late"].into_iter().for_each(|name| world.submit(client(name, "q", 12)));
    world.run(60);
    assert_eq!((world.placed(["hog", "late"]), world.victims().len()), ([12, 0], 6));
}

#[test]
fn the_room_goes_to_the_job_that_it_was_cleared_for_though_its_victim_is_first_in_line() {
    let mut world = one_queue("withinQueue: jobs", "ordering: fifo");
    ["hog", "late"].into_iter().for_each(|name| world.submit(client(name, "q", 20)));
    world.run(60);
    assert_eq!((world.placed(["hog", "late"]), world.victims().len()), ([6, 6], 6));
}

#[test]
fn a_small_pod_does_not_take_the_node_that_was_cleared_for_a_large_one() {
    let mut world = World::new(
        "preemption: {after: 1s}\nscoring: spread\nqueues: [{name: a, capacity: 0w}, {name: b}]",
        &[3, 1],
    );
    world.submit(client("wide", "a", 1).each("cpu=3 memory=1Gi"));
    world.submit(client("narrow", "a", 1));
    world.submit(client("small", "b", 1));
    world.submit(client("large", "b", 1).each("cpu=3 memory=1Gi"));
    world.run(5);
    assert_eq!((world.placed(["small", "large"]), world.victims()), ([1, 1], vec!["narrow-1", "wide-1"]));
}
