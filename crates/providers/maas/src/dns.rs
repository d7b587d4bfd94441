//! The API endpoint as a MAAS DNS record that follows the control plane machines.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use corten_api::{
    Key,
    capi::{self, Cluster},
    maas::{AddressChoice, MaasCluster, MaasMachine},
    non_empty,
};
use corten_contract::{cluster::endpoint_in_force, machine::owner};
use corten_controller::{Cache, Index, Wait, Waker, Wiring};
use corten_maas_client::{DnsRecord, Error, Machine, Power, Status};
use jiff::Timestamp;

use crate::{
    allocation::{Allocation, Ownership, server_of},
    region::Region,
};

/// On a MaasCluster whose record corten made. The record's name is worked out from it.
pub const TOKEN: &str = "corten/maas-dns-token";
/// On a MaasCluster whose record someone else made: corten keeps its addresses, and never deletes it.
pub const ADOPTED: &str = "corten/maas-dns-adopted";

const TTL: u32 = 10;

#[derive(Clone)]
pub struct Record {
    pub name: String,
    pub adopted: bool,
    cluster: Key,
    choice: AddressChoice,
    /// What corten last saw or put there.
    published: Vec<IpAddr>,
}

impl Record {
    /// The record that corten keeps for a cluster, if the endpoint is not the user's own.
    pub fn of(maas_cluster: &MaasCluster, cluster: Option<&Cluster>) -> Option<Self> {
        let (meta, spec) = (&maas_cluster.metadata, &maas_cluster.spec);
        let key = capi::cluster_of(meta).filter(|_| meta.annotation(capi::MANAGED_BY).is_none())?;
        let host = endpoint_in_force(&spec.control_plane_endpoint, cluster).map(|endpoint| endpoint.host.as_str());
        let made = made_name(maas_cluster).filter(|name| host.is_none_or(|host| host == name));
        let adopted = meta.annotation(ADOPTED).filter(|name| host.is_none_or(|host| host == *name));
        let (name, adopted) = made.map(|name| (name, false)).or(adopted.map(|name| (name.into(), true)))?;
        Some(Self {
            name,
            adopted,
            cluster: key,
            choice: spec.api_server_address.clone(),
            published: maas_cluster.status.network.addresses.clone(),
        })
    }
}

/// Tied to the object's namespace and name, so that a copy of it gets another record.
pub fn made_name(cluster: &MaasCluster) -> Option<String> {
    let meta = &cluster.metadata;
    let digest = corten_pki::digest(&[&meta.namespace, &meta.name, meta.annotation(TOKEN)?]);
    // One label of at most 63 characters: MAAS takes whatever follows a dot for a domain.
    let stem: String = capi::cluster_of(meta)?.name().replace('.', "-").chars().take(56).collect();
    Some(format!("{stem}-{}.{}", &digest[..6], cluster.spec.dns_domain.trim().trim_matches('.')))
}

pub fn address(server: &Machine, choice: &AddressChoice) -> Option<IpAddr> {
    let (name, tag) = (non_empty(&choice.interface_name), non_empty(&choice.interface_tag));
    let on_wanted_interface = |ip: &IpAddr| {
        (name.is_none() && tag.is_none())
            || server.interface_set.iter().any(|interface| {
                name.is_none_or(|name| interface.name == name)
                    && tag.is_none_or(|tag| interface.tags.iter().any(|has| has == tag))
                    && interface.links.iter().chain(&interface.discovered).any(|link| link.ip_address == Some(*ip))
            })
    };
    let mut candidates = server.ip_addresses.iter().copied().filter(on_wanted_interface);
    match choice.parsed_subnets().ok()?.as_slice() {
        [] => candidates.next(),
        subnets => subnets.iter().find_map(|subnet| candidates.clone().find(|ip| subnet.contains(ip))),
    }
}

/// A control plane machine that has an address and is not being deleted.
#[derive(Debug)]
struct Member {
    fitness: Fitness,
    created: Option<Timestamp>,
    address: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Serving,
    /// Has served, and is now off, unwell or being drained.
    Doubtful,
    Installing,
}

/// Every member that serves. Failing that, the likeliest ones, since an empty record helps nobody.
fn wanted(members: &[Member]) -> BTreeSet<IpAddr> {
    let Some(best) = members.iter().min_by_key(|member| (member.fitness, member.created)) else {
        return BTreeSet::new();
    };
    match best.fitness {
        // `kubeadm init` needs the name to lead to its own server.
        Fitness::Installing => [best.address].into(),
        fitness => members.iter().filter(|member| member.fitness == fitness).map(|member| member.address).collect(),
    }
}

