//! Keeps a drain from taking a workload's last Ready pod while its owner allows another way.

use std::collections::HashSet;

use jiff::Timestamp;
use thiserror::Error;

use super::{
    rollout_state,
    successors::{self, Patience},
};
use crate::{
    api::{WorkloadName, names::annotation, rollout_records::DrainRecord},
    model::{
        Pod, Snapshot,
        workload::{self, DeploymentState, NoSurge, Workloads},
    },
};

#[derive(Debug, PartialEq)]
pub enum PodMove {
    Evict,
    /// Restart its Deployment, which then ends the pod once the successor is Ready.
    Restart(WorkloadName),
    Wait(PodWait),
}

#[derive(Clone, Debug, Error, PartialEq)]
pub enum PodWait {
    #[error("it is the last Ready pod of {0}, and stays until another is Ready")]
    ForAnotherPod(WorkloadName),
    #[error("it is the last Ready pod of {0}, and stays until there is room for it")]
    ForRoom(WorkloadName),
    #[error("all disruption is paused by {} on the namespace kube-system", annotation::DISRUPTION_PAUSED)]
    Paused,
}

/// Decides for the pods of one node that is being drained.
pub struct LastReadyPods<'a> {
    snapshot: &'a Snapshot,
    workloads: &'a Workloads<'a>,
    record: &'a DrainRecord,
    /// When the claim was deleted.
    began: Timestamp,
    /// The UIDs of the pods that earlier calls have let go.
    evicted: HashSet<&'a str>,
}

/// What a drain that began then writes when it restarts a Deployment. It is always the same, so that a write that is
/// repeated after a crash restarts nothing again.
pub fn restart_stamp(began: Timestamp) -> String {
    format!("{began:.0}")
}

