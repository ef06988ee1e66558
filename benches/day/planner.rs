//! Runs a workload through zimmerer's planner on the virtual clock.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use zimmerer::{
    model::Pod,
    simulate::{virtual_cluster::VirtualCluster, world::LOCATIONS},
};

use super::{
    TICK, TICKS_AN_HOUR, Totals,
    workloads::{End, Work, Workload},
};
use crate::cases::{Case, manifest};

/// A cluster in which nothing has changed for this many ticks is planned for only every `RESTING_STEP` ticks.
const RESTING_AFTER: u32 = 6 * TICKS_AN_HOUR;
const RESTING_STEP: u32 = TICKS_AN_HOUR / 4;

#[derive(Clone, Default)]
pub struct Settings {
    pub use_paid_hour: Option<bool>,
    /// The pool's spec.
    pub pool: Option<Value>,
}

struct LivePod<'a> {
    key: String,
    work: &'a Work,
    node: Option<String>,
    /// The tick at which it came to that node.
    since: u32,
}

pub fn run(case: &Case, workload: &Workload, settings: &Settings) -> Totals {
    let mut world = Case { pods: Vec::new(), ..case.clone() }.world();
    let class = Arc::make_mut(&mut world.snapshot.classes["default"]);
    class.spec.scale_down.use_paid_hour = settings.use_paid_hour;
    class.spec.locations = vec![LOCATIONS[0].to_owned()];
    world.set_pool("default", settings.pool.clone().unwrap_or_else(|| json!({})));
    let mut cluster = VirtualCluster::new(world);
    let mut pending = 0;
    let mut live: Vec<LivePod> = Vec::new();
    let mut templates = BTreeMap::new();
    let mut last_change = 0;
    for tick in 0..workload.ticks {
        for (index, work) in workload.arriving_at(tick) {
            let is_job = matches!(work.end, End::After(_));
            let template = templates.entry((work.cpu_milli, work.memory_mib, is_job)).or_insert_with(|| {
                let mut manifest = manifest("app", work.cpu_milli, work.memory_mib);
                if is_job {
                    manifest["metadata"]["ownerReferences"][0]["kind"] = json!("Job");
                    manifest["spec"]["restartPolicy"] = json!("Never");
                }
                cluster.world.read_pod(manifest)
            });
            let pod = Pod { name: format!("pod-{index}"), created: cluster.world.snapshot.now, ..template.clone() };
            live.push(LivePod { key: pod.key(), work, node: None, since: tick });
            cluster.world.put_pod(pod);
            last_change = tick;
        }
        let snapshot = &mut cluster.world.snapshot;
        live.retain_mut(|pod| {
            if snapshot.pods[&pod.key].node != pod.node {
                pod.node = snapshot.pods[&pod.key].node.clone();
                pod.since = tick;
            }
            let is_over = pod.work.is_over(tick, pod.node.as_ref().map(|_| pod.since));
            if is_over {
                snapshot.pods.remove(&pod.key);
                snapshot.pod_activity.extend(pod.node.take().map(|node| (node, snapshot.now)));
                last_change = tick;
            }
            !is_over
        });
        if tick > last_change + RESTING_AFTER && !tick.is_multiple_of(RESTING_STEP) {
            cluster.world.wait(TICK);
        } else if cluster.tick(TICK) {
            last_change = tick;
        }
        pending += cluster.world.snapshot.pods.values().filter(|pod| pod.is_waiting()).count();
    }
    Totals { billed: cluster.billed(), evictions: cluster.evictions, pending }
}
