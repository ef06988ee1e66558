//! Seeded random workloads that mix every scheduling constraint, as manifests that an API server accepts.

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ARCH: &str = "kubernetes.io/arch";
pub const TYPE: &str = "node.kubernetes.io/instance-type";
pub const CSI_LOCATION: &str = "csi.hetzner.cloud/location";
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const FUSE: &str = "example.com/fuse";
const TEAM: &str = "example.com/team";
const RANK: &str = "example.com/rank";
const LOCATIONS: [&str; 3] = ["fsn1", "nbg1", "hel1"];
const ZONES: [&str; 3] = ["fsn1-dc14", "nbg1-dc3", "hel1-dc2"];
const TYPES: [&str; 6] = ["cx23", "cx33", "cx43", "cax11", "cax21", "ccx13"];
const TEAMS: [&str; 2] = ["red", "blue"];

/// Its pools use the class `default`, which must offer the three European locations.
pub struct Workload {
    /// Everything but the pods, in an order in which it can be applied.
    pub objects: Vec<Value>,
    /// The second wave adds to the apps of the first, and brings new ones.
    pub waves: [Vec<Value>; 2],
    /// What the Nodes of each server type report, as the overlays among `objects` foretell.
    pub extended: Value,
    /// A PodTemplate and its CapacityBuffer, both named `spare`.
    pub buffer: [Value; 2],
}

/// The default topology spread that the workloads' Services are meant for.
pub fn default_spread() -> Value {
    json!([{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}])
}

pub fn workload(seed: u64) -> Workload {
    let mut dice = Dice { rng: StdRng::seed_from_u64(seed), seed, objects: Vec::new() };
    dice.add_fixtures();
    for index in 0..dice.between(1, 3) {
        dice.add_pool(index);
    }
    for index in 0..dice.between(0, 2) {
        dice.add_daemon_set(index);
    }
    let mut waves = [Vec::new(), Vec::new()];
    for app in 0..dice.between(3, 7) {
        let template = dice.app(app);
        let volumes = if dice.chance(20) { dice.pick(&[1, 1, 2, 6]) } else { 0 };
        let replicas = [if dice.chance(85) { dice.between(1, 6) } else { 0 }, dice.between(0, 3)];
        for (wave, pods) in waves.iter_mut().enumerate() {
            for replica in 0..replicas[wave] {
                let mut pod = template.clone();
                pod["metadata"]["name"] = format!("app{app}-{wave}-{replica}").into();
                pod["metadata"]["labels"]["revision"] = wave.to_string().into();
                for index in 0..volumes {
                    dice.add_volume(&mut pod, index);
                }
                pods.push(pod);
            }
        }
    }
    let extended = dice.add_overlays();
    for app in 0..7 {
        let mut pods: Vec<&mut Value> = waves.iter_mut().flatten().collect();
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == format!("app{app}"));
        dice.add_needs(&mut pods);
    }
    let buffer = dice.buffer();
    Workload { objects: dice.objects, waves, extended, buffer }
}

pub fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

pub fn object(api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = name.into();
    fields
}

/// A Hetzner volume and the claim that is bound to it.
pub fn bound_volume(namespace: &str, claim: &str, location: &str) -> [Value; 2] {
    let name = format!("{namespace}-{claim}");
    let term = json!({"matchExpressions": [expression(CSI_LOCATION, "In", &[location])]});
    let spec = json!({
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "csi.hetzner.cloud", "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    let mut claim = volume_claim(namespace, claim, "");
    claim["spec"]["volumeName"] = name.clone().into();
    [object("v1", "PersistentVolume", &name, json!({"spec": spec})), claim]
}

pub fn volume_claim(namespace: &str, name: &str, class: &str) -> Value {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "10Gi"}},
        "storageClassName": class,
    });
    object("v1", "PersistentVolumeClaim", name, json!({"metadata": {"namespace": namespace}, "spec": spec}))
}

