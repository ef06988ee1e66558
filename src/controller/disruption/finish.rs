//! Ends a disruption by deleting its claims. That cannot be undone, so all that it rests on is read from its source
//! first.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;

use super::{NAME, mark::release, publish};
use crate::{
    api::{HCloudNodeClass, Meta, NodeClaim, NodePool, records::DisruptionRecord},
    controller::{Context, worker},
    model::{Pod, fleet::Fleet},
    plan::disruption::{self, Command, TargetNode, mark},
};

/// Reads the servers of the disruptions that are to finish, and returns the commands that still stand. Hetzner's
/// request budget can hold the reads up for minutes, so the decision is made again after them.
pub async fn decide_again(context: &Context, commands: Vec<Command>) -> Vec<Command> {
    let read = async |command: Command| {
        let Command::Finish { targets, record } = command else { return None };
        if let Err(error) = read_servers(context, &targets).await {
            worker::report(NAME, "", &error);
            return None;
        }
        Some(record)
    };
    let records: Vec<DisruptionRecord> = join_all(commands.into_iter().map(read)).await.into_iter().flatten().collect();
    if records.is_empty() {
        return Vec::new();
    }
    let mut commands = context.decide(NAME, disruption::plan_without_consolidation).await.commands;
    commands.retain(|command| matches!(command, Command::Finish { record, .. } if records.contains(record)));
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

/// Where a check fails nothing is deleted. The reads have updated the cache, so the next pass sees why.
pub async fn finish(context: &Context, targets: &[TargetNode], record: &DisruptionRecord) -> anyhow::Result<()> {
    // First, as nothing may come between the last check and the deletion.
    for target in targets.iter().filter(|_| record.reason.saves_money()) {
        if let Some(claim) = context.snapshot().claims.get(&target.claim) {
            context.note_paid_time(claim).await?;
        }
    }
    let mut leaving: Vec<(Arc<NodeClaim>, Vec<Pod>)> = Vec::new();
    for target in targets {
        let node = context.cluster.read::<core::Node>(&target.node).await?;
        if let Err(blocker) = mark::recheck(&context.snapshot(), target, node.as_deref()) {
            publish(context, target, "DisruptionBlocked", &blocker.to_string());
            return release(context, targets, &blocker.to_string()).await;
        }
        let Some(claim) = context.cluster.read::<NodeClaim>(&target.claim).await? else { return Ok(()) };
        read_specs(context, &claim).await?;
        leaving.push((claim, context.cluster.read_pods_on(&target.node).await?));
    }
    for name in &record.replacements {
        if !is_ready(context, name).await? {
            return Ok(());
        }
    }
    if !are_all_confirmed(context, &leaving, record) {
        return Ok(());
    }
    for (target, (claim, _)) in targets.iter().zip(leaving) {
        let message = format!("{}: draining and deleting the node", record.reason);
        publish(context, target, "DisruptionTerminating", &message);
        context.delete_claim(&claim, &record.reason.metric_label(), "it is ready to be drained").await?;
    }
    Ok(())
}

fn are_all_confirmed(context: &Context, leaving: &[(Arc<NodeClaim>, Vec<Pod>)], record: &DisruptionRecord) -> bool {
    let snapshot = context.snapshot();
    let fleet = Fleet::new(&snapshot);
    leaving.iter().all(|(claim, pods)| disruption::is_confirmed(&fleet, claim.name(), record, pods))
}

/// Brings the claim's pool and class up to date in the cache.
async fn read_specs(context: &Context, claim: &NodeClaim) -> anyhow::Result<()> {
    let mut classes = BTreeSet::from([claim.class_name().to_owned()]);
    if let Some(name) = claim.pool_name()
        && let Some(pool) = context.cluster.read::<NodePool>(name).await?
    {
        // The pool may name another class by now, which then governs the rollout.
        classes.insert(pool.class_name().to_owned());
    }
    for class in &classes {
        context.cluster.read::<HCloudNodeClass>(class).await?;
    }
    Ok(())
}

async fn is_ready(context: &Context, replacement: &str) -> anyhow::Result<bool> {
    let claim = context.cluster.read::<NodeClaim>(replacement).await?.filter(|claim| claim.deleted().is_none());
    let Some(name) = claim.and_then(|claim| claim.status.as_ref()?.node_name.clone()) else { return Ok(false) };
    Ok(context.cluster.read::<core::Node>(&name).await?.is_some_and(|node| node.ready && node.deleted.is_none()))
}
