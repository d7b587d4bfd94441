//! Requests. Errors name a URL without its credentials.

use std::{
    io::{self, Read},
    net::{IpAddr, SocketAddr, TcpStream},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use corten_agent_protocol::{Route, shown};
use percent_encoding::percent_decode_str;
use suppaftp::{FtpError, FtpStream, types::FileType};
use ureq::{
    Agent, Body, Proxy,
    config::Config,
    http::{Response, Uri, header},
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
    unversioned::{
        resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};
use url::{Host, Url};

use crate::{Chunks, chunks::CHUNK};

/// Longer than the manager holds an agent's report.
const SILENCE: Duration = Duration::from_secs(60);
const FOR_A_DOCUMENT: Duration = Duration::from_secs(30);
const LINK_LOCAL: &str = "it leads to a link-local address, where a cloud keeps its credentials";

pub fn certificates(pem: &str) -> Result<Vec<Certificate<'static>>> {
    let items: Vec<_> = parse_pem(pem.as_bytes()).collect::<Result<_, _>>()?;
    Ok(items.into_iter().filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None }).collect())
}

/// Trusts only these roots.
pub fn http_client(roots: Vec<Certificate<'static>>, proxy: Option<Proxy>) -> Agent {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(RootCerts::Specific(roots.into()));
    let config = Agent::config_builder().tls_config(tls.build()).proxy(proxy).http_status_as_error(false);
    let config =
        config.timeout_connect(Some(SILENCE / 4)).timeout_per_read(Some(SILENCE)).timeout_per_write(Some(SILENCE));
    Agent::with_parts(config.input_buffer_size(CHUNK).build(), DefaultConnector::default(), Guarded)
}

fn is_link_local(ip: IpAddr) -> bool {
    match ip.to_canonical() {
        IpAddr::V4(ip) => ip.is_link_local(),
        // Amazon's has an address of another sort.
        IpAddr::V6(ip) => ip.is_unicast_link_local() || ip.segments()[..2] == [0xfd00, 0xec2],
    }
}

/// As far as can be told without resolving it.
fn checked(url: &str) -> Result<Url> {
    let url = Url::parse(url.trim()).ok().context("that is not a valid URL")?;
    match url.host() {
        Some(Host::Ipv4(ip)) if is_link_local(ip.into()) => bail!(LINK_LOCAL),
        Some(Host::Ipv6(ip)) if is_link_local(ip.into()) => bail!(LINK_LOCAL),
        _ => Ok(url),
    }
}

/// Sees every address that is dialled, also after a redirect.
#[derive(Debug)]
struct Guarded;

impl Resolver for Guarded {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let found = DefaultResolver::default().resolve(uri, config, timeout)?;
        if found.iter().any(|address| is_link_local(address.ip())) {
            Err(io::Error::other(LINK_LOCAL).into())
        } else {
            Ok(found)
        }
    }
}

pub struct Download {
    pub length: Option<u64>,
    pub bytes: Chunks,
}

#[derive(Clone)]
pub struct Client(Agent);

impl Client {
    pub fn new(route: &Route) -> Result<Self> {
        let mut roots = certificates(&route.authorities)?;
        roots.extend(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root)));
        Ok(Self(http_client(roots, proxy(route)?)))
    }

    pub fn open(&self, url: &str) -> Result<Download> {
        let (length, reader) = self.start(url, None).with_context(|| format!("cannot fetch {}", shown(url)))?;
        let name = shown(url);
        let broke_off = move |why| io::Error::other(format!("the download of {name} broke off: {why}"));
        Ok(Download { length, bytes: Chunks::produced(move |outlet| outlet.send_all(reader).map_err(broke_off)) })
    }

    /// All of a small file.
    pub fn document(&self, url: &str, longest: u64) -> Result<Vec<u8>> {
        let read = || {
            let mut bytes = Vec::new();
            self.start(url, Some(FOR_A_DOCUMENT))?.1.take(longest + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= longest, "it is over {} KiB", longest >> 10);
            Ok(bytes)
        };
        read().with_context(|| format!("cannot fetch {}", shown(url)))
    }

    /// A part of a file, and a word that differs for another version of it, which starts with its length. `None` if the
    /// server cannot send parts.
    pub fn part(&self, url: &str, range: Range<u64>) -> Result<Option<(Vec<u8>, String)>> {
        let read = || {
            let url = checked(url)?;
            if url.scheme() == "ftp" {
                return Ok(None);
            }
            let request =
                self.0.get(url.as_str()).header(header::RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            let response = answered(request.config().timeout_global(Some(SILENCE)).build().call())?;
            let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
            let sent = header(header::CONTENT_RANGE)
                .strip_prefix(&format!("bytes {}-", range.start))
                .and_then(|it| it.split_once('/'));
            let Some((_, length)) = sent.filter(|_| response.status() == 206) else { return Ok(None) };
            let (version, mut bytes) = (format!("{length} {}", header(header::LAST_MODIFIED)), Vec::new());
            response.into_body().into_reader().take(range.end - range.start).read_to_end(&mut bytes)?;
            anyhow::Ok(Some((bytes, version)))
        };
        read().with_context(|| format!("cannot fetch {}", shown(url)))
    }

    fn start(&self, url: &str, within: Option<Duration>) -> Result<(Option<u64>, Box<dyn Read + Send>)> {
        let url = checked(url)?;
        if url.scheme() == "ftp" {
            return ftp(&url);
        }
        let body = answered(self.0.get(url.as_str()).config().timeout_global(within).build().call())?.into_body();
        Ok((body.content_length(), Box::new(body.into_reader())))
    }
}

