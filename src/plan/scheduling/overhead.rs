//! Learns what a pool's nodes run beyond the DaemonSets that their labels and taints foretell.
//!
//! A DaemonSet may select a label that a node gets only after it has joined, and an operator may start a helper pod on
//! each node. Static pods come with the class, so `capacity::allocatable` learns those.

use std::collections::BTreeSet;

use super::launch_option;
use crate::{
    api::{Meta, NodeClaim, NodePool, condition, node_claim::Quantities, span, spending_records::OverheadRecord},
    model::{
        Amounts, Pod,
        fleet::{Fleet, StateNode},
        pod::Owner,
    },
    plan::capacity::SETTLING,
};

/// What a new node of one pool is expected to run unasked.
#[derive(Default)]
pub struct Overhead<'a> {
    daemons: Vec<&'a Pod>,
    pub helpers: Amounts,
}

impl<'a> Overhead<'a> {
    pub fn of(fleet: &'a Fleet, pool: &NodePool) -> Self {
        let record = learn(fleet, pool);
        let daemons = fleet.daemons().iter().filter(|it| !record.is_empty() && record.daemon_sets.contains(&it.key()));
        Self { daemons: daemons.collect(), helpers: Amounts::of_quantities(&record.helpers) }
    }

    /// The predicted DaemonSet pods with the learned ones.
    pub fn daemons_with(&self, predicted: impl Iterator<Item = &'a Pod>) -> Vec<&'a Pod> {
        let is_learned = |pod: &Pod| self.daemons.iter().any(|it| it.namespace_and_name() == pod.namespace_and_name());
        predicted.filter(|pod| !is_learned(pod)).chain(self.daemons.iter().copied()).collect()
    }
}

/// What the pool has on record, updated with its nodes. The newest node that has settled says what is true. One that
/// is still settling can only add to that.
pub fn learn(fleet: &Fleet, pool: &NodePool) -> OverheadRecord {
    let snapshot = fleet.snapshot;
    let stored = OverheadRecord::of(pool);
    let is_witness = |node: &&StateNode| {
        node.node.is_some() && !node.is_deleting() && node.claim.is_some_and(|claim| !claim.is_adopted())
    };
    let has_settled = |node: &&StateNode| {
        let initialized = node.claim.and_then(|claim| claim.conditions().true_since(condition::INITIALIZED));
        initialized.is_some_and(|since| snapshot.has_passed(since, SETTLING))
    };
    let (settled, settling): (Vec<_>, Vec<_>) = fleet.in_pool(pool).filter(is_witness).partition(has_settled);
    let newest = settled.into_iter().max_by_key(|node| node.claim.map(Meta::created));
    let of_newest = newest.and_then(|node| observe(fleet, node, &stored)).filter(|seen| seen.since >= stored.since);
    let mut record = of_newest.unwrap_or_else(|| stored.clone());
    for seen in settling.into_iter().filter_map(|node| observe(fleet, node, &stored)).filter(|seen| !seen.is_empty()) {
        let helpers = Amounts::of_quantities(&record.helpers).zip(Amounts::of_quantities(&seen.helpers), i64::max);
        record.daemon_sets.extend(seen.daemon_sets);
        record.helpers = quantities(helpers);
        record.since = record.since.max(seen.since);
    }
    if record.is_empty() { OverheadRecord::default() } else { record }
}

/// Whether a node that is launched in this one's place will have room kept for the DaemonSet's pod.
pub fn is_foreseen(fleet: &Fleet, state_node: &StateNode, daemon_set: &Pod) -> bool {
    let is_learned = |pool| learn(fleet, pool).daemon_sets.contains(&daemon_set.key());
    state_node.claim.is_some_and(|claim| is_foretold(claim, daemon_set)) || state_node.pool.is_some_and(is_learned)
}

fn is_foretold(claim: &NodeClaim, daemon_set: &Pod) -> bool {
    let mut labels = claim.metadata.labels.clone().unwrap_or_default();
    labels.extend(launch_option::labels_of_every_node());
    launch_option::runs_on(daemon_set, &labels, &claim.spec.node.taints)
}

fn observe(fleet: &Fleet, state_node: &StateNode, stored: &OverheadRecord) -> Option<OverheadRecord> {
    let claim = state_node.claim?;
    let settled_at = span::after(state_node.node?.created, SETTLING);
    // A pod that someone has pinned to a new node may be a one-off. It is taken for a rule once it has cost a launch.
    let is_other_pinned = |pod: &Pod| pod.profile.is_pinned && !pod.belongs_to_node();
    let counts_other_pinned = !stored.helpers.is_empty() || has_turned_its_pods_away(fleet, state_node, claim);
    let mut daemon_sets = BTreeSet::new();
    let mut helpers = Amounts::default();
    for pod in state_node.pods.iter().chain(&state_node.pending_daemons) {
        let came_with_node = pod.created < settled_at;
        if let Owner::DaemonSet(name) = &pod.profile.owner {
            let key = format!("{}/{name}", pod.profile.namespace);
            let template = fleet.snapshot.daemons.get(&key);
            // An update of the DaemonSet replaces its pods, long after their nodes came.
            if template.is_some_and(|it| !is_foretold(claim, it))
                && (came_with_node || stored.daemon_sets.contains(&key))
            {
                daemon_sets.insert(key);
            }
        } else if came_with_node && (pod.profile.is_node_helper || (is_other_pinned(pod) && counts_other_pinned)) {
            helpers = helpers + pod.requests;
        }
    }
    Some(OverheadRecord { daemon_sets, helpers: quantities(helpers), since: claim.created() })
}

fn has_turned_its_pods_away(fleet: &Fleet, node: &StateNode, claim: &NodeClaim) -> bool {
    let reservations = claim.reservations();
    let is_planned = |pod: &&Pod| reservations.contains_key(&pod.shape());
    !node.is_empty() && node.movable_pods().all(Pod::was_made_for_node) && fleet.waiting.iter().any(is_planned)
}

fn quantities(amounts: Amounts) -> Quantities {
    if amounts == Amounts::default() { Quantities::new() } else { amounts.to_quantities() }
}
