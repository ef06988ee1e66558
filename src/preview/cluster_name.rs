//! Whether the cluster's name is its own. A controller deletes the servers with its name that it does not know.

use crate::model::{Snapshot, cloud::Power, ownership};

/// Why the name is probably wrong, or another cluster's.
pub fn doubt(snapshot: &Snapshot) -> Option<String> {
    let name = &snapshot.policy.cluster_name;
    let orphans = ownership::orphans(snapshot).map(|(server, _)| server);
    let strangers = orphans.filter(|server| snapshot.node_on(server).is_none());
    let strangers: Vec<String> = strangers.map(|server| format!("server {} ({})", server.id, server.name)).collect();
    let all = snapshot.servers.values().filter(|server| server.power != Power::Deleting).count();
    let working = || snapshot.claims.values().filter(|it| snapshot.node_of(it).is_some_and(|node| node.ready));
    // With none that belongs here, they are more likely another cluster's than leftovers.
    if !strangers.is_empty() && strangers.len() == all {
        Some(format!(
            "every server with the name {name} has neither claim nor Node here: {}; if another cluster has that name, \
             choose another CLUSTER_NAME, or each will delete the other's servers; if they are leftovers, delete them",
            strangers.join(", ")
        ))
    } else if working().next().is_some() && working().all(|claim| snapshot.server_of(claim).is_none()) {
        let fix = "use the CLUSTER_NAME and the project that they were created with";
        Some(format!("no NodeClaim's server carries the name {name}; {fix}"))
    } else {
        None
    }
}
