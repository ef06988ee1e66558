//! Empties bins into the spare room of the others, for packings that were made apart.

use super::{Bin, Container, Item, Tally};
use crate::model::Amounts;

/// Only this many bins are tried, those with the fewest items: a fuller one does not fit into gaps.
const BINS_TRIED: usize = 32;

/// Removes each bin whose items all fit into other bins, and returns the containers that this frees.
pub fn absorb(containers: &[Container], items: &[&Item], bins: &mut Vec<Bin>) -> Vec<usize> {
    let spare_of = |bin: &Bin| {
        let mut tally = Tally::default();
        bin.items.iter().for_each(|item| tally.add(&items[*item].tally, 1));
        (containers[bin.container].room - bin.items.iter().map(|item| items[*item].demand).sum(), tally)
    };
    let mut spare: Vec<(Amounts, Tally)> = bins.iter().map(spare_of).collect();
    let mut tried: Vec<usize> = (0..bins.len()).collect();
    tried.sort_by_key(|bin| bins[*bin].items.len());
    for source in tried.into_iter().take(BINS_TRIED) {
        let mut after = spare.clone();
        let mut place = |index: &usize| {
            let item = items[*index];
            let target = bins.iter().zip(&after).enumerate().position(|(other, (bin, (free, tally)))| {
                let is_open = other != source && !bin.items.is_empty() && item.allowed.contains(bin.container);
                is_open && item.demand.fits_in(free) && tally.admits(&item.tally)
            })?;
            after[target].0 = after[target].0 - item.demand;
            after[target].1.add(&item.tally, 1);
            Some((*index, target))
        };
        if let Some(moves) = bins[source].items.iter().map(&mut place).collect::<Option<Vec<_>>>() {
            bins[source].items.clear();
            moves.into_iter().for_each(|(item, target)| bins[target].items.push(item));
            spare = after;
        }
    }
    bins.extract_if(.., |bin| bin.items.is_empty()).map(|bin| bin.container).collect()
}
