//! Counts that the API server and kube-scheduler keep themselves.

use anyhow::{Context, Result};
use xtask::api::Api;
use xtask::cluster::Cluster;

fn scrape(server: &Api) -> Result<String> {
    Ok(server.get("/metrics")?.as_str().context("the metrics are not text")?.to_owned())
}

/// The sum of a counter's series whose labels pass the test.
fn sum(text: &str, name: &str, test: impl Fn(&str) -> bool) -> f64 {
    let series =
        text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{')?.rsplit_once("} "));
    let values = series.filter(|(labels, _)| test(labels)).filter_map(|(_, value)| value.parse::<f64>().ok());
    values.fold(0.0, |sum, value| sum + value)
}

/// How often the second scheduler has tried to place a pod, with whatever result.
pub fn attempts(cluster: &Cluster) -> Result<f64> {
    Ok(sum(&scrape(&cluster.second_scheduler()?)?, "scheduler_schedule_attempts_total", |_| true))
}

/// Requests of the kinds that only Sparkyard sends while a measure runs: the load only creates
/// and deletes pods, no kubelet runs, and kube-scheduler's Events are of another API group.
#[derive(Clone, Copy)]
pub struct Writes {
    pub pods: f64,
    /// Includes kube-scheduler's, for a pod that it cannot place.
    pub statuses: f64,
    pub events: f64,
    pub config_maps: f64,
}

impl Writes {
    pub fn read(cluster: &Cluster) -> Result<Self> {
        let text = scrape(&cluster.api)?;
        let count = |resource: &str, subresource: &str, verbs: &[&str]| {
            sum(&text, "apiserver_request_total", |labels| {
                let has = |key: &str, value: &str| labels.contains(&format!(",{key}=\"{value}\""));
                has("group", "")
                    && has("resource", resource)
                    && has("subresource", subresource)
                    && verbs.iter().any(|verb| has("verb", verb))
            })
        };
        // A change in the metric's form must not read as "no writes".
        anyhow::ensure!(count("pods", "", &["POST"]) > 0.0, "the API server's metrics show no created pod");
        let (changes, all) = (["PATCH", "PUT", "APPLY"], ["PATCH", "PUT", "APPLY", "POST"]);
        Ok(Self {
            pods: count("pods", "", &changes),
            statuses: count("pods", "status", &changes),
            events: count("events", "", &all),
            config_maps: count("configmaps", "", &all),
        })
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            pods: self.pods - earlier.pods,
            statuses: self.statuses - earlier.statuses,
            events: self.events - earlier.events,
            config_maps: self.config_maps - earlier.config_maps,
        }
    }
}
