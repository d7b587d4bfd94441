//! Finding the server, reading it, and its power.

use serde_json::{Value, json};

use crate::{
    Bmc, Error,
    http::{ROOT, action, link, list, text},
};

const RESET: &str = "#ComputerSystem.Reset";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    Off,
    /// On its way to one of those, or not reported.
    Unsettled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reset {
    On,
    /// Asks the operating system, which may not listen.
    Shutdown,
    ForceOff,
}

/// One reading of the server.
pub struct System(pub(crate) Value);

impl System {
    pub fn uuid(&self) -> &str {
        text(&self.0["UUID"])
    }

    pub fn serial(&self) -> &str {
        text(&self.0["SerialNumber"])
    }

    pub fn manufacturer(&self) -> &str {
        text(&self.0["Manufacturer"])
    }

    pub fn model(&self) -> &str {
        text(&self.0["Model"])
    }

    /// `OK`, `Warning`, `Critical`, or empty.
    pub fn health(&self) -> &str {
        text(self.0["Status"].get("HealthRollup").unwrap_or(&self.0["Status"]["Health"]))
    }

    pub fn power(&self) -> Power {
        match text(&self.0["PowerState"]) {
            "On" => Power::On,
            "Off" => Power::Off,
            _ => Power::Unsettled,
        }
    }

    pub(crate) fn path(&self) -> &str {
        link(&self.0).unwrap_or_default()
    }

    pub(crate) fn managers(&self) -> &[Value] {
        list(self.0["Links"].get("ManagedBy").unwrap_or(&self.0["Links"]["Managers"]))
    }

    /// A BMC may also list a GPU board or the like.
    fn is_server(&self) -> bool {
        self.0["Boot"].is_object() && action(&self.0["Actions"], RESET).is_some()
    }
}

impl Bmc {
    /// One request, once the server has been found.
    pub async fn system(&self) -> Result<System, Error> {
        let given = self.address.path().trim_end_matches('/');
        let given =
            (!["", "/redfish", "/redfish/v1", "/redfish/v1/Systems"].contains(&given)).then(|| given.to_owned());
        let Some(path) = given.or_else(|| self.system_path.lock().clone()) else {
            let system = self.only_server().await?;
            *self.system_path.lock() = Some(system.path().into());
            return Ok(system);
        };
        match self.get(&path).await.map(System) {
            Ok(system) if system.is_server() => Ok(system),
            Err(error) if error.status() != Some(404) => Err(error),
            _ => {
                *self.system_path.lock() = None;
                let servers = self.servers().await?;
                let missing = Error::Unfit(format!("the BMC has no server at {path}; it has {}", paths(&servers)));
                // A BMC that was restarting may have it again.
                servers.into_iter().find(|system| system.path() == path).ok_or(missing)
            }
        }
    }

    async fn servers(&self) -> Result<Vec<System>, Error> {
        let root = self.get(ROOT).await?;
        let missing =
            || Error::Unfit("the BMC lists no systems; on some, a restart of the BMC brings them back".into());
        let systems = self.get(link(&root["Systems"]).ok_or_else(missing)?).await?;
        Ok(self.members(&systems).await?.into_iter().map(System).filter(System::is_server).collect())
    }

    async fn only_server(&self) -> Result<System, Error> {
        match <[System; 1]>::try_from(self.servers().await?) {
            Ok([only]) => Ok(only),
            Err(all) => Err(Error::Unfit(format!("the BMC has {}; put a server's path in the address", paths(&all)))),
        }
    }

    /// Success means only that the BMC has accepted it. There is no restart: one cannot be seen to have happened.
    pub async fn reset(&self, system: &System, reset: Reset) -> Result<(), Error> {
        let offer = &system.0["Actions"][RESET];
        let mut allowed = offer["ResetType@Redfish.AllowableValues"].clone();
        if allowed.is_null() {
            let info = self.follow(&json!({ "@odata.id": offer["@Redfish.ActionInfo"] })).await?;
            let parameter = list(&info["Parameters"]).iter().find(|parameter| parameter["Name"] == "ResetType");
            allowed = parameter.map(|parameter| parameter["AllowableValues"].clone()).unwrap_or_default();
        }
        let names: &[&str] = match reset {
            Reset::On => &["On", "ForceOn"],
            Reset::Shutdown => &["GracefulShutdown", "ForceOff"],
            Reset::ForceOff => &["ForceOff", "GracefulShutdown"],
        };
        let name = names.iter().find(|name| list(&allowed).iter().any(|it| it == *name)).unwrap_or(&names[0]);
        self.post(text(&offer["target"]), &json!({ "ResetType": name })).await
    }
}

fn paths(servers: &[System]) -> String {
    let paths: Vec<_> = servers.iter().map(System::path).collect();
    if paths.is_empty() { "no server that can be booted".into() } else { paths.join(" and ") }
}
