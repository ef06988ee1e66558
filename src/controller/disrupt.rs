//! Carries out the steps of moves: claims nodes, creates replacements, deletes claims and gives nodes back.

mod backoff;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1 as core;
use tokio::time::{Instant, sleep, timeout};

use self::backoff::Backoff;
use super::{Context, worker};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool, labels,
        names::{annotation, label},
        records::{Move, Reason},
    },
    cluster,
    operator::metrics::METRICS,
    plan::{
        self, Node,
        disrupt::{
            Blocked, Disruption, Step, Target,
            refusal::{self, Refusal},
            rollout,
        },
        node::NodeEdit,
        order::Order,
    },
};

const NAME: &str = "disruption";
/// How often a Node is read again and patched before giving up on it for this pass.
const ATTEMPTS: usize = 5;
/// The pause after each pass, which merges a flurry of changes into one.
const REST: Duration = Duration::from_secs(1);
/// The search for savings takes at most one part in this many of the time.
const CONSOLIDATION_SHARE: u32 = 20;

pub async fn run(context: Arc<Context>) {
    let interval = context.settings.disruption_interval;
    let mut consolidate_at = Instant::now();
    let backoff = Backoff::new(context.snapshot().policy.launch_backoff);
    loop {
        let deciding = context.deciding.lock().await;
        let started = Instant::now();
        let consolidates = started >= consolidate_at;
        let planner = if consolidates { plan::disrupt::plan } else { plan::disrupt::plan_without_consolidation };
        let Disruption { steps, blocked } = context.decide(NAME, planner).await;
        if consolidates {
            consolidate_at = started + interval.max(started.elapsed() * CONSOLIDATION_SHARE);
        }
        for error in join_all(steps.into_iter().map(|step| take(&context, &backoff, step)))
            .await
            .iter()
            .filter_map(|it| it.as_ref().err())
        {
            worker::report(NAME, "", error);
        }
        drop(deciding);
        METRICS.reconciles.with_label_values(&[NAME]).inc();
        for Blocked { target, cause, .. } in blocked.iter().filter(|blocked| !blocked.is_queued) {
            tell(&context, target, "DisruptionBlocked", cause);
        }
        sleep(REST.min(interval)).await;
        _ = timeout(interval.saturating_sub(REST), context.disrupt_due.notified()).await;
    }
}

fn tell(context: &Context, target: &Target, reason: &str, note: &str) {
    let snapshot = context.snapshot();
    snapshot.claims.get(&target.claim).into_iter().for_each(|claim| context.events.note(&**claim, reason, note));
    let node = snapshot.nodes.get(&target.node).filter(|node| node.uid == target.node_uid);
    node.into_iter().for_each(|node| context.events.note(&**node, reason, note));
}

