//! What a drain does with a workload's last Ready pod, and how long it waits for successors.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::{
    drain::{self, Drain},
    last_ready_pod::PodWait,
    rollout_state,
    successors::{self, Successors},
};
use crate::{
    api::{
        Meta, NodeClaim, WorkloadName,
        condition::{self, State},
        names::{annotation, label},
        records::Reason,
        rollout_records::DrainRecord,
    },
    model::{
        Pod,
        workload::{DeploymentState, PodSource},
    },
    plan::provisioning,
    simulate::world::{World, server_type},
};

const MINUTE: Duration = Duration::from_secs(60);
const OLD: &str = "web-00001";
const NEW: &str = "web-00002";

/// Two nodes, of which `OLD` is about to be drained.
struct TwoNodes {
    world: World,
    record: DrainRecord,
}

fn deployment() -> WorkloadName {
    WorkloadName::of_deployment("default", "app")
}

impl TwoNodes {
    fn new() -> Self {
        let mut world = World::new(vec![server_type("cx23", 2, 4.0, 0.01)]);
        world.set_pool("web", json!({"replicas": 2}));
        world.carry_out(provisioning::plan(&world.snapshot).claims);
        world.snapshot.may_restart_deployments = true;
        Self { world, record: DrainRecord::default() }
    }

    fn add_pod(&mut self, kind: &str, name: &str, node: &str, ready: bool) {
        let owner_name = if kind == "ReplicaSet" { "app-abc" } else { "app" };
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner_name, "uid": "1", "controller": true});
        let metadata =
            json!({"name": name, "uid": name, "labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]});
        let pod = self.world.read_pod(json!({"metadata": metadata, "spec": {"nodeName": node, "containers": []}}));
        let now = self.world.snapshot.now;
        self.world.put_pod(Pod { ready, created: now, ready_changed: now, ..pod });
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        Arc::make_mut(&mut self.world.snapshot.pods[&format!("default/{name}")])
    }

    fn remove_pod(&mut self, name: &str) {
        self.world.snapshot.pods.remove(&format!("default/{name}"));
    }

    fn set_deployment(&mut self, replicas: usize, is_rolling_out: bool) {
        let state = DeploymentState {
            template: PodSource { replicas, ..PodSource::default() },
            is_rolling_out,
            ..DeploymentState::default()
        };
        self.world.snapshot.deployments.insert(deployment().key(), Arc::new(state));
    }

    fn claim(&mut self) -> &mut NodeClaim {
        Arc::make_mut(&mut self.world.snapshot.claims[OLD])
    }

    fn begin(&mut self, reason: Option<Reason>) {
        self.world.wait(MINUTE);
        self.claim().metadata.deletion_timestamp = Some(self.world.snapshot.now.into());
        let snapshot = &self.world.snapshot;
        self.store(DrainRecord {
            reason,
            ..successors::record_for(snapshot, &snapshot.claims[OLD], &snapshot.nodes[OLD])
        });
    }

    fn store(&mut self, record: DrainRecord) {
        let annotations = self.claim().metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::DRAIN.to_owned(), json!(record).to_string());
        self.record = record;
    }

    fn finish_drain(&mut self) {
        let now = self.world.snapshot.now;
        self.claim().status.as_mut().unwrap().conditions.set(condition::DRAINED, State::True, 0, now);
    }

    fn drain(&self) -> Drain {
        let snapshot = &self.world.snapshot;
        drain::next(snapshot, &snapshot.claims[OLD], &snapshot.nodes[OLD], &self.record)
    }

    fn evicted(&self) -> Vec<String> {
        self.drain().evict.iter().map(|pod| pod.name.clone()).collect()
    }

    fn successors(&self) -> Successors {
        successors::of(&self.world.snapshot, &self.world.snapshot.claims[OLD])
    }
}

