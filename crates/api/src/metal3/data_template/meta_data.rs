//! The sources of a host's metadata.

use super::{PoolRef, Subject};
use crate::shape;

/// Keys and values for cloud-init, which templates read as `{{ ds.meta_data.KEY }}`. Immutable.
#[shape]
pub struct MetaData {
    /// MAC addresses of the host.
    pub from_host_interfaces: Vec<MacEntry>,
    /// Addresses from pools.
    pub ip_addresses_from_pool: Vec<PoolEntry>,
    /// The prefix lengths that go with addresses from pools.
    pub prefixes_from_pool: Vec<PoolEntry>,
    /// The gateways that go with addresses from pools.
    pub gateways_from_pool: Vec<PoolEntry>,
    /// The DNS servers that go with addresses from pools, separated by commas.
    pub dns_servers_from_pool: Vec<PoolEntry>,
    /// Values worked out from the machine's index.
    pub indexes: Vec<IndexEntry>,
    /// The namespace.
    pub namespaces: Vec<NamespaceEntry>,
    /// Names of objects.
    pub object_names: Vec<NameEntry>,
    /// Values of labels; empty if there is no such label.
    pub from_labels: Vec<LabelEntry>,
    /// Values of annotations; empty if there is no such annotation.
    pub from_annotations: Vec<AnnotationEntry>,
    /// Fixed values. They win over every other source.
    pub strings: Vec<StringEntry>,
}

#[shape]
pub struct MacEntry {
    /// The key in the metadata.
    pub key: String,
    /// The name of a NIC in the host's inventory.
    pub interface: Option<String>,
    /// Takes the host's `bootMACAddress` instead.
    #[serde(rename = "fromBootMAC")]
    pub from_boot_mac: Option<bool>,
}

#[shape]
pub struct PoolEntry {
    /// The key in the metadata.
    pub key: String,
    #[serde(flatten)]
    pub pool: PoolRef,
    /// Every mention of a pool shares one address, unless it has a label of its own here.
    pub address_label: Option<String>,
}

/// `prefix`, then `offset + index × step`, then `suffix`.
#[shape]
pub struct IndexEntry {
    /// The key in the metadata.
    pub key: String,
    /// The value for index 0.
    pub offset: Option<i64>,
    /// The difference from one index to the next.
    #[schemars(extend("default" = 1))]
    pub step: Option<i64>,
    /// Text before the number.
    pub prefix: Option<String>,
    /// Text after the number.
    pub suffix: Option<String>,
}

#[shape]
pub struct NamespaceEntry {
    /// The key in the metadata.
    pub key: String,
}

#[shape]
pub struct NameEntry {
    /// The key in the metadata.
    pub key: String,
    /// Whose name.
    pub object: Subject,
}

#[shape]
pub struct LabelEntry {
    /// The key in the metadata.
    pub key: String,
    /// Whose label.
    pub object: Subject,
    /// The label's name.
    pub label: String,
}

#[shape]
pub struct AnnotationEntry {
    /// The key in the metadata.
    pub key: String,
    /// Whose annotation.
    pub object: Subject,
    /// The annotation's name.
    pub annotation: String,
}

#[shape]
pub struct StringEntry {
    /// The key in the metadata.
    pub key: String,
    /// Its value.
    pub value: String,
}
