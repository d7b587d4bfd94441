//! What tenants may and may not do in a datastore that they share.

use corten_lab::{Scenario, Tier, hosting::DataStore, name};
use serde_json::json;

use super::{Site, TENANT, tenant};
use crate::assert_says;

async fn add(site: &Site, name: &str, schema: &str) {
    site.s.api.apply(tenant(name, json!({ "dataStoreSchema": schema }))).await;
}

async fn corten_tenants(site: &Site, folder: &std::path::Path, arguments: &[&str]) -> (bool, String) {
    let output = site.s.lab.command().current_dir(folder).arg("tenants").args(arguments).output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stderr).unwrap())
}

async fn as_tenant(site: &Site, name: &str) -> corten_etcd::Client {
    let secret = format!("{name}-datastore-certificate");
    super::etcd(&site.store, &site.secret(&secret, "server.crt").await, &site.secret(&secret, "server.key").await)
}

#[tokio::test]
async fn a_tenant_reaches_only_its_own_keys_and_its_deletion_erases_only_those() {
    let site = Site::new(Tier::Api).await;
    // Each name is a prefix of the next, or sorts right beside its range.
    let tenants = [("a", "shop"), ("b", "shop0"), ("c", "shop_2"), ("d", "sho")];
    for (name, schema) in tenants {
        add(&site, name, schema).await;
        as_tenant(&site, name).await.put(format!("/{schema}/secret").as_bytes(), b"1").await.unwrap();
    }
    for (name, own) in tenants {
        let client = as_tenant(&site, name).await;
        for (_, schema) in tenants {
            let key = format!("/{schema}/secret");
            assert_eq!(client.get(&key).await.is_ok(), schema == own, "{name} reads {key}");
            assert_eq!(client.put(key.as_bytes(), b"1").await.is_ok(), schema == own, "{name} writes {key}");
        }
        assert!(client.has_keys("/").await.is_err() && client.has_keys("corten/").await.is_err());
    }

    let former = as_tenant(&site, "a").await;
    let pod = json!({ "name": "a-0", "labels": { "steward.butlerlabs.dev/name": "a" } });
    site.s
        .api
        .apply(json!({ "kind": "Pod", "metadata": pod, "spec": { "containers": [{ "name": "c", "image": "c" }] } }))
        .await;
    site.s.api.delete(TENANT, "a").await;
    site.s.api.until_reason(TENANT, "a", "StoppingPods").await;
    assert!(site.root().has_keys("/shop/").await.unwrap(), "erased while a pod could still write");
    site.s.api.delete("Pod", "a-0").await;
    site.s.api.until_gone(TENANT, "a").await;
    for (name, schema) in tenants {
        assert_eq!(site.root().has_keys(&format!("/{schema}/")).await.unwrap(), name != "a");
    }
    assert!(former.put(b"/shop/again", b"1").await.is_err());

    let user = format!("{}_a", site.s.api.namespace.replace('-', "_"));
    let other = Site::on(crate::scenario(Tier::Api).await, site.store).await;
    other.s.api.apply(tenant("a", json!({ "dataStoreUsername": user }))).await;
    assert_says(&other.s.api.until_reason(TENANT, "a", "DataStoreClash").await, &["has had a certificate"]);
    tokio::join!(site.s.finish(), other.s.finish());
}

#[tokio::test]
async fn a_schema_in_use_is_refused_and_deleting_the_refused_tenant_erases_nothing() {
    let site = Site::new(Tier::Api).await;
    add(&site, "first", "shared").await;
    as_tenant(&site, "first").await.put(b"/shared/key", b"1").await.unwrap();
    site.root().put(b"/legacy/key", b"1").await.unwrap();
    site.root().grant("archivist", "backup", "/").await.unwrap();
    add(&site, "reader", "backup").await;
    assert_says(&site.s.api.until_reason(TENANT, "reader", "DataStoreClash").await, &["the role backup"]);
    for (name, schema, why) in [("second", "shared", "another tenant"), ("third", "legacy", "already keys")] {
        add(&site, name, schema).await;
        assert_says(&site.s.api.until_reason(TENANT, name, "DataStoreClash").await, &[why]);
        site.s.api.delete(TENANT, name).await;
        site.s.api.until_gone(TENANT, name).await;
        assert!(site.root().has_keys(&format!("/{schema}/")).await.unwrap());
    }
    assert_eq!(site.s.api.list("Deployment").await.iter().map(name).collect::<Vec<_>>(), ["first"]);
    site.s.finish().await;
}

