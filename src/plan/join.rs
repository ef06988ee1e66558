//! A claim's way from a running server to a node that takes pods, and the deadlines along it.

use std::time::Duration;

use super::{
    Amounts, Node, Snapshot, amounts::NAMES, node::NodeEdit, offering, pod::tolerates, schedule::parse_seats, steer,
    zone,
};
use crate::api::{
    Meta, NodeClaim, Taint,
    condition::{self, Cause, State},
    names::{TERMINATION_FINALIZER, annotation, label, taint},
    span,
    taint::Effect,
};

/// What the Node still lacks of its claim.
pub fn edit(snapshot: &Snapshot, claim: &NodeClaim, node: &Node) -> NodeEdit {
    let mut edit = NodeEdit::default();
    if !node.labels.contains_key(label::REGISTERED) {
        register(claim, node, &mut edit);
        if steer::is_worth_holding(snapshot, claim) {
            edit.taint(node, &Taint::steering());
        }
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
        claim.spec.node.taints.iter().chain(startup).for_each(|taint| edit.taint(node, taint));
    }
    edit.untaint(node, taint::UNREGISTERED);
}

fn no_node() -> State {
    State::Unknown(Cause::new("NodeNotFound", "no Node has the server's provider ID"))
}

pub fn registration(node: Option<&Node>) -> State {
    node.map_or_else(no_node, |_| State::True)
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
    let unreported = (0..NAMES.len()).find(|dimension| requested[*dimension] > 0 && node.allocatable[*dimension] == 0);
    let waiting = |reason, message: String| State::Unknown(Cause::new(reason, message));
    if !node.ready {
        waiting("NodeNotReady", "the Node is not Ready".to_owned())
    } else if let Some(taint) = node.taints.iter().find(is_startup) {
        waiting("StartupTaintsExist", format!("the Node still has the startup taint {taint}"))
    } else if let Some(taint) = node.taints.iter().find(|taint| taint.is_ephemeral() && counts(taint)) {
        waiting("KnownEphemeralTaintsExist", format!("the Node still has the taint {taint}"))
    } else if let Some(taint) = node.taints.iter().find(|taint| shuts_out_its_pods(snapshot, claim, taint)) {
        waiting(
            "UnexpectedTaint",
            format!("the Node has the taint {taint}, which its pods do not tolerate; list it in the pool"),
        )
    } else if let Some(dimension) = unreported {
        waiting("ResourceNotRegistered", format!("the Node reports no allocatable {}", NAMES[dimension]))
    } else {
        State::True
    }
}

/// A node with such a taint is not ready. If it counted as ready, another like it would be ordered, and so on for ever.
fn shuts_out_its_pods(snapshot: &Snapshot, claim: &NodeClaim, taint: &Taint) -> bool {
    let is_known =
        taint.is_ephemeral() || taint.is_deliberate() || claim.spec.node.taints.iter().any(|it| it.same_slot(taint));
    !is_known && taint.effect != Effect::PreferNoSchedule && {
        let seats = parse_seats(claim.annotation(annotation::PLANNED_FOR).unwrap_or_default());
        let mut shut_out = snapshot
            .pods
            .values()
            .filter(|pod| pod.is_waiting() && !tolerates(&pod.profile.constraints.tolerations, taint));
        shut_out.any(|pod| seats.contains_key(&pod.shape()))
    }
}

/// Whether a claim of the same pool, ordered no earlier, has become a node. A failure is then chance, not the specs.
pub fn has_working_sibling(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let mut siblings =
        snapshot.claims.values().filter(|other| other.pool_name() == claim.pool_name() && !other.is_adopted());
    siblings.any(|other| other.is_initialized() && other.created() >= claim.created() && other.name() != claim.name())
}

fn keeps_failed(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    snapshot.class(claim.class_name()).is_some_and(|class| class.spec.repair.keep_failed_server)
}

