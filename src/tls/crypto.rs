//! The cryptography library that all TLS here uses, and the errors of certificates.

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("the {0} is not in PEM form ({1}); check the file or the Secret")]
    Pem(&'static str, pem::Error),
    #[error("the CA is not usable ({0}); give the certificate of the CA that signed the webhook's")]
    Authority(String),
    #[error(
        "the certificate does not serve for {0} ({1}); it must be current, have that name and be signed by the CA"
    )]
    Invalid(String, rustls::Error),
    #[error("the certificate and key cannot be used together ({0}); give a matching pair")]
    Pair(#[from] rustls::Error),
    #[error("cannot make a certificate ({0})")]
    Issue(#[from] rcgen::Error),
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
pub(super) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses the cryptography for the Kubernetes client too.
pub fn install_provider() {
    // It fails only where one is installed already.
    let _ = provider().install_default();
}
