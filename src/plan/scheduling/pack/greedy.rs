//! Fills one bin at a time. It starts each with the largest item that is left, fills a few promising containers around
//! that item, and keeps the one that gives the best value for money.

use std::collections::{BTreeMap, HashMap};

use super::{
    Container, ContainerIndex, GroupIndex, Tally,
    problem::{ItemClass, Lot, PackingProblem, Pattern, merge, shares},
};
use crate::model::{
    Amounts,
    amounts::{DIMENSIONS, per_dimension},
};

/// Filling a bin looks at every lot. To keep the time linear, a larger problem is split into chunks of this many items.
const CHUNK_SIZE: usize = 192;
/// The last bins of a chunk are the worst packed, so about this many of their items are packed again with the next.
const CARRIED_OVER: i64 = 48;
/// How many of the cheapest containers, and how many of the most economical ones, are tried for each bin.
const CHEAPEST_TRIED: usize = 2;
const ECONOMICAL_TRIED: usize = 4;

/// One way to fill the next bin.
struct FilledBin {
    pattern: Pattern,
    /// Positions in the list of lots, each with how many of its items the bin takes.
    taken: Vec<(usize, i64)>,
    value_for_money: f64,
}

pub fn solve(problem: &PackingProblem, lots: &[Lot]) -> Vec<Pattern> {
    if lots.len() <= CHUNK_SIZE {
        return solve_chunk(problem, lots.to_vec());
    }
    // The items are dealt out in turn, so that each chunk gets the same mix of sizes.
    let items = lots.iter().flat_map(|lot| (0..lot.count).map(|_| Lot { class: lot.class, count: 1 }));
    let chunk_count = items.clone().count().div_ceil(CHUNK_SIZE);
    let mut chunks = vec![Vec::new(); chunk_count];
    for (position, item) in items.enumerate() {
        chunks[position % chunk_count].push(item);
    }
    let mut patterns: Vec<Pattern> = Vec::new();
    for chunk in chunks {
        let mut carried_over: Vec<Lot> = Vec::new();
        while let Some(last) = patterns.pop_if(|_| items_in(&carried_over) < CARRIED_OVER) {
            carried_over.extend(last.lots);
        }
        patterns.extend(solve_chunk(problem, merge(chunk.into_iter().chain(carried_over))));
    }
    patterns
}

fn solve_chunk(problem: &PackingProblem, mut lots: Vec<Lot>) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    let mut economical = by_economy(problem, &lots);
    let worth = worth(problem, &lots, &economical);
    let mut fitting = HashMap::new();
    let mut items_when_ranked = items_in(&lots);
    while let Some(largest) = lots.iter().position(|lot| lot.count > 0) {
        // The mix of items changes as they are packed, so the containers are ranked again once a quarter has gone.
        if items_in(&lots) * 4 < items_when_ranked * 3 {
            economical = by_economy(problem, &lots);
            items_when_ranked = items_in(&lots);
        }
        let holds_largest = |container: &&ContainerIndex| problem.holds(**container, lots[largest].class);
        let mut tried: Vec<_> = economical.iter().filter(holds_largest).take(ECONOMICAL_TRIED).copied().collect();
        for container in problem.usable.iter().filter(holds_largest).take(CHEAPEST_TRIED) {
            if !tried.contains(container) {
                tried.push(*container);
            }
        }
        let filled = tried.into_iter().map(|container| {
            let fitting = fitting.entry(container).or_insert_with(|| fitting_lots(problem, container, &lots));
            let taken = fill(&problem.containers[container], fitting, &lots, largest);
            let contents = taken.iter().map(|&(position, count)| Lot { class: lots[position].class, count });
            let mut pattern = Pattern { container, lots: contents.collect() };
            problem.shrink(&mut pattern);
            let value: f64 = taken.iter().map(|&(position, count)| worth[position] * count as f64).sum();
            FilledBin { value_for_money: value / problem.price(&pattern).max(1) as f64, pattern, taken }
        });
        let best = filled.reduce(|best, next| if next.value_for_money > best.value_for_money { next } else { best });
        let Some(FilledBin { pattern, taken, .. }) = best else {
            lots[largest].count = 0;
            continue;
        };
        // The same bin is repeated for as long as there are items for it.
        let times = taken.iter().map(|&(position, count)| lots[position].count / count).min().unwrap_or(1);
        for (position, count) in taken {
            lots[position].count -= count * times;
        }
        patterns.extend(std::iter::repeat_n(pattern, times as usize));
    }
    patterns
}

fn items_in(lots: &[Lot]) -> i64 {
    lots.iter().map(|lot| lot.count).sum()
}

