//! Packs most of a large problem by solving its linear relaxation, in which a pattern may be used a fractional number
//! of times. Rounding that solution down loses little where there are many items of few classes.
//!
//! The method is column generation. The simplex method keeps as many patterns as there are classes, and from them
//! derives a price for one item of each class. A knapsack search then looks for a pattern whose items are worth more at
//! those prices than its container costs. That pattern replaces one of the others, until there is no such pattern.
//! The simplex method is written out here because the pure-Rust solvers do not give the prices after each step.

use super::{
    Tally,
    problem::{ClassIndex, Lot, PackingProblem, Pattern},
};
use crate::model::{
    Amounts,
    amounts::{CPU, DIMENSIONS, MEMORY, per_dimension},
    index::{IndexVec, TypedIndex},
};

/// Beyond this many classes the relaxation costs more time than it saves money.
pub const MOST_CLASSES: usize = 48;
const STEPS_PER_KNAPSACK: usize = 1_500;
/// A pattern must beat its price by this share, which keeps rounding errors from cycling.
const MARGIN: f64 = 1e-4;

type ClassPrices = IndexVec<ClassIndex, f64>;

/// Patterns that together hold most of the items, and never more items than there are.
pub fn solve(problem: &PackingProblem, mut steps: usize) -> Vec<Pattern> {
    let wanted = problem.all_lots();
    let Some(mut basis) = wanted.iter().map(|lot| alone(problem, *lot)).collect::<Option<Vec<Pattern>>>() else {
        return Vec::new();
    };
    let size = basis.len();
    // The inverse of the matrix that has the basis's patterns as columns, and how many times each pattern is used.
    let mut inverse = vec![vec![0.0; size]; size];
    let mut times = vec![0.0; size];
    for (row, pattern) in basis.iter().enumerate() {
        inverse[row][row] = 1.0 / pattern.lots[0].count as f64;
        times[row] = wanted[row].count as f64 * inverse[row][row];
    }
    while steps > 0 {
        let price_of =
            |class: usize| (0..size).map(|row| problem.price(&basis[row]) as f64 * inverse[row][class]).sum();
        let prices: ClassPrices = (0..size).map(price_of).collect();
        let Some(entering) = best_pattern(problem, &wanted, &prices, &mut steps) else { break };
        let along = |row: &Vec<f64>| entering.lots.iter().map(|lot| row[lot.class.position()] * lot.count as f64).sum();
        let direction: Vec<f64> = inverse.iter().map(along).collect();
        // The pattern that leaves is the first whose use falls to zero as that of the entering one grows.
        let ratio = |row: &usize| times[*row] / direction[*row];
        let leaving =
            (0..size).filter(|row| direction[*row] > 1e-9).min_by(|one, other| ratio(one).total_cmp(&ratio(other)));
        let Some(leaving) = leaving else { break };
        let step = ratio(&leaving);
        let pivot = inverse[leaving].iter().map(|it| it / direction[leaving]).collect::<Vec<_>>();
        for row in 0..size {
            times[row] = (times[row] - step * direction[row]).max(0.0);
            for (cell, pivot) in inverse[row].iter_mut().zip(&pivot) {
                *cell -= pivot * direction[row];
            }
        }
        times[leaving] = step;
        inverse[leaving] = pivot;
        basis[leaving] = entering;
        steps = steps.saturating_sub(size * size);
    }
    round_down(basis, &times, &wanted)
}

/// Uses each pattern a whole number of times.
fn round_down(basis: Vec<Pattern>, times: &[f64], wanted: &[Lot]) -> Vec<Pattern> {
    let mut left: IndexVec<ClassIndex, i64> = wanted.iter().map(|lot| lot.count).collect();
    let mut patterns = Vec::new();
    for (pattern, times) in basis.into_iter().zip(times) {
        let whole = pattern.lots.iter().map(|lot| left[lot.class] / lot.count).fold((times + 1e-6) as i64, i64::min);
        for lot in &pattern.lots {
            left[lot.class] -= lot.count * whole;
        }
        patterns.extend(std::iter::repeat_n(pattern, whole as usize));
    }
    patterns
}

/// The cheapest way to pack one class by itself.
fn alone(problem: &PackingProblem, lot: Lot) -> Option<Pattern> {
    let filled = problem.usable.iter().filter(|container| problem.holds(**container, lot.class)).map(|&container| {
        let count =
            problem.room_for(lot, &problem.containers[container].room, &problem.containers[container].tally).max(1);
        Pattern { container, lots: vec![Lot { count, ..lot }] }
    });
    filled.min_by_key(|pattern| problem.price(pattern) * 1000 / pattern.lots[0].count)
}

