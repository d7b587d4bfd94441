//! `corten hosts`: BareMetalHosts and PhysicalHosts alike. It asks the manager through the objects, and no BMC itself.

mod host;
mod import;
mod power;
mod row;
mod sheet;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use corten_api::loose::Any;
use corten_controller::{Patch, duration};
pub use host::Host;
pub use power::HOLD_KEY;
use serde_json::json;

use crate::{
    connection::Scope,
    terminal::{self, Consent},
};

#[derive(clap::Args)]
pub struct Hosts {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the hosts, with what is wrong with each
    #[command(
        visible_alias = "ls",
        after_help = "Examples:\n  corten hosts list -A\n  corten hosts list -l rack=7 -o json"
    )]
    List {
        /// Only hosts with these labels
        #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
        selector: String,
        #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
        output: Format,
    },
    /// Switch a server on or off, or reboot it, and wait until that is done
    Power(power::Power),
    /// Remove hosts whose servers are dead or going away. Nothing is sent to the servers, so no disk is wiped
    #[command(
        after_help = "To wipe a server that still works, delete its host with kubectl instead.\n\nExample:\n  corten hosts retire r7"
    )]
    Retire {
        #[arg(required = true, value_name = "HOST")]
        names: Vec<String>,
        #[command(flatten)]
        asking: Asking,
    },
    /// Make hosts and their Secrets from a spreadsheet
    Import(import::Import),
}

#[derive(clap::Args)]
struct Asking {
    #[command(flatten)]
    consent: Consent,
    /// How long to wait for the manager
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Hosts {
    pub async fn execute(self) -> Result<()> {
        ensure!(
            !self.scope.all_namespaces || matches!(self.action, Action::List { .. }),
            "name one namespace, with -n"
        );
        match self.action {
            Action::List { selector, output } => {
                let (kube, namespace) = self.scope.open().await?;
                list(&Host::all(&kube, &namespace, &selector).await?, &namespace, output)
            }
            Action::Power(power) => power.execute(&self.scope).await,
            Action::Retire { names, asking } => retire(&self.scope, &names, &asking).await,
            Action::Import(import) => import.execute(&self.scope).await,
        }
    }
}

fn list(hosts: &[Host], namespace: &str, format: Format) -> Result<()> {
    if matches!(format, Format::Json) {
        return terminal::print_json(&json!({ "items": hosts }));
    }
    if hosts.is_empty() {
        eprintln!(
            "There are no hosts{}",
            if namespace.is_empty() { String::new() } else { format!(" in namespace {namespace}") }
        );
        return Ok(());
    }
    let row = |host: &Host| {
        let name = if namespace.is_empty() { host.meta.key().to_string() } else { host.name.clone() };
        let (consumer, trouble) =
            (host.consumer.as_ref().map_or("", |it| &it.name), host.waiting.as_ref().map_or("", |it| &it.reason));
        [&name, &host.state, host.power, consumer, &host.zone, &host.bmc, trouble]
            .map(|cell| if cell.is_empty() { "-" } else { cell }.into())
    };
    let header = ["NAME", "STATE", "POWER", "CONSUMER", "ZONE", "BMC", "REASON"].map(String::from);
    terminal::print(&terminal::table(&Vec::from_iter([header].into_iter().chain(hosts.iter().map(row)))))
}

async fn retire(scope: &Scope, names: &[String], asking: &Asking) -> Result<()> {
    let (kube, namespace) = &scope.open().await?;
    let (mut hosts, mut plan) = (Vec::new(), Vec::new());
    for name in std::collections::BTreeSet::from_iter(names) {
        let host = Host::named(kube, namespace, name).await?;
        if let Some(user) = &host.consumer {
            match host.machine(kube).await? {
                Some(Some(machine)) if machine.is_deleting() => {}
                Some(None) => {}
                _ => bail!("{} {} uses host {name}; delete its Machine first", user.kind, user.name),
            }
        }
        plan.push(format!("Remove {host}, and leave its server and disks as they are."));
        plan.extend(
            host.consumer
                .as_ref()
                .map(|_| "  Its addresses will be handed out again, so make sure that the server is off.".into()),
        );
        hosts.push(host);
    }
    asking.consent.ask(&plan)?;
    for host in &hosts {
        let patch = json!({ "metadata": { "annotations": { host.annotations.detached: r#"{"force":true}"# } }, "spec": { "consumerRef": null } });
        let detached: Any = kube.patch(host.kind, &host.unchanged(kube).await?, Patch::Merge(patch)).await?;
        kube.delete(host.kind, &detached.metadata).await?;
    }
    for host in &hosts {
        host.until(kube, asking.timeout, |now| now.is_none()).await?;
        eprintln!("Retired {host}. Its Secret {} stays", terminal::plain(&host.secret));
    }
    Ok(())
}
