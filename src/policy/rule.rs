//! One placement rule: which jobs it applies to, and which queue names it gives them.

use super::format::IfMissing;
use super::text::matches_any;

pub(super) const REQUESTED: &str = "$requested";
pub(super) const GROUP: &str = "$group";
pub(super) const PRIMARY_GROUP: &str = "$primaryGroup";
pub(super) const SECONDARY_GROUP: &str = "$secondaryGroup";
pub(super) const VARIABLES: [&str; 6] =
    ["$user", "$namespace", "$app", GROUP, PRIMARY_GROUP, SECONDARY_GROUP];

/// What placement rules can ask about a job.
#[derive(Debug, Clone, Copy)]
pub struct Submission<'a> {
    pub requested: Option<&'a str>,
    pub user: &'a str,
    pub groups: &'a [String],
    pub namespace: &'a str,
    pub app: &'a str,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Rule {
    pub(super) users: Option<Vec<String>>,
    pub(super) groups: Option<Vec<String>>,
    pub(super) namespaces: Option<Vec<String>>,
    pub(super) apps: Option<Vec<String>>,
    /// The queue to place the job in, or `None` to refuse it.
    pub(super) queue: Option<String>,
    pub(super) create: bool,
    pub(super) if_missing: IfMissing,
    pub(super) ignore: Vec<String>,
}

impl Rule {
    pub(super) fn to(queue: &str) -> Self {
        let if_missing = if queue == REQUESTED { IfMissing::Refuse } else { IfMissing::Skip };
        Self {
            users: None,
            groups: None,
            namespaces: None,
            apps: None,
            queue: Some(queue.to_owned()),
            create: false,
            if_missing,
            ignore: Vec::new(),
        }
    }

    pub(super) fn applies_to(&self, job: &Submission<'_>) -> bool {
        let accepts = |patterns: &Option<Vec<String>>, name: &str| {
            patterns.as_ref().is_none_or(|patterns| matches_any(patterns, name))
        };
        accepts(&self.users, job.user)
            && accepts(&self.namespaces, job.namespace)
            && accepts(&self.apps, job.app)
            && (self.groups.is_none() || job.groups.iter().any(|group| accepts(&self.groups, group)))
    }

    /// The names that `queue` can stand for, best first. Groups of Kubernetes' own, which everyone
    /// has, count only where the rule asks for them.
    pub(super) fn candidates(
        &self,
        queue: &str,
        job: &Submission<'_>,
        name_for: fn(&str) -> String,
    ) -> Vec<String> {
        let own_groups =
            || job.groups.iter().map(String::as_str).filter(|group| !group.starts_with("system:"));
        let mut candidates = vec![queue.to_owned()];
        for variable in VARIABLES.into_iter().filter(|variable| queue.contains(variable)) {
            let values: Vec<&str> = match (variable, &self.groups) {
                ("$user", _) => vec![job.user],
                ("$namespace", _) => vec![job.namespace],
                ("$app", _) => vec![job.app],
                (PRIMARY_GROUP, _) => own_groups().take(1).collect(),
                (SECONDARY_GROUP, _) => own_groups().skip(1).collect(),
                (_, Some(patterns)) => job
                    .groups
                    .iter()
                    .map(String::as_str)
                    .filter(|group| matches_any(patterns, group))
                    .collect(),
                (_, None) => own_groups().collect(),
            };
            let names: Vec<_> = values.into_iter().filter(|value| !value.is_empty()).map(name_for).collect();
            candidates = candidates
                .iter()
                .flat_map(|queue| names.iter().map(|name| queue.replace(variable, name)))
                .collect();
        }
        candidates
    }
}
