//! The settings of the whole cluster, most of which stand in yarn-site.xml.

use std::collections::BTreeMap;
use std::time::Duration;

use super::notes::{ImportError, NoteKind};
use super::properties::{Properties, Property, named};
use super::yaml::{Keys, Yaml, amount};
use crate::resources::{CPU, MEMORY};

const PREEMPTION: &str = "yarn.resourcemanager.monitor.capacity.preemption.";
const MONITOR: &str = "yarn.resourcemanager.scheduler.monitor.enable";
const PRIORITY: &str = "yarn.cluster.max-application-priority";

/// The largest pod, by resource.
pub type PodMax = BTreeMap<String, Yaml>;
/// Amounts by resource, in YARN's units.
pub type Amounts = BTreeMap<String, f64>;

pub struct ClusterSettings {
    pub is_dominant: bool,
    pub is_legacy: bool,
    pub has_acls: bool,
    pub has_labels: bool,
    pub max_priority: i32,
    pub pod_max: PodMax,
    /// The `withinQueue` of a leaf that goes by priority, if YARN preempted inside queues.
    pub within_queue: Option<&'static str>,
    pub keys: Keys,
}

impl ClusterSettings {
    pub fn read(properties: &Properties) -> Result<Self, ImportError> {
        check_scheduler(properties, "CapacityScheduler");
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
        let mut step = vec![(MEMORY, size(properties, "minimum-allocation-mb")?.unwrap_or(1024.0))];
        if is_dominant {
            step.insert(0, (CPU, size(properties, "minimum-allocation-vcores")?.unwrap_or(1.0)));
        }
        let step = step.into_iter().map(|(resource, size)| (resource, amount(resource, size)));
        let mut keys = vec![
            ("resourceCalculator", Yaml::plain(if is_dominant { "dominant" } else { "memory" })),
            ("minimumAllocation", Yaml::map(step)),
            ("keptRoom", Yaml::plain("headroom")),
            ("preemption", preemption(properties)?),
            ("minExecutors", Yaml::plain(0)),
            ("maxPriority", Yaml::plain(max_priority)),
        ];
        keys.extend(max_attempts(properties)?);
        if !properties.has_site {
            for (name, assumption) in [
                ("yarn.acl.enable", "ACLs were enforced"),
                (MONITOR, "preemption was off"),
                ("yarn.scheduler.minimum-allocation-mb", "the smallest container was 1024 MB and 1 vcore"),
                (PRIORITY, "it was 0, so that application priorities had no effect"),
            ] {
                properties.assume(name, &format!("{assumption}; pass --yarn-site to read it"));
            }
        }
        Ok(Self {
            is_dominant,
            is_legacy: properties.get("legacy-queue-mode.enabled").map_or(Ok(true), Property::flag)?,
            has_acls: is_on("yarn.acl.enable")?,
            has_labels: is_on("yarn.node-labels.enabled")?,
            max_priority,
            pod_max: written(&pod_max(properties)?),
            within_queue: within_queue(properties)?,
            keys,
        })
    }
}

/// Warns if yarn-site.xml names another scheduler than this.
pub fn check_scheduler(properties: &Properties, scheduler: &str) {
    if let Some(class) = properties.site("yarn.resourcemanager.scheduler.class")
        && !class.text().ends_with(scheduler)
    {
        let reason = "this cluster ran another scheduler, so these queues were not in use";
        properties.note_on(NoteKind::Warning, class, reason);
    }
}

fn size(properties: &Properties, key: &str) -> Result<Option<f64>, ImportError> {
    let Some(property) = properties.site(&format!("yarn.scheduler.{key}")) else { return Ok(None) };
    match property.integer()? {
        size @ 1.. => Ok(Some(size as f64)),
        _ => Err(property.invalid("a number above 0")),
    }
}

/// The largest container of the whole cluster, as far as it is set.
pub fn pod_max(properties: &Properties) -> Result<Amounts, ImportError> {
    let mut max = Amounts::new();
    for (resource, key) in [(MEMORY, "maximum-allocation-mb"), (CPU, "maximum-allocation-vcores")] {
        max.extend(size(properties, key)?.map(|size| (resource.to_owned(), size)));
    }
    if properties.has_site && max.len() < 2 {
        let reason = "where it is not set, pods get no size limit in place of YARN's 8192 MB and 4 vcores";
        properties.assume("yarn.scheduler.maximum-allocation-*", reason);
    }
    Ok(max)
}

/// Amounts as a policy writes them.
pub fn written(amounts: &Amounts) -> BTreeMap<String, Yaml> {
    amounts.iter().map(|(name, size)| (name.clone(), amount(name, *size))).collect()
}

/// The key that refuses larger drivers and executors.
pub fn resources(max: PodMax) -> Option<(&'static str, Yaml)> {
    let role = (!max.is_empty()).then(|| Yaml::map([("max", Yaml::map(max))]))?;
    Some(("resources", Yaml::map([("driver", role.clone()), ("executor", role)])))
}

pub fn max_attempts(properties: &Properties) -> Result<Option<(&'static str, Yaml)>, ImportError> {
    // The global key is the ceiling; where it is not set, the default for applications is that too.
    let attempts = |key: &str| properties.site(&format!("yarn.resourcemanager.am.{key}"));
    let Some(property) = attempts("global.max-attempts").or_else(|| attempts("max-attempts")) else {
        return Ok(None);
    };
    match count(property)? {
        Some(0) => Err(property.invalid("a number above 0")),
        max => Ok(max.map(|max| ("maxAttempts", Yaml::plain(max)))),
    }
}

fn within_queue(properties: &Properties) -> Result<Option<&'static str>, ImportError> {
    let own = |key: &str| properties.site(&format!("{PREEMPTION}intra-queue-preemption.{key}"));
    let is_on = |property: Option<&Property>| property.map_or(Ok(false), Property::flag);
    if !is_on(properties.site(MONITOR))? || !is_on(own("enabled"))? {
        return Ok(None);
    }
    let Some(order) = own("preemption-order-policy") else { return Ok(Some("users")) };
    match order.text().to_lowercase().as_str() {
        "userlimit_first" => Ok(Some("users")),
        "priority_first" => Ok(Some("priority")),
        _ => Err(order.invalid("userlimit_first or priority_first")),
    }
}

fn preemption(properties: &Properties) -> Result<Yaml, ImportError> {
    let is_on = |name: &str| properties.site(name).map_or(Ok(false), Property::flag);
    if !is_on(MONITOR)? {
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

/// How many applications each user of the CapacityScheduler may run in the whole cluster.
pub fn users(properties: &Properties) -> Result<Keys, ImportError> {
    user_limits(properties.get("user.max-parallel-apps"), named(properties, "user.", ".max-parallel-apps"))
}

/// The keys for a limit on each user's running applications, and for the users who have their own.
pub fn user_limits(default: Option<&Property>, own: Vec<(&str, &Property)>) -> Result<Keys, ImportError> {
    let mut keys = Keys::new();
    if let Some(max) = default.map(count).transpose()?.flatten() {
        keys.push(("maxRunningAppsPerUser", Yaml::plain(max)));
    }
    let mut users = Vec::new();
    for (user, property) in own {
        let max = count(property)?.unwrap_or(i32::MAX.into());
        users.push((user, Yaml::map([("maxRunningApps", Yaml::plain(max))])));
    }
    keys.extend((!users.is_empty()).then(|| ("users", Yaml::map(users))));
    Ok(keys)
}
