//! Beskar7Cluster: the endpoint is the user's or a hosted control plane's, and the failure domains are the hosts' zones.

use std::time::Duration;

use corten_api::{
    beskar7::{Beskar7ClusterSpec, Beskar7ClusterStatus, Beskar7Machine, PhysicalHost, ZONE},
    capi::{Cluster, Contract, Endpoint, FailureDomain, FailureDomains},
};
use corten_contract::cluster::{Backend, Fields, endpoint_in_force};
use corten_controller::{Cache, Holding, Ledger, Pass, Wait, Waker, Wiring};

pub struct Clusters {
    clusters: Cache<Cluster>,
    /// By a digest of the name. Unlike an index, it wakes nobody for the many other changes to a host.
    zones: Ledger<String>,
}

impl Clusters {
    pub fn new(wiring: &mut Wiring) -> Self {
        let zones = Ledger::default();
        zones.track(&wiring.cache(), |host: &PhysicalHost| {
            let holding = |zone: &str| {
                let number = u128::from_str_radix(&corten_pki::digest(&[zone])[..30], 16).ok()?;
                Some(Holding { scope: host.metadata.sibling(""), number, holder: zone.into() })
            };
            Vec::from_iter(host.metadata.label(ZONE).filter(|zone| !zone.is_empty()).and_then(holding))
        });
        Self { clusters: wiring.cache(), zones }
    }
}

impl Backend for Clusters {
    type Spec = Beskar7ClusterSpec;
    type Machine = Beskar7Machine;
    type Memory = ();

    const FINALIZER: &'static str = "beskar7cluster.infrastructure.cluster.x-k8s.io";

    fn endpoint(spec: &Beskar7ClusterSpec) -> &Endpoint {
        &spec.control_plane_endpoint
    }

    /// They are not in the spec.
    fn show_failure_domains(_: &Beskar7ClusterSpec, _: Contract, _: &mut Beskar7ClusterStatus) {}

    fn fields(status: &mut Beskar7ClusterStatus) -> Fields<'_> {
        Fields { ready: Some(&mut status.ready), initialization: &mut status.initialization }
    }

    async fn prepare(
        &self,
        pass: &mut Pass<Beskar7ClusterSpec>,
        (): &mut (),
        cluster: &Cluster,
    ) -> Result<Option<String>, Wait> {
        let (scope, own) = (pass.object.metadata.sibling(""), pass.object.spec.control_plane_endpoint.clone());
        let numbers: Vec<_> = self.zones.survey(&scope, &pass.waker, |taken| taken.iter().cloned().flatten().collect());
        let mut zones: Vec<_> = numbers
            .into_iter()
            .filter_map(|it| self.zones.holders(&scope, it, &Waker::nobody(), |_| true).pop())
            .collect();
        zones.sort();
        let domains =
            zones.into_iter().map(|name| FailureDomain { name, control_plane: Some(true), ..FailureDomain::default() });
        pass.status.failure_domains =
            FailureDomains::shaped(Contract::of(self.clusters.kind(&pass.waker)), domains.collect());

        let unset = Wait::on(
            "ControlPlaneEndpointNotSet",
            "Set spec.controlPlaneEndpoint, unless the control plane is a hosted one",
        );
        let is_known = endpoint_in_force(&own, Some(cluster)).is_some();
        pass.condition("ControlPlaneEndpointReady", if is_known { Ok(()) } else { Err(&unset) });
        // The rest of this pass completes the spec's.
        if is_known && (own.host.is_empty() || own.port == 0) {
            pass.wake_in(Duration::from_millis(100));
        }
        pass.status.control_plane_endpoint = own;
        Ok(None)
    }

    async fn dismantle(&self, _: &mut Pass<Beskar7ClusterSpec>, (): &mut (), _: Option<&Cluster>) -> Result<(), Wait> {
        Ok(())
    }
}
