//! Hosts and addresses that are held for no machine.

use std::collections::{BTreeMap, BTreeSet};

use corten_api::{
    Resource,
    ipam::{CapiAddress, CapiClaim, IPAddress, IPClaim, IPPool},
    metal3::Metal3Machine,
};

use super::{Findings, Patient, or_ok, warning};
use crate::hosts::Host;

impl Patient<'_> {
    /// Each holder is read after what it holds, and is made before it.
    pub(super) async fn leftovers(&self) -> Findings {
        let mut findings = Vec::new();
        for host in Host::all(self.kube, self.namespace, "").await?.iter().filter(|host| host.consumer.is_some()) {
            if let (Some(None), Some(user)) = (host.machine(self.kube).await?, &host.consumer) {
                let cure = format!(
                    "If the server is dead, `corten hosts retire -n {} {}`; if it is not, remove its image and its consumerRef to have it wiped",
                    host.namespace, host.name
                );
                findings.push(warning(format!(
                    "{host} is held by {} {}, which does not exist. {cure}",
                    user.kind, user.name
                )));
            }
        }
        let (own, theirs) =
            tokio::try_join!(self.kube.all::<IPAddress>(self.namespace), self.kube.all::<CapiAddress>(self.namespace))?;
        let (claims, their_claims) =
            tokio::try_join!(self.kube.all::<IPClaim>(self.namespace), self.kube.all::<CapiClaim>(self.namespace))?;
        let machines = BTreeSet::from_iter(
            self.kube.all::<Metal3Machine>(self.namespace).await?.iter().map(|it| it.metadata.key()),
        );
        let claims = BTreeMap::from_iter(
            claims
                .iter()
                .map(|it| &it.metadata)
                .chain(their_claims.iter().map(|it| &it.metadata))
                .map(|it| (it.key(), it)),
        );
        let own = own.iter().map(|it| (IPAddress::KIND, &it.metadata, &it.spec.address, &it.spec.claim.name));
        let theirs = theirs
            .iter()
            .filter(|it| it.spec.pool_ref.is(&IPPool::KIND))
            .map(|it| (CapiAddress::KIND, &it.metadata, &it.spec.address, &it.spec.claim_ref.name));
        for (kind, meta, address, claim) in own.chain(theirs) {
            let why = match claims.get(&meta.sibling(claim)).map(|claim| claim.annotation(corten_metal3::FOR_MACHINE)) {
                None => format!(
                    "its claim {claim} does not exist. If nothing uses it, `kubectl -n {} delete {} {}`",
                    meta.namespace,
                    kind.crd_name(),
                    meta.name
                ),
                Some(Some(machine)) if !machines.contains(&meta.sibling(machine)) => {
                    format!(
                        "its Metal3Machine {machine} does not exist. It is freed once that machine's host is wiped or retired"
                    )
                }
                Some(_) => continue,
            };
            findings
                .push(warning(format!("The address {address} in namespace {} is taken, and {why}", meta.namespace)));
        }
        or_ok(findings, "Every host and address that is taken has its machine or its claim")
    }
}
