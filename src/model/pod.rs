//! A pod, cut down to what planning needs. Replicas share one `Profile`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use super::{Amounts, amounts::NamedAmounts};
use crate::api::{Labels, Operator, Requirement, Taint, WorkloadName, span, taint::Effect};

/// Alternatives, each a list of requirements that must all hold. An empty list of alternatives matches no node.
pub type NodeTerms = Vec<Vec<Requirement>>;

/// The pseudo-label that `matchFields` selects on.
pub const NODE_NAME_FIELD: &str = "metadata.name";

/// A pod that outstays its grace period by this much has lost its kubelet, and waiting longer will not help.
const STUCK_AFTER: Duration = Duration::from_secs(60);

pub fn terms_match(terms: &NodeTerms, labels: &Labels) -> bool {
    terms.iter().any(|term| term.iter().all(|requirement| requirement.matches(labels)))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub started: Option<Timestamp>,
    /// When the pod's grace period ends.
    pub deleted: Option<Timestamp>,
    pub node: Option<String>,
    pub nominated: Option<String>,
    /// For a DaemonSet's pod that is not bound yet, the node that it was made for.
    pub daemon_node: Option<Box<str>>,
    /// kube-scheduler has tried and found no node.
    pub unschedulable: bool,
    /// Its phase is past `Pending`.
    pub running: bool,
    pub ready: bool,
    /// When `ready` last changed, or else when the pod was created.
    pub ready_changed: Timestamp,
    pub requests: Amounts,
    /// It was resized in place, so its successor may have another size.
    pub is_resized: bool,
    pub volume_claims: Vec<String>,
    pub deletion_cost: i32,
    pub profile: Arc<Profile>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Profile {
    pub namespace: String,
    pub labels: Labels,
    pub owner: Owner,
    /// `None` for a pod that nothing stands in for: a bare or static one, or one of a Job. Also `None` for an
    /// expendable pod, whose successor may never get a node.
    pub workload: Option<WorkloadName>,
    /// It runs to completion, as the pods of Jobs, CI runners and workflows do: its `restartPolicy` is not `Always`.
    pub is_job: bool,
    pub opt_outs: OptOuts,
    pub priority: i32,
    /// Its `preemptionPolicy` is `Never`.
    pub never_preempts: bool,
    pub critical: bool,
    pub grace_period: Duration,
    pub protection: Protection,
    /// cluster-autoscaler's annotation.
    pub safe_to_evict: Option<bool>,
    /// It was created for one node, and is no application's: it has no volume, and no Deployment, StatefulSet or Job.
    pub is_pinned: bool,
    /// It is pinned and safe to evict, so it is there for its node's sake.
    pub is_node_helper: bool,
    /// Its priority is below `EXPENDABLE_PODS_PRIORITY_CUTOFF`.
    pub is_expendable: bool,
    /// It runs a cluster-autoscaler that can delete Hetzner servers.
    pub is_cluster_autoscaler: bool,
    pub extended: NamedAmounts,
    pub constraints: Constraints,
    /// It gets devices through dynamic resource allocation (DRA), whose supply zimmerer cannot see.
    pub has_resource_claims: bool,
    /// The PodGroup whose pods kube-scheduler may bind all together or not at all.
    pub gang: Option<String>,
    /// A hash of the namespace, labels and constraints. It is stored on claims, so it must not vary between releases.
    pub digest: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    #[default]
    Nobody,
    DaemonSet(String),
    StatefulSet,
    /// A static pod, which the kubelet runs from a file.
    Node,
    /// A virtual pod, which exists only in planning and stands for the room that a CapacityBuffer keeps.
    CapacityBuffer,
    Other,
}

/// What the owner of a workload has turned off by annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OptOuts {
    pub of_waiting: bool,
    pub of_surge: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protection {
    #[default]
    None,
    /// The annotation has a value that means nothing, and is ignored.
    Invalid,
    Always,
    AfterStart(Duration),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Constraints {
    /// `nodeSelector` and required node affinity together. `None` matches every node.
    pub nodes: Option<NodeTerms>,
    pub preferred_nodes: Vec<(i32, Vec<Requirement>)>,
    pub tolerations: Vec<Toleration>,
    pub affinity: Vec<PodTerm>,
    pub anti_affinity: Vec<PodTerm>,
    pub spread: Vec<Spread>,
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: String,
    /// `None` matches every value.
    pub value: Option<String>,
    pub effect: Option<Effect>,
    /// `Gt` or `Lt`, if the taint's value is compared with `value` as a number. Left out of older pods' digests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Operator>,
}

impl Toleration {
    fn matches_value(&self, taint: &Taint) -> bool {
        match (&self.value, self.comparison) {
            (None, _) => true,
            (Some(value), None) => *value == taint.value,
            (Some(bound), Some(operator)) => Requirement::new(&self.key, operator, [bound]).accepts(Some(&taint.value)),
        }
    }
}

pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        (toleration.key.is_empty() || toleration.key == taint.key)
            && toleration.matches_value(taint)
            && toleration.effect.is_none_or(|effect| effect == taint.effect)
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct PodSelector {
    pub namespaces: Vec<String>,
    /// Adds the namespaces whose labels match.
    pub namespace_labels: Option<Vec<Requirement>>,
    /// `None` selects no pod.
    pub labels: Option<Vec<Requirement>>,
}

impl PodSelector {
    pub fn selects(&self, profile: &Profile, namespace_labels: Option<&Labels>) -> bool {
        let all = |requirements: &Option<Vec<Requirement>>, labels: &Labels| {
            requirements.as_ref().is_some_and(|all| all.iter().all(|requirement| requirement.matches(labels)))
        };
        (self.namespaces.contains(&profile.namespace)
            || all(&self.namespace_labels, namespace_labels.unwrap_or(&Labels::new())))
            && all(&self.labels, &profile.labels)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct PodTerm {
    pub topology_key: String,
    pub pods: PodSelector,
    /// `None` makes the term required.
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Spread {
    pub topology_key: String,
    pub pods: PodSelector,
    pub max_skew: i32,
    pub min_domains: i32,
    pub required: bool,
    pub honors_node_affinity: bool,
    pub honors_taints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct HostPort {
    pub port: i32,
    pub protocol: String,
    /// `None` binds every address.
    pub address: Option<String>,
}

/// Names a pod in a decision that outlives its snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl PodRef {
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// A change to a pending pod's `status.nominatedNodeName`.
#[derive(Debug)]
pub struct Nomination {
    pub pod: PodRef,
    /// What the field said when this was decided.
    pub seen: Option<String>,
    pub node: Option<String>,
}

impl Nomination {
    pub fn new(pod: &Pod, node: Option<&str>) -> Self {
        Self { pod: pod.reference(), seen: pod.nominated.clone(), node: node.map(Into::into) }
    }
}

/// Equal for the pods that share one `Profile`. A profile has no name and is slow to compare, so its address serves.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ProfileKey(usize);

impl Pod {
    pub fn profile_key(&self) -> ProfileKey {
        ProfileKey(Arc::as_ptr(&self.profile).addr())
    }

    pub fn namespace_and_name(&self) -> (&str, &str) {
        (&self.profile.namespace, &self.name)
    }

    pub fn reference(&self) -> PodRef {
        PodRef { namespace: self.profile.namespace.clone(), name: self.name.clone(), uid: self.uid.clone() }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.profile.namespace, self.name)
    }

    /// What users know the pod by: its workload, its Job, or else its own name.
    pub fn known_as(&self) -> WorkloadName {
        let Profile { namespace, labels, workload, .. } = &*self.profile;
        match (workload, labels.get("batch.kubernetes.io/job-name")) {
            (Some(workload), _) => workload.clone(),
            (None, Some(job)) => WorkloadName::new("Job", namespace, job),
            (None, None) => WorkloadName::new("Pod", namespace, &self.name),
        }
    }

    pub fn is_virtual(&self) -> bool {
        self.profile.owner == Owner::CapacityBuffer
    }

    /// Whether it is of the DaemonSet that has this namespace and name.
    pub fn is_of_daemon_set(&self, (namespace, name): (&str, &str)) -> bool {
        matches!(&self.profile.owner, Owner::DaemonSet(own) if own == name) && self.profile.namespace == namespace
    }

    /// Whether it is a DaemonSet's, and kube-scheduler has refused it its node.
    pub fn is_pending_daemon(&self) -> bool {
        self.daemon_node.is_some() && self.unschedulable && self.deleted.is_none() && !self.profile.is_expendable
    }

    /// Whether the pod comes and goes with its node.
    pub fn belongs_to_node(&self) -> bool {
        matches!(self.profile.owner, Owner::DaemonSet(_) | Owner::Node) || self.profile.is_node_helper
    }

    /// Whether the pod was meant for its node, as opposed to having found room there.
    pub fn was_made_for_node(&self) -> bool {
        self.belongs_to_node() || self.profile.is_pinned
    }

    pub fn is_waiting(&self) -> bool {
        self.node.is_none() && self.unschedulable && self.deleted.is_none() && self.may_get_a_server()
    }

    /// Whether a server is ever launched or kept for it.
    pub fn may_get_a_server(&self) -> bool {
        !self.belongs_to_node() && !self.profile.is_expendable
    }

    /// Whether it is Ready and not terminating.
    pub fn is_serving(&self) -> bool {
        self.ready && self.node.is_some() && self.deleted.is_none()
    }

    /// Whether it was Ready once and no longer is. A kubelet first reports a pod as unready when it starts the pod.
    pub fn has_lost_readiness(&self) -> bool {
        !self.ready && self.started.is_some_and(|started| self.ready_changed > started)
    }

    pub fn is_stuck_terminating(&self, now: Timestamp) -> bool {
        self.deleted.is_some_and(|end| now >= span::after(end, STUCK_AFTER))
    }

    /// Whether the pod needs room elsewhere when its node goes. Every controller except StatefulSet has already
    /// replaced a pod that is terminating.
    pub fn needs_another_node(&self) -> bool {
        self.may_get_a_server() && (self.deleted.is_none() || self.profile.owner == Owner::StatefulSet)
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        self.deleted.is_none()
            && match self.profile.protection {
                Protection::None | Protection::Invalid => false,
                Protection::Always => true,
                Protection::AfterStart(period) => self.started.is_none_or(|start| now < span::after(start, period)),
            }
    }

    /// Equal for pods that can stand in for each other, such as an evicted pod and its successor.
    pub fn shape(&self) -> u32 {
        const FNV_PRIME: u32 = 0x0100_0193;
        let requests = self.requests.0.iter().flat_map(|amount| amount.to_le_bytes());
        let volumes = self.volume_claims.iter().flat_map(|claim| claim.bytes());
        requests.chain(volumes).fold(self.profile.digest, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub name: String,
    pub pods: PodSelector,
    pub allowed: i32,
    /// Whether pods that are not Ready may be evicted, by its policy or because it has enough healthy pods.
    pub allows_unready: bool,
    /// `maxUnavailable` is zero or `minAvailable` is 100%.
    pub never_allows: bool,
}

impl DisruptionBudget {
    /// Whether the API server consults it for the pod's eviction, which it does not for a Pending or terminating pod.
    pub fn applies_to(&self, pod: &Pod) -> bool {
        pod.running && pod.deleted.is_none() && self.pods.selects(&pod.profile, None)
    }

    /// Whether evicting the pod needs some of its allowance.
    pub fn guards(&self, pod: &Pod) -> bool {
        (pod.ready || !self.allows_unready) && self.applies_to(pod)
    }
}
