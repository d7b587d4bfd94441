//! A tenant's certificates and kubeconfigs, under Steward's names.

use std::{net::IpAddr, sync::Arc};

use corten_api::core::Secret;
use corten_controller::Wait;
use corten_pki::{Identity, Subject};
use jiff::Timestamp;
use serde_json::json;

use super::{TenantPass, Tenants, removal::keeps_data};
use crate::{
    issuer::{Desk, Files, REPLACES, failed, identity, pair},
    record::Record,
    render::Tenant,
    storage::Store,
};

pub struct Issued {
    pub authority: String,
    pub fingerprint: String,
    pub admin: Arc<Secret>,
    /// A digest of every Secret that the pods mount.
    pub mounted: String,
}

impl Tenants {
    pub(super) async fn certificates(
        &self,
        pass: &mut TenantPass,
        tenant: Tenant<'_>,
        record: &Record,
        store: &Store,
        address: IpAddr,
    ) -> Result<Issued, Wait> {
        let desk = &mut self.issuer.desk(&pass.waker);
        desk.inherits = record.ca.is_none() && record.running.is_some();
        let meta = |role: &str| tenant.child(&tenant.part(role), role);
        let (authority, fingerprint, front_proxy) = authorities(desk, tenant, record, store).await?;

        let serving = Subject::server("kube-apiserver", tenant.certificate_hosts(address));
        for (role, stem, issuer, subject) in [
            ("api-server-certificate", "apiserver", &authority, serving),
            (
                "api-server-kubelet-client-certificate",
                "apiserver-kubelet-client",
                &authority,
                Subject::client("kube-apiserver-kubelet-client", None),
            ),
            (
                "front-proxy-client-certificate",
                "front-proxy-client",
                &front_proxy,
                Subject::client("front-proxy-client", None),
            ),
        ] {
            desk.signed(meta(role), issuer, &[subject], "", |mut signed| pair(stem, signed.remove(0))).await?;
        }
        let with_ca = |mut signed: Vec<_>| {
            pair("server", signed.remove(0))
                .into_iter()
                .chain([("ca.crt".into(), store.authority.certificate.clone())])
                .collect()
        };
        desk.signed(
            meta("datastore-certificate"),
            &store.authority,
            &[Subject::client(&record.user, None)],
            "",
            with_ca,
        )
        .await?;

        let beside = format!("127.0.0.1:{}", tenant.network.port);
        let mut components = vec![
            ("controller-manager", "controller-manager", "system:kube-controller-manager"),
            ("scheduler", "scheduler", "system:kube-scheduler"),
        ];
        components.extend(
            tenant
                .object
                .spec
                .addons
                .konnectivity
                .as_ref()
                .map(|_| ("konnectivity", "konnectivity-server", "system:konnectivity-server")),
        );
        for (role, file, user) in components {
            let files = |signed: Vec<_>| {
                [(format!("{file}.conf"), tenant.kubeconfig(&beside, &authority.certificate, user, &signed[0]))].into()
            };
            desk.signed(
                meta(&format!("{role}-kubeconfig")),
                &authority,
                &[Subject::client(user, None)],
                &beside,
                files,
            )
            .await?;
        }
        let mounted = corten_pki::digest(&Vec::from_iter(desk.checksums.values().map(String::as_str)))[..16].into();

        let admins = [
            Subject::client("kubernetes-admin", Some("kubeadm:cluster-admins")),
            Subject::client("kubernetes-super-admin", Some("system:masters")),
        ];
        let endpoints =
            [("conf", tenant.endpoint(address)), ("svc", format!("{}:{}", tenant.service_host(), tenant.network.port))];
        let files = |signed: Vec<Identity>| {
            let each = ["admin", "super-admin"]
                .iter()
                .enumerate()
                .flat_map(|user| endpoints.iter().map(move |endpoint| (user, endpoint)));
            each.map(|((index, stem), (suffix, endpoint))| {
                (
                    format!("{stem}.{suffix}"),
                    tenant.kubeconfig(endpoint, &authority.certificate, &admins[index].name, &signed[index]),
                )
            })
            .collect()
        };
        let admin = desk.signed(meta("admin-kubeconfig"), &authority, &admins, &endpoints[0].1, files).await?;
        let settings = [
            ("DB_CONNECTION_STRING", ""),
            ("DB_SCHEMA", &record.schema),
            ("DB_USER", &record.user),
            ("DB_PASSWORD", &corten_pki::random_token()),
        ];
        let settings: Files = settings.map(|(name, value)| (name.into(), value.into())).into();
        desk.lasting(meta("datastore-config"), async |_, _| Ok(settings)).await?;

        desk.patience().into_iter().for_each(|patience| pass.wake_in(patience));
        show(pass, desk, tenant, record);
        Ok(Issued { authority: authority.certificate, fingerprint, admin, mounted })
    }
}

