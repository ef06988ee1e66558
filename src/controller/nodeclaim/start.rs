//! Sees an ordered server started, or discards it for another.

use super::{AT_ONCE, Run, launch::Progress};
use crate::{
    api::{
        Meta,
        condition::{self, Cause, State},
        names::label,
        node_claim::ClaimStatus,
    },
    controller::worker::Next,
    hetzner::Remedy,
    model::{cloud::Power, ownership},
    plan::nodeclaim::failure,
};

impl Run<'_> {
    pub(super) async fn await_start(&self, id: i64, progress: &mut Progress) -> anyhow::Result<Next> {
        let context = self.context;
        let poll = Ok(Next::After(context.settings.action_poll_interval * 10));
        let outcome = progress.actions.as_ref().map(|actions| context.actions.outcome(actions, self.claim.name()));
        // After our downtime or Hetzner's, a server that runs must not time out for want of news about its actions.
        let is_overdue = failure::deadline(self.snapshot, self.claim).is_some_and(|deadline| deadline.left.is_zero());
        match outcome {
            Some(None) if !is_overdue => return poll,
            Some(Some(Ok(()))) if !progress.needs_a_look && !progress.is_discarding => return self.launched().await,
            _ => {}
        }
        let Some(server) = context.read_server(id).await? else {
            if let Some(Some(Err(error))) = outcome.filter(|_| !progress.is_discarding) {
                let ordered = |key| self.claim.label(key).unwrap_or_default();
                if !self.avoid(&error, ordered(label::INSTANCE_TYPE), ordered(label::REGION), None).await? {
                    return self.fail(Cause::new("LaunchFailed", error.to_string())).await;
                }
            }
            *progress = Progress::default();
            return self.save(ClaimStatus { provider_id: None, ..self.status() }).await.map(|_| Next::Idle);
        };
        if !self.owns(&server) {
            return self.abandon(Cause::new("ForeignServer", format!("server {id} is not this claim's"))).await;
        }
        // Whatever actions once failed on it, it has been working since.
        if self.claim.is_adopted() || ownership::has_joined(self.snapshot, self.claim, &server) {
            return self.launched().await;
        }
        let class = self.snapshot.class(self.claim.class_name()).map(|class| &class.spec);
        let subnet =
            class.and_then(|class| class.network_id.zip(class.subnet.as_ref())).filter(|_| server.networks.is_empty());
        let actions = match (outcome.flatten(), server.power) {
            (_, Power::Deleting) => return Ok(Next::After(context.settings.action_poll_interval)),
            (None, Power::Running) if is_overdue => return self.launched().await,
            (None, _) => context.hetzner.launch_actions(id).await?,
            (Some(Err(error)), _) if !progress.is_discarding => {
                if server.protected
                    || !self.avoid(&error, &server.server_type, &server.location, server.placement_group).await?
                {
                    return self.fail(Cause::new("LaunchFailed", error.to_string())).await;
                }
                progress.is_discarding = true;
                return AT_ONCE;
            }
            _ if progress.is_discarding => context.hetzner.delete_server(&server).await?,
            (_, Power::Running) => return self.launched().await,
            (_, Power::Changing) => return poll,
            (_, Power::Off) => match subnet {
                Some((network, range)) => match context.hetzner.attach_to_network(id, network, range).await {
                    // Waiting for room in the network would bill a server that does nothing.
                    Err(error) if matches!(error.remedy(), Remedy::RaiseQuota(_)) && !server.protected => {
                        // Each try is billed, so the pool must come down to one at a time.
                        self.record_launch(Some(&error.to_string())).await?;
                        progress.is_discarding =
                            self.avoid(&error, &server.server_type, &server.location, None).await?;
                        return AT_ONCE;
                    }
                    attaching => attaching?,
                },
                None => context.hetzner.power_on(id).await?,
            },
        };
        progress.actions = Some(actions);
        progress.needs_a_look = true;
        Ok(Next::After(context.settings.action_poll_interval / 10))
    }

    async fn launched(&self) -> anyhow::Result<Next> {
        self.save_condition(condition::LAUNCHED, State::True).await?;
        self.context.events.note(self.claim, "Launched", "The server is running");
        Ok(Next::Idle)
    }
}
