//! Hands out iPXE, and nothing else. Every packet leaves from the one port, so it works behind a Service.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::{
    net::UdpSocket,
    sync::mpsc::{Receiver, Sender, channel},
    time::timeout,
};

use super::{BootServer, piece::Piece};

pub const FOR_UEFI: &str = "ipxe.efi";
pub const FOR_BIOS: &str = "undionly.kpxe";

const READ: u8 = 1;
const DATA: u8 = 3;
const ACKNOWLEDGEMENT: u8 = 4;
const ERROR: u8 = 5;
const OPTIONS: u8 = 6;
/// Fits an Ethernet frame, also in a tunnel.
const LARGEST_BLOCK: u64 = 1400;
const MOST_TRANSFERS: usize = 1024;
const TRIES: u32 = 5;

pub async fn serve(server: Arc<BootServer>, port: u16) -> Result<impl Future<Output = ()>> {
    // Answers must come from the address that was asked, if that is one of this machine's. PXE is for IPv4.
    let asked = server.settings.boot_address.as_ref().and_then(|host| host.to_string().parse::<IpAddr>().ok());
    let is_own = |ip: &IpAddr| std::net::UdpSocket::bind((*ip, 0)).is_ok();
    let ip = Some(server.settings.boot_listen)
        .filter(|ip| !ip.is_unspecified())
        .or(asked.filter(is_own))
        .unwrap_or([0; 4].into());
    let socket =
        UdpSocket::bind((ip, port)).await.with_context(|| format!("cannot listen on {ip}:{port} for --tftp-port"))?;
    let (socket, mut transfers) = (Arc::new(socket), HashMap::<SocketAddr, Sender<u16>>::new());
    Ok(async move {
        let mut packet = [0; 512];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            match &packet[..length] {
                [0, ACKNOWLEDGEMENT, high, low] => {
                    transfers
                        .get(&client)
                        .into_iter()
                        .for_each(|it| _ = it.try_send(u16::from_be_bytes([*high, *low])));
                }
                [0, READ, request @ ..] => {
                    transfers.retain(|_, transfer| !transfer.is_closed());
                    if transfers.len() < MOST_TRANSFERS {
                        let (sender, acknowledged) = channel(4);
                        transfers.insert(client, sender);
                        let words =
                            String::from_utf8_lossy(request).to_lowercase().split('\0').map(Into::into).collect();
                        tokio::spawn(
                            Transfer { socket: socket.clone(), client, acknowledged }.run(server.clone(), words),
                        );
                    }
                }
                _ => drop(transfers.remove(&client)),
            }
        }
    })
}

struct Transfer {
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    acknowledged: Receiver<u16>,
}

impl Transfer {
    /// `words` are the file, the mode, and then options with their values.
    async fn run(mut self, server: Arc<BootServer>, words: Vec<String>) -> Option<()> {
        // Some firmware leaves a stray byte after the name.
        let name = words.first()?.trim_matches(['/', char::REPLACEMENT_CHARACTER]);
        let file: Option<Piece> =
            server.image.as_ref().ok()?.file(name).filter(|_| [FOR_UEFI, FOR_BIOS].contains(&name));
        let Some(file) = file else {
            let refusal = [&[0, ERROR, 0, 1], &b"no such file\0"[..]].concat();
            return self.socket.send_to(&refusal, self.client).await.ok().map(drop);
        };
        let (mut block, mut agreed) = (512, String::new());
        for [option, value] in words.get(2..)?.as_chunks().0 {
            match (option.as_str(), value.parse::<u64>()) {
                ("tsize", _) => agreed += &format!("tsize\0{}\0", file.length()),
                ("blksize", Ok(asked @ 512..)) => {
                    block = asked.min(LARGEST_BLOCK);
                    agreed += &format!("blksize\0{block}\0");
                }
                _ => {}
            }
        }
        if !agreed.is_empty() {
            self.send(&[&[0, OPTIONS], agreed.as_bytes()].concat(), 0).await?;
        }
        // The last block is a short one, if need be an empty one.
        for (at, number) in (0..=file.length()).step_by(block as usize).zip(1u16..) {
            let bytes = file.part(at..at + block).read().await.ok()?;
            self.send(&[&[0, DATA], &number.to_be_bytes(), &bytes[..]].concat(), number).await?;
        }
        Some(())
    }

    async fn send(&mut self, packet: &[u8], number: u16) -> Option<()> {
        for _ in 0..TRIES {
            self.socket.send_to(packet, self.client).await.ok()?;
            let answered = async {
                while self.acknowledged.recv().await? != number {}
                Some(())
            };
            if let Ok(answered) = timeout(Duration::from_secs(1), answered).await {
                return answered;
            }
        }
        None
    }
}
