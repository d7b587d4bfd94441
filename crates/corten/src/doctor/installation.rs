//! Cluster API, and corten's own installation.

use anyhow::Result;
use clap::ValueEnum;
use corten_api::{
    Key, Kind, Resource,
    admission::Change,
    capi::Cluster,
    core::{CRD, ValidatingWebhooks},
    loose::{Any, Deployment, Manifest, list, text},
    rbac::Permission,
};
use corten_controller::Selection;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Findings, Patient, failure, or_ok};
use crate::{
    install::manifests::{NAME, webhooks_name},
    provider::{Description, Provider},
    rivals::{Rivals, sign_of_another},
};

const REVIEW: Kind =
    Kind::new("authorization.k8s.io", "v1", "SubjectAccessReview", "subjectaccessreviews").cluster_scoped();
const OLDEST_MINOR: u32 = 8;

pub struct Installed {
    pub provider: Provider,
    description: Description,
    /// Of its manager.
    pub namespace: String,
    /// Where its manager runs, if that is outside the cluster.
    url: Option<String>,
}

pub async fn find(kube: &corten_controller::Kube, usual_namespace: &str) -> Result<Vec<Installed>> {
    let mut installed = Vec::new();
    for &provider in Provider::value_variants() {
        let description = provider.describe();
        if let Some(webhooks) =
            kube.get::<Any>(ValidatingWebhooks::KIND, &Key::new("", &webhooks_name(&description))).await?
        {
            let client = &webhooks.rest["webhooks"][0]["clientConfig"];
            let url = client["url"].as_str().and_then(|url| Some(url.rsplit_once('/')?.0.into()));
            let namespace = client["service"]["namespace"].as_str().unwrap_or(usual_namespace).into();
            installed.push(Installed { provider, description, namespace, url });
        }
    }
    Ok(installed)
}

impl Installed {
    /// An object that the schema lets through, and only the webhook refuses.
    fn bait(&self) -> Manifest {
        let endpoint = json!({ "host": "not/a/host" });
        let spec = match self.provider {
            Provider::Maas => json!({ "dnsDomain": "maas", "controlPlaneEndpoint": endpoint }),
            Provider::Metal3 | Provider::Beskar7 => json!({ "controlPlaneEndpoint": endpoint }),
            Provider::Hosts => json!({ "online": false, "bootMACAddress": "none" }),
            Provider::Ipam => json!({ "namePrefix": "none", "pools": [{}] }),
            Provider::Steward => json!({ "version": "none" }),
            Provider::Tenants => json!({ "driver": "NATS" }),
        };
        let definition = &self.description.definitions[usize::from(self.provider == Provider::Tenants)];
        Manifest::new(definition.kind, &self.namespace, "corten-doctor", json!({ "spec": spec }))
    }
}

