//! The steps that tests of drift and rollouts are made of. A claim, its Node and its server share one name.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::support::*;

pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const DISRUPTION_RECORD: &str = "karpenter.hetzner.cloud/disruption";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub const CLASS_HASH: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
pub const POOL: &str = "karpenter.sh/nodepool";

/// A class, a pool of cx23 and a Deployment of one name, with a pod per node.
pub struct Fleet {
    pub class: Value,
    pub pool: Value,
    workload: Value,
    nodes: u32,
}

impl Fleet {
    pub fn new(name: &str, nodes: u32) -> Self {
        let pool = steady_pool(name).with(only_types(&["cx23"]));
        Self { class: class(name), pool, workload: one_per_node(name, nodes), nodes }
    }

    pub fn class(self, spec: Value) -> Self {
        Self { class: self.class.with(json!({"spec": spec})), ..self }
    }

    pub fn pool(self, patch: Value) -> Self {
        Self { pool: self.pool.with(patch), ..self }
    }

    pub fn workload(self, patch: Value) -> Self {
        Self { workload: self.workload.with(patch), ..self }
    }

    pub fn budget(self, nodes: &str) -> Self {
        self.pool(budgets(json!([{"nodes": nodes}])))
    }

    pub async fn apply(&self, sandbox: &Sandbox) {
        for manifest in [&self.class, &self.pool, &self.workload] {
            sandbox.apply(manifest.clone()).await;
        }
    }

    /// Returns the names of the nodes, once the pods run.
    pub async fn launch(self, sandbox: &Sandbox) -> Vec<String> {
        let [names] = launch(sandbox, [self]).await;
        names
    }
}

/// Launches the fleets side by side, and returns the names of each one's nodes.
pub async fn launch<const N: usize>(sandbox: &Sandbox, fleets: [Fleet; N]) -> [Vec<String>; N] {
    for fleet in &fleets {
        fleet.apply(sandbox).await;
    }
    let mut names = [const { Vec::new() }; N];
    for (fleet, names) in fleets.iter().zip(&mut names) {
        running(sandbox, fleet.pool.name(), fleet.nodes).await;
        *names = claims_of(sandbox, fleet.pool.name()).await;
        assert_eq!(names.len(), fleet.nodes as usize, "{names:?}");
    }
    names
}

/// A patch for a pool.
pub fn budgets(budgets: Value) -> Value {
    json!({"spec": {"disruption": {"budgets": budgets}}})
}

