//! One request: who sends it, what they may see, and which application they mean.
//!
//! The token is the only proof, on every port. A follower passes it on and the leader checks it, so
//! a certificate for the peer port gives no right to read or to order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use futures::future::try_join_all;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::error::ApiError;
use super::site::Site;
use crate::allocator::Name;
use crate::kubernetes::{Identity, Right};
use crate::policy::Policy;
use crate::policy::names::is_object_name;
use crate::policy::text::quoted;
use crate::report::{AppView, Report};
use crate::spark::annotations::Requester;

/// The most namespaces for which a caller's rights are checked. Each costs a call to the API server.
const MAX_NAMESPACES_ASKED: usize = 250;
const CANDIDATES_SHOWN: usize = 5;

pub struct Call {
    pub site: Arc<Site>,
    token: Option<String>,
    uri: Uri,
}

impl FromRequestParts<Arc<Site>> for Call {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, site: &Arc<Site>) -> Result<Self, Infallible> {
        let token = bearer_token(&head.headers).map(str::to_owned);
        Ok(Self { site: site.clone(), token, uri: head.uri.clone() })
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

/// The applications that a caller may see.
#[derive(Default)]
pub struct Visible {
    /// Those in which they see every application. `None` is all.
    namespaces: Option<HashSet<Name>>,
    /// The UIDs of others, to which they may give orders.
    in_their_charge: HashSet<Name>,
}

impl Visible {
    fn only(namespaces: impl IntoIterator<Item = Name>) -> Self {
        Self { namespaces: Some(namespaces.into_iter().collect()), ..Self::default() }
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
    }

    pub fn shows(&self, app: &AppView) -> bool {
        self.covers(&app.namespace) || self.in_their_charge.contains(&app.uid)
    }
}

#[derive(Deserialize)]
struct NamespaceParameter {
    namespace: Option<String>,
}

/// Whether the caller owns the application or administers its queue. The order itself checks again.
pub fn may_order(policy: &Policy, Requester { user, groups, .. }: &Requester, app: &AppView) -> bool {
    *app.user == **user || policy.lineage(&app.queue).may_administer(user, &policy.groups_of(user, groups))
}

impl Call {
    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        let read = Query::try_from_uri(&self.uri).map(|Query(query)| query);
        read.map_err(|error| ApiError::bad_request(error.body_text()))
    }

    /// The `namespace` parameter, which every route for applications takes.
    fn namespace(&self) -> Result<Option<Name>, ApiError> {
        match self.query::<NamespaceParameter>()?.namespace.filter(|name| !name.is_empty()) {
            Some(name) if !is_object_name(&name) => Err(ApiError::bad_request(format!(
                "{} is no namespace's name; check its spelling",
                quoted(&name)
            ))),
            name => Ok(name.map(Name::from)),
        }
    }

    pub async fn identity(&self) -> Result<Arc<Identity>, ApiError> {
        let unknown = |message| ApiError::new(StatusCode::UNAUTHORIZED, message);
        let token = self.token.as_ref().ok_or_else(|| {
            unknown("this needs a Kubernetes token; send it over HTTPS or a port-forward, in the header Authorization: Bearer TOKEN")
        })?;
        let identity = self.site.replica.access.identify(token).await?;
        identity.ok_or_else(|| unknown("the API server does not accept this token; it may have expired"))
    }

    pub async fn sees_all(&self) -> Result<bool, ApiError> {
        Ok(self.site.anonymous_read
            || self.site.replica.access.allows(&*self.identity().await?, Right::SeeAll).await?)
    }

    pub async fn require_viewer(&self) -> Result<(), ApiError> {
        if self.sees_all().await? {
            return Ok(());
        }
        Err(ApiError::forbidden(format!(
            "user {} may see only the applications of namespaces in which they may list pods; \
             ask an administrator for the Role sparkyard-viewer in namespace {}",
            quoted(&self.identity().await?.requester.user),
            self.site.replica.options.namespace
        )))
    }

    async fn report(&self) -> Result<Arc<Report>, ApiError> {
        self.site.require_serving()?;
        Ok(self.site.replica.report().await)
    }

    /// The report, for a caller who may see all of it.
    pub async fn full_report(&self) -> Result<Arc<Report>, ApiError> {
        self.require_viewer().await?;
        self.report().await
    }

    /// Which of these namespaces the caller may see.
    async fn visible_namespaces(&self, namespaces: BTreeSet<Name>) -> Result<Visible, ApiError> {
        if self.sees_all().await? {
            return Ok(Visible::default());
        }
        let (replica, who) = (&self.site.replica, self.identity().await?);
        if replica.access.allows(&who, Right::ListPods(None)).await? {
            return Ok(Visible::default());
        }
        if namespaces.len() > MAX_NAMESPACES_ASKED {
            return Err(ApiError::bad_request(format!(
                "more than {MAX_NAMESPACES_ASKED} namespaces have applications; name yours in the filter namespace"
            )));
        }
        let asked = namespaces
            .iter()
            .map(|name| replica.access.allows(&who, Right::ListPods(Some(name.to_string()))));
        let answers = try_join_all(asked).await?;
        Ok(Visible::only(namespaces.into_iter().zip(answers).filter_map(|(name, may)| may.then_some(name))))
    }

