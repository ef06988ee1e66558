//! Checks each class against the Hetzner project and publishes what it resolves to.

use std::time::Duration;

use kube::CustomResourceExt;
use tokio::time::Instant;

use super::{
    Context,
    worker::{Next, Reconciler},
};
use crate::{
    api::{
        HCloudNodeClass, Meta, NodePool,
        condition::{self, Cause, State},
        hash, labels,
        names::{CLASS_FINALIZER, annotation},
        node_class::ClassStatus,
        validate,
    },
    bootstrap::{self, Failure},
    cluster::Cluster,
    hetzner::Hetzner,
    model::{Snapshot, fleet::Fleet},
    plan::{
        capacity::{allocatable, class_check},
        findings,
    },
};

const CHECKS: [&str; 6] = [
    condition::VALIDATION_SUCCEEDED,
    condition::LOCATIONS_READY,
    condition::IMAGES_READY,
    condition::NETWORK_READY,
    condition::RESOURCES_READY,
    condition::USER_DATA_READY,
];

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
        if context.cluster.annotate(class, &labels(stamp)).await? {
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
        status.learned = allocatable::learn(&Fleet::new(&snapshot), class);
        let warnings = findings::of_class(class);
        let summary = findings::summary(&warnings);
        status.conditions.set_or_remove(condition::HAS_WARNINGS, summary, class.generation(), snapshot.now);
        if class.status.as_ref() != Some(&status) {
            context.cluster.set_status(class, &status).await?;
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

/// Runs the wanted checks. One that cannot be made keeps its last result, and `false` is returned.
pub async fn check(
    cluster: &Cluster,
    hetzner: &Hetzner,
    snapshot: &Snapshot,
    class: &HCloudNodeClass,
    status: &mut ClassStatus,
    wanted: impl Fn(&str) -> bool,
) -> bool {
    let generation = class.generation();
    let mut all_answered = true;
    for kind in CHECKS.into_iter().filter(|kind| wanted(kind)) {
        let state = match check_one(kind, cluster, hetzner, snapshot, class, status).await {
            Ok(result) => result.into(),
            Err(error) => {
                tracing::warn!(
                    class = class.name(),
                    check = kind,
                    error = format!("{error:#}"),
                    "cannot check a class"
                );
                all_answered = false;
                if status.conditions.if_true(kind).is_some_and(|last| last.observed_generation == Some(generation)) {
                    continue;
                }
                State::Unknown(Cause::new("CheckFailed", format!("{error:#}")))
            }
        };
        status.conditions.set(kind, state, generation, snapshot.now);
    }
    status.conditions.summarize(&CHECKS, generation, snapshot.now);
    all_answered
}

async fn check_one(
    kind: &str,
    cluster: &Cluster,
    hetzner: &Hetzner,
    snapshot: &Snapshot,
    class: &HCloudNodeClass,
    status: &mut ClassStatus,
) -> anyhow::Result<Result<(), Cause>> {
    let spec = &class.spec;
    Ok(match (kind, spec.network_id) {
        (condition::VALIDATION_SUCCEEDED, _) => {
            validate::class(spec).map_err(|problem| Cause::new("InvalidSpec", problem))
        }
        (condition::LOCATIONS_READY, _) => class_check::locations(spec, &snapshot.catalogue),
        // An invalid label would change the meaning of the query.
        (condition::IMAGES_READY, _) if validate::class(spec).is_err() => {
            Err(Cause::new("InvalidSpec", "the spec is invalid"))
        }
        (condition::IMAGES_READY, _) => {
            let resolved =
                class_check::images(&spec.image_selector, &hetzner.images(&spec.image_selector).await?, snapshot.now);
            status.resolved_images = resolved.clone().unwrap_or_default();
            resolved.map(drop)
        }
        (condition::NETWORK_READY, Some(id)) => {
            let network = hetzner.network(id).await?;
            status.network_gateway = network.as_ref().and_then(|network| network.gateway.clone());
            class_check::network(spec, id, network.as_ref(), &snapshot.catalogue)
        }
        (condition::RESOURCES_READY, _) => {
            if let Some(id) = hetzner.first_missing("firewall", &spec.firewall_ids).await? {
                Err(class_check::missing("FirewallNotFound", "firewallIDs", "firewall", id))
            } else if let Some(id) = hetzner.first_missing("ssh_key", &spec.ssh_key_ids).await? {
                Err(class_check::missing("SSHKeyNotFound", "sshKeyIDs", "SSH key", id))
            } else {
                Ok(())
            }
        }
        (condition::USER_DATA_READY, _) => Failure::split(bootstrap::check(cluster, snapshot, class, status).await)?,
        _ => Ok(()),
    })
}
