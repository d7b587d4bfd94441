//! Reads a tenant's status, whichever engine wrote it.

use corten_api::{
    condition::READY,
    steward::{RunningVersion, TenantControlPlane},
};
use corten_controller::Wait;

use crate::control_plane::PlanePass;

/// Conditions of corten's engine that a user who sees only the StewardControlPlane should hear of.
const PASSED_ON: [&str; 2] = ["FullySupported", "UpgradeAllowed"];

pub fn mirror(pass: &mut PlanePass, tenant: &TenantControlPlane) {
    let deployment = &tenant.status.kubernetes_resources["deployment"];
    let count = |field: &str| deployment[field].as_i64().unwrap_or(0);
    let (wanted, all, updated) =
        (i64::from(pass.object.spec.replicas.unwrap_or(2)), count("replicas"), count("updatedReplicas"));
    let status = &mut pass.status;
    status.selector = deployment["selector"].as_str().map(Into::into);
    (status.replicas, status.ready_replicas) = (Some(all), Some(count("readyReplicas")));
    (status.available_replicas, status.unavailable_replicas) =
        (Some(count("availableReplicas")), Some(count("unavailableReplicas")));
    (status.updated_replicas, status.up_to_date_replicas) = (Some(updated), Some(updated));

    let (running, target) = (tenant.status.running_version().map(|it| it.to_string()), &tenant.spec.kubernetes.version);
    status.versions = match &running {
        None => Vec::new(),
        Some(running) if running == target => vec![RunningVersion { version: running.clone(), replicas: all }],
        Some(running) => [(running, all - updated), (target, updated)]
            .map(|(version, replicas)| RunningVersion { version: version.clone(), replicas })
            .into(),
    };
    status.version = running;

    for kind in PASSED_ON {
        match tenant.status.conditions.get(kind).filter(|condition| !condition.is_true()) {
            Some(condition) => pass.set_condition(kind, false, &condition.reason, &condition.message),
            None => pass.status.conditions.remove(kind),
        }
    }
    let rolling = updated < all;
    for (kind, holds) in
        [("RollingOut", rolling), ("ScalingUp", all < wanted), ("ScalingDown", all > wanted && !rolling)]
    {
        pass.set_condition(kind, holds, &format!("{}{kind}", if holds { "" } else { "Not" }), "");
    }
}

/// Steward's operator has no conditions, and says `Unknown` during any rollout that is not an upgrade.
pub fn is_serving(tenant: &TenantControlPlane) -> bool {
    let resources = &tenant.status.kubernetes_resources;
    match tenant.status.conditions.get(READY) {
        Some(ready) => ready.is_true(),
        None => {
            resources["deployment"]["readyReplicas"].as_i64() > Some(0) && tenant.status.running_version().is_some()
        }
    }
}

pub fn why_not_serving(tenant: &TenantControlPlane) -> Wait {
    let state = tenant.status.kubernetes_resources["version"]["status"].as_str();
    let why = match (tenant.status.conditions.get(READY).filter(|ready| !ready.is_true()), state) {
        (Some(ready), _) => format!("{}: {}", ready.reason, ready.message),
        (None, Some(state)) => format!("its status is {state}; if this lasts, read its operator's log"),
        (None, None) => "no engine has taken it up; check that corten's `tenants` or Steward is running".into(),
    };
    Wait::on("TenantNotReady", format!("TenantControlPlane {} is not ready. {why}", tenant.metadata.name))
}
