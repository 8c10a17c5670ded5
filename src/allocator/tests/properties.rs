//! What must hold for any workload and any order of events.

use std::collections::VecDeque;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::world::{Spec, World, job, shape};
use crate::allocator::ledger::Stage;
use crate::allocator::preempt::is_starved;
use crate::allocator::{Action, Allocator, Barrier, Outcome, Pod, Preemption};
use crate::policy::names::is_within;
use crate::policy::{MinExecutors, PreemptionMode, Role};
use crate::report::{self, QueueView, shared};
use crate::resources::Resources;

const LEAVES: [&str; 5] = ["p.x", "p.y", "q", "u.one", "u.two"];

fn any_policy() -> impl Strategy<Value = String> {
    let queue = (0..4_u32, prop::sample::select(vec![50, 75, 100, 100]), "fifo|fair", "25%|100%", "unlimited|2", "pack|spread").prop_map(
        |(weight, max, ordering, share, factor, scoring)| {
            format!("capacity: {weight}w, maxCapacity: {max}%, ordering: {ordering}, minUserShare: {share}, userLimitFactor: {factor}, scoring: {scoring}")
        },
    );
    let more = "(, withinQueue: (priority|users|jobs))?(, fairShareAfter: [13]s)?(, minCapacityAfter: 1s)?";
    let sharing = ("guarantee|fair|drf", "(minCapacity: \\{cpu: 5\\}, )?");
    (vec(queue, 3), "enforce|disabled", "50%|100%", more, sharing).prop_map(|(queues, mode, drivers, more, (order, minimum))| {
        format!(
            "preemption: {{mode: {mode}, after: 2s{more}}}\nqueueOrdering: {order}\nmaxDriverShare: {drivers}\nqueues:\n\
             - {{name: p, maxCapacity: 75%, queues: [{{name: x, {}}}, {{name: y, {}}}]}}\n\
             - {{name: q, maxRunningApps: 2, {minimum}{}}}\n- {{name: u, childTemplate: {{}}}}",
            queues[0], queues[1], queues[2]
        )
    })
}

/// The cluster has 12 cores or more and the tightest queue 37% of them, so each of these can run.
fn any_nodes() -> impl Strategy<Value = Vec<u32>> {
    vec(4..7_u32, 3..5)
}

fn any_job() -> impl Strategy<Value = Spec> {
    let minimum = prop::sample::select(vec![None, None, Some(MinExecutors::Count(1))]);
    (0..LEAVES.len(), 1..7_u32, 1..4_u32, 1..8_u32, 0..3, 0..4, minimum, 1..15_u32, 0..3).prop_map(
        |(leaf, executors, cores, memory, user, mode, minimum, work, priority)| {
            let spec = job("", LEAVES[leaf], executors)
                .user(&format!("user{user}"))
                .each(&format!("cpu={cores} memory={memory}Gi"));
            spec.with(|spec| {
                (spec.work, spec.job.min_executors, spec.job.priority) = (work, minimum, Some(priority));
                spec.driver = spec.driver.take().filter(|_| mode > 0);
            })
        },
    )
}

fn named(spec: &Spec, index: usize) -> Spec {
    let fresh = job(&format!("j{index}"), "", 0).job;
    let spec = spec.clone().with(|spec| (spec.job.id, spec.job.key) = (fresh.id, fresh.key));
    if spec.driver.is_some() { spec } else { spec.client() }
}

#[derive(Debug, Clone)]
enum Step {
    Submit(Box<Spec>),
    Policy(String),
    /// The numbers pick a pod or a node.
    Remove(usize),
    Repeat(usize),
    Ungate(usize),
    Foreign(usize),
    Cordon(usize),
    /// The pod is deleted while the watch is down, and a relist follows.
    RemoveUnseen(usize),
    /// Decides, and leaves the writes for later.
    Tick,
    Write,
    Schedule,
    Drive,
    Second,
    Restart,
}

fn any_step() -> impl Strategy<Value = Step> {
    let pick = |step: fn(usize) -> Step| (0..1000_usize).prop_map(step);
    prop_oneof![
        6 => any_job().prop_map(|spec| Step::Submit(Box::new(spec))),
        1 => any_policy().prop_map(Step::Policy),
        3 => pick(Step::Remove), 2 => pick(Step::Repeat), 2 => pick(Step::Ungate), 1 => pick(Step::Foreign), 1 => pick(Step::Cordon),
        2 => pick(Step::RemoveUnseen), 8 => Just(Step::Tick), 8 => Just(Step::Write), 5 => Just(Step::Schedule), 5 => Just(Step::Drive),
        4 => Just(Step::Second), 1 => Just(Step::Restart),
    ]
}

