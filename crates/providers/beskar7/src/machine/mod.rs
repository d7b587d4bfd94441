//! Beskar7Machine: claim a host, have it inspected, give it its image and configuration, and wait for its Node.

mod claim;
pub mod fit;

use std::sync::Arc;

use corten_api::{
    Key, Meta, Owner, Resource,
    admission::Findings,
    beskar7::{ASSOCIATED, Beskar7Machine, Beskar7MachineSpec, Beskar7MachineStatus, HOST, PhysicalHost, ZONE},
    bmc::QUARANTINED,
    capi::{AddressType, Cluster, MachineAddress},
    condition::READY,
    core::{ObjectRef, Secret},
    non_empty,
};
use corten_contract::{
    claim::Offer,
    machine::{Backend, Context, Fields, Server},
    node::{Identity, Wanted},
};
use corten_controller::{Cache, Error, Index, Kube, Pass, Secrets, Wait, Wiring};
use corten_provision::{Fleet, Form, Phase, Record};
use jiff::SignedDuration;
use serde_json::json;

use crate::{
    configuration::{Configuration, Inputs, SECRET_KEY},
    host::{ANNOTATIONS, JOINED, is_inspected, is_paused_or_detached, machine_of, system_disk},
};

/// With the value `true`, a deleted machine does not wait for its server to stop.
const FORCE_RELEASE: &str = "infrastructure.cluster.x-k8s.io/force-release";

type MachinePass = Pass<Beskar7MachineSpec>;

pub struct Machines {
    pub offer: Offer<PhysicalHost>,
    hosts: Cache<PhysicalHost>,
    by_machine: Index<PhysicalHost>,
    fleet: Arc<Fleet>,
    secrets: Secrets,
    kube: Kube,
}

/// The generation of the machine whose configuration could be put together.
#[derive(Default)]
pub struct Checked(Option<i64>);

fn record(host: &PhysicalHost) -> Record {
    Record::of(&host.metadata).and_then(Result::ok).unwrap_or_default()
}

fn secret_of(machine: &Meta) -> Key {
    machine.sibling(&format!("{}-install", machine.name))
}

fn is_configuration(secret: &Secret) -> bool {
    secret.bytes(SECRET_KEY).is_some_and(|bytes| serde_json::from_slice::<Configuration>(bytes).is_ok())
}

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
        let (mut host, has_run) = (host?, non_empty(&pass.object.spec.provider_id).is_some());
        if host.spec.boot_iso_source.is_none() && !has_run {
            host = self.install(pass, context, &host).await?;
        }
        let (meta, owner) = (&pass.object.metadata, Owner::controlling(Beskar7Machine::KIND, &pass.object.metadata));
        self.secrets
            .keep_owned(&secret_of(meta), owner, is_new && meta.is_copy(), is_configuration, &pass.waker)
            .await?;
        let record = record(&host);
        let runs_installer = record.install.as_ref().is_some_and(|it| it.form == Form::Installer && it.is_ready);
        match record.phase {
            Phase::Provisioned => {}
            Phase::Provisioning if runs_installer => {}
            Phase::Registering if has_run && host.status.error_message.is_empty() => {
                return Err(Wait::queued("PhysicalHostNotReady", "Waiting for the host to get its status back"));
            }
            _ if has_run && host.spec.boot_iso_source.is_none() => {
                let message = format!(
                    "Someone has removed the image of host {}; delete the Machine to replace it",
                    host.metadata.name
                );
                return Err(Wait::fault("HostDeprovisioned", message));
            }
            _ => return Err(awaiting(&host, "PhysicalHostNotReady", "being provisioned")),
        }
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

    /// The machine goes once its server has stopped. The host is not offered again before its disk is erased.
    async fn release(&self, pass: &mut MachinePass, _: &mut Checked, _: Option<&Cluster>) -> Result<(), Wait> {
        let is_forced = pass.object.metadata.annotation(FORCE_RELEASE) == Some("true");
        for mut host in self.held(pass, true).await? {
            if host.spec.boot_iso_source.is_some() || host.spec.provisioning.is_none() {
                let provisioning =
                    host.spec.provisioning.clone().unwrap_or_else(|| claim::provisioning_of(&pass.object.spec).into());
                let spec = json!({ "bootIsoSource": null, "userDataSecretRef": null, "provisioning": provisioning });
                host = self.change(&host, json!({ "spec": spec })).await?;
            }
            let record = record(&host);
            let is_given_up = is_forced || host.status.conditions.is_true(QUARANTINED);
            match record.phase {
                Phase::Deprovisioning if record.install.is_none() || is_given_up => {}
                Phase::Registering if is_given_up || non_empty(&pass.object.spec.provider_id).is_none() => {}
                Phase::Inspecting | Phase::Available => {}
                _ => return Err(awaiting(&host, "WaitingForHostRelease", "being stopped")),
            }
            self.free(&host).await?;
        }
        Ok(())
    }
}

