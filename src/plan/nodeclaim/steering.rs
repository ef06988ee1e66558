//! Steers kube-scheduler to the plan.
//!
//! Left alone it spreads pods over the new nodes in its own way, and strands the large ones. So a new node is held
//! with a taint until it is ready, its pods are nominated to it, and only then is it opened. We never bind a pod.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::join;
use crate::{
    api::{
        Meta, NodeClaim, Taint,
        condition::{self, State},
        names::{annotation, taint},
        taint::Effect,
    },
    model::{
        Node, Pod, Snapshot,
        amounts::{CPU, Dimension, MEMORY},
        fleet::{Fleet, NodeIndex, StateNode},
        pod::{Nomination, tolerates},
    },
    plan::{
        provisioning::baseline::{self, Baseline},
        scheduling::Scheduler,
    },
};

/// Claims that were created this close together come from one plan.
const SAME_PLAN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Steering {
    /// To be written before any node is opened.
    pub nominations: Vec<Nomination>,
    /// The most urgent first, and all as nearly at once as can be.
    pub open: Vec<Node>,
    /// One of those has been held for the whole steering window.
    pub is_overdue: bool,
}

/// Not if the hold would keep off a DaemonSet that the node needs in order to become ready.
pub fn is_worth_holding(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let not_ready = Taint::new(taint::NOT_READY, Effect::NoSchedule);
    let awaits_device_plugin = claim.spec.resources.requests.keys().any(|name| Dimension::named(name).is_none());
    let is_locked_out = |daemon: &Pod| {
        let tolerations = &daemon.profile.constraints.tolerations;
        let mut early = claim.spec.node.startup_taints.iter().chain([&not_ready]);
        (awaits_device_plugin || early.any(|taint| tolerates(tolerations, taint)))
            && !tolerates(tolerations, &Taint::steering())
    };
    !snapshot.policy.steering_window.is_zero()
        && !claim.is_initialized()
        && !claim.is_kept()
        && claim.annotation(annotation::PLANNED_FOR).is_some_and(|reservations| !reservations.is_empty())
        && !snapshot.daemons.values().any(|daemon| is_locked_out(daemon))
}

pub fn is_held(node: &Node) -> bool {
    node.has_taint(taint::STEERING)
}

fn is_ready(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let Some(claim) = state_node.claim else { return false };
    let Some(node) = state_node.node else { return false };
    join::readiness(snapshot, claim, node, |other| other.key != taint::STEERING) == State::True
}

fn is_overdue(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let Some(claim) = state_node.claim else { return true };
    let registered = claim.conditions().true_since(condition::REGISTERED);
    registered.is_some_and(|since| snapshot.has_passed(since, snapshot.policy.steering_window))
}

pub fn plan(snapshot: &Snapshot) -> Steering {
    let fleet = Fleet::new(snapshot);
    let mut due =
        fleet.indexes_where(|it| it.node.is_some_and(is_held) && (is_ready(snapshot, it) || is_overdue(snapshot, it)));
    if due.is_empty() {
        return Steering::default();
    }
    let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
    let mut placements = Baseline::new(&scheduler).outcome.on_existing_nodes;
    placements.retain(|(pod, _)| pod.node.is_none());
    if must_open_together(&fleet, &placements) || has_locked_out_daemon(&fleet) {
        let late = late_claims(&fleet);
        due.retain(|index| is_overdue(snapshot, &fleet[*index]) || !has_late_sibling(&fleet[*index], &late));
    }

    // kube-scheduler nominates no pod to a node that is held, and its own nominations are left as they are.
    let is_ours = |nominated: &String| snapshot.nodes.get(nominated).is_some_and(|node| is_held(node));
    let mut nominations = Vec::new();
    let mut urgencies = HashMap::new();
    for &(pod, index) in placements.iter().filter(|(_, index)| due.contains(index)) {
        let highest = urgencies.entry(index).or_insert(urgency(pod));
        *highest = urgency(pod).max(*highest);
        if let Some(node) = fleet[index].node
            && pod.nominated.as_ref().is_none_or(|other| *other != node.name && is_ours(other))
        {
            nominations.push(Nomination::new(pod, Some(&node.name)));
        }
    }
    due.sort_by_key(|index| Reverse(urgencies.get(index)));
    Steering {
        nominations,
        open: due.iter().filter_map(|index| fleet[*index].node.cloned()).collect(),
        is_overdue: due.iter().any(|index| is_overdue(snapshot, &fleet[*index])),
    }
}

/// kube-scheduler spreads only over the nodes that it can see, and lets a pod of higher priority take another's room.
fn must_open_together(fleet: &Fleet, placements: &[(&Pod, NodeIndex)]) -> bool {
    let Some((first, _)) = placements.first() else { return false };
    placements.iter().any(|(pod, _)| {
        let constraints = &pod.profile.constraints;
        !fleet.spread_of(pod).is_empty()
            || pod.profile.gang.is_some()
            || !constraints.affinity.is_empty()
            || !constraints.anti_affinity.is_empty()
            || pod.profile.priority != first.profile.priority
    })
}

/// The pod of a DaemonSet that does not tolerate the hold is made only once its node is open. By then, the pods that wait
/// for a closed sibling would have taken its room.
fn has_locked_out_daemon(fleet: &Fleet) -> bool {
    fleet.daemons().iter().any(|daemon| {
        (daemon.requests[CPU] > 0 || daemon.requests[MEMORY] > 0)
            && !tolerates(&daemon.profile.constraints.tolerations, &Taint::steering())
    })
}

/// When each claim was created whose node is not ready yet.
fn late_claims(fleet: &Fleet) -> Vec<Timestamp> {
    let is_late = |it: &&StateNode| it.is_in_flight() && !it.is_deleting() && !is_ready(fleet.snapshot, it);
    fleet.state_nodes.iter().filter(is_late).filter_map(|it| it.claim).map(Meta::created).collect()
}

fn has_late_sibling(state_node: &StateNode, late_claims: &[Timestamp]) -> bool {
    let Some(claim) = state_node.claim else { return false };
    late_claims.iter().any(|other| claim.created().duration_since(*other).unsigned_abs() <= SAME_PLAN)
}

/// A pod whose node is still closed takes any other. That does the most harm if its priority lets it ignore the
/// nominations there, or if it draws the rest of its affinity group after it, so the nodes of such pods open first.
fn urgency(pod: &Pod) -> (i32, bool) {
    (pod.profile.priority, pod.profile.constraints.affinity.iter().any(|term| term.weight.is_none()))
}
