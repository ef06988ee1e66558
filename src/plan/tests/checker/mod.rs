//! Judges a plan by kube-scheduler's filters, from manifests alone. It shares no code with the planner.

mod neighbours;
pub mod rules;

use std::collections::BTreeSet;

use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};
use rules::*;
use serde_json::Value;

const MOST_VOLUMES: usize = 16;
const ORDERS_TRIED: usize = 200;

/// A pod, and the index of its node.
pub type PodOnNode<'a> = (&'a Value, usize);

#[derive(Clone, Default)]
pub struct Layout<'a> {
    /// Pools, DaemonSets, Services, namespaces and everything about volumes.
    pub objects: &'a [Value],
    /// kube-scheduler's `defaultConstraints`.
    pub default_spread: Value,
    pub nodes: Vec<Value>,
    pub bound: Vec<PodOnNode<'a>>,
    pub planned: Vec<PodOnNode<'a>>,
}

impl<'a> Layout<'a> {
    pub fn check(&self) -> Result<(), String> {
        (0..self.nodes.len()).try_for_each(|node| self.check_node(node))?;
        self.check_limits()?;
        self.check_neighbours()
    }

    /// Everything that depends on one node alone.
    pub fn check_node(&self, index: usize) -> Result<(), String> {
        let node = &self.nodes[index];
        let fail = |problem: String| Err(format!("{problem} on {} {}", name(node), labels(node)));
        let mut present: Vec<_> = self.daemons_on(index).collect();
        present.extend(self.bound.iter().filter(|(_, node)| *node == index).map(|(pod, _)| *pod));
        for &(pod, _) in self.planned.iter().filter(|(_, node)| *node == index) {
            let spec = &pod["spec"];
            let filters = [
                ("node affinity", wants_node(spec, node)),
                ("taints", tolerates_node(spec, node)),
                ("host ports", !present.iter().any(|other| ports_collide(spec, &other["spec"]))),
                ("volume topology", self.claims_of(pod).all(|claim| self.can_mount(claim, node))),
            ];
            if let Some((filter, _)) = filters.iter().find(|(_, passes)| !passes) {
                return fail(format!("{} fails {filter}", name(pod)));
            }
            present.push(pod);
        }
        let claims: BTreeSet<_> =
            present.iter().flat_map(|pod| self.claims_of(pod)).map(|claim| (namespace(claim), name(claim))).collect();
        if claims.len() > MOST_VOLUMES {
            return fail("too many volumes".to_owned());
        }
        let mut used = Resources::new();
        for pod in &present {
            add(&mut used, &requests(&pod["spec"]));
        }
        let room = resources(&node["status"]["allocatable"]);
        if let Some((resource, _)) = used.iter().find(|(name, amount)| **amount > *room.get(*name).unwrap_or(&0)) {
            return fail(format!("too little {resource}"));
        }
        match self.all("NodePool").find(|pool| is_of_pool(node, pool)) {
            Some(pool) if !meets_all(labels(node), &pool["spec"]["template"]["spec"]["requirements"]) => {
                fail("the pool's requirements are not met".to_owned())
            }
            _ => Ok(()),
        }
    }

    fn daemons_on(&self, index: usize) -> impl Iterator<Item = &'a Value> {
        let node = &self.nodes[index];
        let daemons = self.all("DaemonSet").map(|set| &set["spec"]["template"]);
        daemons.filter(|pod| wants_node(&pod["spec"], node) && tolerates_node(&pod["spec"], node))
    }

    pub fn check_limits(&self) -> Result<(), String> {
        for pool in self.all("NodePool") {
            let mut total = Resources::new();
            for node in self.nodes.iter().filter(|node| is_of_pool(node, pool)) {
                add(&mut total, &resources(&node["status"]["capacity"]));
                *total.entry("nodes".to_owned()).or_default() += 1000;
            }
            for (resource, limit) in resources(&pool["spec"]["limits"]) {
                if total.get(&resource).is_some_and(|total| *total > limit) {
                    return Err(format!("{} is over its limit on {resource}", name(pool)));
                }
            }
        }
        Ok(())
    }

    /// Looks for an order in which kube-scheduler would admit every pod. Those that get stuck go first next time.
    pub fn check_neighbours(&self) -> Result<(), String> {
        let daemons = (0..self.nodes.len()).flat_map(|node| self.daemons_on(node).map(move |pod| (pod, node)));
        let settled: Vec<PodOnNode> = daemons.chain(self.bound.iter().copied()).collect();
        let mut order = self.planned.clone();
        let mut problem = String::new();
        let mut rng = StdRng::seed_from_u64(0);
        for _ in 0..ORDERS_TRIED {
            let mut running = settled.clone();
            let mut waiting = order;
            while let Some(next) = waiting.iter().position(|placed| self.objection(*placed, &running).is_none()) {
                running.push(waiting.remove(next));
            }
            let Some(&stuck) = waiting.first() else { return Ok(()) };
            let objection = self.objection(stuck, &running).unwrap_or_default();
            problem = format!("{} fails {objection} on {}", name(stuck.0), name(&self.nodes[stuck.1]));
            waiting.shuffle(&mut rng);
            running[settled.len()..].shuffle(&mut rng);
            waiting.extend(&running[settled.len()..]);
            order = waiting;
        }
        Err(problem)
    }

    fn all(&self, kind: &'static str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.objects.iter().filter(move |object| object["kind"] == kind)
    }

    fn named(&self, kind: &'static str, wanted: &Value) -> Option<&'a Value> {
        self.all(kind).find(|object| object["metadata"]["name"] == *wanted)
    }

    fn claims_of(&self, pod: &'a Value) -> impl Iterator<Item = &'a Value> {
        let wanted = items(&pod["spec"]["volumes"]).iter().map(|volume| &volume["persistentVolumeClaim"]["claimName"]);
        wanted.map(move |wanted| {
            let is_it = |claim: &&Value| claim["metadata"]["name"] == *wanted && namespace(claim) == namespace(pod);
            self.all("PersistentVolumeClaim").find(is_it).unwrap()
        })
    }

    fn can_mount(&self, claim: &Value, node: &Value) -> bool {
        if let Some(volume) = self.named("PersistentVolume", &claim["spec"]["volumeName"]) {
            return node_selector_allows(&volume["spec"]["nodeAffinity"]["required"], node);
        }
        let terms =
            items(&self.named("StorageClass", &claim["spec"]["storageClassName"]).unwrap()["allowedTopologies"]);
        terms.is_empty() || terms.iter().any(|term| meets_all(labels(node), &term["matchLabelExpressions"]))
    }
}

fn is_of_pool(node: &Value, pool: &Value) -> bool {
    labels(node)["karpenter.sh/nodepool"] == name(pool)
}
