//! A certificate with its key and CAs, and the TLS configurations that are made from it.

use std::sync::Arc;
use std::time::SystemTime;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::crypto::{TlsError, provider};
use super::peers;

/// A certificate chain, its key and the CAs to trust, in PEM. Not `Debug`: it must never be logged.
#[derive(Clone, Default, PartialEq)]
pub struct Material {
    pub certificate: String,
    pub key: String,
    pub authorities: String,
}

/// The TLS configurations that are made from one [`Material`].
pub struct Configs {
    pub webhook: Arc<ServerConfig>,
    pub peer_server: Arc<ServerConfig>,
    pub peer_client: ClientConfig,
}

fn certificates(what: &'static str, text: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    read.and_then(|chain| if chain.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(chain) })
        .map_err(|cause| TlsError::Pem(what, cause))
}

impl Material {
    fn roots(&self) -> Result<Arc<RootCertStore>, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("CA", &self.authorities)?);
        Ok(Arc::new(roots))
    }

    /// Whether a caller who trusts the CAs would accept the certificate for each name at that time.
    pub fn verify(&self, names: &[ServerName<'_>], at: SystemTime) -> Result<(), TlsError> {
        let verifier = WebPkiServerVerifier::builder_with_provider(self.roots()?, provider().into()).build();
        let verifier = verifier.map_err(|error| TlsError::Authority(error.to_string()))?;
        let mut chain = certificates("certificate", &self.certificate)?;
        let (own, at) = (
            chain.remove(0),
            UnixTime::since_unix_epoch(at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
        );
        names.iter().try_for_each(|name| {
            verifier
                .verify_server_cert(&own, &chain, name, &[], at)
                .map(drop)
                .map_err(|error| TlsError::Invalid(name.to_str().into_owned(), error))
        })
    }

    /// Builds the configurations. `name` is the certificate's name by which replicas know each other.
    pub fn configs(&self, name: &ServerName<'static>) -> Result<Configs, TlsError> {
        let chain = certificates("certificate", &self.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|cause| TlsError::Pem("key", cause))?;
        let server =
            || ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions();
        let client =
            ClientConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        // The API server speaks HTTP/2 only to a webhook on its own host. Without it, the local cluster is like a real one.
        let with_alpn = |mut config: ServerConfig| {
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            Arc::new(config)
        };
        let peers = peers::OnlyPeers::new(self.roots()?, name.clone())?;
        Ok(Configs {
            webhook: with_alpn(
                server()?.with_no_client_auth().with_single_cert(chain.clone(), key.clone_key())?,
            ),
            peer_server: with_alpn(
                server()?
                    .with_client_cert_verifier(Arc::new(peers))
                    .with_single_cert(chain.clone(), key.clone_key())?,
            ),
            peer_client: client.with_root_certificates(self.roots()?).with_client_auth_cert(chain, key)?,
        })
    }
}
