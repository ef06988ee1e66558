//! Puts into words, on a new claim, why its server is bought.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    api::history_records::{MOST_LISTED, Purchase, ServerChoice},
    model::{Amounts, Snapshot, amounts::VOLUMES, cloud::Unavailable},
    plan::scheduling::{LaunchOption, NewNode},
};

pub fn of(snapshot: &Snapshot, node: &NewNode) -> Purchase {
    let mut counts = BTreeMap::new();
    for alike in
        node.pods.chunk_by(|one, other| one.profile.workload.is_some() && one.profile_key() == other.profile_key())
    {
        *counts.entry(alike[0].known_as()).or_default() += alike.len();
    }
    let mut workloads: Vec<(_, usize)> = counts.into_iter().collect();
    workloads.sort_by_key(|(_, pods)| Reverse(*pods));
    let locations = &node.option.offering.class.spec.locations;
    let sold_out = snapshot.currently_unavailable().filter_map(|refused| match refused {
        Unavailable::Offering { server_type, location } if locations.contains(location) => {
            Some(format!("{server_type} in {location}"))
        }
        Unavailable::Location(location) if locations.contains(location) => Some(format!("all of {location}")),
        _ => None,
    });
    let mut next_best: Vec<ServerChoice> = node.next_best.iter().map(|option| choice(option, 1)).collect();
    next_best.extend(node.next_smaller.and_then(|option| Some(choice(option, servers_needed(node, option)?))));
    next_best.sort_by_key(|choice| choice.hourly_cost);
    let overlays: BTreeSet<&String> =
        node.next_best.iter().chain([&node.option]).flat_map(|it| &it.offering.priced_by).collect();
    Purchase {
        reason: match node.option.pool {
            pool if pool.is_static() => "Replicas",
            pool if pool.minimum_size() > 0 && node.pods.is_empty() => "MinimumSize",
            _ if node.pods.iter().all(|pod| pod.is_virtual()) => "CapacityBuffer",
            _ => "PendingPods",
        }
        .to_owned(),
        replaces: Vec::new(),
        pods: node.pods.len(),
        workloads: workloads.into_iter().take(MOST_LISTED).map(|(name, pods)| (name.to_string(), pods)).collect(),
        requests: node.requests.with(VOLUMES, 0).to_string(),
        planned: choice(node.option, 1),
        next_best,
        sold_out: sold_out.take(MOST_LISTED).collect(),
        overlays: overlays.into_iter().cloned().collect(),
    }
}

/// For the node's pods, largest first. `None` if one of them does not fit at all.
fn servers_needed(node: &NewNode, option: &LaunchOption) -> Option<usize> {
    let mut requests: Vec<Amounts> = node.pods.iter().map(|pod| pod.requests).collect();
    requests.sort_by_key(|requests| Reverse(*requests));
    let mut rooms: Vec<Amounts> = Vec::new();
    for pod in requests {
        match rooms.iter_mut().find(|room| pod.fits_in(room)) {
            Some(room) => *room = *room - pod,
            None => rooms.push(pod.fits_in(&option.room).then(|| option.room - pod)?),
        }
    }
    Some(rooms.len()).filter(|servers| *servers > 1)
}

fn choice(option: &LaunchOption, count: usize) -> ServerChoice {
    let offering = &option.offering;
    ServerChoice {
        server_type: offering.server_type.name.clone(),
        location: offering.location.to_owned(),
        count,
        hourly_cost: offering.tariff.hourly.times(count as f64),
    }
}
