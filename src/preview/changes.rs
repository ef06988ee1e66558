//! What would follow from applying manifests. The JSON form is part of the public contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::gaps::{self, Gap};
use crate::{
    api::{Meta, NodeClaim, NodePool, condition, names::annotation},
    model::{
        Pod, Snapshot,
        billing::Tariff,
        cloud::Unavailable,
        fleet::{Fleet, NodeIndex},
    },
    plan::{
        capacity::offering::{self, Offering},
        disruption::{
            self,
            method::surplus::{self, SurplusChoice},
            replacement::{self, Replacement},
            rollout,
        },
        nodeclaim::drift::{self, Drift},
        nodepool,
        provisioning::{
            self,
            baseline::{self, Baseline},
            replicas,
        },
        scheduling::{NewNode, Scheduler, Simulation, UnschedulableReason},
    },
};

const MOST_REPLICAS: usize = 10_000;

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
    pub currency: String,
    pub before: Tariff,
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
    /// Its static pool would have too many nodes.
    Remove,
    /// The node is drifted now, and would match again.
    Keep,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    pub pool: String,
    pub server_type: String,
    pub location: String,
    pub count: usize,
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
}

fn action_for(drift: &Drift) -> NodeAction {
    if drift.needs_replacement() {
        NodeAction::Replace
    } else if drift.needs_update_in_place() {
        NodeAction::UpdateInPlace
    } else {
        NodeAction::Keep
    }
}

/// `after`, with each claim given the hashes and the Drifted condition that the controller would write.
pub fn with_claims_judged(before: &Snapshot, after: &Snapshot) -> Snapshot {
    let judge = |claim: &NodeClaim| {
        let mut claim = claim.clone();
        let stamps = drift::restamp(before, &claim);
        // Adoption takes the image that the server runs for the baseline, whatever its last provider noted.
        if stamps.contains_key(annotation::ADOPTED)
            && let Some((id, _)) = before.server_of(&claim).and_then(|server| server.image)
        {
            claim.status.get_or_insert_default().image_id = Some(id.to_string());
        }
        claim.metadata.annotations.get_or_insert_default().extend(stamps);
        let drifted = drift::of(after, &claim).condition(&claim);
        let generation = claim.generation();
        claim.status.get_or_insert_default().conditions.set_or_remove(
            condition::DRIFTED,
            drifted,
            generation,
            after.now,
        );
        Arc::new(claim)
    };
    Snapshot {
        claims: after.claims.iter().map(|(name, claim)| (name.clone(), judge(claim))).collect(),
        ..after.clone()
    }
}

pub fn of(before: &Snapshot, after: &Snapshot) -> Preview {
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

/// Takes every offering to be in stock that the snapshot does not list as unavailable.
fn of_offerings_in_stock(before: &Snapshot, after: &Snapshot) -> Preview {
    let after = &with_claims_judged(before, after);
    let fleet = Fleet::new(after);
    let blocked = disruption::plan_without_consolidation(after).blocked;
    let staying = || fleet.indexed().filter(|(_, state_node)| !state_node.is_deleting());
    let surplus = surplus::candidates(&fleet);
    let fleet_before = Fleet::new(before);
    let mut removed = Vec::new();
    let mut already_surplus = Vec::new();
    for pool in after.pools.values() {
        let SurplusChoice { leaving, passed_over } = surplus::choose(&fleet, pool, &surplus);
        // If too few nodes can be removed now, the blocked ones follow once they can.
        let indexes = leaving.into_iter().chain(passed_over.into_iter().map(|(index, _)| index));
        let indexes: Vec<NodeIndex> = indexes.take(surplus::too_many(&fleet, pool)).collect();
        let already = before.pools.get(pool.name()).map_or(0, |pool| surplus::too_many(&fleet_before, pool));
        already_surplus.extend(indexes.iter().copied().take(already));
        removed.extend(indexes);
    }
    let mut nodes = Vec::new();
    let mut replaced = Vec::new();
    for (index, state_node) in staying() {
        let Some(claim) = state_node.claim else { continue };
        let drift = drift::of(after, claim);
        let was = action_for(&drift::of(before, claim));
        let action = if removed.contains(&index) { NodeAction::Remove } else { action_for(&drift) };
        if action == NodeAction::Keep && was == NodeAction::Keep {
            continue;
        }
        if action == NodeAction::Replace {
            replaced.push(index);
        }
        nodes.push(NodeChange {
            claim: claim.name().to_owned(),
            node: state_node.node.map(|node| node.name.clone()),
            pool: claim.pool_name().map(Into::into),
            action,
            reason: drift.condition(claim).map(|cause| cause.reason),
            fields: drift.fields(),
            already_due: action == was || already_surplus.contains(&index),
            blocker: blocked
                .iter()
                .find(|it| it.target.claim == claim.name() && !it.cause.is_routine())
                .map(|it| it.cause.to_string()),
        });
    }

    let mut pods = baseline::unsettled(&fleet);
    let moved: Vec<&Pod> = replaced.iter().chain(&removed).flat_map(|index| fleet[*index].movable_pods()).collect();
    pods.extend(&moved);
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, outcome, .. } = Baseline::new(&scheduler);
    let unschedulable = provisioning::explain_alike(&simulation, &outcome.unplaced).into_iter();
    let unschedulable = unschedulable
        .filter_map(|(pods, reasons)| Some(Unschedulable { pod: pods.first()?.key(), count: pods.len(), reasons }))
        .collect();

    let cost_now: Tariff = staying().filter_map(|(_, state_node)| state_node.tariff(after)).sum();
    let (mut launched, saved) = simulate_changes(&fleet, simulation, &replaced, &removed);
    launched.extend(outcome.new_nodes);
    Preview {
        nodes,
        servers: group(&launched),
        unschedulable,
        gaps: gaps::of(after, &moved),
        warnings: after.pools.values().flat_map(|pool| warnings(&fleet, pool)).collect(),
        currency: after.catalogue.currency.clone(),
        before: cost_now,
        after: cost_now - saved + launched.iter().map(NewNode::tariff).sum(),
    }
}

