//! What a BMC switches on and off, and the stand-in for a server's hardware.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::sleep;

use super::{Booted, disks};
use crate::{
    kubernetes::documents,
    process::{Process, scratch},
    systems::{Configuration, Systems},
};

pub enum Source {
    Disk,
    Network,
    /// The first of the virtual CDs at these URLs.
    Medium(Vec<String>),
    /// UEFI's HTTP boot of this URL.
    Http(String),
}

/// Kept for as long as the power is on.
pub type Running = Box<dyn Send>;

pub trait Machine: Send + Sync + 'static {
    /// Its UUID and serial number.
    fn identity(&self) -> (String, String);
    fn macs(&self) -> Vec<String>;
    fn boot(self: Arc<Self>, source: Source, is_uefi: bool) -> BoxFuture<'static, Result<(Booted, Running)>>;
}

pub fn random_identity() -> (String, String) {
    let digits = hex::encode(rand::random::<[u8; 16]>());
    (
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
        format!("LAB{}", digits[..8].to_uppercase()),
    )
}

pub fn random_mac() -> String {
    rand::random::<[u8; 4]>().iter().fold("52:54".into(), |mac, byte| format!("{mac}:{byte:02x}"))
}

/// Reads a medium as a BMC does: its length, then piece by piece, each until it comes.
pub async fn read_medium<F: Future>(url: &str, piece: usize, after_each: impl Fn() -> F) -> Result<Vec<u8>> {
    let client = crate::http().tls_danger_accept_invalid_certs(true).build()?;
    let ask = async |request: reqwest::RequestBuilder| loop {
        let exchange = async {
            let response = request.try_clone()?.send().await.ok()?;
            Some((response.status(), response.headers().clone(), response.bytes().await.ok()?))
        };
        match exchange.await {
            Some(answer) => return answer,
            None => sleep(Duration::from_millis(100)).await,
        }
    };
    let (status, headers, _) = ask(client.head(url)).await;
    ensure!(status == 200, "HEAD gave {status}");
    let (length, mut bytes) = (headers.get("content-length").context("no length")?.to_str()?.parse()?, Vec::new());
    for at in (0..length).step_by(piece) {
        let (status, _, body) = ask(client.get(url).header("range", format!("bytes={at}-{}", at + piece - 1))).await;
        ensure!(status == 206, "a range gave {status}");
        bytes.extend_from_slice(&body);
        after_each().await;
    }
    ensure!(bytes.len() == length, "the ranges add up to {} bytes, not {length}", bytes.len());
    Ok(bytes)
}

#[derive(Clone)]
pub struct Drive {
    pub file: PathBuf,
    pub serial: String,
    /// As under `/dev/disk/by-path`.
    pub path: String,
}

pub struct StandIn {
    /// In the order in which the kernel finds them.
    pub drives: Mutex<Vec<Drive>>,
    /// What SMBIOS says, and what a BMC that starts now says too.
    pub identity: Mutex<(String, String)>,
    /// How long its firmware takes. With `None` it hangs there.
    pub firmware: Mutex<Option<Duration>>,
    /// How long after a boot from disk its kubelet registers a Node.
    pub registers: Mutex<Option<Duration>>,
    /// The last ticket that it booted with.
    pub ticket: Mutex<Value>,
    name: String,
    macs: [String; 2],
    folder: PathBuf,
    agent: PathBuf,
    boot_url: String,
    systems: Arc<Systems>,
}

impl StandIn {
    pub(super) fn new(name: &str, agent: PathBuf, boot_url: String, systems: Arc<Systems>) -> Result<Self> {
        let this = Self {
            drives: Mutex::default(),
            identity: random_identity().into(),
            firmware: Some(Duration::ZERO).into(),
            registers: Mutex::default(),
            ticket: Mutex::default(),
            name: name.into(),
            macs: [random_mac(), random_mac()],
            folder: scratch("server")?,
            agent,
            boot_url,
            systems,
        };
        this.add_drive("system", "pci-0000:00:17.0-ata-1", 8)?;
        this.add_drive("data", "pci-0000:00:17.0-ata-2", 16)?;
        Ok(this)
    }

    pub fn add_drive(&self, serial: &str, path: &str, gibibytes: u64) -> Result<PathBuf> {
        let file = self.drive(serial);
        File::create(&file)?.set_len(gibibytes << 30)?;
        self.drives.lock().push(Drive { file: file.clone(), serial: serial.into(), path: path.into() });
        Ok(file)
    }

    /// The file of the disk with this serial number.
    pub fn drive(&self, serial: &str) -> PathBuf {
        self.folder.join(format!("{serial}.disk"))
    }

    pub fn console(&self) -> String {
        fs::read_to_string(self.folder.join("console.log")).unwrap_or_default()
    }

    pub fn macs(&self) -> Vec<String> {
        self.macs.to_vec()
    }

    async fn fetch(&self, url: &str) -> Result<Vec<u8>> {
        Ok(crate::http().build()?.get(url).send().await?.error_for_status()?.bytes().await?.into())
    }

