//! StewardControlPlane. It never waits for the infrastructure, which may itself be waiting for the endpoint.

use std::sync::Arc;

use corten_api::{
    Meta, Owner, Resource,
    admission::{Rules, first_error},
    capi::{self, Cluster, Endpoint},
    condition::READY,
    loose::Manifest,
    steward::{IN_USE, KEEP_DATA, StewardControlPlane, StewardControlPlaneSpec, TenantControlPlane, Version},
};
use corten_controller::{Cache, Kube, Leadership, Pass, Patch, Reconciler, Secrets, Wait, Wiring};
use serde_json::json;

use crate::{
    Settings,
    site::{Connection, REMOTE_TENANT, Site},
    status,
};

/// Its tenant has served, and so has data and a CA that a new one would not.
const HAS_SERVED: &str = "corten/has-served";
/// On a tenant in another cluster, where it can have no owner: its control plane, as `namespace/name`.
const BELONGS_TO: &str = "corten/belongs-to";
const VERSION_ACCEPTED: &str = "VersionAccepted";
const INFRASTRUCTURE_PATCHED: &str = "InfrastructureClusterPatched";

pub type PlanePass = Pass<StewardControlPlaneSpec>;

pub struct ControlPlanes {
    pub settings: Settings,
    pub tenants: Cache<TenantControlPlane>,
    pub secrets: Secrets,
    pub kube: Kube,
    pub leadership: Leadership,
    clusters: Cache<Cluster>,
}

#[derive(Default)]
pub struct Memory {
    connection: Option<Connection>,
    /// The endpoint that the infrastructure cluster is known to have.
    announced: Option<Endpoint>,
}

impl Reconciler for ControlPlanes {
    type Spec = StewardControlPlaneSpec;
    type Memory = Memory;

    const FINALIZERS: &'static [&'static str] = &["ecr.steward.butlerlabs.dev/finalizer"];

    async fn reconcile(&self, pass: &mut PlanePass, memory: &mut Memory) -> Result<(), Wait> {
        pass.status.external_managed_control_plane = Some(true);
        let outcome = self.bring_up(pass, memory).await;
        for condition in [READY, "Available", "StewardControlPlaneIsReady"] {
            pass.condition(condition, outcome.as_ref().copied());
        }
        pass.status.ready = Some(pass.status.conditions.is_true(READY));
        pass.status.initialized |= outcome.is_ok();
        pass.status.initialization.control_plane_initialized = pass.status.initialized;
        outcome
    }

    /// Stays until the tenant has gone, so that whatever holds that up shows on the Cluster.
    async fn clean_up(&self, pass: &mut PlanePass, memory: &mut Memory) -> Result<(), Wait> {
        let plane = pass.object.clone();
        if plane.spec.settings.deployment.external_cluster_reference.is_some()
            && plane.metadata.annotation(REMOTE_TENANT).is_none()
        {
            return Ok(());
        }
        let site = self.site(pass, &mut memory.connection).await?;
        let tenant = site.tenants.get(&site.tenant, &pass.waker);
        let Some(mut tenant) = tenant.filter(|tenant| is_ours(&tenant.metadata, &plane.metadata, &site)) else {
            return Ok(());
        };
        if let Some(keep) =
            plane.metadata.annotation(KEEP_DATA).filter(|_| tenant.metadata.annotation(KEEP_DATA).is_none())
        {
            tenant = site
                .tenants
                .patch(&tenant.metadata, Patch::Merge(json!({ "metadata": { "annotations": { KEEP_DATA: keep } } })))
                .await?;
        }
        site.tenants.discard(&tenant.metadata, &[IN_USE]).await?;
        let why = tenant
            .status
            .conditions
            .get(READY)
            .filter(|ready| !ready.is_true())
            .map(|ready| format!(": {}", ready.message));
        Err(Wait::on(
            "Deleting",
            format!("Waiting for TenantControlPlane {} to go{}", site.tenant, why.unwrap_or_default()),
        ))
    }
}

impl ControlPlanes {
    pub fn new(wiring: &mut Wiring, settings: Settings) -> Self {
        let (tenants, clusters, manager) = (wiring.optional_cache(), wiring.cache(), &wiring.manager);
        Self {
            settings,
            tenants,
            clusters,
            secrets: manager.secrets.clone(),
            kube: manager.kube.clone(),
            leadership: manager.leadership.clone(),
        }
    }

