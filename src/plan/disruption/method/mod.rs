//! One method for each reason to disrupt a node.
//!
//! A new reason is a file here with its line in `METHODS`, and its stored name in `Reason`. Marking the node, waiting
//! for replacements, the last check and the drain are the same for all.

pub(super) mod consolidation;
pub(super) mod daemon_sets;
mod drift;
pub(super) mod emptiness;
mod expiration;
mod pool_deleted;
mod repair;
pub mod surplus;

use std::collections::HashSet;

use super::{Blocker, Command, pass::Pass};
use crate::{
    api::{NodePool, records::Reason},
    model::{
        Node, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
};

/// In order of precedence: an earlier method has the first pick of nodes, budgets and free room.
pub(super) const METHODS: &[&dyn Method] = &[
    &surplus::Surplus,
    &repair::NodeRepair,
    &pool_deleted::PoolDeleted,
    // Before drift, as an expired node may have a deadline.
    &expiration::Expiration,
    &drift::DriftMethod,
    &daemon_sets::DaemonSets,
    &emptiness::Emptiness,
    &consolidation::Consolidation,
];

/// `None` for a reason that this release does not know.
pub(super) fn of(reason: Reason) -> Option<&'static dyn Method> {
    METHODS.iter().copied().find(|method| method.reason() == reason)
}

/// Two autoscalers that remove nodes each count on room that the other is about to take away.
pub fn other_autoscaler(snapshot: &Snapshot) -> Option<Blocker> {
    snapshot.cluster_autoscaler_pods.get_min().cloned().map(Blocker::OtherAutoscaler)
}

/// What stops voluntary disruption in the whole cluster.
pub fn pause(snapshot: &Snapshot) -> Option<Blocker> {
    snapshot.is_disruption_paused().then_some(Blocker::DisruptionPaused).or_else(|| other_autoscaler(snapshot))
}

/// A pause stops everything but repair.
pub(super) fn check_not_paused(snapshot: &Snapshot, method: &dyn Method) -> Result<(), Blocker> {
    pause(snapshot).filter(|_| method.reason() != Reason::Unhealthy).map_or(Ok(()), Err)
}

fn pool_of<'a>(node: &StateNode<'a>) -> Result<&'a NodePool, Objection> {
    node.pool.ok_or_else(|| Objection::Release("its NodeClaim or NodePool is gone".to_owned()))
}

pub(super) trait Method {
    fn reason(&self) -> Reason;

    /// The nodes that are due for this reason, the most urgent first.
    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex>;

    /// Begins the disruptions that are possible now, and says what blocks the other candidates.
    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]);

    /// Whether a marked node still has to go. Asked in every pass, and once more just before its claim is deleted.
    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection>;

    /// What protects the node from this method, before it is marked and after.
    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker>;

    /// Whether the Node itself, read again just before it is marked, shows that the reason no longer holds.
    fn check_before_marking(&self, _node: &Node) -> Result<(), Blocker> {
        Ok(())
    }

    /// What holds this method up in the whole pool. Nodes that are marked already wait for it to pass.
    fn check_pool(&self, _snapshot: &Snapshot, _pool: &NodePool) -> Result<(), Blocker> {
        Ok(())
    }

    /// The nodes that evicted pods must not be planned onto, by this method or by those after it.
    fn unsuitable_destinations(&self, _fleet: &Fleet) -> HashSet<NodeIndex> {
        HashSet::new()
    }

    fn when_pods_do_not_fit(&self) -> WhenPodsDoNotFit {
        WhenPodsDoNotFit::LaunchMore
    }

    /// Deletions that can wait for neither a budget nor a replacement.
    fn forced_deletions(&self, _fleet: &Fleet) -> Vec<Command> {
        Vec::new()
    }
}

/// Why a disruption that has begun does not go on.
pub(super) enum Objection {
    Wait(Blocker),
    /// Take the marks off the nodes. The replacements stay, for the next try.
    Release(String),
    /// Take the marks off the nodes, and delete the replacements that nothing uses.
    Undo(String),
}

/// What happens if, after a node was marked, its pods turn out not to fit on its replacements and the other nodes.
#[derive(PartialEq)]
pub(super) enum WhenPodsDoNotFit {
    LaunchMore,
    Undo,
    DeleteAnyway,
}
