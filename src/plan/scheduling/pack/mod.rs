//! Packs items into priced containers at the lowest total price. It knows nothing of Kubernetes.
//!
//! The problem is too hard to solve exactly, so several methods share the work. `greedy` finds a good packing fast.
//! `relax` finds a better one where there are many items of few sizes. `refit` then improves the cheaper of the two by
//! a bounded search. If the result exceeds a limit, `limited` decides which items are left out.

mod absorb;
mod cover;
mod greedy;
mod limited;
mod problem;
mod refit;
mod relax;
mod tally;

use std::rc::Rc;

pub use absorb::absorb;
pub use cover::may_cover;
pub use tally::{GroupIndex, Tally};

use self::problem::{Lot, PackingProblem, Pattern, merge};
use crate::model::{
    Amounts,
    index::{IndexSet, IndexVec, typed_index},
};

typed_index! {
    pub struct ContainerIndex;
}

typed_index! {
    pub struct ItemIndex;
}

pub type Containers = IndexVec<ContainerIndex, Container>;
pub type Items = IndexVec<ItemIndex, Item>;

/// A type of bin. A packing may use it any number of times.
#[derive(Clone, Debug)]
pub struct Container {
    pub price: i64,
    pub room: Amounts,
    /// What each of its bins starts with.
    pub tally: Tally,
}

impl Container {
    #[inline]
    pub fn holds(&self, demand: &Amounts, tally: &Tally) -> bool {
        demand.fits_in(&self.room) && (self.tally.is_empty() || self.tally.admits(tally))
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub demand: Amounts,
    pub tally: Rc<Tally>,
    /// The containers that may hold it.
    pub allowed: Rc<IndexSet<ContainerIndex>>,
}

/// One use of a container, with the items in it.
#[derive(Clone, Debug)]
pub struct Bin {
    pub container: ContainerIndex,
    pub items: Vec<ItemIndex>,
}

/// Caps what the containers of all bins may add up to.
pub struct ContainerLimit<'a> {
    pub cost: &'a IndexVec<ContainerIndex, i64>,
    pub remaining: i64,
}

impl ContainerLimit<'_> {
    fn allows(&self, bins: &[Bin]) -> bool {
        bins.iter().map(|bin| self.cost[bin.container]).sum::<i64>() <= self.remaining.max(0)
    }
}

/// How many steps the searches may take. Counting steps, and not time, keeps the result the same on every machine.
#[derive(Clone, Copy)]
pub struct Effort(usize);

impl Effort {
    pub const FULL: Self = Self(3_000_000);
    pub const SOME: Self = Self(300_000);
    pub const GLANCE: Self = Self(4_000);
}

/// Packs `items` into the `usable` containers, which are listed cheapest first. Each item must fit one of them.
/// Where the limits leave no room for all, earlier items go first and the others are in no bin.
pub fn pack(
    containers: &Containers,
    usable: &[ContainerIndex],
    items: &Items,
    limits: &[ContainerLimit],
    effort: Effort,
) -> Vec<Bin> {
    let is_within_limits = |bins: &[Bin]| limits.iter().all(|limit| limit.allows(bins));
    let cheapest = |chosen: &mut dyn Iterator<Item = ItemIndex>| {
        let problem = PackingProblem::new(containers, usable, items, chosen);
        problem.bins(&solve(&problem, effort))
    };
    let unlimited = cheapest(&mut items.indexes());
    if is_within_limits(&unlimited) {
        return unlimited;
    }
    let admitted = limited::solve(containers, usable, items, limits);
    let repacked = cheapest(&mut admitted.iter().flat_map(|bin| bin.items.iter().copied()));
    let price = |bins: &[Bin]| bins.iter().map(|bin| containers[bin.container].price).sum::<i64>();
    if is_within_limits(&repacked) && price(&repacked) < price(&admitted) { repacked } else { admitted }
}

fn solve(problem: &PackingProblem, Effort(steps): Effort) -> Vec<Pattern> {
    let price = |patterns: &[Pattern]| patterns.iter().map(|pattern| problem.price(pattern)).sum::<i64>();
    let mut best = greedy::solve(problem, &problem.all_lots());
    if steps > 0 && (2..=relax::MOST_CLASSES).contains(&problem.classes.len()) && best.len() > 2 {
        // The relaxation rounds down, so it leaves some items over.
        let mut relaxed = relax::solve(problem, steps / 2);
        let packed = relaxed.iter().flat_map(|pattern| &pattern.lots).map(|lot| Lot { count: -lot.count, ..*lot });
        let left_over = merge(problem.all_lots().into_iter().chain(packed));
        relaxed.extend(greedy::solve(problem, &left_over));
        if price(&relaxed) < price(&best) {
            best = relaxed;
        }
    }
    refit::improve(problem, best, steps)
}
