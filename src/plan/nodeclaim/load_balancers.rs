//! When a node that is being drained may stop taking traffic from load balancers.

use std::sync::Arc;

use crate::{
    api::names::label,
    model::{Node, Pod, Snapshot, workload::Workloads},
};

/// `pods` are those that the drain has yet to end.
pub fn may_leave(snapshot: &Snapshot, workloads: &Workloads, node: &Node, pods: &[&Arc<Pod>]) -> bool {
    // Only an eviction that was accepted shows that a pod can really go. But traffic should stop before the DaemonSets
    // do, so for critical pods, whose turn comes after theirs, it is enough that nothing stands in the way.
    let mut serving = pods.iter().filter(|pod| pod.is_serving() && !pod.belongs_to_node());
    serving.all(|pod| pod.profile.critical && is_free_to_go(snapshot, workloads, pod))
        && !is_last_way_in(snapshot, node)
}

fn is_free_to_go(snapshot: &Snapshot, workloads: &Workloads, pod: &Pod) -> bool {
    !pod.is_protected(snapshot.now)
        && snapshot.disruption_budgets.values().all(|budget| !budget.guards(pod) || budget.allowed > 0)
        && pod
            .profile
            .workload
            .as_ref()
            .is_none_or(|name| workloads.serving(name).any(|other| !snapshot.is_being_drained(other)))
}

/// Whether traffic reaches the other nodes only through this one, as when they are all control-plane nodes.
fn is_last_way_in(snapshot: &Snapshot, node: &Node) -> bool {
    let mut others = snapshot.nodes.values().filter(|other| other.name != node.name && other.ready).peekable();
    others.peek().is_some() && others.all(|other| other.labels.contains_key(label::EXCLUDE_FROM_LOAD_BALANCERS))
}
