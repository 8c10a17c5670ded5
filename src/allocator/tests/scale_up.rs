use super::cloud::*;
use super::world::*;
use crate::allocator::*;
use crate::policy::MinExecutors;

const ONE_QUEUE: &str = "queues: [{name: a}]";
const TWO_QUEUES: &str = "queues: [{name: a, capacity: 50%}, {name: b, capacity: 50%}]";

fn at_least(spec: Spec, count: u32) -> Spec {
    spec.with(|spec| spec.job.min_executors = Some(MinExecutors::Count(count)))
}

#[test]
fn a_job_gets_just_the_nodes_that_it_needs_with_no_key_set() {
    for (cores, executors, needed) in [(&[4][..], 11, 2), (&[], 11, 3), (&[4], 399, 99)] {
        let mut cloud = Cloud::new(ONE_QUEUE, cores, 200);
        cloud.submit(job("j", "a", executors));
        cloud.run(70);
        assert_eq!((cloud.placed(["j"]), cloud.bought.len()), ([executors as usize + 1], needed));
        assert_eq!(cloud.deleted(), Vec::<String>::new());
    }
}

#[test]
fn many_small_jobs_grow_the_cluster_past_the_driver_share_of_its_first_nodes() {
    for policy in
        [ONE_QUEUE, "queues: [{name: a, capacity: {cpu: 100, memory: 1Ti}, maxCapacity: {cpu: 100}}]"]
    {
        let mut cloud = Cloud::new(policy, &[4], 200);
        (0..20).for_each(|index| cloud.submit(job(&format!("j{index}"), "a", 1)));
        cloud.run(200);
        let running = cloud.pods.values().filter(|pod| pod.bound.is_some()).count();
        assert_eq!((running, cloud.bought.len()), (40, 9), "{policy}");
    }
}

#[test]
fn no_node_is_bought_for_a_pod_that_a_limit_holds() {
    let second_job = "queues: [{name: a, maxRunningApps: 1}]";
    for (policy, running, bought) in [
        ("queues: [{name: a, maxCapacity: {cpu: 20}}]", 20, 4),
        ("queues: [{name: a, maxCapacity: 50%}]", 2, 0),
        ("partitions: {default: {scalesTo: {cpu: 16, memory: 1Ti}}}\nqueues: [{name: a}]", 16, 3),
        (
            "partitions: {default: {scalesTo: {cpu: 16, memory: 1Ti}}}\nqueues: [{name: a, maxCapacity: 50%}]",
            8,
            1,
        ),
        ("queues: [{name: a, capacity: {cpu: 7, memory: 28Gi}, userLimitFactor: 1}]", 8, 1),
        ("nodes: {waitFor: 0s}\nqueues: [{name: a}]", 4, 0),
        (second_job, 40, 9),
    ] {
        let mut cloud = Cloud::new(policy, &[4], 200);
        cloud.submit(job("j", "a", 39));
        cloud.submit(job("later", "a", 3));
        cloud.run(200);
        let placed: usize = cloud.placed(["j", "later"]).iter().sum();
        assert_eq!((placed, cloud.bought.len(), cloud.ungated()), (running, bought, 0), "{policy}");
    }
}

#[test]
fn a_probe_that_a_limit_has_come_to_hold_is_replaced_by_a_gated_pod() {
    let mut cloud = Cloud::new("queues: [{name: a, maxCapacity: {cpu: 40}}]", &[4], 200);
    cloud.submit(job("j", "a", 39));
    cloud.run(15);
    assert_eq!((cloud.bought.len(), cloud.ungated()), (1, 16));
    cloud.set_policy("queues: [{name: a, maxCapacity: {cpu: 8}}]");
    cloud.run(60);
    assert_eq!((cloud.placed(["j"]), cloud.bought.len(), cloud.ungated()), ([8], 1, 0));
    assert!(cloud.deleted().iter().all(|pod| pod.ends_with("NoNodeNeeded")), "{:?}", cloud.deleted());
}

#[test]
fn a_fixed_cluster_keeps_its_order_and_lets_only_a_few_pods_past_their_gates() {
    let play = |is_filtered: bool| {
        let mut cloud = Cloud::new(TWO_QUEUES, &[4, 4], 0);
        cloud.is_filtered = is_filtered;
        for (index, queue) in ["a", "b"].iter().cycle().take(16).enumerate() {
            cloud.add(job(&format!("j{index}"), queue, 3).with(|spec| spec.work = 20));
        }
        let (mut starts, mut probes) = (Vec::new(), std::collections::BTreeSet::new());
        while !cloud.jobs.is_empty() {
            cloud.run(1);
            assert!(cloud.ungated() <= 4);
            probes.extend(cloud.pods.values().filter(|pod| pod.unschedulable).map(|pod| pod.name.clone()));
            starts.push(
                cloud
                    .pods
                    .values()
                    .filter(|pod| pod.bound.is_some())
                    .map(|pod| pod.name.clone())
                    .collect::<Vec<_>>(),
            );
        }
        (starts, probes.len())
    };
    let ((with, probes), (without, _)) = (play(true), play(false));
    assert_eq!(with, without);
    assert!((1..=8).contains(&probes), "{probes} of 64 pods");
}

#[test]
fn a_driver_that_fits_starts_early_so_that_its_executors_can_ask_for_nodes() {
    // Its executors are larger than today's node, or more than it holds, or it is nearly full.
    for (cores, spec, needed) in [
        (2, job("j", "a", 2).each("cpu=4 memory=1Gi"), 2),
        (4, at_least(job("j", "a", 11), 11), 2),
        (1, job("j", "a", 4), 1),
    ] {
        let (mut cloud, pods) = (Cloud::new(ONE_QUEUE, &[cores], 9), spec.executors as usize + 1);
        cloud.submit(spec);
        cloud.run(29);
        assert_eq!(cloud.placed(["j"]), [0]);
        cloud.run(40);
        assert_eq!((cloud.placed(["j"]), cloud.bought.len()), ([pods], needed));
    }
}

