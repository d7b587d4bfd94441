//! What the BMC answers to a GET.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    Refusal, SESSIONS, State,
    profile::{Loading, Settings, Slot, Tag},
};

pub const MANAGER: &str = "/redfish/v1/Managers/bmc";
pub const TASK: &str = "/redfish/v1/TaskService/Tasks/1";
pub const IMPORT: &str = "/Actions/Oem/EID_674_Manager.ImportSystemConfiguration";

fn link(path: impl Into<String>) -> Value {
    json!({ "@odata.id": path.into() })
}

fn collection(members: impl IntoIterator<Item = String>) -> Value {
    let members: Vec<_> = members.into_iter().map(link).collect();
    json!({ "Members@odata.count": members.len(), "Members": members })
}

impl State {
    pub(super) fn system_path(&self) -> String {
        format!("/redfish/v1/Systems/{}", self.profile.system_id)
    }

    fn media_path(&self) -> String {
        format!(
            "{}/VirtualMedia",
            if self.profile.has_media_under_system { self.system_path() } else { MANAGER.into() }
        )
    }

    /// The slot that a path is in, and the rest of the path.
    pub(super) fn slot<'a>(&self, path: &'a str) -> Option<(Slot, &'a str)> {
        let rest = path.strip_prefix(&self.media_path())?.strip_prefix('/')?;
        let (id, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some((*self.profile.slots.iter().find(|slot| slot.id == id)?, rest))
    }

    /// Each resource has its own.
    pub(super) fn tag(&self, path: &str) -> String {
        format!("\"{}-{}\"", path.len(), self.version)
    }

    pub(super) fn get(&mut self, path: &str) -> Result<Response, Refusal> {
        if path == TASK {
            return self.task();
        }
        let missing = || Refusal(404, "ResourceMissingAtURI", format!("There is no {path}"));
        let mut body = self.resource(path).ok_or_else(missing)?;
        let id = path.rsplit('/').next();
        (body["@odata.id"], body["Id"], body["Name"]) = (json!(path), json!(id), json!(id));
        let tag = match self.profile.tag {
            Tag::None => return Ok(Json(body).into_response()),
            Tag::Weak => format!("W/{}", self.tag(path)),
            Tag::Strong | Tag::Required => self.tag(path),
        };
        Ok(([("etag", tag)], Json(body)).into_response())
    }

    /// It is unknown at first, then running, then done.
    fn task(&mut self) -> Result<Response, Refusal> {
        self.task_looks += 1;
        match self.task_looks {
            1 => Err(Refusal(404, "ResourceMissingAtURI", "There is no such job yet".into())),
            2 => Ok((StatusCode::ACCEPTED, Json(json!({ "@odata.id": TASK, "TaskState": "Running" }))).into_response()),
            _ => Ok(Json(json!({ "@odata.id": TASK, "TaskState": "Completed", "TaskStatus": "OK" })).into_response()),
        }
    }

    fn resource(&mut self, path: &str) -> Option<Value> {
        let (system, media, profile) = (self.system_path(), self.media_path(), &self.profile);
        if let Some((slot, "")) = self.slot(path) {
            return Some(self.medium(slot, path));
        }
        Some(match (path, path.strip_prefix(&system)) {
            ("/redfish/v1", _) => json!({
                "RedfishVersion": "1.15.0",
                "Systems": link("/redfish/v1/Systems"),
                "Managers": link("/redfish/v1/Managers"),
                "SessionService": link("/redfish/v1/SessionService"),
                "Links": { "Sessions": link(SESSIONS) },
            }),
            ("/redfish/v1/SessionService", _) => json!({ "Sessions": link(SESSIONS), "SessionTimeout": 300 }),
            ("/redfish/v1/Systems", _) if profile.lists_a_board => {
                json!({ "Members": [link("/redfish/v1/Systems/Board")], "Members@odata.nextLink": "/redfish/v1/MoreSystems" })
            }
            ("/redfish/v1/Systems" | "/redfish/v1/MoreSystems", _) => collection([system]),
            ("/redfish/v1/Systems/Board", _) => json!({ "PowerState": "On", "UUID": null }),
            ("/redfish/v1/Managers", _) => collection([MANAGER.into()]),
            (MANAGER, _) => {
                let import = json!({ "#OemManager.v1_4_0.OemManager#OemManager.ImportSystemConfiguration": { "target": format!("{MANAGER}{IMPORT}") } });
                let mut manager = json!({ "Model": profile.manager.0, "FirmwareVersion": profile.manager.1, "VirtualMedia": link(media) });
                manager["Actions"]["Oem"] = if profile.manufacturer.starts_with("Dell") { import } else { json!({}) };
                manager
            }
            _ if path == media && profile.slots.iter().any(|slot| slot.loading == Loading::Mount) => {
                json!({ "Members": null, "Oem": { "Supermicro": { "VirtualMediaConfig": link(format!("{media}/CfgCD")) } } })
            }
            _ if path == media => collection(profile.slots.iter().map(|slot| format!("{media}/{}", slot.id))),
            (_, Some("")) => self.system(),
            (_, Some("/Settings")) if profile.settings == Settings::Required => json!({ "Boot": self.boot() }),
            (_, Some("/Settings")) => json!({ "Boot": { "BootOrder": [] } }),
            (_, Some("/ResetActionInfo")) => {
                json!({ "Parameters": [{ "Name": "ResetType", "AllowableValues": profile.resets }] })
            }
            (_, Some("/EthernetInterfaces")) => collection((0..self.macs.len()).map(|index| format!("{path}/{index}"))),
            (_, Some(rest)) => {
                let mac = self.macs.get(rest.strip_prefix("/EthernetInterfaces/")?.parse::<usize>().ok()?)?;
                json!({ "MACAddress": mac.to_uppercase(), "SpeedMbps": 25000, "LinkStatus": null })
            }
            _ => return None,
        })
    }

    fn boot(&self) -> Value {
        let mut boot = self.boot.clone();
        let usb = (self.profile.cd == Some("UsbCd")).then_some("UsbCd");
        boot["BootSourceOverrideTarget@Redfish.AllowableValues"] =
            ["None", "Pxe", "Cd", "Hdd", "UefiHttp"].into_iter().chain(usb).collect();
        boot
    }

    fn system(&mut self) -> Value {
        let is_on = if self.stale.1 > 0 { self.stale.0 } else { self.is_on };
        self.stale.1 = self.stale.1.saturating_sub(1);
        let (path, profile) = (self.system_path(), &self.profile);
        let mut reset = json!({ "target": format!("{path}/Actions/ComputerSystem.Reset") });
        match profile.lists_resets_inline {
            true => reset["ResetType@Redfish.AllowableValues"] = json!(profile.resets),
            false => reset["@Redfish.ActionInfo"] = json!(format!("{path}/ResetActionInfo")),
        }
        let mut system = json!({
            "UUID": self.identity.0.to_uppercase(),
            "SerialNumber": self.identity.1,
            "Manufacturer": profile.manufacturer,
            "Model": "Simulated",
            "PowerState": self.claims_power.unwrap_or(if is_on { "On" } else { "Off" }),
            "Status": { "Health": "OK", "State": "Enabled" },
            "Boot": self.boot(),
            "Actions": { "#ComputerSystem.Reset": reset },
            "ProcessorSummary": { "Count": 2, "LogicalProcessorCount": 32, "Model": "Lab CPU" },
            "MemorySummary": { "TotalSystemMemoryGiB": 64 },
            "Links": { "ManagedBy": [link(MANAGER)] },
        });
        for (is_there, field, value) in [
            (profile.lists_nics, "EthernetInterfaces", link(format!("{path}/EthernetInterfaces"))),
            (profile.has_media_under_system, "VirtualMedia", link(self.media_path())),
            (
                profile.settings != Settings::None,
                "@Redfish.Settings",
                json!({ "SettingsObject": link(format!("{path}/Settings")) }),
            ),
        ] {
            if is_there {
                system[field] = value;
            }
        }
        system
    }

    fn medium(&self, slot: Slot, path: &str) -> Value {
        let image = self.media.get(slot.id);
        let names: &[&str] = match slot.loading {
            Loading::Patch => &[],
            Loading::Mount => &["IsoConfig.Mount", "IsoConfig.UnMount"],
            _ if image.is_none() && self.profile.name == "x13" => &["VirtualMedia.InsertMedia"],
            _ => &["VirtualMedia.InsertMedia", "VirtualMedia.EjectMedia"],
        };
        let actions: Value = names
            .iter()
            .map(|name| (format!("#{name}"), json!({ "target": format!("{path}/Actions/{name}") })))
            .collect();
        match slot.loading {
            Loading::Mount => json!({ "Actions": actions }),
            _ => json!({ "MediaTypes": slot.types, "Image": image, "Inserted": image.is_some(), "Actions": actions }),
        }
    }
}
