//! A healthy job is never ended or stranded, and room that does no work goes back.

use std::time::Duration;

use super::world::{World, job, uid};
use crate::allocator::{Action, Barrier, Outcome, Startup};
use crate::policy::Role;
use crate::report::{self, AppState};

fn world(settings: &str) -> World {
    World::new(&format!("startTimeout: 20s\n{settings}\nqueues: [{{name: a}}]"), &[4])
}

#[test]
fn the_start_timeout_runs_only_while_a_pod_makes_no_progress() {
    let mut world = world("");
    world.stalled.push("j");
    world.submit(job("j", "a", 1));
    world.edit(&uid("j"), |pod| pod.startup.is_running_init = true);
    world.run(100);
    let progress = world.now;
    world.edit(&uid("j"), |pod| pod.startup = Startup { progress, ..Startup::default() });
    world.run(19);
    assert!(world.deleted().is_empty());
    world.run(2);
    assert_eq!(world.deleted(), ["j StartTimeout"]);
}

#[test]
fn a_pod_that_is_being_created_times_out_only_once_it_is_known_to_be_stuck() {
    let mut world = world("");
    world.stalled.push("j");
    world.submit(job("j", "a", 1));
    world.edit(&uid("j"), |pod| pod.startup.is_creating = true);
    world.run(100);
    let checks = world.log.iter().filter(|action| matches!(action, Action::CheckStart(_))).count();
    assert_eq!((checks, world.deleted()), (5, vec![]));
    world.allocator.confirm_stall(&uid("j"));
    world.run(1);
    assert_eq!(world.deleted(), ["j StartTimeout"]);
}

#[test]
fn a_job_gets_the_longer_of_the_lifetime_it_was_submitted_under_and_todays() {
    for (before, after, end) in [
        ("unlimited", "5s", None),
        ("60s", "5s", Some(60)),
        ("20s", "60s", Some(60)),
        ("20s", "unlimited", None),
    ] {
        let mut world = world(&format!("maxLifetime: {before}"));
        world.submit(job("j", "a", 1));
        world.run(10);
        world.set_policy(&format!("maxLifetime: {after}\nqueues: [{{name: a}}]"));
        world.restart();
        let ended = (11..100).find(|_| (world.run(1), !world.deleted().is_empty()).1);
        assert_eq!(ended, end, "{before} then {after}");
    }
}

#[test]
fn jobs_from_before_the_install_and_all_jobs_after_a_release_are_left_alone() {
    for is_installed in [true, false] {
        let mut world =
            World::new("maxLifetime: 10s\nstartTimeout: 10s\nqueues: [{name: a}, {name: b}]", &[8]);
        world.stalled.push("old-1");
        world.submit(job("old", "a", 4));
        world.submit(job("notebook", "a", 3).client());
        world.run(1);
        world.allocator.set_governed_since(Some(world.now).filter(|_| is_installed));
        world.set_policy(
            "maxLifetime: 10s\nstartTimeout: 10s\nqueues: [{name: a}, {name: b, maxLifetime: unlimited}]",
        );
        world.submit(job("starved", "b", 1));
        world.run(60);
        assert_eq!((world.deleted(), world.victims()), (vec![], vec![]));
        assert_eq!(world.placed(["old", "notebook"]), [5, 3]);
        assert!(world.allocator.is_immune(&uid("old-2")));
    }
}

#[test]
fn a_sidecar_keeps_its_pods_room_for_half_a_minute_after_spark() {
    let mut world = world("");
    world.submit(job("j", "a", 1));
    world.edit(&uid("j-1"), |pod| pod.outcome = Some(Outcome::Failed));
    world.run(31);
    assert_eq!((world.deleted(), world.app("j").state), (vec!["j-1 SparkEnded".into()], AppState::Running));
    world.jobs.clear();
    world.edit(&uid("j"), |pod| pod.outcome = Some(Outcome::Succeeded));
    world.run(29);
    assert_eq!(world.queue("root").used.cpu(), 1000);
    world.run(3);
    assert_eq!((world.queue("root").used.cpu(), world.app("j").final_status.as_str()), (0, "SUCCEEDED"));
}

#[test]
fn a_driver_keeps_its_executors_through_its_grace_period() {
    let mut world = world("");
    world.submit(job("j", "a", 1));
    let deadline = world.now + Duration::from_mins(1);
    world.edit(&uid("j"), |pod| pod.terminating = Some(deadline));
    world.run(59);
    assert!(world.deleted().is_empty());
    world.run(5);
    assert_eq!(world.deleted(), ["j-1 DriverGone"]);
}

#[test]
fn a_pod_that_kube_scheduler_never_tries_gives_its_room_back_and_starts_once_it_is_tried() {
    let mut world = world("scheduleTimeout: 10s");
    world.untried.push("claim");
    world.submit(job("claim", "a", 3));
    world.submit(job("next", "a", 3).with(|spec| spec.work = 9));
    world.run(11);
    assert_eq!(world.placed(["claim", "next"]), [0, 4]);
    world.assert_says("claim", "kube-scheduler did not try it within scheduleTimeout");
    world.untried.clear();
    world.run(5);
    assert_eq!(world.placed(["claim"]), [4]);
}

