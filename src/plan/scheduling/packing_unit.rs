//! The second phase of scheduling: merges units into new nodes, heaviest pools first and within the caps.

use std::{collections::BTreeSet, rc::Rc};

use super::{
    LaunchOption, NewNode, Outcome, Simulation,
    caps::CapBalance,
    destinations::Destination,
    launch_option::{OptionIndex, OptionSet},
    pack::{self, Bin, ContainerLimit, Item, ItemIndex, Items},
    requirements::{PodRequest, PodRequirements},
};
use crate::{
    api::Price,
    model::{
        Amounts, Pod,
        amounts::{CPU, Dimension, MEMORY, PODS},
        index::{IndexSet, IndexVec},
        volume::Attachable,
    },
};

/// Each unit is one item to the packer.
pub type UnitIndex = ItemIndex;
pub type PackingUnits<'a> = IndexVec<UnitIndex, PackingUnit<'a>>;

/// One pod, or several that must share a node, with the launch options that could be that node.
pub struct PackingUnit<'a> {
    pods: Vec<(&'a Pod, Rc<PodRequirements>)>,
    volumes: BTreeSet<Attachable<'a>>,
    pub item: Item,
}

impl<'a> PackingUnit<'a> {
    pub fn new(options: Rc<OptionSet>) -> Self {
        let item = Item { demand: Amounts::default(), tally: Rc::default(), allowed: options };
        Self { pods: Vec::new(), volumes: BTreeSet::new(), item }
    }

    pub fn demand_with(&self, request: &PodRequest<'a>) -> Amounts {
        self.item.demand + request.demand_beside(|volume| self.volumes.contains(volume))
    }

    pub fn add(&mut self, request: &PodRequest<'a>, requirements: Rc<PodRequirements>, options: Rc<OptionSet>) {
        if self.pods.is_empty() {
            self.item.tally = requirements.tally.clone();
        } else {
            Rc::make_mut(&mut self.item.tally).add(&requirements.tally, 1);
        }
        self.item.demand = self.demand_with(request);
        self.volumes.extend(&request.volumes);
        self.item.allowed = options;
        self.pods.push((request.pod, requirements));
    }

    fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().map(|(pod, _)| *pod)
    }

    /// Any of its launch options serves, as they are all in the domains that matter to its pods.
    fn destination(&self) -> Destination {
        self.item.allowed.first().unwrap_or_default().into()
    }
}

impl<'a> Simulation<'a> {
    pub(super) fn merge_units(&mut self, mut units: PackingUnits<'a>) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        let caps_before = self.caps.clone();
        loop {
            let bins = self.pack_by_weight(&units);
            let mut packed = IndexSet::with_capacity(units.len());
            packed.extend(bins.iter().flat_map(|bin| bin.items.iter().copied()));
            let valid = if packed.is_full() { packed.clone() } else { self.recount(&units, &packed) };
            let is_final = valid == packed;
            if is_final {
                outcome.new_nodes.extend(bins.iter().map(|bin| self.node_of_bin(bin, &units)));
            }
            let mut kept = PackingUnits::default();
            for (index, unit) in units.into_indexed() {
                if !valid.contains(index) {
                    outcome.unplaced.extend(unit.pods());
                } else if !is_final {
                    kept.push(unit);
                }
            }
            if is_final {
                return outcome;
            }
            // Some packed pods relied on pods that were left out. They have gone too, so the rest is packed afresh.
            units = kept;
            self.caps.clone_from(&caps_before);
        }
    }

    /// Counts the packed units again without the others, and returns those whose topology rules still hold.
    fn recount(&mut self, units: &PackingUnits<'a>, packed: &IndexSet<UnitIndex>) -> IndexSet<UnitIndex> {
        let scheduler = self.scheduler;
        for unit in units.iter() {
            self.uncount(unit);
        }
        let mut valid = IndexSet::with_capacity(units.len());
        for index in packed.iter() {
            let unit = &units[index];
            let mut rules_hold = true;
            for (_, requirements) in &unit.pods {
                rules_hold &= requirements.check(scheduler, &self.counts).broken_at(unit.destination()).is_none();
                self.counts.add(&scheduler.topology, &requirements.member_of, unit.destination(), 1);
            }
            if rules_hold {
                valid.insert(index);
            } else {
                self.uncount(unit);
            }
        }
        valid
    }

    fn uncount(&mut self, unit: &PackingUnit) {
        for (_, requirements) in &unit.pods {
            self.counts.add(&self.scheduler.topology, &requirements.member_of, unit.destination(), -1);
        }
    }

    /// Packs the units into the pools of the highest weight, then those that remain into the next, and so on.
    fn pack_by_weight(&mut self, units: &PackingUnits<'a>) -> Vec<Bin> {
        let scheduler = self.scheduler;
        let weight = |option: OptionIndex| scheduler.destinations.options[option].weight();
        let may_be_useful = |most: Price| {
            let containers = self.launchable.iter().map(|option| &scheduler.containers[option]);
            pack::may_cover(containers, units.iter().map(|unit| unit.item.demand).sum(), most.0)
        };
        self.is_too_expensive = !units.is_empty() && !self.max_useful_price.is_none_or(may_be_useful);
        if units.is_empty() || self.is_too_expensive {
            return Vec::new();
        }
        let launchable: Vec<OptionIndex> = self.launchable.iter().collect();
        let mut waiting: Vec<UnitIndex> = units.indexes().collect();
        let mut bins = Vec::new();
        for options in launchable.chunk_by(|one, other| weight(*one) == weight(*other)) {
            if waiting.is_empty() {
                break;
            }
            let nodes_left = self.max_new_nodes - bins.len() as i64;
            let mut packed = IndexSet::with_capacity(units.len());
            for bin in self.pack_into(options, units, &waiting, nodes_left) {
                if self.charge(bin.container) {
                    packed.extend(bin.items.iter().copied());
                    bins.push(bin);
                }
            }
            waiting.retain(|unit| !packed.contains(*unit));
        }
        // kube-scheduler ignores weights. It would use the spare room of one pool, and leave a node of another empty.
        let weight_of_bin = |bin: &Bin| weight(bin.container);
        if bins.first().map(weight_of_bin) != bins.last().map(weight_of_bin) && !scheduler.has_min_values {
            let items = units.iter().map(|unit| &unit.item).collect();
            for freed in pack::absorb(&scheduler.containers, &items, &mut bins) {
                self.cancel_charge(freed);
            }
        }
        bins
    }

