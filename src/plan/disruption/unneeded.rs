//! Which nodes new pods are steered away from.
//!
//! kube-scheduler prefers the emptiest node, which is the very one that could go. A `PreferNoSchedule` taint on the
//! nodes that the others could do without lets those run empty, and sends evicted pods to the room that was planned for
//! them. It keeps no pod pending.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    Blocker, TargetNode,
    consolidatable::{consolidates, removes_empty_nodes},
    eviction_cost, method, paid_time,
    pass::{Pass, destinations},
    protection::{self, Purpose},
};
use crate::{
    api::{Meta, records::Reason},
    model::{
        Amounts, Pod, Snapshot,
        billing::HOUR,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::scheduling::Outcome,
};

/// A change to a Node's `unneeded` taint.
#[derive(Debug)]
pub struct Retaint {
    pub target: TargetNode,
    /// `None` takes the taint off.
    pub unneeded_since: Option<Timestamp>,
}

/// The nodes that have the taint, and those that would stay a while even if they were not needed.
pub fn candidates(fleet: &Fleet) -> Vec<NodeIndex> {
    let snapshot = fleet.snapshot;
    fleet.indexes_where(|node| !node.is_leaving() && (node.unneeded_since().is_some() || lingers(snapshot, node)))
}

fn lingers(snapshot: &Snapshot, node: &StateNode) -> bool {
    node.pool.is_some_and(removes_empty_nodes) && (node.runs_jobs() || paid_time::is_used_by(snapshot, node))
}

/// `simulated` are the nodes whose pods the pass can place.
pub fn plan(pass: &Pass, simulated: &[NodeIndex]) -> Vec<Retaint> {
    let fleet = pass.fleet;
    let snapshot = fleet.snapshot;
    let reasons = fleet.state_nodes.iter().filter_map(|node| Some((node, node.disruption_reason()?)));
    let consolidating = reasons.chain(pass.begun()).filter(|(_, reason)| *reason == Reason::Underutilized);
    let consolidating: Vec<&str> = consolidating.filter_map(|(node, _)| node.pool).map(Meta::name).collect();
    let is_consolidating = |node: &StateNode| node.pool.is_some_and(|pool| consolidating.contains(&pool.name()));
    let may_be_unneeded = |node: &StateNode| is_consolidating(node) || lingers(snapshot, node);

    let mut nodes: Vec<NodeIndex> = simulated.iter().copied().filter(|index| !pass.has_begun(*index)).collect();
    nodes.retain(|index| fleet[*index].unneeded_since().is_some() || may_be_unneeded(&fleet[*index]));
    nodes.sort_by_cached_key(|index| order_of_going(pass, &fleet[*index]));
    let mut simulation = pass.simulation().clone();
    simulation.exclude_nodes(|_, node| node.has_drifted());
    let mut receivers = HashSet::new();
    let mut sizes = HashMap::new();
    let mut changes = Vec::new();
    for index in nodes {
        let node = &fleet[index];
        let size = node.pool.map(|pool| sizes.entry(pool.name()).or_insert_with(|| pass.size_of(pool).clone()));
        let mut is_unneeded = may_be_unneeded(node)
            && !pass.is_nominated(index)
            && !receivers.contains(&index)
            && may_go(snapshot, node)
            && size.as_ref().is_some_and(|size| size.can_spare(node));
        if is_unneeded {
            let mut without = simulation.clone();
            without.remove_node(index);
            let mut outcome = Outcome::default();
            is_unneeded =
                without.place_on_existing_nodes(simulation.pods_to_move(index).collect(), &mut outcome).is_empty();
            if is_unneeded {
                receivers.extend(destinations(&outcome));
                simulation = without;
                size.into_iter().for_each(|size| size.remove(node));
            }
        }
        if is_unneeded != node.unneeded_since().is_some() {
            changes.push(Retaint { target: TargetNode::of(node), unneeded_since: is_unneeded.then_some(snapshot.now) });
        }
    }
    changes
}

/// First come the nodes that will soon be empty, by the end of their paid time, and then the others, by what it would
/// cost to drain them. Among equals, those that have the taint keep it, or they would take turns and none would run empty.
fn order_of_going(pass: &Pass, node: &StateNode) -> impl Ord + use<> {
    let snapshot = pass.fleet.snapshot;
    let is_young_job =
        |pod: &Pod| pod.profile.is_job && pod.started.is_none_or(|start| !snapshot.has_passed(start, HOUR));
    let needs_draining = !node.movable_pods().all(is_young_job);
    let bill = node.bill(snapshot).filter(|_| !needs_draining && paid_time::is_used_by(snapshot, node));
    let price = pass.overlays.price_or_zero(node);
    let cost_per_price = eviction_cost::of(pass, node).0.saturating_mul(1000) / price.0.max(1);
    (
        needs_draining.then_some(cost_per_price),
        bill.map(|bill| bill.paid_until(snapshot.now)),
        node.unneeded_since().unwrap_or(Timestamp::MAX),
        cost_per_price,
        node.movable_pods().map(|pod| pod.requests).sum::<Amounts>(),
    )
}

/// Whether the node can be drained, or will run empty by itself.
fn may_go(snapshot: &Snapshot, node: &StateNode) -> bool {
    let Some(pool) = node.pool else { return false };
    if method::pause(snapshot).is_some() || !node.is_serving() || node.awaits_pods(snapshot) {
        return false;
    }
    let runs_empty = node.movable_pods().all(|pod| pod.profile.is_job);
    match protection::check(snapshot, node, Purpose::SaveMoney) {
        Ok(()) => runs_empty || consolidates(pool),
        Err(Blocker::PodProtected(_) | Blocker::PodUnsafeToEvict(_) | Blocker::PodWithoutController(_)) => runs_empty,
        Err(_) => false,
    }
}
