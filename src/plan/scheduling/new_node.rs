//! A node to launch, with the server types and locations that it may fall back on.

use std::{collections::BTreeSet, iter};

use super::{
    LaunchOption, Simulation,
    launch_option::{OptionIndex, OptionSet},
};
use crate::{
    api::{Price, Requirement, names::label},
    model::{
        Amounts, Pod,
        amounts::{CPU, MEMORY, NamedAmounts},
        billing::Tariff,
    },
};

/// Caps the server types that a claim lists to fall back on.
const MOST_SERVER_TYPES: usize = 60;
const MOST_NEXT_BEST: usize = 3;
/// Spare room may never be used. It is worth buying only if the same room costs this many times as much in small lots.
const POOR_BUY: f64 = 1.25;

#[derive(Clone)]
pub struct NewNode<'a> {
    pub option: &'a LaunchOption<'a>,
    pub pods: Vec<&'a Pod>,
    /// The requests of the pods and the DaemonSets together.
    pub requests: Amounts,
    /// The options that would do if the chosen one is sold out, cheapest first. The chosen one is among them.
    pub alternatives: Vec<&'a LaunchOption<'a>>,
    /// The cheapest option of each of the next few server types, whether or not a launch may fall back on them.
    pub next_best: Vec<&'a LaunchOption<'a>>,
    /// The dearest option in the same place that costs less, and is too small for all of the pods.
    pub next_smaller: Option<&'a LaunchOption<'a>>,
    pub relaxed_min_values: bool,
}

impl NewNode<'_> {
    /// What the planner ranks it by. An overlay may have changed it.
    pub fn price(&self) -> Price {
        self.option.offering.price
    }

    pub fn tariff(&self) -> Tariff {
        self.option.offering.tariff
    }

    /// The extended resources that its pods ask for together.
    pub fn extended_requests(&self) -> NamedAmounts {
        let mut total = NamedAmounts::new();
        for (name, amount) in self.pods.iter().flat_map(|pod| &pod.profile.extended) {
            let sum = total.entry(name.clone()).or_default();
            *sum = sum.saturating_add(*amount);
        }
        total
    }

    /// Drops the alternatives that cost more than `most`.
    ///
    /// A claim lists types and locations separately, so a type that costs too much in one location goes in all of them.
    /// If that is the chosen type, the other locations go instead.
    pub fn cap_price(&mut self, most: Price) {
        let offerings = self.alternatives.iter().map(|it| &it.offering);
        let too_expensive: Vec<_> = offerings.filter(|it| it.price > most).map(|it| &it.server_type.name).collect();
        let chosen = &self.option.offering;
        if too_expensive.contains(&&chosen.server_type.name) {
            self.alternatives.retain(|it| it.offering.location == chosen.location && it.offering.price <= most);
        } else {
            self.alternatives.retain(|it| !too_expensive.contains(&&it.offering.server_type.name));
        }
    }
}

