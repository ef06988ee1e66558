//! Carries out the steps of moves: claims nodes, creates replacements, deletes claims and gives nodes back.

mod finish;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use self::finish::finish;
use super::{Context, worker};
use crate::{
    api::{
        Meta, NodeClaim, labels,
        names::annotation,
        records::{DisruptionRecord, Reason},
    },
    cluster::{self, ClusterError},
    model::{self, Node, RefusedClaim, node::NodeEdit},
    plan::{
        self,
        disruption::{
            Blocked, Command, Disruption, TargetNode,
            refusal::{self, Refusal},
        },
        provisioning::planned_claim::PlannedNodeClaim,
    },
    runtime::METRICS,
};

const NAME: &str = "disruption";
/// The pause after each pass, which merges a flurry of changes into one.
const REST: Duration = Duration::from_secs(1);
/// The search for savings takes at most one part in this many of the time.
const CONSOLIDATION_SHARE: u32 = 20;

pub async fn run(context: Arc<Context>) {
    let interval = context.settings.disruption_interval;
    let mut consolidate_at = Instant::now();
    loop {
        let deciding = context.deciding.take().await;
        let started = Instant::now();
        let consolidates = started >= consolidate_at;
        let planner = if consolidates { plan::disruption::plan } else { plan::disruption::plan_without_consolidation };
        let Disruption { commands, blocked } = context.decide(NAME, planner).await;
        if consolidates {
            consolidate_at = started + interval.max(started.elapsed() * CONSOLIDATION_SHARE);
        }
        // Finishing orders nothing and waits for Hetzner, so pending pods need not wait for it.
        let (finishing, others) = commands.into_iter().partition(|step| matches!(step, Command::Finish { .. }));
        take_all(&context, others).await;
        drop(deciding);
        take_all(&context, finish::confirm(&context, finishing).await).await;
        METRICS.reconciles.with_label_values(&[NAME]).inc();
        if consolidates {
            METRICS.consolidation_passes.inc();
        }
        for Blocked { target, cause, .. } in blocked.iter().filter(|blocked| !blocked.is_queued) {
            tell(&context, target, "DisruptionBlocked", cause);
        }
        sleep(REST.min(interval)).await;
        _ = timeout(interval.saturating_sub(REST), context.disrupt_due.notified()).await;
    }
}

fn tell(context: &Context, target: &TargetNode, reason: &str, note: &str) {
    let snapshot = context.snapshot();
    snapshot.claims.get(&target.claim).into_iter().for_each(|claim| context.events.note(&**claim, reason, note));
    let node = snapshot.nodes.get(&target.node).filter(|node| node.uid == target.node_uid);
    node.into_iter().for_each(|node| context.events.note(&**node, reason, note));
}

async fn take_all(context: &Context, commands: Vec<Command>) {
    for error in
        join_all(commands.into_iter().map(|step| take(context, step))).await.into_iter().filter_map(Result::err)
    {
        worker::report(NAME, "", &error);
    }
}

async fn take(context: &Context, step: Command) -> anyhow::Result<()> {
    match step {
        Command::Begin { targets, record, orders, attempt } => {
            if let Some((pool, attempt)) = attempt {
                let Some(pool) = context.snapshot().pools.get(&pool).cloned() else { return Ok(()) };
                context
                    .cluster
                    .annotate(&*pool, &labels([(annotation::CONSOLIDATION, &serde_json::to_string(&attempt)?)]))
                    .await?;
            }
            begin(context, &targets, record, orders).await
        }
        Command::Delete { claim, reason, cause } => {
            let Some(claim) = context.snapshot().claims.get(&claim).cloned() else { return Ok(()) };
            context.events.note(&*claim, "DisruptionTerminating", format!("{reason:?}: {cause}"));
            context.delete_claim(&claim, &reason.metric_label(), &cause).await
        }
        Command::Finish { targets, record } => finish(context, &targets, &record).await,
        Command::Release { targets, cause, discard } => {
            let snapshot = context.snapshot();
            for claim in discard.iter().filter_map(|name| snapshot.claims.get(name)) {
                if is_unused(context, claim).await? {
                    context.delete_claim(claim, "not_needed", &cause).await?;
                }
            }
            release(context, &targets, &cause).await
        }
    }
}