    /// The part of `/sys`, `/proc`, `/run` and `/dev` that says what the server is.
    fn root(&self, ticket: &[u8]) -> Result<PathBuf> {
        let (root, (uuid, serial)) = (scratch("root")?, self.identity());
        let put = |path: &str, content: &dyn AsRef<[u8]>| {
            let path = root.join(path);
            fs::create_dir_all(path.parent().unwrap_or(Path::new("/"))).and_then(|()| fs::write(path, content))
        };
        put("ticket.json", &ticket)?;
        put("sys/class/dmi/id/product_uuid", &uuid)?;
        put("sys/class/dmi/id/product_serial", &serial)?;
        put("sys/class/dmi/id/sys_vendor", &"Lab")?;
        put(
            "proc/cpuinfo",
            &"processor\t: 0\nmodel name\t: Lab CPU\ncpu MHz\t: 2400.0\nflags\t: fpu sse2\n\n".repeat(32),
        )?;
        put("proc/meminfo", &"MemTotal:       67108864 kB\n")?;
        for (mac, number) in self.macs.iter().zip(1..) {
            for (file, content) in [("device/uevent", ""), ("type", "1"), ("speed", "25000"), ("address", mac)] {
                put(&format!("sys/class/net/enp{number}s0/{file}"), &content)?;
            }
        }
        fs::create_dir(root.join("dev"))?;
        for (Drive { file, serial, path }, letter) in self.drives.lock().iter().zip('a'..) {
            let sectors = (file.metadata()?.len() / 512).to_string();
            for (name, content) in [("device/model", "Lab disk"), ("size", &sectors), ("dev", &format!("8:{letter}"))] {
                put(&format!("sys/block/sd{letter}/{name}"), &content)?;
            }
            put(
                &format!("run/udev/data/b8:{letter}"),
                &format!("S:disk/by-path/{path}\nE:ID_SERIAL_SHORT={serial}\nE:ID_PATH={path}\n"),
            )?;
            std::os::unix::fs::symlink(file, root.join(format!("dev/sd{letter}")))?;
        }
        Ok(root)
    }

    /// Finds the ticket as the kernel would, in a cpio archive.
    fn boot_medium(&self, medium: &[u8]) -> Result<(Booted, Running)> {
        let Some(at) =
            memchr::memmem::find_iter(medium, b"070701").find(|at| medium[at + 110..].starts_with(b"ticket.json"))
        else {
            return Ok((Booted::Medium, Box::new(())));
        };
        let field =
            |index: usize| usize::from_str_radix(&String::from_utf8_lossy(&medium[at + 6 + 8 * index..][..8]), 16);
        let ticket = &medium[(at + 110 + field(11)?).next_multiple_of(4)..][..field(6)?];
        *self.ticket.lock() = serde_json::from_slice(ticket)?;
        let mut agent = Command::new(&self.agent);
        agent.env_clear().env("PATH", std::env::var("PATH")?).args(["serve", "--root"]).arg(self.root(ticket)?);
        Ok((Booted::Agent, Box::new(Process::spawn(&mut agent, self.folder.join("console.log"))?)))
    }

    fn boot_disk(&self) -> (Booted, Running) {
        let Some(installed) = self.drives.lock().iter().find_map(|drive| disks::installed(&drive.file)) else {
            return (Booted::Nothing, Box::new(()));
        };
        let file =
            |path: &str| String::from_utf8_lossy(installed.files.get(path).map_or(&[], Vec::as_slice)).into_owned();
        let parse = |path: &str| documents(&file(path)).pop().unwrap_or_default();
        let configuration = match installed.files.contains_key("cidata/meta-data") {
            true => Configuration {
                meta_data: parse("cidata/meta-data"),
                network_data: Value::Null,
                user_data: file("cidata/user-data"),
            },
            false => Configuration {
                meta_data: parse("config-2/openstack/latest/meta_data.json"),
                network_data: parse("config-2/openstack/latest/network_data.json"),
                user_data: file("config-2/openstack/latest/user_data"),
            },
        };
        self.systems.start(&self.name, configuration, *self.registers.lock());
        (Booted::System(installed.system), Box::new(System(self.systems.clone(), self.name.clone())))
    }
}

struct System(Arc<Systems>, String);

impl Drop for System {
    fn drop(&mut self) {
        self.0.stop(&self.1);
    }
}

impl Machine for StandIn {
    fn identity(&self) -> (String, String) {
        self.identity.lock().clone()
    }

    fn macs(&self) -> Vec<String> {
        self.macs.to_vec()
    }

    fn boot(self: Arc<Self>, source: Source, _: bool) -> BoxFuture<'static, Result<(Booted, Running)>> {
        Box::pin(async move {
            let firmware = *self.firmware.lock();
            sleep(firmware.unwrap_or(Duration::MAX)).await;
            match source {
                Source::Disk => Ok(self.boot_disk()),
                Source::Medium(urls) if urls[0].contains("/b/") => {
                    self.boot_medium(&read_medium(&urls[0], 48 << 10, async || ()).await?)
                }
                // What another medium does to the server is for the test to play.
                Source::Medium(_) => Ok((Booted::Medium, Box::new(()) as Running)),
                Source::Http(url) => self.boot_medium(&self.fetch(&url).await?),
                Source::Network => {
                    let script =
                        String::from_utf8(self.fetch(&format!("{}/ipxe?mac={}", self.boot_url, self.macs[0])).await?)?;
                    match script
                        .lines()
                        .find(|line| line.starts_with("initrd "))
                        .and_then(|line| line.rsplit(' ').next())
                    {
                        Some(initrd) => self.boot_medium(&self.fetch(initrd).await?),
                        None => Ok(self.boot_disk()),
                    }
                }
            }
        })
    }
}
