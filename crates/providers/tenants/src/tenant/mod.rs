//! TenantControlPlane: storage, an address, certificates, pods, and then what a worker needs inside.

mod certificates;
mod inside;
pub mod removal;
mod status;
mod tenure;
mod upgrade;

use std::{net::IpAddr, sync::Arc};

use corten_api::{
    Resource,
    admission::{Rules, first_error},
    capi,
    loose::{ConfigMap, Deployment, DisruptionBudget, Manifest, Service},
    non_empty,
    steward::{IN_USE, ServiceType, TenantControlPlaneSpec, is_inside_cluster},
};
use corten_controller::{Cache, Leadership, Pass, Reconciler, Wait, Waker, Wiring};
use serde::Serialize;

use crate::{
    Settings,
    issuer::Issuer,
    record::{ANNOTATION, Record},
    render::{PROJECT, Tenant, workload},
    storage::{Store, Stores},
};

pub const PAUSED: &str = "steward.butlerlabs.dev/paused";
const FULLY_SUPPORTED: &str = "FullySupported";

type TenantPass = Pass<TenantControlPlaneSpec>;

pub struct Tenants {
    settings: Settings,
    stores: Arc<Stores>,
    issuer: Arc<Issuer>,
    leadership: Leadership,
    deployments: Cache<Deployment>,
    services: Cache<Service>,
    budgets: Cache<DisruptionBudget>,
    config_maps: Cache<ConfigMap>,
}

#[derive(Default)]
pub struct Memory {
    /// The connection through which, and the ID under which, its share of the datastore was last found in order.
    checked_store: Option<(Arc<Store>, [String; 3])>,
    inside: inside::Memory,
}

impl Reconciler for Tenants {
    type Spec = TenantControlPlaneSpec;
    type Memory = Memory;

    const FINALIZERS: &'static [&'static str] =
        &["finalizer.steward.butlerlabs.dev", "finalizer.steward.butlerlabs.dev/soot"];
    const PAUSES: &'static [&'static str] = &[capi::PAUSED, PAUSED];

    async fn reconcile(&self, pass: &mut TenantPass, memory: &mut Memory) -> Result<(), Wait> {
        let object = pass.object.clone();
        first_error(|findings| TenantControlPlaneSpec::check(&object, findings))
            .map_or(Ok(()), |problem| Err(invalid(&problem)))?;
        let network = object.spec.network_profile.parse().map_err(|why| invalid(&why))?;
        let tenant = Tenant { object: &object, network: &network, mirror: &self.settings.registry };

        let (mut record, store) = self.storage(pass, memory).await?;
        report_unsupported(pass, &record);
        pass.annotate(capi::BLOCK_MOVE, why_immovable(tenant, &store)).await?;
        let service = self.ensure(&self.services, workload::service(tenant), &pass.waker).await?;
        status::show_service(pass, &service);
        let address = address(tenant, &service)?;
        pass.status.control_plane_endpoint = Some(tenant.endpoint(address));

        let issued = self.certificates(pass, tenant, &record, &store, address).await?;
        let version = self.version(pass, &record, &issued).await?;
        (record.ca, record.target) = (Some(issued.fingerprint.clone()), Some(version.to_string()));
        remember(pass, &record).await?;

        if let Some(egress) = workload::egress_configuration(tenant) {
            self.ensure(&self.config_maps, egress, &pass.waker).await?;
        }
        self.ensure(&self.budgets, workload::disruption_budget(tenant), &pass.waker).await?;
        let runtime = workload::Runtime {
            version: &version,
            address,
            etcd_endpoints: &store.endpoints,
            schema: &record.schema,
            secrets: &issued.mounted,
        };
        let deployment = self.ensure(&self.deployments, workload::deployment(tenant, &runtime), &pass.waker).await?;
        let rollout = status::Rollout::of(&deployment);
        if rollout.is_complete() {
            record.running.clone_from(&record.target);
            remember(pass, &record).await?;
        }
        status::show_rollout(pass, &deployment, &rollout, &record);
        rollout.serving(tenant)?;

        // Nodes may not run ahead of the oldest API server.
        let oldest = record.running.and_then(|running| running.parse().ok()).unwrap_or(version);
        self.furnish(pass, &mut memory.inside, tenant, &oldest, address, &issued).await
    }

    async fn clean_up(&self, pass: &mut TenantPass, memory: &mut Memory) -> Result<(), Wait> {
        if !pass.object.metadata.has_finalizer(IN_USE) {
            return self.remove(pass).await;
        }
        if let Err(wait) = self.reconcile(pass, memory).await {
            pass.retry_later(&wait);
        }
        let cure = format!("To undo that, back it up, remove its finalizer {IN_USE}, and restore it");
        Err(Wait::fault(
            "InUse",
            format!("This tenant was deleted, but runs on until its StewardControlPlane is. {cure}"),
        ))
    }
}

