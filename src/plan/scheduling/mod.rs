//! Finds room for pods, under the rules that kube-scheduler applies.
//!
//! A *spot* is somewhere a pod could run: a `LaunchOption`, which can be ordered, or a `ExistingNode`, which exists or is on its
//! way. Pods are placed one at a time. Each goes onto a host if it can, and otherwise becomes a *unit*: a node of its
//! own in a definite topology domain, whose server type is still open. The packer then merges units into priced
//! nodes, which can break only the rules about sharing a node, and those it knows as a `Tally`.

mod existing_node;
mod explain;
mod launch_option;
mod new_node;
pub mod pack;
mod requirements;
mod settle;
mod simulation;
mod spots;
mod topology;

pub use existing_node::{format_reservations, parse_reservations};
pub use explain::Refusal;
pub use launch_option::LaunchOption;
pub use new_node::NewNode;
pub use simulation::{Outcome, Simulation};

use self::{pack::Container, requirements::PodGroups, spots::Spots, topology::Topology};
use super::capacity::{cap::Cap, usage::Usage};
use crate::model::{Pod, fleet::Fleet};

pub struct Scheduler<'a> {
    pub fleet: &'a Fleet<'a>,
    spots: Spots<'a>,
    topology: Topology<'a>,
    needs: PodGroups<'a>,
    /// By candidate.
    containers: Vec<Container>,
    /// Each with what every candidate takes from it.
    ceilings: Vec<(Cap<'a>, Vec<i64>)>,
    /// Whether any pool has `minValues` that must be met.
    has_min_values: bool,
}

impl<'a> Scheduler<'a> {
    /// `pods` are all those that any trial may place.
    pub fn new(fleet: &'a Fleet<'a>, pods: &[&'a Pod]) -> Self {
        let spots = Spots::new(fleet, pods);
        let topology = Topology::new(fleet, &spots, pods);
        let container =
            |candidate: &LaunchOption| Container { price: candidate.offering.price.0, room: candidate.room };
        let uses: Vec<Usage> =
            spots.candidates.iter().map(|it| Usage::of_offering(Some(it.pool), &it.offering)).collect();
        let with_costs = |ceiling: Cap<'a>| {
            let costs = uses.iter().map(|used| ceiling.cost(used)).collect();
            (ceiling, costs)
        };
        let mut requirements = fleet.snapshot.pools.values().flat_map(|pool| &pool.spec.template.spec.requirements);
        Self {
            fleet,
            has_min_values: !fleet.snapshot.policy.relaxes_min_values && requirements.any(|it| it.min_values.is_some()),
            containers: spots.candidates.iter().map(container).collect(),
            ceilings: Cap::on_new_claims(fleet).into_iter().map(with_costs).collect(),
            needs: PodGroups::default(),
            topology,
            spots,
        }
    }
}
