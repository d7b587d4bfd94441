//! The cluster in which a control plane's tenant lives: this one, or the one that it refers to.

use std::sync::Arc;

use corten_api::{
    Key, Resource,
    core::Secret,
    non_empty,
    steward::{ExternalCluster, StewardControlPlaneSpec, TenantControlPlane},
};
use corten_contract::kubeconfig;
use corten_controller::{Cache, Kube, Pass, Selection, Wait, Waker};
use tokio_util::task::AbortOnDropHandle;

use crate::control_plane::ControlPlanes;

/// The tenant in the other cluster, as `namespace/name`. The name holds this object's first UID, which a move changes.
pub const REMOTE_TENANT: &str = "corten/remote-tenant";

pub struct Site {
    pub tenants: Cache<TenantControlPlane>,
    pub tenant: Key,
    remote: Option<Kube>,
}

/// A watch of the one tenant in another cluster.
pub struct Connection {
    kubeconfig: Arc<Secret>,
    kube: Kube,
    tenants: Cache<TenantControlPlane>,
    _watch: AbortOnDropHandle<()>,
}

impl Site {
    pub fn is_local(&self) -> bool {
        self.remote.is_none()
    }
}

impl ControlPlanes {
    pub async fn site(
        &self,
        pass: &mut Pass<StewardControlPlaneSpec>,
        held: &mut Option<Connection>,
    ) -> Result<Site, Wait> {
        let plane = pass.object.clone();
        let recorded = plane
            .metadata
            .annotation(REMOTE_TENANT)
            .and_then(|text| text.split_once('/'))
            .map(|(namespace, name)| Key::new(namespace, name));
        let moved = || {
            let message = "spec.deployment.externalClusterReference was changed, and a control plane cannot move by itself; change it back";
            Wait::fault("ExternalClusterChanged", message)
        };
        let site = match &plane.spec.settings.deployment.external_cluster_reference {
            None if recorded.is_some() => return Err(moved()),
            None => Site { tenants: self.tenants.clone(), tenant: plane.metadata.key(), remote: None },
            Some(external) => {
                let is_here = self.tenants.peek(&plane.metadata.key()).is_some();
                let tenant = recorded.unwrap_or_else(|| {
                    Key::new(&external.deployment_namespace, &format!("kcp-{}", plane.metadata.uid))
                });
                if is_here || tenant.namespace() != external.deployment_namespace {
                    return Err(moved());
                }
                let connection = self.connect(plane.metadata.sibling(""), external, &tenant, held, &pass.waker).await?;
                if !plane.metadata.is_deleting() {
                    pass.annotate(REMOTE_TENANT, Some(&tenant.to_string())).await?;
                }
                Site { tenants: connection.tenants.clone(), tenant, remote: Some(connection.kube.clone()) }
            }
        };
        match site.tenants.health(&pass.waker) {
            Ok(true) => Ok(site),
            Ok(false) => Err(Wait::queued("WaitingForEngine", "Reading the TenantControlPlane")),
            Err(why) => {
                let kind = TenantControlPlane::KIND.name;
                Err(Wait::outage(
                    "WaitingForEngine",
                    format!(
                        "Cannot watch any {kind} ({why}); that cluster must be reachable, and run corten's `tenants` or Steward"
                    ),
                ))
            }
        }
    }

    async fn connect<'a>(
        &self,
        home: Key,
        external: &ExternalCluster,
        tenant: &Key,
        held: &'a mut Option<Connection>,
        waker: &Waker,
    ) -> Result<&'a Connection, Wait> {
        let key = Key::new(
            non_empty(&external.kubeconfig_secret_namespace).unwrap_or(home.namespace()),
            &external.kubeconfig_secret_name,
        );
        let unusable = |why: &dyn std::fmt::Display| {
            Wait::fault("ExternalClusterUnusable", format!("Secret {key} cannot be used: {why}"))
        };
        if key.namespace() != home.namespace() && !self.settings.external_cluster_cross_namespace {
            return Err(unusable(
                &"it is in another namespace; move it, or start the manager with --external-cluster-cross-namespace",
            ));
        }
        let secret = self.secrets.get(&key, waker).await?.ok_or_else(|| unusable(&"it does not exist; create it"))?;
        if let Some(current) = held.take().filter(|old| old.kubeconfig.data == secret.data) {
            return Ok(held.insert(current));
        }
        let kube = kubeconfig::connect(&secret, &external.kubeconfig_secret_key, self.leadership.clone())
            .await
            .map_err(|why| unusable(&why))?;
        let tenants = Cache::new(kube.clone(), Selection::named(tenant));
        let watch = AbortOnDropHandle::new(tokio::spawn(tenants.clone().follow()));
        Ok(held.insert(Connection { kubeconfig: secret, kube, tenants, _watch: watch }))
    }

    /// One of the tenant's Secrets. A remote one is not watched, but its checksum in the tenant's status is.
    pub async fn tenant_secret(&self, site: &Site, name: &str, waker: &Waker) -> Result<Option<Arc<Secret>>, Wait> {
        let key = Key::new(site.tenant.namespace(), name);
        Ok(match &site.remote {
            Some(kube) => kube.get(Secret::KIND, &key).await?.map(Arc::new),
            None => self.secrets.get(&key, waker).await?,
        })
    }
}
