//! What ties a tenant to its CA and to its data. On a mismatch nothing is generated, started or erased.

use corten_api::{non_empty, steward::TenantControlPlane};
use corten_controller::Wait;
use serde::{Deserialize, Serialize};

pub const ANNOTATION: &str = "corten/tenant";

/// The Secrets from which everything else is issued again.
pub const AUTHORITIES: [&str; 3] = ["ca", "front-proxy-ca-certificate", "sa-certificate"];

/// Kept in an annotation, since a move or a restore drops the status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// Also in the datastore, beside the tenant's keys.
    pub id: String,
    pub data_store: String,
    pub schema: String,
    pub user: String,
    /// The fingerprint of the tenant's CA, from just before its pods first start. From then on it may have data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// The version that the pods have been told to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The version that has fully rolled out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<String>,
}

impl Record {
    pub fn read(tenant: &TenantControlPlane) -> Result<Option<Self>, Wait> {
        Self::parse(tenant.metadata.annotation(ANNOTATION).or(tenant.status.record.as_deref()))
    }

    pub fn parse(text: Option<&str>) -> Result<Option<Self>, Wait> {
        text.map(serde_json::from_str).transpose().map_err(|error| {
            Wait::fault(
                "TenantRecordUnreadable",
                format!(
                    "The annotation {ANNOTATION} was edited and cannot be read ({error}); restore it from a backup"
                ),
            )
        })
    }

    /// For a tenant that corten has not seen before. One that Steward made says in its status where its data is.
    pub fn new(tenant: &TenantControlPlane, default_store: &str) -> Self {
        let (meta, spec, storage) = (&tenant.metadata, &tenant.spec, &tenant.status.storage);
        let usual = format!("{}_{}", meta.namespace, meta.name).replace('-', "_");
        let first = |stored: Option<&str>, wanted, default: &str| {
            stored.filter(|it| !it.is_empty()).or(non_empty(wanted)).unwrap_or(default).to_owned()
        };
        Self {
            id: corten_pki::random_token(),
            data_store: first(storage["dataStoreName"].as_str(), &spec.data_store, default_store),
            schema: first(storage["setup"]["schema"].as_str(), &spec.data_store_schema, &usual),
            user: first(storage["setup"]["user"].as_str(), &spec.data_store_username, &usual),
            ca: None,
            target: None,
            running: tenant.status.running_version().map(|version| version.to_string()),
        }
    }

    pub fn text(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The closing slash keeps the schema `a` out of `ab`.
    pub fn prefix(&self) -> String {
        format!("/{}/", self.schema)
    }
}
