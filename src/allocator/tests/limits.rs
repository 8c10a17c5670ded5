//! YARN's limits on users, drivers and applications. The comparison with Hadoop covers them in bulk.

use super::world::{World, job};

fn world(queue: &str, cores: u32) -> World {
    World::new(
        &format!(
            "minExecutors: 0\npreemption: {{mode: disabled}}\nqueues: [{{name: a, capacity: 50%, {queue}}}, {{name: b, capacity: 50%}}]"
        ),
        &[cores],
    )
}

#[test]
fn a_user_stops_one_pod_past_the_factor_and_a_weight_lifts_that() {
    let mut world = world("userLimitFactor: 0.5, userWeights: {bob: 2}", 20);
    world.submit(job("alice", "a", 20).client());
    world.submit(job("bob", "a", 20).user("bob").client());
    assert_eq!(world.placed(["alice", "bob"]), [6, 11]);
    world.assert_says(
        "alice",
        "user \"alice\" has reached the limit of cpu 5 that userLimitFactor gives in queue root.a",
    );
}

#[test]
fn competing_users_level_out_down_to_their_minimum_share() {
    let mut world = world("minUserShare: 25%", 12);
    world.submit(job("hog", "b", 12).client());
    ["u1", "u2", "u3"].into_iter().for_each(|user| world.submit(job(user, "a", 20).user(user).client()));
    world.end("hog");
    world.settle();
    assert_eq!(world.placed(["u1", "u2", "u3"]), [4, 4, 4]);
}

#[test]
fn priority_leads_under_fifo_up_to_its_ceiling_and_usage_under_fair() {
    for (queue, expected) in [
        ("", [0, 0, 6]),
        ("maxPriority: 5", [0, 6, 0]),
        ("defaultPriority: 20", [6, 0, 0]),
        ("ordering: fair", [2, 2, 2]),
    ] {
        let mut world = world(queue, 6);
        world.submit(job("hog", "b", 6).client());
        for (name, priority) in [("none", None), ("five", Some(5)), ("nine", Some(9))] {
            world.submit(job(name, "a", 9).client().with(|spec| spec.job.priority = priority));
        }
        world.end("hog");
        world.settle();
        assert_eq!(world.placed(["none", "five", "nine"]), expected, "{queue}");
    }
}

#[test]
fn drivers_keep_to_their_share_but_the_first_always_starts() {
    let mut world = world("maxDriverShare: 5%", 8);
    ["j1", "j2"].into_iter().for_each(|name| world.submit(job(name, "a", 0)));
    assert_eq!(world.placed(["j1", "j2"]), [1, 0]);
    world.assert_says("j2", "the drivers of queue root.a would pass their maxDriverShare of cpu 400m");

    world.set_policy("minExecutors: 0\nqueues: [{name: a, capacity: 25%}, {name: b}]");
    world.submit(job("j3", "a", 0).user("bob"));
    world.submit(job("j4", "a", 0).user("carol"));
    assert_eq!(world.placed(["j2", "j3", "j4"]), [0, 1, 0]);
    world.assert_says("j2", "the drivers of user \"alice\" would pass their part");
    world.assert_says(
        "j4",
        "would leave no room for an executor in its guarantee of cpu 2, and preemption.drivers is never",
    );
}

#[test]
fn running_limits_hold_and_total_limits_refuse() {
    let mut world = world("maxRunningApps: 2, maxRunningAppsPerUser: 1, maxApps: 4, maxAppsPerUser: 2", 20);
    let refusal = |world: &World, user| {
        world
            .allocator
            .check_new_app("root.a", user, &[])
            .err()
            .map(|refusal| refusal.to_string())
            .unwrap_or_default()
    };
    ["a1", "a2"].into_iter().for_each(|name| world.submit(job(name, "a", 0)));
    world.assert_says("a2", "runs the maxRunningAppsPerUser of 1");
    assert!(refusal(&world, "alice").contains("maxAppsPerUser of 2") && refusal(&world, "bob").is_empty());
    ["b1", "c1"].into_iter().for_each(|name| world.submit(job(name, "a", 0).user(name)));
    world.assert_says("c1", "runs its maxRunningApps of 2");
    assert!(refusal(&world, "dave").contains("maxApps of 4"));
    world.end("a1");
    world.settle();
    assert_eq!(world.placed(["a2", "b1", "c1"]), [1, 1, 0]);
}

