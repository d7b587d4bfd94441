//! The few etcd calls that administering tenants takes, over gRPC: etcd's JSON gateway does not accept a client
//! certificate as a user. Every call here may be repeated, so one that a member fails goes to the next.

mod messages;

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use http_body_util::BodyExt;
pub use messages::KeyValue;
use messages::*;
use prost::Message;
use reqwest::{Certificate, Identity};

const TIMEOUT: Duration = Duration::from_secs(10);
const DEFRAGMENT_TIMEOUT: Duration = Duration::from_secs(600);
const PAGE: i64 = 200;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its certificates cannot be used: {0}")]
    Credentials(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// For a call whose work turns out to be done already.
    fn unless(self, phrase: &str) -> Result<(), Self> {
        if matches!(&self, Self::Refused(message) if message.contains(phrase)) { Ok(()) } else { Err(self) }
    }

    fn unreachable(error: reqwest::Error) -> Self {
        let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        Self::Unreachable(cause.map(ToString::to_string).unwrap_or_default())
    }
}

pub struct Client {
    http: reqwest::Client,
    endpoints: Vec<String>,
    /// The member that last answered.
    preferred: AtomicUsize,
}

/// One page of keys.
pub struct Page {
    pub entries: Vec<KeyValue>,
    pub revision: i64,
    pub more: bool,
}

/// A member's database, in bytes.
pub struct Size {
    pub allocated: i64,
    pub in_use: i64,
}

impl Client {
    /// `endpoints` are `host:port`. The rest is PEM.
    pub fn new(endpoints: &[String], authority: &str, certificate: &str, key: &str) -> Result<Self, Error> {
        let build = || {
            let identity = Identity::from_pem(format!("{certificate}\n{key}").as_bytes())?;
            let roots = Certificate::from_pem_bundle(authority.as_bytes())?;
            reqwest::Client::builder()
                .no_proxy()
                .http2_prior_knowledge()
                .connect_timeout(TIMEOUT / 3)
                .tls_certs_only(roots)
                .identity(identity)
                .build()
        };
        let http = build().map_err(|error| Error::Credentials(Error::unreachable(error).to_string()))?;
        Ok(Self { http, endpoints: endpoints.into(), preferred: AtomicUsize::new(0) })
    }

    pub async fn authentication_is_on(&self) -> Result<bool, Error> {
        self.call("Auth/AuthStatus", &Empty {}).await.map(|status: AuthStatus| status.enabled)
    }

    /// The client's certificate must be for the user `root`.
    pub async fn turn_authentication_on(&self) -> Result<(), Error> {
        self.add_user("root", "root").await?;
        self.command("Auth/AuthEnable", &Empty {}).await
    }

    /// `None` if there is no such user.
    pub async fn roles_of(&self, user: &str) -> Result<Option<Vec<String>>, Error> {
        match self.call::<Roles>("Auth/UserGet", &Named { name: user.into() }).await {
            Ok(user) => Ok(Some(user.roles)),
            Err(error) => error.unless("not found").map(|()| None),
        }
    }

    /// Whether there is such a role, with a right to any key that is not under `prefix`.
    pub async fn reaches_beyond(&self, role: &str, prefix: &str) -> Result<bool, Error> {
        let is_within = |right: &Permission| {
            right.key.starts_with(prefix.as_bytes()) && right.range_end != [0] && right.range_end <= end_of(prefix)
        };
        match self.call::<Role>("Auth/RoleGet", &Named { name: role.into() }).await {
            Ok(role) => Ok(!role.permissions.iter().all(is_within)),
            Err(error) => error.unless("not found").map(|()| false),
        }
    }

    /// Makes a user with no password, whose role may read and write exactly the keys under `prefix`.
    pub async fn grant(&self, user: &str, role: &str, prefix: &str) -> Result<(), Error> {
        self.add_user(user, role).await?;
        let permission = Permission { read_write: 2, key: prefix.into(), range_end: end_of(prefix) };
        self.command("Auth/RoleGrantPermission", &Grant { role: role.into(), permission: Some(permission) }).await
    }

    async fn add_user(&self, user: &str, role: &str) -> Result<(), Error> {
        let new_user = NewUser { name: user.into(), options: Some(UserOptions { no_password: true }) };
        self.command("Auth/UserAdd", &new_user).await.or_else(|error| error.unless("already exists"))?;
        self.command("Auth/RoleAdd", &Named { name: role.into() })
            .await
            .or_else(|error| error.unless("already exists"))?;
        self.command("Auth/UserGrantRole", &Membership { user: user.into(), role: role.into() }).await
    }

    pub async fn revoke(&self, user: &str, role: &str) -> Result<(), Error> {
        self.command("Auth/UserDelete", &Named { name: user.into() })
            .await
            .or_else(|error| error.unless("not found"))?;
        self.command("Auth/RoleDelete", &Named { name: role.into() }).await.or_else(|error| error.unless("not found"))
    }

