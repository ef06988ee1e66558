//! Follows the pods that a drain has moved, and halts the rollout if they do not become Ready.

use super::Run;
use crate::{
    api::{Meta, condition},
    plan::nodeclaim::{
        rollout_state,
        successors::{self, Successors},
    },
};

#[derive(PartialEq)]
pub enum SuccessorWait {
    /// The claim was written, so this run's copy of it is stale.
    Changed,
    StillAwaited,
    NothingAwaited,
}

impl Run<'_> {
    /// While the node is being drained, its condition `Drained` tells of the ordinary waits.
    pub(super) async fn follow_successors(&self, is_server_gone: bool) -> anyhow::Result<SuccessorWait> {
        let Run { context, snapshot, claim } = *self;
        let successors = successors::of(snapshot, claim);
        // First, so that the halt is in force before the claim gives its share of the budget back.
        if let Some((pool, record)) = rollout_state::after_drain(snapshot, claim, &successors) {
            context.store_rollout(pool, &record).await?;
            if let Some(halt) = &record.halt {
                tracing::warn!(pool = pool.name(), cause = rollout_state::describe(snapshot, pool, halt), "halted");
            }
        }
        let is_awaited = matches!(successors, Successors::Awaited(_));
        let has_stalled = matches!(successors, Successors::Overdue(_) | Successors::GivenUp(_));
        let is_shown = claim.conditions().get(condition::WORKLOADS_READY).is_some();
        let is_worth_showing = if is_server_gone { is_awaited } else { has_stalled || is_shown };
        if is_worth_showing && self.save_condition(condition::WORKLOADS_READY, successors.condition()).await? {
            return Ok(SuccessorWait::Changed);
        }
        Ok(if is_awaited { SuccessorWait::StillAwaited } else { SuccessorWait::NothingAwaited })
    }
}