/// A StatefulSet of two on the old node, whose first pod has moved and is not Ready.
fn half_moved(reason: Option<Reason>) -> TwoNodes {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("StatefulSet", "app-0", OLD, true);
    nodes.add_pod("StatefulSet", "app-1", OLD, true);
    nodes.begin(reason);
    assert_eq!(nodes.evicted(), ["app-0"]);
    nodes.remove_pod("app-0");
    assert!(nodes.evicted().is_empty(), "the successor has yet to be created");
    nodes.add_pod("StatefulSet", "app-0", NEW, false);
    assert!(nodes.evicted().is_empty() && !nodes.drain().may_leave_load_balancers);
    nodes
}

#[test]
fn the_last_ready_pod_outlasts_the_timeout_only_if_the_disruption_is_our_own_choice() {
    for (reason, is_kept) in [
        (Some(Reason::Drifted), true),
        (Some(Reason::Underutilized), true),
        (Some(Reason::PoolDeleted), false),
        (None, false),
    ] {
        let mut nodes = half_moved(reason);
        nodes.world.wait(11 * MINUTE);
        assert_eq!(nodes.evicted().is_empty(), is_kept, "{reason:?}");
        assert_eq!(matches!(nodes.successors(), Successors::Overdue(_)), is_kept, "{reason:?}");
        nodes.pod("app-0").ready = true;
        assert_eq!(nodes.evicted(), ["app-1"]);
    }
}

#[test]
fn a_deadline_and_a_lack_of_room_end_the_wait() {
    let mut nodes = half_moved(Some(Reason::Drifted));
    let deadline = nodes.world.snapshot.now.to_string();
    nodes.claim().metadata.annotations.as_mut().unwrap().insert(annotation::TERMINATION_DEADLINE.to_owned(), deadline);
    assert_eq!(nodes.drain().delete.len(), 1);

    let mut nodes = half_moved(Some(Reason::PoolDeleted));
    nodes.world.snapshot.pods_without_room = Arc::new(["app-0".to_owned()].into());
    assert_eq!(nodes.evicted(), ["app-1"]);
}

#[test]
fn a_halt_after_a_consolidation_ends_when_the_workload_recovers() {
    let mut nodes = half_moved(Some(Reason::Underutilized));
    nodes.world.wait(11 * MINUTE);
    let snapshot = nodes.world.snapshot.clone();
    let (pool, halted) = rollout_state::after_drain(&snapshot, &snapshot.claims[OLD], &nodes.successors()).unwrap();
    nodes.world.annotate_pool(pool.name(), annotation::ROLLOUT, &halted);
    let recovery = |world: &World| rollout_state::after_recovery(&world.snapshot, &world.snapshot.pools["web"]);
    assert_eq!(recovery(&nodes.world), None);
    nodes.pod("app-0").ready = true;
    assert_eq!(recovery(&nodes.world).unwrap().halt, None);
}

#[test]
fn successors_that_nobody_wants_are_not_waited_for_and_those_that_cannot_be_created_halt() {
    let moved = |kind| {
        let mut nodes = TwoNodes::new();
        nodes.add_pod(kind, "first", OLD, true);
        nodes.add_pod(kind, "second", NEW, true);
        nodes.set_deployment(2, false);
        nodes.begin(Some(Reason::Drifted));
        nodes.remove_pod("first");
        nodes.finish_drain();
        assert!(matches!(nodes.successors(), Successors::Awaited(_)));
        nodes.world.wait(11 * MINUTE);
        nodes
    };
    assert_eq!(moved("Workflow").successors(), Successors::Ready);
    let mut nodes = moved("ReplicaSet");
    assert!(matches!(nodes.successors(), Successors::Overdue(_)));
    nodes.set_deployment(1, false);
    assert_eq!(nodes.successors(), Successors::Ready);
}

