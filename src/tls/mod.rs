//! The webhook's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read a PEM certificate from {} ({cause}); check --tls-cert", path.display())]
    Certificate { path: PathBuf, cause: pem::Error },
    #[error("cannot read a PEM private key from {} ({cause}); check --tls-key", path.display())]
    Key { path: PathBuf, cause: pem::Error },
    #[error("the certificate and key cannot be used together ({0}); give a matching pair")]
    Pair(rustls::Error),
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs only a C compiler to build")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Chooses the cryptography for the Kubernetes client too.
pub fn install_provider() {
    // It fails only where one is installed already.
    let _ = provider().install_default();
}

pub fn server_config(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, TlsError> {
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|cause| TlsError::Certificate { path: certificate.to_owned(), cause })?;
    let key =
        PrivateKeyDer::from_pem_file(key).map_err(|cause| TlsError::Key { path: key.to_owned(), cause })?;
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(TlsError::Pair)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
