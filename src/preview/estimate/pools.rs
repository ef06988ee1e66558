//! The cluster as it would be just after zimmerer had adopted its workers.
//!
//! Workers share a pool if pods cannot tell them apart: they have the same taints, and agree on every label that
//! something selects. A pool keeps to the architectures, CPU kinds and locations of its workers.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use serde_json::json;

use crate::{
    api::{
        HCloudNodeClass, Labels, Meta, NodePool, Operator, Requirement, Taint,
        condition::{self, State},
        hash,
        names::{CLASS_GROUP, CLASS_KIND, annotation, label},
    },
    model::{
        Node, Pod, Snapshot,
        amounts::PODS,
        cloud::{Power, Server},
        fleet::{Fleet, StateNode},
        pod::Owner,
        snapshot::Policy,
        zone,
    },
    plan::{
        capacity::{allocatable, offering},
        nodeclaim::orphan,
    },
};

/// Kubernetes and autoscalers put taints with these on a node for a while.
const PASSING_TAINTS: [&str; 5] =
    ["node.kubernetes.io/", "karpenter.sh/", "karpenter.hetzner.cloud/", "DeletionCandidate", "ToBeDeleted"];

struct Worker<'a> {
    node: &'a Node,
    server: Server,
}

pub fn installed(cluster: &Snapshot) -> Snapshot {
    let mut snapshot = Snapshot {
        classes: Default::default(),
        pools: Default::default(),
        claims: Default::default(),
        servers: Default::default(),
        pods: cluster.pods.clone().into_iter().filter(|(_, pod)| pod.node.is_some()).collect(),
        policy: Arc::new(Policy { cluster_name: "estimate".to_owned(), ..Policy::clone(&cluster.policy) }),
        may_restart_deployments: true,
        ..cluster.clone()
    };
    add_unlisted_daemons(&mut snapshot);
    let selected = selected_labels(cluster);
    let mut groups: BTreeMap<(Labels, Vec<String>), Vec<Worker>> = BTreeMap::new();
    for node in cluster.nodes.values() {
        let Some(server) = server_of(cluster, node) else { continue };
        snapshot.servers.insert(server.id, Arc::new(server.clone()));
        let is_priced = StateNode::of_server(Some(node), &server).tariff(cluster).is_some();
        if is_priced && !node.is_control_plane() && orphan::is_in_service(node) && node.deleted.is_none() {
            let taints = BTreeSet::from_iter(lasting_taints(node).iter().map(ToString::to_string));
            let key = (own_labels(node, &selected), taints.into_iter().collect());
            groups.entry(key).or_default().push(Worker { node, server });
        }
    }
    for (index, ((labels, _), workers)) in groups.into_iter().enumerate() {
        adopt(&mut snapshot, cluster, index + 1, labels, &workers);
    }
    let before = snapshot.clone();
    let fleet = Fleet::new(&before);
    for (name, mut class) in before.classes.clone() {
        let learned = allocatable::learn(&fleet, &class);
        Arc::make_mut(&mut class).status.get_or_insert_default().learned = learned;
        snapshot.classes.insert(name, class);
    }
    snapshot
}

/// A server that the project lacks is made up from its Node's labels.
fn server_of(cluster: &Snapshot, node: &Node) -> Option<Server> {
    let id = node.server_id?;
    if let Some(server) = cluster.servers.get(&id) {
        return Some(Server::clone(server));
    }
    let location = node.labels.get(label::REGION).or(node.labels.get(label::ZONE))?;
    Some(Server {
        id,
        name: node.name.clone(),
        power: Power::Running,
        created: node.created,
        labels: Labels::new(),
        server_type: node.labels.get(label::INSTANCE_TYPE)?.clone(),
        location: zone::location(location).to_owned(),
        type_price: None,
        image: None,
        networks: Vec::new(),
        firewalls: Vec::new(),
        ipv4: Some(String::new()),
        has_ipv6: true,
        ipv6_range: None,
        placement_group: None,
        protected: false,
        seen: cluster.now,
    })
}

/// If a DaemonSet could not be read, one of its pods stands for it.
fn add_unlisted_daemons(snapshot: &mut Snapshot) {
    for pod in snapshot.pods.clone().values() {
        if let Owner::DaemonSet(name) = &pod.profile.owner {
            let template = || Arc::new(Pod { name: name.clone(), node: None, ..Pod::clone(pod) });
            snapshot.daemons.entry(format!("{}/{name}", pod.profile.namespace)).or_insert_with(template);
        }
    }
}

fn selected_labels(cluster: &Snapshot) -> HashSet<&str> {
    let mut keys = HashSet::new();
    for pod in cluster.pods.values().chain(cluster.daemons.values()) {
        let rules = &pod.profile.constraints;
        let preferred = rules.preferred_nodes.iter().map(|(_, term)| term);
        keys.extend(rules.nodes.iter().flatten().chain(preferred).flatten().map(|it| it.key.as_str()));
        keys.extend(rules.affinity.iter().chain(&rules.anti_affinity).map(|term| term.topology_key.as_str()));
        keys.extend(rules.spread.iter().map(|spread| spread.topology_key.as_str()));
    }
    let of_volumes = cluster.volumes.values().flat_map(|volume| volume.nodes.iter().flatten().flatten());
    keys.extend(of_volumes.map(|requirement| requirement.key.as_str()));
    keys
}

