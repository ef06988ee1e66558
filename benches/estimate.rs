//! Time of `zimmerer estimate` on the dump of a large cluster.

use std::time::Instant;

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use sandbox::{
    Object,
    hetzner::{Hetzner, NewServer},
    manifests,
};
use serde_json::{Value, json};
use zimmerer::api::names::label::{ARCH, HOSTNAME, INSTANCE_TYPE, REGION, ZONE};

use crate::{live, print_table, speed};

const NODES: usize = 1000;
const WORKLOADS: usize = 400;
const REPLICAS: usize = 50;
const LOCATIONS: [&str; 2] = ["fsn1", "nbg1"];

/// A cpx42, of which the pods request about half.
fn node(hetzner: &Hetzner, index: usize) -> Result<Value> {
    let (name, location) = (format!("worker-{index}"), LOCATIONS[index % LOCATIONS.len()]);
    let new = NewServer { server_type: "cpx42".into(), location: location.into(), ..NewServer::named(&name) };
    let id = hetzner.insert_server(new)?.id;
    let labels = json!({HOSTNAME: name, ARCH: "amd64", INSTANCE_TYPE: "cpx42", REGION: location, ZONE: location});
    let room = json!({"cpu": "8", "memory": "15200Mi", "pods": "110", "ephemeral-storage": "300G"});
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("hcloud://{id}")},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

/// A tenth of the workloads spread over zones, and another tenth keep their pods apart. The variables and conditions
/// give a pod the bulk that it has in a real dump.
fn pods(workload: usize, nodes: &[usize], random: &mut StdRng) -> Vec<Value> {
    let app = format!("app-{workload}");
    let cpu = ["50m", "100m", "250m", "500m"][random.random_range(..4_usize)];
    let memory = ["128Mi", "256Mi", "512Mi", "768Mi"][random.random_range(..4_usize)];
    let mut pod = manifests::pod(&app, cpu, memory);
    let rules = speed::constrained([1, 4].get(workload % 10).copied().unwrap_or(0), &app);
    for field in ["affinity", "topologySpreadConstraints"] {
        pod["spec"][field] = rules["spec"][field].clone();
    }
    let variable =
        |index| json!({"name": format!("SETTING_NUMBER_{index}"), "value": "https://service.example/a/path"});
    pod["spec"]["containers"][0]["env"] = (0..40).map(variable).collect();
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-12-01T00:00:00Z"});
    let conditions =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"].map(condition);
    pod["status"] = json!({"phase": "Running", "conditions": conditions});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
    let on_node = |node: &usize| {
        let metadata = json!({"name": format!("{app}-{node}"), "namespace": "default", "ownerReferences": [owner]});
        pod.clone().with(json!({"metadata": metadata, "spec": {"nodeName": format!("worker-{node}")}}))
    };
    nodes.iter().map(on_node).collect()
}

pub async fn run() -> Result<()> {
    let hetzner = Hetzner::start().await?;
    let mut random = StdRng::seed_from_u64(1);
    let mut items = (0..NODES).map(|index| node(&hetzner, index)).collect::<Result<Vec<_>>>()?;
    let mut order: Vec<usize> = (0..NODES).collect();
    for workload in 0..WORKLOADS {
        let first = workload * REPLICAS % NODES;
        if first == 0 {
            order.shuffle(&mut random);
        }
        items.extend(pods(workload, &order[first..first + REPLICAS], &mut random));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    let folder = tempfile::tempdir()?;
    let mut rows = Vec::new();
    for (name, text) in
        [("dump.json", serde_json::to_string_pretty(&list)?), ("dump.yaml", serde_saphyr::to_string(&list)?)]
    {
        std::fs::write(folder.path().join(name), &text)?;
        let mut command = tokio::process::Command::new(live::binary()?);
        command.env_clear().current_dir(&folder).env("KUBECONFIG", "none");
        command.env("HCLOUD_ENDPOINT", hetzner.endpoint()).env("HCLOUD_TOKEN", hetzner.token());
        let started = Instant::now();
        let output = command.args(["estimate", "-f", name, "-o", "json", "--html", "page.html"]).output().await?;
        let time = started.elapsed();
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let estimate: Value = serde_json::from_slice(&output.stdout)?;
        let fleet = |key: &str| {
            format!("{} nodes, {}", estimate[key]["nodes"].as_array().map_or(0, Vec::len), estimate[key]["monthly"])
        };
        let has_ended = !estimate["assumptions"].to_string().contains("too large");
        let file = format!("{name}, {} MiB", text.len() >> 20);
        rows.push([file, format!("{time:.1?}"), fleet("before"), fleet("after"), has_ended.to_string()]);
    }
    print_table(
        "An estimate for 1,000 nodes and 20,000 pods",
        ["Input", "Time", "Before", "After", "Ran to the end"],
        rows,
    );
    Ok(())
}
