//! Replaces all connections to the API server once one of them has gone silent.
//!
//! A load balancer that fails over drops them all without a word. Left in the pool, each would cost
//! some later call its whole deadline, and the watches would show nothing for minutes.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, Response};
use futures::StreamExt;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tower::BoxError;
use tracing::warn;

/// Just under the shortest deadline. A call that is dropped sooner was merely not wanted any more.
const SILENT_AFTER: Duration = Duration::from_millis(1900);

struct Pools {
    connect: Mutex<Box<dyn Fn() -> anyhow::Result<Client> + Send>>,
    /// A client with its pool, and its number.
    current: watch::Sender<(u64, Client)>,
}

/// A call that has had no answer yet.
struct Pending {
    pools: Option<Arc<Pools>>,
    number: u64,
    since: Instant,
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Some(pools) = self.pools.take().filter(|_| self.since.elapsed() >= SILENT_AFTER) else { return };
        // At shutdown there is no runtime left, and a new client needs one.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let number = self.number;
        runtime.spawn_blocking(move || pools.replace(number));
    }
}

impl Pools {
    /// All calls on one pool time out together, and it is replaced once.
    fn replace(&self, number: u64) {
        let connect = self.connect.lock();
        if self.current.borrow().0 != number {
            return;
        }
        match connect() {
            Ok(client) => {
                warn!("a call to the API server got no answer, so all connections are made anew");
                self.current.send_replace((number + 1, client));
            }
            Err(error) => warn!("cannot make new connections to the API server: {error:#}"),
        }
    }

    async fn send(self: Arc<Self>, request: Request<kube::client::Body>) -> Result<Response<Body>, BoxError> {
        let mut current = self.current.subscribe();
        let (number, client) = current.borrow_and_update().clone();
        if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
            // A watch that ends is resumed where it was, with no new list.
            let response = tokio::select! {
                response = client.send(request) => response?,
                _ = current.changed() => return Err("its connection was given up".into()),
            };
            let replaced = async move { current.changed().await };
            let until_replaced = |body| Body::new(body).into_data_stream().take_until(replaced);
            return Ok(response.map(|body| Body::from_stream(until_replaced(body))));
        }
        let mut pending = Pending { pools: Some(self), number, since: Instant::now() };
        let response = client.send(request).await;
        pending.pools = None;
        Ok(response?.map(Body::new))
    }
}

/// A client that calls `connect` again whenever it has to give up its connections.
pub fn reconnecting(connect: impl Fn() -> anyhow::Result<Client> + Send + 'static) -> anyhow::Result<Client> {
    let first = connect()?;
    let namespace = first.default_namespace().to_owned();
    let pools =
        Arc::new(Pools { connect: Mutex::new(Box::new(connect)), current: watch::Sender::new((0, first)) });
    Ok(Client::new(tower::service_fn(move |request| pools.clone().send(request)), namespace))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use k8s_openapi::api::core::v1::Pod;
    use kube::Api;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn silence_ends_the_watches_and_makes_one_new_pool() {
        static POOLS: AtomicU32 = AtomicU32::new(0);
        let connect = || {
            let is_silent = POOLS.fetch_add(1, Ordering::Relaxed) == 0;
            let answer = move |request: Request<kube::client::Body>| async move {
                let endless = futures::stream::pending::<Result<Vec<u8>, BoxError>>();
                let is_watch = request.uri().to_string().contains("watch");
                if is_silent && !is_watch {
                    std::future::pending::<()>().await;
                }
                Ok::<_, BoxError>(Response::new(if is_watch {
                    Body::from_stream(endless)
                } else {
                    "{}".into()
                }))
            };
            Ok(Client::new(tower::service_fn(answer), "default"))
        };
        let pods = Api::<Pod>::namespaced(reconnecting(connect).unwrap(), "spark");
        let watch = pods.watch(&Default::default(), "0").await.unwrap();
        let deadline = SILENT_AFTER + SILENT_AFTER / 10;
        let (early, late) = (pods.get("early"), pods.get("late"));
        assert!(timeout(SILENT_AFTER / 100, pods.get("unwanted")).await.is_err());
        let (early, late) = tokio::join!(timeout(deadline, early), timeout(deadline, late));
        assert!(early.is_err() && late.is_err());
        assert_eq!(watch.count().await, 0);
        assert!(pods.get("next").await.is_ok());
        assert_eq!(POOLS.load(Ordering::Relaxed), 2);
    }
}
