//! `spec.bootstrap` of a class: how a server joins the cluster.

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SecretRef;

const KUBERNETES_VERSION: &str = r"^v?1\.[0-9]+\.[0-9]+$";
const RELEASE: &str = r"^v1\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?\+[0-9a-z.]+$";
const RELEASE_OR_AUTO: &str = r"^(auto|v1\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?\+[0-9a-z.]+)$";
/// As `k0sVersion`: the API server's.
pub const AUTO: &str = "auto";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.kubeadm), has(self.k3s), has(self.rke2), has(self.k0sVersion), has(self.talos), \
                 has(self.join)].exists_one(given, given)",
        "message": "set exactly one of kubeadm, k3s, rke2, k0sVersion, talos and join",
    },
    {
        "rule": "!has(self.talos) || !(has(self.beforeJoin) || has(self.afterJoin))",
        "message": "Talos runs no scripts: remove beforeJoin and afterJoin",
    },
]))]
pub struct Bootstrap {
    /// Installs containerd, the kubelet and kubeadm on Ubuntu or Debian, and runs kubeadm join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubeadm: Option<Kubeadm>,
    /// Installs and starts a k3s agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub k3s: Option<Agent>,
    /// Installs and starts an RKE2 agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rke2: Option<Agent>,
    /// Installs and starts a k0s worker of this release, such as v1.34.1+k0s.0. auto means the API server's at the time
    /// of the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = RELEASE_OR_AUTO))]
    pub k0s_version: Option<String>,
    /// Your Talos worker configuration. Each server gets it patched with its own token, labels and taints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub talos: Option<Part>,
    /// Your own join: a script or a cloud-config, which finds its token in /etc/karpenter-hetzner/join.env.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join: Option<Part>,
    /// A script or a cloud-config that runs before the join. If a script fails, the server does not join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_join: Option<Part>,
    /// A script or a cloud-config that runs once the join has succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_join: Option<Part>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
// Atomic, or a server-side apply that removes the last field would leave null instead of an empty map.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Kubeadm {
    /// The Kubernetes version to install, such as v1.34.3. Unset means the API server's at the time of the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = KUBERNETES_VERSION))]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Agent {
    /// The release to install, such as v1.34.3+k3s1 or v1.34.3+rke2r1. Unset means the API server's at the time of
    /// the launch.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), regex(pattern = RELEASE))]
    pub version: Option<String>,
    /// The URL that agents register at. Unset means the API server's, for RKE2 with port 9345.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 300), regex(pattern = r"^https://[^\s]+$"))]
    pub server: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.inline) != has(self.secretRef)", "message": "set either inline or secretRef"},
]))]
pub struct Part {
    /// The document itself. Editing it replaces every node. Put secrets in secretRef instead: every NodeClaim carries a
    /// hash of this text, against which a guess can be checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inline: Option<String>,
    /// The Secret that holds the document. Editing the reference replaces every node; editing the Secret replaces
    /// none, as its content is never hashed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}

/// The one join that a `Bootstrap` names.
#[derive(Clone, Copy, Debug)]
pub enum JoinMethod<'a> {
    Kubeadm(&'a Kubeadm),
    K3s(&'a Agent),
    Rke2(&'a Agent),
    K0s(&'a str),
    Talos,
    Custom,
}

impl Bootstrap {
    pub fn method(&self) -> Result<JoinMethod<'_>, String> {
        let given = [
            self.kubeadm.as_ref().map(JoinMethod::Kubeadm),
            self.k3s.as_ref().map(JoinMethod::K3s),
            self.rke2.as_ref().map(JoinMethod::Rke2),
            self.k0s_version.as_deref().map(JoinMethod::K0s),
            self.talos.as_ref().map(|_| JoinMethod::Talos),
            self.join.as_ref().map(|_| JoinMethod::Custom),
        ];
        match given.into_iter().flatten().collect::<Vec<_>>()[..] {
            [method] => Ok(method),
            _ => Err("spec.bootstrap: set exactly one of kubeadm, k3s, rke2, k0sVersion, talos and join".to_owned()),
        }
    }

    /// Each part that is set, with the name of its field.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &Part)> {
        let parts = [
            ("beforeJoin", &self.before_join),
            ("talos", &self.talos),
            ("join", &self.join),
            ("afterJoin", &self.after_join),
        ];
        parts.into_iter().filter_map(|(field, part)| Some((field, part.as_ref()?)))
    }
}

/// 34 for v1.34.3+k3s1.
pub fn minor(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}

/// The first release of k0s with this Kubernetes version. Its components leave the last number out.
pub fn k0s_release(version: &str) -> String {
    if version.ends_with("+k0s") { format!("{version}.0") } else { version.to_owned() }
}

/// An https URL with a host, and with no credentials, since it is shown to every server.
pub fn parse_url(text: &str) -> Option<Url> {
    let url: Url = text.trim().parse().ok()?;
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    if url.scheme() == "https" && url.has_host() && !has_credentials { Some(url) } else { None }
}

/// Drops what editors on Windows add, which would keep a script from starting.
pub fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
