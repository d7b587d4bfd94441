//! Puts the user's document, the bootstrap data, the host name and the providerID together, in the form that a family
//! reads. Pure. An error never quotes either input, since both may hold secrets.

mod documents;
mod installers;
#[cfg(test)]
mod tests;

use corten_agent_protocol::{Drive, Files};
use corten_api::{
    beskar7::{Beskar7MachineSpec, Family, Mode},
    non_empty,
};
use corten_provision::Setup;
use serde::{Deserialize, Serialize};

pub const SECRET_KEY: &str = "configuration";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Configuration {
    Disk(Drive),
    Installer(Box<Setup>),
}

pub struct Inputs {
    family: Family,
    is_installer: bool,
    is_baked: bool,
    hostname: String,
    provider_id: String,
    bootstrap: String,
    document: Option<String>,
    /// The document's, if a server can fetch it by itself.
    url: Option<String>,
    /// For an installer whose own configuration names none.
    disk: Result<String, String>,
}

impl Inputs {
    pub fn new(
        spec: &Beskar7MachineSpec,
        hostname: &str,
        provider_id: String,
        disk: Result<String, String>,
        bootstrap: Vec<u8>,
        document: Option<Vec<u8>>,
    ) -> Result<Self, String> {
        // A byte order mark would hide a first line such as `#cloud-config`, and a carriage return would break a script.
        let text = |bytes: Vec<u8>, what: &str| {
            let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            let text = text.ok_or_else(|| format!("{what} is not text in UTF-8; save it as that"))?;
            Ok::<_, String>(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
        };
        let document = document.map(|bytes| text(bytes, DOCUMENT)).transpose()?;
        if document.as_ref().is_some_and(|text| {
            text.trim_start().get(..5).is_some_and(|it| ["<!doc", "<html"].contains(&it.to_lowercase().as_str()))
                && text.to_lowercase().contains("<html")
        }) {
            return Err(format!("{DOCUMENT} is a web page; give the URL of the raw file"));
        }
        let is_plain = |url: &&str| {
            url.starts_with("http") && url.chars().all(|it| it.is_ascii_alphanumeric() || "-._~:/%".contains(it))
        };
        Ok(Self {
            family: spec.family()?,
            is_installer: spec.is_installer(),
            is_baked: spec.mode()? == Mode::PreBakedIso,
            hostname: hostname.into(),
            provider_id,
            bootstrap: text(bootstrap, BOOTSTRAP)?,
            document,
            url: non_empty(&spec.config_url).filter(is_plain).map(Into::into),
            disk,
        })
    }

    pub fn configuration(&self) -> Result<Configuration, String> {
        Ok(match (self.is_installer, self.is_baked) {
            (false, _) => Configuration::Disk(self.drive()?),
            (true, false) => Configuration::Installer(self.setup()?.into()),
            // The ISO has its own configuration, so bootstrap data that suits no volume is not an error.
            (true, true) => Configuration::Installer(Setup { volume: self.drive().ok(), ..Setup::default() }.into()),
        })
    }

    /// The volume that a system of the family looks for when it first boots.
    fn drive(&self) -> Result<Drive, String> {
        let (none, volume) = (Files::default(), |label: &str, files| Drive { label: label.into(), files, home: None });
        let seed = |user_data| none.clone().with("user-data", user_data).with("meta-data", self.meta_data());
        Ok(match self.family {
            Family::Kairos => {
                let config = self.kairos(self.document.as_deref(), None)?;
                Drive {
                    home: Some(("oem".into(), none.clone().with("99_corten.yaml", &config))),
                    ..volume("cidata", seed(config))
                }
            }
            Family::Talos if self.is_installer => volume("metal-iso", none.with("config.yaml", self.talos()?)),
            Family::Talos => volume("cidata", seed(self.talos()?)),
            Family::Flatcar => {
                let config = self.flatcar()?;
                let openstack = none.clone().with("openstack/latest/user_data", &config);
                Drive { home: Some(("OEM".into(), none.with("config.ign", config))), ..volume("config-2", openstack) }
            }
            Family::LeapMicro => volume("ignition", self.leap_micro()?),
            Family::Ubuntu | Family::RedHat | Family::Debian | Family::OpenSuse => {
                volume("cidata", seed(self.cloud_init(self.document.as_deref())?))
            }
        })
    }
}

const DOCUMENT: &str = "The document at configURL";
const BOOTSTRAP: &str = "The bootstrap data";
