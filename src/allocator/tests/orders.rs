//! Kill, move and priority.

use std::sync::Arc;

use super::world::{World, job, uid};
use crate::allocator::{ClientOrder, Order, merge_orders};
use crate::report::{self, AppState};

const POLICY: &str = "
acl: {submit: {users: [alice]}}
maxPriority: 9
queues:
  - {name: a, maxCapacity: {cpu: 4}, acl: {admin: {groups: [ops]}}}
  - {name: b, maxCapacity: {cpu: 6}, acl: {submit: {groups: [ops]}}}
  - {name: small, maxCapacity: {cpu: 2}}
  - {name: single, maxRunningApps: 1}
  - {name: shut, state: stopped}
";

fn to(queue: &str) -> Order {
    Order::Move { queue: queue.into() }
}

/// Authorises an order and writes it on the pod, as admission and the API server do.
fn give(world: &mut World, pod: &str, order: Order, user: &str) -> Result<(), String> {
    let groups = if user == "olga" { vec!["ops".to_owned()] } else { Vec::new() };
    let amendment = world.allocator.authorise(&uid(pod), order, (user, &groups), true, world.now);
    let amendment = amendment.map_err(|refusal| refusal.to_string())?;
    world.edit(&uid(pod), |pod| {
        let job = Arc::make_mut(&mut pod.job);
        (job.queue, job.priority) = (amendment.queue.clone(), amendment.priority);
        job.amendment = Some(Arc::new(amendment));
    });
    world.settle();
    Ok(())
}

fn cores<const N: usize>(world: &World, queues: [&str; N]) -> [i64; N] {
    queues.map(|queue| (world.queue(&format!("root.{queue}")).used.cpu() / 1000) as i64)
}

#[test]
fn one_write_moves_the_whole_charge_and_outlasts_a_restart() {
    for (spec, order_pod) in [(job("j", "a", 7), "j"), (job("j", "a", 8).client(), "j-2")] {
        let mut world = World::new(POLICY, &[16]);
        world.submit(spec);
        assert_eq!(cores(&world, ["a", "b"]), [4, 0]);
        give(&mut world, order_pod, to("b"), "alice").unwrap();
        assert_eq!(cores(&world, ["a", "b"]), [0, 6]);
        world.restart();
        world.run(5);
        assert_eq!(cores(&world, ["a", "b"]), [0, 6]);
        if let Some(unstored) = world.allocator.unstored_orders(world.now) {
            let due = world.allocator.unamended_pods();
            assert!(
                due.len() == 7 && due.iter().all(|(pod, _)| *pod.name != *order_pod),
                "announced too early"
            );
            world.allocator.set_client_orders(unstored);
        }
        assert_eq!(world.allocator.unamended_pods().len(), 8, "each pod is still to be relabelled");
        assert_eq!(&*world.app("j").moments[0].message, "moved to queue root.b by user \"alice\"");
    }
}

#[test]
fn a_move_keeps_its_room_until_it_shows_or_lapses() {
    let mut world = World::new(POLICY, &[16]);
    world.submit(job("j", "a", 3));
    world.allocator.authorise(&uid("j"), to("b"), ("alice", &[]), true, world.now).unwrap();
    world.submit(job("rival", "b", 6).client());
    assert_eq!(cores(&world, ["a", "b"]), [4, 2]);
    world.run(11);
    assert_eq!(cores(&world, ["a", "b"]), [4, 6]);
}

#[test]
fn a_kill_that_undoes_an_unseen_move_finds_the_job_no_larger_and_its_old_room_free() {
    let mut world = World::new(POLICY, &[16]);
    world.submit(job("j", "a", 7));
    let [moved, _kill] = [to("b"), Order::Kill]
        .map(|order| world.allocator.authorise(&uid("j"), order, ("alice", &[]), true, world.now).unwrap());
    world.edit(&uid("j"), |pod| {
        let job = Arc::make_mut(&mut pod.job);
        (job.queue, job.amendment) = (moved.queue.clone(), Some(Arc::new(moved)));
    });
    world.submit(job("rival", "a", 4).client());
    assert_eq!(cores(&world, ["a", "b"]), [0, 4]);
    // The kill was never stored.
    world.run(11);
    assert_eq!(cores(&world, ["a", "b"]), [4, 6]);
}

