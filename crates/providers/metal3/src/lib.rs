//! The Metal3 provider: machines on BareMetalHosts, with per-host data and addresses.
//!
//! It touches only the consumer's part of a host, so it works beside any engine that provisions them.

mod addresses;
mod cluster;
mod data;
mod data_template;
mod hosts;
mod leftovers;
mod machine;
mod machine_template;
mod remediation;

use std::sync::Arc;

use corten_api::{
    Resource,
    capi::Machine,
    core::Secret,
    ipam::{CapiAddress, CapiClaim, IPAddress, IPClaim},
    metal3::{
        Host, Metal3Cluster, Metal3Data, Metal3DataClaim, Metal3DataTemplate, Metal3Machine, Metal3MachineTemplate,
        Metal3Remediation,
    },
    rbac::Permission,
};
use corten_contract::Workloads;
use corten_controller::Wiring;
pub use data::FOR_MACHINE;
pub use hosts::defect;

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "metal3")]
#[command(next_help_heading = "Metal3")]
pub struct Settings {
    /// Name IPClaims <host>-<pool>, so that a pool's preAllocations can give a host the same address every time
    #[arg(long = "enable-bmh-name-based-preallocation", alias = "enableBMHNameBasedPreallocation", num_args = 0..=1,
          default_value = "false", default_missing_value = "true", require_equals = true,
          action = clap::ArgAction::Set, value_name = "BOOL")]
    pub claims_by_host_name: bool,
    /// Leave a released host powered on if it is cleaned, so that it is provisioned again sooner
    #[arg(long = "metal3-fast-track", env = "CAPM3_FAST_TRACK")]
    pub fast_track: bool,
}

pub fn permissions() -> Vec<Permission> {
    let reconciled = [
        Metal3Cluster::KIND,
        Metal3Machine::KIND,
        Metal3MachineTemplate::KIND,
        Metal3DataTemplate::KIND,
        Metal3DataClaim::KIND,
        Metal3Data::KIND,
        Metal3Remediation::KIND,
    ];
    let mut permissions: Vec<_> = reconciled.into_iter().flat_map(Permission::reconcile).collect();
    permissions.extend([Metal3DataClaim::KIND, Metal3Data::KIND, IPClaim::KIND, CapiClaim::KIND].map(Permission::own));
    permissions.extend([Host::KIND, IPAddress::KIND, CapiAddress::KIND].map(Permission::read));
    permissions.extend([
        Permission::new(Host::KIND, &["patch"]),
        Permission::new(Secret::KIND, &["create", "patch"]),
        // A remediation that gives up hands the Machine back to its owner.
        Permission::status(Machine::KIND),
    ]);
    permissions.extend(corten_contract::permissions());
    permissions
}

pub fn wire(wiring: &mut Wiring, workloads: &Workloads, settings: Settings) {
    let hosts = Arc::new(hosts::Hosts::new(wiring));
    let addresses = Arc::new(addresses::Addresses::new(wiring));
    let data = Arc::new(data::Data::new(wiring, addresses.clone(), settings));

    let machines = machine::Machines::new(wiring, hosts.clone(), data.clone(), settings);
    corten_contract::machine::control(wiring, workloads, machines);
    corten_contract::cluster::control(
        wiring,
        workloads,
        cluster::Clusters { hosts: hosts.clone(), addresses: addresses.clone() },
    );
    leftovers::control(wiring, hosts.clone(), addresses);
    wiring.control(data_template::DataTemplates(data));
    wiring.control(machine_template::MachineTemplates(hosts.clone()));
    let remediations = remediation::Remediations::new(wiring, hosts, workloads.clone());
    wiring.control(remediations);
}
