//! PhysicalHost, in the life cycle's words. It is enrolled from its BMC alone, so the first boot is the one that
//! installs it, in the way that its machine asks for.

mod status;

use std::sync::Arc;

use corten_agent_protocol::{Checksum, Hardware, Image, RootDeviceHints};
use corten_api::{
    Resource,
    beskar7::{Beskar7Machine, HELD, HostCleaning, HostProvisioning, PhysicalHost, PhysicalHostSpec, StaticIp},
    bmc::{self, Method},
    non_empty,
};
use corten_controller::{Error, Pass, Reconciler, Secrets, Wait, Waker, Wiring};
use corten_provision::{
    Access, Annotations, Cleaning, Contents, Fleet, Form, HostKind, Inspection, Life, Memory, Payload, Phase, Record,
    Wanted,
};
use corten_redfish::Mode;
use serde_json::{Value, json};
pub use status::{AVAILABLE, is_inspected};

use crate::configuration::{Configuration, SECRET_KEY};

pub const ANNOTATIONS: Annotations =
    Annotations { reboot: "corten/reboot", hold: HELD, inspect: "corten/inspect", detached: "corten/detached" };
/// The machine whose Node has joined from this host.
pub const JOINED: &str = "corten/joined";
/// The inventory, which the status would lose in a move.
const HARDWARE: &str = "corten/hardware";

type HostPass = Pass<PhysicalHostSpec>;

pub fn machine_of(host: &PhysicalHost) -> Option<&str> {
    bmc::consumer(host.spec.consumer_ref.as_deref(), &host.metadata, &Beskar7Machine::KIND)
}

pub fn is_paused_or_detached(host: &PhysicalHost) -> bool {
    [corten_api::capi::PAUSED, ANNOTATIONS.detached].iter().any(|name| host.metadata.annotation(name).is_some())
}

/// Claimed by another provider, whose later releases leave no image in the spec.
fn is_inherited(host: &PhysicalHost) -> bool {
    machine_of(host).is_some() && host.spec.provisioning.is_none()
}

pub fn record(host: &PhysicalHost) -> Record {
    Record::of(&host.metadata).and_then(Result::ok).unwrap_or_default()
}

fn hardware(host: &PhysicalHost) -> Option<Hardware> {
    serde_json::from_str(host.metadata.annotation(HARDWARE)?).ok()
}

fn asked(host: &PhysicalHost) -> HostProvisioning {
    host.spec.provisioning.as_deref().cloned().unwrap_or_default()
}

fn macs(host: &PhysicalHost) -> Vec<String> {
    let listed = || hardware(host).into_iter().flat_map(|hardware| hardware.nics).map(|nic| nic.mac).collect();
    host.spec.boot_mac_address.as_deref().and_then(bmc::mac).map_or_else(listed, |mac| vec![mac])
}

pub struct Hosts(Life<Physical>);

pub struct Physical(Secrets);

impl Hosts {
    pub fn new(wiring: &mut Wiring, fleet: Arc<Fleet>) -> Self {
        let kind = Physical(wiring.manager.secrets.clone());
        Self(Life::new(wiring, fleet, kind))
    }
}

impl Reconciler for Hosts {
    type Spec = PhysicalHostSpec;
    type Memory = Memory;

    const FINALIZERS: &'static [&'static str] = &["physicalhost.infrastructure.cluster.x-k8s.io"];

    async fn reconcile(&self, pass: &mut HostPass, memory: &mut Memory) -> Result<(), Wait> {
        if let Some(report) = pass
            .status
            .inspection_report
            .as_deref()
            .filter(|_| hardware(&pass.object).is_none() && is_inherited(&pass.object))
        {
            let inherited = status::read_back(report);
            self.0.kind.keep(pass, inherited).await?;
        }
        let wanted = wanted(&pass.object);
        // Another provider's host has no record, nor has one whose manifest was replaced.
        let found = match pass.status.state.as_str() {
            "Provisioned" | "Ready" => Record::found_running("", pass.status.image.as_deref(), &wanted),
            _ => Record::found(Phase::Registering),
        };
        let outcome = self.0.advance(pass, memory, &wanted, found).await?;
        status::show(pass, &wanted, outcome, &memory.health)
    }

    async fn clean_up(&self, pass: &mut HostPass, memory: &mut Memory) -> Result<(), Wait> {
        self.reconcile(pass, memory).await
    }
}

fn hints(host: &PhysicalHost) -> RootDeviceHints {
    let (asked, device) =
        (asked(host), |disk: &str| if disk.starts_with('/') { disk.into() } else { format!("/dev/{disk}") });
    let named =
        non_empty(&asked.disk).map(|disk| RootDeviceHints { device_name: device(disk), ..RootDeviceHints::default() });
    host.spec
        .root_device_hints
        .as_deref()
        .cloned()
        .or(named)
        .or(asked.target.then(RootDeviceHints::smallest))
        .unwrap_or_default()
}

/// The disk that the agent would write, by a name that another kernel gives it too.
pub fn system_disk(host: &PhysicalHost) -> Result<String, String> {
    let disks = hardware(host).unwrap_or_default().storage;
    let chosen = hints(host).choose(&disks)?.find(&disks).cloned().unwrap_or_default();
    let lasting = chosen.alternate_names.iter().find(|name| name.starts_with("/dev/disk/by-path/")).cloned();
    let name = lasting.or((disks.len() == 1).then(|| chosen.name.clone()));
    let is_plain = |name: &String| name.chars().all(|it| it.is_ascii_alphanumeric() || "._:/+-".contains(it));
    name.filter(is_plain)
        .ok_or_else(|| format!("Disk {chosen} has no path that an installer could find it by; use a disk image"))
}

