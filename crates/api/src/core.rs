//! Views of Kubernetes' own kinds.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::{Key, Kind, Meta, NoStatus, Object, Resource, Spec, admission::Findings, shape};

pub const EVENT: Kind = Kind::new("", "v1", "Event", "events");
pub const NAMESPACE: Kind = Kind::new("", "v1", "Namespace", "namespaces").cluster_scoped();
pub const CRD: Kind =
    Kind::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions").cluster_scoped();

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    pub metadata: Meta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<String>,
    pub data: BTreeMap<String, ByteString>,
}

impl Secret {
    pub fn bytes(&self, key: &str) -> Option<&[u8]> {
        self.data.get(key).map(|value| value.0.as_slice())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.bytes(key)?).ok()
    }

    pub fn with(mut self, key: &str, value: impl Into<Vec<u8>>) -> Self {
        self.data.insert(key.into(), ByteString(value.into()));
        self
    }
}

impl Resource for Secret {
    const KIND: Kind = Kind::new("", "v1", "Secret", "secrets");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

pub type Node = Object<NodeSpec>;

#[shape(view)]
pub struct NodeSpec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
}

#[shape(view)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
    pub time_added: Option<String>,
}

impl Spec for NodeSpec {
    const KIND: Kind = Kind::new("", "v1", "Node", "nodes").cluster_scoped();
    type Status = NodeStatus;
}

#[shape(view)]
pub struct NodeStatus {
    pub node_info: NodeFacts,
}

#[shape(view)]
pub struct NodeFacts {
    #[serde(rename = "systemUUID")]
    pub system_uuid: String,
}

pub type Lease = Object<LeaseSpec>;

#[shape(view)]
pub struct LeaseSpec {
    pub holder_identity: String,
    pub lease_duration_seconds: u64,
    pub renew_time: String,
}

impl Spec for LeaseSpec {
    const KIND: Kind = Kind::new("coordination.k8s.io", "v1", "Lease", "leases");
    type Status = NoStatus;
}

/// An object in the same namespace.
#[shape]
pub struct LocalRef {
    /// The object's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// Another object. Only the name counts, unless the field says otherwise.
#[shape]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct ObjectRef {
    /// The object's name.
    #[optional]
    pub name: String,
    /// The object's namespace, which must be this one's.
    #[optional]
    pub namespace: String,
    /// Its group and version.
    #[optional]
    pub api_version: String,
    /// Its kind.
    #[optional]
    pub kind: String,
    /// Not used.
    pub uid: Option<Box<str>>,
    /// Not used.
    pub resource_version: Option<Box<str>>,
    /// Not used.
    pub field_path: Option<Box<str>>,
}

impl ObjectRef {
    pub fn to(key: &Key) -> Self {
        Self { name: key.name().into(), namespace: key.namespace().into(), ..Self::default() }
    }

    pub fn typed(kind: Kind, key: &Key) -> Self {
        Self { api_version: kind.api_version(), kind: kind.name.into(), ..Self::to(key) }
    }

    pub(crate) fn check_local(&self, path: &str, from: &Meta, findings: &mut Findings) {
        if self.name.is_empty() {
            findings.refuse(format!("{path}.name"), "is required");
        }
        findings.local(path, &self.namespace, from);
    }
}

#[shape]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SecretRef {
    /// The Secret's name.
    #[optional]
    pub name: String,
    /// The Secret's namespace, which must be this object's.
    #[optional]
    pub namespace: String,
}

impl SecretRef {
    pub fn to(key: &Key) -> Self {
        Self { name: key.name().into(), namespace: key.namespace().into() }
    }
}

/// Something through which the API server calls webhooks.
pub trait WebhookCaller: Resource {
    /// Each webhook's client configuration, and its JSON pointer.
    fn clients(&self) -> Vec<(String, &ClientConfig)>;
}

pub type Crd = Object<CrdSpec>;

#[shape(view)]
pub struct CrdSpec {
    conversion: Conversion,
}

#[shape(view)]
struct Conversion {
    webhook: Option<Webhook>,
}

impl Spec for CrdSpec {
    const KIND: Kind = CRD;
    type Status = NoStatus;
}

impl WebhookCaller for Crd {
    fn clients(&self) -> Vec<(String, &ClientConfig)> {
        self.spec
            .conversion
            .webhook
            .iter()
            .map(|webhook| ("/spec/conversion/webhook/clientConfig".into(), &webhook.client_config))
            .collect()
    }
}

impl<const MUTATING: bool> WebhookCaller for WebhookConfiguration<MUTATING> {
    fn clients(&self) -> Vec<(String, &ClientConfig)> {
        self.webhooks
            .iter()
            .enumerate()
            .map(|(index, webhook)| (format!("/webhooks/{index}/clientConfig"), &webhook.client_config))
            .collect()
    }
}

pub type ValidatingWebhooks = WebhookConfiguration<false>;
pub type MutatingWebhooks = WebhookConfiguration<true>;

#[shape(view)]
pub struct WebhookConfiguration<const MUTATING: bool> {
    pub metadata: Meta,
    pub webhooks: Vec<Webhook>,
}

impl<const MUTATING: bool> Resource for WebhookConfiguration<MUTATING> {
    const KIND: Kind = {
        let (name, plural) = if MUTATING {
            ("MutatingWebhookConfiguration", "mutatingwebhookconfigurations")
        } else {
            ("ValidatingWebhookConfiguration", "validatingwebhookconfigurations")
        };
        Kind::new("admissionregistration.k8s.io", "v1", name, plural).cluster_scoped()
    };

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[shape(view)]
pub struct Webhook {
    pub client_config: ClientConfig,
}

#[shape(view)]
pub struct ClientConfig {
    pub url: Option<String>,
    pub service: Option<ServiceRef>,
    pub ca_bundle: ByteString,
}

#[shape(view)]
pub struct ServiceRef {
    pub namespace: String,
    pub name: String,
}
