//! Replaces nodes that are too full for the pod of a DaemonSet.

use std::{collections::HashSet, time::Duration};

use super::{Method, Objection, pool_of};
use crate::{
    api::{Meta, NodeClaim, NodePool, names::annotation, records::Reason},
    model::{
        Amounts, Pod, Snapshot,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        disruption::{
            Blocker, daemon_room,
            pass::Pass,
            protection::{self, Purpose},
            rollout,
        },
        scheduling::overhead,
    },
};

/// A replacement that is too full for the very same pod is replaced in its turn only after this long.
const RECURRENCE: Duration = Duration::from_hours(24);

pub struct DaemonSets;

impl Method for DaemonSets {
    fn reason(&self) -> Reason {
        Reason::DaemonSetPending
    }

    fn candidates(&self, fleet: &Fleet) -> Vec<NodeIndex> {
        let snapshot = fleet.snapshot;
        // kube-scheduler first gets its chance to preempt.
        let has_waited = |daemon: &Pod| snapshot.has_passed(daemon.created, snapshot.policy.nomination_window);
        rollout::candidates(fleet, |node| {
            is_too_full(snapshot, node)
                && node.pool.is_some()
                && node.is_serving()
                && daemon_room::absent_daemons(node).all(has_waited)
                && daemon_room::victims(fleet, node, &[]).is_none()
                && !rollout::is_drifted(snapshot, node)
                && !rollout::is_expired(snapshot, node)
        })
    }

    fn compute(&self, pass: &mut Pass, candidates: &[NodeIndex]) {
        let mut helped = Vec::new();
        for &index in candidates {
            match check_replacement_helps(pass.fleet, &pass.fleet[index]) {
                Ok(()) => helped.push(index),
                Err(blocker) => pass.block(index, blocker),
            }
        }
        rollout::compute(self, pass, &helped);
    }

    /// A DaemonSet may drop its pending pod when the node is tainted, so this goes by the templates.
    fn validate(&self, fleet: &Fleet, node: &StateNode) -> Result<(), Objection> {
        pool_of(node)?;
        let runs = |daemon_set: &Pod| node.pods.iter().any(|pod| pod.is_of_daemon_set(daemon_set.namespace_and_name()));
        let absent = fleet.daemons().iter().filter(|it| !runs(it) && overhead::is_foreseen(fleet, node, it));
        let wanted: Amounts = absent.map(|it| it.requests).sum();
        if wanted.fits_in(&node.available()) {
            return Err(Objection::Undo("it has room for every DaemonSet now".to_owned()));
        }
        Ok(())
    }

    /// The node still serves its other pods, so whatever protects them from consolidation does so here.
    fn check_node(&self, snapshot: &Snapshot, node: &StateNode) -> Result<(), Blocker> {
        protection::check(snapshot, node, Purpose::SaveMoney)?;
        let job = node.movable_pods().find(|pod| pod.profile.is_job);
        job.map_or(Ok(()), |job| Err(Blocker::JobFreesRoom(job.key())))
    }

    fn check_pool(&self, snapshot: &Snapshot, pool: &NodePool) -> Result<(), Blocker> {
        rollout::check_pool(snapshot, pool).map(drop)
    }

    fn unsuitable_destinations(&self, fleet: &Fleet) -> HashSet<NodeIndex> {
        let mut nodes = rollout::outdated_nodes(fleet);
        nodes.extend(fleet.indexes_where(|node| is_too_full(fleet.snapshot, node)));
        nodes
    }
}

fn is_too_full(snapshot: &Snapshot, node: &StateNode) -> bool {
    !node.pending_daemons.is_empty() && daemon_room::lacking(snapshot, node) != Amounts::default()
}

fn check_replacement_helps(fleet: &Fleet, node: &StateNode) -> Result<(), Blocker> {
    let is_recent = |claim: &&NodeClaim| !fleet.snapshot.has_passed(claim.created(), RECURRENCE);
    let replaced_for = node.claim.filter(is_recent).and_then(|it| it.annotation(annotation::REPLACED_FOR_DAEMONS));
    for daemon in daemon_room::absent_daemons(node) {
        if !daemon_room::template_of(fleet, daemon).is_some_and(|it| overhead::is_foreseen(fleet, node, it)) {
            return Err(Blocker::DaemonSetUnforeseen(daemon.key()));
        } else if replaced_for.is_some_and(|shapes| shapes.split(',').any(|it| it == stored_shape(daemon))) {
            return Err(Blocker::DaemonSetPendingAgain(daemon.key()));
        }
    }
    Ok(())
}

fn stored_shape(daemon: &Pod) -> String {
    format!("{:08x}", daemon.shape())
}

pub fn annotation_for_replacement(node: &StateNode) -> Option<(String, String)> {
    let shapes: Vec<String> = daemon_room::absent_daemons(node).map(stored_shape).collect();
    (!shapes.is_empty()).then(|| (annotation::REPLACED_FOR_DAEMONS.to_owned(), shapes.join(",")))
}
