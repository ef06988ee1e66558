//! Which pods to take off a terminating node next, and which volumes to wait for.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    expiry,
    last_ready_pod::{LastReadyPods, PodMove, PodWait},
    load_balancers,
};
use crate::{
    api::{
        Meta, NodeClaim, Taint, WorkloadName, condition,
        names::{annotation, label, taint},
        records::Reason,
        rollout_records::DrainRecord,
        span,
    },
    model::{
        Node, Pod, Snapshot,
        node::NodeEdit,
        pod::{Owner, tolerates},
        volume,
        workload::Workloads,
    },
};

const LEAST_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Drain {
    pub evict: Vec<Arc<Pod>>,
    /// Pods whose time is up, each with the grace period that remains.
    pub delete: Vec<(Arc<Pod>, Duration)>,
    pub restart: Vec<WorkloadName>,
    pub protected: Vec<Arc<Pod>>,
    pub waiting: Vec<(Arc<Pod>, PodWait)>,
    /// How many pods keep the node from counting as drained.
    pub remaining: usize,
    /// How many pods that came back to the drained node are being given a graceful end.
    pub ending: usize,
    pub may_leave_load_balancers: bool,
}

/// When the node must be gone, whatever protects its pods.
pub fn deadline(claim: &NodeClaim) -> Option<Timestamp> {
    if let Some(stored) = claim.annotation(annotation::TERMINATION_DEADLINE).and_then(|time| time.parse().ok()) {
        return Some(stored);
    }
    let deleted = claim.deleted()?;
    let by_grace_period = span::after(deleted, claim.spec.node.termination_grace_period.as_ref()?.duration()?);
    let Some(by_expiry) = expiry::deadline(claim) else { return Some(by_grace_period) };
    // A deletion that comes late, as after an outage of ours, still leaves the pods a moment.
    Some(by_grace_period.min(by_expiry.max(span::after(deleted, LEAST_GRACE))))
}