#[test]
fn a_restarted_pod_is_left_to_its_deployment_unless_it_keeps_its_successor_out() {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("ReplicaSet", "old", OLD, true);
    nodes.set_deployment(1, false);
    nodes.begin(Some(Reason::Drifted));
    assert_eq!(nodes.drain().restart, [deployment()]);
    nodes.store(nodes.record.clone().with_restart(&deployment(), nodes.world.snapshot.now));
    nodes.set_deployment(1, true);
    nodes.add_pod("ReplicaSet", "new", NEW, true);
    assert_eq!(nodes.drain().waiting[0].1, PodWait::ForAnotherPod(deployment()), "minReadySeconds may not have passed");

    *nodes.pod("new") = Pod { node: None, unschedulable: true, ready: false, ..nodes.pod("new").clone() };
    nodes.world.wait(6 * MINUTE);
    assert_eq!(nodes.evicted(), ["old"]);
    nodes.world.snapshot.pods_without_room = Arc::new(["new".to_owned()].into());
    assert!(nodes.evicted().is_empty());
    Arc::make_mut(&mut nodes.world.snapshot.deployments[&deployment().key()]).opt_outs.of_surge = true;
    assert_eq!(nodes.evicted(), ["old"]);
}

#[test]
fn a_deployment_in_a_rollout_of_its_own_is_not_restarted_and_is_waited_for_only_while_it_starts() {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("ReplicaSet", "old", OLD, true);
    nodes.add_pod("ReplicaSet", "new", NEW, false);
    nodes.set_deployment(1, true);
    nodes.begin(Some(Reason::Drifted));
    assert!(nodes.drain().restart.is_empty() && nodes.evicted().is_empty());
    nodes.world.wait(10 * MINUTE);
    assert_eq!(nodes.evicted(), ["old"]);
}

#[test]
fn a_deployment_is_not_restarted_while_its_other_replicas_are_on_their_way() {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("ReplicaSet", "last", OLD, true);
    nodes.set_deployment(2, false);
    nodes.begin(None);
    assert!(nodes.drain().restart.is_empty() && nodes.evicted().is_empty(), "the other has yet to be created");
    nodes.add_pod("ReplicaSet", "other", NEW, false);
    assert!(nodes.drain().restart.is_empty() && nodes.evicted().is_empty());
    nodes.pod("other").ready_changed = Default::default();
    assert_eq!(nodes.drain().restart, [deployment()], "it has long been unready");
    nodes.pod("other").ready = true;
    assert_eq!(nodes.evicted(), ["last"]);
}

#[test]
fn a_replica_that_has_lost_its_readiness_is_waited_for_only_where_a_restart_is_not_possible() {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("ReplicaSet", "last", OLD, true);
    nodes.add_pod("ReplicaSet", "other", NEW, false);
    nodes.pod("other").started = Some(nodes.world.snapshot.now);
    nodes.set_deployment(2, false);
    nodes.begin(Some(Reason::Drifted));
    assert!(nodes.drain().restart.is_empty() && nodes.evicted().is_empty(), "the other is still starting");

    nodes.pod("other").ready_changed = nodes.world.snapshot.now;
    assert_eq!(nodes.drain().restart, [deployment()]);
    nodes.world.snapshot.may_restart_deployments = false;
    assert!(nodes.drain().restart.is_empty() && nodes.evicted().is_empty());
    nodes.world.wait(10 * MINUTE);
    assert_eq!(nodes.evicted(), ["last"]);
}

#[test]
fn a_service_keeps_a_target_among_its_daemons_and_among_the_nodes() {
    let mut nodes = TwoNodes::new();
    nodes.add_pod("DaemonSet", "old", OLD, true);
    nodes.add_pod("DaemonSet", "new", NEW, false);
    nodes.begin(Some(Reason::Drifted));
    assert!(nodes.evicted().is_empty() && !nodes.drain().may_leave_load_balancers);
    nodes.pod("new").ready = true;
    assert!(nodes.evicted() == ["old"] && nodes.drain().may_leave_load_balancers);

    let other = Arc::make_mut(&mut nodes.world.snapshot.nodes[NEW]);
    other.labels.insert(label::EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), String::new());
    assert!(!nodes.drain().may_leave_load_balancers);
}
