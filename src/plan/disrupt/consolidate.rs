//! Saves money by deleting nodes whose pods fit elsewhere, and by replacing N nodes with M cheaper ones.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use super::{Planner, Terms, empty, refusal, setback};
use crate::{
    api::{Meta, NodePool, Price, node_pool::ConsolidationPolicy, records::Reason},
    plan::{
        Snapshot,
        fleet::{Fleet, Member},
        pack::Effort,
        schedule::{NewNode, Outcome, Trial},
    },
};

const MOST_NODES: usize = 100;
/// This many of the most wasteful nodes are tried alone and in pairs with some effort, and the others alone with little.
const SHORTLIST: usize = 8;
/// Servers created before 2026-06-16 UTC may keep a lower price than the API shows: Hetzner raised it the day before.
const PRICE_RISE: Timestamp = Timestamp::constant(1_781_568_000, 0);
/// Under `Balanced`, the share of the price that a move saves must be at least this times the share of pods it moves.
const BALANCE: f64 = 0.5;

/// Each host's waste, worked out once in a pass.
struct Wastes {
    of_candidates: BTreeMap<usize, i64>,
    /// Of the hosts that may be removed later but not now.
    of_unripe: BTreeMap<usize, i64>,
}

struct Proposal<'a> {
    hosts: Vec<usize>,
    outcome: Outcome<'a>,
    before: Price,
    after: Price,
    affordable: Price,
}

impl Proposal<'_> {
    /// Favours large savings, but not at the cost of moving nodes that add little to them.
    fn merit(&self) -> i64 {
        let saving = (self.before - self.after).as_f64();
        (saving * saving / self.before.as_f64().max(1e-6) * 1e9) as i64
    }
}

fn can_shrink(pool: &NodePool) -> bool {
    !pool.is_static() && pool.spec.disruption.consolidate_after.duration().is_some()
}

pub fn is_allowed(pool: &NodePool) -> bool {
    can_shrink(pool) && pool.spec.disruption.consolidation_policy != ConsolidationPolicy::WhenEmpty
}

pub fn candidates(fleet: &Fleet) -> Vec<usize> {
    let snapshot = fleet.snapshot;
    let is_candidate = |member: &Member| {
        member.pool.is_some_and(is_allowed)
            && member.is_serving()
            && !member.is_empty()
            && empty::is_ripe(snapshot, member)
    };
    (0..fleet.members.len()).filter(|host| is_candidate(&fleet.members[*host])).collect()
}

/// `None` where we cannot know what the server really costs.
fn known_price(snapshot: &Snapshot, member: &Member) -> Option<Price> {
    member
        .recorded_price()
        .or_else(|| member.server.filter(|server| server.created >= PRICE_RISE).and(member.price(snapshot)))
}

impl<'a> Planner<'a> {
    /// At most one move per pool at a time, so that each is judged by what the last one really came to.
    pub(super) fn consolidate(&mut self, hosts: &[usize]) {
        let (fleet, snapshot) = (self.fleet, self.fleet.snapshot);
        if hosts.is_empty() || !self.pending.new_nodes.is_empty() {
            return;
        }
        // A node whose pods are changing may need its room, and a drifted one is about to go.
        let is_busy = |member: &Member| {
            member.pool.is_some_and(is_allowed) && !empty::is_settled(snapshot, member, Duration::ZERO)
        };
        self.trial.close_hosts(|_, member| member.is_in_flight() || member.has_drifted() || is_busy(member));
        let is_next = |host: &usize| {
            let member = &fleet.members[*host];
            let can_go = member.pool.is_some_and(|pool| is_allowed(pool) || (member.is_empty() && can_shrink(pool)));
            can_go && (member.is_empty() || !empty::is_ripe(snapshot, member))
        };
        let with_waste = |host: usize| (host, self.waste(host));
        let wastes = Wastes {
            of_candidates: hosts.iter().copied().map(with_waste).collect(),
            of_unripe: (0..fleet.members.len()).filter(is_next).map(with_waste).collect(),
        };
        for pool in snapshot.pools.values() {
            let is_free = |host: &usize| !self.shielded.contains(host) && !self.taken.contains_key(host);
            let is_its_own = |host: &usize| fleet.members[*host].is_in(pool) && !fleet.members[*host].has_drifted();
            let mut own: Vec<usize> = hosts.iter().copied().filter(|host| is_its_own(host) && is_free(host)).collect();
            let most = if own.is_empty() { 0 } else { self.budget_left(pool, Reason::Underutilized).min(MOST_NODES) };
            let Some(attempt) = (most > 0).then(|| setback::next_attempt(fleet, pool)).flatten() else { continue };
            own.sort_by_key(|host| Reverse(wastes.of_candidates.get(host)));
            let refusal =
                |host: &usize| refusal::of_member(snapshot, &fleet.members[*host], Reason::Underutilized).err();
            let (movable, held): (Vec<usize>, Vec<usize>) = own.into_iter().partition(|host| refusal(host).is_none());
            if let Some(Proposal { hosts, mut outcome, after, affordable, .. }) =
                self.search(pool, &wastes, &movable, most)
            {
                if let Err(cause) = self.may_order(&outcome) {
                    hosts.iter().for_each(|host| self.block(*host, &cause, false));
                    continue;
                }
                let spare = Price((affordable - after).0 / outcome.new_nodes.len().max(1) as i64);
                outcome.new_nodes.iter_mut().for_each(|node| node.cap_price(node.price() + spare));
                self.close_receivers(&hosts, &outcome);
                let terms = Terms {
                    affordable: Some(affordable),
                    attempt: Some((pool.name().to_owned(), attempt)),
                    ..Terms::default()
                };
                self.begin(&hosts, Reason::Underutilized, &outcome, terms);
                continue;
            }
            for &host in held.iter().take(SHORTLIST) {
                if let Some(refusal) =
                    refusal(&host).filter(|_| self.propose(pool, &wastes, &[host], Effort::GLANCE).is_some())
                {
                    self.block(host, format!("it could be consolidated, but {refusal}"), false);
                }
            }
        }
    }

