//! A `World` that is built from manifests and remembers them, so that the checker can judge its plans.

use std::{collections::BTreeMap, sync::Arc};

use sandbox::Object;
use serde_json::{Value, json};

use super::{
    checker::{
        Layout,
        rules::{items, meets_all, name, namespace, text},
    },
    generator::{ARCH, CSI_LOCATION, HOSTNAME, REGION, TYPE, ZONE, default_spread},
};
use crate::{
    api::{CapacityBuffer, NodeOverlay, scheduler_config::SchedulerConfig},
    cluster::{Cached, pod::Profiles},
    model::fleet::Fleet,
    plan::{
        provisioning::{
            self, Provision,
            baseline::{self, Baseline},
            planned_claim::PlannedNodeClaim,
        },
        scheduling::Scheduler,
    },
    simulate::world::{World, server_type},
};

pub const POOL: &str = "karpenter.sh/nodepool";
/// Each with its cores, gigabytes and hourly price.
const TYPES: [(&str, i64, f64, f64); 6] = [
    ("cx23", 2, 4.0, 0.0096),
    ("cx33", 4, 8.0, 0.0144),
    ("cx43", 8, 16.0, 0.0264),
    ("cax11", 2, 4.0, 0.0104),
    ("cax21", 4, 8.0, 0.0176),
    ("ccx13", 2, 8.0, 0.0697),
];

pub struct Scene {
    pub world: World,
    objects: Vec<Value>,
    /// By `namespace/name`.
    pods: BTreeMap<String, Value>,
}

/// The claims of one plan, and the node of each pod that it found room for.
pub struct StoredPlan {
    pub claims: Vec<String>,
    pub placements: BTreeMap<String, String>,
    /// The node of each virtual pod that it found room for.
    pub buffered: Vec<String>,
}

impl Scene {
    pub fn new(manifests: impl IntoIterator<Item = Value>) -> Self {
        let types = TYPES.map(|(name, cores, memory, price)| server_type(name, cores, memory, price));
        let mut scene = Self { world: World::new(types.into()), objects: Vec::new(), pods: BTreeMap::new() };
        let config = json!({"podTopologySpread": {"defaultConstraints": default_spread()}});
        Arc::make_mut(&mut scene.world.snapshot.policy).scheduler_config =
            SchedulerConfig::parse(&config.to_string()).unwrap();
        scene.apply(manifests);
        scene
    }

    pub fn apply(&mut self, manifests: impl IntoIterator<Item = Value>) {
        use k8s_openapi::api::{apps::v1 as apps, core::v1 as core, storage::v1 as storage};
        for mut manifest in manifests {
            let plain = name(&manifest).to_owned();
            let key = format!("{}/{}", namespace(&manifest), name(&manifest));
            match text(&manifest["kind"]) {
                "Pod" => {
                    let pod = self.world.read_pod(manifest.clone());
                    self.world.put_pod(pod);
                    self.pods.insert(key, manifest);
                    continue;
                }
                "NodePool" => self.world.set_pool(&plain, manifest["spec"].clone()),
                "DaemonSet" => {
                    self.cache::<apps::DaemonSet>(key, &manifest);
                    // The checker takes the template for a pod.
                    manifest["spec"]["template"]["metadata"]["namespace"] = namespace(&manifest).into();
                }
                "NodeOverlay" => self.cache::<NodeOverlay>(plain, &manifest),
                "CapacityBuffer" => self.cache::<CapacityBuffer>(key, &manifest),
                "Service" => self.cache::<core::Service>(key, &manifest),
                "PodTemplate" => self.cache::<core::PodTemplate>(key, &manifest),
                "Namespace" => self.cache::<core::Namespace>(plain, &manifest),
                "PersistentVolume" => self.cache::<core::PersistentVolume>(plain, &manifest),
                "PersistentVolumeClaim" => self.cache::<core::PersistentVolumeClaim>(key, &manifest),
                "StorageClass" => self.cache::<storage::StorageClass>(plain, &manifest),
                "PriorityClass" | "RuntimeClass" => {}
                other => panic!("a scene cannot hold a {other}"),
            }
            self.objects.push(manifest);
        }
    }

    fn cache<K: Cached>(&mut self, key: String, manifest: &Value) {
        let entry = serde_json::from_value::<K>(manifest.clone()).unwrap().trim(&mut Profiles::default());
        K::table(&mut self.world.snapshot).insert(key, Arc::new(entry.unwrap()));
    }

    pub fn plan(&self) -> Provision {
        provisioning::plan(&self.world.snapshot)
    }

    /// Plans, and stores the claims.
    pub fn store_plan(&mut self) -> StoredPlan {
        let snapshot = self.world.snapshot.clone();
        let fleet = Fleet::new(&snapshot);
        let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
        let Baseline { outcome, buffered, .. } = Baseline::new(&scheduler);
        let buffered = buffered.on_existing_nodes.iter().map(|(_, node)| fleet[*node].name().to_owned()).collect();
        let on_existing_nodes =
            outcome.on_existing_nodes.iter().map(|(pod, node)| (pod.key(), fleet[*node].name().to_owned()));
        let mut plan = StoredPlan { claims: Vec::new(), placements: on_existing_nodes.collect(), buffered };
        for node in &outcome.new_nodes {
            let planned = PlannedNodeClaim::new(&self.world.snapshot, node);
            let claim = self.world.store_claim(planned);
            for pod in &node.pods {
                if pod.is_virtual() {
                    plan.buffered.push(claim.clone());
                } else {
                    plan.placements.insert(pod.key(), claim.clone());
                }
            }
            plan.claims.push(claim);
        }
        plan
    }