/// Keeps new pods off the node, and new traffic too once none of its pods has to go on serving.
pub fn node_edit(node: &Node, drain: &Drain) -> NodeEdit {
    let mut edit = NodeEdit::default();
    edit.taint(node, &Taint::disrupted());
    if drain.may_leave_load_balancers && !node.labels.contains_key(label::EXCLUDE_FROM_LOAD_BALANCERS) {
        edit.label(node, label::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter");
    }
    edit
}

/// No kubelet will finish the pods of such a node or unmount its volumes. Deleting the server does both.
fn is_dead(node: &Node) -> bool {
    !node.ready && node.disruption_record().is_some_and(|it| matches!(it.reason, Reason::Unhealthy | Reason::Empty))
}

fn tolerates_drain(pod: &Pod) -> bool {
    tolerates(&pod.profile.constraints.tolerations, &Taint::disrupted())
}

/// A pod that tolerates our taint may be bound to the node again and again, so a drain cannot wait for the last one.
fn has_come_back(claim: &NodeClaim, pod: &Pod) -> bool {
    tolerates_drain(pod) && claim.deleted().is_some_and(|began| pod.created >= began)
}

/// Static pods stay, and so do the DaemonSet pods that would be created again at once. A pod of no workload that names
/// our taint has asked to run until the server ends, as it does under Karpenter.
fn can_be_ended(snapshot: &Snapshot, node: &Node, pod: &Pod) -> bool {
    let names_our_taint = || pod.profile.constraints.tolerations.iter().any(|it| it.key == taint::DISRUPTED);
    let asks_to_stay = pod.belongs_to_node() || (pod.profile.workload.is_none() && names_our_taint());
    let stays = pod.profile.owner == Owner::Node || (asks_to_stay && tolerates_drain(pod));
    let never_ends = pod.is_stuck_terminating(snapshot.now) || (pod.deleted.is_some() && is_dead(node));
    !stays && !never_ends
}

/// Whether the node is not drained while it has this pod.
pub fn is_drainable(snapshot: &Snapshot, claim: &NodeClaim, node: &Node, pod: &Pod) -> bool {
    can_be_ended(snapshot, node, pod) && !has_come_back(claim, pod)
}

pub fn next(snapshot: &Snapshot, claim: &NodeClaim, node: &Node, record: &DrainRecord) -> Drain {
    let all: Vec<&Arc<Pod>> = snapshot.pods_on(&node.name).collect();
    let workloads = Workloads::of(snapshot, all.iter().map(|pod| &***pod));
    let mut last_ready = LastReadyPods::new(snapshot, &workloads, record, claim.deleted().unwrap_or(snapshot.now));
    let mut drain = Drain::default();

    let drained = claim.conditions().true_since(condition::DRAINED);
    let (came_back, mut pods): (Vec<&Arc<Pod>>, Vec<&Arc<Pod>>) =
        all.iter().filter(|pod| can_be_ended(snapshot, node, pod)).partition(|pod| has_come_back(claim, pod));
    for &pod in &came_back {
        if drained.is_some_and(|drained| pod.created <= drained) {
            drain.ending += 1;
            drain.evict.extend(pod.deleted.is_none().then(|| pod.clone()));
        } else if drained.is_none()
            && !last_ready.has_timed_out()
            && !can_end_with_node(snapshot, &workloads, &came_back, pod)
        {
            pods.push(pod);
        }
    }
    drain.remaining = pods.len();

    // Large pods find a place more easily before the small ones have broken up the room.
    pods.sort_by_key(|pod| Reverse(pod.requests));
    // The pods that others depend on go last.
    let tier = |pod: &Pod| (pod.profile.critical, pod.belongs_to_node());
    let first_tier = pods.iter().map(|pod| tier(pod)).min();
    let deadline = deadline(claim);
    let time_left = deadline.map(|deadline| span::between(snapshot.now, deadline));
    for &pod in &pods {
        let ends_in_time = pod
            .deleted
            .is_some_and(|end| deadline.is_none_or(|deadline| end <= span::after(deadline, Duration::from_secs(2))));
        if ends_in_time {
            continue;
        }
        if let Some(left) = time_left
            && left <= pod.profile.grace_period
        {
            drain.delete.push((pod.clone(), left.max(Duration::from_secs(1))));
        } else if pod.deleted.is_some() || Some(tier(pod)) != first_tier {
            continue;
        } else if pod.is_protected(snapshot.now) {
            drain.protected.push(pod.clone());
        } else {
            match last_ready.next_move(pod) {
                PodMove::Evict => drain.evict.push(pod.clone()),
                PodMove::Restart(workload) => drain.restart.push(workload),
                PodMove::Wait(wait) => drain.waiting.push((pod.clone(), wait)),
            }
        }
    }

    let mut has_awaited_daemon = false;
    for &pod in all.iter().filter(|pod| pod.belongs_to_node() && pod.is_serving()) {
        if let PodMove::Wait(wait) = last_ready.decide(pod) {
            has_awaited_daemon = true;
            if !can_be_ended(snapshot, node, pod) {
                drain.remaining += 1;
                drain.waiting.push((pod.clone(), wait));
            }
        }
    }
    drain.may_leave_load_balancers =
        !has_awaited_daemon && load_balancers::may_leave(snapshot, &workloads, node, &pods);
    drain
}

/// Whether the pods that came back can all end at once, within their budget and with a Ready pod left elsewhere.
fn can_end_with_node(snapshot: &Snapshot, workloads: &Workloads, came_back: &[&Arc<Pod>], pod: &Pod) -> bool {
    let is_within_budgets = snapshot
        .disruption_budgets
        .values()
        .filter(|budget| budget.guards(pod))
        .all(|budget| came_back.iter().filter(|other| budget.guards(other)).count() as i32 <= budget.allowed);
    let is_served_elsewhere = pod.profile.workload.as_ref().is_none_or(|name| {
        workloads.serving(name).any(|other| other.node != pod.node) || workloads.staying(name).count() <= 1
    });
    is_within_budgets && is_served_elsewhere
}

/// The volumes that are still attached, except those of pods that stay.
pub fn attached_volumes(snapshot: &Snapshot, claim: &NodeClaim, node: &Node) -> Vec<String> {
    if is_dead(node) {
        return Vec::new();
    }
    let staying = snapshot.pods_on(&node.name).filter(|pod| !is_drainable(snapshot, claim, node, pod));
    let claims =
        staying.flat_map(|pod| pod.volume_claims.iter().filter_map(|name| volume::claim_of(snapshot, pod, name)));
    let in_use: Vec<_> = claims.filter_map(|claim| claim.volume.as_ref()).collect();
    let attached = snapshot.attachments.values().filter(|attachment| attachment.node == node.name);
    attached.filter_map(|attachment| attachment.volume.clone()).filter(|volume| !in_use.contains(&volume)).collect()
}
