//! How many nodes a move could begin on, budgets and room elsewhere aside.

use super::{consolidate, empty, refusal, rollout};
use crate::{api::records::Reason, model::fleet::Fleet};

pub fn count(fleet: &Fleet) -> [(Reason, usize); 3] {
    let mut drifted = rollout::candidates(fleet);
    drifted.retain(|index| fleet[*index].has_drifted());
    let candidates = [
        (Reason::Drifted, drifted),
        (Reason::Empty, empty::candidates(fleet)),
        (Reason::Underutilized, consolidate::candidates(fleet)),
    ];
    candidates.map(|(reason, indexes)| {
        let is_free = |index: &&usize| refusal::of_state_node(fleet.snapshot, &fleet[**index], reason).is_ok();
        (reason, indexes.iter().filter(is_free).count())
    })
}
