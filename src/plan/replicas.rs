//! How far a static pool is from its `replicas`.

use std::collections::HashSet;

use super::{
    collect,
    fleet::{Fleet, Member},
    schedule::{NewNode, Trial},
};
use crate::api::{NodePool, records::Reason};

/// The members that make up the pool's size. A node and its replacement count as one, and one that is claimed as
/// surplus as none.
pub fn counted(fleet: &Fleet, pool: &NodePool) -> Vec<usize> {
    let staying = || {
        (0..fleet.members.len()).filter(|host| fleet.members[*host].is_in(pool) && !fleet.members[*host].is_deleting())
    };
    let moves = staying().flat_map(|host| &fleet.members[host].our_move);
    let replacements: HashSet<&str> = moves.flat_map(|record| &record.replacements).map(String::as_str).collect();
    let is_surplus = |member: &Member| member.our_move.as_ref().is_some_and(|record| record.reason == Reason::Surplus);
    staying()
        .filter(|host| !replacements.contains(fleet.members[*host].name()) && !is_surplus(&fleet.members[*host]))
        .collect()
}

/// Negative if the pool has too many nodes, and zero for a pool that is not static.
pub fn missing(fleet: &Fleet, pool: &NodePool) -> i64 {
    pool.spec.replicas.map_or(0, |replicas| replicas.saturating_sub(counted(fleet, pool).len() as i64))
}

/// Orders the nodes that the pool lacks, up to `most`. If some cannot be had, also says why.
pub fn fill<'a>(
    trial: &mut Trial<'a>,
    fleet: &Fleet,
    pool: &NodePool,
    most: usize,
) -> (Vec<NewNode<'a>>, Option<String>) {
    let wanted = to_order(fleet, pool).min(most);
    trial.order_only(|candidate| candidate.is_in(pool));
    let nodes: Vec<_> = std::iter::from_fn(|| trial.order_bare()).take(wanted).collect();
    let shortage = (nodes.len() < wanted).then(|| trial.explain_bare(pool));
    (nodes, shortage)
}

/// The nodes to order. Those claimed as surplus are given back before any is, and those without a claim get one.
pub fn to_order(fleet: &Fleet, pool: &NodePool) -> usize {
    let claimed = fleet.in_pool(pool).filter(|member| !member.is_deleting()).flat_map(|member| &member.our_move);
    let returning = claimed.filter(|record| record.reason == Reason::Surplus).count();
    let lacking = usize::try_from(missing(fleet, pool)).unwrap_or_default().saturating_sub(returning);
    lacking - collect::awaiting_claims(fleet.snapshot, pool).take(lacking).count()
}
