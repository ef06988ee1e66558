//! Whether the cluster's name is its own.

use crate::model::{Snapshot, cloud::Power, identity, ownership};

/// Warns if none of this cluster's servers carries the name, or if only another cluster's servers seem to.
pub fn doubt(snapshot: &Snapshot) -> Option<String> {
    let name = &snapshot.policy.cluster_name;
    let orphans = ownership::orphans(snapshot).map(|(server, _)| server);
    let without_node = orphans.filter(|server| snapshot.node_on(server).is_none());
    let orphans: Vec<String> = without_node.map(|server| format!("server {} ({})", server.id, server.name)).collect();
    let all = snapshot.servers.values().filter(|server| server.power != Power::Deleting).count();
    let working = || snapshot.claims.values().filter(|it| snapshot.node_of(it).is_some_and(|node| node.ready));
    // If only orphans carry the name, they are more likely another cluster's servers than leftovers.
    if !orphans.is_empty() && orphans.len() == all {
        Some(format!(
            "every server with the name {name} has neither claim nor Node here: {}; if another cluster has that name, \
             choose another CLUSTER_NAME; if they are leftovers, delete them",
            orphans.join(", ")
        ))
    } else if working().next().is_some() && working().all(|claim| snapshot.server_of(claim).is_none()) {
        let fix = "use the CLUSTER_NAME and the project that they were created with";
        Some(format!("no NodeClaim's server carries the name {name}; {fix}"))
    } else {
        identity::shared_name(snapshot)
    }
}