impl<'a> Simulation<'a> {
    /// Plans the cheapest node that may be launched, for no pod in particular, among the options of the lowest `rank`.
    pub fn launch_empty_node<Rank: Ord>(&mut self, rank: impl Fn(&LaunchOption) -> Rank) -> Option<NewNode<'a>> {
        let options = &self.scheduler.destinations.options;
        let in_stock: OptionSet = self.launchable.iter().filter(|it| !options[*it].offering.sold_out).collect();
        let holds_daemons = |option: OptionIndex| options[option].room.0.iter().all(|room| *room > 0);
        let possible = in_stock.iter().filter(|it| holds_daemons(*it) && self.exceeded_cap(*it).is_none());
        let cheapest = possible.min_by_key(|it| rank(&options[*it]))?;
        self.charge(cheapest);
        Some(self.new_node(cheapest, &in_stock, Amounts::default(), Vec::new()))
    }

    /// Has the node launched in this location, if its server type is an alternative there that the caps have room for.
    pub fn relocate(&mut self, node: &mut NewNode<'a>, location: &str) -> bool {
        let planned = node.option;
        self.cancel_charge(planned.index);
        let there = node.alternatives.iter().copied().find(|it| {
            it.offering.location == location
                && it.offering.server_type.name == planned.offering.server_type.name
                && self.launchable.contains(it.index)
                && self.exceeded_cap(it.index).is_none()
        });
        node.option = there.unwrap_or(planned);
        self.charge(node.option.index);
        there.is_some()
    }

    /// If the node's server type is a poor buy beside a larger one, gives it room for `extra` too, or for as much of
    /// that as it can. Only a type counts whose CPU and memory both cost less, and that the caps have room for.
    pub fn enlarge(&mut self, node: &mut NewNode<'a>, extra: Amounts) {
        let planned = node.option;
        self.cancel_charge(planned.index);
        let unit_price =
            |option: &LaunchOption, dimension| option.offering.price.as_f64() / option.room[dimension] as f64;
        let is_cheaper_by = |factor: f64, option: &LaunchOption| {
            [CPU, MEMORY].into_iter().all(|it| unit_price(option, it) * factor < unit_price(planned, it))
        };
        let mut better = node.alternatives.clone();
        better.retain(|option| {
            option.offering.location == planned.offering.location
                && !option.offering.is_scarce
                && is_cheaper_by(1.0, option)
                && self.exceeded_cap(option.index).is_none()
        });
        if better.iter().any(|option| is_cheaper_by(POOR_BUY, option)) {
            let demand = node.requests.less(planned.overhead);
            let has_room =
                |option: &&LaunchOption| [CPU, MEMORY].into_iter().all(|it| demand[it] + extra[it] <= option.room[it]);
            let large_enough = iter::once(planned).chain(better.iter().copied()).find(has_room);
            node.option = large_enough.or(better.last().copied()).unwrap_or(planned);
            node.requests = demand + node.option.overhead;
            node.next_best = next_best(node.option, &node.alternatives);
        }
        self.charge(node.option.index);
    }

    pub(super) fn new_node(
        &self,
        chosen: OptionIndex,
        allowed: &OptionSet,
        demand: Amounts,
        pods: Vec<&'a Pod>,
    ) -> NewNode<'a> {
        let destinations = &self.scheduler.destinations;
        let options = &destinations.options;
        let option = &options[chosen];
        let location = option.location;
        let here = self.substitutes(chosen, allowed, demand).filter(|it| options[*it].location == location);
        let mut here: Vec<OptionIndex> = here.take(MOST_SERVER_TYPES).collect();
        if !here.contains(&chosen) {
            here.push(chosen);
        }
        let mut alternatives = here.clone();
        // A claim lists types and locations separately, so another location qualifies only if every type suits there.
        for elsewhere in (0..option.offering.class.spec.locations.len()).filter(|other| *other != location) {
            let there: Vec<_> = here.iter().filter_map(|it| destinations.in_location(*it, elsewhere)).collect();
            let suits = |it: &OptionIndex| allowed.contains(*it) && demand.fits_in(&options[*it].room);
            if there.iter().all(|it| suits(it) || options[*it].offering.sold_out) {
                alternatives.extend(there.into_iter().filter(suits));
            }
        }
        // They come as one sorted run for each location, which the stable sort merges.
        alternatives.sort();
        let alternatives: Vec<_> = alternatives.into_iter().map(|it| &options[it]).collect();
        let cheaper = allowed.iter().take_while(|it| *it < chosen).map(|it| &options[it]);
        let is_smaller =
            |it: &&LaunchOption| it.template == option.template && it.location == location && !demand.fits_in(&it.room);
        NewNode {
            next_smaller: cheaper.filter(is_smaller).last(),
            option,
            pods,
            requests: demand + option.overhead,
            next_best: next_best(option, &alternatives),
            relaxed_min_values: unmet_min_values(option, &alternatives).is_some(),
            alternatives,
        }
    }

    /// The allowed options that hold the demand and differ from `option` only in server type and location.
    pub(super) fn substitutes(
        &self,
        option: OptionIndex,
        allowed: &OptionSet,
        demand: Amounts,
    ) -> impl Iterator<Item = OptionIndex> {
        let options = &self.scheduler.destinations.options;
        let template = options[option].template;
        allowed
            .iter()
            .filter(move |other| options[*other].template == template && demand.fits_in(&options[*other].room))
    }

    pub(super) fn meets_min_values(&self, option: OptionIndex, allowed: &OptionSet, demand: Amounts) -> bool {
        if !self.scheduler.has_min_values {
            return true;
        }
        let options = &self.scheduler.destinations.options;
        let substitutes: Vec<_> = self.substitutes(option, allowed, demand).map(|it| &options[it]).collect();
        unmet_min_values(&options[option], &substitutes).is_none()
    }
}

fn next_best<'a>(chosen: &LaunchOption, alternatives: &[&'a LaunchOption<'a>]) -> Vec<&'a LaunchOption<'a>> {
    let mut server_types = BTreeSet::from([&chosen.offering.server_type.name]);
    let of_other_types = alternatives.iter().copied().filter(|it| server_types.insert(&it.offering.server_type.name));
    of_other_types.take(MOST_NEXT_BEST).collect()
}

/// The first requirement of the option's pool for which `choices` have fewer distinct values than its `minValues`.
pub fn unmet_min_values<'a>(option: &LaunchOption<'a>, choices: &[&LaunchOption]) -> Option<&'a Requirement> {
    option.pool.spec.template.spec.requirements.iter().find(|requirement| {
        let Some(least) = requirement.min_values else { return false };
        let key = label::canonical(&requirement.key);
        let values: BTreeSet<_> = choices.iter().filter_map(|choice| choice.offering.labels.get(key)).collect();
        option.offering.labels.contains_key(key) && values.len() < least as usize
    })
}