pub struct Dns {
    control_planes: Index<MaasMachine>,
    machines: Cache<capi::Machine>,
}

impl Dns {
    pub fn new(wiring: &mut Wiring) -> Self {
        let control_planes = wiring.cache::<MaasMachine>().index(|machine| {
            let meta = &machine.metadata;
            meta.label(capi::CONTROL_PLANE).and_then(|_| capi::cluster_of(meta)).into_iter().collect()
        });
        Self { control_planes, machines: wiring.cache() }
    }

    /// Creates the record if need be, and gives it the right addresses, which it returns.
    pub async fn publish(
        &self,
        region: &Region,
        user: &str,
        record: &Record,
        waker: &Waker,
    ) -> Result<BTreeSet<IpAddr>, Wait> {
        let _editing = region.limits.editing_dns.lock().await;
        let failed = |error| explain(region, &record.name, error);
        let stored = region.client.dns_record(&record.name).await.map_err(failed)?;
        let members = self.members(region, user, record, &stored.as_ref().map(held).unwrap_or_default(), waker).await?;
        let addresses = wanted(&members);
        match stored {
            Some(stored) if is_foreign(record, &stored, &members, &[]) => {
                let message = format!(
                    "The record {} holds no address of this cluster, so corten leaves it alone; empty it in MAAS if it is this cluster's",
                    record.name
                );
                return Err(Wait::fault("LoadBalancerFailed", message));
            }
            Some(stored) => update(region, &stored, &addresses).await.map_err(failed)?,
            None => drop(
                region
                    .client
                    .create_dns_record(&record.name, TTL, &Vec::from_iter(addresses.clone()))
                    .await
                    .map_err(failed)?,
            ),
        }
        Ok(addresses)
    }

    /// Makes sure that the record holds no server that is being given back.
    pub async fn withdraw(
        &self,
        region: &Region,
        user: &str,
        record: &Record,
        leaving: &[IpAddr],
        waker: &Waker,
    ) -> Result<(), Wait> {
        let _editing = region.limits.editing_dns.lock().await;
        let Some(stored) = find(region, &record.name).await? else { return Ok(()) };
        let members = self.members(region, user, record, &held(&stored), waker).await?;
        if is_foreign(record, &stored, &members, leaving) {
            return Ok(());
        }
        update(region, &stored, &wanted(&members)).await.map_err(|error| explain(region, &record.name, error))
    }

    async fn members(
        &self,
        region: &Region,
        user: &str,
        record: &Record,
        held: &[IpAddr],
        waker: &Waker,
    ) -> Result<Vec<Member>, Wait> {
        let mut members = Vec::new();
        for machine in
            self.control_planes.get(&record.cluster, waker).iter().filter(|machine| !machine.metadata.is_deleting())
        {
            let allocation = Allocation::read(&machine.metadata).unwrap_or_default();
            let Ok(Some(id)) = server_of(machine, allocation.as_ref()) else { continue };
            let sighting = match region.poller.latest(&id, waker) {
                // MAAS assigns addresses just after it has answered a deployment.
                Some(sighting) if !sighting.as_deref().is_some_and(awaits_address) => sighting,
                _ => region.read(&id).await?,
            };
            if Ownership::of(sighting.as_deref(), &machine.metadata, allocation.as_ref(), user) == Ownership::NotOurs {
                // With other credentials than it was allocated by, it may well be running: it keeps its place.
                if allocation.is_some_and(|it| it.believes(region.client.endpoint(), user, sighting.is_some()).is_err())
                {
                    let known = machine.status.addresses.iter().filter_map(|it| it.address.parse().ok());
                    let kept = known.filter(|ip| held.contains(ip));
                    members.extend(kept.map(|address| Member { fitness: Fitness::Doubtful, created: None, address }));
                }
                continue;
            }
            let owner = owner(&machine.metadata).and_then(|key| self.machines.get(&key, waker));
            members.extend(sighting.and_then(|server| {
                let fitness = fitness(machine, owner, &server)?;
                // A choice that fits nothing, such as a typo, must not take a published server out.
                let published = || server.ip_addresses.iter().copied().find(|ip| held.contains(ip));
                let address = address(&server, &record.choice).or_else(published)?;
                Some(Member { fitness, created: machine.metadata.creation_timestamp, address })
            }));
        }
        Ok(members)
    }
}

