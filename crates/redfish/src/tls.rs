//! Whose certificate a BMC may show.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs::default_provider},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject},
};

use crate::Error;

/// Starts the message about a certificate, by which it is found again among the causes of a failed request.
pub(crate) const DISTRUST: &str = "the BMC's certificate, with the fingerprint ";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    SystemRoots,
    /// Certificates in PEM: CAs, or the BMC's own.
    Bundle(Arc<str>),
    /// The SHA-256 of the one certificate.
    Pinned([u8; 32]),
    Anyone,
}

impl Trust {
    /// Reads a fingerprint as browsers and `openssl x509 -fingerprint` show it.
    pub fn pinned(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let digits = text.rsplit('=').next()?.trim_start_matches("sha256:").replace([':', ' '], "");
        hex::decode(digits).ok()?.try_into().ok().map(Self::Pinned)
    }

    pub(crate) fn config(&self) -> Result<ClientConfig, Error> {
        let provider = Arc::new(default_provider());
        let known = match self {
            Self::SystemRoots => rustls_native_certs::load_native_certs().certs,
            Self::Bundle(pem) => {
                let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
                let read = read.ok().filter(|certificates| !certificates.is_empty());
                read.ok_or_else(|| Error::Untrusted("the CA bundle holds no PEM certificate".into()))?
            }
            Self::Pinned(_) | Self::Anyone => Vec::new(),
        };
        let pins = match self {
            Self::Pinned(pin) => vec![pin.to_vec()],
            // A self-signed certificate is rarely fit to be its own CA.
            Self::Bundle(_) => known.iter().map(fingerprint).collect(),
            Self::SystemRoots | Self::Anyone => Vec::new(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(known);
        let verifier = Verifier {
            anyone: *self == Self::Anyone,
            pins,
            chain: WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok(),
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Error::Untrusted(error.to_string()))?;
        Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }
}

fn fingerprint(certificate: &CertificateDer) -> Vec<u8> {
    digest(&SHA256, certificate).as_ref().into()
}

#[derive(Debug)]
struct Verifier {
    anyone: bool,
    pins: Vec<Vec<u8>>,
    chain: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// rustls's own parser refuses the version 1 certificates that older BMCs make for themselves.
fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, rustls::Error> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.public_key().raw.to_vec().into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let seen = fingerprint(certificate);
        if self.anyone || self.pins.contains(&seen) {
            return Ok(ServerCertVerified::assertion());
        }
        let why = match self.chain.as_ref().map(|it| it.verify_server_cert(certificate, intermediates, name, ocsp, now))
        {
            Some(Ok(verified)) => return Ok(verified),
            Some(Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))) => {
                "is for another name"
            }
            Some(Err(rustls::Error::InvalidCertificate(CertificateError::ExpiredContext { .. }))) => "has expired",
            None if !self.pins.is_empty() => "is not the pinned one",
            _ => "is not from a trusted CA",
        };
        Err(rustls::Error::General(format!("{DISTRUST}{}, {why}", hex::encode(seen))))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let mut algorithms =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme).flat_map(|it| it.1);
        let valid = algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_read_as_tools_print_it() {
        let colons = ["AB"; 32].join(":");
        for text in
            ["ab".repeat(32), format!("sha256 Fingerprint={colons}\n"), format!("SHA256:{}", ["ab"; 32].join(" "))]
        {
            assert_eq!(Trust::pinned(&text), Some(Trust::Pinned([0xab; 32])));
        }
        assert_eq!(Trust::pinned(&["AB"; 20].join(":")), None);
    }
}
