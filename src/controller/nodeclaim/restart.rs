//! Moves a Deployment's last Ready pod by restarting the Deployment.

use tokio::time::Instant;

use super::{Run, eviction::POLL};
use crate::{
    api::{Meta, WorkloadName, labels, names::annotation, rollout_records::DrainRecord},
    cluster::ClusterError,
    controller::learn_restart_permission,
    model::workload,
    plan::nodeclaim::last_ready_pod,
};

impl Run<'_> {
    /// Restarts each Deployment and then records that, so that a crash repeats a write that changes nothing. Returns
    /// whether the claim was written.
    pub(super) async fn restart_deployments(
        &self,
        workloads: &[WorkloadName],
        mut record: DrainRecord,
        failed_at: &mut Option<Instant>,
    ) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        if failed_at.is_some_and(|at| at.elapsed() < POLL) {
            return Ok(false);
        }
        let stamp = last_ready_pod::restart_stamp(claim.deleted().unwrap_or(snapshot.now));
        let before = record.clone();
        for name in workloads {
            let Some(deployment) = workload::deployment(snapshot, name) else { continue };
            let is_done = deployment.restarted_at.as_ref() == Some(&stamp);
            match if is_done { Ok(()) } else { context.cluster.restart(name, deployment, &stamp).await } {
                Ok(()) => {
                    let note = format!("Restarted {name}, so that its new pod is Ready before the old one ends");
                    context.events.note(claim, "Restarted", note);
                }
                // RBAC or admission will refuse it again. Recorded as tried, the pod is evicted instead.
                Err(ClusterError::Refused { code: 400 | 403 | 422, message }) => {
                    let note = format!("cannot restart {name}, so its pod is evicted: {message}");
                    context.events.warn(claim, "RestartFailed", note);
                    learn_restart_permission(&context.cluster).await;
                }
                Err(error) => {
                    if !matches!(error, ClusterError::Stale(_)) {
                        context.events.warn(claim, "RestartFailed", format!("cannot restart {name} yet: {error}"));
                    }
                    *failed_at = Some(Instant::now());
                    continue;
                }
            }
            record = record.with_restart(name, snapshot.now);
        }
        let annotations = labels([(annotation::DRAIN, &serde_json::to_string(&record)?)]);
        Ok(record != before && context.cluster.annotate(claim, &annotations).await?)
    }
}
