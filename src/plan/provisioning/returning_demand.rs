//! What a pool learns from demand that comes back: to hold its paid hours, and to launch larger servers.

use std::time::Duration;

use super::PoolAnnotation;
use crate::{
    api::{
        Meta, NodeClaim, NodePool,
        condition::Cause,
        names::annotation,
        records::{ConsolidationBackoff, Reason},
        spending_records::PaidHourRecord,
    },
    model::{
        Snapshot,
        billing::HOUR,
        fleet::{Fleet, StateNode},
    },
    plan::scheduling::{NewNode, Simulation},
};

/// A pool that has grown within this time is expected to grow by as much again.
const RECENT: Duration = HOUR.saturating_mul(2);
const HOLDING: &str = "The pool needs a new server within an hour that it had paid for on one that it removed. From now on \
    it keeps unneeded nodes until their paid hour is nearly over, unless its class sets scaleDown.usePaidHour: false";

/// The pool's record, while it is still to be learned whether the pool should hold its paid hours.
fn open_record(snapshot: &Snapshot, pool: &NodePool) -> Option<PaidHourRecord> {
    let is_open = |record: &PaidHourRecord| record.paid_twice_at.is_none() && snapshot.use_paid_hour(pool).is_none();
    Some(PaidHourRecord::of(pool)).filter(is_open)
}

/// What to store on the claim's pool before the claim is deleted as unneeded.
pub fn record_before_removing(snapshot: &Snapshot, claim: &NodeClaim) -> Option<PoolAnnotation> {
    let pool = snapshot.pool_of(claim)?;
    let record = open_record(snapshot, pool)?;
    let paid_until = StateNode::of_claim(snapshot, claim).bill(snapshot)?.paid_until(snapshot.now);
    let is_later = paid_until > record.paid_until;
    is_later.then(|| PoolAnnotation::new(pool, annotation::PAID_HOURS, Some(PaidHourRecord { paid_until, ..record })))
}

/// The records of the pools that these new nodes make pay twice for the same hour.
pub fn paying_twice(fleet: &Fleet, new_nodes: &[NewNode]) -> Vec<PoolAnnotation> {
    let snapshot = fleet.snapshot;
    let mut records = Vec::new();
    for pool in snapshot.pools.values() {
        if new_nodes.iter().any(|node| is_for_pending_pods(node, pool))
            && let Some(record) = open_record(snapshot, pool).filter(|record| snapshot.now < record.paid_until)
            && !is_consolidating(fleet, pool)
        {
            let record = PaidHourRecord { paid_twice_at: Some(snapshot.now), ..record };
            let note = Some(Cause::new("HoldingPaidHours", HOLDING));
            records.push(PoolAnnotation { note, ..PoolAnnotation::new(pool, annotation::PAID_HOURS, Some(record)) });
        }
    }
    records
}

/// The pods that a consolidation has evicted are no new demand, even once their node is gone.
fn is_consolidating(fleet: &Fleet, pool: &NodePool) -> bool {
    let snapshot = fleet.snapshot;
    fleet.in_pool(pool).any(|node| node.disruption_reason() == Some(Reason::Underutilized))
        || ConsolidationBackoff::of(pool).is_some_and(|last| {
            !snapshot.has_passed(last.at, snapshot.policy.disruption_timeout()) && last.workload == workload(snapshot)
        })
}

/// It changes when pods come or go, and not when they move.
pub fn workload(snapshot: &Snapshot) -> u32 {
    let pods = snapshot.pods.values().filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node());
    pods.fold(0, |sum, pod| sum.wrapping_add(pod.shape()))
}

fn is_for_pending_pods(node: &NewNode, pool: &NodePool) -> bool {
    node.option.is_in(pool) && node.pods.iter().any(|pod| pod.node.is_none() && !pod.is_virtual())
}

/// Buying just what each batch of pods needs ends in many small servers, which cost more for the same room and leave
/// the next batch waiting again. So in each pool that holds its paid hours, the smallest new node is enlarged by the
/// room that the pool has had to add lately.
pub fn size_for_growth<'a>(fleet: &Fleet, simulation: &mut Simulation<'a>, new_nodes: &mut [NewNode<'a>]) {
    let snapshot = fleet.snapshot;
    for pool in snapshot.pools.values() {
        let own = new_nodes.iter_mut().filter(|node| is_for_pending_pods(node, pool));
        if let Some(smallest) = own.min_by_key(|node| node.price())
            && snapshot.holds_paid_hours(pool)
        {
            let added = fleet.in_pool(pool).filter(|node| was_added_lately(snapshot, node));
            simulation.enlarge(smallest, added.map(StateNode::allocatable).sum());
        }
    }
}

/// An empty node shows no demand, and nor does the replacement of a drifted one.
fn was_added_lately(snapshot: &Snapshot, node: &StateNode) -> bool {
    node.is_serving()
        && !node.is_empty()
        && node.server.is_some_and(|server| !snapshot.has_passed(server.created, RECENT))
        && node.claim.is_some_and(|it| !it.is_adopted() && it.annotation(annotation::REPLACED_DRIFT_REASON).is_none())
}
