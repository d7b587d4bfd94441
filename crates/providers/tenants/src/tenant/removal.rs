//! Deleting a tenant: its pods stop, and only then are its keys erased.

use std::time::Duration;

use corten_api::{
    Key, Meta, Resource,
    core::Secret,
    loose::{Any, POD},
    steward::KEEP_DATA,
};
use corten_controller::{Error, Kube, Patch, Selection, Wait, Waker};
use serde_json::json;

use super::{TenantPass, Tenants};
use crate::{
    record::{ANNOTATION, AUTHORITIES, Record},
    render::{NAME, part},
};

const STEWARDS_SECRET_FINALIZER: &str = "finalizer.steward.butlerlabs.dev/datastore-secret";

pub(super) fn keeps_data(tenant: &Meta) -> bool {
    tenant.annotation(KEEP_DATA).is_some_and(|keep| keep != "false")
}

pub async fn has_pods(kube: &Kube, tenant: &Key) -> Result<bool, Error> {
    let selection = Selection {
        namespace: tenant.namespace().into(),
        labels: format!("{NAME}={}", tenant.name()),
        ..Selection::default()
    };
    Ok(!kube.list::<Any>(POD, &selection).await?.is_empty())
}

impl Tenants {
    pub(super) async fn remove(&self, pass: &mut TenantPass) -> Result<(), Wait> {
        let meta = pass.object.metadata.clone();
        self.stop_pods(pass).await?;
        match Record::read(&pass.object) {
            record if keeps_data(&meta) => {
                if let Ok(Some(record)) = record {
                    self.keep_authorities(pass, &record).await?;
                }
                pass.event("DataKept", "The tenant's keys and CAs stay, for the next tenant of this name");
            }
            Ok(None) => {}
            Ok(Some(record)) => {
                let erase = async {
                    self.stores
                        .get(&record.data_store, &pass.waker)
                        .await?
                        .erase(&record, &meta.key(), &self.leadership)
                        .await
                };
                erase.await.map_err(|wait| leave_behind(&wait))?;
            }
            Err(wait) => return Err(leave_behind(&wait)),
        }

        let config = self.issuer.secrets.get_once(&part(&meta, "datastore-config"), &pass.waker).await?;
        if let Some((seen, patch)) = config
            .as_ref()
            .and_then(|it| Some((&it.metadata, Patch::without_finalizers(&it.metadata, &[STEWARDS_SECRET_FINALIZER])?)))
        {
            self.issuer.kube.patch::<Any>(Secret::KIND, seen, patch).await?;
        }
        Ok(())
    }

    /// Kept data is of no use without them. They also carry the record to the next tenant of this name.
    async fn keep_authorities(&self, pass: &TenantPass, record: &Record) -> Result<(), Wait> {
        let meta = &pass.object.metadata;
        for role in AUTHORITIES {
            let secret = Meta::named(&part(meta, role));
            let patch =
                json!({ "metadata": { "ownerReferences": null, "annotations": { ANNOTATION: record.text() } } });
            let kept = self.issuer.kube.patch::<Any>(Secret::KIND, &secret, Patch::Merge(patch)).await;
            kept.map(drop).or_else(Error::ignore_not_found)?;
        }
        Ok(())
    }

    pub(super) async fn kept_record(&self, pass: &TenantPass) -> Result<Option<Record>, Wait> {
        let meta = &pass.object.metadata;
        let secret = self.issuer.secrets.get_once(&part(meta, "ca"), &Waker::nobody()).await?;
        Record::parse(secret.as_ref().and_then(|secret| secret.metadata.annotation(ANNOTATION)))
    }

    /// Succeeds once no pod is left.
    pub(super) async fn stop_pods(&self, pass: &mut TenantPass) -> Result<(), Wait> {
        let key = pass.object.metadata.key();
        if let Some(deployment) = self.deployments.get(&key, &pass.waker) {
            self.deployments.discard(deployment.meta(), &[]).await?;
        }
        if has_pods(&self.issuer.kube, &key).await? {
            pass.wake_in(Duration::from_secs(1));
            return Err(Wait::on(
                "StoppingPods",
                "Waiting for the control plane's pods to stop; if their node is dead, delete them by force",
            ));
        }
        Ok(())
    }
}

fn leave_behind(wait: &Wait) -> Wait {
    Wait::outage(
        wait.reason,
        format!(
            "The tenant's data cannot be erased. {}. To leave it behind, annotate this object {KEEP_DATA}=true",
            wait.message
        ),
    )
}
