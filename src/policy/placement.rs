//! Which queue a job goes to.

use super::format::{self, At, IfMissing, strings};
use super::model::Policy;
use super::names::{self, full_path, last_name, queue_name_for, refers_to};
use super::problem::Findings;
use super::queue::{PathKind, Queue};
use super::refusal::Refusal;
use super::rule::{GROUP, PRIMARY_GROUP, REQUESTED, Rule, SECONDARY_GROUP, Submission, VARIABLES};
use super::text::{quoted, some_of, suggestion};

const DEFAULT_QUEUE: &str = "default";
const MAX_RULES: usize = 10_000;

impl Policy {
    /// The full path of the job's queue. `exists` says whether a created queue is there now.
    pub fn place(&self, job: &Submission<'_>, exists: &dyn Fn(&str) -> bool) -> Result<String, Refusal> {
        self.apply_rules(job, exists).or_else(|refusal| {
            // A job may name the queue that the rules would create for it anyway.
            let unasked = job
                .requested
                .and_then(|_| self.apply_rules(&Submission { requested: None, ..*job }, exists).ok());
            let is_created = |path: &String| self.lineage(path).kind == PathKind::Created;
            unasked
                .filter(|path| is_created(path) && job.requested.is_some_and(|name| refers_to(name, path)))
                .ok_or(refusal)
        })
    }

    fn apply_rules(&self, job: &Submission<'_>, exists: &dyn Fn(&str) -> bool) -> Result<String, Refusal> {
        for (index, rule) in self.placement.iter().enumerate().filter(|(_, rule)| rule.applies_to(job)) {
            let names = match rule.queue.as_deref() {
                None => return Err(Refusal::RefusedByRule { rule: index + 1, user: job.user.to_owned() }),
                Some(REQUESTED) => {
                    let is_ignored =
                        |name: &&str| rule.ignore.iter().any(|other| full_path(other) == full_path(name));
                    let Some(name) = job.requested.filter(|name| !is_ignored(name)) else { continue };
                    vec![name.to_owned()]
                }
                Some(queue) => {
                    // YARN's spelling of `first.last` finds a queue that came from there.
                    let imported = rule.candidates(queue, job, |text| text.replace('.', "_dot_"));
                    let configured =
                        |name: &String| name.contains("_dot_") && self.find_leaf(name, &|_| false).is_ok();
                    imported
                        .into_iter()
                        .filter(configured)
                        .chain(rule.candidates(queue, job, queue_name_for))
                        .collect()
                }
            };
            let existing = names.iter().find_map(|name| self.find_leaf(name, exists).ok());
            let mut made = names.iter().map(|name| self.find_leaf(name, &|path| rule.create || exists(path)));
            let first =
                made.next().map(|first| first.or_else(|refusal| made.find_map(Result::ok).ok_or(refusal)));
            match (existing.map(Ok).or(first), rule.if_missing) {
                (Some(Ok(path)), _) => return Ok(path),
                (_, IfMissing::Skip) => {}
                (_, IfMissing::Default) => return self.find_leaf(DEFAULT_QUEUE, exists),
                (Some(Err(refusal)), IfMissing::Refuse) => return Err(refusal),
                (None, IfMissing::Refuse) => break,
            }
        }
        Err(Refusal::NotPlaced { user: job.user.to_owned(), remedy: one_of(&self.root) })
    }

    /// Whether the same job could get another queue from another user.
    pub fn places_by_user(&self) -> bool {
        let personal = ["$user", GROUP, PRIMARY_GROUP, SECONDARY_GROUP];
        self.placement.iter().any(|rule| {
            let names_one = |queue: &String| personal.iter().any(|variable| queue.contains(variable));
            rule.users.is_some() || rule.groups.is_some() || rule.queue.as_ref().is_some_and(names_one)
        })
    }

    /// Finds a leaf by its full path, its path below root, its label value or its own name.
    pub fn find_leaf(&self, name: &str, exists: &dyn Fn(&str) -> bool) -> Result<String, Refusal> {
        let path = full_path(name);
        let lineage = self.lineage(&path);
        if lineage.kind == PathKind::Leaf {
            return Ok(path);
        }
        let leaves = || {
            self.root
                .descendants()
                .into_iter()
                .filter(|queue| queue.is_leaf())
                .map(|queue| queue.path.as_str())
        };
        match leaves().filter(|path| refers_to(name, path)).collect::<Vec<_>>().as_slice() {
            [only] => Ok((*only).to_owned()),
            [] if lineage.kind == PathKind::Created && exists(&path) => Ok(path),
            [] if lineage.kind == PathKind::Parent => {
                Err(Refusal::NotALeaf { remedy: one_of(lineage.queue), path })
            }
            [] => {
                let spellings =
                    leaves().flat_map(|path| [path, &path[names::ROOT.len() + 1..], last_name(path)]);
                let close = suggestion(name, spellings)
                    .and_then(|close| leaves().find(|path| refers_to(close, path)));
                let remedy =
                    close.map_or_else(|| one_of(&self.root), |path| format!("a leaf queue, perhaps {path}"));
                Err(Refusal::UnknownQueue { name: name.to_owned(), remedy })
            }
            several => Err(Refusal::AmbiguousQueue { name: name.to_owned(), candidates: some_of(several) }),
        }
    }

