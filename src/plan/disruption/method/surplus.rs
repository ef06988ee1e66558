//! Shrinks static pools to their `replicas`.

use std::cmp::Reverse;

use super::{Method, Objection, WhenPodsDoNotFit, pool_of};
use crate::{
    api::{Meta, NodePool, node_pool::BudgetReason, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        disruption::{
            Blocker, Command,
            pass::{Pass, Proposal},
            protection::{self, Purpose},
        },
        provisioning::replicas,
        scheduling::{Outcome, Simulation},
    },
};

pub(super) struct Surplus;

impl Method for Surplus {
    fn reason(&self) -> Reason {
        Reason::Surplus
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        candidates(fleet)
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        let fleet = pass.fleet;
        for pool in fleet.snapshot.pools.values() {
            let SurplusChoice { leaving, passed_over } = choose(fleet, pool, candidates);
            for (index, blocker) in passed_over {
                pass.block(index, blocker);
            }
            for index in leaving {
                if let Err(blocker) = self.remove(pass, index, pool) {
                    pass.block(index, blocker);
                }
            }
        }
    }

    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        let pool = pool_of(node)?;
        if !pool.is_static() {
            Err(Objection::Undo("its pool is no longer static".to_owned()))
        } else if replicas::missing(fleet, pool) > 0 {
            Err(Objection::Undo("its pool needs it again".to_owned()))
        } else {
            Ok(())
        }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::ShrinkPool)?;
        protection::check_local_volumes(snapshot, node.movable_pods())
    }

    /// The operator asked for fewer nodes, so pods that fit nowhere else do not hold one.
    fn when_pods_do_not_fit(&self) -> WhenPodsDoNotFit {
        WhenPodsDoNotFit::DeleteAnyway
    }
}

impl Surplus {
    fn remove(&self, pass: &mut Pass, index: NodeIndex, pool: &NodePool) -> Result<(), Blocker> {
        let fleet = pass.fleet;
        let node = &fleet[index];
        if runs_nothing_yet(node) {
            let cause = format!("NodePool {} has more nodes than replicas", pool.name());
            pass.push(Command::Delete { claim: node.name().to_owned(), reason: self.reason(), cause });
            return Ok(());
        }
        // A node that is not Ready uses up every budget but that of repair, and would stand in its own way.
        let budget = if node.is_serving() { Some(BudgetReason::Underutilized) } else { None };
        pass.check_budget(pool, budget)?;
        let mut after = pass.simulation().clone();
        let outcome = remove_node(&mut after, fleet, index);
        pass.begin(self.reason(), Proposal::new(vec![index], outcome, after))
    }
}

/// The nodes of the static pools that are too large, those that would be missed least first.
pub fn candidates(fleet: &Fleet) -> Vec<NodeIndex> {
    let pools = fleet.snapshot.pools.values().filter(|pool| too_many(fleet, pool) > 0);
    let mut candidates: Vec<NodeIndex> = pools.flat_map(|pool| replicas::counted(fleet, pool)).collect();
    candidates.retain(|index| !fleet[*index].is_leaving());
    candidates.sort_by_cached_key(|index| {
        let node = &fleet[*index];
        let is_launched = node.claim.is_some_and(|claim| claim.is_launched());
        let cost = (node.disruption_cost() * 1000.0) as i64;
        (is_launched, !node.is_in_flight(), node.is_serving(), cost, Reverse(node.has_drifted()))
    });
    candidates
}

pub fn too_many(fleet: &Fleet, pool: &NodePool) -> usize {
    usize::try_from(-replicas::missing(fleet, pool)).unwrap_or_default()
}

pub(super) fn runs_nothing_yet(node: &StateNode) -> bool {
    node.is_in_flight() && node.is_empty()
}

#[derive(Default)]
pub struct SurplusChoice {
    pub leaving: Vec<NodeIndex>,
    /// Those that would have left before them, but are protected.
    pub passed_over: Vec<(NodeIndex, Blocker)>,
}

/// Which of the `candidates` leave the pool.
pub fn choose(fleet: &Fleet, pool: &NodePool, candidates: &[NodeIndex]) -> SurplusChoice {
    let wanted = too_many(fleet, pool);
    let mut choice = SurplusChoice::default();
    for &index in candidates.iter().filter(|index| fleet[**index].is_in(pool)) {
        if choice.leaving.len() == wanted {
            break;
        }
        let node = &fleet[index];
        match Surplus.check_node(fleet.snapshot, node) {
            Err(blocker) if !runs_nothing_yet(node) => choice.passed_over.push((index, blocker)),
            _ => choice.leaving.push(index),
        }
    }
    choice
}

/// Takes the node out of the simulation, and places as many of its pods as have room.
pub fn remove_node<'a>(simulation: &mut Simulation<'a>, fleet: &Fleet<'a>, index: NodeIndex) -> Outcome<'a> {
    let mut outcome = Outcome::default();
    simulation.remove_node(index);
    simulation.place(fleet[index].movable_pods().collect(), &mut outcome);
    outcome
}
