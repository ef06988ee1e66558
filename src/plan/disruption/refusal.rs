//! Why a node may not be disrupted, and the patch that claims or releases it.

use thiserror::Error;

use super::TargetNode;
use crate::{
    api::{
        Meta, NodeClaim, Taint,
        names::{annotation, taint},
        records::{DisruptionRecord, Reason},
    },
    model::{Node, Pod, Snapshot, fleet::StateNode, node::NodeEdit, pod::Owner},
    plan::nodeclaim::drift,
};

#[derive(Clone, Debug, Error, PartialEq)]
pub enum Refusal {
    #[error("the Node no longer exists")]
    Gone,
    #[error("the Node was recreated under the same name")]
    Recreated,
    #[error("the Node is being deleted")]
    Deleting,
    #[error("the Node was cordoned by someone else; it is skipped until it is uncordoned or empty")]
    Cordoned,
    #[error("the Node is claimed by another actor, through {0}")]
    ClaimedByOther(&'static str),
    #[error("it has the annotation {0}")]
    Annotated(&'static str),
    #[error("its server is protected against deletion")]
    ServerProtected,
    #[error("its server has not been found among this cluster's")]
    ServerUnknown,
    #[error(
        "it has drifted as the node that it replaced had, so something keeps changing servers; it waits a day or an edit"
    )]
    Recurring,
    #[error("pod {0} has the annotation {key}", key = annotation::DO_NOT_DISRUPT)]
    PodProtected(String),
    #[error("pod {0} has the annotation {key}: \"false\"", key = annotation::SAFE_TO_EVICT)]
    PodUnsafeToEvict(String),
    #[error("pod {0} has no controller that would recreate it")]
    PodWithoutController(String),
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    BudgetExhausted { budget: String, pod: String },
    #[error("pod {0} matches more than one PodDisruptionBudget, so it cannot be evicted")]
    GuardedTwice(String),
    #[error("the Node kept changing while it was being claimed")]
    Contended,
    #[error("it is Ready again")]
    Recovered,
}

/// What the Node itself has against being claimed, or against staying claimed.
fn of_node(node: &Node, is_empty: bool) -> Result<(), Refusal> {
    let is_ours = node.disruption_record().is_some();
    let mark =
        [annotation::DO_NOT_DISRUPT, annotation::SCALE_DOWN_DISABLED].into_iter().find(|key| node.is_marked(key));
    let foreign_claim = [
        (node.has_taint(taint::AUTOSCALER_DELETING), taint::AUTOSCALER_DELETING),
        (!is_ours && node.annotations.contains_key(annotation::DISRUPTION), annotation::DISRUPTION),
        (!is_ours && node.has_taint(taint::DISRUPTED), taint::DISRUPTED),
    ];
    if node.deleted.is_some() {
        Err(Refusal::Deleting)
    } else if let Some((_, mark)) = foreign_claim.into_iter().find(|(is_claimed, _)| *is_claimed) {
        Err(Refusal::ClaimedByOther(mark))
    } else if node.cordoned && !is_empty {
        Err(Refusal::Cordoned)
    } else {
        mark.map_or(Ok(()), |mark| Err(Refusal::Annotated(mark)))
    }
}

/// Checks a Node that was just read against the decision that was made about it.
pub fn recheck<'a>(snapshot: &Snapshot, target: &TargetNode, node: Option<&'a Node>) -> Result<&'a Node, Refusal> {
    let node = node.ok_or(Refusal::Gone)?;
    if node.uid != target.node_uid {
        return Err(Refusal::Recreated);
    }
    of_node(node, !snapshot.pods_on(&node.name).any(|pod| pod.needs_another_node())).map(|()| node)
}

pub fn of_claim(claim: &NodeClaim) -> Result<(), Refusal> {
    match claim.annotation(annotation::DO_NOT_DISRUPT) {
        Some("true") => Err(Refusal::Annotated(annotation::DO_NOT_DISRUPT)),
        _ => Ok(()),
    }
}

pub fn of_pod(snapshot: &Snapshot, pod: &Pod, reason: Reason) -> Result<(), Refusal> {
    let is_for_money = reason == Reason::Underutilized && pod.needs_another_node() && pod.deleted.is_none();
    match pod.profile.safe_to_evict {
        _ if pod.is_protected(snapshot.now) => Err(Refusal::PodProtected(pod.key())),
        Some(false) if is_for_money => Err(Refusal::PodUnsafeToEvict(pod.key())),
        None if is_for_money && pod.profile.owner == Owner::Nobody => Err(Refusal::PodWithoutController(pod.key())),
        _ => Ok(()),
    }
}

pub fn of_state_node(snapshot: &Snapshot, state_node: &StateNode, reason: Reason) -> Result<(), Refusal> {
    of_node(state_node.node.ok_or(Refusal::Gone)?, state_node.is_empty())?;
    state_node.claim.map_or(Ok(()), of_claim)?;
    let server =
        state_node.server.filter(|server| server.claim(&snapshot.policy.cluster_name) == Some(state_node.name()));
    if server.ok_or(Refusal::ServerUnknown)?.protected {
        return Err(Refusal::ServerProtected);
    }
    if reason == Reason::Drifted && state_node.claim.is_some_and(|claim| drift::has_recurred(snapshot, claim)) {
        return Err(Refusal::Recurring);
    }
    // With a terminationGracePeriod the operator has said that a needed replacement outranks what protects the pods.
    if (reason.is_rollout() || reason == Reason::Unhealthy) && state_node.has_drain_deadline() {
        return Ok(());
    }
    state_node.pods.iter().try_for_each(|pod| of_pod(snapshot, pod, reason))?;
    for pod in state_node.movable_pods().filter(|pod| pod.deleted.is_none()) {
        let mut budgets = snapshot.disruption_budgets.values().filter(|budget| budget.guards(pod));
        match (budgets.next(), budgets.next()) {
            (Some(_), Some(_)) => return Err(Refusal::GuardedTwice(pod.key())),
            (Some(budget), None) if budget.allowed < 1 => {
                return Err(Refusal::BudgetExhausted { budget: budget.name.clone(), pod: pod.key() });
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn mark_disrupted(node: &Node, record: &DisruptionRecord) -> NodeEdit {
    let mut edit = NodeEdit::default();
    edit.taint(node, &Taint::disrupted());
    edit.annotations.insert(annotation::DISRUPTION.to_owned(), serde_json::to_string(record).ok());
    edit
}

/// Removes what `claim` added and nothing else.
pub fn release(node: &Node) -> NodeEdit {
    let mut edit = NodeEdit::default();
    if node.disruption_record().is_some() {
        edit.untaint(node, taint::DISRUPTED);
        edit.annotations.insert(annotation::DISRUPTION.to_owned(), None);
    }
    edit
}
