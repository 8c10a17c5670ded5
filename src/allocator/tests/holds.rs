//! Room for a job's first executors.

use super::world::{Spec, World, job, node, shape, uid};
use crate::allocator::{Constraints, Requirement, Sizing};
use crate::policy::MinExecutors;

const ONE: &str = "maxDriverShare: 100%\nqueues: [{name: a}]";

fn slow(name: &str, executors: u32) -> Spec {
    job(name, "a", executors).with(|spec| spec.is_slow_to_ask = true)
}

fn held(world: &World) -> i128 {
    world.queue("root").held.cpu() / 1000
}

#[test]
fn twenty_jobs_on_twelve_cores_finish_and_hang_without_holds() {
    for (setting, unfinished) in [("auto", 0), ("0", 20)] {
        let mut world = World::new(&format!("minExecutors: {setting}\n{ONE}"), &[4, 4, 4]);
        (0..20).for_each(|index| world.add(job(&format!("j{index}"), "a", 2).with(|spec| spec.work = 4)));
        world.run(12);
        assert_eq!(world.jobs.len(), unfinished, "{setting}");
    }
}

#[test]
fn the_size_of_the_hold_follows_the_setting_and_the_annotation() {
    for (queue, annotation, expected) in [
        ("", None, 4),
        ("userLimitFactor: 0.6", None, 2),
        ("minExecutors: all", None, 8),
        ("minExecutors: 2", None, 2),
        ("minExecutors: 50", None, 8),
        ("minExecutors: all", Some(MinExecutors::Count(0)), 0),
    ] {
        let mut world = World::new(&format!("queues: [{{name: a, {queue}}}, {{name: b}}]"), &[10]);
        world.submit(slow("j", 8).with(|spec| spec.job.min_executors = annotation));
        assert_eq!((world.placed(["j"]), held(&world)), ([1], expected), "{queue}");
    }
}

#[test]
fn a_driver_waits_until_nodes_fit_its_executors() {
    let mut world = World::new(ONE, &[3, 3]);
    world.submit(
        slow("j", 3).each("cpu=2 memory=1Gi").with(|spec| spec.job.min_executors = Some(MinExecutors::All)),
    );
    world.assert_says(
        "j",
        "could not hold its driver (cpu 1, memory 1Gi) together with 3 executors (cpu 2, memory 1Gi each)",
    );
    let on_n3 = Requirement { key: None, operator: "In".into(), values: vec!["n3".into()] };
    world.submit(
        slow("pinned", 1)
            .constrained(Constraints { affinity: Some(vec![vec![on_n3]]), ..Constraints::default() }),
    );
    world.submit(slow("other", 1));
    assert_eq!(world.placed(["j", "pinned", "other"]), [0, 0, 1]);
    world.end("j");
    world.set_node(node("n3", "cpu=4 memory=4Gi pods=0"));
    world.settle();
    assert_eq!(world.placed(["pinned"]), [0]);
    world.set_node(node("n3", "cpu=4 memory=4Gi pods=1"));
    world.settle();
    assert!(world.node_of("pinned") != "n3" && held(&world) == 2);
}

#[test]
fn held_room_is_kept_from_others_across_a_restart_until_it_is_used() {
    let mut world = World::new(ONE, &[4]);
    world.submit(slow("j", 2));
    world.submit(job("rival", "a", 4).client().with(|spec| spec.job.priority = Some(9)));
    world.restart();
    world.run(5);
    assert_eq!((world.placed(["j", "rival"]), held(&world)), ([1, 1], 2));
    assert!(world.allocator.filter_foreign(&shape("cpu=1").requests, "n1").is_err());
    world.jobs.get_mut("j").unwrap().is_slow_to_ask = false;
    world.settle();
    assert_eq!((world.placed(["j", "rival"]), held(&world)), ([3, 1], 0));
}

#[test]
fn a_hold_runs_out() {
    let mut world = World::new(&format!("holdTimeout: 30s\n{ONE}"), &[3]);
    world.submit(slow("j", 2));
    world.submit(job("next", "a", 2).client());
    world.run(29);
    assert_eq!(world.placed(["next"]), [0]);
    world.run(1);
    assert_eq!(world.placed(["next"]), [2]);
}

