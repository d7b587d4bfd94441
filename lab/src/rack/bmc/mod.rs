//! A Redfish BMC, which can be told to behave like a vendor's, or worse.

mod profile;
mod resources;
mod writes;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use axum::{
    Json,
    body::Bytes,
    http::{HeaderMap, HeaderValue, Method, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use profile::Profile;
use serde_json::{Value, json};
use tokio::sync::watch::Sender;
use tokio_util::task::AbortOnDropHandle;

use super::{Machine, Source, machine::Running};
use crate::{PATIENCE, faults::Faults, pki::Pair};

pub const PASSWORD: &str = "hush-bmc";
const SESSIONS: &str = "/redfish/v1/SessionService/Sessions";
/// As strict as BMCs come.
const FAILURES_THAT_LOCK: u32 = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Booted {
    Agent,
    /// From the disk, by the name in its image.
    System(String),
    /// Some medium that is not known to be the agent's.
    Medium,
    /// A disk that was not looked into.
    Disk,
    Nothing,
}

#[derive(Default)]
pub struct State {
    pub profile: Profile,
    pub identity: (String, String),
    pub password: String,
    pub is_on: bool,
    /// Every boot that got past the firmware.
    pub boots: Vec<Booted>,
    /// The image in each slot that has one.
    pub media: HashMap<&'static str, String>,
    pub sessions: Vec<String>,
    pub failed_logins: u32,
    pub misdeeds: Vec<String>,
    /// What it says of the power, whatever is true.
    pub claims_power: Option<&'static str>,
    /// How many more readings of the system show it as it was, after each change of power.
    pub stale_readings: u32,
    pub ignores_shutdown: bool,
    pub ignores_overrides: bool,
    stale: (bool, u32),
    boot: Value,
    /// Dell's own override.
    boots_virtual_cd: bool,
    /// Older Supermicro's image, before it is mounted.
    configured: String,
    /// The next request of this sort fails.
    is_busy_for: Option<&'static str>,
    /// Counts up with each write.
    version: u32,
    /// How often the last task has been looked at.
    task_looks: u32,
    macs: Vec<String>,
    starting: Option<AbortOnDropHandle<()>>,
    running: Option<parking_lot::Mutex<Running>>,
}

pub struct Bmc {
    pub url: String,
    pub faults: Faults,
    inner: Inner,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Clone)]
struct Inner {
    state: Sender<State>,
    machine: Arc<dyn Machine>,
}

struct Refusal(u16, &'static str, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let note = json!({ "MessageId": format!("Base.1.8.{}", self.1), "Message": self.2 });
        let body = json!({ "error": { "code": "Base.1.8.GeneralError", "message": "See ExtendedInfo.", "@Message.ExtendedInfo": [note] } });
        (StatusCode::from_u16(self.0).unwrap_or_default(), Json(body)).into_response()
    }
}

impl Bmc {
    pub async fn start(profile: Profile, machine: Arc<dyn Machine>, certificate: &Pair) -> Result<Self> {
        let boot = json!({ "BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideTarget": "None", "BootSourceOverrideMode": "UEFI" });
        let (identity, macs) = (machine.identity(), machine.macs());
        let state = Sender::new(State { profile, identity, macs, password: PASSWORD.into(), boot, ..State::default() });
        let (inner, faults) = (Inner { state, machine }, Faults::default());
        let served = inner.clone();
        let (url, task) = certificate.serve(faults.around(move |request, body| served.clone().serve(request, body)))?;
        Ok(Self { url, faults, inner, _task: task })
    }

    pub fn read<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.inner.state.borrow())
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        self.inner.state.send_modify(change);
    }

    pub fn boots(&self) -> Vec<Booted> {
        self.read(|state| state.boots.clone())
    }

    pub async fn until(&self, holds: impl FnMut(&State) -> bool) {
        let mut states = self.inner.state.subscribe();
        let held = tokio::time::timeout(*PATIENCE, states.wait_for(holds)).await.is_ok();
        assert!(held, "gave up waiting on a BMC: {:?}", self.read(|it| (it.is_on, it.boots.clone(), it.media.clone())));
    }

    /// The images in its drives, in their order.
    pub fn media(&self) -> Vec<String> {
        self.read(|state| state.profile.slots.iter().filter_map(|slot| state.media.get(slot.id).cloned()).collect())
    }

    /// The button on the server's front.
    pub fn set_power(&self, on: bool) {
        self.change(|state| self.inner.set_power(state, on));
    }
}

impl Drop for Bmc {
    fn drop(&mut self) {
        self.set_power(false);
    }
}

