//! What the methods that replace working nodes share: one canary first, then as many replacements at once as the budget allows.
//!
//! The canary has to show two things: that a new server becomes a node, and that pods become Ready on it.

use std::collections::{HashMap, HashSet};

use super::{
    Blocker, consolidatable, delete_first,
    method::{Method, emptiness},
    pass::{Pass, Proposal},
    replacement::{self, Replacement},
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool, condition, node_class::WhenNoCapacity, node_pool::BudgetReason,
        records::Reason, rollout_records::DrainRecord,
    },
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        capacity::readiness,
        nodeclaim::{drift, expiry, rollout_state},
    },
};

/// Whether the claim's condition says so, and a fresh look agrees.
pub(super) fn is_drifted(snapshot: &Snapshot, node: &StateNode) -> bool {
    node.has_drifted() && node.claim.is_some_and(|claim| drift::of(snapshot, claim).needs_replacement())
}

pub(super) fn is_expired(snapshot: &Snapshot, node: &StateNode) -> bool {
    node.claim.is_some_and(|claim| expiry::is_expired(snapshot, claim))
}

/// The working nodes that are due: empty ones first, then those with a pod that an earlier edit may have broken, then
/// those that have been due the longest.
pub(super) fn candidates(fleet: &Fleet, is_due: impl Fn(&StateNode) -> bool) -> Vec<NodeIndex> {
    let mut candidates = fleet.indexes_where(|node| !node.is_in_flight() && !node.is_leaving() && is_due(node));
    candidates.sort_by_cached_key(|index| {
        let node = &fleet[*index];
        let due_since =
            node.claim.and_then(|claim| claim.conditions().true_since(condition::DRIFTED).or(expiry::expires(claim)));
        (!node.is_empty(), node.movable_pods().all(|pod| pod.ready), due_since)
    });
    candidates
}

/// Pods that went to another drifted or expired node would be evicted a second time.
pub(super) fn outdated_nodes(fleet: &Fleet) -> HashSet<NodeIndex> {
    let snapshot = fleet.snapshot;
    let is_outdated = |node: &StateNode| is_drifted(snapshot, node) || is_expired(snapshot, node);
    HashSet::from_iter(fleet.indexes_where(|node| !node.is_in_flight() && is_outdated(node)))
}

/// The pool's class, unless something holds the pool's whole rollout.
pub(super) fn check_pool<'a>(snapshot: &'a Snapshot, pool: &NodePool) -> Result<&'a HCloudNodeClass, Blocker> {
    if let Some(class) = snapshot.class(pool.class_name()) {
        if class.awaits_check() {
            return Err(Blocker::ClassUnchecked(class.name().to_owned()));
        }
        if class.spec.rollout.paused {
            return Err(Blocker::RolloutPaused(class.name().to_owned()));
        }
    }
    check_not_halted(snapshot, pool)?;
    // What a class does to the pods of one pool, it is likely to do to those of another.
    for other in snapshot.pools.values().filter(|other| other.class_name() == pool.class_name()) {
        if rollout_state::halt_of(snapshot, other).is_some_and(|halt| halt.reason.is_rollout()) {
            check_not_halted(snapshot, other)?;
        }
    }
    readiness::usable(snapshot, pool)
        .map_err(|cause| Blocker::PoolUnusable { pool: pool.name().to_owned(), cause: cause.message })
}

pub(super) fn check_not_halted(snapshot: &Snapshot, pool: &NodePool) -> Result<(), Blocker> {
    match rollout_state::halt_of(snapshot, pool) {
        Some(halt) => Err(Blocker::RolloutHalted(rollout_state::describe(snapshot, pool, &halt))),
        None => Ok(()),
    }
}

/// Whether a node that was built from the present specs has been seen to work.
pub fn is_proven(fleet: &Fleet, pool: &NodePool) -> bool {
    let snapshot = fleet.snapshot;
    fleet.in_pool(pool).any(|node| {
        let Some(claim) = node.claim else { return false };
        node.is_serving() && !node.has_drifted() && rollout_state::is_up_to_date(snapshot, claim)
    })
}

