//! Packing problems with known costs.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use sandbox::{Object, Sandbox, manifests};
use serde::Deserialize;
use serde_json::{Value, json};
use zimmerer::{
    api::hash,
    model::Pod,
    simulate::world::{World, server_type},
};

#[derive(Clone, Deserialize)]
pub struct Case {
    pub name: String,
    pub offerings: Vec<Offering>,
    pub pods: Vec<Pods>,
    pub best_known_hourly: f64,
}

#[derive(Clone, Deserialize)]
pub struct Offering {
    #[serde(rename = "type")]
    pub name: String,
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub pods: i64,
    pub hourly: f64,
}

#[derive(Clone, Deserialize)]
pub struct Pods {
    pub cpu_milli: i64,
    pub memory_mib: i64,
    pub count: usize,
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Case>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let cases: Option<Vec<Case>> = serde_json::from_str(&text).ok();
    cases.filter(|cases| !cases.is_empty()).with_context(|| format!("{} does not hold packing cases", path.display()))
}

/// A pod that a controller would make again.
pub fn manifest(app: &str, cpu_milli: i64, memory_mib: i64) -> Value {
    let requests = json!({"cpu": format!("{cpu_milli}m"), "memory": format!("{memory_mib}Mi")});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
    json!({
        "metadata": {"labels": {"app": app}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
    })
}

impl Case {
    pub fn size(&self) -> usize {
        self.pods.iter().map(|pods| pods.count).sum()
    }

    /// Gives each node of the sandbox exactly the room that the case gives its type.
    pub fn size_nodes_of(&self, sandbox: &Sandbox) {
        sandbox.kubelets.configure(|kubelet| {
            kubelet.memory_share = Some(0.93);
            kubelet.reserved_millicores = 100;
            kubelet.reserved_memory_mib = 100;
        });
    }

    /// The manifest of a pool of the case's server types.
    pub fn pool(&self) -> Value {
        let names: Vec<&str> = self.offerings.iter().map(|offering| &*offering.name).collect();
        let requirement = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": names});
        manifests::pool("default", "default").with(manifests::template_spec(json!({"requirements": [requirement]})))
    }

    /// A cluster with one pool, in which every pod of the case is pending.
    pub fn world(&self) -> World {
        let advertised =
            |it: &Offering| server_type(&it.name, it.cpu_milli / 1000 + 1, it.memory_mib as f64 / 900.0, it.hourly);
        let mut world = World::new(self.offerings.iter().map(advertised).collect());
        // The case's sizes are given to the planner as learned ones, so that it uses them to the byte.
        let size = |it: &Offering| {
            let cpu = format!("{}m", it.cpu_milli);
            let memory = format!("{}Mi", it.memory_mib);
            let size = json!({"cpu": cpu, "memory": memory, "pods": it.pods, "ephemeral-storage": "60Gi"});
            (it.name.clone(), serde_json::from_value(json!({"capacity": size, "allocatable": size})).unwrap())
        };
        let class = Arc::make_mut(world.snapshot.classes.get_mut("default").unwrap());
        let learned = &mut class.status.get_or_insert_default().learned;
        learned.sizing = hash::sizing(&class.spec);
        learned.server_types = self.offerings.iter().map(size).collect();
        world.set_pool("default", json!({}));
        for (index, pods) in self.pods.iter().enumerate() {
            let template = world.read_pod(manifest(&format!("app-{index}"), pods.cpu_milli, pods.memory_mib));
            for replica in 0..pods.count {
                world.put_pod(Pod { name: format!("app-{index}-{replica}"), ..template.clone() });
            }
        }
        world
    }
}
