//! Which pods to take off a terminating node next, and which volumes to wait for.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::expiry;
use crate::{
    api::{
        Meta, NodeClaim, Taint,
        names::{annotation, label},
        records::Reason,
        span,
    },
    model::{
        Node, Pod, Snapshot,
        node::NodeEdit,
        pod::{Owner, tolerates},
        volume,
    },
};

/// A pod that outstays its grace period by this much has lost its kubelet, and waiting longer will not help.
const STUCK_AFTER: Duration = Duration::from_secs(60);

const LEAST_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Drain {
    pub evict: Vec<Arc<Pod>>,
    /// Pods whose time is up, each with the grace period that remains.
    pub delete: Vec<(Arc<Pod>, Duration)>,
    pub protected: Vec<Arc<Pod>>,
    pub remaining: usize,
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

/// Keeps new pods and new traffic off the node.
pub fn taint_for_drain(node: &Node) -> NodeEdit {
    let mut edit = NodeEdit::default();
    edit.taint(node, &Taint::disrupted());
    edit.label(node, label::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter");
    edit
}

/// No kubelet will finish the pods of such a node or unmount its volumes. Deleting the server does both.
fn is_dead(node: &Node) -> bool {
    !node.ready && node.disruption_record().is_some_and(|record| record.reason == Reason::Unhealthy)
}

/// Pods that tolerate `karpenter.sh/disrupted` could be rescheduled here, so they are not evicted.
pub fn is_drainable(snapshot: &Snapshot, pod: &Pod) -> bool {
    let is_on_dead_node =
        || pod.node.as_ref().and_then(|name| snapshot.nodes.get(name)).is_some_and(|node| is_dead(node));
    pod.profile.owner != Owner::Node
        && !tolerates(&pod.profile.constraints.tolerations, &Taint::disrupted())
        && !pod.deleted.is_some_and(|deleted| snapshot.has_passed(deleted, STUCK_AFTER) || is_on_dead_node())
}

pub fn next(snapshot: &Snapshot, node: &Node, deadline: Option<Timestamp>) -> Drain {
    let pods: Vec<_> = snapshot.pods_on(&node.name).filter(|pod| is_drainable(snapshot, pod)).collect();
    // The pods that others depend on go last.
    let tier = |pod: &Pod| (pod.profile.critical, pod.belongs_to_node());
    let first_tier = pods.iter().map(|pod| tier(pod)).min();
    let time_left = deadline.map(|deadline| span::between(snapshot.now, deadline));
    let mut drain = Drain { remaining: pods.len(), ..Drain::default() };
    for pod in pods {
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
        } else if pod.deleted.is_none() && Some(tier(pod)) == first_tier {
            let list = if pod.is_protected(snapshot.now) { &mut drain.protected } else { &mut drain.evict };
            list.push(pod.clone());
        }
    }
    // Large pods find a place more easily before the small ones have broken up the room.
    drain.evict.sort_by_key(|pod| std::cmp::Reverse(pod.requests));
    drain
}

/// The volumes that are still attached, except those of pods that stay.
pub fn attached_volumes(snapshot: &Snapshot, node: &Node) -> Vec<String> {
    if is_dead(node) {
        return Vec::new();
    }
    let staying = snapshot.pods_on(&node.name).filter(|pod| !is_drainable(snapshot, pod));
    let claims =
        staying.flat_map(|pod| pod.volume_claims.iter().filter_map(|name| volume::claim_of(snapshot, pod, name)));
    let in_use: Vec<_> = claims.filter_map(|claim| claim.volume.as_ref()).collect();
    let attached = snapshot.attachments.values().filter(|attachment| attachment.node == node.name);
    attached.filter_map(|attachment| attachment.volume.clone()).filter(|volume| !in_use.contains(&volume)).collect()
}
