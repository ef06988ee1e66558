//! What the controller must be allowed to do, and asking the API server whether someone is.

use std::{collections::BTreeSet, fmt};

use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use kube::{Api, api::PostParams};

use super::{Cluster, ClusterError};
use crate::api::{
    names::{HISTORY, SYSTEM_NAMESPACE},
    node_class::ClassSpec,
};

pub const NO_HISTORY: &str = "may not create, get and update the ConfigMap kube-system/zimmerer-history, so `history`, \
    `explain` and `cost` know nothing of nodes that are gone; the chart's rbac.history grants that";

/// The verbs, and the resource as `kubectl auth can-i` spells it.
const EVERYWHERE: [(&str, &str); 20] = [
    ("get list watch patch", "hcloudnodeclasses.karpenter.hetzner.cloud"),
    ("patch", "hcloudnodeclasses.karpenter.hetzner.cloud/status"),
    ("get list watch patch", "nodepools.karpenter.sh"),
    ("patch", "nodepools.karpenter.sh/status"),
    ("get list watch create patch delete", "nodeclaims.karpenter.sh"),
    ("patch", "nodeclaims.karpenter.sh/status"),
    ("get list watch patch delete", "nodes"),
    ("list watch delete", "pods"),
    ("create", "pods/eviction"),
    ("patch", "pods/status"),
    ("create", "events"),
    ("list watch", "namespaces"),
    ("list watch", "persistentvolumeclaims"),
    ("list watch", "persistentvolumes"),
    ("list watch", "daemonsets.apps"),
    ("list watch", "poddisruptionbudgets.policy"),
    ("list watch", "storageclasses.storage.k8s.io"),
    ("list watch", "volumeattachments.storage.k8s.io"),
    ("get", "customresourcedefinitions.apiextensions.k8s.io nodeclaims.karpenter.sh"),
    ("get", "customresourcedefinitions.apiextensions.k8s.io nodepools.karpenter.sh"),
];

/// The verbs, the resource, and what is off without them.
const OPTIONAL: [(&str, &str, &str); 9] = [
    ("list watch", "capacitybuffers.autoscaling.x-k8s.io", "CapacityBuffers keep no room"),
    ("patch", "capacitybuffers.autoscaling.x-k8s.io/status", "CapacityBuffers get no status"),
    ("list watch", "podtemplates", "a CapacityBuffer cannot refer to a PodTemplate"),
    ("list watch", "statefulsets.apps", "a CapacityBuffer cannot refer to a StatefulSet"),
    ("list watch", "replicasets.apps", "a CapacityBuffer cannot refer to a ReplicaSet"),
    ("list watch", "nodeoverlays.karpenter.sh", "NodeOverlays are ignored"),
    ("patch", "nodeoverlays.karpenter.sh/status", "NodeOverlays get no status"),
    ("list watch", "services", "SCHEDULER_CONFIG spreads only the pods of a controller"),
    ("list watch", "csinodes.storage.k8s.io", "every node is taken to hold 16 volumes"),
];

/// The verbs, the resource and its namespace.
const FOR_GENERATED_JOINS: [(&str, &str, &str); 4] = [
    ("get create delete", "secrets", "kube-system"),
    ("get", "configmaps cluster-info", "kube-public"),
    ("get", "configmaps kube-root-ca.crt", "kube-system"),
    ("get", "endpointslices.discovery.k8s.io kubernetes", "default"),
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    pub target: PermissionTarget,
    pub verb: &'static str,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PermissionTarget {
    /// `resource.group/subresource name`, of which only the resource is needed.
    resource: String,
    namespace: Option<String>,
}

