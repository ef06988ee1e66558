//! Takes a deleted claim's node out of service: drain, wait for volumes, delete the server and the Node, and
//! wait for the pods that were moved.

use std::{sync::atomic::Ordering, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tokio::time::Instant;

use super::{
    AT_ONCE, Run,
    eviction::{self, POLL},
    successors::SuccessorWait,
};
use crate::{
    api::{
        Meta,
        condition::{self, Cause, State},
        names::{TERMINATION_FINALIZER, label},
        span,
    },
    controller::{Context, worker::Next},
    model::{
        Node,
        cloud::{Power, Server, Unavailable},
        identity,
        node::NodeEdit,
        ownership, server_use,
    },
    plan::nodeclaim::{drain, launch_state::LaunchState, removal},
    runtime::METRICS,
};

/// How often a server is read again while its Node is not Ready, or while it is protected.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct TerminationProgress {
    last_read: Option<ServerRead>,
    drain: eviction::DrainProgress,
    deletion: Vec<i64>,
    retry_at: Option<Instant>,
    is_server_gone: bool,
}

/// A request to Hetzner about the claim's server.
#[derive(Clone, Copy)]
struct ServerRead {
    at: Instant,
    was_node_ready: bool,
    was_found: bool,
}

impl ServerRead {
    /// A Ready Node shows that its server is still there. Any other is asked about from time to time.
    fn still_holds(self, is_node_ready: bool, is_in_inventory: bool) -> bool {
        // A listing drops a server that is no longer ours just as it drops one that is gone.
        let has_left_inventory = self.was_found && !is_in_inventory;
        self.was_node_ready == is_node_ready && (is_node_ready || self.at.elapsed() < RECHECK) && !has_left_inventory
    }
}

fn since(start: Timestamp) -> Duration {
    span::between(start, Timestamp::now())
}

pub async fn release_node(context: &Context, node: &Node) -> anyhow::Result<()> {
    let mut edit = NodeEdit::default();
    edit.drop_finalizer(node);
    Ok(context.cluster.edit_node(node, edit).await?)
}

