//! Replaces nodes that stay NotReady.

use std::time::Duration;

use super::{Planner, refusal};
use crate::{
    api::{Meta, NodePool, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
};

/// With more of a pool unhealthy, the fault is likely not the nodes', and new ones would only cost money.
const MOST_UNHEALTHY_PERCENT: usize = 20;

pub fn is_unhealthy(state_node: &StateNode) -> bool {
    !state_node.is_in_flight() && state_node.node.is_some_and(|node| !node.ready)
}

/// How long the node may be NotReady, or `None` if it is never repaired.
pub fn wait(state_node: &StateNode) -> Option<Duration> {
    state_node.class?.spec.repair.after.duration()
}

fn is_due(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let Some(node) = state_node.node else { return false };
    is_unhealthy(state_node) && wait(state_node).is_some_and(|wait| snapshot.has_passed(node.ready_changed, wait))
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let is_candidate = |state_node: &StateNode| !state_node.is_leaving() && is_due(fleet.snapshot, state_node);
    (0..fleet.state_nodes.len()).filter(|index| is_candidate(&fleet[*index])).collect()
}

/// Rounded up, so that a small pool can still have one node repaired.
pub fn outage(fleet: &Fleet, pool: &NodePool) -> Result<(), String> {
    let nodes = || fleet.in_pool(pool).filter(|state_node| !state_node.is_in_flight() && !state_node.is_deleting());
    let unhealthy = nodes().filter(|state_node| is_unhealthy(state_node)).count();
    let all = nodes().count();
    if unhealthy <= (all * MOST_UNHEALTHY_PERCENT).div_ceil(100) {
        return Ok(());
    }
    let name = pool.name();
    Err(format!(
        "it is not repaired while more than {MOST_UNHEALTHY_PERCENT}% of NodePool {name} is unhealthy ({unhealthy} of {all})"
    ))
}

impl Planner<'_> {
    pub(super) fn repair(&mut self, indexes: &[NodeIndex]) {
        for &index in indexes {
            let state_node = &self.fleet[index];
            let Some(pool) = self.pool_to_replace_from(index) else { continue };
            let allowed =
                refusal::of_state_node(self.fleet.snapshot, state_node, Reason::Unhealthy).map_err(|it| it.to_string());
            if let Err(cause) = outage(self.fleet, pool).and(allowed) {
                self.block(index, cause, false);
            } else if self.is_within_budget(index, pool, Reason::Unhealthy)
                && let Err(cause) = self.replace(index, pool, Reason::Unhealthy, false)
            {
                self.block(index, cause, false);
            }
        }
    }
}
