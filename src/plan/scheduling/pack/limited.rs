//! Packs under limits that leave no room for everything: strictly in order, each item at the least added price.

use std::{collections::HashSet, rc::Rc};

use fixedbitset::FixedBitSet;

use super::{Bin, Container, Item, Limit, Tally};
use crate::model::Amounts;

/// While a new bin is possible, only this many of the latest ones are considered for a larger container.
const BINS_GROWN: usize = 4;

struct Open {
    bin: Bin,
    demand: Amounts,
    tally: Tally,
    allowed: FixedBitSet,
}

pub fn solve(containers: &[Container], usable: &[usize], items: &[Item], limits: &[Limit]) -> Vec<Bin> {
    let mut left: Vec<i64> = limits.iter().map(|limit| limit.left.max(0)).collect();
    let mut bins: Vec<Open> = Vec::new();
    let mut refused = HashSet::new();
    for (index, item) in items.iter().enumerate() {
        let likeness = (item.demand, Rc::as_ptr(&item.tally), Rc::as_ptr(&item.allowed));
        if refused.contains(&likeness) {
            continue;
        }
        let extra =
            |limit: &Limit, old: Option<usize>, new: usize| limit.cost[new] - old.map_or(0, |old| limit.cost[old]);
        // The cheapest container for the item, alone or added to a bin, and how much more it costs.
        let option = |target: Option<usize>| {
            let open = target.map(|target| &bins[target]);
            let old = open.map(|open| open.bin.container);
            let demand = item.demand + open.map(|open| open.demand).unwrap_or_default();
            let works = |&&new: &&usize| {
                demand.fits_in(&containers[new].room)
                    && item.allowed.contains(new)
                    && open.is_none_or(|open| open.allowed.contains(new))
                    && limits.iter().zip(&left).all(|(limit, left)| extra(limit, old, new) <= *left)
            };
            open.is_none_or(|open| open.tally.admits(&item.tally)).then_some(())?;
            let new = *usable.iter().find(works)?;
            Some((containers[new].price - old.map_or(0, |old| containers[old].price), target, new))
        };
        let has_room = |open: &Open| {
            (open.demand + item.demand).fits_in(&containers[open.bin.container].room)
                && item.allowed.contains(open.bin.container)
                && open.tally.admits(&item.tally)
        };
        let choice = bins.iter().position(has_room).map(|target| (0, Some(target), bins[target].bin.container));
        let choice = choice.or_else(|| {
            let alone = option(None);
            let considered = if alone.is_some() { BINS_GROWN } else { bins.len() };
            (0..bins.len()).rev().take(considered).filter_map(|target| option(Some(target))).chain(alone).min()
        });
        let Some((_, target, container)) = choice else {
            refused.insert(likeness);
            continue;
        };
        for (limit, left) in limits.iter().zip(&mut left) {
            *left -= extra(limit, target.map(|target| bins[target].bin.container), container);
        }
        let target = target.unwrap_or_else(|| {
            let bin = Bin { container, items: Vec::new() };
            let allowed = (*item.allowed).clone();
            bins.push(Open { bin, demand: Amounts::default(), tally: Tally::default(), allowed });
            bins.len() - 1
        });
        let open = &mut bins[target];
        open.bin.container = container;
        open.bin.items.push(index);
        open.demand = open.demand + item.demand;
        open.tally.add(&item.tally, 1);
        open.allowed.intersect_with(&item.allowed);
    }
    bins.into_iter().map(|open| open.bin).collect()
}
