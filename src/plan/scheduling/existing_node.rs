//! A node of the fleet as kube-scheduler will see it once it is ready.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{launch_option, overhead::Overhead};
use crate::{
    api::{
        Labels, Meta, NodeClaim, Taint,
        names::{label, taint},
        node_claim::Reservations,
        taint::Effect,
    },
    model::{
        Amounts, Pod,
        amounts::{MEMORY, NamedAmounts, VOLUMES},
        fleet::{Fleet, NodeIndex, StateNode},
        index::IndexVec,
        pod::NODE_NAME_FIELD,
        volume::{self, Attachable},
    },
    plan::capacity::{allocatable::Sizes, extended::ExtendedResources, overlay::Overlays},
};

/// What `NodeClaim::reservations` reads.
pub fn format_reservations(pods: &[&Pod]) -> String {
    let mut reservations = Reservations::new();
    for pod in pods {
        *reservations.entry(pod.shape()).or_default() += 1;
    }
    reservations.iter().map(|(shape, count)| format!("{shape:08x}={count}")).collect::<Vec<_>>().join(",")
}

pub struct ExistingNode<'a> {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub free: Amounts,
    /// What its expendable pods ask for. The pods that a buffer stands for would preempt them.
    pub preemptible: Amounts,
    /// Its allocatable extended resources.
    pub extended: NamedAmounts,
    pub volumes: BTreeSet<Attachable<'a>>,
    /// The reservations that no bound pod has taken yet.
    pub reservations: Reservations,
    /// DaemonSet pods that are still to come.
    pub daemons: Vec<&'a Pod>,
}

pub fn all<'a>(
    fleet: &'a Fleet<'a>,
    daemons: &[&'a Pod],
    overlays: &Overlays,
) -> IndexVec<NodeIndex, ExistingNode<'a>> {
    let snapshot = fleet.snapshot;
    let sizes: BTreeMap<&str, Sizes> = snapshot.classes.values().map(|it| (it.name(), Sizes::new(fleet, it))).collect();
    let overheads: BTreeMap<&str, Overhead> =
        snapshot.pools.values().map(|pool| (pool.name(), Overhead::of(fleet, pool))).collect();
    let supplies: BTreeMap<&str, ExtendedResources> =
        snapshot.pools.values().map(|pool| (pool.name(), ExtendedResources::new(fleet, pool, overlays))).collect();
    let attachments = volume::attachments_by_node(snapshot);
    let no_overhead = Overhead::default();
    let existing_node = |state_node: &StateNode<'a>| {
        let labels = labels(state_node);
        let taints = taints(state_node);
        let is_bound =
            |daemon: &Pod| state_node.pods.iter().any(|pod| pod.is_of_daemon_set(daemon.namespace_and_name()));
        let new_in = state_node.pool.filter(|_| state_node.awaits_pods(snapshot));
        let overhead = new_in.and_then(|pool| overheads.get(pool.name())).unwrap_or(&no_overhead);
        let mut daemons = overhead.daemons_with(launch_option::running_on(daemons, &labels, &taints));
        daemons.retain(|daemon| !is_bound(daemon));
        let helpers = state_node.pods.iter().filter(|pod| pod.profile.is_pinned);
        let helpers_to_come = overhead.helpers.less(helpers.map(|pod| pod.requests).sum());
        let predicted = || {
            let server_type = snapshot.catalogue.server_type(state_node.server_type()?)?;
            let size = sizes.get(state_node.class?.name())?.of(server_type);
            let supply = state_node.pool.and_then(|pool| supplies.get(pool.name()));
            Some(supply.map_or(size, |supply| supply.less_huge_pages(&server_type.name, size)).allocatable)
        };
        let recorded = || Some(Amounts::of_quantities(&state_node.claim?.status.as_ref()?.allocatable));
        let reported = state_node.node.map(|node| node.allocatable).filter(|reported| reported[MEMORY] > 0);
        let allocatable = reported.or_else(predicted).or_else(recorded).unwrap_or_default();
        let used: Amounts = state_node.pods.iter().chain(&daemons).map(|pod| pod.requests).sum();
        let volumes = volume::attached(snapshot, &state_node.pods);
        let name = state_node.node.map(|node| &*node.name);
        let left_over = name
            .and_then(|name| attachments.get(name))
            .map_or(0, |attached| volume::without_pod(snapshot, attached, &state_node.pods));
        let used = (used + helpers_to_come).with(VOLUMES, (volumes.len() + left_over) as i64);
        let free = allocatable.with(VOLUMES, volume::limit(snapshot, name)).less(used);
        // A device plugin reports some time after its node has joined.
        let supply = state_node.pool.filter(|_| state_node.is_in_flight()).and_then(|pool| supplies.get(pool.name()));
        let mut extended = supply.zip(state_node.server_type()).map(|(it, name)| it.of(name)).unwrap_or_default();
        extended
            .extend(state_node.node.iter().flat_map(|node| node.extended.clone()).filter(|(_, amount)| *amount > 0));
        ExistingNode {
            labels,
            taints,
            free,
            preemptible: state_node.pods.iter().filter(|pod| pod.profile.is_expendable).map(|pod| pod.requests).sum(),
            extended,
            volumes,
            reservations: if state_node.awaits_pods(snapshot) {
                open_reservations(state_node)
            } else {
                Reservations::new()
            },
            daemons,
        }
    };
    fleet.state_nodes.iter().map(existing_node).collect()
}

