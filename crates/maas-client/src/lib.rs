//! A client for the MAAS 2.0 API. It never repeats a request: only the caller knows whether that is safe.

mod account;
mod calls;
mod client;
mod error;
mod model;

pub use account::{ApiKey, Endpoint, Trust};
pub use calls::{Constraints, Deployment, Erase};
pub use client::{Client, Observer};
pub use error::Error;
pub use model::*;
