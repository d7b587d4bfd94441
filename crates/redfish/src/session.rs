//! Signing in. Basic is preferred, since a crash leaves nothing of it behind; otherwise a BMC has one session of ours.
//! Credentials that it has refused are held back, so that they cannot lock the account.

use std::sync::Arc;

use reqwest::{Method, RequestBuilder, header};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::time::Instant;
use url::Url;

use crate::{
    Bmc, Error,
    http::{Answer, ROOT, link},
};

const TOKEN: &str = "x-auth-token";

#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: SecretString,
    /// With another one, credentials that were refused are tried again.
    pub edition: u64,
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.user == other.user && self.password.expose_secret() == other.password.expose_secret()
    }
}

/// Held for the length of a request, so that a BMC gets one at a time.
pub type Queue = tokio::sync::Mutex<Login>;

#[derive(Default)]
pub struct Login {
    /// Known once a request has been let in. It spares a second way of being refused.
    takes_basic: Option<bool>,
    session: Option<Session>,
    refused: Vec<(Credentials, Instant)>,
}

struct Session {
    of: Credentials,
    token: SecretString,
    location: Option<Url>,
    client: Arc<reqwest::Client>,
}

impl Session {
    fn end(&self) -> Option<RequestBuilder> {
        Some(self.client.delete(self.location.clone()?).header(TOKEN, self.token.expose_secret()))
    }
}

impl Login {
    pub async fn log_out(&mut self) {
        if let Some(request) = self.session.take().and_then(|session| session.end()) {
            // The BMC ends it in time anyway.
            let _ = request.send().await;
        }
    }
}

/// The last server behind this BMC has been let go.
impl Drop for Login {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) =
            (self.session.as_ref().and_then(Session::end), tokio::runtime::Handle::try_current())
        {
            runtime.spawn(request.send());
        }
    }
}

impl Bmc {
    pub async fn log_out(&self) {
        self.queue.lock().await.log_out().await;
    }

    /// Sends a request, signed in.
    pub(crate) async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Answer, Error> {
        let mut login = self.queue.lock().await;
        login.refused.retain(|(_, when)| when.elapsed() < self.timing.lockout);
        if login
            .refused
            .iter()
            .any(|(refused, _)| *refused == self.credentials && refused.edition == self.credentials.edition)
        {
            return Err(Error::Unauthorized);
        }
        let sent = self.send_as(&mut login, request).await;
        if let Err(Error::Unauthorized) = sent {
            login.refused.push((self.credentials.clone(), Instant::now()));
        }
        sent
    }

    async fn send_as(&self, login: &mut Login, request: impl Fn() -> RequestBuilder) -> Result<Answer, Error> {
        let Credentials { user, password, .. } = &self.credentials;
        if login.takes_basic != Some(false) {
            let answer = Answer::to(|| request().basic_auth(user, Some(password.expose_secret()))).await?;
            if answer.status != 401 {
                // The root is open to anyone, and so proves nothing.
                if answer.status < 300 && answer.body.get("RedfishVersion").is_none() {
                    login.takes_basic = Some(true);
                }
                return Ok(answer);
            }
            let offered = answer.header(header::WWW_AUTHENTICATE).is_some_and(|it| it.to_lowercase().contains("basic"));
            if offered || login.takes_basic == Some(true) {
                return Err(Error::Unauthorized);
            }
        }
        let within = |session: &Session| {
            let token = session.token.clone();
            let request = &request;
            Answer::to(move || request().header(TOKEN, token.expose_secret()))
        };
        if let Some(session) = login.session.as_ref().filter(|session| session.of == self.credentials) {
            let answer = within(session).await?;
            if answer.status != 401 {
                return Ok(answer);
            }
            login.session = None;
        }
        login.log_out().await;
        let answer = within(login.session.insert(self.log_in().await?)).await?;
        login.takes_basic = Some(false);
        if answer.status == 401 { Err(Error::Unauthorized) } else { Ok(answer) }
    }

    async fn log_in(&self) -> Result<Session, Error> {
        let root = self.url(ROOT)?;
        let root = Answer::to(|| self.request(Method::GET, &root)).await?;
        if root.status > 403 {
            return Err(Error::refusal("a login".into(), root.status, &root.body));
        }
        let sessions = self.url(link(&root.body["Links"]["Sessions"]).ok_or(Error::Unauthorized)?)?;
        let body = json!({ "UserName": self.credentials.user, "Password": self.credentials.password.expose_secret() });
        let answer = Answer::to(|| self.request(Method::POST, &sessions).json(&body)).await?;
        match (answer.status, answer.header(TOKEN)) {
            (200..300, Some(token)) => Ok(Session {
                of: self.credentials.clone(),
                token: token.into(),
                location: answer.header(header::LOCATION).or(link(&answer.body)).and_then(|it| self.url(it).ok()),
                client: self.client.clone(),
            }),
            (..=403, _) => Err(Error::Unauthorized),
            (status, _) => Err(Error::refusal("a login".into(), status, &answer.body)),
        }
    }
}