/// A replacement takes pods as soon as it is ready, and the cache may not show them yet.
async fn is_unused(context: &Context, claim: &NodeClaim) -> anyhow::Result<bool> {
    let node = context.snapshot().node_of(claim).map(|node| node.name.clone());
    let Some(node) = node else { return Ok(true) };
    Ok(!context.cluster.read_pods_on(&node).await?.iter().any(model::Pod::needs_another_node))
}

/// Patches the target's Node, reading it again and deciding again after each conflict.
async fn patch(
    context: &Context,
    target: &TargetNode,
    decide: impl Fn(Option<&Node>) -> Result<NodeEdit, Refusal>,
) -> anyhow::Result<Result<(), Refusal>> {
    let attempt = || async {
        let node = context.snapshot().nodes.get(&target.node).cloned();
        match (decide(node.as_deref()), &node) {
            (Ok(edit), Some(seen)) => context.cluster.edit_node(seen, edit).await.map(Ok),
            (refused, _) => Ok(refused.map(drop)),
        }
    };
    match cluster::retry_conflicts(attempt).await {
        Err(ClusterError::Stale(_)) => Ok(Err(Refusal::Contended)),
        result => Ok(result?),
    }
}

async fn begin(
    context: &Context,
    targets: &[TargetNode],
    mut record: DisruptionRecord,
    orders: Vec<PlannedNodeClaim>,
) -> anyhow::Result<()> {
    let claims: Vec<NodeClaim> = orders.into_iter().map(Context::name_claim).collect();
    record.replacements.extend(claims.iter().map(|claim| claim.name().to_owned()));
    for (index, target) in targets.iter().enumerate() {
        let claim = |node: Option<&Node>| {
            let node = refusal::recheck(&context.snapshot(), target, node)?;
            if record.reason == Reason::Unhealthy && node.ready {
                return Err(Refusal::Recovered);
            }
            Ok(refusal::mark_disrupted(node, &record))
        };
        if let Err(refusal) = patch(context, target, claim).await? {
            tracing::info!(node = target.node, cause = %refusal, "did not mark a node for disruption");
            tell(context, target, "DisruptionBlocked", &refusal.to_string());
            return release(context, &targets[..index], &refusal.to_string()).await;
        }
    }
    let reason = record.reason.metric_label();
    // Each runs to its end, even if another fails, so that it is certain which claims exist.
    let outcomes = join_all(claims.iter().map(|claim| context.create_claim(claim, &reason))).await;
    for (claim, outcome) in claims.iter().zip(&outcomes) {
        let pool = claim.pool_name().unwrap_or_default();
        let refusal = outcome.as_ref().err();
        context
            .cluster
            .store
            .update(|snapshot| RefusedClaim::note(snapshot, pool, refusal.map(|it| format!("{it:#}"))));
    }
    outcomes.into_iter().collect::<anyhow::Result<()>>()?;
    let decision = if claims.is_empty() { "delete" } else { "replace" };
    let replacements = record.replacements.join(", ");
    let consolidation_type = match record.reason {
        Reason::Empty => "empty",
        Reason::Underutilized if targets.len() == 1 => "single",
        Reason::Underutilized => "multi",
        _ => "",
    };
    METRICS.decisions.with_label_values(&[decision, &reason, consolidation_type]).inc();
    for target in targets {
        tracing::info!(node = target.node, reason, replacements, "marked a node for disruption");
        if !replacements.is_empty() {
            tell(context, target, "DisruptionLaunching", &format!("{:?}: waiting for {replacements}", record.reason));
        }
    }
    Ok(())
}

async fn release(context: &Context, targets: &[TargetNode], cause: &str) -> anyhow::Result<()> {
    for target in targets {
        // A Node that vanished, or that is another one by now, has nothing of ours on it.
        let edit = |node: Option<&Node>| {
            Ok(node.filter(|it| it.uid == target.node_uid).map(refusal::release).unwrap_or_default())
        };
        if patch(context, target, edit).await?.is_ok() {
            tracing::info!(node = target.node, cause, "released a node");
            tell(context, target, "DisruptionReleased", cause);
        }
    }
    Ok(())
}
