//! Nodes that are NotReady, and executors that were created while Sparkyard was down.

use std::time::Duration;

use super::world::{World, job, shape, uid};
use crate::allocator::{Action, Barrier, Constraints, Taint};
use crate::policy::{Role, Toleration};
use crate::report::AppState;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn world(queue: &str, cores: &[u32]) -> World {
    World::new(&format!("nodes: {{lostAfter: 10s}}\nqueues: [{{name: a, {queue}}}]"), cores)
}

fn set_ready(world: &mut World, node: &str, is_ready: bool) {
    let since = Some(world.now).filter(|_| !is_ready);
    world.edit_node(node, |node| node.not_ready_since = since);
}

fn mark_out_of_service(world: &mut World, node: &str) {
    let taint =
        Taint { key: OUT_OF_SERVICE.into(), value: "nodeshutdown".into(), effect: "NoExecute".into() };
    world.edit_node(node, |node| node.taints.push(taint));
}

fn cores_used(world: &World) -> i128 {
    world.queue("root.a").used.cpu() / 1000
}

#[test]
fn nodes_that_return_one_by_one_from_an_outage_lose_no_pod_at_any_cluster_size() {
    for size in 1..=6 {
        let mut world = world("maxDriverShare: 100%", &vec![3; size]);
        (0..size).for_each(|number| world.submit(job(&format!("j{number}"), "a", 2)));
        (1..=size).for_each(|number| set_ready(&mut world, &format!("n{number}"), false));
        world.run(60);
        for number in 1..=size {
            set_ready(&mut world, &format!("n{number}"), true);
            world.run(1);
            assert_eq!(cores_used(&world), 3 * size as i128);
        }
        world.run(60);
        assert_eq!((world.deleted(), world.pods.len()), (vec![], 3 * size));
    }
}

#[test]
fn a_not_ready_nodes_time_counts_from_the_end_of_the_outage() {
    let mut world = world("", &[1, 1, 1]);
    world.submit(job("j", "a", 3).client());
    ["n1", "n2"].into_iter().for_each(|node| set_ready(&mut world, node, false));
    world.run(60);
    set_ready(&mut world, "n2", true);
    world.run(9);
    assert_eq!(cores_used(&world), 3);
    world.run(2);
    assert_eq!((cores_used(&world), world.deleted()), (2, vec![]));
}

#[test]
fn a_pod_on_a_not_ready_node_gives_up_its_room_and_the_maximum_is_restored_when_it_returns() {
    let mut world = world("maxCapacity: {cpu: 2}", &[2, 2, 2]);
    world.submit(job("old", "a", 1));
    world.submit(job("new", "a", 2).client());
    let node = world.node_of("old").to_owned();
    set_ready(&mut world, &node, false);
    world.run(11);
    assert_eq!((world.placed(["old", "new"]), cores_used(&world), world.deleted()), ([2, 2], 2, vec![]));
    assert_eq!(world.app("old").problem.unwrap().reason.as_str(), "NodeNotReady");

    set_ready(&mut world, &node, true);
    world.run(30);
    assert_eq!(world.deleted(), ["old-1 OverLimit", "new-2 OverLimit"]);
    assert_eq!((world.app("old").state, cores_used(&world)), (AppState::Running, 2));
}

#[test]
fn a_pod_is_deleted_by_force_only_once_its_node_is_deleted_or_out_of_service() {
    let proofs: [fn(&mut World, &str); 2] = [World::remove_node, mark_out_of_service];
    for (proof, silence) in proofs.into_iter().flat_map(|proof| [(proof, 0), (proof, 600)]) {
        let mut world = world("", &[2, 2, 2]);
        world.grace = Duration::from_hours(1);
        world.submit(job("j", "a", 1));
        let node = world.node_of("j").to_owned();
        set_ready(&mut world, &node, false);
        world.run(silence);
        assert!(world.deleted().is_empty());
        proof(&mut world, &node);
        world.run(12);
        assert_eq!(world.deleted(), ["j NodeLost", "j-1 NodeLost"]);
        world.assert_says("j", &format!("node {node} is lost"));
        assert!(world.pods.is_empty() && !world.allocator.timers.has_deleted_nodes());
    }
}

#[test]
fn tolerations_are_honoured_and_a_node_not_yet_seen_is_not_lost() {
    let mut world = world("", &[1, 1, 1]);
    let toleration =
        Toleration { key: OUT_OF_SERVICE.into(), operator: "Exists".into(), ..Toleration::default() };
    let patient = Constraints {
        tolerations: vec![toleration],
        tolerates_outage: Duration::from_mins(1),
        ..Constraints::default()
    };
    world.submit(job("j", "a", 2).constrained(patient).client());
    world.edit(&uid("j-2"), |pod| pod.bound = Some(("brand-new".into(), pod.arrival.created)));
    let node = world.node_of("j-1").to_owned();
    set_ready(&mut world, &node, false);
    mark_out_of_service(&mut world, &node);
    world.run(59);
    assert_eq!(cores_used(&world), 2);
    world.run(2);
    assert_eq!((cores_used(&world), world.deleted()), (1, vec![]));
}

/// Executors of job `j` that the default scheduler has placed.
fn add_missed(world: &mut World, names: &[&str]) {
    let job = world.jobs["j"].job.clone();
    for name in names {
        let mut pod = world.pod_for(name, Role::Executor, &job, &shape("cpu=1 memory=1Gi"));
        (pod.barrier, pod.missed_webhook) = (Barrier::None, true);
        (pod.bound, pod.started) = (Some(("n1".into(), world.now)), Some(world.now));
        world.pods.insert(uid(name), pod);
        world.edit(&uid(name), |_| {});
    }
}

#[test]
fn of_the_executors_that_missed_the_webhook_only_those_past_a_limit_are_evicted() {
    for (queue, key) in [("maxCapacity: 50%", "maxCapacity"), ("userLimitFactor: 0.375", "userLimitFactor")] {
        let mut world = world(queue, &[8]);
        world.grace = Duration::from_secs(20);
        world.submit(job("j", "a", 1));
        add_missed(&mut world, &["m1", "m2", "m3", "m4"]);
        world.protected.push("m4");
        world.run(120);
        assert_eq!(world.deleted(), ["m4 OverLimit", "m3 OverLimit", "m2 OverLimit"], "{queue}");
        assert_eq!(cores_used(&world), 4);
        let names_key =
            |action: &Action| matches!(action, Action::Evict(_, cause) if cause.to_string().ends_with(key));
        assert!(world.log.iter().any(names_key) && world.allocator.excess.is_empty());
    }
}

#[test]
fn a_lower_maximum_evicts_nothing() {
    let mut world = world("", &[8]);
    world.submit(job("j", "a", 3));
    add_missed(&mut world, &["m1"]);
    world.run(5);
    world.set_policy("queues: [{name: a, maxCapacity: 25%}]");
    world.run(60);
    assert_eq!((cores_used(&world), world.deleted()), (5, vec![]));
}
