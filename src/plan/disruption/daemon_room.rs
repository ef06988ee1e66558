//! Gives a DaemonSet back the room that was planned for it on a new node.
//!
//! Its pod is made only once the node has no taint that it does not tolerate, and by then kube-scheduler may have filled
//! the node from its queue. The pods that came unplanned have only just started, so they make way.

use std::{cmp::Reverse, time::Duration};

use super::{method, protection};
use crate::{
    api::{Meta, NodeClaim},
    model::{
        Amounts, Pod, Snapshot,
        fleet::{Fleet, StateNode},
        pod::Nomination,
        workload::Workloads,
    },
};

/// After this, a node is no longer new, and its pods are moved only within its pool's budgets.
const NEW_FOR: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct DaemonRoom {
    /// They keep the queue out of the room that the evictions free.
    pub nominations: Vec<Nomination>,
    /// Each with the DaemonSet's pod that it makes way for.
    pub evictions: Vec<(Pod, String)>,
}

/// Whether `plan` may have anything to do. It is much quicker.
pub fn is_in_question(snapshot: &Snapshot) -> bool {
    snapshot.claims.values().any(|claim| is_new(snapshot, claim))
        && snapshot.pods.values().any(|pod| pod.is_pending_daemon())
}

fn is_new(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let initialized = StateNode::of_claim(snapshot, claim).initialized_at();
    !claim.is_adopted() && initialized.is_none_or(|since| !snapshot.has_passed(since, NEW_FOR))
}

pub fn plan(snapshot: &Snapshot) -> DaemonRoom {
    let fleet = Fleet::new(snapshot);
    let mut plan = DaemonRoom::default();
    for node in fleet.state_nodes.iter().filter(|node| !node.pending_daemons.is_empty()) {
        let Some(victims) = victims(&fleet, node, &plan.evictions) else { continue };
        for daemon in node.pending_daemons.iter().filter(|daemon| daemon.nominated.is_none()) {
            plan.nominations.push(Nomination::new(daemon, daemon.daemon_node.as_deref()));
        }
        plan.evictions.extend(victims.iter().map(|pod| (Pod::clone(pod), node.pending_daemons[0].key())));
    }
    plan
}

/// The DaemonSet pods that have no predecessor on the node. The others wait because their update surges.
pub fn absent_daemons<'a>(node: &StateNode<'a>) -> impl Iterator<Item = &'a Pod> {
    let has_predecessor = |daemon: &Pod| {
        let is_sibling =
            |pod: &&Pod| pod.profile.owner == daemon.profile.owner && pod.profile.namespace == daemon.profile.namespace;
        node.pods.iter().any(is_sibling)
    };
    node.pending_daemons.iter().copied().filter(move |daemon| !has_predecessor(daemon))
}

fn is_going(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.deleted.is_some() || snapshot.evictions.contains(&pod.uid)
}

/// What the node still lacks for those pods once its terminating pods have gone.
pub fn lacking(snapshot: &Snapshot, node: &StateNode) -> Amounts {
    let staying = node.pods.iter().copied().filter(|pod| !is_going(snapshot, pod));
    let wanted: Amounts = absent_daemons(node).map(|pod| pod.requests).sum();
    wanted.less(node.allocatable().less(staying.map(|pod| pod.requests).sum()))
}

/// The DaemonSet's own pod, from its template.
pub fn template_of<'a>(fleet: &'a Fleet, daemon: &Pod) -> Option<&'a Pod> {
    fleet.daemons().iter().find(|template| daemon.is_of_daemon_set(template.namespace_and_name()))
}

/// The pods to evict, or `None` if this is not the way to make room on the node. It is empty while they terminate.
pub fn victims<'a>(fleet: &Fleet<'a>, node: &StateNode<'a>, evicted: &[(Pod, String)]) -> Option<Vec<&'a Pod>> {
    let snapshot = fleet.snapshot;
    let claim = node.claim.filter(|claim| is_new(snapshot, claim) && !node.is_leaving())?;
    let was_planned = |daemon: &Pod| template_of(fleet, daemon).is_some_and(|it| it.created <= claim.created());
    if method::pause(snapshot).is_some()
        || absent_daemons(node).next().is_none()
        || !absent_daemons(node).all(was_planned)
    {
        return None;
    }
    let mut pods: Vec<&Pod> =
        node.pods.iter().copied().filter(|pod| pod.node.is_some() && !is_going(snapshot, pod)).collect();
    // Of equal pods, those that have come furthest count as the planned ones.
    pods.sort_by_key(|pod| (!pod.ready, pod.started.is_none(), pod.started));
    let mut reservations = claim.reservations();
    pods.retain(|pod| match reservations.get_mut(&pod.shape()) {
        Some(left @ 1..) => {
            *left -= 1;
            false
        }
        _ => !pod.was_made_for_node() && !pod.profile.is_job && protection::check_eviction(snapshot, pod).is_ok(),
    });
    pods.sort_by_key(|pod| (pod.profile.priority, pod.ready, Reverse(pod.requests)));
    let workloads = Workloads::of(snapshot, pods.iter().copied());
    let mut lacking = lacking(snapshot, node);
    let mut victims: Vec<&Pod> = Vec::new();
    for pod in pods {
        let goes = |other: &Pod| {
            victims.iter().chain([&pod]).any(|it| it.uid == other.uid)
                || evicted.iter().any(|(it, _)| it.uid == other.uid)
        };
        let is_last_ready =
            pod.ready && pod.profile.workload.as_ref().is_some_and(|it| workloads.serving(it).all(goes));
        if !is_last_ready && lacking.less(pod.requests) != lacking {
            lacking = lacking.less(pod.requests);
            victims.push(pod);
        }
    }
    let is_making_room = !victims.is_empty() || node.pods.iter().any(|pod| is_going(snapshot, pod));
    (lacking == Amounts::default() && is_making_room).then_some(victims)
}
