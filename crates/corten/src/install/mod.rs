//! `corten install`: prints the manifests, or applies them and waits.

pub mod boot;
pub mod manifests;
pub mod monitoring;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use corten_api::{
    Key, Resource,
    core::{CRD, Crd, Secret, ValidatingWebhooks},
    crd::{Definition, MANAGED_BY, PROVIDER},
    loose::{Any, Manifest, SERVICE_ACCOUNT},
    steward::DataStore,
};
use corten_controller::{DEFAULT_NAMESPACE, Kube, duration};
use corten_tenants::managed_etcd;
use manifests::{DEPLOYMENT, Installation, NAME, Placement};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use url::Url;

use crate::{
    connection::Connection,
    images,
    provider::{Choice, Description},
};

#[derive(clap::Args)]
#[command(after_help = "If MAAS_ENDPOINT and MAAS_API_KEY are set, they are stored as the default MAAS credentials. \
                        --print never includes them.")]
pub struct Install {
    /// Write the YAML to standard output instead; needs no cluster
    #[arg(long)]
    print: bool,
    /// Install that etcd and nothing else, beside a manager that Helm or clusterctl has installed
    #[arg(long, requires = "datastore")]
    datastore_only: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub choice: Choice,
    /// The manager's container image
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Pull every image from this registry instead, those of hosted control planes too; see `corten images`
    #[arg(long, value_name = "HOST[/PATH]")]
    registry: Option<String>,
    /// Also install a ServiceMonitor, alert rules and a Grafana dashboard; needs the Prometheus operator
    #[arg(long, conflicts_with = "webhook_url")]
    monitoring: bool,
    /// Install no Deployment: the manager runs outside the cluster, and the API server reaches it here
    #[arg(long, value_name = "URL", conflicts_with_all = ["image", "boot_address"], value_parser = webhook_url)]
    webhook_url: Option<String>,
    /// The manager's own namespace
    #[arg(long, default_value = DEFAULT_NAMESPACE, value_name = "NAMESPACE")]
    pub system_namespace: String,
    /// Also install a three-member etcd for hosted control planes, as the DataStore `default`
    #[arg(long)]
    datastore: bool,
    /// That etcd's image
    #[arg(long, value_name = "REF", default_value = managed_etcd::DEFAULT_IMAGE, requires = "datastore")]
    datastore_image: String,
    /// The size of each of its volumes
    #[arg(long, value_name = "QUANTITY", default_value = "20Gi", requires = "datastore")]
    datastore_size: String,
    /// The StorageClass of its volumes [default: the cluster's default]
    #[arg(long, value_name = "NAME", requires = "datastore")]
    datastore_storage_class: Option<String>,
    /// How long to wait for everything to be ready
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub timeout: Duration,
    #[command(flatten)]
    pub connection: Connection,
    /// Further flags for `corten run`. The ConfigMap corten-files, if you make one, is at /etc/corten
    #[arg(last = true, value_name = "FLAGS", conflicts_with = "webhook_url")]
    manager_flags: Vec<String>,
    #[command(flatten)]
    pub boot: boot::Exposure,
}

fn webhook_url(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| url.scheme() == "https" && url.path() == "/" && url.query().is_none());
    Ok(url.ok_or("expected https://HOST:PORT, with the manager's --webhook-port")?.origin().ascii_serialization())
}

impl Install {
    pub async fn execute(self) -> Result<()> {
        let options = &self.options;
        let mut installation = options.installation(options.choice.descriptions());
        if self.print {
            return print(&if self.datastore_only { options.datastore() } else { options.manifests(&installation)? });
        }
        let kube = options.connection.kube().await?;
        if self.datastore_only {
            let has_manager =
                kube.get::<IgnoredAny>(SERVICE_ACCOUNT, &Key::new(&options.system_namespace, NAME)).await?.is_some();
            ensure!(
                has_manager,
                "give the manager's namespace as --system-namespace; clusterctl's is capi-steward-system"
            );
            options.refuse_foreign_datastore(&kube).await?;
            return options.apply(&kube, &options.datastore()).await;
        }
        if !options.choice.is_explicit() {
            leave_out_foreign_engines(&kube, &mut installation).await?;
        }
        refuse_foreign_crds(&kube, &installation).await?;
        let manifests = options.prepare(&kube, &installation).await?;
        options.finish(&kube, &installation, &manifests).await
    }
}

