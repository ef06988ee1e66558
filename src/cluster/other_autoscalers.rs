//! Finds other node autoscalers, which would launch and delete servers against us.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::{Api, ResourceExt, api::ListParams};

use super::{Cluster, ClusterError};

const PAGE_SIZE: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Product {
    ClusterAutoscaler,
    /// With a cloud provider such as Cluster API, it adds nodes of its own, and cannot delete ours.
    ClusterAutoscalerOfOtherProvider,
    Karpenter,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OtherAutoscaler {
    pub product: Product,
    namespace: String,
    evidence: Evidence,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// As kubectl names it, such as `deployment/x`.
    Workload(String),
    /// No pod of it is in this cluster, and yet its Lease is being renewed.
    Lease { name: String, holder: String },
}

impl OtherAutoscaler {
    pub fn can_delete_our_servers(&self) -> bool {
        self.product != Product::ClusterAutoscalerOfOtherProvider
    }

    /// As `namespace/name`, if a Deployment runs it.
    pub fn deployment(&self) -> Option<String> {
        let Evidence::Workload(workload) = &self.evidence else { return None };
        Some(format!("{}/{}", self.namespace, workload.strip_prefix("deployment/")?))
    }
}

impl fmt::Display for OtherAutoscaler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { product, namespace, evidence } = self;
        let product = match product {
            Product::ClusterAutoscaler | Product::ClusterAutoscalerOfOtherProvider => "cluster-autoscaler",
            Product::Karpenter => "a Karpenter provider",
        };
        match evidence {
            Evidence::Workload(workload) => {
                let stop = if workload.starts_with("deployment/") || workload.starts_with("statefulset/") {
                    format!("scale {workload} --replicas=0")
                } else {
                    format!("delete {workload}")
                };
                write!(formatter, "{product} is running as {workload}; stop it with: kubectl -n {namespace} {stop}")
            }
            Evidence::Lease { name, holder } => write!(
                formatter,
                "{product} holds the Lease {namespace}/{name} from {holder}; stop it there, and wait for the Lease to \
                 run out"
            ),
        }
    }
}

/// The last part of an image's or a program's path, without tag and digest.
fn base_name(path: &str) -> &str {
    let name = path.split('@').next().unwrap_or(path).rsplit('/').next().unwrap_or(path);
    name.split(':').next().unwrap_or(name)
}

fn product_of(container: &Container) -> Option<Product> {
    let image = container.image.as_deref().unwrap_or_default();
    let names = [base_name(image), container.command.iter().flatten().next().map_or("", |program| base_name(program))];
    let is_autoscaler = |name: &&str| {
        let variant = name.strip_prefix("cluster-autoscaler");
        variant.is_some_and(|variant| ["", "-amd64", "-arm64", "-hetzner", "-hcloud"].contains(&variant))
    };
    let is_karpenter = |name: &&str| {
        ["karpenter", "karpenter-hetzner", "karpenter-hcloud"].contains(name) || name.starts_with("karpenter-provider-")
    };
    let is_karpenters_controller =
        names[0] == "controller" && image.rsplit('/').nth(1).as_ref().is_some_and(is_karpenter);
    if names.contains(&"zimmerer") {
        // It may have been put into its predecessor's Deployment, or pushed to its repository.
        None
    } else if names.iter().any(is_autoscaler) {
        let words = container.command.iter().chain(&container.args).flatten();
        let mut words = words.flat_map(|word| word.split([' ', '=', '"', '\''])).filter(|word| !word.is_empty());
        let provider = words.find(|word| word.trim_start_matches('-') == "cloud-provider").and_then(|_| words.next());
        // A variable may well stand for hetzner.
        let is_other = provider.is_some_and(|name| !name.starts_with("hetzner") && !name.starts_with('$'));
        Some(if is_other { Product::ClusterAutoscalerOfOtherProvider } else { Product::ClusterAutoscaler })
    } else if names.iter().any(is_karpenter) || is_karpenters_controller {
        Some(Product::Karpenter)
    } else {
        None
    }
}

