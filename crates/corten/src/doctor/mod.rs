//! `corten doctor`. It only reads, or asks in a dry run.

mod certificates;
mod hardware;
mod installation;
mod leftovers;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use console::style;
use corten_api::{Key, core::CRD};
use corten_controller::{DEFAULT_NAMESPACE, Error, Kube, Wait, duration};
use futures::FutureExt;
use serde::Serialize;

use crate::{
    connection::Connection,
    terminal::{self, count, plain},
};

#[derive(clap::Args)]
#[command(after_help = "It dials MAAS, the BMCs and etcd from where it runs, and changes nothing. It exits with 1 if \
anything fails.

Examples:
  corten doctor
  corten doctor -n metal -o json")]
pub struct Doctor {
    /// Examine the objects of this namespace only
    #[arg(short, long, default_value = "", hide_default_value = true)]
    namespace: String,
    #[arg(short = 'A', long, hide = true, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[arg(short, long, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    /// The manager's own namespace, if it runs outside the cluster
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    system_namespace: String,
    /// As the manager's flag of this name
    #[arg(long, value_name = "FILE", value_parser = corten_provision::bundle)]
    bmc_ca: Option<String>,
    /// How long a BMC may take over one request
    #[arg(long, default_value = "15s", value_parser = duration, value_name = "DURATION")]
    bmc_timeout: Duration,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Failure,
}

/// Any but a good one ends with its cure.
struct Finding(Level, String);

type Findings = Result<Vec<Finding>>;

fn warning(message: impl Into<String>) -> Finding {
    Finding(Level::Warning, message.into())
}

fn failure(message: impl Into<String>) -> Finding {
    Finding(Level::Failure, message.into())
}

fn or_ok(mut findings: Vec<Finding>, message: impl Into<String>) -> Findings {
    findings.extend(findings.is_empty().then(|| Finding(Level::Ok, message.into())));
    Ok(findings)
}

/// What this command met, beside whether the manager gets on with the same thing.
fn from_here(what: &str, wait: &Wait, manager_is_fine: bool) -> Finding {
    let is_of_this_place =
        ["Unreachable", "Trusted", "Untrusted", "Missing"].iter().any(|it| wait.reason.ends_with(it));
    match is_of_this_place && manager_is_fine {
        true => warning(format!("{what} works for the manager, but could not be tried from here: {}", wait.message)),
        false => failure(format!("{what}: {}", wait.message)),
    }
}

struct Patient<'a> {
    kube: &'a Kube,
    /// Empty for all.
    namespace: &'a str,
    installed: Vec<installation::Installed>,
}

impl Doctor {
    pub async fn execute(self) -> Result<()> {
        let kube = self.connection.kube().await?;
        if let Err(error @ Error::Unreachable(_)) = kube.get::<serde::de::IgnoredAny>(CRD, &Key::new("", "none")).await
        {
            return Err(error).context("cannot reach the management cluster");
        }
        let installed = installation::find(&kube, &self.system_namespace)
            .await
            .context("cannot read the webhook configurations")?;
        let patient = Patient { kube: &kube, namespace: &self.namespace, installed };
        let probe = corten_provision::Probe::new(self.bmc_timeout, self.bmc_ca.as_deref());
        let (subjects, checks): (Vec<_>, Vec<_>) = [
            ("Cluster API", patient.cluster_api().boxed_local()),
            ("Webhooks", patient.webhooks().boxed_local()),
            ("RBAC", patient.rights().boxed_local()),
            ("Rivals", patient.rivals().boxed_local()),
            ("MAAS", patient.maas(&self.system_namespace).boxed_local()),
            ("BMCs", patient.bmcs(&probe).boxed_local()),
            ("Datastores", patient.data_stores().boxed_local()),
            ("Certificates", patient.certificates().boxed_local()),
            ("Leftovers", patient.leftovers().boxed_local()),
        ]
        .into_iter()
        .unzip();
        let mut all = Vec::new();
        for (subject, findings) in subjects.into_iter().zip(futures::future::join_all(checks).await) {
            let unexamined =
                |error| vec![warning(format!("Not examined: {error:#}. Run this as an administrator of the cluster"))];
            all.extend(findings.unwrap_or_else(unexamined).into_iter().map(|finding| (subject, finding)));
        }
        match self.output {
            Format::Json => {
                let item = |(subject, Finding(level, message)): &(&str, Finding)| serde_json::json!({ "subject": subject, "level": level, "message": message });
                terminal::print_json(&Vec::from_iter(all.iter().map(item)))?;
            }
            Format::Text => {
                let row = |(subject, Finding(level, message)): &(&str, Finding)| {
                    let level = match level {
                        Level::Ok => style("ok  ").green(),
                        Level::Warning => style("WARN").yellow().bold(),
                        Level::Failure => style("FAIL").red().bold(),
                    };
                    format!("{level}  {subject:12}  {}\n", plain(message))
                };
                terminal::print(&all.iter().map(row).collect::<String>())?;
            }
        }
        let failures = all.iter().filter(|(_, finding)| finding.0 == Level::Failure).count();
        ensure!(failures == 0, count(failures, "failure"));
        Ok(())
    }
}
