//! Candidates and hosts under one numbering, so that the places where a pod may run are a set of bits.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use fixedbitset::FixedBitSet;

use super::{
    existing_node::{self, ExistingNode},
    launch_option::{self, LaunchOption},
};
use crate::{
    api::{Labels, Meta, Requirement, Taint, taint::Effect},
    model::{
        Pod,
        fleet::Fleet,
        pod::{Toleration, tolerates},
    },
};

pub type Spot = usize;
type Cache<K> = RefCell<HashMap<K, Rc<FixedBitSet>>>;

/// Candidates come first, so that a candidate's index is its spot.
pub struct Spots<'a> {
    pub candidates: Vec<LaunchOption<'a>>,
    /// In the order of the fleet's members.
    pub hosts: Vec<ExistingNode<'a>>,
    /// For each candidate, those that differ from it only in location.
    twins: Vec<Rc<Vec<Spot>>>,
    matching: Cache<&'a [Vec<Requirement>]>,
    tolerated: Cache<(&'a [Toleration], bool)>,
}

impl<'a> Spots<'a> {
    pub fn new(fleet: &'a Fleet<'a>, pods: &[&'a Pod]) -> Self {
        let daemons: Vec<&Pod> = fleet.daemons().iter().collect();
        let candidates = launch_option::all(fleet, pods, &daemons);
        let mut families: HashMap<_, Vec<Spot>> = HashMap::new();
        for (spot, it) in candidates.iter().enumerate() {
            families.entry((it.pool.name(), &it.offering.server_type.name, &it.chosen_labels)).or_default().push(spot);
        }
        let mut twins = vec![Rc::default(); candidates.len()];
        for family in families.into_values().map(Rc::new) {
            family.iter().for_each(|spot| twins[*spot] = family.clone());
        }
        Self {
            candidates,
            twins,
            hosts: existing_node::all(fleet, &daemons),
            matching: Cache::default(),
            tolerated: Cache::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.candidates.len() + self.hosts.len()
    }

    pub fn of_existing_node(&self, host: usize) -> Spot {
        self.candidates.len() + host
    }

    pub fn twin(&self, candidate: Spot, location: &str) -> Option<Spot> {
        self.twins[candidate].iter().copied().find(|twin| self.candidates[*twin].offering.location == location)
    }

    pub fn labels(&self, spot: Spot) -> &Labels {
        self.candidates.get(spot).map_or_else(|| &self.hosts[spot - self.candidates.len()].labels, |it| &it.labels)
    }

    pub fn taints(&self, spot: Spot) -> &[Taint] {
        self.candidates
            .get(spot)
            .map_or_else(|| &*self.hosts[spot - self.candidates.len()].taints, LaunchOption::taints)
    }

    pub fn select(&self, keep: impl Fn(Spot) -> bool) -> FixedBitSet {
        let mut set = FixedBitSet::with_capacity(self.len());
        set.extend((0..self.len()).filter(|spot| keep(*spot)));
        set
    }

    /// The spots that meet all the requirements of one of the terms.
    pub fn matching(&self, terms: &'a [Vec<Requirement>]) -> Rc<FixedBitSet> {
        let matches = |spot| terms.iter().any(|term| term.iter().all(|it| it.matches(self.labels(spot))));
        self.matching.borrow_mut().entry(terms).or_insert_with(|| Rc::new(self.select(matches))).clone()
    }

    /// The spots whose taints are tolerated: the binding ones, or else the `PreferNoSchedule` ones.
    pub fn tolerated(&self, tolerations: &'a [Toleration], binding: bool) -> Rc<FixedBitSet> {
        let bearable =
            |taint: &Taint| (taint.effect == Effect::PreferNoSchedule) == binding || tolerates(tolerations, taint);
        let compute = || Rc::new(self.select(|spot| self.taints(spot).iter().all(bearable)));
        self.tolerated.borrow_mut().entry((tolerations, binding)).or_insert_with(compute).clone()
    }
}
