//! Random tokens and digests, in hex.

use aws_lc_rs::digest::{Context, SHA256};

/// 128 random bits.
pub fn random_token() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// SHA-256 over `parts`. Each is ended by a NUL, so that text cannot move between parts unnoticed.
pub fn digest(parts: &[&str]) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(part.as_bytes());
        context.update(&[0]);
    }
    hex::encode(context.finish())
}
