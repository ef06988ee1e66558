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
        billing::Bill,
        fleet::Fleet,
        node::NodeEdit,
        pod::{PodRef, terms_match, tolerates},
        zone,
    },
    plan::{
        disruption::{self, Command, Decision, Retaint, TargetNode, mark},
        nodeclaim::rollout_state,
        provisioning::{self, planned_claim::PlannedNodeClaim, returning_demand},
    },
};

pub const BOOT: Duration = Duration::from_secs(90);

pub struct VirtualCluster {
    pub world: World,
    booting: Vec<BootingNode>,
    /// What the servers that are gone have cost.
    billed: f64,
    pub evictions: usize,
    /// Changes each new node, which it gets by name, in a way that the planner does not foresee.
    pub on_boot: Option<fn(&mut World, &str)>,
}

struct BootingNode {
    name: String,
    ready_at: Timestamp,
    /// The pods that it was launched for.
    pods: Vec<PodRef>,
}

/// kube-scheduler's default scores: the emptier the better, and the more even between CPU and memory.
pub fn score(used: Amounts, allocatable: Amounts) -> i64 {
    let [cpu, memory] = [CPU, MEMORY].map(|it| used[it] as f64 / allocatable[it] as f64);
    ((2.0 - (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0) * 1000.0) as i64
}

/// kube-scheduler's filters for resources, node selectors and taints. Rules between pods are not modelled, and of an
/// extended resource only whether the node has enough for one pod.
fn fits(pod: &Pod, node: &Node, used: Amounts) -> bool {
    let constraints = &pod.profile.constraints;
    let mut hard_taints = node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    (used + pod.requests).fits_in(&node.allocatable)
        && constraints.nodes.as_ref().is_none_or(|terms| terms_match(terms, &node.labels))
        && pod.profile.extended.iter().all(|(name, amount)| node.extended.get(name) >= Some(amount))
        && hard_taints.all(|taint| tolerates(&constraints.tolerations, taint))
}

/// kube-scheduler weighs `PreferNoSchedule` taints three times as heavily as either score, so they decide first.
fn is_preferred(pod: &Pod, node: &Node) -> bool {
    node.taints.iter().all(|taint| tolerates(&pod.profile.constraints.tolerations, taint))
}

impl VirtualCluster {
    pub fn new(world: World) -> Self {
        Self { world, booting: Vec::new(), billed: 0.0, evictions: 0, on_boot: None }
    }

    /// Plans once, carries the plan out, and lets `duration` pass. Returns whether anything is still going on.
    pub fn tick(&mut self, duration: Duration) -> bool {
        self.boot();
        self.schedule();
        let provision = provisioning::plan(&self.world.snapshot);
        for planned in provision.claims {
            self.store_claim(planned);
        }
        for annotation in provision.annotations {
            annotation.apply(&mut self.world.snapshot);
        }
        let Decision { commands, retaints, .. } = disruption::plan(&self.world.snapshot);
        for Retaint { target, unneeded_since } in retaints {
            self.edit(&[target], |node| mark::retaint(node, unneeded_since));
        }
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
        let tariff = snapshot.catalogue.tariff(server_type, location.unwrap(), true).unwrap();
        Bill { tariff, created: claim.created() }.until(snapshot.now).as_f64()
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
            if let Some(on_boot) = self.on_boot {
                on_boot(&mut self.world, &name);
            }
            for key in pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)) {
                let snapshot = &self.world.snapshot;
                let used = snapshot.pods_on(&name).map(|pod| pod.requests).sum();
                if snapshot.pods.get(&key).is_some_and(|it| it.is_waiting() && fits(it, &snapshot.nodes[&name], used)) {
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
            let rank = |node: &Node, used| (is_preferred(pod, node), score(used + pod.requests, node.allocatable));
            if let Some((node, used)) = fitting.max_by_key(|(node, used)| rank(node, *used)) {
                *used = *used + pod.requests;
                self.world.bind(&pod.key(), &node.name);
            }
        }
    }

    fn edit(&mut self, targets: &[TargetNode], edit: impl Fn(&Node) -> NodeEdit) {
        for target in targets {
            let node = Arc::make_mut(self.world.snapshot.nodes.get_mut(&target.node).unwrap());
            edit(node).apply_to(node);
        }
    }

    fn execute(&mut self, command: Command) {
        match command {
            Command::Begin { targets, mut record, new_claims, backoff, .. } => {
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
                    if record.reason.saves_money() {
                        self.note_paid_time(&target.claim);
                    }
                    self.delete(&target.claim);
                }
            }
            Command::Delete { claim, .. } => self.delete(&claim),
            Command::Release { targets, discard, .. } => {
                self.edit(&targets, mark::release);
                for claim in discard {
                    self.note_paid_time(&claim);
                    self.delete(&claim);
                }
            }
        }
    }

    fn note_paid_time(&mut self, claim: &str) {
        let snapshot = &mut self.world.snapshot;
        if let Some(annotation) = returning_demand::record_before_removing(snapshot, &snapshot.claims[claim]) {
            annotation.apply(snapshot);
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
        for pod in evicted {
            if pod.belongs_to_node() {
                self.world.snapshot.pods.remove(&pod.key());
                continue;
            }
            self.evictions += 1;
            self.world.put_pod(Pod { node: None, started: None, unschedulable: true, ..pod });
        }
        let snapshot = &mut self.world.snapshot;
        snapshot.nodes.remove(name);
        if let Some(id) = snapshot.claims.remove(name).and_then(|claim| claim.server_id()) {
            snapshot.servers.remove(&id);
        }
    }
}
