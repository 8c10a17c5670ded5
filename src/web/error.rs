//! A request that cannot be answered, with a sentence for the caller.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::kubernetes::{CallError, OrderError};
use crate::policy::Refusal;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn with_body(&self, body: Value) -> Response {
        let mut response = (self.status, Json(body)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        self.with_body(json!({"code": self.status.as_u16(), "message": self.message}))
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        Self::unavailable(format!(
            "the API server cannot say who you are or what you may see: {error}; try again"
        ))
    }
}

impl From<OrderError> for ApiError {
    fn from(error: OrderError) -> Self {
        let status = match &error {
            OrderError::Failed(_)
            | OrderError::Unstored
            | OrderError::Refused(Refusal::NoLeader | Refusal::OrderUnderWay | Refusal::PodIsLeaving) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            OrderError::Refused(Refusal::NotOwner { .. } | Refusal::NotPermitted { .. }) => {
                StatusCode::FORBIDDEN
            }
            OrderError::Refused(Refusal::NoSuchTarget { .. } | Refusal::OverMaxPriority { .. }) => {
                StatusCode::BAD_REQUEST
            }
            OrderError::Refused(_) => StatusCode::CONFLICT,
        };
        Self::new(status, error.to_string())
    }
}
