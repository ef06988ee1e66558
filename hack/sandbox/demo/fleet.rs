//! The servers, claims, Nodes and pods at one moment.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use comfy_table::{Table, presets};
use sandbox::hetzner::Server;
use sandbox::{Object, Sandbox};
use serde_json::Value;

use crate::narrator::Progress;

pub const HASH: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
pub const ADOPTED: &str = "karpenter.hetzner.cloud/adopted";
pub const POOL: &str = "karpenter.sh/nodepool";

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Fleet {
    pub servers: Vec<Server>,
    pub claims: Vec<Value>,
    pub nodes: Vec<Value>,
    pods: Vec<Value>,
}

impl Fleet {
    pub async fn read(sandbox: &Sandbox) -> Self {
        let (claims, nodes, pods) = tokio::join!(sandbox.list("NodeClaim"), sandbox.list("Node"), sandbox.list("Pod"));
        Self { servers: sandbox.hetzner.servers(), claims, nodes, pods }
    }

    /// Shows live progress, and each server that comes or goes, until `is_done`.
    pub async fn follow(sandbox: &Sandbox, what: &str, mut is_done: impl FnMut(&Self) -> bool) -> Result<Self> {
        let mut progress = Progress::new();
        let mut created = sandbox.hetzner.created().len();
        let mut deleted = sandbox.hetzner.deleted().len();
        let look = async || {
            let fleet = Self::read(sandbox).await;
            for (verb, history, shown) in [
                ("launched", sandbox.hetzner.created(), &mut created),
                ("deleted", sandbox.hetzner.deleted(), &mut deleted),
            ] {
                for Server { name, server_type, location, .. } in history[*shown..].iter().map(|record| &record.server)
                {
                    progress.note(&format!("{verb} {name} ({server_type} in {location})"));
                }
                *shown = history.len();
            }
            progress.show(&fleet.summary());
            is_done(&fleet).then_some(fleet)
        };
        sandbox.try_wait_for(what, PATIENCE, look).await
    }

    /// Whether each server has one Ready claim and one Node, and every pod runs.
    pub fn is_settled(&self) -> bool {
        self.claims.len() == self.servers.len()
            && self.nodes.len() == self.servers.len()
            && self.claims.iter().chain(&self.pods).all(is_ready)
    }

    pub fn ready_pods(&self, app: &str) -> usize {
        self.pods.iter().filter(|pod| pod.label("app") == Some(app) && is_ready(pod)).count()
    }

    pub fn servers_of(&self, pool: &str) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(move |server| server.labels.get(POOL).is_some_and(|name| name == pool))
    }

    pub fn server_ids(&self, pool: &str) -> BTreeSet<i64> {
        self.servers_of(pool).map(|server| server.id).collect()
    }

    /// The distinct class hashes on the claims of a pool.
    pub fn hashes(&self, pool: &str) -> BTreeSet<Option<&str>> {
        self.claims.iter().filter(|claim| claim.label(POOL) == Some(pool)).map(|claim| claim.annotation(HASH)).collect()
    }

    pub fn hourly_cost(&self) -> f64 {
        self.servers.iter().fold(0.0, |total, server| total + server.hourly)
    }

    pub fn print(&self) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(["NODE", "TYPE", "PODS", "CLASS HASH", "STATE", "EUR/HOUR"]);
        for claim in &self.claims {
            let server = self.servers.iter().find(|server| server.name == claim.name());
            let pods = self.pods.iter().filter(|pod| pod["spec"]["nodeName"] == claim.name()).count();
            table.add_row([
                claim.name().to_owned(),
                server.map_or("-".to_owned(), |server| server.server_type.clone()),
                pods.to_string(),
                claim.annotation(HASH).unwrap_or("(none)").chars().take(12).collect(),
                state(claim).to_owned(),
                server.map_or("-".to_owned(), |server| format!("{:.4}", server.hourly)),
            ]);
        }
        table.add_row(["total", "", &self.pods.len().to_string(), "", "", &format!("{:.4}", self.hourly_cost())]);
        println!();
        for line in table.lines() {
            println!(" {}", line.trim_end());
        }
        println!();
    }

    fn summary(&self) -> String {
        format!(
            "servers {}, nodes ready {}, drifted {}, pods ready {}/{}, EUR {:.4}/hour",
            self.servers.len(),
            self.claims.iter().filter(|claim| is_ready(claim)).count(),
            self.claims.iter().filter(|claim| claim.is("Drifted")).count(),
            self.pods.iter().filter(|pod| is_ready(pod)).count(),
            self.pods.len(),
            self.hourly_cost(),
        )
    }
}

fn is_ready(object: &Value) -> bool {
    object.is("Ready") && !object.is_deleting()
}

fn state(claim: &Value) -> &'static str {
    if claim.is_deleting() {
        "Draining"
    } else if claim.is("Drifted") {
        "Drifted"
    } else if !claim.is("Ready") {
        "Starting"
    } else if claim.annotation(ADOPTED).is_some() {
        "Ready, adopted"
    } else {
        "Ready"
    }
}
