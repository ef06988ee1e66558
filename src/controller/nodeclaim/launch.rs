//! Orders a claim's server, exactly once.

use anyhow::Context as _;
use serde_json::json;

use super::{AT_ONCE, Run, probe::Probe};
use crate::{
    api::{
        Labels, Meta, NodeClaim,
        condition::{self, Cause, State},
        labels,
        names::{self, annotation, label},
        node_class::PlacementStrategy,
    },
    bootstrap::{self, Failure},
    controller::worker::Next,
    hetzner::{HetznerError, NewServer, Remedy},
    model::cloud::Server,
    plan::nodeclaim::{
        launch::{self, Launch, NoLaunch},
        orphan,
    },
};

#[derive(Default)]
pub struct Progress {
    /// Certain, because none was ordered or because Hetzner said so after the last order.
    pub has_no_server: bool,
    /// The generation of the class that the server was ordered from.
    pub ordered_under: Option<i64>,
    /// What the server is waiting for. `None` if we have not heard, as after a restart.
    pub actions: Option<Vec<i64>>,
    /// The actions alone do not show that the server runs.
    pub needs_a_look: bool,
    /// The server failed for lack of capacity and must go before the next is ordered.
    pub is_discarding: bool,
    has_relisted_groups: bool,
}

fn is_written(claim: &NodeClaim, launch: &Launch) -> bool {
    // The zone is corrected when the Node joins.
    launch.labels.iter().all(|(key, value)| key == label::ZONE || claim.label(key) == Some(value))
        && launch.annotations.iter().all(|(key, value)| claim.annotation(key) == Some(value))
}

