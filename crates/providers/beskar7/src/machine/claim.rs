//! Finds a machine's host, or claims one.

use std::sync::Arc;

use corten_api::{
    Key, Resource,
    beskar7::{Beskar7Machine, Beskar7MachineSpec, HostProvisioning, Mode, PhysicalHost, ZONE},
    capi,
    core::ObjectRef,
    non_empty,
};
use corten_contract::{
    claim::{Fit, Lack, lost},
    machine::Context,
};
use corten_controller::Wait;
use serde_json::{Value, json};

use super::{Checked, HOST, MachinePass, Machines, fit::shortfall};
use crate::host::{ANNOTATIONS, AVAILABLE, JOINED, is_inspected, is_paused_or_detached};

pub fn offered_to(host: &PhysicalHost) -> Vec<Key> {
    let meta = &host.metadata;
    let is_left_alone =
        meta.is_deleting() || is_paused_or_detached(host) || meta.annotation_under(ANNOTATIONS.hold).is_some();
    let is_free = host.spec.consumer_ref.is_none() && host.status.conditions.is_true(AVAILABLE) && !is_left_alone;
    Vec::from_iter(is_free.then(|| meta.sibling("")))
}

pub fn provisioning_of(spec: &Beskar7MachineSpec) -> HostProvisioning {
    HostProvisioning {
        network: spec.mode() == Ok(Mode::Network),
        legacy: spec.is_legacy() == Ok(true),
        installer: spec.is_installer(),
        target: spec.has_target(),
        digest: spec.target_image_digest.clone(),
        disk: spec.target_disk.clone(),
        static_ip: spec.static_ip.clone(),
    }
}

impl Machines {
    pub(super) async fn host(
        &self,
        pass: &mut MachinePass,
        checked: &mut Checked,
        context: &Context,
    ) -> Result<Arc<PhysicalHost>, Wait> {
        for (number, host) in self.held(pass, false).await?.into_iter().enumerate().rev() {
            let shortfall = shortfall(&pass.object.spec.hardware_requirements, &host);
            match host.spec.boot_iso_source {
                // Two managers with no Lease may each have claimed one.
                None if number > 0 => self.free(&host).await?,
                None if let Some(why) = shortfall.filter(|_| pass.object.spec.provider_id.is_none()) => {
                    pass.event("HostPassedOver", &format!("Looking for another host: {why}"));
                    self.free(&host).await?;
                }
                _ if number == 0 => return Ok(host),
                _ => {}
            }
        }
        if non_empty(&pass.object.spec.provider_id).is_some() {
            return Err(lost());
        }
        // So that a mistake in it holds no host, and costs no boot.
        if checked.0 != Some(pass.object.metadata.generation) {
            self.configure(pass, context, None).await?;
            checked.0 = Some(pass.object.metadata.generation);
        }
        self.claim(pass, context).await
    }

    /// The one that has an image comes first.
    pub(super) async fn held(&self, pass: &MachinePass, afresh: bool) -> Result<Vec<Arc<PhysicalHost>>, Wait> {
        let mut held = self.offer.held(&pass.object.metadata, afresh, &pass.waker).await?;
        held.sort_by_key(|host| host.spec.boot_iso_source.is_none());
        Ok(held)
    }

    async fn claim(&self, pass: &mut MachinePass, context: &Context) -> Result<Arc<PhysicalHost>, Wait> {
        let machine = pass.object.clone();
        let (spec, zone) = (&machine.spec, non_empty(&context.machine.spec.failure_domain));
        let exclusion = |host: &PhysicalHost| match () {
            () if !spec.host_selector.matches(&host.metadata) => Some("not matched by spec.hostSelector"),
            () if zone.is_some() && host.metadata.label(ZONE) != zone => Some("outside the Machine's failure domain"),
            () => None,
        };
        let fit = |host: &PhysicalHost| match exclusion(host) {
            Some(_) => Fit::Unselected,
            None => shortfall(&spec.hardware_requirements, host).map_or(Fit::Good, Fit::Unfit),
        };
        let why = |host: &PhysicalHost| match host.status.state.as_str() {
            _ if host.spec.consumer_ref.is_some() => "in use",
            "Error" => "in error",
            "Available" => "paused, detached, switched off or being deleted",
            _ => "not yet available",
        };
        let explain = |lack, _: &_| {
            let message = match lack {
                Lack::Unfit(why) => {
                    format!("No free PhysicalHost meets spec.hardwareRequirements: {why}. Add a larger one")
                }
                _ => self.offer.explain(&machine.metadata, |host| exclusion(host).unwrap_or_else(|| why(host))),
            };
            Wait::fault("WaitingForPhysicalHost", message)
        };
        let (host, _contested) = self.offer.pick(pass, None, fit, explain)?;
        pass.annotate(HOST, Some(&host.metadata.key().to_string())).await?;
        pass.hold().await?;

        // A merge patch keeps what it does not name, so each field of the last machine's is named.
        let mut provisioning = json!(host.spec.provisioning.clone().unwrap_or_default());
        provisioning.as_object_mut().into_iter().flatten().for_each(|(_, value)| *value = Value::Null);
        json!(provisioning_of(spec))
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(field, value)| provisioning[field] = value.clone());
        let consumer = ObjectRef::typed(Beskar7Machine::KIND, &machine.metadata.key());
        let mut patch = json!({
            "metadata": { "labels": { capi::CLUSTER_NAME: context.cluster.metadata.name }, "annotations": { JOINED: null } },
            "spec": { "consumerRef": consumer, "provisioning": provisioning, "bootIsoSource": null },
        });
        if !is_inspected(&host) {
            patch["metadata"]["annotations"][ANNOTATIONS.inspect] = json!("");
        }
        let host = self.change(&host, patch).await?;
        tracing::info!(host = host.metadata.name, "claimed a host");
        Ok(host)
    }
}
