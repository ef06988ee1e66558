//! The patches that mark a Node for disruption and that release it again.

use jiff::Timestamp;

use super::{Blocker, TargetNode, method, protection};
use crate::{
    api::{
        Taint,
        names::{annotation, taint},
        records::DisruptionRecord,
    },
    model::{Node, Snapshot, node::NodeEdit},
};

/// Checks the Node as it is now against the decision that was made about it.
pub fn recheck<'a>(snapshot: &Snapshot, target: &TargetNode, node: Option<&'a Node>) -> Result<&'a Node, Blocker> {
    let node = node.ok_or(Blocker::NodeGone)?;
    if node.uid != target.node_uid {
        return Err(Blocker::NodeRecreated);
    }
    let is_empty = || !snapshot.pods_on(&node.name).any(|pod| pod.needs_another_node());
    protection::check_node_object(node, is_empty)?;
    Ok(node)
}

/// The patch for the Node as it is now, which after a conflict is not as it was when the decision was made.
pub fn mark_if_still_due(
    snapshot: &Snapshot,
    target: &TargetNode,
    node: Option<&Node>,
    record: &DisruptionRecord,
) -> Result<NodeEdit, Blocker> {
    let node = recheck(snapshot, target, node)?;
    if let Some(method) = method::of(record.reason) {
        method.check_before_marking(node)?;
    }
    Ok(mark_disrupted(node, record))
}

pub fn mark_disrupted(node: &Node, record: &DisruptionRecord) -> NodeEdit {
    let mut edit = NodeEdit::default();
    edit.taint(node, &Taint::disrupted());
    edit.annotations.insert(annotation::DISRUPTION.to_owned(), serde_json::to_string(record).ok());
    edit
}

/// Puts the `unneeded` taint on, or without a time takes it off.
pub fn retaint(node: &Node, unneeded_since: Option<Timestamp>) -> NodeEdit {
    let mut edit = NodeEdit::default();
    match unneeded_since {
        Some(since) => edit.taint(node, &Taint::unneeded(since)),
        None => edit.untaint(node, taint::UNNEEDED),
    }
    edit
}

/// Removes what `mark_disrupted` added, and nothing else.
pub fn release(node: &Node) -> NodeEdit {
    let mut edit = NodeEdit::default();
    if node.disruption_record().is_some() {
        edit.untaint(node, taint::DISRUPTED);
        edit.annotations.insert(annotation::DISRUPTION.to_owned(), None);
    }
    edit
}
