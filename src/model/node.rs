//! A Node, cut down to what planning and patching need.

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{Amounts, amounts::NamedAmounts};
use crate::api::{
    Labels, Taint,
    names::{TERMINATION_FINALIZER, annotation, taint},
    records::DisruptionRecord,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub owners: Vec<OwnerReference>,
    /// `None` for a machine that is not a Hetzner Cloud server.
    pub server_id: Option<i64>,
    /// A provider ID that names no Hetzner Cloud server.
    pub other_provider_id: Option<String>,
    pub labels: Labels,
    /// Only those of Karpenter, cluster-autoscaler and zimmerer.
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// A label or annotation speaks of a reboot, as those of kured can.
    pub announces_reboot: bool,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Timestamp,
    pub address: Option<String>,
    pub pod_cidrs: Vec<IpNet>,
    pub kubelet_version: String,
    pub runs_talos: bool,
    pub capacity: Amounts,
    pub allocatable: Amounts,
    pub extended: NamedAmounts,
}

impl Node {
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_control_plane(&self) -> bool {
        let has_role = |role: &&str| self.labels.contains_key(&format!("node-role.kubernetes.io/{role}"));
        ["control-plane", "controlplane", "master", "etcd"].iter().any(has_role)
    }

    pub fn is_marked(&self, annotation: &str) -> bool {
        self.annotations.get(annotation).is_some_and(|value| value == "true")
    }

    /// When it was cordoned, if it is and Kubernetes has noted the time.
    pub fn cordoned_since(&self) -> Option<Timestamp> {
        let taint = self.taints.iter().find(|taint| self.cordoned && taint.key == taint::UNSCHEDULABLE)?;
        taint.time_added.as_ref()?.parse().ok()
    }

    /// The time in the value of its `unneeded` taint. A value that is none counts as the creation of the Node.
    pub fn unneeded_since(&self) -> Option<Timestamp> {
        let taint = self.taints.iter().find(|taint| taint.key == taint::UNNEEDED)?;
        Some(taint.value.parse().ok().and_then(|second| Timestamp::from_second(second).ok()).unwrap_or(self.created))
    }

    /// The disruption that we have marked this node for.
    pub fn disruption_record(&self) -> Option<DisruptionRecord> {
        DisruptionRecord::read(self.annotations.get(annotation::DISRUPTION)?)
    }
}

/// A change to a Node. Only what differs is named, so that other writers' labels and annotations survive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeEdit {
    /// `None` removes the label, and likewise the annotation.
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub taints: Option<Vec<Taint>>,
    pub finalizers: Option<Vec<String>>,
    pub owners: Option<Vec<OwnerReference>>,
}

impl NodeEdit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Does in memory what the patch does to the Node.
    pub fn apply_to(self, node: &mut Node) {
        for (changes, map) in [(self.labels, &mut node.labels), (self.annotations, &mut node.annotations)] {
            for (key, value) in changes {
                match value {
                    Some(value) => map.insert(key, value),
                    None => map.remove(&key),
                };
            }
        }
        node.taints = self.taints.unwrap_or(std::mem::take(&mut node.taints));
        node.finalizers = self.finalizers.unwrap_or(std::mem::take(&mut node.finalizers));
        node.owners = self.owners.unwrap_or(std::mem::take(&mut node.owners));
    }

    pub fn label(&mut self, node: &Node, key: &str, value: &str) {
        if node.labels.get(key).is_none_or(|present| present != value) {
            self.labels.insert(key.to_owned(), Some(value.to_owned()));
        }
    }

    pub fn unlabel(&mut self, node: &Node, key: &str) {
        if node.labels.contains_key(key) {
            self.labels.insert(key.to_owned(), None);
        }
    }

    pub fn drop_finalizer(&mut self, node: &Node) {
        let others: Vec<_> = node.finalizers.iter().filter(|held| *held != TERMINATION_FINALIZER).cloned().collect();
        self.finalizers = (others != node.finalizers).then_some(others);
    }

    pub fn taint(&mut self, node: &Node, taint: &Taint) {
        if !self.taints.as_ref().unwrap_or(&node.taints).iter().any(|present| present.same_slot(taint)) {
            self.taints.get_or_insert_with(|| node.taints.clone()).push(taint.clone());
        }
    }

    pub fn untaint(&mut self, node: &Node, key: &str) {
        if node.has_taint(key) {
            self.taints.get_or_insert_with(|| node.taints.clone()).retain(|taint| taint.key != key);
        }
    }
}
