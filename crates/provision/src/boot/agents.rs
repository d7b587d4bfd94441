//! Takes agents' reports, and hands out orders. Only the first agent with a boot's token, on the right server, gets any.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State as With},
    http::{
        HeaderMap, StatusCode,
        header::{AUTHORIZATION, CONNECTION},
    },
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use corten_agent_protocol::{Installation, Order, REPORT_PATH, Report, State, Surprise, Task, shown};
use corten_controller::{Signal, Wait, Waker};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};
use url::Url;

use super::{
    BootServer, Purpose,
    directory::Booting,
    media::{BINARY, send},
    ranges::respond,
    route,
};
use crate::{
    Contents,
    record::{BOOT_ID, Heard, Install, Job, after, now, short_digest},
};

/// How long the report of an agent with nothing to do is held, in case an order comes.
const HOLD: Duration = Duration::from_secs(25);
/// It must fit in an annotation, beside others.
const LONGEST_REPORT: usize = 160 << 10;
/// In the boot image: qemu-img with its libraries.
const TOOLS: &str = "tools";
const LONGEST_MESSAGE: usize = 1000;

/// A connection takes some 50 KiB, so only so many reports are worked on, and so many held. Other agents ask again.
pub struct Room {
    busy: Semaphore,
    held: Semaphore,
}

impl Default for Room {
    fn default() -> Self {
        Self { busy: Semaphore::new(32), held: Semaphore::new(32) }
    }
}

pub fn router() -> Router<Arc<BootServer>> {
    let router = Router::new()
        .route(
            REPORT_PATH,
            post(take).layer(map_response(async |response: Response| ([(CONNECTION, "close")], response))),
        )
        .layer(DefaultBodyLimit::max(LONGEST_REPORT));
    router.route("/f/{secret}/{*path}", get(local_file)).route(&format!("/{TOOLS}"), get(tools))
}

async fn tools(With(server): With<Arc<BootServer>>, headers: HeaderMap) -> Response {
    let archive = server.image.as_ref().ok().and_then(|image| image.file(TOOLS));
    archive.map_or(StatusCode::NOT_FOUND.into_response(), |archive| respond(vec![archive], BINARY, &headers))
}

/// The `file://` image of a boot, or a file beside it, as an OVF descriptor's disk is.
async fn local_file(
    With(server): With<Arc<BootServer>>,
    Path((secret, path)): Path<(String, String)>,
    headers: HeaderMap,
) -> Response {
    let open = async {
        let booting = server.find(&secret, Purpose::File, &Waker::nobody()).await?;
        let Contents::Written { image, .. } = booting.host.contents().await.ok()? else { return None };
        let mut url = Url::parse(&image.url).ok()?;
        url.path_segments_mut().ok()?.pop().push(&path);
        server.sources.local(url.as_str()).filter(|_| !path.contains('/'))?.ok()
    };
    send(open.await, &headers)
}

async fn take(With(server): With<Arc<BootServer>>, headers: HeaderMap, Json(mut report): Json<Report>) -> Response {
    let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if let State::Working(text) | State::Failed(text) | State::Surprised(Surprise::Missing(text)) = &mut report.state {
        *text = without_file_secret(text);
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
    }
    let (signal, is_working) = (Arc::new(Signal::default()), matches!(report.state, State::Working(_)));
    let Ok(mut _place) = server.room.busy.try_acquire() else { return StatusCode::TOO_MANY_REQUESTS.into_response() };
    let (deadline, mut is_held) = (Instant::now() + HOLD, false);
    loop {
        let Some(booting) = server.find(token.unwrap_or_default(), Purpose::Token, &signal.waker()).await else {
            return (StatusCode::FORBIDDEN, "this boot is over, or its token has expired").into_response();
        };
        match server.answer(booting, &report).await {
            Ok(Answer::Order(order)) => return Json(order).into_response(),
            Ok(Answer::Dismissal(why)) => return (StatusCode::FORBIDDEN, why).into_response(),
            Ok(Answer::LookAgain) if Instant::now() < deadline => continue,
            Ok(_) if is_working => break,
            Ok(_) => {}
            Err(wait) => return (StatusCode::SERVICE_UNAVAILABLE, wait.message).into_response(),
        }
        if !std::mem::replace(&mut is_held, true) {
            let Ok(place) = server.room.held.try_acquire() else {
                return StatusCode::TOO_MANY_REQUESTS.into_response();
            };
            _place = place;
        }
        if timeout_at(deadline, signal.wait()).await.is_err() {
            break;
        }
    }
    StatusCode::NO_CONTENT.into_response()
}

