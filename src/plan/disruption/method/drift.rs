//! Replaces nodes that no longer match their class or pool.

use std::collections::HashSet;

use super::{Method, Objection, pool_of};
use crate::{
    api::{NodePool, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        capacity::launch_backoff,
        disruption::{
            Blocker,
            pass::Pass,
            protection::{self, Purpose},
            rollout,
        },
        nodeclaim::drift,
    },
};

pub struct DriftMethod;

impl Method for DriftMethod {
    fn reason(&self) -> Reason {
        Reason::Drifted
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        rollout::candidates(fleet, |node| rollout::is_drifted(fleet.snapshot, node))
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        rollout::compute(self, pass, candidates);
    }

    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        pool_of(node)?;
        if rollout::is_drifted(fleet.snapshot, node) {
            Ok(())
        } else if node.claim.is_some_and(|claim| drift::of(fleet.snapshot, claim).is_unconfirmed(claim)) {
            Err(Objection::Wait(Blocker::DriftUnconfirmed))
        } else {
            Err(Objection::Undo("it no longer needs replacing".to_owned()))
        }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        if node.claim.is_some_and(|claim| drift::has_recurred(snapshot, claim)) {
            return Err(Blocker::RecurringDrift);
        }
        protection::check(snapshot, node, Purpose::ReplaceNode)
    }

    /// Failing launches halt the rollout, as the edit is probably to blame for them.
    fn check_pool(&self, snapshot: &Snapshot, pool: &NodePool) -> Result<(), Blocker> {
        let class = rollout::check_pool(snapshot, pool)?;
        match launch_backoff::rollout_halt(pool, class) {
            Some(cause) => Err(Blocker::RolloutHalted(cause)),
            None => Ok(()),
        }
    }

    fn unsuitable_destinations(&self, fleet: &Fleet) -> HashSet<NodeIndex> {
        rollout::outdated_nodes(fleet)
    }
}
