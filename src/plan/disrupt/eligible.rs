//! How many nodes a move could begin on, budgets and room elsewhere aside.

use super::{consolidate, empty, refusal, rollout};
use crate::{api::records::Reason, plan::fleet::Fleet};

pub fn count(fleet: &Fleet) -> [(Reason, usize); 3] {
    let mut drifted = rollout::candidates(fleet);
    drifted.retain(|host| fleet.members[*host].has_drifted());
    let candidates = [
        (Reason::Drifted, drifted),
        (Reason::Empty, empty::candidates(fleet)),
        (Reason::Underutilized, consolidate::candidates(fleet)),
    ];
    candidates.map(|(reason, hosts)| {
        let is_free = |host: &&usize| refusal::of_member(fleet.snapshot, &fleet.members[**host], reason).is_ok();
        (reason, hosts.iter().filter(is_free).count())
    })
}
