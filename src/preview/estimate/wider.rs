//! What each choice that the estimate does not make by itself would save.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    api::{
        Price,
        names::{annotation, label},
    },
    model::{Snapshot, fleet::Fleet},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WiderChoice {
    /// `architecture`, `cpuType`, `location`, `stock` or `oldPrices`.
    pub choice: &'static str,
    pub description: String,
    /// The cost with this choice alone.
    pub monthly: Price,
    /// Beyond the estimate's own saving.
    pub monthly_saving: Price,
}

/// Edits the snapshot and describes that, or returns `None` if there is nothing to widen.
type Widening = fn(&mut Snapshot) -> Option<String>;

const CHOICES: [(&str, Widening); 5] = [
    ("architecture", both_architectures),
    ("cpuType", shared_cpus),
    ("location", whole_network_zones),
    ("stock", all_in_stock),
    ("oldPrices", old_servers_at_list_price),
];

/// `price` gives the monthly cost that a snapshot comes to in the end, which for `end` itself is `monthly`.
pub fn priced(end: &Snapshot, monthly: Price, price: impl Fn(&Snapshot) -> Price) -> Vec<WiderChoice> {
    let of_choice = |(choice, widen): (&'static str, Widening)| {
        let mut widened = end.clone();
        let description = widen(&mut widened)?;
        let with_it = price(&widened);
        Some(WiderChoice { choice, description, monthly: with_it, monthly_saving: monthly - with_it })
    };
    CHOICES.into_iter().filter_map(of_choice).collect()
}

/// Returns whether some pool lacked the value.
fn allow(snapshot: &mut Snapshot, key: &str, value: &str) -> bool {
    let mut was_lacking = false;
    for (name, mut pool) in snapshot.pools.clone() {
        let requirements = &mut Arc::make_mut(&mut pool).spec.template.spec.requirements;
        for requirement in requirements.iter_mut().filter(|it| it.key == key && !it.accepts(Some(value))) {
            requirement.values.push(value.to_owned());
            was_lacking = true;
        }
        snapshot.pools.insert(name, pool);
    }
    was_lacking
}

fn both_architectures(snapshot: &mut Snapshot) -> Option<String> {
    let added: Vec<&str> = ["amd64", "arm64"].into_iter().filter(|it| allow(snapshot, label::ARCH, it)).collect();
    (!added.is_empty()).then(|| format!("Allow {} for every worker, if your images run there", added.join(" and ")))
}

fn shared_cpus(snapshot: &mut Snapshot) -> Option<String> {
    allow(snapshot, label::CPU_TYPE, "shared").then(|| "Allow shared CPUs where dedicated ones run today".to_owned())
}

/// A private network does not reach beyond its zone.
fn whole_network_zones(snapshot: &mut Snapshot) -> Option<String> {
    let zones = &snapshot.catalogue.clone().locations;
    let mut added = Vec::new();
    for (name, mut class) in snapshot.classes.clone() {
        let own = &mut Arc::make_mut(&mut class).spec.locations;
        for (location, zone) in zones {
            if !own.contains(location) && own.iter().any(|it| zones.get(it) == Some(zone)) {
                own.push(location.clone());
                added.extend((!added.contains(location)).then(|| location.clone()));
            }
        }
        snapshot.classes.insert(name, class);
    }
    (!added.is_empty()).then(|| format!("Allow the locations {}", added.join(", ")))
}

fn all_in_stock(snapshot: &mut Snapshot) -> Option<String> {
    if super::assumptions::sold_out(snapshot).is_empty() {
        return None;
    }
    let server_types = &mut Arc::make_mut(&mut snapshot.catalogue).server_types;
    for listing in server_types.iter_mut().flat_map(|server_type| server_type.locations.values_mut()) {
        listing.flagged_sold_out = false;
    }
    Some("Wait until the sold-out server types are back".to_owned())
}

fn old_servers_at_list_price(snapshot: &mut Snapshot) -> Option<String> {
    let before = snapshot.clone();
    let mut description = None;
    for node in Fleet::new(&before).state_nodes.iter().filter(|node| node.known_price(&before).is_none()) {
        if let (Some(claim), Some(price)) = (snapshot.claims.get_mut(node.name()), node.price(&before)) {
            let annotations = Arc::make_mut(claim).metadata.annotations.get_or_insert_default();
            annotations.insert(annotation::HOURLY_PRICE.to_owned(), format!("{price:.6}"));
            description = Some("Replace the old servers too, if they do cost today's list price".to_owned());
        }
    }
    description
}
