//! Ends a move by deleting its claims. That cannot be undone, so all that it rests on is read from its source first.

use k8s_openapi::api::core::v1 as core;

use super::{release, tell};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool,
        records::{Move, Reason},
    },
    controller::Context,
    plan::{
        Pod,
        disrupt::{Target, refusal, rollout},
    },
};

/// Where a check fails, the next pass sees the same and gives the nodes back.
pub async fn finish(context: &Context, targets: &[Target], record: &Move) -> anyhow::Result<()> {
    // First, as Hetzner's request budget can hold these up until any other answer is out of date.
    for target in targets {
        let id = context.snapshot().claims.get(&target.claim).and_then(|claim| claim.server_id());
        if let Some(id) = id
            && context.read_server(id).await?.is_some_and(|server| server.protected)
        {
            return Ok(());
        }
    }
    let mut claims = Vec::new();
    for target in targets {
        let node = context.cluster.read::<core::Node>(&target.node).await?;
        if let Err(refusal) = refusal::recheck(&context.snapshot(), target, node.as_deref()) {
            tell(context, target, "DisruptionBlocked", &refusal.to_string());
            return release(context, targets, &refusal.to_string()).await;
        }
        let Some(claim) = context.cluster.read::<NodeClaim>(&target.claim).await? else { return Ok(()) };
        if node.and_then(|node| node.our_move()).as_ref() != Some(record)
            || refusal::of_claim(&claim).is_err()
            || !still_holds(context, target, &claim, record.reason).await?
        {
            return Ok(());
        }
        claims.push(claim);
    }
    for name in &record.replacements {
        if !is_ready(context, name).await? {
            return Ok(());
        }
    }
    for (target, claim) in targets.iter().zip(claims) {
        tell(context, target, "DisruptionTerminating", &format!("{:?}: draining and deleting the node", record.reason));
        context.delete_claim(&claim, &record.reason.metric_label(), "its move is complete").await?;
    }
    Ok(())
}

async fn is_ready(context: &Context, replacement: &str) -> anyhow::Result<bool> {
    let claim = context.cluster.read::<NodeClaim>(replacement).await?.filter(|claim| claim.deleted().is_none());
    let Some(name) = claim.and_then(|claim| claim.status.as_ref()?.node_name.clone()) else { return Ok(false) };
    Ok(context.cluster.read::<core::Node>(&name).await?.is_some_and(|node| node.ready && node.deleted.is_none()))
}

async fn still_holds(context: &Context, target: &Target, claim: &NodeClaim, reason: Reason) -> anyhow::Result<bool> {
    let read_pool = || context.cluster.read::<NodePool>(claim.pool_name().unwrap_or_default());
    Ok(match reason {
        Reason::Empty | Reason::Underutilized => {
            let (pods, planned_on) = (context.cluster.read_pods_on(&target.node).await?, context.snapshot());
            let is_planned_for = |pod: &Pod| {
                reason == Reason::Underutilized && planned_on.pods_on(&target.node).any(|known| known.uid == pod.uid)
            };
            pods.iter().all(|pod| {
                (is_planned_for(pod) || !pod.needs_another_node()) && refusal::of_pod(&planned_on, pod, reason).is_ok()
            })
        }
        Reason::Unhealthy => context.snapshot().nodes.get(&target.node).is_some_and(|node| !node.ready),
        Reason::Surplus => {
            let known = context.snapshot().pool_of(claim).map(|pool| pool.spec.replicas);
            read_pool().await?.map(|pool| pool.spec.replicas) == known
        }
        Reason::Drifted | Reason::Expired => {
            let pool = read_pool().await?;
            // The pool may name another class by now, which then steers the rollout.
            let next_class = pool.as_ref().map(|pool| pool.class_name()).filter(|name| *name != claim.class_name());
            for class in next_class.into_iter().chain([claim.class_name()]) {
                context.cluster.read::<HCloudNodeClass>(class).await?;
            }
            rollout::is_due(&context.snapshot(), claim, reason)
        }
    })
}
