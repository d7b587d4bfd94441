//! The engine for hosted control planes: TenantControlPlane and DataStore. Every Secret and object has the name that
//! Steward gives it, so that a tenant can pass between the two.

pub mod backup;
mod data_store;
mod images;
mod issuer;
pub mod managed_etcd;
mod record;
mod render;
mod storage;
mod tenant;

use std::{sync::Arc, time::Duration};

use corten_api::{
    Resource,
    core::Secret,
    loose::{ConfigMap, Deployment, DisruptionBudget, POD, Service},
    rbac::Permission,
    steward::{DataStore, TenantControlPlane},
};
use corten_controller::{Wiring, duration};
pub use images::images;
pub use render::NAME as TENANT_LABEL;

pub const USUAL_REGISTRY: &str = "registry.k8s.io";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "tenants")]
#[command(next_help_heading = "Tenants")]
pub struct Settings {
    /// The DataStore of a tenant that names none
    #[arg(long, default_value = "default", value_name = "NAME")]
    pub datastore: String,
    /// The registry of a tenant that has the usual one
    #[arg(long, default_value = USUAL_REGISTRY, value_name = "HOST[/PATH]")]
    pub registry: String,
    /// How long a tenant's certificates last; they are renewed after two thirds of that
    #[arg(long = "tenant-certificate-life", default_value = "8760h", value_parser = duration, value_name = "DURATION")]
    pub certificate_life: Duration,
    /// How often datastores are checked, and what corten keeps inside each tenant is repaired
    #[arg(long = "tenant-check-interval", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub check_interval: Duration,
}

pub fn permissions() -> Vec<Permission> {
    let reconciled = [TenantControlPlane::KIND, DataStore::KIND].map(Permission::reconcile);
    let owned = [Deployment::KIND, Service::KIND, ConfigMap::KIND, DisruptionBudget::KIND].map(Permission::own);
    let others = [Permission::new(Secret::KIND, &["create", "patch"]), Permission::new(POD, &["list"])];
    reconciled.into_iter().flatten().chain(owned).chain(others).collect()
}

pub fn wire(wiring: &mut Wiring, settings: Settings) {
    let issuer = Arc::new(issuer::Issuer::new(wiring.manager, settings.certificate_life));
    let stores = Arc::new(storage::Stores::new(wiring));
    let data_stores = data_store::DataStores::new(wiring, stores.clone(), issuer.clone(), &settings);
    wiring.control(data_stores);
    let tenants = tenant::Tenants::new(wiring, stores, issuer, settings);
    wiring.control(tenants);
}
