//! What a machine's fields mean, and the one set of rules for machines and their templates.

use std::net::Ipv4Addr;

use corten_agent_protocol::Checksum;
use serde_json::{Value, json};
use url::Url;

use super::{Beskar7Machine, Beskar7MachineSpec, Beskar7MachineTemplate, Beskar7MachineTemplateSpec, HOST};
use crate::{
    Spec,
    admission::{Findings, Mutation, Rules},
    non_empty,
};

const IMAGES: [&str; 9] = [".iso", ".img", ".qcow2", ".vmdk", ".raw", ".vhd", ".vhdx", ".ova", ".ovf"];
/// In the order in which they are taken off a name.
const PACKINGS: [&str; 9] = [".gz", ".bz2", ".xz", ".zst", ".zip", ".tgz", ".tbz2", ".txz", ".tar"];
const DOCUMENTS: [&str; 11] =
    [".yaml", ".yml", ".json", ".toml", ".conf", ".cfg", ".ini", ".properties", ".ign", ".ks", ".xml"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Kairos,
    Talos,
    Flatcar,
    LeapMicro,
    Ubuntu,
    /// With CentOS and Fedora.
    RedHat,
    Debian,
    OpenSuse,
}

const FAMILIES: [(&str, Family); 10] = [
    ("kairos", Family::Kairos),
    ("talos", Family::Talos),
    ("flatcar", Family::Flatcar),
    ("LeapMicro", Family::LeapMicro),
    ("ubuntu", Family::Ubuntu),
    ("rhel", Family::RedHat),
    ("centos", Family::RedHat),
    ("fedora", Family::RedHat),
    ("debian", Family::Debian),
    ("opensuse", Family::OpenSuse),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    RemoteConfig,
    PreBakedIso,
    /// PXE and iPXE differ only in how the site leads a server to the boot server.
    Network,
}

const MODES: [(&str, Mode); 4] = [
    ("RemoteConfig", Mode::RemoteConfig),
    ("PreBakedISO", Mode::PreBakedIso),
    ("PXE", Mode::Network),
    ("iPXE", Mode::Network),
];

fn choice<T: Copy>(field: &str, value: &str, all: &[(&str, T)]) -> Result<T, String> {
    all.iter().find(|(name, _)| *name == value).map(|(_, found)| *found).ok_or_else(|| {
        format!(
            "{field} '{value}' is not supported; use one of {}",
            all.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
        )
    })
}

/// Returns the URL's path in lower case, so that a signed URL passes.
fn path_of(text: &str, schemes: &[&str]) -> Result<String, String> {
    let url = Url::parse(text).ok().filter(|_| text.contains("://")).ok_or("invalid URL format")?;
    match url.scheme() {
        scheme if !schemes.contains(&scheme) => {
            Err(format!("the scheme '{scheme}' is not supported; use {}", schemes.join(", ")))
        }
        "file" if url.has_host() => Err("a file URL has three slashes, as in file:///images/node.iso".into()),
        scheme if scheme != "file" && text.contains(":///") && text.find(":///") == text.find(':') => {
            Err("URL must include a host for network schemes".into())
        }
        _ => Ok(url.path().to_lowercase()),
    }
}

fn image_format(url: &str) -> Result<&'static str, String> {
    let path = path_of(url, &["http", "https", "ftp", "file"])?;
    let bare = PACKINGS.iter().fold(path.as_str(), |name, ending| name.strip_suffix(ending).unwrap_or(name));
    let found = IMAGES.into_iter().find(|ending| bare.ends_with(ending));
    found.ok_or_else(|| {
        format!("imageURL should point to a valid image file ({}), which may be compressed", IMAGES.join(", "))
    })
}

/// An address for the agent.
pub struct StaticIp {
    pub address: Ipv4Addr,
    pub gateway: Option<Ipv4Addr>,
    /// As an address or a length.
    pub mask: String,
    pub dns: Option<Ipv4Addr>,
}

impl StaticIp {
    pub fn parse(text: &str) -> Option<Self> {
        let optional = |text: &str| if text.is_empty() { Some(None) } else { text.parse().ok().map(Some) };
        let ([address, "", gateway, mask], dns) =
            text.split(':').collect::<Vec<_>>().split_first_chunk().map(|(a, b)| (*a, b.concat()))?
        else {
            return None;
        };
        let is_mask = mask.parse::<Ipv4Addr>().is_ok() || mask.parse::<u8>().is_ok_and(|length| length <= 32);
        Some(Self {
            address: address.parse().ok()?,
            gateway: optional(gateway)?,
            mask: is_mask.then_some(mask)?.into(),
            dns: optional(&dns)?,
        })
    }
}

