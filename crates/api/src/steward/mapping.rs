//! The TenantControlPlane that a StewardControlPlane stands for.

use serde_json::json;

use super::*;
use crate::{capi::ClusterNetwork, loose::Opaque};

impl StewardControlPlaneSpec {
    pub fn tenant(&self, version: &Version, cluster: &ClusterNetwork) -> TenantControlPlaneSpec {
        let ControlPlaneSettings { network, addons, kubelet, .. } = &self.settings;
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let metadata = |route: &Route| AdditionalMetadata {
            labels: route.extra_labels.clone(),
            annotations: route.extra_annotations.clone(),
        };
        let ingress = network.ingress.as_ref().map(|it| {
            json!({ "hostname": it.route.hostname, "ingressClassName": it.class_name, "controllerType": it.controller_type, "additionalMetadata": metadata(&it.route) })
        });
        let gateway = network.gateway.as_ref().map(|it| json!({ "hostname": it.route.hostname, "parentRefs": it.parent_refs, "additionalMetadata": metadata(&it.route) }));
        let own_dns =
            addons.core_dns.as_ref().map(|dns| &dns.dns_service_ips).filter(|addresses| !addresses.is_empty());

        TenantControlPlaneSpec {
            kubernetes: Kubernetes {
                version: version.to_string(),
                kubelet: kubelet.clone(),
                admission_controllers: self.settings.admission_controllers.clone(),
            },
            control_plane: ControlPlane {
                deployment: self.deployment(),
                service: TenantService {
                    service_type: network.service_type.unwrap_or_default(),
                    additional_metadata: AdditionalMetadata {
                        labels: network.service_labels.clone(),
                        annotations: network.service_annotations.clone(),
                    },
                    additional_ports: Vec::new(),
                },
                ingress: ingress.map(Opaque),
                gateway: gateway.map(Opaque),
            },
            network_profile: NetworkProfile {
                address: given(&network.service_address),
                allow_address_as_external_ip: None,
                // Never left out, since Steward's CRD refuses any update of a tenant with no networkProfile.
                port: cluster.api_server_port.or(Some(6443)),
                cert_sans: network
                    .cert_sans
                    .iter()
                    .cloned()
                    .chain(network.route().map(|(host, _)| host.into()))
                    .collect(),
                service_cidr: cluster.services.cidr_blocks.first().cloned(),
                pod_cidr: cluster.pods.cidr_blocks.first().cloned(),
                cluster_domain: given(&cluster.service_domain),
                dns_service_ips: own_dns.unwrap_or(&network.dns_service_ips).clone(),
                load_balancer_class: network.load_balancer_config.load_balancer_class.clone(),
                load_balancer_source_ranges: network.load_balancer_config.load_balancer_source_ranges.clone(),
            },
            addons: Addons {
                core_dns: addons.core_dns.as_ref().map(|dns| dns.image.clone()),
                kube_proxy: addons.kube_proxy.clone(),
                konnectivity: addons.konnectivity.clone(),
                tcp_proxy: addons.tcp_proxy.clone(),
                worker_bootstrap: addons.worker_bootstrap.clone(),
            },
            data_store: given(&self.settings.data_store_name),
            data_store_schema: given(&self.settings.data_store_schema),
            data_store_username: given(&self.settings.data_store_username),
            data_store_overrides: Vec::new(),
            write_permissions: None,
        }
    }

    fn deployment(&self) -> TenantDeployment {
        let ControlPlaneSettings { api_server, controller_manager, scheduler, kine, deployment, registry, .. } =
            &self.settings;
        TenantDeployment {
            replicas: self.replicas,
            placement: deployment.placement.clone(),
            service_account_name: deployment.service_account_name.clone(),
            strategy: deployment.strategy.clone(),
            registry_settings: RegistrySettings {
                registry: registry.clone(),
                api_server_image: api_server.container_image_name.clone(),
                controller_manager_image: controller_manager.container_image_name.clone(),
                scheduler_image: scheduler.container_image_name.clone(),
                tag_suffix: None,
            },
            extra_args: self.each(|it| it.extra_args.clone(), kine.extra_args.clone()),
            resources: self
                .each(|it| it.resources.clone().unwrap_or_default(), kine.resources.clone().unwrap_or_default()),
            additional_volume_mounts: self.each(|it| it.extra_volume_mounts.clone(), Vec::new()),
            additional_init_containers: deployment.extra_init_containers.clone(),
            additional_containers: deployment.extra_containers.clone(),
            additional_volumes: deployment.extra_volumes.clone(),
        }
    }

    fn each<T: Default + PartialEq>(&self, field: impl Fn(&Component) -> T, kine: T) -> PerComponent<T> {
        let ControlPlaneSettings { api_server, controller_manager, scheduler, .. } = &self.settings;
        PerComponent {
            api_server: field(api_server),
            controller_manager: field(controller_manager),
            scheduler: field(scheduler),
            kine,
        }
    }
}

impl Network {
    /// The host and port of the Ingress or Gateway, if there is one.
    pub fn route(&self) -> Option<(&str, i32)> {
        let ingress = self.ingress.as_ref().map(|it| (&it.route.hostname, 443));
        let (name, usual_port) = ingress.or(self.gateway.as_ref().map(|it| (&it.route.hostname, 6443)))?;
        Some(
            name.rsplit_once(':')
                .and_then(|(host, port)| Some((host, port.parse().ok()?)))
                .unwrap_or((name, usual_port)),
        )
    }
}
