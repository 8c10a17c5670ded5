//! Which image a container gets, and whether it may run.

use std::collections::BTreeMap;
use std::sync::Arc;

use oci_spec::distribution::Reference;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::format::{self, At};
use super::names::is_object_name;
use super::problem::Findings;
use super::role::Role;
use super::text::quoted;
use super::values::Text;

/// The image name that asks for the policy's choice.
pub const AUTO: &str = "auto";
const DEFAULT_REGISTRY: &str = "docker.io";

/// What `auto` stands for. A queue that sets any of these inherits none of them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageDefaults {
    default: Option<String>,
    driver: Option<String>,
    executor: Option<String>,
    by_version: BTreeMap<String, String>,
}

impl ImageDefaults {
    /// A version prefix ends at a separator, so that `4.1` is not a prefix of `4.10.0`.
    pub fn choose(&self, role: Role, spark_version: &str) -> Option<&str> {
        let starts_version = |prefix: &str| {
            let rest = spark_version.strip_prefix(prefix);
            rest.is_some_and(|rest| prefix.ends_with('.') || !rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let by_version = self
            .by_version
            .iter()
            .filter(|(prefix, _)| starts_version(prefix))
            .max_by_key(|(prefix, _)| prefix.len());
        let by_role = match role {
            Role::Driver => &self.driver,
            Role::Executor => &self.executor,
        };
        by_version.map(|(_, image)| image).or(by_role.as_ref()).or(self.default.as_ref()).map(String::as_str)
    }

    /// `None` where the section sets none of them.
    pub(super) fn of(file: &format::Images) -> Option<Self> {
        let text = |image: &Option<At<Text>>| image.as_ref().map(|image| image.value.0.clone());
        let own = Self {
            default: text(&file.default),
            driver: text(&file.driver),
            executor: text(&file.executor),
            by_version: plain(&file.by_version).unwrap_or_default(),
        };
        (own != Self::default() || file.by_version.is_some()).then_some(own)
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.default.iter().chain(&self.driver).chain(&self.executor).chain(self.by_version.values())
    }
}

/// How images are translated and checked. This is stored on drivers, so a change of its form needs a new
/// version.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageRules {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    aliases: Arc<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    rewrite: Arc<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Arc<Vec<String>>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Arc<Vec<String>>,
}

impl ImageRules {
    pub(super) fn has_alias(&self, image: &str) -> bool {
        self.aliases.contains_key(image)
    }

    /// Applies aliases, then the longest rewrite. Resolving the result again changes nothing.
    pub fn resolve(&self, image: &str) -> String {
        let image = self.aliases.get(image).map_or(image, String::as_str);
        let full = with_registry(image);
        if self.rewrite.values().any(|target| below(&full, target).is_some()) {
            return image.to_owned();
        }
        let rules = self.rewrite.iter().filter_map(|(from, to)| Some((below(&full, from)?, to)));
        rules
            .min_by_key(|(rest, _)| rest.len())
            .map_or_else(|| image.to_owned(), |(rest, to)| format!("{}{rest}", to.trim_end_matches('/')))
    }

    /// Patterns are compared with the parsed name, so a `*` in the registry never reaches past it.
    pub fn allows(&self, image: &str) -> bool {
        let Some(patterns) = &self.allow else { return true };
        let Ok(reference) = image.parse::<Reference>() else { return false };
        let repository = reference.repository();
        let mut forms = vec![repository.to_owned()];
        match (reference.tag(), reference.digest()) {
            (Some(tag), None) => forms.push(format!("{repository}:{tag}")),
            // With a digest the runtime ignores the tag, so the tag alone vouches for nothing.
            (tag, Some(digest)) => {
                forms.push(format!("{repository}@{digest}"));
                forms.extend(tag.map(|tag| format!("{repository}:{tag}@{digest}")));
            }
            (None, None) => {}
        }
        patterns.iter().any(|pattern| {
            let pattern = if pattern == "*" { "*/*".to_owned() } else { with_registry(pattern) };
            let (registry, rest) = pattern.split_once('/').unwrap_or_default();
            WildMatch::new_case_insensitive(registry).matches(reference.registry())
                && forms.iter().any(|form| WildMatch::new(rest).matches(form))
        })
    }