#[tokio::test]
async fn an_etcd_without_authentication_is_refused_until_it_has_it() {
    let site = Site::on(crate::scenario(Tier::Api).await, DataStore::start().await.unwrap()).await;
    add(&site, "t", "t").await;
    assert_says(&site.s.api.until_reason(TENANT, "t", "DataStoreUnprotected").await, &["auth enable"]);
    site.s.api.until_reason("DataStore", &site.s.api.namespace, "DataStoreUnprotected").await;
    assert!(site.s.api.list("Deployment").await.is_empty());
    site.store.turn_authentication_on().await.unwrap();
    site.deployment("t").await;
    site.s.finish().await;
}

#[tokio::test]
async fn a_deletion_that_the_datastore_holds_up_says_so_and_can_leave_the_data_behind() {
    let site = Site::new(Tier::Api).await;
    let (api, other) = (&site.s.api, DataStore::protected().await.unwrap());
    let other_name = format!("{}-other", api.namespace);
    api.apply(other.object(&other_name)).await;
    for name in ["kept", "stuck"] {
        add(&site, name, name).await;
        as_tenant(&site, name).await.put(format!("/{name}/key").as_bytes(), b"1").await.unwrap();
    }
    api.annotate(TENANT, "kept", "corten/keep-data", Some("true")).await;
    api.delete(TENANT, "kept").await;
    api.until_gone(TENANT, "kept").await;
    assert!(site.root().has_keys("/kept/").await.unwrap());

    site.store.process.signal("KILL");
    api.delete(TENANT, "stuck").await;
    let stuck = api.until(TENANT, "stuck", |it| super::message(it, "Ready").contains("cannot be erased")).await;
    assert_says(super::message(&stuck, "Ready"), &["does not answer", "corten/keep-data=true"]);
    api.apply(tenant("elsewhere", json!({ "dataStore": other_name }))).await;
    site.deployment("elsewhere").await;
    api.annotate(TENANT, "stuck", "corten/keep-data", Some("true")).await;
    api.until_gone(TENANT, "stuck").await;
    site.s.finish().await;
}

