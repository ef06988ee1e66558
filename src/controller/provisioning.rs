//! Gathers pending pods into batches and creates the claims that the plan asks for.

use std::sync::Arc;

use futures::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Context, steering, worker};
use crate::{
    api::Meta,
    plan::{
        self,
        provisioning::{Provision, planned_claim::PlannedNodeClaim},
    },
    runtime::METRICS,
};

const NAME: &str = "provisioner";

pub async fn run(context: Arc<Context>) {
    let settings = &context.settings;
    // The controllers start only once this process leads and has read the cluster.
    METRICS.is_synced.set(1);
    loop {
        // Shortages and pauses end without any change in the cluster, hence the timeout.
        _ = timeout(settings.batch_max_duration, context.provision_due.notified()).await;
        let closes = Instant::now() + settings.batch_max_duration;
        _ = futures::FutureExt::now_or_never(context.batch_stirred.notified());
        let idle_until = || closes.min(Instant::now() + settings.batch_idle_duration);
        while Instant::now() < closes && timeout_at(idle_until(), context.batch_stirred.notified()).await.is_ok() {}

        let deciding = context.deciding.take().await;
        let Provision { orders, refused, short, stale_nominations } =
            context.decide(NAME, plan::provisioning::plan).await;
        for error in join_all(orders.into_iter().map(|order| create(&context, order)))
            .await
            .iter()
            .filter_map(|it| it.as_ref().err())
        {
            worker::report(NAME, "", error);
        }
        for (pool, cause) in &short {
            context.events.warn(&**pool, "ReplicasUnmet", format!("No further node can be launched: {cause}"));
        }
        METRICS.reconciles.with_label_values(&[NAME]).inc();
        METRICS.unschedulable_pods.set(refused.len() as i64);
        for (pod, refusals) in &refused {
            let reasons: Vec<String> = refusals.iter().map(ToString::to_string).collect();
            context.events.warn(pod, "FailedScheduling", format!("No node can be launched: {}", reasons.join("; ")));
        }
        drop(deciding);
        steering::withdraw_nominations(&context, &stale_nominations).await;
    }
}

async fn create(context: &Context, mut order: PlannedNodeClaim) -> anyhow::Result<()> {
    let pods = std::mem::take(&mut order.pods);
    let claim = Context::name_claim(order);
    context.create_claim(&claim, "provisioned").await?;
    for pod in &pods {
        context.events.note(pod, "Nominated", format!("Pod should schedule on NodeClaim {}", claim.name()));
    }
    Ok(())
}
