//! When a claim that has not become a node has failed, and what its failure counts for.

use std::time::Duration;

use super::{
    drift,
    join::{provider_id_mismatch, readiness},
};
use crate::{
    api::{
        Meta, NodeClaim, NodePool, Taint,
        condition::{self, Cause, State},
        names::{annotation, taint},
        records::LaunchFailures,
        span,
    },
    model::{
        Snapshot,
        server_use::{self, ServerUse},
    },
};

/// Whether the claim has a server, and has neither become a node nor failed yet. Its end then counts against its pool.
pub fn is_still_launching(claim: &NodeClaim) -> bool {
    claim.server_id().is_some() && !claim.is_initialized() && !claim.is_kept() && claim.deleted().is_none()
}

/// Whether a claim of the same pool, created no earlier, has become a node. If so, the specs are not to blame.
fn has_working_sibling(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let mut siblings =
        snapshot.claims.values().filter(|other| other.pool_name() == claim.pool_name() && !other.is_adopted());
    siblings.any(|other| other.is_initialized() && other.created() >= claim.created() && other.name() != claim.name())
}

/// The pool and its new record of failures, if that changes as the claim fails for `cause`, or succeeds.
/// A claim of an earlier spec says nothing of the present one.
pub fn record<'a>(
    snapshot: &'a Snapshot,
    claim: &NodeClaim,
    cause: Option<&str>,
) -> Option<(&'a NodePool, Option<String>)> {
    let pool = snapshot.pool_of(claim)?;
    let class = snapshot.class(claim.class_name())?;
    let is_chance = cause.is_some() && has_working_sibling(snapshot, claim);
    if is_chance || claim.is_adopted() || drift::of(snapshot, claim).needs_replacement() {
        return None;
    }
    let failures = cause.map(|cause| LaunchFailures::of(pool, class).and(claim, cause, snapshot.now));
    let record = failures.and_then(|failures| serde_json::to_string(&failures).ok());
    (pool.annotation(annotation::LAUNCH_FAILURES) != record.as_deref()).then_some((pool, record))
}

fn keeps_failed(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    snapshot.class(claim.class_name()).is_some_and(|class| class.spec.repair.keep_failed_server)
}

/// Whether the claim's server runs pods, as a Node that cannot be tied to the claim.
fn works_unrecognised(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let usage = snapshot.server_of(claim).map(|server| server_use::check(snapshot, server));
    matches!(usage, Some(Err(ServerUse::UnrecognisedNode(_))))
}

/// Whether a claim that failed to join runs pods all the same, or is the one that its pool keeps for inspection.
pub fn is_to_be_kept(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let is_kept_by_its_pool =
        |other: &NodeClaim| other.is_kept() && other.deleted().is_none() && other.pool_name() == claim.pool_name();
    let is_the_one = keeps_failed(snapshot, claim) && !snapshot.claims.values().any(|it| is_kept_by_its_pool(it));
    claim.is_launched() && (is_the_one || works_unrecognised(snapshot, claim))
}

/// The deadline of the step that a claim is at.
pub struct Deadline {
    /// Zero once it has passed.
    pub left: Duration,
    pub cause: Cause,
}

/// Whether the Node has done its part of the step that the claim is at, and only our writes are missing.
fn awaits_only_our_writes(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    let Some(node) = snapshot.node_of(claim) else { return false };
    let has_foreign_server = snapshot.server_of(claim).is_some_and(|server| !snapshot.owns(claim, server));
    if !claim.is_launched() || has_foreign_server {
        return false;
    }
    let is_not_ours = |other: &Taint| ![taint::UNREGISTERED, taint::STEERING].contains(&&*other.key);
    !claim.conditions().is_true(condition::REGISTERED) || readiness(snapshot, claim, node, is_not_ours) == State::True
}

pub fn is_overdue(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    deadline(snapshot, claim).is_some_and(|deadline| deadline.left.is_zero())
}

/// Time that the claim has spent waiting for us does not count. Creating and starting a server need us, so their
/// clocks start afresh with each process. A Node joins without us, and only what it has yet to do can be late.
pub fn deadline(snapshot: &Snapshot, claim: &NodeClaim) -> Option<Deadline> {
    let policy = &snapshot.policy;
    let conditions = claim.conditions();
    // An adopted server is at work already, however long we take to tie its claim to it.
    let stays_kept = claim.is_kept() && (keeps_failed(snapshot, claim) || works_unrecognised(snapshot, claim));
    if stays_kept || (claim.is_adopted() && !claim.is_launched()) {
        return None;
    }
    if awaits_only_our_writes(snapshot, claim) && !claim.is_kept() {
        return None;
    }
    let first_seen = claim.created().max(snapshot.acting_since);
    let since = |kind| conditions.get(kind).map_or(claim.created(), |it| it.last_transition_time.0);
    let pending = |kind| conditions.get(kind).map_or("", |it| &it.message);
    // Registries and package repositories block some of Hetzner's addresses, which then fails one server among many.
    let with_address = |problem: &str| {
        let public = snapshot.server_of(claim).and_then(|server| server.ipv4.as_ref());
        let address = public.or_else(|| snapshot.node_of(claim)?.address.as_ref());
        address.map_or_else(|| problem.to_owned(), |address| format!("{problem} (address {address})"))
    };
    let step = |reason: &str, start, timeout, problem: &str| {
        let cause = Cause::new(reason, format!("after {}, {problem}", span::show(timeout)));
        Some(Deadline { left: span::between(snapshot.now, span::after(start, timeout)), cause })
    };
    if claim.server_id().is_none() {
        let problem = format!("no server could be created ({})", pending(condition::LAUNCHED));
        step("LaunchTimeout", first_seen, policy.launch_timeout, &problem)
    } else if !claim.is_launched() {
        let created = snapshot.server_of(claim).map_or(first_seen, |server| server.created.max(first_seen));
        step("CreateTimeout", created, policy.create_timeout, "the server did not start")
    } else if !conditions.is_true(condition::REGISTERED) && claim.is_initialized() {
        let problem = "the Node was removed and did not return";
        step("NodeLost", since(condition::REGISTERED), policy.rejoin_timeout, problem)
    } else if !conditions.is_true(condition::REGISTERED) {
        let problem = "the server did not join the cluster; check its user data and its way to the API server";
        let problem = provider_id_mismatch(snapshot, claim).unwrap_or_else(|| with_address(problem));
        step("RegistrationTimeout", since(condition::LAUNCHED), policy.registration_timeout, &problem)
    } else if !claim.is_initialized() {
        let problem = with_address(pending(condition::INITIALIZED));
        step("InitializationTimeout", since(condition::REGISTERED), policy.initialization_timeout, &problem)
    } else {
        None
    }
}
