//! The workloads that would be without a Ready pod for a while if some nodes were drained.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    api::names::annotation,
    model::{
        Pod, Snapshot,
        workload::{self, NoSurge, Workloads},
    },
};

#[derive(Debug, Serialize)]
pub struct Gap {
    pub workload: String,
    pub reason: String,
}

/// `pods` are those of the nodes.
pub fn of(snapshot: &Snapshot, pods: &[&Pod]) -> Vec<Gap> {
    let workloads = Workloads::of(snapshot, pods.iter().copied());
    let mut gaps = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.is_serving()) {
        let Some(name) = &pod.profile.workload else { continue };
        if workloads.is_exempt(name) {
            gaps.insert(name, NoSurge::OptedOut(annotation::WAIT_FOR_READY).to_string());
        } else if workloads.serving(name).nth(1).is_none()
            && let Err(obstacle) = workload::surge(snapshot, pod)
        {
            gaps.insert(name, format!("it has one Ready pod, and {obstacle}"));
        }
    }
    gaps.into_iter().map(|(name, reason)| Gap { workload: name.to_string(), reason }).collect()
}