impl Inner {
    fn set_power(&self, state: &mut State, on: bool) {
        if state.is_on == on {
            return;
        }
        (state.stale, state.is_on, state.starting, state.running) =
            ((state.is_on, state.stale_readings), on, None, None);
        if !on {
            return;
        }
        let target = state.boot["BootSourceOverrideTarget"]
            .as_str()
            .filter(|_| state.boot["BootSourceOverrideEnabled"] != "Disabled");
        let mut slots = state.profile.slots.iter();
        let medium = slots.by_ref().filter(|slot| slot.boots).find_map(|slot| state.media.get(slot.id));
        let source = match (target, medium) {
            (_, Some(url)) if state.boots_virtual_cd || (target.is_some() && target == state.profile.cd) => {
                Source::Medium(
                    [url].into_iter().chain(slots.filter_map(|slot| state.media.get(slot.id))).cloned().collect(),
                )
            }
            (Some("Pxe"), _) => Source::Network,
            (Some("UefiHttp"), _) => Source::Http(state.boot["HttpBootUri"].as_str().unwrap_or_default().into()),
            _ => Source::Disk,
        };
        state.boots_virtual_cd = false;
        if state.boot["BootSourceOverrideEnabled"] == "Once" {
            state.boot["BootSourceOverrideEnabled"] = json!("Disabled");
        }
        let (boot, states) =
            (self.machine.clone().boot(source, state.boot["BootSourceOverrideMode"] != "Legacy"), self.state.clone());
        state.starting = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let (booted, running) = boot.await.unwrap_or_else(|error| {
                eprintln!("a server did not boot: {error:#}");
                (Booted::Nothing, Box::new(()))
            });
            states.send_modify(|state| {
                state.boots.push(booted);
                // The power may have gone in this very instant.
                state.running = state.is_on.then(|| running.into());
            });
        })));
    }

    async fn serve(self, request: Parts, body: Bytes) -> Response {
        let (path, body) =
            (request.uri.path().trim_end_matches('/'), serde_json::from_slice(&body).unwrap_or(Value::Null));
        let is_reachable = match body["Image"].as_str() {
            Some(image) => writes::is_reachable(image).await,
            None => true,
        };
        let mut response = None;
        self.state.send_modify(|state| {
            let mut answer = || {
                if state.profile.refuses_identity_encoding
                    && request.headers.get("accept-encoding").is_some_and(|it| it == "identity")
                {
                    return Err(Refusal(406, "GeneralError", "Not acceptable".into()));
                }
                match (&request.method, path) {
                    (&Method::GET, "/redfish/v1") => return state.get(path),
                    (&Method::POST, SESSIONS) => return state.log_in(&body),
                    _ => {}
                }
                if let Some(refusal) = state.refuse_login(&request.headers) {
                    return Ok(refusal);
                }
                match request.method {
                    Method::GET => state.get(path),
                    Method::DELETE => {
                        state.sessions.retain(|token| path != format!("{SESSIONS}/{token}"));
                        Ok(StatusCode::NO_CONTENT.into_response())
                    }
                    _ if !is_reachable => Err(Refusal(400, "RAC0904", format!("Cannot reach {}", body["Image"]))),
                    _ => self.write(state, &request, path, &body),
                }
            };
            response = Some(answer().into_response());
        });
        response.unwrap_or_default()
    }
}

impl State {
    /// As if a client had inserted this image and set the override.
    pub fn arm_cd(&mut self, image: &str) {
        self.media.insert(self.profile.slots[0].id, image.into());
        self.boots_virtual_cd = true;
    }

    fn takes(&mut self, user: &str, password: &str) -> bool {
        let is_right = (user, password) == ("admin", &self.password) && self.failed_logins < FAILURES_THAT_LOCK;
        self.failed_logins = if is_right { 0 } else { self.failed_logins + 1 };
        if self.failed_logins == FAILURES_THAT_LOCK {
            self.misdeeds.push("a BMC's account was locked".into());
        }
        is_right
    }

    fn refuse_login(&mut self, headers: &HeaderMap) -> Option<Response> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let basic = header("authorization")
            .and_then(|it| String::from_utf8(BASE64_STANDARD.decode(it.strip_prefix("Basic ")?).ok()?).ok());
        let is_in = match (header("x-auth-token"), basic.as_ref().and_then(|it| it.split_once(':'))) {
            (Some(token), _) => self.sessions.iter().any(|open| open == token),
            (_, Some((user, password))) if self.profile.takes_basic => self.takes(user, password),
            _ => false,
        };
        let mut refusal = Refusal(401, "NoValidSession", "Log in first".into()).into_response();
        if self.profile.takes_basic {
            refusal.headers_mut().insert("www-authenticate", HeaderValue::from_static("Basic realm=\"BMC\""));
        }
        (!is_in).then_some(refusal)
    }

    fn log_in(&mut self, body: &Value) -> Result<Response, Refusal> {
        let [user, password] = ["UserName", "Password"].map(|field| body[field].as_str().unwrap_or_default());
        if !self.takes(user, password) {
            return Err(Refusal(401, "InsufficientPrivilege", "Wrong credentials".into()));
        }
        if self.sessions.len() >= 8 {
            self.misdeeds.push("a BMC ran out of sessions".into());
            return Err(Refusal(503, "RAC0218", "The maximum number of user sessions is reached".into()));
        }
        let token = self.sessions.push_mut(hex::encode(rand::random::<[u8; 8]>())).clone();
        let location = format!("{SESSIONS}/{token}");
        let body = Json(json!({ "@odata.id": location, "Id": token, "Name": "Session", "UserName": user }));
        Ok((StatusCode::CREATED, [("x-auth-token", token), ("location", location)], body).into_response())
    }
}
