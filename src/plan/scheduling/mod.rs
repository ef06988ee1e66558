//! Finds room for pods, under the rules that kube-scheduler applies.
//!
//! A pod's destination is either an `ExistingNode`, which runs or is in flight, or a `LaunchOption`, which could be
//! launched. Scheduling has two phases:
//!
//! 1. Pods are placed one at a time. Each goes onto an existing node if it can. Otherwise it becomes a `PackingUnit`,
//!    whose topology domains are fixed but whose server type is still open.
//! 2. The packer merges the units into the cheapest set of new nodes. Merging can only break rules about sharing a
//!    node, and the packer knows those as a `Tally`.

mod buffer_room;
mod caps;
mod destinations;
mod existing_node;
mod explain;
mod launch_option;
mod new_node;
pub mod overhead;
pub mod pack;
mod packing_unit;
mod requirements;
mod retry;
mod simulation;
mod topology;

use std::{cell::OnceCell, collections::HashMap};

pub use existing_node::format_reservations;
pub use explain::UnschedulableReason;
pub use launch_option::{LaunchOption, runs_on};
pub use new_node::NewNode;
pub use simulation::{Outcome, Simulation};

use self::{
    caps::CapCosts,
    destinations::Destinations,
    pack::{Container, Containers},
    requirements::PodGroups,
    topology::Topology,
};
use crate::{
    model::{
        Pod,
        fleet::{Fleet, NodeIndex},
    },
    plan::capacity::{launch_backoff::PodBackoff, overlay::Overlays},
};

/// What all simulations on one fleet share.
pub struct Scheduler<'a> {
    pub fleet: &'a Fleet<'a>,
    pub overlays: Overlays<'a>,
    destinations: Destinations<'a>,
    topology: Topology<'a>,
    pod_groups: PodGroups<'a>,
    /// The launch options as the packer sees them.
    containers: Containers,
    has_container_tallies: bool,
    caps: Vec<CapCosts<'a>>,
    pod_backoffs: Vec<PodBackoff<'a>>,
    /// By `Pod::shape`, the nodes that were launched for pods which keep to them however late they come, and for how many.
    lasting_reservations: HashMap<u32, Vec<(NodeIndex, u32)>>,
    sole_users: OnceCell<HashMap<(&'a str, &'a str), &'a Pod>>,
    /// Whether any pool has `minValues` that must be met.
    has_min_values: bool,
}

impl<'a> Scheduler<'a> {
    /// `pods` are all those that any simulation may place.
    pub fn new(fleet: &'a Fleet<'a>, pods: &[&'a Pod]) -> Self {
        let overlays = Overlays::new(fleet.snapshot);
        let destinations = Destinations::new(fleet, pods, &overlays);
        let topology = Topology::new(fleet, &destinations, pods);
        let container = |option: &LaunchOption<'a>| Container {
            price: option.offering.price.0,
            room: option.room,
            tally: topology.tally_of(&option.offering.extended, option.daemons.iter().copied()),
        };
        let containers: Containers = destinations.options.iter().map(container).collect();
        let mut requirements = fleet.snapshot.pools.values().flat_map(|pool| &pool.spec.template.spec.requirements);
        Self {
            fleet,
            overlays,
            lasting_reservations: existing_node::lasting_reservations(fleet, pods),
            sole_users: OnceCell::new(),
            pod_groups: PodGroups::default(),
            has_container_tallies: containers.iter().any(|it| !it.tally.is_empty()),
            containers,
            caps: CapCosts::all(fleet, &destinations.options),
            pod_backoffs: PodBackoff::all(fleet),
            has_min_values: !fleet.snapshot.policy.relaxes_min_values && requirements.any(|it| it.min_values.is_some()),
            destinations,
            topology,
        }
    }
}
