//! Where the server boots from next.

use serde_json::{Value, json};

use crate::{
    Bmc, Error, System,
    http::{action, link, list, text},
};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const URL: &str = "HttpBootUri";
const MODE: &str = "BootSourceOverrideMode";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source<'a> {
    VirtualCd,
    Network,
    /// UEFI's own HTTP client, and the URL for it, unless DHCP gives that.
    Http(Option<&'a str>),
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Uefi,
    Legacy,
}

impl Mode {
    fn name(self) -> &'static str {
        if self == Self::Uefi { "UEFI" } else { "Legacy" }
    }
}

impl Bmc {
    /// Overrides the next boot only. Succeeds only if the BMC then shows the override.
    pub async fn boot_once(&self, system: &System, source: Source<'_>, mode: Mode) -> Result<(), Error> {
        if source == Source::VirtualCd && self.boot_older_dell(system).await? {
            return Ok(());
        }
        let places = self.override_places(system).await?;
        let mut outcome = Err(Error::Unfit("the BMC offers no boot override".into()));
        for place in &places {
            let (path, boot) = (link(place).unwrap_or_default(), &place["Boot"]);
            for body in bodies(system, boot, source, mode) {
                let tried = self.try_override(path, &body).await;
                if !tried.as_ref().is_err_and(Error::is_objection) {
                    return tried;
                }
                // The first objection is to the standard way, and so says the most.
                if !matches!(outcome, Err(Error::Refused { .. })) {
                    outcome = tried;
                }
            }
        }
        match places.iter().find_map(|place| other_mode(&place["Boot"], mode)) {
            Some(other) => outcome.map_err(|error| {
                error.advising(&format!(
                    "the server is set to {other} boot, so change that in its setup, or the host's boot mode"
                ))
            }),
            None => outcome,
        }
    }

    pub async fn has_boot_override(&self, system: &System) -> Result<bool, Error> {
        Ok(!self.override_places(system).await?.is_empty())
    }

    async fn override_places(&self, system: &System) -> Result<Vec<Value>, Error> {
        let settings = self.follow(&system.0["@Redfish.Settings"]["SettingsObject"]).await?;
        Ok([settings, system.0.clone()].into_iter().filter(|place| place["Boot"].get(TARGET).is_some()).collect())
    }

    async fn try_override(&self, path: &str, boot: &Value) -> Result<(), Error> {
        self.patch(path, &json!({ "Boot": boot })).await?;
        let now = &self.get(path).await?["Boot"];
        let holds = now[TARGET] == boot[TARGET] && matches!(text(&now[ENABLED]), "Once" | "Continuous");
        (holds && boot.get(URL).is_none_or(|url| now[URL] == *url)).then_some(()).ok_or_else(|| {
            Error::Unfit(format!(
                "the BMC agreed to boot from {}, but does not show that override",
                text(&boot[TARGET])
            ))
        })
    }

    /// Up to iDRAC 9's version 6, `Cd` is the physical drive. Returns false for any other BMC.
    async fn boot_older_dell(&self, system: &System) -> Result<bool, Error> {
        let Some(manager) = system.managers().first().filter(|_| system.manufacturer().starts_with("Dell")) else {
            return Ok(false);
        };
        let manager = self.follow(manager).await?;
        let number = |field: &str| text(&manager[field]).split(['G', '.']).next()?.parse::<u32>().ok();
        // Version numbers began again with the 17th generation.
        let is_older =
            number("Model").zip(number("FirmwareVersion")).is_some_and(|(age, version)| age < 17 && version < 6);
        let import = action(&manager["Actions"]["Oem"], "Manager.ImportSystemConfiguration").filter(|_| is_older);
        let Some(import) = import else { return Ok(false) };
        let attributes = [("BootOnce", "Enabled"), ("FirstBootDevice", "VCD-DVD")]
            .map(|(name, value)| format!(r#"<Attribute Name="ServerBoot.1#{name}">{value}</Attribute>"#));
        let buffer = format!(
            r#"<SystemConfiguration><Component FQDD="{}">{}</Component></SystemConfiguration>"#,
            text(&manager["Id"]),
            attributes.concat()
        );
        match self.post(import, &json!({ "ShareParameters": { "Target": "ALL" }, "ImportBuffer": buffer })).await {
            Err(error) if error.mentions("LC068") => {
                Err(error.advising("boot the server once, so that its pending jobs run, or clear its job queue"))
            }
            outcome => outcome.map(|()| true),
        }
    }
}

/// The ways to ask, the likeliest first.
fn bodies(system: &System, now: &Value, source: Source, mode: Mode) -> Vec<Value> {
    let offers = |target: &str| list(&now[format!("{TARGET}@Redfish.AllowableValues")]).iter().any(|it| it == target);
    // Supermicro's list both, and only one of them boots.
    let is_usb = system.manufacturer().eq_ignore_ascii_case("supermicro") && !system.model().starts_with("ARS-111GL");
    let mut bare = json!({});
    bare[TARGET] = json!(match source {
        Source::VirtualCd if offers("UsbCd") && (is_usb || !offers("Cd")) => "UsbCd",
        Source::VirtualCd => "Cd",
        Source::Network => "Pxe",
        Source::Http(_) => "UefiHttp",
        Source::Disk => "Hdd",
    });
    if let Source::Http(Some(url)) = source {
        bare[URL] = json!(url);
    }
    let mut plain = bare.clone();
    plain[ENABLED] = json!("Once");
    let mut full = plain.clone();
    full[MODE] = json!(mode.name());
    if other_mode(now, mode).is_none() {
        return vec![plain, full, bare];
    }
    bare[MODE] = full[MODE].clone();
    vec![full, bare]
}

fn other_mode(boot: &Value, wanted: Mode) -> Option<&str> {
    boot[MODE].as_str().filter(|mode| *mode != wanted.name())
}
