//! Every reason to wait is true: its figures agree with the queue's, and doing what it advises helps.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::world::{Spec, World, job, node, shape, uid};
use crate::allocator::{Name, Rivals};
use crate::policy::MinExecutors;
use crate::policy::names::is_within;
use crate::report::WaitView;

/// All that the advice can change. The job `it` is in the queue `p.a`, and is submitted last.
#[derive(Debug, Clone)]
struct Scene {
    nodes: Vec<u32>,
    capacity: u32,
    /// In percent, of `p.a` and of `p`.
    maximums: [u32; 2],
    driver_share: u32,
    running_apps: u32,
    user_share: u32,
    user_factor: &'static str,
    mode: &'static str,
    drivers: &'static str,
    others: Vec<Spec>,
    it: Spec,
}

fn any_scene() -> impl Strategy<Value = Scene> {
    use prop::sample::select;
    let other = (select(vec!["p.a", "p.b", "c"]), "alice|bob", 1..9_u32);
    let limits =
        (select(vec![0, 30, 60]), [select(vec![40, 100]), select(vec![60, 100])], select(vec![20, 50]));
    let users = (select(vec![2, 99]), select(vec![50, 100]), select(vec!["1", "unlimited"]));
    let it = (1..5_u32, select(vec![1, 1, 2, 3, 9]), any::<bool>());
    (vec(3..6_u32, 2..4), limits, users, select(vec!["enforce", "disabled"]), vec(other, 0..5), it).prop_map(
        |(
            nodes,
            (capacity, maximums, driver_share),
            (running_apps, user_share, user_factor),
            mode,
            others,
            it,
        )| {
            let other = |((queue, user, executors), index): ((&str, String, u32), u32)| {
                job(&format!("other{index}"), queue, executors).user(&user)
            };
            let others = others.into_iter().zip(0..).map(other).collect();
            let (executors, cores, needs_all) = it;
            let it = job("it", "p.a", executors).each(&format!("cpu={cores} memory=1Gi"));
            let it = it.with(|spec| spec.job.min_executors = needs_all.then_some(MinExecutors::All));
            let drivers = "never";
            Scene {
                nodes,
                capacity,
                maximums,
                driver_share,
                running_apps,
                user_share,
                user_factor,
                mode,
                drivers,
                others,
                it,
            }
        },
    )
}

impl Scene {
    /// Plays the scene until preemption has had its time.
    fn play(&self) -> World {
        let Self {
            capacity,
            maximums: [own, parent],
            driver_share,
            running_apps,
            user_share,
            user_factor,
            ..
        } = self;
        let policy = format!(
            "preemption: {{mode: {}, after: 1s, drivers: {}}}
queues:
  - name: p
    capacity: {}w
    maxCapacity: {parent}%
    queues:
      - {{name: a, capacity: {capacity}%, maxCapacity: {own}%, maxDriverShare: {driver_share}%,
          maxRunningApps: {running_apps}, minUserShare: {user_share}%, userLimitFactor: {user_factor}}}
      - {{name: b}}
  - {{name: c}}",
            self.mode,
            self.drivers,
            if *capacity == 100 { 1000 } else { 1 }
        );
        let mut world = World::new(&policy, &self.nodes);
        self.others.iter().chain([&self.it]).for_each(|spec| world.submit(spec.clone()));
        world.run(4);
        world
    }

    fn end(&mut self, rivals: &Option<Rivals>) {
        let Some(Rivals { queue, user }) = rivals else { panic!("nobody is named who could end") };
        let is_rival = |spec: &Spec| {
            is_within(&spec.job.queue, queue) && user.as_ref().is_none_or(|user| spec.job.user == *user)
        };
        self.others.retain(|spec| !is_rival(spec));
    }

    /// The scene once one piece of advice has been followed in full.
    fn follow(&self, advice: &str, wait: &WaitView) -> Self {
        let mut next = self.clone();
        match advice.trim_start_matches("or ") {
            words if words.contains(" ending") || words.contains(" starting") => next.end(&wait.rivals),
            "the other users finishing" => next.others.retain(|spec| &*spec.job.user == "alice"),
            "more nodes" | "a node that suits it" => next.nodes.push(200),
            "a larger queue or cluster" => {
                (next.maximums, next.nodes) = ([100; 2], [&*next.nodes, &[200]].concat())
            }
            "smaller pods" => (next.it.executor, next.it.driver) = (shape("cpu=10m"), Some(shape("cpu=10m"))),
            "fewer sparkyard.io/min-executors" => next.it.job.min_executors = Some(MinExecutors::Count(1)),
            "a higher maxCapacity" => {
                next.maximums[usize::from(wait.message.contains("queue root.p "))] = 100
            }
            "a move to another queue" => next.it.job.queue = "root.c".into(),
            "a higher capacity" | "a higher capacity for its queue" => {
                (next.capacity, next.maximums) = (100, [100; 2])
            }
            "a higher maxDriverShare or capacity" => {
                (next.driver_share, next.capacity, next.maximums) = (100, 100, [100; 2])
            }
            "a higher maxRunningApps" => next.running_apps = 99,
            "a higher minUserShare" => next.user_share = 100,
            "a higher userLimitFactor" => next.user_factor = "unlimited",
            "a higher priority" => next.it.job.priority = Some(9),
            "preemption.mode: enforce" => next.mode = "enforce",
            "preemption.drivers: lastResort" => next.drivers = "lastResort",
            // It asks for nothing to be done.
            "preemption if other queues have pods that may be evicted" => next.end(&wait.rivals),
            other => panic!("no test follows the advice {other:?}"),
        }
        next
    }
}

