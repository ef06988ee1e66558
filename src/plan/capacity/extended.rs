//! The extended resources and huge pages that a pool's new nodes will have: as its Nodes report, or as overlays say.

use std::collections::BTreeMap;

use super::{SETTLING, allocatable::Size, overlay::Overlays};
use crate::{
    api::{NodePool, Quantity, spending_records::ExtendedResourceRecord},
    model::{
        Amounts, Node,
        amounts::{MEMORY, NamedAmounts},
        fleet::Fleet,
    },
};

const HUGE_PAGES: &str = "hugepages-";

pub fn quantity(name: &str, amount: i64) -> Quantity {
    if name.starts_with(HUGE_PAGES) { Quantity::of_bytes(amount) } else { Quantity(amount.to_string()) }
}

/// What the pool has on record, updated with its nodes. Of each server type, the newest node that has settled says what
/// is true. One that is still settling may not have its device plugins yet, and can only add to that.
pub fn learn(fleet: &Fleet, pool: &NodePool) -> ExtendedResourceRecord {
    let witnesses = fleet.in_pool(pool).filter(|it| !it.is_deleting());
    let witnesses = witnesses.filter_map(|it| Some((it.server_type()?, it.node.filter(|node| node.ready)?)));
    let mut witnesses: Vec<(&str, &Node)> = witnesses.collect();
    let mut record = ExtendedResourceRecord::of(pool);
    if record.is_empty() && witnesses.iter().all(|(_, node)| reported(node).next().is_none()) {
        return record;
    }
    witnesses.sort_by_key(|(_, node)| node.created);
    for (server_type, node) in witnesses {
        let own = reported(node).map(|(name, amount)| (name.clone(), amount));
        if fleet.snapshot.has_passed(node.created, SETTLING) {
            record.0.insert(server_type.to_owned(), own.collect());
        } else {
            own.for_each(|(name, amount)| _ = record.0.entry(server_type.to_owned()).or_default().insert(name, amount));
        }
    }
    if record.is_empty() { ExtendedResourceRecord::default() } else { record }
}

fn reported(node: &Node) -> impl Iterator<Item = (&String, i64)> {
    node.extended.iter().map(|(name, amount)| (name, *amount)).filter(|(_, amount)| *amount > 0)
}

/// The best estimate for each server type of one pool.
pub struct ExtendedResources<'a> {
    pool: &'a NodePool,
    overlays: &'a Overlays<'a>,
    learned: BTreeMap<String, NamedAmounts>,
    /// What all the server types that have been seen have in common.
    of_unseen_types: NamedAmounts,
}

impl<'a> ExtendedResources<'a> {
    pub fn new(fleet: &Fleet, pool: &'a NodePool, overlays: &'a Overlays<'a>) -> Self {
        let learned = learn(fleet, pool).0;
        let least = |name: &String| learned.values().map(|seen| seen.get(name).copied()).min().flatten();
        // An overlay that names a resource says which server types have it.
        let overlaid: NamedAmounts = learned.keys().flat_map(|seen| overlays.capacity(pool, seen)).collect();
        let names = learned.values().take(1).flat_map(NamedAmounts::keys).filter(|name| !overlaid.contains_key(*name));
        let of_unseen_types = names.filter_map(|name| Some((name.clone(), least(name)?))).collect();
        Self { pool, overlays, learned, of_unseen_types }
    }

    fn learned(&self, server_type: &str) -> &NamedAmounts {
        self.learned.get(server_type).unwrap_or(&self.of_unseen_types)
    }

    /// An overlay has the last word on the resources that it names.
    pub fn of(&self, server_type: &str) -> NamedAmounts {
        let mut resources = self.learned(server_type).clone();
        resources.extend(self.overlays.capacity(self.pool, server_type));
        resources
    }

    /// Huge pages come out of the memory. Those that Nodes have reported are out of the learned size already.
    pub fn less_huge_pages(&self, server_type: &str, size: Size) -> Size {
        let huge_pages = |resources: &NamedAmounts| {
            let sizes = resources.iter().filter(|(name, _)| name.starts_with(HUGE_PAGES));
            sizes.fold(0, |sum: i64, (_, amount)| sum.saturating_add(*amount))
        };
        let added = (huge_pages(&self.of(server_type)) - huge_pages(self.learned(server_type))).max(0);
        Size { allocatable: size.allocatable.less(Amounts::default().with(MEMORY, added)), ..size }
    }
}
