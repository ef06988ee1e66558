//! Keeps each pool's status and hash up to date.

use std::time::Duration;

use super::{
    Context,
    worker::{Next, Reconciler},
};
use crate::{
    api::{NodePool, condition, hash, labels, node_pool::PoolStatus},
    model::{fleet::Fleet, identity},
    plan::{self, findings, nodeclaim::rollout_state},
};

#[derive(Default)]
pub struct NodePoolReconciler;

impl Reconciler for NodePoolReconciler {
    const NAME: &'static str = "nodepool";
    const REST: Duration = Duration::from_millis(200);

    async fn reconcile(&mut self, context: &Context, name: &str) -> anyhow::Result<Next> {
        let snapshot = context.snapshot();
        let Some(pool) = snapshot.pools.get(name).map(|pool| &**pool) else {
            context.cluster.report_if_unreadable::<NodePool>(name).await?;
            return Ok(Next::Gone);
        };
        // Karpenter reads the version here to decide whether to restamp claims, so a way back to it stays open.
        let stamp =
            [(hash::POOL.hash_key, &*hash::POOL.hash(&pool.spec)), (hash::POOL.version_key, hash::POOL.current.name)];
        if context.cluster.annotate(pool, &labels(stamp)).await? {
            return Ok(Next::Idle);
        }
        if let Some(record) = rollout_state::after_recovery(&snapshot, pool) {
            context.store_rollout(pool, &record).await?;
            if record.halt.is_none() {
                context.events.note(pool, "RolloutResumed", "The workloads that halted the rollout no longer hold it");
            }
            return Ok(Next::Idle);
        }
        let fleet = Fleet::new(&snapshot);
        let status = plan::nodepool::status(&fleet, pool);
        // A CRD of an earlier release drops observedGeneration, so its absence alone is no reason to write.
        let is_stored = |stored: &PoolStatus| {
            PoolStatus {
                observed_generation: stored.observed_generation.or(status.observed_generation),
                ..stored.clone()
            } == status
        };
        if !pool.status.as_ref().is_some_and(is_stored) {
            context.cluster.set_status(pool, &status).await?;
            if let Some(halted) = status.conditions.get(condition::ROLLOUT_HALTED) {
                context.events.warn(pool, condition::ROLLOUT_HALTED, &halted.message);
            }
            for warning in findings::of_pool(&fleet, pool).into_iter().filter(findings::deserves_an_event) {
                context.events.warn(pool, &warning.reason, warning.message);
            }
        }
        // Nothing wakes the pool when a quota is forgotten, a workload recovers or a server turns up.
        let is_held = status.conditions.is_true(condition::QUOTA_REACHED)
            || rollout_state::halt_of(&snapshot, pool).is_some()
            || identity::wrong_project(&snapshot).is_some();
        Ok(if is_held { Next::After(context.settings.batch_max_duration) } else { Next::Idle })
    }
}
