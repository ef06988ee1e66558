//! Puts into words, on a new claim, why its server is bought.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    api::history_records::{MOST_LISTED, Purchase, ServerChoice},
    model::{Snapshot, amounts::VOLUMES, cloud::Unavailable},
    plan::scheduling::{LaunchOption, NewNode},
};

pub fn of(snapshot: &Snapshot, node: &NewNode) -> Purchase {
    let mut counts = BTreeMap::new();
    for pod in &node.pods {
        *counts.entry(pod.known_as()).or_default() += 1;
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
    Purchase {
        reason: if node.option.pool.is_static() { "Replicas" } else { "PendingPods" }.to_owned(),
        replaces: Vec::new(),
        pods: node.pods.len(),
        workloads: workloads.into_iter().take(MOST_LISTED).map(|(name, pods)| (name.to_string(), pods)).collect(),
        requests: node.requests.with(VOLUMES, 0).to_string(),
        planned: choice(node.option),
        next_best: node.next_best.iter().map(|option| choice(option)).collect(),
        sold_out: sold_out.take(MOST_LISTED).collect(),
    }
}

fn choice(option: &LaunchOption) -> ServerChoice {
    let offering = &option.offering;
    ServerChoice {
        server_type: offering.server_type.name.clone(),
        location: offering.location.to_owned(),
        hourly_cost: offering.price,
    }
}
