//! Keeps disruptions that run at the same time from sharing out more of a workload than it can spare.
//!
//! The drain has the last word on each pod. But a node that is held here is only marked, and can still be released.

use std::collections::HashSet;

use super::Blocker;
use crate::{
    model::{
        Pod,
        fleet::{Fleet, NodeIndex, StateNode},
        workload::{self, Workloads},
    },
    plan::nodeclaim::last_ready_pod,
};

/// The Ready pods of the nodes that are being drained, and of those that this pass has let follow.
pub struct Drains<'a> {
    fleet: &'a Fleet<'a>,
    pods: Vec<&'a Pod>,
}

fn serving_pods<'a>(node: &StateNode<'a>) -> impl Iterator<Item = &'a Pod> {
    node.movable_pods().filter(|pod| pod.is_serving())
}

impl<'a> Drains<'a> {
    pub fn new(fleet: &'a Fleet<'a>) -> Self {
        let draining = fleet.state_nodes.iter().filter(|node| node.is_deleting());
        Self { fleet, pods: draining.flat_map(serving_pods).collect() }
    }

    /// Adds the nodes, unless they have to wait for the drains so far.
    pub fn admit(&mut self, nodes: &[NodeIndex]) -> Result<(), Blocker> {
        let pods: Vec<&Pod> = nodes.iter().flat_map(|index| serving_pods(&self.fleet[*index])).collect();
        self.check_pod_disruption_budgets(&pods)?;
        self.check_workloads(&pods)?;
        self.pods.extend(pods);
        Ok(())
    }

    fn check_pod_disruption_budgets(&self, pods: &[&Pod]) -> Result<(), Blocker> {
        let snapshot = self.fleet.snapshot;
        for budget in snapshot.disruption_budgets.values() {
            let needs_allowance = |pod: &Pod| budget.guards(pod) && !workload::moves_by_restart(snapshot, pod);
            if pods.iter().any(|pod| needs_allowance(pod)) {
                let spoken_for = self.pods.iter().filter(|pod| needs_allowance(pod)).count() as i32;
                if spoken_for > 0 && spoken_for >= budget.allowed {
                    return Err(Blocker::AwaitsPodDisruptionBudget(budget.name.clone()));
                }
            }
        }
        Ok(())
    }

    fn check_workloads(&self, pods: &[&Pod]) -> Result<(), Blocker> {
        let snapshot = self.fleet.snapshot;
        let workloads = Workloads::of(snapshot, pods.iter().copied());
        let draining: HashSet<(&str, &str)> = self.pods.iter().map(|pod| pod.namespace_and_name()).collect();
        let own: HashSet<(&str, &str)> = pods.iter().map(|pod| pod.namespace_and_name()).collect();
        for name in pods.iter().filter_map(|pod| pod.profile.workload.as_ref()) {
            let others = || workloads.serving(name).map(Pod::namespace_and_name).filter(|pod| !own.contains(pod));
            let has_one_that_stays = others().any(|pod| !draining.contains(&pod));
            if !has_one_that_stays
                && !workloads.is_exempt(name)
                && (others().next().is_some() || last_ready_pod::is_awaiting_successors(snapshot, &workloads, name))
            {
                return Err(Blocker::AwaitsWorkload(name.clone()));
            }
        }
        Ok(())
    }
}
