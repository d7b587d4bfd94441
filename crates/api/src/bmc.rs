//! What the kinds for a server behind a BMC share.

use corten_agent_protocol::RootDeviceHints;
use url::Url;

use crate::{Kind, Meta, admission::Findings, core::ObjectRef};

/// True on a host that cannot be deprovisioned. Its Machine may go, but its addresses stay taken.
pub const QUARANTINED: &str = "Quarantined";

/// True on a restored host that was unused in the backup, until its server has been seen off.
pub const UNACCOUNTED: &str = "Unaccounted";

/// How the agent gets to a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    VirtualMedia,
    Network,
    UefiHttp,
}

pub(crate) fn url(scheme: &str, rest: &str) -> Result<Url, &'static str> {
    let url = Url::parse(&format!("{scheme}://{rest}")).ok().filter(|_| !rest.starts_with('/'));
    let url = url.ok_or("has no valid host and port")?;
    let is_bare = url.username().is_empty() && url.password().is_none();
    is_bare.then_some(url).ok_or("must not hold credentials; they go in the Secret")
}

/// The same for every way of writing an address that leaves it to the BMC which server is meant.
pub fn place(url: &Url) -> &str {
    ["/", "/Systems", "/v1", "/redfish"]
        .iter()
        .fold(url.as_str(), |text, ending| text.strip_suffix(ending).unwrap_or(text))
}

/// In lower case. `None` if it is not a MAC address.
pub fn mac(text: &str) -> Option<String> {
    let mac = text.trim().to_lowercase();
    let is_pair = |pair: &str| pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit());
    (mac.len() == 17 && mac.split(':').all(is_pair)).then_some(mac)
}

pub(crate) fn check_boot(boot_mac: &str, hints: Option<&RootDeviceHints>, findings: &mut Findings) {
    if !boot_mac.is_empty() && mac(boot_mac).is_none() {
        findings.refuse("spec.bootMACAddress", "must be six pairs of hex digits, with colons between them");
    }
    if hints.is_some_and(|hints| !hints.device_name.is_empty() && !hints.device_name.starts_with("/dev/")) {
        findings.refuse("spec.rootDeviceHints.deviceName", "must be a path such as /dev/sda or /dev/disk/by-path/…");
    }
}

/// The name of a host's consumer, if that is of this kind and in the host's namespace. Neither version nor UID counts.
pub fn consumer<'a>(reference: Option<&'a ObjectRef>, host: &Meta, kind: &Kind) -> Option<&'a str> {
    let consumer = reference?;
    let local = consumer.namespace.is_empty() || consumer.namespace == host.namespace;
    (local && kind.is(&consumer.api_version, &consumer.kind)).then_some(&consumer.name)
}