impl Run<'_> {
    pub(super) async fn launch(&self, progress: &mut Progress) -> anyhow::Result<Next> {
        if let Some(id) = self.claim.server_id() {
            return self.await_start(id, progress).await;
        }
        if !progress.has_no_server {
            match self.find_by_name().await? {
                Some(server) if !self.owns(&server) => {
                    return self
                        .abandon(Cause::new("NameTaken", "a server that is not this claim's has its name"))
                        .await;
                }
                Some(server) if orphan::is_doomed_copy(self.snapshot, self.claim, &server) => return Ok(Next::Idle),
                Some(server) => return self.record(&server).await.map(|()| Next::Idle),
                None if self.claim.is_adopted() => {
                    return self.abandon(Cause::new("ServerGone", "its server is gone")).await;
                }
                None => progress.has_no_server = true,
            }
        }
        match launch::choose(self.snapshot, self.claim) {
            Ok(launch) if is_written(self.claim, &launch) => self.order(&launch, progress).await,
            Ok(_) => self.write_choice().await,
            Err(NoLaunch::Abandon(cause)) => self.abandon(cause).await,
            Err(NoLaunch::Wait(cause)) => {
                self.save_condition(condition::LAUNCHED, State::Unknown(cause)).await.map(|_| Next::Idle)
            }
        }
    }

    pub(super) async fn find_by_name(&self) -> anyhow::Result<Option<Server>> {
        let name = self.claim.name();
        if let Some(known) = self.snapshot.servers.values().find(|server| server.name == name && self.owns(server)) {
            return Ok(Some(Server::clone(known)));
        }
        let found = self.context.hetzner.server_named(name).await.context("looking up the server by name")?;
        found
            .iter()
            .filter(|server| self.owns(server))
            .for_each(|server| self.context.cluster.store.put_server(server.clone()));
        Ok(found)
    }

    /// Chooses again under the planners' lock, so that launches which fall back at once cannot overshoot a limit.
    async fn write_choice(&self) -> anyhow::Result<Next> {
        let _deciding = self.context.deciding.take().await;
        if let Ok(launch) = launch::choose(&self.context.snapshot(), self.claim) {
            let metadata = json!({"labels": launch.labels, "annotations": launch.annotations});
            self.context.cluster.patch_metadata(self.claim, metadata).await?;
        }
        AT_ONCE
    }

    async fn order(&self, launch: &Launch, progress: &mut Progress) -> anyhow::Result<Next> {
        let Run { context, claim, .. } = *self;
        let class = &launch.class.spec;
        let pool = claim.pool_name();
        let user_data = bootstrap::user_data(&context.cluster, self.snapshot, &launch.class, claim).await;
        let user_data = match Failure::split(user_data)? {
            Ok(user_data) => user_data,
            Err(cause) => return self.retry_later(cause.reason, anyhow::anyhow!(cause.message)).await,
        };
        let patience = context.settings.stock_probe_timeout;
        let probe = context.probes.take_turn(&launch.server_type.name, &launch.location, patience).await;
        if context.snapshot().unavailable_offerings != self.snapshot.unavailable_offerings {
            return AT_ONCE;
        }
        let mut seat = None;
        if class.placement_group_strategy == PlacementStrategy::Spread {
            let group = pool.unwrap_or(claim.class_name());
            seat = context.placement.reserve(&context.hetzner, context.cluster_name(), group).await?;
            if seat.is_none() {
                context.events.warn(
                    claim,
                    "NoPlacementGroup",
                    "the project may have no more placement groups; launching without",
                );
            }
        }
        let mut all_labels = class.labels.clone();
        all_labels.extend(Server::cluster_labels(context.cluster_name()));
        all_labels.extend(labels([(label::SERVER_CLAIM, claim.name()), (label::POOL, pool.unwrap_or_default())]));
        let order = NewServer {
            name: claim.name(),
            server_type: &launch.server_type.name,
            location: &launch.location,
            image: launch.image,
            labels: all_labels,
            class,
            user_data: &user_data,
            placement_group: seat.as_ref().map(|seat| seat.group),
        };
        progress.has_no_server = false;
        let error = match context.hetzner.create_server(&order).await {
            Ok((server, actions)) => {
                tracing::info!(
                    claim = claim.name(),
                    server = server.id,
                    order.server_type,
                    order.location,
                    "ordered a server"
                );
                progress.actions = Some(actions);
                progress.needs_a_look = class.subnet.is_some();
                progress.ordered_under = Some(launch.class.generation());
                probe.into_iter().for_each(Probe::accepted);
                context.cluster.store.put_server(server.clone());
                if let Some(seat) = seat {
                    context.placement.joined(seat, server.id).await;
                }
                return self.record(&server).await.map(|()| Next::Idle);
            }
            Err(error) => error,
        };
        progress.has_no_server = error.remedy() != Remedy::LookUp;
        if self.avoid(&error, order.server_type, order.location, order.placement_group).await? {
            return AT_ONCE;
        }
        if !matches!(error, HetznerError::Refused { status: Some(400 | 404 | 422), .. }) || !progress.has_no_server {
            return self.retry_later("LaunchFailed".to_owned(), error.into()).await;
        }
        // Someone may have deleted the group since it was listed.
        if seat.is_some() && !std::mem::replace(&mut progress.has_relisted_groups, true) {
            context.placement.forget().await;
            return AT_ONCE;
        }
        self.fail(Cause::new("LaunchFailed", error.to_string())).await
    }

    async fn retry_later(&self, reason: String, error: anyhow::Error) -> anyhow::Result<Next> {
        // A message that changes each time would wake us each time, and defeat the backoff.
        if self.claim.conditions().get(condition::LAUNCHED).is_none_or(|launched| launched.reason != reason) {
            self.save_condition(condition::LAUNCHED, State::Unknown(Cause::new(reason, error.to_string()))).await?;
        }
        Err(error.context("ordering the server"))
    }

    /// Ties the server to the claim.
    pub(super) async fn record(&self, server: &Server) -> anyhow::Result<()> {
        let corrections: Labels = launch::corrections(self.snapshot, self.claim, server);
        if !corrections.is_empty() {
            let metadata = json!({"labels": corrections, "annotations": {annotation::HOURLY_PRICE: null}});
            return Ok(self.context.cluster.patch_metadata(self.claim, metadata).await?);
        }
        let mut status = self.status();
        status.provider_id = Some(names::provider_id(server.id));
        status.image_id = server.image.map(|(id, _)| id.to_string());
        if let Some(size) = launch::predicted_size(self.snapshot, self.claim, server) {
            status.capacity = size.capacity.to_quantities();
            status.allocatable = size.allocatable.to_quantities();
        }
        self.set(
            &mut status,
            condition::LAUNCHED,
            State::Unknown(Cause::new("Creating", "Hetzner is creating the server")),
        );
        self.save(status).await.map(drop)
    }
}
