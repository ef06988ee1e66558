//! Checks each class against the Hetzner project and publishes what it resolves to.

use std::time::Duration;

use kube::CustomResourceExt;
use tokio::time::Instant;

use super::{
    Context,
    class_check::{check, learn_surroundings},
    worker::{Next, Reconciler},
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool,
        condition::{self, State},
        hash, labels,
        names::{CLASS_FINALIZER, annotation},
        node_class::ClassStatus,
    },
    model::{Snapshot, fleet::Fleet},
    plan::{capacity::allocatable, findings},
};

#[derive(Default)]
pub struct NodeClassReconciler {
    last_full_check: Option<FullCheck>,
    retry_at: Option<Instant>,
}

struct FullCheck {
    uid: Option<String>,
    generation: i64,
    at: Instant,
}

impl Reconciler for NodeClassReconciler {
    const NAME: &'static str = "nodeclass";
    const REST: Duration = Duration::from_millis(100);

    async fn reconcile(&mut self, context: &Context, name: &str) -> anyhow::Result<Next> {
        let snapshot = context.snapshot();
        let Some(class) = snapshot.class(name) else {
            context.cluster.report_if_unreadable::<HCloudNodeClass>(name).await?;
            return Ok(Next::Gone);
        };
        if class.deleted().is_some() {
            if !keep_while_in_use(context, &snapshot, class).await? {
                return Ok(Next::Idle);
            }
        } else if !class.has_finalizer(CLASS_FINALIZER) {
            context.cluster.set_finalizer(class, CLASS_FINALIZER, true).await?;
            return Ok(Next::Idle);
        }
        let stamp = [
            (hash::CLASS.hash_key, &*hash::CLASS.hash(&class.spec)),
            (hash::CLASS.version_key, hash::CLASS.current.name),
        ];
        if !class.has_unresolved_terms() && context.cluster.annotate(class, &labels(stamp)).await? {
            return Ok(Next::Idle);
        }
        let settings = &context.settings;
        let is_of_this_spec =
            |check: &&FullCheck| check.uid == class.metadata.uid && check.generation == class.generation();
        let last_check = self.last_full_check.as_ref().filter(is_of_this_spec);
        let is_due = last_check.is_none_or(|check| check.at.elapsed() >= settings.class_check_interval);
        let is_retry = self.retry_at.is_some_and(|at| at <= Instant::now());
        // An edit is compared with the servers as they are now, not as they were at the last listing.
        if last_check.is_none()
            && class.generation() > 1
            && let Err(error) = context.refresh_inventory().await
        {
            tracing::warn!(error = format!("{error:#}"), "cannot refresh the inventory");
        }
        let mut status = class.status.clone().unwrap_or_default();
        let wanted = |kind: &str| is_due || (is_retry && !class.conditions().is_true(kind));
        let all_answered = check(&context.cluster, &context.hetzner, &snapshot, class, &mut status, wanted).await;
        if !class.has_unresolved_terms() {
            status.learned = allocatable::learn(&Fleet::new(&snapshot), class);
        }
        if is_due {
            learn_surroundings(&context.cluster, &context.hetzner, &[&class.spec]).await;
        }
        let warnings = findings::of_class(&context.snapshot(), class);
        let summary = findings::summary(&warnings);
        status.conditions.set_or_remove(condition::HAS_WARNINGS, summary, class.generation(), snapshot.now);
        // A CRD of an earlier release drops observedGeneration, so its absence alone is no reason to write.
        status.observed_generation = status.observed_generation.and(Some(class.generation()));
        if class.status.as_ref() != Some(&status) {
            let observed = ClassStatus { observed_generation: Some(class.generation()), ..status.clone() };
            context.cluster.set_status(class, &observed).await?;
            for note in allocatable::surprises(&snapshot.catalogue, class, &status.learned) {
                context.events.warn(class, "AllocatableBelowPrediction", note);
            }
            if let State::False(cause) = status.conditions.state(condition::READY) {
                context.events.warn(class, &cause.reason, &cause.message);
            } else {
                for warning in warnings.into_iter().filter(findings::deserves_an_event) {
                    context.events.warn(class, &warning.reason, warning.message);
                }
            }
        }
        if is_due {
            self.last_full_check =
                Some(FullCheck { uid: class.metadata.uid.clone(), generation: class.generation(), at: Instant::now() });
        }
        if is_due || is_retry {
            let is_settled = all_answered && status.conditions.is_true(condition::READY);
            self.retry_at = (!is_settled).then(|| Instant::now() + settings.class_retry_interval);
        }
        let next_full_check = self.last_full_check.as_ref().map(|check| check.at + settings.class_check_interval);
        let next = [next_full_check, self.retry_at].into_iter().flatten().min();
        Ok(next.map_or(Next::Idle, |at| Next::After(at.saturating_duration_since(Instant::now()))))
    }
}

/// Returns whether the deleted class is noted as in use, and so goes on serving. It then stays for its pools too, as it
/// may have been applied again and must not vanish when they scale to zero.
async fn keep_while_in_use(context: &Context, snapshot: &Snapshot, class: &HCloudNodeClass) -> anyhow::Result<bool> {
    let has_claims = snapshot.claims.values().any(|claim| claim.class_name() == class.name());
    let has_pools = snapshot.pools.values().any(|pool| pool.class_name() == class.name());
    // The cache can outlive the pools' CRD, and nobody can apply a class again whose own CRD is being deleted.
    let is_uninstalling =
        context.cluster.is_any_crd_deleted([HCloudNodeClass::crd_name(), NodePool::crd_name()], snapshot.now);
    if has_claims || (has_pools && !class.is_withdrawn() && !is_uninstalling.await?) {
        let note = "the class is deleted once no NodeClaim or NodePool uses it, and goes on serving until then; delete \
                    its NodePools or point them at another class";
        context.events.note(class, "WaitingOnNodeClaimTermination", note);
        return Ok(!context.cluster.annotate(class, &labels([(annotation::DELETED_IN_USE, "true")])).await?);
    }
    if class.has_finalizer(CLASS_FINALIZER) {
        context.cluster.set_finalizer(class, CLASS_FINALIZER, false).await?;
    }
    Ok(false)
}
