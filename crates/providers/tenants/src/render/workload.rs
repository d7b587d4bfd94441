//! The Service, the Deployment and the disruption budget in the management cluster.

use std::net::IpAddr;

use corten_api::{
    Resource,
    loose::{Deployment, DisruptionBudget, Manifest, Opaque, Service},
    non_empty,
    steward::{AdditionalMetadata, ServiceType, Version},
};
use serde_json::{Value, json};

pub use super::konnectivity::egress_configuration;
use super::{NAME, PROJECT, Tenant, apart, flags, konnectivity, mount, probe, unprivileged};

const PKI: &str = "/etc/kubernetes/pki";
/// The Secrets that make up that folder, and their files.
const PKI_FILES: [(&str, &[&str]); 6] = [
    ("ca", &["ca.crt", "ca.key"]),
    ("api-server-certificate", &["apiserver.crt", "apiserver.key"]),
    ("api-server-kubelet-client-certificate", &["apiserver-kubelet-client.crt", "apiserver-kubelet-client.key"]),
    ("front-proxy-ca-certificate", &["front-proxy-ca.crt"]),
    ("front-proxy-client-certificate", &["front-proxy-client.crt", "front-proxy-client.key"]),
    ("sa-certificate", &["sa.pub", "sa.key"]),
];

/// What the pods run with.
pub struct Runtime<'a> {
    pub version: &'a Version,
    pub address: IpAddr,
    pub etcd_endpoints: &'a [String],
    pub schema: &'a str,
    /// A digest of the Secrets that they mount, so that a change replaces them.
    pub secrets: &'a str,
}

pub fn service(tenant: Tenant) -> Manifest {
    let (settings, profile) = (&tenant.object.spec.control_plane.service, &tenant.object.spec.network_profile);
    let (sort, balanced) = (settings.service_type, settings.service_type == ServiceType::LoadBalancer);
    let port = |name, port: i32| json!({ "name": name, "protocol": "TCP", "port": port, "targetPort": port, "nodePort": (sort == ServiceType::NodePort).then_some(port) });
    let tunnel = konnectivity::server(tenant).map(|server| port("konnectivity-server", server.port));
    let ports: Vec<_> = [port("kube-apiserver", tenant.network.port.into())]
        .into_iter()
        .chain(tunnel)
        .chain(values(&settings.additional_ports))
        .collect();
    let external = tenant.network.address.filter(|_| !balanced && profile.allow_address_as_external_ip == Some(true));
    let spec = json!({
        "type": sort,
        "selector": tenant.selector(),
        "ports": ports,
        "externalIPs": external.map(|address| [address]),
        "loadBalancerClass": non_empty(&profile.load_balancer_class).filter(|_| balanced),
        "loadBalancerSourceRanges": Some(&profile.load_balancer_source_ranges).filter(|ranges| balanced && !ranges.is_empty()),
    });
    tenant.manifest(Service::KIND, tenant.name(), &settings.additional_metadata, json!({ "spec": spec }))
}

/// One pod at a time, which also lets a lone pod's node be drained.
pub fn disruption_budget(tenant: Tenant) -> Manifest {
    let spec = json!({ "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": { "matchLabels": tenant.selector() } });
    tenant.manifest(DisruptionBudget::KIND, tenant.name(), &AdditionalMetadata::default(), json!({ "spec": spec }))
}

pub fn deployment(tenant: Tenant, runtime: &Runtime) -> Manifest {
    let settings = &tenant.object.spec.control_plane.deployment;
    let (placement, replicas) = (&settings.placement, settings.replicas.unwrap_or(2));
    let mut metadata = json!(placement.pod_additional_metadata);
    (metadata["labels"][NAME], metadata["labels"][PROJECT.0]) = (json!(tenant.name()), json!(PROJECT.1));
    metadata["annotations"]["corten/secrets"] = json!(runtime.secrets);

    let ours = [api_server(tenant, runtime), controller_manager(tenant, runtime), scheduler(tenant, runtime)];
    let containers = values(&settings.additional_containers).chain(ours).chain(konnectivity::container(
        tenant,
        runtime.version,
        replicas,
    ));
    let spread = values(&placement.topology_spread_constraints).map(|mut constraint| {
        if constraint["labelSelector"].is_null() {
            constraint["labelSelector"]["matchLabels"] = tenant.selector();
        }
        constraint
    });
    let pod = json!({
        "serviceAccountName": non_empty(&settings.service_account_name),
        // Only a container of the user's could want the management cluster's token.
        "automountServiceAccountToken": (settings.additional_containers.is_empty() && settings.additional_init_containers.is_empty()).then_some(false),
        "enableServiceLinks": false,
        "runtimeClassName": non_empty(&placement.runtime_class_name),
        "nodeSelector": placement.node_selector,
        "affinity": placement.affinity.as_ref().map_or_else(|| apart(&tenant.selector()), |affinity| affinity.0.clone()),
        "tolerations": placement.tolerations,
        "topologySpreadConstraints": Vec::from_iter(spread),
        "initContainers": settings.additional_init_containers,
        "containers": Vec::from_iter(containers),
        "volumes": Vec::from_iter(values(&settings.additional_volumes).chain(volumes(tenant))),
    });
    let surge = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": "100%", "maxUnavailable": 0 } });
    let spec = json!({
        "replicas": replicas,
        "strategy": settings.strategy.as_ref().map(|strategy| &strategy.0).filter(|strategy| **strategy != json!({})).unwrap_or(&surge),
        "selector": { "matchLabels": tenant.selector() },
        "template": { "metadata": metadata, "spec": pod },
    });
    tenant.manifest(Deployment::KIND, tenant.name(), &placement.additional_metadata, json!({ "spec": spec }))
}

