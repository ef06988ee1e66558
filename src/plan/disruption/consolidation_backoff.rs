//! Holds consolidation back after moves that came to nothing, so that a steady workload gets a steady fleet.
//!
//! A move can be cancelled, as by a stock-out. It can also be undone: kube-scheduler may place the evicted pods less
//! tightly than planned, and a node is then ordered for the rest.

use crate::{
    api::{
        Meta, NodePool, Price, hash,
        names::annotation,
        records::{Attempt, Reason},
    },
    model::fleet::{Fleet, StateNode},
};

/// A cancelled move evicted nothing, so it is tried again about hourly at the slowest.
const MOST_DOUBLINGS_IF_CANCELLED: u32 = 6;
/// An undone move cost evictions and billed hours, so the wait grows sixteenfold.
const DOUBLINGS_IF_UNDONE: u32 = 4;
const MOST_DOUBLINGS: u32 = 24;

/// The record to write with the pool's next move, or `None` while it has to wait.
pub fn next_attempt(fleet: &Fleet, pool: &NodePool) -> Option<Attempt> {
    let snapshot = fleet.snapshot;
    let is_underway = |state_node: &StateNode| {
        let record = state_node.disruption_record.as_ref().filter(|record| record.reason == Reason::Underutilized);
        record.is_some_and(|record| !snapshot.has_passed(record.since, snapshot.policy.disruption_timeout()))
    };
    if fleet.in_pool(pool).any(is_underway) {
        return None;
    }
    let staying = |state_node: &&StateNode| !state_node.is_deleting();
    let names: Vec<&str> = fleet.in_pool(pool).filter(staying).map(StateNode::name).collect();
    let pods = snapshot.pods.values().filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node());
    let mut attempt = Attempt {
        at: snapshot.now,
        nodes: hash::sha256(names.join(","))[..8].to_owned(),
        workload: pods.fold(0, |sum: u32, pod| sum.wrapping_add(pod.shape())),
        lowest_cost: fleet
            .state_nodes
            .iter()
            .filter(staying)
            .filter_map(|state_node| state_node.price(snapshot))
            .sum::<Price>(),
        doublings: 0,
    };
    let last = pool.annotation(annotation::CONSOLIDATION).and_then(|json| serde_json::from_str::<Attempt>(json).ok());
    let Some(last) = last else { return Some(attempt) };
    let is_same_workload = last.workload == attempt.workload;
    if last.nodes == attempt.nodes {
        attempt.doublings = last.doublings.max(last.doublings.saturating_add(1).min(MOST_DOUBLINGS_IF_CANCELLED));
        attempt.doublings =
            attempt.doublings.min(if is_same_workload { MOST_DOUBLINGS } else { MOST_DOUBLINGS_IF_CANCELLED });
    } else if is_same_workload && attempt.lowest_cost >= last.lowest_cost {
        attempt.doublings = last.doublings.saturating_add(DOUBLINGS_IF_UNDONE).min(MOST_DOUBLINGS);
    }
    if is_same_workload {
        attempt.lowest_cost = attempt.lowest_cost.min(last.lowest_cost);
    }
    let wait = snapshot.policy.consolidation_backoff.saturating_mul((1 << attempt.doublings) - 1);
    snapshot.has_passed(last.at, wait).then_some(attempt)
}
