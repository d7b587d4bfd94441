//! The InfraMachine contract: gates, bootstrap data, providerID, addresses, the Node, and deletion.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key, Meta, Object, Resource, Spec,
    capi::{self, Cluster, Initialization, Machine, MachineAddress},
    condition::{Conditioned, READY},
    non_empty,
};
use corten_controller::{Cache, Pass, Reconciler, Secrets, Wait, Waker, Wiring};
use serde_json::{Value, json};

use crate::{Memory, Workloads, node};

/// Whether the server's Node carries the providerID.
const NODE_LINKED: &str = "NodeLinked";

/// How one kind of machine gets, watches and gives back a server.
pub trait Backend: Send + Sync + 'static {
    type Spec: Spec<Status: Conditioned>;
    type Memory: Default + Send;

    const FINALIZER: &'static str;
    /// The condition that says how far the server has got.
    const CONDITION: &'static str;

    fn provider_id(spec: &Self::Spec) -> Option<&str>;
    fn fields(status: &mut <Self::Spec as Spec>::Status) -> Fields<'_>;

    /// Takes the next steps towards a running server, and describes it for as long as it runs.
    fn provision(
        &self,
        pass: &mut Pass<Self::Spec>,
        memory: &mut Self::Memory,
        context: &Context,
    ) -> impl Future<Output = Result<Server, Wait>> + Send;

    /// Runs once a server that needs its Node has one, and until it succeeds. Only then is the machine provisioned.
    fn joined(&self, _pass: &mut Pass<Self::Spec>) -> impl Future<Output = Result<(), Wait>> + Send {
        async { Ok(()) }
    }

    /// Runs while the whole Cluster is paused, as it is for a move.
    fn pause(&self, _pass: &mut Pass<Self::Spec>) -> impl Future<Output = Result<(), Wait>> + Send {
        async { Ok(()) }
    }

    /// Gives back whatever the object holds. It must work when the Machine or the Cluster is gone.
    fn release(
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
    pub addresses: &'a mut Vec<MachineAddress>,
    pub failure_domain: &'a mut Option<String>,
}

/// A server that is running the machine's image.
pub struct Server {
    /// Used only if the object has none yet.
    pub provider_id: String,
    /// Other fields of the spec, written once together with the providerID.
    pub spec: Value,
    pub failure_domain: Option<String>,
    pub addresses: Vec<MachineAddress>,
    pub node: node::Wanted,
    /// Whether only its Node can show that the server has booted. The machine is not provisioned before then.
    pub needs_node: bool,
    /// What to say until then, if there is more to say than that the Node is missing.
    pub unjoined: Option<Wait>,
}

pub struct Context {
    pub machine: Arc<Machine>,
    pub cluster: Arc<Cluster>,
    secrets: Secrets,
}

impl Context {
    /// The Cluster's infrastructure, for a machine that needs it to be of its own provider.
    pub fn infrastructure<K: Resource>(&self, cache: &Cache<K>, waker: &Waker) -> Result<Arc<K>, Wait> {
        self.cluster.infrastructure(&K::KIND).and_then(|key| cache.get(&key, waker)).ok_or_else(|| {
            let (name, kind) = (&self.cluster.metadata.name, K::KIND.name);
            Wait::on(
                "WaitingForClusterInfrastructure",
                format!("The spec.infrastructureRef of Cluster {name} must name a {kind} that exists"),
            )
        })
    }

    /// The Secret that holds the bootstrap data.
    pub fn bootstrap_secret(&self) -> Result<Key, Wait> {
        let name = non_empty(&self.machine.spec.bootstrap.data_secret_name).ok_or_else(|| {
            Wait::on("WaitingForBootstrapData", "Waiting for the bootstrap provider, which holds other machines back until the first control plane machine is up. The Machine's conditions say more")
        })?;
        Ok(self.machine.metadata.sibling(name))
    }

    pub async fn bootstrap_data(&self, waker: &Waker) -> Result<Vec<u8>, Wait> {
        let key = self.bootstrap_secret()?;
        let secret = self.secrets.get_once(&key, waker).await?;
        let data = secret.and_then(|mut secret| secret.data.remove("value")).filter(|data| !data.0.is_empty());
        data.map(|data| data.0).ok_or_else(|| {
            Wait::fault(
                "WaitingForBootstrapData",
                format!("Secret {} is missing or has no key `value`; create it, or delete the Machine", key.name()),
            )
        })
    }
}

pub fn control<B: Backend>(wiring: &mut Wiring, workloads: &Workloads, backend: B) {
    let (machines, clusters, secrets) = (wiring.cache(), wiring.cache(), wiring.manager.secrets.clone());
    wiring.control(Controller { backend, machines, clusters, secrets, workloads: workloads.clone() });
}

/// The Machine that an InfraMachine belongs to.
pub fn owner(meta: &Meta) -> Option<Key> {
    meta.owner(&Machine::KIND).map(|owner| meta.sibling(&owner.name))
}

