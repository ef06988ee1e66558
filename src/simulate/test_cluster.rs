//! A virtual cluster that tests fill with the same manifests as the sandbox.
//!
//! A test of a decision belongs here, where it takes milliseconds. A test of requests, events or their order belongs
//! in `tests/e2e`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::DaemonSet, policy::v1::PodDisruptionBudget};
use sandbox::{Object, manifests};
use serde_json::{Value, json};

use super::{
    virtual_cluster::VirtualCluster,
    world::{World, server_type},
};
use crate::{
    api::{
        CapacityBuffer, Meta, NodeClaim,
        condition::Cause,
        names::{label, taint},
    },
    cluster::{Cached, pod::Profiles},
    model::{Node, Pod, Snapshot, cloud::Server},
    plan::{disruption, nodeclaim::drift},
};

pub const MINUTE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(30);

/// Each type's cores, gigabytes and hourly price, as in the sandbox. The price includes the IPv4 address.
const SERVER_TYPES: [(&str, i64, f64, f64); 10] = [
    ("cx23", 2, 4.0, 0.0096),
    ("cx33", 4, 8.0, 0.0144),
    ("cx43", 8, 16.0, 0.0264),
    ("cx53", 16, 32.0, 0.0481),
    ("cax11", 2, 4.0, 0.0104),
    ("cax21", 4, 8.0, 0.0176),
    ("cpx02", 1, 1.0, 0.0104),
    ("cpx22", 2, 4.0, 0.032),
    ("cpx42", 8, 16.0, 0.1122),
    ("ccx13", 2, 8.0, 0.0697),
];

pub struct TestCluster {
    cluster: VirtualCluster,
    /// What was last applied, by kind and name.
    manifests: BTreeMap<(String, String), Value>,
    /// The pool of every claim that there has been, by the claim's name.
    pool_by_claim: BTreeMap<String, String>,
    /// The most claims that there have been at one time.
    pub peak_claims: usize,
}

/// A patch that limits a pool to these server types.
pub fn only_types(server_types: &[&str]) -> Value {
    let requirement = json!({"key": label::INSTANCE_TYPE, "operator": "In", "values": server_types});
    manifests::template_spec(json!({"requirements": [requirement]}))
}

/// A patch for a pool's `spec.disruption`.
pub fn disruption_settings(settings: Value) -> Value {
    json!({"spec": {"disruption": settings}})
}

/// A patch that gives a pool a single disruption budget.
pub fn budget(nodes: &str) -> Value {
    disruption_settings(json!({"budgets": [{"nodes": nodes}]}))
}

/// A pool of the class with the same name, whose nodes are never consolidated.
pub fn steady_pool(name: &str) -> Value {
    manifests::pool(name, name).with(disruption_settings(json!({"consolidateAfter": "Never"})))
}

impl TestCluster {
    pub fn empty() -> Self {
        let server_types = SERVER_TYPES.map(|(name, cores, memory, price)| server_type(name, cores, memory, price));
        Self {
            cluster: VirtualCluster::new(World::new(server_types.into())),
            manifests: BTreeMap::new(),
            pool_by_claim: BTreeMap::new(),
            peak_claims: 0,
        }
    }

    /// A cluster in which the pool `web` runs this many nodes of the type, with one pod on each.
    pub fn running(nodes: u32, server_type: &str) -> Self {
        let mut cluster = Self::empty();
        cluster.deploy("web", nodes, server_type);
        cluster.settle();
        cluster
    }

    /// Applies a class, a pool of one server type and a Deployment, all of this name. A cx23 holds one of the pods.
    pub fn deploy(&mut self, name: &str, replicas: u32, server_type: &str) {
        let in_pool = manifests::template_spec(json!({"nodeSelector": {label::POOL: name}}));
        self.apply(manifests::class(name));
        self.apply(steady_pool(name).with(only_types(&[server_type])));
        self.apply(manifests::deployment(name, replicas, "1500m", "1Gi").with(in_pool));
    }