async fn take(context: &Context, backoff: &Backoff, step: Step) -> anyhow::Result<()> {
    match step {
        Step::Begin { targets, record, orders, attempt } => {
            if let Some(cause) = orders.iter().find_map(|order| backoff.objection(order.label(label::POOL))) {
                targets.iter().for_each(|target| tell(context, target, "DisruptionBlocked", &cause));
                return Ok(());
            }
            if let Some((pool, attempt)) = attempt {
                let Some(pool) = context.snapshot().pools.get(&pool).cloned() else { return Ok(()) };
                context
                    .cluster
                    .annotate(&*pool, &labels([(annotation::CONSOLIDATION, &serde_json::to_string(&attempt)?)]))
                    .await?;
            }
            begin(context, backoff, &targets, record, orders).await
        }
        Step::Delete { claim, reason, cause } => {
            let Some(claim) = context.snapshot().claims.get(&claim).cloned() else { return Ok(()) };
            context.events.note(&*claim, "DisruptionTerminating", format!("{reason:?}: {cause}"));
            context.delete_claim(&claim, &reason.metric_label(), &cause).await
        }
        Step::Finish { targets, record } => finish(context, &targets, &record).await,
        Step::Release { targets, cause, discard } => {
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
    Ok(!context.cluster.read_pods_on(&node).await?.iter().any(plan::Pod::needs_another_node))
}

/// Patches the target's Node, reading it again and deciding again after each conflict.
async fn patch(
    context: &Context,
    target: &Target,
    decide: impl Fn(Option<&Node>) -> Result<NodeEdit, Refusal>,
) -> anyhow::Result<Result<(), Refusal>> {
    let mut node = context.snapshot().nodes.get(&target.node).cloned();
    for _ in 0..ATTEMPTS {
        let (edit, seen) = match (decide(node.as_deref()), &node) {
            (Ok(edit), Some(seen)) => (edit, seen),
            (refused, _) => return Ok(refused.map(drop)),
        };
        match context.cluster.edit_node(seen, edit).await {
            Err(cluster::Error::Stale(cause)) => tracing::info!(node = target.node, cause, "requeued"),
            result => return Ok(Ok(result?)),
        }
        node = context.cluster.read::<core::Node>(&target.node).await?;
    }
    Ok(Err(Refusal::Contended))
}

async fn begin(
    context: &Context,
    backoff: &Backoff,
    targets: &[Target],
    mut record: Move,
    orders: Vec<Order>,
) -> anyhow::Result<()> {
    let claims: Vec<NodeClaim> = orders.into_iter().map(Context::name_claim).collect();
    record.replacements.extend(claims.iter().map(|claim| claim.name().to_owned()));
    for (index, target) in targets.iter().enumerate() {
        let claim =
            |node: Option<&Node>| Ok(refusal::claim(refusal::recheck(&context.snapshot(), target, node)?, &record));
        if let Err(refusal) = patch(context, target, claim).await? {
            tracing::info!(node = target.node, cause = %refusal, "did not claim a node");
            tell(context, target, "DisruptionBlocked", &refusal.to_string());
            return release(context, &targets[..index], &refusal.to_string()).await;
        }
    }
    let reason = record.reason.metric_label();
    // Each runs to its end, even if another fails, so that it is certain which claims exist.
    let outcomes = join_all(claims.iter().map(|claim| context.create_claim(claim, &reason))).await;
    for (claim, outcome) in claims.iter().zip(&outcomes) {
        backoff.note(claim.pool_name().unwrap_or_default(), outcome);
    }
    outcomes.into_iter().collect::<anyhow::Result<()>>()?;
    let (decision, replacements) =
        (if claims.is_empty() { "delete" } else { "replace" }, record.replacements.join(", "));
    let consolidation_type = match record.reason {
        Reason::Empty => "empty",
        Reason::Underutilized if targets.len() == 1 => "single",
        Reason::Underutilized => "multi",
        _ => "",
    };
    METRICS.decisions.with_label_values(&[decision, &reason, consolidation_type]).inc();
    for target in targets {
        tracing::info!(node = target.node, reason, replacements, "claimed a node");
        if !replacements.is_empty() {
            tell(context, target, "DisruptionLaunching", &format!("{:?}: waiting for {replacements}", record.reason));
        }
    }
    Ok(())
}

async fn release(context: &Context, targets: &[Target], cause: &str) -> anyhow::Result<()> {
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

/// Deleting a claim cannot be undone, so everything that it rests on is read from its source first.
async fn finish(context: &Context, targets: &[Target], record: &Move) -> anyhow::Result<()> {
    let mut claims = Vec::new();
    for target in targets {
        let node = context.cluster.read::<core::Node>(&target.node).await?;
        if let Err(refusal) = refusal::recheck(&context.snapshot(), target, node.as_deref()) {
            tell(context, target, "DisruptionBlocked", &refusal.to_string());
            return release(context, targets, &refusal.to_string()).await;
        }
        let Some(claim) = context.cluster.read::<NodeClaim>(&target.claim).await? else { return Ok(()) };
        if node.and_then(|node| node.our_move()).as_ref() != Some(record)
            || !still_holds(context, target, &claim, record).await?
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

/// If not, the next pass sees the same and gives the node back.
async fn still_holds(context: &Context, target: &Target, claim: &NodeClaim, record: &Move) -> anyhow::Result<bool> {
    let server = match claim.server_id() {
        Some(id) => context.read_server(id).await?,
        None => None,
    };
    let holds = match record.reason {
        Reason::Empty | Reason::Underutilized => {
            let (pods, planned_on) = (context.cluster.read_pods_on(&target.node).await?, context.snapshot());
            let is_planned_for = |pod: &plan::Pod| {
                record.reason == Reason::Underutilized
                    && planned_on.pods_on(&target.node).any(|known| known.uid == pod.uid)
            };
            pods.iter().all(|pod| {
                (is_planned_for(pod) || !pod.needs_another_node())
                    && refusal::of_pod(&planned_on, pod, record.reason).is_ok()
            })
        }
        Reason::Unhealthy => context.snapshot().nodes.get(&target.node).is_some_and(|node| !node.ready),
        Reason::Surplus => {
            let known = context.snapshot().pool_of(claim).map(|pool| pool.spec.replicas);
            context
                .cluster
                .read::<NodePool>(claim.pool_name().unwrap_or_default())
                .await?
                .map(|pool| pool.spec.replicas)
                == known
        }
        Reason::Drifted | Reason::Expired => {
            let pool = context.cluster.read::<NodePool>(claim.pool_name().unwrap_or_default()).await?;
            // The pool may name another class by now, which then steers the rollout.
            let next_class = pool.as_ref().map(|pool| pool.class_name()).filter(|name| *name != claim.class_name());
            for class in next_class.into_iter().chain([claim.class_name()]) {
                context.cluster.read::<HCloudNodeClass>(class).await?;
            }
            rollout::is_due(&context.snapshot(), claim, record.reason)
        }
    };
    Ok(holds && refusal::of_claim(claim).is_ok() && server.is_none_or(|server| !server.protected))
}
