//! MaasCluster: its credentials, and the DNS record unless the endpoint is the user's own.

use std::{collections::BTreeSet, sync::Arc};

use corten_api::{
    Key,
    capi::{Cluster, Contract, Endpoint, FailureDomain, FailureDomains},
    maas::{MaasClusterSpec, MaasClusterStatus, MaasMachine, Network},
    non_empty,
};
use corten_contract::cluster::{Backend, Fields, endpoint_in_force, is_hosted};
use corten_controller::{Manager, Pass, Secrets, Wait};

use crate::{
    credentials::{Regions, secret_of},
    dns::{self, Dns, Record},
    region::Region,
};

const LOAD_BALANCER_READY: &str = "LoadBalancerReady";
const MAAS_AVAILABLE: &str = "MaasAvailable";
/// Names the Secret that carries this cluster's finalizer.
const PROTECTED_SECRET: &str = "corten/protected-secret";
const USED_BY: &str = "corten/used-by-maascluster-";
/// Another provider's way of saying that the endpoint is the user's own.
const CUSTOM_DNS: &str = "spectrocloud.com/custom-dns-provided";

type ClusterPass = Pass<MaasClusterSpec>;

pub struct Clusters {
    regions: Arc<Regions>,
    dns: Arc<Dns>,
    secrets: Secrets,
}

impl Backend for Clusters {
    type Spec = MaasClusterSpec;
    type Machine = MaasMachine;
    type Memory = Option<Arc<Region>>;

    const FINALIZER: &'static str = "maascluster.infrastructure.cluster.x-k8s.io";

    fn endpoint(spec: &MaasClusterSpec) -> &Endpoint {
        &spec.control_plane_endpoint
    }

    fn show_failure_domains(spec: &MaasClusterSpec, contract: Contract, status: &mut MaasClusterStatus) {
        let zones: BTreeSet<_> = spec.failure_domains.iter().filter(|zone| !zone.is_empty()).collect();
        let domain =
            |zone: &String| FailureDomain { name: zone.clone(), control_plane: Some(true), ..FailureDomain::default() };
        status.failure_domains = FailureDomains::shaped(contract, zones.into_iter().map(domain).collect());
    }

    fn fields(status: &mut MaasClusterStatus) -> Fields<'_> {
        Fields { ready: Some(&mut status.ready), initialization: &mut status.initialization }
    }

    async fn prepare(
        &self,
        pass: &mut ClusterPass,
        held: &mut Self::Memory,
        cluster: &Cluster,
    ) -> Result<Option<String>, Wait> {
        if let Some(field) = pass.object.spec.unsupported() {
            return Err(Wait::fault(
                "UnsupportedField",
                format!("spec.{field} is set, and corten does not set up LXD hosts; turn it off"),
            ));
        }
        self.protect(pass, secret_of(&pass.object)).await?;
        let region = self.reach(pass, held).await;
        let shown = region.as_ref().map(drop).map_err(Wait::as_news);
        pass.condition(MAAS_AVAILABLE, shown.as_ref().copied());

        let Some(record) = claim_record(pass, cluster, region.as_ref().map(drop)).await? else {
            pass.status.network = Network::default();
            pass.status.conditions.remove(LOAD_BALANCER_READY);
            // The endpoint does not need MAAS, but the condition must follow it.
            if let Err(wait) = region {
                pass.retry_later(&wait);
            }
            return Ok(None);
        };
        let published = self.publish(pass, &*region?, &record).await;
        pass.condition(LOAD_BALANCER_READY, published.as_ref().copied().map_err(Wait::as_news).as_ref().copied());
        published.map(|()| Some(record.name))
    }

    async fn dismantle(
        &self,
        pass: &mut ClusterPass,
        held: &mut Self::Memory,
        _: Option<&Cluster>,
    ) -> Result<(), Wait> {
        if let Some(name) = dns::made_name(&pass.object) {
            let region = self.regions.connect(secret_of(&pass.object).as_ref(), held, &pass.waker).await?;
            region.turn(pass)?;
            dns::delete(&region, &name).await?;
            // The credentials may go as soon as they are unprotected, so a second pass must not need them.
            pass.annotate(dns::TOKEN, None).await?;
        }
        self.protect(pass, None).await
    }
}

