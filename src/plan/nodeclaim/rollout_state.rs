//! Keeps a pool's `RolloutRecord`: when its specs count as proven, when its rollout halts, and when that ends.

use super::{
    drift, expiry,
    successors::{self, Successors},
};
use crate::{
    api::{
        Meta, NodeClaim, NodePool, WorkloadName, condition,
        names::annotation,
        rollout_records::{self, DrainRecord, Halt, MovedWorkload, RolloutRecord},
        span,
    },
    model::{Pod, Snapshot, workload::Workloads},
};

pub fn of(snapshot: &Snapshot, pool: &NodePool) -> RolloutRecord {
    RolloutRecord::of(pool, snapshot.class(pool.class_name()))
}

pub fn present_spec(snapshot: &Snapshot, pool: &NodePool) -> Option<String> {
    rollout_records::spec_hash(pool, snapshot.class(pool.class_name())?)
}

/// The pool and its new record, if what has become of this claim's pods changes that.
pub fn after_drain<'a>(
    snapshot: &'a Snapshot,
    claim: &NodeClaim,
    successors: &Successors,
) -> Option<(&'a NodePool, RolloutRecord)> {
    let pool = snapshot.pool_of(claim)?;
    let drain = DrainRecord::of(claim)?;
    let reason = drain.reason?;
    let before = of(snapshot, pool);
    let mut record = before.clone();
    match successors {
        Successors::Overdue(overdue) => {
            let halt = record.halt.get_or_insert_with(|| Halt { reason, workloads: Vec::new() });
            for moved in overdue {
                if !halt.workloads.iter().any(|known| known.name == moved.name) {
                    halt.workloads.push(moved.clone());
                }
            }
        }
        Successors::Ready if reason.is_rollout() && !record.proven && drain.spec.as_ref() == Some(&record.spec) => {
            let workloads = Workloads::named(snapshot, drain.workloads.iter().map(|moved| &moved.name));
            let mut serving = drain.workloads.iter().flat_map(|moved| workloads.serving(&moved.name));
            record.proven = claim.conditions().is_true(condition::DRAINED)
                && serving.any(|pod| is_on_new_node(snapshot, pool, pod));
        }
        _ => {}
    }
    (record != before).then_some((pool, record))
}

/// The pool's new record, if a workload that halted its rollout has recovered.
pub fn after_recovery(snapshot: &Snapshot, pool: &NodePool) -> Option<RolloutRecord> {
    let record = of(snapshot, pool);
    let halt = record.halt.as_ref()?;
    let workloads = Workloads::named(snapshot, halt.workloads.iter().map(|moved| &moved.name));
    let has_recovered = |moved: &MovedWorkload| {
        let name = &moved.name;
        let is_whole = workloads.serving(name).count() >= successors::wanted(snapshot, moved)
            && !successors::is_short(snapshot, &workloads, name);
        let is_deleted = workloads.pods(name).next().is_none();
        workloads.is_exempt(name)
            // Pods that have found their way back to old nodes say nothing for the new ones.
            || if halt.reason.is_rollout() {
                is_whole && workloads.serving(name).any(|pod| is_on_new_node(snapshot, pool, pod))
            } else {
                is_whole || is_deleted
            }
    };
    let still_unready: Vec<MovedWorkload> = halt.workloads.iter().filter(|it| !has_recovered(it)).cloned().collect();
    if still_unready.len() == halt.workloads.len() {
        return None;
    }
    let halt = (!still_unready.is_empty()).then_some(Halt { reason: halt.reason, workloads: still_unready });
    Some(RolloutRecord { halt, ..record })
}

fn is_on_new_node(snapshot: &Snapshot, pool: &NodePool, pod: &Pod) -> bool {
    snapshot.claim_under(pod).is_some_and(|claim| {
        claim.class_name() == pool.class_name() && claim.deleted().is_none() && is_up_to_date(snapshot, claim)
    })
}

/// Whether the claim's server is known to have been built from the present specs.
pub fn is_up_to_date(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    !claim.is_adopted() && drift::of(snapshot, claim).mismatches.is_empty() && !expiry::is_expired(snapshot, claim)
}

/// Whether some pool is halted for the workload.
pub fn is_halted_for(snapshot: &Snapshot, name: &WorkloadName) -> bool {
    let mut halts = snapshot.pools.values().filter_map(|pool| halt_of(snapshot, pool));
    halts.any(|halt| halt.workloads.iter().any(|moved| moved.name == *name))
}

pub fn halt_of(snapshot: &Snapshot, pool: &NodePool) -> Option<Halt> {
    // Hashing the specs is the costly part.
    RolloutRecord::stored_on(pool)?.halt?;
    of(snapshot, pool).halt
}

/// What the condition, the event and `status` say of a halt.
pub fn describe(snapshot: &Snapshot, pool: &NodePool, halt: &Halt) -> String {
    let undo = if halt.reason.is_rollout() { "undo the edit, " } else { "" };
    format!(
        "pods of {} did not become Ready within {} of being moved; fix the cause, {undo}run `zimmerer rollout resume \
         {}`, or exempt the workload with the annotation {}: \"false\"",
        WorkloadName::list(halt.workloads.iter().map(|moved| &moved.name)),
        span::show(snapshot.policy.pod_ready_timeout),
        pool.name(),
        annotation::WAIT_FOR_READY,
    )
}
