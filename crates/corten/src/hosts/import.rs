//! `corten hosts import`. A host that exists keeps all that the sheet does not say, its power and its image above all.

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use corten_api::{
    Resource,
    beskar7::{PhysicalHost, ZONE},
    bmc::place,
    core::Secret,
    loose::{Any, Manifest, contains},
    metal3::{FAILURE_DOMAIN, Host},
    to_yaml,
};
use corten_controller::{Kube, Patch};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    row::{self, Login, Row},
    sheet::Sheet,
};
use crate::{
    connection::Scope,
    input,
    terminal::{self, Consent, count, plain},
};

const AT_ONCE: usize = 16;
const MOST_PROBLEMS: usize = 50;

#[derive(clap::Args)]
#[command(
    after_help = "The columns are name, bmc, username and password (or secret, naming one that exists), and optionally \
mac, root disk, zone and labels. A new BareMetalHost is booted to be inspected, so power the servers off first.

Examples:
  corten hosts import rack7.csv --print
  corten hosts import rack7.csv -n metal --bmc-ca bmc-ca.pem"
)]
pub struct Import {
    /// A CSV file, with commas, semicolons or tabs; - for standard input
    file: PathBuf,
    #[arg(long, value_enum, ignore_case = true, default_value = "baremetalhost")]
    kind: HostKind,
    /// Write the YAML to standard output instead, passwords and all; needs no cluster
    #[arg(long)]
    print: bool,
    /// The CA of the BMCs' certificates, in PEM, to put in each Secret
    #[arg(long, value_name = "FILE", value_parser = corten_provision::bundle)]
    bmc_ca: Option<String>,
    /// Have the hosts trust any certificate, which shows their passwords to whoever can intercept the traffic
    #[arg(long, conflicts_with = "bmc_ca")]
    bmc_skip_tls_verify: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum HostKind {
    #[value(alias = "bmh")]
    BareMetalHost,
    #[value(alias = "ph")]
    PhysicalHost,
}

impl Import {
    pub async fn execute(self, scope: &Scope) -> Result<()> {
        let file = self.file.display().to_string();
        let sheet = Sheet::parse(&input::read(&self.file)?).context(file.clone())?;
        let refuse = |problems: Vec<String>| {
            problems.iter().take(MOST_PROBLEMS).for_each(|problem| eprintln!("{file}: {}", plain(problem)));
            anyhow!("{}, so nothing was imported", count(problems.len(), "problem"))
        };
        let rows = row::read(&sheet, self.kind == HostKind::BareMetalHost).map_err(refuse)?;
        ensure!(!rows.is_empty(), "{file}: there is no host below the header");
        if !sheet.ignored().is_empty() {
            eprintln!("note: ignoring the columns {}", plain(&sheet.ignored().join(", ")));
        }
        let manifests =
            |namespace: &str| Vec::from_iter(rows.iter().flat_map(|(_, row)| self.manifests(row, namespace)));
        if self.print {
            let documents = manifests(scope.namespace.as_deref().unwrap_or_default()).into_iter().map(|manifest| {
                let mut object = new_object(&manifest).object;
                object["metadata"].as_object_mut().into_iter().for_each(|meta| meta.retain(|_, value| value != ""));
                to_yaml(&object)
            });
            return terminal::print(&Vec::from_iter(documents).join("---\n"));
        }
        let (kube, namespace) = scope.open().await?;
        let mut problems = Vec::new();
        let present = super::Host::all(&kube, &namespace, "").await?;
        let present = HashMap::<_, _>::from_iter(
            present.iter().filter_map(|host| Some((place(&host.access.as_ref().ok()?.address), host))),
        );
        for (number, row) in &rows {
            let is_other = |host: &&&super::Host| {
                host.name != row.name || (host.kind == Host::KIND) != (self.kind == HostKind::BareMetalHost)
            };
            if let Some(host) = present.get(place(&row.bmc.url)).filter(is_other) {
                problems.push(format!("row {number}, {}: {host} already has this BMC", sheet.describe("bmc")));
            }
            if let Login::Secret(name) = &row.login
                && kube.get::<Secret>(Secret::KIND, &corten_api::Key::new(&namespace, name)).await?.is_none()
            {
                problems.push(format!(
                    "row {number}, {}: there is no Secret {name} in namespace {namespace}",
                    sheet.describe("secret")
                ));
            }
        }
        ensure!(problems.is_empty(), refuse(problems));
        self.apply(&kube, &manifests(&namespace)).await
    }

