//! When a node may be removed to save money.

use std::time::Duration;

use crate::{
    api::{NodePool, span},
    model::{Snapshot, fleet::StateNode},
};

const SECONDS_PER_HOUR: u64 = 3600;
/// A drain that begins later than this before the end of a paid hour would start another.
const DRAIN_SECONDS: u64 = 60;

pub fn removes_empty_nodes(pool: &NodePool) -> bool {
    !pool.is_static() && pool.spec.disruption.consolidate_after.duration().is_some()
}

pub fn is_consolidatable(snapshot: &Snapshot, node: &StateNode) -> bool {
    !node.awaits_pods(snapshot)
        && has_been_quiet(snapshot, node, snapshot.policy.validation_period)
        && has_used_its_paid_hour(snapshot, node)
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

/// With `usePaidHour`, a server goes only near the end of an hour that is paid for.
fn has_used_its_paid_hour(snapshot: &Snapshot, node: &StateNode) -> bool {
    let uses_paid_hour = node.class.is_some_and(|class| class.spec.scale_down.use_paid_hour);
    let Some(server) = node.server.filter(|_| uses_paid_hour) else { return true };
    let margin = snapshot.policy.paid_hour_margin.as_secs().min(SECONDS_PER_HOUR);
    let seconds_left = SECONDS_PER_HOUR - span::between(server.created, snapshot.now).as_secs() % SECONDS_PER_HOUR;
    (DRAIN_SECONDS.min(margin / 5)..=margin).contains(&seconds_left)
}
