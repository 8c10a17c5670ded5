//! The limits inside a leaf queue. YARN takes them from the leaf or a global key, never a parent.

use std::time::Duration;

use super::notes::{ImportError, NoteKind};
use super::properties::{Properties, Property, QueueProperties};
use super::site::{self, ClusterSettings};
use super::yaml::{Keys, Yaml, decimal, percent};

/// The few settings that a YARN leaf inherits from its parents.
#[derive(Clone, Default)]
pub struct InheritedLimits {
    is_protected: bool,
    is_protected_within: bool,
    max_lifetime: i64,
    default_lifetime: i64,
    pub label: Option<String>,
}

impl InheritedLimits {
    pub fn overlaid(&self, scope: &QueueProperties<'_>) -> Result<Self, ImportError> {
        let seconds = |key, above| {
            let own = scope.get(key).map(Property::integer).transpose()?;
            Ok::<_, ImportError>(own.filter(|seconds| *seconds >= 0).unwrap_or(above))
        };
        let next = Self {
            is_protected: scope.get("disable_preemption").map_or(Ok(self.is_protected), Property::flag)?,
            is_protected_within: scope
                .get("intra-queue-preemption.disable_preemption")
                .map_or(Ok(self.is_protected_within), Property::flag)?,
            max_lifetime: seconds("maximum-application-lifetime", self.max_lifetime)?,
            default_lifetime: seconds("default-application-lifetime", self.default_lifetime)?,
            label: scope
                .get("default-node-label-expression")
                .map(|own| own.text().to_owned())
                .or(self.label.clone()),
        };
        if let Some(property) =
            scope.get("default-application-lifetime").filter(|_| next.default_lifetime > 0)
        {
            let reason = "it becomes maxLifetime, as a job cannot ask for a longer life";
            scope.properties.note_on(NoteKind::Changed, property, reason);
        }
        Ok(next)
    }

    fn lifetime(&self) -> Yaml {
        let shortest =
            [self.max_lifetime, self.default_lifetime].into_iter().filter(|seconds| *seconds > 0).min();
        shortest.map_or(Yaml::plain("unlimited"), |seconds| {
            site::span(Duration::from_secs(seconds.unsigned_abs()))
        })
    }
}

/// Sparkyard's defaults for the keys that [`LeafLimits::settings`] gives, in the order to write them.
pub const DEFAULTS: [(&str, &str); 9] = [
    ("ordering", "fifo"),
    ("maxDriverShare", "50%"),
    ("minUserShare", "100%"),
    ("userLimitFactor", "unlimited"),
    ("defaultPriority", "0"),
    ("preemptible", "true"),
    ("preemption.withinQueue", "never"),
    ("maxLifetime", "unlimited"),
    ("defaultPartition", "default"),
];

pub struct LeafLimits<'a> {
    scope: &'a QueueProperties<'a>,
    user_percent: f64,
    factor: Option<f64>,
    driver_share: f64,
}

impl<'a> LeafLimits<'a> {
    /// A queue made by `auto-queue-creation-v2` starts with no limit on users and drivers.
    pub fn read(scope: &'a QueueProperties<'a>, is_flexible: bool) -> Result<Self, ImportError> {
        let find = |key| if is_flexible { scope.get(key) } else { scope.or_global(key) };
        let within = |property: &Property, most: f64| {
            let value = match property.text().strip_suffix('%').and_then(super::properties::number) {
                Some(value) => value * most / 100.0,
                None => property.number()?,
            };
            if !(0.0..=most).contains(&value) {
                let reason =
                    format!("{} is outside 0 to {most}, and acts as the nearer of the two", decimal(value));
                scope.properties.note_on(NoteKind::Changed, property, &reason);
            }
            Ok::<_, ImportError>(value.clamp(0.0, most))
        };
        let factor = match find("user-limit-factor") {
            None => (!is_flexible).then_some(1.0),
            Some(property) if property.number()? == -1.0 => None,
            Some(property) => Some(multiplier(property, scope.properties)?),
        };
        let unset_share = if is_flexible { 1.0 } else { 0.1 };
        Ok(Self {
            scope,
            user_percent: scope
                .or_global("minimum-user-limit-percent")
                .map_or(Ok(100.0), |own| within(own, 100.0))?,
            factor,
            driver_share: find("maximum-am-resource-percent")
                .map_or(Ok(unset_share), |own| within(own, 1.0))?,
        })
    }

