//! Each family's ISO, and each provisioning mode, boots in QEMU.

use std::{fs, path::Path, process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use corten_lab::{
    metal::{Build, Qemu, output, serve_dhcp},
    rack::{Bmc, Booted, Machine, Profile, Source},
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::site::{Site, chosen};

const MACHINE: &str = "Beskar7Machine";
const CLOUD_CONFIG: &str = "#cloud-config
locale: false
resize_rootfs: false
bootcmd: ['echo lab has bootstrap data for $(cloud-init query ds.meta_data.provider_id) >/dev/ttyS0']
";
const PRESEED: &str = "d-i preseed/early_command string \
    echo lab was preseeded for $(debconf-get netcfg/hostname) $(wc -c </corten-late) >/dev/ttyS0\n";
const KICKSTART: &str = "autopart\n";

#[derive(Clone, Copy)]
enum Case {
    /// A stand-in runs the agent, and QEMU boots the medium that its BMC is then given.
    Layout {
        family: &'static str,
        is_uefi: bool,
        document: &'static str,
        sees: &'static [&'static str],
        file: &'static str,
    },
    /// QEMU runs it all.
    Whole(&'static str),
}

impl Case {
    fn name(&self) -> &'static str {
        let (Self::Layout { family: name, .. } | Self::Whole(name)) = self;
        name
    }
}

fn cases() -> Vec<Case> {
    let layout = |family, is_uefi, document, sees, file| Case::Layout { family, is_uefi, document, sees, file };
    let layouts = [
        layout("kairos", true, "users: []", &["config_url=http://", "install-mode"][..], "corten.yaml"),
        layout("talos", true, "cluster: {}", &["talos.config=metal-iso"], "config.yaml"),
        layout(
            "flatcar",
            false,
            r#"{"ignition":{}}"#,
            &["ignition.config.url=oem:///config.ign", " /usr/share/oem/config.ign"],
            "corten.img",
        ),
        layout("LeapMicro", true, "#!/bin/bash", &["combustion.url=http://"], "combustion/script"),
        layout("ubuntu", true, "version: 1", &["autoinstall ds=nocloud;s=/cdrom/corten/"], "corten/user-data"),
        layout("rhel", true, KICKSTART, &["inst.ks=cdrom:/ks.cfg"], "ks.cfg"),
        layout("centos", false, KICKSTART, &["inst.ks=cdrom:/ks.cfg"], "ks.cfg"),
        layout("fedora", true, KICKSTART, &["inst.ks=cdrom:/ks.cfg"], "ks.cfg"),
        layout("opensuse", false, "<profile/>", &["autoyast=file:///autoinst.xml", " /autoinst.xml"], "corten.img"),
    ];
    ["debian", "ipxe", "pxe", "prebaked"].map(Case::Whole).into_iter().chain(layouts).collect()
}

pub async fn run(corten: &Path, wanted: &[String]) -> Result<()> {
    let build = |case: &Case| Build {
        mebibytes: if case.name() == "debian" { 768 } else { 512 },
        controller: "virtio-blk-pci",
        has_ipxe: case.name() == "ipxe",
        ..Build::default()
    };
    let servers = chosen(cases(), Case::name, wanted)?.into_iter().map(|case| Ok((Qemu::new(build(&case))?, case)));
    let servers = servers.collect::<Result<Vec<_>>>()?;
    let chained = servers.iter().filter(|(qemu, _)| qemu.build.has_ipxe).map(|(qemu, _)| qemu.macs[0].clone());
    let _dhcp = serve_dhcp(&Vec::from_iter(chained), &[])?;

    let site = Site::start(corten, "Beskar7Cluster").await?;
    site.api.play_kubeconfig("c").await;
    let journeys = stream::iter(&servers).map(async |(qemu, case)| {
        site.say(case.name(), &journey(&site, qemu, *case).await.context(case.name())?);
        Ok(())
    });
    journeys.buffer_unordered(2).try_collect().await
}

/// Gives the server behind `bmc` to a machine of this name.
async fn claim(site: &Site, name: &str, bmc: &Bmc, mut spec: Value, document: Option<&str>) {
    let mut host = site.rack.enrol_physical(name, bmc).await;
    host["metadata"]["labels"] = json!({ "case": name });
    host["spec"]["rootDeviceHints"] = json!({ "serialNumber": "system" });
    site.api.apply(host).await;
    spec["hostSelector"] = json!({ "matchLabels": { "case": name } });
    if let Some(text) = document {
        spec["configURL"] = json!(site.rack.images.publish(&format!("{name}.cfg"), text.to_owned()));
    }
    let bootstrap = match spec["osFamily"].as_str() {
        Some("talos") => "machine: {type: worker}",
        Some("flatcar") => r#"{"ignition":{"version":"3.2.0"}}"#,
        _ => CLOUD_CONFIG,
    };
    site.api.apply_secret(name, json!({ "value": bootstrap })).await;
    let machine = json!({ "kind": MACHINE, "metadata": { "name": name }, "spec": spec });
    site.api.play_machine("c", machine, json!({ "bootstrap": { "dataSecretName": name } })).await;
}

/// Returns what was seen.
async fn journey(site: &Site, qemu: &Arc<Qemu>, case: Case) -> Result<String> {
    let name = &case.name().to_lowercase();
    if let Case::Layout { family, is_uefi, document, sees, file } = case {
        let server = site.rack.add_server(name, Profile::default()).await?;
        let spec = json!({ "imageURL": site.offer(&format!("installers/{family}.iso"))?, "osFamily": family });
        claim(site, name, &server.bmc, spec, Some(document)).await;
        server.bmc.until(|state| state.boots.last() == Some(&Booted::Medium)).await;
        let _running = qemu.clone().boot(Source::Medium(server.bmc.media()), is_uefi).await?;
        let given = qemu.until_console("lab was given ").await?;
        ensure!(sees.iter().all(|it| given.contains(it)) && !given.contains("rd.live.check"), "the kernel has {given}");
        for tree in ["any", "norock"] {
            let mut xorriso = Command::new("xorriso");
            xorriso.args(["-read_fs", tree, "-indev"]).arg(qemu.disk("medium0"));
            let listed = output(xorriso.args(["-find", "/", "-type", "f"]))?;
            ensure!(listed.contains(&format!("'/{file}'")), "the medium has {listed}");
        }
        return Ok(format!("the kernel has {given}"));
    }

    let bmc = Bmc::start(Profile::default(), qemu.clone(), &site.rack.certificate).await?;
    let spec = |file, family, mode| {
        anyhow::Ok(json!({ "imageURL": site.offer(file)?, "osFamily": family, "provisioningMode": mode }))
    };
    match case.name() {
        "debian" => {
            claim(site, name, &bmc, spec("installers/debian.iso", "debian", "RemoteConfig")?, Some(PRESEED)).await;
            let said = qemu.until_console("lab was preseeded for ").await?;
            ensure!(
                said.strip_prefix("debian ").is_some_and(|size| size.parse::<u32>().is_ok_and(|it| it > 0)),
                "it says {said}"
            );
            site.api.apply(json!({ "kind": "Node", "metadata": { "name": name } })).await;
            site.api.until_ready(MACHINE, name).await;
            ensure!(bmc.media().is_empty(), "the medium is still in");
            Ok("the real installer has taken its preseed, and the medium is out".into())
        }
        "prebaked" => {
            claim(site, name, &bmc, spec("installers/talos.iso", "talos", "PreBakedISO")?, None).await;
            let given = qemu.until_console("lab was given ").await?;
            ensure!(given.ends_with("talos.platform=metal console=ttyS0 quiet"), "the kernel has {given}");
            Ok("the ISO has booted as it is".into())
        }
        "ipxe" => {
            let mut spec = spec("debian.raw.zst", "debian", "iPXE")?;
            spec["bootMode"] = json!("Legacy");
            claim(site, name, &bmc, spec, Some("bootcmd: ['echo lab has its document >/dev/ttyS0']")).await;
            qemu.until_console("lab has its document").await?;
            let (said, machine) =
                (qemu.until_console("lab has bootstrap data for ").await?, site.api.until_ready(MACHINE, name).await);
            ensure!(machine["spec"]["providerID"] == said, "it says {said}");
            Ok(format!("it runs its image, with its document and the bootstrap data for {said}"))
        }
        _ => {
            claim(site, name, &bmc, spec("installers/oem.vmdk", "kairos", "PXE")?, None).await;
            site.api.until_ready(MACHINE, name).await;
            let partition = format!("{}?offset={}", qemu.disk("system").display(), 1 << 20);
            let placed = output(Command::new("debugfs").args(["-R", "cat 99_corten.yaml", &partition]))?;
            ensure!(
                placed.contains("lab has bootstrap data") && placed.contains("hostname: 'pxe'"),
                "the partition has {placed}"
            );
            ensure!(fs::metadata(qemu.disk("medium0")).is_err(), "it was given a medium");
            Ok("the agent has booted by PXE, written a VMDK, and placed the configuration in its own partition".into())
        }
    }
}