fn values(opaque: &[Opaque]) -> impl Iterator<Item = Value> + '_ {
    opaque.iter().map(|value| value.0.clone())
}

fn volumes(tenant: Tenant) -> Vec<Value> {
    let source = |role: &str, keys: &[&str], folder: &str| {
        let items: Vec<_> = keys.iter().map(|key| json!({ "key": key, "path": format!("{folder}{key}") })).collect();
        json!({ "secret": { "name": tenant.part(role), "items": items } })
    };
    let etcd = source("datastore-certificate", &["ca.crt", "server.crt", "server.key"], "etcd/");
    let sources: Vec<_> = PKI_FILES.iter().map(|(role, keys)| source(role, keys, "")).chain([etcd]).collect();
    let kubeconfigs = ["controller-manager-kubeconfig", "scheduler-kubeconfig"]
        .map(|role| json!({ "name": role, "secret": { "secretName": tenant.part(role) } }));
    [json!({ "name": "etc-kubernetes-pki", "projected": { "sources": sources } })]
        .into_iter()
        .chain(kubeconfigs)
        .chain(konnectivity::volumes(tenant))
        .collect()
}

/// The parts of a container that differ from one component to the next.
struct Component<'a> {
    program: &'a str,
    image: &'a Option<String>,
    flags: Vec<String>,
    resources: &'a Opaque,
    mounts: Vec<Value>,
    port: u16,
    /// The paths for liveness and readiness.
    health: [&'a str; 2],
}

fn container(tenant: Tenant, runtime: &Runtime, component: Component) -> Value {
    let Component { program, image, flags, resources, mounts, port, health: [alive, ready] } = component;
    let suffix =
        tenant.object.spec.control_plane.deployment.registry_settings.tag_suffix.as_deref().unwrap_or_default();
    let tag = runtime.version.to_string().replace('+', "_");
    json!({
        "name": program,
        "image": format!("{}/{}:{tag}{suffix}", tenant.registry(), non_empty(image).unwrap_or(program)),
        "command": [program],
        "args": flags,
        "resources": resources,
        "securityContext": unprivileged(),
        "volumeMounts": mounts,
        // Quick to notice a start, and patient with a slow one.
        "startupProbe": probe("HTTPS", port, alive, 1, 300),
        "livenessProbe": probe("HTTPS", port, alive, 10, 6),
        "readinessProbe": probe("HTTPS", port, ready, 2, 3),
    })
}

