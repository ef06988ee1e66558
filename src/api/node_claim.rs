//! `NodeClaim`, with Karpenter's schema.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Conditions, Meta, Quantity, Requirement, Taint, condition, is_default,
    names::{self, annotation, label},
    span::Span,
};

pub type Quantities = BTreeMap<String, Quantity>;
/// How many pods of each `Pod::shape` a claim was created for.
pub type Reservations = BTreeMap<u32, u32>;

/// The node that is asked for.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodeClaim", category = "karpenter", status = "ClaimStatus")]
#[expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#[kube(doc = "A NodeClaim is one Hetzner server and its Node. Deleting it drains the Node and deletes the server.")]
#[kube(
    printcolumn(name = "Type", type_ = "string", json_path = r".metadata.labels.node\.kubernetes\.io/instance-type"),
    printcolumn(name = "Capacity", type_ = "string", json_path = r".metadata.labels.karpenter\.sh/capacity-type"),
    printcolumn(name = "Zone", type_ = "string", json_path = r".metadata.labels.topology\.kubernetes\.io/zone"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "ImageID", type_ = "string", priority = "1", json_path = ".status.imageID"),
    printcolumn(name = "ID", type_ = "string", priority = "1", json_path = ".status.providerID"),
    printcolumn(
        name = "NodePool",
        type_ = "string",
        priority = "1",
        json_path = r".metadata.labels.karpenter\.sh/nodepool"
    ),
    printcolumn(name = "NodeClass", type_ = "string", priority = "1", json_path = ".spec.nodeClassRef.name"),
    printcolumn(
        name = "Drifted",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Drifted")].status"#
    )
)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a NodeClaim's spec is immutable; edit its NodePool instead"},
]))]
pub struct ClaimSpec {
    #[serde(flatten)]
    pub node: NodeSpec,
    /// What the node must have room for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: ClaimResources,
}

/// How nodes are made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    /// The HCloudNodeClass that says how servers are built.
    pub node_class_ref: ClassRef,
    /// Conditions on the node's labels, all of which must hold. An empty list allows every server type.
    #[schemars(length(max = 100))]
    pub requirements: Vec<Requirement>,
    /// Taints that the node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Taints that a DaemonSet removes once the node is set up. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    /// The age at which the node is replaced, such as 720h, or Never.
    #[serde(default = "default_expiry")]
    #[schemars(regex(pattern = r"^(([0-9]+[smh])+|Never)$"))]
    pub expire_after: Span,
    /// The longest that a drain may take. After it, pods are deleted whatever protects them. Unset means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([0-9]+[smh])+$"))]
    pub termination_grace_period: Option<Span>,
}

/// Hetzner bills every started hour, so replacing nodes more often than this buys each hour several times.
pub const SHORTEST_LIFETIME: Duration = Duration::from_secs(55 * 60);

impl NodeSpec {
    /// `expireAfter`, if it is shorter than `SHORTEST_LIFETIME`.
    pub fn too_short_lifetime(&self) -> Option<Duration> {
        self.expire_after.duration().filter(|lifetime| *lifetime < SHORTEST_LIFETIME)
    }
}

pub fn default_expiry() -> Span {
    Span("720h".to_owned())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.group == oldSelf.group", "message": "nodeClassRef.group is immutable"},
    {"rule": "self.kind == oldSelf.kind", "message": "nodeClassRef.kind is immutable"},
]))]
pub struct ClassRef {
    /// karpenter.hetzner.cloud. Objects that name another group are left to their own provider.
    #[schemars(regex(pattern = "^[^/]+$"))]
    pub group: String,
    /// HCloudNodeClass.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The name of the class.
    #[schemars(length(min = 1))]
    pub name: String,
}

impl ClassRef {
    pub fn is_ours(&self) -> bool {
        self.group == names::CLASS_GROUP && self.kind == names::CLASS_KIND
    }

    /// Says so if the reference is not ours only by a slip.
    pub fn misspelling(&self) -> Option<String> {
        let parts = [("group", &self.group, names::CLASS_GROUP), ("kind", &self.kind, names::CLASS_KIND)];
        let is_meant = parts.iter().any(|(_, given, ours)| super::spelling::nearest(given, [*ours]).is_some());
        let (field, given, ours) = parts.into_iter().find(|(_, given, ours)| is_meant && given != ours)?;
        Some(format!(
            "spec.template.spec.nodeClassRef.{field} is {given}, so it launches nothing; did you mean {ours}?"
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClaimResources {
    /// The requests of the pods that the node was launched for, DaemonSets included.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: Quantities,
}

/// What has become of the NodeClaim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimStatus {
    /// The name of the Node, once it has registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// hcloud:// and the ID of the server.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The ID of the image that the server was built from.
    #[serde(rename = "imageID", skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The node's resources: predicted at first, then as the Node reports them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: Quantities,
    /// The part of the capacity that pods can use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: Quantities,
    /// When a pod last came to or left the node. consolidateAfter counts from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_pod_event_time: Option<Time>,
    /// Launched, Registered and Initialized make up Ready. Drifted names the fields that no longer match.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl NodeClaim {
    pub fn pool_name(&self) -> Option<&str> {
        self.label(label::POOL)
    }

    pub fn class_name(&self) -> &str {
        &self.spec.node.node_class_ref.name
    }

    pub fn conditions(&self) -> &Conditions {
        self.status.as_ref().map_or(Conditions::NONE, |status| &status.conditions)
    }

    pub fn server_id(&self) -> Option<i64> {
        names::server_id(self.status.as_ref()?.provider_id.as_deref()?)
    }

    pub fn image_id(&self) -> Option<i64> {
        self.status.as_ref()?.image_id.as_ref()?.parse().ok()
    }

    pub fn is_launched(&self) -> bool {
        self.server_id().is_some() && self.conditions().is_true(condition::LAUNCHED)
    }

    pub fn is_initialized(&self) -> bool {
        self.conditions().is_true(condition::INITIALIZED)
    }

    /// Failed, and kept only to be looked at. If it joins after all, it is a node like any other.
    pub fn is_kept(&self) -> bool {
        self.annotation(annotation::KEPT).is_some() && !self.is_initialized()
    }

    pub fn reservations(&self) -> Reservations {
        let pairs = self.annotation(annotation::PLANNED_FOR).unwrap_or_default().split(',');
        let pairs = pairs.filter_map(|pair| pair.split_once('='));
        pairs.filter_map(|(shape, count)| Some((u32::from_str_radix(shape, 16).ok()?, count.parse().ok()?))).collect()
    }

    pub fn is_adopted(&self) -> bool {
        self.annotation(annotation::ADOPTED).is_some()
    }
}
