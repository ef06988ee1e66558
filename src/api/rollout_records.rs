//! What is stored about the workloads that disruptions move. The rules of `records` apply here too.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    HCloudNodeClass, Meta, NodeClaim, NodePool, WorkloadName, condition::State, hash, names::annotation,
    records::Reason,
};

/// Written on a claim before the first of its pods is evicted. It outlives the Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainRecord {
    /// `None` if the claim was deleted without a disruption, as by an operator.
    pub reason: Option<Reason>,
    pub delete_first: bool,
    /// The `spec_hash` of its pool when the drain began.
    pub spec: Option<String>,
    /// Those that had a Ready pod on the node.
    pub workloads: Vec<MovedWorkload>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MovedWorkload {
    #[serde(flatten)]
    pub name: WorkloadName,
    /// How many Ready pods it had in the whole cluster.
    pub ready: usize,
    /// When this drain restarted it. No drain does that twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarted: Option<Timestamp>,
}

impl DrainRecord {
    /// An unreadable record counts as none, and is written anew from the pods that are left.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        serde_json::from_str(claim.annotation(annotation::DRAIN)?).ok()
    }

    pub fn workload(&self, name: &WorkloadName) -> Option<&MovedWorkload> {
        self.workloads.iter().find(|moved| moved.name == *name)
    }

    pub fn with_restart(mut self, name: &WorkloadName, at: Timestamp) -> Self {
        match self.workloads.iter_mut().find(|moved| moved.name == *name) {
            Some(moved) => moved.restarted = Some(at),
            None => self.workloads.push(MovedWorkload { name: name.clone(), ready: 1, restarted: Some(at) }),
        }
        self
    }
}

/// Written on a pool: how pods have fared since it and its class got their present specs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutRecord {
    /// The `spec_hash` that the rest is about.
    pub spec: String,
    /// All the pods of one drained node have become Ready, and some of them on a new node.
    pub proven: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// When an operator last resumed the rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Halt {
    /// Why their node was drained.
    pub reason: Reason,
    /// Those whose pods did not become Ready again.
    pub workloads: Vec<MovedWorkload>,
}

impl RolloutRecord {
    /// Whatever specs it is about. An unreadable record counts as none, so the next node goes alone.
    pub fn stored_on(pool: &NodePool) -> Option<Self> {
        serde_json::from_str(pool.annotation(annotation::ROLLOUT)?).ok()
    }

    /// The record for the present specs. While those cannot be told, the stored one stands.
    pub fn of(pool: &NodePool, class: Option<&HCloudNodeClass>) -> Self {
        let stored = Self::stored_on(pool).unwrap_or_default();
        match class.and_then(|class| spec_hash(pool, class)) {
            Some(spec) if spec != stored.spec => Self { spec, ..Self::default() },
            _ => stored,
        }
    }
}

/// A hash of all that decides what the pool's next server is like. `None` until the class has resolved its images.
pub fn spec_hash(pool: &NodePool, class: &HCloudNodeClass) -> Option<String> {
    let status = class.status.as_ref().filter(|_| class.readiness() == State::True)?;
    let images: BTreeSet<i64> = status.resolved_images.iter().map(|image| image.image_id).collect();
    let requirements: BTreeSet<String> = pool.spec.template.spec.requirements.iter().map(ToString::to_string).collect();
    let spec = &class.spec;
    let locations = BTreeSet::from_iter(&spec.locations);
    let firewalls = BTreeSet::from_iter(&spec.firewall_ids);
    let unhashed = serde_json::json!([images, requirements, locations, firewalls, spec.network_id, spec.subnet]);
    let parts = [hash::CLASS.hash(spec), hash::POOL.hash(&pool.spec), unhashed.to_string()];
    Some(hash::sha256(parts.join("\n"))[..16].to_owned())
}