/// The queues' figures that follow from pods and nodes alone.
fn figures(ledger: &mut Allocator) -> Vec<QueueView> {
    ledger.ledger.divide_partitions();
    report::queue_views(ledger)
        .into_iter()
        .map(|queue| QueueView {
            held: Resources::default(),
            driver_limit: Resources::default(),
            starved: false,
            ..queue
        })
        .collect()
}

fn apply(world: &mut World, step: &Step, index: usize, writes: &mut VecDeque<Action>) {
    let pick = |world: &World, number: usize| {
        world.pods.keys().chain(world.foreign.keys()).cycle().nth(number).cloned()
    };
    let node = |world: &World, number: usize| world.nodes.keys().cycle().nth(number).cloned().unwrap();
    match step {
        Step::Submit(spec) => world.add(named(spec, index)),
        Step::Policy(text) => world.set_policy(text),
        Step::Remove(number) => pick(world, *number)
            .into_iter()
            .for_each(|uid| (0..2).for_each(|_| world.remove(&uid, Outcome::Failed))),
        Step::Repeat(number) => world
            .listing()
            .into_iter()
            .cycle()
            .nth(*number)
            .into_iter()
            .for_each(|event| world.allocator.observe(event, world.now)),
        Step::Ungate(number) => pick(world, *number)
            .into_iter()
            .for_each(|uid| world.edit(&uid, |pod| pod.barrier = Barrier::Filter)),
        Step::Foreign(number) => {
            world.add_foreign(&format!("f{index}"), &node(world, *number), "cpu=1 memory=1Gi")
        }
        Step::Cordon(number) => world.edit_node(&node(world, *number), |node| node.cordoned = !node.cordoned),
        Step::RemoveUnseen(number) => {
            pick(world, *number)
                .into_iter()
                .for_each(|uid| drop((world.pods.remove(&uid), world.foreign.remove(&uid))));
            world.relist();
        }
        Step::Tick => writes.extend(world.allocator.tick(world.now)),
        Step::Write => (0..3)
            .filter_map(|_| writes.pop_front())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|action| world.perform(action)),
        Step::Schedule => drop(world.schedule()),
        Step::Drive => drop(world.drive()),
        Step::Second => world.now = world.now + Duration::from_secs(1),
        Step::Restart => (writes.clear(), world.restart()).1,
    }
}

/// Each pod counts exactly once in each of its queues, as used or as waiting.
fn check_usage(world: &World) -> Result<(), TestCaseError> {
    let is_charged = |pod: &Pod| world.allocator.ledger.entry(&pod.uid).unwrap().is_charged();
    for queue in report::queue_views(&world.allocator) {
        let sum = |charged: bool| {
            let pods = world.pods.values().filter(|pod| is_within(&pod.job.queue, &queue.path));
            shared(&pods.filter(|pod| is_charged(pod) == charged).map(|pod| &pod.shape.requests).sum())
        };
        prop_assert_eq!((&queue.used, &queue.waiting), (&sum(true), &sum(false)), "{}", queue.path);
    }
    for pod in world.pods.values() {
        prop_assert!(pod.bound.is_none() || is_charged(pod), "{} runs and is not charged", pod.name);
    }
    Ok(())
}

/// How many live applications have got past the `maxRunningApps: 2` of queue `q`.
fn running_in_q(world: &World) -> usize {
    let live = world.allocator.ledger.apps().filter(|app| !app.pods.is_empty() && !app.is_over());
    live.filter(|app| *app.job.queue == *"root.q" && app.stage != Stage::Accepted).count()
}

/// A step that grants takes no queue past its maximum, and no further past it than it was `before`.
fn check_maximums(world: &World, before: &[QueueView]) -> Result<(), TestCaseError> {
    let total = |queue: &QueueView| &queue.used + &queue.held;
    let is_cordoned = |pod: &&Pod| pod.bound.as_ref().is_some_and(|(node, _)| world.nodes[node].cordoned);
    let on_cordoned: Resources = world.pods.values().filter(is_cordoned).map(|pod| &pod.shape.requests).sum();
    let (ledger, queues) = (&world.allocator.ledger, world.allocator.ledger.queues());
    for queue in report::queue_views(&world.allocator) {
        // Pods on a cordoned node come on top of the maximum, unless a cap on the queue's path fixes it.
        let has_cap = queues
            .upward(queues.find(&queue.path, queue.leaf).unwrap())
            .any(|id| ledger.account(id, 0).has_cap);
        let most = if has_cap { queue.maximum.clone() } else { &queue.maximum + &on_cordoned };
        let earlier = before.iter().find(|earlier| earlier.path == queue.path).map(total).unwrap_or_default();
        prop_assert!(total(&queue).fits(&most.max(&earlier)), "{:?} had {}", queue, earlier);
    }
    Ok(())
}

