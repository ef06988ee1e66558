//! Carries out what `plan` decides. Each controller reads a snapshot, asks for a decision and makes the calls.

mod batcher;
mod catalogue;
mod certificates;
mod class_check;
mod context;
mod disruption;
mod garbage_collection;
mod history;
mod meter;
mod nodeclaim;
mod nodeclass;
mod nodepool;
mod provisioning;
mod reclaim;
mod restart_permission;
mod steering;
mod worker;

use std::sync::Arc;

pub use class_check::{check as check_class, learn_surroundings};
pub use context::Context;
use futures::{FutureExt, future::BoxFuture};
pub use reclaim::reclaim;
pub use restart_permission::learn_restart_permission;
use tokio::sync::mpsc;

use crate::{
    api::{Meta, NodeClaim},
    cluster::Change,
};

/// The controllers by name. None of them ends.
pub fn tasks(
    context: &Arc<Context>,
    changes: mpsc::UnboundedReceiver<Change>,
) -> Vec<(&'static str, BoxFuture<'static, ()>)> {
    let shared = || Arc::clone(context);
    let follow_actions = async |context: Arc<Context>| {
        let interval = context.settings.action_poll_interval;
        context.actions.follow(&context.hetzner, interval, |claim| context.claims.wake(claim)).await;
    };
    let watchdog = async |context: Arc<Context>| context.planning_lock.watch(context.settings.stall_timeout).await;
    vec![
        ("dispatch", dispatch(shared(), changes).boxed()),
        ("classes", worker::run::<nodeclass::NodeClassReconciler>(shared(), |context| &context.classes).boxed()),
        ("pools", worker::run::<nodepool::NodePoolReconciler>(shared(), |context| &context.pools).boxed()),
        ("claims", worker::run::<nodeclaim::NodeClaimReconciler>(shared(), |context| &context.claims).boxed()),
        ("actions", follow_actions(shared()).boxed()),
        ("provision", provisioning::run(shared()).boxed()),
        ("steer", steering::run(shared()).boxed()),
        ("disrupt", disruption::run(shared()).boxed()),
        ("collect", garbage_collection::run(shared()).boxed()),
        ("catalogue", catalogue::run(shared()).boxed()),
        ("certificates", certificates::run(shared()).boxed()),
        ("meter", meter::run(shared()).boxed()),
        ("watchdog", watchdog(shared()).boxed()),
    ]
}

/// Wakes whoever a change concerns.
async fn dispatch(context: Arc<Context>, mut changes: mpsc::UnboundedReceiver<Change>) {
    while let Some(change) = changes.recv().await {
        let snapshot = context.snapshot();
        let wake_claims = |concerns: &dyn Fn(&NodeClaim) -> bool| {
            for claim in snapshot.claims.values().filter(|claim| concerns(claim)) {
                context.claims.wake(claim.name());
            }
        };
        match &change {
            Change::Class(name) => {
                context.classes.wake(name);
                let pools = snapshot.pools.values().filter(|pool| pool.class_name() == name);
                for pool in pools {
                    context.pools.wake(pool.name());
                }
                wake_claims(&|claim| claim.class_name() == name);
            }
            Change::Pool { name, is_edited } => {
                context.pools.wake(name);
                // The pool may take over the claims that have none, or release a class that was deleted.
                let concerns = |claim: &NodeClaim| claim.pool_name() == Some(name) || snapshot.pool_of(claim).is_none();
                wake_claims(&|claim| *is_edited && concerns(claim));
                for class in snapshot.classes.values().filter(|class| class.deleted().is_some()) {
                    context.classes.wake(class.name());
                }
            }
            Change::Claim { name, pool, class } => {
                context.claims.wake(name);
                context.classes.wake(class);
                if let Some(pool) = pool {
                    context.pools.wake(pool);
                }
            }
            Change::Node { server } => wake_claims(&|claim| server.is_some() && claim.server_id() == *server),
            Change::OnNode(node) | Change::PodBound(node) => {
                wake_claims(&|claim| {
                    claim.status.as_ref().is_some_and(|status| status.node_name.as_ref() == Some(node))
                });
            }
            Change::OtherAutoscaler => {
                for pool in snapshot.pools.keys() {
                    context.pools.wake(pool);
                }
            }
            Change::PodWaiting | Change::DaemonPending | Change::Other => {}
        }
        // While kube-scheduler is binding pods, it is too early to say which will be left over.
        if matches!(change, Change::PodWaiting | Change::PodBound(_)) {
            context.batcher.trigger();
        }
        let may_need_refill = matches!(change, Change::PodBound(_)) && !snapshot.buffers.is_empty();
        if may_need_refill || !matches!(change, Change::OnNode(_) | Change::PodBound(_) | Change::DaemonPending) {
            context.provision_due.notify_one();
        }
        if matches!(change, Change::Node { .. } | Change::Claim { .. } | Change::DaemonPending) {
            context.steer_due.notify_one();
        }
        context.disrupt_due.notify_one();
    }
}
