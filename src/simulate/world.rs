//! A snapshot to plan on, and the changes that carrying out a plan would make to it. The benchmarks use it too.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use clap::Parser;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, NodePool, Price,
        condition::{self, State},
        names, span,
    },
    cluster::pod::{self, Profiles},
    model::{
        Pod, Snapshot,
        billing::Tariff,
        cloud::{Catalogue, Listing, Server, ServerType},
        fleet::Fleet,
    },
    plan::{nodeclaim::drift, provisioning::planned_claim::PlannedNodeClaim},
    preview::projection,
    runtime::settings::Planning,
};

pub const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
/// 2027-01-01, at midnight UTC.
pub const START: Timestamp = Timestamp::constant(1_798_761_600, 0);
const IMAGE_ID: i64 = 1;

#[derive(Parser)]
struct Defaults {
    #[command(flatten)]
    planning: Planning,
}

pub struct World {
    pub snapshot: Snapshot,
    profiles: Profiles,
    serial: i64,
}

/// Sold everywhere. The price includes the IPv4 address.
pub fn server_type(name: &str, cores: i64, memory_gb: f64, hourly: f64) -> ServerType {
    ServerType {
        name: name.to_owned(),
        cores,
        memory_gb,
        disk_gb: 80,
        cpu_type: if name.starts_with("ccx") { "dedicated" } else { "shared" }.to_owned(),
        architecture: if name.starts_with("cax") { "arm" } else { "x86" }.to_owned(),
        prices: LOCATIONS
            .map(|location| (location.to_owned(), Tariff::of_hourly(Price((hourly * 1e6).round() as i64))))
            .into(),
        locations: LOCATIONS.map(|location| (location.to_owned(), Listing::default())).into(),
    }
}

impl World {
    /// With a ready class named `default`, and no pool.
    pub fn new(server_types: Vec<ServerType>) -> Self {
        let locations = LOCATIONS.map(|location| (location.to_owned(), "eu-central".to_owned())).into();
        let catalogue = Arc::new(Catalogue { server_types, locations, ..Catalogue::default() });
        let policy = Arc::new(Defaults::parse_from(["world"]).planning.policy("world"));
        let snapshot = Snapshot { now: START, catalogue, policy, ..Snapshot::default() };
        let mut world = Self { snapshot, profiles: Profiles::default(), serial: 0 };
        world.set_class(json!({"locations": LOCATIONS, "imageSelector": {"family": "ubuntu"}}));
        world
    }

    /// Creates or edits the class `default`.
    pub fn set_class(&mut self, spec: Value) {
        self.set_named_class("default", spec);
    }

    /// Creates or edits a class, which is ready at once and has an image for both architectures.
    pub fn set_named_class(&mut self, name: &str, spec: Value) {
        let images = ["x86", "arm"].map(|architecture| json!({"architecture": architecture, "imageID": IMAGE_ID}));
        let class =
            json!({"metadata": {"name": name, "generation": 1}, "spec": spec, "status": {"resolvedImages": images}});
        let mut class: HCloudNodeClass = serde_json::from_value(class).unwrap();
        class.status.get_or_insert_default().conditions.set(condition::READY, State::True, 1, self.snapshot.now);
        self.snapshot.classes.insert(name.to_owned(), Arc::new(class.resolved()));
    }

    /// Creates or edits a pool of the class `default`. `spec` needs no `nodeClassRef` or `requirements`.
    pub fn set_pool(&mut self, name: &str, mut spec: Value) {
        let node = &mut spec["template"]["spec"];
        node["nodeClassRef"] = json!({"group": names::CLASS_GROUP, "kind": names::CLASS_KIND, "name": "default"});
        if node["requirements"].is_null() {
            node["requirements"] = json!([]);
        }
        self.put_pool(name, spec);
    }

    /// Creates or edits a pool from a complete spec.
    pub fn put_pool(&mut self, name: &str, spec: Value) {
        let pool: NodePool =
            serde_json::from_value(json!({"metadata": {"name": name, "uid": name}, "spec": spec})).unwrap();
        self.snapshot.pools.insert(name.to_owned(), Arc::new(pool));
    }

