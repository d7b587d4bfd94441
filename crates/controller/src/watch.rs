//! Lists a kind, then follows its changes, for as long as it is polled.
//!
//! Objects are handed on as raw JSON, so one that cannot be read never stops the rest.

use std::{pin::pin, time::Duration};

use corten_api::{Key, Kind};
use futures::{AsyncBufReadExt, AsyncReadExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Error, Kube,
    client::{JSON, collection_path, escape},
};

/// Bookmarks come every minute, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(90);
const LONGEST_EVENT: u64 = 8 << 20;
const PAGE: usize = 250;
const WATCH_SECONDS: u64 = 290;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Which objects of a kind to follow. Empty fields select everything.
#[derive(Clone, Default)]
pub struct Selection {
    pub namespace: String,
    pub labels: String,
    pub fields: String,
}

impl Selection {
    pub fn named(key: &Key) -> Self {
        Self { namespace: key.namespace().into(), fields: format!("metadata.name={}", key.name()), ..Self::default() }
    }

    pub(crate) fn path(&self, kind: Kind) -> String {
        let Self { namespace, labels, fields } = self;
        format!(
            "{}?labelSelector={}&fieldSelector={}",
            collection_path(kind, namespace),
            escape(labels),
            escape(fields)
        )
    }
}

pub enum Event<'a> {
    ListStarted,
    /// The version that answers, which can change when a CRD is upgraded.
    Serving(Kind),
    Put(&'a RawValue),
    Deleted(&'a RawValue),
    /// Everything that exists at this revision has been put since `ListStarted`.
    ListEnded(u64),
    Failed(&'a Error),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Objects,
    /// Only the metadata of what changes from now on.
    Changes,
}

impl Detail {
    fn accept(self, suffix: &str) -> String {
        match self {
            Self::Objects => JSON.into(),
            Self::Changes => format!("{JSON};as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1"),
        }
    }
}

pub struct Watch<'a> {
    pub kube: &'a Kube,
    pub kind: Kind,
    pub selection: &'a Selection,
    pub detail: Detail,
}

#[derive(Deserialize)]
struct Position {
    metadata: PositionMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PositionMeta {
    resource_version: String,
    r#continue: String,
}

impl Watch<'_> {
    pub async fn follow(&self, mut sink: impl FnMut(Event) + Send) -> ! {
        let (mut position, mut pause) = (None, SHORTEST_PAUSE);
        loop {
            let started = Instant::now();
            let mut outcome = self.session(self.kind, &mut position, &mut sink).await;
            if let Some(older) = self.kind.older_version.filter(|_| outcome.as_ref().is_err_and(Error::is_not_found)) {
                outcome = self.session(self.kind.at(older), &mut position, &mut sink).await;
            }
            if started.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            if let Err(error) = outcome {
                if matches!(error, Error::Refused { code: 404 | 410 | 504, .. }) {
                    position = None;
                }
                sink(Event::Failed(&error));
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn session(
        &self,
        kind: Kind,
        position: &mut Option<String>,
        sink: &mut impl FnMut(Event),
    ) -> Result<(), Error> {
        if let Some(revision) = position.as_ref().and_then(|it| it.parse().ok())
            && self.is_rewound(kind, revision).await?
        {
            *position = None;
        }
        let position = match position {
            Some(position) => position,
            None => position.insert(self.list(kind, sink).await?),
        };
        // Only a watch that was cut short can have missed a restart.
        while self.watch(kind, position, sink).await? {}
        Ok(())
    }

    /// After its storage is restored, an API server accepts a watch from the future, and drops every event before it.
    async fn is_rewound(&self, kind: Kind, revision: u64) -> Result<bool, Error> {
        let path = format!("{}&limit=1", self.selection.path(kind));
        let text = self.kube.read(&path, &Detail::Changes.accept("List")).await?;
        let now = serde_json::from_str::<Position>(&text)?.metadata.resource_version;
        Ok(now.parse().is_ok_and(|now: u64| now < revision))
    }

    async fn list(&self, kind: Kind, sink: &mut impl FnMut(Event)) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: PositionMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let limit = if self.detail == Detail::Objects { PAGE } else { 1 };
        let mut next = String::new();
        sink(Event::ListStarted);
        loop {
            let path = format!("{}&limit={limit}&continue={}", self.selection.path(kind), escape(&next));
            let text = self.kube.read(&path, &self.detail.accept("List")).await?;
            let page: Page = serde_json::from_str(&text)?;
            sink(Event::Serving(kind));
            page.items.into_iter().flatten().for_each(|item| sink(Event::Put(item)));
            next = page.metadata.r#continue;
            if next.is_empty() || self.detail == Detail::Changes {
                sink(Event::ListEnded(page.metadata.resource_version.parse().unwrap_or(0)));
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Returns whether it ran for its whole time.
    async fn watch(&self, kind: Kind, position: &mut String, sink: &mut impl FnMut(Event)) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            object: &'a RawValue,
        }
        let options = format!("watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
        let path = format!("{}&{options}&resourceVersion={position}", self.selection.path(kind));
        let started = Instant::now();
        let mut stream = pin!(self.kube.stream(&path, &self.detail.accept("")).await?);
        sink(Event::Serving(kind));
        loop {
            let (mut text, mut limited) = (String::new(), (&mut stream).take(LONGEST_EVENT));
            let Ok(read) = timeout(SILENCE, limited.read_line(&mut text)).await else { return Ok(false) };
            if read.map_err(|error| Error::Unreachable(error.to_string()))? == 0 {
                return Ok(started.elapsed().as_secs() >= WATCH_SECONDS);
            }
            let line: Line = serde_json::from_str(&text)?;
            match line.r#type {
                "ADDED" | "MODIFIED" => sink(Event::Put(line.object)),
                "DELETED" => sink(Event::Deleted(line.object)),
                "ERROR" => return Err(kube::Error::Api(serde_json::from_str(line.object.get())?).into()),
                _ => {}
            }
            *position = serde_json::from_str::<Position>(line.object.get())?.metadata.resource_version;
        }
    }
}

/// The metadata of an object of any kind.
pub fn metadata(object: &RawValue) -> Option<corten_api::Meta> {
    #[derive(Deserialize)]
    struct Any {
        metadata: corten_api::Meta,
    }
    serde_json::from_str::<Any>(object.get()).ok().map(|any| any.metadata)
}
