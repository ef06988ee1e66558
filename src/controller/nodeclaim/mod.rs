//! A claim's life: launch, join, serve, terminate.
//!
//! Each run takes one step. Its write comes back as a change, which starts the next run.

mod eviction;
mod launch;
mod probe;
mod start;
mod sync;
mod terminate;
mod unavailable;
mod update_in_place;

use k8s_openapi::api::core::v1 as core;
pub use probe::Probes;
use serde_json::json;
pub use terminate::release_node;

use super::{
    Context,
    worker::{Next, Reconciler},
};
use crate::{
    api::{
        Meta, NodeClaim,
        condition::{self, Cause, State},
        labels,
        names::{TERMINATION_FINALIZER, annotation},
        node_claim::ClaimStatus,
    },
    cluster::{self, ClusterError},
    model::Snapshot,
    plan::nodeclaim::failure,
};

const AT_ONCE: anyhow::Result<Next> = Ok(Next::After(std::time::Duration::ZERO));

#[derive(Default)]
pub struct Claim {
    uid: Option<String>,
    launch: launch::Progress,
    mending: Vec<i64>,
    termination: terminate::Progress,
}

/// One run's view of one claim.
struct Run<'a> {
    context: &'a Context,
    snapshot: &'a Snapshot,
    claim: &'a NodeClaim,
}

impl Reconciler for Claim {
    const NAME: &'static str = "nodeclaim";

    async fn reconcile(&mut self, context: &Context, name: &str) -> anyhow::Result<Next> {
        let snapshot = context.snapshot();
        let Some(claim) = snapshot.claims.get(name).map(|claim| &**claim) else { return Ok(Next::Gone) };
        if self.uid != claim.metadata.uid {
            *self = Self { uid: claim.metadata.uid.clone(), ..Self::default() };
            self.launch.has_no_server = context.never_ordered.lock().remove(name);
        }
        let run = Run { context, snapshot: &snapshot, claim };
        if claim.deleted().is_some() {
            return run.terminate(&mut self.termination, self.launch.has_no_server).await;
        }
        if !claim.has_finalizer(TERMINATION_FINALIZER) {
            context.cluster.set_finalizer(claim, TERMINATION_FINALIZER, true).await?;
            return Ok(Next::Idle);
        }
        let step = if claim.is_launched() {
            run.sync(&mut self.mending, &mut self.launch.ordered_under).await
        } else {
            run.launch(&mut self.launch).await
        };
        let is_overdue = failure::deadline(&snapshot, claim).is_some_and(|deadline| deadline.left.is_zero());
        if is_overdue && claim.is_launched() && step.is_ok() {
            // The watch may have missed the Node's arrival. Until it is known, a Node goes by its server's name.
            let node = snapshot.node_of(claim).map_or(name, |node| &node.name);
            context.cluster.read::<core::Node>(node).await?;
        }
        // After the step, so that a claim which got on while we were down is not timed out for it.
        let snapshot = context.snapshot();
        let Some(claim) = snapshot.claims.get(name).filter(|claim| claim.deleted().is_none()) else { return step };
        let Some(deadline) = failure::deadline(&snapshot, claim) else { return step };
        let is_up_to_date = claim.metadata.resource_version == run.claim.metadata.resource_version;
        // A server that may be running well is not given up on because we cannot ask about it.
        if is_overdue && deadline.left.is_zero() && is_up_to_date && (step.is_ok() || claim.server_id().is_none()) {
            let run = Run { context, snapshot: &snapshot, claim };
            let is_its_fault = claim.server_id().is_some() && !claim.is_initialized() && !claim.is_kept();
            return if is_its_fault { run.fail(deadline.cause).await } else { run.abandon(deadline.cause).await };
        }
        Ok(Next::After(if let Next::After(wait) = step? { wait.min(deadline.left) } else { deadline.left }))
    }
}

/// `InsufficientCapacityError` becomes `insufficient_capacity`, as in Karpenter's metrics.
fn metric_label(reason: &str) -> String {
    let words = reason.trim_end_matches("Error").chars().enumerate();
    words.flat_map(|(at, c)| (at > 0 && c.is_uppercase()).then_some('_').into_iter().chain(c.to_lowercase())).collect()
}

impl Run<'_> {
    fn status(&self) -> ClaimStatus {
        self.claim.status.clone().unwrap_or_default()
    }

    fn set(&self, status: &mut ClaimStatus, kind: &str, state: State) {
        status.conditions.set(kind, state, self.claim.generation(), self.snapshot.now);
    }

    /// Returns whether anything had to be written.
    async fn save(&self, mut status: ClaimStatus) -> anyhow::Result<bool> {
        let parts = [condition::LAUNCHED, condition::REGISTERED, condition::INITIALIZED];
        status.conditions.summarize(&parts, self.claim.generation(), self.snapshot.now);
        let differs = self.claim.status.as_ref() != Some(&status);
        if differs {
            self.context.cluster.set_status(self.claim, &status).await?;
        }
        Ok(differs)
    }

    async fn save_condition(&self, kind: &str, state: State) -> anyhow::Result<bool> {
        let mut status = self.status();
        self.set(&mut status, kind, state);
        self.save(status).await
    }

    fn owns(&self, server: &crate::model::cloud::Server) -> bool {
        self.context.owns(self.claim, server)
    }

    /// Deletes a claim that cannot become a node.
    async fn abandon(&self, cause: Cause) -> anyhow::Result<Next> {
        self.context.events.warn(self.claim, &cause.reason, &cause.message);
        self.context.delete_claim(self.claim, &metric_label(&cause.reason), &cause.message).await?;
        Ok(Next::Idle)
    }

    /// Abandons a claim whose failure speaks against its class or pool, and counts it.
    async fn fail(&self, cause: Cause) -> anyhow::Result<Next> {
        self.record_launch(Some(&cause.message)).await?;
        // Under the lock, so that of the claims that fail together only one is kept.
        let _deciding = self.context.deciding.take().await;
        if !failure::is_to_be_kept(&self.context.snapshot(), self.claim) {
            return self.abandon(cause).await;
        }
        self.context.cluster.annotate(self.claim, &labels([(annotation::KEPT, &cause.message)])).await?;
        let note = format!("{}; the server is kept, and billed, until you delete this NodeClaim", cause.message);
        self.context.events.warn(self.claim, "KeptForInspection", note);
        Ok(Next::Idle)
    }

    /// Counts a failure on the pool, or clears the count. Hetzner reports a failure once, so no conflict may lose it.
    async fn record_launch(&self, cause: Option<&str>) -> Result<(), ClusterError> {
        cluster::retry_conflicts(|| async {
            let snapshot = self.context.snapshot();
            let Some((pool, record)) = failure::record(&snapshot, self.claim, cause) else { return Ok(()) };
            self.context
                .cluster
                .patch_metadata(pool, json!({"annotations": {annotation::LAUNCH_FAILURES: record}}))
                .await
        })
        .await
    }
}
