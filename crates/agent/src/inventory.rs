//! What the kernel and udev know of the server.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use corten_agent_protocol::{Bios, Cpu, Disk, Firmware, Hardware, Identity, Nic, SystemVendor, Words};

use crate::{disk, run};

/// In the path of a disk that is reached over a network, and so may be another server's too.
const REMOTE: [&str; 4] = ["-fc-", "fc-0x", "-iscsi-", "-fcoe-"];

#[derive(Clone)]
pub struct Server {
    pub root: PathBuf,
}

/// A file of `/sys` or `/proc`. One that is missing says nothing.
fn read(folder: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(file)).unwrap_or_default()).trim().into()
}

/// The value in the first line of the form `name: value`.
fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Server {
    fn dmi(&self, name: &str) -> String {
        read(&self.root.join("sys/class/dmi/id"), name)
    }

    /// The entries of a folder that stand for hardware, by name.
    fn devices(&self, folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        let mut devices: Vec<_> =
            entries.map(|entry| entry.path()).filter(|path| path.join("device").exists()).collect();
        devices.sort();
        devices
    }

    pub fn identity(&self) -> Identity {
        Identity::new(&self.dmi("product_uuid"), &[&self.dmi("product_serial"), &self.dmi("board_serial")])
    }

    pub fn hardware(&self) -> Hardware {
        let cpus = read(&self.root, "proc/cpuinfo");
        let fastest = read(&self.root, "sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").parse::<f64>();
        let cores: BTreeSet<_> = cpus
            .split("\n\n")
            .map(|cpu| {
                let core = if cpu.contains("core id") { "core id" } else { "processor" };
                ["physical id", core].map(|name| field(cpu, name))
            })
            .collect();
        Hardware {
            hostname: read(&self.root, "proc/sys/kernel/hostname").replace("(none)", ""),
            ram_mebibytes: self.memory() >> 20,
            cpu: Cpu {
                arch: std::env::consts::ARCH.into(),
                model: field(&cpus, "model name").into(),
                count: cpus.lines().filter(|line| line.starts_with("processor")).count() as i64,
                cores: cores.len() as i64,
                clock_megahertz: fastest
                    .map(|khz| khz / 1000.0)
                    .or(field(&cpus, "cpu MHz").parse())
                    .unwrap_or(0.0)
                    .round(),
                flags: Words(field(&cpus, "flags").into()),
            },
            system_vendor: Some(Box::new(SystemVendor {
                manufacturer: self.dmi("sys_vendor"),
                product_name: self.dmi("product_name"),
                serial_number: self.dmi("product_serial"),
            })),
            firmware: Some(Box::new(Firmware {
                bios: Bios {
                    vendor: self.dmi("bios_vendor"),
                    version: self.dmi("bios_version"),
                    date: self.dmi("bios_date"),
                },
            })),
            nics: self.nics().into_iter().flat_map(|nic| self.with_addresses(nic)).collect(),
            storage: self.disks(),
        }
    }

    /// What is fitted, by SMBIOS. The kernel's own figure is a little less.
    fn memory(&self) -> i64 {
        let entries = fs::read_dir(self.root.join("sys/firmware/dmi/entries")).into_iter().flatten().flatten();
        let modules = entries.filter(|entry| name_of(&entry.path()).starts_with("17-"));
        let fitted: i64 = modules.filter_map(|entry| module_size(&fs::read(entry.path().join("raw")).ok()?)).sum();
        let usable = field(&read(&self.root, "proc/meminfo"), "MemTotal").trim_end_matches(" kB").parse::<i64>();
        fitted.max(usable.unwrap_or(0) << 10)
    }

    pub fn nics(&self) -> Vec<Nic> {
        let is_ethernet = |path: &PathBuf| read(path, "type") == "1";
        let describe = |path: PathBuf| {
            let device = fs::canonicalize(path.join("device")).unwrap_or_default();
            let pci = device.ancestors().take(2).find(|it| name_of(it).matches(':').count() == 2);
            // A bond gives its members its own address.
            let own = Some(read(&path, "bonding_slave/perm_hwaddr")).filter(|mac| !mac.is_empty());
            Nic {
                name: name_of(&path),
                mac: own.unwrap_or_else(|| read(&path, "address")),
                model: pci.map(|pci| format!("{} {}", read(pci, "vendor"), read(pci, "device"))).unwrap_or_default(),
                speed_gbps: read(&path, "speed").parse().unwrap_or(0).max(0) / 1000,
                pci_address: pci.map(name_of).unwrap_or_default(),
                ..Nic::default()
            }
        };
        self.devices("sys/class/net").into_iter().filter(is_ethernet).map(describe).collect()
    }

    fn with_addresses(&self, nic: Nic) -> Vec<Nic> {
        let listed = run(self.root.join("bin/ip"), &["-o", "address", "show", "dev", &nic.name]).unwrap_or_default();
        let first = |family: &str| {
            let line = listed.lines().find(|line| line.contains(family) && line.contains("scope global"))?;
            Some(Nic { ip: line.split_once(family)?.1.split('/').next()?.into(), ..nic.clone() })
        };
        let addressed: Vec<_> = [" inet ", " inet6 "].into_iter().filter_map(first).collect();
        if addressed.is_empty() { vec![nic] } else { addressed }
    }

    /// The server's own disks. The agent knows of no others, and so never touches one.
    pub fn disks(&self) -> Vec<Disk> {
        self.devices("sys/block").iter().filter_map(|path| self.disk(path)).collect()
    }

    fn disk(&self, path: &Path) -> Option<Disk> {
        let (name, udev) = (name_of(path), read(&self.root, &format!("run/udev/data/b{}", read(path, "dev"))));
        let property =
            |key: &str| udev.lines().find_map(|line| line.strip_prefix("E:")?.strip_prefix(key)?.strip_prefix('='));
        let first = |key, file| property(key).map_or_else(|| read(path, file), Into::into);
        let (size_bytes, rotational) =
            (read(path, "size").parse::<i64>().ok()? * 512, read(path, "queue/rotational") == "1");
        let is_fixed = size_bytes > 0 && ["removable", "ro", "hidden"].iter().all(|flag| read(path, flag) != "1");
        let is_remote =
            REMOTE.iter().any(|mark| property("ID_PATH").is_some_and(|it| it.contains(mark))) || is_over_fabric(path);
        let device = name_of(&fs::canonicalize(path.join("device")).ok()?);
        (is_fixed && !is_remote && !name.starts_with("sr")).then(|| Disk {
            alternate_names: udev
                .lines()
                .filter_map(|line| line.strip_prefix("S:"))
                .filter(|link| is_lasting(link))
                .map(|link| format!("/dev/{link}"))
                .collect(),
            r#type: if name.starts_with("nvme") {
                "NVME"
            } else if rotational {
                "HDD"
            } else {
                "SSD"
            }
            .into(),
            name: format!("/dev/{name}"),
            rotational,
            size_bytes,
            vendor: read(path, "device/vendor"),
            model: read(path, "device/model"),
            serial_number: property("ID_SCSI_SERIAL").map_or_else(|| first("ID_SERIAL_SHORT", "serial"), Into::into),
            hctl: if device.matches(':').count() == 3 { device } else { String::new() },
            wwn: first("ID_WWN", "wwid"),
            wwn_vendor_extension: property("ID_WWN_VENDOR_EXTENSION").unwrap_or_default().into(),
            wwn_with_extension: property("ID_WWN_WITH_EXTENSION").unwrap_or_default().into(),
        })
    }

    pub fn open(&self, described: &Disk) -> Result<disk::Disk> {
        let name = described.name.trim_start_matches("/dev/");
        let sector = read(&self.root, &format!("sys/block/{name}/queue/logical_block_size")).parse();
        disk::Disk::open(&self.root.join("dev").join(name), sector.unwrap_or(512))
    }
}

/// The other links come from what is on the disk.
fn is_lasting(link: &str) -> bool {
    link.starts_with("disk/by-path/") || link.starts_with("disk/by-id/")
}

/// An NVMe disk's device is its controller, or a subsystem that holds its controllers.
fn is_over_fabric(disk: &Path) -> bool {
    let device = disk.join("device");
    let within = fs::read_dir(&device).into_iter().flatten().flatten().map(|entry| entry.path());
    within.chain([device]).any(|controller| matches!(read(&controller, "transport").as_str(), "fc" | "rdma" | "tcp"))
}

/// From an SMBIOS memory device.
fn module_size(entry: &[u8]) -> Option<i64> {
    Some(match u16::from_le_bytes(*entry.get(0x0c..)?.first_chunk()?) {
        0xffff => 0,
        0x7fff => i64::from(u32::from_le_bytes(*entry.get(0x1c..)?.first_chunk()?)) << 20,
        kibibytes @ 0x8000.. => i64::from(kibibytes & 0x7fff) << 10,
        mebibytes => i64::from(mebibytes) << 20,
    })
}
