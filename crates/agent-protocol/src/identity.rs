//! Which server this is, as its BMC or its SMBIOS tables say.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What boards carry when nobody has filled them in.
const BLANKS: [&str; 11] = [
    "03000200-0400-0500-0006-000700080009",
    "00020003-0004-0005-0006-000700080009",
    "0123456789",
    "1234567890",
    "default string",
    "n/a",
    "none",
    "not specified",
    "system serial number",
    "to be filled by o.e.m.",
    "unknown",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: Option<String>,
    /// SMBIOS has one for the system and one for the board, and BMCs differ in which they give.
    pub serials: Vec<String>,
}

impl Identity {
    pub fn new(uuid: &str, serials: &[&str]) -> Self {
        let real = |text: &str| {
            let (text, lower) = (text.trim(), text.trim().to_lowercase());
            let blank = ['0', 'f'].iter().any(|digit| lower.chars().all(|it| it == *digit || it == '-'));
            (!blank && !BLANKS.contains(&lower.as_str())).then(|| text.to_owned())
        };
        Self { uuid: real(&uuid.to_lowercase()), serials: serials.iter().copied().filter_map(real).collect() }
    }

    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }

    /// The UUID in both byte orders.
    pub fn uuids(&self) -> impl Iterator<Item = String> {
        self.uuid.iter().flat_map(|uuid| [uuid.clone(), swapped(uuid)])
    }

    /// Whether two readings of a BMC are of one server. Some boards share a UUID from the factory.
    pub fn is_same(&self, other: &Self) -> bool {
        self.matches(other) && (self.serials == other.serials || self.serials.is_empty() || other.serials.is_empty())
    }

    /// Whether a BMC and SMBIOS describe one server. They disagree on the byte order of a UUID's first half.
    pub fn matches(&self, other: &Self) -> bool {
        match (&self.uuid, &other.uuid) {
            (Some(ours), Some(theirs)) => ours == theirs || swapped(ours) == *theirs,
            _ => self.serials.iter().any(|serial| other.serials.contains(serial)),
        }
    }
}

fn swapped(uuid: &str) -> String {
    let reversed = |group: &str| {
        String::from_utf8_lossy(&group.as_bytes().rchunks(2).flatten().copied().collect::<Vec<_>>()).into()
    };
    let groups =
        uuid.split('-').enumerate().map(|(index, group)| if index < 3 { reversed(group) } else { group.to_owned() });
    groups.collect::<Vec<_>>().join("-")
}

impl fmt::Display for Identity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (uuid, serial) = (self.uuid.as_deref(), self.serials.first().map(String::as_str));
        write!(formatter, "UUID {}, serial {}", uuid.unwrap_or("none"), serial.unwrap_or("none"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uuid_decides_in_either_byte_order_and_blanks_count_for_nothing() {
        let bmc = Identity::new("4C4C4544-0035-3410-8050-C6C04F314733", &["CN1"]);
        assert!(bmc.matches(&Identity::new("44454c4c-3500-1034-8050-c6c04f314733\n", &["F54"])));
        assert!(!bmc.matches(&Identity::new("44454c4c-3500-1034-8050-c6c04f314734", &["CN1"])));
        assert!(bmc.matches(&Identity::new("", &["F54", "CN1\n"])));

        let uuid = bmc.uuid.as_deref().unwrap();
        assert!(bmc.is_same(&Identity::new(uuid, &[""])) && !bmc.is_same(&Identity::new(uuid, &["CN2"])));

        let blank = Identity::new("FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF", &["To Be Filled By O.E.M.", ""]);
        assert!(!blank.is_known() && !blank.matches(&blank));
    }
}
