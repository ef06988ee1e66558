//! Takes the disruptions that have begun to their end: on to deletion, or back to where they started.

use super::{
    Blocker, Command,
    concurrent::Drains,
    consolidatable::removes_empty_nodes,
    delete_first,
    method::{self, Method, Objection, WhenPodsDoNotFit},
    paid_time,
    pass::{Pass, Proposal, destinations},
    replacement,
};
use crate::{
    api::{NodePool, Price, names::taint, records::DisruptionRecord, span},
    model::{
        Pod,
        fleet::{Fleet, NodeIndex, StateNode},
    },
    plan::{
        capacity::overlay::Overlays,
        nodeclaim::{drift, orphan},
        provisioning::{baseline::InProgress, failed_launch},
    },
};

/// How a disruption goes on when nothing speaks against it.
enum WayOn {
    Finish,
    /// The replacements are ready, and more are needed.
    LaunchMore,
}

pub(super) fn advance<'a>(pass: &mut Pass<'a>, disruptions: Vec<InProgress<'a>>) {
    let fleet = pass.fleet;
    let verdicts: Vec<_> = disruptions.iter().map(|disruption| judge(fleet, disruption)).collect();
    // First, so that no disruption that is undone discards a replacement that another one counts on.
    for (disruption, verdict) in disruptions.iter().zip(&verdicts) {
        if !matches!(verdict, Err(Objection::Undo(_))) {
            pass.nominate(destinations(&disruption.outcome));
            pass.nominate(replacements(fleet, &disruption.record));
        }
    }
    // Provisioning records a failed launch in its next plan. Until then, another like it must not follow.
    let is_launching_more = verdicts.iter().any(|verdict| matches!(verdict, Ok(WayOn::LaunchMore)));
    let mut unrecorded = is_launching_more.then(|| failed_launch::records(fleet, &disruptions)).into_iter().flatten();
    let unrecorded_failure = unrecorded.find_map(|annotation| annotation.warning);
    let mut drains = Drains::new(fleet);
    for (disruption, mut verdict) in disruptions.into_iter().zip(verdicts) {
        let targets = pass.targets(&disruption.indexes);
        if matches!(verdict, Ok(WayOn::Finish))
            && let Err(blocker) = drains.admit(&disruption.indexes)
        {
            verdict = Err(wait_or_release(fleet, &disruption.record, blocker));
        }
        if let (Ok(WayOn::LaunchMore), Some(failure)) = (&verdict, &unrecorded_failure) {
            verdict =
                Err(wait_or_release(fleet, &disruption.record, Blocker::NoRoomForReplacement(failure.message.clone())));
        }
        match verdict {
            Ok(WayOn::Finish) => pass.push(Command::Finish { targets, record: disruption.record }),
            Ok(WayOn::LaunchMore) => {
                if let Err(blocker) = launch_more(pass, disruption) {
                    pass.push(Command::Release { targets, cause: blocker.to_string(), discard: Vec::new() });
                }
            }
            Err(Objection::Wait(blocker)) => {
                for index in disruption.indexes {
                    pass.block(index, blocker.clone());
                }
            }
            Err(Objection::Release(cause)) => pass.push(Command::Release { targets, cause, discard: Vec::new() }),
            Err(Objection::Undo(cause)) => {
                let discard = unused_replacements(pass, &disruption.record);
                pass.push(Command::Release { targets, cause, discard });
            }
        }
    }
}

/// The last check before a marked node's claim is deleted. The Node, its claim, pool and class in `fleet` and its
/// `pods` have all just been read from the API server.
pub fn is_confirmed(fleet: &Fleet, claim: &str, record: &DisruptionRecord, pods: &[Pod]) -> bool {
    let Some(method) = method::of(record.reason) else { return false };
    let Some(index) = fleet.index_of(claim) else { return false };
    let cached = &fleet[index];
    let node = StateNode { pods: pods.iter().collect(), ..cached.clone() };
    let has_planned_room = |pod: &Pod| cached.pods.iter().any(|known| known.uid == pod.uid);
    node.disruption_record.as_ref() == Some(record)
        && node.movable_pods().all(has_planned_room)
        && cached.pods.iter().all(|pod| pod.node.is_some())
        && judge_node(fleet, method, record, &node).is_ok()
        && check_pool(fleet, method, node.pool).is_ok()
}

