//! Spaces out the moves that need a claim in a pool whose claims the API server refuses, as admission may.
//!
//! Each attempt taints a node and gives it back. Provisioning taints nothing, so it does not wait.

use super::Planner;
use crate::{
    api::{Meta, span},
    plan::scheduling::Outcome,
};

impl Planner<'_> {
    /// Fails if one of the new nodes is in a pool that has to wait.
    pub(super) fn may_order(&self, outcome: &Outcome) -> Result<(), String> {
        let snapshot = self.fleet.snapshot;
        let objection = outcome.new_nodes.iter().find_map(|node| {
            let refused = snapshot.refused_claims.get(node.candidate.pool.name())?;
            let wait = span::show(refused.wait(snapshot)?);
            Some(format!("a replacement could not be created, so the next try waits {wait}: {}", refused.cause))
        });
        objection.map_or(Ok(()), Err)
    }
}