/// The agent names the URL of its image, which for a `file://` image is one of ours, with a secret in it.
fn without_file_secret(text: &str) -> String {
    let word = |word: &str| match word.split_once("/f/").and_then(|(_, rest)| rest.split_once('/')) {
        Some((secret, name)) if secret.len() > BOOT_ID && secret.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            name.to_owned()
        }
        _ => word.to_owned(),
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

enum Answer {
    Order(Order),
    Dismissal(String),
    Nothing,
    /// The host has changed meanwhile.
    LookAgain,
}

impl BootServer {
    async fn answer(&self, booting: Booting, report: &Report) -> Result<Answer, Wait> {
        let heard = self.hear(&booting, report);
        if Some(&heard) != booting.heard.as_ref() {
            match booting.host.note(&heard).await {
                Err(error) if error.is_conflict() => drop(booting.host.is_current().await?),
                noted => noted?,
            }
            return Ok(Answer::LookAgain);
        }
        if let Some(why) = heard.spoiled {
            return Ok(Answer::Dismissal(why));
        }
        if booting.boot.order <= report.order {
            return Ok(Answer::Nothing);
        }
        // This replica's cache may be behind, and the order long withdrawn.
        if matches!(booting.boot.job, Job::Install { .. } | Job::Wipe(_)) && !booting.host.is_current().await? {
            return Ok(Answer::LookAgain);
        }
        let boot = booting.key();
        let task = match booting.boot.job {
            Job::Rest | Job::Installer => Task::Rest,
            Job::Survey => Task::Survey,
            Job::Inspect => Task::Inspect,
            Job::Wipe(target) => Task::Wipe(target),
            Job::Install { target, .. } => {
                let Contents::Written { mut image, drive } = booting.host.contents().await? else {
                    return Ok(Answer::Nothing);
                };
                let install = booting.record.install.filter(|it| it.of == Install::digest(&image.url));
                // The leader has yet to see that the host has another image.
                let Some(Install { id, .. }) = install else { return Ok(Answer::Nothing) };
                if self.sources.local(&image.url).is_some() {
                    let (secret, name) = (self.secret(&boot, Purpose::File).await, shown(&image.url));
                    image.url =
                        format!("{}/f/{secret}/{}", self.secure_url(), name.rsplit('/').next().unwrap_or_default());
                }
                let mut route = route(&self.settings);
                route.authorities += &self.authority().await.certificate;
                route.tools = Some(format!("{}/{TOOLS}", self.secure_url()));
                let installation = Installation { id, image, drive, route };
                Task::Install(target, Box::new(installation))
            }
        };
        Ok(Answer::Order(Order { number: booting.boot.order, task }))
    }

    /// What is to be on record after this report.
    fn hear(&self, booting: &Booting, report: &Report) -> Heard {
        let agent = short_digest(&[&report.agent]);
        let Report { order, state, identity, .. } = report.clone();
        let new = Heard { boot: booting.boot.id.clone(), agent, at: now(), order, state, spoiled: None };
        let server = booting.record.server.clone().unwrap_or_default();
        let spoiled = |heard: Heard, why| Heard { spoiled: Some(why), ..heard };
        match booting.heard.clone() {
            Some(old) if old.spoiled.is_some() => old,
            Some(old) if old.agent != new.agent => spoiled(
                old,
                "A second agent used this boot's token: the server restarted, or another had the medium".into(),
            ),
            _ if !server.matches(&identity) => spoiled(
                Heard { state: State::Idle, ..new },
                format!(
                    "The agent runs on the server with {identity}, but the BMC's has {server}; check the host's MAC and BMC addresses"
                ),
            ),
            Some(old) if old.order > new.order => old,
            Some(old) if (old.order, &old.state) == (new.order, &new.state) => {
                let is_due = new.at > after(old.at, self.settings.deadlines.agent_timeout / 4);
                if is_due && matches!(new.state, State::Working(_)) { new } else { old }
            }
            _ => new,
        }
    }
}
