//! `corten takeover`: replaces the Go providers under running clusters. Every step can be repeated, and the CRDs change
//! hands only after their controllers have stopped.

mod survey;

use anyhow::{Context, Result, anyhow, bail, ensure};
use corten_api::{
    Key, Kind, Resource,
    core::{CRD, Secret, ValidatingWebhooks},
    loose::{Any, Manifest},
};
use corten_controller::{Kube, Patch, Selection};
use corten_maas::{DEFAULT_SECRET, adoption};
use serde_json::json;
use survey::Finding;

use crate::{
    install::{Options, is_foreign, manifests::webhooks_name, other_installer},
    provider::Provider,
    rivals::{self, Rivals},
};

const INVENTORY: Kind = Kind::new("clusterctl.cluster.x-k8s.io", "v1alpha3", "Provider", "providers");

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  corten takeover\n  corten takeover --apply --image REF --boot-address 10.0.0.5")]
pub struct Takeover {
    /// Carry the plan out. Without it, nothing is changed
    #[arg(long)]
    apply: bool,
    /// Go on though no controller is found for a provider, since you have stopped it yourself
    #[arg(long)]
    already_stopped: bool,
    /// A Deployment that has a controller's rights, but is not one
    #[arg(long, value_name = "NAMESPACE/NAME")]
    keep: Vec<String>,
    #[command(flatten)]
    options: Options,
}

impl Takeover {
    pub async fn execute(self) -> Result<()> {
        let (options, kube) = (&self.options, self.options.connection.kube().await?);
        let rivals = Rivals::read(&kube, &self.keep).await?;
        let credentials = self.maas_credentials(&kube, &rivals).await?;
        let findings = self.survey(&kube, &rivals, credentials.as_ref()).await?;
        findings.iter().try_for_each(|finding| crate::terminal::print(&finding.to_string()))?;

        // An engine's operator can stay beside our provider. Anything else would leave clusters half taken over.
        let may_stay = |finding: &Finding| finding.provider.is_optional() && !options.choice.is_explicit();
        let (ready, held): (Vec<_>, Vec<_>) = findings.into_iter().partition(|finding| finding.obstacles.is_empty());
        if self.apply {
            // An earlier try may have stopped them.
            rivals::resume(&kube, held.iter().filter(|it| it.is_foreign).flat_map(|it| &it.controllers)).await?;
        }
        ensure!(
            held.iter().all(may_stay),
            "nothing was changed; clear what is in the way, or choose other --providers"
        );
        if !self.apply {
            println!("Nothing was changed. To carry this out, add --apply, with the flags of `corten install`");
            return Ok(());
        }

        let installation = options.installation(ready.iter().map(|finding| finding.provider.describe()).collect());
        let mut manifests = options.prepare(&kube, &installation).await?;
        let has_maas = ready.iter().any(|finding| finding.provider == Provider::Maas);
        if let Some(secret) = credentials.as_ref().filter(|_| has_maas) {
            manifests.retain(|manifest| manifest.kind != Secret::KIND);
            manifests.insert(1, installation.manifest(Secret::KIND, DEFAULT_SECRET, json!({ "data": secret.data })));
        }
        rivals::stop(&kube, ready.iter().flat_map(|finding| &finding.controllers), options.timeout).await?;
        let again = self.survey(&kube, &rivals, credentials.as_ref()).await?;
        if let Some(late) =
            again.iter().find(|it| !it.obstacles.is_empty() && ready.iter().any(|was| was.provider == it.provider))
        {
            rivals::resume(&kube, ready.iter().filter(|it| it.is_foreign).flat_map(|it| &it.controllers)).await?;
            bail!("something came in the way meanwhile, so the controllers were started again:\n{late}");
        }
        let kinds: Vec<_> = installation.providers.iter().flat_map(|it| &it.definitions).map(|it| it.kind).collect();
        rivals::remove_webhooks(&kube, &kinds).await?;
        forget_in_clusterctl(&kube, &ready).await?;
        for manifest in manifests.iter().filter(|manifest| manifest.kind == CRD) {
            replace_crd(&kube, manifest).await.with_context(|| format!("cannot replace {manifest}"))?;
        }
        if has_maas
            && kube.get::<Any>(CRD, &Key::new("", &corten_api::maas::MaasMachine::KIND.crd_name())).await?.is_some()
        {
            // Its controller may have allocated another since the plan.
            for unmarked in
                adoption::survey(&kube, credentials.as_ref()).await.map_err(|wait| anyhow!(wait.message))?.unmarked
            {
                let server = unmarked.server.clone();
                unmarked
                    .mark(&kube)
                    .await
                    .map_err(|wait| anyhow!("cannot mark server {server}, so run this again: {}", wait.message))?;
                eprintln!("marked server {server}");
            }
        }
        options.finish(&kube, &installation, &manifests).await
    }

