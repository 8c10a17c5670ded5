use super::cloud::*;
use super::world::*;
use crate::allocator::*;
use crate::policy::{MinExecutors, Role, Spot, Zones};

const TWO_QUEUES: &str = "queues: [{name: a, capacity: 50%}, {name: b, capacity: 50%}]";
const GPU: &str = "partitions: {gpu: {nodeSelector: {pool: gpu}}}
queues: [{name: a, capacity: 50%, partitions: {gpu: {capacity: 50%}}},
         {name: b, capacity: 50%, partitions: {gpu: {capacity: 50%}}}]";

fn selecting(key: &str, value: &str) -> Constraints {
    Constraints { selector: [(key.into(), value.into())].into(), ..Constraints::default() }
}

fn on_gpus(spec: Spec) -> Spec {
    spec.constrained(selecting("pool", "gpu")).with(|spec| spec.executor_partition = Some("gpu"))
}

fn full_of_a(nodes: &[u32]) -> Cloud {
    let mut cloud = Cloud::new(TWO_QUEUES, nodes, 0);
    cloud.submit(job("fill", "a", 30));
    cloud
}

fn has_sibling(world: &World, pod: &Pod, node: &str) -> bool {
    let is_there =
        |other: &Pod| other.role == Role::Executor && other.bound.as_ref().is_some_and(|on| *on.0 == *node);
    pod.role == Role::Executor && *pod.job.id == *"j" && world.pods_of("j").any(is_there)
}

#[test]
fn no_node_is_cleared_twice_for_a_pod_that_kube_scheduler_refuses_there() {
    let mut cloud = full_of_a(&[4, 4, 4, 4]);
    cloud.refuses = |_, pod, node| *pod.name == *"j" && node != "n2";
    cloud.submit(job("j", "b", 0).with(|spec| spec.job.min_executors = Some(MinExecutors::Count(0))));
    cloud.run(200);
    assert_eq!(cloud.node_of("j"), "n2");
    assert!(cloud.victims().len() <= 4, "{:?}", cloud.victims());
}

#[test]
fn evictions_for_a_pod_that_no_node_suits_come_to_an_end() {
    let mut cloud = Cloud::new(TWO_QUEUES, &[1; 30], 0);
    cloud.submit(job("fill", "a", 40).client());
    cloud.refuses = |_, pod, _| *pod.job.id == *"j";
    cloud.submit(job("j", "b", 1).client());
    cloud.run(1500);
    assert_eq!((cloud.placed(["fill", "j"]), cloud.victims().len()), ([30, 0], 8));
}

#[test]
fn executors_that_keep_apart_get_a_node_each_for_one_eviction_each() {
    let apart = Constraints { keeps_apart: true, ..Constraints::default() };
    for (spec, pods) in [(job("j", "b", 4), 5), (job("j", "b", 4).client(), 4)] {
        let mut cloud = full_of_a(&[4, 4, 4, 4]);
        cloud.refuses = has_sibling;
        cloud.submit(spec.constrained(apart.clone()));
        cloud.run(100);
        assert_eq!((cloud.placed(["j"]), cloud.victims().len()), ([pods], pods));
    }
    // With too few nodes, one eviction shows that they cannot share.
    let mut cloud = full_of_a(&[8, 8]);
    cloud.refuses = has_sibling;
    cloud.submit(job("j", "b", 6).client().constrained(apart));
    cloud.run(600);
    assert_eq!((cloud.placed(["fill", "j"]), cloud.victims().len()), ([14, 2], 3));
}

#[test]
fn room_that_is_held_in_the_wrong_place_moves() {
    let mut cloud = Cloud::new(TWO_QUEUES, &[3, 3], 0);
    cloud.refuses = |_, pod, node| pod.role == Role::Executor && (*pod.job.id == *"j") == (node == "n1");
    ["j", "k"].into_iter().zip(["a", "b"]).for_each(|(name, queue)| cloud.add(job(name, queue, 2)));
    cloud.run(10);
    assert_eq!((cloud.placed(["j", "k"]), cloud.victims().len()), ([3, 3], 0));
}

#[test]
fn an_executor_that_waits_for_its_own_node_lets_its_siblings_pass() {
    let mut cloud = Cloud::new("queues: [{name: a}]", &[], 0);
    ["x", "y"].into_iter().for_each(|zone| cloud.set_node(labelled(zone, &[(ZONE_LABEL, zone)])));
    cloud.submit(job("j", "a", 5).client().constrained(selecting(ZONE_LABEL, "x")));
    let spec =
        cloud.jobs["j"].clone().constrained(selecting(ZONE_LABEL, "y")).with(|spec| spec.executors = 7);
    cloud.jobs.insert("j".into(), spec);
    cloud.run(1);
    assert_eq!([cloud.on("j", (ZONE_LABEL, "x")), cloud.on("j", (ZONE_LABEL, "y"))], [4, 2]);
}

