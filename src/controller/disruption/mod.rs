//! Plans disruptions again and again, and carries out the commands.

mod finish;
mod mark;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, restart_permission::RestartPermission, worker};
use crate::{
    api::{
        Meta, NodeClaim, labels,
        names::annotation,
        records::{ConsolidationBackoff, DisruptionRecord, Reason},
    },
    cluster::ClusterError,
    model::{Pod, RefusedClaim},
    plan::{
        disruption::{self, Blocked, Command, Decision, TargetNode},
        provisioning::planned_claim::PlannedNodeClaim,
    },
    runtime::METRICS,
};

const NAME: &str = "disruption";
/// The pause after each pass, which merges a flurry of changes into one.
const PAUSE: Duration = Duration::from_secs(1);
/// The search for savings takes at most one part in this many of the time.
const CONSOLIDATION_SHARE: u32 = 20;

pub async fn run(context: Arc<Context>) {
    let interval = context.settings.disruption_interval;
    let mut consolidate_at = Instant::now();
    let mut permission = RestartPermission::default();
    loop {
        let planning = context.planning_lock.take().await;
        let started = Instant::now();
        let consolidates = started >= consolidate_at;
        let planner = if consolidates { disruption::plan } else { disruption::plan_without_consolidation };
        let Decision { commands, blocked, retaints, timed_out } = context.decide(NAME, planner).await;
        if consolidates {
            consolidate_at = started + interval.max(started.elapsed() * CONSOLIDATION_SHARE);
        }
        let has_work = !commands.is_empty() || !blocked.is_empty();
        // Finishing launches nothing and waits for Hetzner, so pending pods need not wait for it.
        let (finishing, others) = commands.into_iter().partition(|command| matches!(command, Command::Finish { .. }));
        carry_out_all(&context, others).await;
        drop(planning);
        for result in join_all(retaints.iter().map(|retaint| mark::retaint(&context, retaint))).await {
            if let Err(error) = result {
                worker::report(NAME, "", &error);
            }
        }
        carry_out_all(&context, finish::decide_again(&context, finishing).await).await;
        METRICS.reconciles.with_label_values(&[NAME]).inc();
        if consolidates {
            METRICS.consolidation_passes.inc();
        }
        for (target, pod) in &timed_out {
            let message = format!(
                "{} no longer waits for pod {}, which seems to fit there and has stayed pending for PENDING_POD_TIMEOUT",
                target.node,
                pod.key()
            );
            publish(&context, target, "PendingPodTimeout", &message);
            context.events.warn(pod, "PendingPodTimeout", message);
        }
        for Blocked { target, cause } in blocked {
            if !cause.is_routine() {
                publish(&context, &target, "DisruptionBlocked", &cause.to_string());
            }
        }
        permission.follow(&context, has_work).await;
        sleep(PAUSE.min(interval)).await;
        _ = timeout(interval.saturating_sub(PAUSE), context.disrupt_due.notified()).await;
    }
}

/// An event on both the claim and its Node.
fn publish(context: &Context, target: &TargetNode, reason: &str, message: &str) {
    let snapshot = context.snapshot();
    if let Some(claim) = snapshot.claims.get(&target.claim) {
        context.events.note(&**claim, reason, message);
    }
    if let Some(node) = snapshot.nodes.get(&target.node)
        && node.uid == target.node_uid
    {
        context.events.note(&**node, reason, message);
    }
}

async fn carry_out_all(context: &Context, commands: Vec<Command>) {
    for result in join_all(commands.into_iter().map(|command| carry_out(context, command))).await {
        if let Err(error) = result {
            worker::report(NAME, "", &error);
        }
    }
}

async fn carry_out(context: &Context, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Begin { targets, record, new_claims, backoff, .. } => {
            if let Some((pool, backoff)) = backoff {
                store_backoff(context, &pool, &backoff).await?;
            }
            begin(context, &targets, record, new_claims).await
        }
        Command::Delete { claim, reason, cause } => {
            let Some(claim) = context.snapshot().claims.get(&claim).cloned() else { return Ok(()) };
            context.events.note(&*claim, "DisruptionTerminating", format!("{reason}: {cause}"));
            context.delete_claim(&claim, &reason.metric_label(), &cause).await
        }
        Command::Finish { targets, record } => finish::finish(context, &targets, &record).await,
        Command::Release { targets, cause, discard } => {
            let snapshot = context.snapshot();
            for claim in discard.iter().filter_map(|name| snapshot.claims.get(name)) {
                context.note_paid_time(claim).await?;
                if is_unused(context, claim).await? {
                    context.delete_claim(claim, "not_needed", &cause).await?;
                }
            }
            mark::release(context, &targets, &cause).await
        }
    }
}

async fn store_backoff(context: &Context, pool: &str, backoff: &ConsolidationBackoff) -> anyhow::Result<()> {
    let Some(pool) = context.snapshot().pools.get(pool).cloned() else {
        return Err(ClusterError::Stale(format!("NodePool {pool} is gone")).into());
    };
    context.cluster.annotate(&*pool, &labels([(annotation::CONSOLIDATION, &serde_json::to_string(backoff)?)])).await?;
    Ok(())
}

/// A replacement takes pods as soon as it is ready, and the cache may not show them yet.
async fn is_unused(context: &Context, claim: &NodeClaim) -> anyhow::Result<bool> {
    let Some(node) = context.snapshot().node_of(claim).cloned() else { return Ok(true) };
    Ok(!context.cluster.read_pods_on(&node.name).await?.iter().any(Pod::needs_another_node))
}

async fn begin(
    context: &Context,
    targets: &[TargetNode],
    mut record: DisruptionRecord,
    replacements: Vec<PlannedNodeClaim>,
) -> anyhow::Result<()> {
    let claims: Vec<NodeClaim> = replacements.into_iter().map(|planned| context.name_claim(planned)).collect();
    record.replacements.extend(claims.iter().map(|claim| claim.name().to_owned()));
    if !mark::mark_all_or_none(context, targets, &record).await? {
        return Ok(());
    }
    create_replacements(context, &claims, record.reason).await?;

    let reason = record.reason.metric_label();
    let decision = if claims.is_empty() { "delete" } else { "replace" };
    let consolidation_type = match record.reason {
        Reason::Empty => "empty",
        Reason::Underutilized if targets.len() == 1 => "single",
        Reason::Underutilized => "multi",
        _ => "",
    };
    METRICS.decisions.with_label_values(&[decision, &reason, consolidation_type]).inc();
    let replacements = record.replacements.join(", ");
    for target in targets {
        tracing::info!(node = target.node, reason, replacements, "marked a node for disruption");
        if !replacements.is_empty() {
            publish(context, target, "DisruptionLaunching", &format!("{}: waiting for {replacements}", record.reason));
        }
    }
    Ok(())
}

async fn create_replacements(context: &Context, claims: &[NodeClaim], reason: Reason) -> anyhow::Result<()> {
    let reason = reason.metric_label();
    // Each runs to its end, even if another fails, so that it is certain which claims exist.
    let results = join_all(claims.iter().map(|claim| context.create_claim(claim, &reason))).await;
    for (claim, result) in claims.iter().zip(&results) {
        let pool = claim.pool_name().unwrap_or_default();
        let refusal = result.as_ref().err().map(|error| format!("{error:#}"));
        context.cluster.store.update(|snapshot| RefusedClaim::note(snapshot, pool, refusal));
    }
    results.into_iter().collect()
}
