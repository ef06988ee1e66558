//! Keeps each pool's status and hash up to date.

use std::time::Duration;

use super::{
    Context,
    worker::{Next, Reconciler},
};
use crate::{
    api::{condition, hash, labels},
    model::fleet::Fleet,
    plan,
};

#[derive(Default)]
pub struct NodePoolReconciler;

impl Reconciler for NodePoolReconciler {
    const NAME: &'static str = "nodepool";
    const REST: Duration = Duration::from_millis(200);

    async fn reconcile(&mut self, context: &Context, name: &str) -> anyhow::Result<Next> {
        let snapshot = context.snapshot();
        let Some(pool) = snapshot.pools.get(name).map(|pool| &**pool) else { return Ok(Next::Gone) };
        // Karpenter reads the version here to decide whether to restamp claims, so a way back to it stays open.
        let stamp =
            [(hash::POOL.hash_key, &*hash::POOL.hash(&pool.spec)), (hash::POOL.version_key, hash::POOL.current.name)];
        if context.cluster.annotate(pool, &labels(stamp)).await? {
            return Ok(Next::Idle);
        }
        let fleet = Fleet::new(&snapshot);
        let status = plan::nodepool::status(&fleet, pool);
        if pool.status.as_ref() != Some(&status) {
            context.cluster.set_status(pool, &status).await?;
            if let Some(halted) = status.conditions.get(condition::ROLLOUT_HALTED) {
                context.events.warn(pool, condition::ROLLOUT_HALTED, &halted.message);
            }
            if let Some(note) = plan::nodepool::open_architecture(&fleet, pool) {
                context.events.warn(pool, "ArchitectureOpen", note);
            }
        }
        // A quota is forgotten without any change in the cluster.
        let is_held = status.conditions.is_true(condition::QUOTA_REACHED);
        Ok(if is_held { Next::After(context.settings.batch_max_duration) } else { Next::Idle })
    }
}
