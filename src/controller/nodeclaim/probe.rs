//! Lets one order find out whether an offering is in stock, before a whole burst asks for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout},
};

const PROOF_HOLDS_FOR: Duration = Duration::from_secs(60);

/// When an order was last accepted.
type Proof = Option<Instant>;

#[derive(Default)]
pub struct Probes(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Proof>>>>);

/// Other orders for the offering wait until this is dropped.
pub struct Probe(OwnedMutexGuard<Proof>);

impl Probes {
    /// Waits up to `patience` for a probe that is under way. Returns one if it is now the caller's turn to find out.
    pub async fn take_turn(&self, server_type: &str, location: &str, patience: Duration) -> Option<Probe> {
        let proof = self.0.lock().entry(format!("{server_type}/{location}")).or_default().clone();
        let proof = timeout(patience, proof.lock_owned()).await.ok()?;
        proof.is_none_or(|at| at.elapsed() > PROOF_HOLDS_FOR).then_some(Probe(proof))
    }
}

impl Probe {
    pub fn accepted(mut self) {
        *self.0 = Some(Instant::now());
    }
}
