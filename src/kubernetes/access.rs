//! Asks the API server whose a bearer token is and what they may see, and remembers it briefly.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::api::{CallError, within};
use super::config_maps::STATUS_NAME;
use crate::policy::names::short_hash;
use crate::spark::annotations::Requester;

/// A token for this audience is good here and useless at the API server.
const AUDIENCE: &str = "sparkyard";
const REMEMBERED_FOR: Duration = Duration::from_secs(30);
const MAX_TOKENS: usize = 1000;
const MAX_RIGHTS_PER_TOKEN: usize = 300;
const CONCURRENT_REVIEWS: usize = 8;
const DEADLINE: Duration = Duration::from_secs(3);

pub struct AccessReviews {
    client: Client,
    /// Sparkyard's own.
    namespace: String,
    /// By the token's hash. Refused tokens are not kept, so they cannot push good ones out.
    known: Mutex<HashMap<String, Arc<Identity>>>,
    /// Apart, so that a flood of bad tokens does not hold up callers who are known.
    token_turns: Semaphore,
    right_turns: Semaphore,
}

/// A caller for whom the API server has vouched.
pub struct Identity {
    pub requester: Requester,
    info: UserInfo,
    since: Instant,
    rights: Mutex<HashMap<Right, bool>>,
}

impl Identity {
    fn new(info: UserInfo) -> Self {
        let (user, groups) =
            (info.username.clone().unwrap_or_default(), info.groups.clone().unwrap_or_default());
        Self {
            requester: Requester { user, groups, ..Requester::default() },
            info,
            since: Instant::now(),
            rights: Mutex::default(),
        }
    }

    fn is_fresh(&self) -> bool {
        self.since.elapsed() < REMEMBERED_FOR
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Right {
    /// Reading the stored status, which holds every queue, node and live application.
    SeeAll,
    /// In one namespace, or in all.
    ListPods(Option<String>),
}

impl AccessReviews {
    pub(super) fn new(client: Client, namespace: String) -> Self {
        let turns = || Semaphore::new(CONCURRENT_REVIEWS);
        Self { client, namespace, known: Mutex::default(), token_turns: turns(), right_turns: turns() }
    }

    fn remember(&self, hash: String, identity: Arc<Identity>) {
        let mut known = self.known.lock();
        known.retain(|_, other| other.is_fresh());
        if known.len() < MAX_TOKENS {
            known.insert(hash, identity);
        }
    }

    /// `None` if the API server does not accept the token.
    pub async fn identify(&self, token: &str) -> Result<Option<Arc<Identity>>, CallError> {
        let hash = short_hash(token, 32);
        let known = || self.known.lock().get(&hash).filter(|known| known.is_fresh()).cloned();
        if let Some(identity) = known() {
            return Ok(Some(identity));
        }
        let _turn = self.token_turns.acquire().await;
        for audiences in [None, Some(vec![AUDIENCE.to_owned()])] {
            let spec = TokenReviewSpec { token: Some(token.to_owned()), audiences: audiences.clone() };
            let (api, review) =
                (Api::all(self.client.clone()), TokenReview { spec, ..TokenReview::default() });
            let status = within(DEADLINE, api.create(&PostParams::default(), &review))
                .await?
                .status
                .unwrap_or_default();
            let is_for_us = audiences.is_none() || status.audiences == audiences;
            if let Some(info) = status.user.filter(|_| status.authenticated == Some(true) && is_for_us) {
                let identity = Arc::new(Identity::new(info));
                self.remember(hash, identity.clone());
                return Ok(Some(identity));
            }
        }
        Ok(None)
    }

    pub async fn allows(&self, who: &Identity, right: Right) -> Result<bool, CallError> {
        if let Some(allowed) = who.rights.lock().get(&right) {
            return Ok(*allowed);
        }
        let (verb, resource, namespace, name) = match &right {
            Right::SeeAll => ("get", "configmaps", Some(self.namespace.clone()), Some(STATUS_NAME)),
            Right::ListPods(namespace) => ("list", "pods", namespace.clone(), None),
        };
        let UserInfo { username: user, groups, uid, extra } = who.info.clone();
        let resource_attributes = Some(ResourceAttributes {
            verb: Some(verb.to_owned()),
            resource: Some(resource.to_owned()),
            name: name.map(str::to_owned),
            namespace,
            ..ResourceAttributes::default()
        });
        let spec = SubjectAccessReviewSpec {
            user,
            groups,
            uid,
            extra,
            resource_attributes,
            non_resource_attributes: None,
        };
        let (api, review) =
            (Api::all(self.client.clone()), SubjectAccessReview { spec, ..SubjectAccessReview::default() });
        let _turn = self.right_turns.acquire().await;
        let answer = within(DEADLINE, api.create(&PostParams::default(), &review)).await?;
        let allowed = answer.status.is_some_and(|status| status.allowed);
        let mut rights = who.rights.lock();
        if rights.len() < MAX_RIGHTS_PER_TOKEN {
            rights.insert(right, allowed);
        }
        Ok(allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn tokens_are_remembered_up_to_a_bound_and_old_ones_make_room() {
        let replica = crate::testing::offline("queues: [{name: a}]");
        let (reviews, fresh) = (&replica.access, Arc::new(Identity::new(UserInfo::default())));
        let old = Identity { since: Instant::now() - REMEMBERED_FOR, ..Identity::new(UserInfo::default()) };
        reviews.remember("old".to_owned(), Arc::new(old));
        (0..MAX_TOKENS + 5).for_each(|number| reviews.remember(number.to_string(), fresh.clone()));
        let known = reviews.known.lock();
        assert_eq!((known.len(), known.contains_key("old")), (MAX_TOKENS, false));
    }
}
