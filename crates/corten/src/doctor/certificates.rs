//! Certificates that have ended, or soon will.

use std::collections::BTreeMap;

use corten_api::{Key, Resource, capi::Cluster, core::Secret, maas::MaasCluster, steward::DataStore};
use corten_controller::{Selection, webhook::CA_SECRET};
use jiff::{SignedDuration, Timestamp};

use super::{Findings, Patient, failure, or_ok, warning};
use crate::{hosts::Host, terminal::count};

const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);

const RENEWED: &str = "The manager should have renewed it; check that one runs, and see `corten status`";
const YOURS: &str = "Put a new one in its place";

impl Patient<'_> {
    pub(super) async fn certificates(&self) -> Findings {
        let mut cures = BTreeMap::new();
        for installed in &self.installed {
            cures.insert(Key::new(&installed.namespace, CA_SECRET), RENEWED);
            cures.insert(Key::new(&installed.namespace, corten_maas::DEFAULT_SECRET), YOURS);
        }
        for cluster in self.kube.all::<Cluster>(self.namespace).await? {
            cures.insert(cluster.metadata.sibling(&format!("{}-ca", cluster.metadata.name)), "Rotate the cluster's CA");
        }
        cures.extend(
            self.kube
                .all::<MaasCluster>(self.namespace)
                .await?
                .iter()
                .filter_map(corten_maas::secret_of)
                .map(|key| (key, YOURS)),
        );
        for access in Host::all(self.kube, self.namespace, "").await?.into_iter().filter_map(|host| host.access.ok()) {
            cures.insert(access.authority.unwrap_or(access.credentials), YOURS);
        }
        for tls in self.kube.all::<DataStore>("").await?.into_iter().filter_map(|store| store.spec.tls_config) {
            let pairs = [Some(tls.certificate_authority), tls.client_certificate].into_iter().flatten();
            cures.extend(
                pairs
                    .filter_map(|pair| pair.certificate.secret_reference)
                    .map(|it| (Key::new(&it.namespace, &it.name), YOURS)),
            );
        }
        let tenants = Selection {
            namespace: self.namespace.into(),
            labels: corten_tenants::TENANT_LABEL.into(),
            ..Selection::default()
        };
        let named =
            futures::future::try_join_all(cures.keys().map(|key| self.kube.get::<Secret>(Secret::KIND, key))).await?;
        let (mut findings, mut number) = (Vec::new(), 0);
        for secret in named.into_iter().flatten().chain(self.kube.list(Secret::KIND, &tenants).await?) {
            let (key, now) = (secret.metadata.key(), Timestamp::now());
            let Some((end, file)) =
                secret.data.iter().filter_map(|(file, bytes)| Some((corten_pki::expiry(&bytes.0)?, file))).min()
            else {
                continue;
            };
            let said = |verb| {
                format!(
                    "{file} in Secret {key} {verb} on {}. {}",
                    end.strftime("%F"),
                    cures.get(&key).unwrap_or(&RENEWED)
                )
            };
            findings.extend(
                (end < now + NOTICE)
                    .then(|| if end < now { failure(said("expired")) } else { warning(said("expires")) }),
            );
            number += 1;
        }
        or_ok(findings, format!("None in {} expires within 30 days", count(number, "Secret")))
    }
}
