//! What taking one provider over would mean. Reads only.

use std::fmt::{self, Display};

use anyhow::Result;
use corten_api::{
    Key, Kind, Meta, Object, Spec,
    admission::Change,
    beskar7::PhysicalHost,
    core::{CRD, Secret},
    crd::Definition,
    loose::{Any, list},
    maas::{MaasCluster, MaasMachine},
    metal3::Host,
    steward::TenantControlPlane,
};
use corten_controller::{Kube, Selection};
use corten_maas::adoption;
use serde::Deserialize;
use serde_json::Value;

use crate::rivals::Rivals;
use crate::{install::is_foreign, provider::Provider};

const MOST_SHOWN: usize = 10;

pub struct Finding {
    pub provider: Provider,
    pub controllers: Vec<Any>,
    pub obstacles: Vec<String>,
    adopted: Vec<String>,
    notes: Vec<String>,
    pub is_foreign: bool,
}

impl Finding {
    pub async fn of(
        kube: &Kube,
        provider: Provider,
        rivals: &Rivals,
        maas: Option<&Secret>,
        lacks_boot_server: bool,
    ) -> Result<Self> {
        let (description, controllers) = (provider.describe(), rivals.of(provider));
        let mut this = Self {
            provider,
            controllers,
            obstacles: Vec::new(),
            adopted: Vec::new(),
            notes: Vec::new(),
            is_foreign: false,
        };
        for definition in &description.definitions {
            if let Some(crd) = kube.get::<Any>(CRD, &Key::new("", &definition.kind.crd_name())).await? {
                this.add_kind(kube, definition, &crd).await?;
            }
        }
        if this.adopted.is_empty() {
            return Ok(this);
        }
        if provider == Provider::Maas {
            match adoption::survey(kube, maas).await {
                Ok(survey) => {
                    this.adopted.push(format!("{} servers to mark", survey.unmarked.len()));
                    this.notes.extend(
                        survey
                            .unproven
                            .iter()
                            .map(|why| format!("MaasMachine {why}; it is only watched, and never released")),
                    );
                }
                Err(wait) => this.obstacles.push(wait.message),
            }
        }
        let notes = [
            (
                description.boots_servers && lacks_boot_server,
                "without --boot-address, no server can be provisioned or cleaned",
            ),
            (
                provider == Provider::Hosts,
                "Ironic keeps running, idle; remove it once nothing needs its DHCP or its images",
            ),
            (provider == Provider::Tenants, "each control plane's pods are replaced once, one by one"),
        ];
        this.notes
            .extend(notes.into_iter().filter(|(holds, _)| *holds && this.is_foreign).map(|(_, note)| note.into()));
        Ok(this)
    }

    pub fn check_controllers(&mut self, already_stopped: bool) {
        let running = self
            .controllers
            .iter()
            .filter(|it| it.rest["spec"]["replicas"] != 0)
            .map(|it| it.metadata.key().to_string());
        match Vec::from_iter(running) {
            several if several.len() > 1 => {
                self.obstacles.push(format!(
                    "{} all have its controller's rights; name the others with --keep",
                    several.join(", ")
                ));
            }
            _ if self.is_foreign && self.controllers.is_empty() && !already_stopped => {
                self.obstacles
                    .push("its controller was not found; stop that yourself, and add --already-stopped".into());
            }
            _ => {}
        }
    }

    async fn add_kind(&mut self, kube: &Kube, definition: &Definition, crd: &Any) -> Result<()> {
        let served: Vec<_> =
            [definition.kind.version].into_iter().chain(definition.older.map(|older| older.version)).collect();
        let (name, stored) = (definition.kind.name, list(&crd.rest["status"]["storedVersions"]));
        if let Some(old) = stored.iter().filter_map(Value::as_str).find(|version| !served.contains(version)) {
            self.obstacles
                .push(format!("{name} may still be stored as {old}; upgrade its provider, and let that migrate it"));
            return Ok(());
        }
        let is_theirs = is_foreign(&crd.metadata);
        self.is_foreign |= is_theirs;
        if let Some(release) = crd.metadata.annotation("meta.helm.sh/release-name").filter(|_| is_theirs) {
            self.notes.push(format!(
                "never uninstall the Helm release {release}: that could delete the CRDs, with all their objects"
            ));
        }
        // Names alone need no conversion, whose webhook may be down after a first try.
        let is_stored_as_ours = stored.iter().all(|version| version == definition.kind.version);
        if !is_stored_as_ours && !is_theirs {
            return Ok(());
        }
        let version = served
            .into_iter()
            .rfind(|version| stored.iter().any(|it| it == version))
            .unwrap_or(definition.kind.version);
        let objects = match kube.list::<Value>(Kind { version, ..definition.kind }, &Selection::default()).await {
            Err(error) if !is_stored_as_ours => {
                self.notes.push(format!("the {name}s could not be read for this plan ({error})"));
                return Ok(());
            }
            objects => objects?,
        };
        self.adopted.extend((!objects.is_empty()).then(|| format!("{} {name}", objects.len())));
        for object in objects.iter().filter(|_| is_theirs && version == definition.kind.version) {
            let key = Meta::deserialize(&object["metadata"])?.key();
            let refused = (definition.check)(&Change { new: object, old: None, dry_run: false }).errors;
            self.obstacles.extend(
                refused.into_iter().chain(beyond_us(definition.kind, object)).map(|why| format!("{name} {key}: {why}")),
            );
        }
        self.notes.dedup();
        Ok(())
    }
}

