//! The machine goes once its server has stopped. The host is not offered again before its disk is erased.

use corten_api::{beskar7::PhysicalHost, bmc::QUARANTINED, capi, non_empty};
use corten_controller::Wait;
use corten_provision::Phase;
use serde_json::json;

use super::{MachinePass, Machines, awaiting, claim::provisioning_of};
use crate::host::{JOINED, record};

/// With the value `true`, a deleted machine does not wait for its server to stop.
const FORCE_RELEASE: &str = "infrastructure.cluster.x-k8s.io/force-release";

impl Machines {
    pub(super) async fn give_back(&self, pass: &mut MachinePass) -> Result<(), Wait> {
        let is_forced = pass.object.metadata.annotation(FORCE_RELEASE) == Some("true");
        for mut host in self.held(pass, true).await? {
            if host.spec.boot_iso_source.is_some() || host.spec.provisioning.is_none() {
                let provisioning =
                    host.spec.provisioning.clone().unwrap_or_else(|| provisioning_of(&pass.object.spec).into());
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

    pub(super) async fn free(&self, host: &PhysicalHost) -> Result<(), Wait> {
        let metadata = json!({ "labels": { capi::CLUSTER_NAME: null }, "annotations": { JOINED: null } });
        self.change(host, json!({ "metadata": metadata, "spec": { "consumerRef": null } })).await.map(drop)
    }
}