    async fn bring_up(&self, pass: &mut PlanePass, memory: &mut Memory) -> Result<(), Wait> {
        let plane = pass.object.clone();
        let cluster = plane
            .metadata
            .owner(&Cluster::KIND)
            .and_then(|owner| self.clusters.get(&plane.metadata.sibling(&owner.name), &pass.waker));
        let cluster = cluster.ok_or_else(|| {
            Wait::on("WaitingForOwner", "Waiting for an owner: a StewardControlPlane does nothing until a Cluster names it in spec.controlPlaneRef")
        })?;
        let site = self.site(pass, &mut memory.connection).await?;
        let tenant = self.ensure_tenant(pass, &cluster, &site).await;
        pass.condition("TenantControlPlaneCreated", tenant.as_ref().map(drop));
        let tenant = tenant?;
        status::mirror(pass, &tenant);

        let endpoint = endpoint(&plane, &tenant).ok_or_else(|| status::why_not_serving(&tenant))?;
        if endpoint != pass.object.spec.control_plane_endpoint {
            pass.patch(json!({ "spec": { "controlPlaneEndpoint": endpoint } })).await?;
        }
        if memory.announced.as_ref() != Some(&endpoint) {
            let announced = self.announce(&cluster, &endpoint).await;
            pass.condition(INFRASTRUCTURE_PATCHED, announced.as_ref().copied());
            match announced {
                Ok(()) => memory.announced = Some(endpoint.clone()),
                Err(wait) => pass.retry_later(&wait),
            }
        }
        if let Some(theirs) =
            cluster.spec.control_plane_endpoint.given().filter(|theirs| !is_served(theirs, &endpoint, &plane))
        {
            let (Endpoint { host, port }, ours) = (theirs, &endpoint);
            let cure = "set network.serviceAddress to it, or add it to network.certSANs if it leads there";
            return Err(Wait::fault(
                "EndpointMismatch",
                format!(
                    "The Cluster's endpoint is {host}:{port}, but the control plane is at {}:{}; {cure}",
                    ours.host, ours.port
                ),
            ));
        }

        // Cluster API starts on workers as soon as it hears "initialized", so the Secrets come first.
        self.publish_secrets(pass, &cluster, &site, &tenant).await?;
        if !status::is_serving(&tenant) {
            return Err(status::why_not_serving(&tenant));
        }
        Ok(pass.annotate(HAS_SERVED, Some("true")).await?)
    }

    async fn ensure_tenant(
        &self,
        pass: &mut PlanePass,
        cluster: &Cluster,
        site: &Site,
    ) -> Result<Arc<TenantControlPlane>, Wait> {
        let plane = pass.object.clone();
        let invalid = |problem: &dyn std::fmt::Display| {
            Wait::fault("InvalidConfiguration", format!("{problem}. Correct the StewardControlPlane"))
        };
        first_error(|findings| StewardControlPlaneSpec::check(&plane, findings))
            .map_or(Ok(()), |problem| Err(invalid(&problem)))?;
        let present = site.tenants.get(&site.tenant, &pass.waker);
        check_claim(present.as_deref(), &plane.metadata, cluster, site)?;

        let mut version: Version = plane.spec.version.parse().map_err(|why| invalid(&why))?;
        let mut accepted = Ok(());
        if let Some((present, target)) =
            present.as_ref().and_then(|it| Some((it, it.spec.kubernetes.version.parse::<Version>().ok()?)))
            && let Err(why) = version.may_follow(present.status.running_version().as_ref(), &target)
        {
            accepted = Err(Wait::fault("VersionSkew", format!("{why}. The control plane stays at {target}")));
            version = target;
        }
        pass.condition(VERSION_ACCEPTED, accepted.as_ref().copied());

        let mut spec = plane.spec.tenant(&version, &cluster.spec.cluster_network);
        // These cannot be unset, and an engine may have filled them in.
        if let Some(present) = present.as_ref().map(|it| &it.spec) {
            spec.data_store = spec.data_store.or(present.data_store.clone());
            spec.data_store_schema = spec.data_store_schema.or(present.data_store_schema.clone());
            spec.data_store_username = spec.data_store_username.or(present.data_store_username.clone());
        }
        let passed_on =
            |(name, _): &(&str, &str)| *name == KEEP_DATA || !(name.starts_with("corten/") || *name == capi::PAUSED);
        let key = plane.metadata.key().to_string();
        let stamp = (!site.is_local()).then_some((BELONGS_TO, key.as_str()));
        let metadata = Meta {
            labels: plane.metadata.labels.with(capi::CLUSTER_NAME, &cluster.metadata.name),
            // None can be added to an object that is being deleted.
            finalizers: Vec::from_iter(
                present
                    .as_ref()
                    .is_none_or(|it| !it.metadata.is_deleting() || it.metadata.has_finalizer(IN_USE))
                    .then(|| IN_USE.into()),
            ),
            annotations: plane.metadata.annotations.iter().filter(passed_on).chain(stamp).collect(),
            owner_references: Vec::from_iter(
                site.is_local().then(|| Owner::controlling(StewardControlPlane::KIND, &plane.metadata)),
            ),
            ..Meta::default()
        };
        pass.hold().await?;
        let manifest = Manifest::new(
            TenantControlPlane::KIND,
            site.tenant.namespace(),
            site.tenant.name(),
            json!({ "metadata": metadata, "spec": spec }),
        );
        site.tenants
            .ensure(manifest, &pass.waker)
            .await
            .map_err(|error| if error.is_invalid() { invalid(&error) } else { error.into() })
    }
}