    pub fn annotate_pool(&mut self, name: &str, key: &str, record: &impl serde::Serialize) {
        let pool = Arc::make_mut(&mut self.snapshot.pools[name]);
        pool.metadata.annotations.get_or_insert_default().insert(key.to_owned(), json!(record).to_string());
    }

    /// Reads a Pod manifest as the cache would, and takes it to be unschedulable unless it has a node.
    pub fn read_pod(&mut self, mut manifest: Value) -> Pod {
        if manifest["metadata"]["namespace"].is_null() {
            manifest["metadata"]["namespace"] = json!("default");
        }
        let pod = pod::trim(serde_json::from_value(manifest).unwrap(), &mut self.profiles);
        Pod { unschedulable: pod.node.is_none(), running: true, ready: true, ..pod }
    }

    pub fn put_pod(&mut self, pod: Pod) {
        self.snapshot.pods.insert(pod.key(), Arc::new(pod));
    }

    pub fn bind(&mut self, key: &str, node: &str) {
        let pod = Arc::make_mut(self.snapshot.pods.get_mut(key).unwrap());
        pod.node = Some(node.to_owned());
        pod.unschedulable = false;
        pod.started = Some(self.snapshot.now);
        self.snapshot.pod_activity.insert(node.to_owned(), self.snapshot.now);
    }

    pub fn wait(&mut self, duration: Duration) {
        self.snapshot.now = span::after(self.snapshot.now, duration);
    }

    /// Stores the planned claim, and returns its name.
    pub fn store_claim(&mut self, planned: PlannedNodeClaim) -> String {
        self.serial += 1;
        let mut claim = planned.into_claim(&format!("{:05}", self.serial));
        claim.metadata.creation_timestamp = Some(self.snapshot.now.into());
        let name = claim.name().to_owned();
        self.snapshot.claims.insert(name.clone(), Arc::new(claim));
        name
    }

    /// Gives the claims their servers, and Ready Nodes of their name and of the predicted size.
    pub fn initialize(&mut self, names: &[String]) {
        projection::initialize(&mut self.snapshot, names.iter().map(String::as_str));
        for id in names.iter().filter_map(|name| self.snapshot.claims[name].server_id()) {
            for (_, address) in &mut Arc::make_mut(&mut self.snapshot.servers[&id]).networks {
                address.get_or_insert(Ipv4Addr::new(10, 0, 1, 2));
            }
        }
    }

    /// Launches the claims, and binds their pods as planned.
    pub fn carry_out(&mut self, planned_claims: Vec<PlannedNodeClaim>) {
        let mut names = Vec::new();
        for planned in planned_claims {
            let pods = planned.pods.clone();
            let name = self.store_claim(planned);
            for pod in pods {
                self.bind(&format!("{}/{}", pod.namespace, pod.name), &name);
            }
            names.push(name);
        }
        self.initialize(&names);
    }

    /// Lists the servers, and brings each claim's hash annotations and `Drifted` condition up to date.
    pub fn detect_drift(&mut self) {
        let snapshot = &mut self.snapshot;
        let now = snapshot.now;
        for (id, server) in snapshot.servers.clone() {
            snapshot.servers.insert(id, Arc::new(Server { seen: now, ..Server::clone(&server) }));
        }
        for (name, claim) in snapshot.claims.clone() {
            let mut claim = NodeClaim::clone(&claim);
            let stamps = drift::restamp(snapshot, &claim);
            claim.metadata.annotations.get_or_insert_default().extend(stamps);
            let cause = drift::of(snapshot, &claim).condition(&claim);
            claim.status.get_or_insert_default().conditions.set_or_remove(condition::DRIFTED, cause, 0, now);
            snapshot.claims.insert(name, Arc::new(claim));
        }
    }

    /// The hourly price of all claims together.
    pub fn hourly_cost(&self) -> f64 {
        Fleet::new(&self.snapshot)
            .state_nodes
            .iter()
            .filter_map(|state_node| state_node.price(&self.snapshot))
            .sum::<Price>()
            .as_f64()
    }
}
