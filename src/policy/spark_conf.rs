//! `sparkConf`: the Spark settings that a queue supplies to the jobs that lack them.

use std::collections::BTreeMap;

use super::format::At;
use super::inherited::Inherited;
use super::problem::Findings;
use super::text::quoted;
use super::values::Text;

/// They travel in an annotation and on a command line.
const MAX_BYTES: usize = 16 << 10;
/// These choose the cluster or the queue, so they are settled before a queue can be asked.
const SETTLED_EARLIER: [&str; 5] = [
    "spark.master",
    "spark.remote",
    "spark.submit.deployMode",
    "spark.kubernetes.context",
    "spark.kubernetes.namespace",
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SparkDefaults(Inherited<String>);

fn fault_of(key: &str) -> Option<&'static str> {
    match key {
        _ if !key.starts_with("spark.") || key.contains(|c: char| c == '=' || !c.is_ascii_graphic()) => {
            Some("is no Spark setting; write a whole key, such as spark.eventLog.dir")
        }
        _ if SETTLED_EARLIER.contains(&key) || key.ends_with(".label.sparkyard.io/queue") => {
            Some("is needed to find the queue, so the queue cannot supply it; put it in spark-defaults.conf")
        }
        _ if key.starts_with("spark.yarn.") => Some("is YARN's; write the setting for Kubernetes"),
        _ if key.starts_with("spark.kubernetes.") && key.ends_with(".container.image") => {
            Some("names an image; use the key images")
        }
        _ => None,
    }
}

impl SparkDefaults {
    pub fn to_map(&self) -> BTreeMap<String, String> {
        self.0.to_map()
    }

    pub(super) fn overlay(&mut self, file: &At<BTreeMap<Text, At<Text>>>, found: &mut Findings) {
        for (Text(key), At { value, at }) in &file.value {
            let control =
                value.0.contains(char::is_control).then_some("has a control character; write one line");
            if let Some(fault) = fault_of(key).or(control) {
                found.error(*at, format!("{} {fault}", quoted(key)));
            }
        }
        let mut next = self.0.clone();
        next.overlay(file.value.iter().map(|(key, value)| (key.0.clone(), value.value.0.clone())).collect());
        if next.to_map().iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_BYTES {
            return found.error(
                file.at,
                "a queue's sparkConf takes more than 16 KiB; move some to spark-defaults.conf",
            );
        }
        self.0 = next;
    }
}
