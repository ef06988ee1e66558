//! Replaces nodes that are older than their `expireAfter`.

use std::collections::HashSet;

use super::{Method, Objection, pool_of};
use crate::{
    api::{NodePool, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        disruption::{
            Blocker, Command,
            pass::Pass,
            protection::{self, Purpose},
            rollout,
        },
        nodeclaim::expiry,
    },
};

pub struct Expiration;

impl Method for Expiration {
    fn reason(&self) -> Reason {
        Reason::Expired
    }

    /// A node that has also drifted is replaced for its drift, so that a halted rollout holds it too.
    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        let snapshot = fleet.snapshot;
        rollout::candidates(fleet, |node| rollout::is_expired(snapshot, node) && !rollout::is_drifted(snapshot, node))
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        rollout::compute(self, pass, candidates);
    }

    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        pool_of(node)?;
        if rollout::is_expired(fleet.snapshot, node) {
            Ok(())
        } else {
            Err(Objection::Undo("it has not expired after all".to_owned()))
        }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::ReplaceNode)
    }

    /// No edit is to blame for launches that fail now, so replacements are still tried, at the pace of the back-off.
    fn check_pool(&self, snapshot: &Snapshot, pool: &NodePool) -> Result<(), Blocker> {
        rollout::check_pool(snapshot, pool)?;
        Ok(())
    }

    fn unsuitable_destinations(&self, fleet: &Fleet) -> HashSet<NodeIndex> {
        rollout::outdated_nodes(fleet)
    }

    fn forced_deletions(&self, fleet: &Fleet) -> Vec<Command> {
        let is_overdue = |node: &&StateNode| !node.is_deleting() && expiry::is_overdue(fleet.snapshot, node);
        let delete = |node: &StateNode| Command::Delete {
            claim: node.name().to_owned(),
            reason: self.reason(),
            cause: "it has expired, and its terminationGracePeriod is running out".to_owned(),
        };
        fleet.state_nodes.iter().filter(is_overdue).map(delete).collect()
    }
}
