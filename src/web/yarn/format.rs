//! Hadoop's forms of errors, parameters and amounts.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::policy::DEFAULT_PARTITION;
use crate::policy::text::quoted;
use crate::resources::{MIB, Resources};
use crate::web::error::ApiError;

/// An error in the form of Hadoop's.
pub struct RemoteException(ApiError);

pub type YarnResult = Result<Response, RemoteException>;

impl From<ApiError> for RemoteException {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for RemoteException {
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

/// The words of a comma-separated list, in the spelling of `known`. An unknown word is an error.
pub fn words(parameter: &str, list: &str, known: &[&'static str]) -> Result<Vec<&'static str>, ApiError> {
    let find = |word: &str| {
        known.iter().copied().find(|known| known.eq_ignore_ascii_case(word)).ok_or_else(|| {
            ApiError::bad_request(format!(
                "{parameter} {} is not known; use one of {}",
                quoted(word),
                known.join(", ")
            ))
        })
    };
    crate::web::apps::items(list).map(find).collect()
}

/// YARN counts whole MB and cores, and its clients refuse fractions.
#[derive(Clone, Copy, serde::Serialize)]
pub struct YarnResource {
    pub memory: i64,
    #[serde(rename = "vCores")]
    pub cores: i64,
}

impl YarnResource {
    /// Rounds down, for capacity and free room.
    pub fn down(amounts: &Resources) -> Self {
        Self { memory: (amounts.memory() / MIB) as i64, cores: (amounts.cpu() / 1000) as i64 }
    }

    /// Rounds up, for what is in use, so that half a core does not read as none.
    pub fn up(amounts: &Resources) -> Self {
        Self {
            memory: ((amounts.memory() + MIB - 1) / MIB) as i64,
            cores: ((amounts.cpu() + 999) / 1000) as i64,
        }
    }
}

/// The largest share that `part` is of any resource that counts, from 0 to 100 and beyond.
pub fn percent(policy: &crate::policy::Policy, part: &Resources, whole: &Resources) -> f64 {
    let whole = policy.counted(whole);
    let share = whole.iter().map(|(name, size)| part.get(name) as f64 / size as f64).fold(0.0, f64::max);
    (share * 1e6).round() / 1e4
}

/// YARN's default partition has no name.
pub fn label(partition: &str) -> &str {
    if partition == DEFAULT_PARTITION { "" } else { partition }
}

/// Adds the fields of `more` that are not `null`.
pub fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}