#[test]
fn each_role_is_charged_in_its_own_partition() {
    let used = |cloud: &Cloud, queue: &str| {
        let views = crate::report::queue_views(&cloud.allocator);
        views
            .iter()
            .filter(|view| *view.path == *queue)
            .map(|view| view.used.cpu() / 1000)
            .collect::<Vec<_>>()
    };
    let mut cloud = Cloud::new(GPU, &[4], 0);
    cloud.set_node(labelled("g", &[("pool", "gpu")]));
    cloud.submit(on_gpus(job("j", "a", 6)));
    assert_eq!((cloud.node_of("j"), used(&cloud, "root.a")), ("n1", vec![1, 4]));
    cloud.restart();
    cloud.submit(on_gpus(job("k", "b", 6)));
    cloud.run(30);
    assert_eq!([used(&cloud, "root.a"), used(&cloud, "root.b")], [[1, 2], [1, 2]]);
    ["j", "k"].into_iter().for_each(|name| cloud.end(name));
    cloud.run(2);
    assert_eq!(used(&cloud, "root"), [0, 0]);
}

#[test]
fn the_executors_partition_grows_from_no_nodes() {
    let mut cloud = Cloud::new(GPU, &[4], 0);
    cloud.groups = vec![(labelled("g", &[("pool", "gpu")]), 9)];
    cloud.submit(on_gpus(job("j", "a", 8)));
    cloud.assert_says("j", "no usable node of partition gpu");
    cloud.run(70);
    assert_eq!((cloud.on("j", ("pool", "gpu")), cloud.bought.len()), (8, 2));
}

fn with_spot(spec: Spec, spot: Spot) -> Spec {
    spec.with(|spec| spec.job.spot = spot)
}

#[test]
fn each_spot_setting_puts_the_right_pods_on_spot_nodes() {
    // The guarantee is 4 cores of 16.
    let policy = "queues: [{name: a, capacity: 25%}, {name: b, capacity: 75%}]";
    for (spot, executors, on_spot, placed) in [
        (Spot::Never, 9, 0, 8),
        (Spot::Executors, 5, 5, 6),
        (Spot::Executors, 9, 8, 10),
        (Spot::Borrowed, 9, 6, 10),
    ] {
        let mut cloud = Cloud::new(policy, &[4, 4], 0);
        ["a-spot", "z-spot"].into_iter().for_each(|name| cloud.set_node(labelled(name, &[SPOT])));
        cloud.is_choosing = true;
        cloud.submit(with_spot(job("j", "a", executors), spot));
        assert_eq!((cloud.on("j", SPOT), cloud.placed(["j"])), (on_spot, [placed]), "{spot}");
        assert!(cloud.node_of("j").starts_with('n'));
    }
}

#[test]
fn a_driver_avoids_spot_nodes_where_it_can() {
    let mut cloud = Cloud::new("queues: [{name: a}]", &[2], 0);
    cloud.set_node(Node {
        allocatable: node("", "cpu=1 memory=8Gi").allocatable,
        ..labelled("a-spot", &[SPOT])
    });
    cloud.is_choosing = true;
    let alone = |name| job(name, "a", 0).with(|spec| spec.job.min_executors = Some(MinExecutors::Count(0)));
    cloud.set_policy("maxDriverShare: 100%\nqueues: [{name: a}]");
    ["j", "k", "l"].into_iter().for_each(|name| cloud.submit(alone(name)));
    assert_eq!(["j", "k", "l"].map(|name| cloud.node_of(name)), ["n1", "n1", "a-spot"]);
}

#[test]
fn a_guarantee_that_loses_an_executor_gets_it_back_on_demand() {
    let mut cloud = Cloud::new("queues: [{name: a, capacity: {cpu: 4, memory: 16Gi}}]", &[4, 4], 0);
    cloud.set_node(labelled("spot", &[SPOT]));
    cloud.is_choosing = true;
    cloud.submit(with_spot(job("j", "a", 5), Spot::Borrowed));
    cloud.restart();
    cloud.remove(&uid("j-1"), Outcome::Failed);
    cloud.run(1);
    assert_eq!((cloud.on("j", SPOT), cloud.placed(["j"])), (2, [6]));
}

#[test]
fn the_autoscaler_buys_the_right_kind_and_the_other_when_that_does_not_come() {
    let policy = "queues: [{name: a, capacity: {cpu: 8, memory: 32Gi}}]";
    for (spot, stock, seconds, on_spot) in [
        (Spot::Executors, [9, 9], 60, 12),
        (Spot::Executors, [9, 0], 260, 0),
        (Spot::Borrowed, [9, 9], 90, 8),
        (Spot::Borrowed, [0, 9], 260, 12),
    ] {
        let mut cloud = Cloud::new(policy, &[4], 0);
        cloud.groups = vec![(labelled("new", &[]), stock[0]), (labelled("spot", &[SPOT]), stock[1])];
        cloud.is_choosing = true;
        cloud.submit(with_spot(job("j", "a", 15), spot));
        cloud.run(seconds);
        let seen = (cloud.placed(["j"]), cloud.on("j", SPOT), cloud.bought.len());
        assert_eq!(seen, ([16], on_spot, 3), "{spot} {stock:?}");
    }
}

