//! Checks an image's digest as it arrives.

use std::io;

use anyhow::{Result, anyhow};
use aws_lc_rs::digest::{Context, SHA256, SHA512};
use corten_agent_protocol::{Algorithm, Checksum, Digest, Image, shown};
use corten_download::{Chunks, Client};
use md5::Digest as _;

use crate::progress::Progress;

const LONGEST_LIST: u64 = 1 << 20;

fn expected(image: &Image, client: &Client) -> Result<Option<Digest>> {
    let (url, algorithm) = match &image.checksum {
        None => return Ok(None),
        Some(Checksum::Given(digest)) => return Ok(Some(digest.clone())),
        Some(Checksum::Listed(url, algorithm)) => (url, *algorithm),
    };
    let (list, path) = (client.document(url, LONGEST_LIST)?, shown(&image.url));
    let file = percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    Digest::listed(&String::from_utf8_lossy(&list), &file, algorithm)
        .map(Some)
        .map_err(|why| anyhow!("{} {why}", shown(url)))
}

enum Hasher {
    Md5(md5::Md5),
    Sha(Box<Context>),
}

/// The image's bytes. They end with an error if the digest is wrong.
pub fn download(image: &Image, client: &Client, progress: &Progress) -> Result<Chunks> {
    let expected = expected(image, client)?;
    let (download, name, progress) = (client.open(&image.url)?, shown(&image.url), progress.clone());
    progress.begin(format!("writing {name}"), download.length);
    let mut hasher = expected.as_ref().map(|digest| match digest.algorithm {
        Algorithm::Md5 => Hasher::Md5(md5::Md5::new()),
        Algorithm::Sha256 => Hasher::Sha(Context::new(&SHA256).into()),
        Algorithm::Sha512 => Hasher::Sha(Context::new(&SHA512).into()),
    });
    Ok(download.bytes.inspected(move |chunk| {
        progress.add(chunk.len() as u64);
        match &mut hasher {
            Some(Hasher::Md5(hasher)) => hasher.update(chunk),
            Some(Hasher::Sha(hasher)) => hasher.update(chunk),
            None => {}
        }
        let found = hasher.take_if(|_| chunk.is_empty()).map(|hasher| match hasher {
            Hasher::Md5(hasher) => hex::encode(hasher.finalize()),
            Hasher::Sha(hasher) => hex::encode(hasher.finish()),
        });
        match (found, &expected) {
            (Some(found), Some(Digest { algorithm, hex })) if found != *hex => {
                Err(io::Error::other(format!("the {} of {name} is {found}, not {hex}", algorithm.name())))
            }
            _ => Ok(()),
        }
    }))
}