fn files<const N: usize>(flags: [(&'static str, &str); N]) -> [(&'static str, String); N] {
    flags.map(|(flag, file)| (flag, format!("{PKI}/{file}")))
}

fn fixed<const N: usize>(flags: [(&'static str, &str); N]) -> [(&'static str, String); N] {
    flags.map(|(flag, value)| (flag, value.into()))
}

fn api_server(tenant: Tenant, runtime: &Runtime) -> Value {
    let (kubernetes, settings) = (&tenant.object.spec.kubernetes, &tenant.object.spec.control_plane.deployment);
    let extra = &settings.extra_args.api_server;
    let restricts_nodes =
        !extra.iter().any(|flag| flag.contains("disable-admission-plugins") && flag.contains("NodeRestriction"));
    let plugins =
        kubernetes.admission_controllers.iter().map(String::as_str).filter(|plugin| *plugin != "NodeRestriction");
    let plugins = Vec::from_iter(plugins.chain(restricts_nodes.then_some("NodeRestriction"))).join(",");
    let address_types = Some(kubernetes.kubelet.preferred_address_types.join(",")).filter(|types| !types.is_empty());
    let ours = fixed([
        ("advertise-address", &runtime.address.to_string()),
        ("secure-port", &tenant.network.port.to_string()),
        ("allow-privileged", "true"),
        ("authorization-mode", "Node,RBAC"),
        ("enable-bootstrap-token-auth", "true"),
        ("enable-admission-plugins", &plugins),
        ("service-cluster-ip-range", &tenant.network.services.to_string()),
        ("kubelet-preferred-address-types", address_types.as_deref().unwrap_or("InternalIP,ExternalIP,Hostname")),
        ("requestheader-allowed-names", "front-proxy-client"),
        ("requestheader-username-headers", "X-Remote-User"),
        ("requestheader-group-headers", "X-Remote-Group"),
        ("requestheader-extra-headers-prefix", "X-Remote-Extra-"),
        // Whatever the tenant's domain, as Steward has it: a change would void every token.
        ("service-account-issuer", "https://kubernetes.default.svc.cluster.local"),
        (
            "etcd-servers",
            &Vec::from_iter(runtime.etcd_endpoints.iter().map(|member| format!("https://{member}"))).join(","),
        ),
        ("etcd-prefix", &format!("/{}", runtime.schema)),
        ("etcd-compaction-interval", "0"),
        // It goes on answering until its Service has stopped sending it connections.
        ("shutdown-delay-duration", "10s"),
    ]);
    let files = files([
        ("client-ca-file", "ca.crt"),
        ("tls-cert-file", "apiserver.crt"),
        ("tls-private-key-file", "apiserver.key"),
        ("kubelet-client-certificate", "apiserver-kubelet-client.crt"),
        ("kubelet-client-key", "apiserver-kubelet-client.key"),
        ("proxy-client-cert-file", "front-proxy-client.crt"),
        ("proxy-client-key-file", "front-proxy-client.key"),
        ("requestheader-client-ca-file", "front-proxy-ca.crt"),
        ("service-account-key-file", "sa.pub"),
        ("service-account-signing-key-file", "sa.key"),
        ("etcd-cafile", "etcd/ca.crt"),
        ("etcd-certfile", "etcd/server.crt"),
        ("etcd-keyfile", "etcd/server.key"),
    ]);
    let (egress, egress_mounts) = konnectivity::for_api_server(tenant);
    let mounts = values(&settings.additional_volume_mounts.api_server)
        .chain([mount("etc-kubernetes-pki", PKI)])
        .chain(egress_mounts)
        .collect();
    let (image, resources) = (&settings.registry_settings.api_server_image, &settings.resources.api_server);
    // Without it, open watches keep it up until it is killed.
    let ends_watches =
        fixed([("shutdown-watch-termination-grace-period", "2s")]).into_iter().filter(|_| runtime.version.minor >= 27);
    let flags = flags(ours.into_iter().chain(ends_watches).chain(files).chain(egress), extra);
    // A datastore that is away makes it unready, but restarting it would not help.
    let health = ["/livez?exclude=etcd", "/readyz"];
    container(
        tenant,
        runtime,
        Component { program: "kube-apiserver", image, flags, resources, mounts, port: tenant.network.port, health },
    )
}

/// The flags and the mount by which a component reaches the API server beside it.
fn as_client(component: &str) -> (Vec<(&'static str, String)>, Value) {
    let folder = format!("/etc/kubernetes/{component}");
    let kubeconfigs = ["kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"]
        .map(|flag| (flag, format!("{folder}/{component}.conf")));
    let flags = kubeconfigs.into_iter().chain(fixed([("bind-address", "0.0.0.0"), ("leader-elect", "true")])).collect();
    (flags, mount(&format!("{component}-kubeconfig"), &folder))
}

fn controller_manager(tenant: Tenant, runtime: &Runtime) -> Value {
    let (settings, (client, kubeconfig)) =
        (&tenant.object.spec.control_plane.deployment, as_client("controller-manager"));
    let ours = fixed([
        ("allocate-node-cidrs", "true"),
        ("cluster-cidr", &tenant.network.pods.to_string()),
        ("service-cluster-ip-range", &tenant.network.services.to_string()),
        ("cluster-name", tenant.name()),
        ("controllers", "*,bootstrapsigner,tokencleaner"),
        ("use-service-account-credentials", "true"),
        // Its CAs come from files, so it need not fail while the API server beside it is still starting.
        ("authentication-skip-lookup", "true"),
    ]);
    let files = files([
        ("client-ca-file", "ca.crt"),
        ("root-ca-file", "ca.crt"),
        ("cluster-signing-cert-file", "ca.crt"),
        ("cluster-signing-key-file", "ca.key"),
        ("requestheader-client-ca-file", "front-proxy-ca.crt"),
        ("service-account-private-key-file", "sa.key"),
    ]);
    let mounts = values(&settings.additional_volume_mounts.controller_manager)
        .chain([mount("etc-kubernetes-pki", PKI), kubeconfig])
        .collect();
    let (image, resources) =
        (&settings.registry_settings.controller_manager_image, &settings.resources.controller_manager);
    let flags = flags(client.into_iter().chain(ours).chain(files), &settings.extra_args.controller_manager);
    container(
        tenant,
        runtime,
        Component {
            program: "kube-controller-manager",
            image,
            flags,
            resources,
            mounts,
            port: 10257,
            health: ["/healthz"; 2],
        },
    )
}

fn scheduler(tenant: Tenant, runtime: &Runtime) -> Value {
    let (settings, (client, kubeconfig)) = (&tenant.object.spec.control_plane.deployment, as_client("scheduler"));
    let mounts = values(&settings.additional_volume_mounts.scheduler).chain([kubeconfig]).collect();
    let (image, resources) = (&settings.registry_settings.scheduler_image, &settings.resources.scheduler);
    let flags = flags(client, &settings.extra_args.scheduler);
    container(
        tenant,
        runtime,
        Component { program: "kube-scheduler", image, flags, resources, mounts, port: 10259, health: ["/healthz"; 2] },
    )
}
