//! Metal3Machine: claim a host, give it its data and its image, and give it back clean.

mod claim;
mod provision;
mod release;

use std::sync::Arc;

use corten_api::{
    Key, Meta, Resource,
    capi::{self, AddressType, Cluster, MachineAddress},
    core::Secret,
    metal3::{
        FAILURE_DOMAIN, HOST_PAUSED, HOST_STATUS, Host, LABEL_SYNC_PREFIXES, Metal3Cluster, Metal3MachineSpec,
        Metal3MachineStatus, Metal3MachineTemplate, NODE_UUID, status_to_carry,
    },
    non_empty,
};
use corten_contract::{
    machine::{Backend, Context, Fields, Server},
    node::{Identity, Wanted},
};
use corten_controller::{Cache, Kube, Pass, Patch, Wait, Wiring};
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{
    Settings,
    data::{Data, HeldIndex},
    hosts::{Edit, Hosts},
};

/// The value of a host's pause annotation when it was this provider that paused it.
const PAUSED_BY_US: &str = "metal3.io/capm3";
/// On a machine whose template asks for node reuse. The template may be gone by the time that matters.
const REUSE: &str = "corten/node-reuse";
const ASSOCIATED: &str = "AssociateBareMetalHost";

type MachinePass = Pass<Metal3MachineSpec>;

pub struct Machines {
    hosts: Arc<Hosts>,
    data: Arc<Data>,
    clusters: Cache<Metal3Cluster>,
    templates: Cache<Metal3MachineTemplate>,
    kube: Kube,
    settings: Settings,
}

impl Backend for Machines {
    type Spec = Metal3MachineSpec;
    type Memory = HeldIndex;

    const FINALIZER: &'static str = "metal3machine.infrastructure.cluster.x-k8s.io";
    const CONDITION: &'static str = "HostProvisioned";

    fn provider_id(spec: &Metal3MachineSpec) -> Option<&str> {
        non_empty(&spec.provider_id)
    }

    fn fields(status: &mut Metal3MachineStatus) -> Fields<'_> {
        let Metal3MachineStatus { initialization, addresses, failure_domain, .. } = status;
        Fields { ready: None, initialization, addresses, failure_domain }
    }

    async fn provision(
        &self,
        pass: &mut MachinePass,
        index: &mut HeldIndex,
        context: &Context,
    ) -> Result<Server, Wait> {
        let cluster = context.infrastructure(&self.clusters, &pass.waker)?;
        self.follow_template(pass).await?;
        let host = self.host(pass, context).await;
        match &host {
            Ok(_) => pass.set_condition(ASSOCIATED, true, "AssociateBareMetalHostSuccess", ""),
            Err(wait) => drop(pass.condition(ASSOCIATED, Err(wait))),
        }
        let host = self.install(pass, index, context, &cluster, host?).await?;
        Ok(describe(&pass.object.metadata, &host, context, &cluster))
    }

    /// Hands the host's status to its annotations, which a move carries, and only then lets the move go on.
    async fn pause(&self, pass: &mut MachinePass) -> Result<(), Wait> {
        for host in self.hosts.offer.of(&pass.object.metadata.key(), &pass.waker) {
            let mut edit = Edit::of(&host).annotation(capi::BLOCK_MOVE, None);
            if host.metadata.annotation(HOST_PAUSED).is_none()
                && host.metadata.annotation(capi::DELETE_FOR_MOVE).is_none()
            {
                let whole = self.kube.get(Host::KIND, &host.metadata.key()).await?.unwrap_or_default();
                edit = edit
                    .annotation(HOST_PAUSED, Some(PAUSED_BY_US))
                    .annotation(HOST_STATUS, Some(&status_to_carry(whole)));
            }
            self.hosts.apply(edit).await?;
        }
        Ok(())
    }

    async fn release(&self, pass: &mut MachinePass, _: &mut HeldIndex, cluster: Option<&Cluster>) -> Result<(), Wait> {
        self.follow_template(pass).await?;
        self.give_back(pass, cluster).await
    }
}

impl Machines {
    pub fn new(wiring: &mut Wiring, hosts: Arc<Hosts>, data: Arc<Data>, settings: Settings) -> Self {
        Self {
            hosts,
            data,
            clusters: wiring.cache(),
            templates: wiring.cache(),
            kube: wiring.manager.kube.clone(),
            settings,
        }
    }

