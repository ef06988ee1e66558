//! The two spellings of a zone. Hetzner's cloud controller manager writes `fsn1-dc14` or nothing; where it writes
//! nothing we write `fsn1`, as the Go providers do.

use super::{Node, Snapshot, fleet::Fleet};
use crate::api::{
    HCloudNodeClass, Meta, NodeClaim,
    names::{annotation, label, taint},
    node_class::ZoneStyle,
};

pub fn name(location: &str, style: ZoneStyle) -> String {
    let datacenter = match (style, location) {
        (ZoneStyle::Datacenter, "fsn1") => "-dc14",
        (ZoneStyle::Datacenter, "nbg1") => "-dc3",
        (ZoneStyle::Datacenter, "hel1") => "-dc2",
        (ZoneStyle::Datacenter, "ash" | "hil" | "sin") => "-dc1",
        _ => "",
    };
    format!("{location}{datacenter}")
}

pub fn location(zone: &str) -> &str {
    zone.split_once("-dc").map_or(zone, |(location, _)| location)
}

pub fn location_of(claim: &NodeClaim) -> Option<&str> {
    claim.label(label::REGION).or(claim.label(label::ZONE).map(location))
}

/// How a Node's zone is spelled, once the cloud controller manager has initialized it.
fn style_of(node: &Node) -> Option<ZoneStyle> {
    if node.server_id.is_none() || node.has_taint(taint::CLOUD_UNINITIALIZED) {
        return None;
    }
    let is_datacenter = node.labels.get(label::ZONE).is_some_and(|zone| location(zone) != zone);
    Some(if is_datacenter { ZoneStyle::Datacenter } else { ZoneStyle::Location })
}

/// The style of the newest Node that we launched ourselves. The Go providers overwrite the label, so their Nodes
/// prove nothing.
pub fn observed(fleet: &Fleet) -> Option<ZoneStyle> {
    let ours = fleet
        .state_nodes
        .iter()
        .filter(|it| it.claim.is_some_and(|claim| claim.annotation(annotation::SIZING).is_some()));
    let styles = ours.filter_map(|it| it.node).filter_map(|node| Some((node.created, style_of(node)?)));
    styles.max_by_key(|(created, _)| *created).map(|(_, style)| style)
}

/// The style that the next Node will carry.
pub fn expected(fleet: &Fleet, class: &HCloudNodeClass) -> ZoneStyle {
    let remembered = || class.status.as_ref()?.learned.zone_style;
    let of_other_nodes = || {
        let styles = fleet.snapshot.nodes.values().filter_map(|node| style_of(node));
        styles.min_by_key(|style| *style != ZoneStyle::Datacenter)
    };
    observed(fleet).or_else(remembered).or_else(of_other_nodes).unwrap_or_else(|| asked_for(fleet.snapshot))
}

/// With no Node to go by, trust the pods' spelling. If they are wrong, the first launch shows it.
fn asked_for(snapshot: &Snapshot) -> ZoneStyle {
    let terms = snapshot.pods.values().filter(|pod| pod.is_waiting()).flat_map(|pod| &pod.profile.constraints.nodes);
    let mut zones = terms.flatten().flatten().filter(|term| term.key == label::ZONE).flat_map(|term| &term.values);
    if zones.any(|zone| snapshot.catalogue.locations.contains_key(zone)) {
        ZoneStyle::Location
    } else {
        ZoneStyle::Datacenter
    }
}
