//! Shrinks static pools to their `replicas`.

use std::cmp::Reverse;

use super::{
    Planner, Step, Terms,
    refusal::{self, Refusal},
};
use crate::{
    api::{Meta, NodePool, records::Reason},
    plan::{
        fleet::{Fleet, Member},
        replicas,
        schedule::{Outcome, Trial},
    },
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

pub fn too_many(fleet: &Fleet, pool: &NodePool) -> usize {
    usize::try_from(-replicas::missing(fleet, pool)).unwrap_or_default()
}

fn serves_nothing_yet(member: &Member) -> bool {
    member.is_in_flight() && member.is_empty()
}

/// Which of the `candidates` leave the pool, and which were passed over for them.
pub fn choose(fleet: &Fleet, pool: &NodePool, candidates: &[usize]) -> (Vec<usize>, Vec<(usize, Refusal)>) {
    let (wanted, mut going, mut held) = (too_many(fleet, pool), Vec::new(), Vec::new());
    for &host in candidates.iter().filter(|host| fleet.members[**host].is_in(pool)) {
        let member = &fleet.members[host];
        if going.len() == wanted {
            break;
        }
        match refusal::of_member(fleet.snapshot, member, Reason::Surplus) {
            Err(refusal) if !serves_nothing_yet(member) => held.push((host, refusal)),
            _ => going.push(host),
        }
    }
    (going, held)
}

/// The operator asked for fewer nodes, so pods that fit nowhere else do not hold the host.
pub fn vacate<'a>(trial: &mut Trial<'a>, fleet: &Fleet<'a>, host: usize) -> Outcome<'a> {
    let mut outcome = Outcome::default();
    trial.vacate(host);
    trial.place(fleet.members[host].movable_pods().collect(), &mut outcome);
    outcome
}

impl Planner<'_> {
    pub(super) fn remove_surplus(&mut self, hosts: &[usize]) {
        let fleet = self.fleet;
        for pool in fleet.snapshot.pools.values() {
            let (going, held) = choose(fleet, pool, hosts);
            held.into_iter().for_each(|(host, refusal)| self.block(host, refusal, false));
            for host in going {
                let member = &fleet.members[host];
                // A node that is not Ready uses up the other budgets, and would so stand in its own way.
                let budget = if member.is_serving() { Reason::Surplus } else { Reason::Unhealthy };
                if serves_nothing_yet(member) {
                    let cause = format!("NodePool {} has more nodes than replicas", pool.name());
                    self.decided.steps.push(Step::Delete {
                        claim: member.name().to_owned(),
                        reason: Reason::Surplus,
                        cause,
                    });
                } else if self.is_within_budget(host, pool, budget) {
                    let mut trial = self.trial.clone();
                    let outcome = vacate(&mut trial, fleet, host);
                    if let Err(cause) = self.may_order(&outcome) {
                        self.block(host, cause, false);
                        continue;
                    }
                    self.trial = trial;
                    self.begin(&[host], Reason::Surplus, &outcome, Terms::default());
                }
            }
        }
    }
}