impl Options {
    pub fn installation(&self, providers: Vec<Description>) -> Installation {
        let placement = match self.webhook_url.clone() {
            Some(webhook_url) => Placement::Outside { webhook_url },
            None => Placement::InCluster {
                image: self.pulled(self.image.as_deref().unwrap_or(images::OWN)),
                flags: self
                    .registry
                    .iter()
                    .map(|it| format!("--registry={it}"))
                    .chain(self.manager_flags.clone())
                    .collect(),
                boot: self.boot.clone(),
            },
        };
        Installation { namespace: self.system_namespace.clone(), providers, placement, short_name: None }
    }

    fn pulled(&self, image: &str) -> String {
        self.registry.as_ref().map_or(image.into(), |registry| images::relocated(image, registry))
    }

    fn datastore(&self) -> Vec<Manifest> {
        let options = managed_etcd::Options {
            namespace: &self.system_namespace,
            image: &self.pulled(&self.datastore_image),
            size: &self.datastore_size,
            storage_class: self.datastore_storage_class.as_deref(),
        };
        managed_etcd::manifests(&options).into_iter().map(|it| it.labelled(MANAGED_BY.0, MANAGED_BY.1)).collect()
    }

    fn manifests(&self, installation: &Installation) -> Result<Vec<Manifest>> {
        let mut manifests = installation.manifests()?;
        if self.datastore {
            let has_tenants = installation.providers.iter().any(|provider| provider.name == "tenants");
            ensure!(has_tenants, "--datastore needs the provider `tenants`");
            manifests.extend(self.datastore());
        }
        manifests
            .extend(self.monitoring.then(|| monitoring::manifests(installation)).transpose()?.into_iter().flatten());
        Ok(manifests)
    }

    /// What to apply, if nothing is in its way. Changes nothing.
    pub async fn prepare(&self, kube: &Kube, installation: &Installation) -> Result<Vec<Manifest>> {
        ensure!(
            self.image.is_some() || self.webhook_url.is_some(),
            "say where the manager runs, with --image or --webhook-url"
        );
        let mut manifests = self.manifests(installation)?;
        // Before the Deployment, and after the namespace.
        manifests.splice(1..1, secrets_from_environment(kube, installation).await?);
        if self.datastore {
            self.refuse_foreign_datastore(kube).await?;
        }
        refuse_other_installers(kube, installation).await?;
        let deployment = Key::new(&installation.namespace, NAME);
        ensure!(
            self.webhook_url.is_none() || kube.get::<IgnoredAny>(DEPLOYMENT, &deployment).await?.is_none(),
            "a manager already runs in the cluster; first `kubectl -n {} delete deployment {NAME}`",
            deployment.namespace()
        );
        Ok(manifests)
    }

    pub async fn finish(&self, kube: &Kube, installation: &Installation, manifests: &[Manifest]) -> Result<()> {
        self.apply(kube, manifests).await?;
        match &self.webhook_url {
            Some(webhook_url) => eprintln!("Installed. Now start `corten run` where {webhook_url} reaches it"),
            None => eprintln!("corten is running in namespace {}", installation.namespace),
        }
        if self.lacks_boot_server() && installation.providers.iter().any(|provider| provider.boots_servers) {
            eprintln!("To boot servers through their BMCs, install again with --boot-address");
        }
        Ok(())
    }

    pub fn lacks_boot_server(&self) -> bool {
        self.webhook_url.is_none() && !self.boot.is_given()
    }

    async fn apply(&self, kube: &Kube, manifests: &[Manifest]) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        for manifest in manifests {
            kube.apply::<IgnoredAny>(manifest).await.with_context(|| format!("cannot apply {manifest}"))?;
            eprintln!("applied {manifest}");
            // Later manifests may be of this kind.
            if manifest.kind == CRD {
                wait_for(kube, manifest, deadline).await?;
            }
        }
        for manifest in manifests.iter().filter(|manifest| manifest.kind == DEPLOYMENT) {
            wait_for(kube, manifest, deadline).await?;
        }
        Ok(())
    }

    async fn refuse_foreign_datastore(&self, kube: &Kube) -> Result<()> {
        let present = kube.get::<Any>(DataStore::KIND, &Key::new("", "default")).await?;
        let is_ours = present.is_none_or(|it| it.metadata.label(MANAGED_BY.0) == Some(MANAGED_BY.1));
        ensure!(is_ours, "there is already a DataStore `default`; leave --datastore out");
        Ok(())
    }
}

/// Managers in two namespaces would share no Lease.
async fn refuse_other_installers(kube: &Kube, installation: &Installation) -> Result<()> {
    for provider in &installation.providers {
        let key = Key::new("", &manifests::webhooks_name(provider));
        let Some(present) = kube.get::<Any>(ValidatingWebhooks::KIND, &key).await? else { continue };
        let namespace = present.rest["webhooks"][0]["clientConfig"]["service"]["namespace"].as_str();
        let cure = match (other_installer(&present.metadata), namespace) {
            (Some(tool), _) => format!("by {tool}; change it with that"),
            (_, Some(other)) if other != installation.namespace => {
                format!("in {other}; pass --system-namespace {other}")
            }
            _ => continue,
        };
        bail!("the provider `{}` is already installed {cure}", provider.name);
    }
    Ok(())
}

