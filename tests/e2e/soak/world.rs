//! The cluster that a soak runs on: three pools with their workloads, and the decoys around them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use sandbox::{hetzner::NewServer, manifests::*, *};
use serde_json::json;

use super::{
    history::{History, Pool, Seconds, Squeeze, Write},
    recorder::*,
};
use crate::support::*;

pub const STEADY: Pool = Pool { name: "steady", class: "steady", budget: 1, most_cores: 10, steady_nodes: Some(3) };
pub const CHURN: Pool = Pool { name: "churn", class: "churn", budget: 2, most_cores: 14, steady_nodes: None };
/// Its one server is protected against deletion, and drifts with the steady pool.
const VAULT: Pool = Pool { name: "vault", class: "steady", budget: 1, most_cores: 4, steady_nodes: Some(1) };
const POOLS: [Pool; 3] = [STEADY, CHURN, VAULT];

/// Few enough to leave room for a replacement under the pool's limit, however they are spread.
pub const CHURN_AT_REST: u32 = 3;
const FOREIGN_NODE: &str = "bare-metal";
/// With the protected orphan they fill the first page of the inventory, so that a shift hides a working server.
const PAGE_FILLERS: usize = 49;

const SETTINGS: &[(&str, &str)] = &[
    ("HCLOUD_API_TIMEOUT", "3s"),
    ("INVENTORY_INTERVAL", "1s"),
    ("CATALOGUE_INTERVAL", "4s"),
    ("CLASS_CHECK_INTERVAL", "4s"),
    ("SHORTAGE_DURATION", "2s"),
    ("ORPHAN_GRACE_PERIOD", "2s"),
];

pub struct World {
    pub controller: Controller,
    pub recorder: Recorder,
    pub sandbox: Sandbox,
    decoys: Vec<i64>,
    protected: hetzner::Server,
    protected_at: Seconds,
    pub edits: Cell<u32>,
    pub editing: tokio::sync::Mutex<()>,
    pub deleted_by_hand: RefCell<Vec<(Seconds, i64)>>,
    pub squeezes: RefCell<Vec<Squeeze>>,
    /// What the scenario did, for whoever has to explain a violation.
    pub diary: RefCell<Vec<String>>,
}

fn insert(sandbox: &Sandbox, name: &str, cluster: &str, claim: Option<&str>) -> i64 {
    let mut labels = vec![("karpenter.sh/managed-by", "karpenter"), ("karpenter.sh/cluster", cluster), (POOL, "churn")];
    labels.extend(claim.map(|claim| (CLAIM, claim)));
    sandbox.hetzner.insert_server(NewServer::named(name).labelled(&labels)).unwrap().id
}

fn place_decoys(sandbox: &Sandbox) -> Vec<i64> {
    sandbox
        .kubelets
        .set_join(|server| if server.labels.contains_key(EDITION) { Join::Joins } else { Join::NeverRegisters });
    let orphan = insert(sandbox, "churn-kept2", CLUSTER_NAME, Some("churn-kept2"));
    sandbox.hetzner.set_protected(orphan, true).unwrap();
    let foreign = sandbox.hetzner.insert_server(NewServer::named("database")).unwrap().id;
    let neighbours = insert(sandbox, "churn-x7k2p", "neighbour", Some("churn-x7k2p"));
    let fillers = (0..PAGE_FILLERS).map(|number| insert(sandbox, &format!("hand-made-{number}"), CLUSTER_NAME, None));
    fillers.chain([orphan, foreign, neighbours]).collect()
}

async fn apply_pool(sandbox: &Sandbox, pool: &Pool) {
    let spec = json!({"locations": ["fsn1", "nbg1"], "labels": {EDITION: "0"}});
    sandbox.apply(class(pool.class).with(json!({"spec": spec}))).await;
    let is_steady = pool.steady_nodes.is_some();
    let types: &[&str] = if is_steady { &["cx23"] } else { &["cx23", "cx33"] };
    let consolidate_after = if is_steady { "Never" } else { "1s" };
    let workload = match pool.steady_nodes {
        Some(nodes) => one_per_node(pool.name, nodes as u32),
        None => {
            let in_pool = template_spec(json!({"nodeSelector": {POOL: pool.name}}));
            deployment(pool.name, CHURN_AT_REST, "900m", "512Mi").with(in_pool)
        }
    };
    let disruption = json!({"consolidateAfter": consolidate_after, "budgets": [{"nodes": pool.budget.to_string()}]});
    let spec = json!({"limits": {"cpu": pool.most_cores.to_string()}, "disruption": disruption});
    sandbox.apply(manifests::pool(pool.name, pool.class).with(only_types(types)).with(json!({"spec": spec}))).await;
    sandbox.apply(workload).await;
}

