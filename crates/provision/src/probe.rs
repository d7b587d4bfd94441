//! Asks a BMC what it can do, for a command. Nothing on it is changed.

use std::{sync::Arc, time::Duration};

use corten_api::{Resource, bmc::Method, core::Secret};
use corten_controller::{Kube, Wait};
use corten_redfish::{Pool, Timing};

use crate::{Access, access::identity};

pub struct Probe {
    pool: Pool,
    bundle: Option<Arc<str>>,
}

impl Probe {
    /// `bundle` is as the manager's `--bmc-ca`.
    pub fn new(patience: Duration, bundle: Option<&str>) -> Self {
        let timing = Timing { request: patience, pause: Duration::from_secs(1), lockout: Duration::MAX };
        Self { pool: Pool::new(timing), bundle: bundle.map(Into::into) }
    }

    /// Succeeds if the server could be booted in the way that its host asks for.
    pub async fn try_out(&self, kube: &Kube, access: &Access) -> Result<(), Wait> {
        let secret = kube.get(Secret::KIND, &access.credentials).await?.ok_or_else(|| access.lacks_secret())?;
        let authority = match &access.authority {
            Some(key) => kube.get(Secret::KIND, key).await?,
            None => None,
        };
        let (trust, credentials) = access.login(&secret, authority.as_ref(), self.bundle.as_ref())?;
        let (failed, lack) = (|error| access.explain(&error), |what: &str| Err(Wait::fault("BMCError", what)));
        let bmc = self.pool.connect(access.address.clone(), trust, credentials).map_err(failed)?;
        let outcome = async {
            let system = bmc.system().await.map_err(failed)?;
            identity(&system)?;
            if !bmc.has_boot_override(&system).await.map_err(failed)? {
                return lack("The BMC offers no boot override; update its firmware");
            }
            if access.method == Method::VirtualMedia && !bmc.has_virtual_cd(&system).await.map_err(failed)? {
                return lack(
                    "The BMC has no virtual CD drive; give it the licence for one, or boot the host from the network",
                );
            }
            Ok(())
        };
        let outcome = outcome.await;
        bmc.log_out().await;
        outcome
    }
}
