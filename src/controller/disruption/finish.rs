//! Ends a move by deleting its claims. That cannot be undone, so all that it rests on is read from its source first.

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;

use super::{NAME, release, tell};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool,
        records::{DisruptionRecord, Reason},
    },
    controller::{Context, worker},
    model::Pod,
    plan::disruption::{self, Command, TargetNode, refusal, rollout},
};

/// Reads the servers of the moves that are to finish, and returns those that still are. Hetzner's request budget can
/// hold the reads up for minutes, so the decision is made again after them.
pub async fn confirm(context: &Context, commands: Vec<Command>) -> Vec<Command> {
    let read = async |step: Command| {
        let Command::Finish { targets, record } = step else { return None };
        let read = read_servers(context, &targets).await;
        read.map_err(|error| worker::report(NAME, "", &error)).ok().map(|()| record)
    };
    let records: Vec<DisruptionRecord> = join_all(commands.into_iter().map(read)).await.into_iter().flatten().collect();
    if records.is_empty() {
        return Vec::new();
    }
    let mut commands = context.decide(NAME, disruption::plan_without_consolidation).await.commands;
    commands.retain(|step| matches!(step, Command::Finish { record, .. } if records.contains(record)));
    commands
}

/// One at a time, as each request's deadline includes its wait for the budget.
async fn read_servers(context: &Context, targets: &[TargetNode]) -> anyhow::Result<()> {
    for target in targets {
        let id = context.snapshot().claims.get(&target.claim).and_then(|claim| claim.server_id());
        if let Some(id) = id {
            context.read_server(id).await?;
        }
    }
    Ok(())
}

/// Where a check fails, the next pass sees the same and gives the nodes back.
pub async fn finish(context: &Context, targets: &[TargetNode], record: &DisruptionRecord) -> anyhow::Result<()> {
    let mut claims = Vec::new();
    for target in targets {
        let node = context.cluster.read::<core::Node>(&target.node).await?;
        if let Err(refusal) = refusal::recheck(&context.snapshot(), target, node.as_deref()) {
            tell(context, target, "DisruptionBlocked", &refusal.to_string());
            return release(context, targets, &refusal.to_string()).await;
        }
        let Some(claim) = context.cluster.read::<NodeClaim>(&target.claim).await? else { return Ok(()) };
        if node.and_then(|node| node.disruption_record()).as_ref() != Some(record)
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

async fn still_holds(
    context: &Context,
    target: &TargetNode,
    claim: &NodeClaim,
    reason: Reason,
) -> anyhow::Result<bool> {
    let read_pool = || context.cluster.read::<NodePool>(claim.pool_name().unwrap_or_default());
    Ok(match reason {
        Reason::Empty | Reason::Underutilized => {
            let pods = context.cluster.read_pods_on(&target.node).await?;
            let planned_on = context.snapshot();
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
