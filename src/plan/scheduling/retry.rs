//! Runs both phases of scheduling, and repeats them where packing has upset what the first phase assumed.
//!
//! A pod is placed before it is known which nodes will be launched. Two things can go wrong: a cap may leave no room
//! for its unit or for one that it relies on, and a node for other pods may add a domain to its topology spread.

use std::{collections::HashSet, mem};

use super::{
    LaunchOption, NewNode, Outcome, Simulation, destinations::Destination, pack::GroupIndex, simulation::NewNodes,
    topology::DomainIndex,
};
use crate::model::Pod;

impl<'a> Simulation<'a> {
    /// Places pods on existing nodes and on new ones.
    pub fn place(&mut self, pods: Vec<&'a Pod>, outcome: &mut Outcome<'a>) {
        loop {
            let mut attempt = self.clone();
            let mut placed = attempt.place_within_caps(pods.clone());
            let added = placed.new_nodes.iter().flat_map(|node| attempt.domains_added_by(node.option));
            let known = self.counts.added_domains.count();
            self.counts.added_domains.extend(added);
            if self.counts.added_domains.count() == known {
                for node in &mut placed.new_nodes {
                    attempt.drop_alternatives_that_add_domains(node);
                }
                *self = attempt;
                outcome.append(placed);
                return;
            }
        }
    }

    /// Pods that a cap leaves out try again once it is used up, as another pool or domain may then be their best.
    fn place_within_caps(&mut self, mut pods: Vec<&'a Pod>) -> Outcome<'a> {
        let mut outcome = Outcome::default();
        loop {
            let before = pods.len();
            let (mut placed, has_left_units_out) = self.place_and_pack(pods);
            pods = mem::take(&mut placed.unplaced);
            outcome.append(placed);
            if !has_left_units_out || pods.len() == before || self.is_too_expensive {
                return Outcome { unplaced: pods, ..outcome };
            }
        }
    }

    /// Also returns whether packing left any unit out.
    fn place_and_pack(&mut self, mut pods: Vec<&'a Pod>) -> (Outcome<'a>, bool) {
        let mut all_left_out = Vec::new();
        loop {
            let mut attempt = self.clone();
            let (mut placed, units) = attempt.place_pods(pods.clone(), NewNodes::Allowed);
            let merged = attempt.merge_units(units);
            all_left_out.extend(&merged.unplaced);
            // Merging checks the pods of new nodes again, but not those on existing nodes.
            if merged.unplaced.is_empty()
                || attempt.is_too_expensive
                || !placed.on_existing_nodes.iter().any(|(pod, _)| self.relies_on_others(pod))
            {
                *self = attempt;
                let has_left_units_out = !all_left_out.is_empty();
                placed.append(Outcome { unplaced: all_left_out, ..merged });
                return (placed, has_left_units_out);
            }
            let left_out: HashSet<_> = merged.unplaced.iter().map(|pod| pod.namespace_and_name()).collect();
            pods.retain(|pod| !left_out.contains(&pod.namespace_and_name()));
        }
    }

    fn relies_on_others(&self, pod: &Pod) -> bool {
        !self.scheduler.fleet.spread_of(pod).is_empty() || !pod.profile.constraints.affinity.is_empty()
    }

    /// The domains that were assumed to have no node, and that the launch option is in.
    fn domains_added_by(&self, option: &LaunchOption) -> impl Iterator<Item = DomainIndex> {
        let destination = Destination::from(option.index);
        let is_added = move |&&(group, domain): &&(GroupIndex, DomainIndex)| {
            self.scheduler.topology.groups[group].domain_of(destination) == Some(domain)
                && !self.counts.added_domains.contains(domain)
        };
        self.assumed_absent.iter().filter(is_added).map(|(_, domain)| *domain)
    }

    /// A claim lists types and locations separately, so a whole location or type has to go.
    fn drop_alternatives_that_add_domains(&self, node: &mut NewNode<'a>) {
        let adds_domain = |option: &&LaunchOption| self.domains_added_by(option).next().is_some();
        while let Some(LaunchOption { offering, .. }) = node.alternatives.iter().copied().find(adds_domain) {
            if offering.location == node.option.offering.location {
                node.alternatives.retain(|it| it.offering.server_type.name != offering.server_type.name);
            } else {
                node.alternatives.retain(|it| it.offering.location != offering.location);
            }
        }
    }
}

impl Outcome<'_> {
    fn append(&mut self, mut more: Self) {
        self.on_existing_nodes.append(&mut more.on_existing_nodes);
        self.new_nodes.append(&mut more.new_nodes);
        self.unplaced.append(&mut more.unplaced);
    }
}
