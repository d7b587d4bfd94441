//! Reading and writing resources: links, collections, ETags and tasks.

use std::time::Duration;

use reqwest::{
    Method, RequestBuilder,
    header::{self, AsHeaderName, HeaderMap},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use url::Url;

use crate::{Bmc, Error, Timing, Trust};

pub const ROOT: &str = "/redfish/v1/";
const LONGEST_BODY: usize = 1 << 20;
const MOST_PAGES: usize = 16;
const TRIES_WHILE_BUSY: u32 = 4;
const CONNECT: Duration = Duration::from_secs(15);

pub fn client(trust: &Trust, timing: Timing) -> Result<reqwest::Client, Error> {
    let builder = reqwest::Client::builder().tls_backend_preconfigured(trust.config()?).http1_only();
    // BMCs drop idle connections badly, and some compare header names by case.
    let builder = builder.pool_max_idle_per_host(0).http1_title_case_headers();
    // Credentials go to no other place than the one that the user named.
    let within = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
        [first] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    Ok(builder
        .no_proxy()
        .redirect(within)
        .connect_timeout(CONNECT.min(timing.request))
        .timeout(timing.request)
        .build()?)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn link(value: &Value) -> Option<&str> {
    value["@odata.id"].as_str().filter(|path| !path.is_empty())
}

/// Where an action is posted, if the resource has it. Vendors put a version before the names of their own.
pub fn action<'a>(actions: &'a Value, name: &str) -> Option<&'a str> {
    actions.as_object()?.iter().find(|(key, _)| key.ends_with(name))?.1["target"].as_str()
}

pub struct Answer {
    pub status: u16,
    headers: HeaderMap,
    /// `Null` if it is not JSON.
    pub body: Value,
}

