//! Executors that skip the gate.

use super::world::{World, job, shape, uid};
use crate::allocator::{Action, AppKey, Barrier, Observed};
use crate::policy::Role;

fn is_uncontended(policy: &str, cores: &[u32]) -> bool {
    let mut world = World::new(policy, cores);
    world.submit(job("j", "a", 1));
    world.allocator.is_uncontended(&AppKey::Driver(uid("j")), &shape("cpu=1 memory=1Gi"), 0)
}

/// Adds an executor with no gate.
fn add_ungated(world: &mut World, name: &str) {
    let spec = world.jobs["j"].clone();
    let mut pod = world.pod_for(name, Role::Executor, &spec.job, &spec.executor);
    pod.barrier = Barrier::Filter;
    world.pods.insert(uid(name), pod.clone());
    world.allocator.observe(Observed::Spark(Box::new(pod)), world.now);
}

#[test]
fn only_an_executor_far_from_every_limit_is_uncontended() {
    assert!(is_uncontended("queues: [{name: a}]", &[20, 20]));
    assert!(!is_uncontended("queues: [{name: a}]", &[16, 16]));
    for policy in [
        "queues: [{name: a, maxCapacity: 50%}]",
        "queues: [{name: a, capacity: 50%, userLimitFactor: 1}, {name: b, capacity: 50%}]",
    ] {
        assert!(!is_uncontended(policy, &[20, 20]), "{policy}");
    }
}

#[test]
fn an_ungated_executor_is_written_to_only_if_it_had_to_wait() {
    let mut world = World::new("queues: [{name: a, maxCapacity: {cpu: 3}}]", &[8]);
    world.submit(job("j", "a", 1));
    let writes = |world: &World, name: &str| {
        world.log.iter().filter(|action| **action == Action::Record(uid(name))).count()
    };
    for name in ["lucky", "late"] {
        add_ungated(&mut world, name);
    }
    world.settle();
    assert_eq!((world.placed(["j"]), writes(&world, "lucky"), writes(&world, "late")), ([3], 0, 0));
    world.remove(&uid("lucky"), crate::allocator::Outcome::Succeeded);
    world.settle();
    assert_eq!((world.placed(["j"]), writes(&world, "late")), ([3], 1));
}

#[test]
fn a_new_leader_keeps_the_room_of_a_pod_whose_bind_is_slow() {
    let mut world = World::new("queues: [{name: a, maxCapacity: {cpu: 3}}]", &[8]);
    world.add(job("earlier", "a", 1).client().with(|spec| spec.is_slow_to_ask = true));
    world.submit(job("j", "a", 1));
    add_ungated(&mut world, "passed");
    world.jobs.get_mut("earlier").unwrap().job.priority = Some(9);
    world.jobs.get_mut("earlier").unwrap().is_slow_to_ask = false;
    world.drive();
    world.restart();
    for _ in 0..30 {
        world.now = world.now + crate::allocator::ROUND;
        assert!(!world.allocator.tick(world.now).contains(&Action::Record(uid("earlier-1"))));
    }
    assert_eq!(world.queue("root.a").used.cpu(), 3000);
}
