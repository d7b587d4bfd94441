//! IPPool: its counts, its Cluster, and a deletion that waits for its addresses.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key, Owner, capi,
    ipam::{IPPool, IPPoolSpec, Usage},
    non_empty,
};
use corten_controller::{Pass, Reconciler, Wait, Waker, Wiring};
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use serde_json::json;

use crate::{
    book::{Book, namespace},
    flavour::{Capi, Flavour, Metal3},
};

/// `status.indexes` is rewritten whole at each change, so it is kept only for a small pool.
const MOST_LISTED: usize = 512;
/// The largest whole number that every reader of JSON keeps exact.
const LARGEST_COUNT: u128 = 1 << 53;

type Gauges = Family<[(&'static str, String); 3], Gauge>;

pub struct Pools {
    book: Arc<Book>,
    gauges: Gauges,
}

/// Takes a pool's samples away with the pool.
pub struct Exported(Gauges, Key);

impl Drop for Exported {
    fn drop(&mut self) {
        for state in ["used", "free"] {
            self.0.remove(&labels(&self.1, state));
        }
    }
}

fn labels(pool: &Key, state: &str) -> [(&'static str, String); 3] {
    [("namespace", pool.namespace().into()), ("pool", pool.name().into()), ("state", state.into())]
}

impl Reconciler for Pools {
    type Spec = IPPoolSpec;
    type Memory = Option<Exported>;

    const FINALIZERS: &'static [&'static str] = &["ippool.ipam.metal3.io"];
    const MARKS_ORIGINAL: bool = true;
    const REST: Duration = Duration::from_millis(500);

    async fn reconcile(&self, pass: &mut Pass<IPPoolSpec>, exported: &mut Self::Memory) -> Result<(), Wait> {
        self.join_cluster(pass).await?;
        let (key, layout) = (pass.object.metadata.key(), self.book.layout(&pass.object)?);
        let used = self.take_stock(pass).await? as i64;
        let free =
            self.book.ledger.survey(&namespace(&pass.object.metadata), &pass.waker, |taken| layout.count_free(taken));
        let free = free.min(LARGEST_COUNT) as i64;
        pass.status.usage = Some(Usage { used, free });

        exported.get_or_insert_with(|| Exported(self.gauges.clone(), key.clone()));
        for (state, count) in [("used", used), ("free", free)] {
            self.gauges.get_or_create(&labels(&key, state)).set(count);
        }
        Ok(())
    }

    async fn clean_up(&self, pass: &mut Pass<IPPoolSpec>, _: &mut Self::Memory) -> Result<(), Wait> {
        if self.take_stock(pass).await? > 0 {
            return Err(Wait::on(
                "WaitingForClaims",
                "Some of the pool's addresses are still in use; it goes once their claims are deleted",
            ));
        }
        self.book.forget(&pass.object.metadata);
        Ok(())
    }

    fn cluster(&self, pool: &IPPool, _: &Waker) -> Option<Key> {
        non_empty(&pool.spec.cluster_name).map(|name| pool.metadata.sibling(name))
    }
}

impl Pools {
    pub fn new(wiring: &mut Wiring, book: Arc<Book>) -> Self {
        let gauges = Gauges::default();
        wiring.manager.registry().register("ip_pool_addresses", "A pool's used and free addresses", gauges.clone());
        Self { book, gauges }
    }

    async fn join_cluster(&self, pass: &mut Pass<IPPoolSpec>) -> Result<(), Wait> {
        let Some(key) = self.cluster(&pass.object, &pass.waker) else { return Ok(()) };
        let cluster = self.book.clusters.get(&key, &pass.waker);
        let cluster = cluster.ok_or_else(|| {
            Wait::on(
                "WaitingForCluster",
                format!("Cluster {} does not exist; create it, or remove spec.clusterName", key.name()),
            )
        })?;
        let (meta, kind) = (&pass.object.metadata, self.book.clusters.kind(&pass.waker));
        if meta.owner(&kind).is_some_and(|owner| owner.uid == cluster.metadata.uid)
            && meta.label(capi::CLUSTER_NAME) == Some(key.name())
        {
            return Ok(());
        }
        let others = meta.owner_references.iter().filter(|owner| !kind.is(&owner.api_version, &owner.kind));
        let owners: Vec<_> = others.cloned().chain([Owner::of(kind, &cluster.metadata)]).collect();
        let labels = json!({ capi::CLUSTER_NAME: key.name(), "cluster.x-k8s.io/provider": "ipam-metal3" });
        Ok(pass.patch(json!({ "metadata": { "labels": labels, "ownerReferences": owners } })).await?)
    }

    /// Lists the pool's addresses in its status, and returns how many there are.
    async fn take_stock(&self, pass: &mut Pass<IPPoolSpec>) -> Result<usize, Wait> {
        pass.status.indexes.clear();
        let used = self.count::<Metal3>(pass).await? + self.count::<Capi>(pass).await?;
        if used > MOST_LISTED {
            pass.status.indexes.clear();
        }
        Ok(used)
    }

    async fn count<F: Flavour>(&self, pass: &mut Pass<IPPoolSpec>) -> Result<usize, Wait> {
        let (shelf, pool) = (F::shelf(&self.book), &pass.object.metadata);
        let addresses = shelf.addresses_by_pool.get(&pool.key(), &pass.waker);
        for address in &addresses {
            let given = F::read(&address.spec);
            if addresses.len() <= MOST_LISTED {
                pass.status.indexes.insert(given.claim.into(), given.ip.into());
            }
            // An address whose claim was removed by force stays taken until someone deletes it, or its pool.
            let unwanted = address.metadata.is_deleting() || pool.is_deleting();
            let claim = pool.sibling(given.claim);
            if unwanted
                && shelf.claims.get(&claim, &pass.waker).is_none()
                && shelf.claims.read_afresh(&claim).await?.is_none()
            {
                shelf.addresses.discard(&address.metadata, &[F::ADDRESS_FINALIZER]).await?;
            }
        }
        Ok(addresses.len())
    }
}