impl Tenants {
    pub fn new(wiring: &mut Wiring, stores: Arc<Stores>, issuer: Arc<Issuer>, settings: Settings) -> Self {
        let ours = format!("{}={}", PROJECT.0, PROJECT.1);
        Self {
            deployments: wiring.labelled_cache(&ours),
            services: wiring.labelled_cache(&ours),
            budgets: wiring.labelled_cache(&ours),
            config_maps: wiring.labelled_cache(&ours),
            leadership: wiring.manager.leadership.clone(),
            settings,
            stores,
            issuer,
        }
    }

    /// The API server's verdict is the check of every Pod type that our schemas leave open.
    async fn ensure<K: Resource + Serialize>(
        &self,
        cache: &Cache<K>,
        manifest: Manifest,
        waker: &Waker,
    ) -> Result<Arc<K>, Wait> {
        let name = manifest.to_string();
        if cache.peek(&manifest.key()).is_none()
            && let Some(other) = self.issuer.kube.get::<corten_api::loose::Any>(manifest.kind, &manifest.key()).await?
            && other.metadata.label(PROJECT.0).is_none()
        {
            return Err(Wait::outage(
                "NameTaken",
                format!("{name} exists and is not this tenant's; delete it, or choose another name"),
            ));
        }
        cache.ensure(manifest, waker).await.map_err(|error| {
            if error.is_invalid() { invalid(&format!("{name} is refused: {error}")) } else { error.into() }
        })
    }
}

async fn remember(pass: &mut TenantPass, record: &Record) -> Result<(), Wait> {
    pass.annotate(ANNOTATION, Some(&record.text())).await?;
    pass.status.record = Some(record.text());
    Ok(())
}

/// What `clusterctl move` would lose, and the way round that.
fn why_immovable(tenant: Tenant, store: &Store) -> Option<&'static str> {
    if store.endpoints.iter().any(|endpoint| is_inside_cluster(endpoint)) {
        return Some(
            "Its data would stay in this cluster. First back it up, and restore it to a DataStore that both clusters reach",
        );
    }
    if removal::keeps_data(&tenant.object.metadata) {
        return Some("Its CAs would stay in this cluster. First remove the annotation corten/keep-data");
    }
    tenant
        .network
        .address
        .is_none()
        .then_some("Its address would change. First set that in the spec, and have the other cluster offer it")
}

fn invalid(problem: &dyn std::fmt::Display) -> Wait {
    Wait::fault("InvalidConfiguration", format!("{problem}. Correct the spec"))
}

fn report_unsupported(pass: &mut TenantPass, record: &Record) {
    let spec = &pass.object.spec;
    let mut ignored = spec.unsupported();
    let differs = |wanted, actual: &str| non_empty(wanted).is_some_and(|wanted| wanted != actual);
    if differs(&spec.data_store, &record.data_store)
        || differs(&spec.data_store_schema, &record.schema)
        || differs(&spec.data_store_username, &record.user)
    {
        ignored.push("a change of datastore (back the tenant up and restore it instead)");
    }
    let wait = Wait::on(
        "UnsupportedField",
        format!("corten does not support {}, and runs the tenant without", ignored.join(", ")),
    );
    pass.condition(FULLY_SUPPORTED, if ignored.is_empty() { Ok(()) } else { Err(&wait) });
}

fn address(tenant: Tenant, service: &Service) -> Result<IpAddr, Wait> {
    let (service, balanced) =
        (&service.0.rest, tenant.object.spec.control_plane.service.service_type == ServiceType::LoadBalancer);
    let given = &service["status"]["loadBalancer"]["ingress"][0];
    let own = if balanced { &given["ip"] } else { &service["spec"]["clusterIP"] };
    tenant.network.address.or_else(|| own.as_str()?.parse().ok()).ok_or_else(|| match given["hostname"].as_str() {
        Some(name) => Wait::fault("NoAddress", format!("The load balancer has only the name {name}, and an API server must announce an IP address; set the address in the spec")),
        None => Wait::on("WaitingForAddress", format!("Service {} has no address yet. With no load balancer in this cluster, use NodePort and set the address", tenant.name())),
    })
}
