//! Blank, powered-off servers in QEMU become machines, and are wiped again. Only their BMCs are simulated.

use std::{
    fs,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use corten_lab::{
    list,
    metal::{Build, Qemu, serve_dhcp},
    operator::HOST,
    rack::{Bmc, Profile, disks},
    tools,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::site::{Site, chosen};

const MACHINE: &str = "Metal3Machine";
/// The second NIC, so that only the template can have chosen it.
const NETWORK: &str = "
{kind: IPPool, metadata: {name: pool}, spec: {namePrefix: pool, prefix: 24, pools: [{start: 10.200.0.20, end: 10.200.0.60}]}}
---
kind: Metal3DataTemplate
metadata: {name: data}
spec:
  networkData:
    links: {ethernets: [{id: uplink, type: phy, macAddress: {fromHostInterface: enp2s0}}]}
    networks: {ipv4: [{id: nodes, link: uplink, ipAddressFromIPPool: pool}]}
";
const USER_DATA: &str = "#cloud-config
locale: false
resize_rootfs: false
bootcmd:
- echo \"lab has secure boot $(od -An -j4 -tu1 /sys/firmware/efi/efivars/SecureBoot-* 2>/dev/null || echo none)\" >/dev/ttyS0
- echo \"lab has address $(ip -4 -brief address show scope global | tr -s ' \\n' ' ')\" >/dev/ttyS0
";

pub struct Case {
    name: &'static str,
    scheme: &'static str,
    is_legacy: bool,
    build: Build,
}

fn cases() -> Vec<Case> {
    let plain = Build { mebibytes: 512, controller: "virtio-blk-pci", ..Build::default() };
    let case = |name, scheme, is_legacy, build| Case { name, scheme, is_legacy, build };
    vec![
        case("media", "redfish-virtualmedia", false, plain.clone()),
        case(
            "secure-boot",
            "redfish-virtualmedia",
            false,
            Build { has_secure_boot: true, controller: "nvme", ..plain.clone() },
        ),
        case("ipxe", "redfish", true, Build { has_ipxe: true, controller: "scsi-hd", ..plain.clone() }),
        case("proxy-dhcp", "redfish", false, plain.clone()),
        case("proxy-dhcp-bios", "redfish", true, Build { has_ipxe: true, ..plain.clone() }),
        case("http", "redfish-uefihttp", false, plain.clone()),
        case("vlan", "redfish-virtualmedia", true, Build { vlan: Some(7), ..plain }),
    ]
}

pub async fn run(corten: &Path, wanted: &[String]) -> Result<()> {
    let servers = chosen(cases(), |case| case.name, wanted)?
        .into_iter()
        .map(|case| Ok((Qemu::new(case.build.clone())?, case)))
        .collect::<Result<Vec<_>>>()?;
    let chained: Vec<_> =
        servers.iter().filter(|(_, case)| case.name == "ipxe").map(|(qemu, _)| qemu.macs[0].clone()).collect();
    let _dhcp = serve_dhcp(&chained, &[])?;

    let site = Site::start(corten, "Metal3Cluster").await?;
    site.api.apply_yaml(NETWORK).await;
    site.api.apply_secret("user-data", json!({ "value": USER_DATA })).await;
    let journeys = stream::iter(&servers).map(async |(qemu, case)| site.journey(qemu, case).await.context(case.name));
    journeys.buffer_unordered(2).try_collect().await
}

impl Site {
    async fn journey(&self, qemu: &Arc<Qemu>, case: &Case) -> Result<()> {
        let (Self { api, .. }, name) = (self, case.name);
        let say = |text: String| self.say(name, &text);
        let checksum = disks::sha256(&fs::read(tools::folder().join("debian.raw.zst"))?);
        let image = json!({ "url": self.offer("debian.raw.zst")?, "checksum": checksum });
        let (data, is_thorough) = (fs::read(qemu.disk("data"))?, name == "media");
        let bmc = Bmc::start(Profile::default(), qemu.clone(), &self.rack.certificate).await?;
        qemu.medium_is_held.send_replace(is_thorough);
        self.enrol(qemu, case, &bmc, !is_thorough).await;
        if is_thorough {
            qemu.is_reading.subscribe().wait_for(|is_reading| *is_reading).await?;
            let mut manager = self.manager.lock().await;
            *manager = None;
            qemu.medium_is_held.send_replace(false);
            tokio::time::sleep(Duration::from_secs(1)).await;
            *manager = Some(self.launch.start().await?);
            say("the manager was killed while the BMC read the medium".into());
        }

        let hardware = self.until(qemu, name, "available").await?["status"]["hardware"].take();
        say(format!("inspected {:.0?} after power-on", qemu.started.lock().elapsed()));
        let mut nics: Vec<_> = list(&hardware["nics"]).iter().map(|nic| json!([nic["name"], nic["mac"]])).collect();
        nics.dedup();
        ensure!(nics == [json!(["enp1s0", qemu.macs[0]]), json!(["enp2s0", qemu.macs[1]])], "the NICs are {nics:?}");
        ensure!(hardware["ramMebibytes"] == 512, "the inventory is {hardware}");
        let system = list(&hardware["storage"]).iter().find(|disk| disk["serialNumber"] == "system");
        let device =
            system.and_then(|disk| disk["name"].as_str()).with_context(|| format!("the inventory is {hardware}"))?;
        if is_thorough {
            bmc.until(|state| !state.is_on).await;
            qemu.is_swapped.store(true, Relaxed);
        }

        api.patch(HOST, name, json!({ "spec": { "rootDeviceHints": { "deviceName": device } } })).await;
        let spec = json!({ "image": image, "dataTemplate": { "name": "data" }, "hostSelector": { "matchLabels": { "case": name } } });
        let bootstrap = json!({ "bootstrap": { "dataSecretName": "user-data" } });
        api.play_machine("c", json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": spec }), bootstrap).await;
        if is_thorough {
            self.until(qemu, name, "provisioning").await?;
            bmc.until(|state| state.boots.len() == 2).await;
            let written = qemu.until_console("wiping ").await?;
            ensure!(!written.starts_with(device) && written.contains("serial system"), "{written} was written");
            say(format!("the disk that was {device} is now {written}"));
        }
        self.until(qemu, name, "provisioned").await?;
        let (shown, secure_boot) =
            (qemu.until_console("lab has address ").await?, qemu.until_console("lab has secure boot ").await?);
        let addresses = api.list("IPAddress").await;
        let address = shown.strip_prefix("enp2s0 UP ").and_then(|rest| rest.strip_suffix("/24"));
        ensure!(addresses.iter().any(|given| given["spec"]["address"].as_str() == address), "the system has {shown}");
        ensure!((secure_boot == "1") == case.build.has_secure_boot, "Secure Boot is {secure_boot}");
        say(format!("it runs its image, and cloud-init has set up {shown}"));

        api.delete(MACHINE, name).await;
        self.until(qemu, name, "available").await?;
        api.until_gone(MACHINE, name).await;
        ensure!(disks::installed(&qemu.disk("system")).is_none(), "the disk can still be booted");
        ensure!(fs::read(qemu.disk("data"))? == data, "the data disk has changed");
        api.delete(HOST, name).await;
        api.until_gone(HOST, name).await;
        let boots = bmc.boots().len();
        ensure!(boots == 3 + usize::from(is_thorough), "it took {boots} boots");
        say(format!("wiped after {boots} boots in all; its other disk is unchanged"));
        Ok(())
    }

    async fn enrol(&self, qemu: &Qemu, case: &Case, bmc: &Bmc, online: bool) {
        let mut host = self.rack.enrol(case.name, bmc, &qemu.macs[0]).await;
        host["metadata"]["labels"] = json!({ "case": case.name });
        let spec = &mut host["spec"];
        (spec["bmc"]["address"], spec["online"]) = (json!(bmc.url.replace("https", case.scheme)), json!(online));
        spec["bootMode"] = json!(if case.is_legacy { "legacy" } else { "UEFI" });
        if let Some(vlan) = case.build.vlan {
            let links = json!([
                { "id": "nic", "type": "phy", "ethernet_mac_address": qemu.macs[0] },
                { "id": "bond", "type": "bond", "bond_mode": "802.3ad", "bond_links": ["nic"] },
                { "id": "tagged", "type": "vlan", "vlan_link": "bond", "vlan_id": vlan },
            ]);
            let networks =
                json!([{ "type": "ipv4", "link": "tagged", "ip_address": "10.200.0.9", "netmask": "255.255.255.0" }]);
            self.api
                .apply_secret(
                    "tagged",
                    json!({ "networkData": json!({ "links": links, "networks": networks }).to_string() }),
                )
                .await;
            spec["preprovisioningNetworkDataName"] = json!("tagged");
        }
        self.api.apply(host).await;
    }

    /// Any error of the host's ends the journey.
    async fn until(&self, qemu: &Qemu, name: &str, state: &str) -> Result<Value> {
        let is_there = |host: &Value| host["status"]["provisioning"]["state"] == state;
        let wait = self.api.until(HOST, name, |host| is_there(host) || host["status"]["operationalStatus"] == "error");
        let host = tokio::time::timeout(corten_lab::PATIENCE.mul_f64(0.95), wait).await.unwrap_or_default();
        ensure!(is_there(&host), "it is not {state}: {}\n{}", host["status"]["errorMessage"], qemu.console());
        Ok(host)
    }
}
