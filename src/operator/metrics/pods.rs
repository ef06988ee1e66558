//! The state of each pod.

use std::{collections::HashSet, sync::Arc};

use super::nodes::placement;
use crate::{
    model::Snapshot,
    runtime::metrics::text::{Pieces, flag, gauge},
};

pub fn describe(snapshot: &Snapshot) -> Pieces {
    let managed_servers: HashSet<i64> = snapshot.claims.values().filter_map(|claim| claim.server_id()).collect();
    let nodes = snapshot.nodes.clone();
    let pods = Vec::from_iter(snapshot.pods.values().map(Arc::clone));
    Box::new(gauge("karpenter_pods_state", "1 for each pod that has not finished.", pods, move |samples, pod| {
        let node = pod.node.as_ref().and_then(|name| nodes.get(name)).map(|node| &**node);
        let own = [
            ("name", &*pod.name),
            ("namespace", &pod.profile.namespace),
            ("node", pod.node.as_deref().unwrap_or_default()),
            ("scheduled", flag(pod.node.is_some())),
            ("phase", if pod.running { "Running" } else { "Pending" }),
            ("ready", flag(pod.ready)),
            ("managed", flag(node.and_then(|node| node.server_id).is_some_and(|id| managed_servers.contains(&id)))),
        ];
        samples.add(own.iter().chain(&placement(node)), 1.0);
    }))
}
