//! Tells quickly that a demand cannot be packed for a price, which spares the search for a packing.

use super::Container;
use crate::model::{
    Amounts,
    amounts::{DIMENSIONS, per_dimension},
};

const MOST_STEPS: usize = 2_000;

struct CoverSearch<'c> {
    containers: Vec<&'c Container>,
    /// The least that a unit of each dimension costs.
    unit_prices: [f64; DIMENSIONS],
    steps: usize,
}

/// `false` only if no set of the containers has room for the demand in sum, for at most `budget`.
pub fn may_cover<'c>(containers: impl Iterator<Item = &'c Container>, demand: Amounts, budget: i64) -> bool {
    let mut containers: Vec<&Container> = containers.filter(|container| container.price <= budget).collect();
    containers.dedup_by_key(|container| (container.price, container.room));
    let unit_prices = per_dimension(|dimension| {
        containers.iter().map(|it| it.price as f64 / it.room[dimension].max(1) as f64).fold(f64::MAX, f64::min)
    });
    CoverSearch { containers, unit_prices, steps: MOST_STEPS }.covers(0, demand, budget)
}

impl CoverSearch<'_> {
    fn covers(&mut self, from: usize, uncovered: Amounts, budget: i64) -> bool {
        if uncovered == Amounts::default() || self.steps == 0 {
            return true;
        }
        self.steps -= 1;
        self.unit_prices.iter().zip(uncovered.0).all(|(unit, amount)| unit * amount as f64 <= budget as f64 + 1.0)
            && (from..self.containers.len()).rev().any(|position| {
                let Container { price, room, .. } = *self.containers[position];
                price <= budget && self.covers(position, uncovered.less(room), budget - price)
            })
    }
}
