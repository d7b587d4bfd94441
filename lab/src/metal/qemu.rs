//! A server that really boots: QEMU with UEFI or BIOS firmware, cabled to the site's bridge.

use std::{
    fs::{self, File},
    net::UdpSocket,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch::Sender;

use super::{ADDRESS, output};
use crate::{
    process::{Process, free_port, poll, scratch},
    rack::{Booted, Machine, Running, Source, random_identity, random_mac, read_medium},
};

const FIRMWARE: &str = "/usr/share/OVMF";

#[derive(Clone, Default)]
pub struct Build {
    pub mebibytes: u32,
    pub has_two_cores: bool,
    pub has_secure_boot: bool,
    /// QEMU's device for each disk.
    pub controller: &'static str,
    /// Its first NIC has iPXE in its ROM.
    pub has_ipxe: bool,
    /// Its first NIC's switch port takes only this VLAN, tagged.
    pub vlan: Option<u16>,
}

pub struct Qemu {
    pub build: Build,
    /// The disks are found in the other order.
    pub is_swapped: AtomicBool,
    /// While true, the BMC gets no further than the start of a medium.
    pub medium_is_held: Sender<bool>,
    pub is_reading: Sender<bool>,
    pub started: Mutex<Instant>,
    pub macs: [String; 2],
    identity: (String, String),
    taps: [String; 2],
    folder: PathBuf,
}

impl Qemu {
    pub fn new(build: Build) -> Result<Arc<Self>> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let (folder, taps) = (scratch("qemu")?, [(); 2].map(|()| format!("port{}", NEXT.fetch_add(1, Relaxed))));
        for tap in &taps {
            output(
                Command::new("sh")
                    .args(["-ec", &format!("ip tuntap add {tap} mode tap; ip link set {tap} master rack up")]),
            )?;
        }
        let variables = if build.has_secure_boot { "OVMF_VARS_4M.ms.fd" } else { "OVMF_VARS_4M.fd" };
        fs::copy(format!("{FIRMWARE}/{variables}"), folder.join("variables"))?;
        File::create(folder.join("system"))?.set_len(6 << 30)?;
        let mut data = vec![0; 32 << 20];
        rand::fill(&mut data[..]);
        fs::write(folder.join("data"), data)?;
        Ok(Arc::new(Self {
            build,
            is_swapped: false.into(),
            medium_is_held: Sender::new(false),
            is_reading: Sender::new(false),
            started: Instant::now().into(),
            macs: [random_mac(), random_mac()],
            identity: random_identity(),
            taps,
            folder,
        }))
    }

    /// `system` or `data`.
    pub fn disk(&self, serial: &str) -> PathBuf {
        self.folder.join(serial)
    }

    /// Of the present boot, or the last.
    pub fn console(&self) -> String {
        let read =
            |name: &str| String::from_utf8_lossy(&fs::read(self.folder.join(name)).unwrap_or_default()).into_owned();
        read("console") + &read("qemu.log")
    }

    /// Returns the rest of the first whole line that has `text`.
    pub async fn until_console(&self, text: &str) -> Result<String> {
        let found = poll(async || Some(self.console().split_once(text)?.1.split_once('\n')?.0.trim().to_owned())).await;
        found.with_context(|| format!("the console never said {text:?}:\n{}", self.console()))
    }

    fn arguments(&self, source: &Source, is_uefi: bool) -> Result<String> {
        let (Build { mebibytes, has_two_cores, has_secure_boot, controller, has_ipxe, vlan }, (uuid, serial)) =
            (&self.build, &self.identity);
        // The older one has no random numbers. What the newer one leaves out is slow to emulate.
        let (cpu, cores) =
            (if is_uefi { "max,-erms,-fsrm,-la57,-smap" } else { "qemu64" }, 1 + u8::from(*has_two_cores));
        let mut all = format!(
            "-nodefaults -display none -accel tcg -cpu {cpu} -smp {cores} -m {mebibytes} -machine q35,smm={} -serial file:console \
             -uuid {uuid} -smbios type=1,serial={serial} -device virtio-scsi-pci,addr=11",
            if *has_secure_boot { "on" } else { "off" }
        );
        if is_uefi {
            let code =
                if *has_secure_boot { "OVMF_CODE_4M.ms.fd -global cfi.pflash01.secure=on" } else { "OVMF_CODE_4M.fd" };
            all += &format!(
                " -drive if=pflash,format=raw,readonly=on,file={FIRMWARE}/{code} -drive if=pflash,format=raw,file=variables"
            );
            // Each of the others would first take a minute to give up.
            let pxe = if matches!(source, Source::Network) { "y" } else { "n" };
            all += &format!(
                " -fw_cfg opt/org.tianocore/IPv4PXESupport,string={pxe} -fw_cfg opt/org.tianocore/IPv6PXESupport,string=n"
            );
        }
        let disks = if self.is_swapped.load(Relaxed) { ["data", "system"] } else { ["system", "data"] };
        for disk in disks {
            let first =
                if disk == "system" && !is_uefi && matches!(source, Source::Disk) { ",bootindex=0" } else { "" };
            all += &format!(
                " -drive if=none,id={disk},file={disk},format=raw,discard=unmap,cache=unsafe -device {controller},drive={disk},serial={disk}{first}"
            );
        }
        for (index, (tap, mac)) in self.taps.iter().zip(&self.macs).enumerate() {
            let (number, boots) = (index + 1, index == 0 && matches!(source, Source::Network | Source::Http(_)));
            let (rom, first) =
                (if *has_ipxe && boots { "" } else { ",romfile=" }, if boots { ",bootindex=0" } else { "" });
            all += &format!(
                " -netdev tap,id=tap{index},ifname={tap},script=no,downscript=no -device pcie-root-port,id=slot{index},chassis={number},addr=1{},hotplug=off",
                number + 1
            );
            let cable = match vlan {
                Some(vlan) if index == 0 => {
                    all += &tagging_port(*vlan)?;
                    "trunk".into()
                }
                _ => format!("tap{index}"),
            };
            all += &format!(
                " -device virtio-net-pci,bus=slot{index},netdev={cable},mac={mac},speed=25000,duplex=full{rom}{first}"
            );
        }
        if let Source::Medium(urls) = source {
            for index in 0..urls.len() {
                let first = if index == 0 { ",bootindex=0" } else { "" };
                all += &format!(
                    " -drive if=none,id=cd{index},file=medium{index},format=raw,media=cdrom -device ide-cd,bus=ide.{index},drive=cd{index}{first}"
                );
            }
        }
        Ok(all)
    }
}

