//! Konnectivity: a server beside the API server, and agents in the tenant that dial out to it.

use std::net::IpAddr;

use corten_api::{
    Resource,
    loose::{ConfigMap, DAEMON_SET, Deployment, Manifest},
    non_empty,
    steward::{AdditionalMetadata, KonnectivityServer, Version},
};
use serde_json::{Value, json};

use super::{
    Tenant, flags,
    join::{cluster_binding, in_system, service_account, user},
    mount, probe, unprivileged, yaml,
};

const IDENTITY: &str = "system:konnectivity-server";
const AGENT: &str = "konnectivity-agent";
const EGRESS: &str = "konnectivity-egress-selector-configuration";
const SOCKET: &str = "/run/konnectivity/konnectivity-server.socket";

pub fn server(tenant: Tenant) -> Option<KonnectivityServer> {
    let settings = tenant.object.spec.addons.konnectivity.as_ref()?;
    Some(settings.server.clone().unwrap_or(KonnectivityServer { port: 8132, ..Default::default() }))
}

/// An image that was left at its default follows the tenant's registry.
fn image(tenant: Tenant, name: &str, image: &Option<String>, tag: &Option<String>, version: &Version) -> String {
    let usual = |registry| format!("{registry}/kas-network-proxy/{name}");
    let image = non_empty(image)
        .filter(|image| *image != usual(crate::USUAL_REGISTRY))
        .map_or_else(|| usual(tenant.registry()), Into::into);
    format!("{image}:{}", non_empty(tag).map_or_else(|| format!("v0.{}.0", version.minor), Into::into))
}

pub fn egress_configuration(tenant: Tenant) -> Option<Manifest> {
    server(tenant)?;
    let connection = json!({ "proxyProtocol": "GRPC", "transport": { "uds": { "udsName": SOCKET } } });
    let selections = json!([{ "name": "cluster", "connection": connection }]);
    let text = yaml(
        &json!({ "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration", "egressSelections": selections }),
    );
    let object = json!({ "data": { "egress-selector-configuration.yaml": text } });
    Some(tenant.manifest(ConfigMap::KIND, &tenant.part(EGRESS), &AdditionalMetadata::default(), object))
}

pub fn volumes(tenant: Tenant) -> Vec<Value> {
    let volumes = [
        json!({ "name": "konnectivity-uds", "emptyDir": { "medium": "Memory" } }),
        json!({ "name": "konnectivity-egress", "configMap": { "name": tenant.part(EGRESS) } }),
        json!({ "name": "konnectivity-kubeconfig", "secret": { "secretName": tenant.part("konnectivity-kubeconfig") } }),
        json!({ "name": "konnectivity-serving", "secret": { "secretName": tenant.part("api-server-certificate") } }),
    ];
    server(tenant).map(|_| volumes.into()).unwrap_or_default()
}

fn socket_mount() -> Value {
    json!({ "name": "konnectivity-uds", "mountPath": "/run/konnectivity" })
}

/// The API server's flag and mounts.
pub fn for_api_server(tenant: Tenant) -> (Option<(&'static str, String)>, Vec<Value>) {
    let folder = "/etc/kubernetes/konnectivity";
    let flag = ("egress-selector-config-file", format!("{folder}/egress-selector-configuration.yaml"));
    server(tenant).map(|_| (Some(flag), vec![socket_mount(), mount("konnectivity-egress", folder)])).unwrap_or_default()
}

pub fn container(tenant: Tenant, version: &Version, replicas: i32) -> Option<Value> {
    let server = server(tenant)?;
    let ours = [
        ("uds-name", SOCKET),
        ("delete-existing-uds-file", "true"),
        ("mode", "grpc"),
        ("server-port", "0"),
        ("agent-port", &server.port.to_string()),
        ("admin-port", "8133"),
        ("health-port", "8134"),
        ("agent-namespace", "kube-system"),
        ("agent-service-account", AGENT),
        ("authentication-audience", IDENTITY),
        ("kubeconfig", "/etc/kubernetes/konnectivity/konnectivity-server.conf"),
        ("server-count", &replicas.max(1).to_string()),
        ("cluster-cert", "/etc/kubernetes/pki/apiserver.crt"),
        ("cluster-key", "/etc/kubernetes/pki/apiserver.key"),
    ]
    .map(|(flag, value)| (flag, value.to_owned()));
    Some(json!({
        "name": "konnectivity-server",
        "image": image(tenant, "proxy-server", &server.image, &server.version, version),
        "command": ["/proxy-server"],
        "args": flags(ours, &server.extra_args),
        "resources": server.resources,
        "securityContext": unprivileged(),
        "livenessProbe": probe("HTTP", 8134, "/healthz", 10, 6),
        "volumeMounts": [socket_mount(), mount("konnectivity-kubeconfig", "/etc/kubernetes/konnectivity"), mount("konnectivity-serving", "/etc/kubernetes/pki")],
    }))
}

/// The tenant's side, each object with whether it is wanted.
pub fn agents(tenant: Tenant, version: &Version, address: IpAddr) -> Vec<(bool, Manifest)> {
    let (server, labels) = (server(tenant), json!({ "k8s-app": AGENT }));
    let agent =
        tenant.object.spec.addons.konnectivity.as_ref().and_then(|settings| settings.agent.clone()).unwrap_or_default();
    let ours = [
        ("proxy-server-host", address.to_string()),
        ("proxy-server-port", server.as_ref().map_or(0, |server| server.port).to_string()),
        ("ca-cert", "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt".into()),
        ("service-account-token-path", "/var/run/secrets/tokens/token".into()),
        ("admin-server-port", "8133".into()),
        ("health-server-port", "8134".into()),
    ];
    let token = json!({ "serviceAccountToken": { "path": "token", "audience": IDENTITY, "expirationSeconds": 3600 } });
    let pod = json!({
        "serviceAccountName": AGENT,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": agent.host_network,
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "tolerations": agent.tolerations,
        "volumes": [{ "name": "token", "projected": { "sources": [token] } }],
        "containers": [{
            "name": AGENT,
            "image": image(tenant, "proxy-agent", &agent.image, &agent.version, version),
            "command": ["/proxy-agent"],
            "args": flags(ours, &agent.extra_args),
            "securityContext": unprivileged(),
            "livenessProbe": probe("HTTP", 8134, "/healthz", 10, 6),
            "volumeMounts": [mount("token", "/var/run/secrets/tokens")],
        }],
    });
    let spec = |replicas| json!({ "spec": { "replicas": replicas, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } } });
    let (on, counted) = (server.is_some(), agent.mode.as_deref() == Some("Deployment"));
    vec![
        (on, service_account(AGENT).0),
        (on, cluster_binding(IDENTITY, "system:auth-delegator", &[user(IDENTITY)])),
        (on && !counted, in_system(DAEMON_SET, AGENT, spec(None))),
        (on && counted, in_system(Deployment::KIND, AGENT, spec(agent.replicas))),
    ]
}
