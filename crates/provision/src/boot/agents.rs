//! Takes agents' reports, and hands out orders. Only the first agent with a boot's token, on the right server, gets any.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State as With},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    response::{IntoResponse, Response},
    routing::post,
};
use corten_agent_protocol::{Installation, Order, REPORT_PATH, Report, State, Surprise, Task};
use corten_controller::{Signal, Wait};
use tokio::time::{Instant, timeout_at};

use super::{BootServer, Purpose, directory::Booting};
use crate::record::{Heard, Install, Job, now, short_digest};

/// How long the report of an agent with nothing to do is held, in case an order comes.
const HOLD: Duration = Duration::from_secs(25);
/// It must fit in an annotation, beside others.
const LONGEST_REPORT: usize = 160 << 10;
const LONGEST_MESSAGE: usize = 1000;

pub fn router(server: Arc<BootServer>) -> Router {
    Router::new().route(REPORT_PATH, post(take)).layer(DefaultBodyLimit::max(LONGEST_REPORT)).with_state(server)
}

async fn take(With(server): With<Arc<BootServer>>, headers: HeaderMap, Json(mut report): Json<Report>) -> Response {
    let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if let State::Working(text) | State::Failed(text) | State::Surprised(Surprise::Missing(text)) = &mut report.state {
        text.truncate(text.floor_char_boundary(LONGEST_MESSAGE));
    }
    let (signal, is_working) = (Arc::new(Signal::default()), matches!(report.state, State::Working(_)));
    let deadline = Instant::now() + HOLD;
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
        if timeout_at(deadline, signal.wait()).await.is_err() {
            break;
        }
    }
    StatusCode::NO_CONTENT.into_response()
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
        let task = match booting.boot.job {
            Job::Rest => Task::Rest,
            Job::Inspect => Task::Inspect,
            Job::Wipe(target) => Task::Wipe(target),
            Job::Install { target, .. } => {
                let contents = booting.host.contents().await?;
                let install = booting.record.install.filter(|it| it.of == Install::digest(&contents.image.url));
                // The leader has yet to see that the host has another image.
                let Some(Install { id, .. }) = install else { return Ok(Answer::Nothing) };
                let installation =
                    Installation { id, image: contents.image, drive: contents.drive, route: self.route() };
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
                let is_due = new.at > old.at + self.settings.deadlines.agent_timeout / 4;
                if is_due && matches!(new.state, State::Working(_)) { new } else { old }
            }
            _ => new,
        }
    }
}
