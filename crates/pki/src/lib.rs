//! Certificate authorities and the certificates that they sign. Time is always an argument.
//!
//! Keys are written as SEC1 or PKCS#1, since several Kubernetes programs do not read PKCS#8.

mod keys;
mod token;

use jiff::{SignedDuration, Timestamp};
pub use keys::signing_key_pair;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
pub use token::{digest, random_token};

/// Certificates start this early, for peers whose clocks are behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);
const AUTHORITY_LIFE: SignedDuration = SignedDuration::from_hours(24 * 365 * 10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sign(#[from] rcgen::Error),
    #[error("not a PEM certificate")]
    NotACertificate,
    #[error("not the certificate's private key")]
    WrongKey,
}

/// A certificate and its private key, both in PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// Leaves out the key.
impl std::fmt::Debug for Identity {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.certificate)
    }
}

/// Whom a certificate is for.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub name: String,
    pub organisation: Option<&'static str>,
    /// The names and IP addresses of a server.
    pub hosts: Vec<String>,
    pub is_client: bool,
}

impl Subject {
    pub fn server(name: &str, hosts: Vec<String>) -> Self {
        Self { name: name.into(), hosts, ..Self::default() }
    }

    pub fn client(name: &str, organisation: Option<&'static str>) -> Self {
        Self { name: name.into(), organisation, is_client: true, ..Self::default() }
    }

    fn params(&self, now: Timestamp, life: SignedDuration) -> Result<CertificateParams, Error> {
        let at = |moment: Timestamp| time::OffsetDateTime::UNIX_EPOCH + time::Duration::seconds(moment.as_second());
        let mut params = CertificateParams::new(self.hosts.clone())?;
        params.distinguished_name = DistinguishedName::new();
        self.organisation.into_iter().for_each(|name| params.distinguished_name.push(DnType::OrganizationName, name));
        params.distinguished_name.push(DnType::CommonName, &self.name);
        (params.not_before, params.not_after) = (at(now - CLOCK_SKEW), at(now + life));
        Ok(params)
    }
}

impl Identity {
    pub fn new_authority(name: &str, now: Timestamp) -> Result<Self, Error> {
        let mut params = Subject::server(name, Vec::new()).params(now, AUTHORITY_LIFE)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: keys::sec1(&key)? })
    }

    pub fn sign(&self, subject: &Subject, now: Timestamp, life: SignedDuration) -> Result<Self, Error> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut params = subject.params(now, life)?;
        let purposes = [
            (!subject.hosts.is_empty(), ExtendedKeyUsagePurpose::ServerAuth),
            (subject.is_client, ExtendedKeyUsagePurpose::ClientAuth),
        ];
        params.extended_key_usages =
            purposes.into_iter().filter_map(|(wanted, purpose)| wanted.then_some(purpose)).collect();
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: keys::sec1(&key)? })
    }

    /// When two thirds of the certificate's life have passed.
    pub fn renew_at(&self) -> Result<Timestamp, Error> {
        let pem = self.pem()?;
        let certificate = pem.parse_x509().map_err(|_| Error::NotACertificate)?;
        let (start, end) =
            (certificate.validity().not_before.timestamp(), certificate.validity().not_after.timestamp());
        Timestamp::from_second(start + (end - start) / 3 * 2).map_err(|_| Error::NotACertificate)
    }

    /// The certificate's SHA-256, if the key is its own.
    pub fn fingerprint(&self) -> Result<String, Error> {
        let pem = self.pem()?;
        let certificate = pem.parse_x509().map_err(|_| Error::NotACertificate)?;
        let key = KeyPair::from_pem(&self.key).map_err(|_| Error::WrongKey)?;
        if *certificate.public_key().subject_public_key.data != *key.public_key_raw() {
            return Err(Error::WrongKey);
        }
        Ok(hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &pem.contents)))
    }

    fn pem(&self) -> Result<x509_parser::pem::Pem, Error> {
        x509_parser::pem::parse_x509_pem(self.certificate.as_bytes())
            .map(|(_, pem)| pem)
            .map_err(|_| Error::NotACertificate)
    }
}

/// When the first certificate in some PEM ends.
pub fn expiry(bundle: &[u8]) -> Option<Timestamp> {
    let blocks = pem::parse_many(bundle).ok()?;
    let (_, first) =
        x509_parser::parse_x509_certificate(blocks.iter().find(|it| it.tag() == "CERTIFICATE")?.contents()).ok()?;
    Timestamp::from_second(first.validity().not_after.timestamp()).ok()
}

/// Just the certificates of a PEM bundle, so that a key in it goes no further. `None` if it has none, or a broken one.
pub fn certificates(bundle: &[u8]) -> Option<String> {
    let blocks = pem::parse_many(bundle).ok()?;
    let certificates = blocks.iter().filter(|block| block.tag() == "CERTIFICATE").map(|block| {
        x509_parser::parse_x509_certificate(block.contents()).ok()?;
        Some(keys::encode(block.tag(), block.contents()))
    });
    certificates.collect::<Option<String>>().filter(|all| !all.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_written_in_the_older_encodings_and_read_back() {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(500_000);
        let authority = Identity::new_authority("ca", now).unwrap();
        let leaf = authority.sign(&Subject::client("admin", None), now, SignedDuration::from_hours(29)).unwrap();
        assert!(leaf.key.starts_with("-----BEGIN EC PRIVATE KEY-----\n"));
        assert_eq!(leaf.fingerprint().unwrap().len(), 64);
        assert_eq!(leaf.renew_at().unwrap(), now + SignedDuration::from_hours(19));
        std::assert_matches!(Identity { key: authority.key, ..leaf }.fingerprint(), Err(Error::WrongKey));

        let (public, private) = signing_key_pair().unwrap();
        assert!(private.starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
        assert_eq!(KeyPair::from_pem(&private).unwrap().public_key_pem(), public);
    }
}
