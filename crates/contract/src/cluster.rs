//! The InfraCluster contract: the owner, the endpoint, failure domains, and deletion after the last machine.

use corten_api::{
    Object, Resource, Spec,
    capi::{self, Cluster, Contract, Endpoint, Initialization},
    condition::Conditioned,
};
use corten_controller::{Cache, Index, Pass, Reconciler, Wait, Wiring};
use serde_json::json;

use crate::{Memory, Workloads};

/// Whether the manager can watch the workload cluster's Nodes.
const API_SERVER_AVAILABLE: &str = "APIServerAvailable";

/// False while the spec's endpoint is not the Cluster's.
const ENDPOINT_IN_FORCE: &str = "EndpointInForce";

const DEFAULT_PORT: i32 = 6443;

/// Control planes that run in pods and supply the endpoint themselves.
const HOSTED: [&str; 3] = ["StewardControlPlane", "KamajiControlPlane", "K0smotronControlPlane"];

pub trait Backend: Send + Sync + 'static {
    type Spec: Spec<Status: Conditioned>;
    /// The InfraMachines that must go before the cluster does.
    type Machine: Resource;
    type Memory: Default + Send;

    const FINALIZER: &'static str;

    fn endpoint(spec: &Self::Spec) -> &Endpoint;
    /// Puts the failure domains in the status, in the shape that `contract` reads.
    fn show_failure_domains(spec: &Self::Spec, contract: Contract, status: &mut <Self::Spec as Spec>::Status);
    fn fields(status: &mut <Self::Spec as Spec>::Status) -> Fields<'_>;

    /// Sets up what the cluster needs. Returns the endpoint's host if the provider supplies it.
    fn prepare(
        &self,
        pass: &mut Pass<Self::Spec>,
        memory: &mut Self::Memory,
        cluster: &Cluster,
    ) -> impl Future<Output = Result<Option<String>, Wait>> + Send;

    /// Undoes `prepare`, once the last machine has gone.
    fn dismantle(
        &self,
        pass: &mut Pass<Self::Spec>,
        memory: &mut Self::Memory,
        cluster: Option<&Cluster>,
    ) -> impl Future<Output = Result<(), Wait>> + Send;
}

/// Where a kind keeps the status fields of the contract.
pub struct Fields<'a> {
    /// The v1beta1 contract's flag, in kinds whose stored version has it.
    pub ready: Option<&'a mut bool>,
    pub initialization: &'a mut Initialization,
}

/// The endpoint that is already set. The Cluster's wins, since Cluster API never changes that one again.
pub fn endpoint_in_force<'a>(own: &'a Endpoint, cluster: Option<&'a Cluster>) -> Option<&'a Endpoint> {
    cluster.and_then(|cluster| cluster.spec.control_plane_endpoint.given()).or(own.given())
}

pub fn is_hosted(cluster: &Cluster) -> bool {
    cluster.spec.control_plane_ref.as_ref().is_some_and(|plane| HOSTED.contains(&plane.kind.as_str()))
}

pub fn control<B: Backend>(wiring: &mut Wiring, workloads: &Workloads, backend: B) {
    let machines = wiring.cache::<B::Machine>().index(|machine| capi::cluster_of(machine.meta()).into_iter().collect());
    let clusters = wiring.cache();
    wiring.control(Controller { backend, clusters, machines, workloads: workloads.clone() });
}

struct Controller<B: Backend> {
    backend: B,
    clusters: Cache<Cluster>,
    machines: Index<B::Machine>,
    workloads: Workloads,
}

impl<B: Backend> Reconciler for Controller<B> {
    type Spec = B::Spec;
    type Memory = Memory<B::Memory>;

