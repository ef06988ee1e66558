//! The state of each pod, and how long pods take to start.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::{
    activity::Metrics,
    nodes::placement,
    text::{Pieces, flag, gauge},
};
use crate::{
    api::span,
    plan::{Pod, Snapshot},
};

pub fn describe(snapshot: &Snapshot) -> Pieces {
    let claimed: HashSet<i64> = snapshot.claims.values().filter_map(|claim| claim.server_id()).collect();
    let (nodes, pods) = (snapshot.nodes.clone(), Vec::from_iter(snapshot.pods.values().map(Arc::clone)));
    Box::new(gauge("karpenter_pods_state", "1 for each pod that has not finished.", pods, move |lines, pod| {
        let node = pod.node.as_ref().and_then(|name| nodes.get(name)).map(|node| &**node);
        let own = [
            ("name", &*pod.name),
            ("namespace", &pod.profile.namespace),
            ("node", pod.node.as_deref().unwrap_or_default()),
            ("scheduled", flag(pod.node.is_some())),
            ("phase", if pod.running { "Running" } else { "Pending" }),
            ("ready", flag(pod.ready)),
            ("managed", flag(node.and_then(|node| node.server_id).is_some_and(|id| claimed.contains(&id)))),
        ];
        lines.add(own.iter().chain(&placement(node)), 1.0);
    }))
}

impl Metrics {
    /// Times only what was seen to happen, so neither a restart nor a pod that turns ready again adds a sample.
    pub fn pod_changed(&self, old: Option<&Pod>, new: Option<&Pod>) {
        let mut starting = self.starting_pods.lock();
        let was_starting = old.is_some_and(|old| starting.remove(&old.uid));
        let Some(pod) = new else { return };
        let old = old.filter(|old| old.uid == pod.uid);
        let (was_starting, age) = (was_starting && old.is_some(), span::between(pod.created, Timestamp::now()));
        if pod.node.is_some() && old.is_some_and(|old| old.node.is_none()) {
            self.pod_binding.observe(age.as_secs_f64());
        }
        if pod.ready && was_starting {
            self.pod_startup.observe("", age);
        } else if !pod.ready && (was_starting || !pod.running) {
            starting.insert(pod.uid.clone());
        }
    }
}
