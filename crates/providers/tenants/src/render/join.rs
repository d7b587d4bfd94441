//! What `kubeadm join` needs to find inside the tenant.

use std::net::IpAddr;

use base64::{Engine, prelude::BASE64_STANDARD};
use corten_api::{
    Kind, Resource,
    loose::{CLUSTER_ROLE, CLUSTER_ROLE_BINDING, ConfigMap, Manifest, ROLE, ROLE_BINDING, SERVICE_ACCOUNT},
    steward::Version,
};
use serde_json::{Value, json};

use super::{PROJECT, Tenant, yaml};

const SYSTEM: &str = "kube-system";
pub(super) const BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";
const NODES: &str = "system:nodes";

pub fn manifests(tenant: Tenant, version: &Version, address: IpAddr, authority: &str) -> Result<Vec<Manifest>, String> {
    let endpoint = tenant.endpoint(address);
    let cluster = json!({ "server": format!("https://{endpoint}"), "certificate-authority-data": BASE64_STANDARD.encode(authority) });
    let public = json!({ "apiVersion": "v1", "kind": "Config", "clusters": [{ "name": "", "cluster": cluster }] });
    let network = tenant.network;
    let kubeadm = json!({
        "apiVersion": if version.minor >= 31 { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" },
        "kind": "ClusterConfiguration",
        "clusterName": tenant.name(),
        "kubernetesVersion": version.to_string(),
        "controlPlaneEndpoint": endpoint,
        "imageRepository": tenant.registry(),
        "networking": { "dnsDomain": network.domain, "podSubnet": network.pods, "serviceSubnet": network.services },
    });
    let joiners = [group(BOOTSTRAPPERS), group(NODES)];
    let requests = "system:certificates.k8s.io:certificatesigningrequests";

    let mut all = vec![
        cluster_binding("kubeadm:cluster-admins", "cluster-admin", &[group("kubeadm:cluster-admins")]),
        cluster_binding(
            "kubeadm:apiserver-kubelet-client",
            "system:kubelet-api-admin",
            &[user("kube-apiserver-kubelet-client")],
        ),
        cluster_binding("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", &joiners[..1]),
        cluster_binding("kubeadm:node-autoapprove-bootstrap", &format!("{requests}:nodeclient"), &joiners[..1]),
        cluster_binding(
            "kubeadm:node-autoapprove-certificate-rotation",
            &format!("{requests}:selfnodeclient"),
            &joiners[1..],
        ),
        in_system(
            CLUSTER_ROLE,
            "kubeadm:get-nodes",
            json!({ "rules": [{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["get"] }] }),
        ),
        cluster_binding("kubeadm:get-nodes", "kubeadm:get-nodes", &joiners[..1]),
    ];
    // Only this one key is ours, so the signatures that the controller manager puts beside it stay.
    let info = json!({ "kubeconfig": yaml(&public) });
    all.extend(readable(
        "kube-public",
        "cluster-info",
        info,
        "kubeadm:bootstrap-signer-clusterinfo",
        &[user("system:anonymous")],
    ));
    all.extend(readable(
        SYSTEM,
        "kubeadm-config",
        json!({ "ClusterConfiguration": yaml(&kubeadm) }),
        "kubeadm:nodes-kubeadm-config",
        &joiners,
    ));
    all.extend(readable(
        SYSTEM,
        "kubelet-config",
        json!({ "kubelet": yaml(&kubelet(tenant)?) }),
        "kubeadm:kubelet-config",
        &joiners,
    ));
    Ok(all)
}

/// Holds only fields that every kubelet knows, so that each applies its own version's defaults.
fn kubelet(tenant: Tenant) -> Result<Value, String> {
    let settings = &tenant.object.spec.kubernetes.kubelet;
    let mut configuration = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": { "x509": { "clientCAFile": "/etc/kubernetes/pki/ca.crt" } },
        "cgroupDriver": settings.cgroupfs.as_deref().unwrap_or("systemd"),
        "clusterDNS": tenant.network.dns,
        "clusterDomain": tenant.network.domain,
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    for (index, operation) in settings.configuration_json_patches.iter().enumerate() {
        patch(&mut configuration, operation.0.clone())
            .map_err(|why| format!("spec.kubernetes.kubelet.configurationJSONPatches[{index}]: {why}"))?;
    }
    Ok(configuration)
}

/// Users aim at fields that are absent here because they have their default.
fn patch(document: &mut Value, mut operation: Value) -> Result<(), String> {
    let path = operation["path"].as_str().unwrap_or_default().to_owned();
    if document.pointer(&path).is_none() {
        match operation["op"].as_str() {
            Some("remove") => return Ok(()),
            Some("replace") => operation["op"] = json!("add"),
            _ => {}
        }
        for (end, _) in path.match_indices('/').skip(1) {
            let parent = json!([{ "op": "add", "path": path[..end], "value": if path[end..] == *"/-" { json!([]) } else { json!({}) } }]);
            if document.pointer(&path[..end]).is_none() {
                apply(document, parent)?;
            }
        }
    }
    apply(document, json!([operation]))
}

fn apply(document: &mut Value, operations: Value) -> Result<(), String> {
    let operations: json_patch::Patch = serde_json::from_value(operations).map_err(|error| error.to_string())?;
    json_patch::patch(document, &operations).map_err(|error| error.to_string())
}

/// A ConfigMap, with a Role that lets `readers` get it.
pub(super) fn readable(namespace: &str, name: &str, data: Value, role: &str, readers: &[Value]) -> [Manifest; 3] {
    let rule = json!({ "apiGroups": [""], "resources": ["configmaps"], "resourceNames": [name], "verbs": ["get"] });
    let binding =
        json!({ "roleRef": { "apiGroup": ROLE.group, "kind": ROLE.name, "name": role }, "subjects": readers });
    [
        (ConfigMap::KIND, name, json!({ "data": data })),
        (ROLE, role, json!({ "rules": [rule] })),
        (ROLE_BINDING, role, binding),
    ]
    .map(|(kind, name, object)| Manifest::new(kind, namespace, name, object).labelled(PROJECT.0, PROJECT.1))
}

pub(super) fn in_system(kind: Kind, name: &str, object: Value) -> Manifest {
    Manifest::new(kind, SYSTEM, name, object).labelled(PROJECT.0, PROJECT.1)
}

pub(super) fn cluster_binding(name: &str, role: &str, subjects: &[Value]) -> Manifest {
    in_system(
        CLUSTER_ROLE_BINDING,
        name,
        json!({ "roleRef": { "apiGroup": CLUSTER_ROLE.group, "kind": CLUSTER_ROLE.name, "name": role }, "subjects": subjects }),
    )
}

/// The account, and how a binding names it.
pub(super) fn service_account(name: &str) -> (Manifest, Value) {
    (
        in_system(SERVICE_ACCOUNT, name, json!({})),
        json!({ "kind": "ServiceAccount", "name": name, "namespace": SYSTEM }),
    )
}

pub(super) fn group(name: &str) -> Value {
    json!({ "kind": "Group", "name": name })
}

pub(super) fn user(name: &str) -> Value {
    json!({ "kind": "User", "name": name })
}
