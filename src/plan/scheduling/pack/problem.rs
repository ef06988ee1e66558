//! A packing problem in the form that the solvers share: equal items merged, useless containers dropped.

use std::{cell::LazyCell, collections::HashMap, rc::Rc};

use super::{Bin, Container, ContainerIndex, Containers, Item, ItemIndex, Items, Tally};
use crate::model::{
    Amounts,
    amounts::{DIMENSIONS, per_dimension},
    index::{IndexSet, IndexVec, typed_index},
};

typed_index! {
    pub struct ClassIndex;
}

/// Items that are interchangeable.
pub struct ItemClass<'a> {
    pub demand: Amounts,
    pub tally: &'a Tally,
    pub allowed: &'a IndexSet<ContainerIndex>,
    items: Vec<ItemIndex>,
}

/// A number of items of one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lot {
    pub class: ClassIndex,
    pub count: i64,
}

/// A container, and how many items of each class are in it. Unlike a `Bin`, it does not say which items.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub container: ContainerIndex,
    pub lots: Vec<Lot>,
}

pub struct PackingProblem<'a> {
    pub containers: &'a Containers,
    /// Cheapest first.
    pub usable: Vec<ContainerIndex>,
    /// Largest first.
    pub classes: IndexVec<ClassIndex, ItemClass<'a>>,
}

impl<'a> PackingProblem<'a> {
    pub fn new(
        containers: &'a Containers,
        usable: &[ContainerIndex],
        items: &'a Items,
        chosen: &mut dyn Iterator<Item = ItemIndex>,
    ) -> Self {
        // Most items share their set of containers, so each set is compared once and then known by its address.
        let mut set_by_address = HashMap::new();
        let mut sets: Vec<&IndexSet<ContainerIndex>> = Vec::new();
        let mut class_of = HashMap::new();
        let mut classes: Vec<ItemClass> = Vec::new();
        for index in chosen {
            let Item { demand, tally, allowed } = &items[index];
            let set = *set_by_address.entry(Rc::as_ptr(allowed)).or_insert_with(|| {
                sets.iter().position(|known| **known == **allowed).unwrap_or_else(|| {
                    sets.push(allowed);
                    sets.len() - 1
                })
            });
            let class = *class_of.entry((demand, &**tally, set)).or_insert_with(|| {
                classes.push(ItemClass { demand: *demand, tally, allowed, items: Vec::new() });
                classes.len() - 1
            });
            classes[class].items.push(index);
        }
        let usable = undominated(containers, usable, &sets);
        let largest = usable.iter().fold(Amounts::default(), |most, &next| most.zip(containers[next].room, i64::max));
        classes.sort_by_cached_key(|class| {
            let shares = class.demand.0.iter().zip(largest.0).map(|(demand, room)| *demand as f64 / room.max(1) as f64);
            -(shares.sum::<f64>() * 1e12) as i64
        });
        Self { containers, usable, classes: classes.into() }
    }

    pub fn all_lots(&self) -> Vec<Lot> {
        self.classes.indexed().map(|(index, class)| Lot { class: index, count: class.items.len() as i64 }).collect()
    }

    pub fn demand(&self, lots: &[Lot]) -> Amounts {
        let mut demand = Amounts::default();
        for lot in lots {
            if lot.count > 0 {
                demand = demand + self.classes[lot.class].demand * lot.count;
            }
        }
        demand
    }

    #[inline]
    pub fn holds(&self, container: ContainerIndex, class: ClassIndex) -> bool {
        let class = &self.classes[class];
        class.allowed.contains(container) && self.containers[container].holds(&class.demand, class.tally)
    }

    pub fn price(&self, pattern: &Pattern) -> i64 {
        self.containers[pattern.container].price
    }

    /// How many of the lot's items a bin can still take.
    #[inline]
    pub fn room_for(&self, lot: Lot, free: &Amounts, tally: &Tally) -> i64 {
        let class = &self.classes[lot.class];
        // The searches ask this at every step, and mostly need no division.
        if !class.demand.fits_in(free) {
            return 0;
        }
        let most = if lot.count <= 1 { lot.count } else { class.demand.times_in(free).min(lot.count) };
        most.min(tally.room_for(class.tally))
    }

    /// The containers, sorted by what it would cost to hold the lots in bins of that container alone, with perfect
    /// packing and at least `fewest` bins.
    pub fn by_economy(&self, lots: &[Lot], fewest: f64) -> Vec<ContainerIndex> {
        let demand = self.demand(lots);
        // The packer spends its time here, and a build for size does not inline a chain of iterators.
        let mut with_costs = Vec::with_capacity(self.usable.len());
        for &index in &self.usable {
            let container = &self.containers[index];
            let mut bins = fewest;
            for share in shares(demand, container.room) {
                if share > bins {
                    bins = share;
                }
            }
            with_costs.push(((bins * container.price as f64) as i64, index));
        }
        // The costs come in long rising and falling runs, which the stable sort only has to merge.
        with_costs.sort_by_key(|(cost, _)| *cost);
        with_costs.into_iter().map(|(_, index)| index).collect()
    }

    /// Moves the pattern into the cheapest container that holds it.
    pub fn shrink(&self, pattern: &mut Pattern) {
        let demand = self.demand(&pattern.lots);
        let tally = LazyCell::new(|| {
            let mut tally = Tally::default();
            pattern.lots.iter().for_each(|lot| tally.add(self.classes[lot.class].tally, lot.count));
            tally
        });
        let holds = |container: &&ContainerIndex| {
            let Container { room, tally: own, .. } = &self.containers[**container];
            demand.fits_in(room)
                && (own.is_empty() || own.admits(&tally))
                && pattern.lots.iter().all(|lot| self.classes[lot.class].allowed.contains(**container))
        };
        let cheapest = self.usable.iter().find(holds).copied();
        pattern.container = cheapest.unwrap_or(pattern.container);
    }

    /// Hands the items of each class out to the patterns, in order.
    pub fn bins(&self, patterns: &[Pattern]) -> Vec<Bin> {
        let mut unpacked: IndexVec<ClassIndex, _> =
            self.classes.iter().map(|class| class.items.iter().copied()).collect();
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
fn undominated(
    containers: &Containers,
    usable: &[ContainerIndex],
    sets: &[&IndexSet<ContainerIndex>],
) -> Vec<ContainerIndex> {
    let mut kept: Vec<ContainerIndex> = Vec::new();
    for &container in usable {
        let wanted_by: Vec<_> = sets.iter().filter(|set| set.contains(container)).collect();
        let replaces = |&other: &ContainerIndex| {
            containers[container].room.fits_in(&containers[other].room)
                && containers[container].tally == containers[other].tally
                && wanted_by.iter().all(|set| set.contains(other))
        };
        if !wanted_by.is_empty() && !kept.iter().any(replaces) {
            kept.push(container);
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
        if same {
            kept.count += next.count;
        }
        same
    });
    lots.retain(|lot| lot.count > 0);
    lots
}

/// The fraction of the room that the demand takes, in each dimension.
#[inline]
pub fn shares(demand: Amounts, room: Amounts) -> [f64; DIMENSIONS] {
    per_dimension(|dimension| demand[dimension] as f64 / room[dimension].max(1) as f64)
}
