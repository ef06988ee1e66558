//! Saves money by deleting nodes whose pods fit elsewhere, and by replacing N nodes with M cheaper ones.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Planner, Terms, consolidation_backoff, empty, refusal};
use crate::{
    api::{Meta, NodePool, Price, node_pool::ConsolidationPolicy, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::scheduling::{NewNode, Outcome, Simulation, pack::Effort},
};

const MOST_NODES: usize = 100;
/// This many of the most wasteful nodes are tried alone and in pairs with some effort, and the others alone with little.
const SHORTLIST: usize = 8;
/// Servers created before 2026-06-16 UTC may keep a lower price than the API shows: Hetzner raised it the day before.
const PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);
/// Under `Balanced`, the share of the price that a move saves must be at least this times the share of pods it moves.
const BALANCE: f64 = 0.5;

/// Each host's waste, worked out once in a pass.
struct Wastes {
    of_candidates: BTreeMap<usize, i64>,
    /// Of the hosts that may be removed later but not now.
    of_unripe: BTreeMap<usize, i64>,
}

struct Proposal<'a> {
    indexes: Vec<NodeIndex>,
    outcome: Outcome<'a>,
    before: Price,
    after: Price,
    affordable: Price,
}

impl Proposal<'_> {
    /// Favours large savings, but not at the cost of moving nodes that add little to them.
    fn merit(&self) -> i64 {
        let saving = (self.before - self.after).as_f64();
        (saving * saving / self.before.as_f64().max(1e-6) * 1e9) as i64
    }
}

fn can_shrink(pool: &NodePool) -> bool {
    !pool.is_static() && pool.spec.disruption.consolidate_after.duration().is_some()
}

pub fn is_allowed(pool: &NodePool) -> bool {
    can_shrink(pool) && pool.spec.disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let snapshot = fleet.snapshot;
    let is_candidate = |state_node: &StateNode| {
        state_node.pool.is_some_and(is_allowed)
            && state_node.is_serving()
            && !state_node.is_empty()
            && empty::is_consolidatable(snapshot, state_node)
    };
    (0..fleet.state_nodes.len()).filter(|index| is_candidate(&fleet[*index])).collect()
}

/// `None` where we cannot know what the server really costs.
fn known_price(snapshot: &Snapshot, state_node: &StateNode) -> Option<Price> {
    state_node
        .recorded_price()
        .or_else(|| state_node.server.filter(|server| server.created >= PRICE_RISE).and(state_node.price(snapshot)))
}

impl<'a> Planner<'a> {
    /// At most one move per pool at a time, so that each is judged by what the last one really came to.
    pub(super) fn consolidate(&mut self, indexes: &[NodeIndex]) {
        let fleet = self.fleet;
        let snapshot = self.fleet.snapshot;
        if indexes.is_empty() || !self.pending.new_nodes.is_empty() {
            return;
        }
        // A node whose pods are changing may need its room, and a drifted one is about to go.
        let is_busy = |state_node: &StateNode| {
            state_node.pool.is_some_and(is_allowed) && !empty::is_settled(snapshot, state_node, Duration::ZERO)
        };
        self.simulation.exclude_nodes(|_, state_node| {
            state_node.is_in_flight() || state_node.has_drifted() || is_busy(state_node)
        });
        let is_next = |index: &NodeIndex| {
            let state_node = &fleet[*index];
            let can_go =
                state_node.pool.is_some_and(|pool| is_allowed(pool) || (state_node.is_empty() && can_shrink(pool)));
            can_go && (state_node.is_empty() || !empty::is_consolidatable(snapshot, state_node))
        };
        let with_waste = |index: NodeIndex| (index, self.waste(index));
        let wastes = Wastes {
            of_candidates: indexes.iter().copied().map(with_waste).collect(),
            of_unripe: (0..fleet.state_nodes.len()).filter(is_next).map(with_waste).collect(),
        };
        for pool in snapshot.pools.values() {
            let is_free = |index: &NodeIndex| !self.shielded.contains(index) && !self.taken.contains_key(index);
            let is_its_own = |index: &NodeIndex| fleet[*index].is_in(pool) && !fleet[*index].has_drifted();
            let mut own: Vec<usize> =
                indexes.iter().copied().filter(|index| is_its_own(index) && is_free(index)).collect();
            let most = if own.is_empty() { 0 } else { self.budget_left(pool, Reason::Underutilized).min(MOST_NODES) };
            let Some(attempt) = (most > 0).then(|| consolidation_backoff::next_attempt(fleet, pool)).flatten() else {
                continue;
            };
            own.sort_by_key(|index| Reverse(wastes.of_candidates.get(index)));
            let refusal =
                |index: &NodeIndex| refusal::of_state_node(snapshot, &fleet[*index], Reason::Underutilized).err();
            let (movable, held): (Vec<usize>, Vec<usize>) = own.into_iter().partition(|index| refusal(index).is_none());
            if let Some(Proposal { indexes, mut outcome, after, affordable, .. }) =
                self.search(pool, &wastes, &movable, most)
            {
                if let Err(cause) = self.may_order(&outcome) {
                    indexes.iter().for_each(|index| self.block(*index, &cause, false));
                    continue;
                }
                let spare = Price((affordable - after).0 / outcome.new_nodes.len().max(1) as i64);
                outcome.new_nodes.iter_mut().for_each(|node| node.cap_price(node.price() + spare));
                self.close_receivers(&indexes, &outcome);
                let terms = Terms {
                    affordable: Some(affordable),
                    attempt: Some((pool.name().to_owned(), attempt)),
                    ..Terms::default()
                };
                self.begin(&indexes, Reason::Underutilized, &outcome, terms);
                continue;
            }
            for &index in held.iter().take(SHORTLIST) {
                if let Some(refusal) =
                    refusal(&index).filter(|_| self.propose(pool, &wastes, &[index], Effort::GLANCE).is_some())
                {
                    self.block(index, format!("it could be consolidated, but {refusal}"), false);
                }
            }
        }
    }