/// Why the job has no executor yet.
fn wait_of(world: &World) -> Option<Box<WaitView>> {
    world.app("it").wait.filter(|_| world.placed(["it"])[0] < 2)
}

fn check_figures(world: &World, wait: &WaitView) {
    let message = &wait.message;
    assert!(!message.contains("cpu 0") && !message.contains("memory 0"), "{message}");
    let name = wait.rivals.as_ref().map_or(Name::from("root"), |rivals| rivals.queue.clone());
    let queue = world.queue(&name);
    let is_reached = queue.used.cpu() + queue.held.cpu() >= queue.maximum.cpu();
    if ["QueueFull", "ClusterFull"].contains(&&*wait.reason) {
        assert!(message.contains(&queue.maximum.describe("cpu")), "{message}");
        assert_eq!(!message.contains("less than that"), is_reached, "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each piece of advice removes the obstacle that it is given for, and a few steps start the job.
    #[test]
    fn following_the_advice_starts_the_job(mut scene in any_scene(), picks in vec(0..6_usize, 12)) {
        for pick in picks {
            let world = scene.play();
            let Some(wait) = wait_of(&world) else { return Ok(()) };
            check_figures(&world, &wait);
            let pieces: Vec<_> = wait.remedy.split(", ").collect();
            let advice = pieces[pick % pieces.len()];
            scene = scene.follow(advice, &wait);
            let after = wait_of(&scene.play()).map(|after| (after.message, after.remedy));
            prop_assert_ne!(after, Some((wait.message.clone(), wait.remedy.clone())), "after {}, with {:?}", advice, scene.others.iter().map(|spec| (&spec.job.queue, &spec.job.user, spec.executors)).collect::<Vec<_>>());
        }
        prop_assert_eq!(wait_of(&scene.play()), None);
    }
}

#[test]
fn a_starved_queue_is_told_that_preemption_is_off() {
    let mut world = World::new("preemption: {mode: disabled}\nqueues: [{name: a}, {name: b}]", &[8]);
    world.submit(job("hog", "a", 9));
    world.submit(job("j", "b", 3));
    let wait = world.app("j").wait.unwrap();
    let message = "the driver waits: it needs cpu 4 together with 3 executors in queue root.b, and the cluster's cpu 8 is in use; \
                   its queue's guarantee covers it, but preemption is off";
    assert_eq!((&*wait.message, wait.key.as_deref()), (message, Some("preemption.mode")));
    assert!(!wait.remedy.contains("capacity") && !world.app("hog").wait.unwrap().remedy.contains("capacity"));
}

#[test]
fn a_pod_that_fits_no_node_is_given_its_own_size_and_the_partition_that_would_fit() {
    let mut world = World::new("partitions: {big: {nodeSelector: {pool: big}}}\nqueues: [{name: a}]", &[4]);
    world.set_node(crate::allocator::Node {
        labels: [("pool".into(), "big".into())].into(),
        ..node("big", "cpu=16 memory=8Gi")
    });
    world.submit(job("j", "a", 2).each("cpu=9 memory=1Gi"));
    world.assert_says(
        "j",
        "that suits an executor could hold its cpu 9, memory 1Gi, even empty; partition big has the room",
    );
}

#[test]
fn priority_counts_behind_max_running_apps() {
    let mut world = World::new("queues: [{name: a, maxRunningApps: 1}]", &[8]);
    ["first", "second"].into_iter().for_each(|name| world.submit(job(name, "a", 1)));
    world.submit(job("urgent", "a", 1).with(|spec| spec.job.priority = Some(5)));
    world.end("first");
    world.run(2);
    assert_eq!(
        (world.placed(["second", "urgent"]), world.pods[&uid("second")].grant.is_some()),
        ([0, 2], false)
    );
}
