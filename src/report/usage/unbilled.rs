//! Finds the part of a reading that has not been billed, whichever replica billed the rest.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::figures::Amounts;
use super::reading::{End, Line, Reading, Stretch};
use super::rows::Key;
use crate::allocator::{Name, Time};
use crate::resources::Resources;

/// A run is remembered this long after its last pod. A client-mode one may get more pods.
const RUN_KEPT: Duration = Duration::from_mins(1);
/// A pod whose end nobody saw is charged for half of the time in doubt. No guess is longer than this.
const LONGEST_GUESS: Duration = Duration::from_hours(1);
/// The same for an executor that had outlived its driver already.
const GRACE_PERIOD: Duration = Duration::from_secs(30);
/// Two replicas can differ by this much on when a pod ended.
const ENDS_DIFFER_BY: Duration = Duration::from_secs(1);

/// What is stored of a run that has been billed lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    /// The requests of the pods that it had at the last reading. A `Vec` would have room for four keys,
    /// where nearly every run has one.
    pub pods: Box<[(Key, Resources)]>,
    /// How many those were.
    pub pod_count: Option<usize>,
    /// The sum of their fingerprints. A list of them would not fit into the journal of a large cluster.
    pub pod_sum: Option<u16>,
    pub is_counted: bool,
    pub last_billed: Time,
    /// No pod that was bound after this has been billed.
    pub last_bound: Option<Time>,
}

pub type Runs = BTreeMap<Name, Run>;

#[derive(Debug)]
pub struct Charge {
    pub key: Key,
    /// What its pods come to in one second.
    pub rate: Amounts,
    pub from: Time,
    pub to: Time,
    pub is_estimate: bool,
    pub is_observed: bool,
}

#[derive(Debug, Default)]
pub struct Unbilled {
    pub charges: Vec<Charge>,
    /// The runs that count from now on, each with the time at which it does.
    pub started: Vec<(Key, Time)>,
    /// What to store for the next reading.
    pub runs: Runs,
}

/// A reading, beside what was stored at the time up to which the bill goes.
struct Comparison<'a> {
    reading: &'a Reading,
    since: Time,
    /// `None` if they were lost.
    stored: Option<&'a Runs>,
    /// The highest number in the last billed reading, if that was this replica's.
    own_last: Option<u64>,
    /// By run, the last stretch of its driver.
    drivers: BTreeMap<&'a Name, &'a Stretch>,
}

pub fn find(reading: &Reading, since: Time, stored: Option<&Runs>) -> Unbilled {
    // A driver that was moved has several stretches, of which only the last says when it ended.
    let mut drivers: Vec<_> = reading.stretches.iter().filter(|stretch| stretch.line.is_driver).collect();
    drivers.sort_by_key(|stretch| stretch.from);
    let drivers = drivers.into_iter().map(|stretch| (&stretch.line.run, &**stretch)).collect();
    let own_last = reading.earlier.iter().find(|(at, _)| *at == since).map(|(_, number)| *number);
    let comparison = Comparison { reading, since, stored, own_last, drivers };
    let mut charges = comparison.charges();
    if own_last.is_none() {
        charges.extend(comparison.estimates());
    }
    Unbilled { charges, ..comparison.runs() }
}