#[test]
fn created_queues_are_bounded_share_by_weight_and_go_when_idle() {
    let mut world = World::new("queues: [{name: u, childTemplate: {}, maxCreatedQueues: 2}]", &[8]);
    ["x", "y"].into_iter().for_each(|name| world.submit(job(name, &format!("u.{name}"), 1)));
    assert_eq!(world.queue("root.u.x").guarantee.cpu(), 4000);
    assert_eq!(world.allocator.check_new_app("root.u.x", "alice", &[]), Ok(()));
    assert!(
        world
            .allocator
            .check_new_app("root.u.z", "alice", &[])
            .unwrap_err()
            .to_string()
            .contains("maxCreatedQueues of 2")
    );
    world.end("y");
    world.run(1);
    assert_eq!(
        (world.allocator.has_queue("root.u.y"), world.queue("root.u.x").guarantee.cpu()),
        (false, 8000)
    );
    assert_eq!(world.allocator.check_new_app("root.u.z", "alice", &[]), Ok(()));
}

fn like_yarn(queues: &str, cores: u32) -> World {
    let keys = "minExecutors: 0\nkeptRoom: headroom\nminimumAllocation: {cpu: 1, memory: 1Gi}";
    World::new(&format!("{keys}\npreemption: {{mode: disabled}}\nqueues: {queues}"), &[cores])
}

#[test]
fn a_blocked_queue_keeps_only_whole_cores_of_its_headroom() {
    let mut world = like_yarn("[{name: a, capacity: 50%, maxCapacity: 55%}, {name: b, capacity: 50%}]", 10);
    world.submit(job("blocked", "a", 9).client().each("cpu=2 memory=1Gi"));
    world.submit(job("later", "b", 9).client());
    // Of its 5.5 cores, a uses 4. It keeps 1 for its next pod, and not 1.5.
    assert_eq!(world.placed(["blocked", "later"]), [2, 5]);
}

#[test]
fn preemption_takes_a_user_no_further_past_the_limit_than_one_pod() {
    let queues = "[{name: a, capacity: 100%, userWeights: {alice: 0.5}}, {name: b, capacity: 0%}]";
    let mut world = World::new(&format!("minExecutors: 0\nqueues: {queues}"), &[20]);
    world.submit(job("hog", "b", 20).client().user("bob"));
    world.submit(job("half", "a", 20).client());
    world.run(60);
    assert_eq!(world.placed(["half", "hog"]), [11, 9]);
}

#[test]
fn under_fair_ordering_drivers_get_a_part_of_the_fair_share_whoever_owns_them() {
    let queues = "[{name: a}, {name: b}, {name: idle, capacity: 8w}]";
    let keys = "minExecutors: 0\npreemption: {mode: disabled}\nqueueOrdering: drf\nmaxDriverShare: 30%";
    let mut world = World::new(&format!("{keys}\nqueues: {queues}"), &[20]);
    world.submit(job("other", "b", 1).client());
    ["j1", "j2", "j3", "j4"].into_iter().for_each(|name| world.submit(job(name, "a", 0)));
    assert_eq!(world.placed(["j1", "j2", "j3", "j4"]), [1, 1, 1, 0]);
    world.assert_says("j4", "the drivers of queue root.a would pass their maxDriverShare of cpu 3");
    world.end("other");
    world.run(60);
    assert_eq!(world.placed(["j4"]), [1]);
}
