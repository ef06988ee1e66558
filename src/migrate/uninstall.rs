//! Which servers uninstalling concerns, and what speaks against it.

use serde::Serialize;

use super::takeover::{CONTROLLER, released_node};
use crate::{
    api::names::{TERMINATION_FINALIZER, label},
    model::{Node, Snapshot, cloud::Server, identity, node::NodeEdit},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum ServerFate {
    Release,
    Delete,
}

/// This cluster's servers, whoever launched them.
pub fn own_servers(snapshot: &Snapshot) -> Vec<&Server> {
    let of_others = identity::of_other_clusters(snapshot);
    let is_own = |server: &&Server| !of_others.iter().any(|other| other.id == server.id);
    snapshot
        .servers
        .values()
        .map(|server| &**server)
        .filter(|it| snapshot.claim_name_on(it).is_some())
        .filter(is_own)
        .collect()
}

/// The pods that would be lost with the server.
pub fn workload_pods(snapshot: &Snapshot, server: &Server) -> usize {
    let Some(node) = snapshot.node_on(server) else { return 0 };
    snapshot.pods_on(&node.name).filter(|pod| !pod.belongs_to_node() && pod.deleted.is_none()).count()
}

/// Each with what to do about it.
pub fn obstacles(snapshot: &Snapshot, fate: ServerFate) -> Vec<String> {
    let mut obstacles = Vec::new();
    let (key, value) = CONTROLLER;
    if let Some(pod) = snapshot.pods.values().find(|pod| pod.profile.labels.get(key).is_some_and(|it| it == value)) {
        let stop = format!("kubectl -n {} scale deployment/zimmerer --replicas=0", pod.profile.namespace);
        obstacles.push(format!("zimmerer's pod {} is still there; run {stop}, and wait for it to go", pod.name));
    }
    obstacles.extend(snapshot.unreadable.keys().map(|object| format!("{object} cannot be read; correct or delete it")));
    for server in own_servers(snapshot).into_iter().filter(|_| fate == ServerFate::Delete) {
        let name = &server.name;
        if server.protected {
            obstacles.push(format!("server {name} is protected against deletion; lift that"));
        } else if workload_pods(snapshot, server) > 0 {
            obstacles.push(format!("server {name} still runs pods; move them off with kubectl drain"));
        }
    }
    obstacles
}

/// What takes zimmerer's marks off a Node. `None` if it has none.
pub fn node_edit(snapshot: &Snapshot, node: &Node) -> Option<NodeEdit> {
    let has_claim = node.server_id.is_some() && snapshot.claims.values().any(|it| it.server_id() == node.server_id);
    let is_marked = node.labels.contains_key(label::CLASS)
        || node.server_id.is_some() && node.finalizers.iter().any(|it| it == TERMINATION_FINALIZER);
    if !has_claim && !is_marked {
        return None;
    }
    // Kubernetes would delete the Node with a claim that owns it.
    let owners: Vec<_> = node.owners.iter().filter(|it| it.kind != "NodeClaim").cloned().collect();
    Some(NodeEdit { owners: (owners != node.owners).then_some(owners), ..released_node(node) })
}