impl Comparison<'_> {
    fn run(&self, line: &Line) -> Option<&Run> {
        self.stored?.get(&line.run)
    }

    /// False if the stored runs were lost, since nothing is known then.
    fn lacks_run(&self, line: &Line) -> bool {
        self.stored.is_some_and(|runs| !runs.contains_key(&line.run))
    }

    /// Whether none of the stretch has been billed.
    fn is_new(&self, stretch: &Stretch) -> bool {
        let would_be_stored = stretch.end == End::NotYet || stretch.from + RUN_KEPT > self.since;
        stretch.from > self.since
            || self.run(&stretch.line).and_then(|run| run.last_bound).is_some_and(|last| stretch.bound > last)
            || stretch.number > self.own_last.unwrap_or(self.reading.perhaps_billed)
            || would_be_stored && self.lacks_run(&stretch.line)
    }

    /// The part of the stretch that has yet to be billed.
    fn span(&self, stretch: &Stretch) -> Option<(Time, Time)> {
        let is_new = self.is_new(stretch);
        // An observed pod is seen at once, so one that is older was in a namespace that was switched off.
        let from =
            if is_new && !stretch.line.is_observed { stretch.from } else { stretch.from.max(self.since) };
        let to = match stretch.end {
            End::NotYet => self.reading.at,
            _ if !is_new && self.lacks_run(&stretch.line) => return None,
            End::At(end) => end,
            // Another leader may have seen it go. If not, it is among the lost pods.
            End::Before(_) if !is_new && self.own_last.is_none() => return None,
            End::Before(latest) => self.guess_end(&stretch.line.run, from, latest),
        };
        (from < to || is_new).then_some((from, to.max(from)))
    }

    /// Executors mostly go when their driver ends.
    fn guess_end(&self, run: &Name, earliest: Time, latest: Time) -> Time {
        let half = latest.since(earliest) / 2;
        match self.drivers.get(run).map(|driver| driver.end) {
            Some(End::At(end)) if end > earliest => latest.min(end),
            Some(End::At(_)) => earliest + half.min(GRACE_PERIOD),
            _ => earliest + half.min(LONGEST_GUESS),
        }
    }

    /// The key of the line's run at the last reading.
    fn stored_key(&self, line: &Line) -> Option<&Key> {
        let mut keys = self.run(line).into_iter().flat_map(|run| &run.pods).map(|(key, _)| key);
        keys.find(|key| line.is_observed || key.user == line.key.user)
    }

    /// Fills in what a replica that came late cannot know: the tags, which are on the driver, and who
    /// submitted an observed job.
    fn key(&self, line: &Line) -> Key {
        let (mut key, stored) = (line.key.clone(), self.stored_key(line));
        let of_driver = self.drivers.get(&line.run).map(|driver| &driver.line.key);
        if let Some(known) = of_driver.or(stored).filter(|_| key.tags.is_empty()) {
            key.tags = known.tags.clone();
        }
        if let Some(stored) = stored.filter(|_| line.is_observed) {
            (key.queue, key.user) = (stored.queue.clone(), stored.user.clone());
        }
        key
    }

    /// Divides a pod's time among the queues that its job was in.
    fn by_queue(&self, line: &Line, size: &Resources, (mut from, to): (Time, Time)) -> Vec<Charge> {
        let (key, is_observed) = (self.key(line), line.is_observed);
        let stays = line.left.iter().map(|left| (&left.queue, left.at)).chain([(&key.queue, to)]);
        let charges = stays.map(|(queue, until)| {
            let (key, to) = (Key { queue: queue.clone(), ..key.clone() }, until.clamp(from, to));
            let from = std::mem::replace(&mut from, to);
            Charge { key, rate: Amounts::per_second(size), from, to, is_estimate: false, is_observed }
        });
        charges.filter(|charge| charge.from < charge.to).collect()
    }

    fn charges(&self) -> Vec<Charge> {
        let mut alike = HashMap::<_, u64>::default();
        for stretch in &self.reading.stretches {
            if let Some(span) = self.span(stretch) {
                *alike.entry((&*stretch.line, span, matches!(stretch.end, End::Before(_)))).or_default() += 1;
            }
        }
        let charges = alike.into_iter().flat_map(|((line, span, is_estimate), count)| {
            let charges = self.by_queue(line, &line.size.times(count), span);
            charges.into_iter().map(move |charge| Charge { is_estimate, ..charge })
        });
        charges.collect()
    }

    /// Charges for what shows only as a difference between another leader's pods and this replica's.
    fn estimates(&self) -> Vec<Charge> {
        let mut older = BTreeMap::<&Name, Vec<&Stretch>>::new();
        for stretch in &self.reading.stretches {
            if !self.is_new(stretch) && self.span(stretch).is_some() {
                older.entry(&stretch.line.run).or_default().push(stretch);
            }
        }
        let mut charges = Vec::new();
        for (name, run) in self.stored.into_iter().flatten() {
            let older = older.remove(name).unwrap_or_default();
            let mut found = Resources::default();
            older.iter().for_each(|stretch| found += &stretch.line.size);
            for Stretch { line, from, .. } in self.missed_pods(run, older) {
                found -= &line.size;
                let from = self.since - self.since.since(*from).min(LONGEST_GUESS);
                charges.extend(self.by_queue(line, &line.size, (from, self.since)));
            }
            charges.extend(self.lost_pods(name, run, found));
        }
        charges.into_iter().map(|charge| Charge { is_estimate: true, ..charge }).collect()
    }

    /// The pods that another leader had missed although it had later ones, as happens with an adopted
    /// executor. Only their number is known, so they are taken to be the youngest.
    fn missed_pods<'s>(&self, run: &Run, mut older: Vec<&'s Stretch>) -> Vec<&'s Stretch> {
        let Some(count) = run.pod_count else { return Vec::new() };
        let may_have_ended = |end| matches!(end, End::At(end) if end <= self.since + ENDS_DIFFER_BY);
        older.retain(|stretch| !stretch.line.is_observed && !may_have_ended(stretch.end));
        let sum = older.iter().fold(0_u16, |sum, stretch| sum.wrapping_add(stretch.fingerprint));
        let is_one_swapped = older.len() == count && run.pod_sum.is_some_and(|stored| stored != sum);
        older.sort_by_key(|stretch| stretch.from);
        older.into_iter().skip(count.saturating_sub(is_one_swapped.into())).collect()
    }

    /// Charges for the pods that another leader had beyond those that were `found` here.
    fn lost_pods(&self, name: &Name, run: &Run, mut found: Resources) -> Vec<Charge> {
        let (from, to) = (self.since, self.guess_end(name, self.since, self.reading.at));
        let charges = run.pods.iter().map(|(key, had)| {
            let rate = Amounts::per_second(&(had - &found).at_least_zero());
            found = (&found - had).at_least_zero();
            Charge { key: key.clone(), rate, from, to, is_estimate: true, is_observed: false }
        });
        charges.filter(|charge| from < to && !charge.rate.is_zero()).collect()
    }

    fn runs(&self) -> Unbilled {
        let (at, mut started) = (self.reading.at, Vec::new());
        let stored = self.stored.into_iter().flatten();
        let without_pods =
            |run: &Run| Run { pods: Box::default(), pod_count: Some(0), pod_sum: None, ..*run };
        let mut runs: Runs = stored.map(|(name, run)| (name.clone(), without_pods(run))).collect();
        for stretch in &self.reading.stretches {
            let (Some((from, _)), line) = (self.span(stretch), &*stretch.line) else { continue };
            let is_counted = !self.is_new(stretch) || self.stored.is_none() && !line.is_driver;
            let last_bound = self.stored.is_none().then_some(self.since);
            let run =
                runs.entry(line.run.clone()).or_insert(Run { is_counted, last_bound, ..Run::default() });
            (run.last_billed, run.last_bound) = (at, run.last_bound.max(Some(stretch.bound)));
            if stretch.has_started && !std::mem::replace(&mut run.is_counted, true) {
                let mut key = self.key(line);
                if let Some(left) = line.left.iter().find(|left| left.at > from) {
                    key.queue = left.queue.clone();
                }
                started.push((key, from.clamp(self.since, at)));
            }
            if stretch.end == End::NotYet {
                let key = self.key(line);
                *run.pod_count.get_or_insert(0) += 1;
                run.pod_sum = Some(run.pod_sum.unwrap_or(0).wrapping_add(stretch.fingerprint));
                match run.pods.iter_mut().find(|(known, _)| *known == key) {
                    Some((_, size)) => *size += &line.size,
                    None => run.pods = run.pods.iter().cloned().chain([(key, line.size.clone())]).collect(),
                }
            }
        }
        runs.retain(|_, run| run.last_billed + RUN_KEPT > at);
        Unbilled { charges: Vec::new(), started, runs }
    }
}