impl Beskar7MachineSpec {
    /// Whether it is of the later shape.
    pub fn has_target(&self) -> bool {
        non_empty(&self.image_url).is_none() && non_empty(&self.target_image_url).is_some()
    }

    pub fn image(&self) -> &str {
        non_empty(&self.image_url).or(non_empty(&self.target_image_url)).unwrap_or_default()
    }

    pub fn is_installer(&self) -> bool {
        !self.has_target() && image_format(self.image()) == Ok(".iso")
    }

    fn mode_name(&self) -> &str {
        non_empty(&self.provisioning_mode).unwrap_or(if self.has_target() { "iPXE" } else { "RemoteConfig" })
    }

    pub fn mode(&self) -> Result<Mode, String> {
        choice("provisioningMode", self.mode_name(), &MODES)
    }

    pub fn family(&self) -> Result<Family, String> {
        let name =
            non_empty(&self.os_family).or(self.has_target().then_some("kairos")).ok_or("osFamily is required")?;
        choice("osFamily", name, &FAMILIES)
    }

    pub fn is_legacy(&self) -> Result<bool, String> {
        choice("bootMode", non_empty(&self.boot_mode).unwrap_or("UEFI"), &[("UEFI", false), ("Legacy", true)])
    }

    /// What admission lets through, though no server can be given it.
    pub fn obstacle(&self) -> Option<&'static str> {
        (self.is_installer() && self.mode() == Ok(Mode::Network))
            .then_some("an ISO cannot be booted from the network; give a disk image, or use RemoteConfig")
    }

    pub fn check_at(&self, path: &str, findings: &mut Findings) {
        let (config, digest) = (non_empty(&self.config_url), non_empty(&self.target_image_digest));
        let document = |url| {
            let path = path_of(url, &["http", "https", "file"])?;
            let wrong = || format!("configURL should point to a valid configuration file ({})", DOCUMENTS.join(", "));
            DOCUMENTS.iter().any(|ending| path.ends_with(ending)).then_some(()).ok_or_else(wrong)
        };
        let image = match (non_empty(&self.image_url), non_empty(&self.target_image_url)) {
            (None, None) => ("imageURL", Err("imageURL is required".into())),
            (Some(_), Some(_)) => ("targetImageURL", Err("give imageURL or targetImageURL, not both".into())),
            (Some(url), None) => ("imageURL", image_format(url).map(drop)),
            (None, Some(url)) => ("targetImageURL", path_of(url, &["http", "https", "ftp", "file"]).map(drop)),
        };
        let pairing = match (self.mode(), config) {
            (Ok(Mode::RemoteConfig), None) => Err("configURL is required when provisioningMode is RemoteConfig".into()),
            (Ok(Mode::PreBakedIso), Some(_)) => {
                Err("configURL should not be set when provisioningMode is PreBakedISO".into())
            }
            _ => config.map_or(Ok(()), document),
        };
        let digest = match digest.map(|digest| Checksum::parse(digest, None)) {
            None if self.has_target() => Err("targetImageDigest is required with targetImageURL".into()),
            None | Some(Ok(Checksum::Given(_))) => Ok(()),
            _ => Err("must be sha256: and 64 hex digits".into()),
        };
        let address = non_empty(&self.static_ip)
            .map(|text| StaticIp::parse(text).ok_or("must be ADDRESS::GATEWAY:MASK:DNS, in IPv4"));
        for (field, outcome) in [
            image,
            ("osFamily", self.family().map(drop)),
            ("provisioningMode", self.mode().map(drop)),
            ("configURL", pairing),
            ("bootMode", self.is_legacy().map(drop)),
            ("targetImageDigest", digest),
            ("staticIP", address.transpose().map(drop).map_err(Into::into)),
        ] {
            outcome.unwrap_or_else(|why| findings.refuse(format!("{path}.{field}"), why));
        }
        self.host_selector.check(&format!("{path}.hostSelector"), findings);

        let installer_chooses =
            self.is_installer() && !matches!(self.family(), Ok(Family::Flatcar | Family::Kairos | Family::LeapMicro));
        for (field, value, why) in [
            ("inspectionImageURL", &self.inspection_image_url, Some("is not used; corten boots its own agent")),
            ("configurationURL", &self.configuration_url, Some("is not used; give configURL")),
            (
                "targetImageDigest",
                &self.target_image_digest,
                self.is_installer().then_some("is not checked for an ISO"),
            ),
            (
                "targetDisk",
                &self.target_disk,
                installer_chooses.then_some("does not bind an installer; name the disk in its configuration too"),
            ),
            ("imageURL", &self.image_url, self.obstacle()),
        ] {
            why.filter(|_| non_empty(value).is_some())
                .into_iter()
                .for_each(|why| findings.warn(format!("{path}.{field}"), why));
        }
    }
}

