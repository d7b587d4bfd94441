//! The three-member etcd of `corten install --datastore`. It compacts itself; the manager gives it its certificates,
//! turns its authentication on, and defragments it.

use corten_api::{
    Key, Meta, Resource,
    loose::{DisruptionBudget, Manifest, STATEFUL_SET, Service},
    steward::{DataStore, DataStoreSpec},
};
use corten_controller::{Pass, Wait};
use corten_pki::{Identity, Subject};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    issuer::{self, Desk, identity, pair},
    storage::Store,
};

/// On a DataStore whose etcd corten runs: the namespace that it runs in.
pub(crate) const ANNOTATION: &str = "corten/managed-etcd";
pub const DEFAULT_IMAGE: &str = "registry.k8s.io/etcd:3.6.5-0";

const NAME: &str = "corten-etcd";
const AUTHORITY: &str = "corten-etcd-ca";
const MEMBER: &str = "corten-etcd-member";
const ADMINISTRATOR: &str = "corten-etcd-root";
/// Less free space than this is not worth pausing a member for.
const LEAST_TO_FREE: i64 = 64 << 20;

pub struct Options<'a> {
    pub namespace: &'a str,
    pub image: &'a str,
    pub size: &'a str,
    pub storage_class: Option<&'a str>,
}

fn members(namespace: &str) -> [String; 3] {
    [0, 1, 2].map(|number| format!("{NAME}-{number}.{NAME}.{namespace}.svc"))
}

pub fn manifests(options: &Options) -> Vec<Manifest> {
    let (namespace, labels) = (options.namespace, json!({ "app.kubernetes.io/name": NAME }));
    let own = format!("$(POD_NAME).{NAME}.{namespace}.svc");
    let peers =
        members(namespace).map(|host| format!("{}=https://{host}:2380", host.split('.').next().unwrap_or_default()));
    let mut command = vec![
        "etcd".into(),
        "--name=$(POD_NAME)".into(),
        "--data-dir=/var/lib/etcd/data".into(),
        format!("--advertise-client-urls=https://{own}:2379"),
        format!("--initial-advertise-peer-urls=https://{own}:2380"),
        format!("--initial-cluster={}", peers.join(",")),
        "--listen-client-urls=https://0.0.0.0:2379".into(),
        "--listen-peer-urls=https://0.0.0.0:2380".into(),
        "--listen-metrics-urls=http://0.0.0.0:2381".into(),
        // Tenants' certificates come from the same CA, and must not be able to join as members.
        format!("--peer-cert-allowed-cn={NAME}"),
        // Tenants may not compact, since that would reach into each other's history.
        "--auto-compaction-mode=periodic".into(),
        "--auto-compaction-retention=5m".into(),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
    ];
    for side in ["--", "--peer-"] {
        command.extend(
            ["client-cert-auth", "trusted-ca-file=/pki/ca.crt", "cert-file=/pki/tls.crt", "key-file=/pki/tls.key"]
                .map(|flag| format!("{side}{flag}")),
        );
    }
    let probe = |path, failures| json!({ "httpGet": { "path": path, "port": 2381 }, "periodSeconds": 3, "timeoutSeconds": 3, "failureThreshold": failures });
    let container = json!({
        "name": "etcd",
        "image": options.image,
        "command": command,
        "env": [{ "name": "POD_NAME", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } }],
        "readinessProbe": probe("/readyz", 3),
        "resources": { "requests": { "cpu": "100m", "memory": "256Mi" } },
        "securityContext": crate::render::unprivileged(),
        "volumeMounts": [{ "name": "data", "mountPath": "/var/lib/etcd" }, { "name": "pki", "mountPath": "/pki", "readOnly": true }],
    });
    let pod = json!({
        "automountServiceAccountToken": false,
        "securityContext": { "fsGroup": crate::render::USER },
        "affinity": crate::render::apart(&labels),
        "containers": [container],
        "volumes": [{ "name": "pki", "secret": { "secretName": MEMBER } }],
    });
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": options.storage_class, "resources": { "requests": { "storage": options.size } } });
    let set = json!({
        "replicas": 3,
        "serviceName": NAME,
        "podManagementPolicy": "Parallel",
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": pod },
        "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": claim }],
    });
    let service = json!({ "clusterIP": "None", "publishNotReadyAddresses": true, "selector": labels, "ports": [{ "name": "client", "port": 2379 }] });
    let key_pair = |secret: &str, stem: &str| {
        let reference = |suffix| json!({ "secretReference": { "namespace": namespace, "name": secret, "keyPath": format!("{stem}.{suffix}") } });
        json!({ "certificate": reference("crt"), "privateKey": reference("key") })
    };
    let store = json!({
        "driver": "etcd",
        "endpoints": members(namespace).map(|host| format!("{host}:2379")),
        "tlsConfig": { "certificateAuthority": key_pair(AUTHORITY, "ca"), "clientCertificate": key_pair(ADMINISTRATOR, "tls") },
    });
    vec![
        Manifest::new(Service::KIND, namespace, NAME, json!({ "spec": service })),
        Manifest::new(STATEFUL_SET, namespace, NAME, json!({ "spec": set })),
        Manifest::new(
            DisruptionBudget::KIND,
            namespace,
            NAME,
            json!({ "spec": { "maxUnavailable": 1, "selector": { "matchLabels": labels } } }),
        ),
        Manifest::new(
            DataStore::KIND,
            "",
            "default",
            json!({ "metadata": { "annotations": { ANNOTATION: namespace } }, "spec": store }),
        ),
    ]
}

