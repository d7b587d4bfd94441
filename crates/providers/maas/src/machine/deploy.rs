//! Brings a machine's server to Deployed, and watches it from then on.

use std::{sync::Arc, time::Duration};

use corten_api::non_empty;
use corten_contract::machine::Context;
use corten_controller::Wait;
use corten_maas_client::{Deployment, Machine, SystemId};
use tokio::time::Instant;

use super::{
    decide::{Next, Stage, Step, decide},
    job::{Job, Proof},
};
use crate::allocation::{ANNOTATION, Failure, Ownership, server_of};

/// Whether corten holds the server, and so may release it.
const SERVER_OWNED: &str = "ServerOwned";
/// How often MAAS may fail to start a server before another is tried.
const FALSE_STARTS: u32 = 3;
/// In retry intervals.
const RACK_PATIENCE: u32 = 30;

impl Job<'_> {
    pub async fn provision(&mut self, context: &Context) -> Result<Arc<Machine>, Wait> {
        let proof = match server_of(&self.pass.object, self.allocation.as_ref())? {
            None => Proof::Allocated(self.acquire(context).await?),
            Some(id) => match self.watch(&id).await? {
                Some(running) => return Ok(running),
                None => self.prove(&id).await?,
            },
        };
        let server = match proof {
            Proof::Marked(server) => server,
            Proof::Allocated(server) => self.put_mark(&server.system_id).await?,
            Proof::NotOurs(sighting) => {
                self.memory.disowned = Some(sighting);
                return Err(self.lost().await);
            }
        };
        self.show(Some(&server));
        match decide(&server, self.stage()) {
            Next::Running => Ok(server),
            Next::Wait(wait) => Err(wait),
            Next::Do(Step::Deploy) => Err(self.deploy(&server, context).await.unwrap_or_else(|wait| wait)),
            Next::Do(Step::PowerOn) => Err(self.power_on(&server, context).await.unwrap_or_else(|wait| wait)),
            Next::Do(Step::Replace(why)) => Err(self.replace(&server, &why, false).await),
        }
    }

    fn stage(&self) -> Stage {
        match (&self.allocation, non_empty(&self.pass.object.spec.provider_id)) {
            (None, _) => Stage::Observed,
            (_, None) => Stage::Installing,
            (_, Some(_)) => Stage::Provisioned,
        }
    }

    /// Goes by the poller, which costs MAAS nothing. `None` means that something must be done, and so proved first.
    async fn watch(&mut self, id: &SystemId) -> Result<Option<Arc<Machine>>, Wait> {
        let stage = self.stage();
        self.region.poller.watch(id, stage == Stage::Installing, &mut self.memory.watch);
        let sighting = self.region.poller.latest(id, &self.pass.waker);
        if sighting.is_none() || stage == Stage::Installing {
            self.region.outage(&self.pass.waker)?;
        }
        let sighting = sighting
            .ok_or_else(|| Wait::queued("WaitingForMaas", format!("Waiting for MAAS's first word on server {id}")))?;

        let ownership = self.ownership(sighting.as_deref());
        let server = match (ownership, &sighting) {
            (Ownership::Ours, Some(server)) => server,
            (Ownership::Unproven, Some(server)) if stage == Stage::Observed => server,
            _ if stage == Stage::Observed || self.memory.disowned.as_ref() == Some(&sighting) => {
                return Err(self.lost().await);
            }
            _ => {
                self.believe(sighting.is_some())?;
                return Ok(None);
            }
        };
        self.show(Some(server));
        if ownership == Ownership::Ours {
            self.pass.status.conditions.remove(SERVER_OWNED);
            self.follow_endpoint().await?;
        } else {
            let message = format!(
                "Another provider allocated server {server}, or the annotation {ANNOTATION} was removed and should be restored from a backup. corten only watches the server, and will not release it before `corten takeover` has marked it"
            );
            self.pass.condition(SERVER_OWNED, Err(&Wait::on("ServerUnmarked", message)));
        }
        match decide(server, stage) {
            Next::Running => Ok(Some(server.clone())),
            Next::Wait(wait) => Err(wait),
            Next::Do(Step::PowerOn) => self.give_power_time(server).map(|()| None),
            Next::Do(_) => Ok(None),
        }
    }

    async fn put_mark(&mut self, id: &SystemId) -> Result<Arc<Machine>, Wait> {
        let annotations = self.mark().map(|mark| mark.annotations()).unwrap_or_default();
        let marked =
            self.region.client.annotate(id, annotations).await.map_err(self.region.failed("mark the server"))?;
        Ok(self.region.note(marked))
    }

    /// Returns what the machine waits for next.
    async fn deploy(&mut self, server: &Machine, context: &Context) -> Result<Wait, Wait> {
        let object = self.pass.object.clone();
        // With no free server, MAAS composes a virtual machine on any of its hosts, whatever the pool.
        if non_empty(&object.spec.resource_pool).is_some_and(|pool| pool.trim() != server.pool.name) {
            return Ok(self.replace(server, &format!("MAAS took it from the pool {}", server.pool.name), false).await);
        }
        let in_memory = object.spec.in_memory();
        let image = match self.region.image(&object.spec.image, in_memory).await {
            Ok(image) => image,
            Err(wait) if wait.is_retried() => return Err(wait),
            // The image went away after the server was taken, and a machine that cannot start holds no server.
            Err(wait) => return self.give_back(None).await.map(|()| wait),
        };
        let user_data = context.bootstrap_data(&self.pass.waker).await?;
        let deployment = Deployment { image: &image.name, user_data: &user_data, in_memory };
        let error = match self.region.client.deploy(&server.system_id, &deployment).await {
            Ok(deploying) => {
                let deploying = self.region.note(deploying);
                self.show(Some(&deploying));
                self.region.poller.latest(&server.system_id, &self.pass.waker);
                return Ok(super::decide::deploying(&deploying));
            }
            Err(error) => error,
        };
        let why = error.to_string();
        let now = Instant::now();
        let (count, since) = self.memory.false_starts.get_or_insert((0, now));
        *count += u32::from(matches!(error.status(), Some(500 | 503)));
        // 503 means that the server's rack is away, which is worth waiting out for a while.
        let patience =
            if error.status() == Some(503) { self.region.retry_interval() * RACK_PATIENCE } else { Duration::ZERO };
        let hopeless = *count >= FALSE_STARTS && now >= *since + patience;
        if error.status() == Some(400) {
            let about_the_image = why.contains("distro_series") || why.contains("Deployment to memory");
            return Ok(self.replace(server, &why, about_the_image).await);
        }
        // MAAS powers the server on after it has committed, so only a fresh read tells whether the deployment began.
        if hopeless
            && let Proof::Marked(server) = self.prove(&server.system_id).await?
            && decide(&server, Stage::Installing) == Next::Do(Step::Deploy)
        {
            return Ok(self.replace(&server, &why, false).await);
        }
        Err(self.region.failed(&format!("deploy server {server}"))(error))
    }

    async fn power_on(&mut self, server: &Machine, context: &Context) -> Result<Wait, Wait> {
        self.give_power_time(server)?;
        let user_data = context.bootstrap_data(&self.pass.waker).await?;
        self.memory.powered_on = Some(Instant::now());
        let attempt = format!("power on server {server}");
        self.region.client.power_on(&server.system_id, &user_data).await.map_err(self.region.failed(&attempt))?;
        self.pass.event("ServerPoweredOn", &format!("Server {server} was off; powered it on"));
        self.give_power_time(server).map(|()| powering_on(server))
    }

    /// MAAS takes a while to notice that a server has come on.
    fn give_power_time(&mut self, server: &Machine) -> Result<(), Wait> {
        let asked = self.memory.powered_on.map(|at| at.elapsed());
        let left = asked.and_then(|elapsed| self.region.settings().sweep_interval.checked_sub(elapsed));
        left.map_or(Ok(()), |left| {
            self.pass.wake_in(left);
            Err(powering_on(server))
        })
    }

    async fn replace(&mut self, server: &Machine, why: &str, r#final: bool) -> Wait {
        let why = format!("Server {server} failed to deploy: {}", why.trim_end_matches('.'));
        let wait = Wait::fault("MachineDeployFailed", &why);
        self.give_back(Some(Failure { server: server.system_id.clone(), why, r#final })).await.err().unwrap_or(wait)
    }

    async fn lost(&mut self) -> Wait {
        self.show(None);
        let id = server_of(&self.pass.object, self.allocation.as_ref()).ok().flatten();
        match id {
            Some(server) if self.stage() == Stage::Installing => {
                let why = format!("Server {server} was taken away in MAAS while it was being deployed");
                let wait = Wait::fault("MachineDeployFailed", &why);
                self.give_back(Some(Failure { server, why, r#final: false })).await.err().unwrap_or(wait)
            }
            _ => Wait::fault(
                "MachineNotFound",
                "The server in spec.providerID is not this machine's: it was released, deleted or given to someone else in MAAS. corten will not touch it; delete the Machine to replace it",
            ),
        }
    }

    /// Makes the server a spare one, which is then released while another is sought.
    async fn give_back(&mut self, failure: Option<Failure>) -> Result<(), Wait> {
        self.record(|allocation| {
            allocation.spare.extend(allocation.server.take());
            allocation.failures.extend(failure);
        })
        .await?;
        (self.memory.watch, self.memory.spares_due, self.memory.disowned) = (None, None, None);
        self.pass.waker.wake();
        Ok(())
    }
}

fn powering_on(server: &Machine) -> Wait {
    Wait::fault(
        "MachinePoweredOff",
        format!(
            "Server {server} is powered off, and corten has asked MAAS to power it on. To keep it off, pause this machine"
        ),
    )
}