#[tokio::test]
async fn a_restored_tenant_has_its_objects_and_its_old_kubeconfig_works() {
    let site = Site::new(Tier::Api).await.with_pods();
    let (api, folder) = (&site.s.api, corten_lab::scratch("backup").unwrap());
    let corten = async |arguments: &[&str]| corten_tenants(&site, &folder, arguments).await;
    // A fixed address, since the Service is made anew.
    api.apply(tenant("t", json!({ "networkProfile": { "address": "198.19.0.1" } }))).await;
    api.until_ready(TENANT, "t").await;
    let kubeconfig = site.secret("t-admin-kubeconfig", "admin.conf").await;
    let note = json!({ "kind": "ConfigMap", "metadata": { "name": "note" }, "data": { "text": "kept" } });
    site.enter(&kubeconfig).await.apply(note).await;
    let (saved, said) = corten(&["backup", "t", "t.backup", "-n", &api.namespace]).await;
    assert!(saved, "{said}");
    assert_says(&corten(&["restore", "t.backup"]).await.1, &["is running"]);

    api.delete(TENANT, "t").await;
    api.until_gone(TENANT, "t").await;
    api.until_all("Secret", |all| all.is_empty()).await;
    assert!(!site.root().has_keys("/").await.unwrap());
    let whole = std::fs::read_to_string(folder.join("t.backup")).unwrap();
    std::fs::write(folder.join("short"), whole.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    assert_says(&corten(&["restore", "short"]).await.1, &["cut short"]);
    assert!(api.list(TENANT).await.is_empty());

    let (restored, said) = corten(&["restore", "t.backup"]).await;
    assert!(restored, "{said}");
    api.until_ready(TENANT, "t").await;
    assert_eq!(site.enter(&kubeconfig).await.get("ConfigMap", "note").await["data"]["text"], "kept");
    site.s.finish().await;
}

#[tokio::test]
async fn the_etcd_that_corten_installs_gets_certificates_and_authentication_and_is_defragmented() {
    let s = Scenario::in_namespace(crate::private_lab().await, "corten-system").await;
    let store = DataStore::start().await.unwrap();
    let mut revision = json!(0);
    for _ in 0..80 {
        let put = store.call("kv/put", json!({ "key": "AAAA", "value": "A".repeat(1_400_000) })).await;
        revision = put.unwrap()["header"]["revision"].take();
    }
    store.call("kv/compaction", json!({ "revision": revision, "physical": true })).await.unwrap();

    let mut site = Site::on(s, store).await;
    site.s.start_with(|launch| launch.args(["--tenant-certificate-life=3s", "--tenant-check-interval=1s"])).await;
    let api = site.s.api.clone();
    api.annotate("DataStore", "corten-system", "corten/managed-etcd", Some("corten-system")).await;
    api.until_ready("DataStore", "corten-system").await;
    let (authority, member) =
        (site.secret("corten-etcd-ca", "ca.crt").await, site.secret("corten-etcd-member", "tls.crt").await);
    api.until("Secret", "corten-etcd-member", |it| corten_lab::secret_text(it, "tls.crt") != member).await;
    assert_eq!(site.secret("corten-etcd-member", "ca.crt").await, authority);
    site.s.manager().until_log(|log| log.contains("Defragmented")).await;
    assert!(site.root().size(&site.store.endpoint).await.unwrap().allocated < 10 << 20);
    site.s.start_with(|launch| launch.args(["--tenant-certificate-life=1h"])).await;
    site.s.finish().await;
}

#[tokio::test]
async fn a_restore_takes_a_resaved_file_and_changes_nothing_if_it_is_damaged_or_does_not_fit() {
    let site = Site::new(Tier::Api).await;
    let (api, folder) = (&site.s.api, corten_lab::scratch("backup").unwrap());
    let restore = async |text: &str| {
        std::fs::write(folder.join("other"), text).unwrap();
        corten_tenants(&site, &folder, &["restore", "other", "--overwrite"]).await
    };
    add(&site, "t", "one").await;
    api.play_rollout(&site.deployment("t").await).await;
    api.until(TENANT, "t", |it| it["status"]["kubernetesResources"]["version"]["version"] == "v1.34.3").await;
    site.root().put(b"/one/key", b"saved").await.unwrap();
    assert!(corten_tenants(&site, &folder, &["backup", "t", "file", "-n", &api.namespace]).await.0);
    let whole = std::fs::read_to_string(folder.join("file")).unwrap();

    site.root().put(b"/one/key", b"later").await.unwrap();
    api.patch(TENANT, "t", json!({ "spec": { "kubernetes": { "version": "v1.34.9" } } })).await;
    assert_says(&restore(&whole).await.1, &["is running"]);
    api.patch(TENANT, "t", json!({ "spec": { "controlPlane": { "deployment": { "replicas": 0 } } } })).await;
    api.until("Deployment", "t", |it| it["spec"]["replicas"] == 0).await;
    // In base64, "saved" and "raved".
    assert_says(&restore(&whole.replace("c2F2ZWQ=", "cmF2ZWQ=")).await.1, &["checksum"]);
    assert_eq!(site.root().get("/one/key").await.unwrap().unwrap(), b"later");
    let (restored, said) = restore(&format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n"))).await;
    assert!(restored, "{said}");
    assert_eq!(site.root().get("/one/key").await.unwrap().unwrap(), b"saved");
    assert_eq!(api.get(TENANT, "t").await["spec"]["kubernetes"]["version"], "v1.34.3");

    api.delete(TENANT, "t").await;
    api.until_all("Secret", |all| all.is_empty()).await;
    add(&site, "t", "two").await;
    api.until_reason(TENANT, "t", "WaitingForPods").await;
    api.patch(TENANT, "t", json!({ "spec": { "controlPlane": { "deployment": { "replicas": 0 } } } })).await;
    api.until("Deployment", "t", |it| it["spec"]["replicas"] == 0).await;
    assert_says(&restore(&whole).await.1, &["schema one", "delete it first"]);
    api.delete(TENANT, "t").await;
    api.until_gone(TENANT, "t").await;
    site.s.finish().await;
}

#[tokio::test]
async fn a_tenant_finds_its_data_and_ca_after_a_replace_and_after_a_deletion_that_kept_them() {
    let site = Site::new(Tier::Api).await;
    let api = &site.s.api;
    let record = async || {
        let is_recorded = |it: &serde_json::Value| it["metadata"]["annotations"]["corten/tenant"].is_string();
        let tenant =
            api.until(TENANT, "t", |it| is_recorded(it) && corten_lab::reason(it, "Ready") == "WaitingForPods").await;
        (tenant["metadata"]["annotations"]["corten/tenant"].clone(), site.secret("t-ca", "ca.key").await)
    };
    add(&site, "t", "t").await;
    let first = record().await;
    site.root().put(b"/t/key", b"1").await.unwrap();
    api.patch(TENANT, "t", json!({ "metadata": { "annotations": null, "finalizers": null } })).await;
    assert_eq!(record().await, first);

    api.annotate(TENANT, "t", "corten/keep-data", Some("true")).await;
    api.until_all("Secret", |all| {
        all.iter().filter(|it| corten_lab::list(&it["metadata"]["ownerReferences"]).is_empty()).count() == 3
    })
    .await;
    site.s.kubectl(&["delete", "tenantcontrolplane/t", "--cascade=foreground"]).await;
    api.until_all("Secret", |all| all.len() == 3).await;
    api.until_all("Service", |all| all.is_empty()).await;
    add(&site, "t", "t").await;
    assert_eq!(record().await, first);
    api.delete(TENANT, "t").await;
    api.until_all("Secret", |all| all.is_empty()).await;
    assert!(!site.root().has_keys("/t/").await.unwrap());
    site.s.finish().await;
}

#[tokio::test]
async fn an_edited_record_gets_no_certificate_for_root_or_for_another_tenant() {
    let site = Site::new(Tier::Api).await;
    let api = &site.s.api;
    let mut records = Vec::new();
    for name in ["victim", "t"] {
        add(&site, name, name).await;
        api.until_reason(TENANT, name, "WaitingForPods").await;
        let tenant = api.get(TENANT, name).await;
        records.push(
            serde_json::from_str::<serde_json::Value>(
                tenant["metadata"]["annotations"]["corten/tenant"].as_str().unwrap(),
            )
            .unwrap(),
        );
    }
    let certificate = site.secret("t-datastore-certificate", "server.crt").await;
    for (field, value, reason) in [
        ("user", json!("root"), "TenantRecordUnreadable"),
        ("user", records[0]["user"].clone(), "DataStoreClash"),
        ("schema", json!("root"), "TenantRecordUnreadable"),
        ("schema", json!("victim"), "DataMissing"),
    ] {
        let mut forged = records[1].clone();
        forged[field] = value;
        api.annotate(TENANT, "t", "corten/tenant", Some(&forged.to_string())).await;
        api.until_reason(TENANT, "t", reason).await;
    }
    assert!(site.secret("t-datastore-certificate", "server.crt").await == certificate);
    assert!(as_tenant(&site, "t").await.has_keys("/victim/").await.is_err());
    site.s.finish().await;
}
