//! When a node is too old to keep.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    api::{Meta, NodeClaim, hash, names::annotation, node_claim::SHORTEST_LIFETIME, span},
    model::{
        Snapshot,
        billing::{self, HOUR, HOURS_TO_MONTHLY_CAP},
        fleet::StateNode,
    },
};

/// Adopted nodes expire spread over this share of `expireAfter`: a week, by default.
const ADOPTED_SPREAD: f64 = 0.25;
/// A forced drain starts this much earlier than its pods' grace periods alone would need.
const DRAIN_MARGIN: Duration = Duration::from_secs(60);

/// A fleet that was migrated in one day would otherwise expire in one day, or at once if it is old.
pub fn expires(claim: &NodeClaim) -> Option<Timestamp> {
    let mut lifetime = claim.spec.node.expire_after.duration()?;
    if claim.annotation(annotation::FOLLOWS_EXPIRY).is_some() {
        lifetime = lifetime.max(SHORTEST_LIFETIME);
    }
    let by_age = span::after(claim.created(), lifetime);
    let Some(adopted) = claim.annotation(annotation::ADOPTED) else {
        return Some(if may_wait_for_the_month(claim, lifetime) { at_turn_of_month(by_age) } else { by_age });
    };
    // The jitter is derived from the name, so that it is the same after every restart.
    let jitter = f64::from(u16::from_str_radix(&hash::sha256(claim.name())[..4], 16).ok()?) / f64::from(u16::MAX);
    Some(span::after(by_age.max(adopted.parse().unwrap_or(by_age)), lifetime.mul_f64(jitter * ADOPTED_SPREAD)))
}

/// A lifetime that is too short to reach the monthly price, or that has a deadline, is meant to the hour.
fn may_wait_for_the_month(claim: &NodeClaim, lifetime: Duration) -> bool {
    lifetime >= HOUR * HOURS_TO_MONTHLY_CAP && claim.spec.node.termination_grace_period.is_none()
}

/// A server and its replacement are each billed up to the monthly price, so sharing a month costs up to a fifth more.
/// On a month's first day that is too little to wait a month for.
fn at_turn_of_month(due: Timestamp) -> Timestamp {
    if span::between(billing::start_of_month(due), due) < HOUR * 24 { due } else { billing::next_month(due) }
}

/// Not before the claim is stamped, which is when an adopted one gets its later date.
pub fn is_expired(snapshot: &Snapshot, claim: &NodeClaim) -> bool {
    claim.annotation(hash::CLASS.version_key) == Some(hash::CLASS.current.name)
        && expires(claim).is_some_and(|expiry| snapshot.now >= expiry)
}

/// When an expired node must be gone, whatever holds it.
pub fn deadline(claim: &NodeClaim) -> Option<Timestamp> {
    Some(span::after(expires(claim)?, claim.spec.node.termination_grace_period.as_ref()?.duration()?))
}

/// Whether the node can wait no longer for a budget or a replacement, if its pods are to get their grace periods.
pub fn is_overdue(snapshot: &Snapshot, state_node: &StateNode) -> bool {
    let Some(deadline) = state_node.claim.filter(|claim| is_expired(snapshot, claim)).and_then(deadline) else {
        return false;
    };
    let longest_grace = state_node.pods.iter().map(|pod| pod.profile.grace_period).max().unwrap_or_default();
    span::between(snapshot.now, deadline) <= longest_grace.saturating_add(DRAIN_MARGIN)
}