fn labels(state_node: &StateNode) -> Labels {
    let mut labels = Labels::new();
    if let Some(claim) = state_node.claim
        && state_node.is_in_flight()
    {
        labels.extend(claim.metadata.labels.clone().unwrap_or_default());
        let own = [(label::HOSTNAME, claim.name()), (label::REGISTERED, "true"), (label::INITIALIZED, "true")];
        labels.extend(crate::api::labels(own));
    }
    if let Some(node) = state_node.node {
        labels.extend(node.labels.clone());
    }
    labels.insert(NODE_NAME_FIELD.to_owned(), state_node.node.map_or(state_node.name(), |node| &node.name).to_owned());
    labels
}

fn taints(state_node: &StateNode) -> Vec<Taint> {
    let mut taints = state_node.node.map(|node| node.taints.clone()).unwrap_or_default();
    // Free room on an unneeded node is better than a new node. It is filled last, as the fleet lists it late.
    taints.retain(|taint| taint.key != taint::UNNEEDED);
    if let Some(claim) = state_node.claim
        && state_node.is_in_flight()
    {
        // Any other taint is either removed as the node starts, or makes the claim time out.
        taints.retain(Taint::is_deliberate);
        taints.extend(claim.spec.node.taints.iter().cloned());
    }
    if state_node.node.is_some_and(|node| node.cordoned) {
        taints.push(Taint::new(taint::UNSCHEDULABLE, Effect::NoSchedule));
    }
    taints
}

/// A virtual pod never comes, and first fit would not find its place in a tight plan again. A pod with DRA devices can
/// be counted on only where a node was launched for it.
pub fn has_lasting_reservation(pod: &Pod) -> bool {
    pod.is_virtual() || pod.profile.has_resource_claims
}

pub fn lasting_reservations(fleet: &Fleet, pods: &[&Pod]) -> HashMap<u32, Vec<(NodeIndex, u32)>> {
    let lasting = pods.iter().filter(|pod| has_lasting_reservation(pod));
    let mut by_shape: HashMap<u32, Vec<_>> = lasting.map(|pod| (pod.shape(), Vec::new())).collect();
    if !by_shape.is_empty() {
        for (index, state_node) in fleet.indexed() {
            for (shape, count) in open_reservations(state_node) {
                by_shape.entry(shape).and_modify(|nodes| nodes.push((index, count)));
            }
        }
    }
    by_shape
}

fn open_reservations(state_node: &StateNode) -> Reservations {
    let mut reservations = state_node.claim.map(NodeClaim::reservations).unwrap_or_default();
    for pod in &state_node.pods {
        reservations.entry(pod.shape()).and_modify(|count| *count = count.saturating_sub(1));
    }
    reservations
}
