//! Everything that a tenant consists of, as manifests. Pure.

pub mod addons;
pub mod join;
mod konnectivity;
pub mod workload;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{
    Key, Kind, Meta, Owner, Resource,
    loose::Manifest,
    non_empty,
    steward::{TenantControlPlane, TenantNetwork},
    to_yaml as yaml,
};
use corten_pki::Identity;
use serde_json::{Value, json};

pub const PROJECT: (&str, &str) = ("steward.butlerlabs.dev/project", "steward");
pub const NAME: &str = "steward.butlerlabs.dev/name";
const COMPONENT: &str = "steward.butlerlabs.dev/component";
pub const USER: u32 = 65532;

/// One of a tenant's Secrets or ConfigMaps.
pub fn part(tenant: &Meta, role: &str) -> Key {
    tenant.sibling(&format!("{}-{role}", tenant.name))
}

/// What is known of a tenant before it has an address.
#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub object: &'a TenantControlPlane,
    pub network: &'a TenantNetwork,
    /// Takes the place of the usual registry.
    pub mirror: &'a str,
}

impl Tenant<'_> {
    pub fn name(&self) -> &str {
        &self.object.metadata.name
    }

    pub fn part(&self, role: &str) -> String {
        part(&self.object.metadata, role).name().into()
    }

    pub fn selector(&self) -> Value {
        json!({ NAME: self.name() })
    }

    /// Metadata for an object that belongs to it.
    pub fn child(&self, name: &str, role: &str) -> Meta {
        let meta = &self.object.metadata;
        let labels = [PROJECT, (NAME, self.name()), (COMPONENT, role)].into_iter().collect();
        Meta { labels, ..meta.child(name, vec![Owner::controlling(TenantControlPlane::KIND, meta)], None) }
    }

    fn manifest(
        &self,
        kind: Kind,
        name: &str,
        extra: &corten_api::steward::AdditionalMetadata,
        mut object: Value,
    ) -> Manifest {
        let mut meta = self.child(name, &kind.name.to_lowercase());
        meta.labels = extra
            .labels
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .chain(meta.labels.iter())
            .collect();
        meta.annotations = extra.annotations.clone().into_iter().collect();
        object["metadata"] = json!(meta);
        Manifest::new(kind, &meta.namespace, name, object)
    }

    pub fn endpoint(&self, address: IpAddr) -> String {
        SocketAddr::new(address, self.network.port).to_string()
    }

    /// Its name inside the management cluster.
    pub fn service_host(&self) -> String {
        format!("{}.{}.svc", self.name(), self.object.metadata.namespace)
    }

    pub fn registry(&self) -> &str {
        let own = non_empty(&self.object.spec.control_plane.deployment.registry_settings.registry);
        own.filter(|own| *own != crate::USUAL_REGISTRY).unwrap_or(self.mirror).trim_end_matches('/')
    }

    pub fn certificate_hosts(&self, address: IpAddr) -> Vec<String> {
        let first_service = self.network.services.hosts().find(|ip| *ip != self.network.services.network());
        let addresses = [address, [127, 0, 0, 1].into()].into_iter().chain(first_service).map(|ip| ip.to_string());
        let services = [self.service_host(), "kubernetes.default.svc".into()].into_iter();
        let in_domains = services
            .flat_map(|name| [format!("{name}.cluster.local"), format!("{name}.{}", self.network.domain), name]);
        let short = ["localhost", self.name(), "kubernetes", "kubernetes.default"].map(str::to_owned);
        let all = addresses.chain(in_domains).chain(short).chain(self.object.spec.network_profile.cert_sans.clone());
        Vec::from_iter(std::collections::BTreeSet::from_iter(all))
    }

    pub fn kubeconfig(&self, endpoint: &str, authority: &str, user: &str, identity: &Identity) -> String {
        let (name, encode) = (self.name(), |text: &str| BASE64_STANDARD.encode(text));
        let context = format!("{user}@{name}");
        yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": { "server": format!("https://{endpoint}"), "certificate-authority-data": encode(authority) } }],
            "users": [{ "name": user, "user": { "client-certificate-data": encode(&identity.certificate), "client-key-data": encode(&identity.key) } }],
            "contexts": [{ "name": context, "context": { "cluster": name, "user": user } }],
            "current-context": context,
        }))
    }
}

/// Ours in order of name, then the user's, which replace ours of the same name and may repeat.
fn flags<'a>(ours: impl IntoIterator<Item = (&'a str, String)>, theirs: &[String]) -> Vec<String> {
    let name = |flag: &str| flag.trim_start_matches('-').split('=').next().unwrap_or_default().to_owned();
    let kept = BTreeMap::from_iter(ours).into_iter().filter(|(ours, _)| theirs.iter().all(|flag| name(flag) != *ours));
    kept.map(|(name, value)| format!("--{name}={value}")).chain(theirs.iter().cloned()).collect()
}

/// A container's security context under the restricted Pod Security profile.
pub fn unprivileged() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": USER,
        "allowPrivilegeEscalation": false,
        // Kubernetes' API server image gives its program this capability, and does not start without it.
        "capabilities": { "drop": ["ALL"], "add": ["NET_BIND_SERVICE"] },
        "seccompProfile": { "type": "RuntimeDefault" },
    })
}

/// An affinity that prefers separate nodes for the pods with these labels.
pub fn apart(labels: &Value) -> Value {
    let term = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": labels } });
    json!({ "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [{ "weight": 100, "podAffinityTerm": term }] } })
}

fn probe(scheme: &str, port: u16, path: &str, period: u32, failures: u32) -> Value {
    json!({ "httpGet": { "scheme": scheme, "port": port, "path": path }, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures })
}

fn mount(name: &str, path: &str) -> Value {
    json!({ "name": name, "mountPath": path, "readOnly": true })
}