    pub async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let mut found: Ranged = self.call("KV/Range", &Range { key: key.into(), ..Range::default() }).await?;
        Ok(found.entries.pop().map(|entry| entry.value))
    }

    pub async fn has_keys(&self, prefix: &str) -> Result<bool, Error> {
        let range = Range { key: prefix.into(), range_end: end_of(prefix), limit: 1, revision: 0 };
        self.call("KV/Range", &range).await.map(|found: Ranged| !found.entries.is_empty())
    }

    /// The keys under `prefix` that come after `after`, as of `revision`, or as of now if that is 0.
    pub async fn page(&self, prefix: &str, after: Option<&[u8]>, revision: i64) -> Result<Page, Error> {
        let key = after.map_or(prefix.into(), |key| [key, &[0]].concat());
        let found: Ranged =
            self.call("KV/Range", &Range { key, range_end: end_of(prefix), limit: PAGE, revision }).await?;
        let revision = if revision == 0 { found.header.unwrap_or_default().revision } else { revision };
        Ok(Page { entries: found.entries, revision, more: found.more })
    }

    pub async fn put(&self, key: &[u8], value: &[u8]) -> Result<(), Error> {
        self.command("KV/Put", &Put { key: key.into(), value: value.into() }).await
    }

    /// Stores the value unless the key exists, and returns what the key then holds.
    pub async fn put_if_absent(&self, key: &str, value: &[u8]) -> Result<Vec<u8>, Error> {
        let absent = Compare { target_is_creation: 1, key: key.into(), created_at: Some(0) };
        let put = Operation { put: Some(Put { key: key.into(), value: value.into() }) };
        self.command("KV/Txn", &Transaction { compare: vec![absent], success: vec![put] }).await?;
        Ok(self.get(key).await?.unwrap_or_default())
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.command("KV/DeleteRange", &Deletion { key: key.into(), range_end: Vec::new() }).await
    }

    pub async fn delete_prefix(&self, prefix: &str) -> Result<(), Error> {
        self.command("KV/DeleteRange", &Deletion { key: prefix.into(), range_end: end_of(prefix) }).await
    }

    pub async fn size(&self, endpoint: &str) -> Result<Size, Error> {
        let status: MemberStatus = self.call_member(endpoint, "Maintenance/Status", &Empty {}, TIMEOUT).await?;
        Ok(Size { allocated: status.db_size, in_use: status.db_size_in_use })
    }

    /// The member answers nothing else meanwhile.
    pub async fn defragment(&self, endpoint: &str) -> Result<(), Error> {
        self.call_member(endpoint, "Maintenance/Defragment", &Empty {}, DEFRAGMENT_TIMEOUT).await.map(|_: Empty| ())
    }

    async fn command(&self, method: &str, request: &impl Message) -> Result<(), Error> {
        self.call(method, request).await.map(|_: Empty| ())
    }

    async fn call<T: Message + Default>(&self, method: &str, request: &impl Message) -> Result<T, Error> {
        let (first, mut outcome) =
            (self.preferred.load(Ordering::Relaxed), Err(Error::Unreachable("it has no endpoints".into())));
        for index in (0..self.endpoints.len()).map(|step| (first + step) % self.endpoints.len()) {
            outcome = self.call_member(&self.endpoints[index], method, request, TIMEOUT).await;
            if !matches!(outcome, Err(Error::Unreachable(_))) {
                self.preferred.store(index, Ordering::Relaxed);
                break;
            }
        }
        outcome
    }

    async fn call_member<T: Message + Default>(
        &self,
        endpoint: &str,
        method: &str,
        request: &impl Message,
        timeout: Duration,
    ) -> Result<T, Error> {
        let message = request.encode_to_vec();
        let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let post = self
            .http
            .post(format!("https://{endpoint}/etcdserverpb.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let response = post.timeout(timeout).body(frame).send().await.map_err(Error::unreachable)?;

        let (head, body) = http::Response::from(response).into_parts();
        let body = body.collect().await.map_err(Error::unreachable)?;

        // The outcome follows the body, unless there is none.
        let header = |name: &str| body.trailers().unwrap_or(&head.headers).get(name)?.to_str().ok();
        let text = percent_encoding::percent_decode_str(header("grpc-message").unwrap_or_default())
            .decode_utf8_lossy()
            .into_owned();
        match header("grpc-status") {
            None | Some("0") => {}
            // Deadline exceeded, or unavailable: this member is cut off, and another may not be.
            Some("4" | "14") => return Err(Error::Unreachable(text)),
            Some(_) => return Err(Error::Refused(text)),
        }
        body.to_bytes()
            .get(5..)
            .and_then(|message| T::decode(message).ok())
            .ok_or_else(|| Error::Unreachable(format!("{endpoint} does not answer as etcd does")))
    }
}

/// The first key after all that begin with `prefix`, which is text and so does not end in 0xff.
fn end_of(prefix: &str) -> Vec<u8> {
    let mut end = prefix.as_bytes().to_vec();
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end
}
