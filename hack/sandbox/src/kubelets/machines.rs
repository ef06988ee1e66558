//! Follows each server from boot to deletion, and keeps its Node in step.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Duration, Instant, sleep};

use super::node::{self, Readiness};
use super::{CONCURRENT_WRITES, Controls, Join, NodeWrites, Settings};
use crate::cluster::Cluster;
use crate::hetzner::{Hetzner, Server};
use crate::object::Object;

const TICK: Duration = Duration::from_millis(50);

pub async fn run(cluster: Cluster, hetzner: Hetzner, controls: Arc<Mutex<Controls>>, node_writes: NodeWrites) {
    let mut machines = HashMap::new();
    loop {
        let guard = node_writes.lock().await;
        observe(&mut machines, hetzner.servers());
        take_steps(&mut machines, &cluster, &controls).await;
        drop(guard);
        sleep(TICK).await;
    }
}

fn observe(machines: &mut HashMap<i64, Machine>, servers: Vec<Server>) {
    for machine in machines.values_mut() {
        machine.exists = false;
    }
    for server in servers {
        let machine = machines.entry(server.id).or_insert_with(|| Machine::new(server.clone()));
        if !server.running() {
            machine.running_since = None;
        } else if machine.running_since.is_none() {
            machine.running_since = Some(Instant::now());
        }
        machine.exists = true;
        machine.server = server;
    }
    machines.retain(|_, machine| machine.exists || machine.node.is_some());
}

async fn take_steps(machines: &mut HashMap<i64, Machine>, cluster: &Cluster, controls: &Mutex<Controls>) {
    let settings;
    let mut writes = Vec::new();
    {
        let mut controls = controls.lock();
        settings = controls.settings.clone();
        for machine in machines.values_mut() {
            if let Some(step) = machine.next_step(&mut controls) {
                writes.push(machine.take(step, cluster, &settings));
            }
        }
    }
    // A step that failed, on a conflict or a restarting API server, comes up again at the next tick.
    stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).count().await;
}

struct Machine {
    server: Server,
    exists: bool,
    running_since: Option<Instant>,
    /// Once the join rule has let a server in, a later rule does not affect it.
    joined: bool,
    /// Kept when someone deletes the Node, because a kubelet registers only as it starts.
    node: Option<Registered>,
}

struct Registered {
    name: String,
    uid: String,
    readiness: Readiness,
    initialized: bool,
}

enum Step {
    /// Registers the Node first if there is none.
    Report(Readiness),
    Initialize,
    DeleteNode,
}

impl Machine {
    fn new(server: Server) -> Self {
        Self { server, exists: true, running_since: None, joined: false, node: None }
    }

    fn next_step(&mut self, controls: &mut Controls) -> Option<Step> {
        if self.exists && controls.rejoining.remove(&self.server.name) {
            self.node = None;
        }
        let wanted = self.readiness(controls);
        let Some(node) = &self.node else {
            return (wanted != Readiness::Unknown).then_some(Step::Report(wanted));
        };
        if node.readiness != wanted {
            Some(Step::Report(wanted))
        } else if !self.exists {
            controls.settings.deletes_nodes.then_some(Step::DeleteNode)
        } else {
            (!node.initialized && controls.settings.initializes_nodes).then_some(Step::Initialize)
        }
    }

    fn readiness(&mut self, controls: &Controls) -> Readiness {
        let booted = |since: Instant| self.node.is_some() || since.elapsed() >= controls.settings.boot_delay;
        if !self.exists || !self.running_since.is_some_and(booted) {
            return Readiness::Unknown;
        }
        let join = if self.joined { Join::Joins } else { (controls.join_rule)(&self.server) };
        self.joined = join == Join::Joins;
        match join {
            Join::NeverRegisters if self.node.is_none() => Readiness::Unknown,
            Join::Joins if !controls.not_ready.contains(&self.server.name) => Readiness::Ready,
            _ => Readiness::NotReady,
        }
    }

    async fn take(&mut self, step: Step, cluster: &Cluster, settings: &Settings) -> kube::Result<()> {
        let Some(registered) = &mut self.node else {
            if let Step::Report(readiness) = step {
                self.node = register(cluster, &self.server, readiness, settings).await?;
            }
            return Ok(());
        };
        // A Node of the same name with another UID is not this server's.
        let own = cluster.try_get("Node", &registered.name).await?.filter(|node| node.uid() == registered.uid);
        match step {
            Step::Report(readiness) => {
                if let Some(node) = own {
                    node::report(cluster, &node, readiness).await?;
                }
                registered.readiness = readiness;
            }
            Step::Initialize => {
                if let Some(node) = own {
                    cluster.try_apply(node::csi_node(&node, &self.server)).await?;
                    cluster.try_patch("Node", node.name(), node::initialization(&node, &self.server, settings)).await?;
                }
                registered.initialized = true;
            }
            Step::DeleteNode => {
                if let Some(node) = own {
                    cluster.try_delete("Node", node.name(), json!({"preconditions": {"uid": node.uid()}})).await?;
                }
                self.node = None;
            }
        }
        Ok(())
    }
}

/// Creates the Node, or takes over one that exists for this server. Returns `None` while the name is not free.
async fn register(
    cluster: &Cluster,
    server: &Server,
    readiness: Readiness,
    settings: &Settings,
) -> kube::Result<Option<Registered>> {
    let node = match cluster.try_get("Node", &server.name).await? {
        None => cluster.try_create(node::registration(server, readiness, settings)).await?,
        Some(node) => {
            let is_anothers = node["spec"]["providerID"].as_str().is_some_and(|id| id != node::provider_id(server));
            if is_anothers || node.is_deleting() {
                return Ok(None);
            }
            node::report(cluster, &node, readiness).await?;
            node
        }
    };
    Ok(Some(Registered { name: server.name.clone(), uid: node.uid().to_owned(), readiness, initialized: false }))
}
