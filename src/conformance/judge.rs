//! Judges each scenario of a recording, and sums up.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::causes::{Cause, explain};
use super::compare::{Verdict, compare};
use super::hadoop::Recording;
use super::replay::replay;
use super::scenario::{Kind, Scenario, Seen};

#[derive(Debug, PartialEq)]
enum Outcome {
    Exact,
    WithinOne,
    Explained(Vec<Cause>),
    Unexplained(String),
}

/// Plays `scenario` here, and compares that with what Hadoop does in the recorded one of its seed.
fn judge(recording: &Recording, scenario: &Scenario, explains: bool) -> Outcome {
    let ours = replay(scenario, &recording.groups, false);
    let bounds = LazyLock::new(|| serde_json::json!(replay(scenario, &recording.groups, true).bounds));
    let is_alone = recording.scenarios.len() == 1;
    if is_alone {
        println!("\n{}\nSparkyard: {}", scenario.policy(), story(&ours.seen));
    }
    let verdict = |without: &[Cause]| match recording.answer(scenario, without, || bounds.clone()) {
        Some(theirs) => {
            if is_alone {
                println!("Hadoop without {without:?}: {}", story(&theirs));
            }
            compare(scenario, &ours, &theirs)
        }
        None => {
            Verdict::Differs("that is not recorded; `cargo xtask conformance --record` asks Hadoop".into())
        }
    };
    match verdict(&[]) {
        Verdict::Exact => Outcome::Exact,
        Verdict::WithinOne(_) => Outcome::WithinOne,
        Verdict::Differs(how) if !explains => Outcome::Unexplained(how),
        Verdict::Differs(how) => explain(scenario, verdict).map_or_else(
            |remains| Outcome::Unexplained(format!("{how}\n    without the named differences: {remains}")),
            Outcome::Explained,
        ),
    }
}

/// The new counts of containers, step by step.
fn story(seen: &[Seen]) -> String {
    let steps = seen.iter().enumerate().filter(|(_, seen)| !seen.counts.is_empty());
    steps.map(|(index, seen)| format!("{index}: {:?}", seen.counts)).collect::<Vec<_>>().join(" ")
}

fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (threads, work) = (std::thread::available_parallelism().map_or(1, usize::from), &work);
    let size = count.div_ceil(threads);
    std::thread::scope(|scope| {
        let start = |first: usize| {
            scope.spawn(move || (first..count.min(first + size)).map(work).collect::<Vec<_>>())
        };
        let running: Vec<_> = (0..count).step_by(size).map(start).collect();
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Prints the outcomes for each kind of scenario, and fails if one differs with no known cause.
pub fn judge_all(recording: &Recording) {
    let scenarios = &recording.scenarios;
    let outcomes = in_parallel(scenarios.len(), |index| judge(recording, &scenarios[index], true));
    let (mut kinds, mut unexplained) = (BTreeMap::<Kind, Vec<_>>::new(), Vec::new());
    for (scenario, outcome) in scenarios.iter().zip(&outcomes) {
        kinds.entry(scenario.kind()).or_default().push((scenario.seed, outcome));
        if let Outcome::Unexplained(how) = outcome {
            unexplained.push(format!("seed {}, {how}", scenario.seed));
        }
    }
    for (kind, outcomes) in kinds {
        let count = |wanted: Outcome| outcomes.iter().filter(|(_, outcome)| **outcome == wanted).count();
        let (all, exact) = (outcomes.len(), count(Outcome::Exact));
        let agreeing = exact + count(Outcome::WithinOne);
        println!("\n{kind:?}: {agreeing} of {all} scenarios agree within one container, {exact} exactly");
        let mut by_cause = BTreeMap::<_, (Vec<_>, usize)>::new();
        for (seed, outcome) in outcomes {
            let Outcome::Explained(causes) = outcome else { continue };
            for cause in causes {
                let (alone, with_others) = by_cause.entry(cause).or_default();
                if causes.len() == 1 { alone.push(seed) } else { *with_others += 1 }
            }
        }
        for (cause, (alone, with_others)) in by_cause {
            let (count, first) = (alone.len(), &alone[..alone.len().min(5)]);
            println!(
                "{count:5} differ by {cause:?} alone, and {with_others} by it and others; seeds {first:?}"
            );
        }
    }
    assert!(
        unexplained.is_empty(),
        "{} differ with no known cause:\n{}",
        unexplained.len(),
        unexplained.join("\n")
    );
}

/// Changes a scenario on Sparkyard's side only.
pub type Change = fn(&mut Scenario);

/// The outcomes after a change, in the scenarios that are exact only without it.
fn changed(recording: &Recording, change: Change, explains: bool) -> impl Iterator<Item = Outcome> {
    recording.scenarios.iter().filter_map(move |original| {
        let mut scenario = original.clone();
        change(&mut scenario);
        let outcome = (scenario != *original).then(|| judge(recording, &scenario, explains))?;
        (outcome != Outcome::Exact && judge(recording, original, false) == Outcome::Exact).then_some(outcome)
    })
}

/// Takes each limit out in turn. If that changes an outcome, the scenarios test that limit.
pub fn assert_each_decides(recording: &Recording, limits: &[(&str, Change)]) {
    // Counting them all takes minutes, so only `cargo xtask conformance --coverage` does.
    let enough = if std::env::var_os("SPARKYARD_COVERAGE").is_some() { usize::MAX } else { 1 };
    let counts =
        in_parallel(limits.len(), |index| changed(recording, limits[index].1, false).take(enough).count());
    if enough > 1 {
        println!("\nScenarios that agree exactly, and no longer do without the limit:");
    }
    for ((name, _), count) in limits.iter().zip(counts) {
        if enough > 1 {
            println!("{count:5} {name}");
        }
        assert!(count > 0, "no scenario is decided by {name}");
    }
}

/// Requires that no named difference explains a fault away, in the first three scenarios that it changes.
pub fn assert_found(recording: &Recording, fault: Change) {
    let differing = changed(recording, fault, true).filter(|outcome| *outcome != Outcome::WithinOne);
    let outcomes: Vec<_> = differing.take(3).collect();
    let is_found =
        |outcome: &Outcome| matches!(outcome, Outcome::Unexplained(how) if !how.contains("not recorded"));
    assert!(outcomes.len() == 3 && outcomes.iter().all(is_found), "{outcomes:?}");
}
