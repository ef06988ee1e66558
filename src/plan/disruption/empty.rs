//! Removes nodes that run nothing of their own.

use std::{collections::HashSet, time::Duration};

use super::{Planner, Terms, refusal};
use crate::{
    api::{records::Reason, span},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::scheduling::Outcome,
};

/// Whether the pool's `consolidateAfter`, and `extra`, have passed since the node's pods last changed.
pub fn is_settled(snapshot: &Snapshot, state_node: &StateNode, extra: Duration) -> bool {
    let pool = state_node.pool.filter(|pool| !pool.is_static());
    let wait = pool.and_then(|pool| pool.spec.disruption.consolidate_after.duration());
    state_node.quiet_since(snapshot).zip(wait).is_some_and(|(since, wait)| snapshot.has_passed(since, wait + extra))
}

/// Whether now is the time to give the server up: near the end of an hour that is paid for, but not so near that the
/// drain would start another.
fn has_used_its_hour(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    const HOUR: u64 = 3600;
    let margin = snapshot.policy.paid_hour_margin.as_secs().min(HOUR);
    let left = |created| HOUR - span::between(created, snapshot.now).as_secs() % HOUR;
    !state_node.class.is_some_and(|class| class.spec.scale_down.use_paid_hour)
        || state_node.server.is_none_or(|server| (margin.min(300) / 5..=margin).contains(&left(server.created)))
}

/// Whether the node may now be removed to save money.
pub fn is_consolidatable(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    !state_node.awaits_pods(snapshot)
        && is_settled(snapshot, state_node, snapshot.policy.validation_period)
        && has_used_its_hour(snapshot, state_node)
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let snapshot = fleet.snapshot;
    // Between its eviction and its successor's arrival a pod is nowhere, and its next node looks unwanted.
    let moves = fleet.state_nodes.iter().flat_map(|state_node| &state_node.disruption_record);
    let replacements: HashSet<&str> = moves.flat_map(|record| &record.replacements).map(String::as_str).collect();
    let is_idle = |state_node: &StateNode| {
        state_node.is_empty()
            && !replacements.contains(state_node.name())
            && !state_node.is_leaving()
            && is_consolidatable(snapshot, state_node)
    };
    (0..fleet.state_nodes.len()).filter(|index| is_idle(&fleet[*index])).collect()
}

impl Planner<'_> {
    pub(super) fn remove_empty(&mut self, indexes: &[NodeIndex]) {
        for &index in indexes {
            let state_node = &self.fleet[index];
            let is_spoken_for = self.shielded.contains(&index) || self.taken.contains_key(&index);
            let Some(pool) = state_node.pool.filter(|_| !is_spoken_for) else { continue };
            if let Err(refusal) = refusal::of_state_node(self.fleet.snapshot, state_node, Reason::Empty) {
                self.block(index, refusal, false);
            } else if self.is_within_budget(index, pool, Reason::Empty) {
                self.simulation.remove_node(index);
                self.begin(&[index], Reason::Empty, &Outcome::default(), Terms::default());
            }
        }
    }
}