    /// Keeps the next pool's move off the room that this one counts on.
    fn close_receivers(&mut self, hosts: &[usize], outcome: &Outcome<'a>) {
        hosts.iter().for_each(|host| self.trial.vacate(*host));
        self.trial.charge_for(outcome);
        self.trial.close_hosts(|host, _| outcome.on_hosts.iter().any(|(_, receiver)| *receiver == host));
    }

    /// In thousandths, the share of the node's price that its pods could do without at best.
    fn waste(&self, host: usize) -> i64 {
        let member = &self.fleet.members[host];
        let needed = self.trial.least_price(member.movable_pods().map(|pod| pod.requests).sum());
        known_price(self.fleet.snapshot, member)
            .map_or(0, |price| 1000 - needed.0.saturating_mul(1000) / price.0.max(1))
    }

    /// `hosts` are the most wasteful first.
    fn search(&self, pool: &NodePool, wastes: &Wastes, hosts: &[usize], most: usize) -> Option<Proposal<'a>> {
        let (shortlist, others) = hosts.split_at(hosts.len().min(SHORTLIST));
        let sizes = std::iter::successors(Some(most.min(hosts.len())), |size| size.checked_sub((size / 4).max(1)));
        let leading = sizes.take_while(|size| *size > 1).map(|size| &hosts[..size]);
        let best = |sets: &mut dyn Iterator<Item = &[usize]>, effort| {
            sets.filter_map(|set| self.propose(pool, wastes, set, effort))
                .min_by_key(|proposal| Reverse(proposal.merit()))
        };
        best(&mut leading.chain(shortlist.chunks(1)), Effort::SOME)
            .or_else(|| others.chunks(1).find_map(|alone| self.propose(pool, wastes, alone, Effort::GLANCE)))
            .or_else(|| {
                let pairs =
                    (0..shortlist.len()).flat_map(|one| (0..one).map(move |other| [shortlist[other], shortlist[one]]));
                best(&mut pairs.filter(|_| most > 1).collect::<Vec<_>>().iter().map(|pair| &pair[..]), Effort::GLANCE)
            })
    }

    fn propose(&self, pool: &NodePool, wastes: &Wastes, hosts: &[usize], effort: Effort) -> Option<Proposal<'a>> {
        let snapshot = self.fleet.snapshot;
        let members = || hosts.iter().map(|host| &self.fleet.members[*host]);
        let (mut trial, mut outcome): (Trial, _) = (self.trial.clone(), Outcome::default());
        hosts.iter().for_each(|host| trial.vacate(*host));
        // Filling a node that is emptier than these, and only waits for its turn to go, evicts pods for nothing.
        let waste = hosts.iter().filter_map(|host| wastes.of_candidates.get(host)).min()?;
        trial.close_hosts(|host, _| wastes.of_unripe.get(&host).is_some_and(|its_waste| its_waste > waste));
        let percent = snapshot.class(pool.class_name())?.spec.scale_down.min_savings_percent;
        let less_savings = |price: Price| Price(price.0 - (price.0.saturating_mul(percent.into()) / 100).max(1));
        let known: Option<Price> = members().map(|member| known_price(snapshot, member)).sum();
        (trial.effort, trial.affordable) = (effort, Some(known.map(less_savings).unwrap_or_default()));
        trial.place(members().flat_map(Member::movable_pods).collect(), &mut outcome);
        let before = if outcome.new_nodes.is_empty() {
            members().filter_map(|member| member.price(snapshot)).sum()
        } else {
            known?
        };
        let after: Price = outcome.new_nodes.iter().map(NewNode::price).sum();
        let affordable = less_savings(before);
        let saves = outcome.new_nodes.is_empty() || after <= affordable;
        let proposal = Proposal { hosts: hosts.to_vec(), outcome, before, after, affordable: affordable.max(after) };
        (saves && proposal.outcome.unplaced.is_empty() && self.is_balanced(pool, &proposal)).then_some(proposal)
    }

    fn is_balanced(&self, pool: &NodePool, proposal: &Proposal) -> bool {
        pool.spec.disruption.consolidation_policy != ConsolidationPolicy::Balanced || {
            let all = || self.fleet.in_pool(pool).filter(|member| !member.is_deleting());
            let price: Price = all().filter_map(|member| member.price(self.fleet.snapshot)).sum();
            let moved: f64 = proposal.hosts.iter().map(|host| self.fleet.members[*host].disruption_cost()).sum();
            let share_moved = moved / all().map(Member::disruption_cost).sum::<f64>();
            (proposal.before - proposal.after).as_f64() >= BALANCE * share_moved * price.as_f64()
        }
    }
}
