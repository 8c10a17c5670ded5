//! `/api/v1/apps`: the list, one application in full, and orders to it.

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::response::Response;
use serde_json::{Value, json};

use super::call::{Call, may_order};
use super::error::ApiError;
use crate::allocator::Order;
use crate::kubernetes::{DEADLINE, OrderError, authorise_order, give_order, within};
use crate::policy::Refusal;
use crate::report::{self, AppQuery};

const PODS_SHOWN: usize = 500;
const TARGETS_SHOWN: usize = 200;

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// A parameter as a filter's list: empty lets everything through.
pub fn at_most_one(text: &str) -> Vec<String> {
    Some(text.to_owned()).filter(|text| !text.is_empty()).into_iter().collect()
}

pub async fn list(call: Call) -> Result<Response, ApiError> {
    let (report, visible) = call.apps().await?;
    let selection = AppQuery::new(call.query()?).map_err(ApiError::bad_request)?;
    let make = move || selection.page(report.apps.iter().filter(|app| visible.shows(app)));
    call.site.readers.json(make).await
}

pub async fn one(call: Call, Path(name): Path<String>) -> Result<Response, ApiError> {
    let (report, app) = call.app(&name, None).await?;
    let mut why = report.why(&app);
    let holding = report.apps.iter().filter(|app| why.holders.iter().any(|holder| holder.uid == app.uid));
    let mut holding: Vec<_> = holding.cloned().collect();
    let visible = call.visible(&holding).await?;
    holding.retain(|app| visible.shows(app));
    why.more_holders +=
        why.holders.extract_if(.., |holder| holding.iter().all(|app| app.uid != holder.uid)).count();
    let (site, identity) = (call.site.clone(), call.identity().await.ok());
    let make = move || {
        let is_live = !app.state.has_ended();
        let pods = if is_live {
            site.replica.read_for(&app, |ledger| report::pod_views(ledger, &app, PODS_SHOWN))
        } else {
            Vec::new()
        };
        let may_order = is_live
            && app.observed.is_none()
            && identity.is_some_and(|who| may_order(&site.policy(), &who.requester, &app));
        json!({"app": app, "why": why, "pods": pods, "mayOrder": may_order})
    };
    call.site.readers.json(make).await
}

/// The queues to which the caller may submit, each with what a dry run of a move there says.
pub async fn move_targets(call: Call, Path(name): Path<String>) -> Result<Json<Value>, ApiError> {
    let (who, replica) = (call.identity().await?, &call.site.replica);
    let (report, app) = call.app(&name, Some(&who.requester)).await?;
    let not_live = || OrderError::from(Refusal::NotLive);
    let target = replica.read(|ledger| report::order_pod(ledger, &app)).ok_or_else(not_live)?;
    let pod = within(DEADLINE, replica.pods(&target.namespace).get_opt(&target.name)).await;
    let pod = pod.map_err(OrderError::from)?.ok_or_else(not_live)?;
    let (leaves, mut items) = (Vec::from_iter(report.other_leaves(&app).cloned()), Vec::new());
    for queue in leaves {
        tokio::task::yield_now().await;
        let order = Order::Move { queue: queue.clone() };
        let refusal = match authorise_order(replica, &pod, order, &who.requester, false).await {
            Ok(_) => None,
            Err(Refusal::NotPermitted { .. }) => continue,
            Err(
                of_any_move @ (Refusal::NotOwner { .. }
                | Refusal::NotLive
                | Refusal::NoLeader
                | Refusal::OrderUnderWay
                | Refusal::PodIsLeaving),
            ) => return Err(OrderError::from(of_any_move).into()),
            Err(refusal) => Some(refusal.to_string()),
        };
        items.push(json!({"queue": queue, "refusal": refusal}));
        if items.len() == TARGETS_SHOWN {
            break;
        }
    }
    Ok(Json(json!({"items": items, "checked": true})))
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
