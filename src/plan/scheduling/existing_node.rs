//! A node of the fleet as kube-scheduler will see it once it is ready.

use std::collections::{BTreeMap, BTreeSet};

use super::{launch_option, overhead::Overhead};
use crate::{
    api::{
        Labels, Meta, Taint,
        names::{label, taint},
        node_claim::Reservations,
        taint::Effect,
    },
    model::{
        Amounts, Pod,
        amounts::{MEMORY, VOLUMES, VOLUMES_PER_SERVER},
        fleet::{Fleet, NodeIndex, StateNode},
        index::IndexVec,
        pod::{NODE_NAME_FIELD, Owner},
        volume::{self, Attachable},
    },
    plan::capacity::allocatable::Sizes,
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
    pub extended_free: BTreeMap<&'a str, i64>,
    pub volumes: BTreeSet<Attachable<'a>>,
    /// The reservations that no bound pod has taken yet.
    pub reservations: Reservations,
    /// DaemonSet pods that are still to come.
    pub daemons: Vec<&'a Pod>,
}

pub fn all<'a>(fleet: &'a Fleet<'a>, daemons: &[&'a Pod]) -> IndexVec<NodeIndex, ExistingNode<'a>> {
    let snapshot = fleet.snapshot;
    let sizes: BTreeMap<&str, Sizes> = snapshot.classes.values().map(|it| (it.name(), Sizes::new(fleet, it))).collect();
    let overheads: BTreeMap<&str, Overhead> =
        snapshot.pools.values().map(|pool| (pool.name(), Overhead::of(fleet, pool))).collect();
    let no_overhead = Overhead::default();
    let existing_node = |state_node: &StateNode<'a>| {
        let labels = labels(state_node);
        let taints = taints(state_node);
        let is_bound = |daemon: &Pod| {
            let is_its_pod = |pod: &&Pod| matches!(&pod.profile.owner, Owner::DaemonSet(name) if *name == daemon.name);
            state_node.pods.iter().any(|pod| is_its_pod(pod) && pod.profile.namespace == daemon.profile.namespace)
        };
        let new_in = state_node.pool.filter(|_| state_node.awaits_pods(snapshot));
        let overhead = new_in.and_then(|pool| overheads.get(pool.name())).unwrap_or(&no_overhead);
        let mut daemons = overhead.daemons_with(launch_option::running_on(daemons, &labels, &taints));
        daemons.retain(|daemon| !is_bound(daemon));
        let helpers = state_node.pods.iter().filter(|pod| pod.profile.is_pinned);
        let helpers_to_come = overhead.helpers.less(helpers.map(|pod| pod.requests).sum());
        let predicted = || {
            let server_type = snapshot.catalogue.server_type(state_node.server_type()?)?;
            Some(sizes.get(state_node.class?.name())?.of(server_type).allocatable)
        };
        let recorded = || Some(Amounts::of_quantities(&state_node.claim?.status.as_ref()?.allocatable));
        let reported = state_node.node.map(|node| node.allocatable).filter(|reported| reported[MEMORY] > 0);
        let allocatable = reported.or_else(predicted).or_else(recorded).unwrap_or_default();
        let used: Amounts = state_node.pods.iter().chain(&daemons).map(|pod| pod.requests).sum();
        let volumes = volume::attached(snapshot, &state_node.pods);
        let used = (used + helpers_to_come).with(VOLUMES, volumes.len() as i64);
        let free = allocatable.with(VOLUMES, VOLUMES_PER_SERVER).less(used);
        ExistingNode {
            labels,
            taints,
            free,
            extended_free: extended_free(state_node),
            volumes,
            reservations: open_reservations(fleet, state_node),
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

fn extended_free<'a>(state_node: &StateNode<'a>) -> BTreeMap<&'a str, i64> {
    let used = |name: &String| state_node.pods.iter().filter_map(|pod| pod.profile.extended.get(name)).sum::<i64>();
    let Some(node) = state_node.node else { return BTreeMap::new() };
    node.extended.iter().map(|(name, amount)| (&**name, amount - used(name))).collect()
}

fn open_reservations(fleet: &Fleet, state_node: &StateNode) -> Reservations {
    let Some(claim) = state_node.claim.filter(|_| state_node.awaits_pods(fleet.snapshot)) else {
        return Reservations::new();
    };
    let mut reservations = claim.reservations();
    for pod in &state_node.pods {
        reservations.entry(pod.shape()).and_modify(|count| *count = count.saturating_sub(1));
    }
    reservations
}