impl Patient<'_> {
    pub(super) async fn cluster_api(&self) -> Findings {
        let Some(crd) = self.kube.get::<Any>(CRD, &Key::new("", &Cluster::KIND.crd_name())).await? else {
            return Ok(vec![failure("It is not installed, so no Cluster can be made; run `clusterctl init`")]);
        };
        let served =
            list(&crd.rest["spec"]["versions"]).iter().filter(|it| it["served"] == true).map(|it| text(&it["name"]));
        let Some(contract) = served.filter(|name| name.starts_with("v1beta")).max() else {
            return Ok(vec![failure("It serves neither v1beta1 nor v1beta2; upgrade it with `clusterctl upgrade`")]);
        };
        let core = Selection { labels: "cluster.x-k8s.io/provider=cluster-api".into(), ..Selection::default() };
        let (mut findings, mut version) = (Vec::new(), "Its manager is not in this cluster, and it".to_owned());
        for Any { metadata, rest } in self.kube.list(Deployment::KIND, &core).await? {
            let tag = text(&rest["spec"]["template"]["spec"]["containers"][0]["image"])
                .split('@')
                .next()
                .and_then(|image| image.rsplit(':').next())
                .unwrap_or_default();
            if tag
                .strip_prefix("v1.")
                .and_then(|rest| rest.split('.').next()?.parse::<u32>().ok())
                .is_some_and(|minor| minor < OLDEST_MINOR)
            {
                findings.push(failure(format!(
                    "{tag} is older than v1.{OLDEST_MINOR}; upgrade it with `clusterctl upgrade`"
                )));
            }
            if rest["status"]["availableReplicas"].as_u64().unwrap_or(0) == 0 {
                findings.push(failure(format!(
                    "Its manager does not run; see `kubectl -n {} describe deployment {}`",
                    metadata.namespace, metadata.name
                )));
            }
            version = tag.into();
        }
        or_ok(findings, format!("{version} serves {contract}"))
    }

    pub(super) async fn webhooks(&self) -> Findings {
        if self.installed.is_empty() {
            return Ok(vec![failure("corten is not installed in this cluster; run `corten install`")]);
        }
        let answers = try_join_all(self.installed.iter().map(async |installed| {
            let bait = installed.bait();
            let check = installed.description.definitions.iter().find(|it| it.kind == bait.kind).map(|it| it.check);
            let expected = check
                .map(|check| check(&Change { new: &bait.object, old: None, dry_run: true }).errors)
                .unwrap_or_default();
            match self.kube.create_from(&bait, true).await {
                Err(error) if expected.iter().any(|said| error.to_string().contains(said)) => Ok(true),
                Err(error) if error.is_forbidden() => Err(error),
                _ => Ok(false),
            }
        }));
        let mut silent = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (installed, _) in self.installed.iter().zip(answers.await?).filter(|(_, answers)| !answers) {
            let cure = match &installed.url {
                Some(url) => format!("Start `corten run` where the API server reaches it as {url}"),
                None => format!(
                    "See `kubectl -n {} describe pods`, and let the API server reach their port 9443",
                    installed.namespace
                ),
            };
            silent.entry(cure).or_default().push(installed.description.name);
        }
        let findings = silent
            .into_iter()
            .map(|(cure, names)| failure(format!("No manager answers for {}. {cure}", names.join(", "))));
        or_ok(
            findings.collect(),
            format!(
                "A manager answers for {}",
                Vec::from_iter(self.installed.iter().map(|it| it.description.name)).join(", ")
            ),
        )
    }

    pub(super) async fn rights(&self) -> Findings {
        let (everywhere, at_home) = corten_controller::permissions();
        let mut asked = std::collections::BTreeSet::new();
        for Installed { description, namespace, .. } in &self.installed {
            let all = everywhere
                .iter()
                .chain(&description.permissions)
                .map(|it| (it, ""))
                .chain(at_home.iter().map(|it| (it, namespace.as_str())));
            for (Permission { group, resource, verbs }, scope) in all {
                asked.extend(verbs.iter().map(|verb| (namespace.as_str(), scope, *group, resource.as_str(), *verb)));
            }
        }
        let review = async |&(home, scope, group, path, verb): &(&str, &str, &str, &str, &str)| {
            let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
            let spec = json!({
                "user": format!("system:serviceaccount:{home}:{NAME}"),
                "groups": ["system:serviceaccounts", format!("system:serviceaccounts:{home}"), "system:authenticated"],
                "resourceAttributes": { "namespace": scope, "group": group, "resource": resource, "subresource": subresource, "verb": verb },
            });
            let answer: Value = self.kube.create(REVIEW, "", &json!({ "spec": spec })).await?;
            anyhow::Ok((answer["status"]["allowed"] != true).then(|| format!("{verb} {path}")))
        };
        let lacking = Vec::from_iter(try_join_all(asked.iter().map(review)).await?.into_iter().flatten());
        let more = if lacking.len() > 5 { format!(", and {} more", lacking.len() - 5) } else { String::new() };
        let finding = (!lacking.is_empty()).then(|| {
            failure(format!(
                "The manager may not {}{more}; install it again, to bring its roles back",
                lacking[..lacking.len().min(5)].join(", ")
            ))
        });
        if asked.is_empty() {
            Ok(Vec::new())
        } else {
            or_ok(Vec::from_iter(finding), format!("The manager has all of its {} rights", asked.len()))
        }
    }

    pub(super) async fn rivals(&self) -> Findings {
        let (rivals, mut findings) = (Rivals::read(self.kube, &[]).await?, Vec::new());
        for Installed { provider, description, .. } in &self.installed {
            let running = rivals.of(*provider).into_iter().find(|it| it.rest["spec"]["replicas"] != 0);
            let signs = [
                running.map(|it| format!("Deployment {} has the rights of its controller", it.metadata.key())),
                sign_of_another(self.kube, description).await?.map(|sign| format!("{sign} is another operator's")),
            ];
            findings.extend(signs.into_iter().flatten().next().map(|sign| {
                failure(format!(
                    "`{}` is installed, but {sign}. Two must never manage the same servers; run `corten takeover`",
                    description.name
                ))
            }));
        }
        or_ok(findings, "No other controller serves corten's kinds")
    }
}
