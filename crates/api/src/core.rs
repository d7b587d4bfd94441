//! Views of Kubernetes' own kinds.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};

use crate::{Kind, Meta, NoStatus, Object, Resource, Spec, shape};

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
}

impl Spec for NodeSpec {
    const KIND: Kind = Kind::new("", "v1", "Node", "nodes").cluster_scoped();
    type Status = NoStatus;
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
