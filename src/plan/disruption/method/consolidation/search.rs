//! Searches one pool for the set of nodes whose removal saves the most.

use std::collections::BTreeMap;

use super::worth;
use crate::{
    api::{NodePool, Price},
    model::fleet::{NodeIndex, StateNode},
    plan::{
        disruption::{Blocker, pass::Pass},
        scheduling::{NewNode, Outcome, pack::Effort},
    },
};

/// This many of the most wasteful nodes are tried alone with some effort, and in pairs. The others get a glance each.
pub const SHORTLIST: usize = 8;

/// A node's waste is the share of its price, in thousandths, that its pods could do without at best.
pub struct Wastes {
    of_candidates: BTreeMap<NodeIndex, i64>,
    of_nodes_removed_later: BTreeMap<NodeIndex, i64>,
}

impl Wastes {
    pub fn new(pass: &Pass, candidates: &[NodeIndex], removed_later: &[NodeIndex]) -> Self {
        let with_waste = |index: &NodeIndex| (*index, waste(pass, *index));
        Self {
            of_candidates: candidates.iter().map(with_waste).collect(),
            of_nodes_removed_later: removed_later.iter().map(with_waste).collect(),
        }
    }

    pub fn of_candidate(&self, index: NodeIndex) -> Option<i64> {
        self.of_candidates.get(&index).copied()
    }
}

fn known_price(pass: &Pass, node: &StateNode) -> Option<Price> {
    Some(pass.overlays.price_of(node, node.known_price(pass.fleet.snapshot)?))
}

fn waste(pass: &Pass, index: NodeIndex) -> i64 {
    let Some(price) = known_price(pass, &pass.fleet[index]) else { return 0 };
    let needed = pass.simulation().least_price(pass.simulation().pods_to_move(index).map(|pod| pod.requests).sum());
    1000 - needed.0.saturating_mul(1000) / price.0.max(1)
}

/// Nodes that can go for less than they cost. All prices are hourly, and as overlays have them.
pub struct Saving<'a> {
    pub nodes: Vec<NodeIndex>,
    /// Where their pods go.
    pub outcome: Outcome<'a>,
    pub price_before: Price,
    pub price_after: Price,
    /// The most that the replacements may come to.
    pub max_price: Price,
}

impl Saving<'_> {
    /// Favours large savings, but not at the cost of draining nodes that add little to them.
    fn merit(&self) -> i64 {
        let saved = (self.price_before - self.price_after).as_f64();
        (saved * saved / self.price_before.as_f64().max(1e-6) * 1e9) as i64
    }

    /// The price at which replacing nodes that cost `before` has this merit.
    fn price_after_for(before: Price, merit: i64) -> Price {
        before - before.times((merit as f64 / 1e9 / before.as_f64().max(1e-6)).sqrt())
    }
}

pub struct Search<'s, 'a> {
    pub pass: &'s Pass<'a>,
    pub pool: &'s NodePool,
    pub wastes: &'s Wastes,
    /// The nodes that could go alone for a lower hourly price, and why that would not pay.
    pub not_worth_it: BTreeMap<NodeIndex, Blocker>,
}