fn check_pool(fleet: &Fleet, method: &dyn Method, pool: Option<&NodePool>) -> Result<(), Blocker> {
    method::check_not_paused(fleet.snapshot, method)?;
    pool.map_or(Ok(()), |pool| method.check_pool(fleet.snapshot, pool))
}

fn has_timed_out(fleet: &Fleet, record: &DisruptionRecord) -> bool {
    fleet.snapshot.has_passed(record.since, fleet.snapshot.policy.disruption_timeout())
}

fn wait_or_release(fleet: &Fleet, record: &DisruptionRecord, blocker: Blocker) -> Objection {
    if has_timed_out(fleet, record) {
        Objection::Release(format!("timed out: {blocker}"))
    } else {
        Objection::Wait(blocker)
    }
}

fn replacements(fleet: &Fleet, record: &DisruptionRecord) -> impl Iterator<Item = NodeIndex> {
    record.replacements.iter().filter_map(|name| fleet.index_of(name))
}

fn unused_replacements(pass: &Pass, record: &DisruptionRecord) -> Vec<String> {
    let mut names = Vec::new();
    for index in replacements(pass.fleet, record) {
        let node = &pass.fleet[index];
        if !pass.is_nominated(index) && node.is_empty() && !node.is_deleting() && !is_left_to_a_method(pass.fleet, node)
        {
            names.push(node.name().to_owned());
        }
    }
    names
}

/// A pod can be bound to an open node at any moment. So where a method will remove it, which taints it first, it is not
/// deleted outright. Nor is a server that still boots, if its pool will use the hour that it has started.
fn is_left_to_a_method(fleet: &Fleet, node: &StateNode) -> bool {
    let is_outdated = || node.claim.is_some_and(|claim| drift::of(fleet.snapshot, claim).needs_replacement());
    if node.node.is_some_and(orphan::is_in_service) {
        node.pool.is_some_and(removes_empty_nodes) || is_outdated()
    } else {
        paid_time::is_used_by(fleet.snapshot, node) && !is_outdated()
    }
}

fn launch_more<'a>(pass: &mut Pass<'a>, disruption: InProgress<'a>) -> Result<(), Blocker> {
    let mut after = pass.simulation().clone();
    let mut outcome = replacement::place_all(&mut after, disruption.outcome.unplaced)?;
    outcome.on_existing_nodes.extend(disruption.outcome.on_existing_nodes);
    pass.begin(disruption.record.reason, Proposal::new(disruption.indexes, outcome, after))
}

fn judge(fleet: &Fleet, disruption: &InProgress) -> Result<WayOn, Objection> {
    let InProgress { record, indexes, outcome } = disruption;
    let Some(method) = method::of(record.reason) else {
        let cause = "this release cannot read the record of its disruption, so the node is judged afresh";
        return Err(Objection::Release(cause.to_owned()));
    };
    // A cause to give up outranks one to wait, so the rest is checked first.
    let mut node_blocker = None;
    for index in indexes {
        match judge_node(fleet, method, record, &fleet[*index]) {
            Err(Objection::Wait(blocker)) => node_blocker = Some(blocker),
            other => other?,
        }
    }
    check_all_are_marked(fleet, record)?;
    check_replacements(fleet, record)?;
    let do_pods_fit = outcome.unplaced.is_empty();
    if !do_pods_fit && method.when_pods_do_not_fit() == WhenPodsDoNotFit::Undo {
        return Err(Objection::Undo("its pods no longer fit elsewhere".to_owned()));
    }

    if let Err(blocker) = check_pool(fleet, method, indexes.first().and_then(|index| fleet[*index].pool)) {
        // Only a pause is meant to last, with its taint and its idle replacement.
        let may_last = blocker.is_routine() || matches!(blocker, Blocker::RolloutPaused(_) | Blocker::DisruptionPaused);
        return Err(if has_timed_out(fleet, record) && !may_last {
            Objection::Undo(format!("timed out: {blocker}"))
        } else {
            Objection::Wait(blocker)
        });
    }
    let mut needed = replacements(fleet, record).chain(destinations(outcome)).map(|index| &fleet[index]);
    let awaited = needed.find(|node| !node.is_serving()).map(|node| Blocker::AwaitsNode(node.name().to_owned()));
    if let Some(blocker) = awaited.or(node_blocker) {
        return Err(wait_or_release(fleet, record, blocker));
    }

    if !do_pods_fit && !record.delete_first && method.when_pods_do_not_fit() == WhenPodsDoNotFit::LaunchMore {
        return Ok(WayOn::LaunchMore);
    }
    check_validation_period(fleet, disruption)?;
    Ok(WayOn::Finish)
}

