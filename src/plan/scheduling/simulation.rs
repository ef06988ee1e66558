//! One what-if: pods are placed on the hosts as they stand, and on new nodes where those have no room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    rc::Rc,
};

use fixedbitset::FixedBitSet;

use super::{
    LaunchOption, NewNode, Scheduler,
    new_node::Unit,
    pack::{Effort, Tally},
    requirements::{DomainCheck, PodRequirements, Request},
    spots::Spot,
    topology::{Counts, GroupId},
};
use crate::{
    api::Price,
    model::{
        Amounts, Pod,
        fleet::{NodeIndex, StateNode},
        volume::Attachable,
    },
    plan::capacity::usage::Usage,
};

#[derive(Clone)]
pub struct Simulation<'a> {
    pub(super) scheduler: &'a Scheduler<'a>,
    pub effort: Effort,
    /// New nodes that cost more are of no use to the caller, so no effort is spent where they are bound to.
    pub affordable: Option<Price>,
    /// Caps the new nodes of each call to `place`.
    pub most_nodes: i64,
    pub(super) counts: Counts,
    /// What is left of each ceiling.
    pub(super) left: Vec<i64>,
    /// The candidates that may be ordered.
    pub(super) orderable: FixedBitSet,
    /// The hosts that may take pods.
    open: FixedBitSet,
    free: Vec<Amounts>,
    tallies: Vec<Rc<Tally>>,
    extended_taken: BTreeMap<(usize, &'a str), i64>,
    volumes_taken: BTreeSet<(usize, Attachable<'a>)>,
    seats_taken: BTreeMap<(usize, u32), u32>,
    /// The spread domains that placed pods rely on having no node.
    pub(super) assumed_absent: BTreeSet<(GroupId, usize)>,
}

#[derive(Default)]
pub struct Outcome<'a> {
    /// Each with the index of its fleet member.
    pub on_existing_nodes: Vec<(&'a Pod, NodeIndex)>,
    pub new_nodes: Vec<NewNode<'a>>,
    pub unplaced: Vec<&'a Pod>,
}

enum Target {
    ExistingNode(usize),
    /// An earlier unit, with the candidates that remain for it.
    Beside(usize, Rc<FixedBitSet>),
    New(Rc<FixedBitSet>),
}

/// The state of one call to `place`.
#[derive(Default)]
struct Round<'a> {
    units: Vec<Unit<'a>>,
    units_with_member: HashMap<GroupId, Vec<usize>>,
    unit_with_volume: HashMap<Attachable<'a>, usize>,
    /// For the latest need and demand, the hosts before this index are known to have no room.
    first_host: Option<(*const PodRequirements, Amounts, usize)>,
}

impl<'a> Scheduler<'a> {
    pub fn simulation(&'a self) -> Simulation<'a> {
        let state_nodes = &self.fleet.state_nodes;
        let mut counts = self.topology.no_counts();
        let mut tallies = vec![Rc::default(); state_nodes.len()];
        for (host, state_node) in state_nodes.iter().enumerate().filter(|_| !self.topology.groups.is_empty()) {
            for pod in &state_node.pods {
                counts.add(&self.topology, &self.topology.groups_counting(pod), self.spots.of_existing_node(host), 1);
            }
            tallies[host] =
                Rc::new(self.tally_of(state_node.pods.iter().chain(&self.spots.hosts[host].daemons).copied()));
        }
        let mut simulation = Simulation {
            scheduler: self,
            effort: Effort::FULL,
            affordable: None,
            most_nodes: i64::MAX,
            counts,
            left: self.ceilings.iter().map(|(ceiling, _)| ceiling.remaining()).collect(),
            orderable: FixedBitSet::with_capacity(self.containers.len()),
            open: FixedBitSet::with_capacity(state_nodes.len()),
            free: self.spots.hosts.iter().map(|host| host.free).collect(),
            tallies,
            extended_taken: BTreeMap::new(),
            volumes_taken: BTreeSet::new(),
            seats_taken: BTreeMap::new(),
            assumed_absent: BTreeSet::new(),
        };
        let takes_pods = |state_node: &StateNode| {
            !state_node.is_leaving() && (state_node.node.is_some() || state_node.is_in_flight())
        };
        simulation.open.extend((0..state_nodes.len()).filter(|host| takes_pods(&state_nodes[*host])));
        simulation.order_only(|candidate| !candidate.pool.is_static());
        simulation
    }
}

impl<'a> Simulation<'a> {
    pub fn order_only(&mut self, keep: impl Fn(&LaunchOption) -> bool) {
        for (index, candidate) in self.scheduler.spots.candidates.iter().enumerate() {
            self.orderable.set(index, keep(candidate));
        }
    }

