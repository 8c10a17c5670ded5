//! The leader's samples of each queue's recent use, for the dashboard's charts. Kept in memory only.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde_json::{Value, json};

use super::snapshot::Report;
use crate::allocator::{Name, Time};

pub const STEP: Duration = Duration::from_secs(5);
const SAMPLES: usize = 360;
/// The most series, of which each queue has one for each partition and resource, at 3 KB each. Those
/// nearest to root are taken first.
const MAX_SERIES: usize = 3000;
const CHILDREN_SHOWN: usize = 6;

#[derive(Default)]
pub struct Trends {
    at: Time,
    /// By partition, queue and resource: what was used or held, and what waited. All end at `at`.
    series: BTreeMap<(String, Name, String), VecDeque<[f32; 2]>>,
}

impl Trends {
    pub fn add(&mut self, report: &Report) {
        self.at = report.at;
        self.series.values_mut().for_each(|samples| {
            samples.drain(..samples.len().saturating_sub(SAMPLES - 1));
            samples.push_back([0.0; 2]);
        });
        let mut views: Vec<_> = report.queues.iter().map(|queue| &queue.view).collect();
        views.sort_by_cached_key(|view| view.path.matches('.').count());
        for view in views {
            for (resource, _) in view.maximum.iter() {
                let sample = [view.used.get(resource) + view.held.get(resource), view.waiting.get(resource)];
                let key = || (view.partition.clone(), view.path.clone(), resource.to_owned());
                if sample != [0; 2] && (self.series.len() < MAX_SERIES || self.series.contains_key(&key())) {
                    let samples = self.series.entry(key()).or_default();
                    samples.pop_back();
                    samples.push_back(sample.map(|amount| amount as f32));
                }
            }
        }
        self.series.retain(|_, samples| samples.iter().any(|sample| *sample != [0.0; 2]));
    }

    /// The series of a queue, and for each resource those of its busiest children.
    pub fn of(&self, path: &str, partition: &str) -> Value {
        let is_child = |queue: &str| queue.rsplit_once('.').is_some_and(|(parent, _)| parent == path);
        let mut by_resource = BTreeMap::<_, Vec<_>>::new();
        for ((of_partition, queue, resource), samples) in &self.series {
            if of_partition == partition && (**queue == *path || is_child(queue)) {
                let area: f32 = samples.iter().map(|[used, _]| used).sum();
                by_resource.entry(resource).or_default().push((area, queue, samples));
            }
        }
        let mut series = Vec::new();
        for (resource, mut found) in by_resource {
            found.sort_by(|a, b| b.0.total_cmp(&a.0));
            series.extend(found.iter().take(1 + CHILDREN_SHOWN).map(|(_, queue, samples)| {
                let column =
                    |index: usize| samples.iter().map(|sample| sample[index] as u64).collect::<Vec<_>>();
                json!({"queue": queue, "resource": resource, "used": column(0), "waiting": column(1)})
            }));
        }
        json!({"end": self.at, "stepSeconds": STEP.as_secs(), "series": series})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(used: u64) -> Report {
        let queue = |path: &str| {
            let (some, none) = (json!({"cpu": used}), json!({}));
            let view = json!({"path": path, "partition": "default", "leaf": true, "origin": "configured", "stopped": false,
                "guarantee": none, "maximum": {"cpu": 9}, "used": some, "held": none, "waiting": none, "waitingPods": 0,
                "borrowed": none, "users": []});
            serde_json::from_value(view).unwrap()
        };
        Report { queues: ["root", "root.a", "root.a.b"].map(queue).into(), ..Report::default() }
    }

    #[test]
    fn a_series_is_bounded_and_goes_once_it_is_all_zero() {
        let mut trends = Trends::default();
        [0, 3, 0, 2].into_iter().for_each(|used| trends.add(&report(used)));
        let series = trends.of("root", "default")["series"].take();
        assert_eq!((series.as_array().unwrap().len(), &series[1]["used"]), (2, &json!([3, 0, 2])));
        (1..SAMPLES).for_each(|_| trends.add(&report(0)));
        assert_eq!(trends.series.values().map(VecDeque::len).collect::<Vec<_>>(), [SAMPLES; 3]);
        trends.add(&report(0));
        assert!(trends.series.is_empty());
    }
}
