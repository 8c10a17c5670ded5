//! Who may submit to a queue or administer it now, and no longer would.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::keys::Keys;
use crate::policy::text::quoted;
use crate::policy::{PathKind, Policy, Queue};

#[derive(Debug, Serialize)]
pub struct LostAccess {
    /// Such as `group "analysts"`.
    pub who: String,
    /// `submit` or `admin`, as in `acl`.
    pub right: &'static str,
    /// Leaves and templates that stay in the policy.
    pub queues: Vec<String>,
}

/// The users and groups that a policy names anywhere.
pub struct People {
    pub users: BTreeSet<String>,
    pub groups: BTreeSet<String>,
}

impl People {
    pub fn named_in(keys: &Keys) -> Self {
        let named = |list| keys.names_under(list).filter(|name| !name.contains(['*', '?'])).collect();
        Self { users: named("users"), groups: named("groups") }
    }
}

/// The groups that Kubernetes is sure to give this user.
pub fn known_groups(user: &str) -> Vec<String> {
    let account = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
    let of_account = account.into_iter().flat_map(|(namespace, _)| {
        ["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]
    });
    of_account.chain(["system:authenticated".to_owned()]).collect()
}

/// Somebody whose rights are compared, with their groups under the old policy and under the new one.
struct Person<'a> {
    who: String,
    user: &'a str,
    groups: [Vec<String>; 2],
}

pub fn lost(people: &People, old: &Policy, new: &Policy) -> Vec<LostAccess> {
    let person = |who: String, user, group: Option<&String>| {
        let groups: Vec<_> = known_groups(user).into_iter().chain(group.cloned()).collect();
        Person { who, user, groups: [old, new].map(|policy| policy.groups_of(user, &groups)) }
    };
    let all: Vec<_> = std::iter::once(person("everyone who is not listed".to_owned(), "", None))
        .chain(people.groups.iter().map(|group| person(format!("group {}", quoted(group)), "", Some(group))))
        .chain(people.users.iter().map(|user| person(format!("user {}", quoted(user)), user, None)))
        .collect();
    let regrouped: Vec<_> = (0..all.len()).filter(|at| all[*at].groups[0] != all[*at].groups[1]).collect();
    let everybody: Vec<_> = (0..all.len()).collect();

    let mut lost = BTreeMap::<_, Vec<String>>::new();
    for leaf in leaves(&old.root) {
        // A template stands for any queue that is made from it.
        let path = leaf.replace('*', "any-created-queue");
        let lineages = [old.lineage(&path), new.lineage(&path)];
        if !matches!(lineages[1].kind, PathKind::Leaf | PathKind::Created) {
            continue;
        }
        let acls = |side: usize| lineages[side].steps.iter().map(|(_, queue)| &queue.acl);
        for right in ["submit", "admin"] {
            let may = |Person { user, groups, .. }: &Person, side: usize| match right {
                "submit" => lineages[side].may_submit(user, &groups[side]),
                _ => lineages[side].may_administer(user, &groups[side]),
            };
            let asked = if acls(0).eq(acls(1)) { &regrouped } else { &everybody };
            let losers = asked.iter().filter(|at| may(&all[**at], 0) && !may(&all[**at], 1));
            // The first of all is everyone, who includes the others.
            for at in losers {
                lost.entry((*at, right)).or_default().push(leaf.to_owned());
                if *at == 0 {
                    break;
                }
            }
        }
    }
    lost.into_iter()
        .map(|((at, right), queues)| LostAccess { who: all[at].who.clone(), right, queues })
        .collect()
}

/// The paths of the leaves, and of the templates for leaves.
fn leaves(queue: &Queue) -> Vec<&str> {
    if queue.is_leaf() {
        return vec![&queue.path];
    }
    queue.children.values().chain(&queue.template).flat_map(|child| leaves(child)).collect()
}
