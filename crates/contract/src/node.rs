//! Finds a server's Node and gives it the providerID, by which Cluster API then finds it.

use std::{collections::BTreeMap, sync::Arc};

use corten_api::{Key, Tags, core::Node, metal3::NODE_UUID};
use corten_controller::{Patch, Wait, Waker};
use jiff::Timestamp;
use serde_json::json;

use crate::workload::Workload;

/// Labels by which a kubelet says which server it is on.
const IDENTITY_LABELS: [&str; 1] = [NODE_UUID];

/// What a server's Node should be like.
pub struct Wanted {
    /// Tried in order. With none, a cloud provider is to set the providerID.
    pub identities: Vec<Identity>,
    /// A providerID of an older form that the Node may have been given by its own kubelet.
    pub older_provider_id: Option<String>,
    /// The Node's labels with one of these prefixes are kept the same as `labels`.
    pub mirrored_prefixes: Vec<String>,
    pub labels: Tags,
    /// A Node from before then is left over from the server's last system.
    pub not_before: Option<Timestamp>,
}

impl From<Identity> for Wanted {
    fn from(identity: Identity) -> Self {
        Self {
            identities: vec![identity],
            older_provider_id: None,
            mirrored_prefixes: Vec::new(),
            labels: Tags::default(),
            not_before: None,
        }
    }
}

/// How to recognise a server's Node before it has a providerID.
pub enum Identity {
    /// The Node has the server's host name, in any letter case, with or without a domain.
    Hostname(String),
    /// The Node has this label, which must be among the identity labels, with this value.
    Label(&'static str, String),
    /// The Node runs on the server with this SMBIOS UUID.
    Uuid(String),
}

pub(crate) fn lookup_values(node: &Node) -> Vec<Key> {
    let id = Some(&node.spec.provider_id).filter(|id| !id.is_empty()).map(|id| by_provider_id(id));
    let labels = IDENTITY_LABELS.iter().filter_map(|label| Some(Key::new(label, node.metadata.label(label)?)));
    let uuid = Some(&node.status.node_info.system_uuid).filter(|uuid| !uuid.is_empty()).map(|uuid| by_uuid(uuid));
    labels.chain(id).chain(uuid).chain([by_hostname(&node.metadata.name)]).collect()
}

fn by_provider_id(id: &str) -> Key {
    Key::new("id", id)
}

fn by_uuid(uuid: &str) -> Key {
    Key::new("uuid", &uuid.to_lowercase())
}

fn by_hostname(name: &str) -> Key {
    Key::new("host", &name.split('.').next().unwrap_or(name).to_lowercase())
}

impl Workload {
    pub fn node(&self, provider_id: &str, waker: &Waker) -> Option<Arc<Node>> {
        self.lookup.get(&by_provider_id(provider_id), waker).pop()
    }
}

/// Returns the providerID that the Node has.
pub(crate) async fn link(
    workload: &Workload,
    wanted: &Wanted,
    provider_id: &str,
    waker: &Waker,
) -> Result<String, Wait> {
    let find = |key: &Key| {
        let mut nodes = workload.lookup.get(key, waker);
        nodes.retain(|node| node.metadata.creation_timestamp >= wanted.not_before);
        nodes
    };
    let mut ids = [provider_id].into_iter().chain(wanted.older_provider_id.as_deref());
    let node = ids
        .find_map(|id| find(&by_provider_id(id)).pop())
        .map_or_else(|| identify(find, &wanted.identities, provider_id), Ok)?;

    let (labels, is_new) = (label_changes(&node, wanted), node.spec.provider_id.is_empty());
    let id = if is_new { provider_id } else { &node.spec.provider_id };
    if is_new || !labels.is_empty() {
        workload
            .nodes
            .patch(
                &node.metadata,
                Patch::Merge(json!({ "metadata": { "labels": labels }, "spec": { "providerID": id } })),
            )
            .await?;
    }
    Ok(id.into())
}

fn identify(
    find: impl Fn(&Key) -> Vec<Arc<Node>>,
    identities: &[Identity],
    provider_id: &str,
) -> Result<Arc<Node>, Wait> {
    let mut first_wait = None;
    for identity in identities {
        let (key, exact_name, sought) = match identity {
            Identity::Hostname(name) => (by_hostname(name), name.as_str(), format!("named {name}")),
            Identity::Uuid(uuid) => (by_uuid(uuid), "", format!("on the server with the UUID {uuid}")),
            Identity::Label(label, value) => (Key::new(label, value), "", format!("with the label {label}={value}")),
        };
        match choose(&find(&key), exact_name, &sought) {
            Err(wait) if !wait.is_trouble() => first_wait = first_wait.or(Some(wait)),
            settled => return settled,
        }
    }
    Err(first_wait.unwrap_or_else(|| {
        Wait::on(
            "WaitingForNode",
            format!("Waiting for the cloud provider to give a Node the providerID {provider_id}"),
        )
    }))
}

fn label_changes<'a>(node: &'a Node, wanted: &'a Wanted) -> BTreeMap<&'a str, Option<&'a str>> {
    let mirrored = |name: &str| {
        name.split_once('/').is_some_and(|(prefix, _)| wanted.mirrored_prefixes.iter().any(|it| it == prefix))
    };
    let names =
        node.metadata.labels.iter().chain(wanted.labels.iter()).map(|(name, _)| name).filter(|name| mirrored(name));
    names
        .map(|name| (name, wanted.labels.get(name)))
        .filter(|(name, value)| node.metadata.label(name) != *value)
        .collect()
}