impl Run<'_> {
    pub(super) async fn terminate(
        &self,
        progress: &mut TerminationProgress,
        launch: &LaunchState,
    ) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        if !claim.has_finalizer(TERMINATION_FINALIZER) {
            return Ok(Next::Idle);
        }
        let Some(id) = claim.server_id() else { return self.terminate_without_server(launch).await };
        let node = snapshot.node_of(claim).map(|node| &**node);
        if progress.is_server_gone {
            return self.finish(node).await;
        }
        // A node that is only marked for disruption is still at work.
        let is_draining = claim.conditions().get(condition::DRAINED).is_some();
        let is_working = node.is_some_and(|node| node.deleted.is_none()) && !is_draining;
        if is_working && progress.last_read.is_none() && context.cluster.is_uninstalling(claim).await? {
            tracing::warn!(claim = claim.name(), "a CRD was deleted; the node keeps running, to be adopted again");
            return self.remove_finalizer().await;
        }
        let is_ready = node.is_some_and(|node| node.ready);
        let server = snapshot.server_of(claim);
        if !progress.last_read.is_some_and(|read| read.still_holds(is_ready, server.is_some())) {
            let was_found = context.read_server(id).await?.is_some();
            progress.last_read = Some(ServerRead { at: Instant::now(), was_node_ready: is_ready, was_found });
            return AT_ONCE;
        }
        if server.is_none() && self.is_project_in_doubt().await? {
            return Ok(Next::After(RECHECK));
        }
        if server.is_some_and(|server| !self.owns(server)) {
            context.events.warn(
                claim,
                "ForeignServer",
                format!("server {id} is not this claim's, so it is left running"),
            );
            return self.remove_finalizer().await;
        }
        if self.follow_successors(false).await? == SuccessorWait::Changed {
            return Ok(Next::Idle);
        }
        // With the server gone, no kubelet will ever finish an evicted pod.
        let can_drain = (server.is_some() || is_ready) && !claim.conditions().is_true(condition::INSTANCE_TERMINATING);
        if let Some(node) = node.filter(|_| can_drain)
            && !self.drain(node, &mut progress.drain).await?
        {
            return Ok(Next::After(POLL.min(snapshot.policy.min_drain.max(POLL / 10))));
        }
        if let Some(server) = server
            && self.is_still_used(server).await?
        {
            return Ok(Next::After(POLL));
        }
        self.delete_server(id, node, progress).await
    }

    /// A claim that has recorded no server may have one all the same, or be about to get one.
    async fn terminate_without_server(&self, launch: &LaunchState) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        // A server that came after its claim had gone would be adopted as current, whatever it was built from.
        let timeout = context.settings.access.hcloud_api_timeout;
        let wait = launch.last_uncertain_create.map(|at| timeout.saturating_sub(since(at)));
        let found = if launch.has_no_server() && wait.is_none() { None } else { self.find_by_name().await? };
        // A copy from a backup has no hold on a working node, which gets a new claim.
        match (found.filter(|server| self.owns(server) && !ownership::has_joined(snapshot, claim, server)), wait) {
            (Some(server), _) => self.record_server(&server).await,
            (None, Some(wait)) if !wait.is_zero() => Ok(Next::After(wait.min(context.settings.inventory_interval))),
            (None, _) => self.remove_finalizer().await,
        }
    }

    /// A server that is not found may still be running, in the project that the token should be for.
    async fn is_project_in_doubt(&self) -> anyhow::Result<bool> {
        self.context.relist_if_token_changed().await?;
        let Some(problem) = identity::wrong_project(&self.context.snapshot()) else { return Ok(false) };
        self.context.events.warn(self.claim, "WrongProject", problem);
        Ok(true)
    }

    /// The last check, on the cluster as it is now. Only a `terminationGracePeriod` outranks it.
    async fn is_still_used(&self, server: &Server) -> anyhow::Result<bool> {
        let Run { context, claim, .. } = *self;
        let snapshot = context.snapshot();
        let is_too_late = drain::deadline(claim).is_some_and(|deadline| snapshot.now >= deadline)
            || claim.conditions().is_true(condition::INSTANCE_TERMINATING);
        match server_use::check(&snapshot, server) {
            Err(usage) if !is_too_late => {
                context.events.warn(claim, "ServerInUse", usage.to_string());
                let state = State::Unknown(Cause::new("ServerInUse", usage.to_string()));
                self.save_condition(condition::SERVER_UNUSED, state).await?;
                Ok(true)
            }
            _ if claim.conditions().get(condition::SERVER_UNUSED).is_some() => {
                self.save_condition(condition::SERVER_UNUSED, State::True).await
            }
            _ => Ok(false),
        }
    }

    /// The server is gone. The Node follows at once, and the claim when the pods that were moved are Ready.
    async fn finish(&self, node: Option<&Node>) -> anyhow::Result<Next> {
        if let Some(node) =
            node.filter(|it| it.deleted.is_none() || it.finalizers.iter().any(|it| it == TERMINATION_FINALIZER))
        {
            self.remove_node(node).await?;
        }
        // Pods that came back to the node stop counting as Ready only now.
        let snapshot = &self.context.snapshot();
        match (Run { snapshot, ..*self }).follow_successors(true).await? {
            SuccessorWait::NothingAwaited => self.remove_finalizer().await,
            SuccessorWait::Changed | SuccessorWait::StillAwaited => {
                Ok(Next::After(POLL.min(self.context.settings.disruption_interval)))
            }
        }
    }

    async fn delete_server(
        &self,
        id: i64,
        node: Option<&Node>,
        progress: &mut TerminationProgress,
    ) -> anyhow::Result<Next> {
        let Run { context, claim, .. } = *self;
        let interval = context.settings.action_poll_interval;
        if let Some(at) = progress.retry_at.filter(|at| *at > Instant::now()) {
            return Ok(Next::After(at - Instant::now()));
        }
        let Some(outcome) = context.actions.outcome(&progress.deletion, claim.name()) else {
            return Ok(Next::After(RECHECK));
        };
        progress.deletion.clear();
        outcome?;
        let Some(server) = context.read_server(id).await? else {
            if self.is_project_in_doubt().await? {
                return Ok(Next::After(RECHECK));
            }
            let (last_seen, noted) = (context.meter.last_seen(id), context.history.noted_removal(claim));
            if let Some(entry) = removal::entry_for_claim(&context.snapshot(), claim, last_seen, noted) {
                context.add_to_history(entry).await;
            }
            progress.is_server_gone = true;
            // It may have made room under a quota.
            context.cluster.store.update(|snapshot| {
                let others = snapshot
                    .unavailable_offerings
                    .clone()
                    .into_iter()
                    .filter(|(it, _)| !matches!(it, Unavailable::Quota { .. }));
                snapshot.unavailable_offerings = others.collect();
            });
            return self.finish(node).await;
        };
        // The read may have waited long for the request budget.
        if !self.owns(&server) || self.is_still_used(&server).await? {
            return AT_ONCE;
        }
        if server.protected {
            let note = format!("server {id} is protected against deletion; lift the protection to let it go");
            context.events.warn(claim, "ServerProtected", note);
            progress.retry_at = Some(Instant::now() + RECHECK.min(context.settings.inventory_interval));
        } else if server.power == Power::Deleting {
            progress.retry_at = Some(Instant::now() + interval);
        } else {
            progress.deletion = context.hetzner.delete_server(&server).await?;
            tracing::info!(claim = claim.name(), server = id, "deleted a server");
            self.save_condition(condition::INSTANCE_TERMINATING, State::True).await?;
        }
        AT_ONCE
    }

    async fn remove_node(&self, node: &Node) -> anyhow::Result<()> {
        let Run { context, snapshot, claim } = *self;
        context.cluster.delete::<core::Node>(&node.name, &node.uid).await?;
        let held = context.cluster.read::<core::Node>(&node.name).await?;
        let Some(held) = held.filter(|held| held.uid == node.uid) else { return Ok(()) };
        release_node(context, &held).await?;
        // Another's finalizer may hold the Node through a second try, which must not count it again.
        if held.finalizers.iter().any(|finalizer| finalizer == TERMINATION_FINALIZER) {
            let pool = claim.pool_name().unwrap_or_default();
            let deleted = claim.deleted().unwrap_or(snapshot.now);
            METRICS.nodes_terminated.with_label_values(&[pool, claim.label(label::ZONE).unwrap_or_default()]).inc();
            METRICS.node_termination.observe(pool, since(deleted.min(node.deleted.unwrap_or(deleted))));
            METRICS.node_lifetime.with_label_values(&[pool]).observe(since(node.created).as_secs_f64());
        }
        context.cluster.read::<core::Node>(&node.name).await?;
        Ok(())
    }

    async fn remove_finalizer(&self) -> anyhow::Result<Next> {
        let Run { context, claim, .. } = *self;
        let pool = claim.pool_name().unwrap_or_default();
        let zone = claim.label(label::ZONE).unwrap_or_default();
        let deleted = claim.deleted().unwrap_or(self.snapshot.now);
        context.cluster.set_finalizer(claim, TERMINATION_FINALIZER, false).await?;
        // Even a claim that never got a server may have had a group made for it.
        context.may_have_empty_groups.store(true, Ordering::Relaxed);
        METRICS.claims_terminated.with_label_values(&[pool, zone]).inc();
        METRICS.claim_termination.with_label_values(&[pool]).observe(since(deleted).as_secs_f64());
        if let Some(requested) = claim.conditions().true_since(condition::INSTANCE_TERMINATING) {
            METRICS.server_termination.with_label_values(&[pool]).observe(since(requested).as_secs_f64());
        }
        context.cluster.read::<crate::api::NodeClaim>(claim.name()).await?;
        Ok(Next::Idle)
    }
}
