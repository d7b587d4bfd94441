//! Certificate authorities and the certificates that they sign. Time is always an argument.

mod token;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
pub use token::{digest, random_token};

/// Certificates start this early, for peers whose clocks are behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sign(#[from] rcgen::Error),
    #[error("not a PEM certificate")]
    NotACertificate,
}

/// A certificate and its private key, both in PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    pub fn new_authority(name: &str, now: Timestamp, life: SignedDuration) -> Result<Self, Error> {
        let mut params = params(name, Vec::new(), now, life)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Signs a certificate for a server known by `hosts`, which are names or IP addresses.
    pub fn sign_server(
        &self,
        name: &str,
        hosts: Vec<String>,
        now: Timestamp,
        life: SignedDuration,
    ) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut params = params(name, hosts, now, life)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    /// When two thirds of the certificate's life have passed.
    pub fn renew_at(&self) -> Result<Timestamp, Error> {
        let (_, pem) =
            x509_parser::pem::parse_x509_pem(self.certificate.as_bytes()).map_err(|_| Error::NotACertificate)?;
        let certificate = pem.parse_x509().map_err(|_| Error::NotACertificate)?;
        let (start, end) =
            (certificate.validity().not_before.timestamp(), certificate.validity().not_after.timestamp());
        Timestamp::from_second(start + (end - start) / 3 * 2).map_err(|_| Error::NotACertificate)
    }
}

fn params(name: &str, hosts: Vec<String>, now: Timestamp, life: SignedDuration) -> Result<CertificateParams, Error> {
    let at = |moment: Timestamp| time::OffsetDateTime::UNIX_EPOCH + time::Duration::seconds(moment.as_second());
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = at(now - CLOCK_SKEW);
    params.not_after = at(now + life);
    Ok(params)
}