    pub fn settings(&self, inherited: &InheritedLimits, site: &ClusterSettings) -> Result<Keys, ImportError> {
        let ordering = match self.scope.get("ordering-policy") {
            None => "fifo",
            Some(property) => match property.text().rsplit('.').next().unwrap_or_default() {
                "fifo" | "FifoOrderingPolicy" => "fifo",
                "fair" | "FairOrderingPolicy" => "fair",
                name if name.starts_with("fifo-") || name != property.text() => {
                    self.scope.properties.note_on(
                        NoteKind::Changed,
                        property,
                        "this ordering becomes plain fifo",
                    );
                    "fifo"
                }
                _ => return Err(property.invalid("fifo or fair for a leaf queue")),
            },
        };
        let property = self.scope.get("default-application-priority");
        let priority = property.map_or(Ok(0), site::priority)?;
        if let Some(property) = property.filter(|_| priority > site.max_priority) {
            let reason = format!("it counts as {} until maxPriority is raised", site.max_priority);
            self.scope.properties.note_on(NoteKind::Warning, property, &reason);
        }
        let label = inherited.label.as_deref().filter(|label| site.has_labels && !label.is_empty());
        let within_queue = match site.within_queue.filter(|_| !inherited.is_protected_within) {
            None => "never",
            Some(_) if ordering == "fair" => "jobs",
            Some(whom) => whom,
        };
        let values = [
            Yaml::plain(ordering),
            percent(self.driver_share * 100.0),
            percent(self.user_percent),
            Yaml::Plain(self.factor.map_or("unlimited".to_owned(), decimal)),
            Yaml::plain(priority),
            Yaml::plain(!inherited.is_protected),
            Yaml::plain(within_queue),
            inherited.lifetime(),
            label.map_or(Yaml::plain("default"), |label| Yaml::text(&super::labels::partition(label))),
        ];
        Ok(DEFAULTS.into_iter().map(|(key, _)| key).zip(values).collect())
    }

    /// `fraction` is the queue's largest guarantee as a part of a partition, where that is fixed.
    pub fn app_counts(
        &self,
        path: &str,
        fraction: Option<f32>,
        is_absolute: bool,
    ) -> Result<Keys, ImportError> {
        let properties = self.scope.properties;
        let read = |property: Option<&Property>| property.map_or(Ok(-1), Property::integer);
        let (own, system) = (read(self.scope.get("maximum-applications"))?, system_max(properties)?);
        let global = read(properties.get("global-queue-max-application"))?;
        let base = if global > 0 { global.min(system) } else { system };
        let max = match fraction {
            _ if own >= 0 => own.min(i32::MAX.into()),
            _ if global > 0 && !is_absolute => base,
            Some(fraction) => (base as f32 * fraction) as i64,
            None => {
                let reason = "it has no maxApps of its own, since YARN derives that from a share of the cluster that varies";
                properties.assume(&format!("maximum-applications of {path}"), reason);
                return Ok(Keys::new());
            }
        };
        let share = self.user_percent as f32 / 100.0;
        let per_user = self.factor.map_or(max, |factor| (max as f32 * share * factor as f32) as i64);
        if max.min(per_user) == 0 {
            let reason = "it comes to 0 for a user, so the queue refuses every job, here as in YARN";
            properties.note(NoteKind::Warning, None, &format!("maximum-applications of {path}"), reason);
        }
        let counts = [("maxApps", max, system), ("maxAppsPerUser", per_user, max.min(system))];
        Ok(counts
            .into_iter()
            .filter(|(_, own, above)| own < above)
            .map(|(key, own, _)| (key, Yaml::plain(own)))
            .collect())
    }
}

/// How many applications the whole cluster takes.
pub fn system_max(properties: &Properties) -> Result<i64, ImportError> {
    properties.get("maximum-applications").map_or(Ok(10_000), |property| match property.integer()? {
        max @ 0.. => Ok(max.min(i32::MAX.into())),
        _ => Err(property.invalid("0 or more")),
    })
}

/// A user-limit factor or a user's weight.
pub fn multiplier(property: &Property, properties: &Properties) -> Result<f64, ImportError> {
    let value = property.number()?;
    if value < 0.0 {
        return Err(property.invalid("a number above 0"));
    }
    let allowed = value.clamp(1e-6, 1e6);
    if allowed != value {
        properties.note_on(
            NoteKind::Changed,
            property,
            &format!("it becomes {}, the nearest that a policy takes", decimal(allowed)),
        );
    }
    Ok(allowed)
}
