//! Shrinks static pools to their `replicas`.

use std::cmp::Reverse;

use super::{Planner, Step, Terms, refusal};
use crate::{
    api::{Meta, records::Reason},
    plan::{fleet::Fleet, replicas, schedule::Outcome},
};

/// The members of the static pools that are too large, those that are least missed first.
pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let pools = fleet.snapshot.pools.values().filter(|pool| replicas::missing(fleet, pool) < 0);
    let mut hosts: Vec<usize> = pools.flat_map(|pool| replicas::counted(fleet, pool)).collect();
    hosts.retain(|host| !fleet.members[*host].is_leaving());
    hosts.sort_by_cached_key(|host| {
        let member = &fleet.members[*host];
        let is_launched = member.claim.is_some_and(|claim| claim.is_launched());
        let cost = (member.disruption_cost() * 1000.0) as i64;
        (is_launched, !member.is_in_flight(), member.is_serving(), cost, Reverse(member.has_drifted()))
    });
    hosts
}

impl Planner<'_> {
    pub(super) fn remove_surplus(&mut self, hosts: &[usize]) {
        let fleet = self.fleet;
        for pool in fleet.snapshot.pools.values() {
            let mut surplus = -replicas::missing(fleet, pool);
            for &host in hosts.iter().filter(|host| fleet.members[**host].is_in(pool)) {
                let member = &fleet.members[host];
                if surplus <= 0 || self.taken.contains_key(&host) {
                    continue;
                }
                // A node that is not Ready uses up the other budgets, and would so stand in its own way.
                let budget = if member.is_serving() { Reason::Surplus } else { Reason::Unhealthy };
                if member.is_in_flight() && member.is_empty() {
                    let cause = format!("NodePool {} has more nodes than replicas", pool.name());
                    self.decided.steps.push(Step::Delete {
                        claim: member.name().to_owned(),
                        reason: Reason::Surplus,
                        cause,
                    });
                } else if let Err(refusal) = refusal::of_member(fleet.snapshot, member, Reason::Surplus) {
                    self.block(host, refusal, false);
                    continue;
                } else if self.is_within_budget(host, pool, budget) {
                    // The operator asked for fewer nodes, so pods that fit nowhere else do not hold it.
                    let mut outcome = Outcome::default();
                    self.trial.vacate(host);
                    self.trial.place(member.movable_pods().collect(), &mut outcome);
                    self.begin(&[host], Reason::Surplus, &outcome, Terms::default());
                }
                surplus -= 1;
            }
        }
    }
}
