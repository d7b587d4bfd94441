//! How a host's BMC is reached, and what its failures mean for the host.

use std::sync::Arc;

use corten_agent_protocol::Identity;
use corten_api::{Key, bmc::Method, core::Secret};
use corten_controller::Wait;
use corten_redfish::{Credentials, Error, Mode, System, Trust};
use url::Url;

const BUNDLE: &str = "ca.crt";
const FINGERPRINT: &str = "fingerprint";

#[derive(Clone, PartialEq)]
pub struct Access {
    pub address: Url,
    /// The Secret with `username` and `password`.
    pub credentials: Key,
    /// A Secret with the BMC's CA, if that is not in the same one.
    pub authority: Option<Key>,
    pub skips_verification: bool,
    pub method: Method,
    pub mode: Mode,
    /// Of the NICs that may boot from the network, in lower case.
    pub macs: Vec<String>,
}

pub(crate) fn identity(system: &System) -> Result<Identity, Wait> {
    let message = "The BMC gives neither a UUID nor a serial number, so the server could be mistaken for another; set one in its firmware";
    let seen = Identity::new(system.uuid(), &[system.serial()]);
    seen.is_known().then_some(seen).ok_or_else(|| Wait::fault("ServerUnidentified", message))
}

impl Access {
    pub(crate) fn lacks_secret(&self) -> Wait {
        let message =
            format!("There is no Secret {}; create it with the keys username and password", self.credentials.name());
        Wait::fault("BMCCredentialsMissing", message)
    }

    pub(crate) fn login(
        &self,
        secret: &Secret,
        authority: Option<&Secret>,
        default_bundle: Option<&Arc<str>>,
    ) -> Result<(Trust, Credentials), Wait> {
        let invalid = |why: String| {
            Wait::fault("BMCCredentialsInvalid", format!("In Secret {}, {why}; correct it", self.credentials.name()))
        };
        let field =
            |key| secret.text(key).map(|text| text.trim_start_matches('\u{feff}').trim()).filter(|it| !it.is_empty());
        let required = |key| {
            let text = field(key).filter(|text| !text.contains(char::is_control));
            text.ok_or_else(|| invalid(format!("the key {key} is missing, empty or not one line of UTF-8")))
        };
        let credentials = Credentials {
            user: required("username")?.into(),
            password: required("password")?.into(),
            edition: secret.metadata.revision(),
        };
        // What was stated with care beats a skip that may be left over.
        let trust = match (secret.bytes(FINGERPRINT), secret.bytes(BUNDLE)) {
            _ if let Some(key) = &self.authority => {
                let bundle =
                    authority.and_then(|it| corten_pki::certificates(it.bytes(BUNDLE).or(it.bytes("tls.crt"))?));
                let missing = format!(
                    "Secret {} is missing, or has no certificate in PEM as {BUNDLE} or tls.crt; correct it",
                    key.name()
                );
                Trust::Bundle(bundle.ok_or_else(|| Wait::fault("BMCCredentialsInvalid", missing))?.into())
            }
            (Some(_), _) => field(FINGERPRINT)
                .and_then(Trust::pinned)
                .ok_or_else(|| invalid(format!("{FINGERPRINT} is not a SHA-256 in hex")))?,
            (_, Some(bundle)) => corten_pki::certificates(bundle)
                .map(|bundle| Trust::Bundle(bundle.into()))
                .ok_or_else(|| invalid(format!("{BUNDLE} holds no certificate in PEM")))?,
            _ if self.skips_verification => Trust::Anyone,
            _ => default_bundle.cloned().map_or(Trust::SystemRoots, Trust::Bundle),
        };
        Ok((trust, credentials))
    }

    pub(crate) fn explain(&self, error: &Error) -> Wait {
        let (secret, place) = (self.credentials.name(), self.address.authority());
        match error {
            Error::Unreachable(_) => {
                Wait::fault("BMCUnreachable", format!("At {place}, {error}. Check its address and its network"))
            }
            Error::Untrusted(_) => Wait::fault(
                "BMCNotTrusted",
                format!(
                    "At {place}, {error}. In Secret {secret}, give its CA as {BUNDLE}, or that value as {FINGERPRINT}"
                ),
            ),
            Error::Unauthorized => Wait::fault(
                "BMCCredentialsRefused",
                format!(
                    "At {place}, {error}. Correct Secret {secret}. So that the account is not locked, they are tried again only after a long pause, or any change to that Secret"
                ),
            ),
            Error::Refused { .. } | Error::Unfit(_) => Wait::fault("BMCError", format!("At {place}, {error}")),
        }
    }
}