impl Answer {
    pub async fn to(request: impl Fn() -> RequestBuilder) -> Result<Self, Error> {
        // Compression changes ETags, but one iLO refuses to be told so.
        let mut response = request().header(header::ACCEPT_ENCODING, "identity").send().await?;
        if response.status() == 406 {
            response = request().send().await?;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > LONGEST_BODY {
                return Err(Error::Unfit(format!("the BMC's answer for {} is over 1 MiB", response.url().path())));
            }
        }
        let body = serde_json::from_str(&String::from_utf8_lossy(&body)).unwrap_or_default();
        Ok(Self { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// The spellings of the ETag that one BMC or another takes, and lastly none.
    fn preconditions(&self) -> Vec<Option<String>> {
        let tag = self.header(header::ETAG).unwrap_or(text(&self.body["@odata.etag"])).replace("-gzip", "");
        let strong = tag.trim_start_matches("W/");
        let mut all = vec![&tag, strong, strong.trim_matches('"'), ""];
        all.dedup();
        all.into_iter().map(|tag| (!tag.is_empty()).then(|| tag.into())).collect()
    }
}

impl Bmc {
    /// Only the path of a link counts. BMCs behind a proxy name themselves wrongly, and no link may lead elsewhere.
    pub(crate) fn url(&self, link: &str) -> Result<Url, Error> {
        let named =
            self.address.join(link).map_err(|_| Error::Unfit(format!("the BMC gave the broken link {link}")))?;
        let mut url = self.address.clone();
        url.set_path(named.path());
        url.set_query(named.query());
        Ok(url)
    }

    pub(crate) fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        self.client
            .request(method, url.clone())
            .header("OData-Version", "4.0")
            .header(header::ACCEPT, "application/json")
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>, tag: Option<&str>) -> Result<Answer, Error> {
        let url = self.url(path)?;
        let request = || {
            let request = body.into_iter().fold(self.request(method.clone(), &url), RequestBuilder::json);
            tag.into_iter().fold(request, |request, tag| request.header(header::IF_MATCH, tag))
        };
        let answer = self.send(request).await?;
        match answer.status {
            200..300 => Ok(answer),
            status => Err(Error::refusal(format!("{method} {}", url.path()), status, &answer.body)),
        }
    }

    async fn read(&self, path: &str) -> Result<Answer, Error> {
        let answer = self.call(Method::GET, path, None, None).await?;
        let is_resource = answer.body.is_object();
        is_resource
            .then_some(answer)
            .ok_or_else(|| Error::Unfit(format!("what answers at {path} does not speak Redfish")))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value, Error> {
        let mut resource = self.read(path).await?.body;
        resource["@odata.id"] = path.into();
        Ok(resource)
    }

    /// What a link leads to, or `Null` if there is no link or it leads nowhere.
    pub(crate) async fn follow(&self, to: &Value) -> Result<Value, Error> {
        let Some(path) = link(to) else { return Ok(Value::Null) };
        self.get(path).await.or_else(|error| if error.status() == Some(404) { Ok(Value::Null) } else { Err(error) })
    }

    pub(crate) async fn members(&self, collection: &Value) -> Result<Vec<Value>, Error> {
        let (mut page, mut members) = (collection.clone(), Vec::new());
        for _ in 0..MOST_PAGES {
            for member in list(&page["Members"]) {
                members.push(self.follow(member).await?);
            }
            let Some(next) = page["Members@odata.nextLink"].as_str() else { break };
            page = self.get(next).await?;
        }
        members.retain(|member| !member.is_null());
        Ok(members)
    }

    /// Actions take no ETag.
    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<(), Error> {
        self.write(Method::POST, path, body, None).await
    }

    pub(crate) async fn patch(&self, path: &str, body: &Value) -> Result<(), Error> {
        let is_refused =
            |outcome: &Result<(), Error>| matches!(outcome.as_ref().map_err(Error::status), Err(Some(412 | 428)));
        let first = self.read(path).await?.preconditions().remove(0);
        let mut outcome = self.write(Method::PATCH, path, body, first.as_deref()).await;
        if is_refused(&outcome) {
            // It may simply have been stale.
            for tag in self.read(path).await?.preconditions() {
                outcome = self.write(Method::PATCH, path, body, tag.as_deref()).await;
                if !is_refused(&outcome) {
                    break;
                }
            }
        }
        outcome
    }

    /// Only a write that the BMC has refused is sent again. One with no answer may have been carried out.
    async fn write(&self, method: Method, path: &str, body: &Value, tag: Option<&str>) -> Result<(), Error> {
        let mut tries = 1;
        loop {
            match self.call(method.clone(), path, Some(body), tag).await {
                Ok(answer) if answer.status == 202 => return self.finish(format!("{method} {path}"), answer).await,
                Err(error) if error.is_busy() && tries < TRIES_WHILE_BUSY => sleep(self.timing.pause * tries).await,
                outcome => return outcome.map(drop),
            }
            tries += 1;
        }
    }

    async fn finish(&self, request: String, mut answer: Answer) -> Result<(), Error> {
        // On Lenovo's, reading the monitor deletes a finished task, so the task itself is preferred.
        let task = link(&answer.body).filter(|_| answer.body["TaskState"].is_string());
        let Some(task) = task.or(answer.header(header::LOCATION)).map(str::to_owned) else { return Ok(()) };
        let deadline = Instant::now() + self.timing.request;
        loop {
            match (text(&answer.body["TaskState"]), text(&answer.body["TaskStatus"])) {
                ("Exception" | "Killed" | "Cancelled", _) | ("Completed", "Critical") => {
                    return Err(Error::refusal(request, 400, &answer.body));
                }
                ("Completed", _) => return Ok(()),
                ("", _) if answer.status != 202 => return Ok(()),
                _ => {}
            }
            let asked = answer.header(header::RETRY_AFTER).and_then(|it| it.parse().ok()).map(Duration::from_secs);
            let pause = asked.unwrap_or(self.timing.pause).min(self.timing.request / 4);
            if Instant::now() + pause > deadline {
                return Err(Error::Unreachable(format!("its task for {request} has not finished")));
            }
            sleep(pause).await;
            match self.call(Method::GET, &task, None, None).await {
                // Dell's knows of a new job only after a moment.
                Err(error) if error.status() == Some(404) => {}
                next => answer = next?,
            }
        }
    }
}