    /// Creates or replaces the object. Pods that exist already keep their nodes.
    pub fn apply(&mut self, mut manifest: Value) {
        let kind = manifest["kind"].as_str().unwrap().to_owned();
        let name = manifest.name().to_owned();
        match kind.as_str() {
            "HCloudNodeClass" => self.world().set_named_class(&name, manifest["spec"].clone()),
            "NodePool" => self.world().put_pool(&name, manifest["spec"].clone()),
            "Deployment" => self.apply_deployment(&manifest),
            "Pod" => self.apply_pod(manifest.clone()),
            "DaemonSet" => self.cache::<DaemonSet>(&mut manifest),
            "CapacityBuffer" => self.cache::<CapacityBuffer>(&mut manifest),
            "NodeOverlay" => {
                let overlay = Arc::new(serde_json::from_value(manifest.clone()).unwrap());
                self.snapshot_mut().overlays.insert(name.clone(), overlay);
            }
            "PodDisruptionBudget" => self.cache::<PodDisruptionBudget>(&mut manifest),
            other => panic!("a test cluster cannot hold a {other}"),
        }
        self.manifests.insert((kind, name), manifest);
    }

    /// The object as it was last applied.
    pub fn manifest(&self, kind: &str, name: &str) -> Value {
        self.manifests[&(kind.to_owned(), name.to_owned())].clone()
    }

    /// Applies a JSON merge patch.
    pub fn patch(&mut self, kind: &str, name: &str, patch: Value) {
        self.apply(self.manifest(kind, name).with(patch));
    }

    pub fn edit_class(&mut self, name: &str, spec: Value) {
        self.patch("HCloudNodeClass", name, json!({"spec": spec}));
    }

    pub fn annotate_pool(&mut self, name: &str, key: &str, value: &str) {
        let pool = Arc::make_mut(&mut self.snapshot_mut().pools[name]);
        pool.metadata.annotations.get_or_insert_default().insert(key.to_owned(), value.to_owned());
    }

    pub fn scale(&mut self, deployment: &str, replicas: u32) {
        self.patch("Deployment", deployment, json!({"spec": {"replicas": replicas}}));
    }

    fn apply_deployment(&mut self, deployment: &Value) {
        let name = deployment.name();
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": true});
        let replicas = deployment["spec"]["replicas"].as_u64().unwrap();
        for index in 0..replicas {
            let metadata = json!({"name": format!("{name}-{index}"), "ownerReferences": [owner]});
            self.apply_pod(deployment["spec"]["template"].clone().with(json!({"metadata": metadata})));
        }
        let snapshot = self.snapshot_mut();
        let mut surplus = replicas;
        while let Some(pod) = snapshot.pods.remove(&format!("default/{name}-{surplus}")) {
            if let Some(node) = &pod.node {
                snapshot.pod_activity.insert(node.clone(), snapshot.now);
            }
            surplus += 1;
        }
    }

    fn apply_pod(&mut self, manifest: Value) {
        let mut pod = self.world().read_pod(manifest);
        if let Some(existing) = self.snapshot().pods.get(&pod.key()) {
            pod.node = existing.node.clone();
            pod.started = existing.started;
            pod.unschedulable = existing.unschedulable;
        }
        self.world().put_pod(pod);
    }

    /// Stores the object as the controller's cache would.
    pub fn cache<K: Cached>(&mut self, manifest: &mut Value) {
        manifest["metadata"]["namespace"] = json!("default");
        let object: K = serde_json::from_value(manifest.clone()).unwrap();
        let entry = object.trim(&mut Profiles::default()).unwrap();
        K::table(self.snapshot_mut()).insert(format!("default/{}", manifest.name()), Arc::new(entry));
    }

    /// Plans once, carries the plan out, and lets half a minute pass. Returns whether anything is still going on.
    pub fn tick(&mut self) -> bool {
        self.world().detect_drift();
        let is_busy = self.cluster.tick(TICK);
        let claims = &self.cluster.world.snapshot.claims;
        self.peak_claims = self.peak_claims.max(claims.len());
        for (name, claim) in claims {
            self.pool_by_claim.insert(name.clone(), claim.pool_name().unwrap().to_owned());
        }
        is_busy
    }

    /// Runs until nothing has happened for three minutes, which outlasts every default wait before a disruption.
    pub fn settle(&mut self) {
        let mut quiet = Duration::ZERO;
        for _ in 0..1000 {
            quiet = if self.tick() { Duration::ZERO } else { quiet + TICK };
            if quiet >= 3 * MINUTE {
                return;
            }
        }
        panic!("the cluster never comes to rest");
    }

    pub fn world(&mut self) -> &mut World {
        &mut self.cluster.world
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.cluster.world.snapshot
    }

