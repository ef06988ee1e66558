//! Packs items into priced containers at the lowest total price. It knows nothing of Kubernetes.

mod greedy;
mod limited;
mod problem;
mod tally;

use std::rc::Rc;

use fixedbitset::FixedBitSet;
pub use tally::Tally;

use self::problem::Problem;
use super::Amounts;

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

/// Packs `items` into the containers that `usable` lists, cheapest first. Each item must fit one of them.
/// Where the limits leave no room for all, earlier items go first and the others are in no bin.
pub fn pack(containers: &[Container], usable: &[usize], items: &[Item], limits: &[Limit]) -> Vec<Bin> {
    let within_limits = |bins: &[Bin]| limits.iter().all(|limit| limit.spent_on(bins) <= limit.left.max(0));
    let cheapest = |chosen: &mut dyn Iterator<Item = usize>| {
        let problem = Problem::new(containers, usable, items, chosen);
        problem.bins(&greedy::solve(&problem, &problem.all_lots()))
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
