//! DataStore: whether it is fit for tenants, who uses it, and the upkeep of the one that corten installed.

use std::{sync::Arc, time::Duration};

use corten_api::{
    Key,
    steward::{DataStoreSpec, TenantControlPlane},
};
use corten_controller::{Index, Pass, Reconciler, Wait, Wiring};
use tokio::time::Instant;

use crate::{Settings, issuer::Issuer, managed_etcd, record::Record, storage::Stores};

pub struct DataStores {
    stores: Arc<Stores>,
    issuer: Arc<Issuer>,
    users: Index<TenantControlPlane>,
    check_interval: Duration,
    home: String,
    namespace: Option<String>,
}

impl Reconciler for DataStores {
    type Spec = DataStoreSpec;
    /// When it was last found fit, at which generation.
    type Memory = Option<(Instant, i64)>;

    const FINALIZERS: &'static [&'static str] = &["corten/datastore-in-use"];
    const REST: Duration = Duration::from_millis(500);

    async fn reconcile(&self, pass: &mut Pass<DataStoreSpec>, checked: &mut Self::Memory) -> Result<(), Wait> {
        self.list_users(pass);
        let object = pass.object.clone();
        let is_managed = object.metadata.annotation(managed_etcd::ANNOTATION) == Some(&self.home);
        if is_managed {
            let mut desk = self.issuer.desk(&pass.waker);
            managed_etcd::issue(&mut desk, &self.home).await?;
            desk.patience().into_iter().for_each(|patience| pass.wake_in(patience));
        }
        let store = self.stores.get(&object.metadata.name, &pass.waker).await?;
        let age =
            checked.filter(|(_, generation)| *generation == object.metadata.generation).map(|(at, _)| at.elapsed());
        let left = age.and_then(|age| self.check_interval.checked_sub(age));
        pass.wake_in(left.unwrap_or(self.check_interval));
        if left.is_none() {
            if is_managed {
                managed_etcd::maintain(&store, pass).await?;
            }
            store.check_authentication().await.map_err(|wait| {
                pass.retry_later(&wait);
                wait.as_news()
            })?;
            *checked = Some((Instant::now(), object.metadata.generation));
        }
        Ok(())
    }

    async fn clean_up(&self, pass: &mut Pass<DataStoreSpec>, checked: &mut Self::Memory) -> Result<(), Wait> {
        self.list_users(pass);
        let Some(user) = pass.status.used_by.first().cloned() else { return Ok(()) };
        // Its tenants still need their certificates renewed.
        if let Err(wait) = self.reconcile(pass, checked).await {
            pass.retry_later(&wait);
        }
        Err(Wait::on(
            "InUse",
            format!("Tenants such as {user} keep their data here; it goes when the last of them is deleted"),
        ))
    }

    /// Of several managers that each have one namespace, only the one for corten's own attends to DataStores.
    fn ignores(&self, _: &corten_api::steward::DataStore) -> bool {
        self.namespace.as_ref().is_some_and(|namespace| *namespace != self.home)
    }
}

impl DataStores {
    pub fn new(wiring: &mut Wiring, stores: Arc<Stores>, issuer: Arc<Issuer>, settings: &Settings) -> Self {
        let users = wiring
            .cache::<TenantControlPlane>()
            .index(|tenant| Vec::from_iter(Record::read(tenant).ok().flatten().map(|it| Key::new("", &it.data_store))));
        let (home, namespace) =
            (wiring.manager.settings.system_namespace.clone(), wiring.manager.settings.namespace.clone());
        Self { stores, issuer, users, check_interval: settings.check_interval, home, namespace }
    }

    fn list_users(&self, pass: &mut Pass<DataStoreSpec>) {
        pass.status.used_by = self
            .users
            .get(&pass.object.metadata.key(), &pass.waker)
            .iter()
            .map(|tenant| tenant.metadata.key().to_string())
            .collect();
    }
}
