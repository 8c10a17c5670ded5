//! The comparison with Hadoop's CapacityScheduler. It is part of the library's tests, because it
//! drives private modules. docs/yarn.md gives the method.

mod causes;
mod limits;
mod replay;
mod scenario;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use replay::{Verdict, replay};
use scenario::{RECORDED, Scenario};

/// A cause says only that Hadoop was in a state that we do not copy, so only this share of the
/// scenarios may be excused by one.
const MOST_EXCUSED: f64 = 0.06;

/// The verdict on a scenario as it was recorded, worked out once for all tests.
fn verdict(index: usize) -> &'static Verdict {
    static VERDICTS: OnceLock<Vec<OnceLock<Verdict>>> = OnceLock::new();
    let verdicts = VERDICTS.get_or_init(|| RECORDED.1.iter().map(|_| OnceLock::new()).collect());
    verdicts[index].get_or_init(|| replay(&RECORDED.1[index]))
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

/// The verdicts after a change, on the scenarios that it touches and that were exact before.
fn changed(change: fn(&mut Scenario)) -> impl Iterator<Item = Verdict> {
    RECORDED.1.iter().enumerate().filter_map(move |(index, original)| {
        let mut scenario = original.clone();
        change(&mut scenario);
        let is_same = (&scenario.scheduler, &scenario.site, scenario.cluster)
            == (&original.scheduler, &original.site, original.cluster);
        (!is_same && *verdict(index) == Verdict::Exact).then(|| replay(&scenario))
    })
}

#[test]
fn queues_and_users_hold_what_they_hold_in_hadoop() {
    let (header, scenarios) = &*RECORDED;
    let verdicts = in_parallel(scenarios.len(), verdict);
    let (mut excused, mut unexplained) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (scenario, verdict) in scenarios.iter().zip(&verdicts) {
        match verdict {
            Verdict::Differs(_, Some(cause)) => excused.entry(cause).or_default().push(scenario.seed),
            Verdict::Differs(how, None) => unexplained.push(format!("seed {}, {how}", scenario.seed)),
            _ => {}
        }
    }
    let count = |wanted: Verdict| verdicts.iter().filter(|verdict| ***verdict == wanted).count();
    let (all, exact) = (scenarios.len(), count(Verdict::Exact));
    let agreeing = exact + count(Verdict::WithinOne);
    println!(
        "\nHadoop {}: {agreeing} of {all} scenarios agree within one container, {exact} exactly",
        header.hadoop
    );
    excused
        .iter()
        .for_each(|(cause, seeds)| println!("{:5} differ by {cause:?}: seeds {seeds:?}", seeds.len()));
    assert!(
        unexplained.is_empty(),
        "{} differ with no known cause:\n{}",
        unexplained.len(),
        unexplained.join("\n")
    );
    assert!((all - agreeing) as f64 <= all as f64 * MOST_EXCUSED, "too many scenarios differ");
    assert!(agreeing >= 500, "fewer than 500 scenarios agree; run more");
}

#[test]
fn every_limit_decides_some_scenario() {
    // Counting them all takes minutes, so only `cargo xtask conformance --coverage` does.
    let enough = if std::env::var_os("SPARKYARD_COVERAGE").is_some() { usize::MAX } else { 1 };
    let bites = |index: usize| {
        changed(limits::LIMITS[index].1).filter(|verdict| *verdict != Verdict::Exact).take(enough).count()
    };
    let counts = in_parallel(limits::LIMITS.len(), bites);
    if enough > 1 {
        println!("\nScenarios that agree exactly, and no longer do without the limit:");
    }
    for ((name, _), count) in limits::LIMITS.iter().zip(counts) {
        if enough > 1 {
            println!("{count:5} {name}");
        }
        assert!(count > 0, "no scenario is decided by {name}");
    }
}

#[test]
fn a_broken_user_limit_or_queue_order_is_found() {
    for change in [limits::lift_user_limit, limits::break_queue_order] {
        let unexplained = changed(change).filter(|verdict| matches!(verdict, Verdict::Differs(_, None)));
        assert_eq!(unexplained.take(3).count(), 3);
    }
}
