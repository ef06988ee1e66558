//! How much of a server pods can use: predicted low at first, then learned from registered Nodes.

use std::collections::BTreeMap;

use crate::{
    api::{
        HCloudNodeClass, Meta, NodeClaim, hash,
        names::annotation,
        node_class::{ClassSpec, Kubelet, Learned, LearnedSize},
    },
    model::{
        Amounts,
        amounts::{self, CPU, MEMORY, PODS, STORAGE, VOLUMES, VOLUMES_PER_SERVER},
        cloud::{Catalogue, ServerType},
        fleet::Fleet,
        pod::Owner,
        zone,
    },
};

/// Nodes have been seen to report 93.1% to 95.3% of the advertised memory.
const MEMORY_SHARE: f64 = 0.93;
const DISK_SHARE: f64 = 0.95;
const DEFAULT_MAX_PODS: i64 = 110;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub capacity: Amounts,
    pub allocatable: Amounts,
}

pub fn predict(server_type: &ServerType, class: &ClassSpec) -> Size {
    let kubelet = &class.kubelet;
    let capacity = Amounts::default()
        .with(CPU, server_type.cores.saturating_mul(1000))
        .with(MEMORY, ((server_type.memory_gb * 1024.0 * MEMORY_SHARE) as i64).saturating_mul(1 << 20))
        .with(STORAGE, (server_type.disk_gb as f64 * 1e9 * DISK_SHARE) as i64)
        .with(PODS, kubelet.max_pods.map_or(DEFAULT_MAX_PODS, i64::from))
        .with(VOLUMES, VOLUMES_PER_SERVER);
    let is_talos = class.bootstrap.as_ref().is_some_and(|bootstrap| bootstrap.talos.is_some());
    let reserved = if is_talos && kubelet.system_reserved.is_empty() {
        let talos_default = Amounts::default().with(CPU, 50).with(MEMORY, 384 << 20).with(STORAGE, 256 << 20);
        talos_default + Amounts::of_quantities(&kubelet.kube_reserved)
    } else if kubelet.system_reserved.is_empty() && kubelet.kube_reserved.is_empty() {
        // User data that we cannot read usually reserves a little.
        Amounts::default().with(CPU, 100).with(MEMORY, 100 << 20)
    } else {
        Amounts::of_quantities(&kubelet.system_reserved) + Amounts::of_quantities(&kubelet.kube_reserved)
    };
    let threshold = |signal: &str, total: i64| {
        let default = Kubelet::EVICTION_DEFAULTS.iter().find(|(it, _)| *it == signal).map_or("0", |(_, at)| at);
        let text = kubelet.eviction_hard.get(signal).map_or(default, String::as_str);
        match text.strip_suffix('%').map(str::parse::<f64>) {
            Some(percent) => (total as f64 * percent.unwrap_or_default() / 100.0).ceil() as i64,
            None => amounts::parse(signal, text),
        }
    };
    let eviction = Amounts::default()
        .with(MEMORY, threshold("memory.available", capacity[MEMORY]))
        .with(STORAGE, threshold("nodefs.available", capacity[STORAGE]));
    Size { capacity, allocatable: capacity.less(reserved + eviction) }
}

