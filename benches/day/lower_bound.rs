//! A bill that no autoscaler can go below, if every pod runs from the moment that it arrives.
//!
//! It buys any fraction of a server at the best price for CPU or for memory, knows the future, and moves pods for free.
//! But it pays for whole hours, as everyone does.

use super::{
    TICKS_AN_HOUR, bill,
    workloads::{End, Work, Workload},
};
use crate::cases::Offering;

pub fn of(offerings: &[Offering], workload: &Workload) -> f64 {
    let best_price = |amount: fn(&Offering) -> i64| {
        offerings.iter().map(|it| it.hourly / amount(it) as f64).fold(f64::INFINITY, f64::min)
    };
    let cpu = demand(workload, |work| work.cpu_milli, best_price(|it| it.cpu_milli));
    let memory = demand(workload, |work| work.memory_mib, best_price(|it| it.memory_mib));
    // Buying each shortfall at the last moment, for an hour, covers the demand with the fewest hours.
    let mut bought = vec![0.0; cpu.len()];
    let mut running = 0.0;
    for tick in 0..bought.len() {
        running -= tick.checked_sub(TICKS_AN_HOUR as usize).map_or(0.0, |earlier| bought[earlier]);
        bought[tick] = (cpu[tick].max(memory[tick]) - running).max(0.0);
        running += bought[tick];
    }
    // No hour is cheaper than those of a server that runs throughout, and so gains the most from the monthly cap.
    let cheapest_hour = bill(1.0, 0, workload.ticks) / f64::from(workload.ticks.div_ceil(TICKS_AN_HOUR));
    bought.iter().sum::<f64>() * cheapest_hour
}

/// For each tick, the hourly price of the resource that the pods ask for.
fn demand(workload: &Workload, amount: fn(&Work) -> i64, unit_price: f64) -> Vec<f64> {
    let mut demand = vec![0.0; workload.ticks as usize];
    for work in &workload.work {
        let end = match work.end {
            End::At(end) => end,
            End::After(ticks) => work.arrives.saturating_add(ticks),
        };
        for price in &mut demand[work.arrives as usize..end.min(workload.ticks) as usize] {
            *price += amount(work) as f64 * unit_price;
        }
    }
    demand
}
