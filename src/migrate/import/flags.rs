//! What becomes of cluster-autoscaler's other flags and variables.

use super::{
    Notes,
    source::{Source, VARIABLES, boolean},
};
use crate::api::span;

/// These concern the process, and not what it does to nodes.
const OF_THE_PROCESS: [&str; 12] = [
    "address",
    "alsologtostderr",
    "cloud-provider",
    "kubeconfig",
    "logging-format",
    "logtostderr",
    "namespace",
    "nodes",
    "status-config-map-name",
    "stderrthreshold",
    "v",
    "write-status-configmap",
];

/// It applies even if the flag is not given, whereas zimmerer has no cutoff unless one is set.
const DEFAULT_PRIORITY_CUTOFF: i32 = -10;

fn advice(flag: &str) -> &'static str {
    match flag {
        "expander" => "the cheapest servers are chosen; give pools a weight to prefer some",
        "balance-similar-node-groups" => "spread the pods instead, with topologySpreadConstraints",
        "max-nodes-total" => "set MAX_NODES_TOTAL on the controller, unless it is 0",
        "cores-total" | "memory-total" => "limits are per pool; set spec.limits of each",
        "max-node-provision-time" => "set REGISTRATION_TIMEOUT on the controller",
        "max-graceful-termination-sec" => "set the pool's terminationGracePeriod, before adopting",
        "max-empty-bulk-delete" | "max-scale-down-parallelism" | "max-drain-parallelism" => {
            "set the pool's disruption.budgets"
        }
        "scale-down-utilization-threshold" => "there is no threshold; see consolidationPolicy",
        "scale-down-delay-after-add" => "consolidateAfter also counts from when a node joins",
        "scan-interval" | "new-pod-scale-up-delay" => "set BATCH_IDLE_DURATION on the controller",
        "startup-taint" | "ignore-taint" => "add it to the pool's startupTaints, before adopting",
        "enforce-node-group-min-size" => "a pool with replicas keeps a fixed number of nodes",
        "skip-nodes-with-local-storage" | "skip-nodes-with-system-pods" => {
            "such pods hold no node; give those that must stay the annotation karpenter.sh/do-not-disrupt"
        }
        _ => "zimmerer has no counterpart",
    }
}

/// How long unneeded and unready nodes are kept, written as durations of a pool or a class.
pub struct ScaleDownTimes {
    pub unneeded: String,
    pub unready: String,
}

fn duration(flag: &str, value: &str) -> Result<String, String> {
    let seconds = span::parse(value).map_err(|problem| format!("--{flag}: {problem}"))?.as_secs();
    Ok(if seconds % 60 == 0 { format!("{}m", seconds / 60) } else { format!("{seconds}s") })
}

pub fn carry_over(source: &Source, notes: &mut Notes) -> Result<ScaleDownTimes, String> {
    let mut unneeded = "10m".to_owned();
    let mut unready = "20m".to_owned();
    let mut cutoff = DEFAULT_PRIORITY_CUTOFF;
    let mut scales_down = true;
    let mut removes_unready = true;
    for (flag, value) in source.flags() {
        match flag {
            "scale-down-enabled" => scales_down = boolean("--scale-down-enabled", value)?,
            "scale-down-unready-enabled" => removes_unready = boolean("--scale-down-unready-enabled", value)?,
            "scale-down-unneeded-time" => unneeded = duration(flag, value)?,
            "scale-down-unready-time" => unready = duration(flag, value)?,
            "expendable-pods-priority-cutoff" => {
                cutoff = value.parse().map_err(|_| format!("--{flag}: {value:?} is not a whole number"))?;
            }
            _ if OF_THE_PROCESS.contains(&flag) || flag.starts_with("leader-elect") => {}
            _ => notes.add(format!("--{}", flag.escape_debug()), advice(flag)),
        }
    }
    let advice = format!("it is {cutoff}; set EXPENDABLE_PODS_PRIORITY_CUTOFF={cutoff} on the controller to keep that");
    notes.add("--expendable-pods-priority-cutoff", &advice);
    for name in source.variables.keys().filter(|name| name.starts_with("HCLOUD_") && !VARIABLES.contains(&&***name)) {
        match &**name {
            "HCLOUD_TOKEN" => {}
            "HCLOUD_ENDPOINT" => notes.add(name, "set it on the controller too"),
            "HCLOUD_SERVER_CREATION_TIMEOUT" => notes.add(name, "set CREATE_TIMEOUT on the controller"),
            "HCLOUD_PLACEMENT_GROUP" => notes.add(name, "set the class's placementGroupStrategy to spread"),
            _ => notes.add(name, "zimmerer has no counterpart"),
        }
    }
    let only_if = |is_on, wait| if is_on { wait } else { "Never".to_owned() };
    Ok(ScaleDownTimes {
        unneeded: only_if(scales_down, unneeded),
        unready: only_if(scales_down && removes_unready, unready),
    })
}
