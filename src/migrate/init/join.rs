//! How the servers of a first class join the cluster.

use serde_json::{Value, json};

use super::{ClusterFacts, InitialSetup, installer::Installer};
use crate::{
    api::{
        bootstrap::{AUTO, k0s_release},
        names::SYSTEM_NAMESPACE,
    },
    model::Node,
};

const TALOS_SECRET: &str = "talos-worker";
const TALOS_KEY: &str = "worker.yaml";

pub fn bootstrap(facts: &ClusterFacts, node: &Node, installer: Option<Installer>, setup: &mut InitialSetup) -> Value {
    if node.runs_talos {
        setup.find("distribution", format!("Talos, {}", facts.api_server_version), format!("Node {}", node.name));
        let source = if installer == Some(Installer::HcloudTalos) {
            "Take one from the Terraform output talos_machine_configurations_worker, and remove its talos.hostname"
        } else {
            "Take it from your installer, without a hostname"
        };
        setup.lack(format!(
            "Talos's worker configuration, which Kubernetes does not hold. {source}. Then run: kubectl -n \
             {SYSTEM_NAMESPACE} create secret generic {TALOS_SECRET} --from-file={TALOS_KEY}"
        ));
        return json!({"talos": {"secretRef": {"namespace": SYSTEM_NAMESPACE, "name": TALOS_SECRET, "key": TALOS_KEY}}});
    }
    if installer == Some(Installer::KubeHetzner) {
        setup.lack(
            "What kube-hetzner's own cloud-init sets up on its snapshot, such as SELinux and the interface eth1. If \
             `check --launch` fails, define one of its autoscaler_nodepools, and import that.",
        );
    }
    for name in ["k3s", "rke2", "k0s"] {
        let mark = format!("+{name}");
        // With no version in the class, new nodes follow the control plane through its upgrades.
        let (version, source, is_pinned) = if facts.api_server_version.contains(&mark) {
            (&facts.api_server_version, "the API server, whose version new nodes follow".to_owned(), false)
        } else if node.kubelet_version.contains(&mark) {
            (&node.kubelet_version, format!("Node {}", node.name), true)
        } else {
            continue;
        };
        setup.find("distribution", format!("{name}, {version}"), source);
        return match (name, is_pinned) {
            ("k0s", true) => json!({"k0sVersion": k0s_release(version)}),
            ("k0s", false) => json!({"k0sVersion": AUTO}),
            (_, true) => json!({name: {"version": version}}),
            (_, false) => json!({name: {}}),
        };
    }
    if facts.kubelet_config.is_some() || matches!(installer, Some(Installer::KubeOne | Installer::ClusterApi)) {
        let source = if facts.kubelet_config.is_some() { "the ConfigMap kubelet-config" } else { "the installer" };
        setup.find("distribution", format!("kubeadm, {}", facts.api_server_version), source);
    } else {
        setup.lack("The distribution. The class assumes kubeadm; if that is wrong, set bootstrap or userData.");
    }
    json!({"kubeadm": {}})
}
