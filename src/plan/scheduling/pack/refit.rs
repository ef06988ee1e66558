//! Lowers the price of a packing by refitting a few of its bins at a time into a cheaper set of containers.
//!
//! Most money is lost in the few bins that are partly empty. This takes the most wasteful bins, lists the sets of
//! containers that would be cheaper and have enough room in sum, and searches each set for a way to fit the items in.
//! If none works, it tries again with one more bin.

use super::{
    ContainerIndex, Tally,
    problem::{Lot, PackingProblem, Pattern, merge},
};
use crate::model::{
    Amounts,
    amounts::{CPU, DIMENSIONS, Dimension, MEMORY, per_dimension},
};

const STEPS_PER_FIT: usize = 20_000;
const STEPS_PER_SET_SEARCH: usize = 10_000;
/// How many bins are refitted at once.
const MOST_BINS: usize = 12;
/// How many different containers the sets are drawn from.
const MOST_CONTAINERS: usize = 16;
const MOST_SETS: usize = 256;
/// A first, quick search lets each bin waste only this many times its fair share of the spare room.
const QUICK_LENIENCY: f64 = 1.5;

pub fn improve(problem: &PackingProblem, mut patterns: Vec<Pattern>, mut steps: usize) -> Vec<Pattern> {
    let mut size = 1;
    while size <= MOST_BINS.min(patterns.len()) && steps > 0 {
        // The bins that waste the most money are at the end.
        patterns.sort_by_cached_key(|pattern| waste(problem, pattern));
        let kept = patterns.len() - size;
        match cheaper(problem, &patterns[kept..], &mut steps) {
            Some(refitted) => {
                patterns.truncate(kept);
                patterns.extend(refitted);
                size = 1;
            }
            None => size += 1,
        }
    }
    patterns
}

/// What the bin's unused CPU and memory cost.
fn waste(problem: &PackingProblem, pattern: &Pattern) -> i64 {
    let demand = problem.demand(&pattern.lots);
    let room = problem.containers[pattern.container].room;
    let unused =
        [CPU, MEMORY].into_iter().map(|dimension| 1.0 - demand[dimension] as f64 / room[dimension].max(1) as f64);
    (unused.sum::<f64>() * problem.price(pattern) as f64) as i64
}

/// The items of `patterns` in a cheaper set of containers, if one is found within the steps.
fn cheaper(problem: &PackingProblem, patterns: &[Pattern], steps: &mut usize) -> Option<Vec<Pattern>> {
    let lots = merge(patterns.iter().flat_map(|pattern| pattern.lots.iter().copied()));
    let mut sets = ContainerSetSearch::new(problem, &lots, patterns.iter().map(|pattern| problem.price(pattern)).sum());
    sets.extend(0, problem.demand(&lots), 0);
    *steps = steps.saturating_sub((STEPS_PER_SET_SEARCH - sets.steps) * 4 + problem.usable.len() * lots.len());
    // A tight set can use up all its steps and prove nothing, so some are kept for refitting more bins at once.
    let kept = *steps * 3 / 4;
    for (_, mut set) in sets.found {
        if *steps <= kept {
            break;
        }
        // The largest container comes last and takes whatever is left.
        set.sort_by_key(|container| problem.containers[*container].room);
        for leniency in [Some(QUICK_LENIENCY), None] {
            let granted = STEPS_PER_FIT.min(*steps);
            let mut fit = FitSearch::new(problem, &lots, &set, leniency, granted);
            let fits = fit.fill_from(0);
            *steps -= granted - fit.steps;
            if fits {
                return Some(fit.into_patterns());
            }
        }
    }
    None
}

