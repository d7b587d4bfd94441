//! Fetching an image while checking its digest. Each stage has a thread, and only a few chunks lie between them.

use std::{
    io::{self, BufRead, Read},
    sync::{
        Arc,
        mpsc::{Receiver, sync_channel},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest::{SHA256, SHA512};
use corten_agent_protocol::{Algorithm, Checksum, Digest, Image, Route, shown};
use md5::Digest as _;
use ureq::{
    Agent, Body, Proxy,
    http::Uri,
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
};

use crate::progress::Progress;

const CHUNK: usize = 256 << 10;
const CHUNKS_UNDER_WAY: usize = 8;
const LONGEST_LIST: u64 = 1 << 20;
/// Longer than the manager holds a report.
const SILENCE: Duration = Duration::from_secs(60);

pub fn certificates(pem: &str) -> Result<Vec<Certificate<'static>>> {
    let items: Vec<_> = parse_pem(pem.as_bytes()).collect::<Result<_, _>>()?;
    Ok(items.into_iter().filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None }).collect())
}

pub fn client(roots: Vec<Certificate<'static>>, proxy: Option<Proxy>) -> Agent {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(RootCerts::Specific(roots.into()));
    let config = Agent::config_builder().tls_config(tls.build()).proxy(proxy).http_status_as_error(false);
    let config =
        config.timeout_connect(Some(SILENCE / 4)).timeout_per_read(Some(SILENCE)).timeout_per_write(Some(SILENCE));
    config.input_buffer_size(CHUNK).build().into()
}

fn get(url: &str, route: &Route) -> Result<Body> {
    let fetch = || {
        let mut roots = certificates(&route.authorities)?;
        roots.extend(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root)));
        let response =
            client(roots, proxy(route)?).get(url.replace(' ', "%20")).call().map_err(|error| match error {
                ureq::Error::BadUri(_) => anyhow!("that is not a valid URL"),
                error if error.to_string().contains("UnknownIssuer") => {
                    anyhow!("its certificate is not from a trusted CA; give the manager that CA with --image-ca")
                }
                error => error.into(),
            })?;
        ensure!(response.status() == 200, "the server answered {}", response.status());
        Ok(response.into_body())
    };
    fetch().with_context(|| format!("cannot fetch {}", shown(url)))
}

fn proxy(route: &Route) -> Result<Option<Proxy>> {
    let Some(url) = &route.proxy else { return Ok(None) };
    let given = Proxy::new(url)?;
    let mut builder = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    builder = given.username().into_iter().fold(builder, |builder, name| builder.username(name));
    builder = given.password().into_iter().fold(builder, |builder, password| builder.password(password));
    Ok(Some(route.no_proxy.iter().fold(builder, |builder, host| builder.no_proxy(host)).build()?))
}

fn expected(image: &Image, route: &Route) -> Result<Digest> {
    let (url, algorithm) = match &image.checksum {
        Checksum::Given(digest) => return Ok(digest.clone()),
        Checksum::Listed(url, algorithm) => (url, *algorithm),
    };
    let list = get(url, route)?.into_with_config().limit(LONGEST_LIST).read_to_vec();
    let list = list.with_context(|| format!("cannot read {}, which must be under 1 MiB", shown(url)))?;
    let path = image.url.replace(' ', "%20").parse::<Uri>().map(|uri| uri.path().to_owned()).unwrap_or_default();
    let file = percent_encoding::percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy();
    Digest::listed(&String::from_utf8_lossy(&list), &file, algorithm).map_err(|why| anyhow!("{} {why}", shown(url)))
}

enum Hasher {
    Md5(md5::Md5),
    Sha(Box<aws_lc_rs::digest::Context>),
}

/// The image's bytes. They end with an error unless the digest is right.
pub fn open(image: &Image, route: &Route, progress: &Progress) -> Result<Chunks> {
    let expected = expected(image, route)?;
    let (body, name, progress) = (get(&image.url, route)?, shown(&image.url), progress.clone());
    progress.begin(format!("writing {name}"), body.content_length());
    let mut received = Chunks::of(body.into_reader());
    let mut hasher = match expected.algorithm {
        Algorithm::Md5 => Hasher::Md5(md5::Md5::new()),
        Algorithm::Sha256 => Hasher::Sha(aws_lc_rs::digest::Context::new(&SHA256).into()),
        Algorithm::Sha512 => Hasher::Sha(aws_lc_rs::digest::Context::new(&SHA512).into()),
    };
    Ok(Chunks::made_by(move || {
        let chunk =
            received.next().map_err(|error| io::Error::other(format!("the download of {name} broke off: {error}")))?;
        progress.add(chunk.len() as u64);
        let found = match (&mut hasher, chunk.is_empty()) {
            (Hasher::Md5(hasher), true) => hex::encode(hasher.clone().finalize()),
            (Hasher::Sha(hasher), true) => hex::encode(hasher.clone().finish()),
            (hasher, false) => {
                match hasher {
                    Hasher::Md5(hasher) => hasher.update(&chunk),
                    Hasher::Sha(hasher) => hasher.update(&chunk),
                }
                return Ok(chunk);
            }
        };
        let Digest { algorithm, hex } = &expected;
        let mismatch = || io::Error::other(format!("the {} of {name} is {found}, not {hex}", algorithm.name()));
        (found == *hex).then_some(chunk).ok_or_else(mismatch)
    }))
}

/// A stream that another thread produces. Every chunk but the last is full.
pub struct Chunks {
    from: Receiver<io::Result<Vec<u8>>>,
    current: io::Cursor<Vec<u8>>,
    ended: bool,
}

impl Chunks {
    pub fn of(mut reader: impl Read + Send + 'static) -> Self {
        Self::made_by(move || {
            let mut chunk = Vec::with_capacity(CHUNK);
            reader.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map(|_| chunk)
        })
    }

    /// An empty chunk is the end.
    fn made_by(mut make: impl FnMut() -> io::Result<Vec<u8>> + Send + 'static) -> Self {
        let (sender, from) = sync_channel(CHUNKS_UNDER_WAY);
        thread::spawn(move || {
            loop {
                let chunk = make();
                let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
                if sender.send(chunk).is_err() || is_last {
                    return;
                }
            }
        });
        Self { from, current: io::Cursor::default(), ended: false }
    }

    fn next(&mut self) -> io::Result<Vec<u8>> {
        self.from.recv().map_err(|_| io::Error::other("the stream has already failed"))?
    }
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty() && !self.ended {
            self.current = io::Cursor::new(self.next()?);
            self.ended = self.current.get_ref().is_empty();
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.current.consume(amount);
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
