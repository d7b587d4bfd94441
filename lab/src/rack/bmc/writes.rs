//! What the BMC does with a POST or a PATCH.

use axum::{
    Json,
    http::{Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    Inner, Refusal, State,
    profile::{Loading, Settings, Slot, Tag},
    resources::{IMPORT, MANAGER, TASK},
};

/// A BMC tries the URL before it answers. The lab's reaches only the lab's own networks.
pub async fn is_reachable(image: &str) -> bool {
    let is_near = reqwest::Url::parse(image)
        .is_ok_and(|url| url.host_str().is_some_and(|it| it.starts_with("127.") || it == crate::metal::ADDRESS));
    let Some(client) = crate::http().tls_danger_accept_invalid_certs(true).build().ok().filter(|_| is_near) else {
        return false;
    };
    client.head(image).send().await.is_ok_and(|response| response.status() == 200)
}

fn refuse(status: u16, id: &'static str, message: impl Into<String>) -> Result<(), Refusal> {
    Err(Refusal(status, id, message.into()))
}

fn check_fields(body: &Value, needed: &[&str], refused: &[&str]) -> Result<(), Refusal> {
    match (needed.iter().find(|field| body[**field].is_null()), refused.iter().find(|field| !body[**field].is_null())) {
        (Some(field), _) => refuse(400, "ActionParameterMissing", format!("{field} is required")),
        (_, Some(field)) => refuse(400, "PropertyUnknown", format!("{field} is not taken here")),
        _ => Ok(()),
    }
}

impl Inner {
    pub(super) fn write(
        &self,
        state: &mut State,
        request: &Parts,
        path: &str,
        body: &Value,
    ) -> Result<Response, Refusal> {
        let (given, is_patch) =
            (request.headers.get("if-match").and_then(|tag| tag.to_str().ok()), request.method == Method::PATCH);
        match given {
            _ if !body.is_object() => refuse(415, "MalformedJSON", "The body must be a JSON object"),
            Some(tag) if !is_patch || tag != state.tag(path) => {
                refuse(412, "PreconditionFailed", "The ETag does not match")
            }
            None if is_patch && state.profile.tag == Tag::Required => {
                refuse(428, "PreconditionRequired", "If-Match is required")
            }
            _ => Ok(()),
        }?;
        let is_import = path.strip_prefix(MANAGER) == Some(IMPORT);
        match (is_patch, state.slot(path), path.strip_prefix(&state.system_path())) {
            (_, Some((slot, rest)), _) => state.change_medium(slot, rest, body),
            (false, _, Some("/Actions/ComputerSystem.Reset")) => {
                self.reset(state, body["ResetType"].as_str().unwrap_or_default())
            }
            (true, _, Some(place @ ("" | "/Settings"))) => state.change_boot(place, &body["Boot"]),
            (false, ..) if is_import => {
                let buffer = body["ImportBuffer"].as_str().unwrap_or_default();
                state.boots_virtual_cd =
                    buffer.contains(r#""ServerBoot.1#FirstBootDevice">VCD-DVD<"#) && buffer.contains(r#"FQDD="bmc""#);
                check_fields(body, &["ShareParameters"], &[])
            }
            _ => refuse(405, "OperationNotAllowed", format!("{path} cannot be written")),
        }?;
        state.version += 1;
        if !state.profile.has_tasks && !is_import {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        state.task_looks = 0;
        Ok((StatusCode::ACCEPTED, [("location", TASK)], Json(json!({}))).into_response())
    }

    fn reset(&self, state: &mut State, sort: &str) -> Result<(), Refusal> {
        match sort {
            _ if !state.profile.resets.contains(&sort) => {
                return refuse(400, "ActionParameterValueNotInList", format!("No {sort} here"));
            }
            "On" | "ForceOn" if state.is_busy_for.take_if(|sort| *sort == "On").is_some() => {
                return refuse(409, "ActionParameterValueConflict", "The server is still powering off");
            }
            "On" | "ForceOn" => self.set_power(state, true),
            "GracefulShutdown" if state.ignores_shutdown => {}
            "ForceOff" | "GracefulShutdown" => {
                self.set_power(state, false);
                state.is_busy_for = state.profile.is_slow_to_restart.then_some("On");
            }
            _ => state.misdeeds.push(format!("{sort} was used, which cannot be seen to have happened")),
        }
        Ok(())
    }
}

impl State {
    fn change_boot(&mut self, place: &str, boot: &Value) -> Result<(), Refusal> {
        let profile = &self.profile;
        if (profile.settings == Settings::Required) != (place == "/Settings") {
            return refuse(400, "PropertyNotWritable", "The property Boot is read-only here");
        }
        if profile.refuses_boot_while_on && self.is_on {
            return refuse(400, "UnableToModifyDuringSystemPOST", "The server is in POST");
        }
        check_fields(boot, profile.boot_needs, profile.boot_refuses)?;
        if !self.ignores_overrides && profile.drops_boot_without.is_none_or(|field| !boot[field].is_null()) {
            boot.as_object().into_iter().flatten().for_each(|(field, value)| self.boot[field] = value.clone());
        }
        Ok(())
    }

    fn change_medium(&mut self, slot: Slot, action: &str, body: &Value) -> Result<(), Refusal> {
        let text = |field: &str| body[field].as_str().unwrap_or_default();
        let image = match (slot.loading, action.trim_start_matches("/Actions/")) {
            (Loading::Refused(status), _) => {
                return refuse(status, "ActionNotSupported", "This slot is for the console");
            }
            (Loading::Mount, "") => {
                self.configured = format!("{}{}", text("Host"), text("Path"));
                return Ok(());
            }
            (Loading::Mount, "IsoConfig.Mount") => Some(self.configured.clone()),
            (Loading::Actions, "VirtualMedia.InsertMedia") => {
                check_fields(body, self.profile.insert_needs, self.profile.insert_refuses)?;
                Some(text("Image").into())
            }
            (Loading::Patch, "") => {
                check_fields(body, &["Inserted"], &[])?;
                (body["Inserted"] == true).then(|| text("Image").into())
            }
            (Loading::Mount, "IsoConfig.UnMount") | (Loading::Actions, "VirtualMedia.EjectMedia") => None,
            _ => return refuse(405, "OperationNotAllowed", "This slot is not loaded that way"),
        };
        let Some(image) = image else {
            self.is_busy_for = self.is_busy_for.or(self.profile.is_slow_to_eject.then_some("Insert"));
            return self
                .media
                .remove(slot.id)
                .map_or_else(|| refuse(400, "GeneralError", "Nothing is inserted"), |_| Ok(()));
        };
        if self.media.contains_key(slot.id) || self.is_busy_for.take_if(|sort| *sort == "Insert").is_some() {
            return refuse(500, "VRM0012", "The slot is in use");
        }
        if self.profile.refuses_plain_http && image.starts_with("http:") {
            return refuse(400, "ResourceAtUriInUnknownFormat", "The protocol is not supported");
        }
        if image.len() > self.profile.longest_url || (self.profile.refuses_queries && image.contains(['?', '='])) {
            return refuse(400, "RAC0720", "Unable to locate the ISO");
        }
        self.media.insert(slot.id, image);
        Ok(())
    }
}
