//! Sends the request that creates a claim's server.

use super::{AT_ONCE, Run};
use crate::{
    api::{
        Labels, Meta,
        condition::{self, Cause, State},
        node_class::PlacementStrategy,
    },
    bootstrap::{self, Failure},
    controller::worker::Next,
    hetzner::{HetznerError, NewServer, Remedy},
    plan::nodeclaim::{
        launch::Launch,
        launch_state::{AfterCreateFailure, CreateFailure, LaunchState},
    },
};

impl Run<'_> {
    pub(super) async fn create_server(&self, launch: &Launch, state: &mut LaunchState) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        if context.relist_if_token_changed().await? {
            return AT_ONCE;
        }
        // A server for a subnet is billed before Hetzner says whether the network takes it.
        if let Some(network) = launch.class.spec.network_id.filter(|_| launch.class.spec.subnet.is_some())
            && context.hetzner.network(network).await?.is_some_and(|network| network.is_full())
        {
            let refusal = HetznerError::of_full_network();
            self.note_lack_of_capacity(&refusal, &launch.server_type.name, &launch.location, None).await?;
            return AT_ONCE;
        }
        let user_data = bootstrap::user_data(&context.cluster, snapshot, &launch.class, claim).await;
        let user_data = match Failure::split(user_data)? {
            Ok(user_data) => user_data,
            Err(cause) => return self.retry_later(&cause.reason, anyhow::anyhow!(cause.message)).await,
        };
        let timeout = context.settings.stock_probe_timeout;
        let probe = context.stock_probes.acquire(&launch.server_type.name, &launch.location, timeout).await;
        // Another claim's request may have shown meanwhile that the offering is sold out.
        if context.snapshot().unavailable_offerings != snapshot.unavailable_offerings {
            return AT_ONCE;
        }
        let mut reservation = None;
        if launch.class.spec.placement_group_strategy == PlacementStrategy::Spread {
            let group = claim.pool_name().unwrap_or(claim.class_name());
            reservation = context.placement.reserve(&context.hetzner, context.cluster_name(), group).await?;
            if reservation.is_none() {
                let message = "the project may have no more placement groups; launching without";
                context.events.warn(claim, "NoPlacementGroup", message);
            }
        }
        let request = NewServer {
            name: claim.name(),
            server_type: &launch.server_type.name,
            location: &launch.location,
            image: launch.image,
            labels: self.server_labels(launch),
            class: &launch.class.spec,
            user_data: &user_data,
            placement_group: reservation.as_ref().map(|reservation| reservation.group),
        };

        state.create_is_sent();
        let (server, actions) = match context.hetzner.create_server(&request).await {
            Ok(created) => created,
            Err(error) => return self.handle_failed_create(error, &request, state).await,
        };
        tracing::info!(
            claim = claim.name(),
            server = server.id,
            order.server_type = request.server_type,
            order.location = request.location,
            "created a server"
        );
        state.create_succeeded(&launch.class, actions);
        if let Some(probe) = probe {
            probe.confirm_in_stock();
        }
        context.cluster.store.put_server(server.clone());
        if let Some(reservation) = reservation {
            context.placement.joined(reservation, server.id).await;
        }
        let recorded = self.record_server(&server).await;
        self.record_stock(|stock_outs| stock_outs.after_delivery(request.server_type, request.location)).await;
        recorded
    }

    fn server_labels(&self, launch: &Launch) -> Labels {
        let pool = self.claim.pool_name().unwrap_or_default();
        let mut all = launch.class.spec.labels.clone();
        all.extend(self.snapshot.ownership_labels(pool, self.claim.name()));
        all
    }

    async fn handle_failed_create(
        &self,
        error: HetznerError,
        request: &NewServer<'_>,
        state: &mut LaunchState,
    ) -> anyhow::Result<Next> {
        let group = request.placement_group;
        if error.is_outage() && state.create_met_an_outage() {
            self.note_failing_location(request.location, self.context.settings.shortage_duration);
        }
        let failure = if error.remedy() == Remedy::LookUp {
            state.last_uncertain_create = Some(jiff::Timestamp::now());
            CreateFailure::Uncertain
        } else if self.note_lack_of_capacity(&error, request.server_type, request.location, group).await? {
            CreateFailure::LackOfCapacity
        } else if matches!(error, HetznerError::Refused { status: Some(400 | 404 | 422), .. }) {
            CreateFailure::Invalid { named_a_placement_group: group.is_some() }
        } else {
            CreateFailure::Temporary
        };
        match state.create_failed(failure) {
            AfterCreateFailure::ChooseAgain => AT_ONCE,
            AfterCreateFailure::RelistPlacementGroups => {
                self.context.placement.forget().await;
                AT_ONCE
            }
            AfterCreateFailure::RetryLater => self.retry_later("LaunchFailed", error.into()).await,
            AfterCreateFailure::Fail => self.fail(Cause::new("LaunchFailed", error.to_string())).await,
        }
    }

    async fn retry_later(&self, reason: &str, error: anyhow::Error) -> anyhow::Result<Next> {
        // A message that changes each time would wake us each time, and defeat the back-off.
        if self.claim.conditions().get(condition::LAUNCHED).is_none_or(|launched| launched.reason != reason) {
            self.save_condition(condition::LAUNCHED, State::Unknown(Cause::new(reason, error.to_string()))).await?;
        }
        Err(error.context("creating the server"))
    }
}
