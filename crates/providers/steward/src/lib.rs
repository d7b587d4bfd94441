//! The Steward provider: turns a StewardControlPlane into a TenantControlPlane, and tells Cluster API how that fares.
//! It works with corten's engine or with Steward's own operator, here or in another cluster.

mod control_plane;
mod infrastructure;
mod secrets;
mod site;
mod status;

use corten_api::{
    Resource,
    core::{CRD, Secret},
    rbac::Permission,
    steward::{StewardControlPlane, TenantControlPlane},
};
use corten_controller::Wiring;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "steward")]
#[command(next_help_heading = "Steward")]
pub struct Settings {
    /// Further kinds of infrastructure cluster whose spec.controlPlaneEndpoint is to be set. Grant corten `get` and
    /// `patch` on them
    #[arg(long, value_delimiter = ',', value_name = "KIND,KIND")]
    pub dynamic_infrastructure_clusters: Vec<String>,
    /// Let an externalClusterReference name a kubeconfig Secret in any namespace
    #[arg(long)]
    pub external_cluster_cross_namespace: bool,
}

pub fn permissions() -> Vec<Permission> {
    let mut permissions = Vec::from(Permission::reconcile(StewardControlPlane::KIND));
    permissions.extend([
        Permission::own(TenantControlPlane::KIND),
        Permission::new(Secret::KIND, &["create", "patch"]),
        Permission::read(CRD),
    ]);
    permissions.extend(infrastructure::permissions());
    permissions
}

pub fn wire(wiring: &mut Wiring, settings: Settings) {
    let planes = control_plane::ControlPlanes::new(wiring, settings);
    wiring.control(planes);
}