impl Rules for Beskar7MachineSpec {
    fn check(machine: &Beskar7Machine, findings: &mut Findings) {
        machine.spec.check_at("spec", findings);
    }

    fn check_change(old: &Beskar7Machine, new: &Beskar7Machine, findings: &mut Findings) {
        let given_to_host = |spec: &Self| {
            let Self {
                image_url,
                os_family,
                boot_mode,
                target_image_url,
                target_image_digest,
                target_disk,
                static_ip,
                ..
            } = spec.clone();
            (
                [image_url, os_family, boot_mode, target_image_url, target_image_digest, target_disk, static_ip],
                spec.mode(),
            )
        };
        if non_empty(&old.spec.provider_id).is_some() && old.spec != new.spec {
            findings.warn("spec", "the server is installed, so this has no effect; change the template instead");
        } else if old.metadata.annotation(HOST).is_some() && given_to_host(&old.spec) != given_to_host(&new.spec) {
            findings.refuse(
                "spec",
                "a host has been given this machine's image, disk and mode; delete the Machine, and make it anew",
            );
        }
    }
}

impl Rules for Beskar7MachineTemplateSpec {
    fn check(template: &Beskar7MachineTemplate, findings: &mut Findings) {
        let spec = &template.spec.template.spec;
        spec.check_at("spec.template.spec", findings);
        if non_empty(&spec.provider_id).is_some() {
            findings.refuse("spec.template.spec.providerID", "providerID should not be set in machine templates");
        }
    }

    fn check_change(old: &Beskar7MachineTemplate, new: &Beskar7MachineTemplate, findings: &mut Findings) {
        let [old, new] = [old, new].map(|template| {
            let spec = &template.spec.template.spec;
            [
                ("imageURL", non_empty(&spec.image_url)),
                ("osFamily", non_empty(&spec.os_family)),
                ("provisioningMode", Some(spec.mode_name())),
                ("configURL", non_empty(&spec.config_url)),
                ("targetImageURL", non_empty(&spec.target_image_url)),
            ]
        });
        for ((field, _), _) in old.into_iter().zip(new).filter(|(old, new)| old != new) {
            let why =
                format!("{field} is immutable in machine templates; create another template and point to that one");
            findings.refuse(format!("spec.template.spec.{field}"), why);
        }
    }
}

/// The schema cannot give the default mode, which would also land on the later shape.
pub const DEFAULTS: [Mutation; 2] = [
    Mutation { kind: Beskar7MachineSpec::KIND, patch: |machine| default_mode(machine, "/spec") },
    Mutation {
        kind: Beskar7MachineTemplateSpec::KIND,
        patch: |template| default_mode(template, "/spec/template/spec"),
    },
];

fn default_mode(object: &Value, spec: &str) -> Vec<Value> {
    let has = |field: &str| {
        object.pointer(&format!("{spec}/{field}")).and_then(Value::as_str).is_some_and(|it| !it.is_empty())
    };
    let add = json!({ "op": "add", "path": format!("{spec}/provisioningMode"), "value": "RemoteConfig" });
    Vec::from_iter((has("imageURL") && !has("provisioningMode")).then_some(add))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_scheme_format_and_packing_passes_and_nothing_else() {
        for start in ["http://h/", "https://h:8/a b/", "ftp://me:pw@h/", "file:///d/"] {
            for (format, packing) in
                IMAGES.iter().flat_map(|format| ["", ".tar.gz"].iter().chain(&PACKINGS).map(move |it| (format, it)))
            {
                assert_eq!(image_format(&format!("{start}n{}{packing}?sig=a.b#c", format.to_uppercase())), Ok(*format));
            }
        }
        for (url, why) in [
            ("https://h/n.txt?x=.iso", "should point to a valid image file"),
            ("https://h/n.gz", "should point to a valid image file"),
            ("https://n.iso", "should point to a valid image file"),
            ("s3://h/n.iso", "scheme 's3'"),
            ("http:///n.iso", "must include a host"),
            ("file://d/n.iso", "three slashes"),
            ("n.iso", "invalid URL format"),
            ("http:h/n.iso", "invalid URL format"),
        ] {
            assert!(image_format(url).unwrap_err().contains(why), "{url}");
        }
    }

    #[test]
    fn a_static_address_may_leave_out_its_gateway_and_dns() {
        let read = |text| StaticIp::parse(text).map(|it| (it.gateway.is_some(), it.mask, it.dns.is_some()));
        assert_eq!(read("10.0.0.5::10.0.0.1:255.255.255.0:10.0.0.2"), Some((true, "255.255.255.0".into(), true)));
        assert_eq!(read("10.0.0.5:::24"), Some((false, "24".into(), false)));
        assert_eq!([read("10.0.0.5/24"), read("10.0.0.5:::33"), read("10.0.0.256:::24")], [None, None, None]);
    }
}
