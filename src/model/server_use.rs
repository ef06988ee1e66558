//! The last check before any server is deleted: whether something still needs it.

use thiserror::Error;

use super::{
    Node, Pod, Snapshot,
    cloud::Server,
    volume::{self, Volume},
};
use crate::api::{Operator, names};

#[derive(Clone, Debug, Error, PartialEq)]
pub enum ServerUse {
    #[error(
        "pod {pod} waits for the volume of PersistentVolumeClaim {claim}, which only this node has; the server is \
         kept until the pod runs, or you delete the workload or that claim"
    )]
    LocalVolume { pod: String, claim: String },
    #[error("{0}; it runs pods, so the server is kept until you drain that Node")]
    UnrecognisedNode(String),
}

/// Every path that deletes a server asks this first.
pub fn check(snapshot: &Snapshot, server: &Server) -> Result<(), ServerUse> {
    if let Some(node) = unrecognised_node(snapshot, server)
        && node.ready
        && snapshot.pods_on(&node.name).any(|pod| pod.needs_another_node())
    {
        return Err(ServerUse::UnrecognisedNode(provider_id_problem(node, server)));
    }
    let name = snapshot.node_on(server).map_or(&server.name, |node| &node.name);
    for pod in snapshot.pods.values() {
        if let Some((_, usage)) = awaited_nodes(snapshot, pod).find(|(node, _)| node == name) {
            return Err(usage);
        }
    }
    Ok(())
}

/// A Node that has the server's name, but not its provider ID.
pub fn unrecognised_node<'a>(snapshot: &'a Snapshot, server: &Server) -> Option<&'a Node> {
    snapshot.nodes.get(&server.name).map(|node| &**node).filter(|node| node.server_id != Some(server.id))
}

pub fn provider_id_problem(node: &Node, server: &Server) -> String {
    let actual = match node.other_provider_id.clone().or(node.server_id.map(names::provider_id)) {
        Some(id) => format!("the provider ID {id}"),
        None => "no provider ID".to_owned(),
    };
    format!(
        "Node {} has {actual} instead of {}, which it gets if its kubelet runs with cloud-provider=external beside \
         Hetzner's cloud controller manager",
        node.name,
        names::provider_id(server.id)
    )
}

/// For a pod that has no node yet, the names of the nodes that alone hold one of its volumes.
pub fn awaited_nodes<'a>(snapshot: &'a Snapshot, pod: &'a Pod) -> impl Iterator<Item = (&'a str, ServerUse)> {
    let is_unbound = pod.node.is_none() && pod.deleted.is_none();
    pod.volume_claims.iter().filter(move |_| is_unbound).filter_map(move |claim| {
        Some((node_of_claim(snapshot, pod, claim)?, ServerUse::LocalVolume { pod: pod.key(), claim: claim.clone() }))
    })
}

/// A claim of the pod whose volume is on one node only, and outlives the pod.
pub fn local_claim<'a>(snapshot: &Snapshot, pod: &'a Pod) -> Option<&'a str> {
    let mut lasting = pod.volume_claims.iter().filter(|claim| !volume::is_ephemeral(pod, claim));
    lasting.find(|claim| node_of_claim(snapshot, pod, claim).is_some()).map(String::as_str)
}

pub fn holds_local_volumes(snapshot: &Snapshot, node: &Node) -> bool {
    snapshot.volumes.values().any(|volume| only_node(snapshot, volume) == Some(&node.name))
}

fn node_of_claim<'a>(snapshot: &'a Snapshot, pod: &Pod, name: &str) -> Option<&'a str> {
    let claim = volume::claim_of(snapshot, pod, name).filter(|claim| !claim.unusable)?;
    match &claim.volume {
        Some(volume) => only_node(snapshot, snapshot.volumes.get(volume)?),
        None => only_node(snapshot, claim.promised.as_ref()?),
    }
}

/// Each storage driver has a label of its own for this, but all give it the node's name as its value.
fn only_node<'a>(snapshot: &Snapshot, volume: &'a Volume) -> Option<&'a str> {
    let [term] = volume.nodes.as_deref()? else { return None };
    // Hetzner's own volumes are bound to a location, which saves searching for most.
    let is_a_node = |name: &str| {
        !snapshot.catalogue.locations.contains_key(name)
            && (snapshot.nodes.contains_key(name) || snapshot.servers.values().any(|server| server.name == name))
    };
    term.iter().find_map(|requirement| match requirement.values.as_slice() {
        [name] if requirement.operator == Operator::In && is_a_node(name) => Some(name.as_str()),
        _ => None,
    })
}
