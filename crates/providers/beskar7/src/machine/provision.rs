//! Has a claimed host inspected, and gives it its image and its configuration.

use std::sync::Arc;

use corten_api::{
    Key, Meta, Owner, Resource,
    admission::first_error,
    beskar7::{Beskar7Machine, PhysicalHost},
    condition::READY,
    core::{ObjectRef, Secret},
    non_empty,
};
use corten_contract::machine::Context;
use corten_controller::{Error, Wait};
use corten_provision::{Form, Phase};
use serde_json::json;

use super::{MachinePass, Machines, awaiting, provider_id};
use crate::{
    configuration::{Configuration, Inputs, SECRET_KEY},
    host::{ANNOTATIONS, is_inspected, record, system_disk},
};

impl Machines {
    /// Succeeds once the host runs its system, or its installer. `is_new` is for a machine that has no status yet.
    pub(super) async fn start(
        &self,
        pass: &mut MachinePass,
        context: &Context,
        mut host: Arc<PhysicalHost>,
        is_new: bool,
    ) -> Result<Arc<PhysicalHost>, Wait> {
        let has_run = non_empty(&pass.object.spec.provider_id).is_some();
        if host.spec.boot_iso_source.is_none() && !has_run {
            host = self.install(pass, context, &host).await?;
        }
        let (meta, owner) = (&pass.object.metadata, Owner::controlling(Beskar7Machine::KIND, &pass.object.metadata));
        self.secrets
            .keep_owned(&secret_of(meta), owner, is_new && meta.is_copy(), is_configuration, &pass.waker)
            .await?;
        let record = record(&host);
        let runs_installer = record.install.as_ref().is_some_and(|it| it.form == Form::Installer && it.is_ready);
        match record.phase {
            Phase::Provisioned => {}
            Phase::Provisioning if runs_installer => {}
            Phase::Registering if has_run && host.status.error_message.is_empty() => {
                return Err(Wait::queued("PhysicalHostNotReady", "Waiting for the host to get its status back"));
            }
            _ if has_run && host.spec.boot_iso_source.is_none() => {
                let message = format!(
                    "Someone has removed the image of host {}; delete the Machine to replace it",
                    host.metadata.name
                );
                return Err(Wait::fault("HostDeprovisioned", message));
            }
            _ => return Err(awaiting(&host, "PhysicalHostNotReady", "being provisioned")),
        }
        Ok(host)
    }

    async fn install(
        &self,
        pass: &mut MachinePass,
        context: &Context,
        host: &PhysicalHost,
    ) -> Result<Arc<PhysicalHost>, Wait> {
        if !is_inspected(host) || host.metadata.annotation(ANNOTATIONS.inspect).is_some() {
            if host.metadata.annotation(ANNOTATIONS.inspect).is_none() && host.status.conditions.is_true(READY) {
                self.change(host, json!({ "metadata": { "annotations": { ANNOTATIONS.inspect: "" } } })).await?;
            }
            return Err(awaiting(host, "HostInspecting", "being inspected"));
        }
        let configuration = self.configure(pass, context, Some(host)).await?;
        let (meta, owner) = (&pass.object.metadata, Owner::controlling(Beskar7Machine::KIND, &pass.object.metadata));
        let secret = Secret { metadata: meta.child(secret_of(meta).name(), vec![owner], None), ..Secret::default() };
        let secret = secret.with(SECRET_KEY, serde_json::to_vec(&configuration).map_err(Error::from)?);
        let (key, kube) = (secret.metadata.key(), &self.kube);
        if let Err(error) = self.secrets.put(kube, &secret, None).await {
            let earlier = if error.is_conflict() {
                self.secrets.get_once(&key, &pass.waker).await?
            } else {
                return Err(error.into());
            };
            let is_ours = |it: &Secret| {
                it.metadata.owner(&Beskar7Machine::KIND).map_or(is_configuration(it), |owner| owner.uid == meta.uid)
            };
            if earlier.as_ref().is_some_and(|earlier| !is_ours(earlier)) {
                return Err(Wait::fault(
                    "SecretInTheWay",
                    format!("Secret {} is not this machine's; delete it", key.name()),
                ));
            }
            self.secrets.put(kube, &secret, earlier.as_ref()).await?;
        }
        // An old copy of a machine that has since been deleted must give no host an image.
        pass.assure_current().await?;
        self.change(
            host,
            json!({ "spec": { "bootIsoSource": pass.object.spec.image(), "userDataSecretRef": ObjectRef::to(&key) } }),
        )
        .await
    }

    pub(super) async fn configure(
        &self,
        pass: &mut MachinePass,
        context: &Context,
        host: Option<&PhysicalHost>,
    ) -> Result<Configuration, Wait> {
        let Beskar7Machine { metadata, spec, .. } = &*pass.object.clone();
        if let Some(problem) = first_error(|findings| spec.check_at("spec", findings)).as_deref().or(spec.obstacle()) {
            return Err(Wait::fault(
                "InvalidConfiguration",
                format!("{problem}. Correct this object, and its template"),
            ));
        }
        let bootstrap = context.bootstrap_data(&pass.waker).await?;
        let put_together = async {
            let document = match non_empty(&spec.config_url) {
                Some(url) => Some(
                    self.fleet
                        .document(url)
                        .await
                        .map_err(|why| Wait::fault("ConfigUnavailable", format!("The manager {why}")))?,
                ),
                None => None,
            };
            let (id, disk) = host.map_or(("b7://a/b".into(), Ok("/dev/sda".into())), |host| {
                (provider_id(&host.metadata), system_disk(host))
            });
            let inputs = Inputs::new(spec, &metadata.name, id, disk, bootstrap, document);
            inputs.and_then(|inputs| inputs.configuration()).map_err(|why| Wait::fault("InvalidConfiguration", why))
        };
        // Nothing tells us when the document has been mended.
        put_together.await.inspect_err(|wait| pass.retry_later(wait))
    }
}

fn secret_of(machine: &Meta) -> Key {
    machine.sibling(&format!("{}-install", machine.name))
}

fn is_configuration(secret: &Secret) -> bool {
    secret.bytes(SECRET_KEY).is_some_and(|bytes| serde_json::from_slice::<Configuration>(bytes).is_ok())
}
