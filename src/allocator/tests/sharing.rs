//! Guarantees, maximums and order.

use super::world::{World, job, node, shape, uid};
use crate::allocator::{Barrier, Constraints, Outcome, Taint, Time, Wait};
use crate::policy::{Role, Toleration};
use crate::report;
use crate::testing::resources;

const CALM: &str = "preemption: {mode: disabled}\n";

fn calm(queues: &str, cores: &[u32]) -> World {
    World::new(&format!("{CALM}queues: {queues}"), cores)
}

#[test]
fn idle_room_is_lent_up_to_the_maximum() {
    let mut world = calm("[{name: a, capacity: 20%, maxCapacity: 55%}, {name: b, capacity: 80%}]", &[10]);
    world.submit(job("a1", "a", 20).client());
    world.assert_says("a1", "15 executors wait, the next because it needs cpu 1, and queue root.a has less than that left of its maxCapacity of cpu 5500m");
    world.submit(job("b1", "b", 20).client());
    assert_eq!(world.placed(["a1", "b1"]), [5, 5]);
    world.assert_says("b1", "the cluster's cpu 10 is in use");
}

#[test]
fn freed_room_goes_to_the_queue_furthest_below_its_guarantee_level_by_level() {
    let mut world = calm(
        "[{name: p, capacity: 50%, queues: [{name: x, capacity: 75%}, {name: y, capacity: 25%}]}, {name: q, capacity: 50%}]",
        &[16],
    );
    world.submit(job("hog", "q", 16).client());
    for queue in ["p.x", "p.y", "q"] {
        world.submit(job(queue, queue, 20).client());
    }
    world.end("hog");
    world.settle();
    assert_eq!(world.placed(["p.x", "p.y", "q"]), [6, 2, 8]);
}

#[test]
fn a_leaf_serves_first_come_and_a_large_pod_is_not_overtaken() {
    let mut world = calm("[{name: a}]", &[4]);
    world.submit(job("first", "a", 2).client());
    world.submit(job("large", "a", 1).each("cpu=3 memory=1Gi").client());
    world.submit(job("small", "a", 1).client());
    assert_eq!(world.placed(["large", "small"]), [0, 0]);
    world.assert_says("small", "kept for pods that are ahead of it");
    world.end("first");
    world.settle();
    assert_eq!(world.placed(["large", "small"]), [1, 1]);
}

#[test]
fn a_pod_that_can_never_fit_holds_up_nobody() {
    let mut world = calm("[{name: a, maxCapacity: 25%}, {name: b}]", &[4, 4]);
    world.submit(job("wide", "a", 1).each("cpu=3 memory=1Gi").client());
    world.submit(job("gpu", "a", 1).each("cpu=1 memory=1Gi a/gpu=1").client());
    world.submit(job("plain", "a", 1).client());
    assert_eq!(world.placed(["wide", "gpu", "plain"]), [0, 0, 1]);
    world.assert_says("wide", "may have at most cpu 2");
    world.assert_says("gpu", "no usable node of partition default");
}

#[test]
fn shares_are_of_usable_nodes_less_foreign_pods() {
    let mut world = calm("[{name: a, capacity: 50%}, {name: b, capacity: 50%}]", &[4, 4, 4, 4, 4]);
    world
        .set_policy("nodes: {exclude: ['*5']}\nqueues: [{name: a, capacity: 50%}, {name: b, capacity: 50%}]");
    world.add_foreign("web", "n1", "cpu=1");
    world.edit_node("n2", |node| node.cordoned = true);
    world.edit_node("n3", |node| node.not_ready_since = Some(Time::MAX));
    world.edit_node("n4", |node| {
        node.taints = vec![Taint { key: "spark".into(), value: String::new(), effect: "NoSchedule".into() }]
    });
    world.submit(job("plain", "a", 9).client());
    assert_eq!((world.placed(["plain"]), world.queue("root.a").guarantee.cpu()), ([3], 1500));

    let toleration = Toleration { key: "spark".into(), operator: "Exists".into(), ..Toleration::default() };
    world.submit(
        job("tolerant", "b", 9)
            .client()
            .constrained(Constraints { tolerations: vec![toleration], ..Constraints::default() }),
    );
    assert_eq!((world.placed(["plain", "tolerant"]), world.queue("root.a").guarantee.cpu()), ([3, 4], 3500));
}

#[test]
fn pods_on_a_cordoned_node_do_not_idle_the_other_nodes() {
    let mut world = calm("[{name: a}]", &[4]);
    world.submit(job("old", "a", 4).client());
    world.edit_node("n1", |node| node.cordoned = true);
    world.set_node(node("n2", "cpu=4 memory=16Gi"));
    world.submit(job("new", "a", 9).client());
    assert_eq!(world.placed(["old", "new"]), [4, 4]);
}

