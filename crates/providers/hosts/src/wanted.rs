//! Reads a host's spec and annotations.

use corten_api::{
    Meta,
    metal3::{CleaningMode, HOST_DETACHED, Hardware, Host, HostImage, HostStatus, RootDeviceHints},
};
use corten_controller::Wait;
use corten_provision::{CONSENT, Cleaning, Inspection, NEW_BOARD, Payload, Phase, Record, Request, Stop, Wanted};
use serde_json::{Value, json};

use crate::HostPass;

const REBOOT: &str = "reboot.metal3.io";
const INSPECT: &str = "inspect.metal3.io";
/// With the value `all`, cleaning takes in every local disk.
const CLEAN_DISKS: &str = "corten/clean-disks";

/// An annotation's arguments. One that is not JSON has none.
fn arguments(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

fn stop(text: &str) -> Stop {
    if arguments(text)["mode"] == "hard" { Stop::Hard } else { Stop::Soft }
}

pub fn delays_deletion(host: &Meta) -> bool {
    host.annotation(HOST_DETACHED).is_some_and(|text| arguments(text)["deleteAction"] == "delay")
}

pub fn may_inspect(host: &Host) -> bool {
    ![host.spec.inspection_mode.as_deref(), host.metadata.annotation(INSPECT)].contains(&Some("disabled"))
}

fn payload(image: Option<&HostImage>, custom: Option<&str>) -> Option<Payload> {
    let url = image.map(|image| image.url.clone()).or_else(|| Some(format!("customDeploy:{}", custom?)))?;
    Some(Payload {
        url,
        is_live: image.is_some_and(HostImage::is_live),
        version: corten_provision::version(&json!([image, custom])),
    })
}

pub async fn of(pass: &mut HostPass) -> Result<Wanted, Wait> {
    // The inventory has the old board's MAC addresses.
    if pass.object.metadata.annotation(NEW_BOARD).is_some_and(corten_provision::is_yes) && may_inspect(&pass.object) {
        pass.annotate(INSPECT, Some("")).await?;
    }
    let (host, status) = (&*pass.object, &pass.status);
    let Host { metadata: meta, spec, .. } = host;
    let reboot = |text| Request::Reboot { stop: stop(text), force: arguments(text)["force"] == true };
    let inspects_again = may_inspect(host) && meta.annotation(INSPECT).is_some();
    let requests = [
        meta.annotation(REBOOT).map(|text| (reboot(text), REBOOT)),
        meta.annotation(CONSENT).filter(|value| corten_provision::is_yes(value)).map(|_| (Request::Consent, CONSENT)),
        inspects_again.then_some((Request::Inspect, INSPECT)),
    ];
    let holds =
        meta.annotations.iter().filter(|(name, _)| name.strip_prefix(REBOOT).is_some_and(|key| key.starts_with('/')));
    let is_busy = ["inspecting", "provisioning", "deprovisioning"].contains(&status.provisioning.state.as_str())
        && status.operational_status == "OK";
    let smallest = RootDeviceHints { min_size_gigabytes: 4, ..RootDeviceHints::default() };
    let by_profile = (spec.hardware_profile.as_deref() == Some("empty")).then_some(smallest);
    Ok(Wanted {
        is_deleting: false,
        online: spec.online,
        held_off: holds.map(|(_, text)| stop(text)).max(),
        never_off: spec.disable_power_off,
        consumer: spec.consumer_ref.as_ref().map(|user| format!("{} {}", user.kind, user.name)),
        payload: payload(spec.image(), spec.custom_deploy.as_ref().map(|it| it.method.as_str())),
        inspection: match spec.inspection_mode.as_deref() {
            _ if !may_inspect(host) => Inspection::None,
            Some("fast") => Inspection::Bmc,
            _ => Inspection::Agent,
        },
        has_inventory: status.hardware != Hardware::default(),
        disks: status.hardware.storage.clone(),
        hints: spec.root_device_hints.as_deref().cloned().or(by_profile).unwrap_or_default(),
        cleaning: match (spec.automated_cleaning_mode, meta.annotation(CLEAN_DISKS)) {
            (Some(CleaningMode::Disabled), _) => Cleaning::Nothing,
            (_, Some("all")) => Cleaning::AllDisks,
            _ => Cleaning::SystemDisk,
        },
        external: spec.externally_provisioned,
        detached: meta.annotation(HOST_DETACHED).is_some_and(|text| !is_busy || arguments(text)["force"] == true),
        requests: requests.into_iter().flatten().collect(),
    })
}

/// What the status says of a host that has no record, as after a move from another engine. Only a system that was
/// complete is taken at its word: any other server is looked at afresh.
pub fn found(host: &Host, status: &HostStatus, wanted: &Wanted) -> Record {
    let had = &status.provisioning;
    match had.state.as_str() {
        "provisioned" => {
            let image = had.image.as_deref().filter(|image| !image.url.is_empty());
            // The status has the URL without its credentials.
            let is_same = |now: &&Payload| {
                image.is_none_or(|it| it.url == now.url || it.url == corten_agent_protocol::shown(&now.url))
            };
            let url = wanted.payload.as_ref().filter(is_same).map(|payload| payload.url.as_str());
            Record::found_running(
                &had.id,
                url,
                image.or(host.spec.image()).is_some_and(HostImage::is_live),
                wanted.consumer.clone(),
            )
        }
        _ => Record::found(Phase::Registering),
    }
}
