//! Puts labels and firewalls right on a running server, for classes with `rollout.inPlace`.

use super::Run;
use crate::{
    api::Meta,
    controller::worker::Next,
    plan::{capacity::readiness, nodeclaim::drift},
};

impl Run<'_> {
    pub(super) async fn mend(&self, actions: &mut Vec<i64>) -> anyhow::Result<Next> {
        let result = self.mend_step(actions).await;
        if let Err(error) = &result {
            self.context.events.warn(self.claim, "MendFailed", format!("{error:#}"));
        }
        result
    }

    async fn mend_step(&self, actions: &mut Vec<i64>) -> anyhow::Result<Next> {
        let Run { context, snapshot, claim } = *self;
        let class =
            readiness::ready_class(snapshot, claim.class_name()).ok().filter(|class| !class.spec.rollout.paused);
        let Some((class, id)) = class.zip(claim.server_id()) else { return Ok(Next::Idle) };
        let again = Ok(Next::After(context.settings.action_poll_interval));
        let Some(outcome) = context.actions.outcome(actions, claim.name()) else { return again };
        actions.clear();
        outcome?;
        // Hetzner replaces all labels at once, so the others' must be fresh.
        let Some(server) = context.read_server(id).await?.filter(|server| self.owns(server)) else {
            return Ok(Next::Idle);
        };
        if let Some(firewall) = drift::missing_firewalls(class, &server).next() {
            *actions = context.hetzner.apply_firewall(id, firewall).await?;
            context.events.note(claim, "Mended", format!("Applied firewall {firewall} to the running server"));
        } else if drift::missing_labels(class, &server).next().is_some() {
            context
                .hetzner
                .relabel(id, server.labels.clone().into_iter().chain(class.spec.labels.clone()).collect())
                .await?;
            context.events.note(claim, "Mended", "Set the class's labels on the running server");
        }
        again
    }
}
