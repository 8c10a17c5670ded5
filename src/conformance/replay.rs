//! Plays one scenario through the importer, placement, admission and the allocator.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::causes::{Cause, Live, says};
use super::scenario::{App, RECORDED, Scenario, Size, Step};
use crate::allocator::tests::world::{World, job, node, shape, uid};
use crate::allocator::{Action, Barrier};
use crate::policy::{Policy, Submission};

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Every application has as many containers as in Hadoop, after every step.
    Exact,
    WithinOne,
    /// With the cause of the first step that was not exact, where the evidence shows one.
    Differs(String, Option<Cause>),
}

fn amounts([memory, cores, gpus]: Size) -> String {
    format!("memory={memory}Gi cpu={cores} nvidia.com/gpu={gpus}")
}

pub fn replay(scenario: &Scenario) -> Verdict {
    let policy = Arc::new(Policy::parse(&scenario.policy()).unwrap());
    let mut world = World::of(policy, vec![node("node", &amounts(scenario.cluster))]);
    let (mut live, mut ended_while_held, mut first_cause) =
        (BTreeMap::<_, Live<'_>>::new(), Vec::new(), None);
    assert_eq!(scenario.steps.len(), scenario.seen.len());
    for (index, (step, seen)) in scenario.steps.iter().zip(&scenario.seen).enumerate() {
        match step {
            Step::Finish(number) => {
                let Some(ended) = live.remove(number) else { continue };
                if ended.here == 0 && says(&world, *number, "maxRunningApps") {
                    ended_while_held.push(ended);
                }
                world.end(&format!("app{number}"));
            }
            Step::Submit(app) => match (submit(&mut world, index, app), &seen.queue) {
                (Ok(queue), Some(theirs)) if queue == *theirs => {
                    live.insert(index, Live { app, queue, in_hadoop: 0, here: 0 });
                }
                (Err(_), None) => continue,
                (ours, theirs) => {
                    let is_held = |(number, other): (&usize, &Live<'_>)| {
                        other.app.user == app.user
                            && Some(&other.queue) == theirs.as_ref()
                            && says(&world, *number, "maxRunningApps")
                    };
                    let counts_held = ours.as_ref().is_err_and(|refusal| refusal.contains("maxAppsPerUser"))
                        && live.iter().any(is_held);
                    let how = format!("step {index}: {ours:?}, in Hadoop {theirs:?}");
                    return Verdict::Differs(how, counts_held.then_some(Cause::HeldAppsOfUser));
                }
            },
        }
        settle(&mut world, &mut live);
        for (app, count) in &seen.counts {
            live.get_mut(app).unwrap().in_hadoop = *count;
        }
        if live.values().any(|app| app.here != app.in_hadoop) {
            let cause = *first_cause
                .get_or_insert_with(|| Cause::find(scenario, index, &world, &live, &ended_while_held));
            if let Some(difference) = difference(&live) {
                return Verdict::Differs(format!("step {index}: {difference}"), cause);
            }
        }
    }
    if first_cause.is_some() { Verdict::WithinOne } else { Verdict::Exact }
}

/// With one node there is nothing for kube-scheduler to choose, so a granted pod runs at once.
fn settle(world: &mut World, live: &mut BTreeMap<usize, Live<'_>>) {
    loop {
        let now = world.now;
        for action in world.allocator.tick(now) {
            let Action::Record(uid) = action else { continue };
            let grant = world.allocator.grant_of(&uid).unwrap().1.cloned();
            assert!(grant.is_some(), "{uid:?} lost its grant");
            world.edit(&uid, |pod| {
                (pod.barrier, pod.grant) = (Barrier::Filter, grant);
                (pod.bound, pod.started) = (Some(("node".into(), now)), Some(now));
                live.get_mut(&pod.job.id["app".len()..].parse().unwrap()).unwrap().here += 1;
            });
        }
        if !world.drive() {
            return;
        }
        // They have asked for all that they ever will, and `drive` is slow to find that out.
        world.jobs.retain(|name, _| world.pods[&uid(name)].started.is_none());
    }
}

/// Places and admits a job, as the webhook does.
fn submit(world: &mut World, index: usize, app: &App) -> Result<String, String> {
    let (ledger, groups) = (&world.allocator, &RECORDED.0.groups[&app.user]);
    let submission = Submission {
        requested: app.queue.as_deref(),
        user: &app.user,
        groups,
        namespace: "spark",
        app: &app.name,
    };
    let queue = ledger
        .policy()
        .place(&submission, &|path| ledger.has_queue(path))
        .map_err(|refusal| refusal.to_string())?;
    ledger.check_new_app(&queue, &app.user, groups).map_err(|refusal| refusal.to_string())?;
    let spec =
        job(&format!("app{index}"), &queue, app.executors).user(&app.user).each(&amounts(app.executor));
    world.add(
        spec.with(|spec| {
            (spec.driver, spec.job.priority) = (Some(shape(&amounts(app.driver))), app.priority)
        }),
    );
    Ok(queue)
}

/// The first queue, or user in a leaf, that is off by more than one container: in their number, or
/// in any resource by more than its largest container has.
fn difference(live: &BTreeMap<usize, Live<'_>>) -> Option<String> {
    // Containers and each resource: what Hadoop has given, what we have, and the most for one.
    let mut holders: BTreeMap<String, [[u32; 3]; 4]> = BTreeMap::new();
    for Live { app, queue, in_hadoop, here } in live.values() {
        let parents = queue.match_indices('.').map(|(end, _)| queue[..end].to_owned());
        for holder in parents.chain([queue.clone(), format!("{} in {queue}", app.user)]) {
            let sizes = std::iter::once((1, 1)).chain(app.driver.into_iter().zip(app.executor));
            for (sums, (driver, executor)) in holders.entry(holder).or_default().iter_mut().zip(sizes) {
                let held =
                    |count: u32| count.checked_sub(1).map_or(0, |executors| driver + executors * executor);
                *sums =
                    [sums[0] + held(*in_hadoop), sums[1] + held(*here), sums[2].max(driver).max(executor)];
            }
        }
    }
    holders.iter().find_map(|(holder, sums)| {
        let mut named = sums.iter().zip(["containers", "GiB", "cores", "GPUs"]);
        let ([theirs, ours, _], unit) =
            named.find(|([theirs, ours, one], _)| theirs.abs_diff(*ours) > *one)?;
        Some(format!("{holder} holds {ours} {unit}, in Hadoop {theirs}"))
    })
}
