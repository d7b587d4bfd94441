//! Keeps objects as a controller wants them, with no write while they are so.

use corten_api::loose::{Any, Manifest, contains};
use serde::{Serialize, de::IgnoredAny};
use serde_json::json;

use crate::{Error, Kube};

/// A digest of what was last applied. A field that is no longer wanted would not show as a difference otherwise.
const APPLIED: &str = "corten/applied";

/// The manifest to apply, unless `present` is already all that it says.
pub(crate) fn outstanding(mut manifest: Manifest, present: Option<&impl Serialize>) -> Option<Manifest> {
    let digest = corten_pki::digest(&[&manifest.object.to_string()]);
    manifest.object["metadata"]["annotations"][APPLIED] = json!(digest[..16]);
    let mut present = json!(present);
    // The items of a list come without these.
    (present["apiVersion"], present["kind"]) = (manifest.object["apiVersion"].clone(), manifest.object["kind"].clone());
    (!contains(&present, &manifest.object)).then_some(manifest)
}

impl Kube {
    /// For an object that is not watched: reads it, and applies the manifest if it differs.
    pub async fn ensure(&self, manifest: Manifest) -> Result<(), Error> {
        let present: Option<Any> = self.get(manifest.kind, &manifest.key()).await?;
        match outstanding(manifest, present.as_ref()) {
            Some(manifest) => self.apply::<IgnoredAny>(&manifest).await.map(drop),
            None => Ok(()),
        }
    }
}