/// A switch port between the network `trunk`, which it returns QEMU's arguments for, and the first tap.
fn tagging_port(vlan: u16) -> Result<String> {
    let tag = [[0x81, 0], vlan.to_be_bytes()].concat();
    let [trunk, access] = [free_port(), free_port()];
    let (from_trunk, from_access) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    let arguments = format!(
        " -netdev socket,id=trunk,localaddr=127.0.0.1:{trunk},udp={} -netdev socket,id=access,localaddr=127.0.0.1:{access},udp={} \
         -netdev hubport,id=inner,hubid=0,netdev=access -netdev hubport,id=outer,hubid=0,netdev=tap0",
        from_trunk.local_addr()?,
        from_access.local_addr()?
    );
    for (socket, to) in [(from_trunk, access), (from_access, trunk)] {
        let (tag, mut frame) = (tag.clone(), [0; 2048]);
        std::thread::spawn(move || {
            while let Ok(length @ 16..) = socket.recv(&mut frame) {
                let (addresses, rest) = frame[..length].split_at(12);
                let passed = if to == trunk {
                    Some([addresses, &tag, rest].concat())
                } else {
                    rest.strip_prefix(&tag[..]).map(|rest| [addresses, rest].concat())
                };
                let _ = passed.map(|frame| socket.send_to(&frame, ("127.0.0.1", to)));
            }
        });
    }
    Ok(arguments)
}

impl Machine for Qemu {
    fn identity(&self) -> (String, String) {
        self.identity.clone()
    }

    fn macs(&self) -> Vec<String> {
        self.macs.to_vec()
    }

    fn boot(self: Arc<Self>, source: Source, is_uefi: bool) -> BoxFuture<'static, Result<(Booted, Running)>> {
        *self.started.lock() = Instant::now();
        let _ = fs::remove_file(self.folder.join("console"));
        Box::pin(async move {
            for (index, url) in if let Source::Medium(urls) = &source { &urls[..] } else { &[] }.iter().enumerate() {
                let pause = async || {
                    self.is_reading.send_replace(true);
                    drop(self.medium_is_held.subscribe().wait_for(|is_held| !is_held).await);
                };
                fs::write(self.folder.join(format!("medium{index}")), read_medium(url, 1 << 20, pause).await?)?;
            }
            let mut qemu = Command::new("qemu-system-x86_64");
            qemu.current_dir(&self.folder).args(self.arguments(&source, is_uefi)?.split_whitespace());
            let booted = if matches!(source, Source::Disk) { Booted::Disk } else { Booted::Medium };
            Ok((booted, Box::new(Process::spawn(&mut qemu, self.folder.join("qemu.log"))?) as Running))
        })
    }
}

/// The site's own DHCP server. It tells iPXE on the NICs in `chained` where corten's script is, and nobody else.
/// `reserved` has MACs with their addresses.
pub fn serve_dhcp(chained: &[String], reserved: &[(&str, &str)]) -> Result<Process> {
    let (folder, script) = (scratch("dhcp")?, format!("http://{ADDRESS}:6180/ipxe"));
    // On the other machine, so that corten can have port 67.
    let mut dnsmasq = Command::new("nsenter");
    dnsmasq.args([
        "--net=/run/netns/worker",
        "dnsmasq",
        "--no-daemon",
        "--conf-file=/dev/null",
        "--port=0",
        "--leasefile-ro",
        "--no-ping",
    ]);
    dnsmasq.args([
        "--dhcp-range=10.200.0.100,10.200.0.199",
        "--log-dhcp",
        &format!("--dhcp-option=option:router,{ADDRESS}"),
        &format!("--dhcp-option=option:dns-server,{ADDRESS}"),
    ]);
    dnsmasq.args(reserved.iter().map(|(mac, address)| format!("--dhcp-host={mac},{address}")));
    dnsmasq.args(chained.iter().map(|mac| format!("--dhcp-host={mac},set:chained")));
    dnsmasq.args(["--dhcp-userclass=set:ipxe,iPXE", &format!("--dhcp-boot=tag:chained,tag:ipxe,{script}")]);
    Process::spawn(&mut dnsmasq, folder.join("dnsmasq.log"))
}
