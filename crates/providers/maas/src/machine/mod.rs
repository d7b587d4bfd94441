//! MaasMachine: how a server is acquired, deployed, watched and released.

mod acquire;
mod decide;
mod deploy;
mod job;
mod release;

use std::sync::Arc;

pub use acquire::{constraints, unknown_constraint};
use corten_api::{
    capi::{self, AddressType, Cluster, MachineAddress},
    maas::{MaasCluster, MaasMachineSpec, MaasMachineStatus},
    non_empty,
};
use corten_contract::{
    machine::{Backend, Context, Fields, Server},
    node,
};
use corten_controller::{Cache, Pass, Wait};
use corten_maas_client::Machine;
use job::{Job, Memory};
use serde_json::json;

use crate::{
    allocation::Allocation,
    credentials::{Regions, maas_cluster_of, secret_of},
    dns::{Dns, Record},
};

const DNS_ATTACHED: &str = "DNSAttached";

pub struct Machines {
    pub regions: Arc<Regions>,
    pub dns: Arc<Dns>,
    pub clusters: Cache<MaasCluster>,
}

impl Backend for Machines {
    type Spec = MaasMachineSpec;
    type Memory = Memory;

    const FINALIZER: &'static str = "maasmachine.infrastructure.cluster.x-k8s.io";
    const CONDITION: &'static str = "MachineDeployed";

    fn provider_id(spec: &MaasMachineSpec) -> Option<&str> {
        non_empty(&spec.provider_id)
    }

    fn fields(status: &mut MaasMachineStatus) -> Fields<'_> {
        let MaasMachineStatus { ready, initialization, addresses, failure_domain, .. } = status;
        Fields { ready: Some(ready), initialization, addresses, failure_domain }
    }

    async fn provision(
        &self,
        pass: &mut Pass<MaasMachineSpec>,
        memory: &mut Memory,
        context: &Context,
    ) -> Result<Server, Wait> {
        let spec = &pass.object.spec;
        if let Some(field) = spec.unsupported().filter(|_| Self::provider_id(spec).is_none()) {
            let message = format!(
                "spec.{field} is set, and corten supports neither LXD nor static addresses; point to a template without it and delete this Machine"
            );
            return Err(Wait::fault("UnsupportedField", message));
        }
        let cluster = context.infrastructure(&self.clusters, &pass.waker)?;
        let mut job = self.job(pass, memory, Some(&context.cluster), Some(&cluster)).await?;
        let outcome = job.provision(context).await;
        job.release_spares().await;
        let (server, in_dns) = (outcome?, job.record.is_some());
        if in_dns {
            report_dns(pass, &cluster, &server);
        }
        Ok(describe(&pass.object.spec, &server))
    }

    async fn release(
        &self,
        pass: &mut Pass<MaasMachineSpec>,
        memory: &mut Memory,
        cluster: Option<&Cluster>,
    ) -> Result<(), Wait> {
        let maas_cluster = cluster.and_then(|cluster| maas_cluster_of(cluster, &self.clusters, &pass.waker));
        if Allocation::read(&pass.object.metadata)?.is_none() {
            if let Some(id) = Self::provider_id(&pass.object.spec) {
                pass.warning(
                    "ServerLeftAlone",
                    &format!("This object has no record of allocating {id}, so corten has not released it; do that in MAAS if it is yours"),
                );
            }
            return Ok(());
        }
        self.job(pass, memory, cluster, maas_cluster.as_ref()).await?.release_all().await
    }
}

impl Machines {
    async fn job<'a>(
        &'a self,
        pass: &'a mut Pass<MaasMachineSpec>,
        memory: &'a mut Memory,
        cluster: Option<&Cluster>,
        maas_cluster: Option<&Arc<MaasCluster>>,
    ) -> Result<Job<'a>, Wait> {
        let meta = &pass.object.metadata;
        let allocation = Allocation::read(meta)?;
        let secret = match maas_cluster {
            Some(cluster) => secret_of(cluster),
            None => {
                allocation.as_ref().and_then(|allocation| allocation.secret.as_ref()).map(|name| meta.sibling(name))
            }
        };
        let is_control_plane = meta.label(capi::CONTROL_PLANE).is_some();
        let record =
            maas_cluster.filter(|_| is_control_plane).and_then(|maas_cluster| Record::of(maas_cluster, cluster));
        let region = self.regions.connect(secret.as_ref(), &mut memory.region, &pass.waker).await?;
        let user = region.user(pass).await?.to_owned();
        Ok(Job { pass, memory, region, user, secret, allocation, dns: &self.dns, record })
    }
}

fn describe(spec: &MaasMachineSpec, server: &Machine) -> Server {
    // A server that moves to another zone keeps the one that its Node and its Machine know.
    let fixed = non_empty(&spec.provider_id).and_then(|id| id.rsplit('/').nth(1)).filter(|zone| !zone.is_empty());
    let zone = fixed.unwrap_or(&server.zone.name);
    let address = |r#type, address: &dyn ToString| MachineAddress { r#type, address: address.to_string() };
    let names = [
        (AddressType::Hostname, &server.hostname),
        (AddressType::ExternalDNS, &server.fqdn),
        (AddressType::InternalDNS, &server.fqdn),
    ];
    let names = names.into_iter().filter(|(_, name)| !name.is_empty()).map(|(sort, name)| address(sort, name));
    // MAAS lists addresses in no fixed order.
    let mut ips = server.ip_addresses.clone();
    ips.sort_unstable();
    let ips = ips.iter().flat_map(|ip| [address(AddressType::ExternalIP, ip), address(AddressType::InternalIP, ip)]);
    Server {
        provider_id: format!("maas:///{zone}/{}", server.system_id),
        spec: json!({ "systemID": server.system_id, "failureDomain": zone }),
        failure_domain: Some(zone.into()),
        addresses: names.chain(ips).collect(),
        node: node::Identity::Hostname(server.hostname.clone()).into(),
        // Deployed means that cloud-init on the server has fetched its user data.
        needs_node: false,
        unjoined: None,
    }
}

fn report_dns(pass: &mut Pass<MaasMachineSpec>, cluster: &MaasCluster, server: &Machine) {
    let attached = server.ip_addresses.iter().any(|ip| cluster.status.network.addresses.contains(ip));
    pass.status.dns_attached = attached;
    let state = match crate::dns::address(server, &cluster.spec.api_server_address) {
        Some(_) if attached => Ok(()),
        Some(ip) => Err(Wait::on(
            "DNSAttachPending",
            format!("{ip} goes into the API endpoint's record while the Machine has a Node and is not being deleted"),
        )),
        None => Err(Wait::fault(
            "NoMatchingAddress",
            format!(
                "Server {server} has no address that fits the MaasCluster's spec.apiServerAddress; change one or the other"
            ),
        )),
    };
    pass.condition(DNS_ATTACHED, state.as_ref().copied());
}
