//! Where every pod without a settled place is headed, before anything new is decided.

use super::{
    Pod,
    fleet::{Fleet, Member},
    pod::Owner,
    schedule::{Outcome, Scheduler, Trial},
};
use crate::api::records::Move;

/// A move that has begun and whose nodes are not being deleted yet.
pub struct Underway<'a> {
    pub record: Move,
    pub hosts: Vec<usize>,
    /// Where its pods fit, and those that fit on no host.
    pub outcome: Outcome<'a>,
}

pub struct Baseline<'a> {
    pub trial: Trial<'a>,
    pub moves: Vec<Underway<'a>>,
    /// For pending pods, and for those on nodes that are being deleted.
    pub outcome: Outcome<'a>,
}

/// The pods that a baseline places.
pub fn unsettled<'a>(fleet: &Fleet<'a>) -> Vec<&'a Pod> {
    let leaving = fleet.members.iter().filter(|member| member.is_leaving()).flat_map(Member::movable_pods);
    fleet.waiting.iter().copied().chain(leaving).collect()
}

impl<'a> Baseline<'a> {
    pub fn new(scheduler: &'a Scheduler<'a>) -> Self {
        let fleet = scheduler.fleet;
        let mut trial = scheduler.trial();
        let mut moves: Vec<Underway> = Vec::new();
        let mut displaced = Vec::new();
        for (host, member) in fleet.members.iter().enumerate().filter(|(_, member)| member.is_leaving()) {
            trial.vacate(host);
            match member.our_move.clone().filter(|_| !member.is_deleting()) {
                None => displaced.extend(member.movable_pods().filter(|pod| will_return(fleet, member, pod))),
                Some(record) => match moves.iter_mut().find(|known| known.record == record) {
                    Some(known) => known.hosts.push(host),
                    None => moves.push(Underway { record, hosts: vec![host], outcome: Outcome::default() }),
                },
            }
        }
        // Seats come first, so that no other pod takes the room that was ordered for one.
        for Underway { record, hosts, outcome } in &mut moves {
            let pods = hosts.iter().flat_map(|host| fleet.members[*host].movable_pods()).collect();
            let is_its_own = |host: usize| record.replacements.iter().any(|name| name == fleet.members[host].name());
            outcome.unplaced = trial.seat(pods, is_its_own, outcome);
        }
        let mut outcome = Outcome::default();
        let displaced = trial.seat(displaced, |_| true, &mut outcome);
        let waiting = fleet.waiting.iter().copied().filter(|pod| !is_preempting(fleet, pod));
        let waiting = trial.seat(waiting.collect(), |_| true, &mut outcome);
        let displaced = trial.place_on_hosts(displaced, &mut outcome);
        for Underway { outcome, .. } in &mut moves {
            outcome.unplaced = trial.place_on_hosts(std::mem::take(&mut outcome.unplaced), outcome);
        }
        trial.place([displaced, waiting].concat(), &mut outcome);
        Self { trial, moves, outcome }
    }
}

/// No node is ordered for a pod that stalls the drain for good, or that nothing will create again.
fn will_return(fleet: &Fleet, member: &Member, pod: &Pod) -> bool {
    let snapshot = fleet.snapshot;
    let is_pinned = || snapshot.disruption_budgets.values().any(|budget| budget.never_allows && budget.guards(pod));
    pod.profile.owner != Owner::Nobody
        && (member.has_drain_deadline() || !(pod.is_protected(snapshot.now) || is_pinned()))
}

/// Whether kube-scheduler is already making room for the pod.
fn is_preempting(fleet: &Fleet, pod: &Pod) -> bool {
    let Some(nominated) = &pod.nominated else { return false };
    let host = fleet.members.iter().find(|member| member.node.is_some_and(|node| node.name == *nominated));
    let is_victim = |other: &&Pod| other.deleted.is_some() && other.profile.priority < pod.profile.priority;
    host.is_some_and(|host| !host.is_leaving() && host.pods.iter().any(is_victim))
}
