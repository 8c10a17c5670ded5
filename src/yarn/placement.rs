//! Turns YARN's mapping rules into placement rules.

use std::collections::{BTreeMap, HashMap};

use super::mappings::{DEFAULT, Fallback, Mapping, MappingAction, Mappings, SPECIFIED, Subject};
use super::notes::{ImportError, NoteKind};
use super::properties::Properties;
use super::queue::{YarnQueue, policy_name};
use super::yaml::{Keys, Yaml};
use crate::policy::names::{app_name_label, last_name};
use crate::policy::text::quoted;

const ROOT_DEFAULT: &str = "root.default";
/// The most rules that may set the default queue. Each is repeated in every rule that falls back on it.
const MAX_DEFAULTS: usize = 32;
const VARIABLES: [(&str, &str); 4] = [
    ("%user", "$user"),
    ("%primary_group", "$primaryGroup"),
    ("%secondary_group", "$secondaryGroup"),
    ("%application", "$app"),
];

/// Lists of names by key (`users`, `groups`, `apps`); a job must match each list.
type Condition = BTreeMap<&'static str, Vec<String>>;

struct RuleWriter<'a> {
    properties: &'a Properties,
    /// By full path and by last name; `None` where that is ambiguous.
    queues: HashMap<&'a str, Option<&'a YarnQueue>>,
    creates_on_request: bool,
    /// What `setDefaultQueue` rules have made of the default queue, and for whom; the last wins.
    defaults: Vec<(Condition, String)>,
    rules: Vec<(Condition, Keys)>,
}

/// `None` where a policy without `placement` does the same.
pub fn rules(
    properties: &Properties,
    mappings: &Mappings<'_>,
    root: &YarnQueue,
) -> Result<Option<Yaml>, ImportError> {
    let (all, mut queues) = (root.descendants(), HashMap::new());
    for queue in &all {
        queues
            .entry(last_name(&queue.path))
            .and_modify(|ambiguous| *ambiguous = None)
            .or_insert(Some(*queue));
    }
    queues.extend(all.iter().map(|queue| (queue.path.as_str(), Some(*queue))));
    let creates_on_request = all.iter().any(|queue| queue.creates_on_request);
    if mappings.rules.is_empty() && !creates_on_request {
        return Ok(None);
    }
    let mut writer =
        RuleWriter { properties, queues, creates_on_request, defaults: Vec::new(), rules: Vec::new() };
    let rules_come_first = mappings.overrides && !mappings.rules.is_empty();
    if !rules_come_first {
        writer.add(Condition::new(), writer.requested(true, !mappings.rules.is_empty()));
    }
    mappings.rules.iter().try_for_each(|mapping| writer.mapping(mapping))?;
    if rules_come_first {
        writer.add(Condition::new(), writer.requested(true, false));
    }
    if writer.find("default").is_some_and(YarnQueue::is_leaf) {
        writer.add(Condition::new(), vec![("queue", Yaml::plain("default"))]);
    }
    let written = |(condition, keys): (Condition, Keys)| {
        Yaml::map(condition.into_iter().rev().map(|(key, names)| (key, Yaml::texts(&names))).chain(keys))
    };
    Ok(Some(Yaml::List(writer.rules.into_iter().map(written).collect())))
}

