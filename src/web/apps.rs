//! `/api/v1/apps`: searching, sorting and paging, one application in full, and orders to it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{VariantArray, VariantNames};

use super::call::{Call, may_order};
use super::error::ApiError;
use crate::allocator::Order;
use crate::kubernetes::give_order;
use crate::policy::text::quoted;
use crate::report::{self, AppState, AppView, Filter};

const PODS_SHOWN: usize = 500;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    search: String,
    state: String,
    queue: String,
    user: String,
    waiting: bool,
    sort: String,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "camelCase")]
enum SortKey {
    Name,
    User,
    Queue,
    State,
    Priority,
    Submitted,
    WaitSeconds,
    RunSeconds,
    Cpu,
    Memory,
    CoreSeconds,
}

impl SortKey {
    fn compare(self, a: &AppView, b: &AppView) -> Ordering {
        match self {
            Self::Name => a.name.cmp(&b.name),
            Self::User => a.user.cmp(&b.user),
            Self::Queue => a.queue.cmp(&b.queue),
            Self::State => a.state.cmp(&b.state),
            Self::Priority => a.priority.cmp(&b.priority),
            Self::Submitted => a.submitted.cmp(&b.submitted),
            Self::WaitSeconds => a.wait_seconds.cmp(&b.wait_seconds),
            Self::RunSeconds => a.run_seconds.cmp(&b.run_seconds),
            Self::Cpu => a.used.cpu().cmp(&b.used.cpu()),
            Self::Memory => a.used.memory().cmp(&b.used.memory()),
            Self::CoreSeconds => a.spent.core_seconds.cmp(&b.spent.core_seconds),
        }
    }
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A parameter as a filter's list: empty lets everything through.
pub fn at_most_one(text: &str) -> Vec<String> {
    Some(text.to_owned()).filter(|text| !text.is_empty()).into_iter().collect()
}

struct AppQuery {
    filter: Filter,
    states: Vec<AppState>,
    only_waiting: bool,
    /// The key, and whether the order is descending.
    sort: Option<(SortKey, bool)>,
    offset: usize,
    limit: usize,
}

#[derive(Serialize)]
struct AppPage {
    items: Vec<Arc<AppView>>,
    /// The number of matches, before `offset` and `limit` apply.
    total: usize,
    /// The number of matches in each state, and of those that wait, before the filters `state` and
    /// `waiting` apply.
    counts: BTreeMap<&'static str, usize>,
}

impl AppQuery {
    fn new(asked: Parameters) -> Result<Self, ApiError> {
        let unknown = |what: &str, value: &str, known: &[&str]| {
            ApiError::bad_request(format!(
                "{what} {} is not known; use one of {}",
                quoted(value),
                known.join(", ")
            ))
        };
        let known_states: Vec<&str> = AppState::VARIANTS.iter().map(Into::into).collect();
        let state = |name| AppState::from_str(name).map_err(|_| unknown("state", name, &known_states));
        let key = asked.sort.strip_prefix('-').unwrap_or(&asked.sort);
        let sort = (!asked.sort.is_empty()).then(|| SortKey::from_str(key));
        let sort = sort.transpose().map_err(|_| unknown("sort", key, SortKey::VARIANTS))?;
        Ok(Self {
            states: items(&asked.state).map(state).collect::<Result<_, _>>()?,
            only_waiting: asked.waiting,
            sort: sort.map(|key| (key, asked.sort.starts_with('-'))),
            offset: asked.offset,
            limit: asked.limit.unwrap_or(usize::MAX),
            filter: Filter {
                queues: at_most_one(&asked.queue),
                users: at_most_one(&asked.user),
                search: asked.search,
                ..Filter::default()
            },
        })
    }

    fn page<'a>(&self, apps: impl Iterator<Item = &'a Arc<AppView>>) -> AppPage {
        let (mut picked, mut counts) = (Vec::new(), BTreeMap::new());
        for app in apps.filter(|app| self.filter.admits(app)) {
            *counts.entry(app.state.into()).or_default() += 1;
            *counts.entry("waiting").or_default() += usize::from(app.wait.is_some());
            if (self.states.is_empty() || self.states.contains(&app.state))
                && (!self.only_waiting || app.wait.is_some())
            {
                picked.push(app);
            }
        }
        if let Some((key, is_descending)) = self.sort {
            picked.sort_by(|a, b| if is_descending { key.compare(b, a) } else { key.compare(a, b) });
        }
        let total = picked.len();
        AppPage {
            items: picked.into_iter().skip(self.offset).take(self.limit).cloned().collect(),
            total,
            counts,
        }
    }
}

