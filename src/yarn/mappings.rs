//! Reads YARN's mapping rules, in the legacy and the JSON format, into one form.

use serde::Deserialize;

use super::notes::{ImportError, printable};
use super::properties::{Properties, Property};
use crate::policy::text::quoted;

pub const DEFAULT: &str = "%default";
pub const SPECIFIED: &str = "%specified";
const MAX_RULES: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    User,
    Group,
    Application,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fallback {
    #[default]
    Skip,
    Reject,
    PlaceDefault,
}

pub enum MappingAction {
    /// To a queue's name, which may hold YARN's `%` variables.
    ToQueue(String),
    SetDefault(String),
    Reject,
}

pub struct Mapping<'a> {
    pub source: &'a Property,
    /// `None` matches every job.
    pub matches: Option<(Subject, String)>,
    pub action: MappingAction,
    pub create: bool,
    pub fallback: Fallback,
}

pub struct Mappings<'a> {
    pub rules: Vec<Mapping<'a>>,
    /// Whether the rules also apply to a job that names a queue.
    pub overrides: bool,
}

impl Mappings<'_> {
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(|rule| {
            if let MappingAction::ToQueue(target) = &rule.action { Some(target.as_str()) } else { None }
        })
    }
}

pub fn read(properties: &Properties) -> Result<Mappings<'_>, ImportError> {
    let rules = match properties.get("mapping-rule-format") {
        Some(format) if format.text() == "json" => {
            match (properties.get("mapping-rule-json"), properties.peek("mapping-rule-json-file")) {
                (Some(property), _) => json(property)?,
                (None, Some(file)) => {
                    properties.skip(file, "other files are not read, so its rules are missing; paste them into mapping-rule-json");
                    Vec::new()
                }
                (None, None) => Vec::new(),
            }
        }
        Some(format) if format.text() != "legacy" => return Err(format.invalid("legacy or json")),
        _ => legacy(properties)?,
    };
    if let Some(rule) = rules.get(MAX_RULES) {
        return Err(rule
            .source
            .error(&format!("there are more than {MAX_RULES} rules; map groups in place of users")));
    }
    let overrides = properties.get("queue-mappings-override.enable").map_or(Ok(false), Property::flag)?;
    Ok(Mappings { rules, overrides })
}

fn legacy(properties: &Properties) -> Result<Vec<Mapping<'_>>, ImportError> {
    let mut rules = Vec::new();
    let by_name = properties.site("yarn.scheduler.queue-placement-rules.app-name");
    let by_name = properties.unprefixed("yarn.scheduler.queue-placement-rules.app-name").or(by_name);
    for (source, is_by_name) in [(properties.get("queue-mappings"), false), (by_name, true)] {
        let Some(source) = source else { continue };
        for item in source.list() {
            let parts: Vec<_> = item.split(':').map(str::trim).filter(|part| !part.is_empty()).collect();
            let (matches, target) = match (parts.as_slice(), is_by_name) {
                (["u", "%user", target], false) | (["%application", target], true) => (None, target),
                (["u", name, target], false) => (Some((Subject::User, name)), target),
                (["g", name, target], false) => (Some((Subject::Group, name)), target),
                ([name, target], true) => (Some((Subject::Application, name)), target),
                _ => {
                    let form = if is_by_name { "NAME:QUEUE" } else { "u:USER:QUEUE or g:GROUP:QUEUE" };
                    return Err(source.error(&format!("{} is not a mapping; write {form}", quoted(item))));
                }
            };
            rules.push(Mapping {
                source,
                matches: matches.map(|(subject, name)| (subject, (*name).to_owned())),
                action: MappingAction::ToQueue((*target).to_owned()),
                create: true,
                fallback: Fallback::PlaceDefault,
            });
        }
    }
    Ok(rules)
}

#[derive(Deserialize)]
struct JsonRules {
    rules: Vec<JsonRule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct JsonRule {
    r#type: Subject,
    matches: String,
    policy: String,
    parent_queue: Option<String>,
    custom_placement: Option<String>,
    value: Option<String>,
    create: Option<bool>,
    fallback_result: Option<Fallback>,
}

fn json(source: &Property) -> Result<Vec<Mapping<'_>>, ImportError> {
    let JsonRules { rules } = serde_json::from_str(source.text()).map_err(|error| {
        source.error(&format!("the JSON is not valid ({}); repair it", printable(&error.to_string())))
    })?;
    let convert = |(rule, number): (JsonRule, usize)| {
        let error = |problem: &str| source.error(&format!("rule {number} {problem}"));
        let parent = rule.parent_queue.as_deref().filter(|parent| !parent.is_empty());
        let below = |end: &str| {
            MappingAction::ToQueue(parent.map_or(end.to_owned(), |parent| format!("{parent}.{end}")))
        };
        let action = match rule.policy.as_str() {
            "reject" => MappingAction::Reject,
            "specified" => MappingAction::ToQueue(SPECIFIED.to_owned()),
            "defaultQueue" => MappingAction::ToQueue(DEFAULT.to_owned()),
            "user" => below("%user"),
            "applicationName" => below("%application"),
            "primaryGroup" => below("%primary_group"),
            "secondaryGroup" => below("%secondary_group"),
            "primaryGroupUser" => below("%primary_group.%user"),
            "secondaryGroupUser" => below("%secondary_group.%user"),
            "custom" => MappingAction::ToQueue(
                rule.custom_placement.ok_or_else(|| error("has no customPlacement; add one"))?,
            ),
            "setDefaultQueue" => {
                MappingAction::SetDefault(rule.value.ok_or_else(|| error("has no value; add one"))?)
            }
            other => {
                return Err(error(&format!(
                    "has the unknown policy {}; use one such as user or custom",
                    quoted(other)
                )));
            }
        };
        if rule.matches.is_empty() || rule.r#type == Subject::Group && rule.matches == "*" {
            return Err(error("names nobody to match; write a name, or type user and * for everyone"));
        }
        let matches = (rule.matches != "*").then_some((rule.r#type, rule.matches));
        let fallback = rule.fallback_result.unwrap_or_default();
        Ok(Mapping { source, matches, action, create: rule.create.unwrap_or(true), fallback })
    };
    rules.into_iter().zip(1..).map(convert).collect()
}
