//! Signs that the token or the cluster's name does not belong to this cluster alone.

use std::collections::BTreeSet;

use super::{
    Snapshot,
    cloud::{Power, Server},
    ownership::{self, CLOCK_SKEW},
};
use crate::api::{Labels, Meta, NodeClaim, condition, names::label, span};

/// Says so if Nodes of ours are Ready, and yet Hetzner knows none of our servers.
pub fn wrong_project(snapshot: &Snapshot) -> Option<String> {
    let is_known = |id: i64| snapshot.servers.contains_key(&id) || snapshot.unlisted_servers.contains(&id);
    let claims = || snapshot.claims.values();
    let listed = snapshot.servers_listed_at?;
    if claims().filter_map(|claim| claim.server_id()).any(is_known) {
        return None;
    }
    // A server may be newer than the listing, and the Node of one that we have just deleted is Ready for a while yet.
    let is_at_work = |claim: &NodeClaim| {
        claim.conditions().true_since(condition::LAUNCHED).is_some_and(|launched| launched < listed)
            && !claim.conditions().is_true(condition::DRAINED)
            && snapshot.node_of(claim).is_some_and(|node| node.ready)
    };
    let claim = claims().find(|claim| is_at_work(claim))?;
    Some(format!(
        "the token's Hetzner project has none of this cluster's servers, although Nodes such as {} are Ready; no \
         server is launched and no node is given up until the token is one of the project that they run in",
        claim.name()
    ))
}

/// The servers with this cluster's name that another cluster must have launched.
pub fn of_other_clusters(snapshot: &Snapshot) -> Vec<&Server> {
    let named = snapshot.servers.values().filter(|it| it.claim(&snapshot.policy.cluster_name).is_some());
    let mut servers: Vec<&Server> =
        named.map(|server| &**server).filter(|server| snapshot.claim_name_on(server).is_none()).collect();
    let Some(cluster) = snapshot.system_namespace() else { return servers };
    servers.extend(ownership::orphans(snapshot).map(|(server, _)| server).filter(|server| {
        server.cluster_id().is_none()
            && span::between(server.created, cluster.created) > CLOCK_SKEW
            && snapshot.node_on(server).is_none()
    }));
    servers
}

/// Says so if another cluster has this one's name, or had it before a restore.
pub fn shared_name(snapshot: &Snapshot) -> Option<String> {
    let servers = of_other_clusters(snapshot);
    let example = servers.first()?;
    let ids: BTreeSet<&str> = servers.iter().filter_map(|server| server.cluster_id()).collect();
    let if_restored = match ids.first() {
        Some(id) => format!("if this cluster was restored from that one's backup, set PREVIOUS_CLUSTER_ID={id}"),
        None => "if they are leftovers, delete them".to_owned(),
    };
    Some(format!(
        "another cluster's servers have the name {} too, such as server {} ({}), and all {} are left alone; give each \
         cluster its own CLUSTER_NAME, or {if_restored}",
        snapshot.policy.cluster_name,
        example.id,
        example.name,
        servers.len()
    ))
}

/// All of the server's labels, if it is proven to be ours and lacks this cluster's ID or its claim's pool.
pub fn corrected_labels(snapshot: &Snapshot, server: &Server) -> Option<Labels> {
    let name = snapshot.claim_name_on(server).filter(|_| server.power != Power::Deleting)?;
    let claim = snapshot.claims.get(name).filter(|claim| claim.server_id() == Some(server.id));
    if claim.is_some_and(|claim| claim.deleted().is_some()) || (claim.is_none() && server.cluster_id().is_none()) {
        return None;
    }
    let mut labels = server.labels.clone();
    labels.insert(label::SERVER_CLUSTER_ID.to_owned(), snapshot.cluster_id()?.to_owned());
    if let Some(pool) = claim.and_then(|claim| claim.pool_name()) {
        labels.insert(label::POOL.to_owned(), pool.to_owned());
    }
    (labels != server.labels).then_some(labels)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simulate::test_cluster::TestCluster;

    #[test]
    fn only_a_ready_node_that_the_listing_should_have_had_shows_a_wrong_project() {
        let mut cluster = TestCluster::running(1, "cx23");
        let name = cluster.only_claim_of("web");
        let snapshot = cluster.snapshot_mut();
        snapshot.servers.clear();
        snapshot.servers_listed_at = Some(snapshot.claims[&name].created());
        assert_eq!(wrong_project(snapshot), None);
        snapshot.servers_listed_at = Some(snapshot.now);
        assert!(wrong_project(snapshot).is_some());
        cluster.node_mut(&name).ready = false;
        assert_eq!(wrong_project(cluster.snapshot()), None);
    }
}
