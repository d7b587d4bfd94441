//! Gets the endpoint to the infrastructure cluster, in the way that each kind needs.

use std::collections::BTreeSet;

use corten_api::{
    Key, Kind,
    capi::{Cluster, Endpoint, INFRASTRUCTURE},
    core::CRD,
    loose::Any,
    rbac::Permission,
};
use corten_controller::{Patch, Wait};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::control_plane::ControlPlanes;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// Overwrite `spec.controlPlaneEndpoint`.
    Set,
    /// Likewise, and mark it ready, since its own controller is told to leave it alone.
    SetAndReady,
    /// Set it if it is empty. An endpoint of the user's own stays.
    Fill,
    /// Set `spec.apiServerFixedIP` and `spec.apiServerPort`.
    FixedIp,
}

const KINDS: [(&str, Way); 14] = [
    ("AWSCluster", Way::Set),
    ("AzureCluster", Way::Set),
    ("Beskar7Cluster", Way::Fill),
    ("HetznerCluster", Way::Set),
    ("IonosCloudCluster", Way::Set),
    ("KubevirtCluster", Way::SetAndReady),
    ("MaasCluster", Way::Fill),
    ("Metal3Cluster", Way::Fill),
    ("NutanixCluster", Way::SetAndReady),
    ("OpenStackCluster", Way::FixedIp),
    ("PacketCluster", Way::SetAndReady),
    ("ProxmoxCluster", Way::Fill),
    ("TinkerbellCluster", Way::Fill),
    ("VSphereCluster", Way::Fill),
];

/// A `Kind` lives for ever, so each of the few names that are learnt at run time is kept once.
fn kind(group: &str, version: &str, name: &str) -> Kind {
    static KEPT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let keep = |text: &str| {
        let mut kept = KEPT.lock();
        let known = kept.get(text).copied().unwrap_or_else(|| text.to_owned().leak());
        kept.insert(known);
        known
    };
    Kind::new(keep(group), keep(version), keep(name), keep(&plural(name)))
}

fn plural(name: &str) -> String {
    name.to_lowercase() + "s"
}

pub fn permissions() -> impl Iterator<Item = Permission> {
    KINDS.into_iter().flat_map(|(name, way)| {
        let kind = kind(INFRASTRUCTURE, "", name);
        [Permission::new(kind, &["get", "patch"])]
            .into_iter()
            .chain((way == Way::SetAndReady).then(|| Permission::status(kind)))
    })
}

impl ControlPlanes {
    /// Any other kind is left alone: Cluster API copies the endpoint to the Cluster once the control plane is up.
    pub async fn announce(&self, cluster: &Cluster, endpoint: &Endpoint) -> Result<(), Wait> {
        let Some(reference) = &cluster.spec.infrastructure_ref else { return Ok(()) };
        let name = &reference.kind;
        let known = KINDS.iter().find(|(known, _)| known == name).map(|(_, way)| *way);
        let Some(way) = known.or(self.settings.dynamic_infrastructure_clusters.contains(name).then_some(Way::Set))
        else {
            return Ok(());
        };

        let missing = || {
            Wait::outage(
                "WaitingForInfrastructure",
                format!("{name} {} does not exist; install its provider and create it", reference.name),
            )
        };
        let group = reference.api_version.split_once('/').map_or(reference.api_group.as_str(), |(group, _)| group);
        let crd: Value =
            self.kube.get(CRD, &Key::new("", &format!("{}.{group}", plural(name)))).await?.ok_or_else(missing)?;
        let stored =
            crd["spec"]["versions"].as_array().into_iter().flatten().find(|version| version["storage"] == true);
        let kind = kind(group, stored.and_then(|version| version["name"].as_str()).unwrap_or_default(), name);
        let mut object: Any =
            self.kube.get(kind, &cluster.metadata.sibling(&reference.name)).await?.ok_or_else(missing)?;

        let is_empty = object.rest["spec"]["controlPlaneEndpoint"]["host"].as_str().is_none_or(str::is_empty);
        let spec = match way {
            Way::Fill if !is_empty => json!({}),
            Way::FixedIp => json!({ "apiServerFixedIP": endpoint.host, "apiServerPort": endpoint.port }),
            _ => json!({ "controlPlaneEndpoint": endpoint }),
        };
        if !corten_api::loose::contains(&object.rest["spec"], &spec) {
            object = self.kube.patch(kind, &object.metadata, Patch::Merge(json!({ "spec": spec }))).await?;
        }
        let mut status = object.rest["status"].take();
        if way == Way::SetAndReady && status["ready"] != true && status["initialization"]["provisioned"] != true {
            // Whichever of the two its schema lacks is pruned.
            (status["ready"], status["initialization"]["provisioned"]) = (json!(true), json!(true));
            self.kube.patch::<Any>(kind, &object.metadata, Patch::Status(status)).await?;
        }
        Ok(())
    }
}
