//! The timers, and each application's record.

use super::world::{World, job, uid};
use crate::allocator::ledger::departed::{Departed, MAX_DEPARTED};
use crate::allocator::{Action, Outcome, Time, Uid};
use crate::report::{AppState, AppView};

fn world(settings: &str) -> World {
    World::new(&format!("startTimeout: 20s\n{settings}\nqueues: [{{name: a}}]"), &[4])
}

fn is_idle(world: &World) -> bool {
    let root = world.queue("root");
    root.used.is_zero() && root.held.is_zero() && root.waiting.is_zero()
}

#[test]
fn a_job_passes_through_yarns_states_and_is_summed_up_once() {
    let mut world = world("");
    world.submit(job("first", "a", 3).with(|spec| spec.work = 15));
    world.add(job("j", "a", 2).with(|spec| spec.work = 20));
    assert_eq!(world.app("j").state, AppState::Submitted);
    world.run(4);
    assert_eq!(world.app("j").state, AppState::Accepted);
    world.run(4);
    assert_eq!(world.app("j").state, AppState::Running);
    world.run(20);
    let app = world.app("j");
    assert_eq!((app.state, app.final_status.as_str()), (AppState::Finished, "SUCCEEDED"));
    assert_eq!(
        (app.wait_seconds, app.run_seconds, app.spent.core_seconds, app.spent.memory_mib_seconds),
        (5, 10, 30, 30 * 1024)
    );
    assert_eq!(
        world
            .log
            .iter()
            .filter(
                |action| matches!(action, Action::Ended(ended) if AppView::from((**ended).clone()) == app)
            )
            .count(),
        1
    );
}

#[test]
fn a_pod_that_never_starts_gives_its_room_back() {
    let mut world = world("maxDriverShare: 100%");
    world.stalled = vec!["bad", "good-1"];
    ["bad", "good"].into_iter().for_each(|name| world.submit(job(name, "a", 1)));
    world.run(19);
    assert!(world.deleted().is_empty());
    world.run(2);
    assert_eq!(world.deleted(), ["bad StartTimeout", "good-1 StartTimeout"]);
    world.assert_says("bad", "did not start within the startTimeout of 20s");
    assert_eq!([world.app("bad").state, world.app("good").state], [AppState::Killed, AppState::Running]);
    assert_eq!((world.queue("root").used.cpu(), world.queue("root").held.cpu()), (2000, 0));
}

#[test]
fn a_grant_that_finds_no_node_is_taken_back_and_asked_for_again_through_filter() {
    let mut world = world("scheduleTimeout: 10s");
    world.unschedulable.push("stuck");
    world.submit(job("stuck", "a", 1).each("cpu=4").client());
    world.submit(job("next", "a", 1).client().with(|spec| spec.work = 3));
    world.run(10);
    assert_eq!((world.placed(["next"]), world.pods[&uid("stuck-1")].grant.clone()), ([1], None));
    world.assert_says("stuck", "kube-scheduler found no node");
    world.unschedulable.clear();
    world.run(4);
    assert_eq!(world.placed(["stuck"]), [1]);
}

#[test]
fn executors_do_not_outlive_their_driver() {
    let ends: [fn(&mut World); 2] = [
        |world| world.remove(&uid("j"), Outcome::Failed),
        |world| world.edit(&uid("j"), |pod| pod.outcome = Some(Outcome::Failed)),
    ];
    for end in ends {
        let mut world = world("");
        world.submit(job("j", "a", 4));
        world.jobs.clear();
        end(&mut world);
        world.run(1);
        assert_eq!(world.pods[&uid("j-4")].grant, None);
        world.run(5);
        assert_eq!(world.deleted(), ["j-1 DriverGone", "j-2 DriverGone", "j-3 DriverGone", "j-4 DriverGone"]);
        assert_eq!(world.app("j").state, AppState::Failed);
    }
}

#[test]
fn a_dead_clients_gated_executors_are_cleared_and_a_live_one_keeps_its_place() {
    let mut world = world("");
    world.submit(job("hog", "a", 4).client());
    ["live", "dead", "later"]
        .into_iter()
        .for_each(|name| (world.submit(job(name, "a", 4).client()), world.run(1)).1);
    world.jobs.remove("dead");
    world.run(19);
    assert_eq!(world.pods_of("dead").count(), 0);
    assert!(world.deleted().contains(&"live-1 Abandoned".to_owned()));
    world.end("hog");
    world.settle();
    assert_eq!(world.placed(["live", "later"]), [4, 0]);
}

#[test]
fn max_lifetime_ends_a_job_in_either_mode() {
    let mut world = world("maxLifetime: 10s");
    world.submit(job("j", "a", 1));
    world.submit(job("client", "a", 1).client());
    world.run(9);
    world.jobs.clear();
    assert!(world.deleted().is_empty());
    world.run(2);
    assert!(is_idle(&world));
    ["j", "client"]
        .into_iter()
        .for_each(|name| world.assert_says(name, "it passed its queue's maxLifetime of 10s"));
    assert_eq!(
        world
            .allocator
            .jobs_named("spark", "client")
            .map(|(_, ending)| ending.map(|ending| ending.reason()))
            .collect::<Vec<_>>(),
        [Some("MaxLifetime")]
    );
}

#[test]
fn a_pod_is_woken_when_kube_scheduler_saw_its_new_node_first() {
    let mut world =
        World::new("partitions: {default: {scalesTo: {cpu: 4, memory: 16Gi}}}\nqueues: [{name: a}]", &[]);
    world.submit(job("j", "a", 1).client());
    assert!(world.allocator.filter_nodes(&uid("j-1"), &["bought"], world.now)[0].is_err());
    world.unschedulable.push("j");
    world.run(5);
    assert!(!world.log.contains(&Action::Wake(uid("j-1"))));
    world.set_node(super::world::node("bought", "cpu=4 memory=16Gi"));
    world.run(1);
    assert!(world.log.contains(&Action::Wake(uid("j-1"))));
}

#[test]
fn a_pod_that_is_gone_is_remembered_for_a_minute_and_the_oldest_gives_way_in_a_flood() {
    let (mut departed, last) = (Departed::default(), MAX_DEPARTED as u64);
    let has = |departed: &Departed, numbers: [u64; 3]| {
        numbers.map(|number| departed.contains(&Uid::numbered(0, number)))
    };
    let at = Time::from_millis;
    (0..=last).for_each(|number| departed.insert(&Uid::numbered(0, number), at(0)));
    departed.insert(&Uid::numbered(0, 0), at(59_999));
    assert_eq!(has(&departed, [0, 1, last]), [true, true, true]);
    departed.expire(at(60_000));
    departed.expire(at(119_999));
    assert_eq!(has(&departed, [0, 1, last]), [true, false, true]);
    (1..=last + 1).for_each(|number| departed.insert(&Uid::numbered(0, number), at(119_999)));
    assert_eq!(has(&departed, [0, 1, last]), [false, true, true]);
}
