//! Who may call the peer port. A company's CA signs many certificates, and a filter call can spend
//! a queue's room, so a client must also carry Sparkyard's own name.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

use super::crypto::{TlsError, provider};

#[derive(Debug)]
pub struct OnlyPeers {
    chain: Arc<dyn ClientCertVerifier>,
    name: ServerName<'static>,
}

impl OnlyPeers {
    pub fn new(roots: Arc<RootCertStore>, name: ServerName<'static>) -> Result<Self, TlsError> {
        let chain = WebPkiClientVerifier::builder_with_provider(roots, provider().into()).build();
        Ok(Self { chain: chain.map_err(|error| TlsError::Authority(error.to_string()))?, name })
    }
}

impl ClientCertVerifier for OnlyPeers {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chain.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, &self.name)?;
        self.chain.verify_client_cert(own, others, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chain.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
