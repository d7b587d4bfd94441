//! Serves HTTP/1.1, with or without TLS, within limits. Every listener of the manager's goes through here.

use std::{
    convert::Infallible,
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, response::IntoResponse};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

/// One more is closed at once.
const MOST_CONNECTIONS: usize = 1024;
/// For the TLS handshake and the first request's head.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Between requests, and for an answer that is not being read. It outlasts the API server's own 90 s.
const IDLE: Duration = Duration::from_secs(120);
/// For a request's body to arrive, and its answer to start.
const REQUEST: Duration = Duration::from_secs(90);
const LONGEST_HEAD: usize = 32 << 10;

pub async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // "Every address" on a host with no IPv6.
        Err(error) if address.ip().is_unspecified() && error.kind() != ErrorKind::AddrInUse => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    listener.with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

pub(crate) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        match (listener.accept().await, places.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(place)) => {
                let connection = attend(stream, tls.clone(), router.clone());
                tokio::spawn(async move { (connection.await, place) });
            }
            (Ok(_), Err(_)) => {}
            // Such as a lack of file descriptors.
            (Err(_), _) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn attend(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) {
    let _ = (stream.set_nodelay(true), socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(IDLE)));
    let asked = Notify::new();
    let talk = async {
        match tls {
            Some(tls) => Box::pin(async { converse(tls.accept(stream).await.ok()?, router, &asked).await }).await,
            None => converse(stream, router, &asked).await,
        }
    };
    tokio::select! {
        _ = talk => {}
        Err(_) = timeout(FIRST_REQUEST, asked.notified()) => {}
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, asked: &Notify) -> Option<()> {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        asked.notify_one();
        let answer = timeout(REQUEST, router.call(request));
        async { answer.await.unwrap_or_else(|_| Ok::<_, Infallible>(StatusCode::REQUEST_TIMEOUT.into_response())) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(LONGEST_HEAD);
    http.serve_connection(TokioIo::new(stream), service).await.ok()
}
