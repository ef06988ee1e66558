//! Whether the pods that a drain has moved are Ready elsewhere. Until they are, the claim stays and uses the budget.

use std::time::Duration;

use jiff::Timestamp;

use super::{drift, rollout_state};
use crate::{
    api::{
        Meta, NodeClaim, WorkloadName,
        condition::{self, Cause, State},
        records::Reason,
        rollout_records::{DrainRecord, MovedWorkload},
        span,
    },
    model::{
        Node, Pod, Snapshot,
        workload::{self, Workloads},
    },
};

/// A controller whose wishes we cannot see, and that has made no successor in this time, wants none.
const SUCCESSOR_APPEARS_WITHIN: Duration = Duration::from_secs(60);

/// How far a drain goes to keep a workload's last Ready pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    /// The node is dead, or its class has chosen DeleteFirst.
    None,
    /// An operator wants the node gone, so the wait ends with the timeout, or as soon as there is no room.
    UntilTimeout,
    /// The disruption is our own choice, so it halts rather than take the pod.
    UntilReady,
}

impl Patience {
    pub fn of(record: &DrainRecord) -> Self {
        if record.delete_first || record.reason == Some(Reason::Unhealthy) {
            Self::None
        } else if is_our_choice(record) {
            Self::UntilReady
        } else {
            Self::UntilTimeout
        }
    }
}

fn is_our_choice(record: &DrainRecord) -> bool {
    matches!(record.reason, Some(Reason::Drifted | Reason::Expired | Reason::Underutilized | Reason::Empty))
}

/// What to store on a claim before its node is drained.
pub fn record_for(snapshot: &Snapshot, claim: &NodeClaim, node: &Node) -> DrainRecord {
    let moved = snapshot.pods_on(&node.name).filter(|pod| pod.is_serving() && !pod.belongs_to_node());
    let mut names: Vec<&WorkloadName> = moved.filter_map(|pod| pod.profile.workload.as_ref()).collect();
    names.sort();
    names.dedup();
    let workloads = Workloads::named(snapshot, names.iter().copied());
    let as_moved = |name: &WorkloadName| MovedWorkload {
        name: name.clone(),
        ready: workloads.serving(name).count(),
        restarted: None,
    };
    // An operator may have deleted a marked node before we would have.
    let is_ready = |name: &String| snapshot.claims.get(name).is_some_and(|claim| claim.is_initialized());
    let disruption =
        node.disruption_record().filter(|it| node.deleted.is_none() && it.replacements.iter().all(is_ready));
    DrainRecord {
        reason: disruption.as_ref().map(|record| record.reason),
        delete_first: disruption.is_some_and(|record| record.delete_first),
        spec: snapshot.pool_of(claim).and_then(|pool| rollout_state::present_spec(snapshot, pool)),
        workloads: names.into_iter().map(as_moved).collect(),
    }
}

#[derive(Debug, PartialEq)]
pub enum Successors {
    Ready,
    Awaited(Vec<WorkloadName>),
    /// They have had their time, and the rollout halts.
    Overdue(Vec<MovedWorkload>),
    /// They are not Ready, and nothing waits for them: an operator wanted the node gone, or has edited the specs since.
    GivenUp(Vec<WorkloadName>),
}

impl Successors {
    /// What the claim's condition `WorkloadsReady` should say.
    pub fn condition(&self) -> State {
        let not_ready =
            |reason, names: String| State::False(Cause::new(reason, format!("pods of {names} are not Ready")));
        match self {
            Self::Ready => State::True,
            Self::Awaited(names) => {
                let message = format!("pods of {} must become Ready elsewhere", WorkloadName::list(names));
                State::Unknown(Cause::new("AwaitingPods", message))
            }
            Self::Overdue(moved) => not_ready("PodReadyTimeout", WorkloadName::list(moved.iter().map(|it| &it.name))),
            Self::GivenUp(names) => not_ready("NoLongerAwaited", WorkloadName::list(names)),
        }
    }
}

