//! Steers kube-scheduler to the plan.
//!
//! Left alone it spreads pods over the new nodes in its own way, and strands the large ones. So a new node is held
//! with a taint until it is ready, its pods are nominated to it, and only then is it opened. We never bind a pod.

use std::{cmp::Reverse, time::Duration};

use super::{
    Node, Pod, Snapshot,
    baseline::{self, Baseline},
    fleet::{Fleet, Member},
    join,
    pod::{PodRef, tolerates},
    schedule::Scheduler,
};
use crate::api::{
    Meta, NodeClaim, Taint,
    condition::{self, State},
    names::{annotation, taint},
    span,
    taint::Effect,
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

fn is_ready(snapshot: &Snapshot, member: &Member) -> bool {
    let all_but_the_hold = |other: &Taint| other.key != taint::STEERING;
    member
        .claim
        .zip(member.node)
        .is_some_and(|(claim, node)| join::readiness(snapshot, claim, node, all_but_the_hold) == State::True)
}

fn is_overdue(snapshot: &Snapshot, member: &Member) -> bool {
    let registered = |claim: &NodeClaim| claim.conditions().true_since(condition::REGISTERED);
    member.claim.is_none_or(|claim| {
        registered(claim).is_some_and(|since| snapshot.has_passed(since, snapshot.policy.steering_window))
    })
}

pub fn plan(snapshot: &Snapshot) -> Steering {
    let fleet = Fleet::new(snapshot);
    let members = &fleet.members;
    let is_due = |member: &Member| {
        member.node.is_some_and(is_held) && (is_ready(snapshot, member) || is_overdue(snapshot, member))
    };
    let mut due: Vec<usize> = (0..members.len()).filter(|host| is_due(&members[*host])).collect();
    if due.is_empty() {
        return Steering::default();
    }
    let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
    let mut headed = Baseline::new(&scheduler).outcome.on_hosts;
    headed.retain(|(pod, _)| pod.node.is_none());
    // kube-scheduler spreads only over the nodes that it can see, so those of one plan must open together.
    let depends_on_others = |pod: &Pod| {
        let constraints = &pod.profile.constraints;
        !(constraints.spread.is_empty() && constraints.affinity.is_empty() && constraints.anti_affinity.is_empty())
    };
    let late =
        members.iter().filter(|member| member.is_in_flight() && !member.is_deleting() && !is_ready(snapshot, member));
    let late: Vec<_> = late.filter_map(|member| Some(member.claim?.created())).collect();
    let has_late_sibling = |claim: &NodeClaim| {
        late.iter().any(|other| span::between(claim.created().min(*other), claim.created().max(*other)) <= SAME_PLAN)
    };
    if headed.iter().any(|(pod, _)| depends_on_others(pod) || pod.profile.priority != headed[0].0.profile.priority) {
        due.retain(|host| is_overdue(snapshot, &members[*host]) || !members[*host].claim.is_some_and(has_late_sibling));
    }
    let nominations = headed.iter().filter(|(_, host)| due.contains(host)).filter_map(|(pod, host)| {
        let node = &members[*host].node?.name;
        (pod.nominated.as_ref() != Some(node)).then(|| (pod.reference(), node.clone()))
    });
    let mut urgencies = vec![None; members.len()];
    headed.iter().for_each(|(pod, host)| urgencies[*host] = urgencies[*host].max(Some(urgency(pod))));
    let nominations = nominations.collect();
    due.sort_by_key(|host| Reverse(urgencies[*host]));
    Steering { nominations, open: due.iter().filter_map(|host| members[*host].node.cloned()).collect() }
}

/// A pod whose node is still closed takes any other. That does the most harm if its priority lets it ignore the
/// nominations there, or if it draws the rest of its affinity group after it, so the nodes of such pods open first.
fn urgency(pod: &Pod) -> (i32, bool) {
    (pod.profile.priority, pod.profile.constraints.affinity.iter().any(|term| term.weight.is_none()))
}
