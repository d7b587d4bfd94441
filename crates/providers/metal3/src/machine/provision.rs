//! Gives a claimed host its data and its image, once, and follows it until it is provisioned.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::{
    capi,
    core::{ObjectRef, SecretRef},
    metal3::{Host, Metal3Cluster, Metal3Data, render::Inputs},
    non_empty,
};
use corten_contract::machine::Context;
use corten_controller::Wait;
use serde_json::json;

use super::{MachinePass, Machines};
use crate::data::HeldIndex;

const DATA_READY: &str = "Metal3DataReady";

impl Machines {
    /// Succeeds while the host is provisioned.
    pub(super) async fn install(
        &self,
        pass: &mut MachinePass,
        index: &mut HeldIndex,
        context: &Context,
        cluster: &Metal3Cluster,
        host: Arc<Host>,
    ) -> Result<Arc<Host>, Wait> {
        let (spec, name) = (pass.object.spec.clone(), host.metadata.name.clone());
        let mut edit = self
            .upkeep(pass, &host)
            .label(capi::CLUSTER_NAME, Some(&context.cluster.metadata.name))
            .annotation(capi::BLOCK_MOVE, Some(""));

        let data = if host.has_image() {
            self.data.of(&pass.object.metadata, &pass.waker)
        } else if non_empty(&spec.provider_id).is_some() {
            // Its bootstrap data is spent, so writing the image again would not bring the Node back.
            return Err(Wait::fault(
                "HostDeprovisioned",
                format!("Someone has removed the image of host {name}; delete the Machine to replace it"),
            ));
        } else {
            if host.metadata.label(capi::CLUSTER_NAME).is_none() {
                pass.assure_current().await?;
            }
            let data = self.prepare_data(pass, index, context, cluster, &host).await;
            if let Err(wait) = &data {
                pass.condition(DATA_READY, Err(wait));
            }
            let data = data?;
            let own = |secret: &Option<SecretRef>| {
                secret
                    .as_ref()
                    .filter(|it| !it.name.is_empty())
                    .map(|it| SecretRef::to(&host.metadata.sibling(&it.name)))
            };
            let rendered = data.as_ref().map(|data| &data.spec);
            let image = spec.image().map(|image| json!({ "url": image.url, "checksum": image.checksum, "checksumType": image.checksum_type, "format": image.disk_format }));
            self.label_credentials(&host, Some(&context.cluster.metadata.key())).await?;
            edit = edit
                .spec(true, "image", image)
                .spec(true, "customDeploy", spec.custom_deploy())
                .spec(true, "userData", SecretRef::to(&context.bootstrap_secret()?))
                .spec(true, "metaData", own(&spec.meta_data).or(rendered.and_then(|it| own(&it.meta_data))))
                .spec(true, "networkData", own(&spec.network_data).or(rendered.and_then(|it| own(&it.network_data))));
            data
        };
        let host = self.hosts.apply(edit.spec(!host.spec.online, "online", true)).await?;

        let status = &mut pass.status;
        (status.user_data, status.meta_data, status.network_data) =
            (host.spec.user_data.clone(), host.spec.meta_data.clone(), host.spec.network_data.clone());
        status.rendered_data = data.as_ref().map(|data| ObjectRef::to(&data.metadata.key()));
        pass.set_condition(
            DATA_READY,
            true,
            if data.is_some() { "Metal3DataSecretsReady" } else { "SecretsSetExternally" },
            "",
        );
        // A move or a restore drops the Data's status, and must not get anything rendered again.
        if let Some(data) = self.data.of(&pass.object.metadata, &pass.waker) {
            self.data.report(&data, Ok(())).await?;
        }
        if let Some(data) = self.data.of(&pass.object.metadata, &pass.waker) {
            self.data.keep(&pass.object.metadata, &data, &pass.waker).await?;
        }
        progress(&host, non_empty(&spec.provider_id).is_some()).map(|()| host)
    }

    async fn prepare_data(
        &self,
        pass: &mut MachinePass,
        index: &mut HeldIndex,
        context: &Context,
        cluster: &Metal3Cluster,
        host: &Host,
    ) -> Result<Option<Arc<Metal3Data>>, Wait> {
        let Some(template) = self.data_template(pass)? else { return Ok(None) };
        pass.await_restore(&*template)?;
        self.hosts.await_unaccounted(&pass.object.metadata, &pass.waker)?;
        pass.hold().await?;
        let data = self.data.ensure(&pass.object, &template, index, &pass.waker).await?;
        pass.status.rendered_data = Some(ObjectRef::to(&data.metadata.key()));
        let inputs = Inputs {
            template: &template.spec,
            index: data.spec.index,
            machine: &context.machine.metadata,
            metal3_machine: &pass.object.metadata,
            host,
            control_plane_host: cluster
                .spec
                .control_plane_endpoint_from_pool
                .as_ref()
                .map(|_| cluster.spec.control_plane_endpoint.host.as_str()),
            addresses: &BTreeMap::new(),
        };
        let rendered = self.data.render(&data, inputs, &pass.waker).await;
        if let Err(wait) = &rendered {
            self.data.report(&data, Err(wait)).await?;
        }
        rendered.map(|()| Some(data))
    }
}

fn progress(host: &Host, has_run: bool) -> Result<(), Wait> {
    let (name, error) = (&host.metadata.name, host.status.error_message.trim_end_matches('.'));
    match host.state() {
        // A BMC that is away says nothing about the system that is running.
        "provisioned" => Ok(()),
        _ if has_run && host.awaits_status() => {
            Err(Wait::queued("HostProvisioning", format!("Waiting for host {name} to get its status back")))
        }
        _ if !error.is_empty() => Err(Wait::fault(
            "HostError",
            format!("Host {name} reports: {error}. Mend that, or delete the Machine to try another host"),
        )),
        _ => Err(Wait::on(
            "HostProvisioning",
            format!("Host {name} is being provisioned; its own conditions show how far it is"),
        )),
    }
}
