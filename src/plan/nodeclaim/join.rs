//! A claim's way from a running server to a node that takes pods.

use super::steering;
use crate::{
    api::{
        Meta, NodeClaim, Taint,
        condition::{Cause, State},
        names::{TERMINATION_FINALIZER, label, taint},
        taint::Effect,
    },
    model::{
        Amounts, Node, Pod, Snapshot,
        amounts::{Dimension, NAMES},
        node::NodeEdit,
        pod::tolerates,
        server_use, zone,
    },
    plan::capacity::offering,
};

/// What the Node still lacks of its claim.
pub fn edit(snapshot: &Snapshot, claim: &NodeClaim, node: &Node) -> NodeEdit {
    let mut edit = NodeEdit::default();
    if !node.labels.contains_key(label::REGISTERED) {
        register(claim, node, &mut edit);
        if steering::is_worth_holding(snapshot, claim) {
            edit.taint(node, &Taint::steering());
        }
    }
    // Another pool may have taken the claim over.
    if let Some(pool) = claim.pool_name().filter(|_| node.labels.contains_key(label::POOL)) {
        edit.label(node, label::POOL, pool);
    }
    if !node.finalizers.iter().any(|held| held == TERMINATION_FINALIZER) {
        edit.finalizers = Some(node.finalizers.iter().cloned().chain([TERMINATION_FINALIZER.to_owned()]).collect());
    }
    // If the claim owned the Node, losing the claims would have Kubernetes delete every Node with them.
    if node.owners.iter().any(|owner| owner.kind == "NodeClaim") {
        edit.owners = Some(node.owners.iter().filter(|owner| owner.kind != "NodeClaim").cloned().collect());
    }
    // The zone is the cloud controller manager's to write, so we only fill it in once that has left it out.
    let lacks_zone = !node.labels.contains_key(label::ZONE) && !node.has_taint(taint::CLOUD_UNINITIALIZED);
    if let Some(location) = zone::location_of(claim).filter(|_| lacks_zone && !claim.is_initialized()) {
        edit.label(node, label::ZONE, location);
    }
    if node.labels.contains_key(label::REGISTERED) && initialization(snapshot, claim, Some(node)) == State::True {
        edit.label(node, label::INITIALIZED, "true");
    }
    edit
}

fn register(claim: &NodeClaim, node: &Node, edit: &mut NodeEdit) {
    for (key, value) in claim.metadata.labels.iter().flatten() {
        let is_another_writers =
            key == label::ZONE || (offering::is_offering_label(key) && node.labels.contains_key(key));
        if !is_another_writers {
            edit.label(node, key, value);
        }
    }
    edit.label(node, label::REGISTERED, "true");
    let is_bookkeeping = |key: &str| {
        ["karpenter.hetzner.cloud/", "karpenter.sh/node", "kubectl.kubernetes.io/"].iter().any(|it| key.starts_with(it))
    };
    let annotations = claim.metadata.annotations.iter().flatten().filter(|(key, _)| !is_bookkeeping(key));
    edit.annotations.extend(annotations.map(|(key, value)| (key.clone(), Some(value.clone()))));
    if node.labels.get(label::DO_NOT_SYNC_TAINTS).is_none_or(|value| value != "true") {
        let startup = claim.spec.node.startup_taints.iter().filter(|_| !claim.is_initialized());
        for taint in claim.spec.node.taints.iter().chain(startup) {
            edit.taint(node, taint);
        }
    }
    edit.untaint(node, taint::UNREGISTERED);
}

fn no_node() -> State {
    State::Unknown(Cause::new("NodeNotFound", "no Node has the server's provider ID"))
}

/// Says so if the claim's server seems to have joined under another provider ID.
pub fn provider_id_mismatch(snapshot: &Snapshot, claim: &NodeClaim) -> Option<String> {
    let server = snapshot.server_of(claim)?;
    let node = server_use::unrecognised_node(snapshot, server).filter(|node| node.other_provider_id.is_some())?;
    Some(server_use::provider_id_problem(node, server))
}