#[test]
fn a_hold_moves_when_its_node_is_lost_or_taken() {
    let mut world = World::new(ONE, &[1, 2, 3, 4]);
    world.submit(slow("j", 1).each("cpu=2 memory=1Gi"));
    let is_held =
        |world: &World, node| world.allocator.filter_foreign(&shape("cpu=9").requests, node).is_err();
    assert!(is_held(&world, "n2"));
    world.remove_node("n2");
    world.settle();
    assert!(is_held(&world, "n3"));
    world.add_foreign("web", "n3", "cpu=2");
    world.settle();
    assert!(is_held(&world, "n4") && !is_held(&world, "n3"));
}

#[test]
fn real_executors_correct_the_hint() {
    let mut world = World::new(ONE, &[8]);
    world.submit(
        slow("j", 2).each("cpu=3 memory=1Gi").with(|spec| spec.hint = Some(shape("cpu=1 memory=1Gi"))),
    );
    assert_eq!(held(&world), 2);
    *world.jobs.get_mut("j").unwrap() = job("j", "a", 1).each("cpu=3 memory=1Gi");
    world.settle();
    assert_eq!((world.placed(["j"]), held(&world)), ([2], 3));
}

#[test]
fn a_guess_that_cannot_fit_does_not_strand_the_driver() {
    let mut world = World::new(ONE, &[1]);
    world.submit(slow("j", 2));
    assert_eq!(world.placed(["j"]), [0]);
    world.allocator.set_sizing(&uid("j"), Sizing { guessed: true, ..Sizing::of(shape("cpu=1"), 2) });
    world.settle();
    assert_eq!(world.placed(["j"]), [1]);
}

#[test]
fn a_stream_of_small_jobs_does_not_starve_a_large_one() {
    for (small_queue, ordering) in [("a", "fifo"), ("a", "fair"), ("b", "fifo")] {
        let mut world = World::new(
            &format!(
                "preemption: {{mode: disabled}}\nmaxDriverShare: 100%\nordering: {ordering}\nqueues: [{{name: a}}, {{name: b}}]"
            ),
            &[4, 4, 4],
        );
        for second in 0..20 {
            if second == 5 {
                world.add(job("large", "a", 1).each("cpu=4 memory=1Gi"));
            }
            (0..3).for_each(|index| {
                world.add(
                    job(&format!("s{second}x{index}"), small_queue, 1)
                        .client()
                        .with(|spec| spec.work = 2 + index),
                )
            });
            world.run(1);
        }
        assert_eq!(world.placed(["large"]), [2], "{small_queue} {ordering}");
    }
}

#[test]
fn a_driver_that_lost_its_hold_still_gets_one_executor_past_a_job_that_waits_for_its_room() {
    let mut world = World::new(&format!("holdTimeout: 1s\n{ONE}"), &[4]);
    world.submit(slow("idle", 2).with(|spec| spec.work = 2));
    world.submit(job("urgent", "a", 3).with(|spec| spec.job.priority = Some(9)));
    world.run(2);
    world.jobs.get_mut("idle").unwrap().is_slow_to_ask = false;
    world.run(2);
    assert_eq!(world.placed(["idle", "urgent"]), [0, 4]);
}

#[test]
fn partitions_keep_their_pods_apart_and_an_autoscaled_one_asks_for_nodes_within_its_limits() {
    let text = "partitions: {big: {nodeSelector: {pool: big}, scalesTo: {cpu: 8, memory: 32Gi}}}\nqueues: [{name: a, partitions: {big: {maxCapacity: 50%}}}]";
    let mut world = World::new(text, &[2]);
    world.is_filtered = true;
    world.submit(job("j", "a", 9).client().with(|spec| spec.job.partition = "big".into()));
    world.run(120);
    let asking = world.pods.values().filter(|pod| pod.unschedulable).count();
    assert_eq!((asking, world.placed(["j"])), (4, [0]));
    world.set_node(crate::allocator::Node {
        labels: [("pool".into(), "big".into())].into(),
        ..node("big", "cpu=8 memory=32Gi")
    });
    world.submit(job("plain", "a", 9).client());
    assert_eq!(
        (world.placed(["j", "plain"]), world.node_of("j-1"), world.node_of("plain-2")),
        ([4, 2], "big", "n1")
    );
}