fn awaits_address(server: &Machine) -> bool {
    matches!(server.status, Status::Allocated | Status::Deploying) && server.ip_addresses.is_empty()
}

fn fitness(machine: &MaasMachine, owner: Option<Arc<capi::Machine>>, server: &Machine) -> Option<Fitness> {
    let has_node = owner.as_ref().is_some_and(|owner| owner.status.node_ref.is_some());
    let staying = owner.is_some_and(|owner| !owner.metadata.is_deleting());
    Some(match server.status {
        Status::Releasing | Status::FailedReleasing => return None,
        Status::Deployed if has_node && staying && server.power_state != Power::Off => Fitness::Serving,
        // The providerID outlives a move or a restore, which empties every Machine's status for a while.
        _ if non_empty(&machine.spec.provider_id).is_some() => Fitness::Doubtful,
        _ => Fitness::Installing,
    })
}

fn held(stored: &DnsRecord) -> Vec<IpAddr> {
    stored.ip_addresses.iter().filter_map(|address| address.ip).collect()
}

/// A typed-in name must not let one cluster take over another's record.
fn is_foreign(record: &Record, stored: &DnsRecord, members: &[Member], leaving: &[IpAddr]) -> bool {
    let mut ours = members.iter().map(|member| &member.address).chain(leaving).chain(&record.published);
    let held = held(stored);
    record.adopted && !held.is_empty() && !ours.any(|address| held.contains(address))
}

async fn update(region: &Region, stored: &DnsRecord, addresses: &BTreeSet<IpAddr>) -> Result<(), Error> {
    let held: Option<BTreeSet<_>> = stored.ip_addresses.iter().map(|address| address.ip).collect();
    if held.as_ref() != Some(addresses) {
        region.client.set_dns_addresses(stored.id, &Vec::from_iter(addresses.clone())).await?;
    }
    Ok(())
}

/// A record in a domain that does not exist does not exist either.
async fn find(region: &Region, name: &str) -> Result<Option<DnsRecord>, Wait> {
    match region.client.dns_record(name).await {
        Err(error) if error.status() == Some(404) => Ok(None),
        answer => answer.map_err(|error| explain(region, name, error)),
    }
}

pub async fn delete(region: &Region, name: &str) -> Result<(), Wait> {
    let Some(stored) = find(region, name).await? else { return Ok(()) };
    region.client.delete_dns_record(stored.id).await.map_err(|error| explain(region, name, error))
}

pub fn needs_admin(name: &str) -> String {
    format!(
        "Only an admin's key may write the DNS record {name}. Use one, or set spec.controlPlaneEndpoint to an address of your own"
    )
}

fn explain(region: &Region, name: &str, error: Error) -> Wait {
    let message = match error.status() {
        Some(403) => needs_admin(name),
        Some(404) => format!(
            "MAAS has no domain {}; create it there, or set spec.controlPlaneEndpoint to an address of your own. spec.dnsDomain cannot change, so a typo in it means making the cluster again",
            name.split_once('.').unwrap_or_default().1
        ),
        _ => return region.failed(&format!("keep the DNS record {name}"))(error),
    };
    Wait::outage("LoadBalancerFailed", message)
}

#[cfg(test)]
mod tests {
    use super::{Fitness::*, *};

    fn published(fitnesses: &[Fitness]) -> Vec<u8> {
        let member = |(index, &fitness)| Member {
            fitness,
            created: Timestamp::from_second(index as i64).ok(),
            address: [10, 0, 0, index as u8].into(),
        };
        let members: Vec<_> = fitnesses.iter().enumerate().map(member).collect();
        (0..9).filter(|index| wanted(&members).contains(&[10, 0, 0, *index].into())).collect()
    }

    #[test]
    fn the_record_holds_the_fittest_and_is_never_empty_while_there_is_a_member() {
        assert_eq!(published(&[Serving, Doubtful, Serving, Installing]), [0, 2]);
        assert_eq!(published(&[Doubtful, Installing, Doubtful]), [0, 2]);
        assert_eq!(published(&[Installing, Installing]), [0]);
        assert_eq!(published(&[]), [0; 0]);
    }
}
