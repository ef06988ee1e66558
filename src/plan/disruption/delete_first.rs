//! Deleting a node before its replacement is launched, where only that makes room under a limit or a quota.

use thiserror::Error;

use super::{
    pass::{Pass, Proposal},
    replacement::{self, Replacement},
};
use crate::{
    api::{Meta, NodePool, records::LaunchFailures},
    model::{
        Snapshot,
        fleet::{NodeIndex, StateNode},
    },
    plan::scheduling::{Outcome, Simulation},
};

/// Why a working node is not deleted first, although its class allows that.
#[derive(Clone, Debug, Error, PartialEq)]
pub enum DeleteFirstBlocker {
    #[error("launches in NodePool {0} are failing, so the replacement may never come")]
    LaunchesFailing(String),
    #[error("deleting this node would not give the room back")]
    NoRoomGained,
    #[error("it frees one node at a time")]
    OneAtATime,
    #[error("a pool is never left without a node")]
    LastNode,
    #[error("PodDisruptionBudget {0} would not let all of the node's pods go at once")]
    PodDisruptionBudget(String),
    #[error("pending pods would take the room")]
    PendingPods,
}

/// A proposal that launches nothing. Provisioning launches the replacement once the node is gone.
pub fn propose<'a>(pass: &Pass<'a>, index: NodeIndex) -> Proposal<'a> {
    Proposal { delete_first: true, ..Proposal::new(vec![index], Outcome::default(), pass.simulation().clone()) }
}

/// The cluster once the node's server is gone, and no longer counts against limits and quotas.
pub fn after_deleting<'a>(pass: &Pass<'a>, index: NodeIndex) -> Simulation<'a> {
    let mut simulation = pass.simulation().clone();
    simulation.remove_node(index);
    simulation.refund(index);
    simulation
}

/// The pods of a working node run nowhere until the replacement is ready, so that must be as certain as can be.
pub fn check(
    pass: &Pass,
    index: NodeIndex,
    pool: &NodePool,
    replacement: Replacement,
) -> Result<(), DeleteFirstBlocker> {
    let snapshot = pass.fleet.snapshot;
    let node = &pass.fleet[index];
    check_launches_work(snapshot, pool)?;
    let mut after = after_deleting(pass, index);
    let Ok((_, outcome)) = replacement::find_room(after.clone(), index, pool, replacement) else {
        return Err(DeleteFirstBlocker::NoRoomGained);
    };
    for new_node in &outcome.new_nodes {
        check_launches_work(snapshot, new_node.option.pool)?;
    }
    let others: Vec<&StateNode> = pass.fleet.in_pool(pool).filter(|other| other.name() != node.name()).collect();
    if is_other_work_under_way(pass, &others) {
        return Err(DeleteFirstBlocker::OneAtATime);
    }
    if !others.iter().any(|other| other.is_serving()) {
        return Err(DeleteFirstBlocker::LastNode);
    }
    check_drain_can_finish(snapshot, node)?;
    let mut for_pending_pods = Outcome::default();
    after.place(pass.pending.unplaced.clone(), &mut for_pending_pods);
    if for_pending_pods.new_nodes.is_empty() { Ok(()) } else { Err(DeleteFirstBlocker::PendingPods) }
}

/// Fails while the pool's servers do not become nodes, or while the API server refuses its claims. That holds between
/// tries too: only a launch that works shows that the trouble is over.
pub fn check_launches_work(snapshot: &Snapshot, pool: &NodePool) -> Result<(), DeleteFirstBlocker> {
    let class = snapshot.class(pool.class_name());
    let are_servers_failing = class.is_some_and(|class| LaunchFailures::of(pool, class).is_backing_off());
    let are_claims_refused = snapshot.refused_claims.get(pool.name()).is_some_and(|refused| {
        let mut claims = snapshot.claims.values().filter(|claim| claim.pool_name() == Some(pool.name()));
        !claims.any(|claim| claim.created() > refused.at)
    });
    if are_servers_failing || are_claims_refused {
        return Err(DeleteFirstBlocker::LaunchesFailing(pool.name().to_owned()));
    }
    Ok(())
}

fn is_other_work_under_way(pass: &Pass, others_in_pool: &[&StateNode]) -> bool {
    let fleet = pass.fleet;
    let mut records = fleet.state_nodes.iter().filter_map(|node| node.disruption_record.as_ref());
    others_in_pool.iter().any(|other| (other.is_leaving() && !other.has_stalled()) || other.awaits_pods(fleet.snapshot))
        || records.any(|record| record.delete_first)
        || pass.has_begun_any()
        || !pass.pending.new_nodes.is_empty()
}

/// No evicted pod gets a successor until the node is gone, so a budget that needs one would hold the drain for ever.
fn check_drain_can_finish(snapshot: &Snapshot, node: &StateNode) -> Result<(), DeleteFirstBlocker> {
    if node.has_drain_deadline() {
        return Ok(());
    }
    for budget in snapshot.disruption_budgets.values() {
        let guarded = node.movable_pods().filter(|pod| budget.guards(pod)).count();
        if guarded as i32 > budget.allowed {
            return Err(DeleteFirstBlocker::PodDisruptionBudget(budget.name.clone()));
        }
    }
    Ok(())
}
