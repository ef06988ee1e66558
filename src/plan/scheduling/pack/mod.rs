//! Packs items into priced containers at the lowest total price. It knows nothing of Kubernetes.

mod absorb;
mod greedy;
mod limited;
mod problem;
mod refit;
mod relax;
mod tally;

use std::rc::Rc;

pub use absorb::absorb;
use fixedbitset::FixedBitSet;
pub use tally::Tally;

use self::problem::{Lot, Pattern, Problem, merge};
use crate::model::Amounts;

#[derive(Clone, Copy, Debug)]
pub struct Container {
    pub price: i64,
    pub room: Amounts,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub demand: Amounts,
    pub tally: Rc<Tally>,
    /// The containers that may hold it.
    pub allowed: Rc<FixedBitSet>,
}

#[derive(Clone, Debug)]
pub struct Bin {
    pub container: usize,
    pub items: Vec<usize>,
}

/// Caps what the chosen containers may add up to.
pub struct Limit<'a> {
    /// By container.
    pub cost: &'a [i64],
    pub left: i64,
}

impl Limit<'_> {
    pub fn spent_on(&self, bins: &[Bin]) -> i64 {
        bins.iter().map(|bin| self.cost[bin.container]).sum()
    }
}

/// How many steps the searches may take. Counting steps keeps the result the same on every machine.
#[derive(Clone, Copy)]
pub struct Effort(usize);

impl Effort {
    pub const FULL: Self = Self(3_000_000);
    pub const SOME: Self = Self(300_000);
    pub const GLANCE: Self = Self(4_000);
    pub const NONE: Self = Self(0);
}

/// Packs `items` into the containers that `usable` lists, cheapest first. Each item must fit one of them.
/// Where the limits leave no room for all, earlier items go first and the others are in no bin.
pub fn pack(containers: &[Container], usable: &[usize], items: &[Item], limits: &[Limit], effort: Effort) -> Vec<Bin> {
    let within_limits = |bins: &[Bin]| limits.iter().all(|limit| limit.spent_on(bins) <= limit.left.max(0));
    let cheapest = |chosen: &mut dyn Iterator<Item = usize>| {
        let problem = Problem::new(containers, usable, items, chosen);
        problem.bins(&solve(&problem, effort))
    };
    let unlimited = cheapest(&mut (0..items.len()));
    if within_limits(&unlimited) {
        return unlimited;
    }
    let admitted = limited::solve(containers, usable, items, limits);
    let repacked = cheapest(&mut admitted.iter().flat_map(|bin| bin.items.iter().copied()));
    let price = |bins: &[Bin]| bins.iter().map(|bin| containers[bin.container].price).sum::<i64>();
    if within_limits(&repacked) && price(&repacked) < price(&admitted) { repacked } else { admitted }
}

fn solve(problem: &Problem, Effort(steps): Effort) -> Vec<Pattern> {
    let price = |patterns: &Vec<Pattern>| patterns.iter().map(|pattern| problem.price(pattern)).sum::<i64>();
    let mut starts = vec![greedy::solve(problem, &problem.all_lots())];
    if steps > 0 && (2..=relax::MOST_CLASSES).contains(&problem.classes.len()) && starts[0].len() > 2 {
        let mut bulk = relax::solve(problem, steps / 2);
        let packed = bulk.iter().flat_map(|pattern| &pattern.lots).map(|lot| Lot { count: -lot.count, ..*lot });
        let rest = merge(problem.all_lots().into_iter().chain(packed));
        bulk.extend(greedy::solve(problem, &rest));
        starts.push(bulk);
    }
    refit::improve(problem, starts.into_iter().min_by_key(price).unwrap_or_default(), steps)
}
