//! The installers that most clusters on Hetzner come from, known by what they leave behind.

use super::ClusterFacts;

pub const KUBEONE_SECRET: &str = "kubeone-ccm-credentials";
/// kube-hetzner's upgrade Plans select nodes by these.
pub const UPGRADE_LABELS: [&str; 2] = ["k3s_upgrade", "rke2_upgrade"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Installer {
    HetznerK3s,
    KubeHetzner,
    HcloudK8s,
    HcloudTalos,
    KubeOne,
    ClusterApi,
}

impl Installer {
    /// With the sign that gave it away.
    pub fn of(facts: &ClusterFacts) -> Option<(Self, &'static str)> {
        let nodes = || facts.snapshot.nodes.values();
        let has_label = |key: &str| nodes().any(|node| node.labels.contains_key(key));
        let is_talos = nodes().any(|node| node.runs_talos);
        let is_master = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("-master");
        let secret = facts.token_secret.as_ref();
        let signs = [
            (Self::KubeOne, "its token Secret", secret.is_some_and(|it| it.name == KUBEONE_SECRET)),
            (
                Self::ClusterApi,
                "apiserver-host in the token Secret",
                secret.is_some_and(|it| it.api_server_url.is_some()),
            ),
            (Self::KubeHetzner, "the Nodes' upgrade label", UPGRADE_LABELS.into_iter().any(has_label)),
            (Self::HcloudK8s, "Talos, and the Nodes' label nodepool", is_talos && has_label("nodepool")),
            (
                Self::HcloudTalos,
                "Talos, and the Nodes' names",
                is_talos && nodes().any(|node| node.name.ends_with("control-plane-1")),
            ),
            (
                Self::HetznerK3s,
                "k3s, and the Nodes' names",
                nodes().any(|node| node.kubelet_version.contains("+k3s") && is_master(&node.name)),
            ),
        ];
        signs.into_iter().find(|(.., is_there)| *is_there).map(|(installer, sign, _)| (installer, sign))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HetznerK3s => "hetzner-k3s",
            Self::KubeHetzner => "kube-hetzner",
            Self::HcloudK8s => "hcloud-k8s",
            Self::HcloudTalos => "hcloud-talos",
            Self::KubeOne => "KubeOne",
            Self::ClusterApi => "Cluster API",
        }
    }
}

/// How to keep cluster-autoscaler from coming back when the installer is next applied.
pub fn autoscaler_switch(installer: Option<Installer>) -> &'static str {
    match installer {
        Some(Installer::HetznerK3s) => "set addons.cluster_autoscaler.enabled: false in hetzner-k3s's configuration",
        Some(Installer::KubeHetzner) => "set autoscaler_nodepools = [] in kube.tf",
        Some(Installer::HcloudK8s) => {
            "set replicaCount = 0 in cluster_autoscaler_helm_values, and keep cluster_autoscaler_nodepools as they are"
        }
        Some(Installer::KubeOne) => "set delete: true on the addon cluster-autoscaler in the KubeOne manifest",
        _ => "turn it off in whatever installed it, such as Helm, Flux or Argo CD",
    }
}
