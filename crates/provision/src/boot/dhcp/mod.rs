//! ProxyDHCP: says where to boot from, and leaves addresses to the site's own server. It answers only a NIC whose boot
//! we have started, so every other machine on the network boots as it would without us.

mod packet;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use packet::{Request, Sort};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::{BootServer, tftp};
use crate::Method;

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
/// Where a client asks again, once it has an address.
const PROXY_PORT: u16 = 4011;

pub async fn serve(server: Arc<BootServer>) -> Result<impl Future> {
    let Some(url::Host::Ipv4(own)) = server.settings.boot_address else {
        bail!("--proxy-dhcp needs an IPv4 address as --boot-address");
    };
    let listen = async |port| {
        let socket = bind(Ipv4Addr::UNSPECIFIED, port)
            .and_then(UdpSocket::from_std)
            .with_context(|| format!("cannot listen on UDP port {port} for --proxy-dhcp"))?;
        anyhow::Ok(answer_on(socket, port, own, server.clone()))
    };
    Ok(futures::future::join(listen(SERVER_PORT).await?, listen(PROXY_PORT).await?))
}

async fn answer_on(socket: UdpSocket, port: u16, own: Ipv4Addr, server: Arc<BootServer>) {
    let mut packet = [0; 1500];
    loop {
        let Ok((length, from)) = socket.recv_from(&mut packet).await else { continue };
        let Some(request) = Request::read(&packet[..length]) else { continue };
        let Some(answer) = answer(&server, &request, port, own).await else { continue };
        let to = match (port, request.relay()) {
            (PROXY_PORT, _) => from,
            (_, None) => (Ipv4Addr::BROADCAST, CLIENT_PORT).into(),
            (_, Some(relay)) => (relay, SERVER_PORT).into(),
        };
        // From our own address, which a client checks, and which picks the NIC that a broadcast leaves by.
        let sent = match bind(own, port) {
            Ok(socket) => socket.send_to(&answer, to),
            Err(_) => socket.send_to(&answer, to).await,
        };
        if let Err(error) = sent {
            tracing::warn!("cannot answer a network boot: {error}");
        }
    }
}

fn bind(address: Ipv4Addr, port: u16) -> io::Result<std::net::UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
    socket.set_broadcast(true)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((address, port)).into())?;
    Ok(socket.into())
}

async fn answer(server: &BootServer, request: &Request<'_>, port: u16, own: Ipv4Addr) -> Option<Vec<u8>> {
    let (asked, sort) = if port == SERVER_PORT { (Sort::Discover, Sort::Offer) } else { (Sort::Request, Sort::Ack) };
    request.is(asked).then_some(())?;
    let booting = server.find_by_mac(&request.mac()).await?;
    let (class, file) = match booting.method {
        Method::UefiHttp => ("HTTPClient", server.medium_url(&booting.key()).await),
        _ if request.is_ipxe() => ("PXEClient", format!("{}/ipxe", server.plain_url())),
        _ => ("PXEClient", if request.is_bios() { tftp::FOR_BIOS } else { tftp::FOR_UEFI }.into()),
    };
    request.answer(sort, own, class, &file)
}
