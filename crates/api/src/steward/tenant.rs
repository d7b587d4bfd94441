//! TenantControlPlane.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{AdditionalMetadata, AddonImage, Addons, GROUP, Kubelet, Placement, ServiceType, Version};
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    condition::{Conditions, conditioned},
    loose::Opaque,
    non_empty, shape,
};

pub type TenantControlPlane = Object<TenantControlPlaneSpec>;

impl Spec for TenantControlPlaneSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "TenantControlPlane", "tenantcontrolplanes");
    type Status = TenantControlPlaneStatus;
}

/// The control plane to run.
#[shape]
pub struct TenantControlPlaneSpec {
    pub kubernetes: Kubernetes,
    pub control_plane: ControlPlane,
    #[optional]
    pub network_profile: NetworkProfile,
    #[optional]
    pub addons: Addons<AddonImage>,
    /// The DataStore that holds the tenant's data; the manager's `--datastore` when it is left out. Changing it moves
    /// nothing: back the tenant up and restore it instead.
    pub data_store: Option<String>,
    /// The prefix of the tenant's keys. `<namespace>_<name>`, with `_` for `-`, when it is left out. Immutable.
    pub data_store_schema: Option<String>,
    /// The tenant's user in the datastore, by default named like the schema. Immutable.
    pub data_store_username: Option<String>,
    /// Other datastores for some resources. Not supported.
    pub data_store_overrides: Vec<Opaque>,
    /// Blocks writes in the tenant. Not supported.
    pub write_permissions: Option<Opaque>,
}

/// Which Kubernetes, and how it is set up.
#[shape]
pub struct Kubernetes {
    /// The version. It may go up one minor version at a time.
    pub version: String,
    pub kubelet: Kubelet,
    /// The admission plugins to turn on, besides the API server's own defaults. NodeRestriction is always on, unless
    /// `--disable-admission-plugins` names it.
    #[schemars(extend("default" = [
        "CertificateApproval", "CertificateSigning", "CertificateSubjectRestriction", "DefaultIngressClass", "DefaultStorageClass",
        "DefaultTolerationSeconds", "LimitRanger", "MutatingAdmissionWebhook", "NamespaceLifecycle", "PersistentVolumeClaimResize",
        "Priority", "ResourceQuota", "RuntimeClass", "ServiceAccount", "StorageObjectInUseProtection", "TaintNodesByCondition",
        "ValidatingAdmissionWebhook",
    ]))]
    pub admission_controllers: Vec<String>,
}

/// The objects that run and expose it.
#[shape]
pub struct ControlPlane {
    #[optional]
    pub deployment: TenantDeployment,
    pub service: TenantService,
    /// Exposure through an Ingress. Not supported.
    pub ingress: Option<Opaque>,
    /// Exposure through a Gateway. Not supported.
    pub gateway: Option<Opaque>,
}

/// The pods.
#[shape]
pub struct TenantDeployment {
    /// The number of pods. 0 stops the control plane and keeps its data.
    #[schemars(extend("default" = 2))]
    pub replicas: Option<i32>,
    #[serde(flatten)]
    pub placement: Placement,
    /// The pods' service account.
    #[schemars(extend("default" = "default"))]
    pub service_account_name: Option<String>,
    /// How a rollout replaces the pods.
    #[schemars(extend("default" = { "type": "RollingUpdate", "rollingUpdate": { "maxSurge": "100%", "maxUnavailable": 0 } }))]
    pub strategy: Option<Opaque>,
    #[optional]
    #[schemars(extend("default" = {
        "registry": "registry.k8s.io", "apiServerImage": "kube-apiserver",
        "controllerManagerImage": "kube-controller-manager", "schedulerImage": "kube-scheduler",
    }))]
    pub registry_settings: RegistrySettings,
    /// Further flags for each container, which win over corten's. A flag may be given more than once.
    #[optional]
    pub extra_args: PerComponent<Vec<String>>,
    /// Each container's resources.
    #[optional]
    pub resources: PerComponent<Opaque>,
    /// Further volume mounts for each container.
    #[optional]
    pub additional_volume_mounts: PerComponent<Vec<Opaque>>,
    /// Further init containers.
    pub additional_init_containers: Vec<Opaque>,
    /// Further containers.
    pub additional_containers: Vec<Opaque>,
    /// Further volumes.
    pub additional_volumes: Vec<Opaque>,
}

#[shape]
pub struct PerComponent<T: Default + PartialEq> {
    /// For kube-apiserver.
    #[optional]
    pub api_server: T,
    /// For kube-controller-manager.
    #[optional]
    pub controller_manager: T,
    /// For kube-scheduler.
    #[optional]
    pub scheduler: T,
    /// For the sidecar of SQL datastores. Not supported.
    #[optional]
    pub kine: T,
}