    /// Which of these applications the caller may see.
    pub async fn visible(&self, apps: &[Arc<AppView>]) -> Result<Visible, ApiError> {
        if self.sees_all().await? {
            return Ok(Visible::default());
        }
        let namespaces: HashSet<_> = apps.iter().map(|app| &app.namespace).collect();
        let mut visible = self.visible_namespaces(namespaces.into_iter().cloned().collect()).await?;
        let (who, policy, mut answers) = (self.identity().await?, self.site.policy(), HashMap::new());
        // An observed job takes no orders, and its user and queue are only what they would be.
        for app in apps.iter().filter(|app| app.observed.is_none()) {
            let answer = answers.entry((&app.user, &app.queue));
            if *answer.or_insert_with(|| may_order(&policy, &who.requester, app)) {
                visible.in_their_charge.insert(app.uid.clone());
            }
        }
        Ok(visible)
    }

    /// The report, and the part of its applications that the caller may see and asks for.
    pub async fn apps(&self) -> Result<(Arc<Report>, Visible), ApiError> {
        self.sees_all().await?;
        let report = self.report().await?;
        let Some(name) = self.namespace()? else {
            let visible = self.visible(&report.apps).await?;
            return Ok((report, visible));
        };
        if self.visible_namespaces([name.clone()].into()).await?.covers(&name) {
            return Ok((report, Visible::only([name])));
        }
        let there: Vec<_> = report.apps.iter().filter(|app| app.namespace == name).cloned().collect();
        let Visible { in_their_charge, .. } = self.visible(&there).await?;
        if in_their_charge.is_empty() {
            return Err(ApiError::forbidden(format!(
                "user {} may not list pods in namespace {name}, and so cannot see its applications",
                quoted(&self.identity().await?.requester.user)
            )));
        }
        Ok((report, Visible { in_their_charge, ..Visible::only([]) }))
    }

    /// The one application of this name. One that the caller may not see is not found, unless `by` may
    /// give orders to it.
    pub async fn app(
        &self,
        name: &str,
        by: Option<&Requester>,
    ) -> Result<(Arc<Report>, Arc<AppView>), ApiError> {
        self.sees_all().await?;
        let has_history = self.site.replica.has_history();
        let (report, namespace, policy) = (self.report().await?, self.namespace()?, self.site.policy());
        let mut found: Vec<_> = report.find(name).cloned().collect();
        // A match by UID wins, since a user could name an application after another's UID.
        if found.iter().any(|app| *app.uid == *name) {
            found.retain(|app| *app.uid == *name);
        }
        found.retain(|app| namespace.as_ref().is_none_or(|namespace| app.namespace == *namespace));
        let visible = self.visible(&found).await?;
        found.retain(|app| visible.shows(app) || by.is_some_and(|by| may_order(&policy, by, app)));
        if found.is_empty() && !has_history {
            return Err(ApiError::unavailable(format!(
                "no live application that you may see is called {}, and those that have ended \
                 are not known until there is a leader; try again",
                quoted(name)
            )));
        }
        Ok((report, only_match(name, found)?))
    }
}

/// Picks one of the matches. Within a namespace, a reused name means its live run, or else its latest.
/// Matches in several namespaces are an error, since a repeated kill could otherwise hit somebody else's
/// job.
fn only_match(name: &str, found: Vec<Arc<AppView>>) -> Result<Arc<AppView>, ApiError> {
    let first = found.first().ok_or_else(|| {
        ApiError::not_found(format!(
            "there is no application {} that you may see; check its id",
            quoted(name)
        ))
    })?;
    let others: Vec<_> = found[1..]
        .iter()
        .filter(|other| other.namespace != first.namespace || !other.state.has_ended())
        .collect();
    if others.is_empty() {
        return Ok(first.clone());
    }
    let listed = [first].into_iter().chain(others).take(CANDIDATES_SHOWN);
    let listed: Vec<_> = listed.map(|app| format!("{} in namespace {}", app.uid, app.namespace)).collect();
    let message =
        format!("several applications are called {}; use a uid: {}", quoted(name), listed.join(", "));
    Err(ApiError::new(StatusCode::CONFLICT, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::AppState::{self, Killed, Running};

    #[test]
    fn a_reused_name_means_the_live_run_and_never_another_namespaces() {
        let pick = |apps: &[(&str, &str, AppState)]| {
            let app = |(uid, namespace, state): &(&str, &str, AppState)| {
                Arc::new(AppView {
                    uid: (*uid).into(),
                    namespace: (*namespace).into(),
                    state: *state,
                    ..AppView::default()
                })
            };
            only_match("job", apps.iter().map(app).collect())
                .map_or_else(|error| error.message, |app| app.uid.to_string())
        };
        assert_eq!(pick(&[("1", "a", Running), ("2", "a", Killed)]), "1");
        assert!(
            pick(&[("1", "b", Running), ("2", "a", Killed)]).ends_with("1 in namespace b, 2 in namespace a")
        );
        assert!(pick(&[("1", "a", Running), ("2", "a", Running)]).starts_with("several applications"));
        assert!(pick(&[]).starts_with("there is no application"));
    }
}