pub(super) fn is_cluster_autoscaler(container: &Container) -> bool {
    product_of(container) == Some(Product::ClusterAutoscaler)
}

fn workload(pod: &Pod) -> String {
    let Some(owner) =
        pod.owner_references().iter().find(|owner| owner.controller == Some(true) && owner.kind != "Node")
    else {
        return format!("pod/{}", pod.name_any());
    };
    let hash = pod.labels().get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    match hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}"))) {
        Some(deployment) => format!("deployment/{deployment}"),
        None => format!("{}/{}", owner.kind.to_lowercase(), owner.name),
    }
}

fn of_pod(pod: &Pod) -> Option<OtherAutoscaler> {
    let product = pod.spec.as_ref()?.containers.iter().find_map(product_of)?;
    Some(OtherAutoscaler { product, namespace: pod.namespace()?, evidence: Evidence::Workload(workload(pod)) })
}

/// Finds a cluster-autoscaler that runs outside the cluster. Karpenter's Lease tells nothing, as it is ours too.
async fn of_lease(cluster: &Cluster) -> Result<Option<OtherAutoscaler>, ClusterError> {
    let namespace = "kube-system";
    let name = "cluster-autoscaler";
    let holder = match cluster.lease_holder(namespace, name).await {
        Err(ClusterError::Refused { code: 403, .. }) => None,
        holder => holder?,
    };
    Ok(holder.map(|holder| {
        let evidence = Evidence::Lease { name: name.to_owned(), holder };
        OtherAutoscaler { product: Product::ClusterAutoscaler, namespace: namespace.to_owned(), evidence }
    }))
}

/// A pod that is pending or terminating counts: it may be about to act, or still be acting.
pub async fn find(cluster: &Cluster) -> Result<Vec<OtherAutoscaler>, ClusterError> {
    let pods = Api::<Pod>::all(cluster.client());
    let mut found = BTreeSet::new();
    let mut page = ListParams::default().fields(<Pod as super::Cached>::FIELDS.unwrap_or_default()).limit(PAGE_SIZE);
    loop {
        let list = cluster.call(pods.list(&page)).await?;
        found.extend(list.items.iter().filter_map(of_pod));
        let Some(token) = list.metadata.continue_.filter(|token| !token.is_empty()) else { break };
        page = page.continue_token(&token);
    }
    if !found.iter().any(|autoscaler| autoscaler.product != Product::Karpenter) {
        found.extend(of_lease(cluster).await?);
    }
    Ok(found.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::{Product::*, *};

    #[test]
    fn node_autoscalers_are_told_from_their_namesakes() {
        for (image, program, expected) in [
            ("example.org/autoscaling/cluster-autoscaler:v1.34.0", None, Some(ClusterAutoscaler)),
            ("example.org:5000/cluster-autoscaler-arm64@sha256:00", None, Some(ClusterAutoscaler)),
            ("example.org/own-build:1", Some("./cluster-autoscaler"), Some(ClusterAutoscaler)),
            ("example.org/karpenter-provider-hetzner:2.1.0", None, Some(Karpenter)),
            ("example.org/karpenter-provider-hetzner/controller:0.8", None, Some(Karpenter)),
            ("example.org/karpenter/controller:1", None, Some(Karpenter)),
            ("example.org/karpenter-provider-hetzner:3", Some("/zimmerer"), None),
            ("example.org/karpenter/zimmerer:1", None, None),
            ("example.org/cpa/cluster-proportional-autoscaler:1", None, None),
            ("example.org/autoscaling/vpa-recommender:1", None, None),
            ("example.org/cluster-autoscaler-status-exporter:1", None, None),
            ("example.org/ingress-nginx/controller:1", None, None),
        ] {
            let command = program.map(|program: &str| vec![program.to_owned()]);
            let container = Container { image: Some(image.to_owned()), command, ..Container::default() };
            assert_eq!(product_of(&container), expected, "{image}");
        }
    }
}
