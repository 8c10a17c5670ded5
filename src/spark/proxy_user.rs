//! Finds the person for whom a gateway submits a job with `--proxy-user`.
//!
//! The name on the pod is only a claim. It counts if the API server says that the sender is an account in
//! the policy's `proxyUsers`, and that account may act for that person. Anyone else's claim is ignored.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;

use super::annotations::{Requester, decode};
use super::observe;
use crate::allocator::{Allocator, AppKey, Uid};
use crate::policy::{Refusal, Role, Terms};
use crate::report::diff::known_groups;

pub const SPARK_USER: &str = "SPARK_USER";
const LONGEST_NAME: usize = 256;

/// The short name by which a gateway calls itself. That of a service account is its last part.
pub fn own_name(gateway: &str) -> &str {
    gateway.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split(':').nth(1)).unwrap_or(gateway)
}

/// The user that Spark wrote on the pod.
///
/// A driver's arguments have `driver [--proxy-user NAME] --properties-file`. An executor has only
/// `SPARK_USER`, which without that option is the user of the driver's process. A job's settings, template
/// and arguments can add more of either, but cannot take Spark's away, so all have to agree.
fn claim(pod: &Pod, role: Role) -> Result<Option<&str>, Refusal> {
    let mut claims = BTreeSet::new();
    for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
        if role == Role::Driver {
            let args: Vec<_> = container.args.iter().flatten().map(String::as_str).collect();
            claims.extend((0..args.len()).filter_map(|start| match args[start..] {
                ["driver", "--proxy-user", name, ..] => Some(Some(name)),
                ["driver", "--properties-file", ..] => Some(None),
                _ => None,
            }));
        } else {
            let users = container.env.iter().flatten().filter(|variable| variable.name == SPARK_USER);
            claims.extend(users.map(|variable| variable.value.as_deref()));
        }
    }
    if claims.len() > 1 { Err(Refusal::ProxyAmbiguous) } else { Ok(claims.pop_first().flatten()) }
}

/// A person has none of the gateway's groups. The policy's `users` can give them some.
fn person(name: &str) -> Requester {
    Requester { user: name.to_owned(), groups: known_groups(name), ..Requester::default() }
}

/// The person whose job this pod starts, or `None` if it is the sender's own.
pub fn acted_for(
    ledger: &Allocator,
    pod: &Pod,
    role: Role,
    sender: &Requester,
) -> Result<Option<Requester>, Refusal> {
    let (policy, own) = (ledger.policy(), own_name(&sender.user));
    let Some(clients) = policy.clients_of(&sender.user) else { return Ok(None) };
    let Some(name) = claim(pod, role)?.filter(|name| *name != own && *name != sender.user) else {
        return Ok(None);
    };
    // A job that runs under the gateway's service account is somebody's own code.
    if sender.pod.as_ref().is_some_and(|bound| ledger.pod(&Uid::from(bound.uid.as_str())).is_some()) {
        return Err(Refusal::ProxyFromJob { user: name.to_owned() });
    }
    let person = person(name);
    // Kubernetes' own accounts are no people, so "*" and groups do not cover them.
    let is_person = (1..=LONGEST_NAME).contains(&name.len())
        && name.trim() == name
        && !name.contains(char::is_control)
        && !name.starts_with("system:");
    if clients.names(name) || is_person && clients.include(name, &policy.groups_of(name, &person.groups)) {
        return Ok(Some(person));
    }
    let hint = match role {
        Role::Driver => String::new(),
        Role::Executor => format!(", or set {SPARK_USER}={own} for a job of the gateway's own"),
    };
    Err(Refusal::ProxyNotPermitted { gateway: sender.user.clone(), user: name.to_owned(), hint })
}

/// The users under whom this sender may have started the executor's job, under an earlier `proxyUsers`.
pub fn earlier_users(ledger: &Allocator, pod: &Pod, role: Role, sender: &Requester) -> Vec<Requester> {
    if role == Role::Driver {
        return Vec::new();
    }
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let jobs = ledger.jobs_named(namespace, observe::app_id(pod)).map(|(job, _)| job).filter(|job| {
        let gateway = || job.terms.as_deref().and_then(decode::<Terms>)?.gateway;
        matches!(job.key, AppKey::Client(_))
            && *job.user != *sender.user
            && claim(pod, role) == Ok(Some(&job.user))
            && gateway().as_ref() == Some(&sender.user)
    });
    let itself = ledger.policy().clients_of(&sender.user).map(|_| sender.clone());
    jobs.map(|job| person(&job.user)).chain(itself).collect()
}
