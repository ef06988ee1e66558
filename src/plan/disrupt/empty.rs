//! Removes nodes that run nothing of their own.

use std::{collections::HashSet, time::Duration};

use super::{Planner, Terms, refusal};
use crate::{
    api::{records::Reason, span},
    plan::{
        Snapshot,
        fleet::{Fleet, Member},
        schedule::Outcome,
    },
};

/// Whether the pool's `consolidateAfter`, and `extra`, have passed since the node's pods last changed.
pub fn is_settled(snapshot: &Snapshot, member: &Member, extra: Duration) -> bool {
    let pool = member.pool.filter(|pool| !pool.is_static());
    let wait = pool.and_then(|pool| pool.spec.disruption.consolidate_after.duration());
    member.quiet_since(snapshot).zip(wait).is_some_and(|(since, wait)| snapshot.has_passed(since, wait + extra))
}

/// Whether now is the time to give the server up: near the end of an hour that is paid for, but not so near that the
/// drain would start another.
fn has_used_its_hour(snapshot: &Snapshot, member: &Member) -> bool {
    const HOUR: u64 = 3600;
    let margin = snapshot.policy.paid_hour_margin.as_secs().min(HOUR);
    let left = |created| HOUR - span::between(created, snapshot.now).as_secs() % HOUR;
    !member.class.is_some_and(|class| class.spec.scale_down.use_paid_hour)
        || member.server.is_none_or(|server| (margin.min(300) / 5..=margin).contains(&left(server.created)))
}

/// Whether the node may now be removed to save money.
pub fn is_ripe(snapshot: &Snapshot, member: &Member) -> bool {
    !member.awaits_pods(snapshot)
        && is_settled(snapshot, member, snapshot.policy.validation_period)
        && has_used_its_hour(snapshot, member)
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let snapshot = fleet.snapshot;
    // Between its eviction and its successor's arrival a pod is nowhere, and its next node looks unwanted.
    let moves = fleet.members.iter().flat_map(|member| &member.our_move);
    let replacements: HashSet<&str> = moves.flat_map(|record| &record.replacements).map(String::as_str).collect();
    let is_idle = |member: &Member| {
        member.is_empty() && !replacements.contains(member.name()) && !member.is_leaving() && is_ripe(snapshot, member)
    };
    (0..fleet.members.len()).filter(|host| is_idle(&fleet.members[*host])).collect()
}

impl Planner<'_> {
    pub(super) fn remove_empty(&mut self, hosts: &[usize]) {
        for &host in hosts {
            let member = &self.fleet.members[host];
            let is_spoken_for = self.shielded.contains(&host) || self.taken.contains_key(&host);
            let Some(pool) = member.pool.filter(|_| !is_spoken_for) else { continue };
            if let Err(refusal) = refusal::of_member(self.fleet.snapshot, member, Reason::Empty) {
                self.block(host, refusal, false);
            } else if self.is_within_budget(host, pool, Reason::Empty) {
                self.trial.vacate(host);
                self.begin(&[host], Reason::Empty, &Outcome::default(), Terms::default());
            }
        }
    }
}