pub async fn list(call: Call) -> Result<Response, ApiError> {
    let (report, visible) = call.apps().await?;
    let selection = AppQuery::new(call.query()?)?;
    let make = move || selection.page(report.apps.iter().filter(|app| visible.covers(&app.namespace)));
    call.site.readers.json(make).await
}

pub async fn one(call: Call, Path(name): Path<String>) -> Result<Response, ApiError> {
    let (report, app) = call.app(&name, None).await?;
    let mut why = report.why(&app);
    let visible =
        call.visible_namespaces(why.holders.iter().map(|holder| holder.namespace.clone()).collect()).await?;
    why.more_holders += why.holders.extract_if(.., |holder| !visible.covers(&holder.namespace)).count();
    let (site, identity) = (call.site.clone(), call.identity().await.ok());
    let make = move || {
        let is_live = !app.state.has_ended();
        let pods = if is_live {
            site.replica.read(|ledger| report::pod_views(ledger, &app, PODS_SHOWN))
        } else {
            Vec::new()
        };
        let may_order =
            is_live && identity.is_some_and(|who| may_order(&site.policy(), &who.requester, &app));
        json!({"app": app, "why": why, "pods": pods, "mayOrder": may_order})
    };
    call.site.readers.json(make).await
}

/// The body must be declared as JSON, which a form on another site cannot do.
pub async fn order(
    call: Call,
    Path(name): Path<String>,
    order: Result<Json<Order>, JsonRejection>,
) -> Result<Json<Value>, ApiError> {
    let who = call.identity().await?;
    let Json(order) = order.map_err(|_| {
        ApiError::bad_request(
            r#"send {"action": "kill"}, {"action": "move", "queue": NAME} or {"action": "priority", "priority": N}, as application/json"#,
        )
    })?;
    let (_, app) = call.app(&name, Some(&who.requester)).await?;
    let amendment = give_order(&call.site.replica, &app, order, &who.requester).await?;
    let message = amendment.describe().1;
    Ok(Json(
        json!({"uid": app.uid, "queue": amendment.queue, "priority": amendment.priority, "message": message}),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(query: &str) -> Result<AppPage, String> {
        let app = |(name, state, run_seconds): (&str, _, _)| {
            Arc::new(AppView { name: name.into(), state, run_seconds, ..AppView::default() })
        };
        let apps =
            [("b-etl", AppState::Running, 9), ("c", AppState::Failed, 10), ("a-ETL", AppState::Failed, 2)];
        let asked = axum::extract::Query::try_from_uri(&format!("/?{query}").parse().unwrap()).unwrap().0;
        Ok(AppQuery::new(asked).map_err(|error| error.message)?.page(apps.map(app).iter()))
    }

    #[test]
    fn filters_come_before_sorting_and_sorting_before_paging() {
        let names =
            |query| page(query).unwrap().items.iter().map(|app| &*app.name).collect::<Vec<_>>().join(" ");
        assert_eq!(names(""), "b-etl c a-ETL");
        assert_eq!(names("sort=-runSeconds&offset=1&limit=1"), "b-etl");
        assert_eq!(names("search=etl&sort=name"), "a-ETL b-etl");
        assert_eq!(names("offset=18446744073709551615"), "");
        let failed = page("state=failed,KILLED&limit=0").unwrap();
        assert_eq!((failed.total, failed.counts["FAILED"], failed.counts["RUNNING"]), (2, 2, 1));
    }

    #[test]
    fn a_wrong_word_is_answered_with_the_right_ones() {
        assert!(page("state=done").err().unwrap().contains("use one of SUBMITTED, ACCEPTED"));
        assert!(page("sort=-size").err().unwrap().contains("\"size\" is not known; use one of name, user"));
    }
}
