//! Fields that corten does not act on. They stay in the schema so that the API server does not prune them from
//! objects that another provider made.

use std::collections::BTreeMap;

use crate::shape;

/// Turns the cluster's servers into LXD hosts. Not supported.
#[shape]
pub struct LxdConfig {
    #[schemars(extend("default" = false))]
    pub enabled: Option<bool>,
    pub resource_pool: Option<String>,
    pub zone: Option<String>,
    #[schemars(extend("default" = "zfs"))]
    pub storage_backend: Option<String>,
    #[schemars(extend("default" = "50"))]
    pub storage_size: Option<String>,
    pub nic_type: Option<String>,
    pub nic_parent: Option<String>,
    pub network_bridge: Option<String>,
    #[schemars(extend("default" = true))]
    pub skip_network_update: Option<bool>,
}

/// Makes the machine an LXD virtual machine. Not supported.
#[shape]
pub struct Lxd {
    #[schemars(extend("default" = false))]
    pub enabled: Option<bool>,
    pub vm_config: Option<VmConfig>,
}

#[shape]
pub struct VmConfig {
    #[schemars(extend("default" = 60))]
    pub disk_size: Option<i64>,
    pub storage_pool: Option<String>,
    pub network: Option<String>,
    pub interface_link_modes: BTreeMap<String, String>,
    #[schemars(extend("default" = true))]
    pub auto_start: Option<bool>,
}

/// Gives the server a fixed address. Not supported: set the address on the server's interface in MAAS.
#[shape]
pub struct StaticIp {
    pub ip: Option<String>,
    pub cidr: Option<String>,
    pub gateway: Option<String>,
    pub nameservers: Vec<String>,
}
