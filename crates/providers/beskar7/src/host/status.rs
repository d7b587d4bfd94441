//! Shows the life cycle in a PhysicalHost's words.

use corten_agent_protocol::{Disk, Hardware, Nic, shown};
use corten_api::{
    beskar7::{
        HardwareDetails, InspectionReport, PhysicalHost, PhysicalHostStatus, ReportedCpu, ReportedDisk, ReportedMemory,
        ReportedNic,
    },
    capi::{AddressType, MachineAddress},
    loose::Opaque,
};
use corten_controller::Wait;
use corten_provision::{Outcome, Phase, Wanted};
use corten_redfish::Power;
use serde_json::json;

use super::{HostPass, asked, hardware};

/// True while a machine may claim the host.
pub const AVAILABLE: &str = "HostAvailable";
const COMPLETE: &str = "Complete";

/// Whether the agent has seen it, and so its disks are known.
pub fn is_inspected(host: &PhysicalHost) -> bool {
    host.status.inspection_phase == COMPLETE
}

/// Returns what the Ready condition is to say.
pub fn show(pass: &mut HostPass, wanted: &Wanted, outcome: Outcome, health: &str) -> Result<(), Wait> {
    let (reached, Outcome { record, power, state, is_detached }) = (outcome.reached(), outcome);
    let host = pass.object.clone();
    let (trouble, is_claimed) =
        (state.as_ref().err().filter(|wait| wait.is_trouble()), host.spec.consumer_ref.is_some());
    let word = |earlier, later| if asked(&host).target { later } else { earlier };
    let name = match record.phase {
        // A BMC that is away says nothing about the system that is running.
        Phase::Provisioned | Phase::External => word("Provisioned", "Ready"),
        _ if trouble.is_some() => "Error",
        Phase::Inspecting if is_claimed => word("Claimed", "Inspecting"),
        Phase::Registering | Phase::Inspecting => "Enrolling",
        Phase::Available if is_claimed => word("Claimed", "InUse"),
        Phase::Available => "Available",
        Phase::Provisioning => word("Provisioning", "Deploying"),
        Phase::Deprovisioning => "Deprovisioning",
    };
    let status = &mut pass.status;
    (status.state, status.ready) = (name.into(), trouble.is_none() && name != "Enrolling");
    status.error_message = trouble.map(|wait| wait.message.clone()).unwrap_or_default();
    let running =
        wanted.payload.as_ref().filter(|payload| record.runs(payload)).map(|payload| shown(&payload.url).into());
    status.image = running.or(status.image.take()).filter(|_| record.install.is_some());
    if let Some(Ok(power @ (Power::On | Power::Off))) = power {
        status.observed_power_state = format!("{power:?}");
    }
    hardware(&host).into_iter().for_each(|hardware| describe(status, hardware, health));

    pass.condition("RedfishConnectionReady", reached.as_ref().copied());
    for (kind, holds) in [
        (AVAILABLE, name == "Available" && !is_detached && !host.metadata.is_deleting()),
        ("HostProvisioned", record.phase == Phase::Provisioned),
    ] {
        pass.condition(
            kind,
            if holds { Ok(()) } else { Err(Wait::on(name, format!("The host's state is {name}"))) }.as_ref().copied(),
        );
    }
    state
}

/// As much of another provider's report as the host's cleaning needs.
pub fn read_back(report: &InspectionReport) -> Hardware {
    let text = |text: &Option<Box<str>>| text.as_deref().map(str::to_owned).unwrap_or_default();
    let disk = |it: &ReportedDisk| Disk {
        name: text(&it.name),
        serial_number: text(&it.serial_number),
        size_bytes: it.size_gb.saturating_mul(1_000_000_000),
        ..Disk::default()
    };
    let nic =
        |it: &ReportedNic| Nic { name: text(&it.name), mac: text(&it.mac_address).to_lowercase(), ..Nic::default() };
    Hardware {
        storage: report.disks.iter().map(disk).collect(),
        nics: report.nics.iter().map(nic).collect(),
        ..Hardware::default()
    }
}

fn describe(status: &mut PhysicalHostStatus, hardware: Hardware, health: &str) {
    let text = |text: &str| (!text.is_empty()).then(|| text.into());
    let (maker, version) =
        (hardware.system_vendor.unwrap_or_default(), hardware.firmware.unwrap_or_default().bios.version);
    let disk = |disk: &Disk| ReportedDisk {
        name: text(&disk.name),
        size_gb: disk.size_bytes / 1_000_000_000,
        model: text(&disk.model),
        serial_number: text(&disk.serial_number),
        r#type: text(&disk.r#type),
    };
    let ips = |nics: &[Nic]| nics.iter().map(|nic| nic.ip.clone()).filter(|ip| !ip.is_empty()).collect::<Vec<_>>();
    // A NIC with two addresses is listed twice.
    let nic = |same: &[Nic]| ReportedNic {
        name: text(&same[0].name),
        mac_address: text(&same[0].mac),
        ip_addresses: ips(same),
        ..Default::default()
    };
    let cpu = hardware.cpu;
    status.inspection_phase = if cpu.arch.is_empty() { "" } else { COMPLETE }.into();
    status.addresses = ips(&hardware.nics)
        .into_iter()
        .map(|address| MachineAddress { r#type: AddressType::InternalIP, address })
        .collect();
    status.inspection_report = Some(Box::new(InspectionReport {
        cpus: vec![ReportedCpu { cores: cpu.cores, threads: cpu.count, model: text(&cpu.model), ..Default::default() }],
        memory: vec![ReportedMemory { capacity: format!("{}Mi", hardware.ram_mebibytes), ..Default::default() }],
        disks: hardware.storage.iter().map(disk).collect(),
        nics: hardware.nics.chunk_by(|first, second| first.mac == second.mac).map(nic).collect(),
        manufacturer: text(&maker.manufacturer),
        model: text(&maker.product_name),
        serial_number: text(&maker.serial_number),
        firmware_version: text(&version),
        ..Default::default()
    }));
    let earlier = status.hardware_details.take().and_then(|details| details.status);
    status.hardware_details = Some(Box::new(HardwareDetails {
        manufacturer: maker.manufacturer,
        model: maker.product_name,
        serial_number: maker.serial_number,
        firmware: (!version.is_empty()).then(|| Opaque(json!({ "version": version }))),
        status: (!health.is_empty()).then(|| Opaque(json!({ "health": health }))).or(earlier),
    }));
}
