//! What a BareMetalHost's fields mean, for admission and for the engine alike.

use corten_agent_protocol::{Algorithm, Checksum};
use url::Url;

use super::{Bmc, Host, HostImage, HostSpec};
use crate::{
    admission::{Findings, Rules},
    bmc::{self, Method},
};

#[derive(Debug, PartialEq)]
pub enum BadAddress {
    /// It is valid for another engine.
    Ipmi,
    Invalid(&'static str),
}

impl BadAddress {
    pub fn why(&self) -> &'static str {
        match self {
            Self::Ipmi => "means IPMI, which is not supported; use redfish-virtualmedia://HOST or redfish://HOST",
            Self::Invalid(why) => why,
        }
    }
}

impl Bmc {
    pub fn endpoint(&self) -> Result<(Url, Method), BadAddress> {
        let (scheme, rest) = self.address.trim().split_once("://").ok_or(BadAddress::Ipmi)?;
        let scheme = scheme.to_lowercase();
        let (driver, transport) = scheme.split_once('+').unwrap_or((&scheme, "https"));
        let method = match (driver, transport) {
            ("ipmi" | "libvirt", _) => return Err(BadAddress::Ipmi),
            ("redfish-virtualmedia" | "idrac-virtualmedia" | "ilo5-virtualmedia", "http" | "https") => {
                Method::VirtualMedia
            }
            ("redfish" | "idrac-redfish" | "ilo5-redfish", "http" | "https") => Method::Network,
            ("redfish-uefihttp", "http" | "https") => Method::UefiHttp,
            _ => {
                return Err(BadAddress::Invalid(
                    "must start with redfish-virtualmedia://, redfish:// or redfish-uefihttp://",
                ));
            }
        };
        Ok((bmc::url(transport, rest).map_err(BadAddress::Invalid)?, method))
    }
}

impl HostImage {
    pub fn is_live(&self) -> bool {
        self.format.as_deref() == Some("live-iso")
    }

    pub fn checksum(&self) -> Result<Checksum, String> {
        let all = [Algorithm::Md5, Algorithm::Sha256, Algorithm::Sha512];
        let named = all.into_iter().find(|algorithm| self.checksum_type.as_deref() == Some(algorithm.name()));
        Checksum::parse(self.checksum.as_deref().unwrap_or_default(), named)
    }

    pub fn is_fetchable(&self) -> bool {
        Url::parse(&self.url).is_ok_and(|url| ["http", "https", "ftp"].contains(&url.scheme()))
    }
}

impl HostSpec {
    pub fn image(&self) -> Option<&HostImage> {
        self.image.as_deref().filter(|image| !image.url.is_empty())
    }

    /// In lower case. `None` if there is none, or it is not one.
    pub fn boot_mac(&self) -> Option<String> {
        bmc::mac(&self.boot_mac_address)
    }

    /// The fields that are set, and that corten does not act on.
    pub fn unsupported(&self) -> Vec<(&'static str, &'static str)> {
        let is_set = |it: &serde_json::Value| it.as_array().map_or(!it.is_null(), |list| !list.is_empty());
        let says_anything = |field: &Option<Box<crate::loose::Opaque>>| {
            field.as_ref().and_then(|it| it.as_object()).is_some_and(|fields| fields.values().any(is_set))
        };
        let profile = self.hardware_profile.as_deref().unwrap_or_default();
        let all = [
            (says_anything(&self.raid), "raid", "is not supported; set the volumes up in the server's firmware"),
            (says_anything(&self.firmware), "firmware", "is not supported; change the settings through the BMC"),
            (!self.network_interfaces.is_empty(), "networkInterfaces", "is not supported; no switch is configured"),
            (!self.taints.is_empty(), "taints", "has no effect; put taints in the bootstrap configuration"),
            (self.custom_deploy.is_some(), "customDeploy", "is not supported; give an image"),
            (
                self.image().is_some_and(|it| it.oci_auth_secret_name.is_some()),
                "image.ociAuthSecretName",
                "is not supported",
            ),
            (!["", "empty", "unknown"].contains(&profile), "hardwareProfile", "has no effect; give rootDeviceHints"),
            (
                self.boot_mode.as_deref() == Some("UEFISecureBoot"),
                "bootMode",
                "does not turn Secure Boot on; do that in the server's firmware",
            ),
            (
                self.architecture.as_deref().is_some_and(|it| !["", "x86_64"].contains(&it)),
                "architecture",
                "is not supported; the agent is built for x86_64 only",
            ),
        ];
        all.into_iter().filter(|(is_set, ..)| *is_set).map(|(_, field, why)| (field, why)).collect()
    }
}

impl Rules for HostSpec {
    fn check(Host { metadata, spec, .. }: &Host, findings: &mut Findings) {
        match spec.bmc.endpoint() {
            _ if spec.bmc.address.is_empty() => {}
            Err(bad @ BadAddress::Ipmi) => findings.warn("spec.bmc.address", bad.why()),
            Err(bad) => findings.refuse("spec.bmc.address", bad.why()),
            Ok((_, Method::Network)) if spec.boot_mac_address.is_empty() && !spec.externally_provisioned => {
                findings.warn("spec.bootMACAddress", "is needed to boot from the network");
            }
            Ok(_) => {}
        }
        bmc::check_boot(&spec.boot_mac_address, spec.root_device_hints.as_deref(), findings);
        if let Some(image) = spec.image().filter(|image| !image.is_live()) {
            match image.checksum() {
                _ if !image.is_fetchable() => {
                    findings.warn("spec.image.url", "can be written only if it is an http, https or ftp URL")
                }
                Err(why) => findings.refuse("spec.image.checksum", why),
                Ok(_) => {}
            }
        }
        for (field, secret) in
            [("userData", &spec.user_data), ("metaData", &spec.meta_data), ("networkData", &spec.network_data)]
        {
            secret.iter().for_each(|secret| findings.local(format!("spec.{field}"), &secret.namespace, metadata));
        }
        spec.unsupported().into_iter().for_each(|(field, why)| findings.warn(format!("spec.{field}"), why));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheme_says_how_to_talk_and_how_to_boot() {
        let read = |address: &str| Bmc { address: address.into(), ..Bmc::default() }.endpoint();
        for (address, url, method) in [
            ("redfish://bmc", "https://bmc/", Method::Network),
            (
                " iDRAC-virtualmedia://[::1]:8443/redfish/v1/Systems/1 ",
                "https://[::1]:8443/redfish/v1/Systems/1",
                Method::VirtualMedia,
            ),
            ("redfish-uefihttp+http://10.0.0.7", "http://10.0.0.7/", Method::UefiHttp),
        ] {
            assert_eq!(read(address), Ok((url.parse().unwrap(), method)));
        }
        assert_eq!([read("10.0.0.7:623"), read("ipmi://bmc")], [Err(BadAddress::Ipmi), Err(BadAddress::Ipmi)]);
        for address in
            ["https://bmc", "redfish+ftp://bmc", "redfish:///redfish/v1", "redfish://root:pw@bmc", "redfish://bmc:x"]
        {
            std::assert_matches!(read(address), Err(BadAddress::Invalid(_)), "{address}");
        }
    }
}