/// etcd reads its certificate again for each connection, so a renewal needs no restart.
pub(crate) async fn issue(desk: &mut Desk<'_>, namespace: &str) -> Result<(), Wait> {
    let meta = |name| Meta::named(&Key::new(namespace, name));
    let has_run = desk.read(&meta(MEMBER)).await?.is_some();
    let make = async |_: Option<&_>, _: &mut _| match has_run {
        true => Err(Wait::fault(
            "AuthorityLost",
            format!(
                "The CA in Secret {AUTHORITY} is gone or marked for rotation, and etcd trusts no other; restore it"
            ),
        )),
        false => Identity::new_authority("corten etcd CA", Timestamp::now())
            .map(|new| pair("ca", new))
            .map_err(issuer::failed),
    };
    let authority = identity(&*desk.lasting(meta(AUTHORITY), make).await?, "ca");
    let hosts = members(namespace).into_iter().chain(["localhost".into(), "127.0.0.1".into()]).collect();
    for (name, subject) in [
        (MEMBER, Subject { is_client: true, ..Subject::server(NAME, hosts) }),
        (ADMINISTRATOR, Subject::client("root", None)),
    ] {
        let files = |mut signed: Vec<_>| {
            pair("tls", signed.remove(0))
                .into_iter()
                .chain([("ca.crt".into(), authority.certificate.clone())])
                .collect()
        };
        desk.signed(meta(name), &authority, &[subject], "", files).await?;
    }
    Ok(())
}

/// Defragments at most one member, and only while all three answer.
pub(crate) async fn maintain(store: &Store, pass: &Pass<DataStoreSpec>) -> Result<(), Wait> {
    let failed = |error| store.failed(error);
    if !store.etcd.authentication_is_on().await.map_err(failed)? {
        store.etcd.turn_authentication_on().await.map_err(failed)?;
    }
    let Ok(sizes) = futures::future::try_join_all(store.endpoints.iter().map(|member| store.etcd.size(member))).await
    else {
        pass.warning("MemberDown", "A member of etcd does not answer; one more and every tenant stops");
        return Ok(());
    };
    let wasteful = store
        .endpoints
        .iter()
        .zip(sizes)
        .find(|(_, size)| size.allocated - size.in_use > LEAST_TO_FREE.max(size.in_use / 2));
    if let Some((member, size)) = wasteful {
        store.etcd.defragment(member).await.map_err(failed)?;
        pass.event("Defragmented", &format!("Freed {} MiB on {member}", (size.allocated - size.in_use) >> 20));
    }
    Ok(())
}
