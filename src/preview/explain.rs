//! What will become of one pod. The JSON form is part of the public contract.

use serde::Serialize;

use crate::{
    api::{Meta, Price},
    model::{Amounts, Pod, Snapshot, fleet::Fleet},
    plan::{
        disruption::{self, daemon_room},
        provisioning::baseline::{self, Baseline},
        scheduling::{Scheduler, UnschedulableReason},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub pod: String,
    #[serde(flatten)]
    pub outlook: Outlook,
    /// The pools that cannot launch a node for the pod.
    pub ruled_out: Vec<UnschedulableReason>,
}

#[derive(Serialize)]
#[serde(tag = "outlook", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Outlook {
    Bound {
        node: String,
    },
    /// zimmerer launches no node for such a pod.
    Ignored {
        reason: &'static str,
    },
    /// There is room on a node that exists or is on its way.
    Fits {
        node: String,
        in_flight: bool,
    },
    NewNode {
        pool: String,
        server_type: String,
        location: String,
        hourly_cost: Price,
        /// The NodeOverlay whose price it was chosen by.
        #[serde(skip_serializing_if = "Option::is_none")]
        overlay: Option<String>,
    },
    /// It is a DaemonSet's, and its node is too full for it.
    NoRoomOnNode {
        node: String,
        /// What is being done about that, or why nothing is.
        remedy: String,
    },
    Unschedulable,
}

pub fn of(snapshot: &Snapshot, pod: &Pod) -> Explanation {
    let explained = |outlook, ruled_out| Explanation { pod: pod.key(), outlook, ruled_out };
    let ignored = |reason| explained(Outlook::Ignored { reason }, Vec::new());
    if let Some(node) = pod.node.clone() {
        return explained(Outlook::Bound { node }, Vec::new());
    } else if let Some(outlook) = of_pending_daemon(snapshot, pod) {
        return explained(outlook, Vec::new());
    } else if pod.belongs_to_node() {
        return ignored("it belongs to a DaemonSet or to one node, and gets no node of its own");
    } else if pod.profile.is_expendable {
        return ignored(
            "its priority is below EXPENDABLE_PODS_PRIORITY_CUTOFF, so it only uses room that is left over",
        );
    } else if !pod.is_waiting() {
        return ignored("kube-scheduler has not found it unschedulable; check its scheduling gates and schedulerName");
    }
    let fleet = Fleet::new(snapshot);
    let scheduler = Scheduler::new(&fleet, &baseline::unsettled(&fleet));
    let Baseline { simulation, outcome, .. } = Baseline::new(&scheduler);
    let is_the_pod = |other: &&Pod| other.namespace_and_name() == pod.namespace_and_name();
    if let Some(pod) = outcome.unplaced.iter().copied().find(is_the_pod) {
        return explained(Outlook::Unschedulable, simulation.explain(pod));
    }
    if let Some((_, index)) = outcome.on_existing_nodes.iter().find(|(other, _)| is_the_pod(other)) {
        let node = &fleet[*index];
        return explained(Outlook::Fits { node: node.name().to_owned(), in_flight: node.is_in_flight() }, Vec::new());
    }
    let planned = outcome.new_nodes.iter().find_map(|node| Some((node, node.pods.iter().copied().find(is_the_pod)?)));
    let Some((node, pod)) = planned else {
        return ignored("kube-scheduler is evicting other pods to make room for it");
    };
    let offering = &node.option.offering;
    let untouched = scheduler.simulation();
    let outlook = Outlook::NewNode {
        pool: node.option.pool.name().to_owned(),
        server_type: offering.server_type.name.clone(),
        location: offering.location.to_owned(),
        hourly_cost: offering.tariff.hourly,
        overlay: offering.priced_by.clone(),
    };
    let others = snapshot.pools.values().filter(|pool| pool.name() != node.option.pool.name());
    explained(outlook, others.filter_map(|pool| untouched.explain_in_pool(pod, pool)).collect())
}

fn of_pending_daemon(snapshot: &Snapshot, pod: &Pod) -> Option<Outlook> {
    let name = pod.daemon_node.as_deref().filter(|_| pod.is_pending_daemon())?;
    let fleet = Fleet::new(snapshot);
    let node =
        fleet.state_nodes.iter().find(|it| it.claim.is_some() && it.node.is_some_and(|node| node.name == name))?;
    let blocked = disruption::plan_without_consolidation(snapshot).blocked;
    let remedy = if node.is_leaving() {
        "the node is being replaced".to_owned()
    } else if daemon_room::victims(&fleet, node, &[]).is_some() {
        "the pods that took its room are being evicted".to_owned()
    } else if daemon_room::lacking(snapshot, node) == Amounts::default() {
        return None;
    } else if let Some(blocked) = blocked.iter().find(|it| it.target.claim == node.name()) {
        format!("the node is to be replaced, but {}", blocked.cause)
    } else {
        "the node is about to be replaced".to_owned()
    };
    Some(Outlook::NoRoomOnNode { node: name.to_owned(), remedy })
}
