//! Takes one server from MAAS, exactly once. Allocation cannot be repeated safely, so the intent is recorded first and
//! MAAS is searched for the outcome of any request whose answer was lost.

use std::sync::Arc;

use corten_api::{maas::MaasMachineSpec, non_empty};
use corten_contract::machine::Context;
use corten_controller::Wait;
use corten_maas_client::{Constraints, Error, Machine, SystemId};
use jiff::{SignedDuration, Timestamp};

use super::job::Job;
use crate::allocation::Failure;

/// Once MAAS has answered an allocation, earlier ones have left its queue, and it retries those for 90 s at most.
const LAST_RETRY: SignedDuration = SignedDuration::from_mins(2);

impl Job<'_> {
    pub async fn acquire(&mut self, context: &Context) -> Result<Arc<Machine>, Wait> {
        self.show(None);
        let failures = self.allocation.as_ref().map(|allocation| allocation.failures.clone()).unwrap_or_default();
        if let Some(wait) = exhausted(&failures, self.region.settings().deploy_attempts.get()) {
            self.pass.status.failure_reason = Some("CreateError".into());
            self.pass.status.failure_message = Some(wait.message.clone());
            return Err(wait);
        }
        let server = match self.recover().await? {
            Some(server) => server,
            None => self.allocate(context, &failures).await?,
        };
        self.record(|allocation| {
            allocation.server = Some(server.system_id.clone());
            allocation.answered(Timestamp::now() + LAST_RETRY);
        })
        .await?;
        self.pass.event("ServerAllocated", &format!("Allocated server {server}"));
        self.memory.false_starts = None;
        self.region.poller.watch(&server.system_id, true, &mut self.memory.watch);
        Ok(self.region.note(server))
    }

    /// Finds a server that was allocated but never recorded: the answer was lost, or the record is from a backup.
    async fn recover(&mut self) -> Result<Option<Machine>, Wait> {
        let Some(allocation) = self.allocation.clone() else { return Ok(None) };
        if self.memory.searched && allocation.unanswered.is_none() {
            return Ok(None);
        }
        let given_up = |server: &Machine| {
            allocation.spare.contains(&server.system_id)
                || allocation.failures.iter().any(|failure| failure.server == server.system_id)
        };
        let found = self.search().await?.into_iter().find(|server| !given_up(server));
        if found.is_none() && (allocation.unanswered.is_some() || !allocation.spare.is_empty()) {
            self.believe(false)?;
        }
        self.memory.searched = found.is_none();
        Ok(found)
    }

    async fn allocate(&mut self, context: &Context, failures: &[Failure]) -> Result<Machine, Wait> {
        self.turn()?;
        let region = self.region.clone();
        let chosen = self.choose(context, failures).await;
        // Only MAAS knows when an image arrives or a server comes free.
        let (constraints, only) = chosen.inspect_err(|_| self.pass.wake_in(region.retry_interval()))?;
        // A server is not taken for a machine that could not be deployed.
        context.bootstrap_data(&self.pass.waker).await?;

        let (user, secret) = (self.user.clone(), self.secret.as_ref().map(|key| key.name().to_owned()));
        let mark = self
            .record(|allocation| {
                (allocation.endpoint, allocation.user, allocation.secret) =
                    (region.client.endpoint().to_string(), user, secret);
                allocation.about_to_ask(Timestamp::now() + region.settings().commit_window);
            })
            .await?;
        let comment = format!("corten: MaasMachine {}", self.pass.object.metadata.key());
        let answer = {
            let _one_at_a_time = region.limits.allocating.lock().await;
            region.client.allocate(&constraints, only.as_ref(), &mark.value, &comment).await
        };
        let error = match answer {
            Ok(server) => return Ok(server),
            Err(error) if error.is_unanswered() => return Err(region.failed("allocate a server")(error)),
            Err(error) => error,
        };
        self.record(|allocation| allocation.answered(Timestamp::MAX)).await?;
        self.memory.searched = error.status().is_some_and(|status| status < 500);
        self.pass.wake_in(region.retry_interval());
        Err(if only.is_some() { region.failed("allocate a server")(error) } else { self.refusal(&constraints, error) })
    }

    /// The constraints to allocate with, and the very server to ask for if some must be avoided.
    async fn choose(
        &mut self,
        context: &Context,
        failures: &[Failure],
    ) -> Result<(Constraints, Option<SystemId>), Wait> {
        let spec = &self.pass.object.spec;
        let architectures = self.region.image(&spec.image, spec.in_memory()).await?.architectures.clone();
        let constraints = constraints(spec, non_empty(&context.machine.spec.failure_domain), architectures);
        match self.region.shortages.get(&constraints) {
            Some((age, wait)) if age < self.region.retry_interval() => return Err(wait),
            None if failures.is_empty() => return Ok((constraints, None)),
            // Looking is cheaper than allocating, since it needs no record.
            _ => {}
        }
        let ready =
            self.region.client.ready_machines(&constraints).await.map_err(|error| self.refusal(&constraints, error))?;
        let Some(last) = failures.last() else {
            if ready.is_empty() {
                return Err(self.shortage(&constraints, none_free(&constraints)));
            }
            self.region.shortages.end(&constraints);
            return Ok((constraints, None));
        };
        // MAAS cannot be told to leave a server out, so this picks the smallest, as it would.
        let untried =
            ready.into_iter().filter(|server| failures.iter().all(|failure| failure.server != server.system_id));
        let smallest =
            untried.min_by_key(|server| u64::from(server.cpu_count) * 1024 + server.memory).ok_or_else(|| {
                let cure =
                    format!("No other free server has {constraints}; add one, or mend that one and delete the Machine");
                Wait::fault("MachineDeployFailed", format!("{}. {cure}", last.why))
            })?;
        Ok((constraints, Some(smallest.system_id)))
    }

    fn refusal(&self, constraints: &Constraints, error: Error) -> Wait {
        match error.status() {
            Some(409) => self.shortage(constraints, none_free(constraints)),
            Some(400) => self.shortage(constraints, unknown_constraint(constraints, &error)),
            _ => self.region.failed("allocate a server")(error),
        }
    }

    fn shortage(&self, constraints: &Constraints, wait: Wait) -> Wait {
        self.region.shortages.note(constraints, wait.clone());
        wait
    }
}

