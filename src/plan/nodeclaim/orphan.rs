//! What to do with a server of ours that no claim accounts for.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::{
    api::{
        Meta, NodeClaim, NodePool, Taint,
        condition::{self, State},
        labels,
        names::{self, TERMINATION_FINALIZER, annotation, label},
        node_claim::{ClaimResources, ClaimSpec, ClaimStatus},
        node_class::ZoneStyle,
    },
    model::{
        Node, Snapshot,
        cloud::Server,
        identity,
        ownership::{has_joined, orphans, staying_node},
        server_use,
    },
    plan::{capacity::offering, provisioning::planned_claim},
};

pub enum OrphanFate {
    /// A working node whose claim was lost gets a new one.
    Reclaim(Box<NodeClaim>),
    Delete,
    Keep(String),
}

/// Since when each orphan has had no Node either. However long it has lacked a claim, its Node gets time to return.
pub fn without_node_since(snapshot: &Snapshot, earlier: &BTreeMap<i64, Timestamp>) -> BTreeMap<i64, Timestamp> {
    let lost = orphans(snapshot).filter(|(server, _)| staying_node(snapshot, server).is_none());
    lost.map(|(server, _)| (server.id, *earlier.get(&server.id).unwrap_or(&snapshot.now))).collect()
}

/// Whether the claim has come from a backup with an owner that is no more. Kubernetes is about to delete it, and the
/// server would go too if the claim had recorded it.
pub fn is_doomed_copy(snapshot: &Snapshot, claim: &NodeClaim, server: &Server) -> bool {
    let mut owners = claim.metadata.owner_references.iter().flatten().filter(|owner| owner.kind == "NodePool");
    let uid_of = |pool: &str| snapshot.pools.get(pool)?.metadata.uid.as_ref();
    owners.any(|owner| uid_of(&owner.name) != Some(&owner.uid))
        && !snapshot.is_owner_of(claim)
        && has_joined(snapshot, claim, server)
}

/// `since` is from [`without_node_since`].
pub fn fate(snapshot: &Snapshot, server: &Server, name: &str, since: &BTreeMap<i64, Timestamp>) -> OrphanFate {
    let node = staying_node(snapshot, server);
    let pool_name = server.labels.get(label::POOL).map_or("", String::as_str);
    let pool = snapshot.pools.get(pool_name).filter(|pool| pool.deleted().is_none());
    let has_grace_period_passed =
        since.get(&server.id).is_some_and(|since| snapshot.has_passed(*since, snapshot.policy.orphan_grace_period));
    match (node, pool) {
        (Some(node), Some(pool)) if server.name == name && !snapshot.claims.contains_key(name) => {
            OrphanFate::Reclaim(Box::new(claim_for(snapshot, server, node, pool)))
        }
        (Some(node), _) => OrphanFate::Keep(format!(
            "it is Node {}; restore NodePool {pool_name} to adopt it, or delete the Node to have it collected",
            node.name
        )),
        _ if let Some(node) = server_use::unrecognised_node(snapshot, server)
            && node.ready
            && node.server_id.is_none() =>
        {
            OrphanFate::Keep(server_use::provider_id_problem(node, server))
        }
        _ if let Err(usage) = server_use::check(snapshot, server) => OrphanFate::Keep(usage.to_string()),
        _ if server.cluster_id().is_none() && identity::shared_name(snapshot).is_some() => {
            OrphanFate::Keep("it has no cluster ID, and another cluster has this one's name".to_owned())
        }
        _ if server.protected => OrphanFate::Keep("it is protected against deletion".to_owned()),
        _ if has_grace_period_passed => OrphanFate::Delete,
        _ => OrphanFate::Keep("its grace period has not passed".to_owned()),
    }
}

