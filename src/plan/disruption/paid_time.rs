//! Keeps a node that is not needed for as long as it is paid for. Removing it earlier saves nothing.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{Blocker, budget, consolidatable::removes_empty_nodes, eviction_cost, rollout};
use crate::{
    api::{NodePool, node_pool::BudgetReason, span},
    model::{
        Pod, Snapshot,
        billing::HOUR,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::scheduling::{Outcome, Simulation},
};

/// A drain that begins later than this before the end of a paid hour would start another.
const DRAIN: Duration = Duration::from_secs(60);
/// Whether held nodes are in the way of pending pods is tried with this many kinds of pod.
const MOST_PODS_TRIED: usize = 20;

/// Whether the node is kept until its paid time is nearly over.
pub fn is_used_by(snapshot: &Snapshot, node: &StateNode) -> bool {
    let Some(pool) = node.pool.filter(|pool| removes_empty_nodes(pool)) else { return false };
    let Some(bill) = node.bill(snapshot) else { return false };
    // The pods that it took would be evicted again by its rollout.
    if node.is_empty() && (node.has_drifted() || rollout::is_expired(snapshot, node)) {
        return false;
    }
    snapshot.use_paid_hour(pool).unwrap_or_else(|| {
        let is_capped = bill.is_capped(snapshot.now);
        if node.runs_jobs() || (is_capped && !node.is_empty()) {
            return true;
        }
        // Settled nodes are merged for the long term. That must not wait for their hours to end together, which they
        // may never do.
        snapshot.holds_paid_hours(pool) && !eviction_cost::has_settled(snapshot, node)
    })
}

/// The nodes that must not be removed to save money now, each with the time until which it is paid for.
pub struct Holds(BTreeMap<NodeIndex, Timestamp>);

impl Holds {
    pub fn new(fleet: &Fleet) -> Self {
        Self(fleet.snapshot.pools.values().flat_map(|pool| held_in(fleet, pool)).collect())
    }

    pub fn check(&self, index: NodeIndex) -> Result<(), Blocker> {
        self.0.get(&index).map_or(Ok(()), |until| Err(Blocker::Paid { until: *until }))
    }

    /// A held node counts against limits and quotas. Where that keeps a pending pod from its node, the hold ends.
    pub fn give_way_to<'a>(&mut self, unplaced: &[&'a Pod], fleet: &Fleet, simulation: &Simulation<'a>) {
        if self.0.is_empty() || unplaced.is_empty() {
            return;
        }
        let mut shapes = HashSet::new();
        let pods: Vec<&Pod> =
            unplaced.iter().copied().filter(|pod| shapes.insert(pod.shape())).take(MOST_PODS_TRIED).collect();
        for pool in fleet.snapshot.pools.values() {
            let is_spare = |node: &StateNode| node.is_in(pool) && (node.is_empty() || node.unneeded_since().is_some());
            let spare: Vec<NodeIndex> = self.0.keys().copied().filter(|index| is_spare(&fleet[*index])).collect();
            if spare.is_empty() {
                continue;
            }
            let mut without = simulation.clone();
            for index in &spare {
                without.refund(*index);
            }
            let mut outcome = Outcome::default();
            without.place(pods.clone(), &mut outcome);
            if !outcome.new_nodes.is_empty() {
                self.0.retain(|index, _| !spare.contains(index));
            }
        }
    }
}

fn held_in(fleet: &Fleet, pool: &NodePool) -> Vec<(NodeIndex, Timestamp)> {
    let snapshot = fleet.snapshot;
    let margin = snapshot.policy.paid_hour_margin.min(HOUR);
    let nodes = fleet.indexed().filter(|(_, node)| node.is_in(pool) && is_used_by(snapshot, node));
    let mut held: Vec<(NodeIndex, Timestamp)> =
        nodes.filter_map(|(index, node)| Some((index, node.bill(snapshot)?.paid_until(snapshot.now)))).collect();
    if held.is_empty() {
        return held;
    }
    let queue = Queue::new(fleet, pool, &held, margin);
    held.retain(|(_, until)| {
        let left = span::between(snapshot.now, *until);
        !(DRAIN.min(margin / 5)..=margin + queue.delay_at(*until)).contains(&left)
    });
    held
}

/// The servers of one burst end their hours together, and the pool's budget lets only some of them go at a time. So
/// they start to go earlier, by as long as they will have to wait for each other.
struct Queue {
    margin: Duration,
    /// For each node that will go: when its paid time ends, and for how long it holds up the others.
    turns: Vec<(Timestamp, Duration)>,
}

impl Queue {
    fn new(fleet: &Fleet, pool: &NodePool, nodes: &[(NodeIndex, Timestamp)], margin: Duration) -> Self {
        let at_once = |reason| u32::try_from(budget::limit(fleet, pool, Some(reason))).unwrap_or(u32::MAX).max(1);
        // The margin has room for about ten deletions in a row, or for two drains.
        let for_deletion = margin / 10 / at_once(BudgetReason::Empty);
        let for_drain = margin / 2 / at_once(BudgetReason::Underutilized);
        let turn = |&(index, until): &(NodeIndex, Timestamp)| {
            let node = &fleet[index];
            if node.is_empty() {
                Some((until, for_deletion))
            } else {
                node.unneeded_since().map(|_| (until, for_drain))
            }
        };
        Self { margin, turns: nodes.iter().filter_map(turn).collect() }
    }

    /// The first turn is within the margin.
    fn delay_at(&self, until: Timestamp) -> Duration {
        let is_near = |other: Timestamp| other.duration_since(until).unsigned_abs() <= self.margin;
        self.turns.iter().filter(|(other, _)| is_near(*other)).skip(1).map(|(_, turn)| *turn).sum()
    }
}
