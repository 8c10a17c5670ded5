//! Changes of leader, and drift.

use super::world::{World, job, uid};
use crate::allocator::{Barrier, Grant, Observed};
use crate::report;

fn full() -> World {
    let mut world = World::new("scheduleTimeout: 5s\nqueues: [{name: a}]", &[2]);
    world.submit(job("j", "a", 3).client());
    world
}

#[test]
fn a_late_grant_of_the_last_leader_is_not_believed_and_is_wiped() {
    let mut world = full();
    world.restart();
    let at = world.now;
    world.edit(&uid("j-3"), |pod| (pod.barrier, pod.grant) = (Barrier::Filter, Some(Grant::at(at))));
    assert_eq!(
        world.allocator.decide(world.pods[&uid("j-3")].clone(), at).unwrap_err().reason(),
        "ClusterFull"
    );
    world.settle();
    assert_eq!((world.queue("root").used.cpu(), &world.pods[&uid("j-3")].grant), (2000, &None));
}

#[test]
fn a_follower_mirrors_grants_and_decides_nothing() {
    let mut world = World::new("scheduleTimeout: 5s\nqueues: [{name: a}]", &[2]);
    world.unschedulable.push("j");
    world.submit(job("j", "a", 1).client());
    let mut follower = world.rebuilt();
    follower.rebuild(world.listing(), false, world.now);
    assert_eq!(report::queue_views(&follower)[0].used.cpu(), 1000);
    world.run(5);
    follower.replace_pods(world.listing(), world.now);
    assert_eq!((follower.tick(world.now), report::queue_views(&follower)[0].used.cpu()), (vec![], 0));
}

#[test]
fn drift_is_counted_and_starting_over_mends_it_and_keeps_the_history() {
    let mut world = full();
    world.run(10);
    world.remove(&uid("j-1"), crate::allocator::Outcome::Failed);
    world.pods.remove(&uid("j-2"));
    world.pods.get_mut(&uid("j-3")).unwrap().unschedulable = true;
    let list: Vec<Observed> = world.listing();
    assert_eq!(world.drift(&list), 2);
    world.allocator.rebuild(list.clone(), true, world.now);
    assert_eq!((world.drift(&list), world.app("j").spent.core_seconds), (0, 10));
}

#[test]
fn a_list_may_give_a_known_pod_by_its_uid_alone() {
    let mut world = full();
    let short = |world: &World| vec![Observed::Unchanged(uid("j-1")), world.listing().remove(2)];
    for starts_over in [false, true] {
        world.relist();
        let list = short(&world);
        if starts_over {
            world.allocator.rebuild(list, false, world.now);
        } else {
            world.allocator.replace_pods(list, world.now);
        }
        let known = ["j-1", "j-2", "j-3"].map(|name| world.allocator.pod(&uid(name)).is_some());
        assert_eq!((known, world.queue("root").used.cpu()), ([true, false, true], 1000));
    }
}
