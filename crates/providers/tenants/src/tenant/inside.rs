//! What corten keeps inside a tenant. It is read back now and then rather than watched, so that a hundred tenants do
//! not cost a thousand watches.

use std::{net::IpAddr, time::Duration};

use corten_api::{
    Key, Resource,
    core::{NAMESPACE, Node},
    loose::{Any, Manifest},
    steward::Version,
};
use corten_contract::kubeconfig;
use corten_controller::{Error, Kube, Selection, Wait};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{TenantPass, Tenants, certificates::Issued, invalid};
use crate::render::{PROJECT, Tenant, addons, join};

/// How many minor versions a kubelet may be behind its API server.
const KUBELET_SKEW: u32 = 3;
const KNOCKS: u32 = 5;

#[derive(Default)]
pub struct Memory {
    /// A digest of what was last found in place, and when.
    checked: Option<(String, Instant)>,
}

impl Tenants {
    /// Succeeds once a worker could join.
    pub(super) async fn furnish(
        &self,
        pass: &mut TenantPass,
        memory: &mut Memory,
        tenant: Tenant<'_>,
        version: &Version,
        address: IpAddr,
        issued: &Issued,
    ) -> Result<(), Wait> {
        let joining = join::manifests(tenant, version, address, &issued.authority).map_err(|why| invalid(&why))?;
        let all: Vec<_> = joining
            .into_iter()
            .map(|manifest| (true, manifest))
            .chain(addons::manifests(tenant, version, address))
            .collect();
        let digest = corten_pki::digest(&[&format!("{all:?}")]);
        let age = memory.checked.as_ref().filter(|(checked, _)| *checked == digest).map(|(_, at)| at.elapsed());
        let left = age.and_then(|age| self.settings.check_interval.checked_sub(age));
        if left.is_none() {
            let kube = self.enter(issued).await?;
            if memory.checked.is_none() {
                knock(&kube).await;
            }
            let each = stream::iter(all).map(|(wanted, manifest)| keep(&kube, wanted, manifest)).buffer_unordered(4);
            each.try_collect::<()>().await?;
            memory.checked = Some((digest, Instant::now()));
        }
        pass.wake_in(left.unwrap_or(self.settings.check_interval));
        let addons = &tenant.object.spec.addons;
        let enabled = |on: bool| json!({ "enabled": on });
        pass.status.addons.0 = json!({ "coreDNS": enabled(addons.core_dns.is_some()), "kubeProxy": enabled(addons.kube_proxy.is_some()), "konnectivity": enabled(addons.konnectivity.is_some()) });
        Ok(())
    }

    pub(super) async fn check_kubelets(&self, issued: &Issued, wanted: &Version) -> Result<(), Wait> {
        let nodes: Vec<Any> =
            self.enter(issued).await?.list(Node::KIND, &Selection::default()).await.map_err(unreachable)?;
        for node in nodes {
            let kubelet = node.rest["status"]["nodeInfo"]["kubeletVersion"]
                .as_str()
                .and_then(|text| text.parse::<Version>().ok());
            if let Some(kubelet) = kubelet.filter(|kubelet| kubelet.minor + KUBELET_SKEW < wanted.minor) {
                return Err(Wait::fault(
                    "VersionSkew",
                    format!(
                        "Node {} runs {kubelet}, which is too old for {wanted}; upgrade it first",
                        node.metadata.name
                    ),
                ));
            }
        }
        Ok(())
    }

    /// The Service's own name resolves only inside the management cluster.
    async fn enter(&self, issued: &Issued) -> Result<Kube, Wait> {
        let key =
            if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() { "super-admin.svc" } else { "super-admin.conf" };
        let connected = kubeconfig::connect(&issued.admin, key, self.leadership.clone()).await;
        connected.map_err(|why| {
            Wait::fault(
                "KubeconfigUnusable",
                format!("The tenant's admin kubeconfig cannot be used: {why}; delete its Secret"),
            )
        })
    }
}

/// A Service can swallow a connection that is made just as its pods turn ready. A new one gets through long before that
/// one times out.
async fn knock(kube: &Kube) {
    let key = Key::new("", "kube-system");
    for _ in 0..KNOCKS {
        if timeout(Duration::from_secs(1), kube.get::<Any>(NAMESPACE, &key)).await.is_ok() {
            return;
        }
    }
}

async fn keep(kube: &Kube, wanted: bool, manifest: Manifest) -> Result<(), Wait> {
    let (name, kind, key) = (manifest.to_string(), manifest.kind, manifest.key());
    if wanted {
        let refused = |error: Error| {
            if error.is_invalid() {
                invalid(&format!("In the tenant, {name} is refused: {error}"))
            } else {
                unreachable(error)
            }
        };
        return kube.ensure(manifest).await.map_err(refused);
    }
    // The user may have installed their own under the same name.
    match kube
        .get::<Any>(kind, &key)
        .await
        .map_err(unreachable)?
        .filter(|present| present.metadata.label(PROJECT.0).is_some())
    {
        Some(ours) => kube.delete(kind, &ours.metadata).await.map_err(unreachable),
        None => Ok(()),
    }
}

fn unreachable(error: Error) -> Wait {
    Wait::outage(
        "TenantUnreachable",
        format!(
            "The tenant's pods are ready, but its API does not serve the manager ({error}); check its Service and network policies"
        ),
    )
}
