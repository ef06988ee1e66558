//! Which servers are billed to this cluster, and how a bill is shared among namespaces.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::{
    Snapshot,
    amounts::{CPU, MEMORY},
    billing::{Bill, Tariff},
    cloud::Server,
    fleet::{Fleet, StateNode},
};
use crate::api::{Price, history_records::GoneNode, names::label};

/// By namespace. Together they are at most one, and the rest is idle.
pub type Shares = BTreeMap<String, f64>;

#[derive(Clone)]
pub struct BilledServer {
    pub id: i64,
    pub pool: String,
    pub bill: Bill,
    /// `None` while it runs.
    pub deleted: Option<Timestamp>,
    pub shares: Shares,
}

impl BilledServer {
    /// Without its claim, a server is taken to cost the list price.
    pub fn unclaimed(snapshot: &Snapshot, server: &Server) -> Self {
        Self::of_node(snapshot, &StateNode::of_server(None, server), server)
    }

    fn of_node(snapshot: &Snapshot, node: &StateNode, server: &Server) -> Self {
        let on_server = server.labels.get(label::POOL).map(String::as_str);
        Self {
            id: server.id,
            pool: node.claim.and_then(|claim| claim.pool_name()).or(on_server).unwrap_or_default().to_owned(),
            bill: Bill { tariff: node.tariff(snapshot).unwrap_or_default(), created: server.created },
            deleted: None,
            shares: shares(node),
        }
    }

    pub fn of_gone(node: &GoneNode) -> Self {
        Self {
            id: node.server_id,
            pool: node.pool.clone(),
            bill: Bill {
                tariff: Tariff { hourly: node.hourly_cost, monthly: node.monthly_cost },
                created: node.created,
            },
            deleted: Some(node.deleted),
            shares: node.namespace_shares.clone(),
        }
    }

    /// What the hours cost that it starts from `start` on, and before `end`.
    pub fn between(&self, start: Timestamp, end: Timestamp) -> Price {
        let Self { bill, deleted, .. } = self;
        let before = |time: Timestamp| {
            if time <= bill.created { Price::default() } else { bill.until(deleted.unwrap_or(time).min(time)) }
        };
        before(end) - before(start)
    }

    /// Each namespace's part of the amount. Rounding leaves nothing over, so the idle rest is never negative.
    pub fn split(&self, amount: Price) -> impl Iterator<Item = (&str, Price)> {
        let mut left = amount;
        self.shares.iter().map(move |(namespace, share)| {
            let part = amount.times(*share).min(left);
            left = left - part;
            (namespace.as_str(), part)
        })
    }
}

/// All that carry this cluster's labels, whether or not they have a claim.
pub fn running(fleet: &Fleet) -> Vec<BilledServer> {
    let snapshot = fleet.snapshot;
    let nodes = fleet.state_nodes.iter().chain(&fleet.kept);
    let by_server: HashMap<i64, &StateNode> = nodes.filter_map(|node| Some((node.server?.id, node))).collect();
    let ours = snapshot.servers.values().filter(|server| snapshot.claim_name_on(server).is_some());
    let billed = ours.map(|server| match by_server.get(&server.id) {
        Some(node) => BilledServer::of_node(snapshot, node, server),
        None => BilledServer::unclaimed(snapshot, server),
    });
    billed.collect()
}

/// Half of a node's price goes by CPU requests, and half by memory requests.
fn shares(node: &StateNode) -> Shares {
    let mut shares = Shares::new();
    for dimension in [CPU, MEMORY] {
        let requested: i64 = node.pods.iter().map(|pod| pod.requests).sum::<super::Amounts>()[dimension];
        let whole = node.allocatable()[dimension].max(requested).max(1) as f64;
        for pod in node.pods.iter().filter(|pod| pod.requests[dimension] > 0) {
            let share = pod.requests[dimension] as f64 / whole / 2.0;
            match shares.get_mut(&pod.profile.namespace) {
                Some(sum) => *sum += share,
                None => drop(shares.insert(pod.profile.namespace.clone(), share)),
            }
        }
    }
    shares
}