pub fn of(snapshot: &Snapshot, claim: &NodeClaim) -> Successors {
    let Some(record) = DrainRecord::of(claim) else { return Successors::Ready };
    if matches!(record.reason, None | Some(Reason::Unhealthy)) {
        return Successors::Ready;
    }
    let workloads = Workloads::named(snapshot, record.workloads.iter().map(|moved| &moved.name));
    let pool = snapshot.pool_of(claim);
    let resumed = pool.and_then(|pool| rollout_state::of(snapshot, pool).resumed).unwrap_or_default();
    let present_spec = pool.and_then(|pool| rollout_state::present_spec(snapshot, pool));
    let is_edited =
        record.reason.is_some_and(Reason::is_rollout) && present_spec.is_some() && present_spec != record.spec;

    let mut awaited = Vec::new();
    let mut overdue = Vec::new();
    let mut given_up = Vec::new();
    for moved in &record.workloads {
        let Some(since) = short_since(snapshot, &workloads, claim, moved) else { continue };
        let has_timed_out = snapshot.has_passed(since.max(resumed), snapshot.policy.pod_ready_timeout);
        let is_given_up = if !is_our_choice(&record) || pool.is_none() {
            has_timed_out || workloads.lacks_room(&moved.name)
        } else {
            // Such a pod moves again, with a node that needs this one's share of the budget.
            is_edited && (has_timed_out || workloads.unready(&moved.name).any(|pod| is_on_drifted_node(snapshot, pod)))
        };
        if is_given_up {
            given_up.push(moved.name.clone());
        } else if has_timed_out {
            overdue.push(moved.clone());
        } else {
            awaited.push(moved.name.clone());
        }
    }
    if !overdue.is_empty() {
        Successors::Overdue(overdue)
    } else if !awaited.is_empty() {
        Successors::Awaited(awaited)
    } else if !given_up.is_empty() {
        Successors::GivenUp(given_up)
    } else {
        Successors::Ready
    }
}

fn is_on_drifted_node(snapshot: &Snapshot, pod: &Pod) -> bool {
    snapshot.claim_under(pod).is_some_and(|claim| drift::of(snapshot, claim).needs_replacement())
}

/// Whether any drain has taken Ready pods from the workload that it has not got back yet.
pub fn is_short(snapshot: &Snapshot, workloads: &Workloads, name: &WorkloadName) -> bool {
    snapshot.claims.values().filter(|claim| claim.deleted().is_some()).any(|claim| {
        let Some(record) = DrainRecord::of(claim) else { return false };
        record.workload(name).is_some_and(|moved| short_since(snapshot, workloads, claim, moved).is_some())
    })
}

/// How many Ready pods the workload should have again. It may have been scaled down since.
pub fn wanted(snapshot: &Snapshot, moved: &MovedWorkload) -> usize {
    workload::deployment(snapshot, &moved.name)
        .map_or(moved.ready, |deployment| deployment.template.replicas.min(moved.ready))
}

/// Since when the workload has been waiting for the successors of this drain, if it is.
fn short_since(
    snapshot: &Snapshot,
    workloads: &Workloads,
    claim: &NodeClaim,
    moved: &MovedWorkload,
) -> Option<Timestamp> {
    let name = &moved.name;
    let began = claim.deleted()?;
    let node = claim.status.as_ref()?.node_name.as_ref();
    if workloads.is_exempt(name) {
        return None;
    }
    let mut serving = workloads.serving(name).peekable();
    if moved.restarted.is_some() && serving.peek().is_some() && serving.all(|pod| pod.node.as_ref() == node) {
        return moved.restarted.filter(|_| workloads.serving(name).any(|pod| pod.created < began));
    }
    let wanted = wanted(snapshot, moved);
    if workloads.serving(name).count() >= wanted {
        return None;
    }

    let drained = claim.conditions().true_since(condition::DRAINED);
    // Pods that were unready before the drain are not its doing.
    if let Some(oldest) = workloads.unready(name).map(|pod| pod.created).filter(|created| *created >= began).min() {
        // A successor that keeps being created anew must not restart the clock for ever.
        return Some(drained.map_or(oldest, |drained| drained.min(oldest)));
    }
    let pod_activity = node.and_then(|node| snapshot.pod_activity.get(node)).copied().unwrap_or_default();
    let last_change = drained.unwrap_or(began.max(pod_activity)).max(snapshot.acting_since);
    let pods = workloads.staying(name).count();
    let deployment = workload::deployment(snapshot, name);
    if pods >= deployment.map_or(wanted, |deployment| deployment.template.replicas) {
        None
    } else if workloads.is_ending_a_pod(name) {
        Some(snapshot.now)
    } else if deployment.is_some() || span::between(last_change, snapshot.now) < SUCCESSOR_APPEARS_WITHIN {
        Some(last_change)
    } else {
        None
    }
}
