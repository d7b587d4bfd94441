//! The images that a tenant pulls, found by rendering one with every addon.

use std::collections::BTreeSet;

use corten_api::steward::{TenantControlPlane, Version};
use serde_json::{Value, json};

use crate::{
    USUAL_REGISTRY,
    render::{Tenant, addons, workload},
};

pub fn images(version: &Version) -> Result<BTreeSet<String>, String> {
    let spec = json!({
        "controlPlane": { "service": { "serviceType": "ClusterIP" } },
        "kubernetes": { "version": version.to_string(), "kubelet": {} },
        "addons": { "coreDNS": {}, "kubeProxy": {}, "konnectivity": {} },
    });
    let object: TenantControlPlane =
        serde_json::from_value(json!({ "metadata": { "name": "any" }, "spec": spec })).map_err(|it| it.to_string())?;
    let network = object.spec.network_profile.parse().map_err(|why| why.to_string())?;
    let (tenant, address) = (Tenant { object: &object, network: &network, mirror: USUAL_REGISTRY }, [0; 4].into());
    let plane = workload::deployment(
        tenant,
        &workload::Runtime { version, address, etcd_endpoints: &[], schema: "", secrets: "" },
    );
    let all = addons::manifests(tenant, version, address).into_iter().map(|(_, manifest)| manifest).chain([plane]);
    let containers =
        all.filter_map(|it| it.object.pointer("/spec/template/spec/containers").and_then(Value::as_array).cloned());
    Ok(containers.flatten().filter_map(|container| Some(container["image"].as_str()?.into())).collect())
}