    /// What the sheet says, the Secret first.
    fn manifests(&self, row: &Row, namespace: &str) -> Vec<Manifest> {
        let (secret, made) = match &row.login {
            Login::Secret(name) => (name.clone(), None),
            Login::Given { username, password } => {
                let data =
                    json!({ "stringData": { "username": username, "password": password, "ca.crt": self.bmc_ca } });
                (format!("{}-bmc", row.name), Some(data))
            }
        };
        let skips = self.bmc_skip_tls_verify.then_some(true);
        let (kind, zone, mut spec) = match self.kind {
            HostKind::BareMetalHost => (
                Host::KIND,
                FAILURE_DOMAIN,
                json!({ "bmc": { "address": row.bmc.with_driver, "credentialsName": secret, "disableCertificateVerification": skips } }),
            ),
            HostKind::PhysicalHost => {
                let address = row.bmc.url.as_str().trim_end_matches('/');
                (
                    PhysicalHost::KIND,
                    ZONE,
                    json!({ "redfishConnection": { "address": address, "credentialsSecretRef": secret, "insecureSkipVerify": skips } }),
                )
            }
        };
        (spec["bootMACAddress"], spec["rootDeviceHints"]) = (json!(row.mac), json!(row.root_disk));
        let mut labels = row.labels.clone();
        labels.extend(row.zone.clone().map(|name| (zone.into(), name)));
        let host = json!({ "metadata": { "labels": Some(labels).filter(|it| !it.is_empty()) }, "spec": spec });
        let made = made.map(|data| Manifest::new(Secret::KIND, namespace, &secret, data));
        made.into_iter().chain([Manifest::new(kind, namespace, &row.name, host)]).collect()
    }

    async fn apply(&self, kube: &Kube, manifests: &[Manifest]) -> Result<()> {
        // Everything is tried out first, so that a refusal leaves no half of the rack behind.
        let survey = stream::iter(manifests).map(async |manifest| {
            let present = kube.get::<Value>(manifest.kind, &manifest.key()).await?;
            if present.is_none() {
                kube.create_from(&new_object(manifest), true)
                    .await
                    .with_context(|| format!("nothing was imported, since {manifest} is refused"))?;
            }
            anyhow::Ok((manifest, present.map(|present| differences(manifest, present))))
        });
        let mut steps: Vec<_> = survey.buffered(AT_ONCE).try_collect().await?;
        steps.retain(|(_, changes)| changes.as_ref().is_none_or(|changes| !changes.is_empty()));
        let plan =
            Vec::from_iter(steps.iter().filter_map(|(manifest, changes)| {
                Some(format!("Change {manifest}: {}", changes.as_ref()?.join(", ")))
            }));
        if !plan.is_empty() {
            self.consent.ask(&plan)?;
        }
        for is_secret in [true, false] {
            let writes = steps.iter().filter(|(manifest, _)| (manifest.kind == Secret::KIND) == is_secret).map(
                async |(manifest, changes)| {
                    let written = match changes {
                        None => kube.create_from(&new_object(manifest), false).await,
                        Some(_) => kube
                            .patch(
                                manifest.kind,
                                &corten_api::Meta::named(&manifest.key()),
                                Patch::Merge(change(manifest)),
                            )
                            .await
                            .map(|_: Any| ()),
                    };
                    written.with_context(|| format!("cannot write {manifest}; run this again once that is mended"))
                },
            );
            stream::iter(writes).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
        let created =
            steps.iter().filter(|(manifest, changes)| manifest.kind != Secret::KIND && changes.is_none()).count();
        let hosts = manifests.iter().filter(|manifest| manifest.kind != Secret::KIND).count();
        eprintln!(
            "{}: {created} new, and {} changed. `corten status --watch` shows how they get on",
            count(hosts, "host"),
            count(plan.len(), "object")
        );
        Ok(())
    }
}

fn new_object(manifest: &Manifest) -> Manifest {
    let mut new = manifest.clone();
    if new.kind == Host::KIND {
        new.object["spec"]["online"] = json!(false);
    }
    new
}

/// A root disk takes the place of one that was named in the other way.
fn change(manifest: &Manifest) -> Value {
    let mut patch = manifest.object.clone();
    if let Some(Value::Object(hints)) = patch.pointer_mut("/spec/rootDeviceHints") {
        ["deviceName", "serialNumber"].into_iter().for_each(|hint| _ = hints.entry(hint).or_insert(Value::Null));
    }
    patch
}

/// A Secret's values are not shown.
fn differences(manifest: &Manifest, mut present: Value) -> Vec<String> {
    if let Ok(secret) = serde_json::from_value::<Secret>(present.clone()) {
        present["stringData"] = secret.data.keys().map(|key| (key.clone(), json!(secret.text(key)))).collect();
    }
    let mut changes = Vec::new();
    compare(&manifest.object, &present, "", &mut changes);
    changes
}

fn compare(wanted: &Value, present: &Value, name: &str, changes: &mut Vec<String>) {
    match wanted.as_object() {
        Some(fields) if name == "stringData" => {
            changes.extend(fields.iter().filter(|(key, value)| present[key] != **value).map(|(key, _)| key.clone()))
        }
        Some(fields) => fields.iter().for_each(|(name, value)| compare(value, &present[name], name, changes)),
        None if contains(present, wanted) => {}
        None if present.is_null() => changes.push(format!("{name} to {wanted}")),
        None => changes.push(format!("{name} from {present} to {wanted}")),
    }
}