    pub(super) fn overlay(&mut self, file: &format::Images) {
        let list = |items: &Vec<At<Text>>| {
            Arc::new(items.iter().map(|item| item.value.0.clone()).collect::<Vec<_>>())
        };
        if let Some(aliases) = plain(&file.aliases) {
            self.aliases = aliases.into();
        }
        if let Some(rewrite) = plain(&file.rewrite) {
            self.rewrite = rewrite.into();
        }
        if let Some(allow) = &file.allow {
            self.allow = Some(list(allow));
        }
        if let Some(secrets) = &file.pull_secrets {
            self.pull_secrets = list(secrets);
        }
    }
}

fn plain(map: &Option<BTreeMap<Text, At<Text>>>) -> Option<BTreeMap<String, String>> {
    map.as_ref().map(|map| map.iter().map(|(key, value)| (key.0.clone(), value.value.0.clone())).collect())
}

fn is_registry(part: &str) -> bool {
    part.contains(['.', ':']) || part == "localhost" || part == "*"
}

/// An image name or pattern with the parts that a container runtime would fill in.
fn with_registry(name: &str) -> String {
    let (registry, rest) = match name.split_once('/') {
        Some(("index.docker.io", rest)) => (DEFAULT_REGISTRY, rest),
        Some((first, rest)) if is_registry(first) => (first, rest),
        _ => (DEFAULT_REGISTRY, name),
    };
    let is_official = registry == DEFAULT_REGISTRY && !rest.contains('/') && !rest.is_empty() && rest != "*";
    format!("{}/{}{rest}", registry.to_lowercase(), if is_official { "library/" } else { "" })
}

/// What follows `prefix` in a full image name, if the prefix ends where a part of the name does.
fn below<'a>(full: &'a str, prefix: &str) -> Option<&'a str> {
    let names_parent = prefix.ends_with('/') || !prefix.contains('/') && is_registry(prefix);
    if names_parent {
        let parent = with_registry(&format!("{}/*", prefix.trim_end_matches('/')));
        full.strip_prefix(parent.trim_end_matches("/*")).filter(|rest| rest.starts_with('/'))
    } else {
        full.strip_prefix(&with_registry(prefix))
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', ':', '@']))
    }
}

/// Checks a queue's `images` section together with what it inherits.
pub(super) fn check(
    file: &At<format::Images>,
    defaults: &ImageDefaults,
    rules: &ImageRules,
    found: &mut Findings,
) {
    let own = &file.value;
    let maps = own.by_version.iter().chain(&own.aliases).flat_map(BTreeMap::values);
    for image in own.default.iter().chain(&own.driver).chain(&own.executor).chain(maps) {
        let name = &image.value.0;
        if name == AUTO || !rules.aliases.contains_key(name) && name.parse::<Reference>().is_err() {
            found.error(
                image.at,
                format!(
                    "{} is not an image; write one such as registry.example.com/spark:4.0.1",
                    quoted(name)
                ),
            );
        }
    }
    for (from, to) in own.rewrite.iter().flatten() {
        for prefix in [&from.0, &to.value.0] {
            if format!("{}/image", prefix.trim_end_matches('/')).parse::<Reference>().is_err() {
                found.error(
                    to.at,
                    format!(
                        "{} is not a registry or repository; write one such as docker.io/",
                        quoted(prefix)
                    ),
                );
            }
        }
    }
    for pattern in own.allow.iter().flatten() {
        let text = &pattern.value.0;
        let host_only = !text.contains('/') && text.split(':').next().is_some_and(|host| host.contains('.'));
        if text.is_empty()
            || text.contains("://")
            || text.contains(char::is_whitespace)
            || text.ends_with('/')
            || host_only
        {
            found.error(
                pattern.at,
                format!("{} matches no image; write a pattern such as registry.example.com/*", quoted(text)),
            );
        }
    }
    for secret in own.pull_secrets.iter().flatten().filter(|secret| !is_object_name(&secret.value.0)) {
        found.error(
            secret.at,
            format!(
                "{} is not a Secret's name; use lower-case letters, digits and -",
                quoted(&secret.value.0)
            ),
        );
    }
    // Rules that are only inherited have been checked on the queue that sets them.
    let translates = own.aliases.is_some() || own.rewrite.is_some();
    if translates {
        check_one_step(file, rules, found);
    }
    let has_rules = translates || own.allow.is_some();
    let has_defaults = ImageDefaults::of(own).is_some();
    let defaults = defaults.all().filter(|_| has_rules || has_defaults);
    for image in defaults.chain(rules.aliases.keys().filter(|_| has_rules)).map(|image| rules.resolve(image))
    {
        if !rules.allows(&image) {
            found.warn(
                file.at,
                format!("jobs that use {} will be refused; add it to images.allow", quoted(&image)),
            );
        }
    }
}

/// A webhook can be called twice for one pod, so no translation may lead to another.
fn check_one_step(file: &At<format::Images>, rules: &ImageRules, found: &mut Findings) {
    for (alias, target) in rules.aliases.iter() {
        let is_rewrite_result = rules.rewrite.values().any(|to| alias.starts_with(to.trim_end_matches('/')));
        if alias == AUTO || rules.aliases.contains_key(target) || is_rewrite_result {
            let cause = "is auto, leads to another alias or is the result of a rewrite";
            found.error(
                file.at,
                format!("the alias {} {cause}; give it another name and a real image", quoted(alias)),
            );
        }
    }
    for (from, to) in rules.rewrite.iter() {
        let inside = |inner: &str, outer: &str| {
            below(&with_registry(&format!("{}/image", inner.trim_end_matches('/'))), outer).is_some()
        };
        if let Some(next) = rules.rewrite.keys().find(|next| inside(next, to)) {
            let cause =
                format!("the rewrite of {} leads to {}, which is rewritten too", quoted(from), quoted(next));
            found.error(file.at, format!("{cause}; name the final place in each rule"));
        }
    }
}
