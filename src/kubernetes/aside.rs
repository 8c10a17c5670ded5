//! Packs and unpacks what is stored, away from the threads that answer requests.

use tokio::sync::Semaphore;

/// In a large cluster each of these takes tens of megabytes, so they take turns.
static TURN: Semaphore = Semaphore::const_new(1);

/// Runs work that can take a second on a thread of its own. `None` if it panicked.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let turn = TURN.acquire().await.ok()?;
    tokio::task::spawn_blocking(move || (work(), turn).0).await.ok()
}
