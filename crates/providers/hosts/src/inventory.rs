//! A host's inventory, which is in its status and, to outlast that, in its HardwareData.

use corten_api::{
    Kind, Meta, NoStatus, Object, Owner, Resource, Spec,
    loose::Manifest,
    metal3::{HOST_INVENTORY, Hardware, HardwareData, Host},
};
use corten_controller::{Cache, Kube, Patch, Wait, Wiring};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;

use crate::{HostPass, wanted};

/// False while the inventory that the user gives cannot be used.
const TAKEN: &str = "HardwareDetailsTaken";
/// Another engine's.
const FINALIZER: &str = "baremetalhost.metal3.io/hardwareData";

/// A HardwareData without its data, which the host has too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Outline {}

impl Spec for Outline {
    const KIND: Kind = HardwareData::KIND;
    type Status = NoStatus;
}

pub struct Inventories {
    kube: Kube,
    outlines: Cache<Object<Outline>>,
}

impl Inventories {
    pub fn new(wiring: &mut Wiring) -> Self {
        Self { kube: wiring.manager.kube.clone(), outlines: wiring.cache() }
    }

    /// Takes the inventory from the user, or from the HardwareData, and makes that again if it is missing.
    pub async fn complete(&self, pass: &mut HostPass) -> Result<(), Wait> {
        let (host, is_missing) = (pass.object.clone(), pass.status.hardware == Hardware::default());
        if let Some(text) = host.metadata.annotation(HOST_INVENTORY) {
            let given = serde_json::from_str(text)
                .map_err(|error| format!("is not an inventory in JSON ({error}); correct it"));
            let unasked = || "counts only with inspection disabled, or before the first; remove it".to_owned();
            match given
                .and_then(|given| (is_missing || !wanted::may_inspect(&host)).then_some(given).ok_or_else(unasked))
            {
                Ok(hardware) => {
                    self.keep(pass, hardware).await?;
                    pass.annotate(HOST_INVENTORY, None).await?;
                }
                Err(why) => {
                    pass.condition(
                        TAKEN,
                        Err(&Wait::fault("InvalidHardwareDetails", format!("The annotation {HOST_INVENTORY} {why}"))),
                    );
                    return Ok(());
                }
            }
        }
        pass.status.conditions.remove(TAKEN);
        let key = host.metadata.key();
        let outline = self.outlines.get(&key, &pass.waker);
        // One that an earlier host of this name owns is about to be collected.
        let is_ours = |data: &Meta| data.owner(&Host::KIND).is_none_or(|owner| owner.uid == host.metadata.uid);
        if let Some(data) = outline.as_ref().filter(|data| is_ours(&data.metadata)) {
            self.outlines.adopt(&data.metadata, &[Owner::controlling(Host::KIND, &host.metadata)], None).await?;
        }
        match (outline, pass.status.hardware == Hardware::default()) {
            (Some(data), true) if is_ours(&data.metadata) => {
                let data: Option<HardwareData> = self.kube.get(HardwareData::KIND, &key).await?;
                pass.status.hardware = data.unwrap_or_default().spec.hardware;
            }
            (None, false) if !host.metadata.is_deleting() => self.store(pass).await?,
            _ => {}
        }
        Ok(())
    }

    pub async fn keep(&self, pass: &mut HostPass, mut hardware: Hardware) -> Result<(), Wait> {
        let mac = pass.object.spec.boot_mac();
        hardware.nics.iter_mut().for_each(|nic| nic.pxe |= Some(&nic.mac) == mac.as_ref());
        if pass.object.spec.architecture.is_none() && !hardware.cpu.arch.is_empty() {
            pass.patch(json!({ "spec": { "architecture": hardware.cpu.arch } })).await?;
        }
        pass.status.hardware = hardware;
        self.store(pass).await?;
        Ok(pass.write_status().await?)
    }

    async fn store(&self, pass: &HostPass) -> Result<(), Wait> {
        let Meta { name, namespace, .. } = &pass.object.metadata;
        let owners = [Owner::controlling(Host::KIND, &pass.object.metadata)];
        let object = json!({ "metadata": { "ownerReferences": owners }, "spec": { "hardware": pass.status.hardware } });
        // The outline cannot show that it is unchanged, so this always writes.
        Ok(self
            .outlines
            .ensure(Manifest::new(HardwareData::KIND, namespace, name, object), &pass.waker)
            .await
            .map(drop)?)
    }

    pub async fn let_go(&self, pass: &HostPass) -> Result<(), Wait> {
        if let Some(data) = self.outlines.peek(&pass.object.metadata.key())
            && let Some(patch) = Patch::without_finalizers(&data.metadata, &[FINALIZER])
        {
            self.kube.patch::<IgnoredAny>(HardwareData::KIND, &data.metadata, patch).await?;
        }
        Ok(())
    }
}
