//! Finds the launches that gave a node, and yet did not help the pods that they were for.
//!
//! Such a pod still needs a node, so without a record of the failure the same launch would follow for ever.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{PoolAnnotation, baseline::InProgress, scheduler_queue::SchedulerQueue};
use crate::{
    api::{
        Meta, NodeClaim, NodePool, Taint,
        condition::{self, Cause},
        names::annotation,
        records::Reason,
        span,
        spending_records::{UnscheduledPod, UnscheduledPods},
        taint::Effect,
    },
    model::{
        Node, Pod, Snapshot,
        billing::HOUR,
        fleet::{Fleet, NodeIndex, StateNode},
        pod::{NODE_NAME_FIELD, terms_match, tolerates},
    },
    plan::{capacity::launch_backoff, scheduling::NewNode},
};

/// A node that has served its pods for its first paid hour was a good purchase, whatever becomes of it.
const TRIAL: Duration = HOUR;
/// By this long after the next try was due, it has either failed too or has not been needed.
const FORGOTTEN_AFTER: Duration = HOUR.saturating_mul(2);

/// A pod that needs a node, and why it has left or is leaving its last one, if that was a disruption.
type Homeless<'a> = (&'a Pod, Option<Reason>);

struct FailedLaunch<'a> {
    claim: &'a NodeClaim,
    initialized: Timestamp,
    pod: &'a Pod,
    in_rollout: bool,
    timed_out: bool,
    cause: String,
}

/// Leaves one of the new nodes for pods whose launches keep failing. Other pods that were planned beside them on the
/// remaining nodes get theirs from the next plan.
pub fn try_one_server_at_a_time(snapshot: &Snapshot, new_nodes: &mut Vec<NewNode>) {
    for pool in snapshot.pools.values() {
        let Some(class) = snapshot.class(pool.class_name()) else { continue };
        let mut failing = UnscheduledPods::of(pool, class).by_digest;
        failing.retain(|_, failed| failed.next_try(snapshot.policy.launch_backoff).is_some());
        let mut tried = HashSet::new();
        new_nodes.retain(|node| {
            let digests = node.pods.iter().map(|pod| pod.profile.digest);
            let tries: HashSet<u32> =
                digests.filter(|it| node.option.is_in(pool) && failing.contains_key(it)).collect();
            let is_first_try = tries.is_disjoint(&tried);
            if is_first_try {
                tried.extend(tries);
            }
            is_first_try
        });
    }
}

/// The changes to the pools' records of unscheduled pods.
pub fn records<'a>(fleet: &'a Fleet<'a>, in_progress: &[InProgress<'a>]) -> Vec<PoolAnnotation> {
    let snapshot = fleet.snapshot;
    let homeless = homeless_by_shape(fleet, in_progress);
    let destinations = in_progress.iter().flat_map(|it| &it.outcome.on_existing_nodes);
    let destinations: HashSet<NodeIndex> = destinations.map(|(_, index)| *index).collect();
    let mut changes = Vec::new();
    for pool in snapshot.pools.values() {
        let Some(class) = snapshot.class(pool.class_name()) else { continue };
        let stored = UnscheduledPods::of(pool, class);
        let mut record = stored.clone();
        let mut warning = None;
        let failures = newest_failures(fleet, pool, &homeless, &destinations);
        record.by_digest.retain(|digest, failed| !is_over(fleet, pool, *digest, failed));
        for (digest, failure) in failures {
            let earlier = record.by_digest.get(&digest);
            let is_news = match stored.by_digest.get(&digest) {
                Some(known) if known.last_claim == failure.claim.name() => failure.timed_out && !known.timed_out,
                Some(known) => launch_backoff::is_later_try(failure.claim, known),
                None => !record.is_full(),
            };
            if is_news {
                let failed = counted(snapshot, earlier, failure);
                warning = Some(Cause::new(condition::PODS_NOT_SCHEDULED, failed.describe()));
                record.by_digest.insert(digest, failed);
            }
        }
        let is_left_over = record.by_digest.is_empty() && pool.annotation(annotation::UNSCHEDULED_PODS).is_some();
        if record != stored || is_left_over {
            let record = Some(record).filter(|record| !record.by_digest.is_empty());
            changes.push(PoolAnnotation { warning, ..PoolAnnotation::new(pool, annotation::UNSCHEDULED_PODS, record) });
        }
    }
    changes
}