/// `sought` follows "a Node".
fn choose(candidates: &[Arc<Node>], exact_name: &str, sought: &str) -> Result<Arc<Node>, Wait> {
    let unclaimed: Vec<_> = candidates.iter().filter(|node| node.spec.provider_id.is_empty()).collect();
    let exact = unclaimed.iter().find(|node| node.metadata.name.eq_ignore_ascii_case(exact_name));
    match (exact, unclaimed.as_slice(), candidates) {
        (Some(node), ..) | (_, [node], _) => Ok(Arc::clone(node)),
        (_, _, []) => Err(Wait::on(
            "WaitingForNode",
            format!(
                "No Node {sought} has registered yet. If this lasts, check the kubelet's settings, and read /var/log/cloud-init-output.log on the server"
            ),
        )),
        (_, [], [other, ..]) => Err(Wait::fault(
            "NodeHasOtherProviderID",
            format!(
                "Node {} has the providerID {}, which cannot change; delete that Node and restart its kubelet",
                other.metadata.name, other.spec.provider_id
            ),
        )),
        _ => Err(Wait::fault(
            "SeveralNodesMatch",
            format!("There are several Nodes {sought}; delete those that are not this server"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use corten_api::{Meta, core::NodeSpec};

    use super::*;

    fn chosen(nodes: &[(&str, &str)]) -> Result<String, &'static str> {
        let node = |&(name, id): &(&str, &str)| {
            Arc::new(Node {
                metadata: Meta::named(&Key::new("", name)),
                spec: NodeSpec { provider_id: id.into(), taints: vec![] },
                ..Node::default()
            })
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        choose(&nodes, "Rack-7", "").map(|node| node.metadata.name.clone()).map_err(|wait| wait.reason)
    }

    #[test]
    fn only_a_node_that_is_plainly_the_server_is_chosen() {
        assert_eq!(chosen(&[("rack-7.lab", "")]).unwrap(), "rack-7.lab");
        assert_eq!(chosen(&[("rack-7.lab", ""), ("rack-7", "")]).unwrap(), "rack-7");
        assert_eq!(chosen(&[]), Err("WaitingForNode"));
        assert_eq!(chosen(&[("rack-7", "other://1")]), Err("NodeHasOtherProviderID"));
        assert_eq!(chosen(&[("rack-7.a", ""), ("rack-7.b", "")]), Err("SeveralNodesMatch"));
    }
}
