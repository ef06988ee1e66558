//! What a class or a pool does that its author probably did not mean.
//!
//! `plan`, `check` and the controller all tell of these. Where a finding is about one field, its message begins with
//! that field's path.

mod class;
mod labels;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use class::of_class;

use super::{
    capacity::{limit, offering, readiness},
    disruption::budget,
};
use crate::{
    api::{
        Meta, NodePool, Requirement,
        condition::Cause,
        names::{annotation, label},
    },
    model::fleet::Fleet,
};

pub const NOTHING_TO_LAUNCH: &str = "NothingToLaunch";
const NO_LIMITS: &str = "NoLimits";
const NO_FIREWALL: &str = "NoFirewall";
const NO_SSH_KEY: &str = "NoSSHKey";
const PAID_HOUR_UNUSED: &str = "PaidHourUnused";
/// Keeps a condition's message within what the API server takes.
const MOST_IN_SUMMARY: usize = 20;

/// Each has the reason of its event.
pub fn of_pool(fleet: &Fleet, pool: &NodePool) -> Vec<Cause> {
    let mut findings = labels::of_pool(fleet.snapshot, pool);
    findings.extend(nothing_to_launch(fleet, pool).map(|message| Cause::new(NOTHING_TO_LAUNCH, message)));
    findings.extend(budget::warnings(pool, fleet.snapshot.now));
    findings.extend(limit::ignored_keys(pool).map(|message| Cause::new("LimitIgnored", message)));
    findings.extend(ignored_minimum(pool).map(|message| Cause::new("MinimumIgnored", message)));
    findings.extend(too_short_expiry(pool).map(|message| Cause::new("ExpiryTooShort", message)));
    findings.extend(open_architecture(fleet, pool).map(|message| Cause::new("ArchitectureOpen", message)));
    findings.extend(limit::lack_of_limits(fleet, pool).map(|message| Cause::new(NO_LIMITS, message)));
    findings
}

/// What may well be meant stands in the object's status, and raises no event.
pub fn deserves_an_event(finding: &Cause) -> bool {
    ![NO_LIMITS, NO_FIREWALL, NO_SSH_KEY, PAID_HOUR_UNUSED].contains(&&*finding.reason)
}

/// What the condition `HasWarnings` should say.
pub fn summary(findings: &[Cause]) -> Option<Cause> {
    let messages: Vec<&str> = findings.iter().take(MOST_IN_SUMMARY).map(|finding| &*finding.message).collect();
    Some(Cause::new(&findings.first()?.reason, messages.join("\n")))
}

/// The pool's requirements, with one more for each label of its template.
fn requirements(pool: &NodePool) -> Vec<Requirement> {
    let template = &pool.spec.template;
    let pinned = template.metadata.labels.iter().map(|(key, value)| Requirement::equals(key, value));
    template.spec.requirements.iter().cloned().chain(pinned).collect()
}

/// The architectures of the servers that the pool could launch. `None` if it cannot launch at all.
fn architectures<'a>(fleet: &Fleet<'a>, pool: &NodePool) -> Option<BTreeSet<&'a str>> {
    let class = readiness::usable(fleet.snapshot, pool).ok()?;
    let requirements = requirements(pool);
    let offerings = offering::of_class(fleet, class).into_iter().filter(|it| it.meets_all(&requirements));
    Some(offerings.map(|it| &*it.server_type.architecture).collect())
}

fn nothing_to_launch(fleet: &Fleet, pool: &NodePool) -> Option<String> {
    let problem = "its requirements match no server type that its class has a location and an image for; widen them";
    architectures(fleet, pool)?.is_empty().then(|| format!("it can launch nothing, as {problem}"))
}

fn ignored_minimum(pool: &NodePool) -> Option<String> {
    let given = pool.annotation(annotation::MIN_NODES)?;
    (pool.minimum_size() == 0 && given.trim() != "0").then(|| {
        format!("its annotation {} is ignored; give a whole number, on a pool without replicas", annotation::MIN_NODES)
    })
}

fn too_short_expiry(pool: &NodePool) -> Option<String> {
    let spec = &pool.spec.template.spec;
    spec.too_short_lifetime()?;
    Some(format!(
        "spec.template.spec.expireAfter is {}, so each node is replaced about once an hour, the least that Hetzner bills; to turn expiry \
         off, write Never",
        spec.expire_after.0
    ))
}

/// A warning for a pool that leaves the architecture open. A pod's manifest does not say what its image was built for,
/// so price alone would decide.
fn open_architecture(fleet: &Fleet, pool: &NodePool) -> Option<String> {
    let is_stated = requirements(pool).iter().any(|it| label::canonical(&it.key) == label::ARCH);
    let problem = "it may launch both x86 and arm servers, and an image built for one crashes on the other";
    if is_stated || architectures(fleet, pool)?.len() < 2 {
        return None;
    }
    Some(format!("{problem}; add a requirement on {}, with both values if both are fine", label::ARCH))
}
