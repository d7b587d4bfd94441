//! Private keys in their older encodings.

use aws_lc_rs::{
    encoding::{AsDer, EcPrivateKeyRfc5915Der},
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair},
};
use rcgen::{KeyPair, PKCS_RSA_SHA256};

use crate::Error;

/// What PKCS#8 puts before a 2048-bit key's PKCS#1 form: a version, the algorithm, and two lengths.
const PKCS8_RSA_HEADER: usize = 26;

pub fn sec1(key: &KeyPair) -> Result<String, Error> {
    let pair =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key.serialized_der()).map_err(|_| Error::WrongKey)?;
    let der: EcPrivateKeyRfc5915Der = pair.private_key().as_der().map_err(|_| Error::WrongKey)?;
    Ok(encode("EC PRIVATE KEY", der.as_ref()))
}

/// A public and a private key for signing tokens. They are RSA, which every verifier reads, and so slow to make.
pub fn signing_key_pair() -> Result<(String, String), Error> {
    let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
    Ok((key.public_key_pem(), encode("RSA PRIVATE KEY", &key.serialized_der()[PKCS8_RSA_HEADER..])))
}

pub fn encode(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}
