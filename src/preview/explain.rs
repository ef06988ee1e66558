//! What will become of one pod. The JSON form is part of the public contract.

use serde::Serialize;

use crate::{
    api::{Meta, Price},
    model::{Pod, Snapshot, fleet::Fleet},
    plan::{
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
    },
    Unschedulable,
}

pub fn of(snapshot: &Snapshot, pod: &Pod) -> Explanation {
    let explained = |outlook, ruled_out| Explanation { pod: pod.key(), outlook, ruled_out };
    let ignored = |reason| explained(Outlook::Ignored { reason }, Vec::new());
    if let Some(node) = pod.node.clone() {
        return explained(Outlook::Bound { node }, Vec::new());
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
        hourly_cost: offering.price,
    };
    let others = snapshot.pools.values().filter(|pool| pool.name() != node.option.pool.name());
    explained(outlook, others.filter_map(|pool| untouched.explain_in_pool(pod, pool)).collect())
}