/// The pattern that is worth most for its price, if any is worth more than it costs.
fn best_pattern(problem: &PackingProblem, wanted: &[Lot], prices: &ClassPrices, steps: &mut usize) -> Option<Pattern> {
    let mut best = None;
    let mut best_ratio = 1.0 + MARGIN;
    for &container in &problem.usable {
        if *steps == 0 {
            break;
        }
        let room = problem.containers[container].room;
        let price = problem.containers[container].price.max(1) as f64;
        let mut lots: Vec<Lot> = wanted
            .iter()
            .copied()
            .filter(|lot| prices[lot.class] > 1e-9 && problem.holds(container, lot.class))
            .collect();
        let density = |lot: &Lot| prices[lot.class] / bulk(problem.classes[lot.class].demand, room);
        lots.sort_by(|one, other| density(other).total_cmp(&density(one)));
        let mut knapsack = Knapsack::new(problem, prices, lots, room, best_ratio * price);
        knapsack.search(0, room, &problem.containers[container].tally, 0.0);
        *steps = steps.saturating_sub(STEPS_PER_KNAPSACK - knapsack.steps + wanted.len());
        if let Some(lots) = knapsack.best {
            best = Some(Pattern { container, lots });
            best_ratio = knapsack.to_beat / price;
        }
    }
    best
}

/// CPU and memory in one number, as shares of the room.
#[inline]
fn bulk(amounts: Amounts, room: Amounts) -> f64 {
    // This is the packer's hottest code, and a build for size does not unroll a loop over the two.
    let cpu = amounts[CPU] as f64 / room[CPU].max(1) as f64;
    let memory = amounts[MEMORY] as f64 / room[MEMORY].max(1) as f64;
    (cpu + memory).max(1e-12)
}

/// A depth-first search for the most valuable contents of one container. It skips a branch that cannot beat the best.
struct Knapsack<'p> {
    problem: &'p PackingProblem<'p>,
    prices: &'p ClassPrices,
    room: Amounts,
    /// Those that are worth most for their bulk come first.
    lots: Vec<Lot>,
    /// For the lots from each index on, the most that a unit of each dimension can be worth.
    densest: Vec<[f64; DIMENSIONS]>,
    /// The bulk of one item of each lot.
    bulks: Vec<f64>,
    taken: Vec<Lot>,
    best: Option<Vec<Lot>>,
    to_beat: f64,
    steps: usize,
}

impl<'p> Knapsack<'p> {
    fn new(
        problem: &'p PackingProblem<'p>,
        prices: &'p ClassPrices,
        lots: Vec<Lot>,
        room: Amounts,
        to_beat: f64,
    ) -> Self {
        let mut densest = vec![[0.0_f64; DIMENSIONS]; lots.len() + 1];
        for (index, lot) in lots.iter().enumerate().rev() {
            let demand = problem.classes[lot.class].demand;
            densest[index] = per_dimension(|it| densest[index + 1][it].max(prices[lot.class] / demand[it] as f64));
        }
        let bulks = lots.iter().map(|lot| bulk(problem.classes[lot.class].demand, room)).collect();
        Self {
            problem,
            prices,
            room,
            lots,
            densest,
            bulks,
            taken: Vec::new(),
            best: None,
            to_beat,
            steps: STEPS_PER_KNAPSACK,
        }
    }

    fn search(&mut self, index: usize, free: Amounts, tally: &Tally, value: f64) {
        if value > self.to_beat {
            self.best = Some(self.taken.clone());
            self.to_beat = value * (1.0 + 1e-9);
        }
        if self.steps == 0 {
            return;
        }
        let Some(&lot) = self.lots.get(index) else { return };
        self.steps -= 1;
        let class = &self.problem.classes[lot.class];
        let price = self.prices[lot.class];
        // Each of these is an upper bound on what the free room can still add.
        let by_bulk = bulk(free, self.room) * price / self.bulks[index];
        let by_dimension = self.densest[index].iter().zip(free.0).map(|(densest, free)| densest * free as f64);
        // A dimension that some lot does not use bounds nothing; `min` skips the NaN that it can give.
        if value + by_dimension.fold(by_bulk, f64::min) <= self.to_beat {
            return;
        }
        for count in (1..=self.problem.room_for(lot, &free, tally)).rev() {
            self.taken.push(Lot { count, ..lot });
            self.search(
                index + 1,
                free - class.demand * count,
                &tally.with(class.tally, count),
                value + price * count as f64,
            );
            self.taken.pop();
        }
        self.search(index + 1, free, tally, value);
    }
}
