//! A cluster on a virtual clock: the real planner, and models of kube-scheduler and of Hetzner's billing.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::world::World;
use crate::{
    api::{
        Meta,
        names::{annotation, label},
        rollout_records::RolloutRecord,
        span,
        taint::Effect,
    },
    model::{
        Amounts, Node, Pod,
        amounts::{CPU, MEMORY},
        fleet::Fleet,
        node::NodeEdit,
        pod::{PodRef, terms_match, tolerates},
        zone,
    },
    plan::{
        disruption::{self, Command, TargetNode, mark},
        nodeclaim::rollout_state,
        provisioning::{self, planned_claim::PlannedNodeClaim},
    },
};

pub const BOOT: Duration = Duration::from_secs(90);

pub struct VirtualCluster {
    pub world: World,
    booting: Vec<BootingNode>,
    /// What the servers that are gone have cost.
    billed: f64,
    pub evictions: usize,
}

struct BootingNode {
    name: String,
    ready_at: Timestamp,
    /// The pods that it was launched for.
    pods: Vec<PodRef>,
}

/// Every started hour counts.
pub fn bill(hourly: f64, lifetime: Duration) -> f64 {
    hourly * lifetime.as_secs().div_ceil(3600).max(1) as f64
}

/// kube-scheduler's default scores: the emptier the better, and the more even between CPU and memory.
pub fn score(used: Amounts, allocatable: Amounts) -> i64 {
    let [cpu, memory] = [CPU, MEMORY].map(|it| used[it] as f64 / allocatable[it] as f64);
    ((2.0 - (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0) * 1000.0) as i64
}

/// kube-scheduler's filters for resources, node selectors and taints. Rules between pods are not modelled.
fn fits(pod: &Pod, node: &Node, used: Amounts) -> bool {
    let constraints = &pod.profile.constraints;
    let mut hard_taints = node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    (used + pod.requests).fits_in(&node.allocatable)
        && constraints.nodes.as_ref().is_none_or(|terms| terms_match(terms, &node.labels))
        && hard_taints.all(|taint| tolerates(&constraints.tolerations, taint))
}

impl VirtualCluster {
    pub fn new(world: World) -> Self {
        Self { world, booting: Vec::new(), billed: 0.0, evictions: 0 }
    }

    /// Plans once, carries the plan out, and lets `duration` pass. Returns whether anything is still going on.
    pub fn tick(&mut self, duration: Duration) -> bool {
        self.boot();
        self.schedule();
        for planned in provisioning::plan(&self.world.snapshot).claims {
            self.store_claim(planned);
        }
        let commands = disruption::plan(&self.world.snapshot).commands;
        let is_busy = !commands.is_empty() || !self.booting.is_empty();
        for command in commands {
            self.execute(command);
        }
        self.schedule();
        self.world.wait(duration);
        is_busy || self.world.snapshot.nodes.values().any(|node| node.disruption_record().is_some())
    }

    pub fn billed(&self) -> f64 {
        self.billed + self.world.snapshot.claims.keys().map(|name| self.bill_of(name)).sum::<f64>()
    }

    /// Hetzner bills the list price, whatever the claim has recorded.
    fn bill_of(&self, name: &str) -> f64 {
        let snapshot = &self.world.snapshot;
        let claim = &snapshot.claims[name];
        let server_type = snapshot.catalogue.server_type(claim.label(label::INSTANCE_TYPE).unwrap()).unwrap();
        let location = zone::location_of(claim).or(snapshot.server_of(claim).map(|server| server.location.as_str()));
        let price = snapshot.catalogue.price(server_type, location.unwrap(), true).unwrap();
        bill(price.as_f64(), span::between(claim.created(), snapshot.now))
    }

    fn store_claim(&mut self, planned: PlannedNodeClaim) -> String {
        let pods = planned.pods.clone();
        let name = self.world.store_claim(planned);
        let ready_at = span::after(self.world.snapshot.now, BOOT);
        self.booting.push(BootingNode { name: name.clone(), ready_at, pods });
        name
    }

    /// A new node gets the pending pods that were steered to it.
    fn boot(&mut self) {
        let now = self.world.snapshot.now;
        for BootingNode { name, pods, .. } in self.booting.extract_if(.., |node| node.ready_at <= now) {
            self.world.initialize(std::slice::from_ref(&name));
            for key in pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)) {
                if self.world.snapshot.pods.get(&key).is_some_and(|pod| pod.is_waiting()) {
                    self.world.bind(&key, &name);
                }
            }
        }
    }

    /// Binds the pending pods, largest first, as that is the order of evictions.
    fn schedule(&mut self) {
        let snapshot = self.world.snapshot.clone();
        let mut fleet = Fleet::new(&snapshot);
        fleet.waiting.sort_by_key(|pod| Reverse(pod.requests));
        let serving = fleet.state_nodes.iter().filter(|state_node| state_node.is_serving());
        let mut nodes: Vec<(&Node, Amounts)> =
            serving.map(|it| (it.node.unwrap(), it.pods.iter().map(|pod| pod.requests).sum())).collect();
        for pod in &fleet.waiting {
            let fitting = nodes.iter_mut().filter(|(node, used)| fits(pod, node, *used));
            if let Some((node, used)) = fitting.max_by_key(|(node, used)| score(*used + pod.requests, node.allocatable))
            {
                *used = *used + pod.requests;
                self.world.bind(&pod.key(), &node.name);
            }
        }
    }

    fn edit(&mut self, targets: &[TargetNode], edit: impl Fn(&Node) -> NodeEdit) {
        for target in targets {
            let node = Arc::make_mut(self.world.snapshot.nodes.get_mut(&target.node).unwrap());
            let NodeEdit { annotations, taints, .. } = edit(node);
            if let Some(taints) = taints {
                node.taints = taints;
            }
            for (key, value) in annotations {
                match value {
                    Some(value) => node.annotations.insert(key, value),
                    None => node.annotations.remove(&key),
                };
            }
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Begin { targets, mut record, new_claims, backoff } => {
                for planned in new_claims {
                    record.replacements.push(self.store_claim(planned));
                }
                self.edit(&targets, |node| mark::mark_disrupted(node, &record));
                if let Some((pool, attempt)) = backoff {
                    self.world.annotate_pool(&pool, annotation::CONSOLIDATION, &attempt);
                }
            }
            Command::Finish { targets, record } => {
                for target in targets {
                    if record.reason.is_rollout() {
                        self.prove_specs_of(&target.claim);
                    }
                    self.delete(&target.claim);
                }
            }
            Command::Delete { claim, .. } => self.delete(&claim),
            Command::Release { targets, discard, .. } => {
                self.edit(&targets, mark::release);
                for claim in discard {
                    self.delete(&claim);
                }
            }
        }
    }

    /// Here a pod is Ready as soon as it has a node.
    fn prove_specs_of(&mut self, claim: &str) {
        let snapshot = &self.world.snapshot;
        let pool = snapshot.pool_of(&snapshot.claims[claim]).unwrap();
        let record = RolloutRecord { proven: true, ..rollout_state::of(snapshot, pool) };
        let name = pool.name().to_owned();
        self.world.annotate_pool(&name, annotation::ROLLOUT, &record);
    }

    fn delete(&mut self, name: &str) {
        self.billed += self.bill_of(name);
        self.booting.retain(|node| node.name != name);
        let evicted: Vec<Pod> = self.world.snapshot.pods_on(name).map(|pod| Pod::clone(pod)).collect();
        self.evictions += evicted.len();
        for pod in evicted {
            self.world.put_pod(Pod { node: None, unschedulable: true, ..pod });
        }
        let snapshot = &mut self.world.snapshot;
        snapshot.nodes.remove(name);
        if let Some(id) = snapshot.claims.remove(name).and_then(|claim| claim.server_id()) {
            snapshot.servers.remove(&id);
        }
    }
}