/// `zone` is the Machine's failure domain.
pub fn constraints(spec: &MaasMachineSpec, zone: Option<&str>, architectures: Vec<String>) -> Constraints {
    Constraints {
        cpus: spec.min_cpu,
        memory_mib: spec.min_memory,
        disk_gb: spec.min_disk_size.unwrap_or(0),
        zone: non_empty(&spec.failure_domain).or(zone).unwrap_or_default().into(),
        pool: spec.resource_pool.clone().unwrap_or_default(),
        tags: spec.tags.clone(),
        architectures,
    }
}

pub fn unknown_constraint(constraints: &Constraints, error: &Error) -> Wait {
    let cure = "Create that in MAAS, or point to a corrected template and delete this Machine";
    Wait::fault("ConstraintUnknown", format!("MAAS refuses to look for {constraints}: {error}. {cure}"))
}

fn none_free(constraints: &Constraints) -> Wait {
    Wait::fault(
        "NoMachineAvailable",
        format!(
            "MAAS has no Ready server with {constraints}; add or free one, or point to a template that asks for less and delete this Machine"
        ),
    )
}

fn exhausted(failures: &[Failure], attempts: usize) -> Option<Wait> {
    let last = failures.last().filter(|last| last.r#final || failures.len() >= attempts)?;
    let tried = if last.r#final {
        "No other server would do better".into()
    } else {
        format!("That was attempt {} of {attempts}", failures.len())
    };
    Some(Wait::fault(
        "MachineDeployFailed",
        format!("{}. {tried}, so corten has given up; mend the cause, then delete the Machine", last.why),
    ))
}
