//! Merges units into the nodes to order, heaviest pools first and within the ceilings.

use std::{collections::BTreeSet, rc::Rc};

use fixedbitset::FixedBitSet;

use super::{
    LaunchOption, Outcome, Simulation,
    pack::{self, Bin, Effort, Item, Limit},
    requirements::{PodRequirements, Request},
    spots::Spot,
};
use crate::{
    api::{Price, Requirement, names::label},
    model::{
        Amounts, Pod,
        amounts::{CPU, Dimension, MEMORY, PODS},
        volume::Attachable,
    },
};

/// Caps the server types that a claim lists to fall back on.
const MOST_SERVER_TYPES: usize = 60;

/// Pods that must share a node, and the candidates that could be that node.
pub struct Unit<'a> {
    pods: Vec<(&'a Pod, Rc<PodRequirements>)>,
    volumes: BTreeSet<Attachable<'a>>,
    pub item: Item,
}

impl<'a> Unit<'a> {
    pub fn new(site: Rc<FixedBitSet>) -> Self {
        let item = Item { demand: Amounts::default(), tally: Rc::default(), allowed: site };
        Self { pods: Vec::new(), volumes: BTreeSet::new(), item }
    }

    pub fn demand_with(&self, request: &Request<'a>) -> Amounts {
        self.item.demand + request.demand_beside(|volume| self.volumes.contains(volume))
    }

    pub fn add(&mut self, request: &Request<'a>, need: Rc<PodRequirements>, site: Rc<FixedBitSet>) {
        if self.pods.is_empty() {
            self.item.tally = need.tally.clone();
        } else {
            Rc::make_mut(&mut self.item.tally).add(&need.tally, 1);
        }
        self.item.demand = self.demand_with(request);
        self.volumes.extend(&request.volumes);
        self.item.allowed = site;
        self.pods.push((request.pod, need));
    }

    /// Any of its candidates: they are in the same domains, as far as its pods are concerned.
    fn spot(&self) -> Spot {
        self.item.allowed.minimum().unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct NewNode<'a> {
    spot: Spot,
    pub candidate: &'a LaunchOption<'a>,
    pub pods: Vec<&'a Pod>,
    /// Of the pods and the DaemonSets.
    pub requests: Amounts,
    /// What would do as well if the candidate is sold out, cheapest first and with the candidate among them.
    pub alternatives: Vec<&'a LaunchOption<'a>>,
    pub relaxed_min_values: bool,
}

impl NewNode<'_> {
    pub fn price(&self) -> Price {
        self.candidate.offering.price
    }

    /// Drops the server types that cost more than this in any of the locations.
    pub fn cap_price(&mut self, most: Price) {
        let too_dear: Vec<_> = self.alternatives.iter().map(|it| &it.offering).filter(|it| it.price > most).collect();
        let own = &self.candidate.offering;
        let is_too_dear = |name: &str| too_dear.iter().any(|it| it.server_type.name == name);
        let stays_put = is_too_dear(&own.server_type.name);
        self.alternatives.retain(|LaunchOption { offering, .. }| match stays_put {
            true => offering.location == own.location && offering.price <= most,
            false => !is_too_dear(&offering.server_type.name),
        });
    }
}

impl<'a> Simulation<'a> {
    pub(super) fn merge_units(&mut self, mut units: Vec<Unit<'a>>, outcome: &mut Outcome<'a>) {
        let left = self.left.clone();
        loop {
            let bins = self.pack_by_weight(&units);
            let mut packed = FixedBitSet::with_capacity(units.len());
            packed.extend(bins.iter().flat_map(|bin| bin.items.iter().copied()));
            let kept = if packed.is_full() { packed.clone() } else { self.recount(&units, &packed) };
            if kept == packed {
                outcome.new_nodes.extend(bins.iter().map(|bin| self.new_node(bin, &units)));
                outcome.unplaced.extend(packed.zeroes().flat_map(|unit| &units[unit].pods).map(|(pod, _)| *pod));
                return;
            }
            // Pods that relied on the ones left out must go too, and the rest is packed afresh.
            let (stay, go): (Vec<_>, Vec<_>) =
                units.into_iter().enumerate().partition(|(unit, _)| kept.contains(*unit));
            outcome.unplaced.extend(go.iter().flat_map(|(_, unit)| &unit.pods).map(|(pod, _)| *pod));
            units = stay.into_iter().map(|(_, unit)| unit).collect();
            self.left.clone_from(&left);
        }
    }