pub fn registration(snapshot: &Snapshot, claim: &NodeClaim, node: Option<&Node>) -> State {
    let mismatch = |problem| State::Unknown(Cause::new("ProviderIDMismatch", problem));
    if node.is_some() { State::True } else { provider_id_mismatch(snapshot, claim).map_or_else(no_node, mismatch) }
}

/// A claim that was initialized once stays so, and so does a Node that has outlived its first claim.
pub fn initialization(snapshot: &Snapshot, claim: &NodeClaim, node: Option<&Node>) -> State {
    let is_inherited = |node: &Node| claim.is_adopted() || node.created < claim.created();
    if claim.is_initialized()
        || node.is_some_and(|node| is_inherited(node) && node.labels.contains_key(label::INITIALIZED))
    {
        return State::True;
    }
    node.map_or_else(no_node, |node| readiness(snapshot, claim, node, |_| true))
}

/// Whether the node could take pods, as far as the taints that `counts` picks are concerned.
pub fn readiness(snapshot: &Snapshot, claim: &NodeClaim, node: &Node, counts: impl Fn(&Taint) -> bool) -> State {
    let is_startup = |taint: &&Taint| claim.spec.node.startup_taints.iter().any(|it| it.same_slot(taint));
    let requested = Amounts::of_quantities(&claim.spec.resources.requests);
    let unreported =
        Dimension::NAMED.into_iter().find(|dimension| requested[*dimension] > 0 && node.allocatable[*dimension] == 0);
    let unreported =
        unreported.map(|dimension| NAMES[dimension]).or_else(|| awaited_extended_resource(snapshot, claim, node));
    let waiting = |reason, message: String| State::Unknown(Cause::new(reason, message));
    if !node.ready {
        waiting("NodeNotReady", "the Node is not Ready".to_owned())
    } else if let Some(taint) = node.taints.iter().find(is_startup) {
        waiting("StartupTaintsExist", format!("the Node still has the startup taint {taint}"))
    } else if let Some(taint) = node.taints.iter().find(|taint| shuts_out_its_pods(snapshot, claim, taint)) {
        waiting(
            "UnexpectedTaint",
            format!("the Node has the taint {taint}, which its pods do not tolerate; list it in the pool"),
        )
    } else if let Some(taint) = node.taints.iter().find(|taint| taint.is_ephemeral() && counts(taint)) {
        waiting("KnownEphemeralTaintsExist", format!("the Node still has the taint {taint}"))
    } else if let Some(name) = unreported {
        waiting("ResourceNotRegistered", format!("the Node reports no allocatable {name}"))
    } else {
        State::True
    }
}

/// A node that never reports one still serves other pods, so the wait ends. Only the pods that need it are held back.
fn awaited_extended_resource<'a>(snapshot: &Snapshot, claim: &'a NodeClaim, node: &Node) -> Option<&'a str> {
    let mut requested = claim.spec.resources.requests.keys().filter(|name| Dimension::named(name).is_none());
    let unreported = requested.find(|name| node.extended.get(*name).is_none_or(|amount| *amount == 0))?;
    (!snapshot.has_passed(node.created, snapshot.policy.pending_pod_timeout)).then_some(unreported)
}

/// A node with such a taint is not ready. If it counted as ready, another like it would be launched, and so on for
/// ever.
fn shuts_out_its_pods(snapshot: &Snapshot, claim: &NodeClaim, taint: &Taint) -> bool {
    let is_known =
        taint.is_ephemeral() || taint.is_deliberate() || claim.spec.node.taints.iter().any(|it| it.same_slot(taint));
    if is_known || taint.effect == Effect::PreferNoSchedule {
        return false;
    }
    let reservations = claim.reservations();
    let is_to_move = |pod: &Pod| {
        let node = pod.node.as_ref().and_then(|name| snapshot.nodes.get(name));
        node.is_some_and(|node| node.has_taint(taint::DISRUPTED) && node.server_id != claim.server_id())
    };
    let is_shut_out =
        |pod: &Pod| (pod.is_waiting() || is_to_move(pod)) && !tolerates(&pod.profile.constraints.tolerations, taint);
    snapshot.pods.values().any(|pod| is_shut_out(pod) && reservations.contains_key(&pod.shape()))
}