/// Whether the node still has to go, and still may.
fn judge_node(
    fleet: &Fleet,
    method: &dyn Method,
    record: &DisruptionRecord,
    node: &StateNode,
) -> Result<(), Objection> {
    method.validate(fleet, node)?;
    let is_working = node.node.is_some_and(|node| node.ready);
    if let Some(pool) = node.pool.filter(|_| record.delete_first && is_working) {
        delete_first::check_launches_work(fleet.snapshot, pool).map_err(|it| Objection::Release(it.to_string()))?;
    }
    match method.check_node(fleet.snapshot, node) {
        // Other drains use up such a budget for a moment, and a listing may have missed the server.
        Err(blocker @ (Blocker::PodDisruptionBudget { .. } | Blocker::ServerUnknown)) => Err(Objection::Wait(blocker)),
        Err(blocker) => Err(Objection::Release(blocker.to_string())),
        Ok(()) if node.node.is_some_and(|node| node.has_taint(taint::DISRUPTED)) => Ok(()),
        Ok(()) => Err(Objection::Release(format!("someone removed the taint {}", taint::DISRUPTED))),
    }
}

/// Nodes that were planned to leave together leave together or not at all.
fn check_all_are_marked(fleet: &Fleet, record: &DisruptionRecord) -> Result<(), Objection> {
    for name in &record.leaving {
        if fleet.index_of(name).is_some_and(|index| !fleet[index].is_leaving()) {
            return Err(Objection::Release(format!("{name} was to leave with it, and is no longer marked")));
        }
    }
    Ok(())
}

fn check_replacements(fleet: &Fleet, record: &DisruptionRecord) -> Result<(), Objection> {
    let snapshot = fleet.snapshot;
    let overlays = Overlays::new(snapshot);
    let mut price = Price::default();
    for name in &record.replacements {
        let Some(node) = fleet.index_of(name).map(|index| &fleet[index]).filter(|node| !node.is_deleting()) else {
            let cause = format!("its replacement {name} is gone");
            // The other replacements serve the next try, unless they were only meant to save money.
            return Err(if record.max_price.is_some() { Objection::Undo(cause) } else { Objection::Release(cause) });
        };
        if node.claim.is_some_and(|claim| drift::of(snapshot, claim).needs_replacement()) {
            return Err(Objection::Undo(format!("its replacement {name} was outdated by another edit")));
        }
        price = price + overlays.price_or_zero(node);
    }
    if record.max_price.is_some_and(|max_price| price > max_price) {
        return Err(Objection::Undo(format!("its replacements came to {price} an hour, which saves too little")));
    }
    Ok(())
}

/// Room that was not launched for this disruption may belong to an evicted pod whose successor has yet to appear, so it
/// has to stay free for a while.
fn check_validation_period(fleet: &Fleet, disruption: &InProgress) -> Result<(), Objection> {
    let InProgress { record, outcome, .. } = disruption;
    let until = span::after(record.since, fleet.snapshot.policy.validation_period);
    let is_replacement = |index: NodeIndex| record.replacements.iter().any(|name| name == fleet[index].name());
    if fleet.snapshot.now < until && !destinations(outcome).all(is_replacement) {
        return Err(Objection::Wait(Blocker::Validating { until }));
    }
    Ok(())
}
