//! Whose key is used, where it comes from, and whom it is sent to.

use corten_lab::{
    maas::{Maas, key},
    pki::Pair,
    reason,
};

use super::*;
use crate::assert_says;

/// A cluster `c` whose credentials are the Secret `maas`, which does not exist yet.
async fn with_secret(servers: usize) -> Scenario {
    let mut spec = own_endpoint();
    spec["credentialsSecretRef"] = json!({ "name": "maas" });
    cluster_with(servers, spec).await
}

async fn store(s: &Scenario, endpoint: &str, key: &str) {
    s.api.apply_secret("maas", json!({ "MAAS_ENDPOINT": endpoint, "MAAS_API_KEY": key })).await;
}

#[tokio::test]
async fn a_named_secret_never_falls_back_to_or_mixes_with_the_default() {
    let s = with_secret(1).await;
    add(&s, "m", json!({})).await;
    assert_says(&s.api.until_reason(MACHINE, "m", "MaasCredentialsMissing").await, &["/maas", "MAAS_API_KEY"]);
    s.api.apply_secret("maas", json!({ "MAAS_ENDPOINT": s.maas.url })).await;
    assert_says(&s.api.until_reason(MACHINE, "m", "MaasCredentialsInvalid").await, &["MAAS_API_KEY is missing"]);
    assert!(s.maas.faults.calls("").is_empty());

    store(&s, &format!("{}/api/2.0/\n", s.maas.url), &format!("{}\n", key("user1"))).await;
    let id = server_of(&s, "m").await;
    assert_eq!(s.maas.server(&id).tenancy.owner.as_deref(), Some("user1"));
    s.finish().await;
}

#[tokio::test]
async fn a_rotated_key_is_used_with_no_restart() {
    let s = with_secret(2).await;
    store(&s, s.maas.url.trim_end_matches("/MAAS"), &key("user1")).await;
    running(&s, "before", json!({})).await;
    s.maas.edit(|state| state.keys = [("new:new:hush-new".into(), "user1".into())].into());
    s.api.until(CLUSTER, "c", |it| reason(it, "MaasAvailable") == "MaasUnauthorized").await;
    store(&s, &s.maas.url, "new:new:hush-new").await;
    running(&s, "after", json!({})).await;
    remove(&s, "before").await;
    assert_eq!(held(&s).len(), 1);
    s.finish().await;
}

#[tokio::test]
async fn another_user_or_another_maas_cannot_say_that_a_server_is_gone() {
    let s = with_secret(1).await;
    let elsewhere = Maas::start(None).await.unwrap();
    elsewhere.add_servers(1);
    store(&s, &s.maas.url, &key("user1")).await;
    running(&s, "m", json!({})).await;

    store(&s, &s.maas.url, &key("user2")).await;
    s.maas.faults.next(2, "GET machines/?id=").await;
    s.settles().await;
    assert_eq!(s.api.get(MACHINE, "m").await["status"]["ready"], true);
    s.api.delete(MACHINE, "m").await;
    assert_says(
        &s.api.until_reason(MACHINE, "m", "MaasAccountChanged").await,
        &["user user1", "user user2", "Restore"],
    );
    store(&s, &elsewhere.url, &key("user1")).await;
    s.api.until(MACHINE, "m", |it| it["status"].to_string().contains(&elsewhere.url)).await;

    store(&s, &s.maas.url, &key("user1")).await;
    s.api.until_gone(MACHINE, "m").await;
    assert!(held(&s).is_empty() && elsewhere.faults.writes().is_empty());
    s.finish().await;
}

