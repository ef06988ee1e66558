//! One what-if: pods are placed on the existing nodes, and on new nodes where those have no room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    rc::Rc,
};

use super::{
    LaunchOption, NewNode, Scheduler,
    caps::{CapBalance, CapCosts},
    existing_node::has_lasting_reservation,
    launch_option::{OptionIndex, OptionSet},
    pack::{Effort, GroupIndex, Tally},
    packing_unit::{PackingUnit, PackingUnits, UnitIndex},
    requirements::{DomainCheck, HonoredPreferences, PodRequest, PodRequirements, RequirementsId},
    topology::{Counts, DomainIndex},
};
use crate::{
    api::Price,
    model::{
        Amounts, Pod,
        fleet::{NodeIndex, StateNode},
        index::{IndexSet, IndexVec},
        volume::Attachable,
    },
};

#[derive(Clone)]
pub struct Simulation<'a> {
    pub(super) scheduler: &'a Scheduler<'a>,
    pub effort: Effort,
    /// The most that new nodes may cost to be of use to the caller. Where they must cost more, their pods stay unplaced.
    pub max_useful_price: Option<Price>,
    /// Whether that has happened, after which nothing is tried again.
    pub(super) is_too_expensive: bool,
    /// Caps the new nodes of each call to `place`.
    pub max_new_nodes: i64,
    pub(super) counts: Counts,
    pub(super) caps: Vec<CapBalance<'a>>,
    /// The options that may be launched.
    pub(super) launchable: OptionSet,
    /// The existing nodes that may take pods.
    schedulable: IndexSet<NodeIndex>,
    /// Simulations are copied often, and most copies place no pod on an existing node. So these two are copied on write.
    free: Rc<IndexVec<NodeIndex, Amounts>>,
    tallies: Rc<IndexVec<NodeIndex, Rc<Tally>>>,
    /// The virtual pods that have been placed on each node.
    pub(super) virtual_pods: imbl::OrdMap<NodeIndex, Vec<&'a Pod>>,
    volumes_taken: BTreeSet<(NodeIndex, Attachable<'a>)>,
    /// By node and `Pod::shape`.
    reservations_taken: BTreeMap<(NodeIndex, u32), u32>,
    /// The domains that have no node, and that the topology spread of placed pods relies on staying so.
    pub(super) assumed_absent: BTreeSet<(GroupIndex, DomainIndex)>,
}

#[derive(Default)]
pub struct Outcome<'a> {
    pub on_existing_nodes: Vec<(&'a Pod, NodeIndex)>,
    pub new_nodes: Vec<NewNode<'a>>,
    pub unplaced: Vec<&'a Pod>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum NewNodes {
    Allowed,
    Forbidden,
}

/// Where one pod goes.
enum PodPlacement {
    ExistingNode(NodeIndex),
    /// An earlier unit, with the launch options that remain for it.
    SharedUnit(UnitIndex, Rc<OptionSet>),
    NewUnit(Rc<OptionSet>),
}

/// The state of one call to `place_pods`.
struct PlacementPass<'a> {
    new_nodes: NewNodes,
    units: PackingUnits<'a>,
    units_with_member: HashMap<GroupIndex, Vec<UnitIndex>>,
    unit_with_volume: HashMap<Attachable<'a>, UnitIndex>,
    /// The existing nodes that have room for the smallest of the pods, in the fleet's order.
    nodes_with_room: Vec<NodeIndex>,
    last_search: Option<NodeSearch>,
}

/// How far the search for an existing node got. Equal pods follow each other, so the next one can start from there.
#[derive(Clone, Copy)]
struct NodeSearch {
    requirements: RequirementsId,
    demand: Amounts,
    /// This many nodes at the start of `nodes_with_room` have none for such a pod.
    full_nodes: usize,
}

