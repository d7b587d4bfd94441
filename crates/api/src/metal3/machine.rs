//! Metal3Machine and its template.

use jiff::Timestamp;

use super::{Deprecated, kind, mirrored};
use crate::{
    Kind, Meta, Object, Spec,
    admission::{Findings, Rules},
    capi::{Initialization, MachineAddress, MachineTemplateStatus, Template},
    condition::Conditions,
    core::{ObjectRef, SecretRef},
    non_empty,
    selector::HostSelector,
    shape,
};

/// On a Metal3Machine: its host, as `namespace/name`.
pub const HOST: &str = "metal3.io/BareMetalHost";
/// On a Node: its host's UID, which the kubelet is given from the metadata.
pub const NODE_UUID: &str = "metal3.io/uuid";

pub type Metal3Machine = Object<Metal3MachineSpec>;

impl Spec for Metal3MachineSpec {
    const KIND: Kind = kind("Metal3Machine", "metal3machines");
    type Status = Metal3MachineStatus;
}

/// Which host to take, and what to put on it. Once the host has its image, only the cleaning mode still has an effect.
#[shape]
pub struct Metal3MachineSpec {
    pub image: Option<Image>,
    pub custom_deploy: Option<CustomDeploy>,
    #[optional]
    pub host_selector: HostSelector,
    /// The Metal3DataTemplate from which the host's metadata and network data are rendered.
    pub data_template: Option<ObjectRef>,
    /// A Secret with user data. The Machine's bootstrap data always takes its place.
    pub user_data: Option<SecretRef>,
    /// A Secret with metadata, used instead of the rendered one.
    pub meta_data: Option<SecretRef>,
    /// A Secret with network data, used instead of the rendered one.
    pub network_data: Option<SecretRef>,
    /// Whether the host's disks are cleaned between uses. When it is left out, the host's own setting stays.
    pub automated_cleaning_mode: Option<CleaningMode>,
    /// The failure domain whose hosts are preferred. corten copies it from the Machine.
    pub failure_domain: Option<String>,
    /// `metal3://<namespace>/<host>/<machine>`, written by corten when the Node has registered.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// The disk image to write to the host.
#[shape]
pub struct Image {
    /// Where the image is.
    pub url: String,
    /// Its digest in hex, or the URL of a file with the digest. Not for `live-iso` or an `oci://` image.
    pub checksum: Option<String>,
    /// The digest's algorithm. When it is left out, the digest's length decides.
    pub checksum_type: Option<ChecksumType>,
    /// The image's format. `live-iso` is booted as it is, and nothing is written.
    pub disk_format: Option<DiskFormat>,
}

#[shape]
#[serde(rename_all = "lowercase")]
pub enum ChecksumType {
    Md5,
    Sha256,
    Sha512,
}

#[shape]
#[serde(rename_all = "kebab-case")]
pub enum DiskFormat {
    Raw,
    Qcow2,
    Vdi,
    Vmdk,
    LiveIso,
}

#[shape]
#[serde(rename_all = "lowercase")]
pub enum CleaningMode {
    Metadata,
    Disabled,
}

/// Has the host's own agent install it, instead of or as well as an image.
#[shape]
pub struct CustomDeploy {
    /// The name of the agent's step.
    pub method: String,
}

/// What corten has seen and done.
#[shape]
pub struct Metal3MachineStatus {
    #[optional]
    pub initialization: Initialization,
    /// The host's names and addresses.
    pub addresses: Vec<MachineAddress>,
    /// The host's failure domain.
    pub failure_domain: Option<String>,
    /// The machine's Metal3Data.
    pub rendered_data: Option<ObjectRef>,
    /// The Secret that the host gets as user data.
    pub user_data: Option<SecretRef>,
    /// The Secret that the host gets as metadata.
    pub meta_data: Option<SecretRef>,
    /// The Secret that the host gets as network data.
    pub network_data: Option<SecretRef>,
    /// Written by other providers only.
    pub phase: Option<String>,
    /// Written by other providers only.
    pub last_updated: Option<Timestamp>,
    #[optional]
    pub conditions: Conditions,
    #[optional]
    pub deprecated: Deprecated,
}

mirrored!(Metal3MachineStatus);

impl Metal3MachineSpec {
    /// Some clients write an image with an empty URL for none.
    pub fn image(&self) -> Option<&Image> {
        self.image.as_ref().filter(|image| !image.url.is_empty())
    }

    pub fn custom_deploy(&self) -> Option<&CustomDeploy> {
        self.custom_deploy.as_ref().filter(|deploy| !deploy.method.is_empty())
    }

    pub fn data_template(&self) -> Option<&str> {
        self.data_template.as_ref().map(|template| template.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn check_at(&self, path: &str, meta: &Meta, findings: &mut Findings) {
        match (self.image(), self.custom_deploy()) {
            (None, None) => findings.refuse(format!("{path}.image"), "is required unless customDeploy is given"),
            (Some(image), _) => image.check(&format!("{path}.image"), findings),
            (None, Some(_)) => {}
        }
        self.host_selector.check(&format!("{path}.hostSelector"), findings);
        let secrets =
            [("userData", &self.user_data), ("metaData", &self.meta_data), ("networkData", &self.network_data)];
        let secrets = secrets.map(|(field, secret)| (field, secret.as_ref().map(|secret| &secret.namespace)));
        for (field, namespace) in
            secrets.into_iter().chain([("dataTemplate", self.data_template.as_ref().map(|it| &it.namespace))])
        {
            findings.local(format!("{path}.{field}"), namespace.map_or("", String::as_str), meta);
        }
        if self.user_data.is_some() {
            findings.warn(format!("{path}.userData"), "is not used: the host gets the Machine's bootstrap data");
        }
    }
}

impl Image {
    fn check(&self, path: &str, findings: &mut Findings) {
        let checksum = non_empty(&self.checksum);
        if url::Url::parse(&self.url).is_err() {
            findings.refuse(format!("{path}.url"), "is not a URL such as https://images.example/node.qcow2");
        } else if self.url.starts_with("oci://") {
            if checksum.is_some() || self.checksum_type.is_some() {
                findings.refuse(
                    format!("{path}.checksum"),
                    "must be left out for an oci:// image, and so must checksumType",
                );
            }
        } else if checksum.is_none() && self.disk_format != Some(DiskFormat::LiveIso) {
            findings
                .refuse(format!("{path}.checksum"), "is required: give the digest, or the URL of a file that has it");
        }
    }
}

impl Rules for Metal3MachineSpec {
    fn check(machine: &Metal3Machine, findings: &mut Findings) {
        machine.spec.check_at("spec", &machine.metadata, findings);
    }
}

pub type Metal3MachineTemplate = Object<Metal3MachineTemplateSpec>;

/// The Metal3Machines to make.
#[shape]
pub struct Metal3MachineTemplateSpec {
    pub template: Template<Metal3MachineSpec>,
    /// Keeps the host of a deleted machine for the next machine of the same control plane or deployment.
    #[schemars(extend("default" = false))]
    pub node_reuse: Option<bool>,
}

impl Spec for Metal3MachineTemplateSpec {
    const KIND: Kind = kind("Metal3MachineTemplate", "metal3machinetemplates");
    type Status = MachineTemplateStatus;
}

impl Rules for Metal3MachineTemplateSpec {
    fn check(template: &Metal3MachineTemplate, findings: &mut Findings) {
        template.spec.template.spec.check_at("spec.template.spec", &template.metadata, findings);
    }
}
