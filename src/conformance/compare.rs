//! Compares what the two schedulers did in one scenario.

use std::collections::BTreeMap;

use super::replay::{GPU, Replay};
use super::scenario::{App, Scenario, Seen, Step};
use crate::resources::{MIB, float};

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Every application has as many containers as in Hadoop, after every step. What preemption then
    /// leaves to each queue is the same to within one container.
    Exact,
    /// With the first step that was not exact.
    WithinOne(String),
    Differs(String),
}

impl Verdict {
    pub fn agrees(&self) -> bool {
        !matches!(self, Self::Differs(_))
    }
}

/// An application that has not ended.
struct Live<'a> {
    app: &'a App,
    place: &'a str,
    /// Its containers here, and in Hadoop.
    counts: [u32; 2],
}

/// In containers, GiB, cores and GPUs: what is held here and in Hadoop, and the most for one container.
type Sums = [[u32; 3]; 4];
const UNITS: [&str; 4] = ["containers", "GiB", "cores", "GPUs"];

pub fn compare(scenario: &Scenario, ours: &Replay, theirs: &[Seen]) -> Verdict {
    let (mut live, mut verdict) = (BTreeMap::new(), Verdict::Exact);
    assert_eq!(ours.seen.len(), theirs.len());
    for (index, both) in ours.seen.iter().zip(theirs).enumerate() {
        match (scenario.steps.get(index), &both.0.place, &both.1.place) {
            (_, here, there) if here != there => {
                return Verdict::Differs(format!("step {index}: placed in {here:?}, in Hadoop in {there:?}"));
            }
            (Some(Step::Submit(app)), Some(place), _) => {
                _ = live.insert(index, Live { app, place, counts: [0; 2] })
            }
            (Some(Step::Finish(number)), ..) => _ = live.remove(number),
            _ => {}
        }
        for (side, seen) in [both.0, both.1].into_iter().enumerate() {
            seen.counts.iter().for_each(|(app, count)| live.get_mut(app).unwrap().counts[side] = *count);
        }
        let Some((number, Live { counts: [here, there], .. })) =
            live.iter().find(|(_, app)| app.counts[0] != app.counts[1])
        else {
            continue;
        };
        let is_preemption = index == scenario.steps.len();
        let holders = holders(&live);
        if let Some(how) = if is_preemption { shortfall(&holders, ours) } else { difference(&holders) } {
            let first = if let Verdict::WithinOne(first) = verdict { first + "; " } else { String::new() };
            return Verdict::Differs(format!("{first}step {index}: {how}"));
        }
        if verdict == Verdict::Exact && !is_preemption {
            verdict = Verdict::WithinOne(format!("step {index}: job {number} has {here}, in Hadoop {there}"));
        }
    }
    verdict
}

/// The sums of each queue, and of each user in a leaf, in each partition.
fn holders(live: &BTreeMap<usize, Live<'_>>) -> BTreeMap<String, Sums> {
    let mut holders: BTreeMap<String, Sums> = BTreeMap::new();
    for Live { app, place, counts } in live.values() {
        let label = place.find('@').map_or("", |start| &place[start..]);
        let parents = place.match_indices('.').map(|(end, _)| format!("{}{label}", &place[..end]));
        for holder in parents.chain([(*place).to_owned(), format!("{} in {place}", app.user)]) {
            let sizes = std::iter::once((1, 1)).chain(app.driver.into_iter().zip(app.executor));
            for (sums, (driver, executor)) in holders.entry(holder).or_default().iter_mut().zip(sizes) {
                let [here, there] = counts
                    .map(|count| count.checked_sub(1).map_or(0, |executors| driver + executors * executor));
                *sums = [sums[0] + here, sums[1] + there, sums[2].max(driver).max(executor)];
            }
        }
    }
    holders
}

/// The first holder that is off by more than one container: in their number, or in any resource by
/// more than its largest container has.
fn difference(holders: &BTreeMap<String, Sums>) -> Option<String> {
    holders.iter().find_map(|(holder, sums)| {
        let ([here, there, _], unit) =
            sums.iter().zip(UNITS).find(|([here, there, one], _)| here.abs_diff(*there) > *one)?;
        Some(format!("{holder} holds {here} {unit}, in Hadoop {there}"))
    })
}

/// The two choose other victims, so after preemption only this is compared: how many more of the
/// scenario's largest containers would fit into what each leaf may win back.
fn shortfall(holders: &BTreeMap<String, Sums>, ours: &Replay) -> Option<String> {
    ours.dues.iter().find_map(|(queue, due)| {
        let sums = holders.get(queue)?;
        let due = [float(due.memory()) / float(MIB * 1024), float(due.cpu()) / 1000.0, float(due.get(GPU))];
        let [here, there] = [0, 1].map(|side| {
            let each = due.iter().zip(&sums[1..]).zip(&holders["root"][1..]);
            let counted = each.filter(|((due, [.., largest]), _)| **due > 0.0 && *largest > 0);
            let fitting = counted
                .map(|((due, held), [.., largest])| (due - f64::from(held[side])) / f64::from(*largest));
            fitting.reduce(f64::min).unwrap_or(0.0).max(0.0)
        });
        ((here - there).abs() > 1.0 + 1e-9)
            .then(|| format!("{queue} is {here:.1} containers short of its due, in Hadoop {there:.1}"))
    })
}