impl<'a> Scheduler<'a> {
    pub fn simulation(&'a self) -> Simulation<'a> {
        let existing = &self.destinations.existing;
        let mut counts = self.topology.no_counts();
        let mut tallies = IndexVec::from(vec![Rc::default(); existing.len()]);
        let mut schedulable = IndexSet::with_capacity(existing.len());
        for (index, node) in self.fleet.indexed() {
            if !node.is_leaving() && (node.node.is_some() || node.is_in_flight()) {
                schedulable.insert(index);
            }
            if !self.topology.groups.is_empty() {
                for pod in &node.pods {
                    counts.add_pod(&self.topology, pod, self.destinations.of_node(index), 1);
                }
                let pods = node.pods.iter().chain(&existing[index].daemons).copied();
                tallies[index] = Rc::new(self.topology.tally_of(&existing[index].extended, pods));
            }
        }
        let mut simulation = Simulation {
            scheduler: self,
            effort: Effort::FULL,
            max_useful_price: None,
            is_too_expensive: false,
            max_new_nodes: i64::MAX,
            counts,
            caps: self.caps.iter().map(CapCosts::balance).collect(),
            launchable: OptionSet::default(),
            schedulable,
            free: Rc::new(existing.iter().map(|node| node.free).collect()),
            tallies: Rc::new(tallies),
            virtual_pods: imbl::OrdMap::new(),
            volumes_taken: BTreeSet::new(),
            reservations_taken: BTreeMap::new(),
            assumed_absent: BTreeSet::new(),
        };
        simulation.launch_only(|option| !option.pool.is_static());
        simulation
    }
}

impl<'a> Simulation<'a> {
    /// From now on, exactly the options that `keep` accepts may be launched.
    pub fn launch_only(&mut self, keep: impl Fn(&LaunchOption) -> bool) {
        let options = &self.scheduler.destinations.options;
        self.launchable = OptionSet::with_capacity(options.len());
        self.launchable.extend(options.iter().filter(|option| keep(option)).map(|option| option.index));
    }

    /// From now on, these options may not be launched either.
    pub fn never_launch(&mut self, exclude: impl Fn(&LaunchOption) -> bool) {
        for option in self.scheduler.destinations.options.iter().filter(|option| exclude(option)) {
            self.launchable.remove(option.index);
        }
    }

    /// Keeps further pods off these nodes. The pods that they have still count.
    pub fn exclude_nodes(&mut self, exclude: impl Fn(NodeIndex, &StateNode) -> bool) {
        for (index, node) in self.scheduler.fleet.indexed() {
            if self.schedulable.contains(index) && exclude(index, node) {
                self.schedulable.remove(index);
            }
        }
    }

    pub fn exclude_node(&mut self, node: NodeIndex) {
        self.schedulable.remove(node);
    }

    /// Takes a node and its pods out of the simulation. Call it once per node.
    pub fn remove_node(&mut self, node: NodeIndex) {
        let Scheduler { topology, destinations, fleet, .. } = self.scheduler;
        self.schedulable.remove(node);
        if !topology.groups.is_empty() {
            for pod in fleet[node].pods.iter().chain(self.virtual_pods.get(&node).into_iter().flatten()) {
                self.counts.add_pod(topology, pod, destinations.of_node(node), -1);
            }
        }
    }

    /// Puts pods on the nodes that were launched for them, and returns the others.
    ///
    /// First fit would not find a tight plan again. The plan was checked when it was made, so only room is checked now.
    pub fn place_reserved(
        &mut self,
        pods: Vec<&'a Pod>,
        among: impl Fn(NodeIndex) -> bool,
        outcome: &mut Outcome<'a>,
    ) -> Vec<&'a Pod> {
        let mut by_shape: HashMap<u32, VecDeque<(NodeIndex, u32)>> = HashMap::new();
        for node in self.schedulable.iter().filter(|node| among(*node)) {
            for (&shape, &count) in &self.scheduler.destinations.existing[node].reservations {
                by_shape.entry(shape).or_default().push_back((node, count));
            }
        }
        if by_shape.is_empty() {
            return pods;
        }
        let mut others = Vec::new();
        for pod in pods {
            match self.take_reservation(pod, &mut by_shape) {
                Some(node) => outcome.on_existing_nodes.push((pod, node)),
                None => others.push(pod),
            }
        }
        others
    }