#[test]
fn each_order_needs_its_right_and_its_room() {
    let mut world = World::new(POLICY, &[16]);
    world.submit(job("j", "a", 3));
    world.submit(job("other", "single", 1));
    for (pod, order, user, words) in [
        (
            "j",
            Order::Kill,
            "eve",
            "user \"eve\" neither owns this application nor is in acl.admin of queue root.a",
        ),
        ("other", Order::Kill, "olga", "nor is in acl.admin of queue root.single"),
        ("j", to("small"), "olga", "user \"olga\" is not in acl.submit of queue root.small"),
        (
            "j",
            to("small"),
            "alice",
            "it needs cpu 4, and queue root.small has less than that left of its maxCapacity of cpu 2",
        ),
        ("j", to("single"), "alice", "queue root.single runs its maxRunningApps of 1"),
        ("j", to("shut"), "alice", "has state stopped"),
        ("j", to("smal"), "alice", "does not exist; move it to a leaf queue, perhaps root.small"),
        ("j", Order::Priority { priority: 10 }, "alice", "above the maxPriority of 9"),
        ("j-1", Order::Kill, "alice", "orders go to its driver"),
        ("nothing", Order::Kill, "alice", "has ended or is not known"),
    ] {
        let refusal = give(&mut world, pod, order, user).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    give(&mut world, "j", to("b"), "olga").unwrap();
    assert_eq!(cores(&world, ["a", "b"]), [0, 4]);
}

#[test]
fn a_higher_priority_goes_to_the_front_of_the_line() {
    let mut world = World::new(POLICY, &[16]);
    for name in ["running", "first", "second"] {
        world.submit(job(name, "a", 4).client());
    }
    let numbers = |world: &World| {
        let places = report::positions(&world.allocator);
        ["first", "second"].map(|name| places[&world.jobs[name].job.key].number)
    };
    assert_eq!(numbers(&world), [1, 2]);
    give(&mut world, "second-3", Order::Priority { priority: 5 }, "alice").unwrap();
    assert_eq!(numbers(&world), [2, 1]);
    world.end("running");
    world.settle();
    assert_eq!(world.placed(["first", "second"]), [0, 4]);
}

#[test]
fn a_kill_ends_every_pod_and_names_who_gave_it() {
    let mut world = World::new(POLICY, &[16]);
    world.submit(job("j", "a", 7));
    give(&mut world, "j", Order::Kill, "olga").unwrap();
    world.restart();
    world.run(8);
    assert_eq!((world.pods.len(), world.app("j").state), (0, AppState::Killed));
    world.assert_says("j", "it was killed by user \"olga\"");
}

#[test]
fn an_order_to_an_ended_run_does_not_reach_a_later_one_with_its_id() {
    let mut world = World::new(POLICY, &[16]);
    world.submit(job("j", "a", 1).client());
    world.end("j");
    world.run(40);
    let ended = world.app("j");
    world.submit(job("j", "a", 1).client());
    assert_eq!((ended.state, report::order_pod(&world.allocator, &ended)), (AppState::Finished, None));
    assert!(
        report::pod_views(&world.allocator, &ended, 9).is_empty()
            && report::order_pod(&world.allocator, &world.app("j")).is_some()
    );
}

#[test]
fn stored_orders_stay_readable_end_what_is_left_of_a_killed_job_and_expire() {
    const STORED: &str = r#"[{"namespace":"spark","id":"j","user":"alice","queue":"root.a","partition":"default",
        "run":null,"amendment":null,"ending":{"cause":"killed","by":"olga"},"seen":1000000}]"#;
    let stored: Vec<ClientOrder> = serde_json::from_str(STORED).unwrap();
    let mut world = World::new(POLICY, &[8]);
    world.submit(job("j", "a", 2).client());
    world.jobs.clear();
    world.allocator.set_client_orders(stored.clone());
    world.run(1);
    world.assert_says("j", "it was killed by user \"olga\"");
    assert_eq!((world.pods.len(), world.allocator.unstored_orders(world.now)), (0, None));

    let next_week = world.now + std::time::Duration::from_hours(7 * 24);
    assert_eq!(merge_orders(stored.clone(), Vec::new(), world.now), stored);
    assert_eq!(merge_orders(stored, Vec::new(), next_week), []);
}