/// Each image is `<registry>/<name>:<version><tagSuffix>`.
#[shape]
pub struct RegistrySettings {
    /// The registry, with any path.
    #[schemars(extend("default" = "registry.k8s.io"))]
    pub registry: Option<String>,
    /// The API server's name there.
    #[schemars(extend("default" = "kube-apiserver"))]
    pub api_server_image: Option<String>,
    /// The controller manager's.
    #[schemars(extend("default" = "kube-controller-manager"))]
    pub controller_manager_image: Option<String>,
    /// The scheduler's.
    #[schemars(extend("default" = "kube-scheduler"))]
    pub scheduler_image: Option<String>,
    /// What follows the version in each tag.
    pub tag_suffix: Option<String>,
}

/// The Service in front of the pods.
#[shape]
pub struct TenantService {
    /// Its type. With NodePort, the node port is `networkProfile.port`.
    pub service_type: ServiceType,
    #[optional]
    pub additional_metadata: AdditionalMetadata,
    /// Further ports.
    pub additional_ports: Vec<Opaque>,
}

/// The tenant's addresses.
#[shape]
pub struct NetworkProfile {
    /// The IP address to announce, if it is not the Service's own.
    pub address: Option<String>,
    /// Adds that address to the Service's `externalIPs`.
    #[serde(rename = "allowAddressAsExternalIP")]
    pub allow_address_as_external_ip: Option<bool>,
    /// The API's port.
    #[schemars(extend("default" = 6443))]
    pub port: Option<i32>,
    /// Further names and addresses for the API server's certificate, with no ports.
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
    /// The tenant's network for Services.
    #[schemars(extend("default" = "10.96.0.0/16"))]
    pub service_cidr: Option<String>,
    /// The tenant's network for pods.
    #[schemars(extend("default" = "10.244.0.0/16"))]
    pub pod_cidr: Option<String>,
    /// The tenant's DNS domain. Immutable.
    #[schemars(extend("default" = "cluster.local"))]
    pub cluster_domain: Option<String>,
    /// The addresses of the tenant's DNS Service. The tenth of the service network when it is left out.
    #[serde(rename = "dnsServiceIPs")]
    pub dns_service_ips: Vec<String>,
    /// Which implementation serves a LoadBalancer.
    pub load_balancer_class: Option<String>,
    /// The networks that may connect to a LoadBalancer.
    pub load_balancer_source_ranges: Vec<String>,
}

/// What the engine has made. Its parts have the shapes that Steward gives them.
#[shape]
pub struct TenantControlPlaneStatus {
    /// A copy of the annotation `corten/tenant`, which `kubectl replace` drops.
    pub record: Option<String>,
    /// `host:port`.
    pub control_plane_endpoint: Option<String>,
    /// The Deployment's and the Service's state, and the version that is running.
    #[optional]
    pub kubernetes_resources: Opaque,
    /// The Secret and checksum of each certificate.
    #[optional]
    pub certificates: Opaque,
    /// The Secret and checksum of each kubeconfig.
    #[optional]
    pub kubeconfig: Opaque,
    /// Where the tenant's data is.
    #[optional]
    pub storage: Opaque,
    /// Which add-ons are installed.
    #[optional]
    pub addons: Opaque,
    /// Written by Steward only.
    #[optional]
    pub kubeadmconfig: Opaque,
    /// Written by Steward only.
    #[optional]
    pub kubeadm_phase: Opaque,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(TenantControlPlaneStatus);

impl TenantControlPlaneStatus {
    /// The version that has fully rolled out.
    pub fn running_version(&self) -> Option<Version> {
        self.kubernetes_resources["version"]["version"].as_str()?.parse().ok()
    }
}

/// A tenant's network, parsed and with its defaults.
pub struct TenantNetwork {
    pub address: Option<IpAddr>,
    pub port: u16,
    pub services: IpNet,
    pub pods: IpNet,
    pub domain: String,
    pub dns: Vec<IpAddr>,
}

impl NetworkProfile {
    pub fn parse(&self) -> Result<TenantNetwork, String> {
        fn field<T: std::str::FromStr>(name: &str, text: &str, sort: &str) -> Result<T, String> {
            text.trim().parse().map_err(|_| format!("spec.networkProfile.{name}: {text:?} is not {sort}"))
        }
        let services: IpNet =
            field("serviceCidr", non_empty(&self.service_cidr).unwrap_or("10.96.0.0/16"), "a subnet")?;
        let tenth = services.hosts().nth(if services.addr().is_ipv4() { 9 } else { 10 });
        let dns = self
            .dns_service_ips
            .iter()
            .map(|text| field("dnsServiceIPs", text, "an IP address"))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(TenantNetwork {
            address: non_empty(&self.address).map(|text| field("address", text, "an IP address")).transpose()?,
            port: field("port", &self.port.filter(|port| *port != 0).unwrap_or(6443).to_string(), "a TCP port")?,
            pods: field("podCidr", non_empty(&self.pod_cidr).unwrap_or("10.244.0.0/16"), "a subnet")?,
            domain: non_empty(&self.cluster_domain).unwrap_or("cluster.local").into(),
            dns: if dns.is_empty() { vec![tenth.ok_or("spec.networkProfile.serviceCidr: is too small")?] } else { dns },
            services,
        })
    }
}

impl TenantControlPlaneSpec {
    /// The fields that are set, and that corten's engine does without.
    pub fn unsupported(&self) -> Vec<&'static str> {
        let deployment = &self.control_plane.deployment;
        let blocks_writes = self
            .write_permissions
            .as_ref()
            .and_then(|it| it.as_object())
            .is_some_and(|blocks| blocks.values().any(|on| on == true));
        let all = [
            ("spec.dataStoreOverrides", !self.data_store_overrides.is_empty()),
            ("spec.writePermissions", blocks_writes),
            ("spec.addons.tcpProxy", self.addons.tcp_proxy.is_some()),
            ("spec.addons.workerBootstrap", self.addons.worker_bootstrap.is_some()),
            ("spec.controlPlane.deployment.extraArgs.kine", !deployment.extra_args.kine.is_empty()),
            (
                "spec.controlPlane.deployment.resources.kine",
                deployment.resources.kine.as_object().is_some_and(|it| !it.is_empty()),
            ),
        ];
        all.into_iter().filter_map(|(field, set)| set.then_some(field)).collect()
    }
}

