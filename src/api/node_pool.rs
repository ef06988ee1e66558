//! `NodePool`, with Karpenter's schema.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Conditions, Labels, is_default,
    node_claim::{NodeSpec, Quantities},
    span::Span,
};

/// Which nodes may be launched, and when they may be taken away.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodePool", category = "karpenter", status = "PoolStatus")]
#[expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#[kube(doc = "A NodePool says which nodes may be launched for pending pods, and when they may be taken away.")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"))]
#[kube(
    printcolumn(name = "NodeClass", type_ = "string", json_path = ".spec.template.spec.nodeClassRef.name"),
    printcolumn(name = "Nodes", type_ = "string", json_path = ".status.resources.nodes"),
    printcolumn(name = "Ready", type_ = "string", json_path = r#".status.conditions[?(@.type=="Ready")].status"#),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Weight", type_ = "integer", priority = "1", json_path = ".spec.weight"),
    printcolumn(name = "CPU", type_ = "string", priority = "1", json_path = ".status.resources.cpu"),
    printcolumn(name = "Memory", type_ = "string", priority = "1", json_path = ".status.resources.memory")
)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.replicas) == has(oldSelf.replicas)",
        "message": "replicas cannot be added or removed; create another NodePool",
    },
    {"rule": "!has(self.replicas) || !has(self.weight)", "message": "a pool with replicas takes no weight"},
    {
        "rule": "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
        "message": "a pool with replicas takes no limit other than nodes",
    },
]))]
pub struct PoolSpec {
    /// The nodes of this pool. Editing anything here replaces the nodes that no longer match.
    pub template: Template,
    /// When, and how many at a time, nodes may be replaced or removed.
    #[serde(default)]
    pub disruption: Disruption,
    /// The most that the pool's nodes may add up to: cpu, memory, ephemeral-storage, pods, nodes or
    /// karpenter.hetzner.cloud/monthly-cost. Lowering a limit deletes nothing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: Quantities,
    /// Pools with a higher weight are tried first. Among equal weights the lower price wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it keeps this many nodes and does not grow for pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// Labels and annotations for every NodeClaim and Node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMetadata,
    pub spec: NodeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Node labels. kubernetes.io/hostname and the domain karpenter.sh are reserved.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 100,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": super::validate::LABEL_VALUE},
        "x-kubernetes-validations" = [{
            "rule": "!('kubernetes.io/hostname' in self) && !('karpenter.sh/nodepool' in self)",
            "message": "kubernetes.io/hostname and karpenter.sh/nodepool are set for you",
        }],
    ))]
    pub labels: Labels,
    /// Node annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: Labels,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Disruption {
    /// How long a node's pods must have been unchanged before it may be removed to save money, or Never.
    #[schemars(regex(pattern = r"^(([0-9]+[smh])+|Never)$"))]
    pub consolidate_after: Span,
    /// Which nodes may be removed to save money.
    pub consolidation_policy: ConsolidationPolicy,
    /// How many nodes may be disrupted at once. The smallest active budget wins; an empty list means no limit.
    #[schemars(length(max = 50))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self {
            consolidate_after: Span("0s".to_owned()),
            consolidation_policy: ConsolidationPolicy::WhenEmptyOrUnderutilized,
            budgets: vec![Budget::default()],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    WhenEmptyOrUnderutilized,
    Balanced,
}

/// A cap on the nodes that are disrupted at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.schedule) == has(self.duration)", "message": "set both schedule and duration, or neither"},
]))]
pub struct Budget {
    /// A number of nodes, or a percentage of the pool, rounded up.
    #[schemars(regex(pattern = r"^([0-9]+|(100|[0-9]{1,2})%)$"))]
    pub nodes: String,
    /// When the budget becomes active: five cron fields or a macro such as @daily, after an optional CRON_TZ=. Unset
    /// means always.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(
        pattern = r"^((CRON_)?TZ=\S+\s+)?(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\S+(\s+\S+){4})$"
    ))]
    pub schedule: Option<String>,
    /// The IANA time zone of the schedule, such as Europe/Berlin. Unset means UTC.
    #[serde(rename = "timeZone", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
    /// How long the budget stays active after each hit of the schedule, in hours and minutes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(regex(pattern = r"^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$"))]
    pub duration: Option<Span>,
    /// The reasons that the budget applies to. Unset means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub reasons: Vec<BudgetReason>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: "10%".to_owned(), schedule: None, time_zone: None, duration: None, reasons: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BudgetReason {
    Underutilized,
    Empty,
    Drifted,
}

/// The pool's size and health.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The summed capacity of the pool's nodes, without those being deleted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: Quantities,
    /// The number of nodes, without those being deleted.
    #[serde(default)]
    pub nodes: i64,
    /// The generation of the class that the conditions describe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    /// ValidationSucceeded and NodeClassReady make up Ready. RolloutHalted says why replacements stopped.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl NodePool {
    pub fn class_name(&self) -> &str {
        &self.spec.template.spec.node_class_ref.name
    }

    /// Zero for a static pool, and for a value that is no number.
    pub fn minimum_size(&self) -> usize {
        let given = super::Meta::annotation(self, super::names::annotation::MIN_NODES).filter(|_| !self.is_static());
        given.and_then(|text| text.trim().parse().ok()).unwrap_or_default()
    }

    pub fn is_static(&self) -> bool {
        self.spec.replicas.is_some()
    }
}