    /// Keeps the next pool's move off the room that this one counts on.
    fn close_receivers(&mut self, indexes: &[NodeIndex], outcome: &Outcome<'a>) {
        indexes.iter().for_each(|index| self.simulation.remove_node(*index));
        self.simulation.charge_for(outcome);
        self.simulation
            .exclude_nodes(|index, _| outcome.on_existing_nodes.iter().any(|(_, receiver)| *receiver == index));
    }

    /// In thousandths, the share of the node's price that its pods could do without at best.
    fn waste(&self, index: NodeIndex) -> i64 {
        let state_node = &self.fleet[index];
        let needed = self.simulation.least_price(state_node.movable_pods().map(|pod| pod.requests).sum());
        known_price(self.fleet.snapshot, state_node)
            .map_or(0, |price| 1000 - needed.0.saturating_mul(1000) / price.0.max(1))
    }

    /// `indexes` are the most wasteful first.
    fn search(&self, pool: &NodePool, wastes: &Wastes, indexes: &[NodeIndex], most: usize) -> Option<Proposal<'a>> {
        let (shortlist, others) = indexes.split_at(indexes.len().min(SHORTLIST));
        let sizes = std::iter::successors(Some(most.min(indexes.len())), |size| size.checked_sub((size / 4).max(1)));
        let leading = sizes.take_while(|size| *size > 1).map(|size| &indexes[..size]);
        let best = |sets: &mut dyn Iterator<Item = &[usize]>, effort| {
            sets.filter_map(|set| self.propose(pool, wastes, set, effort))
                .min_by_key(|proposal| Reverse(proposal.merit()))
        };
        best(&mut leading.chain(shortlist.chunks(1)), Effort::SOME)
            .or_else(|| others.chunks(1).find_map(|alone| self.propose(pool, wastes, alone, Effort::GLANCE)))
            .or_else(|| {
                let pairs =
                    (0..shortlist.len()).flat_map(|one| (0..one).map(move |other| [shortlist[other], shortlist[one]]));
                best(&mut pairs.filter(|_| most > 1).collect::<Vec<_>>().iter().map(|pair| &pair[..]), Effort::GLANCE)
            })
    }

    fn propose(&self, pool: &NodePool, wastes: &Wastes, indexes: &[NodeIndex], effort: Effort) -> Option<Proposal<'a>> {
        let snapshot = self.fleet.snapshot;
        let state_nodes = || indexes.iter().map(|index| &self.fleet[*index]);
        let (mut simulation, mut outcome): (Simulation, _) = (self.simulation.clone(), Outcome::default());
        indexes.iter().for_each(|index| simulation.remove_node(*index));
        // Filling a node that is emptier than these, and only waits for its turn to go, evicts pods for nothing.
        let waste = indexes.iter().filter_map(|index| wastes.of_candidates.get(index)).min()?;
        simulation.exclude_nodes(|index, _| wastes.of_unripe.get(&index).is_some_and(|its_waste| its_waste > waste));
        let percent = snapshot.class(pool.class_name())?.spec.scale_down.min_savings_percent;
        let less_savings = |price: Price| Price(price.0 - (price.0.saturating_mul(percent.into()) / 100).max(1));
        let known: Option<Price> = state_nodes().map(|state_node| known_price(snapshot, state_node)).sum();
        simulation.effort = effort;
        simulation.affordable = Some(known.map(less_savings).unwrap_or_default());
        simulation.place(state_nodes().flat_map(StateNode::movable_pods).collect(), &mut outcome);
        let before = if outcome.new_nodes.is_empty() {
            state_nodes().filter_map(|state_node| state_node.price(snapshot)).sum()
        } else {
            known?
        };
        let after: Price = outcome.new_nodes.iter().map(NewNode::price).sum();
        let affordable = less_savings(before);
        let saves = outcome.new_nodes.is_empty() || after <= affordable;
        let proposal =
            Proposal { indexes: indexes.to_vec(), outcome, before, after, affordable: affordable.max(after) };
        (saves && proposal.outcome.unplaced.is_empty() && self.is_balanced(pool, &proposal)).then_some(proposal)
    }

    fn is_balanced(&self, pool: &NodePool, proposal: &Proposal) -> bool {
        pool.spec.disruption.consolidation_policy != ConsolidationPolicy::Balanced || {
            let all = || self.fleet.in_pool(pool).filter(|state_node| !state_node.is_deleting());
            let price: Price = all().filter_map(|state_node| state_node.price(self.fleet.snapshot)).sum();
            let moved: f64 = proposal.indexes.iter().map(|index| self.fleet[*index].disruption_cost()).sum();
            let share_moved = moved / all().map(StateNode::disruption_cost).sum::<f64>();
            (proposal.before - proposal.after).as_f64() >= BALANCE * share_moved * price.as_f64()
        }
    }
}
