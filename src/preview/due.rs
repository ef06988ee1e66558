//! The changes that are due in a snapshot, whatever holds them up: drifted and surplus nodes, and pending pods.

use std::sync::Arc;

use super::{
    changes::{NodeAction, NodeChange, Preview, Servers, Unschedulable},
    gaps,
};
use crate::{
    api::{Meta, NodeClaim, NodePool, condition, names::annotation, records::Reason},
    model::{
        Pod, Snapshot,
        billing::Tariff,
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
        scheduling::{NewNode, Scheduler, Simulation},
    },
};

const MOST_REPLICAS: usize = 10_000;

fn name_of(pod: &Pod) -> String {
    if pod.is_virtual() { format!("those of {}", pod.known_as()) } else { pod.key() }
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

/// Takes every offering to be in stock that the snapshot does not list as unavailable.
pub fn of(before: &Snapshot, after: &Snapshot) -> Preview {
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
            reason: match action {
                NodeAction::Remove => Some(Reason::Surplus.to_string()),
                _ => drift.condition(claim).map(|cause| cause.reason),
            },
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
    let Baseline { simulation, mut outcome, buffered, .. } = Baseline::new(&scheduler);
    outcome.unplaced.extend(buffered.unplaced);
    let unschedulable = provisioning::explain_alike(&simulation, &outcome.unplaced).into_iter();
    let unschedulable = unschedulable
        .filter_map(|(pods, reasons)| {
            Some(Unschedulable {
                pod: name_of(pods.first()?),
                count: pods.len(),
                reasons,
                is_virtual: pods[0].is_virtual(),
            })
        })
        .collect();

    let cost_now: Tariff = staying().filter_map(|(_, state_node)| state_node.tariff(after)).sum();
    let (mut launched, saved) = simulate_changes(&fleet, simulation, &replaced, &removed);
    launched.extend(outcome.new_nodes);
    Preview {
        nodes,
        servers: Servers::merged(launched.iter().map(Servers::of_new_node)),
        unschedulable,
        gaps: gaps::of(after, &moved),
        warnings: Vec::new(),
        deleted_pools: Vec::new(),
        buffers: Vec::new(),
        currency: after.catalogue.currency.clone(),
        before: cost_now,
        without_edit: cost_now,
        after: cost_now - saved + launched.iter().map(NewNode::tariff).sum(),
    }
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
                let Ok((after, outcome)) = replacement::find_room(refunded, index, pool, kind) else { continue };
                simulation = after;
                launched.extend(outcome.new_nodes);
                pools_with_replacement.push(pool);
            }
        }
        saved = saved + state_node.tariff(fleet.snapshot).unwrap_or_default();
    }
    for pool in fleet.snapshot.pools.values() {
        let (filling, _) = replicas::fill(&mut simulation, fleet, pool, &mut launched, MOST_REPLICAS);
        launched.extend(filling);
    }
    (launched, saved)
}