impl World {
    pub async fn start() -> Self {
        let sandbox = Sandbox::builder().binary(BINARY).start().await.unwrap();
        let recorder = Recorder::start(&sandbox);
        let mut decoys = place_decoys(&sandbox);
        sandbox.kubelets.add_foreign_node(FOREIGN_NODE, 4, 8.0).await;
        let controller = sandbox.controller().envs(BRISK).envs(SETTINGS).start().await;

        // Another cluster gets to the first claim's name just before we do.
        let first_claim = controller.proxy.hold_before(|request| request.is("POST", "nodeclaims"));
        for pool in &POOLS {
            apply_pool(&sandbox, pool).await;
        }
        let claim = first_claim.arrived().await.body;
        decoys.push(insert(&sandbox, claim.name(), "neighbour", Some(claim.name())));
        first_claim.release();

        running(&sandbox, VAULT.name, 1).await;
        let is_vault = |server: &hetzner::Server| server.labels.get(POOL).is_some_and(|pool| pool == VAULT.name);
        let protected = sandbox.hetzner.servers().into_iter().find(is_vault).unwrap();
        sandbox.hetzner.set_protected(protected.id, true).unwrap();
        running(&sandbox, STEADY.name, 3).await;
        let protected_at = recorder.now();
        Self {
            controller,
            recorder,
            sandbox,
            decoys,
            protected,
            protected_at,
            edits: Cell::default(),
            editing: tokio::sync::Mutex::default(),
            deleted_by_hand: RefCell::default(),
            squeezes: RefCell::default(),
            diary: RefCell::default(),
        }
    }

    pub fn note(&self, deed: String) {
        self.diary.borrow_mut().push(format!("{} ({:.1}s) {deed}", jiff::Timestamp::now(), self.recorder.now()));
    }

    /// The servers that the controller launched and that still exist.
    pub fn servers(&self) -> Vec<hetzner::Server> {
        self.sandbox.hetzner.servers().into_iter().filter(|server| !self.decoys.contains(&server.id)).collect()
    }

    /// What keeps the cluster from being at rest, if anything.
    pub async fn unrest(&self) -> Option<String> {
        let Self { sandbox, .. } = self;
        let (claims, mut nodes, pods) =
            tokio::join!(sandbox.list("NodeClaim"), sandbox.list("Node"), sandbox.list("Pod"));
        nodes.retain(|node| node.name() != FOREIGN_NODE);
        let servers = self.servers();
        let names: [BTreeSet<&str>; 3] = [
            servers.iter().map(|server| &*server.name).collect(),
            claims.iter().map(Object::name).collect(),
            nodes.iter().map(Object::name).collect(),
        ];
        if names[0] != names[1] || names[1] != names[2] {
            return Some(format!("servers, claims and Nodes differ: {names:?}"));
        }
        let unsettled =
            |it: &&serde_json::Value| !it.is("Ready") || it.is_deleting() || it.annotation(DISRUPTION_RECORD).is_some();
        if let Some(object) = claims.iter().chain(&nodes).chain(&pods).find(unsettled) {
            return Some(format!("{} is not Ready, or is leaving", object.name()));
        }
        if let Some(idle) = nodes.iter().find(|node| !pods.iter().any(|pod| pod["spec"]["nodeName"] == node.name())) {
            return Some(format!("{} runs nothing", idle.name()));
        }
        for pool in &POOLS {
            let wanted = pool.steady_nodes.unwrap_or(CHURN_AT_REST as usize);
            if pods.iter().filter(|pod| pod.label("app") == Some(pool.name)).count() != wanted {
                return Some(format!("{} does not have {wanted} pods", pool.name));
            }
            let edition = edition_of_class(&sandbox.get("HCloudNodeClass", pool.class).await.unwrap());
            let mut members = servers.iter().filter(|server| server.labels[POOL] == pool.name && !server.protected);
            if let Some(outdated) = members.find(|server| edition_of_server(server) != edition) {
                return Some(format!("{} is out of date", outdated.name));
            }
        }
        None
    }

    pub async fn history(&self) -> History {
        let Self { sandbox, recorder, controller, .. } = self;
        let mut output = vec![("log", controller.logs()), ("metrics", controller.metrics().await)];
        for kind in ["Event", "HCloudNodeClass", "NodePool", "NodeClaim"] {
            output.push((kind, json!(sandbox.list(kind).await).to_string()));
        }
        // Conditions come and go, so the final state alone would miss most of them.
        output.push(("writes", controller.proxy.writes().iter().map(|write| write.body.to_string()).collect()));
        // The protected server's Node had to be registered first.
        let is_registration = |(time, write): &(Seconds, Write)| {
            *time < self.protected_at && *write == Write::Node(self.protected.name.clone())
        };
        let writes = recorder.writes(controller).into_iter().filter(|write| !is_registration(write)).collect();
        // So does powering its server on, once.
        let mut calls = recorder.calls(sandbox);
        let power_on = format!("/servers/{}/actions/poweron", self.protected.id);
        calls.remove(calls.iter().position(|call| call.path == power_on).expect("the server was powered on"));
        History {
            pools: POOLS.into(),
            changes: recorder.changes(),
            servers: recorder.servers(sandbox, &self.deleted_by_hand.borrow()),
            calls,
            writes,
            squeezes: self.squeezes.borrow().clone(),
            untouchable_servers: self.decoys.iter().copied().chain([self.protected.id]).collect(),
            untouchable_nodes: vec![FOREIGN_NODE.into(), self.protected.name.clone()],
            token: sandbox.hetzner.token(),
            output,
        }
    }
}
