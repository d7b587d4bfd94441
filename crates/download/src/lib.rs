//! Fetches images over HTTP and FTP, and unpacks them as they arrive. It blocks, and each stage has a thread.

mod chunks;
mod client;
mod unpack;

pub use chunks::Chunks;
pub use client::{Client, Download, certificates, http_client};
pub use unpack::{is_packed, unpacked};
