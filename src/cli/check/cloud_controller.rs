//! Whether Hetzner's cloud controller manager will initialize new Nodes.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use kube::{Api, api::ListParams};

use super::{CheckResult, CheckStatus, or_ok, resources::ReadableCluster};
use crate::{
    api::{Meta, names::taint, selector::ResourceKind},
    cli::deployment::DeployedPod,
    cluster::Cluster,
    model::Pod,
};

const NETWORK: &str = "HCLOUD_NETWORK";

/// It may run outside the cluster, so that finding no pod of it proves nothing.
pub async fn check(view: &ReadableCluster<'_>) -> Vec<CheckResult> {
    if let Some(lack) = view.lacks(&["Node", "Pod"]) {
        return lack;
    }
    let snapshot = view.cluster.store.snapshot();
    let is_it = |pod: &&Arc<Pod>| pod.name.contains("hcloud-cloud-controller");
    let pod = snapshot.pods.values().filter(is_it).max_by_key(|pod| pod.ready);
    let waiting = snapshot.nodes.values().find(|node| node.has_taint(taint::CLOUD_UNINITIALIZED));
    let has_worked = snapshot.nodes.values().any(|node| node.server_id.is_some());
    let fix = "install hcloud-cloud-controller-manager, or new nodes will not be initialized";
    vec![match (pod, waiting) {
        (Some(pod), _) if pod.ready => {
            return or_ok(other_networks(view, pod).await.unwrap_or_default(), format!("pod {} is ready", pod.key()));
        }
        (Some(pod), _) => (CheckStatus::Failed, format!("pod {} is not ready; read its events and log", pod.key())),
        (None, Some(node)) => {
            (CheckStatus::Warning, format!("no pod of it runs, and Node {} awaits it; {fix}", node.name))
        }
        (None, None) if has_worked => (CheckStatus::Ok, "no pod of it runs here, but Nodes are initialized".to_owned()),
        (None, None) => (CheckStatus::Warning, format!("no pod of it runs, and no Node has an hcloud:// ID; {fix}")),
    }]
}

/// Its network, as a name or an ID, and empty if it has none. `None` if that cannot be told.
async fn network_of(cluster: &Cluster, pod: &Pod) -> Option<String> {
    let (namespace, name) = pod.namespace_and_name();
    // The controller's account may list pods, but not get one.
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let spec = cluster.call(Api::<core::Pod>::namespaced(cluster.client(), namespace).list(&named)).await.ok()?;
    let pod = DeployedPod::new(cluster, namespace, spec.into_iter().next()?.spec?);
    let source = pod.source(pod.pod.containers.first()?, &[NETWORK]).await.ok()?;
    if source.variables.contains_key(&format!("{NETWORK}_FILE")) {
        return None;
    }
    Some(source.variable(NETWORK).unwrap_or_default().to_owned())
}

/// It knows a server's private address only in its own network, and initializes no Node whose IP it does not know.
async fn other_networks(view: &ReadableCluster<'_>, pod: &Pod) -> Option<Vec<CheckResult>> {
    let own = network_of(view.cluster, pod).await?;
    let networks = view.hetzner.as_ref()?.resources(ResourceKind::Network).await.ok()?;
    let mut problems = Vec::new();
    for class in view.checked_classes.values() {
        let Some(network) = networks.iter().find(|it| Some(it.id) == class.spec.network_id) else { continue };
        if own == network.name || own == network.id.to_string() {
            continue;
        }
        // Other user data may well give the kubelet its public address.
        let status = if class.spec.bootstrap.is_some() { CheckStatus::Failed } else { CheckStatus::Warning };
        let (class, name) = (class.name(), &network.name);
        let message = format!(
            "its {NETWORK} is {own:?}, and class {class} uses the network {name}, so Nodes with a private IP would stay \
             uninitialized; use one network for both"
        );
        problems.push((status, message));
    }
    Some(problems)
}
