//! The simulated servers' network. Their addresses are only labels: managers reach them through this HTTP proxy,
//! which resolves MAAS's names and leads to a port on loopback.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch::Sender,
    time::timeout,
};

use crate::kubernetes::ApiServer;

/// Like a TCP connection to a server that is still booting, an attempt hangs for a while before it fails.
const CONNECT_PATIENCE: Duration = Duration::from_secs(9);

pub struct Network {
    pub url: String,
    tables: Sender<Tables>,
}

#[derive(Default)]
struct Tables {
    names: HashMap<String, Vec<String>>,
    /// By `address:port`.
    listeners: HashMap<String, Weak<ApiServer>>,
}

impl Tables {
    fn addresses(&self, host: &str) -> Vec<String> {
        self.names.get(host).cloned().unwrap_or_else(|| vec![host.into()])
    }

    fn route(&self, endpoint: &str) -> Option<Arc<ApiServer>> {
        let (host, port) = endpoint.rsplit_once(':')?;
        self.addresses(host).iter().find_map(|address| self.listeners.get(&format!("{address}:{port}"))?.upgrade())
    }
}

impl Network {
    pub async fn start() -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let network = Arc::new(Self { url: format!("http://{}", listener.local_addr()?), tables: Sender::default() });
        let weak = Arc::downgrade(&network);
        tokio::spawn(async move {
            while let (Ok((client, _)), Some(network)) = (listener.accept().await, weak.upgrade()) {
                tokio::spawn(network.tunnel(client));
            }
        });
        Ok(network)
    }

    pub fn set_name(&self, name: &str, addresses: Vec<String>) {
        self.tables.send_if_modified(|tables| tables.names.insert(name.into(), addresses.clone()) != Some(addresses));
    }

    pub fn listen(&self, endpoint: &str, server: Weak<ApiServer>) {
        self.tables.send_modify(|tables| drop(tables.listeners.insert(endpoint.into(), server)));
    }

    /// Waits until `endpoint` leads to an API server.
    pub async fn reach(&self, endpoint: &str) -> Result<Arc<ApiServer>> {
        let mut found = None;
        let mut tables = self.tables.subscribe();
        tables
            .wait_for(|tables| {
                found = tables.route(endpoint);
                found.is_some()
            })
            .await?;
        found.context("no route")
    }

    async fn tunnel(self: Arc<Self>, client: TcpStream) -> Result<()> {
        let (mut client, endpoint) = accept_tunnel(client).await?;
        let Ok(port) = timeout(CONNECT_PATIENCE, async { self.reach(&endpoint).await.map(|server| server.port) }).await
        else {
            return Ok(client.write_all(b"HTTP/1.1 502 No route to host\r\n\r\n").await?);
        };
        open_tunnel(&mut client, port?).await
    }
}

/// Reads a CONNECT request, and returns where it is to.
pub async fn accept_tunnel(client: TcpStream) -> Result<(BufReader<TcpStream>, String)> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
    let endpoint = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()).context("not a CONNECT")?;
    Ok((client, endpoint.into()))
}

pub async fn open_tunnel(client: &mut BufReader<TcpStream>, port: u16) -> Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(client, &mut server).await?;
    Ok(())
}
