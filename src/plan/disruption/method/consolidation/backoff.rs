//! Holds consolidation back after attempts that came to nothing, so that a steady workload gets a steady fleet.
//!
//! An attempt can be cancelled, as by a stock-out. It can also be in vain: kube-scheduler may place the evicted pods
//! less tightly than planned, and a node is then launched for the rest.

use jiff::Timestamp;

use crate::{
    api::{
        NodePool, hash,
        records::{ConsolidationBackoff, Reason},
        span,
    },
    model::fleet::{Fleet, StateNode},
    plan::{capacity::overlay::Overlays, provisioning::returning_demand},
};

/// A cancelled attempt evicted nothing, so it is repeated about hourly at the slowest.
const MOST_DOUBLINGS_IF_CANCELLED: u32 = 6;
/// An attempt in vain cost evictions and billed hours, so the wait grows sixteenfold.
const DOUBLINGS_IF_IN_VAIN: u32 = 4;
/// A second one shows that kube-scheduler packs this workload no tighter, so the next waits for days.
const DOUBLINGS_IF_IN_VAIN_AGAIN: u32 = 8;
const MOST_DOUBLINGS: u32 = 24;

/// The record to store with the pool's next consolidation, or `None` while that has to wait.
pub fn next(fleet: &Fleet, pool: &NodePool) -> Option<ConsolidationBackoff> {
    if is_consolidating(fleet, pool) {
        return None;
    }
    let (next, allowed_at) = next_attempt(fleet, pool);
    (allowed_at <= fleet.snapshot.now).then_some(next)
}

/// The record of the next attempt, and when that may be made.
pub fn next_attempt(fleet: &Fleet, pool: &NodePool) -> (ConsolidationBackoff, Timestamp) {
    let mut next = describe(fleet, pool);
    let Some(last) = ConsolidationBackoff::of(pool) else { return (next, Timestamp::MIN) };
    next.doublings = doublings(&last, &next);
    if last.workload == next.workload {
        next.lowest_cost = next.lowest_cost.min(last.lowest_cost);
    }
    let wait = fleet.snapshot.policy.consolidation_backoff.saturating_mul((1 << next.doublings) - 1);
    (next, span::after(last.at, wait))
}

fn is_consolidating(fleet: &Fleet, pool: &NodePool) -> bool {
    let snapshot = fleet.snapshot;
    let mut records = fleet.in_pool(pool).filter_map(|node| node.disruption_record.as_ref());
    records.any(|record| {
        record.reason == Reason::Underutilized
            && !snapshot.has_passed(record.since, snapshot.policy.disruption_timeout())
    })
}

/// How things stand now.
fn describe(fleet: &Fleet, pool: &NodePool) -> ConsolidationBackoff {
    let snapshot = fleet.snapshot;
    let overlays = Overlays::new(snapshot);
    let is_staying = |node: &&StateNode| !node.is_deleting();
    let names: Vec<&str> = fleet.in_pool(pool).filter(is_staying).map(StateNode::name).collect();
    ConsolidationBackoff {
        at: snapshot.now,
        nodes: hash::sha256(names.join(","))[..8].to_owned(),
        workload: returning_demand::workload(snapshot),
        lowest_cost: fleet.state_nodes.iter().filter(is_staying).map(|node| overlays.price_or_zero(node)).sum(),
        doublings: 0,
    }
}

fn doublings(last: &ConsolidationBackoff, now: &ConsolidationBackoff) -> u32 {
    let is_same_workload = last.workload == now.workload;
    let was_cancelled = last.nodes == now.nodes;
    if was_cancelled {
        let one_more = last.doublings.saturating_add(1).min(MOST_DOUBLINGS_IF_CANCELLED);
        // A longer wait that attempts in vain have earned holds for as long as the workload stays the same.
        if is_same_workload { one_more.max(last.doublings).min(MOST_DOUBLINGS) } else { one_more }
    } else if is_same_workload && now.lowest_cost >= last.lowest_cost {
        let more =
            if last.doublings < DOUBLINGS_IF_IN_VAIN { DOUBLINGS_IF_IN_VAIN } else { DOUBLINGS_IF_IN_VAIN_AGAIN };
        last.doublings.saturating_add(more).min(MOST_DOUBLINGS)
    } else {
        0
    }
}