/// What holds only after a pass. `recount` checks what holds at all times.
fn check_after_pass(allocator: &Allocator) -> Result<(), TestCaseError> {
    let (ledger, nominations) = (&allocator.ledger, allocator.grants.nominations());
    for uid in ledger.pod_index().unbound.difference(&ledger.pod_index().unchecked) {
        let entry = ledger.entry(uid).unwrap();
        let node = entry.reserved_node.as_ref().and_then(|node| ledger.nodes().get(node));
        prop_assert!(node.is_some_and(|node| node.admits(0, &entry.pod.shape)), "{:?} has no node", uid);
    }
    let is_enabled = ledger.policy().preemption.mode != PreemptionMode::Disabled;
    let leaves = ledger.queues().leaf_accounts().into_iter().map(|(leaf, _)| leaf);
    let starved = leaves.filter(|leaf| is_enabled && is_starved(ledger, nominations, *leaf, 0));
    let mut starved: Vec<_> = starved.map(|leaf| &ledger.queues()[leaf].path).collect();
    starved.sort();
    prop_assert_eq!(allocator.preemptor.starved(), starved);
    Ok(())
}

/// With no pods left, nothing at all may remain. The recount shows that every sum and index is empty.
fn check_empty(world: &mut World) -> Result<(), TestCaseError> {
    world.run(121);
    let (allocator, ledger) = (&world.allocator, &world.allocator.ledger);
    prop_assert_eq!(allocator.recount(), Vec::<String>::new());
    prop_assert!(ledger.pods_where(|_| true).is_empty() && ledger.apps().next().is_none());
    prop_assert!(ledger.departed().is_empty() && ledger.node_reservations().is_empty());
    prop_assert!(allocator.grants.nominations().is_empty() && allocator.preemptor.starved().is_empty());
    prop_assert!(ledger.queues().downward().into_iter().all(|id| ledger.account(id, 0).reserved.is_zero()));
    let fresh = world.rebuilt();
    let room = |allocator: &Allocator, name: &str| {
        let entry = allocator.ledger.nodes().get(name)?;
        let loads =
            [&entry.foreign, &entry.spark, &entry.reserved, &entry.free, &entry.size].map(Clone::clone);
        Some((entry.node.clone(), entry.usable_in, entry.is_spot, loads))
    };
    prop_assert!(world.nodes.keys().all(|name| room(allocator, name) == room(&fresh, name)));
    prop_assert_eq!(report::queue_views(allocator).len(), 6);
    Ok(())
}

