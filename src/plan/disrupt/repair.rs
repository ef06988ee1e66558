//! Replaces nodes that stay NotReady.

use super::{Planner, refusal};
use crate::{
    api::{Meta, NodePool, records::Reason},
    plan::{
        Snapshot,
        fleet::{Fleet, Member},
    },
};

/// With more of a pool unhealthy, the fault is likely not the nodes', and new ones would only cost money.
const MOST_UNHEALTHY_PERCENT: usize = 20;

fn is_unhealthy(member: &Member) -> bool {
    !member.is_in_flight() && member.node.is_some_and(|node| !node.ready)
}

pub fn is_due(snapshot: &Snapshot, member: &Member) -> bool {
    let patience = member.class.and_then(|class| class.spec.repair.after.duration()).filter(|_| is_unhealthy(member));
    member.node.zip(patience).is_some_and(|(node, patience)| snapshot.has_passed(node.ready_changed, patience))
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let is_candidate = |member: &Member| !member.is_leaving() && is_due(fleet.snapshot, member);
    (0..fleet.members.len()).filter(|host| is_candidate(&fleet.members[*host])).collect()
}

/// Rounded up, so that a small pool can still have one node repaired.
pub fn outage(fleet: &Fleet, pool: &NodePool) -> Result<(), String> {
    let nodes = || fleet.in_pool(pool).filter(|member| !member.is_in_flight() && !member.is_deleting());
    let (unhealthy, all) = (nodes().filter(|member| is_unhealthy(member)).count(), nodes().count());
    if unhealthy <= (all * MOST_UNHEALTHY_PERCENT).div_ceil(100) {
        return Ok(());
    }
    let name = pool.name();
    Err(format!(
        "it is not repaired while more than {MOST_UNHEALTHY_PERCENT}% of NodePool {name} is unhealthy ({unhealthy} of {all})"
    ))
}

impl Planner<'_> {
    pub(super) fn repair(&mut self, hosts: &[usize]) {
        for &host in hosts {
            let member = &self.fleet.members[host];
            let Some(pool) = self.pool_to_replace_from(host) else { continue };
            let allowed =
                refusal::of_member(self.fleet.snapshot, member, Reason::Unhealthy).map_err(|it| it.to_string());
            if let Err(cause) = outage(self.fleet, pool).and(allowed) {
                self.block(host, cause, false);
            } else if self.is_within_budget(host, pool, Reason::Unhealthy)
                && let Err(cause) = self.replace(host, pool, Reason::Unhealthy, false)
            {
                self.block(host, cause, false);
            }
        }
    }
}
