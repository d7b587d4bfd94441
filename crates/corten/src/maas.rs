//! The MAAS credentials that a command uses.

use anyhow::Result;
use corten_api::{Key, Resource, core::Secret};
use corten_controller::{Kube, Wait};
use corten_maas::{API_KEY, DEFAULT_SECRET, ENDPOINT, Session};

/// The first of these namespaces' default credentials, with any in the environment laid over them.
pub async fn default_credentials(
    kube: &Kube,
    namespaces: impl IntoIterator<Item = String>,
) -> Result<Option<Secret>, corten_controller::Error> {
    let [endpoint, key] =
        [ENDPOINT, API_KEY].map(|name| Some((name, std::env::var(name).ok().filter(|value| !value.is_empty())?)));
    // The stored key goes only to the stored MAAS.
    let given = [endpoint.filter(|_| key.is_some()), key];
    let mut found = None;
    for namespace in namespaces.into_iter().chain(["capmaas-system".into()]) {
        found = match (found, kube.get::<Secret>(Secret::KIND, &Key::new(&namespace, DEFAULT_SECRET)).await) {
            (None, Err(error)) if !error.is_forbidden() || given.contains(&None) => return Err(error),
            (found, read) => found.or(read.ok().flatten()),
        };
    }
    Ok(given
        .into_iter()
        .flatten()
        .fold(found, |secret, (name, value)| Some(secret.unwrap_or_default().with(name, value))))
}

/// Signs in with a cluster's own Secret, or else with the default credentials.
pub async fn sign_in(kube: &Kube, secret: Option<&Key>, system_namespace: &str) -> Result<Session, Wait> {
    let credentials = match secret {
        Some(key) => kube.get(Secret::KIND, key).await?,
        None => default_credentials(kube, [system_namespace.into()]).await?,
    };
    let missing = match secret {
        Some(key) => format!("There is no Secret {key}; create it with the keys {ENDPOINT} and {API_KEY}"),
        None => format!(
            "There is no Secret {system_namespace}/{DEFAULT_SECRET}; if the manager has {ENDPOINT} and {API_KEY} in its environment, set them here too"
        ),
    };
    Session::open(Some(&credentials.ok_or_else(|| Wait::fault("MaasCredentialsMissing", missing))?)).await
}
