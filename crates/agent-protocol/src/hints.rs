//! Which disk is meant.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Disk, shape};

const BY_PATH: &str = "/dev/disk/by-path/";
const GIB: i64 = 1 << 30;

/// Which disk the system goes on. It must fit every hint; of several that do, the smallest is taken.
#[shape]
pub struct RootDeviceHints {
    /// Its name in the host's inventory: `/dev/sda`, or one under `/dev/disk/by-path`.
    #[optional]
    pub device_name: String,
    /// Its SCSI address, such as `0:2:0:0`.
    #[optional]
    pub hctl: String,
    /// A part of its model's name.
    #[optional]
    pub model: String,
    /// A part of its vendor's name.
    #[optional]
    pub vendor: String,
    /// Its whole serial number.
    #[optional]
    pub serial_number: String,
    /// Its least size, in GiB.
    #[optional]
    pub min_size_gigabytes: i64,
    /// Its World Wide Name.
    #[optional]
    pub wwn: String,
    /// Its World Wide Name, with the part that its vendor adds.
    #[optional]
    pub wwn_with_extension: String,
    /// Only the part that its vendor adds to that name.
    #[optional]
    pub wwn_vendor_extension: String,
    /// Whether it is a spinning disk.
    pub rotational: Option<bool>,
}

impl RootDeviceHints {
    /// The smallest disk that a system fits on.
    pub fn smallest() -> Self {
        Self { min_size_gigabytes: 4, ..Self::default() }
    }

    fn fit(&self, disk: &Disk) -> bool {
        let is = |hint: &str, value: &str| hint.is_empty() || hint.trim().eq_ignore_ascii_case(value.trim());
        let within = |hint: &str, value: &str| value.to_lowercase().contains(&hint.trim().to_lowercase());
        disk.alternate_names.iter().chain([&disk.name]).any(|name| is(&self.device_name, name))
            && is(&self.hctl, &disk.hctl)
            && is(&self.serial_number, &disk.serial_number)
            && is(&self.wwn, &disk.wwn)
            && is(&self.wwn_with_extension, &disk.wwn_with_extension)
            && is(&self.wwn_vendor_extension, &disk.wwn_vendor_extension)
            && within(&self.model, &disk.model)
            && within(&self.vendor, &disk.vendor)
            && self.rotational.is_none_or(|rotational| rotational == disk.rotational)
            && disk.size_bytes >= self.min_size_gigabytes.saturating_mul(GIB)
    }

    /// With no hints, the disk is the only one, or else `/dev/sda`. The error lists what there is.
    pub fn choose(&self, disks: &[Disk]) -> Result<DiskId, String> {
        let first = Self { device_name: "/dev/sda".into(), ..Self::default() };
        let unsaid = *self == Self::default();
        let hints = if unsaid && disks.len() > 1 { &first } else { self };
        let Some(disk) = disks.iter().filter(|disk| hints.fit(disk)).min_by_key(|disk| (disk.size_bytes, &disk.name))
        else {
            let all: Vec<_> = disks.iter().take(8).map(Disk::to_string).collect();
            return Err(match (all.is_empty(), unsaid) {
                (true, _) => "The server has no local disk".into(),
                (_, true) => format!("No hint says which disk to use, and the server has {}", all.join(", ")),
                (_, false) => format!("No disk fits the hints; the server has {}", all.join(", ")),
            });
        };
        DiskId::of(disk, disks)
            .ok_or_else(|| format!("Disk {} has no WWN, serial number or path of its own to be known by", disk.name))
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({} GiB", self.name, self.size_bytes / GIB)?;
        if !self.serial_number.is_empty() {
            write!(formatter, ", serial {}", self.serial_number)?;
        }
        write!(formatter, ")")
    }
}

/// Names one disk on every boot: `wwn …`, `serial …`, or its path on the bus.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiskId(pub String);

impl DiskId {
    /// The first of its names that no other of `disks` has.
    pub fn of(disk: &Disk, disks: &[Disk]) -> Option<Self> {
        let named = |prefix: &str, value: &str| (!value.is_empty()).then(|| Self(format!("{prefix}{value}")));
        let path = disk.alternate_names.iter().chain([&disk.name]).find(|name| name.starts_with(BY_PATH));
        let ids = [
            named("wwn ", &disk.wwn_with_extension),
            named("wwn ", &disk.wwn),
            named("serial ", &disk.serial_number),
            path.and_then(|path| named("", path)),
        ];
        ids.into_iter().flatten().find(|id| id.find(disks).is_some())
    }

    /// The disk, if there is exactly one.
    pub fn find<'a>(&self, disks: &'a [Disk]) -> Option<&'a Disk> {
        let mut found = disks.iter().filter(|disk| match self.0.split_once(' ') {
            Some(("wwn", wwn)) => disk.wwn_with_extension == wwn || disk.wwn == wwn,
            Some(("serial", serial)) => disk.serial_number == serial,
            _ => disk.name == self.0 || disk.alternate_names.contains(&self.0),
        });
        found.next().filter(|_| found.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn choose(hints: Value, disks: &Value) -> Result<String, String> {
        let disks: Vec<Disk> = from_value(disks.clone()).unwrap();
        from_value::<RootDeviceHints>(hints).unwrap().choose(&disks).map(|id| id.0)
    }

    #[test]
    fn every_hint_narrows_the_choice() {
        let disks = json!([
            { "name": "/dev/sda", "sizeBytes": 900 * GIB, "rotational": true, "wwn": "0x5", "wwnWithExtension": "0x5a", "wwnVendorExtension": "0xa", "vendor": "SEAGATE", "hctl": "0:0:1:0" },
            { "name": "/dev/sdb", "sizeBytes": 200 * GIB, "serialNumber": "S1", "model": "PERC H730P Mini" },
            { "name": "/dev/nvme0n1", "sizeBytes": 400 * GIB, "alternateNames": ["/dev/disk/by-path/pci-1-nvme-1"] },
        ]);
        for (hints, id) in [
            (json!({}), "wwn 0x5a"),
            (json!({ "deviceName": "/dev/sdb" }), "serial S1"),
            (json!({ "deviceName": "/dev/disk/by-path/pci-1-nvme-1" }), "/dev/disk/by-path/pci-1-nvme-1"),
            (json!({ "rotational": false }), "serial S1"),
            (json!({ "rotational": false, "minSizeGigabytes": 201 }), "/dev/disk/by-path/pci-1-nvme-1"),
            (json!({ "model": "h730" }), "serial S1"),
            (json!({ "serialNumber": "S1 " }), "serial S1"),
            (json!({ "vendor": "Seagate", "hctl": "0:0:1:0", "wwn": "0x5", "wwnVendorExtension": "0xA" }), "wwn 0x5a"),
        ] {
            assert_eq!(choose(hints, &disks).unwrap(), id);
        }
        assert!(choose(json!({ "serialNumber": "S" }), &disks).unwrap_err().contains("/dev/sdb (200 GiB, serial S1)"));
    }

    #[test]
    fn a_disk_is_never_guessed() {
        let nvme = |number: u8| json!({ "name": format!("/dev/nvme{number}n1"), "serialNumber": "same" });
        assert_eq!(choose(json!({}), &json!([nvme(0)])).unwrap(), "serial same");
        assert!(choose(json!({}), &json!([nvme(0), nvme(1)])).unwrap_err().starts_with("No hint"));
        let named = json!({ "deviceName": "/dev/nvme0n1" });
        assert!(choose(named, &json!([nvme(0), nvme(1)])).unwrap_err().contains("of its own"));
    }
}
