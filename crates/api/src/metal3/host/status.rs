//! A BareMetalHost's status.

use jiff::Timestamp;

use super::{CustomDeploy, Hardware, HostImage, Opaque, RootDeviceHints, SecretRef};
use crate::{
    condition::{Conditions, conditioned},
    shape,
};

/// What corten has seen and done. It can all be worked out again from the annotation `corten/host`.
#[shape]
pub struct HostStatus {
    #[optional]
    pub conditions: Conditions,
    #[serde(default)]
    #[schemars(!default)]
    pub provisioning: Provisioning,
    /// What the BMC last said.
    #[serde(default)]
    #[schemars(!default)]
    pub powered_on: bool,
    /// `OK`, `error`, `detached`, or `discovered` while it has no BMC.
    #[serde(default)]
    #[schemars(!default)]
    pub operational_status: String,
    /// What is wrong. No machine takes a host that has one.
    #[serde(default)]
    #[schemars(!default)]
    pub error_message: String,
    /// Which step it is wrong in.
    pub error_type: Option<Box<str>>,
    /// Failed attempts at the present step.
    #[schemars(extend("default" = 0))]
    #[serde(default)]
    #[schemars(!default)]
    pub error_count: i64,
    /// Failed attempts at writing the present image.
    #[schemars(extend("default" = 0))]
    #[serde(default)]
    #[schemars(!default)]
    pub provisioning_fail_count: i64,
    #[optional]
    pub hardware: Hardware,
    /// The last credentials that the BMC took.
    pub good_credentials: Option<Box<CredentialsStatus>>,
    /// The last that were tried.
    pub tried_credentials: Option<Box<CredentialsStatus>>,
    /// The last image that was to be written.
    pub last_attempted_image: Option<Box<HostImage>>,
    pub operation_history: Option<Box<History>>,
    /// When the state last changed.
    pub last_updated: Option<Timestamp>,
    /// Written by other engines only.
    pub hardware_profile: Option<Box<str>>,
}

conditioned!(HostStatus);

/// Where the host is in its life.
#[shape]
pub struct Provisioning {
    /// Such as `inspecting`, `available` or `provisioned`.
    #[serde(default)]
    #[schemars(!default)]
    pub state: String,
    /// The installation, as it is also marked on the disk.
    #[serde(rename = "ID")]
    #[serde(default)]
    #[schemars(!default)]
    pub id: String,
    pub image: Option<Box<HostImage>>,
    /// The mode in which the image was written.
    pub boot_mode: Option<Box<str>>,
    pub root_device_hints: Option<Box<RootDeviceHints>>,
    /// Written by other engines only.
    pub custom_deploy: Option<CustomDeploy>,
    /// Written by other engines only.
    pub raid: Option<Box<Opaque>>,
    /// Written by other engines only.
    pub firmware: Option<Box<Opaque>>,
}

#[shape]
pub struct CredentialsStatus {
    #[optional]
    pub credentials: SecretRef,
    /// Written by other engines only.
    pub credentials_version: Option<Box<str>>,
}

/// When each step last began and ended.
#[shape]
pub struct History {
    #[optional]
    pub register: Span,
    #[optional]
    pub inspect: Span,
    #[optional]
    pub provision: Span,
    #[optional]
    pub deprovision: Span,
}

#[shape]
pub struct Span {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}
