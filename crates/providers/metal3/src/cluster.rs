//! Metal3Cluster: the endpoint is the user's, or an address from a pool.

use std::sync::Arc;

use corten_api::{
    Resource,
    capi::{self, Cluster, Contract, Endpoint},
    metal3::{Metal3Cluster, Metal3ClusterSpec, Metal3ClusterStatus, Metal3Machine, NODE_REUSE},
};
use corten_contract::cluster::{Backend, Fields, endpoint_in_force};
use corten_controller::{Pass, Wait};
use serde_json::Value;

use crate::{
    addresses::{Addresses, Request},
    hosts::{Edit, Hosts},
};

pub struct Clusters {
    pub hosts: Arc<Hosts>,
    pub addresses: Arc<Addresses>,
}

impl Backend for Clusters {
    type Spec = Metal3ClusterSpec;
    type Machine = Metal3Machine;
    type Memory = ();

    const FINALIZER: &'static str = "metal3cluster.infrastructure.cluster.x-k8s.io";

    fn endpoint(spec: &Metal3ClusterSpec) -> &Endpoint {
        &spec.control_plane_endpoint
    }

    /// The conversion webhook gives the older contract its map.
    fn show_failure_domains(spec: &Metal3ClusterSpec, _: Contract, status: &mut Metal3ClusterStatus) {
        status.failure_domains = spec.failure_domains.clone();
        status.failure_domains.sort_by(|first, second| first.name.cmp(&second.name));
    }

    fn fields(status: &mut Metal3ClusterStatus) -> Fields<'_> {
        Fields { ready: None, initialization: &mut status.initialization }
    }

    async fn prepare(
        &self,
        pass: &mut Pass<Metal3ClusterSpec>,
        (): &mut (),
        cluster: &Cluster,
    ) -> Result<Option<String>, Wait> {
        let object = pass.object.clone();
        let given = endpoint_in_force(&object.spec.control_plane_endpoint, Some(cluster)).is_some();
        let mut host = None;
        if let Some(pool) = object.spec.control_plane_endpoint_from_pool.as_ref().filter(|_| !given) {
            pass.hold().await?;
            let names = [format!("{}-endpoint-{}", object.metadata.name, pool.name)];
            let request = Request {
                owner: (Metal3Cluster::KIND, &object.metadata),
                pool,
                names: &names,
                labels: &[],
                annotations: &[],
            };
            host = Some(self.addresses.request(&request, &pass.waker).await?.ip.to_string());
        }
        self.addresses.keep(&*object, &pass.waker).await?;
        if given || host.is_some() {
            pass.set_condition("BaremetalInfrastructureReady", true, "Ready", "");
        }
        Ok(host)
    }

    async fn dismantle(
        &self,
        pass: &mut Pass<Metal3ClusterSpec>,
        (): &mut (),
        _: Option<&Cluster>,
    ) -> Result<(), Wait> {
        let kept = capi::cluster_of(&pass.object.metadata).map(|cluster| self.hosts.kept_by_cluster.peek(&cluster));
        for host in kept.iter().flatten() {
            self.hosts.apply(Edit::of(host).label(NODE_REUSE, None).spec(true, "consumerRef", Value::Null)).await?;
        }
        self.addresses.release(&*pass.object, &pass.waker).await
    }
}
