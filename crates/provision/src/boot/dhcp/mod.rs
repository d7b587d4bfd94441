//! ProxyDHCP: says where to boot from, and leaves addresses to the site's own server. It answers only a NIC whose boot
//! we have started, so every other machine on the network boots as it would without us.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, bail};
use dhcproto::{
    Decodable, Encodable,
    v4::{Architecture, DhcpOption, Message, MessageType, Opcode, OptionCode},
};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::{BootServer, tftp};
use crate::Method;

const SERVER_PORT: u16 = 67;
const CLIENT_PORT: u16 = 68;
/// Where a client asks again, once it has an address.
const PROXY_PORT: u16 = 4011;
/// BOOTP's. Strict relays drop anything shorter.
const SMALLEST_PACKET: usize = 300;
/// PXE's option to take the file as it is named, with no menu.
const NO_DISCOVERY: [u8; 4] = [6, 1, 8, 255];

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
        let Ok(request) = Message::from_bytes(&packet[..length]) else { continue };
        let Some(mut answer) = answer(&server, &request, port, own).await.and_then(|it| it.to_vec().ok()) else {
            continue;
        };
        answer.resize(answer.len().max(SMALLEST_PACKET), 0);
        let to = match (port, request.giaddr()) {
            (PROXY_PORT, _) => from,
            (_, Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::BROADCAST, CLIENT_PORT).into(),
            (_, relay) => (relay, SERVER_PORT).into(),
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

async fn answer(server: &BootServer, request: &Message, port: u16, own: Ipv4Addr) -> Option<Message> {
    let options = request.opts();
    let sort = match (options.msg_type()?, port) {
        (MessageType::Discover, SERVER_PORT) => MessageType::Offer,
        (MessageType::Request, PROXY_PORT) => MessageType::Ack,
        _ => return None,
    };
    let DhcpOption::ClassIdentifier(class) = options.get(OptionCode::ClassIdentifier)? else { return None };
    let mac = (request.hlen() == 6).then(|| request.chaddr())?;
    let booting =
        server.find_by_mac(&mac.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")).await?;
    let is_ipxe =
        matches!(options.get(OptionCode::UserClass), Some(DhcpOption::UserClass(user)) if user.ends_with(b"iPXE"));
    let is_bios = matches!(
        options.get(OptionCode::ClientSystemArchitecture),
        None | Some(DhcpOption::ClientSystemArchitecture(Architecture::X86_Bios))
    );
    let (own_class, file) = match booting.method {
        Method::UefiHttp => ("HTTPClient", server.medium_url(&booting.key()).await),
        _ if is_ipxe => ("PXEClient", format!("{}/ipxe", server.plain_url())),
        _ => ("PXEClient", if is_bios { tftp::FOR_BIOS } else { tftp::FOR_UEFI }.into()),
    };
    class.starts_with(own_class.as_bytes()).then_some(())?;

    let mut answer =
        Message::new_with_id(request.xid(), request.ciaddr(), Ipv4Addr::UNSPECIFIED, own, request.giaddr(), mac);
    answer.set_opcode(Opcode::BootReply).set_flags(request.flags()).set_fname_str(&file);
    let options = answer.opts_mut();
    options.insert(DhcpOption::MessageType(sort));
    options.insert(DhcpOption::ServerIdentifier(own));
    options.insert(DhcpOption::ClassIdentifier(own_class.into()));
    // UEFI's client takes that option for a menu, and asks again on the proxy's port without it.
    if is_bios || is_ipxe {
        options.insert(DhcpOption::VendorExtensions(NO_DISCOVERY.into()));
    }
    if let Some(id) = request.opts().get(OptionCode::ClientMachineIdentifier) {
        options.insert(id.clone());
    }
    Some(answer)
}
