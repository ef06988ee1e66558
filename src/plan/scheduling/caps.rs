//! Keeps the new nodes of a simulation within limits, quotas and launch back-off.

use super::{LaunchOption, NewNode, Outcome, Simulation, launch_option::OptionIndex, pack::ContainerLimit};
use crate::{
    model::{
        fleet::{Fleet, NodeIndex},
        index::IndexVec,
    },
    plan::capacity::{cap::Cap, usage::Usage},
};

/// A cap, with what each launch option takes from it.
pub struct CapCosts<'a> {
    cap: Cap<'a>,
    costs: IndexVec<OptionIndex, i64>,
}

/// What is left of a cap in one simulation.
#[derive(Clone)]
pub struct CapBalance<'a> {
    of: &'a CapCosts<'a>,
    remaining: i64,
}

impl<'a> CapCosts<'a> {
    pub fn all(fleet: &Fleet<'a>, options: &[LaunchOption<'a>]) -> Vec<Self> {
        let usages: Vec<Usage> = options.iter().map(|it| Usage::of_offering(Some(it.pool), &it.offering)).collect();
        let with_costs = |cap: Cap<'a>| Self { costs: usages.iter().map(|usage| cap.cost(usage)).collect(), cap };
        Cap::on_new_claims(fleet).into_iter().map(with_costs).collect()
    }

    pub fn balance(&'a self) -> CapBalance<'a> {
        CapBalance { of: self, remaining: self.cap.remaining() }
    }
}

impl<'a> CapBalance<'a> {
    pub fn for_packer(&self) -> ContainerLimit<'a> {
        ContainerLimit { cost: &self.of.costs, remaining: self.remaining }
    }
}

impl<'a> Simulation<'a> {
    /// The first cap that has no room for another node of this option.
    pub(super) fn exceeded_cap(&self, option: OptionIndex) -> Option<&'a Cap<'a>> {
        let exceeded = self.caps.iter().find(|cap| cap.of.costs[option] > cap.remaining.max(0))?;
        Some(&exceeded.of.cap)
    }

    /// Takes a new node's share from the caps if they all have room for it, and returns whether they had.
    pub(super) fn charge(&mut self, option: OptionIndex) -> bool {
        if self.exceeded_cap(option).is_some() {
            return false;
        }
        for cap in &mut self.caps {
            cap.remaining -= cap.of.costs[option];
        }
        true
    }

    /// Undoes `charge` for a new node that is not needed after all.
    pub(super) fn cancel_charge(&mut self, option: OptionIndex) {
        for cap in &mut self.caps {
            cap.remaining += cap.of.costs[option];
        }
    }

    /// Charges the caps for new nodes that were planned in a copy of this simulation.
    pub fn charge_for(&mut self, outcome: &Outcome) {
        for node in &outcome.new_nodes {
            self.charge_for_node(node);
        }
    }

    pub fn charge_for_node(&mut self, node: &NewNode) {
        self.charge(node.option.index);
    }

    /// Gives back the room that deleting the node would free in limits and quotas. It never lifts a launch back-off.
    pub fn refund(&mut self, node: NodeIndex) {
        let fleet = self.scheduler.fleet;
        let deleted = Usage::of_node(fleet, &fleet[node]);
        for cap in &mut self.caps {
            cap.remaining = cap.of.cap.remaining_after_deleting(cap.remaining, &deleted);
        }
    }
}
