//! Creates the claims that each batch of pending pods needs.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::{Context, steering, worker};
use crate::{
    api::Meta,
    cluster::{CALLS_AT_ONCE, ClusterError},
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
        // Stock-outs and back-offs end without any change in the cluster, hence the timeout.
        _ = timeout(settings.batch_max_duration, context.provision_due.notified()).await;
        context.batcher.wait(settings.batch_idle_duration, settings.batch_max_duration).await;

        let planning = context.planning_lock.take().await;
        let Provision { claims, annotations, refused, short, stale_nominations, buffers, overlays } =
            context.decide(NAME, plan::provisioning::plan).await;
        for annotation in &annotations {
            if let Err(error) = context.annotate_pool(|_| Some(annotation.clone())).await {
                worker::report(NAME, &annotation.pool, &error.into());
            }
        }
        let create_or_report = async |planned| {
            if let Err(error) = create(&context, planned).await {
                worker::report(NAME, "", &error);
            }
        };
        stream::iter(claims).for_each_concurrent(CALLS_AT_ONCE, create_or_report).await;
        for (pool, cause) in &short {
            context.events.warn(&**pool, "ReplicasUnmet", format!("No further node can be launched: {cause}"));
        }
        METRICS.reconciles.with_label_values(&[NAME]).inc();
        let without_room = Arc::new(refused.iter().map(|(pod, _)| pod.uid.clone()).collect());
        context.cluster.store.update(|snapshot| snapshot.pods_without_room = without_room);
        METRICS.unschedulable_pods.set(refused.len() as i64);
        for (pod, refusals) in &refused {
            let reasons: Vec<String> = refusals.iter().map(ToString::to_string).collect();
            context.events.warn(pod, "FailedScheduling", format!("No node can be launched: {}", reasons.join("; ")));
        }
        drop(planning);
        steering::nominate(&context, &stale_nominations).await;
        for (buffer, status) in &buffers {
            report_status(&buffer.key(), context.cluster.set_buffer_status(buffer, status).await);
        }
        for (overlay, status) in &overlays {
            report_status(overlay.name(), context.cluster.set_status(&**overlay, status).await);
        }
    }
}

/// The next plan writes it again. Without the permission, buffers and overlays work all the same, and `check` says so.
fn report_status(name: &str, written: Result<(), ClusterError>) {
    match written {
        Ok(()) | Err(ClusterError::Refused { code: 403, .. }) => {}
        Err(error) => _ = worker::report(NAME, name, &error.into()),
    }
}

async fn create(context: &Context, mut planned: PlannedNodeClaim) -> anyhow::Result<()> {
    let pods = std::mem::take(&mut planned.pods);
    let claim = context.name_claim(planned);
    context.create_claim(&claim, "provisioned").await?;
    for pod in &pods {
        context.events.note(pod, "Nominated", format!("Pod should schedule on NodeClaim {}", claim.name()));
    }
    Ok(())
}
