//! What the life cycle asks of a BareMetalHost: its BMC, its image and its config drive.

use corten_agent_protocol::{Drive, Image};
use corten_api::{
    core::SecretRef,
    metal3::{Hardware, Host, HostSpec},
};
use corten_controller::{Secrets, Wait, Waker};
use corten_provision::{Access, Annotations, Contents, HostKind};
use corten_redfish::Mode;
use serde_json::{Map, Value, json};

use crate::{HostPass, inventory::Inventories};

pub struct BareMetal {
    pub(crate) secrets: Secrets,
    pub(crate) inventories: Inventories,
}

impl HostKind for BareMetal {
    type Spec = HostSpec;

    const SECRET_FINALIZER: &'static str = "baremetalhost.metal3.io/secret";

    const ANNOTATIONS: Annotations = crate::wanted::ANNOTATIONS;

    fn has_nic(host: &Host, mac: &str) -> bool {
        host.spec.boot_mac().as_deref() == Some(mac)
            || host.status.hardware.nics.iter().any(|nic| nic.mac.eq_ignore_ascii_case(mac))
    }

    fn access(Host { metadata, spec, .. }: &Host) -> Result<Access, Wait> {
        if spec.bmc.address.is_empty() || spec.bmc.credentials_name.is_empty() {
            return Err(Wait::on(
                "NoBMC",
                "The host is not managed until spec.bmc has an address and a credentialsName",
            ));
        }
        let (address, method) = spec
            .bmc
            .endpoint()
            .map_err(|bad| Wait::fault("BMCAddressInvalid", format!("spec.bmc.address {}", bad.why())))?;
        Ok(Access {
            address,
            credentials: metadata.sibling(&spec.bmc.credentials_name),
            authority: None,
            skips_verification: spec.bmc.disable_certificate_verification,
            method,
            mode: if spec.boot_mode.as_deref() == Some("legacy") { Mode::Legacy } else { Mode::Uefi },
            macs: spec.boot_mac().into_iter().collect(),
        })
    }

    async fn contents(&self, host: &Host, waker: &Waker) -> Result<Contents, Wait> {
        let Host { metadata: meta, spec, .. } = host;
        let invalid =
            |why: &str| Wait::fault("InvalidImage", format!("{why}. Correct the host, or the template of its machine"));
        let image = spec.image().filter(|_| spec.custom_deploy.is_none());
        let image =
            image.ok_or_else(|| invalid("spec.customDeploy is not supported, and an image is needed in its place"))?;
        if !image.is_fetchable() {
            return Err(invalid("spec.image.url must be an http or https URL"));
        }
        let checksum = image.checksum().map_err(|why| invalid(&format!("spec.image.checksum {why}")))?;

        let name = &meta.name;
        let mut meta_data = json!({
            "uuid": meta.uid, "name": name, "local-hostname": name, "local_hostname": name,
            "metal3-name": name, "metal3-namespace": meta.namespace,
        });
        for (key, value) in
            self.map(host, named(host, &spec.meta_data)?, "metaData", waker).await?.into_iter().flatten()
        {
            meta_data[key] = value;
        }
        let network = named(host, &spec.network_data)?.or(spec.preprovisioning_network_data_name.as_deref());
        let files = [
            ("meta_data.json", Some(meta_data.to_string().into_bytes())),
            (
                "network_data.json",
                self.map(host, network, "networkData", waker).await?.map(|it| json!(it).to_string().into()),
            ),
            ("user_data", self.bytes(host, named(host, &spec.user_data)?, "userData", waker).await?),
        ];
        let mut drive = Drive { label: "config-2".into(), ..Drive::default() };
        for (file, content) in files {
            for (version, content) in
                ["latest", "2012-08-10"].into_iter().filter_map(|it| Some((it, content.as_ref()?)))
            {
                drive.files = drive.files.with(&format!("openstack/{version}/{file}"), content);
            }
        }
        Ok(Contents::Written { image: Image { url: image.url.clone(), checksum: Some(checksum) }, drive })
    }

    async fn network(&self, host: &Host, waker: &Waker) -> Result<Option<Value>, Wait> {
        let name = host.spec.preprovisioning_network_data_name.as_deref();
        match self.map(host, name, "networkData", waker).await? {
            Some(data) if !data.get("links").is_some_and(Value::is_array) => Err(Wait::fault(
                "InvalidSecret",
                format!(
                    "Secret {} has no `links`; the agent needs OpenStack's form of network data",
                    name.unwrap_or_default()
                ),
            )),
            data => Ok(data.map(Value::Object)),
        }
    }

    async fn keep(&self, pass: &mut HostPass, hardware: Hardware) -> Result<(), Wait> {
        self.inventories.keep(pass, hardware).await
    }
}

fn named<'a>(host: &Host, secret: &'a Option<SecretRef>) -> Result<Option<&'a str>, Wait> {
    match secret {
        Some(SecretRef { name, namespace }) if !["", &host.metadata.namespace].contains(&namespace.as_str()) => {
            Err(Wait::fault(
                "InvalidSecret",
                format!("Secret {namespace}/{name} is not in the host's namespace; copy it there"),
            ))
        }
        _ => Ok(secret.as_ref().map(|secret| secret.name.as_str())),
    }
}

impl BareMetal {
    /// `None` if no Secret is named, or it is empty.
    async fn bytes(&self, host: &Host, name: Option<&str>, key: &str, waker: &Waker) -> Result<Option<Vec<u8>>, Wait> {
        let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(None) };
        let secret = self.secrets.get_once(&host.metadata.sibling(name), waker).await?;
        let bytes =
            secret.as_ref().and_then(|secret| secret.bytes(key).or(secret.bytes("value"))).ok_or_else(|| {
                Wait::fault(
                    "InvalidSecret",
                    format!("Secret {name} is missing, or has neither the key {key} nor value; create it"),
                )
            })?;
        Ok((!bytes.is_empty()).then(|| bytes.into()))
    }

    async fn map(
        &self,
        host: &Host,
        name: Option<&str>,
        key: &str,
        waker: &Waker,
    ) -> Result<Option<Map<String, Value>>, Wait> {
        let Some(bytes) = self.bytes(host, name, key, waker).await? else { return Ok(None) };
        // The parser's own message would quote the Secret.
        serde_saphyr::from_slice(&bytes).map_err(|error| {
            let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
            let name = name.unwrap_or_default();
            Wait::fault(
                "InvalidSecret",
                format!("The {key} in Secret {name} is not one map in YAML or JSON, as UTF-8{place}; correct it"),
            )
        })
    }
}
