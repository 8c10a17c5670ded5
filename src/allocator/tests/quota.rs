//! ResourceQuotas: which entries bear on a pod, and who gets what is left.

use std::sync::Arc;

use super::world::{World, job, shape, uid};
use crate::allocator::{
    AppKey, Barrier, Deferral, Quota, QuotaCharge, QuotaLimit, QuotaVerdict, Requirement,
};
use crate::policy::Role;
use crate::testing::resources;

fn cores(key: &str, hard: i128, used: i128) -> Quota {
    let (hard, used, sums_limits) = (hard * 1000, used * 1000, key.starts_with("limits."));
    let limit = QuotaLimit { key: key.into(), resource: "cpu".into(), sums_limits, hard, used };
    Quota { name: "budget".into(), scopes: Vec::new(), limits: vec![limit] }
}

fn one_core() -> QuotaCharge {
    QuotaCharge { requests: resources("cpu=1 pods=1"), ..QuotaCharge::default() }
}

/// Job `slow` runs and has yet to ask for its three executors; job `busy` has its two.
fn world() -> World {
    let mut world = World::new("queues: [{name: a}]", &[16]);
    world.submit(job("slow", "a", 3).with(|spec| spec.is_slow_to_ask = true));
    world.submit(job("busy", "a", 2));
    world
}

fn is_created(world: &World, app: &str, quota: Quota, charge: &QuotaCharge) -> bool {
    let key = AppKey::Driver(uid(app));
    world.allocator.judge_quota_for_executor(("spark", &[quota]), Some(&key), charge) == QuotaVerdict::Create
}

#[test]
fn a_further_executor_leaves_the_quota_for_the_first_ones_of_other_jobs() {
    let world = world();
    let verdicts = |app| [4, 5, 7, 8].map(|hard| is_created(&world, app, cores("cpu", hard, 4), &one_core()));
    assert_eq!(verdicts("busy"), [false, false, false, true]);
    assert_eq!(verdicts("slow"), [false, true, true, true]);
}

#[test]
fn a_quota_counts_limits_in_proportion_and_only_for_pods_in_its_scope() {
    let world = world();
    let burstable = QuotaCharge { limits: resources("cpu=2"), ..one_core() };
    assert_eq!(
        [7, 8].map(|hard| is_created(&world, "busy", cores("limits.cpu", hard, 0), &burstable)),
        [false, true]
    );
    let high =
        Requirement { key: Some("PriorityClass".into()), operator: "In".into(), values: vec!["high".into()] };
    let full = Quota { scopes: vec![high], ..cores("cpu", 4, 4) };
    let in_class = QuotaCharge { scopes: [("PriorityClass".into(), "high".into())].into(), ..one_core() };
    assert_eq!(
        [one_core(), in_class].map(|charge| is_created(&world, "busy", full.clone(), &charge)),
        [true, false]
    );
}

#[test]
fn a_driver_is_refused_by_the_quotas_name_unless_it_and_one_executor_fit_beside_the_others() {
    let world = world();
    let check = |hard, not_stored: &str| {
        let quotas = [cores("requests.cpu", hard, 4)];
        let verdict =
            world.allocator.check_quota_for_driver(("spark", &quotas), &one_core(), &resources(not_stored));
        verdict.map_err(|refusal| refusal.fault())
    };
    assert_eq!(check(9, ""), Ok(()));
    assert!(check(8, "").unwrap_err().starts_with("ResourceQuota budget (requests.cpu: 8) has no room"));
    assert!(check(9, "cpu=1").unwrap_err().contains("(requests.cpu: 9)"));
}

#[test]
fn a_job_with_no_executor_gets_the_quota_of_one_that_only_waits() {
    let mut world = World::new("queues: [{name: a}, {name: narrow, maxCapacity: {cpu: 2}}]", &[16]);
    world.submit(job("greedy", "narrow", 3));
    world.submit(job("lone", "a", 1).with(|spec| spec.is_slow_to_ask = true));
    let (full, spec) = (cores("cpu", 5, 5), world.jobs["lone"].clone());
    let shortage = one_core().shortage(std::slice::from_ref(&full), &resources(""), |_| Some(0)).unwrap();
    let mut deferred = world.pod_for("lone-1", Role::Executor, &spec.job, &shape(""));
    (deferred.barrier, deferred.deferral) =
        (Barrier::OtherGate, Some(Arc::new(Deferral { shortage, charge: one_core() })));
    world.pods.insert(uid("lone-1"), deferred);
    world.edit(&uid("lone-1"), |_| {});
    world.allocator.set_quotas(&"spark".into(), vec![full]);
    world.run(1);
    world.assert_says("lone", "ResourceQuota budget (cpu: 5) is in use");
    world.allocator.set_quotas(&"spark".into(), vec![cores("cpu", 5, 4)]);
    world.run(3);
    assert_eq!(world.deleted(), ["greedy-3 QuotaNeeded", "lone-1 QuotaFree"]);
}

#[test]
fn a_waiting_driver_asks_for_fewer_executors_once_its_quota_has_shrunk() {
    let mut world = World::new("maxDriverShare: 100%\nqueues: [{name: a}]", &[8]);
    world.submit(job("running", "a", 4));
    world.submit(job("j", "a", 6));
    assert_eq!(world.placed(["j"]), [0]);
    world.allocator.set_quotas(&"spark".into(), vec![cores("cpu", 3, 0)]);
    world.settle();
    assert_eq!(world.placed(["j"]), [3]);
}