    /// `by_shape` has the nodes with reservations for each `Pod::shape`, and how many. Those that are used up leave it.
    fn take_reservation(
        &mut self,
        pod: &'a Pod,
        by_shape: &mut HashMap<u32, VecDeque<(NodeIndex, u32)>>,
    ) -> Option<NodeIndex> {
        let shape = pod.shape();
        let request = self.scheduler.request(pod)?;
        let nodes = by_shape.get_mut(&shape)?;
        let requirements = self.scheduler.requirements(&request.group, HonoredPreferences::NONE);
        while let Some(&(node, reserved)) = nodes.front() {
            let taken = self.reservations_taken.get(&(node, shape)).copied().unwrap_or_default();
            if taken < reserved && self.has_room(node, &request, &requirements) {
                self.reservations_taken.insert((node, shape), taken + 1);
                self.add_to_node(node, &request, &requirements);
                return Some(node);
            }
            nodes.pop_front();
        }
        None
    }

    /// Places pods on existing nodes only, and returns those that need a new node.
    pub fn place_on_existing_nodes(&mut self, pods: Vec<&'a Pod>, outcome: &mut Outcome<'a>) -> Vec<&'a Pod> {
        let (mut placed, _) = self.place_pods(pods, NewNodes::Forbidden);
        outcome.on_existing_nodes.append(&mut placed.on_existing_nodes);
        placed.unplaced
    }

    /// The first phase of scheduling. The pods that need new nodes are returned as units for the packer.
    pub(super) fn place_pods(&mut self, pods: Vec<&'a Pod>, new_nodes: NewNodes) -> (Outcome<'a>, PackingUnits<'a>) {
        let mut outcome = Outcome::default();
        let mut queue = Vec::new();
        for pod in pods {
            match self.scheduler.request(pod) {
                Some(request) => queue.push(request),
                None => outcome.unplaced.push(pod),
            }
        }
        queue.sort_by_cached_key(|it| (Reverse(it.pod.profile.priority), it.group.stage(), Reverse(it.demand)));
        let smallest = queue.iter().map(|it| it.demand_beside(|_| true)).reduce(|one, other| one.zip(other, i64::min));
        let has_virtual = queue.iter().any(|request| request.pod.is_virtual());
        let has_room = |node: &NodeIndex| has_virtual || smallest.is_some_and(|it| it.fits_in(&self.free[*node]));
        let mut pass = PlacementPass {
            new_nodes,
            units: PackingUnits::default(),
            units_with_member: HashMap::new(),
            unit_with_volume: HashMap::new(),
            nodes_with_room: self.schedulable.iter().filter(has_room).collect(),
            last_search: None,
        };
        // Placing one pod can satisfy another's affinity or even out its spread, so repeat until no more are placed.
        loop {
            let before = queue.len();
            queue.retain(|request| !self.try_to_place(request, &mut pass, &mut outcome));
            if queue.is_empty() || queue.len() == before {
                outcome.unplaced.extend(queue.iter().map(|request| request.pod));
                return (outcome, pass.units);
            }
        }
    }

    /// Returns whether the pod was placed.
    fn try_to_place(
        &mut self,
        request: &PodRequest<'a>,
        pass: &mut PlacementPass<'a>,
        outcome: &mut Outcome<'a>,
    ) -> bool {
        let Some((placement, requirements)) = self.find_preferred(request, pass) else { return false };
        self.assumed_absent.extend(requirements.absent_domains(&self.counts));
        match placement {
            PodPlacement::ExistingNode(node) => {
                if has_lasting_reservation(request.pod) {
                    *self.reservations_taken.entry((node, request.pod.shape())).or_default() += 1;
                }
                self.add_to_node(node, request, &requirements);
                outcome.on_existing_nodes.push((request.pod, node));
            }
            PodPlacement::SharedUnit(unit, options) => self.add_to_unit(pass, unit, options, request, requirements),
            PodPlacement::NewUnit(options) => {
                let unit = pass.units.push(PackingUnit::new(options.clone()));
                self.add_to_unit(pass, unit, options, request, requirements);
            }
        }
        true
    }

    /// Honours as many of the pod's preferences as it can, the more important before the less.
    fn find_preferred(
        &self,
        request: &PodRequest<'a>,
        pass: &mut PlacementPass<'a>,
    ) -> Option<(PodPlacement, Rc<PodRequirements>)> {
        let mut find = |honored: HonoredPreferences| {
            let requirements = self.scheduler.requirements(&request.group, honored);
            Some((self.find(request, &requirements, pass)?, requirements))
        };
        let mut honored = HonoredPreferences::NONE;
        let mut best = find(honored)?;
        // kube-scheduler will not keep a pod waiting for a preference while a ready node can take it.
        if let (PodPlacement::ExistingNode(node), _) = best
            && request.pod.node.is_none()
            && !self.scheduler.fleet[node].is_in_flight()
        {
            return Some(best);
        }
        for preference in 0..request.group.preference_count() {
            if let Some(better) = find(honored.with(preference)) {
                best = better;
                honored = honored.with(preference);
            }
        }
        Some(best)
    }

    fn find(
        &self,
        request: &PodRequest<'a>,
        requirements: &PodRequirements,
        pass: &mut PlacementPass<'a>,
    ) -> Option<PodPlacement> {
        let check = requirements.check(self.scheduler, &self.counts);
        if let Some(node) = self.first_existing_node(request, requirements, &check, pass) {
            return Some(PodPlacement::ExistingNode(node));
        }
        if pass.new_nodes == NewNodes::Forbidden {
            return None;
        }
        let share = |&index: &UnitIndex| {
            let unit = &pass.units[index];
            let tally = &unit.item.tally;
            if !tally.admits(&requirements.tally) || !requirements.has_affine_pods(tally, &self.counts) {
                return None;
            }
            let mut allowed = (*unit.item.allowed).clone();
            self.keep_admitting(&mut allowed, &tally.with(&requirements.tally, 1));
            let shared = requirements.options_by_domain.iter().map(|it| Rc::new(it.intersection(&allowed)));
            Some(PodPlacement::SharedUnit(index, self.best_domain(shared, unit.demand_with(request), &check)?))
        };
        let may_run_alone = requirements.has_affine_pods(&Tally::default(), &self.counts);
        if !may_run_alone {
            let with_daemons = &requirements.options_with_affine_daemons;
            let options = requirements.options_by_domain.iter().map(|it| Rc::new(it.intersection(with_daemons)));
            let beside_daemons = || self.best_domain(options, request.demand, &check).map(PodPlacement::NewUnit);
            let units = pass.units_with_member.get(requirements.same_node_as.first()?);
            return units.into_iter().flatten().find_map(share).or_else(beside_daemons);
        }
        // The packer adds demands up, so a shared volume counts once only if its pods are in one unit.
        let mut with_same_volume = request.volumes.iter().filter_map(|volume| pass.unit_with_volume.get(volume));
        with_same_volume.find_map(share).or_else(|| {
            let options = self.best_domain(requirements.options_by_domain.iter().cloned(), request.demand, &check)?;
            Some(PodPlacement::NewUnit(options))
        })
    }

    fn first_existing_node(
        &self,
        request: &PodRequest<'a>,
        requirements: &PodRequirements,
        check: &DomainCheck,
        PlacementPass { nodes_with_room, last_search, .. }: &mut PlacementPass,
    ) -> Option<NodeIndex> {
        let suits = |&node: &NodeIndex| {
            check.broken_at(self.scheduler.destinations.of_node(node)).is_none()
                && self.has_room(node, request, requirements)
                && requirements.has_affine_pods(&self.tallies[node], &self.counts)
        };
        if has_lasting_reservation(request.pod) {
            let reserved = self.nodes_reserved_for(request.pod.shape()).find(suits);
            if reserved.is_some() || request.pod.profile.has_resource_claims {
                return reserved;
            }
        }
        // The pod takes at least this much, even from a node that has all its volumes attached.
        let demand = request.demand_beside(|_| true);
        let known_full = match *last_search {
            Some(last) if last.requirements == requirements.id && last.demand == demand => last.full_nodes,
            _ => 0,
        };
        let could_fit = |node: &NodeIndex| self.fits(&demand, *node, request.pod);
        let rest = &nodes_with_room[known_full..];
        let full_nodes = known_full + rest.iter().position(could_fit).unwrap_or(rest.len());
        *last_search = Some(NodeSearch { requirements: requirements.id, demand, full_nodes });
        if check.rules_out_every_node() {
            return None;
        }
        nodes_with_room[full_nodes..].iter().copied().filter(could_fit).find(suits)
    }

    fn nodes_reserved_for(&self, shape: u32) -> impl Iterator<Item = NodeIndex> {
        let is_open = move |&&(node, reserved): &&(NodeIndex, u32)| {
            self.schedulable.contains(node) && self.reservations_taken.get(&(node, shape)).unwrap_or(&0) < &reserved
        };
        self.scheduler.lasting_reservations.get(&shape).into_iter().flatten().filter(is_open).map(|(node, _)| *node)
    }

    #[inline]
    fn fits(&self, demand: &Amounts, node: NodeIndex, pod: &Pod) -> bool {
        demand.fits_in(&self.free[node])
            || pod.is_virtual()
                && demand.fits_in(&(self.free[node] + self.scheduler.destinations.existing[node].preemptible))
    }

    /// Drops the options that have too little of an extended resource for a node with this tally.
    pub(super) fn keep_admitting(&self, options: &mut OptionSet, tally: &Tally) {
        if !tally.is_empty() && self.scheduler.has_container_tallies {
            for option in options.clone().iter() {
                if !self.scheduler.containers[option].holds(&Amounts::default(), tally) {
                    options.remove(option);
                }
            }
        }
    }

    /// Chooses among sets of launch options, each of which lies in one combination of topology domains. The heaviest
    /// pool wins, then the least crowded domain, then the lowest price.
    fn best_domain(
        &self,
        domains: impl Iterator<Item = Rc<OptionSet>>,
        demand: Amounts,
        check: &DomainCheck,
    ) -> Option<Rc<OptionSet>> {
        let ranked = domains.filter_map(|options| {
            if check.broken_at(options.first()?.into()).is_some() {
                return None;
            }
            let suits = |it: &OptionIndex| self.can_launch(*it, demand) && self.meets_min_values(*it, &options, demand);
            let cheapest = options.iter().find(suits)?;
            let weight = self.scheduler.destinations.options[cheapest].weight();
            Some(((Reverse(weight), check.crowding(cheapest.into()), cheapest), options))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, options)| options)
    }

    fn can_launch(&self, option: OptionIndex, demand: Amounts) -> bool {
        demand.fits_in(&self.scheduler.containers[option].room)
            && self.launchable.contains(option)
            && self.exceeded_cap(option).is_none()
    }

    #[inline]
    fn demand_on(&self, node: NodeIndex, request: &PodRequest<'a>) -> Amounts {
        let attached = &self.scheduler.destinations.existing[node].volumes;
        request.demand_beside(|volume| attached.contains(volume) || self.volumes_taken.contains(&(node, *volume)))
    }

    fn has_room(&self, node: NodeIndex, request: &PodRequest<'a>, requirements: &PodRequirements) -> bool {
        requirements.allowed.contains(self.scheduler.destinations.of_node(node))
            && self.tallies[node].admits(&requirements.tally)
            && self.fits(&self.demand_on(node, request), node, request.pod)
    }

    fn add_to_node(&mut self, node: NodeIndex, request: &PodRequest<'a>, requirements: &PodRequirements) {
        let Scheduler { topology, destinations, .. } = self.scheduler;
        let free = self.free[node] - self.demand_on(node, request);
        Rc::make_mut(&mut self.free)[node] = free;
        self.volumes_taken.extend(request.volumes.iter().map(|volume| (node, *volume)));
        if !requirements.tally.is_empty() {
            Rc::make_mut(&mut Rc::make_mut(&mut self.tallies)[node]).add(&requirements.tally, 1);
        }
        if request.pod.is_virtual() {
            self.virtual_pods.entry(node).or_default().push(request.pod);
        }
        self.counts.add(topology, &requirements.member_of, destinations.of_node(node), 1);
    }

    fn add_to_unit(
        &mut self,
        pass: &mut PlacementPass<'a>,
        unit: UnitIndex,
        options: Rc<OptionSet>,
        request: &PodRequest<'a>,
        requirements: Rc<PodRequirements>,
    ) {
        let topology = &self.scheduler.topology;
        for &group in &requirements.member_of {
            if topology.groups[group].is_per_node() && pass.units[unit].item.tally.count(group) == 0 {
                pass.units_with_member.entry(group).or_default().push(unit);
            }
        }
        self.counts.add(topology, &requirements.member_of, options.first().unwrap_or_default().into(), 1);
        pass.unit_with_volume.extend(request.volumes.iter().map(|volume| (*volume, unit)));
        pass.units[unit].add(request, requirements, options);
    }
}