pub fn annotated(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

pub async fn edit_class(sandbox: &Sandbox, name: &str, spec: Value) {
    sandbox.patch("HCloudNodeClass", name, json!({"spec": spec})).await;
}

/// Drifts every node of these classes, once.
pub async fn revise(sandbox: &Sandbox, classes: &[&str]) {
    for name in classes {
        edit_class(sandbox, name, json!({"revision": "2"})).await;
    }
}

pub async fn claims_of(sandbox: &Sandbox, pool: &str) -> Vec<String> {
    let claims = sandbox.list("NodeClaim").await;
    claims.iter().filter(|claim| claim.label(POOL) == Some(pool)).map(|claim| claim.name().to_owned()).collect()
}

pub async fn existing(sandbox: &Sandbox, kind: &str, name: &str) -> Value {
    sandbox.get(kind, name).await.unwrap_or_else(|| panic!("{kind} {name} is gone"))
}

pub fn server_id(sandbox: &Sandbox, name: &str) -> i64 {
    sandbox.hetzner.server_named(name).expect("the server exists").id
}

/// The name of every server that was ever launched for the pool, oldest first.
pub fn launched_servers(sandbox: &Sandbox, pool: &str) -> Vec<String> {
    let servers = sandbox.hetzner.created().into_iter().map(|record| record.server);
    servers.filter(|server| server.labels[POOL] == pool).map(|server| server.name).collect()
}

/// Waits for the pool's `count`th server, and returns its name.
pub async fn nth_launch(sandbox: &Sandbox, pool: &str, count: usize) -> String {
    let find = async || launched_servers(sandbox, pool).get(count - 1).cloned();
    sandbox.wait_for(&format!("server {count} of {pool}"), find).await
}

/// The pool's Nodes that are marked for disruption.
pub async fn marked_nodes(sandbox: &Sandbox, pool: &str) -> Vec<String> {
    let mut nodes = sandbox.list("Node").await;
    nodes.retain(|node| node.label(POOL) == Some(pool) && node.annotation(DISRUPTION_RECORD).is_some());
    nodes.iter().map(|node| node.name().to_owned()).collect()
}

/// New servers boot but do not join, which stops each replacement halfway.
pub fn hold_joins(sandbox: &Sandbox) {
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
}

pub fn allow_joins(sandbox: &Sandbox) {
    sandbox.kubelets.set_join(|_| Join::Joins);
}

/// Drifts the pool and stops its first replacement halfway. Returns the marked node and its replacement.
pub async fn begin_replacement(sandbox: &Sandbox, pool: &str) -> (String, String) {
    let before = launched_servers(sandbox, pool).len();
    hold_joins(sandbox);
    revise(sandbox, &[pool]).await;
    let replacement = nth_launch(sandbox, pool, before + 1).await;
    let [node] = marked_nodes(sandbox, pool).await.try_into().expect("one node is marked");
    (node, replacement)
}

/// Waits for the claim's `Drifted` condition, and returns its reason and message.
pub async fn drifted(sandbox: &Sandbox, name: &str) -> (String, String) {
    let find = async || sandbox.get("NodeClaim", name).await.filter(|claim| claim.is("Drifted"));
    let claim = sandbox.wait_for(&format!("{name} to drift"), find).await;
    let text = |field: &str| condition(&claim, "Drifted")[field].as_str().unwrap_or_default().to_owned();
    (text("reason"), text("message"))
}

pub async fn undrifted(sandbox: &Sandbox, name: &str) {
    let is_clear = async || condition(&existing(sandbox, "NodeClaim", name).await, "Drifted").is_null();
    sandbox.wait_for(&format!("{name} to lose its Drifted condition"), is_clear).await;
}

pub async fn gone(sandbox: &Sandbox, name: &str) {
    let is_gone =
        async || sandbox.hetzner.server_named(name).is_none() && sandbox.get("NodeClaim", name).await.is_none();
    sandbox.wait_for(&format!("{name} to be gone"), is_gone).await;
}

/// Waits until the old nodes are gone and a pod runs for each of them.
pub async fn replaced(sandbox: &Sandbox, pool: &str, old: &[String]) {
    for name in old {
        gone(sandbox, name).await;
    }
    let runs = async || sandbox.ready_pods(pool).await.len() >= old.len();
    sandbox.wait_for(&format!("the pods of {pool} to run again"), runs).await;
}

pub async fn event_on(sandbox: &Sandbox, name: &str, reason: &str, text: &str) {
    let matches = |event: &Value| {
        event["involvedObject"]["name"] == name && event["message"].as_str().is_some_and(|it| it.contains(text))
    };
    let find = async || sandbox.events(reason).await.iter().any(matches);
    sandbox.wait_for(&format!("an event {reason} on {name} that says {text:?}"), find).await;
}

/// Waits until any disruption that was due, consolidation included, has had the time to begin or to go on.
pub async fn settle(sandbox: &Sandbox, controller: &Controller) {
    passes(sandbox, controller, "disruption", 3).await;
    // Any of those passes may have skipped consolidation. The first one to be counted now may have begun earlier.
    let consolidation_passes = async || controller.metric("zimmerer_consolidation_passes_total", &[]).await;
    let wanted = consolidation_passes().await + 2.0;
    sandbox.wait_for("a whole pass that includes consolidation", async || consolidation_passes().await >= wanted).await;
}

/// Asserts that the node is neither marked for disruption nor on its way out.
pub async fn assert_untouched(sandbox: &Sandbox, name: &str) {
    let claim = existing(sandbox, "NodeClaim", name).await;
    let node = existing(sandbox, "Node", name).await;
    assert!(!claim.is_deleting(), "{name} is being deleted");
    assert!(!node.has_taint(DISRUPTED) && node.annotation(DISRUPTION_RECORD).is_none(), "{name} is marked: {node}");
}

/// Asserts that nothing has been evicted or deleted yet.
pub fn assert_nothing_drained(sandbox: &Sandbox, controller: &Controller) {
    let mut removals = controller.proxy.writes();
    removals.retain(|write| write.is("POST", "pods/eviction") || write.is("DELETE", "nodeclaims"));
    assert!(removals.is_empty(), "{removals:?}");
    assert!(sandbox.hetzner.deleted().is_empty());
}

pub fn marks_node(request: &proxy::Request) -> bool {
    request.is("PATCH", "nodes") && request.body["metadata"]["annotations"][DISRUPTION_RECORD].is_string()
}
