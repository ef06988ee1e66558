//! Everything that a decision may depend on, at one moment. Cloning it is cheap, as the maps share their structure.

use std::{sync::Arc, time::Duration};

use imbl::OrdMap;
use jiff::Timestamp;

use super::{
    Node, Pod, RefusedClaim,
    cloud::{Catalogue, Server, Unavailable},
    pod::DisruptionBudget,
    volume::{Attachment, StorageClass, Volume, VolumeClaim},
};
use crate::api::{HCloudNodeClass, Labels, Meta, NodeClaim, NodePool, span};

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
    /// Why an object could not be read, by `Kind/name`. Whatever belongs to it is left alone.
    pub unreadable: OrdMap<String, String>,
    /// By pool, the last replacement whose claim the API server refused, until it takes another.
    pub refused_claims: OrdMap<String, RefusedClaim>,

    pub nodes: Objects<Node>,
    pub pods: Objects<Pod>,
    /// The pod that each DaemonSet would make.
    pub daemons: Objects<Pod>,
    pub disruption_budgets: Objects<DisruptionBudget>,
    pub namespaces: Objects<Labels>,
    pub volume_claims: Objects<VolumeClaim>,
    pub volumes: Objects<Volume>,
    pub storage_classes: Objects<StorageClass>,
    pub attachments: Objects<Attachment>,
    /// When a pod last came to or left each node.
    pub pod_activity: OrdMap<String, Timestamp>,

    pub catalogue: Arc<Catalogue>,
    pub servers: OrdMap<i64, Arc<Server>>,
    /// What Hetzner has refused lately, and until when it is not asked for again.
    pub unavailable_offerings: OrdMap<Unavailable, Timestamp>,
}

/// The settings that decisions depend on.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub cluster_name: String,
    /// Where new servers reach the API server, if not where the cluster says.
    pub api_server_url: Option<String>,
    pub ignores_preferences: bool,
    pub relaxes_min_values: bool,
    pub nomination_window: Duration,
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

    pub fn server_of(&self, claim: &NodeClaim) -> Option<&Server> {
        self.servers.get(&claim.server_id()?).map(|server| &**server)
    }

    /// Whether the server's labels name this cluster and this claim. No other server is ever changed or deleted for it.
    pub fn owns(&self, claim: &NodeClaim, server: &Server) -> bool {
        server.claim(&self.policy.cluster_name) == Some(claim.name())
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