impl<'a> RuleWriter<'a> {
    fn find(&self, name: &str) -> Option<&'a YarnQueue> {
        self.queues.get(name).copied().flatten()
    }

    /// Joins neighbours that differ only in whom they match.
    fn add(&mut self, condition: Condition, keys: Keys) {
        match self.rules.last_mut() {
            Some((last, same)) if *same == keys && last.len() == 1 && last.keys().eq(condition.keys()) => {
                last.values_mut().zip(condition.into_values()).for_each(|(names, more)| names.extend(more));
            }
            _ => self.rules.push((condition, keys)),
        }
    }

    /// The rule for the queue that a job asks for. YARN's mapping rules treat a request for `default` as
    /// no request.
    fn requested(&self, create: bool, ignores_default: bool) -> Keys {
        let mut keys = vec![("queue", Yaml::plain("$requested"))];
        keys.extend((create && self.creates_on_request).then(|| ("create", Yaml::plain(true))));
        keys.extend(ignores_default.then(|| ("ignore", Yaml::texts(&["default"]))));
        keys
    }

    fn mapping(&mut self, mapping: &Mapping<'_>) -> Result<(), ImportError> {
        let Some(condition) = self.condition(mapping) else { return Ok(()) };
        let target = match &mapping.action {
            MappingAction::Reject => {
                self.refuse(condition);
                return Ok(());
            }
            MappingAction::SetDefault(_) if self.defaults.len() >= MAX_DEFAULTS => {
                return Err(mapping.source.error(&format!(
                    "more than {MAX_DEFAULTS} rules set the default queue; place those jobs directly"
                )));
            }
            MappingAction::SetDefault(queue) => {
                self.defaults.push((condition, queue.clone()));
                return Ok(());
            }
            MappingAction::ToQueue(target) if target == DEFAULT => {
                return self.place_default(mapping, &condition);
            }
            MappingAction::ToQueue(target) => target,
        };
        let (mut keys, is_certain) = match target.as_str() {
            SPECIFIED => (
                [self.requested(mapping.create, true), vec![("ifMissing", Yaml::plain("skip"))]].concat(),
                false,
            ),
            _ => self.target(mapping, target)?.unwrap_or_default(),
        };
        let has_default = self.find(ROOT_DEFAULT).is_some_and(YarnQueue::is_leaf);
        let if_missing = match mapping.fallback {
            _ if is_certain || keys.is_empty() || target == SPECIFIED => None,
            Fallback::PlaceDefault if self.defaults.is_empty() && has_default => Some("default"),
            _ => None,
        };
        keys.extend(if_missing.map(|word| ("ifMissing", Yaml::plain(word))));
        if !keys.is_empty() {
            self.add(condition.clone(), keys);
        }
        match mapping.fallback {
            _ if is_certain || if_missing.is_some() => {}
            Fallback::Skip => {}
            Fallback::Reject => self.refuse(condition),
            Fallback::PlaceDefault => self.place_default(mapping, &condition)?,
        }
        Ok(())
    }

    fn refuse(&mut self, condition: Condition) {
        self.add(condition, vec![("refuse", Yaml::plain(true))]);
    }

    /// Adds the rules that place a job in the default queue. As in YARN, the job is refused if that queue
    /// is unusable.
    fn place_default(&mut self, mapping: &Mapping<'_>, condition: &Condition) -> Result<(), ImportError> {
        for (theirs, queue) in self.defaults.clone().into_iter().rev() {
            let clash =
                theirs.iter().find(|(key, names)| condition.get(*key).is_some_and(|own| own != *names));
            if let Some((key, _)) = clash {
                if *key == "groups" {
                    let reason =
                        "a default queue that is set for one group does not apply in another group's rule";
                    self.properties.note_on(NoteKind::Changed, mapping.source, reason);
                }
                continue;
            }
            let both: Condition = condition.clone().into_iter().chain(theirs).collect();
            let (keys, is_certain) = self.target(mapping, &queue)?.unwrap_or_default();
            if !keys.is_empty() {
                self.add(both.clone(), keys);
            }
            if !is_certain {
                self.refuse(both.clone());
            }
            if both == *condition {
                return Ok(());
            }
        }
        match self.find(ROOT_DEFAULT).filter(|queue| queue.is_leaf()) {
            Some(_) => self.add(condition.clone(), vec![("queue", Yaml::plain("default"))]),
            None => self.refuse(condition.clone()),
        }
        Ok(())
    }

    fn condition(&self, mapping: &Mapping<'_>) -> Option<Condition> {
        let Some((subject, name)) = &mapping.matches else { return Some(Condition::new()) };
        let changed = |reason: String| self.properties.note_on(NoteKind::Changed, mapping.source, &reason);
        if name.contains(['*', '?', '%']) || name.contains("${") {
            changed(format!(
                "the rule for {} is left out, as that is a plain name to YARN and not to a policy",
                quoted(name)
            ));
            return None;
        }
        let (key, own) = match subject {
            Subject::User => ("users", name.clone()),
            Subject::Group => ("groups", name.clone()),
            Subject::Application => ("apps", app_name_label(name)),
        };
        if own != *name {
            changed(format!(
                "{} becomes {}, as Spark writes it in the spark-app-name label",
                quoted(name),
                quoted(&own)
            ));
        }
        Some(Condition::from([(key, vec![own])]))
    }

    /// A rule's `queue` and `create`, and whether it always finds its queue; `None` if it never does.
    fn target(&self, mapping: &Mapping<'_>, target: &str) -> Result<Option<(Keys, bool)>, ImportError> {
        let names: Vec<_> = target.split('.').collect();
        let variable =
            |name: &str| VARIABLES.into_iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| ours);
        let left_out = |cause: &str| {
            self.properties.note_on(
                NoteKind::Changed,
                mapping.source,
                &format!("the target {} is left out, as {cause}", quoted(target)),
            );
            Ok(None)
        };
        if names.iter().any(|name| name.contains('%') && variable(name).is_none()) {
            return left_out("a policy has no such variable inside a path");
        }
        // The first name may be that of a queue anywhere in the tree.
        let mut known = names.first().and_then(|name| self.find(name));
        let mut rest = &names[usize::from(known.is_some())..];
        while let Some(child) =
            known.zip(rest.first()).and_then(|(queue, name)| self.find(&format!("{}.{name}", queue.path)))
        {
            (known, rest) = (Some(child), &rest[1..]);
        }
        let has_variable = rest.iter().any(|name| variable(name).is_some());
        let may_create = |queue: &YarnQueue| {
            mapping.create && queue.descendants().iter().any(|below| below.template.is_some())
        };
        let is_usable = match known {
            Some(queue) if rest.is_empty() => queue.is_leaf(),
            Some(queue) => {
                queue.template.is_some()
                    || !queue.is_leaf() && rest.first().is_some_and(|name| variable(name).is_some())
            }
            None => rest.first().is_some_and(|name| variable(name).is_some()),
        };
        if !is_usable {
            let cause = format!("{} is not one leaf queue, and none can be created there", quoted(target));
            return Err(mapping.source.error(&format!("{cause}; correct the rule, or write the full path")));
        }
        let creates = match known {
            Some(queue) => !rest.is_empty() && may_create(queue),
            None => rest.len() > 1 && self.find("root").is_some_and(may_create),
        };
        let fixed = known.into_iter().flat_map(|queue| queue.path.split('.')).map(policy_name);
        let path: Vec<_> = fixed
            .chain(rest.iter().map(|name| variable(name).map_or_else(|| policy_name(name), str::to_owned)))
            .collect();
        let mut keys = vec![("queue", Yaml::text(&path.join(".")))];
        keys.extend(creates.then(|| ("create", Yaml::plain(true))));
        let always_creates = creates
            && known.is_some_and(|queue| queue.template.is_some())
            && (!has_variable || rest == ["%user"]);
        Ok(Some((keys, rest.is_empty() || always_creates)))
    }
}
