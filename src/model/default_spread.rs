//! The topology spread that kube-scheduler gives a pod which declares none.

use super::{
    Pod, Snapshot,
    pod::{PodSelector, Profile, Spread},
    workload,
};
use crate::api::{
    Requirement,
    names::label,
    scheduler_config::{DefaultConstraint, NodeInclusion, WhenUnsatisfiable},
};

const TEMPLATE_HASH: &str = "pod-template-hash";
/// kube-scheduler reads the selector of a pod's ReplicaSet, StatefulSet or ReplicationController. Virtual pods stand
/// for such pods.
const SPREAD_WORKLOADS: [&str; 6] =
    ["Deployment", "Rollout", "ReplicaSet", "StatefulSet", "ReplicationController", "CapacityBuffer"];
/// The labels that differ between the pods of one controller.
const OF_ONE_POD: [&str; 5] = [
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "controller-revision-hash",
    label::ZONE,
    label::REGION,
];

/// Empty for a pod that neither a Service nor a controller selects.
pub fn of(snapshot: &Snapshot, pod: &Pod) -> Vec<Spread> {
    let Profile { namespace, labels, .. } = &*pod.profile;
    let services = snapshot.services.range(format!("{namespace}/")..format!("{namespace}0"));
    let matching = services.filter(|(_, selector)| selector.iter().all(|(key, value)| labels.get(key) == Some(value)));
    let of_services = matching.flat_map(|(_, selector)| selector.iter());
    let mut selector: Vec<_> = of_services.map(|(key, value)| Requirement::equals(key, value)).collect();
    selector.extend(selector_of_controller(snapshot, &pod.profile));
    if selector.is_empty() {
        return Vec::new();
    }
    let spread = |constraint: &DefaultConstraint| Spread {
        topology_key: label::canonical(&constraint.topology_key).to_owned(),
        pods: PodSelector {
            namespaces: vec![namespace.clone()],
            namespace_labels: None,
            labels: Some(selector.clone()),
        },
        max_skew: constraint.max_skew,
        min_domains: constraint.min_domains.unwrap_or(1),
        required: constraint.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
        honors_node_affinity: constraint.node_affinity_policy != Some(NodeInclusion::Ignore),
        honors_taints: constraint.node_taints_policy == Some(NodeInclusion::Honor),
    };
    snapshot.policy.scheduler_config.default_constraints().iter().map(spread).collect()
}

/// Where the controller is not watched, the labels that its pods share select the same pods.
fn selector_of_controller(snapshot: &Snapshot, profile: &Profile) -> Vec<Requirement> {
    let Some(name) = profile.workload.as_ref().filter(|it| SPREAD_WORKLOADS.contains(&&*it.kind)) else {
        return Vec::new();
    };
    let source = workload::source(snapshot, name);
    let counts = |key: &str| if source.is_some() { key == TEMPLATE_HASH } else { !OF_ONE_POD.contains(&key) };
    let own = profile.labels.iter().filter(|(key, _)| counts(key)).map(|(key, value)| Requirement::equals(key, value));
    source.into_iter().flat_map(|source| source.selector.iter().cloned()).chain(own).collect()
}
