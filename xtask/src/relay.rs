//! A TCP relay on loopback. It stands in for a Service, or for a network that can fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::Result;

/// One relayed connection.
struct Link {
    client: TcpStream,
    is_stalled: AtomicBool,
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

    fn link(&self, client: TcpStream) -> std::io::Result<()> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let port = self.backends.lock().ok().and_then(|ports| ports.get(turn % ports.len().max(1)).copied());
        let server = TcpStream::connect(("127.0.0.1", port.ok_or(std::io::ErrorKind::ConnectionRefused)?))?;
        let link = Arc::new(Link { client: client.try_clone()?, is_stalled: AtomicBool::new(false) });
        if let Ok(mut links) = self.links.lock() {
            links.retain(|link| link.strong_count() > 0);
            links.push(Arc::downgrade(&link));
        }
        for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            to.set_nodelay(true)?;
            let link = link.clone();
            std::thread::spawn(move || copy(from, to, &link));
        }
        Ok(())
    }
}

fn copy(mut from: TcpStream, mut to: TcpStream, link: &Link) {
    let mut buffer = vec![0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !link.is_stalled.load(Ordering::Relaxed) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    // A socket that is closed already needs nothing more.
    let _ = to.shutdown(Shutdown::Both);
}