#[test]
fn a_new_run_with_the_same_id_has_a_lifetime_of_its_own() {
    let mut world = World::new("maxLifetime: 20s\nqueues: [{name: a}]", &[8]);
    world.add(job("nightly", "a", 0).client());
    let spec = world.jobs.remove("nightly").unwrap();
    for name in ["first-exec-1", "second-exec-1"] {
        let executor = world.pod_for(name, crate::policy::Role::Executor, &spec.job, &spec.executor);
        world.pods.insert(uid(name), executor);
        world.edit(&uid(name), |_| {});
        world.run(15);
        world.end("nightly");
    }
    assert_eq!((world.deleted(), report::app_views(&world.allocator, world.now).len()), (vec![], 2));
}

#[test]
fn a_move_cannot_take_the_room_that_preemption_is_clearing_for_another_job() {
    let policy = "preemption: {after: 1s}
queues: [{name: a, capacity: 25%}, {name: b, capacity: 50%, maxCapacity: {cpu: 4}}, {name: hog}]";
    let mut world = World::new(policy, &[8]);
    world.grace = std::time::Duration::from_secs(20);
    world.submit(job("j", "a", 1));
    world.submit(job("hog", "hog", 6).client());
    world.submit(job("starved", "b", 3).client());
    world.run(4);
    assert_eq!((world.victims().len(), cores(&world, ["b"])), (3, [0]));
    let refusal = give(&mut world, "j", to("b"), "alice").unwrap_err();
    assert!(
        refusal
            .contains("it needs cpu 2, and queue root.b has less than that left of its maxCapacity of cpu 4"),
        "{refusal}"
    );
}

#[test]
fn a_move_has_its_room_at_once_and_keeps_it_while_its_created_queue_is_gone() {
    let policy =
        "maxDriverShare: 100%\nqueues: [{name: a}, {name: p, maxCapacity: {cpu: 5}, childTemplate: {}}]";
    let mut world = World::new(policy, &[16]);
    [("j", "a"), ("k", "a"), ("first", "p.x")]
        .into_iter()
        .for_each(|(name, queue)| world.submit(job(name, queue, 1)));
    let is_moved =
        |pod| world.allocator.authorise(&uid(pod), to("root.p.x"), ("alice", &[]), true, world.now).is_ok();
    // An application's second move replaces its first, and so does not compete with it.
    assert_eq!(["j", "k", "j"].map(is_moved), [true, false, true]);
    world.end("first");
    world.run(2);
    assert!(!world.allocator.has_queue("root.p.x"));
    world.submit(job("rival", "p.y", 5).client());
    assert_eq!(cores(&world, ["p"]), [3]);
}

#[test]
fn an_order_is_not_written_on_a_pod_that_is_being_evicted() {
    let mut world = World::new("queues: [{name: a}]", &[4]);
    world.submit(job("j", "a", 2).client());
    world.allocator.ledger.edit_pod(&uid("j-1"), |pod| pod.deletion_requested = Some(world.now));
    assert!(give(&mut world, "j-1", Order::Kill, "alice").unwrap_err().contains("is being evicted"));
    assert_eq!(&*world.allocator.order_pod(&world.jobs["j"].job.key).unwrap().name, "j-2");
}
