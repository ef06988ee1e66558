//! What one pass of disruption planning hands to the controller.

use super::{Blocker, Retaint};
use crate::{
    api::records::{ConsolidationBackoff, DisruptionRecord, Reason},
    model::{fleet::StateNode, pod::PodRef},
    plan::provisioning::planned_claim::PlannedNodeClaim,
};

#[derive(Debug, Default)]
pub struct Decision {
    pub commands: Vec<Command>,
    pub blocked: Vec<Blocked>,
    pub retaints: Vec<Retaint>,
    /// The nodes that go although a pending pod seems to fit on them, each with that pod.
    pub timed_out: Vec<(TargetNode, PodRef)>,
}

#[derive(Debug)]
pub enum Command {
    /// Store the back-off on its pool, mark the nodes, and create the claims, whose names join the record's
    /// replacements.
    Begin {
        targets: Vec<TargetNode>,
        record: DisruptionRecord,
        new_claims: Vec<PlannedNodeClaim>,
        /// The pods that need none of the new claims, each with the name of the claim or Node that has room for it.
        moves: Vec<(PodRef, String)>,
        /// With the name of its pool.
        backoff: Option<(String, ConsolidationBackoff)>,
    },
    /// Delete a claim without marking its node first: it runs nothing yet, or it can wait no longer.
    Delete { claim: String, reason: Reason, cause: String },
    /// Delete the claims of marked nodes, whose pods now have room elsewhere.
    Finish { targets: Vec<TargetNode>, record: DisruptionRecord },
    /// Delete the replacements in `discard`, then take our marks off the nodes.
    Release { targets: Vec<TargetNode>, cause: String, discard: Vec<String> },
}

/// A node that is due to be disrupted, and stays for now.
#[derive(Clone, Debug)]
pub struct Blocked {
    pub target: TargetNode,
    pub cause: Blocker,
}

/// A node, as it was when the decision was made.
#[derive(Clone, Debug, PartialEq)]
pub struct TargetNode {
    pub claim: String,
    pub node: String,
    pub node_uid: String,
}

impl TargetNode {
    pub(super) fn of(state_node: &StateNode) -> Self {
        Self {
            claim: state_node.name().to_owned(),
            node: state_node.node.map(|node| node.name.clone()).unwrap_or_default(),
            node_uid: state_node.node.map(|node| node.uid.clone()).unwrap_or_default(),
        }
    }
}
