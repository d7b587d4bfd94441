//! Throwaway certificates.

use std::{io, net::TcpListener, sync::Arc};

use anyhow::Result;
use axum::Router;
use axum_server::tls_rustls::RustlsConfig;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_util::task::AbortOnDropHandle;

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    pub fn authority() -> Result<Self> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.distinguished_name.push(DnType::CommonName, "lab CA");
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Signs a certificate for loopback and `hosts`.
    pub fn sign(&self, hosts: &[&str]) -> Result<Self> {
        let names: Vec<_> = hosts.iter().chain(&["127.0.0.1"]).map(|host| host.to_string()).collect();
        self.issue(CertificateParams::new(names)?)
    }

    pub fn sign_client(&self, user: &str) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, user);
        self.issue(params)
    }

    pub fn sign_expired(&self) -> Result<Self> {
        let mut params = CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        self.issue(params)
    }

    fn issue(&self, mut params: CertificateParams) -> Result<Self> {
        // Python's clients insist on it.
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    /// Serves `router` over TLS on a free port, and returns its URL.
    pub fn serve(&self, router: Router) -> Result<(String, AbortOnDropHandle<io::Result<()>>)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("https://{}", listener.local_addr()?);
        let server = axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(self.server_config()?))?;
        Ok((url, AbortOnDropHandle::new(tokio::spawn(server.serve(router.into_make_service())))))
    }

    fn server_config(&self) -> Result<Arc<rustls::ServerConfig>> {
        let chain = vec![CertificateDer::from_pem_slice(self.certificate.as_bytes())?];
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)?
            .into())
    }
}
