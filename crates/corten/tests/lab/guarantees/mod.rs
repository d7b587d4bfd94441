//! The promises, on every provider alike.

mod crashes;
mod fleet;
mod limits;
mod older;
mod restore;
mod soak;
mod tenancy;
