//! Kubernetes versions, and the steps that a control plane may take between them.

use std::{fmt, str::FromStr};

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub minor: u32,
    /// With its `v`.
    text: String,
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare = text.trim().trim_start_matches('v');
        let numbers: Vec<_> =
            bare.split(['-', '+']).next().unwrap_or_default().split('.').map(str::parse::<u32>).collect();
        match numbers[..] {
            [Ok(1), Ok(minor), Ok(_)] => Ok(Self { minor, text: format!("v{bare}") }),
            _ => Err(format!("{text:?} is not a whole Kubernetes version such as v1.34.3")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Version {
    /// Whether a control plane that has fully run `running`, and is on its way to `target`, may be sent to this one.
    pub fn may_follow(&self, running: Option<&Self>, target: &Self) -> Result<(), String> {
        let base = running.unwrap_or(target);
        if running.is_some() && self.minor < target.minor {
            Err(format!("{self} would be a downgrade from {target}, which Kubernetes does not support"))
        } else if running.is_some() && self.minor > base.minor + 1 {
            Err(format!(
                "{self} would skip a minor version; v1.{} must come next, and finish rolling out",
                base.minor + 1
            ))
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_moves_one_minor_version_at_a_time_and_only_forward() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        let step = |running: &str, target, next| {
            version(next).may_follow(running.parse().ok().as_ref(), &version(target)).is_ok()
        };
        assert!(
            step("1.30.4", "1.30.4", "v1.31.0")
                && step("1.30.4", "1.30.4", "1.30.1")
                && step("1.30.4", "1.31.0", "1.31.2-rc.1")
        );
        assert!(
            !step("1.30.4", "1.30.4", "1.32.0")
                && !step("1.30.4", "1.31.0", "1.32.0")
                && !step("1.30.4", "1.31.0", "1.30.4")
        );
        assert!(step("", "1.43.0", "1.34.0"), "a typo in a tenant that never ran can be corrected");
        assert!(["1.30", "latest", "2.0.0"].iter().all(|text| text.parse::<Version>().is_err()));
    }
}
