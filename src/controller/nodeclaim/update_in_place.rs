//! Puts labels and firewalls right on a running server, for classes with `rollout.inPlace`.

use super::Run;
use crate::{
    api::Meta,
    controller::worker::Next,
    plan::{capacity::readiness, nodeclaim::drift},
};

impl Run<'_> {
    pub(super) async fn update_in_place(&self, actions: &mut Vec<i64>) -> anyhow::Result<Next> {
        let result = self.make_next_update(actions).await;
        if let Err(error) = &result {
            self.context.events.warn(self.claim, "MendFailed", format!("{error:#}"));
        }
        result
    }

    async fn make_next_update(&self, actions: &mut Vec<i64>) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        let Ok(class) = readiness::ready_class(snapshot, claim.class_name()) else { return Ok(Next::Idle) };
        let Some(id) = claim.server_id() else { return Ok(Next::Idle) };
        if class.spec.rollout.paused {
            return Ok(Next::Idle);
        }
        let look_again = Next::After(context.settings.action_poll_interval);
        let Some(outcome) = context.actions.outcome(actions, claim.name()) else { return Ok(look_again) };
        actions.clear();
        outcome?;
        // Hetzner replaces all labels at once, so those that others have set must be read afresh.
        let Some(server) = context.read_server(id).await?.filter(|server| self.owns(server)) else {
            return Ok(Next::Idle);
        };
        if let Some(firewall) = drift::missing_firewalls(class, &server).next() {
            *actions = context.hetzner.apply_firewall(id, firewall).await?;
            context.events.note(claim, "Mended", format!("Applied firewall {firewall} to the running server"));
        } else if drift::missing_labels(class, &server).next().is_some() {
            let mut labels = server.labels.clone();
            labels.extend(class.spec.labels.clone());
            context.hetzner.relabel(id, labels).await?;
            context.events.note(claim, "Mended", "Set the class's labels on the running server");
        }
        Ok(look_again)
    }
}
