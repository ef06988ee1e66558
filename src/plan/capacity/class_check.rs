//! Checks a class against what the Hetzner project holds. Each cause names the field at fault.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    api::{
        condition::Cause,
        node_class::{ClassSpec, ImageSelector, ResolvedImage},
        selector::ResourceKind,
    },
    model::cloud::{Catalogue, Image, Network},
};

pub fn locations(spec: &ClassSpec, catalogue: &Catalogue) -> Result<(), Cause> {
    let Some(unknown) = spec.locations.iter().find(|location| !catalogue.locations.contains_key(*location)) else {
        return Ok(());
    };
    let known: Vec<&str> = catalogue.locations.keys().map(String::as_str).collect();
    Err(Cause::new("LocationNotFound", format!("spec.locations: Hetzner has no {unknown:?}; use {}", known.join(", "))))
}

pub fn network(spec: &ClassSpec, id: i64, network: Option<&Network>, catalogue: &Catalogue) -> Result<(), Cause> {
    let field = spec.field_of(ResourceKind::Network);
    let network = network.ok_or_else(|| {
        Cause::new("NetworkNotFound", format!("spec.{field}: the token's project has no network {id}; correct it"))
    })?;
    let wanted = spec.subnet.as_ref().map(|subnet| subnet.parse::<Ipv4Net>().ok());
    let is_wanted = |range: &String| wanted.is_none_or(|wanted| wanted.is_some() && wanted == range.parse().ok());
    if let Some(subnet) = &spec.subnet
        && !network.subnets.iter().any(|(range, _)| is_wanted(range))
    {
        let ranges: Vec<&str> = network.subnets.iter().map(|(range, _)| range.as_str()).collect();
        let message = format!("spec.subnet: network {id} has no subnet {subnet}; use one of [{}]", ranges.join(", "));
        return Err(Cause::new("SubnetNotFound", message));
    }
    for (location, zone) in spec.locations.iter().filter_map(|location| catalogue.locations.get_key_value(location)) {
        if !network.subnets.iter().any(|(range, its_zone)| is_wanted(range) && its_zone == zone) {
            let field = if spec.subnet.is_some() { "subnet" } else { field };
            let message = format!(
                "spec.{field}: no subnet is in zone {zone}, which {location} needs; add one or drop the location"
            );
            return Err(Cause::new("SubnetNotFound", message));
        }
    }
    Ok(())
}

/// Whether nothing would make a server join the cluster. Hetzner's own images do not do that by themselves.
pub fn lacks_a_join(spec: &ClassSpec) -> bool {
    let is_stock = spec.image_selector.ids.is_empty() && !spec.image_selector.selects_snapshots();
    is_stock && spec.bootstrap.is_none() && spec.user_data.trim().is_empty() && spec.user_data_secret_ref.is_none()
}

/// The newest match per architecture, among `images` that already have the selector's IDs or labels.
pub fn images(selector: &ImageSelector, images: &[Image], now: Timestamp) -> Result<Vec<ResolvedImage>, Cause> {
    let refuse = |problem: String| Err(Cause::new("ImageNotFound", format!("spec.imageSelector{problem}")));
    let usable = |image: &&Image| image.available && image.retires.is_none_or(|end| now < end);
    if let Some(id) = selector.ids.iter().find(|id| !images.iter().filter(usable).any(|image| image.id == **id)) {
        return refuse(format!(".ids: the token's project has no usable image {id}; correct the ID"));
    }
    let has_several = |architecture: &str| {
        images.iter().filter(|it| it.architecture == architecture).map(|it| it.id).collect::<BTreeSet<_>>().len() > 1
    };
    if !selector.ids.is_empty()
        && let Some(architecture) = ["x86", "arm"].into_iter().find(|it| has_several(it))
    {
        return refuse(format!(".ids: more than one image is for {architecture}; keep one"));
    }
    let family = selector.family.name();
    let version = &selector.version;
    let matches = |image: &&Image| {
        if !selector.ids.is_empty() {
            true
        } else if selector.selects_snapshots() {
            let is_of_family = !selector.selector.is_empty() || image.description.to_lowercase().contains(family);
            image.is_snapshot && is_of_family && image.description.contains(version)
        } else {
            let is_of_version =
                version.is_empty() || image.version == *version || image.version.starts_with(&format!("{version}."));
            !image.is_snapshot && image.flavor == family && is_of_version
        }
    };
    let release = |image: &Image| -> Vec<u32> {
        if image.is_snapshot {
            return Vec::new();
        }
        image.version.split('.').filter_map(|part| part.parse().ok()).collect()
    };
    let newest = |architecture: &str| {
        let found = images.iter().filter(usable).filter(matches).filter(|image| image.architecture == architecture);
        let image = found.max_by_key(|image| (release(image), image.created, image.id))?;
        let created = Timestamp::from_second(image.created.as_second()).ok().map(Time);
        Some(ResolvedImage {
            architecture: architecture.to_owned(),
            image_id: image.id,
            disk_gb: image.disk_gb,
            created,
        })
    };
    let resolved: Vec<_> = ["x86", "arm"].into_iter().filter_map(newest).collect();
    if resolved.is_empty() {
        let of_family = images.iter().filter(|image| !image.is_snapshot && image.flavor == family);
        let versions: BTreeSet<&str> = of_family.map(|image| &*image.version).collect();
        return refuse(if versions.is_empty() {
            ": no snapshot matches; check the labels in selector, and version against the description".to_owned()
        } else {
            format!(".version: Hetzner has no {family} {version}; use {}", Vec::from_iter(versions).join(", "))
        });
    }
    Ok(resolved)
}
