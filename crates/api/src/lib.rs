//! The kinds that corten serves, with their schemas and admission rules, and views of the kinds that it reads.
//! Nothing here does I/O.

pub mod admission;
pub mod beskar7;
pub mod bmc;
pub mod capi;
pub mod condition;
pub mod conversion;
pub mod core;
pub mod crd;
pub mod ip_layout;
pub mod ipam;
pub mod loose;
pub mod maas;
mod meta;
pub mod metal3;
mod object;
pub mod rbac;
mod schema;
pub mod selector;
pub mod steward;
mod tags;
pub mod validation;

use corten_agent_protocol::{exact, is_default};
pub(crate) use corten_api_macro::shape;
pub use meta::{Key, Meta, ORIGINAL, Owner, RESTORED};
pub use object::{Kind, NoStatus, Object, Resource, Spec};
pub use tags::Tags;

/// Go clients write an unset string as `""`.
pub fn non_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Every string is quoted, or a YAML 1.1 reader would take `no` for false, and a MAC address of digits for a number.
pub fn to_yaml(data: &serde_json::Value) -> String {
    let options = serde_saphyr::ser_options! { quote_all: true, compact_list_indent: true };
    serde_saphyr::to_string_with_options(data, options).unwrap_or_else(|_| data.to_string())
}
