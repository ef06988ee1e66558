//! Everything that a decision may depend on, at one moment. Cloning it is cheap, as the maps share their structure.

use std::{collections::HashSet, sync::Arc, time::Duration};

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    Node, Pod, RefusedClaim,
    cloud::{Catalogue, ProjectResource, Server, Unavailable},
    pod::DisruptionBudget,
    volume::{Attachment, StorageClass, Volume, VolumeClaim},
    workload::{DeploymentState, PodSource},
};
use crate::api::{
    CapacityBuffer, HCloudNodeClass, Labels, Meta, NodeClaim, NodeOverlay, NodePool, Price, labels,
    names::{SYSTEM_NAMESPACE, label},
    scheduler_config::SchedulerConfig,
    span,
    spending_records::PaidHourRecord,
};

/// By name, or by `namespace/name`.
pub type Objects<T> = OrdMap<String, Arc<T>>;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Timestamp,
    /// When this process began to act. Before that, there may have been no controller.
    pub acting_since: Timestamp,
    pub policy: Arc<Policy>,

    pub classes: Objects<HCloudNodeClass>,
    pub pools: Objects<NodePool>,
    pub claims: Objects<NodeClaim>,
    pub overlays: Objects<NodeOverlay>,
    pub buffers: Objects<CapacityBuffer>,
    /// The optional kinds that are not watched, and why.
    pub unwatched: OrdMap<&'static str, Unwatched>,
    /// Why an object could not be read, by `Kind/name`. Whatever belongs to it is left alone.
    pub unreadable: OrdMap<String, String>,
    /// By pool, the last replacement whose claim the API server refused, until it takes another.
    pub refused_claims: OrdMap<String, RefusedClaim>,

    pub nodes: Objects<Node>,
    pub pods: Objects<Pod>,
    /// The pod that each DaemonSet would make.
    pub daemons: Objects<Pod>,
    pub disruption_budgets: Objects<DisruptionBudget>,
    /// Empty without the permission to list them.
    pub deployments: Objects<DeploymentState>,
    pub may_restart_deployments: bool,
    pub stateful_sets: Objects<PodSource>,
    /// Without those that a Deployment has scaled to zero.
    pub replica_sets: Objects<PodSource>,
    pub pod_templates: Objects<PodSource>,
    /// The selector of each Service that has one.
    pub services: Objects<Labels>,
    pub namespaces: Objects<NamespaceState>,
    pub volume_claims: Objects<VolumeClaim>,
    pub volumes: Objects<Volume>,
    pub storage_classes: Objects<StorageClass>,
    pub attachments: Objects<Attachment>,
    /// By node, how many volumes Hetzner's CSI driver says that it can attach.
    pub volume_limits: Objects<i64>,
    /// When a pod last came to or left each node.
    pub pod_activity: OrdMap<String, Timestamp>,
    /// The UIDs of the pods that we have asked to be evicted, and that the watch may still show as Ready.
    pub evictions: OrdSet<String>,
    /// The UIDs of the pods for which provisioning last found no node.
    pub pods_without_room: Arc<HashSet<String>>,
    /// The pods of a cluster-autoscaler that can delete our servers, by `namespace/name`.
    pub cluster_autoscaler_pods: OrdSet<String>,
    /// Each pool that this process has seen deleted, as it was last seen.
    pub deleted_pools: Objects<NodePool>,

    pub surroundings: Arc<Surroundings>,
    pub catalogue: Arc<Catalogue>,
    pub servers: OrdMap<i64, Arc<Server>>,
    /// When the last listing of the servers began.
    pub servers_listed_at: Option<Timestamp>,
    /// The servers that Hetzner has, although the listing of this cluster's servers leaves them out.
    pub unlisted_servers: OrdSet<i64>,
    /// What Hetzner has refused lately, and until when it is not asked for again.
    pub unavailable_offerings: OrdMap<Unavailable, Timestamp>,
    /// Where launches have failed lately, and until when other locations are tried first.
    pub failing_locations: OrdMap<String, Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unwatched {
    Forbidden,
    NoCrd,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NamespaceState {
    pub uid: String,
    pub created: Timestamp,
    pub labels: Labels,
    pub pauses_disruption: bool,
}

/// What the warnings about a class depend on, and no watch tells. Each is `None` until it has been read.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub api_server_version: Option<String>,
    /// The host at which generated joins reach the API server.
    pub api_server_host: Option<String>,
    pub firewalls: Option<Vec<ProjectResource>>,
}

/// The settings that decisions depend on.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub cluster_name: String,
    /// The identity that this cluster had before it was restored from a backup.
    pub previous_cluster_id: Option<String>,
    /// Where new servers reach the API server, if not where the cluster says.
    pub api_server_url: Option<String>,
    pub max_monthly_cost: Option<Price>,
    pub max_nodes_total: Option<u32>,
    pub expendable_pods_priority_cutoff: Option<i32>,
    pub ignores_preferences: bool,
    pub relaxes_min_values: bool,
    pub scheduler_config: SchedulerConfig,
    pub buffer_lead_time: Duration,
    pub nomination_window: Duration,
    pub pending_pod_timeout: Duration,
    pub steering_window: Duration,
    pub validation_period: Duration,
    pub consolidation_backoff: Duration,
    pub paid_hour_margin: Duration,
    pub launch_timeout: Duration,
    pub launch_backoff: Duration,
    pub create_timeout: Duration,
    pub registration_timeout: Duration,
    pub initialization_timeout: Duration,
    pub rejoin_timeout: Duration,
    pub min_drain: Duration,
    pub volume_detach_timeout: Duration,
    pub orphan_grace_period: Duration,
    pub pod_ready_timeout: Duration,
    pub cordon_grace_period: Duration,
    pub deleted_pool_grace_period: Duration,
}