/// Items of which a bin may hold only so many force a number of bins, and that favours smaller containers.
fn by_economy(problem: &PackingProblem, lots: &[Lot]) -> Vec<ContainerIndex> {
    let mut forced: BTreeMap<GroupIndex, f64> = BTreeMap::new();
    for lot in lots {
        for (group, share) in problem.classes[lot.class].tally.shares() {
            *forced.entry(group).or_default() += share * lot.count as f64;
        }
    }
    problem.by_economy(lots, forced.into_values().fold(1.0, f64::max))
}

/// The worth of one item of each lot: its share of the price of the most economical container that holds it. The
/// scarcest resources carry most of that price.
fn worth(problem: &PackingProblem, lots: &[Lot], economical: &[ContainerIndex]) -> Vec<f64> {
    let demand = problem.demand(lots);
    let of_lot = |lot: &Lot| {
        let container = &problem.containers[*economical.iter().find(|it| problem.holds(**it, lot.class))?];
        let scarcity = shares(demand, container.room).map(|needed| needed.powi(4));
        let share = dot(&shares(problem.classes[lot.class].demand, container.room), &scarcity);
        Some(container.price.max(1) as f64 * share / scarcity.iter().sum::<f64>())
    };
    lots.iter().map(|lot| of_lot(lot).unwrap_or_default()).collect()
}

#[inline]
fn dot(left: &[f64; DIMENSIONS], right: &[f64; DIMENSIONS]) -> f64 {
    let [cpu, memory, storage, pods, volumes] = per_dimension(|dimension| left[dimension] * right[dimension]);
    cpu + memory + storage + pods + volumes
}

/// A lot whose items one container can hold.
struct FittingLot<'a> {
    position: usize,
    demand: Amounts,
    tally: &'a Tally,
    /// The fraction of the container that one item takes.
    share: [f64; DIMENSIONS],
    weight: f64,
}

fn fitting_lots<'a>(problem: &PackingProblem<'a>, container: ContainerIndex, lots: &[Lot]) -> Vec<FittingLot<'a>> {
    let fitting = lots.iter().enumerate().filter(|(_, lot)| lot.count > 0 && problem.holds(container, lot.class));
    let describe = |(position, lot): (usize, &Lot)| {
        let ItemClass { demand, tally, .. } = problem.classes[lot.class];
        let share = shares(demand, problem.containers[container].room);
        // Items of which a bin may hold only so many go in first. If they were left over, each would need its own bin.
        let urgency = if tally.shares().next().is_some() { 1e6 } else { 1.0 };
        FittingLot { position, demand, tally, share, weight: urgency / dot(&share, &share) }
    };
    fitting.map(describe).collect()
}

/// Fills one container, starting with the lot at `first`. Returns positions in `lots`, with how many of each it took.
fn fill(container: &Container, fitting: &[FittingLot], lots: &[Lot], first: usize) -> Vec<(usize, i64)> {
    // The lots that may still go into the bin, each with how many of its items are left.
    let mut open = Vec::with_capacity(fitting.len());
    // The lots before `first` are used up.
    for lot in &fitting[fitting.partition_point(|lot| lot.position < first)..] {
        let left = lots[lot.position].count;
        if left > 0 {
            open.push((lot, left));
        }
    }
    let mut free = container.room;
    let mut tally = container.tally.clone();
    let mut taken = Vec::<(usize, i64)>::new();
    let mut next = open.iter().position(|(lot, _)| lot.position == first);
    while let Some((lot, left)) = next.take().map(|position| &mut open[position]) {
        // Taking only a third of what would fit leaves the chance to balance one resource against another.
        let count = (lot.demand.times_in(&free) / 3).max(1).min(*left).min(tally.room_for(lot.tally)).max(1);
        free = free - lot.demand * count;
        tally.add(lot.tally, count);
        *left -= count;
        match taken.iter_mut().find(|(position, _)| *position == lot.position) {
            Some((_, total)) => *total += count,
            None => taken.push((lot.position, count)),
        }
        let has_tally_changed = !lot.tally.is_empty();
        // The next item is a large one whose proportions match the room that is left.
        let spare = shares(free, container.room);
        let mut best_score = f64::NEG_INFINITY;
        let mut kept = 0;
        for position in 0..open.len() {
            let (lot, left) = open[position];
            let is_shut_out = || has_tally_changed && !lot.tally.is_empty() && !tally.admits(lot.tally);
            if left > 0 && lot.demand.fits_in(&free) && !is_shut_out() {
                let likeness = dot(&lot.share, &spare);
                let score = likeness * likeness * likeness * lot.weight;
                if kept == 0 || score > best_score {
                    (next, best_score) = (Some(kept), score);
                }
                open[kept] = (lot, left);
                kept += 1;
            }
        }
        open.truncate(kept);
    }
    taken
}