    /// Reads the rules, once the queues that they name are known.
    pub(super) fn build_placement(
        &self,
        file: &Option<At<Vec<At<format::Rule>>>>,
        found: &mut Findings,
    ) -> Vec<Rule> {
        let Some(At { value: rules, at }) = file else {
            return vec![Rule::to(REQUESTED), Rule::to(DEFAULT_QUEUE)];
        };
        if !(1..=MAX_RULES).contains(&rules.len()) {
            found.error(
                *at,
                format!(
                    "placement needs 1 to {MAX_RULES} rules; leave the key out to place jobs by their label"
                ),
            );
            return Vec::new();
        }
        rules.iter().map(|rule| self.build_rule(rule, found)).collect()
    }

    fn build_rule(&self, At { value: file, at }: &At<format::Rule>, found: &mut Findings) -> Rule {
        let queue = file.queue.as_ref().map(|queue| queue.value.0.clone());
        let create = file.create.unwrap_or(false);
        if queue.is_some() == file.refuse.unwrap_or(false) {
            found.error(*at, "a rule either places or refuses; give it `queue` or `refuse: true`");
        }
        if file.ignore.is_some() && queue.as_deref() != Some(REQUESTED) {
            found.error(*at, "`ignore` works only with `queue: $requested`; remove it");
        }
        if let Some(At { value, at }) = &file.queue
            && let Err(problem) = self.check_target(&value.0, create)
        {
            found.error(*at, problem);
        }
        if file.if_missing == Some(IfMissing::Default) && self.find_leaf(DEFAULT_QUEUE, &|_| false).is_err() {
            found.error(*at, "there is no leaf queue named default; add one, or change ifMissing");
        }
        let patterns = |list: &Option<Vec<_>>| list.is_some().then(|| strings(list));
        Rule {
            users: patterns(&file.users),
            groups: patterns(&file.groups),
            namespaces: patterns(&file.namespaces),
            apps: patterns(&file.apps),
            if_missing: file.if_missing.unwrap_or(Rule::to(queue.as_deref().unwrap_or_default()).if_missing),
            queue,
            create,
            ignore: strings(&file.ignore),
        }
    }

    fn check_target(&self, queue: &str, create: bool) -> Result<(), String> {
        if queue == REQUESTED {
            return Ok(());
        }
        let sample = VARIABLES.iter().fold(queue.to_owned(), |queue, variable| queue.replace(variable, "x"));
        if !sample.split('.').all(names::is_queue_name)
            || queue.contains(GROUP) && queue.contains(SECONDARY_GROUP)
        {
            let variables = VARIABLES.join(", ");
            return Err(format!(
                "{} is not a queue's path; use {REQUESTED} alone, or names and {variables}",
                quoted(queue)
            ));
        }
        let Some((fixed, _)) = queue.split_once('$') else {
            return self
                .find_leaf(queue, &|_| true)
                .map(drop)
                .map_err(|refusal| refusal.with_queue_action("name"));
        };
        let parent = fixed.rsplit_once('.').map_or(names::ROOT.to_owned(), |(parent, _)| full_path(parent));
        let lineage = self.lineage(&parent);
        if !matches!(lineage.kind, PathKind::Parent | PathKind::Created) {
            Err(format!("{parent} is not a parent queue; name one, or give it a childTemplate"))
        } else if create && lineage.queue.descendants().iter().all(|queue| queue.template.is_none()) {
            Err(format!("no queue can be created below {parent}; give it a childTemplate"))
        } else {
            Ok(())
        }
    }
}

/// The leaves below a queue, as the end of a sentence.
fn one_of(queue: &Queue) -> String {
    let leaves: Vec<_> =
        queue.descendants().into_iter().filter(|queue| queue.is_leaf()).map(|queue| &queue.path).collect();
    if leaves.is_empty() {
        format!("a queue below {}", queue.path)
    } else {
        format!("one of {}", some_of(leaves))
    }
}
