//! Which host a machine should take. Pure.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::metal3::{FAILURE_DOMAIN, Host, HostSelector};
use corten_controller::Wait;

use crate::hosts::{defect, is_takeable, reuse_group};

pub struct Wishes<'a> {
    pub selector: &'a HostSelector,
    pub failure_domain: Option<&'a str>,
    /// Why the machine's data could not be rendered for a host.
    pub objection: &'a (dyn Fn(&Host) -> Option<String> + Sync),
}

pub enum Choice {
    Take(Arc<Host>),
    /// A host that is kept for this machine's group is still being cleaned.
    Await(Arc<Host>),
    /// There are free hosts, but the data template fits none.
    Unfit(String),
    Nothing,
}

/// Stops at the first host that lacks nothing, so that claiming a whole fleet takes linear time.
pub fn choose<'a>(offered: impl Iterator<Item = &'a Arc<Host>>, wishes: &Wishes) -> Choice {
    let (mut elsewhere, mut coming, mut objection) = (None, None, None);
    for host in offered.filter(|host| wishes.selector.matches(&host.metadata)) {
        let in_domain = wishes.failure_domain.is_none_or(|domain| host.metadata.label(FAILURE_DOMAIN) == Some(domain));
        if !in_domain && elsewhere.is_some() {
            continue;
        }
        match (wishes.objection)(host) {
            Some(why) => objection = objection.or(Some(why)),
            None if !is_takeable(host) => coming = coming.or(Some(host)),
            None if in_domain => return Choice::Take(host.clone()),
            None => elsewhere = Some(host),
        }
    }
    match (elsewhere, coming, objection) {
        (Some(host), ..) => Choice::Take(host.clone()),
        (_, Some(host), _) => Choice::Await(host.clone()),
        (.., Some(why)) => Choice::Unfit(why),
        _ => Choice::Nothing,
    }
}

/// Says why each host of the namespace is out of the question. It gives no counts, so that the message stays the same
/// while a fleet changes.
pub fn explain<'a>(all: impl Iterator<Item = &'a Arc<Host>>, selector: &HostSelector) -> Wait {
    let mut examples = BTreeMap::new();
    for host in all {
        let why = match defect(host) {
            _ if !selector.matches(&host.metadata) => "not matched by spec.hostSelector",
            _ if reuse_group(&host.metadata).is_some() => "kept for reuse by other machines",
            _ if host.spec.consumer_ref.is_some() => "in use",
            Some(defect) => defect,
            None => "not yet available",
        };
        examples.entry(why).or_insert(&host.metadata.name);
    }
    let reasons: Vec<_> = examples.iter().map(|(why, host)| format!("{why} (such as {host})")).collect();
    let message = match reasons.as_slice() {
        [] => "There is no BareMetalHost in this namespace; add one".into(),
        _ => format!("No BareMetalHost is free: they are {}. Add, free or mend one", reasons.join(", or ")),
    };
    Wait::fault("NoAvailableHost", message)
}