/// What admission only warns of, though a running object depends on it.
fn beyond_us(kind: Kind, object: &Value) -> Vec<String> {
    fn of<S: Spec>(kind: Kind, object: &Value, find: impl Fn(Object<S>) -> Vec<String>) -> Vec<String> {
        (kind == S::KIND).then(|| Object::<S>::deserialize(object).ok()).flatten().map(find).unwrap_or_default()
    }
    let unsupported = |field: &str| format!("{field} is not supported");
    let busy =
        |state: &str, passing: &[&str]| passing.contains(&state).then(|| format!("it is {state}; let that finish"));
    [
        of(kind, object, |machine: MaasMachine| Vec::from_iter(machine.spec.unsupported().map(unsupported))),
        of(kind, object, |cluster: MaasCluster| Vec::from_iter(cluster.spec.unsupported().map(unsupported))),
        of(kind, object, |tenant: TenantControlPlane| tenant.spec.unsupported().into_iter().map(unsupported).collect()),
        of(kind, object, |host: PhysicalHost| {
            Vec::from_iter(busy(&host.status.state, &["Provisioning", "Inspecting", "Deploying", "Deprovisioning"]))
        }),
        of(kind, object, |host: Host| {
            let needed =
                ["raid", "firmware", "networkInterfaces", "customDeploy", "architecture", "image.ociAuthSecretName"];
            let fields = host.spec.unsupported().into_iter().filter(|(field, _)| needed.contains(field));
            let address = host.spec.bmc.endpoint().err().filter(|_| !host.spec.bmc.address.is_empty());
            fields
                .map(|(field, _)| unsupported(&format!("spec.{field}")))
                .chain(address.map(|bad| format!("spec.bmc.address {}", bad.why())))
                .chain(busy(
                    &host.status.provisioning.state,
                    &["inspecting", "preparing", "provisioning", "deprovisioning"],
                ))
                .collect()
        }),
    ]
    .concat()
}

/// A Deployment that also runs something that stays cannot be stopped.
pub fn keep_shared_controllers(findings: &mut [Finding], rivals: &Rivals) {
    let is_taken = |provider: Provider| findings.iter().any(|it| it.provider == provider && it.obstacles.is_empty());
    let staying = <Provider as clap::ValueEnum>::value_variants().iter().filter(|provider| !is_taken(**provider));
    let needed: Vec<_> = staying
        .flat_map(|provider| rivals.of(*provider).into_iter().map(|it| (it.metadata.key(), provider.describe().name)))
        .collect();
    for finding in findings.iter_mut().filter(|finding| finding.obstacles.is_empty()) {
        let shared = needed.iter().filter(|(key, _)| finding.controllers.iter().any(|it| it.metadata.key() == *key));
        finding.obstacles = shared
            .map(|(key, other)| format!("Deployment {key} also serves `{other}`; take both over together"))
            .collect();
    }
}

impl Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, is_free) = (self.provider.describe().name, self.obstacles.is_empty());
        let verdict = match () {
            () if !is_free => "cannot be taken over, and stays as it is",
            () if self.is_foreign => "will be taken over",
            () => "will be installed",
        };
        writeln!(formatter, "{name}: {verdict}")?;
        let stops = Vec::from_iter(self.controllers.iter().map(|it| format!("Deployment {}", it.metadata.key())));
        let adopts = Vec::from_iter((!self.adopted.is_empty()).then(|| self.adopted.join(", ")));
        let parts = if is_free {
            vec![("stops", &stops), ("adopts", &adopts), ("note", &self.notes)]
        } else {
            vec![("because", &self.obstacles)]
        };
        for (word, lines) in parts {
            lines
                .iter()
                .take(MOST_SHOWN)
                .try_for_each(|line| writeln!(formatter, "  {word:8} {}", crate::terminal::plain(line)))?;
            if lines.len() > MOST_SHOWN {
                writeln!(formatter, "  {word:8} and {} more", lines.len() - MOST_SHOWN)?;
            }
        }
        Ok(())
    }
}