pub fn mount(pod: &mut Value, claim: &str) {
    push(&mut pod["spec"]["volumes"], json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

struct Dice {
    rng: StdRng,
    seed: u64,
    objects: Vec<Value>,
}

impl Dice {
    fn between(&mut self, least: u32, most: u32) -> u32 {
        self.rng.random_range(least..=most)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.between(1, 100) <= percent
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.between(1, options.len() as u32) as usize - 1]
    }

    /// At least one of the options, and never all.
    fn some<'a>(&mut self, options: &[&'a str]) -> Vec<&'a str> {
        let mask = self.between(1, (1 << options.len()) - 2);
        options.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, option)| *option).collect()
    }

    /// Named after the seed, so that one cluster can take many workloads.
    fn namespace(&self, which: &str) -> String {
        format!("seed{}-{which}", self.seed)
    }

    fn add_fixtures(&mut self) {
        for which in ["main", "side"] {
            let fields = json!({"metadata": {"labels": {"role": which}}});
            self.objects.push(object("v1", "Namespace", &self.namespace(which), fields));
        }
        // Preemption would remove pods that the plan counts on.
        let urgent = json!({"value": 1000, "preemptionPolicy": "Never"});
        self.objects.push(object("scheduling.k8s.io/v1", "PriorityClass", "urgent", urgent));
        let sandboxed = json!({"handler": "sandboxed", "overhead": {"podFixed": {"cpu": "250m", "memory": "120Mi"}}});
        self.objects.push(object("node.k8s.io/v1", "RuntimeClass", "sandboxed", sandboxed));
        for (name, locations) in [("anywhere", &LOCATIONS[..]), ("finland", &LOCATIONS[2..])] {
            let fields = json!({
                "provisioner": "csi.hetzner.cloud",
                "volumeBindingMode": "WaitForFirstConsumer",
                "allowedTopologies": [{"matchLabelExpressions": [{"key": CSI_LOCATION, "values": locations}]}],
            });
            self.objects.push(object("storage.k8s.io/v1", "StorageClass", name, fields));
        }
    }

    fn add_pool(&mut self, index: u32) {
        let class = json!({"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "default"});
        let types = if self.chance(30) { self.some(&TYPES) } else { TYPES.to_vec() };
        let mut node = json!({"nodeClassRef": class, "requirements": [expression(TYPE, "In", &types)]});
        let mut labels = json!({});
        if self.chance(30) {
            let (key, values) = self.pick(&[(ZONE, &ZONES), (REGION, &LOCATIONS)]);
            push(&mut node["requirements"], expression(key, self.pick(&["In", "NotIn"]), &self.some(values)));
        }
        match self.between(0, 3) {
            0 => {}
            1 => push(&mut node["requirements"], expression(TEAM, "In", &TEAMS)),
            _ => labels[TEAM] = self.pick(&TEAMS).into(),
        }
        if self.chance(60) {
            labels[RANK] = self.between(1, 5).to_string().into();
        }
        if self.chance(if index == 0 { 10 } else { 50 }) {
            let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            node["taints"] = json!([{"key": "dedicated", "value": self.pick(&TEAMS), "effect": effect}]);
        }
        let template = json!({"metadata": {"labels": labels}, "spec": node});
        let mut spec = json!({"template": template, "disruption": {"consolidateAfter": "Never"}});
        if self.chance(50) {
            spec["weight"] = self.pick(&[10, 50]).into();
        }
        if self.chance(25) {
            let (resource, limit) = self.pick(&[("cpu", "6"), ("cpu", "16"), ("memory", "24Gi"), ("nodes", "3")]);
            spec["limits"][resource] = limit.into();
        }
        self.objects.push(object("karpenter.sh/v1", "NodePool", &format!("pool{index}"), json!({"spec": spec})));
    }

    fn add_daemon_set(&mut self, index: u32) {
        let name = format!("daemon{index}");
        let amounts = self.pick(&["requests", "limits"]);
        let resources = json!({amounts: {"cpu": self.pick(&["50m", "300m"]), "memory": self.pick(&["64Mi", "400Mi"])}});
        let mut spec = json!({"containers": [{"name": "main", "image": "pause", "resources": resources}]});
        if self.chance(30) {
            spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 8000 + index}]);
        }
        if self.chance(50) {
            spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
        }
        if self.chance(40) {
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": [self.node_term()]});
        }
        let template = json!({"metadata": {"labels": {"daemon": name}}, "spec": spec});
        let fields = json!({
            "metadata": {"namespace": self.namespace("main")},
            "spec": {"selector": {"matchLabels": {"daemon": name}}, "template": template},
        });
        self.objects.push(object("apps/v1", "DaemonSet", &name, fields));
    }

    /// Returns the extended resources of each server type.
    fn add_overlays(&mut self) -> Value {
        let mut extended = json!({});
        for (weight, amount) in [(1, "2"), (2, "5")] {
            let types = self.some(&TYPES);
            let adjustment = self.pick(&["-60%", "+0", "+0.02"]);
            let change = json!({"weight": weight, "capacity": {FUSE: amount}, "priceAdjustment": adjustment});
            self.objects.push(crate::manifests::overlay(&format!("overlay{weight}"), &types, change));
            types.into_iter().for_each(|name| extended[name] = json!({FUSE: amount}));
        }
        extended
    }

    /// Gives the pods of one app an extended resource, a rule about a DaemonSet's pods, or a Service.
    fn add_needs(&mut self, pods: &mut [&mut Value]) {
        let Some(metadata) = pods.first().map(|pod| pod["metadata"].clone()) else { return };
        let amount = self.chance(25).then(|| self.pick(&["1", "2", "3"]));
        let is_free_of_rules = pods[0]["spec"]["affinity"]["podAffinity"].is_null();
        let kind = (is_free_of_rules && self.chance(15)).then(|| self.pick(&["podAffinity", "podAntiAffinity"]));
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"daemon": "daemon0"}}});
        for pod in pods {
            if let Some(amount) = amount {
                pod["spec"]["containers"][0]["resources"]["limits"] = json!({FUSE: amount});
            }
            if let Some(kind) = kind {
                push(&mut pod["spec"]["affinity"][kind][REQUIRED], term.clone());
            }
        }
        if self.chance(25) {
            let app = metadata["labels"]["app"].as_str().unwrap();
            let spec = json!({"clusterIP": "None", "selector": {"app": app}});
            let fields = json!({"metadata": {"namespace": metadata["namespace"]}, "spec": spec});
            self.objects.push(object("v1", "Service", app, fields));
        }
    }

    fn buffer(&mut self) -> [Value; 2] {
        let mut spec = json!({"containers": [self.container("main")]});
        self.add_node_rules(&mut spec);
        if self.chance(30) {
            let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "spare"}}});
            push(&mut spec["affinity"]["podAntiAffinity"][REQUIRED], term);
        }
        let metadata = json!({"namespace": self.namespace("main")});
        let template = json!({"metadata": {"labels": {"app": "spare"}}, "spec": spec});
        let size = json!({"podTemplateRef": {"name": "spare"}, "replicas": self.between(1, 5)});
        [
            object("v1", "PodTemplate", "spare", json!({"metadata": metadata, "template": template})),
            object(
                "autoscaling.x-k8s.io/v1beta1",
                "CapacityBuffer",
                "spare",
                json!({"metadata": metadata, "spec": size}),
            ),
        ]
    }

    fn add_volume(&mut self, pod: &mut Value, index: u32) {
        let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap().to_owned());
        let claim = format!("{name}-data{index}");
        if index == 0 && self.chance(70) {
            let location = self.pick(&LOCATIONS);
            self.objects.extend(bound_volume(&namespace, &claim, location));
        } else {
            let class = if self.chance(10) { "finland" } else { "anywhere" };
            self.objects.push(volume_claim(&namespace, &claim, class));
        }
        mount(pod, &claim);
    }

    fn container(&mut self, name: &str) -> Value {
        let cpu = self.pick(&["50m", "100m", "250m", "500m", "900m", "1500m"]);
        let memory = self.pick(&["64Mi", "256Mi", "700Mi", "1Gi", "2Gi"]);
        json!({"name": name, "image": "pause", "resources": {"requests": {"cpu": cpu, "memory": memory}}})
    }

    fn app(&mut self, app: u32) -> Value {
        let mut spec = json!({"containers": [self.container("main")]});
        self.add_resources(&mut spec);
        self.add_node_rules(&mut spec);
        self.add_pod_rules(&mut spec, app);
        let which = if self.chance(85) { "main" } else { "side" };
        let labels = json!({"app": format!("app{app}"), "tier": format!("tier{}", app % 3)});
        let metadata = json!({"namespace": self.namespace(which), "labels": labels});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    }

    fn add_resources(&mut self, spec: &mut Value) {
        for index in 0..self.pick(&[0, 0, 0, 1, 2]) {
            let mut container = self.container(&format!("init{index}"));
            if self.chance(50) {
                container["restartPolicy"] = "Always".into();
            }
            push(&mut spec["initContainers"], container);
        }
        if spec["initContainers"].is_null() && self.chance(10) {
            spec["resources"] = json!({"requests": {"cpu": "1600m", "memory": "2Gi"}});
        }
        if self.chance(10) {
            spec["runtimeClassName"] = "sandboxed".into();
            spec["overhead"] = json!({"cpu": "250m", "memory": "120Mi"});
        }
        if self.chance(20) {
            spec["priorityClassName"] = "urgent".into();
            spec["priority"] = 1000.into();
        }
        if self.chance(20) {
            let port = json!({
                "containerPort": 80,
                "hostPort": self.between(8000, 8002),
                "protocol": self.pick(&["TCP", "TCP", "UDP"]),
                "hostIP": self.pick(&["0.0.0.0", "10.0.0.1", "10.0.0.2"]),
            });
            let has_init = spec["initContainers"].is_array();
            spec[if has_init { "initContainers" } else { "containers" }][0]["ports"] = json!([port]);
        }
    }

    fn node_term(&mut self) -> Value {
        let expressions: Vec<_> = (0..self.pick(&[1, 1, 2])).map(|_| self.node_expression()).collect();
        json!({"matchExpressions": expressions})
    }

    fn node_expression(&mut self) -> Value {
        let sets: [(&str, &[&str]); 5] =
            [(ZONE, &ZONES), (REGION, &LOCATIONS), (ARCH, &["amd64", "arm64"]), (TYPE, &TYPES), (TEAM, &TEAMS)];
        let (key, values) = self.pick(&sets);
        match self.between(0, 7) {
            0 => expression(self.pick(&[TEAM, RANK]), self.pick(&["Exists", "DoesNotExist"]), &[]),
            1 => expression(RANK, self.pick(&["Gt", "Lt"]), &[self.pick(&["2", "4"])]),
            _ => expression(key, self.pick(&["In", "NotIn"]), &self.some(values)),
        }
    }

    fn add_node_rules(&mut self, spec: &mut Value) {
        if self.chance(15) {
            let pool = ("karpenter.sh/nodepool", "pool1");
            let (key, value) = self.pick(&[(ARCH, "arm64"), (ZONE, ZONES[1]), (REGION, "hel1"), (TEAM, "red"), pool]);
            spec["nodeSelector"][key] = value.into();
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 1, 2]) {
            push(&mut spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"], self.node_term());
        }
        for _ in 0..self.pick(&[0, 0, 0, 0, 1, 2]) {
            let preference = json!({"weight": self.between(1, 100), "preference": self.node_term()});
            push(&mut spec["affinity"]["nodeAffinity"][PREFERRED], preference);
        }
        match self.between(0, 5) {
            0 => spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]),
            1 => spec["tolerations"] = json!([{"key": "dedicated", "value": self.pick(&TEAMS)}]),
            2 => spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists", "effect": "NoSchedule"}]),
            _ => {}
        }
    }

    /// Mostly the app itself, and otherwise an earlier app or the app's whole tier.
    fn pod_selector(&mut self, app: u32) -> Value {
        match self.between(0, 5) {
            0 => json!({"matchLabels": {"app": format!("app{}", self.between(0, app))}}),
            1 => json!({"matchExpressions": [expression("tier", "In", &[&format!("tier{}", app % 3)])]}),
            _ => json!({"matchLabels": {"app": format!("app{app}")}}),
        }
    }

    fn pod_term(&mut self, app: u32) -> Value {
        let mut term = json!({"topologyKey": self.pick(&[HOSTNAME, ZONE]), "labelSelector": self.pod_selector(app)});
        match self.between(0, 9) {
            0 => term["namespaces"] = json!([self.namespace("main"), self.namespace("side")]),
            1 => term["namespaceSelector"] = json!({"matchLabels": {"role": "main"}}),
            2 => term["namespaceSelector"] = json!({}),
            _ => {}
        }
        term
    }

    fn add_pod_rules(&mut self, spec: &mut Value, app: u32) {
        for (kind, percent) in [("podAffinity", 12), ("podAffinity", 4), ("podAntiAffinity", 22)] {
            if self.chance(percent) {
                push(&mut spec["affinity"][kind][REQUIRED], self.pod_term(app));
            }
            if self.chance(7) {
                let preference = json!({"weight": self.between(1, 100), "podAffinityTerm": self.pod_term(app)});
                push(&mut spec["affinity"][kind][PREFERRED], preference);
            }
        }
        for (key, percent) in [(ZONE, 30), (HOSTNAME, 15), (TEAM, 4)] {
            if self.chance(percent) {
                push(&mut spec["topologySpreadConstraints"], self.spread(key, app));
            }
        }
    }

    fn spread(&mut self, key: &str, app: u32) -> Value {
        let mut spread = json!({
            "topologyKey": key,
            "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": self.pod_selector(app),
        });
        match self.between(0, 5) {
            0 => spread["whenUnsatisfiable"] = "ScheduleAnyway".into(),
            1 => spread["minDomains"] = self.between(2, 4).into(),
            _ => {}
        }
        let keys = ("matchLabelKeys", json!(["revision"]));
        for (option, value) in [keys, ("nodeAffinityPolicy", json!("Ignore")), ("nodeTaintsPolicy", json!("Honor"))] {
            if self.chance(20) {
                spread[option] = value;
            }
        }
        spread
    }
}
