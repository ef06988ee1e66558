//! What would follow from applying manifests. The JSON form is part of the public contract.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{
    Snapshot,
    baseline::{self, Baseline},
    disrupt::{self, rollout},
    drift::{self, Drift},
    fleet::Fleet,
    schedule::{NewNode, Refusal, Scheduler},
};
use crate::api::{Meta, NodeClaim, Price, condition};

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
    let (mut nodes, mut replaced) = (Vec::new(), Vec::new());
    for (host, member, claim) in staying().filter_map(|(host, member)| Some((host, member, member.claim?))) {
        let drift = drift::of(after, claim);
        let (action, was) = (action(&drift), action(&drift::of(before, claim)));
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
    pods.extend(replaced.iter().flat_map(|host| fleet.members[*host].movable_pods()));
    let scheduler = Scheduler::new(&fleet, &pods);
    let Baseline { mut trial, outcome, .. } = Baseline::new(&scheduler);
    let mut unschedulable: BTreeMap<u32, Unschedulable> = BTreeMap::new();
    for pod in &outcome.unplaced {
        let first = || Unschedulable { pod: pod.key(), count: 0, reasons: trial.explain(pod) };
        unschedulable.entry(pod.shape()).or_insert_with(first).count += 1;
    }

    let cost_now: Price = staying().filter_map(|(_, member)| member.price(after)).sum();
    let (mut ordered, mut saved) = (outcome.new_nodes, Price::default());
    trial.close_hosts(|host, _| replaced.contains(&host));
    for &host in &replaced {
        let (member, mut attempt) = (&fleet.members[host], trial.clone());
        if !member.is_leaving() {
            attempt.vacate(host);
            attempt.refund(host);
            let Ok(outcome) = rollout::rehouse(&mut attempt, member.movable_pods().collect()) else { continue };
            ordered.extend(outcome.new_nodes);
        }
        (trial, saved) = (attempt, saved + member.price(after).unwrap_or_default());
    }
    // A rollout never leaves a pool without a node.
    for pool in replaced.iter().filter_map(|host| fleet.members[*host].pool) {
        let keeps_one = staying().any(|(host, member)| member.is_in(pool) && !replaced.contains(&host));
        if !keeps_one && !ordered.iter().any(|node| std::ptr::eq(node.candidate.pool, pool)) {
            trial.order_only(|candidate| std::ptr::eq(candidate.pool, pool));
            ordered.extend(trial.order_bare());
        }
    }
    Preview {
        nodes,
        servers: group(&ordered),
        unschedulable: unschedulable.into_values().collect(),
        currency: after.catalogue.currency.clone(),
        before: cost_now.into(),
        after: (cost_now - saved + ordered.iter().map(NewNode::price).sum()).into(),
    }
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
