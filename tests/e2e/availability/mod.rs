//! Voluntary disruption keeps applications up.

mod drains;
mod halts;
mod single_replicas;

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A patch that lets a cx23 hold several of a workload's pods.
fn small_pods() -> Value {
    let container = json!({"name": "main", "image": "pause", "resources": {"requests": {"cpu": "100m"}}});
    template_spec(json!({"containers": [container]}))
}

fn evicted_pods(controller: &Controller) -> Vec<String> {
    let writes = controller.proxy.writes().into_iter();
    let accepted = writes.filter(|write| write.is("POST", "pods/eviction") && write.status.is_some_and(|it| it < 300));
    accepted.map(|write| write.name().to_owned()).collect()
}

fn restarts(controller: &Controller) -> Vec<String> {
    let writes = controller.proxy.writes().into_iter();
    let accepted = writes.filter(|write| write.is("PATCH", "deployments") && write.status == Some(200));
    accepted.map(|write| write.name().to_owned()).collect()
}
