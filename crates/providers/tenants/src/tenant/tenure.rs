//! A tenant starts only on its own data, or on a place that is empty and that no other has.

use std::sync::Arc;

use corten_controller::Wait;

use super::{Memory, TenantPass, Tenants, remember};
use crate::{
    record::Record,
    storage::{Store, Tenure},
};

impl Tenants {
    /// Makes sure that the datastore holds this tenant's data, or has a place for it if it has none yet.
    pub(super) async fn storage(
        &self,
        pass: &mut TenantPass,
        memory: &mut Memory,
    ) -> Result<(Record, Arc<Store>), Wait> {
        let (object, key) = (pass.object.clone(), pass.object.metadata.key());
        let wanted = Record::new(&object, &self.settings.datastore);
        let stored = match Record::read(&object)? {
            None => self.kept_record(pass).await?,
            own => own,
        };
        // Until it has a place, a tenant follows its spec, so that a wrong name or a clash can be corrected.
        let record = match stored {
            Some(stored) if stored.ca.is_some() || memory.checked_store.is_some() => stored,
            Some(stored) => Record { id: stored.id, ..wanted },
            None => wanted,
        };
        // The tenant's user can edit the record, and gets a certificate for whomever it names.
        let place = [&record.id, &record.schema, &record.user].map(String::clone);
        if !place[1..].iter().all(|name| corten_api::steward::is_storage_name(name)) {
            let message =
                "The tenant's record names a schema or a user that no tenant may have; restore it from a backup";
            return Err(Wait::fault("TenantRecordUnreadable", message));
        }
        let store = self.stores.get(&record.data_store, &pass.waker).await?;
        let is_running = self.deployments.peek(&key).is_some_and(|it| it.0.rest["spec"]["replicas"] != 0);
        let is_starting =
            record.ca.is_some() && !is_running && object.spec.control_plane.deployment.replicas != Some(0);
        if !is_starting
            && memory
                .checked_store
                .as_ref()
                .is_some_and(|(checked, known)| Arc::ptr_eq(checked, &store) && *known == place)
        {
            return Ok((record, store));
        }

        store.check_authentication().await?;
        remember(pass, &record).await?;
        pass.hold().await?;
        if record.ca.is_some() && store.tenure(&record, &key).await? != Tenure::Ours {
            memory.checked_store = None;
            return Err(self.data_lost(pass, &record).await);
        }
        if !self.leadership.holds() {
            return Err(corten_controller::Error::NotLeader.into());
        }
        let made_by_steward =
            object.status.storage["setup"]["schema"] == record.schema.as_str() && record.running.is_some();
        store.claim(&record, &key, made_by_steward).await.inspect_err(|wait| pass.retry_later(wait))?;
        memory.checked_store = Some((store.clone(), place));
        Ok((record, store))
    }

    /// Scaling to zero is still obeyed, since a restore needs the pods gone.
    async fn data_lost(&self, pass: &mut TenantPass, record: &Record) -> Wait {
        if pass.object.spec.control_plane.deployment.replicas == Some(0)
            && let Err(wait) = self.stop_pods(pass).await
        {
            return wait;
        }
        let cure = "Point the DataStore at the etcd that has it, or use `corten tenants restore`";
        let wait = Wait::fault(
            "DataMissing",
            format!("DataStore {} does not hold this tenant's data, so it is not started. {cure}", record.data_store),
        );
        pass.retry_later(&wait);
        wait
    }
}
