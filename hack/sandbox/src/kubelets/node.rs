//! What the kubelet, the cloud controller manager and the CSI driver write about a Node.

use axum::http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Settings;
use crate::cluster::{Cluster, STRATEGIC_PATCH};
use crate::hetzner::Server;
use crate::object::{Object, condition};

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const CSI_LOCATION: &str = "csi.hetzner.cloud/location";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    NotReady,
    /// The kubelet is dead.
    Unknown,
}

pub fn now() -> String {
    format!("{:.0}", Timestamp::now())
}

pub fn provider_id(server: &Server) -> String {
    format!("hcloud://{}", server.id)
}

/// Changes the Node's `Ready` condition. Like a kubelet, it leaves `lastTransitionTime` alone unless the status
/// changes.
pub async fn report(cluster: &Cluster, node: &Value, readiness: Readiness) -> kube::Result<()> {
    let wanted = ready_condition(readiness);
    if condition(node, "Ready")["status"] == wanted["status"] {
        return Ok(());
    }
    let path = format!("/api/v1/nodes/{}/status", node.name());
    let patch = json!({"status": {"conditions": [wanted]}});
    cluster.send(Method::PATCH, &path, STRATEGIC_PATCH, &patch).await?;
    Ok(())
}

/// The Node that a server's kubelet creates.
pub fn registration(server: &Server, readiness: Readiness, settings: &Settings) -> Value {
    let mut taints = vec![json!({"key": UNINITIALIZED, "value": "true", "effect": "NoSchedule"})];
    if settings.unregistered_taint && server.labels.contains_key("karpenter.sh/nodeclaim") {
        taints.push(json!({"key": "karpenter.sh/unregistered", "effect": "NoExecute"}));
    }
    taints.extend(settings.extra_taint.map(|key| json!({"key": key, "effect": "NoSchedule"})));
    let mut addresses = vec![json!({"type": "Hostname", "address": server.name})];
    addresses.extend(server.networks.iter().map(|network| json!({"type": "InternalIP", "address": network.ip})));
    addresses.extend(server.ipv4.map(|ip| json!({"type": "ExternalIP", "address": ip})));

    let extended = settings.extended[&server.server_type].as_object().cloned().unwrap_or_default();
    let breaks_pods = server.user_data.as_ref().is_some_and(|text| text.contains(super::BREAKS_PODS));

    node(&server.name, if server.arm { "arm64" } else { "amd64" }, readiness)
        .with(resources(server.cores, server.memory_gb, server.disk_gb, settings))
        .with(json!({"status": {"capacity": extended, "allocatable": extended}}))
        .with(json!({
            "metadata": {"annotations": {super::BREAKS_PODS: breaks_pods.then_some("true")}},
            "spec": {"taints": taints, "providerID": settings.registers_provider_id.then(|| provider_id(server))},
            "status": {"addresses": addresses},
        }))
}

pub fn foreign(name: &str, cores: u32, memory_gb: f64, settings: &Settings) -> Value {
    node(name, "amd64", Readiness::Ready).with(resources(cores, memory_gb, 100, settings))
}

/// The merge patch with which the cloud controller manager and the CSI driver finish a Node.
pub fn initialization(node: &Value, server: &Server, settings: &Settings) -> Value {
    let mut labels = json!({
        "node.kubernetes.io/instance-type": server.server_type,
        "topology.kubernetes.io/region": server.location,
        "instance.hetzner.cloud/provided-by": "cloud",
        CSI_LOCATION: server.location,
    });
    if settings.zone_label {
        labels["topology.kubernetes.io/zone"] = zone(&server.location).into();
    }
    let taints = node["spec"]["taints"].as_array().into_iter().flatten();
    let kept: Vec<_> = taints.filter(|taint| taint["key"] != UNINITIALIZED).collect();
    json!({
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"], "labels": labels},
        "spec": {"providerID": provider_id(server), "taints": kept},
    })
}

pub fn csi_node(node: &Value, server: &Server) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {
            "name": node.name(),
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid()}],
        },
        "spec": {"drivers": [{
            "name": "csi.hetzner.cloud",
            "nodeID": server.id.to_string(),
            "topologyKeys": [CSI_LOCATION],
            "allocatable": {"count": 16},
        }]},
    })
}

fn node(name: &str, architecture: &str, readiness: Readiness) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/arch": architecture, "kubernetes.io/os": "linux"},
        },
        "status": {
            "conditions": [ready_condition(readiness)],
            "nodeInfo": {"architecture": architecture, "operatingSystem": "linux", "kubeletVersion": "v1.34.3"},
        },
    })
}

fn ready_condition(readiness: Readiness) -> Value {
    let (status, reason) = match readiness {
        Readiness::Ready => ("True", "KubeletReady"),
        Readiness::NotReady => ("False", "KubeletNotReady"),
        Readiness::Unknown => ("Unknown", "NodeStatusUnknown"),
    };
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now(), "lastTransitionTime": now()})
}

fn resources(cores: u32, memory_gb: f64, disk_gb: u32, settings: &Settings) -> Value {
    // The share of the advertised memory that real Nodes of these sizes report.
    let visible = match memory_gb {
        ..=4.0 => 0.932,
        ..=8.0 => 0.946,
        _ => 0.95,
    };
    let millicores = u64::from(cores) * 1000;
    let memory_kib = (memory_gb * settings.memory_share.unwrap_or(visible) * 1024.0 * 1024.0) as u64;
    let disk_bytes = u64::from(disk_gb) * 1_000_000_000;
    let list = |millicores: u64, memory_kib: u64, disk_bytes: u64| {
        json!({
            "cpu": format!("{millicores}m"),
            "memory": format!("{memory_kib}Ki"),
            "ephemeral-storage": disk_bytes.to_string(),
            "pods": settings.max_pods.to_string(),
        })
    };
    // The kubelet's default eviction thresholds are 100Mi of memory and a tenth of the disk.
    let allocatable = list(
        millicores.saturating_sub(settings.reserved_millicores),
        memory_kib.saturating_sub((100 + settings.reserved_memory_mib) * 1024),
        disk_bytes / 10 * 9,
    );
    json!({"status": {"capacity": list(millicores, memory_kib, disk_bytes), "allocatable": allocatable}})
}

fn zone(location: &str) -> &str {
    match location {
        "fsn1" => "fsn1-dc14",
        "nbg1" => "nbg1-dc3",
        "hel1" => "hel1-dc2",
        "ash" => "ash-dc1",
        "hil" => "hil-dc1",
        "sin" => "sin-dc1",
        other => other,
    }
}
