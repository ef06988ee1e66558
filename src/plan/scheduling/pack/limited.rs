//! Packs under limits that leave no room for everything.
//!
//! Items are taken strictly in order, so that the important ones get the room. Each goes where it adds the least to the
//! price: into spare room, into a bin that changes to a larger container for it, or into a new bin.

use std::{borrow::Cow, collections::HashSet, rc::Rc};

use super::{Bin, ContainerIndex, ContainerLimit, Containers, Item, Items, Tally};
use crate::model::{Amounts, index::IndexSet};

/// While a new bin is possible, only this many of the latest ones are considered for a larger container.
const BINS_GROWN: usize = 4;

/// A bin, with what its items add up to.
struct OpenBin {
    bin: Bin,
    demand: Amounts,
    tally: Tally,
    allowed: IndexSet<ContainerIndex>,
}

/// A place for an item. The smaller of two is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BinChoice {
    added_price: i64,
    /// The position of the bin, or `None` for a new one.
    bin: Option<usize>,
    container: ContainerIndex,
}

struct LimitedPacking<'p> {
    containers: &'p Containers,
    usable: &'p [ContainerIndex],
    limits: Vec<ContainerLimit<'p>>,
    bins: Vec<OpenBin>,
}

pub fn solve(containers: &Containers, usable: &[ContainerIndex], items: &Items, limits: &[ContainerLimit]) -> Vec<Bin> {
    let limits = limits.iter().map(|limit| ContainerLimit { remaining: limit.remaining.max(0), ..*limit }).collect();
    let mut packing = LimitedPacking { containers, usable, limits, bins: Vec::new() };
    let mut refused = HashSet::new();
    for (index, item) in items.indexed() {
        // Equal items share these allocations, and comparing addresses is far cheaper than comparing the sets.
        let likeness = (item.demand, Rc::as_ptr(&item.tally), Rc::as_ptr(&item.allowed));
        if refused.contains(&likeness) {
            continue;
        }
        match packing.choose(item) {
            Some(choice) => packing.make_room(item, &choice).items.push(index),
            None => _ = refused.insert(likeness),
        }
    }
    packing.bins.into_iter().map(|open| open.bin).collect()
}

fn added_cost(limit: &ContainerLimit, old: Option<ContainerIndex>, new: ContainerIndex) -> i64 {
    limit.cost[new] - old.map_or(0, |old| limit.cost[old])
}

impl LimitedPacking<'_> {
    fn choose(&self, item: &Item) -> Option<BinChoice> {
        let has_room = |open: &OpenBin| {
            self.containers[open.bin.container].holds(&(open.demand + item.demand), &open.tally.with(&item.tally, 1))
                && item.allowed.contains(open.bin.container)
                && open.tally.admits(&item.tally)
        };
        if let Some(bin) = self.bins.iter().position(has_room) {
            return Some(BinChoice { added_price: 0, bin: Some(bin), container: self.bins[bin].bin.container });
        }
        let alone = self.cheapest_container(item, None);
        let considered = if alone.is_some() { BINS_GROWN } else { self.bins.len() };
        let latest = (0..self.bins.len()).rev().take(considered);
        latest.filter_map(|bin| self.cheapest_container(item, Some(bin))).chain(alone).min()
    }

    /// The cheapest container within the limits that holds the item, together with the items of `bin` if there is one.
    fn cheapest_container(&self, item: &Item, bin: Option<usize>) -> Option<BinChoice> {
        let open = bin.map(|bin| &self.bins[bin]);
        if open.is_some_and(|open| !open.tally.admits(&item.tally)) {
            return None;
        }
        let old = open.map(|open| open.bin.container);
        let demand = item.demand + open.map(|open| open.demand).unwrap_or_default();
        let tally = open.map_or(Cow::Borrowed(&*item.tally), |open| open.tally.with(&item.tally, 1));
        let container = self.usable.iter().copied().find(|&new| {
            self.containers[new].holds(&demand, &tally)
                && item.allowed.contains(new)
                && open.is_none_or(|open| open.allowed.contains(new))
                && self.limits.iter().all(|limit| added_cost(limit, old, new) <= limit.remaining)
        })?;
        let added_price = self.containers[container].price - old.map_or(0, |old| self.containers[old].price);
        Some(BinChoice { added_price, bin, container })
    }

    /// Charges the limits and the chosen bin for the item, and returns that bin.
    fn make_room(&mut self, item: &Item, choice: &BinChoice) -> &mut Bin {
        let old = choice.bin.map(|bin| self.bins[bin].bin.container);
        for limit in &mut self.limits {
            limit.remaining -= added_cost(limit, old, choice.container);
        }
        let position = choice.bin.unwrap_or(self.bins.len());
        if choice.bin.is_none() {
            let bin = Bin { container: choice.container, items: Vec::new() };
            let allowed = (*item.allowed).clone();
            self.bins.push(OpenBin { bin, demand: Amounts::default(), tally: Tally::default(), allowed });
        }
        let open = &mut self.bins[position];
        open.bin.container = choice.container;
        open.demand = open.demand + item.demand;
        open.tally.add(&item.tally, 1);
        open.allowed.intersect_with(&item.allowed);
        &mut open.bin
    }
}
