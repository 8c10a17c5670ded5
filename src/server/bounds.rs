//! Bounds on connections and request bodies, so that no client can use up memory or shut others out.

use std::collections::HashMap;
use std::future::{Ready, ready};
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{AddExtension, Next};
use axum::response::{IntoResponse, Response};
use axum_server::accept::Accept;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tower::Layer;

use crate::resources::{Amount, MEMORY, format_amount};

const CONNECTIONS_PER_PORT: usize = 2048;
/// The API server opens one connection for each call that is under way.
const CONNECTIONS_PER_ADDRESS: usize = 512;
/// Bodies up to this size, which is ten times a Spark pod's, never wait for the budget.
const SMALL_BODY: usize = 256 << 10;
/// How many of a port's largest bodies may be in memory at a time.
const LARGEST_AT_ONCE: usize = 2;

/// Closes connections past the limits as they arrive.
#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<HashMap<IpAddr, usize>>>);

/// One connection's place. It is given back when the connection's service is dropped.
pub struct Place(Connections, IpAddr);

impl Drop for Place {
    fn drop(&mut self) {
        let mut open = self.0.0.lock();
        match open.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.remove(&self.1)),
        }
    }
}

impl Connections {
    fn admit(&self, address: IpAddr) -> io::Result<Place> {
        let mut open = self.0.lock();
        if open.values().sum::<usize>() >= CONNECTIONS_PER_PORT
            || open.get(&address).is_some_and(|count| *count >= CONNECTIONS_PER_ADDRESS)
        {
            return Err(io::Error::other("too many connections"));
        }
        *open.entry(address).or_default() += 1;
        Ok(Place(self.clone(), address))
    }
}

impl<S> Accept<TcpStream, S> for Connections {
    type Stream = TcpStream;
    type Service = AddExtension<S, Arc<Place>>;
    type Future = Ready<io::Result<(TcpStream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, service: S) -> Self::Future {
        let place = stream.set_nodelay(true).and_then(|()| self.admit(stream.peer_addr()?.ip()));
        ready(place.map(|place| (stream, Extension(Arc::new(place)).layer(service))))
    }
}

pub struct Bodies {
    max: usize,
    budget: Semaphore,
}

impl Bodies {
    pub fn new(max: usize) -> Self {
        Self { max, budget: Semaphore::new(max * LARGEST_AT_ONCE) }
    }
}

/// Refuses a body by its stated length, before any of it is read. One that states none counts as the largest.
pub async fn limit_body(State(bodies): State<Arc<Bodies>>, request: Request, next: Next) -> Response {
    let size = request
        .body()
        .size_hint()
        .exact()
        .map_or(bodies.max, |size| usize::try_from(size).unwrap_or(usize::MAX));
    if size > bodies.max {
        return (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "the body is larger than this port's limit of {}\n",
                format_amount(MEMORY, bodies.max as Amount)
            ),
        )
            .into_response();
    }
    match bodies.budget.try_acquire_many(if size <= SMALL_BODY { 0 } else { size as u32 }) {
        Ok(_share) => next.run(request).await,
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "too many large bodies are being read; try again\n")
            .into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_connection() {
        let (connections, [greedy, other]) =
            (Connections::default(), [1, 2].map(|host| IpAddr::from([127, 0, 0, host])));
        let held: Vec<_> = (0..CONNECTIONS_PER_PORT).filter_map(|_| connections.admit(greedy).ok()).collect();
        assert_eq!((held.len(), connections.admit(other).is_ok()), (CONNECTIONS_PER_ADDRESS, true));
        drop(held);
        assert!(connections.0.lock().is_empty());
    }
}
