//! Empties whole bins into the spare room of the others. It serves where several packings were made separately.

use super::{Bin, ContainerIndex, Containers, Item, ItemIndex, Tally};
use crate::model::{Amounts, index::IndexVec};

/// Only this many bins are tried, those with the fewest items: a fuller one does not fit into gaps.
const BINS_TRIED: usize = 32;

#[derive(Clone)]
struct SpareRoom {
    free: Amounts,
    tally: Tally,
}

/// Removes each bin whose items all fit into other bins, and returns the containers that this frees.
pub fn absorb(containers: &Containers, items: &IndexVec<ItemIndex, &Item>, bins: &mut Vec<Bin>) -> Vec<ContainerIndex> {
    let spare_room = |bin: &Bin| {
        let mut tally = containers[bin.container].tally.clone();
        for &item in &bin.items {
            tally.add(&items[item].tally, 1);
        }
        let used = bin.items.iter().map(|item| items[*item].demand).sum();
        SpareRoom { free: containers[bin.container].room - used, tally }
    };
    let mut spare: Vec<SpareRoom> = bins.iter().map(spare_room).collect();
    let mut emptiest_first: Vec<usize> = (0..bins.len()).collect();
    emptiest_first.sort_by_key(|bin| bins[*bin].items.len());
    for source in emptiest_first.into_iter().take(BINS_TRIED) {
        let mut spare_after = spare.clone();
        let mut targets = Vec::new();
        for &index in &bins[source].items {
            let item = items[index];
            let takes_item = |&other: &usize| {
                other != source
                    && !bins[other].items.is_empty()
                    && item.allowed.contains(bins[other].container)
                    && item.demand.fits_in(&spare_after[other].free)
                    && spare_after[other].tally.admits(&item.tally)
            };
            let Some(target) = (0..bins.len()).find(takes_item) else { break };
            spare_after[target].free = spare_after[target].free - item.demand;
            spare_after[target].tally.add(&item.tally, 1);
            targets.push((index, target));
        }
        if targets.len() == bins[source].items.len() {
            bins[source].items.clear();
            for (item, target) in targets {
                bins[target].items.push(item);
            }
            spare = spare_after;
        }
    }
    bins.extract_if(.., |bin| bin.items.is_empty()).map(|bin| bin.container).collect()
}