/// What the class has on record, updated with the Nodes that were built from its present spec.
pub fn learn(fleet: &Fleet, class: &HCloudNodeClass) -> Learned {
    let sizing = hash::sizing(&class.spec);
    let recorded = class.status.as_ref().map(|status| status.learned.clone()).unwrap_or_default();
    let mut smallest: BTreeMap<&str, Size> = BTreeMap::new();
    for state_node in &fleet.state_nodes {
        let same_spec = |claim: &NodeClaim| {
            claim.class_name() == class.name() && claim.annotation(annotation::SIZING) == Some(&sizing)
        };
        let Some(node) = state_node.node else { continue };
        let Some(server_type) = state_node.server_type() else { continue };
        // The static pods of a node that is being deleted may have gone already.
        if state_node.claim.is_some_and(same_spec) && node.allocatable[MEMORY] > 0 && !state_node.is_deleting() {
            // They come with the image or the user data, so the class's next server will have them too.
            let static_pods = state_node.pods.iter().filter(|pod| pod.profile.owner == Owner::Node);
            let allocatable = node.allocatable.less(static_pods.map(|pod| pod.requests).sum());
            let size = smallest.entry(server_type).or_insert(Size { capacity: node.capacity, allocatable });
            size.capacity = size.capacity.zip(node.capacity, i64::min);
            size.allocatable = size.allocatable.zip(allocatable, i64::min);
        }
    }
    let mut server_types = if recorded.sizing == sizing { recorded.server_types } else { BTreeMap::new() };
    for (server_type, Size { capacity, allocatable }) in smallest {
        let size = LearnedSize { capacity: capacity.to_quantities(), allocatable: allocatable.to_quantities() };
        server_types.insert(server_type.to_owned(), size);
    }
    let sizing = if server_types.is_empty() { String::new() } else { sizing };
    Learned { sizing, server_types, zone_style: zone::observed(fleet).or(recorded.zone_style) }
}

/// A note on each server type that is new in `learned`, and that leaves pods less memory or CPU than was predicted.
pub fn surprises(catalogue: &Catalogue, class: &HCloudNodeClass, learned: &Learned) -> Vec<String> {
    let recorded = class.status.as_ref().map(|status| &status.learned).filter(|it| it.sizing == learned.sizing);
    let is_new = |name: &str| recorded.is_none_or(|recorded| !recorded.server_types.contains_key(name));
    let surprise = |(name, size): (&String, &LearnedSize)| {
        if !is_new(name) {
            return None;
        }
        let predicted = predict(catalogue.server_type(name)?, &class.spec).allocatable;
        let real = Amounts::of_quantities(&size.allocatable);
        let checked = [(MEMORY, 1 << 20, "Mi of memory"), (CPU, 1, "m of CPU")];
        let (dimension, step, unit) =
            checked.into_iter().find(|&(it, step, _)| real[it] / step < predicted[it] / step)?;
        Some(format!(
            "a {name} leaves pods {}{unit}, where {}{unit} was predicted. Planning now uses the real size; \
             state the node's reservations in spec.kubelet to have it right from the first launch",
            real[dimension] / step,
            predicted[dimension] / step
        ))
    };
    learned.server_types.iter().filter_map(surprise).collect()
}

/// The best estimate for each server type of one class.
pub struct Sizes<'a> {
    class: &'a ClassSpec,
    learned: BTreeMap<String, Size>,
    /// The most by which any Node was smaller than predicted. It is deducted from the types that have not been seen
    /// yet, which avoids launching one server of each that turns out too small.
    shortfall: Amounts,
}

impl<'a> Sizes<'a> {
    pub fn new(fleet: &Fleet, class: &'a HCloudNodeClass) -> Self {
        let read = |quantities| Amounts::of_quantities(quantities).with(VOLUMES, VOLUMES_PER_SERVER);
        let learned = learn(fleet, class).server_types;
        let learned: BTreeMap<_, _> = learned
            .iter()
            .map(|(name, size)| {
                (name.clone(), Size { capacity: read(&size.capacity), allocatable: read(&size.allocatable) })
            })
            .collect();
        let shortfalls = learned.iter().filter_map(|(name, seen)| {
            let predicted = predict(fleet.snapshot.catalogue.server_type(name)?, &class.spec);
            let held_back = |size: &Size| size.capacity - size.allocatable;
            Some(predicted.capacity.less(seen.capacity) + held_back(seen).less(held_back(&predicted)))
        });
        let shortfall = shortfalls.fold(Amounts::default(), |most, next| most.zip(next, i64::max));
        Self { class: &class.spec, learned, shortfall }
    }

    pub fn of(&self, server_type: &ServerType) -> Size {
        self.learned.get(&server_type.name).copied().unwrap_or_else(|| {
            let predicted = predict(server_type, self.class);
            Size { allocatable: predicted.allocatable.less(self.shortfall), ..predicted }
        })
    }
}