struct Controller<B> {
    backend: B,
    machines: Cache<Machine>,
    clusters: Cache<Cluster>,
    secrets: Secrets,
    workloads: Workloads,
}

impl<B: Backend> Reconciler for Controller<B> {
    type Spec = B::Spec;
    type Memory = Memory<B::Memory>;

    const FINALIZERS: &'static [&'static str] = &[B::FINALIZER];
    const MARKS_ORIGINAL: bool = true;
    const BRIEF: Duration = Duration::from_secs(1);

    async fn reconcile(&self, pass: &mut Pass<B::Spec>, memory: &mut Self::Memory) -> Result<(), Wait> {
        let outcome = self.bring_up(pass, memory).await;
        Self::report(pass, outcome.as_ref().copied());
        outcome
    }

    async fn clean_up(&self, pass: &mut Pass<B::Spec>, memory: &mut Self::Memory) -> Result<(), Wait> {
        let cluster = self.cluster(&pass.object, &pass.waker).and_then(|key| self.clusters.get(&key, &pass.waker));
        let outcome = self.backend.release(pass, &mut memory.backend, cluster.as_deref()).await;
        Self::report(pass, outcome.as_ref().copied());
        outcome
    }

    async fn pause(&self, pass: &mut Pass<B::Spec>) -> Result<(), Wait> {
        let cluster = self.cluster(&pass.object, &pass.waker).and_then(|key| self.clusters.get(&key, &pass.waker));
        if cluster.is_some_and(|cluster| cluster.spec.paused) { self.backend.pause(pass).await } else { Ok(()) }
    }

    fn cluster(&self, object: &Object<B::Spec>, waker: &Waker) -> Option<Key> {
        let machine = owner(&object.metadata).and_then(|key| self.machines.get(&key, waker));
        machine.map(|machine| machine.cluster()).or_else(|| capi::cluster_of(&object.metadata))
    }
}

impl<B: Backend> Controller<B> {
    async fn bring_up(&self, pass: &mut Pass<B::Spec>, memory: &mut Memory<B::Memory>) -> Result<(), Wait> {
        let context = self.context(pass)?;
        // A running server does not wait at the gates again when a move or a restore has emptied the Cluster's status.
        if B::provider_id(&pass.object.spec).is_none() {
            if !context.cluster.status.infrastructure_provisioned() {
                let message = format!(
                    "Waiting for the infrastructure of Cluster {}; its conditions say why",
                    context.cluster.metadata.name
                );
                return Err(Wait::on("WaitingForClusterInfrastructure", message));
            }
            context.bootstrap_secret()?;
        }

        let mut server = self.backend.provision(pass, &mut memory.backend, &context).await?;
        let stored = B::provider_id(&pass.object.spec).map(str::to_owned);
        let provider_id = stored.clone().unwrap_or(server.provider_id);
        let linked =
            match self.workloads.reach(&context.cluster.metadata.key(), &mut memory.workload, &pass.waker).await {
                Ok(workload) => node::link(workload, &server.node, &provider_id, &pass.waker).await,
                Err(wait) => Err(wait),
            };
        pass.condition(NODE_LINKED, linked.as_ref().map(drop));
        match &linked {
            Ok(_) => pass.take_as_original().await?,
            Err(wait) => pass.retry_later(wait),
        }

        if stored.is_none() {
            server.spec["providerID"] = json!(if server.needs_node {
                linked.map_err(|wait| {
                    server.unjoined.filter(|_| !wait.is_trouble() || wait.is_retried()).unwrap_or(wait.into_progress())
                })?
            } else {
                provider_id
            });
            if server.needs_node {
                self.backend.joined(pass).await?;
            }
            pass.patch(json!({ "spec": server.spec })).await?;
        }
        let fields = B::fields(&mut pass.status);
        fields.initialization.provisioned = true;
        *fields.addresses = server.addresses;
        *fields.failure_domain = server.failure_domain;
        Ok(())
    }

    fn context(&self, pass: &Pass<B::Spec>) -> Result<Context, Wait> {
        let machine =
            owner(&pass.object.metadata).and_then(|key| self.machines.get(&key, &pass.waker)).ok_or_else(|| {
                let kind = B::Spec::KIND.name;
                Wait::on(
                    "WaitingForOwner",
                    format!(
                        "Waiting for an owner: a {kind} does nothing until a Machine names it in spec.infrastructureRef"
                    ),
                )
            })?;
        let name = &machine.spec.cluster_name;
        let cluster = self.clusters.get(&machine.cluster(), &pass.waker);
        let cluster = cluster
            .ok_or_else(|| Wait::on("WaitingForCluster", format!("Cluster {name} does not exist; create it")))?;
        Ok(Context { machine, cluster, secrets: self.secrets.clone() })
    }

    fn report(pass: &mut Pass<B::Spec>, outcome: Result<(), &Wait>) {
        pass.condition(B::CONDITION, outcome);
        pass.condition(READY, outcome);
        let ready = pass.status.conditions().is_true(READY);
        if let Some(flag) = B::fields(&mut pass.status).ready {
            *flag = ready;
        }
    }
}
