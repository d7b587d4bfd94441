//! What runs in the tenant beside its control plane.

use crate::{loose::Opaque, shape};

/// Each is off unless it is present; `{}` turns it on.
#[shape]
pub struct Addons<Dns: Default + PartialEq> {
    #[serde(rename = "coreDNS")]
    pub core_dns: Option<Dns>,
    pub kube_proxy: Option<AddonImage>,
    pub konnectivity: Option<Konnectivity>,
    /// Steward's own proxy for the `kubernetes` Service. corten's engine does not support it.
    pub tcp_proxy: Option<Opaque>,
    /// Joining for Talos workers. corten's engine does not support it.
    pub worker_bootstrap: Option<Opaque>,
}

/// Where the add-on's image is.
#[shape]
pub struct AddonImage {
    /// The registry and path before the image's name. The control plane's registry when it is left out.
    pub image_repository: Option<String>,
    /// The tag. One that suits the tenant's version when it is left out.
    pub image_tag: Option<String>,
}

/// CoreDNS.
#[shape]
pub struct CoreDns {
    #[serde(flatten)]
    pub image: AddonImage,
    /// The addresses of the DNS Service. They win over `network.dnsServiceIPs`.
    #[serde(rename = "dnsServiceIPs")]
    pub dns_service_ips: Vec<String>,
}

/// A tunnel by which the API server reaches nodes, pods and webhooks that it has no route to.
#[shape]
pub struct Konnectivity {
    #[schemars(extend("default" = { "image": "registry.k8s.io/kas-network-proxy/proxy-server", "port": 8132 }))]
    pub server: Option<KonnectivityServer>,
    #[schemars(extend("default" = { "image": "registry.k8s.io/kas-network-proxy/proxy-agent", "mode": "DaemonSet" }))]
    pub agent: Option<KonnectivityAgent>,
}

/// The end that runs beside the API server.
#[shape]
pub struct KonnectivityServer {
    /// The port that agents connect to, on the control plane's Service.
    pub port: i32,
    /// The image, without its tag.
    #[schemars(extend("default" = "registry.k8s.io/kas-network-proxy/proxy-server"))]
    pub image: Option<String>,
    /// The tag; `v0.<the tenant's minor version>.0` when it is left out.
    pub version: Option<String>,
    /// The container's resources.
    pub resources: Option<Opaque>,
    /// Further flags, which win over corten's.
    pub extra_args: Vec<String>,
}

/// The end that runs in the tenant.
#[shape]
pub struct KonnectivityAgent {
    /// The image, without its tag.
    #[schemars(extend("default" = "registry.k8s.io/kas-network-proxy/proxy-agent"))]
    pub image: Option<String>,
    /// The tag; `v0.<the tenant's minor version>.0` when it is left out.
    pub version: Option<String>,
    /// Whether there is an agent on every node, or a fixed number.
    #[schemars(extend("default" = "DaemonSet", "enum" = ["DaemonSet", "Deployment"]))]
    pub mode: Option<String>,
    /// The number of agents in Deployment mode.
    pub replicas: Option<i32>,
    /// Runs the agents on their nodes' network.
    #[schemars(extend("default" = false))]
    pub host_network: Option<bool>,
    /// The agents' tolerations.
    #[schemars(extend("default" = [{ "key": "CriticalAddonsOnly", "operator": "Exists" }]))]
    pub tolerations: Vec<Opaque>,
    /// Further flags, which win over corten's.
    pub extra_args: Vec<String>,
}
