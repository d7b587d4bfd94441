//! Reads a host's spec and annotations.

use corten_api::metal3::{
    CleaningMode, HOST_DETACHED, HOST_HELD, Hardware, Host, HostImage, HostStatus, RootDeviceHints,
};
use corten_provision::{Annotations, Cleaning, Form, Inspection, Payload, Phase, Record, Wanted};
use serde_json::json;

pub const ANNOTATIONS: Annotations =
    Annotations { reboot: "reboot.metal3.io", hold: HOST_HELD, inspect: "inspect.metal3.io", detached: HOST_DETACHED };
/// With the value `all`, cleaning takes in every local disk.
const CLEAN_DISKS: &str = "corten/clean-disks";

pub fn may_inspect(host: &Host) -> bool {
    ![host.spec.inspection_mode.as_deref(), host.metadata.annotation(ANNOTATIONS.inspect)].contains(&Some("disabled"))
}

fn payload(image: Option<&HostImage>, custom: Option<&str>) -> Option<Payload> {
    let url = image.map(|image| image.url.clone()).or_else(|| Some(format!("customDeploy:{}", custom?)))?;
    let form = if image.is_some_and(HostImage::is_live) { Form::Live } else { Form::Written };
    Some(Payload::new(url, form, &json!([image, custom])))
}

pub fn of(host: &Host, status: &HostStatus) -> Wanted {
    let spec = &host.spec;
    let by_profile = (spec.hardware_profile.as_deref() == Some("empty")).then(RootDeviceHints::smallest);
    Wanted {
        online: spec.online,
        never_off: spec.disable_power_off,
        consumer: spec.consumer_ref.as_ref().map(|user| format!("{} {}", user.kind, user.name)),
        payload: payload(spec.image(), spec.custom_deploy.as_ref().map(|it| it.method.as_str())),
        is_confirmed: false,
        inspection: match spec.inspection_mode.as_deref() {
            _ if !may_inspect(host) => Inspection::None,
            Some("fast") => Inspection::Bmc,
            _ => Inspection::Agent,
        },
        has_inventory: status.hardware != Hardware::default(),
        disks: status.hardware.storage.clone(),
        hints: spec.root_device_hints.as_deref().cloned().or(by_profile).unwrap_or_default(),
        cleaning: match (spec.automated_cleaning_mode, host.metadata.annotation(CLEAN_DISKS)) {
            (Some(CleaningMode::Disabled), _) => Cleaning::Nothing,
            (_, Some("all")) => Cleaning::AllDisks,
            _ => Cleaning::SystemDisk,
        },
        external: spec.externally_provisioned,
    }
}

/// What the status says of a host that has no record, as after a move from another engine. Only a system that was
/// complete is taken at its word: any other server is looked at afresh.
pub fn found(status: &HostStatus, wanted: &Wanted) -> Record {
    let had = &status.provisioning;
    if had.state != "provisioned" {
        return Record::found(Phase::Registering);
    }
    Record::found_running(&had.id, had.image.as_deref().map(|image| image.url.as_str()), wanted)
}