/// Whether the control plane may make its tenant, or use the one that is there.
fn check_claim(tenant: Option<&TenantControlPlane>, plane: &Meta, cluster: &Cluster, site: &Site) -> Result<(), Wait> {
    let (key, cluster) = (&site.tenant, cluster.metadata.name.as_str());
    // A restore leaves a tenant with its labels and no owner.
    let is_stray = |it: &Meta| it.owner_references.is_empty() && it.label(capi::CLUSTER_NAME) == Some(cluster);
    match tenant.map(|tenant| &tenant.metadata) {
        None if plane.annotation(HAS_SERVED).is_some() => {
            let cure = format!("Restore it, or remove the annotation {HAS_SERVED} to start an empty one with a new CA");
            Err(Wait::fault("TenantLost", format!("TenantControlPlane {key} has gone. {cure}")))
        }
        Some(tenant) if !is_ours(tenant, plane, site) && !site.is_local() => {
            let cure = format!(
                "For a tenant of its own, remove the annotations {REMOTE_TENANT} and {HAS_SERVED} from this copy"
            );
            Err(Wait::fault("TenantNameTaken", format!("TenantControlPlane {key} is another control plane's. {cure}")))
        }
        Some(tenant) if !is_ours(tenant, plane, site) && !is_stray(tenant) => {
            let cure = format!("Choose another name, or hand it over by labelling it {}={cluster}", capi::CLUSTER_NAME);
            Err(Wait::fault("TenantNameTaken", format!("TenantControlPlane {key} is not this Cluster's. {cure}")))
        }
        _ => Ok(()),
    }
}

fn is_ours(tenant: &Meta, plane: &Meta, site: &Site) -> bool {
    match site.is_local() {
        true => tenant.owner(&StewardControlPlane::KIND).is_some_and(|owner| owner.name == plane.name),
        // One that Steward's provider made has no stamp yet.
        false => tenant.annotation(BELONGS_TO).is_none_or(|holder| holder == plane.key().to_string()),
    }
}

fn endpoint(plane: &StewardControlPlane, tenant: &TenantControlPlane) -> Option<Endpoint> {
    let (host, port) = tenant.status.control_plane_endpoint.as_deref()?.rsplit_once(':')?;
    let (host, port) =
        plane.spec.settings.network.route().or(port.parse().ok().map(|port| (host.trim_matches(['[', ']']), port)))?;
    Some(Endpoint { host: host.into(), port })
}

/// Whether workers that are sent to `theirs` can reach, and will trust, the control plane.
fn is_served(theirs: &Endpoint, ours: &Endpoint, plane: &StewardControlPlane) -> bool {
    theirs == ours || plane.spec.settings.network.cert_sans.contains(&theirs.host)
}
