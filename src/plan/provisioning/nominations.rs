//! Finds the nominations that keep other pods off a node for nothing.
//!
//! kube-scheduler keeps room on a node for every pod that is nominated to it. It clears the nomination of a pod that no
//! longer fits there when it looks for victims, which it never does for a pod with `preemptionPolicy: Never`. The
//! planner sees that room as free, so it would launch nothing for the pods that kube-scheduler keeps out of it.

use std::collections::HashSet;

use crate::{
    model::{fleet::Fleet, pod::Nomination},
    plan::scheduling::Outcome,
};

/// The pods that are nominated to one of our nodes, and that the plan no longer puts there.
pub fn stale(fleet: &Fleet, outcome: &Outcome) -> Vec<Nomination> {
    let mut still_planned = HashSet::new();
    for (pod, index) in &outcome.on_existing_nodes {
        let node = fleet[*index].node;
        if node.is_some_and(|node| pod.nominated.as_ref() == Some(&node.name)) {
            still_planned.insert(&pod.uid);
        }
    }
    // Within a node's nomination window, kube-scheduler may simply not have come to the pod yet.
    let mut past_window = HashSet::new();
    for state_node in &fleet.state_nodes {
        if let Some(node) = state_node.node
            && state_node.claim.is_some()
            && !state_node.awaits_pods(fleet.snapshot)
        {
            past_window.insert(&node.name);
        }
    }
    let mut stale = Vec::new();
    for pod in &fleet.waiting {
        if pod.profile.never_preempts
            && pod.nominated.as_ref().is_some_and(|node| past_window.contains(node))
            && !still_planned.contains(&pod.uid)
        {
            stale.push(Nomination::new(pod, None));
        }
    }
    stale
}