impl Machines {
    pub fn new(wiring: &mut Wiring, fleet: Arc<Fleet>) -> Self {
        let hosts = wiring.cache::<PhysicalHost>();
        Self {
            offer: Offer::new(&hosts, HOST, claim::offered_to),
            by_machine: hosts.index(|host| Vec::from_iter(machine_of(host).map(|name| host.metadata.sibling(name)))),
            hosts,
            fleet,
            secrets: wiring.manager.secrets.clone(),
            kube: wiring.manager.kube.clone(),
        }
    }

    async fn host(
        &self,
        pass: &mut MachinePass,
        checked: &mut Checked,
        context: &Context,
    ) -> Result<Arc<PhysicalHost>, Wait> {
        for (number, host) in self.held(pass, false).await?.into_iter().enumerate().rev() {
            let shortfall = fit::shortfall(&pass.object.spec.hardware_requirements, &host);
            match host.spec.boot_iso_source {
                // Two managers with no Lease may each have claimed one.
                None if number > 0 => self.free(&host).await?,
                None if let Some(why) = shortfall.filter(|_| pass.object.spec.provider_id.is_none()) => {
                    pass.event("HostPassedOver", &format!("Looking for another host: {why}"));
                    self.free(&host).await?;
                }
                _ if number == 0 => return Ok(host),
                _ => {}
            }
        }
        if non_empty(&pass.object.spec.provider_id).is_some() {
            let message = "This machine's host has been deleted or given to another consumer. Restore the host, or delete the Machine to replace it";
            return Err(Wait::fault("HostLost", message));
        }
        // So that a mistake in it holds no host, and costs no boot.
        if checked.0 != Some(pass.object.metadata.generation) {
            self.configure(pass, context, None).await?;
            checked.0 = Some(pass.object.metadata.generation);
        }
        self.claim(pass, context).await
    }

    async fn configure(
        &self,
        pass: &mut MachinePass,
        context: &Context,
        host: Option<&PhysicalHost>,
    ) -> Result<Configuration, Wait> {
        let Beskar7Machine { metadata, spec, .. } = &*pass.object.clone();
        let mut findings = Findings::default();
        spec.check_at("spec", &mut findings);
        if let Some(problem) = findings.errors.first().map(String::as_str).or(spec.obstacle()) {
            return Err(Wait::fault(
                "InvalidConfiguration",
                format!("{problem}. Correct this object, and its template"),
            ));
        }
        let bootstrap = context.bootstrap_data(&pass.waker).await?;
        let put_together = async {
            let document = match non_empty(&spec.config_url) {
                Some(url) => Some(
                    self.fleet
                        .document(url)
                        .await
                        .map_err(|why| Wait::fault("ConfigUnavailable", format!("The manager {why}")))?,
                ),
                None => None,
            };
            let (id, disk) = host.map_or(("b7://a/b".into(), Ok("/dev/sda".into())), |host| {
                (provider_id(&host.metadata), system_disk(host))
            });
            let inputs = Inputs::new(spec, &metadata.name, id, disk, bootstrap, document);
            inputs.and_then(|inputs| inputs.configuration()).map_err(|why| Wait::fault("InvalidConfiguration", why))
        };
        // Nothing tells us when the document has been mended.
        put_together.await.inspect_err(|wait| pass.retry_later(wait))
    }

    async fn install(
        &self,
        pass: &mut MachinePass,
        context: &Context,
        host: &PhysicalHost,
    ) -> Result<Arc<PhysicalHost>, Wait> {
        if !is_inspected(host) || host.metadata.annotation(ANNOTATIONS.inspect).is_some() {
            if host.metadata.annotation(ANNOTATIONS.inspect).is_none() && host.status.conditions.is_true(READY) {
                self.change(host, json!({ "metadata": { "annotations": { ANNOTATIONS.inspect: "" } } })).await?;
            }
            return Err(awaiting(host, "HostInspecting", "being inspected"));
        }
        let configuration = self.configure(pass, context, Some(host)).await?;
        let (meta, owner) = (&pass.object.metadata, Owner::controlling(Beskar7Machine::KIND, &pass.object.metadata));
        let secret = Secret { metadata: meta.child(secret_of(meta).name(), vec![owner], None), ..Secret::default() };
        let secret = secret.with(SECRET_KEY, serde_json::to_vec(&configuration).map_err(Error::from)?);
        let (key, kube) = (secret.metadata.key(), &self.kube);
        if let Err(error) = self.secrets.put(kube, &secret, None).await {
            let earlier = if error.is_conflict() {
                self.secrets.get_once(&key, &pass.waker).await?
            } else {
                return Err(error.into());
            };
            let is_ours = |it: &Secret| {
                it.metadata.owner(&Beskar7Machine::KIND).map_or(is_configuration(it), |owner| owner.uid == meta.uid)
            };
            if earlier.as_ref().is_some_and(|earlier| !is_ours(earlier)) {
                return Err(Wait::fault(
                    "SecretInTheWay",
                    format!("Secret {} is not this machine's; delete it", key.name()),
                ));
            }
            self.secrets.put(kube, &secret, earlier.as_ref()).await?;
        }
        // An old copy of a machine that has since been deleted must give no host an image.
        pass.assure_current().await?;
        self.change(
            host,
            json!({ "spec": { "bootIsoSource": pass.object.spec.image(), "userDataSecretRef": ObjectRef::to(&key) } }),
        )
        .await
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