/// A new claim for a working node. It has no hash, so that it is adopted, and is marked as adopted already, so that no
/// server is ever launched for it.
pub fn claim_for(snapshot: &Snapshot, server: &Server, node: &Node, pool: &NodePool) -> NodeClaim {
    let template = &pool.spec.template;
    let mut spec = template.spec.clone();
    spec.startup_taints.clear();
    let is_the_claims =
        |key: &str| offering::is_offering_label(key) || spec.requirements.iter().any(|it| it.key == key);
    let mut all_labels = template.metadata.labels.clone();
    if let Some(server_type) = snapshot.catalogue.server_type(&server.server_type) {
        all_labels.extend(offering::labels_of(server_type, &server.location, ZoneStyle::Location));
    }
    all_labels.extend(node.labels.clone().into_iter().filter(|(key, _)| is_the_claims(key)));
    all_labels.extend(labels([
        (label::POOL, pool.name()),
        (label::CLASS, pool.class_name()),
        (label::INSTANCE_TYPE, &server.server_type),
        (label::REGION, &server.location),
    ]));
    let mut claim = NodeClaim::new(&server.name, ClaimSpec { node: spec, resources: ClaimResources::default() });
    claim.metadata.labels = Some(all_labels);
    let mut annotations = template.metadata.annotations.clone();
    annotations.insert(annotation::ADOPTED.to_owned(), String::new());
    claim.metadata.annotations = Some(annotations);
    claim.metadata.finalizers = Some(vec![TERMINATION_FINALIZER.to_owned()]);
    claim.metadata.owner_references = planned_claim::owned_by(pool);
    claim.metadata.owner_references.get_or_insert_default().extend(snapshot.as_owner());
    claim
}

pub fn is_in_service(node: &Node) -> bool {
    node.ready && !node.taints.iter().any(Taint::is_ephemeral)
}

/// The status for the new claim of a working node. It skips the launch and the join, whose timeouts delete servers.
pub fn status_for(snapshot: &Snapshot, claim: &NodeClaim, server: &Server, node: &Node) -> Option<ClaimStatus> {
    if !claim.is_adopted() || claim.is_initialized() || claim.deleted().is_some() || !is_in_service(node) {
        return None;
    }
    let mut status = ClaimStatus {
        node_name: Some(node.name.clone()),
        provider_id: Some(names::provider_id(server.id)),
        image_id: server.image.map(|(id, _)| id.to_string()),
        capacity: node.capacity.to_quantities(),
        allocatable: node.allocatable.to_quantities(),
        ..claim.status.clone().unwrap_or_default()
    };
    for kind in [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED, condition::READY] {
        status.conditions.set(kind, State::True, claim.generation(), snapshot.now);
    }
    Some(status)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        plan::provisioning,
        simulate::world::{World, server_type},
    };

    #[test]
    fn the_grace_period_of_a_server_that_has_long_had_no_claim_begins_when_its_node_goes() {
        let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
        world.set_pool("web", json!({"replicas": 1}));
        world.carry_out(provisioning::plan(&world.snapshot).claims);
        world.snapshot.claims.clear();
        world.snapshot.pools.clear();
        let mut since = BTreeMap::new();
        let grace = world.snapshot.policy.orphan_grace_period;
        let mut is_deleted_after = |world: &mut World, wait| {
            world.wait(wait);
            since = without_node_since(&world.snapshot, &since);
            let (server, name) = orphans(&world.snapshot).next().unwrap();
            matches!(fate(&world.snapshot, server, name, &since), OrphanFate::Delete)
        };
        assert!(!is_deleted_after(&mut world, grace) && !is_deleted_after(&mut world, grace * 2));

        let (name, node) = world.snapshot.nodes.get_min().cloned().unwrap();
        world.snapshot.nodes.insert(name, Node { server_id: None, ..Node::clone(&node) }.into());
        assert!(!is_deleted_after(&mut world, grace) && !is_deleted_after(&mut world, grace * 2), "it is still Ready");
        world.snapshot.nodes.insert(node.name.clone(), node);
        assert!(!is_deleted_after(&mut world, grace));

        world.snapshot.nodes.clear();
        assert!(!is_deleted_after(&mut world, grace / 10));
        assert!(is_deleted_after(&mut world, grace * 2));
    }
}