    /// Of the chosen providers, and of those that corten already runs, since the installation is replaced whole.
    async fn survey(&self, kube: &Kube, rivals: &Rivals, credentials: Option<&Secret>) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for provider in <Provider as clap::ValueEnum>::value_variants() {
            let (description, options) = (provider.describe(), &self.options);
            let webhooks =
                kube.get::<Any>(ValidatingWebhooks::KIND, &Key::new("", &webhooks_name(&description))).await?;
            if options.choice.providers().contains(provider)
                || webhooks.is_some_and(|it| other_installer(&it.metadata).is_none())
            {
                let finding = Finding::of(kube, *provider, rivals, credentials, options.lacks_boot_server()).await;
                let mut finding = finding.with_context(|| format!("cannot survey {}", description.name))?;
                finding.check_controllers(self.already_stopped);
                findings.push(finding);
            }
        }
        survey::keep_shared_controllers(&mut findings, rivals);
        Ok(findings)
    }

    /// Those that corten has, or else the Go provider's, with any in the environment laid over them.
    async fn maas_credentials(&self, kube: &Kube, rivals: &Rivals) -> Result<Option<Secret>> {
        let theirs = rivals.of(Provider::Maas).into_iter().map(|controller| controller.metadata.namespace);
        Ok(crate::maas::default_credentials(kube, [self.options.system_namespace.clone()].into_iter().chain(theirs))
            .await?)
    }
}

/// Or `clusterctl upgrade` would bring the Go provider back.
async fn forget_in_clusterctl(kube: &Kube, taken: &[Finding]) -> Result<()> {
    let entries = kube
        .list::<Any>(INVENTORY, &Selection::default())
        .await
        .or_else(|error| error.ignore_not_found().map(|()| Vec::new()))?;
    let labels: Vec<_> =
        taken.iter().filter(|it| !it.provider.is_optional()).map(|it| it.provider.describe().label).collect();
    for entry in entries.iter().filter(|entry| labels.contains(&entry.metadata.name.as_str())) {
        kube.delete(INVENTORY, &entry.metadata).await?;
        eprintln!("removed {} from clusterctl's inventory", entry.metadata.name);
    }
    Ok(())
}

/// An apply alone would keep their conversion webhook, and let cert-manager overwrite our CA.
async fn replace_crd(kube: &Kube, ours: &Manifest) -> Result<()> {
    let present = kube.get::<Any>(CRD, &ours.key()).await?;
    let Some(theirs) = present.filter(|crd| is_foreign(&crd.metadata)) else { return Ok(()) };
    let put = |path: &str, value| json!({ "op": "add", "path": path, "value": value });
    let operations = vec![
        put("/spec", &ours.object["spec"]),
        put("/metadata/labels", &ours.object["metadata"]["labels"]),
        put("/metadata/annotations", &json!({})),
        put("/metadata/ownerReferences", &json!([])),
    ];
    kube.patch::<Any>(CRD, &theirs.metadata, Patch::Operations(operations)).await?;
    eprintln!("took over {ours}");
    Ok(())
}
