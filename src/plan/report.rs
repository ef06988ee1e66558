//! The fleet as `zimmerer status` shows it. The JSON form is part of the public contract.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::{
    Snapshot,
    disrupt::{self, Blocked},
    drift,
    fleet::{Fleet, Member},
    offering, pool,
};
use crate::api::{Meta, NodePool, Price, Requirement, condition, names::label};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub currency: String,
    pub hourly_cost: Price,
    pub pools: Vec<PoolReport>,
    pub nodes: Vec<NodeReport>,
    /// Objects that cannot be read, each with the reason.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub name: String,
    pub class: String,
    /// Why the pool cannot launch nodes.
    pub problem: Option<String>,
    pub nodes: usize,
    /// The nodes that are still to be replaced or mended, those being drained among them.
    pub drifted: usize,
    pub halted: Option<String>,
    pub hourly_cost: Price,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub claim: String,
    pub node: Option<String>,
    pub pool: Option<String>,
    pub server_type: Option<String>,
    pub location: Option<String>,
    pub state: State,
    pub pods: usize,
    /// `None` is unknown.
    pub hourly_cost: Option<Price>,
    /// Stamped without proof of what the server was built from.
    pub adopted: bool,
    pub drift_reason: Option<String>,
    pub drifted_fields: Vec<String>,
    /// What keeps the node from being replaced or removed.
    pub blocker: Option<String>,
    /// What it waits for in the ordinary course of things.
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    Launching,
    Joining,
    Ready,
    NotReady,
    Replacing,
    Terminating,
    /// Failed, and kept for inspection.
    Kept,
}

fn state(member: &Member) -> State {
    match member.claim {
        _ if member.is_deleting() => State::Terminating,
        Some(claim) if claim.is_kept() => State::Kept,
        _ if member.our_move.is_some() => State::Replacing,
        Some(claim) if !claim.is_launched() => State::Launching,
        _ if member.is_in_flight() => State::Joining,
        _ if member.is_serving() => State::Ready,
        _ => State::NotReady,
    }
}

fn of_node(snapshot: &Snapshot, member: &Member, blocked: Option<&Blocked>) -> Option<NodeReport> {
    let claim = member.claim?;
    let drift = drift::of(snapshot, claim);
    let steps = [
        condition::LAUNCHED,
        condition::REGISTERED,
        condition::INITIALIZED,
        condition::DRAINED,
        condition::VOLUMES_DETACHED,
    ];
    let pending = steps.iter().filter_map(|step| claim.conditions().get(step)).find(|step| step.status == "Unknown");
    let cause =
        |is_queued| blocked.filter(|blocked| blocked.is_queued == is_queued).map(|blocked| blocked.cause.clone());
    Some(NodeReport {
        claim: claim.name().to_owned(),
        node: member.node.map(|node| node.name.clone()),
        pool: claim.pool_name().map(Into::into),
        server_type: member.server_type().map(Into::into),
        location: member.location().map(Into::into),
        state: state(member),
        pods: member.movable_pods().count(),
        hourly_cost: member.price(snapshot),
        adopted: claim.is_adopted(),
        drift_reason: drift.condition(claim).map(|cause| cause.reason),
        drifted_fields: drift.fields(),
        blocker: cause(false),
        waiting_for: cause(true).or(pending.map(|step| step.message.clone())),
    })
}

pub fn of(snapshot: &Snapshot) -> Report {
    let (fleet, blocked) = (Fleet::new(snapshot), disrupt::plan(snapshot).blocked);
    let blocked: HashMap<&str, &Blocked> = blocked.iter().map(|blocked| (&*blocked.target.claim, blocked)).collect();
    let nodes = fleet
        .members
        .iter()
        .chain(&fleet.kept)
        .filter_map(|member| of_node(snapshot, member, blocked.get(member.name()).copied()));
    let mut nodes: Vec<NodeReport> = nodes.collect();
    nodes.sort_by(|one, other| (&one.pool, &one.claim).cmp(&(&other.pool, &other.claim)));
    let of_pool = |pool: &NodePool| {
        let own = || nodes.iter().filter(|node| node.pool.as_deref() == Some(pool.name()));
        let conditions = pool::status(&fleet, pool).conditions;
        PoolReport {
            name: pool.name().to_owned(),
            class: pool.class_name().to_owned(),
            problem: pool::usable(snapshot, pool).err().map(|cause| cause.message),
            nodes: own().count(),
            drifted: own().filter(|node| node.drift_reason.is_some()).count(),
            halted: conditions.get(condition::ROLLOUT_HALTED).map(|halted| halted.message.clone()),
            hourly_cost: own().filter_map(|node| node.hourly_cost).sum(),
        }
    };
    Report {
        currency: snapshot.catalogue.currency.clone(),
        hourly_cost: nodes.iter().filter_map(|node| node.hourly_cost).sum(),
        pools: snapshot.pools.values().map(|pool| of_pool(pool)).collect(),
        unreadable: snapshot.unreadable.iter().map(|(object, problem)| format!("{object}: {problem}")).collect(),
        nodes,
    }
}

fn requirements(pool: &NodePool) -> Vec<Requirement> {
    let template = &pool.spec.template;
    let pinned = template.metadata.labels.iter().map(|(key, value)| Requirement::equals(key, value));
    template.spec.requirements.iter().cloned().chain(pinned).collect()
}

/// Those of the servers that the pool could order. `None` if it cannot launch at all.
fn architectures<'a>(fleet: &Fleet<'a>, pool: &NodePool) -> Option<BTreeSet<&'a str>> {
    let (class, requirements) = (pool::usable(fleet.snapshot, pool).ok()?, requirements(pool));
    let offerings = offering::of_class(fleet, class).into_iter().filter(|it| it.meets_all(&requirements));
    Some(offerings.map(|it| &*it.server_type.architecture).collect())
}

pub fn nothing_to_order(fleet: &Fleet, pool: &NodePool) -> Option<String> {
    let problem = "its requirements match no server type that its class has a location and an image for; widen them";
    architectures(fleet, pool)?.is_empty().then(|| problem.to_owned())
}

/// A pod's manifest does not say what its image was built for, so price alone would decide.
pub fn open_architecture(fleet: &Fleet, pool: &NodePool) -> Option<String> {
    let is_stated = requirements(pool).iter().any(|it| label::canonical(&it.key) == label::ARCH);
    let problem = "it may order both x86 and arm servers, and an image built for one crashes on the other";
    (!is_stated && architectures(fleet, pool)?.len() > 1)
        .then(|| format!("{problem}; add a requirement on {}, with both values if both are fine", label::ARCH))
}
