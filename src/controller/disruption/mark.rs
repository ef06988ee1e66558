//! Marks Nodes for disruption, and releases them again.

use super::publish;
use crate::{
    api::records::DisruptionRecord,
    cluster::{self, ClusterError},
    controller::Context,
    model::{Node, node::NodeEdit},
    plan::disruption::{Blocker, Retaint, TargetNode, mark},
};

/// Returns whether all are marked. If one cannot be, those before it are released.
pub async fn mark_all_or_none(
    context: &Context,
    targets: &[TargetNode],
    record: &DisruptionRecord,
) -> anyhow::Result<bool> {
    for (position, target) in targets.iter().enumerate() {
        let edit = |node: Option<&Node>| mark::mark_if_still_due(&context.snapshot(), target, node, record);
        if let Err(blocker) = patch(context, target, edit).await? {
            let cause = blocker.to_string();
            tracing::info!(node = target.node, cause, "did not mark a node for disruption");
            publish(context, target, "DisruptionBlocked", &cause);
            release(context, &targets[..position], &cause).await?;
            return Ok(false);
        }
    }
    Ok(true)
}

pub async fn release(context: &Context, targets: &[TargetNode], cause: &str) -> anyhow::Result<()> {
    for target in targets {
        let edit = |node: Option<&Node>| match node {
            Some(node) if node.uid == target.node_uid => Ok(mark::release(node)),
            // A Node that vanished, or that is another one by now, has nothing of ours on it.
            _ => Ok(NodeEdit::default()),
        };
        if patch(context, target, edit).await?.is_ok() {
            tracing::info!(node = target.node, cause, "released a node");
            publish(context, target, "DisruptionReleased", cause);
        }
    }
    Ok(())
}

pub async fn retaint(context: &Context, retaint: &Retaint) -> anyhow::Result<()> {
    let Retaint { target, unneeded_since } = retaint;
    let edit = |node: Option<&Node>| {
        let node = node.filter(|node| node.uid == target.node_uid).ok_or(Blocker::NodeGone)?;
        Ok(mark::retaint(node, *unneeded_since))
    };
    if patch(context, target, edit).await?.is_ok() {
        tracing::debug!(node = target.node, is_unneeded = unneeded_since.is_some(), "changed a node's taint");
    }
    Ok(())
}

/// Patches the target's Node. After each conflict it is read again, and `decide` is asked again.
async fn patch(
    context: &Context,
    target: &TargetNode,
    decide: impl Fn(Option<&Node>) -> Result<NodeEdit, Blocker>,
) -> anyhow::Result<Result<(), Blocker>> {
    let attempt = || async {
        let node = context.snapshot().nodes.get(&target.node).cloned();
        let edit = match decide(node.as_deref()) {
            Ok(edit) => edit,
            Err(blocker) => return Ok(Err(blocker)),
        };
        if let Some(node) = node {
            context.cluster.edit_node(&node, edit).await?;
        }
        Ok(Ok(()))
    };
    match cluster::retry_conflicts(attempt).await {
        Err(ClusterError::Stale(_)) => Ok(Err(Blocker::NodeKeptChanging)),
        result => Ok(result?),
    }
}
