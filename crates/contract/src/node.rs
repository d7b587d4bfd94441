//! Finds a server's Node and gives it the providerID, by which Cluster API then finds it.

use std::sync::Arc;

use corten_api::{Key, core::Node};
use corten_controller::{Patch, Wait, Waker};
use serde_json::json;

use crate::workload::Workload;

/// How to recognise a server's Node before it has a providerID.
#[derive(Clone, Debug, PartialEq)]
pub enum Identity {
    /// The Node has the server's host name, in any letter case, with or without a domain.
    Hostname(String),
}

pub(crate) fn lookup_values(node: &Node) -> Vec<Key> {
    let id = Some(&node.spec.provider_id).filter(|id| !id.is_empty());
    [Some(by_hostname(&node.metadata.name)), id.map(|id| by_provider_id(id))].into_iter().flatten().collect()
}

fn by_provider_id(id: &str) -> Key {
    Key::new("id", id)
}

fn by_hostname(name: &str) -> Key {
    Key::new("host", &name.split('.').next().unwrap_or(name).to_lowercase())
}

pub(crate) async fn link(
    workload: &Workload,
    identity: &Identity,
    provider_id: &str,
    waker: &Waker,
) -> Result<(), Wait> {
    if !workload.lookup.get(&by_provider_id(provider_id), waker).is_empty() {
        return Ok(());
    }
    let Identity::Hostname(hostname) = identity;
    let candidates = workload.lookup.get(&by_hostname(hostname), waker);
    let node = choose(&candidates, hostname)?;
    workload.nodes.patch(&node.metadata, Patch::Merge(json!({ "spec": { "providerID": provider_id } }))).await?;
    Ok(())
}

fn choose<'a>(candidates: &'a [Arc<Node>], hostname: &str) -> Result<&'a Node, Wait> {
    let unclaimed: Vec<_> = candidates.iter().filter(|node| node.spec.provider_id.is_empty()).collect();
    let exact = unclaimed.iter().find(|node| node.metadata.name.eq_ignore_ascii_case(hostname));
    match (exact, unclaimed.as_slice(), candidates) {
        (Some(node), ..) | (_, [node], _) => Ok(node),
        (_, _, []) => Err(Wait::on(
            "WaitingForNode",
            format!(
                "No Node named {hostname} has registered yet. If this lasts, read /var/log/cloud-init-output.log on the server"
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
            format!("Several Nodes are named {hostname}.*; delete those that are not this server"),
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
                spec: NodeSpec { provider_id: id.into() },
                ..Node::default()
            })
        };
        let nodes: Vec<_> = nodes.iter().map(node).collect();
        choose(&nodes, "Rack-7").map(|node| node.metadata.name.clone()).map_err(|wait| wait.reason)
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
