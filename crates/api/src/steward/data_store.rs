//! DataStore.

use super::GROUP;
use crate::{
    Kind, Object, Spec,
    admission::{Findings, Rules},
    condition::{Conditions, conditioned},
    loose::Opaque,
    shape,
};

pub type DataStore = Object<DataStoreSpec>;

impl Spec for DataStoreSpec {
    const KIND: Kind = Kind::new(GROUP, "v1alpha1", "DataStore", "datastores").cluster_scoped();
    type Status = DataStoreStatus;
}

/// Where it is, and how to administer it.
#[shape]
pub struct DataStoreSpec {
    /// corten supports only `etcd`. Immutable.
    #[optional]
    #[schemars(extend("enum" = ["etcd", "MySQL", "PostgreSQL", "NATS"]))]
    pub driver: String,
    /// The members, each as `host:port`.
    pub endpoints: Vec<String>,
    pub tls_config: Option<TlsConfig>,
    /// For SQL and NATS datastores. Not supported.
    pub basic_auth: Option<Opaque>,
}

/// The datastore's certificates.
#[shape]
pub struct TlsConfig {
    /// The CA that etcd trusts. Its private key is needed, to sign each tenant's certificate.
    pub certificate_authority: KeyPair,
    /// The certificate of a user with etcd's role `root`.
    pub client_certificate: Option<KeyPair>,
}

#[shape]
pub struct KeyPair {
    /// The certificate, in PEM.
    pub certificate: Content,
    /// Its private key, in PEM.
    pub private_key: Option<Content>,
}

#[shape]
pub struct Content {
    /// The text itself, in base64. It wins over a reference.
    pub content: Option<String>,
    pub secret_reference: Option<SecretKey>,
}

/// One key of a Secret.
#[shape]
pub struct SecretKey {
    /// The Secret's name.
    #[optional]
    pub name: String,
    /// Its namespace.
    #[optional]
    pub namespace: String,
    /// The key.
    pub key_path: String,
}

/// Who uses it, and whether it answers.
#[shape]
pub struct DataStoreStatus {
    /// The tenants, each as `namespace/name`.
    pub used_by: Vec<String>,
    #[optional]
    pub conditions: Conditions,
}

conditioned!(DataStoreStatus);

/// Whether only pods can resolve a member's `host:port`.
pub fn is_inside_cluster(endpoint: &str) -> bool {
    let host = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host);
    host.split('.').any(|label| label == "svc") || !host.contains(['.', ':'])
}

impl Rules for DataStoreSpec {
    fn check(store: &DataStore, findings: &mut Findings) {
        let spec = &store.spec;
        if spec.driver != "etcd" {
            return findings.refuse("spec.driver", "corten supports only etcd");
        }
        let is_host_and_port = |endpoint: &String| {
            !endpoint.contains('/') && endpoint.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if spec.endpoints.is_empty() || !spec.endpoints.iter().all(is_host_and_port) {
            findings.refuse("spec.endpoints", "must list the members as host:port, with no scheme");
        }
        let keys =
            spec.tls_config.iter().flat_map(|tls| [Some(&tls.certificate_authority), tls.client_certificate.as_ref()]);
        if keys.flatten().filter(|pair| pair.private_key.is_some()).count() < 2 {
            findings.refuse("spec.tlsConfig", "needs the certificate and the private key of both the CA and a client");
        }
        if spec.basic_auth.is_some() {
            findings.warn("spec.basicAuth", "is not used with etcd");
        }
    }
}
