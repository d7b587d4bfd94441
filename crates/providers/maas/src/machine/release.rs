//! Gives servers back. A server counts as released only once MAAS has been seen not to hold it for us.

use corten_api::maas;
use corten_controller::Wait;
use corten_maas_client::{Erase, Machine, Status, SystemId};
use jiff::Timestamp;
use tokio::time::Instant;

use super::job::{Job, Proof};
use crate::allocation::Ownership;

/// False while a server that failed, or was allocated twice over, has not yet gone back.
const SPARES_RELEASED: &str = "SpareServersReleased";

impl Job<'_> {
    /// For a machine that is being deleted.
    pub async fn release_all(&mut self) -> Result<(), Wait> {
        let server = self.allocation.as_ref().and_then(|allocation| allocation.server.clone());
        match &server {
            Some(id) => self.release_and_watch(id).await?,
            None if !self.memory.searched => self.collect_strays().await?,
            None => {}
        }
        // The unanswered may have taken effect by now, and there is no reason to keep those until the deadline.
        if self.allocation.as_ref().is_some_and(|allocation| allocation.unanswered.is_some()) {
            self.collect_strays().await?;
        }
        self.pass.wake_in(self.region.retry_interval());
        self.release_each_spare().await?;
        match self.allocation.as_ref().and_then(|allocation| allocation.unanswered) {
            Some(open) => Err(Wait::on(
                "AllocationUnanswered",
                format!(
                    "MAAS never answered an allocation and could carry it out until {:.0}. Deletion waits until then, so that no server is leaked",
                    open.until
                ),
            )),
            None => Ok(()),
        }
    }

    /// For a machine that lives on. Trouble here does not stop it from being ready.
    pub async fn release_spares(&mut self) {
        let Some(allocation) = &self.allocation else { return };
        // A machine with no server yet will adopt a late one instead.
        let wants_server = allocation.server.is_none() && self.pass.status.failure_reason.is_none();
        let strays_possible = allocation.unanswered.is_some() && !wants_server;
        if allocation.spare.is_empty() && !strays_possible {
            return self.pass.status.conditions.remove(SPARES_RELEASED);
        }
        if let Some(due) = self.memory.spares_due.filter(|due| *due > Instant::now()) {
            return self.pass.wake_in(due - Instant::now());
        }
        self.pass.wake_in(self.region.retry_interval());
        if self.turn().is_err() {
            return;
        }
        self.memory.spares_due = Some(Instant::now() + self.region.retry_interval());
        let collected = if strays_possible { self.collect_strays().await } else { Ok(()) };
        match collected.and(self.release_each_spare().await) {
            Ok(()) => self.pass.status.conditions.remove(SPARES_RELEASED),
            Err(wait) => drop(self.pass.condition(SPARES_RELEASED, Err(&wait))),
        }
    }

    /// Adds servers that were allocated for this machine without its knowing to the spare ones.
    async fn collect_strays(&mut self) -> Result<(), Wait> {
        let asked = Timestamp::now();
        let found = self.search().await?;
        if found.is_empty() && self.allocation.as_ref().is_some_and(|allocation| allocation.unanswered.is_some()) {
            self.believe(false)?;
        }
        self.record(|allocation| {
            for Machine { system_id, .. } in found {
                if allocation.server.as_ref() != Some(&system_id) && !allocation.spare.contains(&system_id) {
                    allocation.spare.push(system_id);
                    allocation.answered(Timestamp::MAX);
                }
            }
            allocation.unanswered.take_if(|open| open.until < asked);
        })
        .await?;
        self.memory.searched = true;
        Ok(())
    }

    /// One server that is stuck does not keep the others.
    async fn release_each_spare(&mut self) -> Result<(), Wait> {
        let mut outcome = Ok(());
        for id in self.allocation.as_ref().map(|allocation| allocation.spare.clone()).unwrap_or_default() {
            match self.release(&id).await {
                Ok(()) => drop(self.record(|allocation| allocation.spare.retain(|spare| *spare != id)).await?),
                Err(wait) => outcome = outcome.and(Err(wait)),
            }
        }
        outcome
    }

    /// Erasing can take hours, for which the poller is enough.
    async fn release_and_watch(&mut self, id: &SystemId) -> Result<(), Wait> {
        self.region.poller.watch(id, true, &mut self.memory.watch);
        let seen = self.region.poller.latest(id, &self.pass.waker).flatten();
        if let Some(server) = seen.filter(|server| self.ownership(Some(server)) == Ownership::Ours) {
            self.show(Some(&server));
            if server.status == Status::Releasing {
                self.region.outage(&self.pass.waker)?;
                return obstacle(&server);
            }
        }
        let outcome = self.release(id).await;
        if outcome.as_ref().is_err_and(Wait::is_trouble) {
            self.pass.wake_in(self.region.retry_interval());
        }
        if let Some(server) = self.region.poller.latest(id, &self.pass.waker) {
            self.show(server.as_deref());
        }
        outcome
    }

    async fn release(&mut self, id: &SystemId) -> Result<(), Wait> {
        let mut proof = self.prove(id).await?;
        // MAAS's record would follow the address to whoever deploys the server next.
        if let Some(record) = self.record.clone() {
            let leaving = proof.ours().map(|server| server.ip_addresses.clone()).unwrap_or_default();
            self.dns.withdraw(&self.region, &self.user, &record, &leaving, &self.pass.waker).await?;
            proof = self.prove(id).await?;
        }
        let Some(server) = proof.ours() else { return Ok(()) };
        obstacle(server)?;

        let wanted = self.pass.object.spec.erase_on_release.filter(|_| server.status != Status::Allocated);
        let erase = wanted.map(|erase| match erase {
            maas::Erase::Quick => Erase::Quick,
            maas::Erase::Secure => Erase::Secure,
            maas::Erase::Full => Erase::Full,
        });
        let comment = format!("corten: MaasMachine {} no longer needs it", self.pass.object.metadata.key());
        let attempt = format!("release server {server}");
        self.region.client.release(id, erase, &comment).await.map_err(self.region.failed(&attempt))?;
        self.pass.event("SuccessfulRelease", &format!("Released server {server}"));

        // The answer shows the server as it was before MAAS powered it off.
        match self.prove(id).await? {
            Proof::NotOurs(_) => Ok(()),
            Proof::Marked(server) | Proof::Allocated(server) => obstacle(&server).and_then(|()| {
                Err(Wait::outage(
                    "ReleaseFailed",
                    format!("Server {server} is still {} after its release; check its BMC in MAAS", server.status_name),
                ))
            }),
        }
    }
}

/// Why a server of ours is not to be released now.
fn obstacle(server: &Machine) -> Result<(), Wait> {
    let state = &server.status_name;
    Err(match server.status {
        Status::Releasing => Wait::on("MachineReleasing", format!("MAAS is releasing server {server}: {state}")),
        Status::FailedReleasing => Wait::fault(
            "ReleaseFailed",
            format!("MAAS could not release server {server}: {state}. Mend it, then release it in MAAS"),
        ),
        _ if server.locked => {
            Wait::fault("ServerLocked", format!("Server {server} is locked in MAAS; unlock it to let it be released"))
        }
        Status::Other => Wait::fault(
            "ServerInUse",
            format!("Server {server} is in {state}, which MAAS cannot release it from; end that in MAAS"),
        ),
        _ => return Ok(()),
    })
}