    /// Packs those of the waiting units that fit into these options.
    fn pack_into(
        &self,
        options: &[OptionIndex],
        units: &PackingUnits<'a>,
        waiting: &[UnitIndex],
        nodes_left: i64,
    ) -> Vec<Bin> {
        let containers = &self.scheduler.containers;
        let usable: Vec<OptionIndex> = options.iter().copied().filter(|it| self.exceeded_cap(*it).is_none()).collect();
        let mut items = Items::default();
        let mut unit_of_item: IndexVec<ItemIndex, UnitIndex> = IndexVec::default();
        for &unit in waiting {
            if let Some(item) = self.item_among(&units[unit].item, &usable) {
                items.push(item);
                unit_of_item.push(unit);
            }
        }
        let one_each = IndexVec::from(vec![1; containers.len()]);
        let mut limits: Vec<ContainerLimit> = self.caps.iter().map(CapBalance::for_packer).collect();
        limits.push(ContainerLimit { cost: &one_each, remaining: nodes_left });
        let packed = pack::pack(containers, &usable, &items, &limits, self.effort);
        let mut bins: Vec<Bin> = packed.into_iter().flat_map(|bin| self.split_for_min_values(bin, &items)).collect();
        for item in bins.iter_mut().flat_map(|bin| &mut bin.items) {
            *item = unit_of_item[*item];
        }
        bins
    }

    /// The item as the packer may see it, if one of the usable options can hold it.
    fn item_among(&self, item: &Item, usable: &[OptionIndex]) -> Option<Item> {
        let mut item = item.clone();
        let holds = |item: &Item, option: OptionIndex| {
            item.allowed.contains(option) && self.scheduler.containers[option].holds(&item.demand, &item.tally)
        };
        if self.scheduler.has_min_values {
            let suits = |it: &OptionIndex| holds(&item, *it) && self.meets_min_values(*it, &item.allowed, item.demand);
            item.allowed = Rc::new(usable.iter().copied().filter(suits).collect());
        }
        if usable.iter().any(|option| holds(&item, *option)) { Some(item) } else { None }
    }

    /// Halves a bin for as long as too few server types could hold it to meet the pool's `minValues`.
    fn split_for_min_values(&self, mut bin: Bin, items: &Items) -> Vec<Bin> {
        if !self.scheduler.has_min_values || bin.items.len() < 2 {
            return vec![bin];
        }
        let combined_in = |bin: &Bin| self.combined(bin.items.iter().map(|item| &items[*item]));
        let (allowed, demand) = combined_in(&bin);
        if self.meets_min_values(bin.container, &allowed, demand) {
            return vec![bin];
        }
        let second_half = Bin { container: bin.container, items: bin.items.split_off(bin.items.len() / 2) };
        let mut bins = Vec::new();
        for half in [bin, second_half] {
            let (allowed, demand) = combined_in(&half);
            let cheapest = self.substitutes(half.container, &allowed, demand).next().unwrap_or(half.container);
            bins.extend(self.split_for_min_values(Bin { container: cheapest, ..half }, items));
        }
        bins
    }

    fn node_of_bin(&self, bin: &Bin, units: &PackingUnits<'a>) -> NewNode<'a> {
        let (allowed, demand) = self.combined(bin.items.iter().map(|unit| &units[*unit].item));
        let pods = bin.items.iter().flat_map(|unit| units[*unit].pods()).collect();
        self.new_node(bin.container, &allowed, demand, pods)
    }

    /// No set of new nodes that holds the demand can cost less than this.
    pub fn least_price(&self, demand: Amounts) -> Price {
        self.least_price_among(|_| true, demand)
    }

    /// The same, with only the launch options that `counts` accepts.
    pub fn least_price_among(&self, counts: impl Fn(&LaunchOption) -> bool, demand: Amounts) -> Price {
        let options = &self.scheduler.destinations.options;
        let least_for = |dimension: Dimension| {
            let counted = self.launchable.iter().filter(|option| counts(&options[*option]));
            let containers = counted.map(|option| &self.scheduler.containers[option]);
            let amount = demand[dimension] as f64;
            containers.map(|it| (it.price as f64 * amount / it.room[dimension].max(1) as f64) as i64).min()
        };
        Price([CPU, MEMORY, PODS].into_iter().filter_map(least_for).max().unwrap_or_default())
    }

    /// The launch options that the items allow together, and their total demand.
    fn combined<'i>(&self, mut items: impl Iterator<Item = &'i Item>) -> (OptionSet, Amounts) {
        let Some(first) = items.next() else { return Default::default() };
        let mut allowed = (*first.allowed).clone();
        let mut demand = first.demand;
        let mut tally = (*first.tally).clone();
        for item in items {
            allowed.intersect_with(&item.allowed);
            demand = demand + item.demand;
            tally.add(&item.tally, 1);
        }
        self.keep_admitting(&mut allowed, &tally);
        (allowed, demand)
    }
}