pub(super) fn check_names(path: &str, names: &[String], findings: &mut Findings) {
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._*".contains(&byte))
    };
    for name in names.iter().filter(|name| name.parse::<IpAddr>().is_err() && !is_name(name)) {
        findings.refuse(path, format!("{name:?} must be a bare host name or address, with no port"));
    }
}

impl Rules for TenantControlPlaneSpec {
    fn check(tenant: &TenantControlPlane, findings: &mut Findings) {
        let (spec, name) = (&tenant.spec, &tenant.metadata.name);
        if name.len() > 63 || name.contains('.') || name.starts_with(|first: char| first.is_ascii_digit()) {
            findings.refuse(
                "metadata.name",
                "is also a Service's name, so it must start with a letter and have no dot and at most 63 characters",
            );
        }
        if let Err(why) = spec.kubernetes.version.parse::<Version>() {
            findings.refuse("spec.kubernetes.version", why);
        }
        match spec.network_profile.parse() {
            Ok(network) if spec.addons.core_dns.is_some() && !network.services.contains(&network.dns[0]) => {
                findings.refuse(
                    "spec.networkProfile.dnsServiceIPs",
                    format!("{} is outside the service network {}", network.dns[0], network.services),
                );
            }
            Ok(_) => {}
            Err(problem) => findings.errors.push(problem),
        }
        check_names("spec.networkProfile.certSANs", &spec.network_profile.cert_sans, findings);
        for (field, value) in
            [("dataStoreSchema", &spec.data_store_schema), ("dataStoreUsername", &spec.data_store_username)]
        {
            if non_empty(value).is_some_and(|name| !is_storage_name(name)) {
                findings.refuse(format!("spec.{field}"), "may hold only letters, digits and -._ and may not be root");
            }
        }
        for (field, _) in [("ingress", &spec.control_plane.ingress), ("gateway", &spec.control_plane.gateway)]
            .iter()
            .filter(|(_, set)| set.is_some())
        {
            let why = "needs Steward's tcpProxy, or the tenant's own `kubernetes` Service would not work, and corten has no such proxy. \
                       Use a LoadBalancer or NodePort Service instead";
            findings.refuse(format!("spec.controlPlane.{field}"), why);
        }
        spec.unsupported()
            .into_iter()
            .for_each(|field| findings.warn(field, "corten does not support this, and runs the tenant without it"));
    }

    fn check_change(old: &TenantControlPlane, new: &TenantControlPlane, findings: &mut Findings) {
        if let (Ok(before), Ok(after)) = (old.spec.network_profile.parse(), new.spec.network_profile.parse()) {
            findings.immutable("spec.networkProfile.clusterDomain", &before.domain, &after.domain);
        }
    }
}

/// For a schema or a user. A schema is also the name of a role, and etcd's `root` may do anything.
pub fn is_storage_name(name: &str) -> bool {
    !["", "root"].contains(&name) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