    pub fn snapshot_mut(&mut self) -> &mut Snapshot {
        &mut self.cluster.world.snapshot
    }

    pub fn claim_mut(&mut self, name: &str) -> &mut NodeClaim {
        Arc::make_mut(&mut self.snapshot_mut().claims[name])
    }

    pub fn node_mut(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(&mut self.snapshot_mut().nodes[name])
    }

    pub fn server(&self, name: &str) -> &Server {
        self.snapshot().server_of(&self.snapshot().claims[name]).unwrap()
    }

    pub fn server_mut(&mut self, name: &str) -> &mut Server {
        let id = self.server(name).id;
        Arc::make_mut(&mut self.snapshot_mut().servers[&id])
    }

    /// The names of the pool's claims, oldest first. A claim, its Node and its server share one name.
    pub fn claims_of(&self, pool: &str) -> Vec<String> {
        let claims = self.snapshot().claims.values().filter(|claim| claim.pool_name() == Some(pool));
        claims.map(|claim| claim.name().to_owned()).collect()
    }

    #[track_caller]
    pub fn only_claim_of(&self, pool: &str) -> String {
        let mut claims = self.claims_of(pool);
        assert_eq!(claims.len(), 1, "{pool} has {claims:?}");
        claims.remove(0)
    }

    /// The server types of the pool's nodes, oldest first.
    pub fn types_of(&self, pool: &str) -> Vec<&str> {
        self.claims_of(pool).iter().map(|name| self.server(name).server_type.as_str()).collect()
    }

    /// How many claims the pool has ever had.
    pub fn launches_of(&self, pool: &str) -> usize {
        self.pool_by_claim.values().filter(|owner| *owner == pool).count()
    }

    /// Ticks for this long.
    pub fn run_for(&mut self, duration: Duration) {
        let start = self.snapshot().now;
        while !self.snapshot().has_passed(start, duration) {
            self.tick();
        }
    }

    /// See `VirtualCluster::on_boot`.
    pub fn on_boot(&mut self, change: Option<fn(&mut World, &str)>) {
        self.cluster.on_boot = change;
    }

    pub fn billed(&self) -> f64 {
        self.cluster.billed()
    }

    pub fn evictions(&self) -> usize {
        self.cluster.evictions
    }

    /// The pods with the label `app=<app>` that have a node.
    pub fn running_pods(&self, app: &str) -> Vec<&Pod> {
        let is_of_app = |pod: &Pod| pod.profile.labels.get("app").is_some_and(|value| value == app);
        self.snapshot().pods.values().map(Arc::as_ref).filter(|pod| is_of_app(pod) && pod.node.is_some()).collect()
    }

    /// What the claim's `Drifted` condition should say now.
    pub fn drift_of(&self, name: &str) -> Option<Cause> {
        let claim = &self.snapshot().claims[name];
        drift::of(self.snapshot(), claim).condition(claim)
    }

    /// What the node's `DisruptionBlocked` event would say now.
    pub fn blocker_of(&self, name: &str) -> Option<String> {
        let blocked = disruption::plan(self.snapshot()).blocked;
        blocked.iter().find(|blocked| blocked.target.claim == name).map(|blocked| blocked.cause.to_string())
    }

    #[track_caller]
    pub fn assert_blocked(&self, name: &str, text: &str) {
        let blocker = self.blocker_of(name);
        assert!(blocker.as_ref().is_some_and(|cause| cause.contains(text)), "{name} is blocked by {blocker:?}");
    }

    /// The reasons, as they are stored, of the disruptions that the pool's nodes are marked for.
    pub fn disruption_reasons(&self, pool: &str) -> Vec<String> {
        let mut reasons = Vec::new();
        for name in self.claims_of(pool) {
            if let Some(record) = self.snapshot().nodes.get(&name).and_then(|node| node.disruption_record()) {
                reasons.push(json!(record.reason).as_str().unwrap().to_owned());
            }
        }
        reasons
    }

    /// Asserts that the pool has the one node that it began with, unmarked, and has never launched another.
    #[track_caller]
    pub fn assert_kept(&self, pool: &str) {
        assert_eq!(self.launches_of(pool), 1, "the launches of {pool}");
        let node = &self.snapshot().nodes[&self.only_claim_of(pool)];
        assert!(!node.has_taint(taint::DISRUPTED) && node.disruption_record().is_none(), "{} is marked", node.name);
    }
}
