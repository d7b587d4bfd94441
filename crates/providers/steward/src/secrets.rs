//! The two Secrets that Cluster API reads: `<cluster>-kubeconfig` and `<cluster>-ca`.

use corten_api::{
    Meta, Owner, Resource,
    capi::{self, Cluster},
    core::Secret,
    steward::{StewardControlPlane, TenantControlPlane},
};
use corten_controller::Wait;

use crate::{
    control_plane::{ControlPlanes, PlanePass},
    site::Site,
    status,
};

/// On a StewardControlPlane: which key of the tenant's admin kubeconfig Cluster API gets.
const KUBECONFIG_KEY: &str = "steward.butlerlabs.dev/kubeconfig-secret-key";

const TENANT: &str = "steward.butlerlabs.dev/tcp";

impl ControlPlanes {
    pub async fn publish_secrets(
        &self,
        pass: &PlanePass,
        cluster: &Cluster,
        site: &Site,
        tenant: &TenantControlPlane,
    ) -> Result<(), Wait> {
        let (plane, name) = (&pass.object.metadata, &cluster.metadata.name);
        let wanted: [(_, _, &[_]); 2] = [
            (
                "kubeconfig",
                &tenant.status.kubeconfig["admin"],
                &[(plane.annotation(KUBECONFIG_KEY).unwrap_or("admin.conf"), "value")],
            ),
            ("ca", &tenant.status.certificates["ca"], &[("ca.crt", "tls.crt"), ("ca.key", "tls.key")]),
        ];
        for (purpose, reference, keys) in wanted {
            let source = match reference["secretName"].as_str() {
                Some(source) => self.tenant_secret(site, source, &pass.waker).await?,
                None => None,
            };
            let source = source.ok_or_else(|| status::why_not_serving(tenant))?;
            let key = plane.sibling(&format!("{name}-{purpose}"));
            let labels = [
                (capi::CLUSTER_NAME, &**name),
                ("steward.butlerlabs.dev/secret", purpose),
                ("steward.butlerlabs.dev/cluster", name),
                (TENANT, site.tenant.name()),
            ];
            let mut secret = Secret {
                metadata: Meta {
                    labels: labels.into_iter().collect(),
                    owner_references: vec![Owner::controlling(StewardControlPlane::KIND, plane)],
                    ..Meta::named(&key)
                },
                r#type: Some("cluster.x-k8s.io/secret".into()),
                ..Secret::default()
            };
            // When the control plane has the Cluster's name, `<cluster>-ca` is the tenant's own, and needs only labels.
            let is_source = site.is_local() && source.metadata.key() == key;
            if !is_source {
                secret.metadata.labels = secret.metadata.labels.with("steward.butlerlabs.dev/component", "capi");
                for (from, to) in keys {
                    let missing = || {
                        Wait::fault(
                            "InvalidConfiguration",
                            format!(
                                "Secret {} has no key {from}; check the annotation {KUBECONFIG_KEY}",
                                source.metadata.name
                            ),
                        )
                    };
                    secret = secret.with(to, source.bytes(from).ok_or_else(missing)?);
                }
            }
            let present = self.secrets.get(&key, &pass.waker).await?;
            if present.as_ref().is_some_and(|it| !is_source && it.metadata.label(TENANT) != Some(site.tenant.name())) {
                let cure = "Delete it if nothing needs it, or give the Cluster another name";
                return Err(Wait::fault(
                    "NameTaken",
                    format!("Secret {key} exists and is not this control plane's. {cure}"),
                ));
            }
            let is_current = |it: &Secret| {
                it.metadata.label(capi::CLUSTER_NAME) == Some(name)
                    && secret.data.iter().all(|(key, value)| it.data.get(key) == Some(value))
            };
            if !present.as_deref().is_some_and(is_current) {
                self.secrets.put(&self.kube, &secret, present.as_deref()).await?;
            } else if let Some(present) = present.filter(|_| !is_source) {
                self.secrets.adopt(&present.metadata, &secret.metadata.owner_references).await?;
            }
        }
        Ok(())
    }
}