#[tokio::test]
async fn tls_is_verified_unless_the_secret_says_otherwise_and_a_new_address_for_the_same_maas_is_followed() {
    let s = with_secret(3).await;
    store(&s, &s.maas.url, &key("user1")).await;
    running(&s, "plain", json!({})).await;

    let (authority, other) = (Pair::authority().unwrap(), Pair::authority().unwrap());
    let url = s.maas.serve_tls(&authority.sign(&[]).unwrap()).unwrap();
    let secret = async |field: &str, value: &str| {
        let data = json!({ "ca.crt": "", "MAAS_INSECURE_SKIP_TLS_VERIFY": "" });
        s.api.patch("Secret", "maas", json!({ "stringData": data })).await;
        s.api.patch("Secret", "maas", json!({ "stringData": { "MAAS_ENDPOINT": url, field: value } })).await;
    };
    let available = async |wanted: &str| s.api.until(CLUSTER, "c", |it| reason(it, "MaasAvailable") == wanted).await;
    secret("ca.crt", "").await;
    available("MaasCertificateUntrusted").await;
    secret("ca.crt", "not PEM").await;
    available("MaasCredentialsInvalid").await;
    secret("ca.crt", &other.certificate).await;
    available("MaasCertificateUntrusted").await;
    secret("MAAS_INSECURE_SKIP_TLS_VERIFY", "true").await;
    running(&s, "unverified", json!({})).await;
    secret("ca.crt", &authority.certificate.replace('\n', "\r\n")).await;
    running(&s, "verified", json!({})).await;

    remove(&s, "plain").await;
    assert_eq!(held(&s).len(), 2);
    s.finish().await;
}

#[tokio::test]
async fn deleting_the_namespace_still_releases_the_servers() {
    let s = with_secret(1).await;
    store(&s, &s.maas.url, &key("user1")).await;
    running(&s, "m", json!({})).await;
    s.api.until("Secret", "maas", |it| it["metadata"]["finalizers"].is_array()).await;
    s.api.delete("Secret", "maas").await;
    s.api.delete("Namespace", &s.api.namespace).await;
    s.api.until_gone("Secret", "maas").await;
    s.api.until_gone(CLUSTER, "c").await;
    assert_eq!(held(&s), [""; 0]);
    s.finish().await;
}

#[tokio::test]
async fn a_secret_that_is_no_longer_named_is_let_go() {
    let s = with_secret(0).await;
    store(&s, &s.maas.url, &key("user1")).await;
    s.api.until("Secret", "maas", |it| it["metadata"]["finalizers"].is_array()).await;
    s.api.patch(CLUSTER, "c", json!({ "spec": { "credentialsSecretRef": null } })).await;
    s.api.until("Secret", "maas", |it| it["metadata"]["finalizers"].is_null()).await;
    s.finish().await;
}

#[tokio::test]
async fn the_usual_proxy_variables_are_honoured() {
    let mut s = cluster(1).await;
    // The simulator answers whichever host is asked for, so it can be its own proxy. Nothing else leads to it.
    let proxy = s.maas.url.replace("/MAAS", "");
    s.start_with(|launch| launch.env("MAAS_ENDPOINT", "http://localhost:9/MAAS").env("HTTP_PROXY", &proxy)).await;
    running(&s, "m", json!({})).await;
    assert_eq!(s.maas.faults.calls("op=allocate").len(), 1);
    s.finish().await;
}

#[tokio::test]
async fn a_machine_can_be_deleted_through_a_new_address_or_by_another_user_if_it_never_had_a_server() {
    let mut s = with_secret(1).await;
    store(&s, &s.maas.url, &key("user1")).await;
    running(&s, "m", json!({})).await;
    add(&s, "none", json!({})).await;
    s.api.until_reason(MACHINE, "none", "NoMachineAvailable").await;
    assert_eq!(s.api.get("Secret", "maas").await["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"], "");
    s.kill();
    store(&s, &s.maas.url.replace("127.0.0.1", "localhost"), &key("admin")).await;
    s.api.delete(MACHINE, "").await;
    s.start().await;
    s.api.until_all(MACHINE, |all| all.is_empty()).await;
    assert_eq!(held(&s), [""; 0]);
    s.finish().await;
}
