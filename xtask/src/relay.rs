//! A TCP relay on loopback. It stands in for a Service, or for a network that can fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;

/// A server that still sends this long after its client last did is serving a watch.
const STREAMS_AFTER: Duration = Duration::from_secs(2);

/// One relayed connection.
struct Link {
    client: TcpStream,
    is_stalled: AtomicBool,
    opened: Instant,
    /// When the client and the server last sent, in milliseconds since then.
    sent: [AtomicU64; 2],
}

/// It relays for as long as this process lives.
#[derive(Default)]
pub struct Relay {
    backends: Mutex<Vec<u16>>,
    links: Mutex<Vec<std::sync::Weak<Link>>>,
    turn: AtomicUsize,
}

impl Relay {
    /// Listens on a port, and passes each connection to the next of the backends' ports.
    pub fn start(port: u16, backends: Vec<u16>) -> Result<Arc<Self>> {
        let listener = TcpListener::bind(("127.0.0.1", port))?;
        let relay = Arc::new(Self { backends: Mutex::new(backends), ..Self::default() });
        let accepting = relay.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| drop(accepting.link(client)))
        });
        Ok(relay)
    }

    /// New connections go to these ports; open ones stay where they are.
    pub fn set_backends(&self, ports: Vec<u16>) {
        self.backends.lock().iter_mut().for_each(|backends| backends.clone_from(&ports));
    }

    fn open_links(&self) -> Vec<Arc<Link>> {
        self.links
            .lock()
            .map(|links| links.iter().filter_map(std::sync::Weak::upgrade).collect())
            .unwrap_or_default()
    }

    /// Breaks every open connection.
    pub fn cut(&self) {
        self.open_links().iter().for_each(|link| drop(link.client.shutdown(Shutdown::Both)));
    }

    /// Silently loses all that is sent over the connections that are open now.
    pub fn stall(&self) {
        self.open_links().iter().for_each(|link| link.is_stalled.store(true, Ordering::Relaxed));
    }

    /// The same, but only for the connections on which a watch is sending events now.
    pub fn stall_watches(&self) {
        std::thread::sleep(STREAMS_AFTER * 2);
        for link in self.open_links() {
            let [asked, answered] = link.sent.each_ref().map(|sent| sent.load(Ordering::Relaxed));
            let is_watch = Duration::from_millis(answered.saturating_sub(asked)) > STREAMS_AFTER;
            link.is_stalled.fetch_or(is_watch, Ordering::Relaxed);
        }
    }

    fn link(&self, client: TcpStream) -> std::io::Result<()> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let port = self.backends.lock().ok().and_then(|ports| ports.get(turn % ports.len().max(1)).copied());
        let server = TcpStream::connect(("127.0.0.1", port.ok_or(std::io::ErrorKind::ConnectionRefused)?))?;
        let link = Arc::new(Link {
            client: client.try_clone()?,
            is_stalled: AtomicBool::new(false),
            opened: Instant::now(),
            sent: Default::default(),
        });
        if let Ok(mut links) = self.links.lock() {
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(&link));
        }
        for (side, from, to) in [(0, client.try_clone()?, server.try_clone()?), (1, server, client)] {
            to.set_nodelay(true)?;
            let link = link.clone();
            std::thread::spawn(move || copy(from, to, &link, side));
        }
        Ok(())
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, link: &Link, side: usize) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        link.sent[side].store(link.opened.elapsed().as_millis() as u64, Ordering::Relaxed);
        if !link.is_stalled.load(Ordering::Relaxed) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    // A socket that is closed already needs nothing more.
    let _ = to.shutdown(Shutdown::Both);
}
