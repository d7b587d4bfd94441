//! Kubeconfigs that come from Secrets.

use std::time::Duration;

use anyhow::{Context, ensure};
use corten_api::core::Secret;
use corten_controller::{Kube, Leadership};
use kube::config::{KubeConfigOptions, Kubeconfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for the kubeconfig under `key`.
pub async fn connect(secret: &Secret, key: &str, leadership: Leadership) -> anyhow::Result<Kube> {
    let text = secret.text(key).with_context(|| format!("it has no key `{key}`"))?;
    // The parser's own message quotes the text, which holds a private key.
    let kubeconfig = Kubeconfig::from_yaml(text).ok().with_context(|| format!("its `{key}` is not a kubeconfig"))?;
    ensure!(
        is_self_contained(&kubeconfig),
        "its kubeconfig runs a program or reads a file, which corten does not allow"
    );
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Ok(Kube::foreign(config, leadership)?)
}

/// Whoever can write the Secret must not thereby run commands as the manager, or be sent its token.
fn is_self_contained(kubeconfig: &Kubeconfig) -> bool {
    let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    clusters.all(|cluster| cluster.certificate_authority.is_none())
        && users.all(|user| {
            user.exec.is_none()
                && user.auth_provider.is_none()
                && [&user.token_file, &user.client_certificate, &user.client_key].iter().all(|path| path.is_none())
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_may_not_run_programs_or_read_files() {
        let allowed = |user: &str| {
            is_self_contained(&Kubeconfig::from_yaml(&format!("users: [{{name: a, user: {user}}}]")).unwrap())
        };
        assert!(allowed("{token: abc}"));
        for user in
            ["{tokenFile: /token}", "{client-key: /key}", "{exec: {command: login}}", "{auth-provider: {name: gcp}}"]
        {
            assert!(!allowed(user), "{user}");
        }
    }
}
