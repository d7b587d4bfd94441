//! One host's dealings with its BMC: reading it no more often than needed, and carrying out steps.

use std::{sync::Arc, time::Duration};

use corten_agent_protocol::{Bios, Cpu, Firmware, Hardware, Nic, SystemVendor};
use corten_api::{Key, core::Secret};
use corten_controller::{Error as KubeError, Wait};
use corten_redfish::{Bmc, Error, Power, Reset, Source, System};
use tokio::time::Instant;

use crate::{
    Access, Fleet, Method, Stop,
    boot::Media,
    decide::{Start, Step},
};

/// In steps' intervals: how long a request gets to take effect before it is sent again.
const BEFORE_REPEATING: u32 = 15;

/// A connection, and what it was made from.
pub struct Link {
    pub access: Access,
    pub secret: Arc<Secret>,
    /// Of that and of the Secret with the CA.
    pub revisions: [u64; 2],
    pub bmc: Bmc,
}

/// The step that is under way.
pub struct Sent {
    pub step: Step,
    first: Instant,
    last: Instant,
    /// Whether the boot source is set, so that a repeat cannot pull the medium from under a server that is starting.
    pub is_prepared: bool,
    pub outcome: Result<(), Wait>,
}

impl Link {
    /// Sends the step unless that has just been done. Returns whether it did.
    pub async fn carry_out(
        &self,
        fleet: &Fleet,
        system: &System,
        step: &Step,
        sent: &mut Option<Sent>,
    ) -> Result<bool, Wait> {
        let now = Instant::now();
        let earlier = sent.as_ref().filter(|sent| sent.step == *step);
        let first = earlier.map_or(now, |sent| sent.first);
        let patience = fleet.settings.bmc_step_interval * BEFORE_REPEATING;
        if let Some(recent) = earlier.filter(|sent| now - sent.last < patience) {
            return recent.outcome.clone().map(|()| false);
        }
        let mut is_prepared = earlier.is_some_and(|sent| sent.is_prepared);
        let is_overdue = now - first >= fleet.settings.deadlines.shutdown_timeout;
        let media = match step {
            Step::On(Start::Installer(id)) if !is_prepared => Some(fleet.boot.installer_media(&self.boot(id)).await?),
            _ => None,
        };
        let send = async {
            let reset = match step {
                Step::Off(Stop::Soft) if !is_overdue => Reset::Shutdown,
                Step::Off(_) => Reset::ForceOff,
                Step::Eject => return self.eject(system).await,
                Step::On(start) => {
                    if !is_prepared {
                        self.prepare(fleet, system, start, media).await?;
                        // A former leader's last request, or a person, may have started it with its drive empty.
                        if matches!(start, Start::Agent(_) | Start::Medium(_))
                            && self.bmc.system().await?.power() != Power::Off
                        {
                            return Ok(());
                        }
                        is_prepared = true;
                    }
                    Reset::On
                }
            };
            // The steps before may have taken minutes.
            if fleet.leadership.holds() { self.bmc.reset(system, reset).await } else { Ok(()) }
        };
        if !fleet.leadership.holds() {
            return Err(KubeError::NotLeader.into());
        }
        let outcome = match send.await {
            Err(error) => {
                Err(fleet.boot.redact(self.access.explain(&error), self.access.credentials.namespace(), step))
            }
            Ok(()) if now - first >= fleet.settings.deadlines.shutdown_timeout + patience * 2 => Err(Wait::fault(
                "PowerUnchanged",
                "The BMC accepts the request, but the server's power does not change; check the server, or restart its BMC",
            )),
            Ok(()) => Ok(()),
        };
        *sent = Some(Sent { step: step.clone(), first, last: Instant::now(), is_prepared, outcome: outcome.clone() });
        outcome.map(|()| true)
    }

    fn boot(&self, id: &str) -> Key {
        Key::new(self.access.credentials.namespace(), id)
    }

    async fn eject(&self, system: &System) -> Result<(), Error> {
        match self.bmc.eject(system).await {
            // It may have none, or no licence for it.
            Err(Error::Refused { .. }) if self.access.method != Method::VirtualMedia => Ok(()),
            ejected => ejected,
        }
    }

    async fn prepare(
        &self,
        fleet: &Fleet,
        system: &System,
        start: &Start,
        installer: Option<Media>,
    ) -> Result<(), Error> {
        let only = |url| Media { urls: vec![url], needed: 1 };
        let media = match start {
            Start::AsItIs => return Ok(()),
            Start::Disk | Start::Installer(_) => installer,
            Start::Agent(id) => Some(only(fleet.boot.medium_url(&self.boot(id)).await)),
            Start::Medium(url) => Some(only(url.clone())),
        };
        let source = match (start, &media, self.access.method) {
            (_, None, method) => {
                if method == Method::VirtualMedia {
                    self.eject(system).await?;
                }
                Source::Disk
            }
            (Start::Agent(_), _, Method::Network) => Source::Network,
            (_, Some(media), Method::UefiHttp) => Source::Http(Some(&media.urls[0])),
            (_, Some(media), _) => {
                match (self.insert(system, media).await, start) {
                    (Err(error), Start::Agent(id)) if error.refuses_scheme() => {
                        self.insert(system, &only(fleet.boot.secure_medium_url(&self.boot(id)).await)).await
                    }
                    (inserted, _) => inserted,
                }?;
                Source::VirtualCd
            }
        };
        match self.bmc.boot_once(system, source, self.access.mode).await {
            // Many BMCs can boot over HTTP, but take no URL.
            Err(error) if error.is_objection() && matches!((source, start), (Source::Http(_), Start::Agent(_))) => {
                if !fleet.settings.proxy_dhcp {
                    return Err(error.advising("if it takes no HttpBootUri, use virtual media or --proxy-dhcp"));
                }
                self.bmc.boot_once(system, Source::Http(None), self.access.mode).await
            }
            outcome => outcome,
        }
    }

    async fn insert(&self, system: &System, media: &Media) -> Result<(), Error> {
        let urls: Result<Vec<_>, _> = media.urls.iter().map(|url| url.parse()).collect();
        self.bmc
            .insert(system, &urls.map_err(|_| Error::Unfit("the image's URL is not valid".into()))?, media.needed)
            .await
    }

    pub async fn inventory(&self, system: &System) -> Result<Hardware, Wait> {
        let found = self.bmc.inventory(system).await.map_err(|error| self.access.explain(&error))?;
        let nic = |nic: corten_redfish::Nic| Nic {
            name: nic.id,
            mac: nic.mac,
            speed_gbps: nic.speed_mbps / 1000,
            ..Nic::default()
        };
        Ok(Hardware {
            hostname: found.host_name,
            ram_mebibytes: found.memory_mebibytes,
            cpu: Cpu { model: found.cpu_model, count: found.cpu_count, cores: found.cores, ..Cpu::default() },
            system_vendor: Some(Box::new(SystemVendor {
                manufacturer: system.manufacturer().into(),
                product_name: system.model().into(),
                serial_number: system.serial().into(),
            })),
            firmware: Some(Box::new(Firmware { bios: Bios { version: found.bios_version, ..Bios::default() } })),
            nics: found.nics.into_iter().map(nic).collect(),
            storage: Vec::new(),
        })
    }
}

impl Sent {
    /// Soon after a request and less often later, since most take effect at once.
    pub fn next_look(&self, interval: Duration) -> Duration {
        (self.last.elapsed() / 2).clamp(interval / 4, interval)
    }
}
