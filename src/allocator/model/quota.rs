//! A namespace's ResourceQuotas, and whether they have room for a pod.

use serde::{Deserialize, Serialize};

use super::keys::Name;
use super::shape::Requirement;
use crate::policy::{Labels, Refusal};
use crate::resources::{Amount, PODS, Resources, format_amount};

#[derive(Debug, Clone, PartialEq)]
pub struct Quota {
    pub name: Name,
    /// It covers the pods whose [`QuotaCharge::scopes`] meet all of these.
    pub scopes: Vec<Requirement>,
    pub limits: Vec<QuotaLimit>,
}

/// One entry of a quota's `hard`.
#[derive(Debug, Clone, PartialEq)]
pub struct QuotaLimit {
    /// As it is written, such as `limits.memory`.
    pub key: Name,
    pub resource: Name,
    /// Whether it sums the pods' limits and not their requests.
    pub sums_limits: bool,
    pub hard: Amount,
    pub used: Amount,
}

/// What a pod takes of the quotas that cover it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct QuotaCharge {
    /// These include 1 of the resource `pods`.
    pub requests: Resources,
    pub limits: Resources,
    /// The scopes that it is in, such as `NotTerminating`. `PriorityClass` has the class as its value.
    pub scopes: Labels,
}

/// The entry of a quota that has too little left.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("ResourceQuota {quota} ({key}: {hard})")]
pub struct Shortage {
    pub quota: Name,
    pub key: Name,
    pub hard: String,
}

/// Stored on an executor that waits for quota. Its own requests are next to nothing meanwhile.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deferral {
    #[serde(flatten)]
    pub shortage: Shortage,
    pub charge: QuotaCharge,
}

impl Shortage {
    pub fn refusal(&self) -> Refusal {
        Refusal::QuotaTaken { quota: self.to_string() }
    }
}

impl QuotaLimit {
    pub fn counts_pods(&self) -> bool {
        *self.resource == *PODS
    }

    pub fn free(&self) -> Amount {
        self.hard - self.used
    }
}

impl QuotaCharge {
    /// The entries that bear on this pod, each with its quota.
    pub fn limits_in<'a>(&'a self, quotas: &'a [Quota]) -> impl Iterator<Item = (&'a Quota, &'a QuotaLimit)> {
        let is_met = |scope: &Requirement| {
            scope.holds_for(scope.key.as_ref().and_then(|key| self.scopes.get(key)).map(String::as_str))
        };
        let covering = quotas.iter().filter(move |quota| quota.scopes.iter().all(is_met));
        let limits = covering.flat_map(|quota| quota.limits.iter().map(move |limit| (quota, limit)));
        limits.filter(|(_, limit)| self.amount(limit, &Resources::default()) > 0)
    }

    /// What the pod and `more` requests take of one entry. Their limits are not known, so they are
    /// taken to stand to their requests as this pod's do.
    fn amount(&self, limit: &QuotaLimit, more: &Resources) -> Amount {
        let (request, more) = (self.requests.get(&limit.resource), more.get(&limit.resource));
        let own = if limit.sums_limits { self.limits.get(&limit.resource).max(request) } else { request };
        own.saturating_add(if request > 0 { more.saturating_mul(own) / request } else { more })
    }

    /// The first entry in whose `room` the pod does not fit together with `more` requests.
    /// `room` leaves an entry out by giving `None`.
    pub fn shortage(
        &self,
        quotas: &[Quota],
        more: &Resources,
        room: impl Fn(&QuotaLimit) -> Option<Amount>,
    ) -> Option<Shortage> {
        let is_short = |limit: &QuotaLimit| room(limit).is_some_and(|room| self.amount(limit, more) > room);
        self.limits_in(quotas).find(|(_, limit)| is_short(limit)).map(|(quota, limit)| Shortage {
            quota: quota.name.clone(),
            key: limit.key.clone(),
            hard: format_amount(&limit.resource, limit.hard),
        })
    }
}