impl<'a> LastReadyPods<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        workloads: &'a Workloads<'a>,
        record: &'a DrainRecord,
        began: Timestamp,
    ) -> Self {
        Self { snapshot, workloads, record, began, evicted: HashSet::new() }
    }

    pub fn next_move(&mut self, pod: &'a Pod) -> PodMove {
        let next = self.decide(pod);
        if next == PodMove::Evict {
            self.evicted.insert(&pod.uid);
        }
        next
    }

    pub fn has_timed_out(&self) -> bool {
        self.snapshot.has_passed(self.began, self.snapshot.policy.pod_ready_timeout)
    }

    pub fn decide(&self, pod: &Pod) -> PodMove {
        let Self { snapshot, workloads, .. } = *self;
        let patience = Patience::of(self.record);
        if patience == Patience::UntilReady && snapshot.is_disruption_paused() {
            return PodMove::Wait(PodWait::Paused);
        }
        let Some(name) = pod.profile.workload.as_ref().filter(|_| pod.is_serving()) else { return PodMove::Evict };
        let has_no_patience = match patience {
            Patience::None => true,
            Patience::UntilTimeout => self.has_timed_out() || workloads.lacks_room(name),
            Patience::UntilReady => false,
        };
        if has_no_patience || workloads.is_exempt(name) || snapshot.evictions.contains(&pod.uid) {
            return PodMove::Evict;
        }
        let wait = || PodMove::Wait(PodWait::ForAnotherPod(name.clone()));
        if pod.belongs_to_node() {
            return if self.awaits_another_daemon(name) { wait() } else { PodMove::Evict };
        }

        let deployment = workload::deployment(snapshot, name);
        let is_restarted = self.record.workload(name).is_some_and(|moved| moved.restarted.is_some());
        if !is_restarted && deployment.is_some_and(|it| it.restarted_at == Some(restart_stamp(self.began))) {
            // A crash has come between the restart and its record.
            return PodMove::Restart(name.clone());
        }
        if let Some(deployment) = deployment.filter(|deployment| is_restarted && self.is_left_to(deployment, name)) {
            // Its owner may have found that the new pod cannot become Ready beside the old one.
            let has_opted_out = deployment.opt_outs.of_surge || pod.profile.opt_outs.of_surge;
            return if has_opted_out || self.is_in_its_successors_way(name) { PodMove::Evict } else { wait() };
        }
        let is_let_go = |other: &Pod| self.evicted.contains(&*other.uid);
        if workloads.serving(name).any(|other| other.uid != pod.uid && !is_let_go(other)) {
            return PodMove::Evict;
        }
        if workloads.pods(name).any(is_let_go) || is_awaiting_successors(snapshot, workloads, name) {
            return wait();
        }
        if snapshot.pods_without_room.contains(&pod.uid) {
            return PodMove::Wait(PodWait::ForRoom(name.clone()));
        }
        let surge = workload::surge(snapshot, pod);
        // If something has undone our restart, trying again would be a fight.
        let may_restart = surge.is_ok() && !is_restarted;
        // A restart would replace the replicas that are on their way too. One that has lost its readiness may never get
        // it back, so it is waited for only to avoid a gap.
        let is_on_its_way = |other: &Pod| self.is_starting(other) && !(may_restart && other.has_lost_readiness());
        let lacks_replicas = deployment.is_some_and(|it| workloads.staying(name).count() < it.template.replicas);
        if (lacks_replicas || workloads.unready(name).any(is_on_its_way)) && !self.has_timed_out() {
            return wait();
        }
        let has_unready_pods = workloads.unready(name).next().is_some();
        match surge {
            Ok(_) if may_restart => PodMove::Restart(name.clone()),
            Err(NoSurge::RollingOut) if !has_unready_pods && !self.has_timed_out() => wait(),
            _ => PodMove::Evict,
        }
    }

    /// Whether the Deployment is about to end its single old pod by itself, which heeds its `minReadySeconds` too.
    fn is_left_to(&self, deployment: &DeploymentState, name: &WorkloadName) -> bool {
        let is_old = |pod: &Pod| pod.created < self.began;
        deployment.template.replicas == 1
            && deployment.is_rolling_out
            && !deployment.paused
            && self.workloads.serving(name).any(is_old)
    }

    /// Whether the successor finds no node although there is room, so that only the old pod can be keeping it out.
    fn is_in_its_successors_way(&self, name: &WorkloadName) -> bool {
        // Well before the timeout, or the rollout would halt first.
        let patience = self.snapshot.policy.pod_ready_timeout / 2;
        let is_node_on_its_way = self.snapshot.claims.values().any(|claim| !claim.is_initialized() && !claim.is_kept());
        let is_kept_out = |pod: &Pod| pod.is_waiting() && self.snapshot.has_passed(pod.created, patience);
        !is_node_on_its_way && !self.workloads.lacks_room(name) && self.workloads.unready(name).any(is_kept_out)
    }

    /// A DaemonSet can be all that a Service has, and its pod on the replacement may not be Ready yet.
    fn awaits_another_daemon(&self, name: &WorkloadName) -> bool {
        let stays = |pod: &Pod| !self.snapshot.is_being_drained(pod);
        !self.workloads.serving(name).any(stays)
            && self.workloads.unready(name).any(|pod| stays(pod) && self.is_starting(pod))
            && !self.has_timed_out()
    }

    fn is_starting(&self, pod: &Pod) -> bool {
        !self.snapshot.has_passed(pod.ready_changed, self.snapshot.policy.pod_ready_timeout)
    }
}

/// Whether the workload has lost pods whose successors are not Ready yet. Pods that were unready anyway do not count.
pub fn is_awaiting_successors(snapshot: &Snapshot, workloads: &Workloads, name: &WorkloadName) -> bool {
    let wants_more = workload::deployment(snapshot, name).is_none_or(|deployment| deployment.template.replicas > 1);
    let is_halted = || workloads.unready(name).next().is_some() && rollout_state::is_halted_for(snapshot, name);
    wants_more && (workloads.is_ending_a_pod(name) || successors::is_short(snapshot, workloads, name) || is_halted())
}
