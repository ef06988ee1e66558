//! How long kube-scheduler may take to come back to a pending pod, and when a node has waited long enough for one.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{
    Pod, Snapshot,
    fleet::{Fleet, StateNode},
};

/// A generous time for kube-scheduler to try one pod. By default it sends at most 50 requests a second.
const SCHEDULING_TIME_PER_POD: Duration = Duration::from_millis(100);

/// The work that kube-scheduler has had. In a large burst, it takes minutes to come back to a pod.
pub struct SchedulerQueue<'a> {
    snapshot: &'a Snapshot,
    waiting: usize,
    /// When each pod started, the earliest first.
    started: Vec<Timestamp>,
}

impl<'a> SchedulerQueue<'a> {
    pub fn of(fleet: &Fleet<'a>) -> Self {
        let mut started: Vec<Timestamp> = fleet.snapshot.pods.values().filter_map(|pod| pod.started).collect();
        started.sort_unstable();
        Self { snapshot: fleet.snapshot, waiting: fleet.waiting.len(), started }
    }

    /// How long one try takes for every pod that has been in the queue since then.
    pub fn time_needed_since(&self, since: Timestamp) -> Duration {
        let started_since = self.started.len() - self.started.partition_point(|started| *started < since);
        SCHEDULING_TIME_PER_POD.saturating_mul(u32::try_from(self.waiting + started_since).unwrap_or(u32::MAX))
    }

    /// Whether a pod that seems to fit on the node has stayed pending for so long that something which the planner does
    /// not know of must keep it off.
    pub fn has_timed_out(&self, pod: &Pod, node: &StateNode) -> bool {
        pod.is_waiting()
            && node.initialized_at().is_some_and(|initialized| {
                let since = initialized.max(pod.created);
                let timeout = self.snapshot.policy.pending_pod_timeout;
                self.snapshot.has_passed(since, timeout.saturating_add(self.time_needed_since(since)))
            })
    }
}
