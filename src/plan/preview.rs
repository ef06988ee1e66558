//! What would follow from applying manifests. The JSON form is part of the public contract.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    Snapshot,
    baseline::{self, Baseline},
    disrupt::{self, rollout, surplus},
    drift::{self, Drift},
    fleet::Fleet,
    replicas,
    schedule::{NewNode, Outcome, Refusal, Scheduler, Trial},
};
use crate::api::{Meta, NodeClaim, NodePool, Price, condition};

const MOST_REPLICAS: usize = 10_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    pub nodes: Vec<NodeChange>,
    /// The servers that would be ordered, as replacements and for pods.
    pub servers: Vec<Servers>,
    pub unschedulable: Vec<Unschedulable>,
    pub currency: String,
    pub before: Cost,
    pub after: Cost,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeChange {
    pub claim: String,
    pub node: Option<String>,
    pub pool: Option<String>,
    pub action: Action,
    pub reason: Option<String>,
    pub fields: Vec<String>,
    /// This would happen without the manifests too.
    pub already_due: bool,
    pub blocker: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Replace,
    Mend,
    /// Its static pool would have too many nodes.
    Remove,
    /// The node is drifted now, and would match again.
    Keep,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Servers {
    pub pool: String,
    pub server_type: String,
    pub location: String,
    pub count: usize,
    pub pods: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct Unschedulable {
    /// One of the pods, which are all alike.
    pub pod: String,
    pub count: usize,
    pub reasons: Vec<Refusal>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    pub hourly: Price,
    pub monthly: Price,
}

impl From<Price> for Cost {
    fn from(hourly: Price) -> Self {
        Self { hourly, monthly: hourly.monthly() }
    }
}

fn action(drift: &Drift) -> Action {
    match () {
        () if drift.needs_replacement() => Action::Replace,
        () if drift.needs_mending() => Action::Mend,
        () => Action::Keep,
    }
}

/// `after`, with each claim stamped and marked as the controller would have it by then.
fn with_claims_judged(before: &Snapshot, after: &Snapshot) -> Snapshot {
    let judge = |claim: &NodeClaim| {
        let mut claim = claim.clone();
        let stamps = drift::restamp(before, &claim);
        claim.metadata.annotations.get_or_insert_default().extend(stamps);
        let (drifted, generation) = (drift::of(after, &claim).condition(&claim), claim.generation());
        claim.status.get_or_insert_default().conditions.set_or_remove(
            condition::DRIFTED,
            drifted,
            generation,
            after.now,
        );
        Arc::new(claim)
    };
    Snapshot {
        claims: after.claims.iter().map(|(name, claim)| (name.clone(), judge(claim))).collect(),
        ..after.clone()
    }
}

pub fn of(before: &Snapshot, after: &Snapshot) -> Preview {
    let after = &with_claims_judged(before, after);
    let (fleet, blocked) = (Fleet::new(after), disrupt::plan_without_consolidation(after).blocked);
    let staying = || fleet.members.iter().enumerate().filter(|(_, member)| !member.is_deleting());
    let surplus = surplus::candidates(&fleet);
    let of_pool = |pool: &NodePool| {
        let too_many = usize::try_from(-replicas::missing(&fleet, pool)).unwrap_or_default();
        surplus.iter().copied().filter(|host| fleet.members[*host].is_in(pool)).take(too_many).collect::<Vec<_>>()
    };
    let removed: Vec<usize> = after.pools.values().flat_map(|pool| of_pool(pool)).collect();
    let (mut nodes, mut replaced) = (Vec::new(), Vec::new());
    for (host, member, claim) in staying().filter_map(|(host, member)| Some((host, member, member.claim?))) {
        let drift = drift::of(after, claim);
        let (action, was) = (action(&drift), action(&drift::of(before, claim)));
        let action = if removed.contains(&host) { Action::Remove } else { action };
        if action == Action::Keep && was == Action::Keep {
            continue;
        }
        replaced.extend((action == Action::Replace).then_some(host));
        nodes.push(NodeChange {
            claim: claim.name().to_owned(),
            node: member.node.map(|node| node.name.clone()),
            pool: claim.pool_name().map(Into::into),
            action,
            reason: drift.condition(claim).map(|cause| cause.reason),
            fields: drift.fields(),
            already_due: action == was,
            blocker: blocked
                .iter()
                .find(|it| it.target.claim == claim.name() && !it.is_queued)
                .map(|it| it.cause.clone()),
        });
    }

    let mut pods = baseline::unsettled(&fleet);
    pods.extend(replaced.iter().chain(&removed).flat_map(|host| fleet.members[*host].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { trial, outcome, .. } = Baseline::new(&scheduler);
    let mut unschedulable: BTreeMap<u32, Unschedulable> = BTreeMap::new();
    for pod in &outcome.unplaced {
        let first = || Unschedulable { pod: pod.key(), count: 0, reasons: trial.explain(pod) };
        unschedulable.entry(pod.shape()).or_insert_with(first).count += 1;
    }

    let cost_now: Price = staying().filter_map(|(_, member)| member.price(after)).sum();
    let (mut ordered, saved) = carry_out(&fleet, trial, &replaced, &removed);
    ordered.extend(outcome.new_nodes);
    Preview {
        nodes,
        servers: group(&ordered),
        unschedulable: unschedulable.into_values().collect(),
        currency: after.catalogue.currency.clone(),
        before: cost_now.into(),
        after: (cost_now - saved + ordered.iter().map(NewNode::price).sum()).into(),
    }
}

/// The nodes that replacing and removing these hosts would order, and the price of those that go.
fn carry_out<'a>(
    fleet: &Fleet<'a>,
    mut trial: Trial<'a>,
    replaced: &[usize],
    removed: &[usize],
) -> (Vec<NewNode<'a>>, Price) {
    let (mut ordered, mut saved) = (Vec::new(), Price::default());
    trial.close_hosts(|host, _| replaced.contains(&host) || removed.contains(&host));
    let mut pools_served: Vec<&NodePool> = Vec::new();
    for &host in replaced.iter().chain(removed) {
        let member = &fleet.members[host];
        if let Some(pool) = member.pool.filter(|_| !member.is_leaving()) {
            let mut vacated = trial.clone();
            vacated.vacate(host);
            vacated.refund(host);
            let is_canary = !pools_served.iter().any(|it| member.is_in(it)) && !rollout::is_proven(fleet, pool);
            if removed.contains(&host) {
                let mut outcome = Outcome::default();
                vacated.place(member.movable_pods().collect(), &mut outcome);
                trial = vacated;
                ordered.extend(outcome.new_nodes);
            } else if let Ok((after, outcome)) = rollout::find_room(vacated, member, pool, is_canary) {
                trial = after;
                ordered.extend(outcome.new_nodes);
                pools_served.push(pool);
            } else {
                continue;
            }
        }
        saved = saved + member.price(fleet.snapshot).unwrap_or_default();
    }
    for pool in fleet.snapshot.pools.values() {
        ordered.extend(replicas::fill(&mut trial, fleet, pool, MOST_REPLICAS).0);
    }
    (ordered, saved)
}

fn group(ordered: &[NewNode]) -> Vec<Servers> {
    let mut groups: BTreeMap<(&str, &str, &str), Vec<&NewNode>> = BTreeMap::new();
    for node in ordered {
        let offering = &node.candidate.offering;
        groups
            .entry((node.candidate.pool.name(), &offering.server_type.name, offering.location))
            .or_default()
            .push(node);
    }
    let servers = groups.into_iter().map(|((pool, server_type, location), nodes)| Servers {
        pool: pool.to_owned(),
        server_type: server_type.to_owned(),
        location: location.to_owned(),
        count: nodes.len(),
        pods: nodes.iter().map(|node| node.pods.len()).sum(),
        cost: nodes.iter().map(|node| node.price()).sum::<Price>().into(),
    });
    servers.collect()
}
