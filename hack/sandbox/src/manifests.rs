//! The smallest valid manifests. Adjust them with [`Object::with`].
//!
//! Every workload labels its pods `app=<name>`.

use serde_json::{Value, json};

use crate::hetzner::NETWORK_ID;
use crate::object::Object;

pub fn class(name: &str) -> Value {
    let spec = json!({
        "locations": ["fsn1"],
        "imageSelector": {"family": "ubuntu", "version": "24.04"},
        "networkID": NETWORK_ID,
        "userData": "#cloud-config\n",
    });
    manifest("karpenter.hetzner.cloud/v1", "HCloudNodeClass", name, spec)
}

pub fn pool(name: &str, class: &str) -> Value {
    let class = json!({"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": class});
    let spec = json!({"template": {"spec": {"nodeClassRef": class, "requirements": []}}});
    manifest("karpenter.sh/v1", "NodePool", name, spec)
}

pub fn pod(name: &str, cpu: &str, memory: &str) -> Value {
    template(name, cpu, memory).with(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}}))
}

pub fn deployment(name: &str, replicas: u32, cpu: &str, memory: &str) -> Value {
    workload("Deployment", name, cpu, memory).with(json!({"spec": {"replicas": replicas}}))
}

pub fn stateful_set(name: &str, replicas: u32, cpu: &str, memory: &str) -> Value {
    workload("StatefulSet", name, cpu, memory).with(json!({"spec": {"replicas": replicas}}))
}

pub fn daemon_set(name: &str, cpu: &str, memory: &str) -> Value {
    workload("DaemonSet", name, cpu, memory)
}

pub fn job(name: &str, cpu: &str, memory: &str) -> Value {
    let template = template(name, cpu, memory).with(json!({"spec": {"restartPolicy": "Never"}}));
    manifest("batch/v1", "Job", name, json!({"template": template}))
}

/// A PodDisruptionBudget for the workload of the same name.
pub fn disruption_budget(name: &str, min_available: u32) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    manifest("policy/v1", "PodDisruptionBudget", name, spec)
}

/// A CapacityBuffer for the Deployment of the same name. `size` has its `replicas`, `percentage` or `limits`.
pub fn buffer(name: &str, size: Value) -> Value {
    let spec = json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": name}}).with(size);
    manifest("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", name, spec)
}

/// A NodeOverlay for these server types. `change` has its `price`, `priceAdjustment`, `capacity` or `weight`.
pub fn overlay(name: &str, server_types: &[&str], change: Value) -> Value {
    let types = json!({"key": "node.kubernetes.io/instance-type", "operator": "In", "values": server_types});
    manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, json!({"requirements": [types]}).with(change))
}

/// A patch for a workload whose pods each take this much of an extended resource.
pub fn needing(resource: &str, amount: &str, cpu: &str) -> Value {
    let resources = json!({"requests": {"cpu": cpu}, "limits": {resource: amount}});
    template_spec(json!({"containers": [{"name": "main", "image": "pause", "resources": resources}]}))
}

/// A patch for the pod spec of a workload, or the claim spec of a pool: `.with(template_spec(json!({…})))`.
pub fn template_spec(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// A patch for the annotations on the pods of a workload, or the claims of a pool.
pub fn template_annotations(annotations: Value) -> Value {
    json!({"spec": {"template": {"metadata": {"annotations": annotations}}}})
}

/// A patch for a workload whose pods take this long to become Ready.
pub fn ready_after(seconds: u32) -> Value {
    template_annotations(json!({"sandbox/ready-after": seconds.to_string()}))
}

fn workload(kind: &str, name: &str, cpu: &str, memory: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, cpu, memory)});
    manifest("apps/v1", kind, name, spec)
}

fn template(name: &str, cpu: &str, memory: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "pause", "resources": {"requests": {"cpu": cpu, "memory": memory}}}]},
    })
}

fn manifest(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}