    /// Starts the nodes and binds the pods, and lets the time pass in which a node waits for its pods.
    pub fn carry_out(&mut self, plan: &StoredPlan) {
        self.world.initialize(&plan.claims);
        for (pod, node) in &plan.placements {
            self.world.bind(pod, node);
        }
        self.world.wait(self.world.snapshot.policy.nomination_window * 2);
    }

    /// Has the checker judge the plan, and every type and location that its claims may fall back to.
    pub fn check(&self, plan: &StoredPlan) -> Result<(), String> {
        let snapshot = &self.world.snapshot;
        let claims: Vec<Value> = snapshot.claims.values().map(|claim| json!(**claim)).collect();
        let index = |node: &str| claims.iter().position(|claim| name(claim) == node).unwrap();
        let as_planned = |claim: &Value| {
            let labels = &claim["metadata"]["labels"];
            self.node(claim, text(&labels[TYPE]), text(&labels[REGION]))
        };
        let bound = snapshot.pods.iter().filter_map(|(key, pod)| Some((&self.pods[key], index(pod.node.as_ref()?))));
        let mut layout = Layout {
            objects: &self.objects,
            default_spread: default_spread(),
            nodes: claims.iter().map(as_planned).collect(),
            bound: bound.collect(),
            planned: plan.placements.iter().map(|(pod, node)| (&self.pods[pod], index(node))).collect(),
        };
        layout.check()?;
        // The real pods have passed without the virtual ones. Those must still be able to come after them.
        let templates = self.objects.iter().filter(|it| it["kind"] == "PodTemplate");
        let spare = templates.map(|it| it["template"].clone().with(json!({"metadata": it["metadata"]}))).next();
        if let Some(spare) = &spare {
            let planned = plan.buffered.iter().map(|node| (spare, index(node))).collect();
            let bound = [&layout.bound[..], &layout.planned].concat();
            Layout { bound, planned, ..layout.clone() }
                .check()
                .map_err(|problem| format!("of the buffer, {problem}"))?;
        }
        for node in plan.claims.iter().map(|claim| index(claim)) {
            let claim = &claims[node];
            if layout.planned.iter().all(|(_, other)| *other != node)
                && !plan.buffered.iter().any(|it| index(it) == node)
            {
                return Err(format!("{} is launched for no pod", name(claim)));
            }
            let allowed = |key: &str| {
                let requirement = items(&claim["spec"]["requirements"]).iter().find(|it| it["key"] == key);
                items(&requirement.unwrap()["values"]).iter().map(text)
            };
            for location in allowed(REGION) {
                let blame = |problem| format!("after {} falls back to {location}: {problem}", name(claim));
                for server_type in allowed(TYPE) {
                    layout.nodes[node] = self.node(claim, server_type, location);
                    layout.check_node(node).map_err(blame)?;
                }
                if claim["metadata"]["labels"][REGION] != location {
                    layout.check_neighbours().map_err(blame)?;
                }
            }
            layout.nodes[node] = as_planned(claim);
        }
        Ok(())
    }

    /// The Node that the claim would become, sized by the documented prediction.
    fn node(&self, claim: &Value, server_type: &str, location: &str) -> Value {
        let (_, cores, gigabytes, _) = TYPES.into_iter().find(|known| known.0 == server_type).unwrap();
        let mebibytes = (gigabytes * 1024.0 * 0.93) as i64;
        let zone = ["fsn1-dc14", "nbg1-dc3", "hel1-dc2"].into_iter().find(|zone| zone.starts_with(location)).unwrap();
        let arch = if server_type.starts_with("cax") { "arm64" } else { "amd64" };
        let mut labels = claim["metadata"]["labels"].clone();
        let own = [(HOSTNAME, name(claim)), (TYPE, server_type), (ARCH, arch), (ZONE, zone)];
        for (key, value) in own.into_iter().chain([(REGION, location), (CSI_LOCATION, location)]) {
            labels[key] = value.into();
        }
        let pool = self.objects.iter().rfind(|it| it["kind"] == "NodePool" && labels[POOL] == name(it)).unwrap();
        let overlays = self.objects.iter().filter(|it| it["kind"] == "NodeOverlay").map(|it| &it["spec"]);
        let mut overlays: Vec<_> = overlays.filter(|it| meets_all(&labels, &it["requirements"])).collect();
        overlays.sort_by_key(|it| it["weight"].as_i64());
        let extended =
            overlays.iter().flat_map(|it| it["capacity"].as_object()).fold(json!({}), |all, it| all.with(json!(it)));
        let size = |cpu: i64, memory: i64| {
            json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi"), "pods": "110"}).with(extended.clone())
        };
        json!({
            "metadata": {"name": name(claim), "labels": labels},
            "spec": {"taints": pool["spec"]["template"]["spec"]["taints"]},
            "status": {"capacity": size(cores * 1000, mebibytes), "allocatable": size(cores * 1000 - 100, mebibytes - 200)},
        })
    }
}