    /// The cleaning mode and node reuse can be changed on the template of a running machine.
    async fn follow_template(&self, pass: &mut MachinePass) -> Result<(), Wait> {
        let template = capi::template_of(&pass.object.metadata, &Metal3MachineTemplate::KIND);
        let Some(template) = template.and_then(|key| self.templates.get(&key, &pass.waker)) else { return Ok(()) };
        let mode = template.spec.template.spec.automated_cleaning_mode;
        if mode.is_some() && mode != pass.object.spec.automated_cleaning_mode {
            pass.patch(json!({ "spec": { "automatedCleaningMode": mode } })).await?;
        }
        Ok(pass.annotate(REUSE, (template.spec.node_reuse == Some(true)).then_some("true")).await?)
    }

    /// What stays true of a host for as long as a machine has it.
    fn upkeep(&self, pass: &MachinePass, host: &Arc<Host>) -> Edit {
        let mode = pass.object.spec.automated_cleaning_mode;
        let edit = Edit::of(host).disowned().spec(
            mode.is_some() && mode != host.spec.automated_cleaning_mode,
            "automatedCleaningMode",
            mode,
        );
        if host.metadata.annotation(HOST_PAUSED) == Some(PAUSED_BY_US) {
            edit.annotation(HOST_PAUSED, None)
        } else {
            edit
        }
    }

    /// Tools that back up or move a cluster find its BMC credentials by this label.
    async fn label_credentials(&self, host: &Host, cluster: Option<&Key>) -> Result<(), Wait> {
        let name = &host.spec.bmc.credentials_name;
        if name.is_empty() {
            return Ok(());
        }
        let patch = Patch::Merge(json!({ "metadata": { "labels": { capi::CLUSTER_NAME: cluster.map(Key::name) } } }));
        let patched =
            self.kube.patch::<IgnoredAny>(Secret::KIND, &Meta::named(&host.metadata.sibling(name)), patch).await;
        Ok(patched.map(drop).or_else(corten_controller::Error::ignore_not_found)?)
    }
}

fn provider_id(machine: &Meta, host: &Meta) -> String {
    format!("metal3://{}/{}", host.key(), machine.name)
}

fn describe(machine: &Meta, host: &Host, context: &Context, cluster: &Metal3Cluster) -> Server {
    let hardware = &host.status.hardware;
    let ips = hardware.nics.iter().map(|nic| (AddressType::InternalIP, &nic.ip));
    let all = ips.chain([AddressType::Hostname, AddressType::InternalDNS].map(|sort| (sort, &hardware.hostname)));
    // A Machine with ready-made user data may have no kubelet label to go by.
    let by_hostname = context.machine.spec.bootstrap.config_ref.is_none() && !hardware.hostname.is_empty();
    let identities = match cluster.spec.has_cloud_provider() {
        true => Vec::new(),
        false => [Identity::Label(NODE_UUID, host.metadata.uid.clone())]
            .into_iter()
            .chain(by_hostname.then(|| Identity::Hostname(hardware.hostname.clone())))
            .collect(),
    };
    let prefixes = cluster.metadata.annotation(LABEL_SYNC_PREFIXES).unwrap_or_default().split(',').map(str::trim);
    Server {
        provider_id: provider_id(machine, &host.metadata),
        spec: json!({}),
        failure_domain: host.metadata.label(FAILURE_DOMAIN).filter(|name| !name.is_empty()).map(Into::into),
        addresses: all
            .filter(|(_, address)| !address.is_empty())
            .map(|(r#type, address)| MachineAddress { r#type, address: address.clone() })
            .collect(),
        node: Wanted {
            identities,
            older_provider_id: Some(format!("metal3://{}", host.metadata.uid)),
            mirrored_prefixes: prefixes.filter(|prefix| !prefix.is_empty()).map(Into::into).collect(),
            labels: host.metadata.labels.clone(),
            not_before: None,
        },
        unjoined: None,
        // A host is "provisioned" once its disk is written, which does not show that it boots. Only a Machine whose
        // user data may never make a Node is taken at that word.
        needs_node: context.machine.spec.bootstrap.config_ref.is_some() || cluster.spec.has_cloud_provider(),
    }
}
