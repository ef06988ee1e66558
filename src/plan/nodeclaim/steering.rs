//! Steers kube-scheduler to the plan.
//!
//! Left alone it spreads pods over the new nodes in its own way, and strands the large ones. So a new node is held
//! with a taint until it is ready, its pods are nominated to it, and only then is it opened. We never bind a pod.

use std::{cmp::Reverse, time::Duration};

use super::join;
use crate::{
    api::{
        Meta, NodeClaim, Taint,
        condition::{self, State},
        names::{annotation, taint},
        span,
        taint::Effect,
    },
    model::{
        Node, Pod, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
        index::IndexVec,
        pod::{PodRef, tolerates},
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
    /// Each pod with its node, to be written before any node is opened.
    pub nominations: Vec<(PodRef, String)>,
    /// The most urgent first, and all as nearly at once as can be.
    pub open: Vec<Node>,
}

/// Not if the hold would keep off a DaemonSet that the node needs in order to become ready.
pub fn is_worth_holding(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let not_ready = Taint::new(taint::NOT_READY, Effect::NoSchedule);
    let is_locked_out = |daemon: &Pod| {
        let tolerations = &daemon.profile.constraints.tolerations;
        let mut early = claim.spec.node.startup_taints.iter().chain([&not_ready]);
        early.any(|taint| tolerates(tolerations, taint)) && !tolerates(tolerations, &Taint::steering())
    };
    !snapshot.policy.steering_window.is_zero()
        && !claim.is_initialized()
        && !claim.is_kept()
        && claim.annotation(annotation::PLANNED_FOR).is_some_and(|seats| !seats.is_empty())
        && !snapshot.daemons.values().any(|daemon| is_locked_out(daemon))
}

pub fn is_held(node: &Node) -> bool {
    node.has_taint(taint::STEERING)
}

fn is_ready(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let all_but_the_hold = |other: &Taint| other.key != taint::STEERING;
    state_node
        .claim
        .zip(state_node.node)
        .is_some_and(|(claim, node)| join::readiness(snapshot, claim, node, all_but_the_hold) == State::True)
}

fn is_overdue(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let registered = |claim: &NodeClaim| claim.conditions().true_since(condition::REGISTERED);
    state_node.claim.is_none_or(|claim| {
        registered(claim).is_some_and(|since| snapshot.has_passed(since, snapshot.policy.steering_window))
    })
}

pub fn plan(snapshot: &Snapshot) -> Steering {
    let fleet = Fleet::new(snapshot);
    let is_due = |state_node: &StateNode| {
        state_node.node.is_some_and(is_held) && (is_ready(snapshot, state_node) || is_overdue(snapshot, state_node))
    };
    let mut due = fleet.indexes_where(is_due);
    if due.is_empty() {
        return Steering::default();
    }
    let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
    let mut headed = Baseline::new(&scheduler).outcome.on_existing_nodes;
    headed.retain(|(pod, _)| pod.node.is_none());
    // kube-scheduler spreads only over the nodes that it can see, so those of one plan must open together.
    let depends_on_others = |pod: &Pod| {
        let constraints = &pod.profile.constraints;
        !(constraints.spread.is_empty() && constraints.affinity.is_empty() && constraints.anti_affinity.is_empty())
    };
    let late = fleet
        .state_nodes
        .iter()
        .filter(|state_node| state_node.is_in_flight() && !state_node.is_deleting() && !is_ready(snapshot, state_node));
    let late: Vec<_> = late.filter_map(|state_node| Some(state_node.claim?.created())).collect();
    let has_late_sibling = |claim: &NodeClaim| {
        late.iter().any(|other| span::between(claim.created().min(*other), claim.created().max(*other)) <= SAME_PLAN)
    };
    if headed.iter().any(|(pod, _)| depends_on_others(pod) || pod.profile.priority != headed[0].0.profile.priority) {
        due.retain(|index| is_overdue(snapshot, &fleet[*index]) || !fleet[*index].claim.is_some_and(has_late_sibling));
    }
    let nominations = headed.iter().filter(|(_, index)| due.contains(index)).filter_map(|(pod, index)| {
        let node = &fleet[*index].node?.name;
        (pod.nominated.as_ref() != Some(node)).then(|| (pod.reference(), node.clone()))
    });
    let mut urgencies = IndexVec::<NodeIndex, _>::from(vec![None; fleet.state_nodes.len()]);
    headed.iter().for_each(|(pod, index)| urgencies[*index] = urgencies[*index].max(Some(urgency(pod))));
    let nominations = nominations.collect();
    due.sort_by_key(|index| Reverse(urgencies[*index]));
    Steering { nominations, open: due.iter().filter_map(|index| fleet[*index].node.cloned()).collect() }
}

/// A pod whose node is still closed takes any other. That does the most harm if its priority lets it ignore the
/// nominations there, or if it draws the rest of its affinity group after it, so the nodes of such pods open first.
fn urgency(pod: &Pod) -> (i32, bool) {
    (pod.profile.priority, pod.profile.constraints.affinity.iter().any(|term| term.weight.is_none()))
}
