//! What is outside the cluster: MAAS, the BMCs and etcd.

use std::collections::{BTreeMap, BTreeSet};

use corten_api::{
    capi::{self, Cluster},
    condition::READY,
    maas::MaasCluster,
    steward::{DataStore, is_inside_cluster},
};
use corten_controller::Wait;
use corten_provision::Probe;
use futures::{StreamExt, stream};

use super::{Finding, Findings, Level, Patient, failure, from_here, or_ok, warning};
use crate::{hosts::Host, provider::Provider, terminal::count};

const BMCS_AT_ONCE: usize = 64;

impl Patient<'_> {
    pub(super) async fn maas(&self, usual_namespace: &str) -> Findings {
        let home =
            self.installed.iter().find(|it| it.provider == Provider::Maas).map_or(usual_namespace, |it| &it.namespace);
        let (maas_clusters, clusters) =
            tokio::try_join!(self.kube.all::<MaasCluster>(self.namespace), self.kube.all::<Cluster>(self.namespace))?;
        let mut users = BTreeMap::from([(None, Vec::new())]);
        maas_clusters
            .iter()
            .for_each(|cluster| users.entry(corten_maas::secret_of(cluster)).or_default().push(cluster));
        let (mut findings, mut searched) = (Vec::new(), BTreeSet::new());
        for (secret, users) in users {
            let what = secret.as_ref().map_or("The default key".into(), |key| format!("The key in Secret {key}"));
            let examine = async {
                let session = crate::maas::sign_in(self.kube, secret.as_ref(), home).await?;
                let (user, endpoint, version) = (&session.user.username, session.endpoint(), session.version().await?);
                let rights = if session.user.is_superuser {
                    "an admin"
                } else {
                    "not an admin, so clusters need endpoints of their own"
                };
                let mut findings = vec![Finding(
                    Level::Ok,
                    format!("{what} signs in to MAAS {version} at {endpoint} as {user}, who is {rights}"),
                )];
                for maas_cluster in &users {
                    let cluster =
                        clusters.iter().find(|it| capi::cluster_of(&maas_cluster.metadata) == Some(it.metadata.key()));
                    findings.extend(
                        session
                            .check_rights(maas_cluster, cluster)
                            .err()
                            .map(|why| failure(format!("MaasCluster {}: {why}", maas_cluster.metadata.key()))),
                    );
                }
                if searched.insert((endpoint, user.clone())) {
                    findings.extend(session.strays(self.kube, self.namespace).await?.into_iter().map(|stray| {
                        warning(format!(
                            "Server {} is held for MaasMachine {}, which is not here. Unless another management cluster has it, release the server in MAAS",
                            stray.server, stray.machine
                        ))
                    }));
                }
                Ok::<_, Wait>(findings)
            };
            match examine.await {
                Ok(found) => findings.extend(found),
                Err(wait) if users.is_empty() && wait.reason == "MaasCredentialsMissing" => {}
                Err(wait) => findings.push(from_here(
                    &what,
                    &wait,
                    users.iter().any(|it| it.status.conditions.is_true("MaasAvailable")),
                )),
            }
        }
        Ok(findings)
    }

    pub(super) async fn bmcs(&self, probe: &Probe) -> Findings {
        let mut hosts = Host::all(self.kube, self.namespace, "").await?;
        hosts.retain(|host| !host.is_detached() && !host.bmc.is_empty());
        let examine = async |host: &Host| match &host.waiting {
            // One more try could lock the account, and only the manager knows whose a server is.
            Some(wait)
                if ["BMCCredentialsRefused", "ServerChanged", "DuplicateServer"].contains(&wait.reason.as_str()) =>
            {
                Some(failure(format!("{host}: {}", wait.message)))
            }
            _ => {
                let outcome = async { probe.try_out(self.kube, host.access.as_ref().map_err(Wait::clone)?).await };
                outcome
                    .await
                    .err()
                    .map(|wait| from_here(&host.to_string(), &wait, host.waiting.is_none() && !host.power.is_empty()))
            }
        };
        let findings: Vec<_> = stream::iter(&hosts).map(examine).buffered(BMCS_AT_ONCE).collect().await;
        let good = format!("{} can be reached, signed in to and told what to boot", count(hosts.len(), "BMC"));
        if hosts.is_empty() { Ok(Vec::new()) } else { or_ok(findings.into_iter().flatten().collect(), good) }
    }

    pub(super) async fn data_stores(&self) -> Findings {
        let (session, mut findings) = (corten_tenants::backup::Session { kube: self.kube, endpoints: &[] }, Vec::new());
        for DataStore { metadata, spec, status } in self.kube.all("").await? {
            let (name, ready) = (&metadata.name, status.conditions.get(READY));
            let is_inside = spec.endpoints.iter().any(|endpoint| is_inside_cluster(endpoint));
            findings.push(match ready {
                Some(ready) if !ready.is_true() => failure(&ready.message),
                Some(_) if is_inside => {
                    Finding(Level::Ok, format!("DataStore {name} answers the manager, and has authentication on"))
                }
                None if is_inside => warning(format!(
                    "No manager has reported on DataStore {name}; check that one runs with the provider `tenants`"
                )),
                _ => match session.check_store(name).await {
                    Ok(()) => Finding(Level::Ok, format!("DataStore {name} answers, and has authentication on")),
                    Err(error) => failure(error.root_cause().to_string()),
                },
            });
        }
        Ok(findings)
    }
}