proptest! {
    #![proptest_config(crate::testing::seeded(150))]

    #[test]
    fn the_ledger_is_right_in_any_order_of_events(policy in any_policy(), nodes in any_nodes(), steps in vec(any_step(), 20..150)) {
        let (mut world, mut writes) = (World::new(&policy, &nodes), VecDeque::new());
        for (index, step) in steps.iter().enumerate() {
            let (before, ran) = (report::queue_views(&world.allocator), running_in_q(&world));
            apply(&mut world, step, index, &mut writes);
            check_usage(&world)?;
            let drift = world.drift(&world.listing());
            prop_assert_eq!(drift, 0, "{:?}", world.allocator.recount());
            if matches!(step, Step::Tick) {
                check_after_pass(&world.allocator)?;
            }
            if matches!(step, Step::Tick | Step::Schedule) {
                check_maximums(&world, &before)?;
                prop_assert!(running_in_q(&world) <= ran.max(2));
            }
        }
        writes.into_iter().for_each(|action| world.perform(action));
        world.run(4);
        // An application stays in the ledger for a while after its last pod, and keeps a created queue alive.
        for _ in 0..600 {
            let is_lingering = world.allocator.ledger.apps().any(|app| app.pods.is_empty());
            world.run(is_lingering.into());
        }
        // It is rebuilt as a follower, because a new leader would also charge the pods that have no gate.
        let mut rebuilt = Allocator::new(world.allocator.policy().clone());
        rebuilt.replace_nodes(world.nodes.values().cloned().collect());
        rebuilt.rebuild(world.listing().into_iter().rev().collect(), false, world.now);
        prop_assert_eq!(figures(&mut rebuilt), figures(&mut world.allocator));
        world.jobs.clear();
        world.pods.clear();
        world.relist();
        check_empty(&mut world)?;
    }

    #[test]
    fn every_feasible_workload_finishes_and_leaks_nothing(
        policy in any_policy(), nodes in any_nodes(), jobs in vec((any_job(), 0..3_u32, 0..10), 1..16), grace in 0..4_u64,
    ) {
        let mut world = World::new(&policy, &nodes);
        world.grace = Duration::from_secs(grace);
        for (index, (spec, pause, luck)) in jobs.iter().enumerate() {
            world.add(named(spec, index));
            world.run(*pause);
            if *luck == 0 {
                world.restart();
            }
        }
        for _ in 0..100 {
            world.run(if world.jobs.is_empty() { 0 } else { 5 });
        }
        prop_assert!(world.jobs.is_empty(), "{:#?}", world.jobs.keys().map(|id| world.app(id).diagnostics).collect::<Vec<_>>());
        let drivers: Vec<_> = (0..jobs.len()).map(|index| format!("j{index}")).collect();
        prop_assert!(world.victims().iter().all(|name| !drivers.iter().any(|driver| driver == name)), "a driver was evicted");
        prop_assert_eq!(world.deleted(), Vec::<String>::new());
        check_empty(&mut world)?;
    }

    /// Each hash map has a random seed of its own, so two runs differ if an order depends on hashing.
    #[test]
    fn the_same_events_give_the_same_actions(policy in any_policy(), nodes in any_nodes(), steps in vec(any_step(), 20..150)) {
        let [one, other] = [(); 2].map(|()| {
            let (mut world, mut writes) = (World::new(&policy, &nodes), VecDeque::new());
            steps.iter().enumerate().for_each(|(index, step)| apply(&mut world, step, index, &mut writes));
            writes.into_iter().for_each(|action| world.perform(action));
            world.run(5);
            (world.log, world.pods)
        });
        prop_assert_eq!(one, other);
    }

    #[test]
    fn trying_each_gang_once_decides_as_trying_each_application_does(policy in any_policy(), nodes in any_nodes(), jobs in vec((any_job(), 0..2_u32), 10..25)) {
        let [by_gang, by_app] = [0, usize::MAX].map(|long_line| {
            let mut world = World::new(&policy, &nodes);
            world.grace = Duration::from_secs(2);
            world.allocator.grants.set_long_line(long_line);
            for (index, (spec, pause)) in jobs.iter().enumerate() {
                world.add(named(spec, index));
                world.run(*pause);
            }
            world.run(15);
            world.log
        });
        prop_assert_eq!(by_gang, by_app);
    }

    #[test]
    fn preemption_settles(policy in any_policy(), nodes in any_nodes(), jobs in vec(any_job(), 2..10), grace in 0..4_u64) {
        let mut world = World::new(&policy.replace("disabled", "enforce"), &nodes);
        world.grace = Duration::from_secs(grace);
        jobs.iter().enumerate().for_each(|(index, spec)| world.submit(named(spec, index).with(|spec| spec.work = u32::MAX)));
        world.run(60);
        let evicted = world.victims().len();
        world.run(40);
        prop_assert_eq!(world.victims().len(), evicted);
        prop_assert!(world.allocator.grants.nominations().is_empty());
        for action in &world.log {
            let Action::Preempt(Preemption { beneficiary, queue, claim, victims, .. }) = action else { continue };
            let is_granted = world.log.contains(&Action::Record(beneficiary.uid.clone()));
            prop_assert!(is_granted, "pods were evicted for {}, which was never granted", beneficiary.name);
            prop_assert!(victims.iter().all(|(_, from)| (from == queue) == claim.is_within_queue()), "{} evicted the wrong pods for {:?}", queue, claim);
        }
    }

    #[test]
    fn a_starved_queue_gets_its_guarantee_with_no_eviction_to_spare(nodes in any_nodes(), share in 10..90_u32, drivers in 1..3_usize, wanted in 1..12_u32) {
        let mut world = World::new(&format!("maxDriverShare: 100%\nqueues: [{{name: a}}, {{name: b, capacity: {share}%}}]"), &nodes);
        world.grace = Duration::from_secs(3);
        (0..drivers).for_each(|index| world.submit(job(&format!("hog{index}"), "a", 30).with(|spec| spec.job.min_executors = Some(MinExecutors::Count(1)))));
        let first_drivers = world.pods.values().filter(|pod| pod.role == Role::Driver && pod.bound.is_some()).count();
        world.submit(job("starved", "b", wanted).client());
        world.run(15 + 3 + 1);
        let due = shape("cpu=1").requests.only(|name| name == "cpu").count_in(&world.queue("root.b").guarantee).min(wanted) as usize;
        prop_assert_eq!((world.placed(["starved"]), world.victims().len()), ([due], due));
        let running = || world.pods.values().filter(|pod| pod.bound.is_some());
        prop_assert_eq!(running().filter(|pod| pod.role == Role::Driver).count(), first_drivers);
        prop_assert_eq!(running().count() as u32, nodes.iter().sum::<u32>(), "a core is idle");
    }
}