#[test]
fn gpus_are_shared_like_cores_and_memory_alone_can_count() {
    let mut world = calm("[{name: a, maxCapacity: 50%}]", &[]);
    world.set_node(node("n1", "cpu=16 memory=64Gi a/gpu=4"));
    world.submit(job("train", "a", 4).each("cpu=1 memory=1Gi a/gpu=1").client());
    assert_eq!(world.placed(["train"]), [2]);
    world.set_policy("resourceCalculator: memory\nqueues: [{name: a, maxCapacity: 50%}]");
    world.settle();
    assert_eq!(world.placed(["train"]), [4]);
}

#[test]
fn scoring_packs_or_spreads() {
    for (scoring, distinct) in [("pack", 1), ("spread", 3)] {
        let mut world = calm(&format!("[{{name: a, scoring: {scoring}}}]"), &[4, 4, 4]);
        world.submit(job("j", "a", 3).client());
        let nodes: std::collections::BTreeSet<_> = ["j-1", "j-2", "j-3"].map(|pod| world.node_of(pod)).into();
        assert_eq!(nodes.len(), distinct, "{scoring}");
    }
}

#[test]
fn filter_gives_one_answer_and_one_charge_and_forgets_a_pod_that_never_shows() {
    let mut world = calm("[{name: a}]", &[1]);
    let spec = job("j", "a", 0).client();
    let [first, second] = ["first", "second"]
        .map(|name| world.pod_for(name, Role::Executor, &spec.job, &spec.executor))
        .map(|pod| crate::allocator::Pod { barrier: Barrier::Filter, ..pod });
    for _ in 0..3 {
        assert_eq!(world.allocator.decide(first.clone(), world.now), Ok(()));
        assert_eq!(world.allocator.decide(second.clone(), world.now).unwrap_err().reason(), "ClusterFull");
    }
    assert_eq!(world.queue("root.a").used, resources("cpu=1 memory=1Gi"));
    world.run(31);
    assert!(world.queue("root.a").used.is_zero());
    assert_eq!(world.allocator.decide(first, world.now), Err(Wait::Gone));
}

#[test]
fn after_a_restart_an_ungated_pod_is_charged_until_filter_has_decided_again() {
    let mut world = calm("[{name: a}]", &[1]);
    world.unschedulable.push("late");
    world.submit(job("early", "a", 1).client());
    world.submit(job("late", "a", 1).client());
    world.edit(&uid("late-1"), |pod| pod.barrier = Barrier::Filter);
    world.restart();
    assert_eq!(world.queue("root.a").used.cpu(), 2000);
    assert_eq!(
        world.allocator.decide(world.pods[&uid("late-1")].clone(), world.now).unwrap_err().reason(),
        "ClusterFull"
    );
    assert_eq!(world.queue("root.a").used.cpu(), 1000);
}

#[test]
fn two_resizes_cannot_take_the_same_room() {
    let mut world = calm("[{name: a, maxCapacity: 50%}]", &[6]);
    world.submit(job("j", "a", 2).client());
    let mut grow =
        |pod, commit| world.allocator.grow(&uid(pod), &shape("cpu=2 memory=1Gi").requests, commit, world.now);
    assert_eq!([grow("j-2", false), grow("j-1", true)], [Ok(()), Ok(())]);
    assert!(
        grow("j-2", true).unwrap_err().to_string().contains("queue root.a is at its maxCapacity of cpu 3")
    );
    world.run(11);
    assert_eq!(world.queue("root.a").used.cpu(), 2000);
}

#[test]
fn no_change_of_policy_loses_or_strands_a_job() {
    let mut world = calm("[{name: a}, {name: b}]", &[4]);
    world.submit(job("running", "a", 3));
    world.submit(job("waiting", "a", 1));
    for queues in [
        "[{name: renamed}]",
        "[{name: a, queues: [{name: child}]}]",
        "[{name: a, maxCapacity: 50%, state: stopped}]",
        "[{name: b}]",
    ] {
        world.set_policy(&format!("{CALM}queues: {queues}"));
        world.run(1);
        assert_eq!(
            (world.placed(["running", "waiting"]), world.queue("root").used.cpu()),
            ([4, 0], 4000),
            "{queues}"
        );
    }
    world.submit(job("rival", "b", 9).client());
    world.end("running");
    world.run(1);
    assert_eq!(world.placed(["waiting", "rival"]), [2, 2]);
    world.remove(&uid("waiting"), Outcome::Succeeded);
    world.run(6);
    assert_eq!(report::queue_views(&world.allocator).len(), 2);
}
