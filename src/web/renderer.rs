//! Builds responses one at a time on a blocking thread, and limits the memory that slow clients can keep
//! in use.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;

/// Answers up to this size are always sent.
const SMALL_BYTES: usize = 64 << 10;
/// The most memory for all larger responses that are still being sent.
const BUDGET_BYTES: usize = 64 << 20;

pub struct Renderer {
    turn: Arc<Semaphore>,
    budget: Arc<Semaphore>,
}

impl Default for Renderer {
    fn default() -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), budget: Arc::new(Semaphore::new(BUDGET_BYTES)) }
    }
}

/// A response body. It gives its share of the budget back once it has been sent, or its client has gone.
struct Outgoing {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn broken(error: impl std::fmt::Display) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the answer could not be made: {error}"))
}

impl Renderer {
    pub async fn json<T: Serialize>(
        &self,
        make: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Response, ApiError> {
        self.write("application/json", || serde_json::to_vec(&make()).map_err(broken)).await
    }

    pub async fn text<E: std::fmt::Display>(
        &self,
        content_type: &'static str,
        make: impl FnOnce() -> Result<String, E> + Send + 'static,
    ) -> Result<Response, ApiError> {
        self.write(content_type, || make().map(String::into_bytes).map_err(broken)).await
    }

    async fn write(
        &self,
        content_type: &'static str,
        make: impl FnOnce() -> Result<Vec<u8>, ApiError> + Send + 'static,
    ) -> Result<Response, ApiError> {
        // The task holds the permit, so a client that hangs up cannot get a second task running beside
        // it.
        let turn = self.turn.clone().acquire_owned().await;
        let mut bytes = tokio::task::spawn_blocking(move || (make(), turn).0).await.map_err(broken)??;
        bytes.shrink_to_fit();
        let size = if bytes.len() <= SMALL_BYTES { 0 } else { bytes.len().min(BUDGET_BYTES) };
        let _share = self.budget.clone().try_acquire_many_owned(size as u32).map_err(|_| {
            ApiError::unavailable(
                "too many large answers are being sent; try again, or ask for less with limit",
            )
        })?;
        Ok(([(header::CONTENT_TYPE, content_type)], Bytes::from_owner(Outgoing { bytes, _share }))
            .into_response())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn unread_answers_use_up_the_budget_for_large_ones_only() {
        let renderer = Renderer::default();
        let of = |size: usize| renderer.write("text/plain", move || Ok(vec![0; size]));
        let unread = of(BUDGET_BYTES).await.unwrap();
        assert!(of(SMALL_BYTES + 1).await.unwrap_err().message.starts_with("too many large answers"));
        assert!(of(SMALL_BYTES).await.is_ok());
        drop(unread);
        assert!(of(SMALL_BYTES + 1).await.is_ok());
    }
}
