//! Launch options and existing nodes under one numbering, so that the places where a pod may run are a set of bits.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use super::{
    existing_node::{self, ExistingNode},
    launch_option::{self, LaunchOption, OptionIndex},
};
use crate::{
    api::{Labels, Meta, Requirement, Taint, taint::Effect},
    model::{
        Pod,
        fleet::{Fleet, NodeIndex},
        index::{IndexSet, IndexVec, TypedIndex, typed_index},
        pod::{Toleration, tolerates},
    },
    plan::capacity::overlay::Overlays,
};

typed_index! {
    /// A launch option or an existing node. The launch options come first, in their own order.
    pub struct Destination;
}

impl From<OptionIndex> for Destination {
    #[inline]
    fn from(option: OptionIndex) -> Self {
        Self::at(option.position())
    }
}

pub type DestinationSet = IndexSet<Destination>;
type SetCache<K> = RefCell<HashMap<K, Rc<DestinationSet>>>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum TaintStrength {
    /// `NoSchedule` and `NoExecute`.
    Hard,
    /// `PreferNoSchedule`.
    Soft,
}

impl TaintStrength {
    fn of(taint: &Taint) -> Self {
        if taint.effect == Effect::PreferNoSchedule { Self::Soft } else { Self::Hard }
    }
}

pub struct Destinations<'a> {
    pub options: IndexVec<OptionIndex, LaunchOption<'a>>,
    pub existing: IndexVec<NodeIndex, ExistingNode<'a>>,
    /// For each launch option, those that differ from it in nothing but location.
    across_locations: IndexVec<OptionIndex, Rc<Vec<OptionIndex>>>,
    matching: SetCache<&'a [Vec<Requirement>]>,
    tolerated: SetCache<(&'a [Toleration], TaintStrength)>,
}

impl<'a> Destinations<'a> {
    pub fn new(fleet: &'a Fleet<'a>, pods: &[&'a Pod], overlays: &Overlays) -> Self {
        let daemons: Vec<&Pod> = fleet.daemons().iter().collect();
        let options = launch_option::all(fleet, pods, &daemons, overlays);
        let mut families: HashMap<_, Vec<OptionIndex>> = HashMap::new();
        for (index, option) in options.indexed() {
            let all_but_location = (option.pool.name(), &option.offering.server_type.name, &option.chosen_labels);
            families.entry(all_but_location).or_default().push(index);
        }
        let mut across_locations = IndexVec::from(vec![Rc::default(); options.len()]);
        for family in families.into_values().map(Rc::new) {
            for &option in family.iter() {
                across_locations[option] = family.clone();
            }
        }
        Self {
            options,
            existing: existing_node::all(fleet, &daemons, overlays),
            across_locations,
            matching: SetCache::default(),
            tolerated: SetCache::default(),
        }
    }

    fn len(&self) -> usize {
        self.options.len() + self.existing.len()
    }

    pub fn all(&self) -> impl Iterator<Item = Destination> {
        Destination::range(self.len())
    }

    pub fn of_node(&self, node: NodeIndex) -> Destination {
        Destination::at(self.options.len() + node.position())
    }

    pub fn of_all_nodes(&self) -> impl Iterator<Item = Destination> {
        self.existing.indexes().map(|node| self.of_node(node))
    }

    /// The launch options in the set that are not sold out.
    pub fn options_in_stock(&self, set: &DestinationSet) -> impl Iterator<Item = OptionIndex> {
        let options = set.iter().map_while(|destination| self.as_option(destination));
        options.filter(|option| !self.options[*option].offering.sold_out)
    }

    /// The same launch option in another location.
    pub fn in_location(&self, option: OptionIndex, location: usize) -> Option<OptionIndex> {
        self.across_locations[option].iter().copied().find(|other| self.options[*other].location == location)
    }

    fn as_option(&self, destination: Destination) -> Option<OptionIndex> {
        let position = destination.position();
        if position < self.options.len() { Some(OptionIndex::at(position)) } else { None }
    }

    fn as_node(&self, destination: Destination) -> &ExistingNode<'a> {
        &self.existing[NodeIndex::at(destination.position() - self.options.len())]
    }

    pub fn labels(&self, destination: Destination) -> &Labels {
        match self.as_option(destination) {
            Some(option) => &self.options[option].labels,
            None => &self.as_node(destination).labels,
        }
    }

    /// The DaemonSet pods that are still to come.
    pub fn daemons(&self, destination: Destination) -> &[&'a Pod] {
        match self.as_option(destination) {
            Some(option) => &self.options[option].daemons,
            None => &self.as_node(destination).daemons,
        }
    }

    fn taints(&self, destination: Destination) -> &[Taint] {
        match self.as_option(destination) {
            Some(option) => self.options[option].taints(),
            None => &self.as_node(destination).taints,
        }
    }

    pub fn select(&self, keep: impl Fn(Destination) -> bool) -> DestinationSet {
        let mut set = IndexSet::with_capacity(self.len());
        set.extend(self.all().filter(|destination| keep(*destination)));
        set
    }

    /// The destinations that meet all the requirements of one of the terms.
    pub fn matching(&self, terms: &'a [Vec<Requirement>]) -> Rc<DestinationSet> {
        let matches = |destination| terms.iter().any(|term| term.iter().all(|it| it.matches(self.labels(destination))));
        self.matching.borrow_mut().entry(terms).or_insert_with(|| Rc::new(self.select(matches))).clone()
    }

    /// The destinations whose taints of this strength are all tolerated.
    pub fn tolerated(&self, tolerations: &'a [Toleration], strength: TaintStrength) -> Rc<DestinationSet> {
        let is_harmless = |taint: &Taint| TaintStrength::of(taint) != strength || tolerates(tolerations, taint);
        let compute = || Rc::new(self.select(|destination| self.taints(destination).iter().all(is_harmless)));
        self.tolerated.borrow_mut().entry((tolerations, strength)).or_insert_with(compute).clone()
    }
}