fn warnings(fleet: &Fleet, pool: &NodePool) -> Vec<String> {
    nodepool::advice(fleet, pool).into_iter().map(|message| format!("NodePool {}: {message}", pool.name())).collect()
}

/// The nodes that replacing and removing these nodes would launch, and the price of those that go.
fn simulate_changes<'a>(
    fleet: &Fleet<'a>,
    mut simulation: Simulation<'a>,
    replaced: &[NodeIndex],
    removed: &[NodeIndex],
) -> (Vec<NewNode<'a>>, Tariff) {
    let mut launched = Vec::new();
    let mut saved = Tariff::default();
    simulation.exclude_nodes(|index, _| replaced.contains(&index) || removed.contains(&index));
    let mut pools_with_replacement: Vec<&NodePool> = Vec::new();
    for &index in replaced.iter().chain(removed) {
        let state_node = &fleet[index];
        if let Some(pool) = state_node.pool
            && !state_node.is_leaving()
        {
            let mut refunded = simulation.clone();
            refunded.refund(index);
            if removed.contains(&index) {
                launched.extend(surplus::remove_node(&mut refunded, fleet, index).new_nodes);
                simulation = refunded;
            } else {
                refunded.remove_node(index);
                let is_canary =
                    !pools_with_replacement.iter().any(|it| state_node.is_in(it)) && !rollout::is_proven(fleet, pool);
                let kind = if is_canary { Replacement::Canary } else { Replacement::Ordinary };
                let Ok((after, outcome)) = replacement::find_room(refunded, state_node, pool, kind) else { continue };
                simulation = after;
                launched.extend(outcome.new_nodes);
                pools_with_replacement.push(pool);
            }
        }
        saved = saved + state_node.tariff(fleet.snapshot).unwrap_or_default();
    }
    for pool in fleet.snapshot.pools.values() {
        launched.extend(replicas::fill(&mut simulation, fleet, pool, MOST_REPLICAS).0);
    }
    (launched, saved)
}

fn group(launched: &[NewNode]) -> Vec<Servers> {
    let mut groups: BTreeMap<(&str, &str, &str), Vec<&NewNode>> = BTreeMap::new();
    for node in launched {
        let offering = &node.option.offering;
        groups.entry((node.option.pool.name(), &offering.server_type.name, offering.location)).or_default().push(node);
    }
    let servers = groups.into_iter().map(|((pool, server_type, location), nodes)| Servers {
        pool: pool.to_owned(),
        server_type: server_type.to_owned(),
        location: location.to_owned(),
        count: nodes.len(),
        pods: nodes.iter().map(|node| node.pods.len()).sum(),
        cost: nodes.iter().map(|node| node.tariff()).sum(),
    });
    servers.collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::simulate::world::{World, server_type};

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
            let nodes = resized(&mut world, replicas).nodes;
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