impl fmt::Display for PermissionTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.resource)?;
        if let Some(namespace) = &self.namespace {
            write!(formatter, " in {namespace}")?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

/// `lease` is the namespace and name of the Lease, unless there is no election.
pub fn needed<'a>(classes: impl Iterator<Item = &'a ClassSpec>, lease: Option<(&str, &str)>) -> BTreeSet<Permission> {
    let mut needed = BTreeSet::new();
    let mut need = |verbs: &'static str, resource: &str, namespace: Option<&str>| {
        let target = || PermissionTarget { resource: resource.to_owned(), namespace: namespace.map(Into::into) };
        needed.extend(verbs.split(' ').map(|verb| Permission { target: target(), verb }));
    };
    for (verbs, resource) in EVERYWHERE {
        need(verbs, resource, None);
    }
    if let Some((namespace, name)) = lease {
        need("create", "leases.coordination.k8s.io", Some(namespace));
        need("get update", &format!("leases.coordination.k8s.io {name}"), Some(namespace));
    }
    for class in classes {
        let parts = class.bootstrap.iter().flat_map(|it| it.parts()).flat_map(|(_, part)| &part.secret_ref);
        for secret in parts.chain(&class.user_data_secret_ref) {
            need("get", &format!("secrets {}", secret.name), Some(&secret.namespace));
        }
        if class.bootstrap.is_some() {
            for (verbs, resource, namespace) in FOR_GENERATED_JOINS {
                need(verbs, resource, Some(namespace));
            }
        }
    }
    needed
}

/// What moving a single replica without a gap needs. Without it, such a pod is evicted.
pub async fn may_restart(cluster: &Cluster, account: Option<&ServiceAccount>) -> Result<bool, ClusterError> {
    for verb in ["list", "watch", "patch"] {
        if !Permission::everywhere(verb, "deployments.apps").is_granted(cluster, account).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Says what is off for lack of a permission that the controller can do without.
pub async fn lacking_optional(
    cluster: &Cluster,
    account: Option<&ServiceAccount>,
) -> Result<Vec<String>, ClusterError> {
    let mut lacking = Vec::new();
    for (verbs, resource, consequence) in OPTIONAL {
        for verb in verbs.split(' ') {
            if !Permission::everywhere(verb, resource).is_granted(cluster, account).await? {
                lacking.push(format!("may not {verb} {resource}, so {consequence}"));
                break;
            }
        }
    }
    Ok(lacking)
}

pub async fn may_list_certificate_requests(cluster: &Cluster) -> Result<bool, ClusterError> {
    Permission::everywhere("list", "certificatesigningrequests.certificates.k8s.io").is_granted(cluster, None).await
}

/// What keeping the history needs.
pub async fn may_keep_history(cluster: &Cluster, account: Option<&ServiceAccount>) -> Result<bool, ClusterError> {
    let named = format!("configmaps {HISTORY}");
    for (verb, resource) in [("get", &*named), ("update", &*named), ("create", "configmaps")] {
        let target = PermissionTarget { resource: resource.to_owned(), namespace: Some(SYSTEM_NAMESPACE.to_owned()) };
        if !(Permission { target, verb }).is_granted(cluster, account).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Permission {
    fn everywhere(verb: &'static str, resource: &str) -> Self {
        Self { target: PermissionTarget { resource: resource.to_owned(), namespace: None }, verb }
    }

    fn attributes(&self) -> ResourceAttributes {
        fn split(text: &str, at: char) -> (&str, Option<String>) {
            text.split_once(at).map_or((text, None), |(head, tail)| (head, Some(tail.to_owned())))
        }
        let (resource, name) = split(&self.target.resource, ' ');
        let (resource, subresource) = split(resource, '/');
        let (resource, group) = split(resource, '.');
        let verb = Some(self.verb.to_owned());
        let resource = Some(resource.to_owned());
        let namespace = self.target.namespace.clone();
        ResourceAttributes { verb, group, resource, subresource, name, namespace, ..ResourceAttributes::default() }
    }

    /// Whether the account has the permission, or without one the caller. A review is posted but not stored, so it
    /// need not pass the leader fence.
    pub async fn is_granted(&self, cluster: &Cluster, account: Option<&ServiceAccount>) -> Result<bool, ClusterError> {
        let resource_attributes = Some(self.attributes());
        let post = PostParams::default();
        let status = if let Some(ServiceAccount { namespace, name }) = account {
            let user = Some(format!("system:serviceaccount:{namespace}:{name}"));
            let groups =
                ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
            let groups = Some(groups.map(str::to_owned).into());
            let spec = SubjectAccessReviewSpec { resource_attributes, user, groups, ..Default::default() };
            let review = SubjectAccessReview { spec, ..Default::default() };
            cluster.call(Api::all(cluster.client()).create(&post, &review)).await?.status
        } else {
            let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
            let review = SelfSubjectAccessReview { spec, ..Default::default() };
            cluster.call(Api::all(cluster.client()).create(&post, &review)).await?.status
        };
        Ok(status.is_some_and(|status| status.allowed))
    }
}
