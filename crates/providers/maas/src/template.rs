//! MaasMachineTemplate: tells the autoscaler what a machine would offer before there is one.

use std::sync::Arc;

use corten_api::{
    capi::{self, Cluster},
    maas::{MaasCluster, MaasMachineTemplateSpec},
};
use corten_controller::{Cache, Pass, Reconciler, Wait};

use crate::{
    credentials::{Regions, maas_cluster_of, secret_of},
    region::Region,
};

pub struct Templates {
    pub regions: Arc<Regions>,
    pub clusters: Cache<Cluster>,
    pub maas_clusters: Cache<MaasCluster>,
}

impl Reconciler for Templates {
    type Spec = MaasMachineTemplateSpec;
    type Memory = Option<Arc<Region>>;

    const FINALIZERS: &'static [&'static str] = &[];

    async fn reconcile(&self, pass: &mut Pass<Self::Spec>, held: &mut Self::Memory) -> Result<(), Wait> {
        let spec = &pass.object.spec.template.spec;
        // The least that a server may have: more could leave the autoscaler's pods with nowhere to fit.
        let least = [
            ("cpu", spec.min_cpu, ""),
            ("memory", spec.min_memory, "Mi"),
            ("ephemeral-storage", spec.min_disk_size.unwrap_or(0), "G"),
        ];
        let stated = least.into_iter().filter(|(_, amount, _)| *amount > 0);
        pass.status.capacity =
            stated.map(|(resource, amount, unit)| (resource.into(), format!("{amount}{unit}"))).collect();
        pass.status.node_info.operating_system = Some("linux".into());

        // The machines report any trouble with the image, so the template just goes without.
        if pass.status.node_info.architecture.is_none()
            && let Err(wait) = self.find_architecture(pass, held).await
        {
            pass.retry_later(&wait);
        }
        Ok(())
    }
}

impl Templates {
    /// Only a template that a Cluster uses has credentials to ask with.
    async fn find_architecture(
        &self,
        pass: &mut Pass<MaasMachineTemplateSpec>,
        held: &mut Option<Arc<Region>>,
    ) -> Result<(), Wait> {
        let cluster = capi::cluster_of(&pass.object.metadata).and_then(|key| self.clusters.get(&key, &pass.waker));
        let Some(cluster) = cluster.and_then(|cluster| maas_cluster_of(&cluster, &self.maas_clusters, &pass.waker))
        else {
            return Ok(());
        };
        let region = self.regions.connect(secret_of(&cluster).as_ref(), held, &pass.waker).await?;
        region.turn(pass)?;
        if let [only] = region.image(&pass.object.spec.template.spec.image, false).await?.architectures.as_slice() {
            pass.status.node_info.architecture = Some(only.replace("ppc64el", "ppc64le"));
        }
        Ok(())
    }
}
