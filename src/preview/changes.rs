//! What would follow from applying manifests. The JSON form is part of the public contract.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use crate::{
    api::{Meta, NodeClaim, NodePool, Price, condition, names::annotation},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex},
    },
    plan::{
        disruption::{
            self,
            method::surplus::{self, SurplusChoice},
            replacement::{self, Replacement},
            rollout,
        },
        nodeclaim::drift::{self, Drift},
        provisioning::{
            self,
            baseline::{self, Baseline},
            replicas,
        },
        scheduling::{NewNode, Refusal, Scheduler, Simulation},
    },
};

const MOST_REPLICAS: usize = 10_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub nodes: Vec<NodeChange>,
    /// The servers that would be ordered, as replacements and for pods.
    pub servers: Vec<Servers>,
    pub unschedulable: Vec<Unschedulable>,
    pub currency: String,
    pub before: Cost,
    pub after: Cost,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeChange {
    pub claim: String,
    pub node: Option<String>,
    pub pool: Option<String>,
    pub action: Action,
    pub reason: Option<String>,
    pub fields: Vec<String>,
    /// This would happen without the manifests too.
    pub already_due: bool,
    pub blocker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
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
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct Unschedulable {
    /// One of the pods, which are all alike.
    pub pod: String,
    pub count: usize,
    pub reasons: Vec<Refusal>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub hourly: Price,
    pub monthly: Price,
}

impl From<Price> for Cost {
    fn from(hourly: Price) -> Self {
        Self { hourly, monthly: hourly.monthly() }
    }
}

fn action(drift: &Drift) -> Action {
    match () {
        () if drift.needs_replacement() => Action::Replace,
        () if drift.needs_update_in_place() => Action::UpdateInPlace,
        () => Action::Keep,
    }
}

/// `after`, with each claim stamped and marked as the controller would have it by then.
pub fn with_claims_judged(before: &Snapshot, after: &Snapshot) -> Snapshot {
    let judge = |claim: &NodeClaim| {
        let mut claim = claim.clone();
        let stamps = drift::restamp(before, &claim);
        // Adoption takes the image that the server runs for the baseline, whatever its last provider noted.
        let image = before.server_of(&claim).and_then(|server| server.image);
        if let Some((id, _)) = image.filter(|_| stamps.contains_key(annotation::ADOPTED)) {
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
    let after = &with_claims_judged(before, after);
    let fleet = Fleet::new(after);
    let blocked = disruption::plan_without_consolidation(after).blocked;
    let staying = || fleet.state_nodes.iter().enumerate().filter(|(_, state_node)| !state_node.is_deleting());
    let surplus = surplus::candidates(&fleet);
    let fleet_before = Fleet::new(before);
    let mut removed = Vec::new();
    let mut due_to_go = Vec::new();
    for pool in after.pools.values() {
        let SurplusChoice { leaving, passed_over } = surplus::choose(&fleet, pool, &surplus);
        // Where too few are free to go, the held ones follow once they are.
        let indexes = leaving.into_iter().chain(passed_over.into_iter().map(|(index, _)| index));
        let indexes: Vec<NodeIndex> = indexes.take(surplus::too_many(&fleet, pool)).collect();
        let already = before.pools.get(pool.name()).map_or(0, |pool| surplus::too_many(&fleet_before, pool));
        due_to_go.extend(indexes.iter().copied().take(already));
        removed.extend(indexes);
    }
    let mut nodes = Vec::new();
    let mut replaced = Vec::new();
    for (index, state_node, claim) in
        staying().filter_map(|(index, state_node)| Some((index, state_node, state_node.claim?)))
    {
        let drift = drift::of(after, claim);
        let was = action(&drift::of(before, claim));
        let action = action(&drift);
        let action = if removed.contains(&index) { Action::Remove } else { action };
        if action == Action::Keep && was == Action::Keep {
            continue;
        }
        replaced.extend((action == Action::Replace).then_some(index));
        nodes.push(NodeChange {
            claim: claim.name().to_owned(),
            node: state_node.node.map(|node| node.name.clone()),
            pool: claim.pool_name().map(Into::into),
            action,
            reason: drift.condition(claim).map(|cause| cause.reason),
            fields: drift.fields(),
            already_due: action == was || due_to_go.contains(&index),
            blocker: blocked
                .iter()
                .find(|it| it.target.claim == claim.name() && !it.cause.is_routine())
                .map(|it| it.cause.to_string()),
        });
    }

    let mut pods = baseline::unsettled(&fleet);
    pods.extend(replaced.iter().chain(&removed).flat_map(|index| fleet[*index].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { simulation, outcome, .. } = Baseline::new(&scheduler);
    let unschedulable = provisioning::explain_alike(&simulation, &outcome.unplaced).into_iter();
    let unschedulable = unschedulable
        .filter_map(|(pods, reasons)| Some(Unschedulable { pod: pods.first()?.key(), count: pods.len(), reasons }))
        .collect();

    let cost_now: Price = staying().filter_map(|(_, state_node)| state_node.price(after)).sum();
    let (mut ordered, saved) = carry_out(&fleet, simulation, &replaced, &removed);
    ordered.extend(outcome.new_nodes);
    Preview {
        nodes,
        servers: group(&ordered),
        unschedulable,
        currency: after.catalogue.currency.clone(),
        before: cost_now.into(),
        after: (cost_now - saved + ordered.iter().map(NewNode::price).sum()).into(),
    }
}

/// The nodes that replacing and removing these hosts would order, and the price of those that go.
fn carry_out<'a>(
    fleet: &Fleet<'a>,
    mut simulation: Simulation<'a>,
    replaced: &[usize],
    removed: &[usize],
) -> (Vec<NewNode<'a>>, Price) {
    let mut ordered = Vec::new();
    let mut saved = Price::default();
    simulation.exclude_nodes(|index, _| replaced.contains(&index) || removed.contains(&index));
    let mut pools_served: Vec<&NodePool> = Vec::new();
    for &index in replaced.iter().chain(removed) {
        let state_node = &fleet[index];
        if let Some(pool) = state_node.pool.filter(|_| !state_node.is_leaving()) {
            let mut refunded = simulation.clone();
            refunded.refund(index);
            if removed.contains(&index) {
                ordered.extend(surplus::remove_node(&mut refunded, fleet, index).new_nodes);
                simulation = refunded;
            } else {
                refunded.remove_node(index);
                let is_canary = !pools_served.iter().any(|it| state_node.is_in(it)) && !rollout::is_proven(fleet, pool);
                let kind = if is_canary { Replacement::Canary } else { Replacement::Ordinary };
                let Ok((after, outcome)) = replacement::find_room(refunded, state_node, pool, kind) else { continue };
                simulation = after;
                ordered.extend(outcome.new_nodes);
                pools_served.push(pool);
            }
        }
        saved = saved + state_node.price(fleet.snapshot).unwrap_or_default();
    }
    for pool in fleet.snapshot.pools.values() {
        ordered.extend(replicas::fill(&mut simulation, fleet, pool, MOST_REPLICAS).0);
    }
    (ordered, saved)
}

fn group(ordered: &[NewNode]) -> Vec<Servers> {
    let mut groups: BTreeMap<(&str, &str, &str), Vec<&NewNode>> = BTreeMap::new();
    for node in ordered {
        let offering = &node.candidate.offering;
        groups
            .entry((node.candidate.pool.name(), &offering.server_type.name, offering.location))
            .or_default()
            .push(node);
    }
    let servers = groups.into_iter().map(|((pool, server_type, location), nodes)| Servers {
        pool: pool.to_owned(),
        server_type: server_type.to_owned(),
        location: location.to_owned(),
        count: nodes.len(),
        pods: nodes.iter().map(|node| node.pods.len()).sum(),
        cost: nodes.iter().map(|node| node.price()).sum::<Price>().into(),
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
        world.carry_out(provisioning::plan(&world.snapshot).orders);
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
            assert!(nodes.iter().all(|node| node.action == Action::Remove));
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