    pub fn exclude_nodes(&mut self, close: impl Fn(usize, &StateNode) -> bool) {
        for (host, state_node) in self.scheduler.fleet.state_nodes.iter().enumerate() {
            self.open.set(host, self.open.contains(host) && !close(host, state_node));
        }
    }

    /// Takes a host and its pods out of the picture. Call it once per host.
    pub fn remove_node(&mut self, host: usize) {
        let Scheduler { topology, spots, fleet, .. } = self.scheduler;
        self.open.remove(host);
        for pod in fleet[host].pods.iter().filter(|_| !topology.groups.is_empty()) {
            self.counts.add(topology, &topology.groups_counting(pod), spots.of_existing_node(host), -1);
        }
    }

    /// Gives back what the host takes from limits and quotas.
    pub fn refund(&mut self, host: usize) {
        let fleet = self.scheduler.fleet;
        let used = Usage::of_node(fleet, &fleet[host]);
        for ((ceiling, _), left) in self.scheduler.ceilings.iter().zip(&mut self.left) {
            *left = ceiling.remaining_after_deleting(*left, &used);
        }
    }

    /// Puts pods on the hosts that were ordered for them, and returns the others.
    ///
    /// A tight plan cannot be found again by first fit. It was checked when it was made, so only room is checked now.
    pub fn place_reserved(
        &mut self,
        pods: Vec<&'a Pod>,
        among: impl Fn(usize) -> bool,
        outcome: &mut Outcome<'a>,
    ) -> Vec<&'a Pod> {
        let scheduler = self.scheduler;
        let mut seats: HashMap<u32, VecDeque<(usize, u32)>> = HashMap::new();
        for host in self.open.ones().filter(|host| among(*host)) {
            for (&shape, &count) in &scheduler.spots.hosts[host].seats {
                seats.entry(shape).or_default().push_back((host, count));
            }
        }
        if seats.is_empty() {
            return pods;
        }
        let mut take_seat = |pod: &'a Pod| {
            let shape = pod.shape();
            let request = scheduler.request(pod)?;
            let queue = seats.get_mut(&shape)?;
            let need = scheduler.need(&request.kind, 0);
            while let Some(&(host, count)) = queue.front() {
                let is_vacant = self.seats_taken.get(&(host, shape)).copied().unwrap_or_default() < count;
                if is_vacant && self.has_room(host, &request, &need) {
                    *self.seats_taken.entry((host, shape)).or_default() += 1;
                    self.occupy(host, &request, &need);
                    return Some(host);
                }
                queue.pop_front();
            }
            None
        };
        pods.into_iter()
            .filter(|pod| take_seat(pod).map(|host| outcome.on_existing_nodes.push((pod, host))).is_none())
            .collect()
    }

    /// Places pods on hosts alone, and returns those that need a new node.
    pub fn place_on_existing_nodes(&mut self, pods: Vec<&'a Pod>, outcome: &mut Outcome<'a>) -> Vec<&'a Pod> {
        let mut placed = self.place_units(pods, false).0;
        outcome.on_existing_nodes.append(&mut placed.on_existing_nodes);
        placed.unplaced
    }

    pub(super) fn place_units(&mut self, pods: Vec<&'a Pod>, may_order: bool) -> (Outcome<'a>, Vec<Unit<'a>>) {
        let mut outcome = Outcome::default();
        let mut round = Round::default();
        let mut queue = Vec::new();
        for pod in pods {
            match self.scheduler.request(pod) {
                Some(request) => queue.push(request),
                None => outcome.unplaced.push(pod),
            }
        }
        queue.sort_by_cached_key(|it| (Reverse(it.pod.profile.priority), it.kind.turn(), Reverse(it.demand)));
        // Placing one pod can satisfy another's affinity or even out its spread, so go on until nothing moves.
        loop {
            let before = queue.len();
            queue.retain(|request| {
                let Some((target, need)) = self.find_best(request, &mut round, may_order) else { return true };
                self.assumed_absent.extend(need.absent_domains(&self.counts));
                match target {
                    Target::ExistingNode(host) => {
                        self.occupy(host, request, &need);
                        outcome.on_existing_nodes.push((request.pod, host));
                    }
                    Target::Beside(unit, site) => self.add_to_unit(&mut round, unit, site, request, need),
                    Target::New(site) => {
                        round.units.push(Unit::new(site.clone()));
                        let unit = round.units.len() - 1;
                        self.add_to_unit(&mut round, unit, site, request, need);
                    }
                }
                false
            });
            if queue.is_empty() || queue.len() == before {
                outcome.unplaced.extend(queue.iter().map(|request| request.pod));
                return (outcome, round.units);
            }
        }
    }

    /// Honours as many preferences as it can, the more important before the less.
    fn find_best(
        &self,
        request: &Request<'a>,
        round: &mut Round<'a>,
        may_order: bool,
    ) -> Option<(Target, Rc<PodRequirements>)> {
        let mut find = |honored: u64| {
            let need = self.scheduler.need(&request.kind, honored);
            Some((self.find(request, &need, round, may_order)?, need))
        };
        let preferences = request.kind.preferences();
        let mut best = find(0)?;
        // kube-scheduler will not keep a pod waiting for a preference while a ready node can take it.
        let state_nodes = &self.scheduler.fleet.state_nodes;
        let binds_now = matches!(best.0, Target::ExistingNode(host) if request.pod.node.is_none() && !state_nodes[host].is_in_flight());
        if preferences == 0 || binds_now {
            return Some(best);
        }
        let mut honored = 0;
        for bit in 0..preferences {
            if let Some(better) = find(honored | 1 << bit) {
                best = better;
                honored |= 1 << bit;
            }
        }
        Some(best)
    }

    fn find(
        &self,
        request: &Request<'a>,
        need: &Rc<PodRequirements>,
        round: &mut Round<'a>,
        may_order: bool,
    ) -> Option<Target> {
        let scheduler = self.scheduler;
        let check = need.check(scheduler, &self.counts);
        // The least that it takes from any host.
        let identity = Rc::as_ptr(need);
        let demand = request.demand_beside(|_| true);
        let known =
            round.first_host.filter(|known| (known.0, known.1) == (identity, demand)).map_or(0, |known| known.2);
        let could_fit = |host: &usize| demand.fits_in(&self.free[*host]) && self.open.contains(*host);
        let first = (known..self.free.len()).find(could_fit).unwrap_or(self.free.len());
        round.first_host = Some((identity, demand, first));
        let host = (first..self.free.len()).filter(could_fit).find(|&host| {
            self.has_room(host, request, need)
                && need.has_company(&self.tallies[host], &self.counts)
                && check.broken_at(scheduler.spots.of_existing_node(host)).is_none()
        });
        let beside = |&index: &usize| {
            let unit = &round.units[index];
            (unit.item.tally.admits(&need.tally) && need.has_company(&unit.item.tally, &self.counts)).then_some(())?;
            let shared = need.sites.iter().map(|site| Rc::new(&**site & &*unit.item.allowed));
            Some(Target::Beside(index, self.best_site(shared, unit.demand_with(request), &check)?))
        };
        if host.is_some() || !may_order {
            host.map(Target::ExistingNode)
        } else if need.has_company(&Tally::default(), &self.counts) {
            // The packer adds demands up, so only within a unit does a shared volume count once.
            let mut sharing = request.volumes.iter().filter_map(|volume| round.unit_with_volume.get(volume));
            let alone = || self.best_site(need.sites.iter().cloned(), request.demand, &check).map(Target::New);
            sharing.find_map(beside).or_else(alone)
        } else {
            round.units_with_member.get(need.beside.first()?)?.iter().find_map(beside)
        }
    }

    /// The site of the heaviest pool, then the least crowded one, then the cheapest.
    fn best_site(
        &self,
        sites: impl Iterator<Item = Rc<FixedBitSet>>,
        demand: Amounts,
        check: &DomainCheck,
    ) -> Option<Rc<FixedBitSet>> {
        let ranked = sites.filter_map(|site| {
            check.broken_at(site.minimum()?).is_none().then_some(())?;
            let spot =
                site.ones().find(|spot| self.can_order(*spot, demand) && self.offers_enough(*spot, &site, demand))?;
            Some(((Reverse(self.scheduler.spots.candidates[spot].weight()), check.crowding(spot), spot), site))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, site)| site)
    }

    pub(super) fn can_order(&self, spot: Spot, demand: Amounts) -> bool {
        demand.fits_in(&self.scheduler.containers[spot].room)
            && self.orderable.contains(spot)
            && self.ceiling_against(spot).is_none()
    }

    pub(super) fn ceiling_against(&self, spot: Spot) -> Option<usize> {
        self.scheduler.ceilings.iter().zip(&self.left).position(|((_, costs), left)| costs[spot] > (*left).max(0))
    }

    fn demand_on(&self, host: usize, request: &Request<'a>) -> Amounts {
        let attached = &self.scheduler.spots.hosts[host].volumes;
        request.demand_beside(|volume| attached.contains(volume) || self.volumes_taken.contains(&(host, *volume)))
    }

    fn has_room(&self, host: usize, request: &Request<'a>, need: &PodRequirements) -> bool {
        let spots = &self.scheduler.spots;
        let has_extended = |(name, amount): (&'a String, &i64)| {
            let free = spots.hosts[host].extended_free.get(&**name).copied().unwrap_or_default();
            *amount <= free - self.extended_taken.get(&(host, name)).copied().unwrap_or_default()
        };
        self.demand_on(host, request).fits_in(&self.free[host])
            && need.allowed.contains(spots.of_existing_node(host))
            && self.tallies[host].admits(&need.tally)
            && request.pod.profile.extended.iter().all(has_extended)
    }

    fn occupy(&mut self, host: usize, request: &Request<'a>, need: &PodRequirements) {
        self.free[host] = self.free[host] - self.demand_on(host, request);
        self.volumes_taken.extend(request.volumes.iter().map(|volume| (host, *volume)));
        Rc::make_mut(&mut self.tallies[host]).add(&need.tally, 1);
        for (name, amount) in &request.pod.profile.extended {
            *self.extended_taken.entry((host, name)).or_default() += amount;
        }
        self.counts.add(&self.scheduler.topology, &need.member_of, self.scheduler.spots.of_existing_node(host), 1);
    }

    fn add_to_unit(
        &mut self,
        round: &mut Round<'a>,
        unit: usize,
        site: Rc<FixedBitSet>,
        request: &Request<'a>,
        need: Rc<PodRequirements>,
    ) {
        let topology = &self.scheduler.topology;
        for &group in need.member_of.iter().filter(|group| topology.groups[**group].domains.is_none()) {
            if round.units[unit].item.tally.count(group) == 0 {
                round.units_with_member.entry(group).or_default().push(unit);
            }
        }
        self.counts.add(topology, &need.member_of, site.minimum().unwrap_or_default(), 1);
        round.unit_with_volume.extend(request.volumes.iter().map(|volume| (*volume, unit)));
        round.units[unit].add(request, need, site);
    }
}
