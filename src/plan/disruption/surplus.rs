//! Shrinks static pools to their `replicas`.

use std::cmp::Reverse;

use super::{
    Command, Planner, Terms,
    refusal::{self, Refusal},
};
use crate::{
    api::{Meta, NodePool, records::Reason},
    model::fleet::{Fleet, NodeIndex, StateNode},
    plan::{
        provisioning::replicas,
        scheduling::{Outcome, Simulation},
    },
};

/// The members of the static pools that are too large, those that are least missed first.
pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let pools = fleet.snapshot.pools.values().filter(|pool| replicas::missing(fleet, pool) < 0);
    let mut indexes: Vec<NodeIndex> = pools.flat_map(|pool| replicas::counted(fleet, pool)).collect();
    indexes.retain(|index| !fleet[*index].is_leaving());
    indexes.sort_by_cached_key(|index| {
        let state_node = &fleet[*index];
        let is_launched = state_node.claim.is_some_and(|claim| claim.is_launched());
        let cost = (state_node.disruption_cost() * 1000.0) as i64;
        (is_launched, !state_node.is_in_flight(), state_node.is_serving(), cost, Reverse(state_node.has_drifted()))
    });
    indexes
}

pub fn too_many(fleet: &Fleet, pool: &NodePool) -> usize {
    usize::try_from(-replicas::missing(fleet, pool)).unwrap_or_default()
}

fn serves_nothing_yet(state_node: &StateNode) -> bool {
    state_node.is_in_flight() && state_node.is_empty()
}

/// Which of the `candidates` leave the pool, and which were passed over for them.
pub fn choose(fleet: &Fleet, pool: &NodePool, candidates: &[usize]) -> (Vec<usize>, Vec<(usize, Refusal)>) {
    let wanted = too_many(fleet, pool);
    let mut going = Vec::new();
    let mut held = Vec::new();
    for &index in candidates.iter().filter(|index| fleet[**index].is_in(pool)) {
        let state_node = &fleet[index];
        if going.len() == wanted {
            break;
        }
        match refusal::of_state_node(fleet.snapshot, state_node, Reason::Surplus) {
            Err(refusal) if !serves_nothing_yet(state_node) => held.push((index, refusal)),
            _ => going.push(index),
        }
    }
    (going, held)
}

/// The operator asked for fewer nodes, so pods that fit nowhere else do not hold the host.
pub fn vacate<'a>(simulation: &mut Simulation<'a>, fleet: &Fleet<'a>, index: NodeIndex) -> Outcome<'a> {
    let mut outcome = Outcome::default();
    simulation.remove_node(index);
    simulation.place(fleet[index].movable_pods().collect(), &mut outcome);
    outcome
}

impl Planner<'_> {
    pub(super) fn remove_surplus(&mut self, indexes: &[NodeIndex]) {
        let fleet = self.fleet;
        for pool in fleet.snapshot.pools.values() {
            let (going, held) = choose(fleet, pool, indexes);
            held.into_iter().for_each(|(index, refusal)| self.block(index, refusal, false));
            for index in going {
                let state_node = &fleet[index];
                // A node that is not Ready uses up the other budgets, and would so stand in its own way.
                let budget = if state_node.is_serving() { Reason::Surplus } else { Reason::Unhealthy };
                if serves_nothing_yet(state_node) {
                    let cause = format!("NodePool {} has more nodes than replicas", pool.name());
                    self.decided.commands.push(Command::Delete {
                        claim: state_node.name().to_owned(),
                        reason: Reason::Surplus,
                        cause,
                    });
                } else if self.is_within_budget(index, pool, budget) {
                    let mut simulation = self.simulation.clone();
                    let outcome = vacate(&mut simulation, fleet, index);
                    if let Err(cause) = self.may_order(&outcome) {
                        self.block(index, cause, false);
                        continue;
                    }
                    self.simulation = simulation;
                    self.begin(&[index], Reason::Surplus, &outcome, Terms::default());
                }
            }
        }
    }
}
