//! Deprovisions the host, then frees its addresses, then the host, and only then lets the machine go.

use corten_api::{
    Resource,
    bmc::QUARANTINED,
    capi::{self, Cluster},
    core::ObjectRef,
    metal3::{CleaningMode, NODE_REUSE},
};
use corten_controller::Wait;
use serde_json::Value;

use super::{
    MachinePass, Machines, REUSE,
    claim::{may_have_booted, reuse_group},
};
use crate::hosts::{Edit, LEFT_BEHIND};

impl Machines {
    pub(super) async fn give_back(&self, pass: &mut MachinePass, cluster: Option<&Cluster>) -> Result<(), Wait> {
        let meta = pass.object.metadata.clone();
        let keeper = cluster.filter(|cluster| !cluster.metadata.is_deleting() && meta.annotation(REUSE).is_some());
        let group = keeper.and_then(|_| reuse_group(&meta));

        let mut hosts = self.held(pass, true).await?;
        for host in &mut hosts {
            let spec = &host.spec;
            let cleans = pass.object.spec.automated_cleaning_mode.or(spec.automated_cleaning_mode)
                != Some(CleaningMode::Disabled);
            let online = spec.disable_power_off || (self.settings.fast_track && cleans);
            let edit = self
                .upkeep(pass, host)
                // From now on, so that the next machine of the group waits for this host.
                .label(NODE_REUSE, group.as_deref().filter(|_| !host.status.conditions.is_true(QUARANTINED)))
                // Tells a pass with an old copy of the machine not to give the host an image.
                .label(capi::CLUSTER_NAME, None)
                .spec(spec.image.is_some(), "image", Value::Null)
                .spec(spec.custom_deploy.is_some(), "customDeploy", Value::Null)
                .spec(spec.user_data.is_some(), "userData", Value::Null)
                .spec(spec.meta_data.is_some(), "metaData", Value::Null)
                .spec(spec.network_data.is_some(), "networkData", Value::Null)
                .spec(spec.online != online, "online", online);
            *host = self.hosts.apply(edit).await?;
        }
        // The host goes on naming this machine, and that keeps its addresses taken until it is wiped or retired.
        if let [host] = &hosts[..]
            && host.status.conditions.is_true(QUARANTINED)
        {
            let edit = Edit::of(host).annotation(capi::BLOCK_MOVE, None).annotation(LEFT_BEHIND, Some(""));
            self.label_credentials(host, None).await?;
            return self.hosts.apply(edit).await.map(drop);
        }
        let has_run = may_have_booted(&pass.object);
        // A manifest that was replaced names neither image nor consumer, while the server runs on with its addresses.
        let stranded = self
            .hosts
            .unclaimed(&meta, &pass.waker)
            .filter(|host| has_run && !host.has_image() && matches!(host.state(), "provisioned" | "deprovisioning"));
        let occupied = hosts.iter().find(|host| !host.is_vacant() || (has_run && host.awaits_status()));
        if let Some(host) = occupied.or(stranded.as_ref()) {
            let (name, error) = (&host.metadata.name, host.status.error_message.trim_end_matches('.'));
            return Err(match error {
                "" => Wait::on(
                    "HostDeprovisioning",
                    format!("Waiting for host {name} to be deprovisioned; it must be neither paused nor detached"),
                ),
                _ => Wait::fault(
                    "HostError",
                    format!(
                        "Host {name} cannot be deprovisioned: {error}. Mend that, or delete the host if it is beyond repair"
                    ),
                ),
            });
        }

        self.data.release(&meta, &pass.waker).await?;
        for host in &hosts {
            self.label_credentials(host, None).await?;
            // A kept host must not look free to other consumers.
            let consumer = keeper
                .filter(|_| group.is_some())
                .map(|cluster| ObjectRef::typed(Cluster::KIND, &cluster.metadata.key()));
            let edit = Edit::of(host).freed().spec(true, "consumerRef", consumer);
            self.hosts.apply(edit).await?;
        }
        Ok(())
    }
}
