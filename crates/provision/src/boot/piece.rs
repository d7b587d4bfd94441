//! Bytes that stay where they are until they are asked for.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, sync::Arc};

use axum::body::Bytes;
use corten_download::Client;

#[derive(Clone)]
pub struct Piece {
    origin: Origin,
    within: Range<u64>,
}

#[derive(Clone)]
enum Origin {
    Memory(Bytes),
    File(Arc<File>),
    Remote(Arc<Remote>),
}

/// A file on a web server that sends parts.
pub struct Remote {
    pub client: Client,
    pub url: String,
    pub version: String,
}

impl From<Vec<u8>> for Piece {
    fn from(bytes: Vec<u8>) -> Self {
        Self { within: 0..bytes.len() as u64, origin: Origin::Memory(bytes.into()) }
    }
}

impl Piece {
    pub fn file(file: File) -> io::Result<Self> {
        Ok(Self { within: 0..file.metadata()?.len(), origin: Origin::File(file.into()) })
    }

    pub fn remote(remote: Remote, length: u64) -> Self {
        Self { within: 0..length, origin: Origin::Remote(remote.into()) }
    }

    pub fn length(&self) -> u64 {
        self.within.end - self.within.start
    }

    /// As much of `range` as there is.
    pub fn part(&self, range: Range<u64>) -> Self {
        let end = range.end.min(self.length());
        Self { origin: self.origin.clone(), within: self.within.start + range.start.min(end)..self.within.start + end }
    }

    /// In parts that are worth a read each.
    pub fn chunks(self) -> impl Iterator<Item = Self> {
        let size = if matches!(self.origin, Origin::Remote(_)) { 1 << 20 } else { 128 << 10 };
        (0..self.length()).step_by(size as usize).map(move |at| self.part(at..at + size))
    }

    pub fn read_blocking(&self) -> io::Result<Bytes> {
        let Range { start, end } = self.within;
        match &self.origin {
            _ if start == end => Ok(Bytes::new()),
            Origin::Memory(bytes) => Ok(bytes.slice(start as usize..end as usize)),
            Origin::File(file) => {
                let mut bytes = vec![0; self.length() as usize];
                file.read_exact_at(&mut bytes, start).map(|()| bytes.into())
            }
            Origin::Remote(remote) => match remote.client.part(&remote.url, start..end) {
                Ok(Some((bytes, version))) if version == remote.version && bytes.len() as u64 == self.length() => {
                    Ok(bytes.into())
                }
                Ok(_) => Err(io::Error::other("the image has changed on its server")),
                Err(error) => Err(io::Error::other(format!("{error:#}"))),
            },
        }
    }

    pub async fn read(self) -> io::Result<Bytes> {
        tokio::task::spawn_blocking(move || self.read_blocking()).await?
    }
}