/// Lists the cheapest sets of containers that cost less than a limit and could hold the lots.
struct ContainerSetSearch<'p> {
    problem: &'p PackingProblem<'p>,
    lots: &'p [Lot],
    /// The most economical first.
    containers: Vec<ContainerIndex>,
    /// For the containers from each index on, the least that a unit of each dimension costs.
    cheapest: Vec<[f64; DIMENSIONS]>,
    /// For each of the containers, how many of each lot it could hold alone.
    capacities: Vec<Vec<i64>>,
    limit: i64,
    /// The set that is being built, as positions in `containers`.
    chosen: Vec<usize>,
    /// Each set with its price, cheapest first.
    found: Vec<(i64, Vec<ContainerIndex>)>,
    steps: usize,
}

impl<'p> ContainerSetSearch<'p> {
    fn new(problem: &'p PackingProblem<'p>, lots: &'p [Lot], limit: i64) -> Self {
        let is_useful = |it: &ContainerIndex| {
            problem.containers[*it].price < limit && lots.iter().any(|lot| problem.holds(*it, lot.class))
        };
        let mut containers: Vec<ContainerIndex> = problem.by_economy(lots, 0.0).into_iter().filter(is_useful).collect();
        containers.truncate(MOST_CONTAINERS);
        let mut cheapest = vec![[f64::MAX; DIMENSIONS]; containers.len() + 1];
        for (index, container) in containers.iter().map(|it| &problem.containers[*it]).enumerate().rev() {
            cheapest[index] =
                per_dimension(|it| cheapest[index + 1][it].min(container.price as f64 / container.room[it] as f64));
        }
        let capacity = |container: ContainerIndex, lot: &Lot| {
            if !problem.holds(container, lot.class) {
                return 0;
            }
            problem.room_for(*lot, &problem.containers[container].room, &problem.containers[container].tally)
        };
        Self {
            problem,
            lots,
            capacities: containers.iter().map(|it| lots.iter().map(|lot| capacity(*it, lot)).collect()).collect(),
            containers,
            cheapest,
            limit,
            chosen: Vec::new(),
            found: Vec::new(),
            steps: STEPS_PER_SET_SEARCH,
        }
    }

    /// Records the chosen set if it is large enough, then tries adding each container from position `from` on.
    fn extend(&mut self, from: usize, uncovered: Amounts, price: i64) {
        if uncovered == Amounts::default() && self.could_hold_each_lot() {
            let at = self.found.partition_point(|(other, _)| *other <= price);
            self.found.insert(at, (price, self.chosen.iter().map(|it| self.containers[*it]).collect()));
            if self.found.len() > MOST_SETS {
                self.limit = self.found.pop().map_or(self.limit, |(highest_price, _)| highest_price);
            }
        }
        // Enough room in sum may not be enough in pieces, so larger sets are listed too.
        for index in from..self.containers.len() {
            let least_to_add = self.cheapest[index].iter().zip(uncovered.0).map(|(unit, amount)| unit * amount as f64);
            if self.steps == 0
                || self.chosen.len() >= 2 * MOST_BINS
                || price as f64 + least_to_add.fold(0.0, f64::max) >= self.limit as f64
            {
                return;
            }
            self.steps -= 1;
            let container = &self.problem.containers[self.containers[index]];
            if price + container.price < self.limit {
                self.chosen.push(index);
                self.extend(index, uncovered.less(container.room), price + container.price);
                self.chosen.pop();
            }
        }
    }

    fn could_hold_each_lot(&self) -> bool {
        let room_for = |lot: usize| self.chosen.iter().map(|it| self.capacities[*it][lot]).sum::<i64>();
        self.lots.iter().enumerate().all(|(index, lot)| room_for(index) >= lot.count)
    }
}

/// Fills a set of containers one after another, largest items first, and backs out as soon as the room wasted so far
/// is more than the set has to spare.
struct FitSearch<'p> {
    problem: &'p PackingProblem<'p>,
    set: &'p [ContainerIndex],
    left: Vec<Lot>,
    /// For each lot, the last bin that could hold one of its items.
    last_bins: Vec<Option<usize>>,
    /// For each bin, its room and that of all bins after it.
    room_from: Vec<Amounts>,
    bins: Vec<Vec<Lot>>,
    /// How many times its fair share of the spare room one bin may waste.
    leniency: Option<f64>,
    steps: usize,
}

