//! A sandbox with a running controller, and the steps that bring its pools into a chosen state.
//!
//! A class, a pool and a Deployment share one name. So do a NodeClaim, its Node and its server.

use std::ops::Deref;
use std::path::Path;
use std::process::Output;

use sandbox::hetzner::{NETWORK_ID, NewServer};
use sandbox::manifests::{self, template_spec};
use sandbox::{Controller, Join, Object, Sandbox};
use serde_json::{Value, json};

pub const POOL: &str = "karpenter.sh/nodepool";
pub const DISRUPTED: &str = "karpenter.sh/disrupted";
pub const KEPT: &str = "karpenter.hetzner.cloud/kept-for-inspection";

/// Short waits, because simulated servers boot in half a second. Only a cancelled consolidation is not tried again.
const SETTINGS: &[(&str, &str)] = &[
    ("ACTION_POLL_INTERVAL", "100ms"),
    ("BATCH_IDLE_DURATION", "300ms"),
    ("BATCH_MAX_DURATION", "2s"),
    ("CLASS_RETRY_INTERVAL", "500ms"),
    ("CONSOLIDATION_BACKOFF", "1h"),
    ("CONSOLIDATION_VALIDATION_PERIOD", "0s"),
    ("DISABLE_LEADER_ELECTION", "true"),
    ("DISRUPTION_INTERVAL", "200ms"),
    ("INVENTORY_INTERVAL", "500ms"),
    ("LAUNCH_BACKOFF", "1s"),
    ("MIN_DRAIN_DURATION", "200ms"),
    ("NOMINATION_WINDOW", "1s"),
];

/// Starts the sandbox's binary with the settings under which states are both recorded and finished.
pub async fn start_controller(sandbox: &Sandbox) -> Controller {
    sandbox.controller().envs(SETTINGS).env("API_SERVER_URL", sandbox.api_server_url()).start().await
}

/// A class, a pool of cx23 that never consolidates, and a Deployment with one pod per node.
pub struct Fleet {
    pub class: Value,
    pub pool: Value,
    pub workload: Value,
}

impl Fleet {
    pub fn new(name: &str, nodes: u32) -> Self {
        let disruption = json!({"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]});
        let pool = manifests::pool(name, name).with(json!({"spec": {"disruption": disruption}}));
        Self {
            class: manifests::class(name),
            pool: pool.with(server_types(&["cx23"])),
            workload: workload(name, name, nodes, "1500m"),
        }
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
}

/// A Deployment whose pods run only in this pool.
pub fn workload(name: &str, pool: &str, replicas: u32, cpu: &str) -> Value {
    manifests::deployment(name, replicas, cpu, "256Mi").with(template_spec(json!({"nodeSelector": {POOL: pool}})))
}

/// A patch for a pool.
pub fn server_types(names: &[&str]) -> Value {
    let requirement = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": names});
    template_spec(json!({"requirements": [requirement]}))
}

/// Whether every Deployment has all of its pods Ready, and there is no other pod.
pub async fn all_pods_are_ready(sandbox: &Sandbox) -> bool {
    let deployments = sandbox.list("Deployment").await;
    let wanted: u64 = deployments.iter().filter_map(|deployment| deployment["spec"]["replicas"].as_u64()).sum();
    let pods = sandbox.list("Pod").await;
    pods.len() as u64 == wanted && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleting())
}

pub struct Scenario {
    pub controller: Controller,
    sandbox: Sandbox,
}

impl Deref for Scenario {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Scenario {
    pub async fn start(binary: &Path) -> Self {
        let sandbox = Sandbox::start(binary).await;
        sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
        let controller = start_controller(&sandbox).await;
        Self { controller, sandbox }
    }

    pub async fn zimmerer(&self, arguments: &[&str]) -> Output {
        self.cli(arguments).output().await.expect("the binary runs")
    }

    /// Runs a command that must succeed.
    pub async fn run(&self, arguments: &[&str]) {
        let output = self.zimmerer(arguments).await;
        assert!(output.status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub async fn add(&self, fleet: &Fleet) {
        for manifest in [&fleet.class, &fleet.pool, &fleet.workload] {
            self.apply(manifest.clone()).await;
        }
    }

    /// Adds the fleets and waits until they run.
    pub async fn launch(&self, fleets: &[Fleet]) {
        for fleet in fleets {
            self.add(fleet).await;
        }
        self.wait_until_running().await;
    }

    pub async fn wait_until_running(&self) {
        let is_running = async || {
            all_pods_are_ready(self).await && self.list("NodeClaim").await.iter().all(|claim| claim.is("Ready"))
        };
        self.wait_for("every pod and NodeClaim to be Ready", is_running).await;
    }

    pub async fn in_pool(&self, kind: &str, pool: &str) -> Vec<Value> {
        let mut objects = self.list(kind).await;
        objects.retain(|object| object.label(POOL) == Some(pool));
        objects
    }

    /// Waits until one of the pool's NodeClaims meets the condition, and returns its name.
    pub async fn wait_for_claim(&self, pool: &str, what: &str, condition: impl Fn(&Value) -> bool) -> String {
        let find = async || self.in_pool("NodeClaim", pool).await.into_iter().find(&condition);
        self.wait_for(&format!("a NodeClaim of {pool} {what}"), find).await.name().to_owned()
    }

    /// Waits until a new server of the pool runs. Only a server that is kept from joining stays in that state.
    pub async fn wait_for_booting(&self, pool: &str) {
        self.wait_for_claim(pool, "to boot", |claim| claim.is("Launched") && !claim.is("Registered")).await;
    }

    /// From now on, only the new servers of these pools join the cluster.
    pub fn let_only_join(&self, pools: &'static [&'static str]) {
        self.kubelets.set_join(move |server| match server.labels.get(POOL) {
            Some(pool) if !pools.contains(&pool.as_str()) => Join::NeverRegisters,
            _ => Join::Joins,
        });
    }

    /// Drifts every node of the class.
    pub async fn revise(&self, class: &str) {
        self.patch("HCloudNodeClass", class, json!({"spec": {"revision": "2"}})).await;
    }

    /// Drifts the pool's one node and lets two replacements fail to join. The class must set `keepFailedServer`, so
    /// that one of them stays. Afterwards no new server of any pool joins.
    pub async fn halt_rollout(&mut self, pool: &str) {
        self.let_only_join(&[]);
        self.controller.set_env("REGISTRATION_TIMEOUT", "1s");
        self.controller.restart().await;
        self.revise(pool).await;
        let is_halted = async || {
            self.get("NodePool", pool).await.is_some_and(|pool| pool.is("RolloutHalted"))
                && self.in_pool("NodeClaim", pool).await.len() == 2
                && !self.in_pool("Node", pool).await.iter().any(|node| node.has_taint(DISRUPTED))
        };
        self.wait_for(&format!("the rollout of {pool} to halt"), is_halted).await;
        self.controller.set_env("REGISTRATION_TIMEOUT", "15m");
        self.controller.restart().await;
    }

    /// Adds a server of cluster-autoscaler's node group, and waits until its Node is ready for pods.
    pub async fn add_autoscaler_server(&self, name: &str, group: &str) {
        let server = NewServer::named(name).labelled(&[("hcloud/node-group", group)]);
        self.hetzner.insert_server(NewServer { networks: vec![NETWORK_ID], ..server }).expect("the name is free");
        let has_joined = async || self.get("Node", name).await.is_some_and(|node| node["spec"]["taints"][0].is_null());
        self.wait_for(&format!("{name} to join"), has_joined).await;
    }
}