/// Whether a claim that failed to join is the one that its pool keeps for inspection.
pub fn is_to_be_kept(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let is_its_pools =
        |other: &NodeClaim| other.is_kept() && other.deleted().is_none() && other.pool_name() == claim.pool_name();
    claim.is_launched() && keeps_failed(snapshot, claim) && !snapshot.claims.values().any(|other| is_its_pools(other))
}

/// The deadline of the step that a claim is at.
pub struct Deadline {
    /// Zero once it has passed.
    pub left: Duration,
    pub cause: Cause,
}

/// Whether the Node has done its part of the step that the claim is at, and only our writes are missing.
fn is_only_unrecorded(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let is_foreign =
        snapshot.server_of(claim).is_some_and(|it| it.claim(&snapshot.policy.cluster_name) != Some(claim.name()));
    let is_not_ours = |other: &Taint| ![taint::UNREGISTERED, taint::STEERING].contains(&&*other.key);
    snapshot.node_of(claim).filter(|_| claim.is_launched() && !is_foreign).is_some_and(|node| {
        !claim.conditions().is_true(condition::REGISTERED)
            || readiness(snapshot, claim, node, is_not_ours) == State::True
    })
}

/// Time in which we were the holdup does not count. Ordering and starting a server need us, so their clocks start
/// afresh with each process. A Node joins without us, and only what it has yet to do can be late.
pub fn deadline(snapshot: &Snapshot, claim: &NodeClaim) -> Option<Deadline> {
    let (policy, conditions) = (&snapshot.policy, claim.conditions());
    // An adopted server is at work already, however long we take to tie its claim to it.
    if (claim.is_kept() && keeps_failed(snapshot, claim)) || (claim.is_adopted() && !claim.is_launched()) {
        return None;
    }
    if is_only_unrecorded(snapshot, claim) && !claim.is_kept() {
        return None;
    }
    let taken_on = claim.created().max(snapshot.acting_since);
    let since = |kind| conditions.get(kind).map_or(claim.created(), |it| it.last_transition_time.0);
    let pending = |kind| conditions.get(kind).map_or("", |it| &it.message);
    // Registries and package repositories block some of Hetzner's addresses, which then fails one server among many.
    let with_address = |problem: &str| {
        let public = snapshot.server_of(claim).and_then(|server| server.ipv4.as_ref());
        let address = public.or_else(|| snapshot.node_of(claim)?.address.as_ref());
        address.map_or_else(|| problem.to_owned(), |address| format!("{problem} (address {address})"))
    };
    let (start, timeout, reason, problem) = if claim.server_id().is_none() {
        (
            taken_on,
            policy.launch_timeout,
            "LaunchTimeout",
            format!("no server could be ordered ({})", pending(condition::LAUNCHED)),
        )
    } else if !claim.is_launched() {
        let ordered = snapshot.server_of(claim).map_or(taken_on, |server| server.created.max(taken_on));
        (ordered, policy.create_timeout, "CreateTimeout", "the server did not start".to_owned())
    } else if !conditions.is_true(condition::REGISTERED) && claim.is_initialized() {
        (
            since(condition::REGISTERED),
            policy.rejoin_timeout,
            "NodeLost",
            "the Node was removed and did not return".to_owned(),
        )
    } else if !conditions.is_true(condition::REGISTERED) {
        let problem = "the server did not join the cluster; check its user data and its way to the API server";
        (since(condition::LAUNCHED), policy.registration_timeout, "RegistrationTimeout", with_address(problem))
    } else if !claim.is_initialized() {
        let problem = with_address(pending(condition::INITIALIZED));
        (since(condition::REGISTERED), policy.initialization_timeout, "InitializationTimeout", problem)
    } else {
        return None;
    };
    let cause = Cause::new(reason, format!("after {}, {problem}", span::show(timeout)));
    Some(Deadline { left: span::between(snapshot.now, span::after(start, timeout)), cause })
}
