//! A packing problem in the form that the solvers share: equal items merged, useless containers dropped.

use std::{collections::HashMap, rc::Rc};

use fixedbitset::FixedBitSet;

use super::{Bin, Container, Item, Tally};
use crate::model::{
    Amounts,
    amounts::{DIMENSIONS, per_dimension},
};

/// Items that are alike.
pub struct Class<'a> {
    pub demand: Amounts,
    pub tally: &'a Tally,
    pub allowed: &'a FixedBitSet,
    items: Vec<usize>,
}

/// A number of items of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lot {
    pub class: usize,
    pub count: i64,
}

/// One container and what is in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub container: usize,
    pub lots: Vec<Lot>,
}

pub struct Problem<'a> {
    pub containers: &'a [Container],
    /// Cheapest first.
    pub usable: Vec<usize>,
    /// Largest first.
    pub classes: Vec<Class<'a>>,
}

impl<'a> Problem<'a> {
    pub fn new(
        containers: &'a [Container],
        usable: &[usize],
        items: &'a [Item],
        chosen: &mut dyn Iterator<Item = usize>,
    ) -> Self {
        let mut set_of_pointer = HashMap::new();
        let mut sets: Vec<&FixedBitSet> = Vec::new();
        let mut class_of = HashMap::new();
        let mut classes: Vec<Class> = Vec::new();
        for index in chosen {
            let Item { demand, tally, allowed } = &items[index];
            let set = *set_of_pointer.entry(Rc::as_ptr(allowed)).or_insert_with(|| {
                sets.iter().position(|known| **known == **allowed).unwrap_or_else(|| {
                    sets.push(allowed);
                    sets.len() - 1
                })
            });
            let class = *class_of.entry((demand, &**tally, set)).or_insert_with(|| {
                classes.push(Class { demand: *demand, tally, allowed, items: Vec::new() });
                classes.len() - 1
            });
            classes[class].items.push(index);
        }
        let usable = undominated(containers, usable, &sets);
        let largest = usable.iter().fold(Amounts::default(), |most, &next| most.zip(containers[next].room, i64::max));
        classes.sort_by_cached_key(|class| {
            let shares = class.demand.0.iter().zip(largest.0).map(|(need, room)| *need as f64 / room.max(1) as f64);
            -(shares.sum::<f64>() * 1e12) as i64
        });
        Self { containers, usable, classes }
    }

    pub fn all_lots(&self) -> Vec<Lot> {
        self.classes.iter().enumerate().map(|(class, alike)| Lot { class, count: alike.items.len() as i64 }).collect()
    }

    pub fn demand(&self, lots: &[Lot]) -> Amounts {
        lots.iter().map(|lot| self.classes[lot.class].demand * lot.count).sum()
    }

    pub fn holds(&self, container: usize, class: usize) -> bool {
        let class = &self.classes[class];
        class.allowed.contains(container) && class.demand.fits_in(&self.containers[container].room)
    }

    pub fn price(&self, pattern: &Pattern) -> i64 {
        self.containers[pattern.container].price
    }

    /// How many of the lot's items a bin can still take.
    pub fn room_for(&self, lot: Lot, free: &Amounts, tally: &Tally) -> i64 {
        let class = &self.classes[lot.class];
        // The searches ask this at every step, and mostly need no division.
        let most = match lot.count {
            _ if !class.demand.fits_in(free) => return 0,
            ..=1 => lot.count,
            _ => class.demand.times_in(free).min(lot.count),
        };
        most.min(tally.room_for(class.tally))
    }

    /// The containers, by what it would cost to put the lots into at least `fewest` of that one kind.
    pub fn by_economy(&self, lots: &[Lot], fewest: f64) -> Vec<usize> {
        let demand = self.demand(lots);
        let mut containers = self.usable.clone();
        containers.sort_by_cached_key(|&container| {
            let container = &self.containers[container];
            (shares(demand, container.room).into_iter().fold(fewest, f64::max) * container.price as f64) as i64
        });
        containers
    }

    /// Moves the pattern into the cheapest container that holds it.
    pub fn shrink(&self, pattern: &mut Pattern) {
        let demand = self.demand(&pattern.lots);
        let holds = |container: &&usize| {
            demand.fits_in(&self.containers[**container].room)
                && pattern.lots.iter().all(|lot| self.classes[lot.class].allowed.contains(**container))
        };
        pattern.container = self.usable.iter().find(holds).copied().unwrap_or(pattern.container);
    }

    pub fn bins(&self, patterns: &[Pattern]) -> Vec<Bin> {
        let mut unpacked: Vec<_> = self.classes.iter().map(|class| class.items.iter().copied()).collect();
        let bin = |pattern: &Pattern| {
            let mut items = Vec::new();
            for lot in &pattern.lots {
                items.extend(unpacked[lot.class].by_ref().take(lot.count as usize));
            }
            Bin { container: pattern.container, items }
        };
        patterns.iter().map(bin).collect()
    }
}

/// Drops each container for which a cheaper one is as large and as widely allowed.
fn undominated(containers: &[Container], usable: &[usize], sets: &[&FixedBitSet]) -> Vec<usize> {
    let mut kept: Vec<usize> = Vec::new();
    for &candidate in usable {
        let wanted_by: Vec<_> = sets.iter().filter(|set| set.contains(candidate)).collect();
        let replaces = |&other: &usize| {
            containers[candidate].room.fits_in(&containers[other].room)
                && wanted_by.iter().all(|set| set.contains(other))
        };
        if !wanted_by.is_empty() && !kept.iter().any(replaces) {
            kept.push(candidate);
        }
    }
    kept
}

/// Adds up the lots of each class, in the order of the classes.
pub fn merge(lots: impl IntoIterator<Item = Lot>) -> Vec<Lot> {
    let mut lots: Vec<Lot> = lots.into_iter().collect();
    lots.sort_by_key(|lot| lot.class);
    lots.dedup_by(|next, kept| {
        let same = next.class == kept.class;
        kept.count += if same { next.count } else { 0 };
        same
    });
    lots.retain(|lot| lot.count > 0);
    lots
}

pub fn shares(demand: Amounts, room: Amounts) -> [f64; DIMENSIONS] {
    per_dimension(|dimension| demand[dimension] as f64 / room[dimension].max(1) as f64)
}