    /// Counts the packed units again without the others, and returns those whose domain rules still hold.
    fn recount(&mut self, units: &[Unit<'a>], packed: &FixedBitSet) -> FixedBitSet {
        let scheduler = self.scheduler;
        let count = |simulation: &mut Self, unit: &Unit, change| {
            unit.pods
                .iter()
                .for_each(|(_, need)| simulation.counts.add(&scheduler.topology, &need.member_of, unit.spot(), change));
        };
        units.iter().for_each(|unit| count(self, unit, -1));
        let mut kept = FixedBitSet::with_capacity(units.len());
        for index in packed.ones() {
            let unit = &units[index];
            let mut holds = true;
            for (_, need) in &unit.pods {
                holds &= need.check(scheduler, &self.counts).broken_at(unit.spot()).is_none();
                self.counts.add(&scheduler.topology, &need.member_of, unit.spot(), 1);
            }
            kept.set(index, holds);
            if !holds {
                count(self, unit, -1);
            }
        }
        kept
    }

    fn pack_by_weight(&mut self, units: &[Unit<'a>]) -> Vec<Bin> {
        let scheduler = self.scheduler;
        let candidates = &scheduler.spots.candidates;
        let mut waiting: Vec<usize> = (0..units.len()).collect();
        let mut bins = Vec::new();
        let spots: Vec<Spot> = self.orderable.ones().collect();
        let is_in_vain = |affordable| self.least_price(units.iter().map(|unit| unit.item.demand).sum()) > affordable;
        let effort = if self.affordable.is_some_and(is_in_vain) { Effort::NONE } else { self.effort };
        for tier in spots.chunk_by(|one, other| candidates[*one].weight() == candidates[*other].weight()) {
            if waiting.is_empty() {
                break;
            }
            let usable: Vec<Spot> = tier.iter().copied().filter(|spot| self.ceiling_against(*spot).is_none()).collect();
            let (indexes, items): (Vec<usize>, Vec<Item>) =
                waiting.iter().filter_map(|&unit| Some((unit, self.item_among(&units[unit].item, &usable)?))).unzip();
            let limits = scheduler.ceilings.iter().zip(&self.left).map(|((_, cost), left)| Limit { cost, left: *left });
            let each = vec![1; candidates.len()];
            let limits: Vec<Limit> =
                limits.chain([Limit { cost: &each, left: self.most_nodes - bins.len() as i64 }]).collect();
            let packed = pack::pack(&scheduler.containers, &usable, &items, &limits, effort);
            let mut is_packed = FixedBitSet::with_capacity(units.len());
            for bin in packed.into_iter().flat_map(|bin| self.with_enough_choice(bin, &items)).collect::<Vec<_>>() {
                if self.charge(bin.container) {
                    let items: Vec<usize> = bin.items.iter().map(|item| indexes[*item]).collect();
                    is_packed.extend(items.iter().copied());
                    bins.push(Bin { container: bin.container, items });
                }
            }
            waiting.retain(|unit| !is_packed.contains(*unit));
        }
        // kube-scheduler would use such room whatever the weights say, and leave a node empty.
        let weight = |bin: &Bin| candidates[bin.container].weight();
        if bins.first().map(weight) != bins.last().map(weight) && !scheduler.has_min_values {
            let items: Vec<&Item> = units.iter().map(|unit| &unit.item).collect();
            for freed in pack::absorb(&scheduler.containers, &items, &mut bins) {
                scheduler.ceilings.iter().zip(&mut self.left).for_each(|((_, costs), left)| *left += costs[freed]);
            }
        }
        bins
    }

    /// The item as the packer may see it, if one of the usable candidates can hold it.
    fn item_among(&self, item: &Item, usable: &[Spot]) -> Option<Item> {
        let mut item = item.clone();
        let holds = |item: &Item, spot: &Spot| {
            item.allowed.contains(*spot) && item.demand.fits_in(&self.scheduler.containers[*spot].room)
        };
        if self.scheduler.has_min_values {
            let enough = |spot: &Spot| holds(&item, spot) && self.offers_enough(*spot, &item.allowed, item.demand);
            item.allowed = Rc::new(usable.iter().copied().filter(enough).collect());
        }
        usable.iter().any(|spot| holds(&item, spot)).then_some(item)
    }

    /// Takes a candidate's share from the ceilings, if they have room for it.
    fn charge(&mut self, spot: Spot) -> bool {
        let has_room = self.ceiling_against(spot).is_none();
        for ((_, costs), left) in self.scheduler.ceilings.iter().zip(&mut self.left).filter(|_| has_room) {
            *left -= costs[spot];
        }
        has_room
    }

    /// Charges the ceilings for nodes that were planned in a copy of this trial.
    pub fn charge_for(&mut self, outcome: &Outcome) {
        for node in &outcome.new_nodes {
            self.charge(node.spot);
        }
    }

    /// Splits a bin that is so full that too few server types could hold it for the pool's `minValues`.
    fn with_enough_choice(&self, mut bin: Bin, items: &[Item]) -> Vec<Bin> {
        let joint = |bin: &Bin| joint(bin.items.iter().map(|item| &items[*item]));
        if !self.scheduler.has_min_values || bin.items.len() < 2 {
            return vec![bin];
        }
        let (allowed, demand) = joint(&bin);
        if self.offers_enough(bin.container, &allowed, demand) {
            return vec![bin];
        }
        let other = Bin { container: bin.container, items: bin.items.split_off(bin.items.len() / 2) };
        let shrunk = [bin, other].map(|half| {
            let (allowed, demand) = joint(&half);
            Bin { container: self.alike(half.container, &allowed, demand).next().unwrap_or(half.container), ..half }
        });
        shrunk.into_iter().flat_map(|half| self.with_enough_choice(half, items)).collect()
    }

    /// The allowed candidates that hold the demand and differ from `spot` only in server type and location.
    fn alike(&self, spot: Spot, allowed: &FixedBitSet, demand: Amounts) -> impl Iterator<Item = Spot> {
        let candidates = &self.scheduler.spots.candidates;
        let own = &candidates[spot];
        allowed.ones().filter(move |other| {
            let other = &candidates[*other];
            demand.fits_in(&other.room) && other.is_in(own.pool) && other.chosen_labels == own.chosen_labels
        })
    }

    pub(super) fn offers_enough(&self, spot: Spot, allowed: &FixedBitSet, demand: Amounts) -> bool {
        let candidates = &self.scheduler.spots.candidates;
        !self.scheduler.has_min_values || {
            let alike: Vec<_> = self.alike(spot, allowed, demand).map(|spot| &candidates[spot]).collect();
            unmet_min_values(&candidates[spot], &alike).is_none()
        }
    }

    fn new_node(&self, bin: &Bin, units: &[Unit<'a>]) -> NewNode<'a> {
        let (allowed, demand) = joint(bin.items.iter().map(|unit| &units[*unit].item));
        let pods = bin.items.iter().flat_map(|unit| &units[*unit].pods).map(|(pod, _)| *pod);
        self.node_at(bin.container, &allowed, demand, pods.collect())
    }

    /// No set of nodes that holds the demand can cost less than this.
    pub fn least_price(&self, demand: Amounts) -> Price {
        let containers = || self.orderable.ones().map(|spot| &self.scheduler.containers[spot]);
        let of_dimension = |dimension: Dimension| {
            containers()
                .map(|it| (it.price as f64 * demand[dimension] as f64 / it.room[dimension].max(1) as f64) as i64)
                .min()
        };
        Price([CPU, MEMORY, PODS].into_iter().filter_map(of_dimension).max().unwrap_or_default())
    }

    /// The cheapest node that may be ordered, for no pod in particular.
    pub fn order_bare(&mut self) -> Option<NewNode<'a>> {
        let candidates = &self.scheduler.spots.candidates;
        let allowed: FixedBitSet = self.orderable.ones().filter(|spot| !candidates[*spot].offering.sold_out).collect();
        let holds_daemons = |spot: &Spot| candidates[*spot].room.0.iter().all(|room| *room > 0);
        let spot = allowed.ones().filter(holds_daemons).find(|spot| self.ceiling_against(*spot).is_none())?;
        self.charge(spot).then(|| self.node_at(spot, &allowed, Amounts::default(), Vec::new()))
    }

    fn node_at(&self, spot: Spot, allowed: &FixedBitSet, demand: Amounts, pods: Vec<&'a Pod>) -> NewNode<'a> {
        let candidates = &self.scheduler.spots.candidates;
        let candidate = &candidates[spot];
        let location = candidate.offering.location;
        // A claim lists types and locations apart, so another location qualifies only if it suits every listed type.
        let here = self.alike(spot, allowed, demand).filter(|other| candidates[*other].offering.location == location);
        let mut alternatives: Vec<Spot> = here.take(MOST_SERVER_TYPES).collect();
        if !alternatives.contains(&spot) {
            alternatives.push(spot);
        }
        for elsewhere in candidate.offering.class.spec.locations.iter().filter(|other| *other != location) {
            let twins = alternatives.iter().filter(|it| candidates[**it].offering.location == location);
            let twins: Vec<Spot> = twins.filter_map(|it| self.scheduler.spots.twin(*it, elsewhere)).collect();
            let suits = |twin: &Spot| allowed.contains(*twin) && demand.fits_in(&candidates[*twin].room);
            if twins.iter().all(|twin| suits(twin) || candidates[*twin].offering.sold_out) {
                alternatives.extend(twins.into_iter().filter(suits));
            }
        }
        alternatives.sort_unstable();
        let alternatives: Vec<_> = alternatives.into_iter().map(|spot| &candidates[spot]).collect();
        NewNode {
            spot,
            candidate,
            pods,
            requests: demand + candidate.daemons.iter().map(|daemon| daemon.requests).sum(),
            relaxed_min_values: unmet_min_values(candidate, &alternatives).is_some(),
            alternatives,
        }
    }
}

fn joint<'i>(mut items: impl Iterator<Item = &'i Item>) -> (FixedBitSet, Amounts) {
    let first = items.next().map(|item| ((*item.allowed).clone(), item.demand)).unwrap_or_default();
    items.fold(first, |(mut allowed, demand), item| {
        allowed.intersect_with(&item.allowed);
        (allowed, demand + item.demand)
    })
}

pub fn unmet_min_values<'a>(candidate: &LaunchOption<'a>, among: &[&LaunchOption]) -> Option<&'a Requirement> {
    candidate.pool.spec.template.spec.requirements.iter().find(|requirement| {
        let key = label::canonical(&requirement.key);
        let distinct =
            || among.iter().filter_map(|other| other.offering.labels.get(key)).collect::<BTreeSet<_>>().len();
        candidate.offering.labels.contains_key(key)
            && requirement.min_values.is_some_and(|least| distinct() < least as usize)
    })
}
