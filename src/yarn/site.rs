//! The settings of the whole cluster, most of which stand in yarn-site.xml.

use std::collections::BTreeMap;
use std::time::Duration;

use super::notes::{ImportError, NoteKind};
use super::properties::{Properties, Property, named};
use super::yaml::{Keys, Yaml, amount};
use crate::resources::{CPU, MEMORY};

const PREEMPTION: &str = "yarn.resourcemanager.monitor.capacity.preemption.";
const PRIORITY: &str = "yarn.cluster.max-application-priority";

/// The largest pod, by resource.
pub type PodMax = BTreeMap<String, Yaml>;

pub struct ClusterSettings {
    pub is_dominant: bool,
    pub is_legacy: bool,
    pub has_acls: bool,
    pub has_labels: bool,
    pub max_priority: i32,
    pub pod_max: PodMax,
    pub keys: Keys,
}

impl ClusterSettings {
    pub fn read(properties: &Properties) -> Result<Self, ImportError> {
        if let Some(class) = properties.site("yarn.resourcemanager.scheduler.class")
            && !class.text().ends_with("CapacityScheduler")
        {
            properties.note_on(
                NoteKind::Warning,
                class,
                "this cluster ran another scheduler, so these queues were not in use",
            );
        }
        let is_dominant = match properties.get("resource-calculator") {
            Some(class) if class.text().ends_with("DominantResourceCalculator") => true,
            Some(class) if !class.text().ends_with("DefaultResourceCalculator") => {
                return Err(
                    class.invalid("the class DefaultResourceCalculator or DominantResourceCalculator")
                );
            }
            _ => false,
        };
        let is_on = |name| properties.site(name).map_or(Ok(!properties.has_site), Property::flag);
        let max_priority = properties.site(PRIORITY).map_or(Ok(0), priority)?;
        let mut step =
            vec![(MEMORY, size(properties, MEMORY, "minimum-allocation-mb")?.unwrap_or(Yaml::plain("1Gi")))];
        if is_dominant {
            step.insert(
                0,
                (CPU, size(properties, CPU, "minimum-allocation-vcores")?.unwrap_or(Yaml::plain(1))),
            );
        }
        let mut pod_max = PodMax::new();
        for (resource, key) in [(MEMORY, "maximum-allocation-mb"), (CPU, "maximum-allocation-vcores")] {
            pod_max.extend(size(properties, resource, key)?.map(|size| (resource.to_owned(), size)));
        }
        let mut keys = vec![
            ("resourceCalculator", Yaml::plain(if is_dominant { "dominant" } else { "memory" })),
            ("minimumAllocation", Yaml::map(step)),
            ("keptRoom", Yaml::plain("headroom")),
            ("preemption", preemption(properties)?),
            ("minExecutors", Yaml::plain(0)),
            ("maxPriority", Yaml::plain(max_priority)),
        ];
        // The global key is the ceiling; where it is not set, the default for applications is that too.
        let attempts = |key: &str| properties.site(&format!("yarn.resourcemanager.am.{key}"));
        if let Some(property) = attempts("global.max-attempts").or_else(|| attempts("max-attempts")) {
            match count(property)? {
                Some(0) => return Err(property.invalid("a number above 0")),
                max => keys.extend(max.map(|max| ("maxAttempts", Yaml::plain(max)))),
            }
        }
        if !properties.has_site {
            for (name, assumption) in [
                ("yarn.acl.enable", "ACLs were enforced"),
                ("yarn.resourcemanager.scheduler.monitor.enable", "preemption was off"),
                ("yarn.scheduler.minimum-allocation-mb", "the smallest container was 1024 MB and 1 vcore"),
                (PRIORITY, "it was 0, so that application priorities had no effect"),
            ] {
                properties.assume(name, &format!("{assumption}; pass --yarn-site to read it"));
            }
        } else if pod_max.len() < 2 {
            let reason =
                "where it is not set, pods get no size limit in place of YARN's 8192 MB and 4 vcores";
            properties.assume("yarn.scheduler.maximum-allocation-*", reason);
        }
        Ok(Self {
            is_dominant,
            is_legacy: properties.get("legacy-queue-mode.enabled").map_or(Ok(true), Property::flag)?,
            has_acls: is_on("yarn.acl.enable")?,
            has_labels: is_on("yarn.node-labels.enabled")?,
            max_priority,
            pod_max,
            keys,
        })
    }
}

fn size(properties: &Properties, resource: &str, key: &str) -> Result<Option<Yaml>, ImportError> {
    let Some(property) = properties.site(&format!("yarn.scheduler.{key}")) else { return Ok(None) };
    match property.integer()? {
        size @ 1.. => Ok(Some(amount(resource, size as f64))),
        _ => Err(property.invalid("a number above 0")),
    }
}

fn preemption(properties: &Properties) -> Result<Yaml, ImportError> {
    let is_on = |name: &str| properties.site(name).map_or(Ok(false), Property::flag);
    if !is_on("yarn.resourcemanager.scheduler.monitor.enable")? {
        return Ok(Yaml::map([("mode", Yaml::plain("disabled"))]));
    }
    let key = |name: &str| format!("{PREEMPTION}{name}");
    let mode = if is_on(&key("observe_only"))? { "observe" } else { "enforce" };
    let mut keys = vec![("mode", Yaml::plain(mode)), ("drivers", Yaml::plain("lastResort"))];
    if let Some(wait) = properties.site(&key("max_wait_before_kill")) {
        keys.push(("after", span(Duration::from_millis(wait.integer()?.max(0).unsigned_abs()))));
    }
    Ok(Yaml::map(keys))
}

/// Writes a duration in hours or smaller units, since months and years have no fixed length.
pub fn span(span: Duration) -> Yaml {
    let millis = span.as_millis().min(u128::from(u32::MAX) * 1000);
    let units = [("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let (unit, size) = units.into_iter().find(|(_, size)| millis.is_multiple_of(*size)).unwrap_or(("ms", 1));
    Yaml::Plain(format!("{}{unit}", millis / size))
}

pub fn priority(property: &Property) -> Result<i32, ImportError> {
    i32::try_from(property.integer()?).map_err(|_| property.invalid("a priority of up to 2147483647"))
}

/// A number of applications; `None` for Java's largest, which stands for no limit.
pub fn count(property: &Property) -> Result<Option<i64>, ImportError> {
    Ok(Some(property.integer()?.max(0)).filter(|count| *count < i64::from(i32::MAX)))
}

/// How many applications each user may run in the whole cluster.
pub fn users(properties: &Properties) -> Result<Keys, ImportError> {
    let mut keys = Keys::new();
    if let Some(max) = properties.get("user.max-parallel-apps").map(count).transpose()?.flatten() {
        keys.push(("maxRunningAppsPerUser", Yaml::plain(max)));
    }
    let mut users = Vec::new();
    for (user, property) in named(properties, "user.", ".max-parallel-apps") {
        let max = count(property)?.unwrap_or(i32::MAX.into());
        users.push((user, Yaml::map([("maxRunningApps", Yaml::plain(max))])));
    }
    keys.extend((!users.is_empty()).then(|| ("users", Yaml::map(users))));
    Ok(keys)
}
