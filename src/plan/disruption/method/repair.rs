//! Replaces nodes that stay NotReady.

use std::time::Duration;

use super::{Method, Objection, pool_of};
use crate::{
    api::{Meta, NodePool, records::Reason},
    model::{
        Node, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        disruption::{
            Blocker, delete_first,
            pass::{Pass, Proposal},
            protection::{self, Purpose},
            replacement::{self, Replacement},
        },
        scheduling::Outcome,
    },
};

/// With more of a pool unhealthy, the fault is probably not the nodes', and new ones would only cost money.
const MOST_UNHEALTHY_PERCENT: usize = 20;

pub struct NodeRepair;

impl Method for NodeRepair {
    fn reason(&self) -> Reason {
        Reason::Unhealthy
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        fleet.indexes_where(|node| !node.is_leaving() && is_due(fleet.snapshot, node))
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        for &index in candidates {
            if pass.has_begun(index) {
                continue;
            }
            if let Err(blocker) = self.replace(pass, index) {
                pass.block(index, blocker);
            }
        }
    }

    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        let pool = pool_of(node)?;
        // A change between NotReady and Unknown resets the condition's time, so the wait is not checked again.
        if !is_unhealthy(node) {
            return Err(Objection::Undo(Blocker::Recovered.to_string()));
        }
        if toleration(node).is_none() {
            return Err(Objection::Undo("its class no longer repairs nodes".to_owned()));
        }
        if needs_no_replacement(node, pool) {
            return Ok(());
        }
        check_pool_is_mostly_healthy(fleet, pool).map_err(Objection::Wait)
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::ReplaceNode)
    }

    fn check_before_marking(&self, node: &Node) -> Result<(), Blocker> {
        if node.ready { Err(Blocker::Recovered) } else { Ok(()) }
    }
}

impl NodeRepair {
    fn replace(&self, pass: &mut Pass, index: NodeIndex) -> Result<(), Blocker> {
        let fleet = pass.fleet;
        let node = &fleet[index];
        let pool = node.pool.ok_or(Blocker::NoNodePool)?;
        if needs_no_replacement(node, pool) {
            self.check_node(fleet.snapshot, node)?;
            let mut after = pass.simulation().clone();
            after.remove_node(index);
            return pass.begin(self.reason(), Proposal::new(vec![index], Outcome::default(), after));
        }
        check_pool_is_mostly_healthy(fleet, pool)?;
        self.check_node(fleet.snapshot, node)?;
        pass.check_budget(pool, None)?;
        let proposal = match replacement::propose(pass, index, pool, Replacement::Ordinary) {
            Ok(proposal) => proposal,
            Err(no_room) => {
                // A dead node serves nobody, so it is better gone if that makes room.
                let after_deleting = delete_first::after_deleting(pass, index);
                replacement::find_room(after_deleting, index, pool, Replacement::Ordinary).map_err(|_| no_room)?;
                delete_first::propose(pass, index)
            }
        };
        pass.begin(self.reason(), proposal)
    }
}

/// Deleting such a node disturbs no pod and buys nothing, so neither a budget nor the pool's health holds it.
fn needs_no_replacement(node: &StateNode, pool: &NodePool) -> bool {
    node.is_empty() && !pool.is_static()
}

fn is_unhealthy(node: &StateNode) -> bool {
    !node.is_in_flight() && node.node.is_some_and(|node| !node.ready)
}

/// How long the node may be NotReady, or `None` if it is never repaired.
fn toleration(node: &StateNode) -> Option<Duration> {
    node.class?.spec.repair.after.duration()
}

fn is_due(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    if is_unhealthy(state_node)
        && let Some(node) = state_node.node
        && let Some(toleration) = toleration(state_node)
    {
        snapshot.has_passed(node.ready_changed, toleration)
    } else {
        false
    }
}

/// The share is rounded up, so that a small pool can still have one node repaired.
fn check_pool_is_mostly_healthy(fleet: &Fleet, pool: &NodePool) -> Result<(), Blocker> {
    let nodes = || fleet.in_pool(pool).filter(|node| !node.is_in_flight() && !node.is_deleting());
    let unhealthy = nodes().filter(|node| is_unhealthy(node) && !needs_no_replacement(node, pool)).count();
    let all = nodes().count();
    if unhealthy <= (all * MOST_UNHEALTHY_PERCENT).div_ceil(100) {
        return Ok(());
    }
    Err(Blocker::TooManyUnhealthy { pool: pool.name().to_owned(), percent: MOST_UNHEALTHY_PERCENT, unhealthy, all })
}
