//! Where each kind lives in the API.

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Deployment" | "DaemonSet" | "StatefulSet" => "apps/v1",
        "PodDisruptionBudget" => "policy/v1",
        "TenantControlPlane" | "DataStore" => "steward.butlerlabs.dev/v1alpha1",
        _ if kind.starts_with("Steward") => "controlplane.cluster.x-k8s.io/v1alpha1",
        "EndpointSlice" => "discovery.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "KubeadmControlPlane" | "KubeadmControlPlaneTemplate" => "controlplane.cluster.x-k8s.io/v1beta2",
        "Cluster" | "ClusterClass" => "cluster.x-k8s.io/v1beta2",
        _ if kind.starts_with("ClusterResourceSet") => "addons.cluster.x-k8s.io/v1beta2",
        _ if kind.starts_with("Machine") => "cluster.x-k8s.io/v1beta2",
        _ if kind.starts_with("KubeadmConfig") => "bootstrap.cluster.x-k8s.io/v1beta2",
        "BareMetalHost" | "HardwareData" => "metal3.io/v1alpha1",
        "IPPool" | "IPClaim" | "IPAddress" => "ipam.metal3.io/v1alpha1",
        "IPAddressClaim" => "ipam.cluster.x-k8s.io/v1beta2",
        "VolumeAttachment" => "storage.k8s.io/v1",
        _ if kind.starts_with("Metal3") => "infrastructure.cluster.x-k8s.io/v1beta2",
        _ if kind.starts_with("Maas") || kind.starts_with("Beskar7") || kind == "PhysicalHost" => {
            "infrastructure.cluster.x-k8s.io/v1beta1"
        }
        _ if kind.ends_with("WebhookConfiguration") => "admissionregistration.k8s.io/v1",
        _ if kind.contains("Role") => "rbac.authorization.k8s.io/v1",
        _ => "v1",
    }
}

/// An empty namespace means all of them.
pub fn path(api_version: &str, kind: &str, namespace: &str) -> String {
    let cluster_scoped = matches!(kind, "Namespace" | "Node" | "VolumeAttachment" | "CustomResourceDefinition")
        || matches!(kind, "DataStore" | "PersistentVolume")
        || kind.starts_with("ClusterRole")
        || kind.ends_with("WebhookConfiguration");
    let root = if api_version == "v1" { "api" } else { "apis" };
    let scope = if cluster_scoped || namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
    let ending = match kind {
        "HardwareData" => "",
        _ if kind.ends_with('s') => "es",
        _ => "s",
    };
    format!("/{root}/{api_version}/{scope}{}{ending}", kind.to_lowercase())
}