impl<'a> Search<'_, 'a> {
    /// `candidates` are sorted by waste, the most wasteful first. Each stage runs only if those before found nothing.
    pub fn best(&mut self, candidates: &[NodeIndex], most_nodes: usize) -> Option<Saving<'a>> {
        let (shortlist, others) = candidates.split_at(candidates.len().min(SHORTLIST));

        // Ever smaller sets of the most wasteful nodes, and then each node of the shortlist alone.
        let mut sets = Vec::new();
        let mut size = most_nodes.min(candidates.len());
        while size > 1 {
            sets.push(&candidates[..size]);
            size -= (size / 4).max(1);
        }
        sets.extend(shortlist.chunks(1));
        if let Some(saving) = self.best_of(sets, Effort::SOME) {
            return Some(saving);
        }

        if let Some(saving) = others.iter().find_map(|index| self.try_removing(&[*index], Effort::GLANCE, None)) {
            return Some(saving);
        }

        if most_nodes < 2 {
            return None;
        }
        let mut pairs = Vec::new();
        for (position, second) in shortlist.iter().enumerate() {
            pairs.extend(shortlist[..position].iter().map(|first| [*first, *second]));
        }
        self.best_of(pairs.iter().map(|pair| &pair[..]).collect(), Effort::GLANCE)
    }

    pub fn saves_alone(&mut self, index: NodeIndex) -> bool {
        self.try_removing(&[index], Effort::GLANCE, None).is_some()
    }

    fn best_of(&mut self, sets: Vec<&[NodeIndex]>, effort: Effort) -> Option<Saving<'a>> {
        let mut best: Option<Saving> = None;
        for set in sets {
            let to_beat = best.as_ref().map(Saving::merit);
            best = self.try_removing(set, effort, to_beat).filter(|it| Some(it.merit()) > to_beat).or(best);
        }
        best
    }

    /// It may give up on a saving that would not beat this merit.
    fn try_removing(&mut self, indexes: &[NodeIndex], effort: Effort, to_beat: Option<i64>) -> Option<Saving<'a>> {
        let fleet = self.pass.fleet;
        let snapshot = fleet.snapshot;
        let nodes = || indexes.iter().map(|index| &fleet[*index]);
        let percent = snapshot.class(self.pool.class_name())?.spec.scale_down.min_savings_percent;
        let less_min_savings = |price: Price| Price(price.0 - (price.0.saturating_mul(percent.into()) / 100).max(1));
        let known_price: Option<Price> = nodes().map(|node| known_price(self.pass, node)).sum();

        let mut max_useful_price = known_price.map(less_min_savings).unwrap_or_default();
        if let Some((before, merit)) = known_price.zip(to_beat) {
            max_useful_price = max_useful_price.min(Saving::price_after_for(before, merit));
            if max_useful_price < Price::default() {
                return None;
            }
        }

        let mut simulation = self.pass.simulation().clone();
        for index in indexes {
            simulation.remove_node(*index);
        }
        // Filling a node that is emptier than these, and only waits for its turn to go, evicts pods for nothing.
        let least_waste = indexes.iter().filter_map(|index| self.wastes.of_candidate(*index)).min()?;
        let removed_later = &self.wastes.of_nodes_removed_later;
        removed_later
            .iter()
            .filter(|(_, waste)| **waste > least_waste)
            .for_each(|(index, _)| simulation.exclude_node(*index));
        simulation.never_launch(|option| option.offering.is_scarce);
        simulation.effort = effort;
        simulation.max_useful_price = Some(max_useful_price);
        let mut outcome = Outcome::default();
        let pods = indexes.iter().flat_map(|index| self.pass.simulation().pods_to_move(*index));
        simulation.place(pods.collect(), &mut outcome);
        if !outcome.unplaced.is_empty()
            || self.pass.size_of(self.pool).make_up_for(nodes(), &mut simulation, &mut outcome.new_nodes).is_err()
        {
            return None;
        }

        // A plain deletion saves money at any price. A replacement is only safe if we know what we pay now.
        let is_deletion = outcome.new_nodes.is_empty();
        let price_before =
            if is_deletion { nodes().map(|node| self.pass.overlays.price_or_zero(node)).sum() } else { known_price? };
        let price_after: Price = outcome.new_nodes.iter().map(NewNode::price).sum();
        let max_price = less_min_savings(price_before);
        if !is_deletion && price_after > max_price {
            return None;
        }
        let max_price = max_price.max(price_after);
        let saving = Saving { nodes: indexes.to_vec(), outcome, price_before, price_after, max_price };
        if worth::uses_up_spare_room(self.pass, &saving) {
            return None;
        }
        if let Err(blocker) = worth::check(self.pass, &saving) {
            if let [index] = indexes {
                self.not_worth_it.insert(*index, blocker);
            }
            return None;
        }
        worth::is_balanced(self.pass, self.pool, &saving).then_some(saving)
    }
}