pub fn other_installer(meta: &corten_api::Meta) -> Option<&str> {
    meta.label("clusterctl.cluster.x-k8s.io")
        .map(|_| "clusterctl")
        .or(meta.label(MANAGED_BY.0).filter(|tool| *tool != MANAGED_BY.1))
}

fn print(manifests: &[Manifest]) -> Result<()> {
    let objects: Vec<_> = manifests.iter().map(|manifest| &manifest.object).collect();
    crate::terminal::print(&serde_saphyr::to_string_multiple(&objects)?)
}

/// Other keys, such as a CA, stay.
async fn secrets_from_environment(kube: &Kube, installation: &Installation) -> Result<Vec<Manifest>> {
    let mut secrets = Vec::new();
    for (name, keys) in installation.providers.iter().filter_map(|provider| provider.secret_from_environment) {
        let values: Vec<_> = keys
            .iter()
            .filter_map(|key| Some((key, std::env::var(key).ok().filter(|value| !value.is_empty())?)))
            .collect();
        if !values.is_empty() {
            ensure!(values.len() == keys.len(), "set all of {}, or none", keys.join(" and "));
            let present: Option<Secret> = kube.get(Secret::KIND, &Key::new(&installation.namespace, name)).await?;
            let secret =
                values.into_iter().fold(present.unwrap_or_default(), |secret, (key, value)| secret.with(key, value));
            secrets.push(installation.manifest(Secret::KIND, name, json!({ "data": secret.data })));
        }
    }
    Ok(secrets)
}

pub fn is_foreign(crd: &corten_api::Meta) -> bool {
    crd.label(PROVIDER).is_none()
}

/// The CRDs of these kinds that exist, and that corten did not install.
pub async fn foreign_crds(kube: &Kube, definitions: impl IntoIterator<Item = &Definition>) -> Result<Vec<String>> {
    let mut foreign = Vec::new();
    for name in definitions.into_iter().map(|definition| definition.kind.crd_name()) {
        let present = kube.get::<Crd>(CRD, &Key::new("", &name)).await.context("cannot read the cluster's CRDs")?;
        foreign.extend(present.filter(|crd| is_foreign(&crd.metadata)).map(|_| name));
    }
    Ok(foreign)
}

/// Our providers then work beside the operator that is there.
async fn leave_out_foreign_engines(kube: &Kube, installation: &mut Installation) -> Result<()> {
    for provider in std::mem::take(&mut installation.providers) {
        match foreign_crds(kube, provider.definitions.iter().filter(|_| provider.is_engine)).await?.first() {
            Some(crd) => eprintln!("leaving out `{}`, since the CRD {crd} is another operator's", provider.name),
            None => installation.providers.push(provider),
        }
    }
    Ok(())
}

/// Another provider's controller may be running on those kinds, and two must never manage the same servers.
async fn refuse_foreign_crds(kube: &Kube, installation: &Installation) -> Result<()> {
    let foreign = foreign_crds(kube, installation.providers.iter().flat_map(|provider| &provider.definitions)).await?;
    ensure!(
        foreign.is_empty(),
        "nothing was installed, because these CRDs belong to another provider:\n  {}\n\
         Use `corten takeover`, or leave that provider out with --providers. Do not delete its CRDs while they hold objects: that deletes the objects.",
        foreign.join("\n  ")
    );
    Ok(())
}

async fn wait_for(kube: &Kube, manifest: &Manifest, deadline: Instant) -> Result<()> {
    let is_deployment = manifest.kind == DEPLOYMENT;
    if is_deployment {
        eprintln!("waiting for {manifest}");
    }
    loop {
        let object = kube.get::<Value>(manifest.kind, &manifest.key()).await?.unwrap_or_default();
        if if is_deployment { has_rolled_out(&object) } else { is_established(&object) } {
            return Ok(());
        }
        if Instant::now() > deadline {
            let hint = format!(
                "; see `kubectl -n {} describe pods`, and check that --image can be pulled",
                manifest.key().namespace()
            );
            bail!("{manifest} is not ready{}", if is_deployment { &hint } else { "" });
        }
        sleep(Duration::from_millis(if is_deployment { 500 } else { 10 })).await;
    }
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

fn has_rolled_out(deployment: &Value) -> bool {
    let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
    status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "availableReplicas"]
            .iter()
            .all(|count| wanted.is_u64() && status[count] == *wanted)
}
