//! What would follow from applying manifests. The JSON form is part of the public contract.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use super::{
    buffers::{self, BufferReport},
    deleted_pools::{self, PoolDeletion},
    due,
    gaps::{self, Gap},
    projection::{self, Departure, Projection},
};
use crate::{
    api::{Meta, records::Reason},
    model::{
        Pod, Snapshot,
        billing::Tariff,
        cloud::Unavailable,
        fleet::{Fleet, StateNode},
    },
    plan::{
        capacity::offering::{self, Offering},
        disruption::method,
        scheduling::{NewNode, UnschedulableReason},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub nodes: Vec<NodeChange>,
    /// The servers that would be launched, as replacements and for pods.
    pub servers: Vec<Servers>,
    pub unschedulable: Vec<Unschedulable>,
    /// The workloads that would be without a Ready pod for a while.
    pub gaps: Vec<Gap>,
    pub warnings: Vec<String>,
    pub deleted_pools: Vec<PoolDeletion>,
    /// As they are in the end.
    pub buffers: Vec<BufferReport>,
    pub currency: String,
    /// What the nodes cost now.
    pub before: Tariff,
    /// What they would come to cost without the manifests.
    pub without_edit: Tariff,
    pub after: Tariff,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeChange {
    pub claim: String,
    pub node: Option<String>,
    pub pool: Option<String>,
    pub action: NodeAction,
    pub reason: Option<String>,
    pub fields: Vec<String>,
    /// This would happen without the manifests too.
    pub already_due: bool,
    pub blocker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeAction {
    Replace,
    #[serde(rename = "mend")]
    UpdateInPlace,
    /// It goes, and no server is launched in its place.
    Remove,
    /// It would go without the manifests, and stays with them.
    Keep,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    pub pool: String,
    pub server_type: String,
    pub location: String,
    pub count: usize,
    /// How many of them would be launched without the manifests too.
    pub already_due: usize,
    pub pods: usize,
    #[serde(flatten)]
    pub cost: Tariff,
}

#[derive(Serialize)]
pub struct Unschedulable {
    /// One of the pods, which are all alike.
    pub pod: String,
    pub count: usize,
    pub reasons: Vec<UnschedulableReason>,
    /// They are a CapacityBuffer's.
    #[serde(rename = "virtual")]
    pub is_virtual: bool,
}

impl NodeAction {
    pub fn takes_the_node(self) -> bool {
        matches!(self, Self::Replace | Self::Remove)
    }
}

impl Servers {
    pub(super) fn of_new_node(node: &NewNode) -> Self {
        let offering = &node.option.offering;
        Self {
            pool: node.option.pool.name().to_owned(),
            server_type: offering.server_type.name.clone(),
            location: offering.location.to_owned(),
            count: 1,
            already_due: 0,
            pods: node.pods.iter().filter(|pod| !pod.is_virtual()).count(),
            cost: node.tariff(),
        }
    }

    fn of_node(snapshot: &Snapshot, node: &StateNode) -> Self {
        Self {
            pool: node.pool.map(Meta::name).unwrap_or_default().to_owned(),
            server_type: node.server_type().unwrap_or_default().to_owned(),
            location: node.location().unwrap_or_default().to_owned(),
            count: 1,
            already_due: 0,
            pods: node.movable_pods().count(),
            cost: node.tariff(snapshot).unwrap_or_default(),
        }
    }

    fn key(&self) -> [String; 3] {
        [&self.pool, &self.server_type, &self.location].map(String::clone)
    }

    /// One entry for each pool, server type and location.
    pub(super) fn merged(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut merged: BTreeMap<[String; 3], Self> = BTreeMap::new();
        for servers in all {
            let key = servers.key();
            let Self { count, pods, cost, .. } = servers;
            let add = |sum: &mut Self| {
                (sum.count, sum.pods, sum.cost) = (sum.count + count, sum.pods + pods, sum.cost + cost)
            };
            merged.entry(key).and_modify(add).or_insert(servers);
        }
        merged.into_values().collect()
    }
}

/// All that follows, until the controller has nothing left to do.
pub fn of(before: &Snapshot, after: &Snapshot) -> Preview {
    with_stock_in_mind(before, after, to_the_end)
}

/// Leaves out expiry, empty nodes and consolidation, and takes only a moment.
pub fn due_now(snapshot: &Snapshot) -> Preview {
    with_stock_in_mind(snapshot, snapshot, due::of)
}

/// Counts on an offering that may be sold out only where no other would do.
fn with_stock_in_mind(
    before: &Snapshot,
    after: &Snapshot,
    of_offerings_in_stock: fn(&Snapshot, &Snapshot) -> Preview,
) -> Preview {
    let mut hopeful = of_offerings_in_stock(before, after);
    let fleet = Fleet::new(after);
    let mut scarce: Vec<Offering> =
        after.classes.values().flat_map(|class| offering::of_class(&fleet, class)).collect();
    scarce.retain(|offering| offering.is_scarce);
    let is_scarce =
        |it: &&Servers| scarce.iter().any(|its| its.server_type.name == it.server_type && its.location == it.location);
    let named: BTreeSet<String> =
        hopeful.servers.iter().filter(is_scarce).map(|it| format!("{} in {}", it.server_type, it.location)).collect();
    if named.is_empty() {
        return hopeful;
    }
    let named = Vec::from_iter(named).join(", ");

    let mut without = after.clone();
    for offering in &scarce {
        let (server_type, location) = (offering.server_type.name.clone(), offering.location.to_owned());
        without.unavailable_offerings.insert(Unavailable::Offering { server_type, location }, Timestamp::MAX);
    }
    let mut realistic = of_offerings_in_stock(before, &without);
    let left_undone = |it: &Preview| {
        it.unschedulable.iter().map(|pods| pods.count).sum::<usize>()
            + it.nodes.iter().filter(|node| node.blocker.is_some()).count()
    };
    if realistic.servers.is_empty() || left_undone(&realistic) > left_undone(&hopeful) {
        hopeful.warnings.push(format!("{named} may be sold out, and no other server type would do"));
        return hopeful;
    }
    realistic
        .warnings
        .push(format!("{named} may be sold out, so this counts on other servers; it is still tried first"));
    realistic
}

fn to_the_end(before: &Snapshot, edited: &Snapshot) -> Preview {
    let after = &deleted_pools::followed(edited);
    let project = |snapshot: &Snapshot| projection::of(&due::with_claims_judged(before, snapshot), |_| {});
    let unedited = Snapshot { unavailable_offerings: after.unavailable_offerings.clone(), ..before.clone() };
    let (mut with_edit, without_edit) = (project(after), project(&deleted_pools::followed(&unedited)));
    // A pod that stays pending either way is not the manifests' doing.
    for (key, pod) in without_edit.snapshot.pods.iter().filter(|(_, pod)| pod.is_waiting()) {
        if with_edit.snapshot.pods.get(key).is_some_and(|same| same.is_waiting() && same.uid == pod.uid) {
            with_edit.snapshot.pods.remove(key);
        }
    }
    // A node that is blocked is still due, and goes once the block is lifted.
    let left_due = |projection: &Projection| due::of(&projection.snapshot, &projection.snapshot);
    let (mut left, left_without_edit) = (left_due(&with_edit), left_due(&without_edit));
    // Nor is the room that a buffer lacks either way.
    let lacking_anyway = &left_without_edit.unschedulable;
    left.unschedulable.retain(|pods| {
        !pods.is_virtual || !lacking_anyway.iter().any(|it| it.pod == pods.pod && it.count >= pods.count)
    });
    let goes_anyway = |claim: &str| {
        without_edit.departures.contains_key(claim)
            || left_without_edit.nodes.iter().any(|node| node.claim == claim && node.action.takes_the_node())
    };

    let now = due::of(before, after);
    let mut due_by_claim: BTreeMap<String, NodeChange> =
        now.nodes.into_iter().map(|it| (it.claim.clone(), it)).collect();
    let fleet = Fleet::new(after);
    let mut nodes = Vec::new();
    let mut moved: Vec<&Pod> = Vec::new();
    for node in fleet.state_nodes.iter().filter(|node| node.claim.is_some() && !node.is_deleting()) {
        let claim = node.name();
        let mut change = match (with_edit.departures.get(claim), due_by_claim.remove(claim)) {
            (Some(departure), due) => departing(after, node, *departure, due),
            (None, Some(due)) => due,
            (None, None) if let Some(blocker) = deleted_pools::blocker(&with_edit, claim) => {
                let departure = Departure { reason: Reason::PoolDeleted, is_replaced: false };
                NodeChange { blocker: Some(blocker), ..departing(after, node, departure, None) }
            }
            (None, None) if goes_anyway(claim) => unchanged(node),
            (None, None) => continue,
        };
        if change.action.takes_the_node() {
            change.already_due |= goes_anyway(claim);
            moved.extend(node.movable_pods());
        }
        nodes.push(change);
    }

    let mut servers = launched(before, &with_edit, left.servers);
    for anyway in launched(before, &without_edit, left_without_edit.servers) {
        if let Some(same) = servers.iter_mut().find(|it| it.key() == anyway.key()) {
            same.already_due = same.count.min(anyway.count);
        }
    }
    let mut warnings = Vec::new();
    if !with_edit.has_ended {
        warnings.push("the cluster is too large to follow to the end, so more nodes may go than are listed".to_owned());
    }
    Preview {
        nodes,
        servers,
        unschedulable: left.unschedulable,
        gaps: gaps::of(after, &moved),
        warnings,
        deleted_pools: deleted_pools::describe(before, after),
        buffers: buffers::of(&Snapshot { now: after.now, buffers: after.buffers.clone(), ..with_edit.snapshot }),
        without_edit: left_without_edit.after,
        after: left.after,
        currency: now.currency,
        before: now.before,
    }
}

/// The servers that are new in the end, and those that are `still_due` then.
fn launched(before: &Snapshot, projection: &Projection, still_due: Vec<Servers>) -> Vec<Servers> {
    let fleet = Fleet::new(&projection.snapshot);
    let new_nodes = fleet.state_nodes.iter().filter(|it| it.claim.is_some() && !before.claims.contains_key(it.name()));
    Servers::merged(new_nodes.map(|node| Servers::of_node(&projection.snapshot, node)).chain(still_due))
}

fn unchanged(node: &StateNode) -> NodeChange {
    NodeChange {
        claim: node.name().to_owned(),
        node: node.node.map(|node| node.name.clone()),
        pool: node.claim.and_then(|claim| claim.pool_name()).map(Into::into),
        action: NodeAction::Keep,
        reason: None,
        fields: Vec::new(),
        already_due: false,
        blocker: None,
    }
}

/// `due` tells of the node's drift, and of what holds it up for now.
fn departing(snapshot: &Snapshot, node: &StateNode, departure: Departure, due: Option<NodeChange>) -> NodeChange {
    let Departure { reason, is_replaced } = departure;
    if let Some(due) = due.filter(|due| due.action.takes_the_node()) {
        return NodeChange { action: if reason == Reason::Empty { NodeAction::Remove } else { due.action }, ..due };
    }
    let pause = method::pause(snapshot).filter(|_| reason != Reason::Unhealthy);
    NodeChange {
        action: if is_replaced || reason.is_rollout() { NodeAction::Replace } else { NodeAction::Remove },
        reason: Some(reason.to_string()),
        blocker: pause.map(|blocker| blocker.to_string()),
        ..unchanged(node)
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use serde_json::json;

    use super::*;
    use crate::{
        api::names::annotation,
        plan::provisioning,
        simulate::world::{World, server_type},
    };

    fn static_pool(nodes: u32) -> World {
        let mut world = World::new(vec![server_type("small", 2, 4.0, 0.01)]);
        world.set_pool("base", json!({"replicas": nodes}));
        world.carry_out(provisioning::plan(&world.snapshot).claims);
        world.wait(Duration::from_secs(60));
        world
    }

    fn resized(world: &mut World, replicas: u32) -> Preview {
        let before = world.snapshot.clone();
        world.set_pool("base", json!({"replicas": replicas}));
        of(&before, &world.snapshot)
    }

    #[test]
    fn nodes_that_a_static_pool_is_shedding_anyway_are_already_due() {
        let mut world = static_pool(4);
        let mut due = |replicas| {
            let mut nodes = resized(&mut world, replicas).nodes;
            nodes.retain(|node| node.action != NodeAction::Keep);
            assert!(nodes.iter().all(|node| node.action == NodeAction::Remove));
            (nodes.iter().filter(|node| node.already_due).count(), nodes.len())
        };
        assert_eq!([due(2), due(2), due(1), due(3)], [(0, 2), (2, 2), (2, 3), (1, 1)]);
    }

    #[test]
    fn a_protected_node_is_passed_over_as_the_controller_would() {
        let mut world = static_pool(2);
        let first = resized(&mut world, 1).nodes.remove(0).claim;
        let claim = Arc::make_mut(world.snapshot.claims.get_mut(&first).unwrap());
        claim.metadata.annotations.get_or_insert_default().insert(annotation::DO_NOT_DISRUPT.into(), "true".into());

        let nodes = resized(&mut world, 1).nodes;
        assert!(nodes.len() == 1 && nodes[0].claim != first && nodes[0].blocker.is_none());
        let nodes = resized(&mut world, 0).nodes;
        assert!(nodes.len() == 2 && nodes.iter().any(|node| node.claim == first && node.blocker.is_some()));
    }

    #[test]
    fn pods_that_differ_only_in_dra_or_extended_resources_get_their_own_reasons() {
        let mut world = World::new(vec![server_type("small", 2, 4.0, 0.01)]);
        world.set_pool("web", json!({}));
        let before = world.snapshot.clone();
        let needing = |name: &str| json!({"containers": [{"name": "main", "resources": {"limits": {name: "1"}}}]});
        let claiming = json!({"containers": [{"name": "main"}], "resourceClaims": [{"name": "device"}]});
        let specs = [needing("a.example/gpu"), needing("a.example/gpu"), needing("a.example/fpga"), claiming];
        for (index, spec) in specs.into_iter().enumerate() {
            let pod = world.read_pod(json!({"metadata": {"name": format!("pod-{index}")}, "spec": spec}));
            world.put_pod(pod);
        }

        let groups = of(&before, &world.snapshot).unschedulable;
        let count = |text| groups.iter().find(|it| it.reasons[0].reason.contains(text)).map(|it| it.count);
        assert_eq!([count("gpu"), count("fpga"), count("DRA")], [Some(2), Some(1), Some(1)]);
    }
}
