//! A tenant takes one minor version at a time, and leaves no kubelet too far behind.

use corten_api::steward::Version;
use corten_controller::Wait;

use super::{TenantPass, Tenants, certificates::Issued, invalid};
use crate::record::Record;

const UPGRADE_ALLOWED: &str = "UpgradeAllowed";

impl Tenants {
    /// The version to run: the one asked for, unless that would be too long a step.
    pub(super) async fn version(
        &self,
        pass: &mut TenantPass,
        record: &Record,
        issued: &Issued,
    ) -> Result<Version, Wait> {
        let wanted: Version = pass.object.spec.kubernetes.version.parse().map_err(|why| invalid(&why))?;
        let [running, target] =
            [&record.running, &record.target].map(|text| text.as_ref().and_then(|text| text.parse::<Version>().ok()));
        let target = target.or(running.clone()).unwrap_or(wanted.clone());
        let mut allowed = wanted.may_follow(running.as_ref(), &target).map_err(|why| Wait::fault("VersionSkew", why));
        if allowed.is_ok()
            && running.is_some()
            && wanted.minor > target.minor
            && pass.status.conditions.is_true(corten_api::condition::READY)
        {
            allowed = self.check_kubelets(issued, &wanted).await.inspect_err(|wait| pass.retry_later(wait));
        }
        let shown = allowed
            .as_ref()
            .copied()
            .map_err(|wait| Wait::fault(wait.reason, format!("{}. The control plane stays at {target}", wait.message)));
        pass.condition(UPGRADE_ALLOWED, shown.as_ref().copied());
        Ok(if allowed.is_ok() { wanted } else { target })
    }
}
