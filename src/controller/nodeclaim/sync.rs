//! Keeps a launched claim, its stamps and its Node in step.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::Run;
use crate::{
    api::{
        Meta,
        condition::{self, Cause},
        hash,
        names::{annotation, label, taint},
        node_claim::ClaimStatus,
        span,
    },
    bootstrap::{self, Failure},
    controller::worker::{Next, RETRY},
    model::Node,
    plan::nodeclaim::{drift, join},
    runtime::METRICS,
};

/// `lastPodEventTime` is written at most this often.
const POD_EVENT_INTERVAL: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// `created_from` is the generation of the class that this process created the server from, if it did.
    pub(super) async fn sync(
        &self,
        update_actions: &mut Vec<i64>,
        created_from: &mut Option<i64>,
    ) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        let node = snapshot.node_of(claim).map(|node| &**node);
        if node.is_some_and(|node| node.deleted.is_some()) {
            context.delete_lost_claim(claim, "node_deleted", "its Node was deleted").await?;
            return Ok(Next::Idle);
        }
        if let Some(foreign) = snapshot.server_of(claim).filter(|server| !self.owns(server)) {
            context.warn_of_foreign(claim, foreign);
            return Ok(Next::Idle);
        }
        if self.restamp().await? {
            return Ok(Next::Idle);
        }
        // If the class was edited during the launch, the node must not pass for up to date until the next listing.
        if let Some(id) = claim.server_id()
            && let Some(class) = snapshot.class(claim.class_name())
            && created_from.is_some_and(|generation| generation != class.generation())
            && drift::settled_server(snapshot, claim).is_none()
        {
            if context.read_server(id).await?.is_none() {
                *created_from = None;
            }
            return Ok(Next::After(RETRY));
        }
        if let Some(node) = node
            && let Some(next) = self.sync_node(node).await?
        {
            return Ok(next);
        }
        let drift = drift::of(snapshot, claim);
        let has_changed = self.publish_status(self.observe(node, drift.condition(claim))).await?;
        if drift.needs_update_in_place() && !has_changed {
            return self.update_in_place(update_actions).await;
        }
        Ok(Next::Idle)
    }

    /// `None` if the Node and the claim agree already.
    async fn sync_node(&self, node: &Node) -> anyhow::Result<Option<Next>> {
        let Run { context, snapshot, claim } = *self;
        let edit = join::edit(snapshot, claim, node);
        if edit.is_empty() {
            let zone = node.labels.get(label::ZONE);
            let Some(zone) = zone.filter(|zone| claim.label(label::ZONE) != Some(zone)) else { return Ok(None) };
            context.cluster.patch_metadata(claim, json!({"labels": {label::ZONE: zone}})).await?;
            return Ok(Some(Next::Idle));
        }
        if snapshot.server_of(claim).is_none() {
            // Whose server it is must be known before its Node is touched.
            let found = context.read_server(node.server_id.unwrap_or_default()).await?;
            return Ok(Some(if found.is_some() { Next::After(Duration::ZERO) } else { Next::Idle }));
        }
        let is_registering = !node.labels.contains_key(label::REGISTERED) && !claim.is_adopted();
        if is_registering && !node.has_taint(taint::UNREGISTERED) {
            let message =
                format!("pods may land before the pool's taints do; register with {}:NoExecute", taint::UNREGISTERED);
            context.events.warn(claim, "UnregisteredTaintMissing", message);
        }
        context.cluster.edit_node(node, edit).await?;
        Ok(Some(Next::Idle))
    }

    /// Stores the status, with all that follows from its newly true conditions. Returns whether it had changed.
    async fn publish_status(&self, status: ClaimStatus) -> anyhow::Result<bool> {
        let Run { context, claim, .. } = *self;
        let newly_true = |kind| {
            let now = status.conditions.if_true(kind)?;
            let is_known = claim.conditions().if_true(kind).is_some_and(|was| was.message == now.message);
            if is_known { None } else { Some(now) }
        };
        let has_registered = newly_true(condition::REGISTERED).is_some();
        let has_initialized = newly_true(condition::INITIALIZED).is_some();
        // These two come before the status is stored, so that a crash cannot skip them.
        if has_registered
            && hash::has_bootstrap(claim)
            && let Err(cause) = Failure::split(bootstrap::revoke(&context.cluster, claim).await)?
        {
            context.events.warn(claim, "JoinTokenNotRevoked", cause.message);
        }
        if has_initialized {
            context.record_launch_outcome(claim, None).await?;
        }
        let has_changed = self.save(status.clone()).await?;

        let pool = claim.pool_name().unwrap_or_default();
        if has_registered {
            METRICS.nodes_created.with_label_values(&[pool, claim.label(label::ZONE).unwrap_or_default()]).inc();
        }
        if has_initialized {
            tracing::info!(claim = claim.name(), node = status.node_name, "a node is initialized");
            context.events.note(claim, "Initialized", "The node is ready for pods");
        }
        if let Some(drifted) = newly_true(condition::DRIFTED) {
            tracing::info!(
                claim = claim.name(),
                reason = drifted.reason,
                cause = drifted.message,
                "a claim has drifted"
            );
            METRICS.drifts.with_label_values(&[&*drifted.reason, pool]).inc();
            context.events.note(claim, "Drifted", format!("{}: {}", drifted.reason, drifted.message));
        }
        Ok(has_changed)
    }

    /// Returns whether anything had to be written.
    async fn restamp(&self) -> anyhow::Result<bool> {
        let Run { context, snapshot, claim } = *self;
        let annotations = drift::restamp(snapshot, claim);
        let is_adoption = annotations.contains_key(annotation::ADOPTED);
        // What an adopted server runs is the baseline, whatever its last provider noted.
        let image = match (snapshot.server_of(claim), claim.server_id()) {
            (None, Some(id)) if is_adoption => context.read_server(id).await?.and_then(|server| server.image),
            (server, _) => server.and_then(|server| server.image),
        };
        let image = image.map(|(id, _)| id);
        if is_adoption && claim.image_id() != image && image.is_some() {
            return self.save(ClaimStatus { image_id: image.map(|id| id.to_string()), ..self.status() }).await;
        }
        let is_written = context.cluster.annotate(claim, &annotations).await?;
        if is_written && is_adoption {
            tracing::info!(claim = claim.name(), "adopted a claim");
            METRICS.adoptions.with_label_values(&[claim.pool_name().unwrap_or_default()]).inc();
            context.events.note(
                claim,
                "Adopted",
                "Stamped with the present specs; what the server was built from is unverified",
            );
        }
        Ok(is_written)
    }

    fn observe(&self, node: Option<&Node>, drifted: Option<Cause>) -> ClaimStatus {
        let claim = self.claim;
        let snapshot = self.snapshot;
        let mut status = self.status();
        self.set(&mut status, condition::REGISTERED, join::registration(snapshot, claim, node));
        self.set(&mut status, condition::INITIALIZED, join::initialization(snapshot, claim, node));
        let reason = node.and_then(Node::disruption_record).map(|record| Cause::new(record.reason.name(), ""));
        status.conditions.set_or_remove(condition::DISRUPTION_REASON, reason, claim.generation(), snapshot.now);
        status.conditions.set_or_remove(condition::DRIFTED, drifted, claim.generation(), snapshot.now);
        let Some(node) = node else { return status };
        status.node_name = Some(node.name.clone());
        if node.ready {
            status.capacity = node.capacity.to_quantities();
            status.allocatable = node.allocatable.to_quantities();
        }
        let recorded = status.last_pod_event_time.as_ref().map(|time| time.0).unwrap_or_default();
        if let Some(seen) =
            snapshot.pod_activity.get(&node.name).filter(|seen| span::between(recorded, **seen) >= POD_EVENT_INTERVAL)
        {
            status.last_pod_event_time = Some(Time(*seen));
        }
        status
    }
}
