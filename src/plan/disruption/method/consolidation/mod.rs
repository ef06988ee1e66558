//! Saves money by deleting nodes whose pods fit elsewhere, and by replacing several nodes with cheaper ones.

pub mod backoff;
mod search;
mod worth;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use self::search::{SHORTLIST, Saving, Search, Wastes};
use super::{Method, Objection, WhenPodsDoNotFit, emptiness, pool_of};
use crate::{
    api::{Meta, NodePool, Price, node_pool::BudgetReason, records::Reason},
    model::{
        Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::disruption::{
        Blocker,
        consolidatable::{consolidates, is_consolidatable, is_quiet, removes_empty_nodes},
        pass::{Pass, Proposal, destinations},
        protection::{self, Purpose},
        rollout,
    },
};

/// The most nodes that one consolidation removes.
const MOST_NODES: usize = 100;

pub struct Consolidation;

impl Method for Consolidation {
    fn reason(&self) -> Reason {
        Reason::Underutilized
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        // An empty node that has to stay may be larger than it has to be.
        let may_be_kept = |pool: &NodePool| pool.minimum_size() > 0 || fleet.virtual_pods().next().is_some();
        fleet.indexes_where(|node| {
            node.pool.is_some_and(consolidates)
                && node.is_serving()
                && (!node.is_empty() || node.pool.is_some_and(may_be_kept))
                && is_consolidatable(fleet.snapshot, node)
        })
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        // The cluster is about to grow, which changes what is worth doing.
        if !pass.pending.new_nodes.is_empty() {
            return;
        }
        let fleet = pass.fleet;
        let mut removed_later = fleet.indexes_where(|node| may_be_removed_later(fleet.snapshot, node));
        removed_later.retain(|index| !is_kept_empty(pass, *index));
        let wastes = Wastes::new(pass, candidates, &removed_later);
        for pool in fleet.snapshot.pools.values() {
            self.consolidate_pool(pass, pool, candidates, &wastes);
        }
    }

    fn validate(&self, _: &Fleet, node: &StateNode) -> Result<(), Objection> {
        if consolidates(pool_of(node)?) {
            Ok(())
        } else {
            Err(Objection::Undo("its pool no longer consolidates".to_owned()))
        }
    }

    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::SaveMoney)
    }

    fn check_pool(&self, snapshot: &Snapshot, pool: &NodePool) -> Result<(), Blocker> {
        rollout::check_not_halted(snapshot, pool)
    }

    /// A node whose pods are still changing may need its room, and a drifted or unneeded one is about to go.
    fn unsuitable_destinations(&self, fleet: &Fleet) -> HashSet<NodeIndex> {
        let is_changing = |node: &StateNode| node.pool.is_some_and(consolidates) && !is_quiet(fleet.snapshot, node);
        let is_about_to_go = |node: &StateNode| node.has_drifted() || node.unneeded_since().is_some();
        HashSet::from_iter(fleet.indexes_where(|node| node.is_in_flight() || is_about_to_go(node) || is_changing(node)))
    }

    fn when_pods_do_not_fit(&self) -> WhenPodsDoNotFit {
        WhenPodsDoNotFit::Undo
    }
}

impl Consolidation {
    /// Begins at most one consolidation, so that the next is judged by what this one really came to.
    fn consolidate_pool(&self, pass: &mut Pass, pool: &NodePool, candidates: &[NodeIndex], wastes: &Wastes) {
        let fleet = pass.fleet;
        let mut candidates = candidates.to_vec();
        candidates.retain(|&index| {
            let node = &fleet[index];
            node.is_in(pool)
                && !node.has_drifted()
                && !pass.is_nominated(index)
                && !pass.has_begun(index)
                && (!node.is_empty() || is_kept_empty(pass, index))
        });
        candidates.retain(|&index| {
            let Err(blocker) = pass.holds.check(index) else { return true };
            if fleet[index].unneeded_since().is_some() {
                pass.block(index, blocker);
            }
            false
        });
        if candidates.is_empty() || self.check_pool(fleet.snapshot, pool).is_err() {
            return;
        }
        let most_nodes = pass.budget_left(pool, Some(BudgetReason::Underutilized)).min(MOST_NODES);
        if most_nodes == 0 {
            return;
        }
        let Some(backoff) = backoff::next(fleet, pool) else { return };

        candidates.sort_by_key(|index| Reverse(wastes.of_candidate(*index)));
        let mut unprotected = Vec::new();
        let mut protected = Vec::new();
        for index in candidates {
            match self.check_node(fleet.snapshot, &fleet[index]) {
                Ok(()) => unprotected.push(index),
                Err(blocker) => protected.push((index, blocker)),
            }
        }
        let mut search = Search { pass, pool, wastes, not_worth_it: BTreeMap::new() };
        let Some(saving) = search.best(&unprotected, most_nodes) else {
            // Only where the protection costs money is it worth telling of.
            protected.truncate(SHORTLIST);
            protected.retain(|(index, _)| search.saves_alone(*index));
            let not_worth_it = search.not_worth_it;
            for (index, blocker) in protected.into_iter().chain(not_worth_it) {
                pass.block(index, Blocker::NotConsolidated(Box::new(blocker)));
            }
            return;
        };
        let nodes = saving.nodes.clone();
        let proposal = Proposal { backoff: Some((pool.name().to_owned(), backoff)), ..propose(pass, saving) };
        if let Err(blocker) = pass.begin(self.reason(), proposal) {
            for index in nodes {
                pass.block(index, blocker.clone());
            }
        }
    }
}

fn propose<'a>(pass: &Pass<'a>, saving: Saving<'a>) -> Proposal<'a> {
    let Saving { nodes, mut outcome, price_after, max_price, .. } = saving;
    // A launch may fall back to a dearer server type, as long as all of them together still save enough.
    let spare_per_node = Price((max_price - price_after).0 / outcome.new_nodes.len().max(1) as i64);
    for new_node in &mut outcome.new_nodes {
        new_node.cap_price(new_node.price() + spare_per_node);
    }
    // The next pool's consolidation must stay off the room that this one counts on.
    let mut after = pass.simulation().clone();
    for index in &nodes {
        after.remove_node(*index);
    }
    after.charge_for(&outcome);
    let receivers: HashSet<NodeIndex> = destinations(&outcome).collect();
    after.exclude_nodes(|index, _| receivers.contains(&index));
    Proposal { max_price: Some(max_price), ..Proposal::new(nodes, outcome, after) }
}

/// Whether the node is no candidate now, and only waits for its turn to be removed.
fn may_be_removed_later(snapshot: &Snapshot, node: &StateNode) -> bool {
    let Some(pool) = node.pool else { return false };
    if node.is_empty() { removes_empty_nodes(pool) } else { consolidates(pool) && !is_consolidatable(snapshot, node) }
}

fn is_kept_empty(pass: &Pass, index: NodeIndex) -> bool {
    let node = &pass.fleet[index];
    node.is_empty() && node.pool.is_some_and(|pool| emptiness::propose(pass, index, pool).is_err())
}
