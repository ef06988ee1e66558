//! Keeps the nominations of one round of steering in place.
//!
//! kube-scheduler clears the nomination of each pod that it tries while the pod's node is still closed. Such pods then
//! take each other's room, and the larger one needs another server.

use std::{collections::BTreeMap, time::Duration};

use super::steering::Steering;
use crate::model::{Snapshot, fleet::Fleet, pod::Nomination};

/// How often the nominations are checked while none is known to have been cleared.
const MOST_CHECKS: usize = 3;
/// At its default rate, kube-scheduler gets through a queue of some 300 pods in this time.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct NominationChecks {
    count: usize,
    /// By `Pod::key`, the pod's UID and the node that it was last nominated to.
    written: BTreeMap<String, (String, String)>,
    was_any_cleared: bool,
}

impl NominationChecks {
    /// Notes a nomination that the API server has accepted.
    pub fn note(&mut self, Nomination { pod, node, .. }: &Nomination) {
        let Some(node) = node else { return };
        self.was_any_cleared |= self.written.insert(pod.key(), (pod.uid.clone(), node.clone())).is_some();
    }

    /// Whether to check again before the nodes are opened. Once kube-scheduler is seen to clear nominations, they wait
    /// until it is through its queue.
    pub fn needs_another(&mut self, steering: &Steering, waited: Duration) -> bool {
        self.count += 1;
        let outwaits_scheduler = self.was_any_cleared && !steering.is_overdue && waited < LONGEST_WAIT;
        !steering.nominations.is_empty() && (self.count <= MOST_CHECKS || outwaits_scheduler)
    }

    /// A lone nomination can be lost without harm.
    pub fn is_worth_restoring(&self) -> bool {
        self.written.len() > 1
    }

    /// The nominations that were cleared while the nodes were being opened, where the pod still waits and has room.
    pub fn to_restore(&self, snapshot: &Snapshot) -> Vec<Nomination> {
        let mut cleared: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for (key, (uid, node)) in &self.written {
            if let Some(pod) = snapshot.pods.get(key)
                && pod.uid == *uid
                && pod.is_waiting()
                && pod.nominated.is_none()
            {
                cleared.entry(node).or_default().push(pod);
            }
        }
        if cleared.is_empty() {
            return Vec::new();
        }
        let mut nominations = Vec::new();
        for state_node in Fleet::new(snapshot).state_nodes.iter().filter(|it| !it.is_leaving()) {
            let Some(node) = state_node.node else { continue };
            let mut free = state_node.available();
            for pod in cleared.get(&*node.name).into_iter().flatten() {
                if pod.requests.fits_in(&free) {
                    free = free - pod.requests;
                    nominations.push(Nomination::new(pod, Some(&node.name)));
                }
            }
        }
        nominations
    }
}

#[cfg(test)]
mod tests {
    use sandbox::manifests::pod;
    use serde_json::json;

    use super::*;
    use crate::{
        model::{Pod, pod::PodRef},
        plan::provisioning,
        simulate::world::{World, server_type},
    };

    const CHECK: Duration = Duration::from_millis(100);

    /// How long the nodes wait if every check finds a nomination missing. `accepted` gives the pod of each write.
    fn wait(is_overdue: bool, accepted: impl Fn(u32) -> Option<u32>) -> Duration {
        let nomination = |pod: u32| Nomination {
            pod: PodRef { namespace: "default".to_owned(), name: pod.to_string(), uid: pod.to_string() },
            seen: None,
            node: Some("node".to_owned()),
        };
        let steering = Steering { nominations: vec![nomination(0)], open: Vec::new(), is_overdue };
        let mut checks = NominationChecks::default();
        let mut count = 0;
        loop {
            if let Some(pod) = accepted(count) {
                checks.note(&nomination(pod));
            }
            if !checks.needs_another(&steering, CHECK * count) {
                return CHECK * count;
            }
            count += 1;
        }
    }

    #[test]
    fn nodes_wait_for_longer_only_while_kube_scheduler_clears_nominations() {
        let (cleared_every_time, ever_new_pods, refused) = (|_| Some(0), Some, |_| None);
        assert_eq!(wait(false, cleared_every_time), LONGEST_WAIT);
        assert_eq!([wait(true, cleared_every_time), wait(false, ever_new_pods), wait(false, refused)], [CHECK * 3; 3]);
        let mut checks = NominationChecks { was_any_cleared: true, ..NominationChecks::default() };
        assert!(!checks.needs_another(&Steering::default(), Duration::ZERO));
    }

    #[test]
    fn a_cleared_nomination_is_restored_only_while_its_pod_waits_and_has_room() {
        let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
        world.set_pool("default", json!({}));
        let pods = ["bound", "cleared", "elsewhere"].map(|name| world.read_pod(pod(name, "500m", "100Mi")));
        pods.iter().for_each(|pod| world.put_pod(pod.clone()));
        let planned = provisioning::plan(&world.snapshot).claims.remove(0);
        let node = world.store_claim(planned);
        world.initialize(std::slice::from_ref(&node));
        let mut checks = NominationChecks::default();
        pods.iter().for_each(|pod| checks.note(&Nomination::new(pod, Some(&node))));

        let [bound, _, elsewhere] = pods;
        world.bind(&bound.key(), &node);
        world.put_pod(Pod { nominated: Some("another".to_owned()), ..elsewhere });
        let restored = |world: &World| -> Vec<_> {
            checks.to_restore(&world.snapshot).into_iter().map(|it| (it.pod.name, it.node)).collect()
        };
        assert_eq!(restored(&world), [("cleared".to_owned(), Some(node.clone()))]);

        let intruder = world.read_pod(pod("intruder", "1200m", "100Mi"));
        world.put_pod(Pod { node: Some(node), ..intruder });
        assert_eq!(restored(&world), []);
    }
}
