//! The part of the ResourceManager's REST API that has a meaning here, with Hadoop's names and types.

mod apps;
mod cluster;
mod scheduler;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use serde_json::{Value, json};

use super::{Problem, Site};
use crate::policy::DEFAULT_PARTITION;
use crate::policy::text::quoted;
use crate::resources::{MIB, Resources};

pub fn router() -> Router<Arc<Site>> {
    let left_out = async || {
        Remote(Problem::not_found(
            "Sparkyard does not have this part of YARN's API; docs/dashboard.md lists what it has",
        ))
    };
    let routes = [
        ("", get(cluster::info)),
        ("/", get(cluster::info)),
        ("/info", get(cluster::info)),
        ("/metrics", get(cluster::metrics)),
        ("/nodes", get(cluster::nodes)),
        ("/nodes/{id}", get(cluster::node)),
        ("/scheduler", get(scheduler::scheduler)),
        ("/appstatistics", get(apps::statistics)),
        ("/apps", get(apps::list)),
        ("/apps/", get(apps::list)),
        ("/apps/{id}", get(apps::one)),
        ("/apps/{id}/appattempts", get(apps::attempts)),
        ("/apps/{id}/state", get(apps::state).put(apps::kill)),
        ("/apps/{id}/queue", get(apps::queue).put(apps::move_to)),
        ("/apps/{id}/priority", get(apps::priority).put(apps::set_priority)),
    ];
    let router = Router::new().route("/ws/{*rest}", any(left_out));
    routes
        .into_iter()
        .fold(router, |router, (path, handler)| router.route(&format!("/ws/v1/cluster{path}"), handler))
}

/// A problem in the form of Hadoop's errors.
pub struct Remote(Problem);

type Answer = Result<Response, Remote>;

impl From<Problem> for Remote {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Remote {
    fn into_response(self) -> Response {
        let (package, exception) = match self.0.status {
            StatusCode::BAD_REQUEST => ("yarn.webapp", "BadRequestException"),
            StatusCode::UNAUTHORIZED => ("security.authorize", "AuthorizationException"),
            StatusCode::FORBIDDEN => ("yarn.webapp", "ForbiddenException"),
            StatusCode::NOT_FOUND => ("yarn.webapp", "NotFoundException"),
            _ => ("yarn.exceptions", "YarnException"),
        };
        let class = format!("org.apache.hadoop.{package}.{exception}");
        let error = json!({"exception": exception, "javaClassName": class, "message": self.0.message});
        self.0.with_body(json!({"RemoteException": error}))
    }
}

/// The words of a list with commas, in the spelling of `known`.
fn words(parameter: &str, list: &str, known: &[&'static str]) -> Result<Vec<&'static str>, Problem> {
    let find = |word: &str| {
        known.iter().copied().find(|known| known.eq_ignore_ascii_case(word)).ok_or_else(|| {
            Problem::bad_request(format!(
                "{parameter} {} is not known; use one of {}",
                quoted(word),
                known.join(", ")
            ))
        })
    };
    super::apps::items(list).map(find).collect()
}

/// YARN counts whole MB and cores, and its clients refuse fractions.
#[derive(Clone, Copy, serde::Serialize)]
struct Size {
    memory: i64,
    #[serde(rename = "vCores")]
    cores: i64,
}

impl Size {
    /// For what there is.
    fn down(amounts: &Resources) -> Self {
        Self { memory: (amounts.memory() / MIB) as i64, cores: (amounts.cpu() / 1000) as i64 }
    }

    /// For what is taken, so that half a core does not read as none.
    fn up(amounts: &Resources) -> Self {
        Self {
            memory: ((amounts.memory() + MIB - 1) / MIB) as i64,
            cores: ((amounts.cpu() + 999) / 1000) as i64,
        }
    }
}

/// The largest share that `part` is of any resource that counts, from 0 to 100 and beyond.
fn percent(policy: &crate::policy::Policy, part: &Resources, whole: &Resources) -> f64 {
    let whole = policy.counted(whole);
    let share = whole.iter().map(|(name, size)| part.get(name) as f64 / size as f64).fold(0.0, f64::max);
    (share * 1e6).round() / 1e4
}

/// YARN's default partition has no name.
fn label(partition: &str) -> &str {
    if partition == DEFAULT_PARTITION { "" } else { partition }
}

/// Adds the fields of `more` that are not `null`.
fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}