fn wanted(host: &PhysicalHost) -> Wanted {
    let (spec, asked, hardware) = (&host.spec, asked(host), hardware(host));
    let form = if asked.installer { Form::Installer } else { Form::Written };
    let is_claimed = spec.consumer_ref.is_some() && spec.provisioning.is_some();
    let is_inherited = is_inherited(host);
    let image = non_empty(&spec.boot_iso_source).or(is_inherited.then_some("inherited"));
    Wanted {
        online: is_claimed || is_inherited,
        consumer: spec.consumer_ref.as_ref().map(|user| format!("{} {}", user.kind, user.name)),
        payload: image.map(|url| Payload::new(url.into(), form, &json!(asked))),
        is_confirmed: machine_of(host).is_some_and(|machine| host.metadata.annotation(JOINED) == Some(machine)),
        inspection: if is_claimed { Inspection::Agent } else { Inspection::Bmc },
        has_inventory: hardware.is_some(),
        disks: hardware.unwrap_or_default().storage,
        hints: hints(host),
        cleaning: if spec.cleaning == Some(HostCleaning::Signatures) {
            Cleaning::SystemDisk
        } else {
            Cleaning::WholeSystemDisk
        },
        never_off: false,
        external: false,
    }
}

impl HostKind for Physical {
    type Spec = PhysicalHostSpec;

    const SECRET_FINALIZER: &'static str = "corten/physical-host";
    const ANNOTATIONS: Annotations = ANNOTATIONS;

    fn has_nic(host: &PhysicalHost, mac: &str) -> bool {
        host.spec.boot_mac_address.as_deref().and_then(bmc::mac).as_deref() == Some(mac)
            || host.metadata.annotation(HARDWARE).is_some_and(|it| it.contains(mac))
    }

    fn access(host: &PhysicalHost) -> Result<Access, Wait> {
        let (connection, asked) = (&host.spec.redfish_connection, asked(host));
        let bundle = connection.ca_bundle_secret_ref.as_ref().filter(|secret| !secret.name.is_empty());
        Ok(Access {
            address: connection
                .url()
                .map_err(|why| Wait::fault("BMCAddressInvalid", format!("spec.redfishConnection.address {why}")))?,
            credentials: host.metadata.sibling(&connection.credentials_secret_ref),
            authority: bundle.map(|secret| host.metadata.sibling(&secret.name)),
            skips_verification: connection.insecure_skip_verify,
            method: if asked.network { Method::Network } else { Method::VirtualMedia },
            mode: if asked.legacy { Mode::Legacy } else { Mode::Uefi },
            macs: if asked.network { macs(host) } else { Vec::new() },
        })
    }

    async fn contents(&self, host: &PhysicalHost, waker: &Waker) -> Result<Contents, Wait> {
        let name = host.spec.user_data_secret_ref.as_ref().map_or("", |secret| &secret.name);
        let secret = if name.is_empty() { None } else { self.0.get_once(&host.metadata.sibling(name), waker).await? };
        let url = host.spec.boot_iso_source.clone().unwrap_or_default();
        let checksum = non_empty(&asked(host).digest).map(|digest| Checksum::parse(digest, None)).transpose();
        match (secret.and_then(|secret| serde_json::from_slice(secret.bytes(SECRET_KEY)?).ok()), checksum) {
            (Some(Configuration::Installer(setup)), _) => Ok(Contents::Installer { url, setup }),
            (Some(Configuration::Disk(drive)), Ok(checksum)) => {
                Ok(Contents::Written { image: Image { url, checksum }, drive })
            }
            _ => Err(Wait::fault(
                "InvalidSecret",
                "The host's image or its Secret is not as a Beskar7Machine leaves them; delete its Machine",
            )),
        }
    }

    async fn network(&self, host: &PhysicalHost, _: &Waker) -> Result<Option<Value>, Wait> {
        let Some(StaticIp { address, gateway, mask, dns }) =
            non_empty(&asked(host).static_ip).and_then(StaticIp::parse)
        else {
            return Ok(None);
        };
        let missing = || {
            Wait::fault(
                "BootMACAddressMissing",
                "The BMC lists no NIC for the machine's staticIP; give spec.bootMACAddress",
            )
        };
        let route = gateway.map(|gateway| json!({ "network": "0.0.0.0/0", "gateway": gateway }));
        Ok(Some(json!({
            "links": [{ "id": "boot", "ethernet_mac_address": macs(host).first().ok_or_else(missing)? }],
            "networks": [{ "link": "boot", "ip_address": address, "netmask": mask, "routes": Vec::from_iter(route) }],
            "services": Vec::from_iter(dns.map(|address| json!({ "type": "dns", "address": address }))),
        })))
    }

    async fn keep(&self, pass: &mut HostPass, mut hardware: Hardware) -> Result<(), Wait> {
        hardware.cpu.flags = Default::default();
        Ok(pass.annotate(HARDWARE, Some(&serde_json::to_string(&hardware).map_err(Error::from)?)).await?)
    }
}
