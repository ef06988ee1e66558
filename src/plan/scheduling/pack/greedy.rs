//! Fills one container at a time, choosing among a few promising ones the best value for money.

use std::collections::BTreeMap;

use super::{
    Tally,
    problem::{Lot, Pattern, Problem, merge, shares},
};
use crate::model::amounts::DIMENSIONS;

/// Filling a container looks at every lot, so larger problems are dealt into hands of this size to stay linear.
const HAND: usize = 192;
const CARRIED_OVER: i64 = 48;
/// How many of the cheapest containers, and how many of the most economical ones, are tried for each bin.
const CHEAPEST_TRIED: usize = 2;
const ECONOMICAL_TRIED: usize = 4;

pub fn solve(problem: &Problem, lots: &[Lot]) -> Vec<Pattern> {
    if lots.len() <= HAND {
        return solve_hand(problem, lots.to_vec());
    }
    let items = lots.iter().flat_map(|lot| (0..lot.count).map(|_| Lot { class: lot.class, count: 1 }));
    let mut hands = vec![Vec::new(); items.clone().count().div_ceil(HAND)];
    for (item, hand) in items.zip((0..hands.len()).cycle()) {
        hands[hand].push(item);
    }
    let mut patterns: Vec<Pattern> = Vec::new();
    for hand in hands {
        // The last bins of a hand hold its leftovers, which may fit better among the next hand.
        let mut leftovers: Vec<Lot> = Vec::new();
        while let Some(last) = patterns.pop_if(|_| items_in(&leftovers) < CARRIED_OVER) {
            leftovers.extend(last.lots);
        }
        patterns.extend(solve_hand(problem, merge(hand.into_iter().chain(leftovers))));
    }
    patterns
}

fn solve_hand(problem: &Problem, mut lots: Vec<Lot>) -> Vec<Pattern> {
    let mut patterns = Vec::new();
    let mut economical = by_economy(problem, &lots);
    let worth = worth(problem, &lots, &economical);
    let mut ranked_at = items_in(&lots);
    while let Some(seed) = lots.iter().position(|lot| lot.count > 0) {
        if items_in(&lots) * 4 < ranked_at * 3 {
            economical = by_economy(problem, &lots);
            ranked_at = items_in(&lots);
        }
        let holds_seed = |container: &&usize| problem.holds(**container, lots[seed].class);
        let mut tried: Vec<usize> = economical.iter().filter(holds_seed).take(ECONOMICAL_TRIED).copied().collect();
        for container in problem.usable.iter().filter(holds_seed).take(CHEAPEST_TRIED) {
            if !tried.contains(container) {
                tried.push(*container);
            }
        }
        let filled = tried.into_iter().map(|container| {
            let taken = fill(problem, container, &lots, seed);
            let contents = taken.iter().map(|&(index, count)| Lot { class: lots[index].class, count });
            let mut pattern = Pattern { container, lots: contents.collect() };
            problem.shrink(&mut pattern);
            let value: f64 = taken.iter().map(|&(index, count)| worth[index] * count as f64).sum();
            (value / problem.containers[pattern.container].price.max(1) as f64, taken, pattern)
        });
        let Some((_, taken, pattern)) = filled.reduce(|best, next| if next.0 > best.0 { next } else { best }) else {
            lots[seed].count = 0;
            continue;
        };
        let times = taken.iter().map(|&(index, count)| lots[index].count / count).min().unwrap_or(1);
        for (index, count) in taken {
            lots[index].count -= count * times;
        }
        patterns.extend(std::iter::repeat_n(pattern, times as usize));
    }
    patterns
}

fn items_in(lots: &[Lot]) -> i64 {
    lots.iter().map(|lot| lot.count).sum()
}

/// Items that limit their own kind per node force a number of bins, which favours smaller containers.
fn by_economy(problem: &Problem, lots: &[Lot]) -> Vec<usize> {
    let mut forced: BTreeMap<usize, f64> = BTreeMap::new();
    for lot in lots {
        for (group, share) in problem.classes[lot.class].tally.shares() {
            *forced.entry(group).or_default() += share * lot.count as f64;
        }
    }
    problem.by_economy(lots, forced.into_values().fold(1.0, f64::max))
}

/// What one item of each lot costs in the most economical container that holds it, where the scarcest resources
/// carry most of the price.
fn worth(problem: &Problem, lots: &[Lot], economical: &[usize]) -> Vec<f64> {
    let demand = problem.demand(lots);
    let of_lot = |lot: &Lot| {
        let home = &problem.containers[*economical.iter().find(|home| problem.holds(**home, lot.class))?];
        let scarcity = shares(demand, home.room).map(|needed| needed.powi(4));
        let share = dot(&shares(problem.classes[lot.class].demand, home.room), &scarcity);
        Some(home.price.max(1) as f64 * share / scarcity.iter().sum::<f64>())
    };
    lots.iter().map(|lot| of_lot(lot).unwrap_or_default()).collect()
}

fn dot(left: &[f64; DIMENSIONS], right: &[f64; DIMENSIONS]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Fills one container, starting with `seed`. Returns indexes into `lots`, with how many of each it took.
fn fill(problem: &Problem, container: usize, lots: &[Lot], seed: usize) -> Vec<(usize, i64)> {
    struct Open {
        index: usize,
        left: i64,
        share: [f64; DIMENSIONS],
        weight: f64,
    }
    let room = problem.containers[container].room;
    let class = |index: usize| &problem.classes[lots[index].class];
    let open = (0..lots.len()).filter(|&index| lots[index].count > 0 && problem.holds(container, lots[index].class));
    let open = open.map(|index| {
        let share = shares(class(index).demand, room);
        // Items that limit their own kind per node go in first: left over, each would need a node to itself.
        let urgency = if class(index).tally.shares().next().is_some() { 1e6 } else { 1.0 };
        Open { index, left: lots[index].count, share, weight: urgency / dot(&share, &share) }
    });
    let mut open: Vec<Open> = open.collect();
    let mut free = room;
    let mut tally = Tally::default();
    let mut taken = Vec::<(usize, i64)>::new();
    let mut next = open.iter().position(|lot| lot.index == seed);
    while let Some(lot) = next.map(|position| &mut open[position]) {
        let chosen = class(lot.index);
        // A third at a time leaves the chance to balance one resource against another.
        let count = (chosen.demand.times_in(&free) / 3).max(1).min(lot.left).min(tally.room_for(chosen.tally)).max(1);
        free = free - chosen.demand * count;
        tally.add(chosen.tally, count);
        lot.left -= count;
        match taken.iter_mut().find(|(index, _)| *index == lot.index) {
            Some((_, total)) => *total += count,
            None => taken.push((lot.index, count)),
        }
        open.retain(|lot| {
            lot.left > 0 && class(lot.index).demand.fits_in(&free) && tally.admits(class(lot.index).tally)
        });
        // Prefers large items whose proportions match the room that is left.
        let spare = shares(free, room);
        let scores = open.iter().map(|lot| dot(&lot.share, &spare).powi(3) * lot.weight).enumerate();
        next = scores.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(position, _)| position);
    }
    taken
}
