//! Lets one request find out whether an offering is in stock, before a whole burst asks for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    time::{Instant, timeout},
};

/// How long after Hetzner has accepted a request the offering counts as in stock.
const IN_STOCK_FOR: Duration = Duration::from_secs(60);

type LastAccepted = Option<Instant>;

/// By server type and location.
#[derive(Default)]
pub struct StockProbes(Mutex<HashMap<String, Arc<AsyncMutex<LastAccepted>>>>);

/// Other requests for the offering wait until this is dropped.
pub struct StockProbe(OwnedMutexGuard<LastAccepted>);

impl StockProbes {
    /// Waits up to `limit` for a probe that is under way. Returns one if it is now for the caller to find out.
    pub async fn acquire(&self, server_type: &str, location: &str, limit: Duration) -> Option<StockProbe> {
        let offering = self.0.lock().entry(format!("{server_type}/{location}")).or_default().clone();
        let last_accepted = timeout(limit, offering.lock_owned()).await.ok()?;
        let is_in_stock = last_accepted.is_some_and(|at| at.elapsed() <= IN_STOCK_FOR);
        if is_in_stock { None } else { Some(StockProbe(last_accepted)) }
    }
}

impl StockProbe {
    pub fn confirm_in_stock(mut self) {
        *self.0 = Some(Instant::now());
    }
}