fn homeless_by_shape<'a>(fleet: &'a Fleet<'a>, in_progress: &[InProgress<'a>]) -> HashMap<u32, Homeless<'a>> {
    let mut pods: Vec<Homeless> = Vec::new();
    for node in fleet.state_nodes.iter().filter(|node| node.is_deleting()) {
        let reason = node.disruption_reason();
        pods.extend(node.movable_pods().map(|pod| (pod, reason)));
    }
    pods.extend(fleet.waiting.iter().map(|pod| (*pod, None)));
    pods.extend(fleet.buffers().iter().filter_map(|buffer| Some((buffer.pods.first()?, None))));
    for InProgress { record, outcome, .. } in in_progress {
        pods.extend(outcome.unplaced.iter().map(|pod| (*pod, Some(record.reason))));
    }
    pods.into_iter().map(|homeless| (homeless.0.shape(), homeless)).collect()
}

/// For each `Profile::digest`, the latest launch that has failed its pods.
fn newest_failures<'a>(
    fleet: &Fleet<'a>,
    pool: &NodePool,
    homeless: &HashMap<u32, Homeless<'a>>,
    destinations: &HashSet<NodeIndex>,
) -> BTreeMap<u32, FailedLaunch<'a>> {
    let snapshot = fleet.snapshot;
    let in_flight = fleet.state_nodes.iter().filter(|node| node.is_in_flight()).filter_map(|node| node.claim);
    let awaited: HashSet<u32> = in_flight.flat_map(|claim| claim.reservations().into_keys()).collect();
    let queue = LazyCell::new(|| SchedulerQueue::of(fleet));
    let mut failures = Vec::new();
    for (index, state_node) in fleet.indexed().filter(|(_, node)| node.is_in(pool) && !homeless.is_empty()) {
        let Some((claim, node, initialized)) = on_trial(snapshot, state_node) else { continue };
        let landed: HashSet<u32> =
            state_node.pods.iter().filter(|it| it.deleted.is_none()).map(|it| it.shape()).collect();
        for shape in claim.reservations().into_keys().filter(|shape| !landed.contains(shape)) {
            let Some(&(pod, reason)) = homeless.get(&shape) else { continue };
            if has_come_too_late(state_node, pod) {
                continue;
            }
            // A topology spread may keep the node empty until the other nodes for such pods are there.
            let stays_unused = || {
                !pod.is_virtual()
                    && !awaited.contains(&shape)
                    && !destinations.contains(&index)
                    && is_shunned(snapshot, state_node, pod, queue.time_needed_since(initialized))
            };
            let for_no_known_reason =
                || stays_unused().then(|| "the Node stays empty; the pod's events say why".to_owned());
            let known_cause = mismatch(state_node, node, pod);
            let timed_out = known_cause.is_none() && queue.has_timed_out(pod, state_node);
            if let Some(cause) = known_cause.or_else(for_no_known_reason) {
                failures.push(FailedLaunch {
                    claim,
                    initialized,
                    pod,
                    in_rollout: reason == Some(Reason::Drifted),
                    timed_out,
                    cause,
                });
            }
        }
    }
    failures.sort_by_key(|failure| (failure.claim.created(), failure.claim.name()));
    failures.into_iter().map(|failure| (failure.pod.profile.digest, failure)).collect()
}

/// The claim, Node and time of initialization of a new node that was built from the present specs.
fn on_trial<'a>(snapshot: &Snapshot, node: &StateNode<'a>) -> Option<(&'a NodeClaim, &'a Node, Timestamp)> {
    let claim = node.claim?;
    let initialized = claim.conditions().true_since(condition::INITIALIZED)?;
    // Being removed as empty or dead is what becomes of a failed launch.
    let is_removed_anyway =
        node.is_leaving() && !matches!(node.disruption_reason(), Some(Reason::Empty | Reason::Unhealthy));
    let counts = !snapshot.has_passed(initialized, TRIAL) && !node.has_drifted() && !is_removed_anyway;
    counts.then_some((claim, node.node?, initialized))
}

/// Whether the pod is new demand, which came when the node was being removed as empty already. The taints that a Node
/// gets as its server goes say nothing of its launch.
fn has_come_too_late(node: &StateNode, pod: &Pod) -> bool {
    node.disruption_record
        .as_ref()
        .is_some_and(|record| record.reason == Reason::Empty && pod.created >= whole_second(record.since))
}