impl<'p> FitSearch<'p> {
    fn new(
        problem: &'p PackingProblem<'p>,
        lots: &[Lot],
        set: &'p [ContainerIndex],
        leniency: Option<f64>,
        steps: usize,
    ) -> Self {
        let last_bins = lots.iter().map(|lot| set.iter().rposition(|it| problem.holds(*it, lot.class))).collect();
        let mut room_from = vec![Amounts::default(); set.len() + 1];
        for (bin, container) in set.iter().enumerate().rev() {
            room_from[bin] = room_from[bin + 1] + problem.containers[*container].room;
        }
        let bins = vec![Vec::new(); set.len()];
        Self { problem, set, left: lots.to_vec(), last_bins, room_from, bins, leniency, steps }
    }

    /// Returns whether the items that are left fit into this bin and those after it.
    fn fill_from(&mut self, bin: usize) -> bool {
        let problem = self.problem;
        let Some(&container) = self.set.get(bin) else { return self.left.iter().all(|lot| lot.count == 0) };
        let room = problem.containers[container].room;
        let all_room = self.room_from[bin];
        let spare = all_room - problem.demand(&self.left);
        self.steps = self.steps.saturating_sub(self.left.len());
        if !Amounts::default().fits_in(&spare) {
            return false;
        }
        let fair = |it: Dimension, leniency: f64| {
            (spare[it] as f64 * leniency * room[it] as f64 / all_room[it].max(1) as f64).ceil() as i64
        };
        let wastable =
            Amounts(per_dimension(|it| self.leniency.map_or(spare[it], |leniency| fair(it, leniency).min(spare[it]))));
        let mut most_free = vec![wastable; self.left.len() + 1];
        for (index, lot) in self.left.iter().enumerate().rev() {
            most_free[index] = most_free[index + 1];
            if lot.count > 0 && problem.holds(container, lot.class) {
                most_free[index] = most_free[index] + problem.classes[lot.class].demand * lot.count;
            }
        }
        self.fill(bin, 0, room, &problem.containers[container].tally, &most_free)
    }

    /// Tries each count of the lot at `index` in this bin, the highest first, and goes on to the next lot.
    ///
    /// `most_free` has for each index the room that the bin may waste, plus what the lots from there on could still
    /// add. A bin with more free room than that can no longer be filled well enough.
    fn fill(&mut self, bin: usize, index: usize, free: Amounts, tally: &Tally, most_free: &[Amounts]) -> bool {
        if self.steps == 0 || !free.fits_in(&most_free[index]) {
            return false;
        }
        self.steps -= 1;
        let Some(&lot) = self.left.get(index) else { return self.fill_from(bin + 1) };
        let problem = self.problem;
        let class = &self.problem.classes[lot.class];
        let most = if class.allowed.contains(self.set[bin]) { problem.room_for(lot, &free, tally) } else { 0 };
        let fits_a_later_bin = self.last_bins[index] > Some(bin);
        let least = if fits_a_later_bin { 0 } else { lot.count };
        for count in (least.max(1)..most + 1).rev() {
            self.left[index].count = lot.count - count;
            self.bins[bin].push(Lot { count, ..lot });
            if self.fill(bin, index + 1, free - class.demand * count, &tally.with(class.tally, count), most_free) {
                return true;
            }
            self.bins[bin].pop();
        }
        self.left[index] = lot;
        least == 0 && self.fill(bin, index + 1, free, tally, most_free)
    }

    fn into_patterns(self) -> Vec<Pattern> {
        let mut patterns = Vec::new();
        for (&container, lots) in self.set.iter().zip(self.bins) {
            let mut pattern = Pattern { container, lots: merge(lots) };
            if !pattern.lots.is_empty() {
                self.problem.shrink(&mut pattern);
                patterns.push(pattern);
            }
        }
        patterns
    }
}
