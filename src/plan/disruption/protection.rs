//! What protects a node from disruption: annotations, a cordon, other controllers, and its pods' disruption budgets.

use super::Blocker;
use crate::{
    api::{
        Meta,
        names::{annotation, taint},
        span,
    },
    model::{Node, Pod, Snapshot, fleet::StateNode, pod::Owner, server_use, workload},
};

/// Parts of the names of their DaemonSets. The last is Flatcar's.
const REBOOT_DAEMONS: [&str; 3] = ["kured", "reboot", "update-agent"];

/// What a disruption is for. The less it is needed, the more can protect a node from it.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Also gives way to pods that are not safe to evict, or that nothing would create again.
    SaveMoney,
    ShrinkPool,
    /// With a `terminationGracePeriod`, the operator has said that this outranks whatever protects the pods.
    ReplaceNode,
}

pub fn check(snapshot: &Snapshot, state_node: &StateNode, purpose: Purpose) -> Result<(), Blocker> {
    let node = state_node.node.ok_or(Blocker::NodeGone)?;
    check_node_object(node, || state_node.is_empty())?;
    check_reboot(snapshot, state_node, node, purpose)?;
    if state_node.claim.is_some_and(|claim| claim.annotation(annotation::DO_NOT_DISRUPT) == Some("true")) {
        return Err(Blocker::Annotated(annotation::DO_NOT_DISRUPT));
    }
    check_server(snapshot, state_node)?;
    if let Some(usage) = &state_node.awaited_by {
        return Err(usage.clone().into());
    }
    check_local_volumes(snapshot, state_node.pods.iter().copied().filter(|pod| pod.profile.is_expendable))?;
    if state_node.pods.iter().any(|pod| pod.node.is_none()) {
        return Err(Blocker::Nominated);
    }
    if purpose == Purpose::ReplaceNode && state_node.has_drain_deadline() {
        return Ok(());
    }
    for pod in &state_node.pods {
        check_pod(snapshot, pod, purpose)?;
    }
    // A helper's budget is how Longhorn, for one, says that the node still has data.
    for pod in state_node.pods.iter().filter(|pod| !pod.belongs_to_node() || pod.profile.is_node_helper) {
        check_pod_disruption_budgets(snapshot, pod)?;
    }
    Ok(())
}

/// What the Node object itself has against being marked, or against staying marked.
pub fn check_node_object(node: &Node, is_empty: impl FnOnce() -> bool) -> Result<(), Blocker> {
    if node.deleted.is_some() {
        return Err(Blocker::NodeDeleting);
    }
    if node.has_taint(taint::AUTOSCALER_DELETING) {
        return Err(Blocker::MarkedByOther(taint::AUTOSCALER_DELETING));
    }
    if node.disruption_record().is_none() {
        if node.annotations.contains_key(annotation::DISRUPTION) {
            return Err(Blocker::MarkedByOther(annotation::DISRUPTION));
        }
        if node.has_taint(taint::DISRUPTED) {
            return Err(Blocker::MarkedByOther(taint::DISRUPTED));
        }
    }
    if node.cordoned && !is_empty() {
        return Err(Blocker::Cordoned);
    }
    for key in [annotation::DO_NOT_DISRUPT, annotation::SCALE_DOWN_DISABLED] {
        if node.is_marked(key) {
            return Err(Blocker::Annotated(key));
        }
    }
    Ok(())
}

/// A reboot daemon cordons and drains a node just as an operator does who is done with it, so both get time. Only a
/// node that has to be replaced anyway goes at once, unless something points to a reboot.
fn check_reboot(snapshot: &Snapshot, state_node: &StateNode, node: &Node, purpose: Purpose) -> Result<(), Blocker> {
    let is_reboot_daemon = |pod: &&Pod| match &pod.profile.owner {
        Owner::DaemonSet(name) => REBOOT_DAEMONS.iter().any(|word| name.contains(word)),
        _ => false,
    };
    let may_be_rebooting = || !node.ready || node.announces_reboot || state_node.pods.iter().any(is_reboot_daemon);
    if !node.cordoned || (purpose == Purpose::ReplaceNode && !may_be_rebooting()) {
        return Ok(());
    }
    let seen = snapshot.pod_activity.get(&node.name).copied().unwrap_or(snapshot.acting_since);
    let until = span::after(node.cordoned_since().unwrap_or(seen), snapshot.policy.cordon_grace_period);
    if snapshot.now < until { Err(Blocker::RecentlyCordoned { until }) } else { Ok(()) }
}

/// For pods that would be evicted although they fit nowhere else: data must not be left behind that way.
pub fn check_local_volumes<'a>(snapshot: &Snapshot, pods: impl Iterator<Item = &'a Pod>) -> Result<(), Blocker> {
    for pod in pods {
        if let Some(claim) = server_use::local_claim(snapshot, pod) {
            return Err(Blocker::LocalVolume { pod: pod.key(), claim: claim.to_owned() });
        }
    }
    Ok(())
}

/// What keeps this one pod from being evicted to save money.
pub fn check_eviction(snapshot: &Snapshot, pod: &Pod) -> Result<(), Blocker> {
    check_pod(snapshot, pod, Purpose::SaveMoney).and_then(|()| check_pod_disruption_budgets(snapshot, pod))
}

/// What keeps this one pod on a node that is deleted already.
pub fn check_drain(snapshot: &Snapshot, pod: &Pod) -> Result<(), Blocker> {
    check_pod(snapshot, pod, Purpose::ReplaceNode).and_then(|()| check_pod_disruption_budgets(snapshot, pod))
}

fn check_server(snapshot: &Snapshot, state_node: &StateNode) -> Result<(), Blocker> {
    let server = state_node.server.ok_or(Blocker::ServerUnknown)?;
    if !state_node.claim.is_some_and(|claim| snapshot.owns(claim, server)) {
        Err(Blocker::ServerUnknown)
    } else if server.protected {
        Err(Blocker::ServerProtected)
    } else {
        Ok(())
    }
}

fn check_pod(snapshot: &Snapshot, pod: &Pod, purpose: Purpose) -> Result<(), Blocker> {
    if pod.is_protected(snapshot.now) {
        return Err(Blocker::PodProtected(pod.key()));
    }
    let is_evicted_for_money = purpose == Purpose::SaveMoney && pod.needs_another_node() && pod.deleted.is_none();
    if is_evicted_for_money && pod.profile.has_resource_claims {
        return Err(Blocker::DynamicResources(pod.key()));
    }
    match pod.profile.safe_to_evict {
        Some(false) if is_evicted_for_money => Err(Blocker::PodUnsafeToEvict(pod.key())),
        None if is_evicted_for_money && pod.profile.owner == Owner::Nobody => {
            Err(Blocker::PodWithoutController(pod.key()))
        }
        _ => Ok(()),
    }
}

fn check_pod_disruption_budgets(snapshot: &Snapshot, pod: &Pod) -> Result<(), Blocker> {
    let mut budgets = snapshot.disruption_budgets.values().filter(|budget| budget.applies_to(pod));
    let Some(budget) = budgets.next() else { return Ok(()) };
    if workload::moves_by_restart(snapshot, pod) {
        Ok(())
    } else if budgets.next().is_some() {
        Err(Blocker::SeveralPodDisruptionBudgets(pod.key()))
    } else if budget.guards(pod) && budget.allowed < 1 {
        Err(Blocker::PodDisruptionBudget { budget: budget.name.clone(), pod: pod.key() })
    } else {
        Ok(())
    }
}
