//! `CapacityBuffer`, with the schema that Karpenter and cluster-autoscaler share.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conditions, Meta, names::annotation, node_claim::Quantities, schedule::Schedule, span};

/// The only strategy that upstream defines. A buffer with any other is another controller's.
pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";

/// What the spare room is for, and how much of it to keep.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "autoscaling.x-k8s.io", version = "v1beta1", kind = "CapacityBuffer", namespaced)]
#[kube(shortname = "cb", status = "BufferStatus")]
#[expect(clippy::duplicated_attributes, reason = "printer columns share their types")]
#[kube(doc = "A CapacityBuffer keeps room for pods that do not exist yet.")]
#[kube(
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(
        name = "Room",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Provisioning")].reason"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Strategy", type_ = "string", priority = "1", json_path = ".spec.provisioningStrategy")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.podTemplateRef) || !has(self.scalableRef)", "message": "set either podTemplateRef or scalableRef"},
    {
        "rule": "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)",
        "message": "podTemplateRef needs replicas or limits",
    },
]))]
pub struct BufferSpec {
    /// zimmerer serves buffer.x-k8s.io/active-capacity, and leaves any other strategy alone.
    #[serde(default = "active_capacity")]
    pub provisioning_strategy: String,
    /// A PodTemplate in the same namespace, whose pods the room is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<PodTemplateRef>,
    /// A Deployment, StatefulSet or ReplicaSet in the same namespace, whose pods the room is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scalable_ref: Option<ScalableRef>,
    /// How many pods to keep room for. With percentage too, the larger number counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// How many pods to keep room for, in percent of the workload's replicas, rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub percentage: Option<i32>,
    /// The most that those pods may request together. By itself, it asks for as many as fit.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    pub limits: Quantities,
}

fn active_capacity() -> String {
    ACTIVE_CAPACITY.to_owned()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodTemplateRef {
    /// The name of the PodTemplate.
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalableRef {
    /// Unset means apps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_group: Option<String>,
    /// Deployment, StatefulSet or ReplicaSet.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The name of the workload.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// How much room is wanted, and whether it is there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BufferStatus {
    /// How many pods room is wanted for now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The PodTemplate that was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<PodTemplateRef>,
    /// The generation of that PodTemplate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template_generation: Option<i64>,
    /// The strategy that is followed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning_strategy: Option<String>,
    /// ReadyForProvisioning says whether the spec is understood, and Provisioning whether the room is there.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

impl CapacityBuffer {
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    /// `None` for a buffer that keeps its room at all times.
    pub fn schedule(&self) -> Result<Option<Schedule>, String> {
        use annotation::{DURATION, SCHEDULE, TIME_ZONE};
        match [SCHEDULE, DURATION, TIME_ZONE].map(|key| self.annotation(key).map(str::trim)) {
            [None, None, None] => Ok(None),
            [Some(schedule), Some(duration), zone] => {
                let duration =
                    span::parse(duration).map_err(|problem| format!("its annotation {DURATION}: {problem}"))?;
                let schedule = Schedule::new(schedule, zone, duration);
                schedule.map(Some).map_err(|problem| format!("its schedule is unusable: {problem}"))
            }
            _ => {
                Err(format!("a schedule needs both of the annotations {SCHEDULE} and {DURATION}; add what is missing"))
            }
        }
    }
}
