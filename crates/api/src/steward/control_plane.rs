//! StewardControlPlane and its template.

use std::collections::BTreeMap;

use super::{AdditionalMetadata, Addons, CoreDns, Kubelet, ServiceType, Version};
use crate::{
    Kind, NoStatus, Object, Spec,
    admission::{Findings, Rules},
    capi::{Endpoint, Template},
    condition::{Conditions, conditioned},
    loose::Opaque,
    shape,
};

const GROUP: &str = "controlplane.cluster.x-k8s.io";

pub type StewardControlPlane = Object<StewardControlPlaneSpec>;

impl Spec for StewardControlPlaneSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "StewardControlPlane", "stewardcontrolplanes");
    type Status = StewardControlPlaneStatus;
}

/// The control plane to run.
#[shape]
pub struct StewardControlPlaneSpec {
    /// The Kubernetes version, with or without its `v`. It may go up one minor version at a time.
    pub version: String,
    /// The number of pods. 0 stops the control plane and keeps its data.
    #[schemars(extend("default" = 2))]
    pub replicas: Option<i32>,
    /// Written by corten, once the control plane has an address.
    #[optional]
    pub control_plane_endpoint: Endpoint,
    #[serde(flatten)]
    pub settings: ControlPlaneSettings,
}

/// Everything about a control plane but its version and size.
#[shape]
pub struct ControlPlaneSettings {
    /// The DataStore that holds the cluster's data. The engine's default when it is left out.
    pub data_store_name: Option<String>,
    /// The prefix of the cluster's keys in the datastore. `<namespace>_<name>` when it is left out.
    pub data_store_schema: Option<String>,
    /// The cluster's user in the datastore. `<namespace>_<name>` when it is left out. Immutable.
    pub data_store_username: Option<String>,
    /// The admission plugins to turn on, besides the API server's own defaults.
    pub admission_controllers: Vec<String>,
    /// The registry of Kubernetes' images.
    #[schemars(extend("default" = "registry.k8s.io"))]
    pub registry: Option<String>,
    #[optional]
    pub api_server: Component,
    #[optional]
    pub controller_manager: Component,
    #[optional]
    pub scheduler: Component,
    #[optional]
    pub kine: Kine,
    #[optional]
    #[schemars(extend("default" = { "cgroupfs": "systemd", "preferredAddressTypes": ["InternalIP", "ExternalIP", "Hostname"] }))]
    pub kubelet: Kubelet,
    #[optional]
    pub addons: Addons<CoreDns>,
    #[optional]
    #[schemars(extend("default" = { "serviceType": "LoadBalancer" }))]
    pub network: Network,
    #[optional]
    pub deployment: DeploymentSettings,
}

/// One container of the control plane.
#[shape]
pub struct Component {
    /// The image's name within the registry.
    pub container_image_name: Option<String>,
    /// Further flags, which win over corten's. A flag may be given more than once.
    pub extra_args: Vec<String>,
    /// Further volume mounts.
    pub extra_volume_mounts: Vec<Opaque>,
    /// The container's resources.
    pub resources: Option<Opaque>,
}

/// The sidecar for SQL and NATS datastores, which corten's engine does not support.
#[shape]
pub struct Kine {
    /// Further flags.
    pub extra_args: Vec<String>,
    /// The container's resources.
    pub resources: Option<Opaque>,
}

/// How the control plane is reached.
#[shape]
pub struct Network {
    /// The type of its Service.
    #[schemars(extend("default" = "LoadBalancer"))]
    pub service_type: Option<ServiceType>,
    /// The IP address to announce, if it is not the Service's own. This does not ask a load balancer for it.
    pub service_address: Option<String>,
    /// Labels for the Service.
    pub service_labels: BTreeMap<String, String>,
    /// Annotations for the Service.
    pub service_annotations: BTreeMap<String, String>,
    /// Further names and addresses for the API server's certificate, with no ports.
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
    /// The addresses of the cluster's DNS Service. The tenth of the service network when it is left out.
    #[serde(rename = "dnsServiceIPs")]
    pub dns_service_ips: Vec<String>,
    #[optional]
    pub load_balancer_config: LoadBalancerConfig,
    pub ingress: Option<Ingress>,
    pub gateway: Option<Gateway>,
}

/// Settings for a Service of type LoadBalancer.
#[shape]
pub struct LoadBalancerConfig {
    /// Which implementation serves it.
    pub load_balancer_class: Option<String>,
    /// The networks that may connect.
    pub load_balancer_source_ranges: Vec<String>,
}

/// What exposure through an Ingress and through a Gateway have in common.
#[shape]
pub struct Route {
    /// The name that clients use, with a port if that is not the usual one.
    pub hostname: String,
    /// Labels for the route.
    pub extra_labels: BTreeMap<String, String>,
    /// Annotations for the route.
    pub extra_annotations: BTreeMap<String, String>,
}

/// Exposure through an Ingress with TLS passthrough. It needs Steward's own operator.
#[shape]
pub struct Ingress {
    #[serde(flatten)]
    pub route: Route,
    /// The IngressClass.
    pub class_name: Option<String>,
    /// Which ingress controller it is, for its passthrough annotations.
    pub controller_type: Option<String>,
}