fn answered(outcome: Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
    let response = outcome.map_err(|error| match error {
        // It would quote the URL.
        ureq::Error::BadUri(_) => anyhow!("that is not an http, https or ftp URL"),
        error if error.to_string().contains("UnknownIssuer") => {
            anyhow!("its certificate is not from a trusted CA; give the manager that CA with --image-ca")
        }
        error => error.into(),
    })?;
    ensure!([200, 206].contains(&response.status().as_u16()), "the server answered {}", response.status());
    Ok(response)
}

fn proxy(route: &Route) -> Result<Option<Proxy>> {
    let Some(url) = &route.proxy else { return Ok(None) };
    let given = Proxy::new(url)?;
    let mut builder = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    builder = given.username().into_iter().fold(builder, |builder, name| builder.username(name));
    builder = given.password().into_iter().fold(builder, |builder, password| builder.password(password));
    Ok(Some(route.no_proxy.iter().fold(builder, |builder, host| builder.no_proxy(host)).build()?))
}

fn ftp(url: &Url) -> Result<(Option<u64>, Box<dyn Read + Send>)> {
    let address = *url.socket_addrs(|| None)?.first().context("its host has no address")?;
    ensure!(!is_link_local(address.ip()), LINK_LOCAL);
    let dial = |address| {
        let stream = TcpStream::connect_timeout(&address, SILENCE / 4)?;
        stream.set_read_timeout(Some(SILENCE)).map(|()| stream)
    };
    // The data comes from the same host, whichever the server names.
    let data = move |named: SocketAddr| dial(SocketAddr::new(address.ip(), named.port())).map_err(FtpError::Io);
    let mut control = FtpStream::connect_with_stream(dial(address)?)?.passive_stream_builder(data);
    let [user, password, path] =
        [url.username(), url.password().unwrap_or("anonymous"), url.path().trim_start_matches('/')]
            .map(|part| percent_decode_str(part).decode_utf8_lossy().replace(['\r', '\n'], ""));
    control.login(if user.is_empty() { "anonymous" } else { &user }, &password)?;
    control.transfer_type(FileType::Binary)?;
    // Only the length shows whether a transfer was cut short.
    let length = control.size(&path)? as u64;
    let data = control.retr_as_stream(&path)?.take(length);
    Ok((Some(length), Box::new(Transfer { data, _control: control })))
}

struct Transfer<R> {
    data: io::Take<R>,
    _control: FtpStream,
}

impl<R: Read> Read for Transfer<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.data.read(buffer)? {
            0 if self.data.limit() > 0 && !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            read => Ok(read),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_refused_however_they_are_spelt() {
        let hosts = [
            "169.254.0.1",
            "0xa9fe0001",
            "2851995649",
            "0251.0376.0.1",
            "[fe80::1]",
            "[::ffff:169.254.0.1]",
            "[fd00:ec2::1]",
        ];
        for host in hosts {
            assert_eq!(
                checked(&format!("http://user@{host}:80/a.yaml")).unwrap_err().to_string(),
                LINK_LOCAL,
                "{host}"
            );
        }
        for host in ["169.255.0.1", "10.0.0.1", "[fd00::1]", "images.example"] {
            assert!(checked(&format!("ftp://{host}/a b.iso")).is_ok(), "{host}");
        }
    }
}