fn in_one_zone(spec: Spec) -> Spec {
    spec.with(|spec| spec.job.zones = Zones::One)
}

fn zoned(policy: &str) -> Cloud {
    let mut cloud = Cloud::new(policy, &[], 0);
    for (name, zone) in [("x1", "x"), ("y1", "y"), ("y2", "y")] {
        cloud.set_node(labelled(name, &[(ZONE_LABEL, zone)]));
    }
    cloud.groups = ["x", "y"].map(|zone| (labelled(zone, &[(ZONE_LABEL, zone)]), 0)).into();
    cloud
}

#[test]
fn a_job_keeps_the_roomiest_zone_through_a_restart_and_grows_there() {
    for spec in [job("j", "a", 11), job("j", "a", 12).client()] {
        let mut cloud = zoned("queues: [{name: a}]");
        cloud.submit(in_one_zone(spec));
        cloud.restart();
        cloud.run(10);
        assert_eq!((cloud.on("j", (ZONE_LABEL, "y")), cloud.placed(["j"])), (8, [8]));
        cloud.groups.iter_mut().for_each(|(_, stock)| *stock = 9);
        cloud.run(30);
        assert_eq!((cloud.on("j", (ZONE_LABEL, "y")), cloud.bought.len()), (12, 1));
    }
}

#[test]
fn a_job_keeps_its_zone_though_no_grant_was_written_on_its_pods() {
    for spec in [job("j", "a", 11), job("j", "a", 12).client()] {
        let mut cloud = zoned("queues: [{name: a}]");
        cloud.submit(in_one_zone(spec));
        let pods: Vec<_> = cloud.pods_of("j").map(|pod| pod.uid.clone()).collect();
        pods.iter().for_each(|uid| cloud.edit(uid, |pod| pod.grant = None));
        cloud.restart();
        cloud.run(10);
        assert_eq!((cloud.on("j", (ZONE_LABEL, "y")), cloud.placed(["j"])), (8, [8]));
    }
}

#[test]
fn an_executor_that_missed_the_webhook_does_not_decide_its_jobs_zone() {
    let mut cloud = zoned("queues: [{name: a}]");
    cloud.submit(in_one_zone(job("j", "a", 12).client()));
    let mut pods: Vec<_> = cloud.pods_of("j").map(|pod| (pod.arrival, pod.uid.clone())).collect();
    pods.sort();
    pods.iter().for_each(|(_, uid)| cloud.edit(uid, |pod| pod.grant = None));
    let elsewhere = Some(("x1".into(), cloud.now));
    cloud.edit(&pods[0].1, |pod| (pod.missed_webhook, pod.bound) = (true, elsewhere));
    cloud.restart();
    cloud.run(10);
    assert_eq!(["x", "y"].map(|zone| cloud.on("j", (ZONE_LABEL, zone))), [1, 8]);
}

#[test]
fn a_job_takes_the_zone_of_its_executors_volumes_even_if_that_has_no_node() {
    let mut cloud = zoned("queues: [{name: a}]");
    cloud.groups.push((labelled("z", &[(ZONE_LABEL, "z")]), 9));
    cloud.submit(in_one_zone(job("j", "a", 2).constrained(selecting(ZONE_LABEL, "x"))));
    cloud.submit(in_one_zone(job("k", "a", 2).constrained(selecting(ZONE_LABEL, "z"))));
    cloud.run(20);
    assert_eq!([cloud.on("j", (ZONE_LABEL, "x")), cloud.on("k", (ZONE_LABEL, "z"))], [3, 3]);
}

#[test]
fn preemption_clears_one_zone() {
    let mut cloud = zoned(TWO_QUEUES);
    cloud.submit(job("fill", "a", 20).client());
    cloud.submit(in_one_zone(job("j", "b", 5)));
    cloud.run(30);
    assert_eq!((cloud.on("j", (ZONE_LABEL, "y")), cloud.victims().len()), (6, 6));
}

#[test]
fn from_no_nodes_a_whole_guarantee_is_bought_on_demand() {
    let mut cloud = Cloud::new("queues: [{name: a, capacity: {cpu: 8, memory: 32Gi}}]", &[], 9);
    cloud.groups.push((labelled("spot", &[SPOT]), 9));
    cloud.is_choosing = true;
    cloud.submit(with_spot(job("j", "a", 15), Spot::Borrowed));
    cloud.run(60);
    assert_eq!((cloud.placed(["j"]), cloud.on("j", SPOT), cloud.bought.len()), ([16], 8, 4));
}

#[test]
fn executors_in_a_partition_with_no_nodes_choose_their_own_zone() {
    let mut cloud = zoned(GPU);
    cloud.groups = vec![(labelled("g", &[("pool", "gpu"), (ZONE_LABEL, "z")]), 9)];
    cloud.submit(in_one_zone(on_gpus(job("j", "a", 6))));
    cloud.run(80);
    assert_eq!(cloud.on("j", (ZONE_LABEL, "z")), 6);
}