/// Exposure through a Gateway's TLSRoute. It needs Steward's own operator.
#[shape]
pub struct Gateway {
    #[serde(flatten)]
    pub route: Route,
    /// The Gateways to attach to.
    pub parent_refs: Vec<Opaque>,
}

/// Where and how the pods run.
#[shape]
pub struct DeploymentSettings {
    #[serde(flatten)]
    pub placement: Placement,
    /// The pods' service account.
    pub service_account_name: Option<String>,
    /// How a rollout replaces the pods.
    pub strategy: Option<Opaque>,
    /// Further init containers.
    pub extra_init_containers: Vec<Opaque>,
    /// Further containers.
    pub extra_containers: Vec<Opaque>,
    /// Further volumes.
    pub extra_volumes: Vec<Opaque>,
    pub external_cluster_reference: Option<ExternalCluster>,
}

/// The pod settings that both kinds spell alike.
#[shape]
pub struct Placement {
    /// The labels of the nodes that the pods may run on.
    pub node_selector: BTreeMap<String, String>,
    /// The pods' RuntimeClass.
    pub runtime_class_name: Option<String>,
    /// The pods' affinity. By default they prefer separate nodes.
    pub affinity: Option<Opaque>,
    /// The pods' tolerations.
    pub tolerations: Vec<Opaque>,
    /// How the pods are spread. A constraint with no selector gets the Deployment's.
    pub topology_spread_constraints: Vec<Opaque>,
    /// Metadata for the Deployment.
    #[optional]
    pub additional_metadata: AdditionalMetadata,
    /// Metadata for the pods.
    #[optional]
    pub pod_additional_metadata: AdditionalMetadata,
}

/// Another cluster, with an engine of its own, in which the pods run.
#[shape]
pub struct ExternalCluster {
    /// The Secret with its kubeconfig.
    pub kubeconfig_secret_name: String,
    /// The key in that Secret.
    pub kubeconfig_secret_key: String,
    /// That Secret's namespace. Another than this object's must be allowed by the manager's flags.
    pub kubeconfig_secret_namespace: Option<String>,
    /// The namespace there.
    pub deployment_namespace: String,
}

/// The state of the control plane, for both of Cluster API's contracts.
#[shape]
pub struct StewardControlPlaneStatus {
    /// True once the API has answered and a worker could join. It never goes back.
    #[serde(default)]
    #[schemars(!default, with = "Option<bool>")]
    pub initialized: bool,
    #[optional]
    pub initialization: ControlPlaneInitialization,
    /// True while the API answers.
    pub ready: Option<bool>,
    /// Tells Cluster API that there are no control plane Machines.
    #[schemars(extend("default" = true))]
    pub external_managed_control_plane: Option<bool>,
    /// The oldest version that is running.
    pub version: Option<String>,
    /// The versions that are running, oldest first.
    pub versions: Vec<RunningVersion>,
    /// Selects the pods.
    pub selector: Option<String>,
    /// The number of pods.
    pub replicas: Option<i64>,
    /// Those that are ready.
    pub ready_replicas: Option<i64>,
    /// Those that are available.
    pub available_replicas: Option<i64>,
    /// Those that are not.
    pub unavailable_replicas: Option<i64>,
    /// Those that have the present settings.
    pub updated_replicas: Option<i64>,
    /// The same, for the v1beta2 contract.
    pub up_to_date_replicas: Option<i64>,
    /// Never written.
    pub failure_reason: Option<String>,
    /// Never written.
    pub failure_message: Option<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(StewardControlPlaneStatus);

/// `initialized`, for the v1beta2 contract.
#[shape]
pub struct ControlPlaneInitialization {
    /// The same as `initialized`.
    #[optional]
    pub control_plane_initialized: bool,
}

#[shape]
pub struct RunningVersion {
    /// A Kubernetes version.
    pub version: String,
    /// The number of pods that run it.
    #[optional]
    pub replicas: i64,
}

impl ControlPlaneSettings {
    pub fn check_at(&self, path: &str, findings: &mut Findings) {
        let network = &self.network;
        if network.ingress.is_some() && network.gateway.is_some() {
            findings.refuse(format!("{path}.network"), "may have an ingress or a gateway, not both");
        }
        super::check_names(&format!("{path}.network.certSANs"), &network.cert_sans, findings);
        if network.load_balancer_config != LoadBalancerConfig::default()
            && network.service_type.unwrap_or_default() != ServiceType::LoadBalancer
        {
            findings.refuse(format!("{path}.network.loadBalancerConfig"), "needs serviceType LoadBalancer");
        }
    }
}

impl Rules for StewardControlPlaneSpec {
    fn check(plane: &StewardControlPlane, findings: &mut Findings) {
        if let Err(why) = plane.spec.version.parse::<Version>() {
            findings.refuse("spec.version", why);
        }
        plane.spec.settings.check_at("spec", findings);
    }
}

/// The StewardControlPlane to make.
#[shape]
pub struct StewardControlPlaneTemplateSpec {
    pub template: Template<ControlPlaneSettings>,
}

impl Spec for StewardControlPlaneTemplateSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "StewardControlPlaneTemplate", "stewardcontrolplanetemplates");
    type Status = NoStatus;
}

impl Rules for StewardControlPlaneTemplateSpec {
    fn check(template: &Object<Self>, findings: &mut Findings) {
        template.spec.template.spec.check_at("spec.template.spec", findings);
    }
}
