//! Counts what the servers are billed, and notes which namespaces use each. It writes nothing to the cluster.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use parking_lot::Mutex;

use super::Context;
use crate::{
    api::Price,
    model::{
        Snapshot,
        billing::HOUR,
        costs::{self, BilledServer},
        fleet::Fleet,
    },
    runtime::METRICS,
};

#[derive(Default)]
pub struct Meter(Mutex<HashMap<i64, MeteredServer>>);

struct MeteredServer {
    /// Its shares are summed over all readings.
    server: BilledServer,
    readings: u32,
    /// How much of its bill the counter has had.
    counted: Price,
}

pub async fn run(context: Arc<Context>) {
    let mut is_first = true;
    loop {
        let snapshot = context.snapshot();
        context.meter.read(&snapshot, std::mem::take(&mut is_first));
        context.history.forget_gone_claims(&snapshot);
        drop(snapshot);
        context.write_history().await;
        tokio::time::sleep(context.settings.disruption_interval).await;
    }
}

impl MeteredServer {
    fn new(server: &BilledServer, counted: Price) -> Self {
        Self { server: BilledServer { shares: Default::default(), ..server.clone() }, readings: 0, counted }
    }

    fn count_until(&mut self, end: Timestamp) {
        let billed = self.server.bill.until(end).max(self.counted);
        METRICS.billed_cost.with_label_values(&[&self.server.pool]).inc_by((billed - self.counted).as_f64());
        self.counted = billed;
    }
}

impl Meter {
    fn read(&self, snapshot: &Snapshot, is_first: bool) {
        let running = costs::running(&Fleet::new(snapshot));
        let claimed: HashSet<i64> = snapshot.claims.values().filter_map(|claim| claim.server_id()).collect();
        let mut servers = self.0.lock();
        servers.retain(|id, _| snapshot.servers.contains_key(id) || claimed.contains(id));
        for server in running {
            // Earlier hours would look like a burst of spending after every restart and every adoption.
            let is_older = is_first || snapshot.has_passed(server.bill.created, HOUR);
            let earlier = || if is_older { server.bill.until(snapshot.now) } else { Price::default() };
            let metered = servers.entry(server.id).or_insert_with(|| MeteredServer::new(&server, earlier()));
            metered.readings += 1;
            for (namespace, share) in server.shares {
                *metered.server.shares.entry(namespace).or_default() += share;
            }
            (metered.server.pool, metered.server.bill) = (server.pool, server.bill);
            metered.count_until(snapshot.now);
        }
    }

    /// The server as it was last seen, with its average shares.
    pub fn last_seen(&self, id: i64) -> Option<BilledServer> {
        let servers = self.0.lock();
        let MeteredServer { server, readings, .. } = servers.get(&id)?;
        let average = |sum: &f64| (sum / f64::from(*readings) * 1e4).floor() / 1e4;
        let shares = server.shares.iter().map(|(namespace, sum)| (namespace.clone(), average(sum)));
        Some(BilledServer { shares: shares.filter(|(_, share)| *share > 0.0).collect(), ..server.clone() })
    }

    /// A server may come and go between two readings.
    pub fn count_to_the_end(&self, server: &BilledServer) {
        let end = server.deleted.unwrap_or(server.bill.created);
        let earlier = if end.duration_since(server.bill.created).unsigned_abs() > HOUR {
            server.bill.until(end)
        } else {
            Price::default()
        };
        self.0.lock().entry(server.id).or_insert_with(|| MeteredServer::new(server, earlier)).count_until(end);
    }
}
