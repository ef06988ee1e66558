//! The baseline: a model of Karpenter's rule, not a run of Karpenter.
//!
//! Largest pods first, each goes onto the first new node that some server type could still hold. Each node then gets
//! the cheapest such type. Spread and anti-affinity are kept by counting each workload's pods per zone and per node.

use std::{cmp::Reverse, collections::HashMap};

use zimmerer::{
    api::{Price, names::label},
    model::{Amounts, Pod, Snapshot, fleet::Fleet, pod::ProfileKey},
    plan::capacity::allocatable::Sizes,
    simulate::world::LOCATIONS,
};

pub struct Node<'a> {
    pub server_type: &'a str,
    pub price: Price,
    pub zone: Option<usize>,
    pub pods: Vec<&'a Pod>,
    used: Amounts,
}

pub fn plan(snapshot: &Snapshot) -> Vec<Node<'_>> {
    let fleet = Fleet::new(snapshot);
    let sizes = Sizes::new(&fleet, snapshot.class("default").unwrap());
    let offered = snapshot.catalogue.server_types.iter();
    let mut types: Vec<_> =
        offered.map(|it| (it.prices[LOCATIONS[0]].hourly, sizes.of(it).allocatable, it.name.as_str())).collect();
    types.sort();
    let largest = types.iter().fold(Amounts::default(), |most, (_, room, _)| most.zip(*room, i64::max));
    let cheapest = |used: Amounts| types.iter().find(|(_, room, _)| used.fits_in(room));

    let mut pods: Vec<&Pod> = snapshot.pods.values().map(|pod| &**pod).filter(|pod| pod.is_waiting()).collect();
    pods.sort_by_key(|pod| Reverse(pod.requests));
    let mut nodes: Vec<Node> = Vec::new();
    let mut placed: HashMap<ProfileKey, usize> = HashMap::new();
    let mut nodes_taken: HashMap<ProfileKey, Vec<bool>> = HashMap::new();
    for pod in pods {
        let workload = pod.profile_key();
        let constraints = &pod.profile.constraints;
        let spreads_over = |key: &str| constraints.spread.iter().any(|spread| spread.topology_key == key);
        let earlier_pods = placed.entry(workload).and_modify(|count| *count += 1).or_default();
        let zone = if spreads_over(label::ZONE) {
            Some(*earlier_pods % LOCATIONS.len())
        } else if !constraints.affinity.is_empty() {
            Some(0)
        } else {
            None
        };
        let is_alone = spreads_over(label::HOSTNAME) || !constraints.anti_affinity.is_empty();
        let taken = nodes_taken.entry(workload).or_default();
        taken.resize(nodes.len() + 1, false);
        let found = nodes.iter().zip(&*taken).position(|(node, is_taken)| {
            !(is_alone && *is_taken)
                && (node.zone.is_none() || zone.is_none() || node.zone == zone)
                && (node.used + pod.requests).fits_in(&largest)
                && cheapest(node.used + pod.requests).is_some()
        });
        let index = found.unwrap_or_else(|| {
            nodes.push(Node { server_type: "", price: Price(0), zone, pods: Vec::new(), used: Amounts::default() });
            nodes.len() - 1
        });
        let node = &mut nodes[index];
        node.used = node.used + pod.requests;
        node.zone = node.zone.or(zone);
        taken[index] = true;
        node.pods.push(pod);
    }
    for node in &mut nodes {
        (node.price, _, node.server_type) = *cheapest(node.used).unwrap();
    }
    nodes
}

pub fn hourly_cost(nodes: &[Node]) -> f64 {
    nodes.iter().map(|node| node.price).sum::<Price>().as_f64()
}