/// A label whose value is the node's name belongs to that node, as a local volume does, and no other node can have it.
fn own_labels(node: &Node, selected: &HashSet<&str>) -> Labels {
    let is_a_pools = |key: &str, value: &str| {
        let is_set_for_it = offering::is_offering_label(key)
            || [label::HOSTNAME, label::CLASS].contains(&key)
            || (key.contains("karpenter.sh/") && key != label::POOL);
        selected.contains(key) && !is_set_for_it && (value != node.name || key == label::POOL)
    };
    node.labels.clone().into_iter().filter(|(key, value)| is_a_pools(key, value)).collect()
}

fn lasting_taints(node: &Node) -> Vec<Taint> {
    let lasting = node.taints.iter().filter(|taint| !PASSING_TAINTS.iter().any(|start| taint.key.starts_with(start)));
    lasting.map(|taint| Taint { time_added: None, ..taint.clone() }).collect()
}

/// Adds a class, a pool and a claim for each of the workers.
fn adopt(
    snapshot: &mut Snapshot,
    cluster: &Snapshot,
    number: usize,
    mut labels: Labels,
    workers: &[Worker],
) -> Option<()> {
    let selected_name = labels.remove(label::POOL).filter(|name| !snapshot.pools.contains_key(name));
    let name = selected_name.unwrap_or_else(|| format!("workers-{number}"));
    let class = class_for(&name, cluster, workers)?;
    let pool = pool_for(&name, cluster, labels, workers)?;
    let sizing = hash::sizing(&class.spec);
    snapshot.classes.insert(name.clone(), Arc::new(class));
    for Worker { node, server } in workers {
        let server =
            Server { name: node.name.clone(), labels: snapshot.ownership_labels(&name, &node.name), ..server.clone() };
        let mut claim = orphan::claim_for(snapshot, &server, node, &pool);
        claim.metadata.creation_timestamp = Some(snapshot.now.into());
        claim.status = orphan::status_for(snapshot, &claim, &server, node);
        let annotations = claim.metadata.annotations.get_or_insert_default();
        // New servers are taken to be built as these are, so their Nodes show how much room there is.
        annotations.insert(annotation::SIZING.to_owned(), sizing.clone());
        let present_claim = cluster.claims.get(&node.name).filter(|claim| claim.server_id() == node.server_id);
        if let Some(price) = present_claim.and_then(|claim| claim.annotation(annotation::HOURLY_PRICE)) {
            annotations.insert(annotation::HOURLY_PRICE.to_owned(), price.to_owned());
        }
        let mut node = Node::clone(node);
        node.annotations.remove(annotation::DISRUPTION);
        node.taints = lasting_taints(&node);
        snapshot.servers.insert(server.id, Arc::new(server));
        snapshot.claims.insert(node.name.clone(), Arc::new(claim));
        snapshot.nodes.insert(node.name.clone(), Arc::new(node));
    }
    snapshot.pools.insert(name, Arc::new(pool));
    Some(())
}

fn class_for(name: &str, cluster: &Snapshot, workers: &[Worker]) -> Option<HCloudNodeClass> {
    let spec = json!({
        "locations": BTreeSet::from_iter(workers.iter().map(|worker| &worker.server.location)),
        "imageSelector": {"family": "ubuntu"},
        "enablePublicIPv4": workers.iter().any(|worker| worker.server.ipv4.is_some()),
        "kubelet": {"maxPods": workers.iter().map(|it| it.node.allocatable[PODS].clamp(1, i32::MAX.into())).min()},
    });
    let images = ["x86", "arm"].map(|architecture| json!({"architecture": architecture, "imageID": 1}));
    let class =
        json!({"metadata": {"name": name, "generation": 1}, "spec": spec, "status": {"resolvedImages": images}});
    let mut class: HCloudNodeClass = serde_json::from_value(class).ok()?;
    class.status.get_or_insert_default().conditions.set(condition::READY, State::True, 1, cluster.now);
    Some(class)
}

fn pool_for(name: &str, cluster: &Snapshot, labels: Labels, workers: &[Worker]) -> Option<NodePool> {
    // A type that has left the catalogue still shows its kind in its name.
    let cpu_type = |it: &Worker| match cluster.catalogue.server_type(&it.server.server_type) {
        Some(server_type) => server_type.cpu_type.clone(),
        None => if it.server.server_type.starts_with("ccx") { "dedicated" } else { "shared" }.to_owned(),
    };
    let architecture = |it: &Worker| if it.server.server_type.starts_with("cax") { "arm64" } else { "amd64" };
    let architectures =
        workers.iter().map(|it| it.node.labels.get(label::ARCH).map_or(architecture(it), String::as_str));
    let requirements = [
        Requirement::new(label::ARCH, Operator::In, BTreeSet::from_iter(architectures)),
        Requirement::new(label::CPU_TYPE, Operator::In, BTreeSet::from_iter(workers.iter().map(cpu_type))),
    ];
    let node = json!({
        "nodeClassRef": {"group": CLASS_GROUP, "kind": CLASS_KIND, "name": name},
        "requirements": requirements,
        "taints": lasting_taints(workers.first()?.node),
        "expireAfter": "Never",
    });
    let spec = json!({"template": {"metadata": {"labels": labels}, "spec": node}});
    serde_json::from_value(json!({"metadata": {"name": name, "uid": name}, "spec": spec})).ok()
}
