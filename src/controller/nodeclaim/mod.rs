//! A claim's life: launch, join, serve, terminate.
//!
//! Each run takes one step. Its write comes back as a change, which starts the next run.

mod create;
mod eviction;
mod launch;
mod pool_change;
mod restart;
mod stock_probe;
mod successors;
mod sync;
mod terminate;
mod unavailable;
mod update_in_place;

use k8s_openapi::api::core::v1 as core;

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
    model::{Snapshot, cloud::Server, identity},
    plan::nodeclaim::{failure, launch_state::LaunchState},
};
pub use stock_probe::StockProbes;
pub use terminate::release_node;

const AT_ONCE: anyhow::Result<Next> = Ok(Next::After(std::time::Duration::ZERO));

/// What is remembered of one claim between runs.
#[derive(Default)]
pub struct NodeClaimReconciler {
    uid: Option<String>,
    launch: LaunchState,
    /// The Hetzner actions of an update in place.
    update_actions: Vec<i64>,
    termination: terminate::TerminationProgress,
}

/// One run's view of one claim.
struct Run<'a> {
    context: &'a Context,
    snapshot: &'a Snapshot,
    claim: &'a NodeClaim,
}

impl Reconciler for NodeClaimReconciler {
    const NAME: &'static str = "nodeclaim";

    async fn reconcile(&mut self, context: &Context, name: &str) -> anyhow::Result<Next> {
        let snapshot = context.snapshot();
        let Some(claim) = snapshot.claims.get(name).map(|claim| &**claim) else { return Ok(Next::Gone) };
        if self.uid != claim.metadata.uid {
            *self = Self { uid: claim.metadata.uid.clone(), ..Self::default() };
            if context.claims_without_server.lock().remove(name) {
                self.launch = LaunchState::without_server();
            }
        }
        let run = Run { context, snapshot: &snapshot, claim };
        if claim.deleted().is_some() {
            return run.terminate(&mut self.termination, &self.launch).await;
        }
        if !claim.has_finalizer(TERMINATION_FINALIZER) {
            context.cluster.set_finalizer(claim, TERMINATION_FINALIZER, true).await?;
            return Ok(Next::Idle);
        }
        if run.follow_pool().await? {
            return Ok(Next::Idle);
        }
        let result = if claim.is_launched() {
            run.sync(&mut self.update_actions, &mut self.launch.class_generation).await
        } else {
            run.launch(&mut self.launch).await
        };
        // Check timeouts after reconciling: the claim may have progressed while the controller was down.
        run.check_timeout(result).await
    }
}

/// `InsufficientCapacityError` becomes `insufficient_capacity`, as in Karpenter's metrics.
fn metric_label(reason: &str) -> String {
    let mut label = String::new();
    for character in reason.trim_end_matches("Error").chars() {
        if character.is_uppercase() && !label.is_empty() {
            label.push('_');
        }
        label.push(character.to_ascii_lowercase());
    }
    label
}

impl Run<'_> {
    /// Gives up on a claim that is past its deadline. For any other, makes sure that it is woken by then.
    async fn check_timeout(&self, result: anyhow::Result<Next>) -> anyhow::Result<Next> {
        let Run { context, snapshot: before, claim: seen } = *self;
        if identity::wrong_project(before).is_some() {
            return result;
        }
        let was_overdue = failure::is_overdue(before, seen);
        if was_overdue && seen.is_launched() && result.is_ok() {
            // The watch may have missed the Node's arrival. Until it is known, a Node goes by its server's name.
            let node = before.node_of(seen).map_or(seen.name(), |node| &node.name);
            context.cluster.read::<core::Node>(node).await?;
        }
        let snapshot = context.snapshot();
        let Some(claim) = snapshot.claims.get(seen.name()).filter(|it| it.deleted().is_none()) else { return result };
        let Some(deadline) = failure::deadline(&snapshot, claim) else { return result };
        let is_unchanged = claim.metadata.resource_version == seen.metadata.resource_version;
        // A server that may be running well is not given up on because we cannot ask about it.
        let is_certain = result.is_ok() || claim.server_id().is_none();
        if was_overdue && deadline.left.is_zero() && is_unchanged && is_certain {
            let run = Run { context, snapshot: &snapshot, claim };
            return if failure::is_still_launching(claim) {
                run.fail(deadline.cause).await
            } else {
                run.abandon(deadline.cause).await
            };
        }
        match result? {
            Next::After(wait) => Ok(Next::After(wait.min(deadline.left))),
            Next::Idle | Next::Gone => Ok(Next::After(deadline.left)),
        }
    }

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

    fn owns(&self, server: &Server) -> bool {
        self.snapshot.owns(self.claim, server)
    }

    /// Deletes a claim that cannot become a node.
    async fn abandon(&self, cause: Cause) -> anyhow::Result<Next> {
        self.context.events.warn(self.claim, &cause.reason, &cause.message);
        self.context.delete_claim(self.claim, &metric_label(&cause.reason), &cause.message).await?;
        Ok(Next::Idle)
    }

    /// Abandons a claim whose failure speaks against its class or pool, and counts it.
    async fn fail(&self, cause: Cause) -> anyhow::Result<Next> {
        self.context.record_launch_outcome(self.claim, Some(&cause.message)).await?;
        if let Some(server) = self.snapshot.server_of(self.claim) {
            // As long as another try elsewhere can take.
            self.note_failing_location(&server.location, self.snapshot.policy.disruption_timeout());
        }
        // Under the lock, so that of the claims that fail together only one is kept.
        let _planning = self.context.planning_lock.take().await;
        if !failure::is_to_be_kept(&self.context.snapshot(), self.claim) {
            return self.abandon(cause).await;
        }
        self.context.cluster.annotate(self.claim, &labels([(annotation::KEPT, &cause.message)])).await?;
        let note = format!("{}; the server is kept, and billed, until you delete this NodeClaim", cause.message);
        self.context.events.warn(self.claim, "KeptForInspection", note);
        Ok(Next::Idle)
    }
}
