//! Metal3DataTemplate: shows who uses it, and outlives them.

use std::{sync::Arc, time::Duration};

use corten_api::metal3::{ClaimIndex, Metal3DataTemplateSpec};
use corten_controller::{Pass, Reconciler, Wait};

use crate::data::Data;

/// `status.indexes` is rewritten whole at each change, so it is kept only while it is short.
const MOST_LISTED: usize = 512;

pub struct DataTemplates(pub Arc<Data>);

impl Reconciler for DataTemplates {
    type Spec = Metal3DataTemplateSpec;
    type Memory = ();

    const FINALIZERS: &'static [&'static str] = &["metal3datatemplate.infrastructure.cluster.x-k8s.io"];
    const MARKS_ORIGINAL: bool = true;
    const REST: Duration = Duration::from_millis(500);

    async fn reconcile(&self, pass: &mut Pass<Self::Spec>, (): &mut ()) -> Result<(), Wait> {
        self.list_users(pass);
        Ok(())
    }

    async fn clean_up(&self, pass: &mut Pass<Self::Spec>, (): &mut ()) -> Result<(), Wait> {
        match self.list_users(pass) {
            0 => Ok(()),
            _ => Err(Wait::on(
                "InUse",
                "Machines still have data from this template; it goes when the last of them is deleted",
            )),
        }
    }
}

impl DataTemplates {
    fn list_users(&self, pass: &mut Pass<Metal3DataTemplateSpec>) -> usize {
        let users = self.0.by_template.get(&pass.object.metadata.key(), &pass.waker);
        let listed = users.iter().filter(|_| users.len() <= MOST_LISTED);
        pass.status.indexes =
            listed.map(|data| ClaimIndex { name: data.spec.claim.name.clone(), index: data.spec.index }).collect();
        pass.status.indexes.sort_unstable_by_key(|user| user.index);
        users.len()
    }
}
