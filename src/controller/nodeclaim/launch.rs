//! Carries out the steps of a launch, which `plan::nodeclaim::launch_state` decides.

use anyhow::Context as _;
use serde_json::json;

use super::{AT_ONCE, Run};
use crate::{
    api::history_records::Removal,
    api::{
        Meta,
        condition::{self, Cause, State},
        names::{self, annotation, label},
        node_claim::ClaimStatus,
    },
    controller::worker::Next,
    hetzner::{HetznerError, Remedy},
    model::{cloud::Server, server_use},
    plan::nodeclaim::removal,
    plan::{
        capacity::readiness,
        nodeclaim::{
            launch,
            launch_state::{ActionsStatus, LaunchState, LaunchStep, Observed, ServerLookup},
        },
    },
};

impl Run<'_> {
    pub(super) async fn launch(&self, state: &mut LaunchState) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        if let Err(cause) = readiness::project(snapshot) {
            // A server that is not found there must not be forgotten. Each listing wakes the claim.
            self.save_condition(condition::LAUNCHED, State::Unknown(cause)).await?;
            return Ok(Next::Idle);
        }
        let poll_interval = context.settings.action_poll_interval;
        let (actions, action_error) = self.observe_actions(state);
        let mut observed = Observed { actions, server: ServerLookup::NotAsked };
        let started_actions = loop {
            match state.next_step(snapshot, claim, &observed) {
                LaunchStep::FindServerByName => observed.server = self.find_by_name().await?.into(),
                LaunchStep::ReadServer(id) => observed.server = context.read_server(id).await?.into(),
                LaunchStep::DiagnoseFailure => {
                    let error = action_error.as_ref().context("no action has failed")?;
                    let is_lack_of_capacity = Some(self.diagnose(error, &observed.server).await?);
                    observed.actions = ActionsStatus::Failed { message: error.to_string(), is_lack_of_capacity };
                }

                LaunchStep::WriteChoice => return self.write_choice().await,
                LaunchStep::CreateServer(launch) => return self.create_server(&launch, state).await,
                LaunchStep::RecordServer(server) => return self.record_server(&server).await,
                LaunchStep::ForgetServer => {
                    self.save(ClaimStatus { provider_id: None, ..self.status() }).await?;
                    return Ok(Next::Idle);
                }
                LaunchStep::ListActions(id) => break context.hetzner.launch_actions(id).await?,
                LaunchStep::AttachToNetwork { server, network, subnet } => {
                    match context.hetzner.attach_to_network(server.id, network, &subnet).await {
                        Ok(actions) => break actions,
                        Err(error) => return self.handle_failed_attach(error, &server, state).await,
                    }
                }
                LaunchStep::PowerOn(id) => {
                    state.await_start(context.hetzner.power_on(id).await?);
                    return Ok(Next::After(poll_interval / 10));
                }
                LaunchStep::DeleteServer(server) => {
                    server_use::check(snapshot, &server)?;
                    let actions = context.hetzner.delete_server(&server).await?;
                    let cause = Removal::new("LaunchFailed", "it could not be started, so another was tried");
                    context.add_to_history(removal::entry_for_server(snapshot, &server, cause)).await;
                    break actions;
                }
                LaunchStep::MarkLaunched => {
                    self.save_condition(condition::LAUNCHED, State::True).await?;
                    context.events.note(claim, "Launched", "The server is running");
                    return Ok(Next::Idle);
                }

                LaunchStep::AwaitClass(cause) => {
                    self.save_condition(condition::LAUNCHED, State::Unknown(cause)).await?;
                    return Ok(Next::Idle);
                }
                // The end of an action wakes the claim, so this is only a fallback.
                LaunchStep::AwaitServer => return Ok(Next::After(poll_interval * 10)),
                LaunchStep::AwaitServerDeletion => return Ok(Next::After(poll_interval)),
                LaunchStep::AwaitClaimDeletion => return Ok(Next::Idle),

                LaunchStep::Abandon(cause) => return self.abandon(cause).await,
                LaunchStep::Fail(cause) => return self.fail(cause).await,
            }
        };
        state.await_actions(started_actions);
        Ok(Next::After(poll_interval / 10))
    }

    fn observe_actions(&self, state: &LaunchState) -> (ActionsStatus, Option<HetznerError>) {
        let Some(actions) = state.actions() else { return (ActionsStatus::Unknown, None) };
        match self.context.actions.outcome(actions, self.claim.name()) {
            None => (ActionsStatus::Running, None),
            Some(Ok(())) => (ActionsStatus::Succeeded, None),
            Some(Err(error)) => {
                (ActionsStatus::Failed { message: error.to_string(), is_lack_of_capacity: None }, Some(error))
            }
        }
    }

    /// Returns whether the action failed for lack of capacity.
    async fn diagnose(&self, error: &HetznerError, server: &ServerLookup) -> anyhow::Result<bool> {
        if let ServerLookup::Found(server) = server {
            return self
                .note_lack_of_capacity(error, &server.server_type, &server.location, server.placement_group)
                .await;
        }
        let chosen = |key| self.claim.label(key).unwrap_or_default();
        self.note_lack_of_capacity(error, chosen(label::INSTANCE_TYPE), chosen(label::REGION), None).await
    }

    /// Waiting for room in a full network would bill a server that does nothing, so it is discarded.
    async fn handle_failed_attach(
        &self,
        error: HetznerError,
        server: &Server,
        state: &mut LaunchState,
    ) -> anyhow::Result<Next> {
        if !matches!(error.remedy(), Remedy::RaiseQuota(_)) || server.protected {
            return Err(error.into());
        }
        // Each try is billed, so the pool must come down to one at a time.
        self.context.record_launch_outcome(self.claim, Some(&error.to_string())).await?;
        self.note_lack_of_capacity(&error, &server.server_type, &server.location, None).await?;
        state.discard_server();
        AT_ONCE
    }

    pub(super) async fn find_by_name(&self) -> anyhow::Result<Option<Server>> {
        let name = self.claim.name();
        if let Some(known) = self.snapshot.servers.values().find(|server| server.name == name && self.owns(server)) {
            return Ok(Some(Server::clone(known)));
        }
        let found = self.context.hetzner.server_named(name).await.context("looking up the server by name")?;
        if let Some(server) = &found
            && self.owns(server)
        {
            self.context.cluster.store.put_server(server.clone());
        }
        Ok(found)
    }

    /// Chooses again under the planning lock, so that launches which fall back at once cannot overshoot a limit.
    async fn write_choice(&self) -> anyhow::Result<Next> {
        let _planning = self.context.planning_lock.take().await;
        if let Ok(launch) = launch::choose(&self.context.snapshot(), self.claim) {
            let metadata = json!({"labels": launch.labels, "annotations": launch.annotations});
            self.context.cluster.patch_metadata(self.claim, metadata).await?;
        }
        AT_ONCE
    }

    /// Ties the server to the claim.
    pub(super) async fn record_server(&self, server: &Server) -> anyhow::Result<Next> {
        let corrections = launch::corrections(self.snapshot, self.claim, server);
        if !corrections.is_empty() {
            let metadata = json!({"labels": corrections, "annotations": {annotation::HOURLY_PRICE: null}});
            self.context.cluster.patch_metadata(self.claim, metadata).await?;
            return Ok(Next::Idle);
        }
        let mut status = self.status();
        status.provider_id = Some(names::provider_id(server.id));
        status.image_id = server.image.map(|(id, _)| id.to_string());
        if let Some(size) = launch::predicted_size(self.snapshot, self.claim, server) {
            status.capacity = size.capacity.to_quantities();
            status.allocatable = size.allocatable.to_quantities();
        }
        let creating = Cause::new("Creating", "Hetzner is creating the server");
        self.set(&mut status, condition::LAUNCHED, State::Unknown(creating));
        self.save(status).await?;
        Ok(Next::Idle)
    }
}