/// Pods and claims have their creation to the second only.
fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Why the pod could not run on the node even if it had the node to itself.
fn mismatch(state_node: &StateNode, node: &Node, pod: &Pod) -> Option<String> {
    let constraints = &pod.profile.constraints;
    let shuts_out = |taint: &&Taint| {
        taint.effect != Effect::PreferNoSchedule
            && !taint.is_deliberate()
            && !tolerates(&constraints.tolerations, taint)
    };
    let room =
        node.allocatable.less(state_node.pods.iter().filter(|it| it.was_made_for_node()).map(|it| it.requests).sum());
    let mut labels = node.labels.clone();
    labels.insert(NODE_NAME_FIELD.to_owned(), node.name.clone());
    if let Some(taint) = node.taints.iter().find(shuts_out) {
        Some(format!("the Node got the taint {taint}, which the pod does not tolerate"))
    } else if !pod.requests.fits_in(&room) {
        Some(format!("the pod asks for {}, and the Node's own pods leave {room}", pod.requests))
    } else if let Some((name, _)) =
        pod.profile.extended.iter().find(|(name, amount)| node.extended.get(*name).unwrap_or(&0) < amount)
    {
        Some(format!("the Node reports too little {name}"))
    } else if constraints.nodes.as_ref().is_some_and(|terms| !terms_match(terms, &labels)) {
        Some("the Node lacks the labels that the pod selects".to_owned())
    } else {
        None
    }
}

/// Whether the node has been empty for longer than kube-scheduler takes to come back to a pod that was there before it.
fn is_shunned(snapshot: &Snapshot, node: &StateNode, pod: &Pod, queue_time: Duration) -> bool {
    // A node that is being removed gets no more pods, and its failure must be recorded before it is gone.
    let patience = snapshot.policy.nomination_window + if node.is_leaving() { Duration::ZERO } else { queue_time };
    let is_to_move_later = pod.node.is_some() && snapshot.is_being_drained(pod);
    node.movable_pods().all(Pod::was_made_for_node)
        && !is_to_move_later
        && node.node.is_some_and(|node| !node.cordoned && pod.created <= node.created)
        && node.quiet_since(snapshot).is_some_and(|since| snapshot.has_passed(since, patience))
}

fn counted(snapshot: &Snapshot, earlier: Option<&UnscheduledPod>, failure: FailedLaunch) -> UnscheduledPod {
    let FailedLaunch { claim, initialized, pod, in_rollout, timed_out, cause } = failure;
    let is_counted = earlier.is_some_and(|earlier| earlier.last_claim == claim.name());
    // A pod that breaks its nodes runs for a while on each, so the next one has to last longer than this one has.
    let probation = (span::between(initialized, snapshot.now) * 2).max(snapshot.policy.nomination_window);
    UnscheduledPod {
        count: earlier.map_or(0, |earlier| earlier.count).saturating_add(u32::from(!is_counted)),
        last_at: whole_second(snapshot.now),
        last_claim: claim.name().to_owned(),
        last_cause: cause,
        pod: pod.key(),
        shape: pod.shape(),
        probation_seconds: probation.as_secs(),
        in_rollout,
        timed_out,
    }
}

/// Whether such a pod has since come to stay on a node of the pool, or nothing has been heard of them for long.
fn is_over(fleet: &Fleet, pool: &NodePool, digest: u32, failed: &UnscheduledPod) -> bool {
    let snapshot = fleet.snapshot;
    let next_try = failed.next_try(snapshot.policy.launch_backoff).unwrap_or(failed.last_at);
    if snapshot.has_passed(next_try, FORGOTTEN_AFTER) && !failed.halts_rollout() {
        return true;
    }
    let probation = Duration::from_secs(failed.probation_seconds);
    let has_lasted = |since: Timestamp| since >= failed.last_at && snapshot.has_passed(since, probation);
    fleet.in_pool(pool).filter(|node| node.is_serving() && !node.has_drifted()).any(|node| {
        // Short jobs never run for long, but their new node can show that it stands them.
        let initialized = node.claim.and_then(|claim| claim.conditions().true_since(condition::INITIALIZED));
        let is_new_and_sound = initialized.is_some_and(has_lasted);
        let mut pods = node.movable_pods().filter(|pod| pod.profile.digest == digest && pod.deleted.is_none());
        // A virtual pod never runs at all.
        let holds_its_buffer = || {
            let mut pods = fleet.buffers().iter().filter_map(|buffer| buffer.pods.first());
            pods.any(|pod| {
                pod.profile.digest == digest && node.node.is_some_and(|it| mismatch(node, it, pod).is_none())
            })
        };
        pods.any(|pod| pod.started.is_some_and(has_lasted) || (pod.profile.is_job && is_new_and_sound))
            || (is_new_and_sound && holds_its_buffer())
    })
}