#[test]
fn on_a_fixed_cluster_one_driver_at_most_idles_and_min_executors_still_holds() {
    let mut cloud = Cloud::new(ONE_QUEUE, &[4], 0);
    cloud.submit(at_least(job("j", "a", 8), 8));
    cloud.submit(job("k", "a", 1).each("cpu=64 memory=1Gi"));
    cloud.run(100);
    cloud.restart();
    cloud.run(4000);
    assert_eq!(cloud.placed(["j", "k"]), [1, 0]);
    cloud.assert_says("j", "8 executors at once");

    // A gang that only has to wait its turn is left to wait.
    let mut cloud = Cloud::new(ONE_QUEUE, &[4], 0);
    cloud.submit(job("first", "a", 1));
    cloud.submit(at_least(job("j", "a", 3), 3));
    cloud.run(400);
    assert_eq!(cloud.placed(["first", "j"]), [2, 0]);
}

#[test]
fn when_the_cloud_runs_out_the_queues_share_what_exists() {
    let policy = format!("partitions: {{default: {{scalesTo: {{cpu: 100, memory: 1Ti}}}}}}\n{TWO_QUEUES}");
    // The second job comes while nodes are still expected, or after that.
    for (later, patience) in [(20, 170), (400, 16)] {
        let mut cloud = Cloud::new(&policy, &[4], 10);
        cloud.submit(job("j", "a", 99));
        cloud.run(later);
        assert_eq!(cloud.placed(["j"]), [44]);
        cloud.submit(job("k", "b", 49));
        cloud.run(patience - 10);
        assert_eq!(cloud.victims(), Vec::<&str>::new());
        cloud.run(30);
        assert_eq!((cloud.placed(["j", "k"]), cloud.victims().len()), ([22, 22], 22));
    }
}

#[test]
fn nobody_is_evicted_while_a_proven_autoscaler_may_yet_deliver() {
    let mut cloud = Cloud::new(TWO_QUEUES, &[4], 3);
    cloud.submit(job("j", "a", 15));
    cloud.run(60);
    cloud.submit(job("k", "b", 3));
    cloud.run(90);
    assert_eq!((cloud.placed(["j", "k"]), cloud.victims().len()), ([16, 0], 0));
    assert_eq!(cloud.app("k").wait.unwrap().reason, "NewNode");
    cloud.assert_says("k", "has waited since 1970-01-01T00:17:41Z for the autoscaler to buy one");
    cloud.groups[0].1 = 1;
    cloud.run(20);
    assert_eq!((cloud.placed(["j", "k"]), cloud.victims().len()), ([16, 4], 0));
}

#[test]
fn a_pod_that_no_node_can_take_holds_no_room_and_stops_nobody() {
    let policy = "partitions: {default: {scalesTo: {cpu: 16, memory: 1Ti}}}\nqueues: [{name: a}]";
    let mut cloud = Cloud::new(policy, &[4], 9);
    cloud.submit(job("huge", "a", 1).each("cpu=12 memory=1Gi").client());
    cloud.run(10);
    cloud.submit(job("j", "a", 15));
    cloud.run(220);
    assert_eq!((cloud.placed(["huge", "j"]), cloud.queue("root.a").used.cpu()), ([0, 16], 16_000));
}

#[test]
fn a_new_leader_takes_over_the_probes() {
    let mut cloud = Cloud::new("queues: [{name: a, maxRunningApps: 2}]", &[4], 0);
    ["j", "k"].into_iter().for_each(|name| cloud.submit(job(name, "a", 3)));
    cloud.run(10);
    assert_eq!(cloud.ungated(), 1);
    cloud.assert_says("k", "it has waited for a node to be bought, if the cluster has an autoscaler");
    cloud.set_policy("queues: [{name: a, maxRunningApps: 1}]");
    cloud.restart();
    cloud.run(10);
    cloud.set_node(labelled("n2", &[]));
    cloud.run(10);
    assert_eq!(cloud.placed(["j", "k"]), [4, 0]);
    cloud.assert_says("k", "maxRunningApps of 1");
}

#[test]
fn with_no_filter_scales_to_grants_pods_that_have_no_node_yet() {
    let policy =
        "partitions: {default: {scalesTo: {cpu: 8, memory: 1Ti}}}\nqueues: [{name: a, maxCapacity: 50%}]";
    let mut world = World::new(policy, &[]);
    world.submit(job("j", "a", 9).client());
    world.run(2);
    assert_eq!(world.pods.values().filter(|pod| pod.grant.is_some()).count(), 4);
}

#[test]
fn packing_leaves_empty_and_unneeded_nodes_alone() {
    let mut world = World::new(ONE_QUEUE, &[8]);
    world.submit(job("j", "a", 1));
    let unneeded = Taint {
        key: "DeletionCandidateOfClusterAutoscaler".into(),
        effect: SOFT_TAINT.into(),
        ..Taint::default()
    };
    world.set_node(node("small", "cpu=2 memory=8Gi"));
    world.set_node(Node { taints: vec![unneeded], ..node("unneeded", "cpu=1 memory=8Gi") });
    world.add(job("k", "a", 2));
    world.allocator.set_sizing(&uid("k"), Sizing::of(shape("cpu=1 memory=1Gi"), 2));
    world.allocator.tick(world.now);
    assert_eq!(world.allocator.ledger().nodes().get("n1").unwrap().reserved.cpu(), 3000);
}