impl Clusters {
    pub fn new(manager: &Manager, regions: Arc<Regions>, dns: Arc<Dns>) -> Self {
        Self { regions, dns, secrets: manager.secrets.clone() }
    }

    async fn reach(&self, pass: &mut ClusterPass, held: &mut Option<Arc<Region>>) -> Result<Arc<Region>, Wait> {
        let region = self.regions.connect(secret_of(&pass.object).as_ref(), held, &pass.waker).await?;
        region.probe(pass).await?;
        Ok(region)
    }

    async fn publish(&self, pass: &mut ClusterPass, region: &Region, record: &Record) -> Result<(), Wait> {
        let user = region.user(pass).await?;
        region.turn(pass)?;
        // Someone may edit the record in MAAS.
        pass.wake_in(region.settings().sweep_interval);
        let addresses = self.dns.publish(region, user, record, &pass.waker).await?;
        pass.status.network = Network { dns_name: Some(record.name.clone()), addresses: Vec::from_iter(addresses) };
        Ok(())
    }

    /// Moves this cluster's finalizer to `wanted`, so that deleting a namespace cannot take the credentials away
    /// before the servers are released.
    async fn protect(&self, pass: &mut ClusterPass, wanted: Option<Key>) -> Result<(), Wait> {
        let meta = &pass.object.metadata;
        if let Some(old) =
            meta.annotation(PROTECTED_SECRET).map(|name| meta.sibling(name)).filter(|old| Some(old) != wanted.as_ref())
        {
            self.set_finalizer(pass, &old, false).await?;
        }
        pass.annotate(PROTECTED_SECRET, wanted.as_ref().map(Key::name)).await?;
        match wanted {
            Some(secret) => self.set_finalizer(pass, &secret, true).await,
            None => Ok(()),
        }
    }

    async fn set_finalizer(&self, pass: &ClusterPass, key: &Key, wanted: bool) -> Result<(), Wait> {
        // One for each cluster, since clusters may share a Secret.
        let finalizer = format!("{USED_BY}{}", &corten_pki::digest(&[&pass.object.metadata.name])[..8]);
        Ok(self.secrets.protect(key, &finalizer, wanted, &pass.waker).await?)
    }
}

/// Decides whether corten keeps a record for this cluster, and stores that before anything is made in MAAS.
async fn claim_record(
    pass: &mut ClusterPass,
    cluster: &Cluster,
    maas: Result<(), &Wait>,
) -> Result<Option<Record>, Wait> {
    let object = pass.object.clone();
    if let Some(record) = Record::of(&object, Some(cluster)) {
        return Ok(Some(record));
    }
    if object.metadata.annotation(CUSTOM_DNS).is_some() || is_hosted(cluster) {
        return Ok(None);
    }
    let host =
        endpoint_in_force(&object.spec.control_plane_endpoint, Some(cluster)).map(|endpoint| endpoint.host.as_str());
    // A Go provider leaves the name of the record that it made in the status.
    let inherited = non_empty(&object.status.network.dns_name).filter(|name| host.is_none_or(|host| host == *name));
    match (inherited, host) {
        (Some(name), _) => pass.annotate(dns::ADOPTED, Some(name)).await?,
        (None, Some(_)) => return Ok(None),
        (None, None) => {
            // Without a token there is nothing to delete, so a cluster that never reached MAAS can always go.
            maas.map_err(Wait::clone)?;
            pass.annotate(dns::TOKEN, Some(&corten_pki::random_token())).await?;
        }
    }
    Ok(Record::of(&pass.object, Some(cluster)))
}
