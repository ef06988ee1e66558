//! When a node may be removed to save money.

use std::time::Duration;

use crate::{
    api::{NodePool, node_pool::ConsolidationPolicy},
    model::{Snapshot, fleet::StateNode},
};

pub fn removes_empty_nodes(pool: &NodePool) -> bool {
    !pool.is_static() && pool.spec.disruption.consolidate_after.duration().is_some()
}

pub fn consolidates(pool: &NodePool) -> bool {
    removes_empty_nodes(pool) && pool.spec.disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty
}

pub fn is_consolidatable(snapshot: &Snapshot, node: &StateNode) -> bool {
    !node.awaits_pods(snapshot) && has_been_quiet(snapshot, node, snapshot.policy.validation_period)
}

/// Whether the pool's `consolidateAfter` has passed since the node's pods last changed.
pub fn is_quiet(snapshot: &Snapshot, node: &StateNode) -> bool {
    has_been_quiet(snapshot, node, Duration::ZERO)
}

fn has_been_quiet(snapshot: &Snapshot, node: &StateNode, extra: Duration) -> bool {
    if let Some(pool) = node.pool
        && !pool.is_static()
        && let Some(consolidate_after) = pool.spec.disruption.consolidate_after.duration()
        && let Some(since) = node.quiet_since(snapshot)
    {
        snapshot.has_passed(since, consolidate_after + extra)
    } else {
        false
    }
}