#[test]
fn a_pod_that_passed_filter_keeps_its_room_while_the_watch_still_shows_it_unschedulable() {
    let mut world = World::new("scheduleTimeout: 10s\nqueues: [{name: a, maxCapacity: 25%}]", &[4]);
    world.untried.push("unseen");
    ["first", "unseen", "next"].into_iter().for_each(|name| world.submit(job(name, "a", 1).client()));
    world.edit(&uid("unseen-1"), |pod| (pod.barrier, pod.unschedulable) = (Barrier::Filter, true));
    world.end("first");
    world.run(1);
    assert_eq!(world.allocator.filter_nodes(&uid("unseen-1"), &["n1"], world.now), [Ok(())]);
    world.run(100);
    assert_eq!(world.placed(["next"]), [0]);
    world.run(30);
    assert_eq!(world.placed(["next"]), [1]);
}

#[test]
fn without_the_extender_a_stuck_pod_gives_its_room_back_and_is_charged_if_it_is_bound() {
    let mut world = World::new("scheduleTimeout: 10s\nqueues: [{name: a, maxCapacity: 25%}]", &[4]);
    world.untried.push("stuck");
    ["stuck", "next"].into_iter().for_each(|name| world.submit(job(name, "a", 1).client()));
    world.edit(&uid("stuck-1"), |pod| (pod.barrier, pod.unschedulable) = (Barrier::None, true));
    world.run(12);
    assert_eq!(world.placed(["stuck", "next"]), [0, 1]);
    let now = world.now;
    world.edit(&uid("stuck-1"), |pod| (pod.bound, pod.unschedulable) = (Some(("n1".into(), now)), false));
    world.run(3);
    assert_eq!(world.deleted(), ["stuck-1 OverLimit"]);
}

fn executors_in(world: &World, queue: &str) -> usize {
    world
        .pods
        .values()
        .filter(|pod| *pod.job.queue == *queue && pod.role == Role::Executor && pod.bound.is_some())
        .count()
}

fn with_six_users_in_a(share: u32) -> World {
    let mut world = World::new(&format!("queues: [{{name: a, capacity: {share}%}}, {{name: b}}]"), &[4; 4]);
    for number in 0..6 {
        world.submit(
            job(&format!("a{number}"), "a", 2).user(&format!("user{number}")).with(|spec| spec.work = 200),
        );
    }
    world
}

#[test]
fn drivers_leave_room_in_the_guarantee_for_an_executor() {
    let mut world = with_six_users_in_a(25);
    world.submit(job("busy", "b", 30).client());
    world.run(30);
    assert_eq!((executors_in(&world, "root.a"), world.placed(["busy"])), (1, [12]));
    world.run(1200);
    assert_eq!(world.jobs.len(), 1, "all of queue a's jobs have finished");
}

#[test]
fn a_guarantee_that_shrinks_onto_its_drivers_keeps_one_executor_until_they_finish() {
    let mut world = with_six_users_in_a(50);
    world.set_policy("queues: [{name: a, capacity: 25%}, {name: b}]");
    world.submit(job("busy", "b", 30).client());
    for _ in 0..120 {
        world.run(10);
        assert!(executors_in(&world, "root.a") > 0 || world.queue("root.a").used.is_zero());
    }
    assert_eq!((world.jobs.len(), world.placed(["busy"])), (1, [16]));
}

#[test]
fn an_executor_that_comes_after_its_jobs_end_is_no_second_job() {
    let mut world = world("");
    world.submit(job("j", "a", 1));
    let spec = world.jobs["j"].clone();
    world.end("j");
    world.run(2);
    let late = world.pod_for("j-9", Role::Executor, &spec.job, &spec.executor);
    world.pods.insert(uid("j-9"), late);
    world.edit(&uid("j-9"), |_| {});
    world.run(6);
    assert_eq!(world.deleted(), ["j-9 DriverGone"]);
    let apps = report::app_views(&world.allocator, world.now);
    assert_eq!(apps.iter().map(|app| app.final_status.as_str()).collect::<Vec<_>>(), ["SUCCEEDED"]);
}

#[test]
fn a_job_that_ends_during_a_restart_keeps_its_outcome_while_its_executors_linger() {
    let mut world = world("");
    world.submit(job("j", "a", 1));
    let (earlier, now) = (world.app("j"), world.now);
    world.jobs.clear();
    world.pods.remove(&uid("j"));
    let finished = crate::allocator::Observed::Gone { uid: uid("j"), outcome: Some(Outcome::Succeeded) };
    world.allocator = crate::allocator::Allocator::new(world.allocator.policy().clone());
    world.allocator.rebuild([vec![finished], world.listing()].concat(), true, now);
    assert!(world.restore_history(&earlier, now));
    world.run(6);
    assert_eq!((world.app("j").final_status.as_str(), world.pods.len()), ("SUCCEEDED", 0));
}
