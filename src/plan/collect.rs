//! What to do with a server of ours that no claim accounts for.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;

use super::{
    Node, Snapshot,
    cloud::{Power, Server},
    offering, order,
};
use crate::api::{
    Meta, NodeClaim, NodePool, labels,
    names::{TERMINATION_FINALIZER, annotation, label},
    node_claim::{ClaimResources, ClaimSpec},
};

pub enum Stray {
    /// A working node whose claim was lost gets a new one.
    Reclaim(Box<NodeClaim>),
    Delete,
    Keep(String),
}

/// The servers of ours that no claim accounts for, each with the name of the claim that its labels give.
pub fn strays(snapshot: &Snapshot) -> impl Iterator<Item = (&Server, &str)> {
    let recorded: HashSet<i64> = snapshot.claims.values().filter_map(|claim| claim.server_id()).collect();
    snapshot.servers.values().filter_map(move |server| {
        let name = server.claim(&snapshot.policy.cluster_name)?;
        // A claim without a server ID finds its server by name.
        let is_awaited =
            snapshot.claims.get(name).is_some_and(|claim| claim.server_id().is_none() && server.name == name);
        let is_accounted_for = recorded.contains(&server.id) || is_awaited || snapshot.is_unreadable("NodeClaim", name);
        (!is_accounted_for && server.power != Power::Deleting).then_some((&**server, name))
    })
}

/// `noticed` holds when each stray was first seen without a claim.
pub fn fate(snapshot: &Snapshot, server: &Server, name: &str, noticed: &BTreeMap<i64, Timestamp>) -> Stray {
    let node = snapshot.nodes.values().find(|node| node.server_id == Some(server.id) && node.deleted.is_none());
    let pool_name = server.labels.get(label::POOL).map_or("", String::as_str);
    let pool = snapshot.pools.get(pool_name).filter(|pool| pool.deleted().is_none());
    let waited =
        noticed.get(&server.id).is_some_and(|since| snapshot.has_passed(*since, snapshot.policy.orphan_grace_period));
    match (node, pool) {
        (Some(node), Some(pool)) if server.name == name && !snapshot.claims.contains_key(name) => {
            Stray::Reclaim(Box::new(claim_for(server, node, pool)))
        }
        (Some(node), _) => Stray::Keep(format!(
            "it is Node {}; restore NodePool {pool_name} to adopt it, or delete the Node to have it collected",
            node.name
        )),
        _ if server.protected => Stray::Keep("it is protected against deletion".to_owned()),
        _ if waited => Stray::Delete,
        _ => Stray::Keep("its grace period has not passed".to_owned()),
    }
}

/// Unstamped, so that it is adopted. Marked as adopted already, so that it is never launched.
fn claim_for(server: &Server, node: &Node, pool: &NodePool) -> NodeClaim {
    let template = &pool.spec.template;
    let mut spec = template.spec.clone();
    spec.startup_taints.clear();
    let is_the_claims =
        |key: &str| offering::is_offering_label(key) || spec.requirements.iter().any(|it| it.key == key);
    let mut all_labels = template.metadata.labels.clone();
    all_labels.extend(node.labels.clone().into_iter().filter(|(key, _)| is_the_claims(key)));
    all_labels.extend(labels([
        (label::POOL, pool.name()),
        (label::CLASS, pool.class_name()),
        (label::INSTANCE_TYPE, &server.server_type),
        (label::REGION, &server.location),
    ]));
    let mut claim = NodeClaim::new(&server.name, ClaimSpec { node: spec, resources: ClaimResources::default() });
    claim.metadata.labels = Some(all_labels);
    claim.metadata.annotations = Some(labels([(annotation::ADOPTED, "")]));
    claim.metadata.finalizers = Some(vec![TERMINATION_FINALIZER.to_owned()]);
    claim.metadata.owner_references = order::owned_by(pool);
    claim
}

/// Nodes that are being deleted and that only our finalizer holds, with no claim left to release it.
pub fn abandoned_nodes(snapshot: &Snapshot) -> impl Iterator<Item = &Node> {
    snapshot.nodes.values().map(|node| &**node).filter(|node| {
        node.deleted.is_some()
            && node.labels.contains_key(label::CLASS)
            && node.finalizers.iter().any(|held| held == TERMINATION_FINALIZER)
            && !snapshot.claims.values().any(|claim| claim.server_id() == node.server_id)
    })
}
