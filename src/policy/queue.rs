//! The tree of queues as the policy configures it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::format::{self, Audience, strings};
use super::partitions::DEFAULT_PARTITION;
use super::settings::Settings;
use super::shares::Shares;

/// Levels of queues below root.
pub const MAX_DEPTH: usize = 16;

/// Groups that may change any Spark pod anyway.
const SUPERUSERS: [&str; 2] = ["system:masters", "sparkyard:emergency"];

/// A configured queue, or the template of created ones.
#[derive(Debug, PartialEq)]
pub struct Queue {
    /// The full path; that of a template ends in `*`.
    pub path: String,
    pub shares: Shares,
    pub priority: i32,
    pub settings: Settings,
    pub limits: Limits,
    pub acl: Acl,
    pub stopped: bool,
    pub children: BTreeMap<String, Arc<Queue>>,
    pub template: Option<Arc<Queue>>,
    pub max_created: u32,
}

impl Queue {
    pub fn is_leaf(&self) -> bool {
        self.children.is_empty() && self.template.is_none()
    }

    /// This queue and all configured queues below it, parents first.
    pub fn descendants(&self) -> Vec<&Queue> {
        std::iter::once(self).chain(self.children.values().flat_map(|child| child.descendants())).collect()
    }

    /// Whether `minUserShare` limits anyone in this queue, in one below it or in a created one.
    pub(super) fn limits_users(&self) -> bool {
        self.settings.min_user_share < 1.0
            || self.children.values().chain(&self.template).any(|below| below.limits_users())
    }

    pub fn open_partitions(&self) -> impl Iterator<Item = &str> {
        let others = self.shares.iter().map(|(name, _)| name).filter(|name| *name != DEFAULT_PARTITION);
        std::iter::once(DEFAULT_PARTITION).chain(others)
    }
}

/// Limits on the number of applications in a queue and all below it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Limits {
    pub running: Option<u32>,
    pub running_per_user: Option<u32>,
    pub apps: Option<u32>,
    pub apps_per_user: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Acl {
    pub submit: Option<People>,
    pub admin: Option<People>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct People {
    users: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl People {
    pub fn is_everyone(&self) -> bool {
        self.users.contains("*") || self.groups.contains("*")
    }

    pub fn names(&self, user: &str) -> bool {
        self.users.contains(user)
    }

    pub fn include(&self, user: &str, groups: &[String]) -> bool {
        self.is_everyone() || self.names(user) || groups.iter().any(|group| self.groups.contains(group))
    }
}

impl From<&Audience> for People {
    fn from(audience: &Audience) -> Self {
        match audience {
            Audience::Everyone(()) => Self { users: ["*".to_owned()].into(), groups: BTreeSet::new() },
            Audience::Listed(listed) => Self {
                users: strings(&listed.users).into_iter().collect(),
                groups: strings(&listed.groups).into_iter().collect(),
            },
        }
    }
}

impl From<&format::Acl> for Acl {
    fn from(file: &format::Acl) -> Self {
        Self { submit: file.submit.as_ref().map(People::from), admin: file.admin.as_ref().map(People::from) }
    }
}

/// What kind of queue a path names in the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PathKind {
    /// A configured leaf.
    Leaf,
    /// A leaf that a `childTemplate` can make.
    Created,
    /// A configured parent.
    Parent,
    Unknown,
}

/// The queues and templates along a path, as far as the policy knows it.
#[derive(Debug)]
pub struct Lineage<'a> {
    /// Root first, each with its real path.
    pub steps: Vec<(&'a str, &'a Arc<Queue>)>,
    /// The last of the steps.
    pub queue: &'a Arc<Queue>,
    pub kind: PathKind,
}

impl<'a> Lineage<'a> {
    pub(super) fn trace(root: &'a Arc<Queue>, path: &'a str) -> Self {
        let mut lineage = Self { steps: vec![(&root.path, root)], queue: root, kind: PathKind::Unknown };
        let mut names = path.split('.');
        if names.next() != Some(&root.path) {
            return lineage;
        }
        let (mut end, mut created) = (root.path.len(), false);
        for name in names {
            let template = lineage.queue.template.as_ref().filter(|_| super::names::is_queue_name(name));
            let configured = lineage.queue.children.get(name);
            let Some(next) = configured.or(template) else { return lineage };
            created |= configured.is_none();
            end += 1 + name.len();
            lineage.steps.push((&path[..end], next));
            lineage.queue = next;
        }
        lineage.kind = match (created, lineage.queue.is_leaf()) {
            (true, _) => PathKind::Created,
            (false, true) => PathKind::Leaf,
            (false, false) => PathKind::Parent,
        };
        lineage
    }

    /// Whether a user may kill or move others' jobs. With no admin list on the path, only the cluster's
    /// own administrators may.
    pub fn may_administer(&self, user: &str, groups: &[String]) -> bool {
        groups.iter().any(|group| SUPERUSERS.contains(&group.as_str()))
            || self
                .steps
                .iter()
                .flat_map(|(_, queue)| &queue.acl.admin)
                .any(|people| people.include(user, groups))
    }

    /// Whether a user may submit. Rights add up along the path, and with no submit list on it anyone may.
    pub fn may_submit(&self, user: &str, groups: &[String]) -> bool {
        let acls = || self.steps.iter().map(|(_, queue)| &queue.acl);
        acls().all(|acl| acl.submit.is_none())
            || acls()
                .flat_map(|acl| acl.submit.iter().chain(&acl.admin))
                .any(|people| people.include(user, groups))
    }
}
