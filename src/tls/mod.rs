//! The certificate that all replicas share. It serves the webhook and HTTPS, and is both server and
//! client certificate between replicas.
//!
//! `rotation` decides when Sparkyard's own certificates change, and `peers` who may call the peer
//! port. Nothing here talks to the API server.

mod crypto;
mod material;
mod peers;
pub mod rotation;

pub use crypto::{TlsError, install_provider};
pub use material::Material;
