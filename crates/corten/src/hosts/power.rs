//! `corten hosts power`.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use corten_agent_protocol::shown;
use corten_api::{Resource, loose::Any, metal3};
use corten_controller::Patch;
use serde_json::json;

use super::{Asking, Host};
use crate::connection::Scope;

/// Ends the name of the annotation by which this command holds a server off.
pub const HOLD_KEY: &str = "cli";

#[derive(clap::Args)]
#[command(
    after_help = "A server that is switched off stays off, unless its Machine is deleted, and no other machine takes it until it is switched on here.

Examples:
  corten hosts power off r7
  corten hosts power reboot r7 --hard --yes"
)]
pub struct Power {
    /// on, off or reboot
    #[arg(value_name = "STATE")]
    first: String,
    #[arg(value_name = "HOST")]
    second: String,
    /// Cut the power, and do not wait for the system to shut down
    #[arg(long)]
    hard: bool,
    #[command(flatten)]
    asking: Asking,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Wish {
    On,
    Off,
    #[value(alias = "cycle")]
    Reboot,
}

impl Power {
    pub async fn execute(self, scope: &Scope) -> Result<()> {
        let (kube, namespace) = &scope.open().await?;
        let (wish, name) = match [&self.first, &self.second].map(|word| Wish::from_str(word, true)) {
            [Ok(wish), _] => (wish, &self.second),
            [_, Ok(wish)] => (wish, &self.first),
            _ => clap::Error::raw(clap::error::ErrorKind::InvalidValue, "say on, off or reboot\n").exit(),
        };
        let host = Host::named(kube, namespace, name).await?;
        ensure!(
            !host.is_detached(),
            "{host} is detached, so corten leaves its server alone; remove the annotation {}",
            host.annotations.detached
        );
        let (names, mode) = (&host.annotations, if self.hard { r#"{"mode":"hard"}"# } else { "" });
        let (hold, has_switch) = (format!("{}{HOLD_KEY}", names.hold), host.kind == metal3::Host::KIND);
        if let Some((other, _)) = host
            .meta
            .annotations
            .iter()
            .find(|(name, _)| name.starts_with(names.hold) && *name != hold && wish != Wish::Off)
        {
            bail!("the annotation {other} holds {host} off; remove it, if whatever set it is done");
        }
        let user = host
            .consumer
            .as_ref()
            .map(|user| format!(", which {} {} is using", user.kind, user.name))
            .unwrap_or_default();
        let (mut patch, plan) = match (wish, host.is_installed()) {
            (Wish::On, true) => (json!({ "metadata": { "annotations": { hold: null } } }), None),
            (Wish::Off, true) => (
                json!({ "metadata": { "annotations": { hold: mode } } }),
                Some(format!(
                    "Power off {host}{user}. Its Node is not drained, and a MachineHealthCheck may delete its Machine, which has the server wiped."
                )),
            ),
            (Wish::Reboot, true) => (
                json!({ "metadata": { "annotations": { hold: null, names.reboot: mode } } }),
                Some(format!("Reboot {host}{user}. Its Node is not drained.")),
            ),
            (Wish::On, false) if host.meta.annotation(&hold).is_some() => {
                let patch = Patch::Merge(json!({ "metadata": { "annotations": { hold: null } } }));
                kube.patch::<Any>(host.kind, &host.unchanged(kube).await?, patch).await?;
                eprintln!("{host} runs no system any more. Machines may now take it again");
                return Ok(());
            }
            (Wish::Off, false) if host.power == "off" && host.waiting.is_none() => (json!({}), None),
            (_, false)
                if !has_switch || host.state != "available" || host.consumer.is_some() || wish == Wish::Reboot =>
            {
                bail!(
                    "{host} is {}, with no system running, so its power follows its life cycle",
                    if host.state.is_empty() { "new" } else { &host.state }
                )
            }
            (Wish::On, false) => (
                json!({}),
                host.image
                    .as_ref()
                    .map(|image| format!("Power on {host}, which then erases its disk and writes {}.", shown(image))),
            ),
            (_, false) => (json!({ "spec": { "online": false } }), None),
        };
        if wish != Wish::Off && has_switch {
            patch["spec"] = json!({ "online": true });
        }
        plan.map_or(Ok(()), |plan| self.asking.consent.ask(&[plan]))?;
        kube.patch::<Any>(host.kind, &host.unchanged(kube).await?, Patch::Merge(patch)).await?;
        let power = if wish == Wish::Off { "off" } else { "on" };
        let is_done = |now: &Host| {
            now.power == power
                && now.meta.annotation(names.reboot).is_none()
                && (wish != Wish::Reboot || now.waiting.is_none())
        };
        host.until(kube, self.asking.timeout, |now| now.is_some_and(is_done)).await?;
        eprintln!("{host} is {power}");
        Ok(())
    }
}
