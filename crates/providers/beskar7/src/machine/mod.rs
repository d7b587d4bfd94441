//! Beskar7Machine: claim a host, have it inspected, give it its image and configuration, and wait for its Node.

mod claim;
pub mod fit;
mod provision;
mod release;

use std::sync::Arc;

use corten_api::{
    Meta,
    beskar7::{ASSOCIATED, Beskar7Machine, Beskar7MachineSpec, Beskar7MachineStatus, HOST, PhysicalHost, ZONE},
    capi::{AddressType, Cluster, MachineAddress},
    condition::READY,
    non_empty,
};
use corten_contract::{
    claim::Offer,
    machine::{Backend, Context, Fields, Server},
    node::{Identity, Wanted},
};
use corten_controller::{Cache, Kube, Pass, Patch, Secrets, Wait, Wiring};
use corten_provision::{Fleet, Phase, Record};
use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::host::{JOINED, is_paused_or_detached, machine_of, record};

type MachinePass = Pass<Beskar7MachineSpec>;

pub struct Machines {
    pub offer: Offer<PhysicalHost>,
    hosts: Cache<PhysicalHost>,
    fleet: Arc<Fleet>,
    secrets: Secrets,
    kube: Kube,
}

/// The generation of the machine whose configuration could be put together.
#[derive(Default)]
pub struct Checked(Option<i64>);

fn provider_id(host: &Meta) -> String {
    format!("b7://{}", host.key())
}

/// What the host is doing, or what is wrong with it.
fn awaiting(host: &PhysicalHost, reason: &'static str, doing: &str) -> Wait {
    let name = &host.metadata.name;
    match (host.status.error_message.as_str(), host.status.conditions.get(READY).filter(|ready| !ready.is_true())) {
        ("", Some(ready)) => Wait::on(reason, format!("Host {name} is {doing}. {}", ready.message)),
        ("", None) if is_paused_or_detached(host) => {
            Wait::on(reason, format!("Host {name} is paused or detached; remove that annotation"))
        }
        ("", None) => Wait::on(reason, format!("Host {name} is {doing}")),
        (error, _) => Wait::fault("PhysicalHostError", format!("Host {name} reports: {error}")),
    }
}

impl Backend for Machines {
    type Spec = Beskar7MachineSpec;
    type Memory = Checked;

    const FINALIZER: &'static str = "beskar7machine.infrastructure.cluster.x-k8s.io";
    const CONDITION: &'static str = "InfrastructureReady";

    fn provider_id(spec: &Beskar7MachineSpec) -> Option<&str> {
        non_empty(&spec.provider_id)
    }

    fn fields(status: &mut Beskar7MachineStatus) -> Fields<'_> {
        let Beskar7MachineStatus { ready, initialization, addresses, failure_domain, .. } = status;
        Fields { ready: Some(ready), initialization, addresses, failure_domain }
    }

    async fn provision(
        &self,
        pass: &mut MachinePass,
        checked: &mut Checked,
        context: &Context,
    ) -> Result<Server, Wait> {
        let is_new = pass.object.status.conditions.get(ASSOCIATED).is_none();
        let host = self.host(pass, checked, context).await;
        pass.condition(ASSOCIATED, host.as_ref().map(drop));
        let host = self.start(pass, context, host?, is_new).await?;
        let record = record(&host);
        // The Node is looked for even while the host is in trouble, since finding it ends the trouble of waiting too long.
        let unjoined = (record.phase != Phase::Provisioned)
            .then(|| awaiting(&host, "PhysicalHostNotReady", "running its installer"));
        Ok(Server { unjoined, ..describe(&pass.object, &host, record, context) })
    }

    async fn joined(&self, pass: &mut MachinePass) -> Result<(), Wait> {
        let held = self.held(pass, false).await?;
        let Some(host) = held.first().filter(|host| record(host).phase != Phase::Provisioned) else { return Ok(()) };
        if host.metadata.annotation(JOINED) != machine_of(host) {
            self.change(host, json!({ "metadata": { "annotations": { JOINED: machine_of(host) } } })).await?;
        }
        Err(awaiting(host, "PhysicalHostNotReady", "having its installer ejected"))
    }

    async fn release(&self, pass: &mut MachinePass, _: &mut Checked, _: Option<&Cluster>) -> Result<(), Wait> {
        self.give_back(pass).await
    }
}

impl Machines {
    pub fn new(wiring: &mut Wiring, fleet: Arc<Fleet>) -> Self {
        let hosts = wiring.cache::<PhysicalHost>();
        Self {
            offer: Offer::new(&hosts, HOST, claim::offered_to, |host| {
                Vec::from_iter(machine_of(host).map(|name| host.metadata.sibling(name)))
            }),
            hosts,
            fleet,
            secrets: wiring.manager.secrets.clone(),
            kube: wiring.manager.kube.clone(),
        }
    }

    async fn change(&self, host: &PhysicalHost, patch: Value) -> Result<Arc<PhysicalHost>, Wait> {
        Ok(self.hosts.patch(&host.metadata, Patch::Merge(patch)).await?)
    }
}

fn describe(machine: &Beskar7Machine, host: &PhysicalHost, record: Record, context: &Context) -> Server {
    let (name, is_new) = (&machine.metadata.name, non_empty(&machine.spec.provider_id).is_none());
    // A system that was baked beforehand may go by a name of its own.
    let uuids = record.server.iter().flat_map(|server| server.uuids()).map(Identity::Uuid);
    Server {
        provider_id: provider_id(&host.metadata),
        spec: json!({}),
        failure_domain: host.metadata.label(ZONE).filter(|zone| !zone.is_empty()).map(Into::into),
        addresses: host
            .status
            .addresses
            .iter()
            .cloned()
            .chain([MachineAddress { r#type: AddressType::Hostname, address: name.clone() }])
            .collect(),
        node: Wanted {
            identities: [Identity::Hostname(name.clone())].into_iter().chain(uuids).collect(),
            // Every machine on this host has the same providerID. A Node's time is in whole seconds.
            not_before: record
                .install
                .filter(|_| is_new)
                .and_then(|install| install.since.checked_sub(SignedDuration::from_secs(1)).ok()),
            ..Identity::Hostname(name.clone()).into()
        },
        // Only a written disk, with user data that may never make a Node, is taken at its word.
        unjoined: None,
        needs_node: machine.spec.is_installer() || context.machine.spec.bootstrap.config_ref.is_some(),
    }
}