    const FINALIZERS: &'static [&'static str] = &[B::FINALIZER];

    async fn reconcile(&self, pass: &mut Pass<B::Spec>, memory: &mut Self::Memory) -> Result<(), Wait> {
        let meta = &pass.object.metadata;
        let cluster =
            meta.owner(&Cluster::KIND).and_then(|owner| self.clusters.get(&meta.sibling(&owner.name), &pass.waker));
        let cluster = cluster.ok_or_else(|| {
            let kind = B::Spec::KIND.name;
            Wait::on(
                "WaitingForOwner",
                format!(
                    "Waiting for an owner: a {kind} does nothing until a Cluster names it in spec.infrastructureRef"
                ),
            )
        })?;
        let contract = Contract::of(self.clusters.kind(&pass.waker));
        B::show_failure_domains(&pass.object.spec, contract, &mut pass.status);

        let supplied = self.backend.prepare(pass, &mut memory.backend, &cluster).await?;
        Self::complete_endpoint(pass, &cluster, supplied).await?;
        let in_force = cluster
            .spec
            .control_plane_endpoint
            .given()
            .filter(|theirs| theirs.host != B::endpoint(&pass.object.spec).host);
        match in_force {
            Some(Endpoint { host, .. }) => {
                let message = format!(
                    "The cluster's endpoint is {host}, which Cluster API never changes; set spec.controlPlaneEndpoint back to it"
                );
                pass.condition(ENDPOINT_IN_FORCE, Err(&Wait::on("EndpointIgnored", message)));
            }
            None => pass.status.conditions_mut().remove(ENDPOINT_IN_FORCE),
        }
        let fields = B::fields(&mut pass.status);
        fields.initialization.provisioned = true;
        if let Some(ready) = fields.ready {
            *ready = true;
        }

        let reached = self.workloads.reach(&cluster.metadata.key(), &mut memory.workload, &pass.waker).await;
        let reached = reached.map(drop).map_err(|wait| wait.as_news());
        pass.condition(API_SERVER_AVAILABLE, reached.as_ref().copied());
        Ok(())
    }

    async fn clean_up(&self, pass: &mut Pass<B::Spec>, memory: &mut Self::Memory) -> Result<(), Wait> {
        let key = capi::cluster_of(&pass.object.metadata);
        let cluster = key.as_ref().and_then(|key| self.clusters.get(key, &pass.waker));
        if let Some(key) = &key
            && self.machines.scan(key, &pass.waker, |machines| machines.next().is_some())
        {
            // The machines may go on running for a long time, and still need what the cluster provides.
            if let Some(cluster) = &cluster
                && let Err(wait) = self.backend.prepare(pass, &mut memory.backend, cluster).await
            {
                pass.retry_later(&wait);
            }
            let message = format!(
                "Waiting until Cluster {} has no {} left; delete the Cluster to delete them",
                key.name(),
                B::Machine::KIND.name
            );
            return Err(Wait::on("WaitingForMachines", message));
        }
        self.backend.dismantle(pass, &mut memory.backend, cluster.as_deref()).await
    }

    fn ignores(&self, object: &Object<B::Spec>) -> bool {
        object.metadata.annotation(capi::MANAGED_BY).is_some()
    }
}

impl<B: Backend> Controller<B> {
    /// Fills in what the spec's endpoint lacks, and changes nothing that it has.
    async fn complete_endpoint(
        pass: &mut Pass<B::Spec>,
        cluster: &Cluster,
        supplied: Option<String>,
    ) -> Result<(), Wait> {
        let own = B::endpoint(&pass.object.spec);
        let theirs = &cluster.spec.control_plane_endpoint;
        let host =
            own.given().or(theirs.given()).map(|endpoint| endpoint.host.clone()).or(supplied).ok_or_else(|| {
                let cure = if is_hosted(cluster) {
                    "the hosted control plane sets it once it has an address"
                } else {
                    "set spec.controlPlaneEndpoint"
                };
                Wait::on("WaitingForControlPlaneEndpoint", format!("The cluster has no API endpoint yet; {cure}"))
            })?;
        let ports = [own.port, theirs.port, cluster.spec.cluster_network.api_server_port.unwrap_or(0)];
        let endpoint = Endpoint { host, port: ports.into_iter().find(|port| *port != 0).unwrap_or(DEFAULT_PORT) };
        if endpoint != *own {
            pass.patch(json!({ "spec": { "controlPlaneEndpoint": endpoint } })).await?;
        }
        Ok(())
    }
}