impl Policy {
    /// The longest that a replacement can take to be ready.
    pub fn disruption_timeout(&self) -> Duration {
        self.create_timeout + self.registration_timeout + self.initialization_timeout
    }
}

impl Snapshot {
    pub fn has_passed(&self, start: Timestamp, duration: Duration) -> bool {
        self.now >= span::after(start, duration)
    }

    pub fn pool_of(&self, claim: &NodeClaim) -> Option<&NodePool> {
        self.pools.get(claim.pool_name()?).map(|pool| &**pool)
    }

    pub fn class(&self, name: &str) -> Option<&HCloudNodeClass> {
        self.classes.get(name).map(|class| &**class)
    }

    /// What the pool's class says in `scaleDown.usePaidHour`.
    pub fn use_paid_hour(&self, pool: &NodePool) -> Option<bool> {
        self.class(pool.class_name())?.spec.scale_down.use_paid_hour
    }

    /// Whether the pool keeps unneeded nodes for as long as they are paid for.
    pub fn holds_paid_hours(&self, pool: &NodePool) -> bool {
        self.use_paid_hour(pool).unwrap_or_else(|| PaidHourRecord::of(pool).paid_twice_at.is_some())
    }

    pub fn server_of(&self, claim: &NodeClaim) -> Option<&Server> {
        self.servers.get(&claim.server_id()?).map(|server| &**server)
    }

    /// Whether the server's labels name this cluster and this claim. No other server is ever changed or deleted for it.
    pub fn owns(&self, claim: &NodeClaim, server: &Server) -> bool {
        self.claim_name_on(server) == Some(claim.name())
    }

    /// The claim that the server was launched for, unless its labels name another cluster.
    pub fn claim_name_on<'a>(&self, server: &'a Server) -> Option<&'a str> {
        let is_ours =
            |id: &str| Some(id) == self.cluster_id() || Some(id) == self.policy.previous_cluster_id.as_deref();
        server.claim(&self.policy.cluster_name).filter(|_| server.cluster_id().is_none_or(is_ours))
    }

    pub fn system_namespace(&self) -> Option<&NamespaceState> {
        self.namespaces.get(SYSTEM_NAMESPACE).map(|namespace| &**namespace)
    }

    /// Kubernetes gives a cluster no ID, so by convention the UID of kube-system serves as one.
    pub fn cluster_id(&self) -> Option<&str> {
        self.system_namespace().map(|namespace| &*namespace.uid)
    }

    /// The labels that make a server this cluster's, this pool's and this claim's.
    pub fn ownership_labels(&self, pool: &str, claim: &str) -> Labels {
        let mut all = Server::cluster_labels(&self.policy.cluster_name);
        all.extend(labels([(label::SERVER_CLAIM, claim), (label::POOL, pool)]));
        if let Some(id) = self.cluster_id() {
            all.insert(label::SERVER_CLUSTER_ID.to_owned(), id.to_owned());
        }
        all
    }

    /// A second owner for claims. It never goes, so Kubernetes does not delete them all at once with their pool.
    pub fn as_owner(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Namespace".to_owned(),
            name: SYSTEM_NAMESPACE.to_owned(),
            uid: self.cluster_id()?.to_owned(),
            ..OwnerReference::default()
        })
    }

    /// Whether the claim has that second owner.
    pub fn is_owner_of(&self, claim: &NodeClaim) -> bool {
        claim.metadata.owner_references.iter().flatten().any(|owner| Some(&*owner.uid) == self.cluster_id())
    }

    pub fn is_disruption_paused(&self) -> bool {
        self.system_namespace().is_some_and(|namespace| namespace.pauses_disruption)
    }

    /// The ranges of a Node that has one of each IP family, the primary one first.
    pub fn dual_stack_ranges(&self) -> Option<&[ipnet::IpNet]> {
        self.nodes.values().map(|node| &node.pod_cidrs[..]).find(|ranges| ranges.len() > 1)
    }

    pub fn node_on(&self, server: &Server) -> Option<&Node> {
        self.nodes.values().map(|node| &**node).find(|node| node.server_id == Some(server.id))
    }

    /// Nodes belong to claims by provider ID alone: a name can be reused.
    pub fn node_of(&self, claim: &NodeClaim) -> Option<&Arc<Node>> {
        let id = claim.server_id()?;
        let named = claim.status.as_ref().and_then(|status| self.nodes.get(status.node_name.as_ref()?));
        named.into_iter().chain(self.nodes.values()).find(|node| node.server_id == Some(id))
    }

    /// The claim of the node that the pod runs on.
    pub fn claim_under(&self, pod: &Pod) -> Option<&NodeClaim> {
        let node = self.nodes.get(pod.node.as_ref()?)?;
        let claims = self.claims.get(&node.name).into_iter().chain(self.claims.values());
        claims.map(|claim| &**claim).find(|claim| node.server_id.is_some() && claim.server_id() == node.server_id)
    }

    pub fn is_being_drained(&self, pod: &Pod) -> bool {
        self.claim_under(pod).is_some_and(|claim| claim.deleted().is_some())
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    pub fn currently_unavailable(&self) -> impl Iterator<Item = &Unavailable> {
        self.unavailable_offerings.iter().filter(|(_, until)| self.now < **until).map(|(refused, _)| refused)
    }

    pub fn is_unreadable(&self, kind: &str, name: &str) -> bool {
        self.unreadable.contains_key(&format!("{kind}/{name}"))
    }
}