pub(super) fn compute(method: &dyn Method, pass: &mut Pass, candidates: &[NodeIndex]) {
    let fleet = pass.fleet;
    let mut proven_pools = HashMap::new();
    for &index in candidates {
        let node = &fleet[index];
        let Some(pool) = node.pool else {
            pass.block(index, Blocker::NoNodePool);
            continue;
        };
        if pass.has_begun(index) || is_left_to_emptiness(pass, index, pool) {
            continue;
        }
        let is_proven = *proven_pools.entry(pool.name()).or_insert_with(|| is_proven(fleet, pool));
        let replacement = if is_proven { Replacement::Ordinary } else { Replacement::Canary };
        let proposal = propose(method, pass, index, pool, replacement);
        if let Err(blocker) = proposal.and_then(|proposal| pass.begin(method.reason(), proposal)) {
            pass.block(index, blocker);
        }
    }
}

/// A node that nobody needs is removed as empty, which launches no replacement.
fn is_left_to_emptiness(pass: &Pass, index: NodeIndex, pool: &NodePool) -> bool {
    let node = &pass.fleet[index];
    node.is_empty()
        && consolidatable::is_quiet(pass.fleet.snapshot, node)
        && pass.budget_left(pool, Some(BudgetReason::Empty)) > 0
        && emptiness::propose(pass, index, pool).is_ok()
}

fn propose<'a>(
    method: &dyn Method,
    pass: &Pass<'a>,
    index: NodeIndex,
    pool: &NodePool,
    replacement: Replacement,
) -> Result<Proposal<'a>, Blocker> {
    let snapshot = pass.fleet.snapshot;
    method.check_node(snapshot, &pass.fleet[index])?;
    method.check_pool(snapshot, pool)?;
    let class = snapshot.class(pool.class_name());
    let may_delete_first = class.is_some_and(|it| it.spec.rollout.when_no_capacity == WhenNoCapacity::DeleteFirst);
    if replacement == Replacement::Canary && has_canary(pass, pool) {
        return Err(Blocker::AwaitsCanary);
    }
    if pass.fleet[index].serves_workloads() && is_trying_pods(pass, pool) && !rollout_state::of(snapshot, pool).proven {
        return Err(Blocker::AwaitsCanaryPods);
    }
    if pass.is_nominated(index) {
        return Err(Blocker::Nominated);
    }
    if may_delete_first && has_pods_waiting_for(pass, pool) {
        return Err(Blocker::PendingPodsFirst);
    }
    pass.check_budget(pool, Some(BudgetReason::Drifted))?;
    match replacement::propose(pass, index, pool, replacement) {
        Err(no_room) if may_delete_first => match delete_first::check(pass, index, pool, replacement) {
            Ok(()) => Ok(delete_first::propose(pass, index)),
            Err(blocker) => Err(Blocker::CannotDeleteFirst { no_room: Box::new(no_room), blocker }),
        },
        proposal => proposal,
    }
}

/// Whether a node that will put the pool's class to the test is on its way.
fn has_canary(pass: &Pass, pool: &NodePool) -> bool {
    let shares_class = |node: &StateNode| node.pool.is_some_and(|its| its.class_name() == pool.class_name());
    let is_on_its_way = |node: &StateNode| node.is_in_flight() && !node.is_deleting() && !node.has_drifted();
    pass.pending.new_nodes.iter().any(|node| node.option.pool.class_name() == pool.class_name())
        || pass.fleet.state_nodes.iter().any(|node| shares_class(node) && is_on_its_way(node))
        || pass.begun().any(|(node, reason)| shares_class(node) && reason.is_rollout())
}

/// Whether the pods of some node are being moved to new nodes of the pool's class.
fn is_trying_pods(pass: &Pass, pool: &NodePool) -> bool {
    let shares_class = |node: &StateNode| node.pool.is_some_and(|its| its.class_name() == pool.class_name());
    let has_moved_pods =
        |node: &StateNode| node.claim.and_then(DrainRecord::of).is_some_and(|it| !it.workloads.is_empty());
    let mut leaving = pass.fleet.state_nodes.iter().filter(|node| node.is_leaving() && !node.has_stalled());
    pass.begun().any(|(node, reason)| shares_class(node) && reason.is_rollout() && node.serves_workloads())
        || leaving.any(|node| {
            shares_class(node)
                && node.disruption_reason().is_some_and(Reason::is_rollout)
                && (node.serves_workloads() || has_moved_pods(node))
        })
}

/// Whether pods that run nowhere are waiting for a node of the pool.
fn has_pods_waiting_for(pass: &Pass, pool: &NodePool) -> bool {
    let pending = &pass.pending;
    pending.new_nodes.iter().any(|node| node.option.is_in(pool))
        || pending.on_existing_nodes.iter().any(|(pod, index)| pod.node.is_none() && pass.fleet[*index].is_in(pool))
}
