//! Short ways to write the manifests of a hand-made case.

use serde_json::{Value, json};

use super::generator::{REQUIRED, object};

pub fn pool(name: &str, spec: Value) -> Value {
    object("karpenter.sh/v1", "NodePool", name, json!({"spec": spec}))
}

pub fn any_pool() -> Value {
    pool("any", json!({}))
}

pub fn requiring(requirement: Value) -> Value {
    json!({"template": {"spec": {"requirements": [requirement]}}})
}

pub fn container(cpu: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
}

/// Named `<app>-<index>` and labelled `app=<app>`.
pub fn pods(app: &str, count: usize, cpu: &str, mut spec: Value) -> Vec<Value> {
    if spec["containers"].is_null() {
        spec["containers"] = json!([container(cpu)]);
    }
    let fields = json!({"metadata": {"labels": {"app": app}}, "spec": spec});
    (0..count).map(|index| object("v1", "Pod", &format!("{app}-{index}"), fields.clone())).collect()
}

pub fn daemon_set(spec: Value) -> Value {
    let spec = json!({"selector": {}, "template": {"metadata": {"labels": {"app": "agent"}}, "spec": spec}});
    object("apps/v1", "DaemonSet", "agent", json!({"metadata": {"namespace": "default"}, "spec": spec}))
}

pub fn on_nodes(expression: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}}})
}

pub fn term(app: &str, key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}})
}

pub fn near(app: &str, key: &str) -> Value {
    json!({"affinity": {"podAffinity": {REQUIRED: [term(app, key)]}}})
}

pub fn apart(app: &str, key: &str) -> Value {
    json!({"affinity": {"podAntiAffinity": {REQUIRED: [term(app, key)]}}})
}

/// `options` override a skew of one and `DoNotSchedule`.
pub fn spread(app: &str, key: &str, options: Value) -> Value {
    let strict = json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    json!({"topologySpreadConstraints": [both(both(term(app, key), strict), options)]})
}

pub fn host_port(protocol: &str, address: &str) -> Value {
    let port = json!({"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address});
    json!({"containers": [{"name": "main", "ports": [port]}]})
}

/// The fields of two maps.
pub fn both(mut one: Value, other: Value) -> Value {
    one.as_object_mut().unwrap().extend(other.as_object().unwrap().clone());
    one
}