/// The tenant's CA with its fingerprint, and the front proxy's CA. Also makes the key that signs tokens.
async fn authorities(
    desk: &mut Desk<'_>,
    tenant: Tenant<'_>,
    record: &Record,
    store: &Store,
) -> Result<(Identity, String, Identity), Wait> {
    let meta = |role: &str| {
        let mut meta = tenant.child(&tenant.part(role), role);
        // A deletion in the foreground takes all that a tenant owns, before its finalizer has a say.
        meta.owner_references.retain(|_| !keeps_data(&tenant.object.metadata));
        meta
    };
    let lost = |role: &str, what: &str| {
        let name = tenant.part(role);
        Wait::fault(
            "AuthorityLost",
            format!(
                "Secret {name} {what}, and a new one would lock every node out. Restore it, for instance with `corten tenants restore`"
            ),
        )
    };
    let has_run = record.ca.is_some() || record.running.is_some();
    let make = async |before: Option<&Secret>, meta: &mut corten_api::Meta| {
        // The record may be from a backup that was made before the pods first started.
        if before.is_none()
            && (has_run || store.etcd.has_keys(&record.prefix()).await.map_err(|error| store.failed(error))?)
        {
            return Err(lost("ca", "is missing"));
        }
        meta.annotations = record.ca.iter().map(|old| (REPLACES, old.as_str())).collect();
        let new = Identity::new_authority("kubernetes", Timestamp::now()).map_err(failed)?;
        Ok(pair("ca", new.clone()).into_iter().chain(pair("tls", new)).collect())
    };
    let secret = desk.lasting(meta("ca"), make).await?;
    let authority = identity(&secret, "ca");
    let fingerprint = authority.fingerprint().map_err(|why| lost("ca", &format!("cannot be used ({why})")))?;
    if record
        .ca
        .as_deref()
        .is_some_and(|recorded| recorded != fingerprint && secret.metadata.annotation(REPLACES) != Some(recorded))
    {
        return Err(lost("ca", "holds another CA than this tenant's"));
    }

    let make = async |before: Option<&Secret>, _: &mut _| {
        if has_run && before.is_none() {
            return Err(lost("sa-certificate", "is missing"));
        }
        let (public, private) = tokio::task::block_in_place(corten_pki::signing_key_pair).map_err(failed)?;
        Ok([("sa.pub".into(), public), ("sa.key".into(), private)].into())
    };
    desk.lasting(meta("sa-certificate"), make).await?;
    let make = async |before: Option<&Secret>, _: &mut _| {
        if has_run && before.is_none() {
            return Err(lost("front-proxy-ca-certificate", "is missing"));
        }
        Identity::new_authority("front-proxy-ca", Timestamp::now())
            .map(|new| pair("front-proxy-ca", new))
            .map_err(failed)
    };
    let front_proxy = identity(&*desk.lasting(meta("front-proxy-ca-certificate"), make).await?, "front-proxy-ca");
    Ok((authority, fingerprint, front_proxy))
}

fn show(pass: &mut TenantPass, desk: &Desk, tenant: Tenant, record: &Record) {
    let secret = |role| json!({ "secretName": tenant.part(role), "checksum": desk.checksums.get(&tenant.part(role)) });
    pass.status.certificates.0 = json!({
        "ca": secret("ca"),
        "apiServer": secret("api-server-certificate"),
        "apiServerKubeletClient": secret("api-server-kubelet-client-certificate"),
        "frontProxyCA": secret("front-proxy-ca-certificate"),
        "frontProxyClient": secret("front-proxy-client-certificate"),
        "sa": secret("sa-certificate"),
    });
    pass.status.kubeconfig.0 = json!({ "admin": secret("admin-kubeconfig"), "controllerManager": secret("controller-manager-kubeconfig"), "scheduler": secret("scheduler-kubeconfig") });
    pass.status.storage.0 = json!({
        "driver": "etcd",
        "dataStoreName": record.data_store,
        "config": secret("datastore-config"),
        "certificate": secret("datastore-certificate"),
        "setup": { "schema": record.schema, "user": record.user },
    });
}
