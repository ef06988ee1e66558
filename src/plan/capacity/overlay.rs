//! Which NodeOverlays are in force, and what they say of a pool's server types.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::offering;
use crate::{
    api::{
        Labels, Meta, NodeOverlay, NodePool, Price,
        condition::{self, Cause},
        labels,
        names::label,
        node_class::ZoneStyle,
        node_overlay::OverlayStatus,
    },
    model::{
        Snapshot,
        amounts::{self, NamedAmounts},
        cloud::ServerType,
        fleet::StateNode,
    },
};

pub struct Overlays<'a> {
    snapshot: &'a Snapshot,
    /// Where several match, the earliest counts.
    in_force: Vec<&'a NodeOverlay>,
    /// Why each of the others is ignored, by its name.
    pub problems: BTreeMap<&'a str, Cause>,
}

/// What an overlay sets on one server type of one pool. Two overlays of one weight must not set the same.
#[derive(PartialEq, Eq, Hash)]
enum OverlaidValue<'a> {
    PriceIn(&'a str),
    Resource(&'a str),
}

impl<'a> Overlays<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut all: Vec<&NodeOverlay> = snapshot.overlays.values().map(|overlay| &**overlay).collect();
        // As in Karpenter, of equal weights the later name comes first.
        all.sort_by_key(|overlay| Reverse((overlay.spec.weight, overlay.name())));
        let mut overlays = Self { snapshot, in_force: Vec::new(), problems: BTreeMap::new() };
        let nodes = if all.is_empty() { Vec::new() } else { possible_nodes(snapshot) };
        let mut setters = HashMap::new();
        for overlay in all {
            if let Err(problem) = overlay.spec.validate() {
                overlays.problems.insert(overlay.name(), Cause::new("RuntimeValidation", problem));
                continue;
            }
            let mut values = Vec::new();
            for (pool, server_type, location, _) in nodes.iter().filter(|(.., labels)| matches(overlay, labels)) {
                let price = overlay.spec.sets_price().then_some(OverlaidValue::PriceIn(location));
                let own = overlay.spec.capacity.keys().map(|name| OverlaidValue::Resource(name)).chain(price);
                values.extend(own.map(|value| (overlay.spec.weight, *pool, *server_type, value)));
            }
            if let Some(((_, pool, server_type, value), other)) = values.iter().find_map(|it| setters.get_key_value(it))
            {
                let what = if let OverlaidValue::Resource(name) = value { name } else { "the price" };
                let problem = format!(
                    "NodeOverlay {other} has the same weight, and also sets {what} of {server_type} in NodePool {pool}; \
                     give one of them another spec.weight"
                );
                overlays.problems.insert(overlay.name(), Cause::new("Conflict", problem));
            } else {
                setters.extend(values.into_iter().map(|value| (value, overlay.name())));
                overlays.in_force.push(overlay);
            }
        }
        overlays
    }

    fn matching(&self, pool: &NodePool, server_type: &ServerType, location: &str) -> Vec<&'a NodeOverlay> {
        if self.in_force.is_empty() {
            return Vec::new();
        }
        let labels = labels_of(pool, server_type, location);
        self.in_force.iter().copied().filter(|overlay| matches(overlay, &labels)).collect()
    }

    /// The overlay that prices the offering.
    pub fn pricing(&self, pool: &NodePool, server_type: &ServerType, location: &str) -> Option<&'a NodeOverlay> {
        self.matching(pool, server_type, location).into_iter().find(|overlay| overlay.spec.sets_price())
    }

    /// What to rank a node by that really costs `real`.
    pub fn price_of(&self, node: &StateNode, real: Price) -> Price {
        let overlaid = || {
            let pool = node.pool.filter(|_| !self.in_force.is_empty())?;
            let server_type = self.snapshot.catalogue.server_type(node.server_type()?)?;
            self.pricing(pool, server_type, node.location()?)?.spec.price_for(real)
        };
        overlaid().unwrap_or(real)
    }

    /// The same for its own price, or nothing if that is unknown.
    pub fn price_or_zero(&self, node: &StateNode) -> Price {
        node.price(self.snapshot).map(|real| self.price_of(node, real)).unwrap_or_default()
    }

    /// As in Karpenter, a match in one location gives the capacity to the server type in all of them.
    pub fn capacity(&self, pool: &NodePool, server_type: &str) -> NamedAmounts {
        let mut capacity = NamedAmounts::new();
        if !self.in_force.is_empty()
            && let Some(class) = self.snapshot.class(pool.class_name())
            && let Some(server_type) = self.snapshot.catalogue.server_type(server_type)
        {
            let places: Vec<Labels> = class.spec.locations.iter().map(|it| labels_of(pool, server_type, it)).collect();
            let matching = self.in_force.iter().filter(|overlay| places.iter().any(|it| matches(overlay, it)));
            for (name, amount) in matching.flat_map(|overlay| &overlay.spec.capacity) {
                capacity.entry(name.clone()).or_insert_with(|| amounts::parse(name, &amount.0));
            }
        }
        capacity
    }

    /// A warning for each overlay that changes nothing, with its name.
    pub fn warnings(&self) -> Vec<(&'a str, String)> {
        let ignored = self.problems.iter().map(|(name, cause)| (*name, format!("it is ignored: {}", cause.message)));
        let nodes = if self.in_force.is_empty() { Vec::new() } else { possible_nodes(self.snapshot) };
        let idle = self.in_force.iter().filter(|overlay| !nodes.iter().any(|(.., labels)| matches(overlay, labels)));
        let message = "spec.requirements match no server type of any NodePool; `zimmerer types` lists them";
        ignored.chain(idle.map(|overlay| (overlay.name(), message.to_owned()))).collect()
    }

    pub fn status(&self, overlay: &NodeOverlay) -> OverlayStatus {
        let mut status = overlay.status.clone().unwrap_or_default();
        let (generation, now) = (overlay.generation(), self.snapshot.now);
        let checked = self.problems.get(overlay.name()).cloned().map_or(Ok(()), Err);
        status.conditions.set(condition::VALIDATION_SUCCEEDED, checked.into(), generation, now);
        status.conditions.summarize(&[condition::VALIDATION_SUCCEEDED], generation, now);
        status
    }
}

/// The names of each pool, server type and location, with the labels that overlays see.
fn possible_nodes(snapshot: &Snapshot) -> Vec<(&str, &str, &str, Labels)> {
    let mut nodes = Vec::new();
    for pool in snapshot.pools.values() {
        for location in snapshot.class(pool.class_name()).iter().flat_map(|class| &class.spec.locations) {
            let sold = snapshot.catalogue.server_types.iter().filter(|it| it.locations.contains_key(location));
            nodes.extend(sold.map(|it| (pool.name(), &*it.name, &**location, labels_of(pool, it, location))));
        }
    }
    nodes
}

fn labels_of(pool: &NodePool, server_type: &ServerType, location: &str) -> Labels {
    let mut all = pool.spec.template.metadata.labels.clone();
    all.extend(offering::labels_of(server_type, location, ZoneStyle::Location));
    all.extend(labels([(label::POOL, pool.name()), (label::CLASS, pool.class_name())]));
    all
}

fn matches(overlay: &NodeOverlay, labels: &Labels) -> bool {
    overlay.spec.requirements.iter().all(|requirement| offering::meets(requirement, labels))
}
