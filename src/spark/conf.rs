//! The settings in a driver's `spark.properties` that decide what its pods will look like.
//!
//! The file can hold credentials, so no error repeats a value from it.

use std::collections::BTreeMap;

use java_properties::{LineContent, PropertiesIter};

use crate::policy::Role;
use crate::resources::{Amount, CPU, MEMORY, MIB, Resources, parse_amount};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key} has a value that Spark would not take")]
pub struct BadSetting {
    pub key: String,
}

#[derive(Default)]
pub struct SparkConf(BTreeMap<String, String>);

impl FromIterator<(String, String)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(settings: I) -> Self {
        Self(settings.into_iter().collect())
    }
}

/// Reads a size in Spark's notation, in which every unit is binary. `unit` applies to a bare number.
pub fn parse_size(text: &str, unit: Amount) -> Option<Amount> {
    let text = text.to_ascii_lowercase();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[digits.len()..] {
        "" => unit,
        "b" => 1,
        "k" | "kb" => 1 << 10,
        "m" | "mb" => 1 << 20,
        "g" | "gb" => 1 << 30,
        "t" | "tb" => 1 << 40,
        "p" | "pb" => 1 << 50,
        _ => return None,
    };
    Some(Amount::from(digits.parse::<u64>().ok()?) * unit).filter(|bytes| *bytes <= i64::MAX.into())
}

impl SparkConf {
    /// Reads a properties file. A line that cannot be read is skipped, so that the others still count.
    pub fn parse(properties: &str) -> Self {
        let lines = PropertiesIter::new_with_encoding(properties.as_bytes(), encoding_rs::UTF_8).flatten();
        let pairs = lines.filter_map(|line| match line.consume_content() {
            LineContent::KVPair(key, value) if key.starts_with("spark.") => {
                Some((key, value.trim().to_owned()))
            }
            _ => None,
        });
        Self(pairs.collect())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The settings whose keys start with this prefix, each with the rest of its key.
    pub fn below<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }

    fn read<T>(&self, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, BadSetting> {
        self.text(key).map(|text| parse(text).ok_or_else(|| BadSetting { key: key.to_owned() })).transpose()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.text(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn mebibytes(&self, key: &str, unit: Amount) -> Result<Option<Amount>, BadSetting> {
        self.read(key, |text| Some(parse_size(text, unit)? / MIB))
    }

    pub fn image(&self, role: Role) -> Option<&str> {
        self.text(&format!("spark.kubernetes.{role}.container.image"))
            .or(self.text("spark.kubernetes.container.image"))
    }

    /// How many executors the job starts with, and how many it can come to have.
    pub fn executor_counts(&self) -> Result<(u32, u32), BadSetting> {
        let count = |key: &str| self.read(key, |text| text.parse::<u32>().ok());
        let instances = count("spark.executor.instances")?;
        if !self.is_on("spark.dynamicAllocation.enabled") {
            return Ok((instances.unwrap_or(2), instances.unwrap_or(2)));
        }
        let least = count("spark.dynamicAllocation.minExecutors")?;
        let initial = count("spark.dynamicAllocation.initialExecutors")?.max(least).max(instances);
        Ok((initial.unwrap_or(0), count("spark.dynamicAllocation.maxExecutors")?.unwrap_or(u32::MAX)))
    }

    /// The requests of Spark's own container in a pod of this role.
    pub fn requests(&self, role: Role, spark_version: &str) -> Result<Resources, BadSetting> {
        let cores = |key: &str| self.read(key, |text| parse_amount(CPU, text).ok());
        let cpu = cores(&format!("spark.kubernetes.{role}.request.cores"))?
            .or(cores(&format!("spark.{role}.cores"))?)
            .unwrap_or(1000);
        let mut requests: Resources =
            [(CPU, cpu), (MEMORY, self.memory(role, spark_version)? * MIB)].into_iter().collect();
        for (key, vendor) in self.below(&format!("spark.{role}.resource.")) {
            let Some(device) = key.strip_suffix(".vendor") else { continue };
            let amount = self
                .read(&format!("spark.{role}.resource.{device}.amount"), |text| text.parse::<u32>().ok())?;
            requests.set(&format!("{vendor}/{device}"), amount.unwrap_or(0).into());
        }
        Ok(requests)
    }

    /// The pod's memory in MiB: heap and overhead, and for an executor also off-heap and Python memory.
    fn memory(&self, role: Role, spark_version: &str) -> Result<Amount, BadSetting> {
        let kind = self.text("spark.kubernetes.resource.type");
        let factor = |key: &str| {
            self.read(key, |text| text.parse::<f64>().ok().filter(|factor| (0.0..1e6).contains(factor)))
        };
        let factor = factor(&format!("spark.{role}.memoryOverheadFactor"))?
            .or(factor("spark.kubernetes.memoryOverheadFactor")?);
        let factor = factor.unwrap_or(if matches!(kind, Some("python" | "r")) { 0.4 } else { 0.1 });
        let heap = self.mebibytes(&format!("spark.{role}.memory"), MIB)?.unwrap_or(1024);
        let least = if spark_version.starts_with("3.") {
            None
        } else {
            self.mebibytes(&format!("spark.{role}.minMemoryOverhead"), MIB)?
        };
        let overhead = self.mebibytes(&format!("spark.{role}.memoryOverhead"), MIB)?;
        let overhead = overhead.unwrap_or(((factor * heap as f64) as Amount).max(least.unwrap_or(384)));
        if role == Role::Driver {
            return Ok(heap + overhead);
        }
        let off_heap = if self.is_on("spark.memory.offHeap.enabled") {
            self.mebibytes("spark.memory.offHeap.size", 1)?
        } else {
            None
        };
        let python =
            if kind == Some("python") { self.mebibytes("spark.executor.pyspark.memory", MIB)? } else { None };
        Ok(heap + overhead + off_heap.unwrap_or(0) + python.unwrap_or(0))
    }
}
