//! Which hosts a machine may take.

use std::collections::BTreeMap;

use crate::{Meta, admission::Findings, shape};

/// Chooses hosts by their labels. Everything that is given must hold.
#[shape]
pub struct HostSelector {
    /// Labels that the host must have, with these values.
    pub match_labels: BTreeMap<String, String>,
    /// Further tests of its labels.
    pub match_expressions: Vec<Requirement>,
}

/// A test of one label.
#[shape]
pub struct Requirement {
    /// The label's name.
    pub key: String,
    /// `In`, `NotIn`, `Exists`, `DoesNotExist`, `=`, `==`, `!=`, `!`, `Gt` or `Lt`, in any letter case.
    pub operator: String,
    /// What the label's value is compared with.
    pub values: Vec<String>,
}

impl HostSelector {
    pub fn matches(&self, host: &Meta) -> bool {
        self.match_labels.iter().all(|(name, value)| host.label(name) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.test(host.label(&requirement.key)) == Ok(true))
    }

    pub(crate) fn check(&self, path: &str, findings: &mut Findings) {
        for (index, requirement) in self.match_expressions.iter().enumerate() {
            if let Err(why) = requirement.test(None) {
                findings.refuse(format!("{path}.matchExpressions[{index}]"), why);
            }
        }
    }
}

impl Requirement {
    fn test(&self, value: Option<&str>) -> Result<bool, String> {
        let is = |names: &[&str]| names.iter().any(|name| self.operator.eq_ignore_ascii_case(name));
        let listed = || match self.values.as_slice() {
            [] => Err(format!("{} needs a value", self.operator)),
            values => Ok(values.iter().any(|wanted| Some(wanted.as_str()) == value)),
        };
        let compared = |wanted| match self.values.iter().map(|bound| bound.parse::<i64>()).collect::<Vec<_>>()[..] {
            [Ok(bound)] => {
                Ok(value.and_then(|value| value.parse::<i64>().ok()).is_some_and(|value| value.cmp(&bound) == wanted))
            }
            _ => Err(format!("{} needs one whole number", self.operator)),
        };
        match () {
            () if is(&["in", "=", "=="]) => listed(),
            () if is(&["notin", "!="]) => listed().map(|listed| !listed),
            () if is(&["exists"]) => Ok(value.is_some()),
            () if is(&["doesnotexist", "!"]) => Ok(value.is_none()),
            () if is(&["gt"]) => compared(std::cmp::Ordering::Greater),
            () if is(&["lt"]) => compared(std::cmp::Ordering::Less),
            () => Err(format!("{:?} is not an operator; use In, NotIn, Exists, DoesNotExist, Gt or Lt", self.operator)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_read_as_label_selectors_do() {
        let results = |operator: &str| {
            let requirement = Requirement { key: "rack".into(), operator: operator.into(), values: vec!["7".into()] };
            [None, Some("6"), Some("7"), Some("10")].map(|value| requirement.test(value).map(u8::from).unwrap_or(9))
        };
        for (operators, expected) in [
            (&["In", "in", "=", "=="][..], [0, 0, 1, 0]),
            (&["NotIn", "!="], [1, 1, 0, 1]),
            (&["Exists"], [0, 1, 1, 1]),
            (&["DoesNotExist", "!"], [1, 0, 0, 0]),
            (&["Gt"], [0, 0, 0, 1]),
            (&["lt"], [0, 1, 0, 0]),
            (&["Like"], [9; 4]),
        ] {
            operators.iter().for_each(|operator| assert_eq!(results(operator), expected, "{operator}"));
        }
    }
}
