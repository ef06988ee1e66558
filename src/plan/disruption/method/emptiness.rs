//! Removes nodes that run nothing but DaemonSets and static pods.

use std::collections::HashSet;

use super::{Method, Objection, pool_of};
use crate::{
    api::{Meta, NodePool, node_pool::BudgetReason, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        disruption::{
            Blocker,
            consolidatable::is_consolidatable,
            pass::{Pass, Proposal},
            protection::{self, Purpose},
        },
        scheduling::Outcome,
    },
};

pub struct Emptiness;

impl Method for Emptiness {
    fn reason(&self) -> Reason {
        Reason::Empty
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        // Between its eviction and its successor's arrival a pod is nowhere, and its next node looks unwanted.
        let records = fleet.state_nodes.iter().filter_map(|node| node.disruption_record.as_ref());
        let replacements: HashSet<&str> = records.flat_map(|it| &it.replacements).map(String::as_str).collect();
        fleet.indexes_where(|node| {
            node.is_empty()
                && !replacements.contains(node.name())
                && !node.is_leaving()
                && is_consolidatable(fleet.snapshot, node)
        })
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        for &index in candidates {
            if pass.is_nominated(index) || pass.has_begun(index) {
                continue;
            }
            if let Err(blocker) = self.remove(pass, index) {
                pass.block(index, blocker);
            }
        }
    }

    fn validate(&self, _: &Fleet, node: &StateNode) -> Result<(), Objection> {
        pool_of(node)?;
        if node.is_empty() { Ok(()) } else { Err(Objection::Undo("it is no longer empty".to_owned())) }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::SaveMoney)
    }
}

impl Emptiness {
    fn remove(&self, pass: &mut Pass, index: NodeIndex) -> Result<(), Blocker> {
        let node = &pass.fleet[index];
        let pool = node.pool.ok_or(Blocker::NoNodePool)?;
        self.check_node(pass.fleet.snapshot, node)?;
        let proposal = propose(pass, index, pool)?;
        pass.holds.check(index)?;
        pass.check_budget(pool, Some(BudgetReason::Empty))?;
        pass.begin(self.reason(), proposal)
    }
}

/// Fails if the empty node is needed all the same, for its pool's minimum size or for a buffer's room.
pub fn propose<'a>(pass: &Pass<'a>, index: NodeIndex, pool: &NodePool) -> Result<Proposal<'a>, Blocker> {
    if !pass.size_of(pool).can_spare(&pass.fleet[index]) {
        return Err(Blocker::MinimumSize { pool: pool.name().to_owned(), minimum: pool.minimum_size() });
    }
    let (mut after, mut outcome) = (pass.simulation().clone(), Outcome::default());
    after.remove_node(index);
    let virtual_pods = after.virtual_pods_on(index).to_vec();
    match after.place_on_existing_nodes(virtual_pods, &mut outcome).first() {
        Some(pod) => Err(Blocker::Buffer(pod.known_as())),
        None => Ok(Proposal::new(vec![index], outcome, after)),
    }
}
