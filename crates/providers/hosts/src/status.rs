//! Shows the life cycle in a BareMetalHost's words.

use corten_agent_protocol::shown;
use corten_api::{
    core::SecretRef,
    metal3::{CredentialsStatus, HOST_STATUS, HostImage, HostStatus, Span},
};
use corten_controller::Wait;
use corten_provision::{Outcome, Phase, Wanted};
use corten_redfish::Power;
use jiff::Timestamp;

use crate::HostPass;

/// The status that a move has carried in an annotation, for a host that has none.
pub fn take_carried(pass: &mut HostPass) -> Result<(), Wait> {
    if let Some(text) =
        pass.object.metadata.annotation(HOST_STATUS).filter(|_| pass.status.provisioning.state.is_empty())
    {
        let carried: HostStatus = serde_json::from_str(text).map_err(|error| {
            Wait::fault(
                "InvalidStatusAnnotation",
                format!("The annotation {HOST_STATUS} is not a status in JSON ({error}); correct it"),
            )
        })?;
        pass.status = HostStatus { conditions: pass.status.conditions.clone(), ..carried };
    }
    Ok(())
}

/// Returns what the Ready condition is to say.
pub fn show(pass: &mut HostPass, wanted: &Wanted, outcome: Outcome, health: &str) -> Result<(), Wait> {
    let (reached, Outcome { record, power, state, is_detached }) = (outcome.reached(), outcome);
    let host = pass.object.clone();
    let trouble = state.as_ref().err().filter(|wait| wait.is_trouble());
    let is_unmanaged = state.as_ref().is_err_and(|wait| wait.reason == "NoBMC");
    let (name, error_type) = match record.phase {
        Phase::Registering if is_unmanaged => ("unmanaged", "registration error"),
        Phase::Registering => ("registering", "registration error"),
        Phase::Inspecting => ("inspecting", "inspection error"),
        Phase::Available if host.metadata.is_deleting() => ("powering off before delete", "power management error"),
        Phase::Available => ("available", "power management error"),
        Phase::Provisioning => ("provisioning", "provisioning error"),
        Phase::Provisioned => ("provisioned", "power management error"),
        Phase::Deprovisioning => ("deprovisioning", "provisioning error"),
        Phase::External => ("externally provisioned", "power management error"),
    };
    if pass.status.provisioning.state != name {
        pass.event("StateChanged", &format!("The host is {name}"));
        enter(&mut pass.status, name, record.since);
    }

    let status = &mut pass.status;
    let failures = i64::from(record.failure.as_ref().map_or(0, |failure| failure.count));
    status.operational_status = match trouble {
        _ if is_detached => "detached",
        Some(_) => "error",
        None if is_unmanaged => "discovered",
        None => "OK",
    }
    .into();
    status.error_message = trouble.map(|wait| wait.message.clone()).unwrap_or_default();
    status.error_type = trouble.map(|_| error_type.into());
    status.error_count = failures.max(trouble.is_some().into());
    status.provisioning_fail_count = if record.phase == Phase::Provisioning { failures } else { 0 };
    let had = &mut status.provisioning;
    had.id = record.install.map(|install| install.id).unwrap_or_default();
    if record.phase == Phase::Provisioning || (record.phase == Phase::Provisioned && had.image.is_none()) {
        let plain = |it: &HostImage| HostImage {
            url: shown(&it.url),
            checksum: it.checksum.as_deref().map(shown),
            ..it.clone()
        };
        had.image = host.spec.image().map(|image| plain(image).into());
        had.boot_mode = host.spec.boot_mode.clone().or(Some("UEFI".into()));
        had.root_device_hints = host.spec.root_device_hints.clone();
        status.last_attempted_image = had.image.clone();
    } else if record.phase == Phase::Available {
        (had.image, had.custom_deploy) = (None, None);
    }

    if let Some(power) = &power {
        let credentials = SecretRef::to(&host.metadata.sibling(&host.spec.bmc.credentials_name));
        status.tried_credentials =
            (!is_unmanaged).then(|| CredentialsStatus { credentials, credentials_version: None }.into());
        if let Ok(power) = power {
            status.good_credentials = status.tried_credentials.clone();
            // Until it is off for certain, it may be running.
            status.powered_on = *power == Power::On || (*power == Power::Unsettled && status.powered_on);
        }
    }
    pass.condition("Manageable", reached.as_ref().copied());
    for (kind, holds) in [
        ("AvailableForProvisioning", name == "available" && trouble.is_none() && !is_detached),
        ("Provisioned", matches!(record.phase, Phase::Provisioned | Phase::External)),
        ("Progressing", record.phase.is_passing()),
    ] {
        let (reason, message) = if holds {
            (kind.into(), String::new())
        } else {
            (format!("Not{kind}"), format!("The host's state is {name}"))
        };
        pass.set_condition(kind, holds, &reason, &message);
    }
    match health {
        "" => {}
        "OK" => pass.set_condition("Healthy", true, "OK", ""),
        _ => pass.set_condition(
            "Healthy",
            false,
            "BMCReportsFault",
            &format!("The BMC gives the server's health as {health}; its own log says why"),
        ),
    }
    let ignored: Vec<_> = host.spec.unsupported().iter().map(|(field, why)| format!("spec.{field} {why}")).collect();
    note(pass, "FieldsSupported", false, "UnsupportedFields", (!ignored.is_empty()).then(|| ignored.join(". ")));
    let overruled = match record.phase {
        _ if wanted.online || is_detached => None,
        Phase::Provisioned if wanted.consumer.is_some() => Some("a host that is in use stays on"),
        Phase::External if pass.status.powered_on && state.is_ok() => Some("a server that was found running stays on"),
        _ => None,
    };
    let message = overruled
        .map(|why| format!("spec.online is false, but {why}. To hold it off, annotate it reboot.metal3.io/<key>"));
    note(pass, "OnlineObeyed", false, "HostInUse", message);
    let (mac, nics) = (host.spec.boot_mac(), &pass.status.hardware.nics);
    let stray = mac.filter(|mac| !nics.is_empty() && nics.iter().all(|nic| nic.mac != *mac));
    note(
        pass,
        "BootMACAddressFound",
        false,
        "NoSuchNIC",
        stray.map(|mac| format!("The inventory has no NIC {mac}; correct spec.bootMACAddress")),
    );
    state
}

/// A condition that is there only while it has something to say.
fn note(pass: &mut HostPass, kind: &str, holds: bool, reason: &str, message: Option<String>) {
    match message {
        Some(message) => pass.set_condition(kind, holds, reason, &message),
        None => pass.status.conditions.remove(kind),
    }
}

fn enter(status: &mut HostStatus, state: &str, at: Timestamp) {
    let (at, history) =
        (Timestamp::from_second(at.as_second()).ok(), &mut **status.operation_history.get_or_insert_default());
    let spans = [
        ("registering", &mut history.register),
        ("inspecting", &mut history.inspect),
        ("provisioning", &mut history.provision),
        ("deprovisioning", &mut history.deprovision),
    ];
    for (name, span) in spans {
        if name == state {
            *span = Span { start: at, end: None };
        } else if name == status.provisioning.state {
            span.end = at;
        }
    }
    (status.provisioning.state, status.last_updated) = (state.into(), at);
}
