//! Places pods again where packing has upset what their placement assumed.
//!
//! A pod is placed before it is known which nodes will be ordered. Two things can go wrong: a limit may leave no room
//! for its unit or for one that it relies on, and a node for other pods may add a domain to its spread.

use std::{collections::HashSet, mem};

use super::{LaunchOption, NewNode, Outcome, Simulation};
use crate::model::Pod;

impl<'a> Simulation<'a> {
    pub fn place(&mut self, pods: Vec<&'a Pod>, outcome: &mut Outcome<'a>) {
        loop {
            let mut attempt = self.clone();
            let mut placed = attempt.place_within_ceilings(pods.clone());
            let opened = placed.new_nodes.iter().flat_map(|node| attempt.domains_opened_by(node.candidate));
            let known = self.counts.opened.count_ones(..);
            self.counts.opened.extend(opened);
            if self.counts.opened.count_ones(..) == known {
                placed.new_nodes.iter_mut().for_each(|node| attempt.drop_upsetting_alternatives(node));
                *self = attempt;
                return append(outcome, placed);
            }
        }
    }

    /// Pods that a ceiling shuts out try again once it is used up, as another pool or domain may then be their best.
    fn place_within_ceilings(&mut self, mut pods: Vec<&'a Pod>) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        loop {
            let before = pods.len();
            let (mut placed, is_cut_short) = self.place_once(pods);
            pods = mem::take(&mut placed.unplaced);
            append(&mut outcome, placed);
            if !is_cut_short || pods.len() == before {
                return Outcome { unplaced: pods, ..outcome };
            }
        }
    }

    /// Also returns whether any unit was left out.
    fn place_once(&mut self, mut pods: Vec<&'a Pod>) -> (Outcome<'a>, bool) {
        let mut shut_out = Vec::new();
        loop {
            let mut attempt = self.clone();
            let (mut placed, units) = attempt.place_units(pods.clone(), true);
            let mut merged = Outcome::default();
            attempt.merge_units(units, &mut merged);
            let left_out: HashSet<*const Pod> = merged.unplaced.iter().map(|pod| &raw const **pod).collect();
            shut_out.append(&mut merged.unplaced);
            // Merging checks again the pods of new nodes, but not those on hosts.
            if left_out.is_empty() || !placed.on_existing_nodes.iter().any(|(pod, _)| relies_on_others(pod)) {
                *self = attempt;
                let is_cut_short = !shut_out.is_empty();
                append(&mut placed, Outcome { unplaced: shut_out, ..merged });
                return (placed, is_cut_short);
            }
            pods.retain(|pod| !left_out.contains(&&raw const **pod));
        }
    }

    /// The cells of the domains that were assumed to have no node, and that the candidate is in.
    fn domains_opened_by(&self, candidate: &LaunchOption) -> impl Iterator<Item = usize> {
        let spot = self.scheduler.spots.candidates.element_offset(candidate);
        self.assumed_absent.iter().filter_map(move |&(group, cell)| {
            self.scheduler.topology.groups[group]
                .domains
                .as_ref()?
                .cell(spot?)
                .filter(|own| *own == cell && !self.counts.opened.contains(cell))
        })
    }

    /// A claim lists types and locations apart, so a whole location or type has to go.
    fn drop_upsetting_alternatives(&self, node: &mut NewNode<'a>) {
        let upsets = |other: &&LaunchOption| self.domains_opened_by(other).next().is_some();
        while let Some(upsetting) = node.alternatives.iter().copied().find(upsets).map(|it| &it.offering) {
            if upsetting.location == node.candidate.offering.location {
                node.alternatives.retain(|it| it.offering.server_type.name != upsetting.server_type.name);
            } else {
                node.alternatives.retain(|it| it.offering.location != upsetting.location);
            }
        }
    }
}

fn append<'a>(outcome: &mut Outcome<'a>, mut more: Outcome<'a>) {
    outcome.on_existing_nodes.append(&mut more.on_existing_nodes);
    outcome.new_nodes.append(&mut more.new_nodes);
    outcome.unplaced.append(&mut more.unplaced);
}

fn relies_on_others(pod: &Pod) -> bool {
    let constraints = &pod.profile.constraints;
    !(constraints.spread.is_empty() && constraints.affinity.is_empty())
}
