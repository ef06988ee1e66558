//! What a class can launch: a server type in a location, with the labels and the size that its Node would have.

use super::{
    allocatable::{Size, Sizes},
    extended::ExtendedResources,
    overlay::Overlays,
};
use crate::{
    api::{
        HCloudNodeClass, Labels, Meta, NodePool, Operator, Price, Requirement, labels,
        names::{ON_DEMAND, label},
        node_class::ZoneStyle,
        spending_records::StockOuts,
    },
    model::{
        amounts::NamedAmounts,
        billing::Tariff,
        cloud::{ServerType, Unavailable},
        fleet::Fleet,
        zone,
    },
};

#[derive(Clone, Debug)]
pub struct Offering<'a> {
    pub class: &'a HCloudNodeClass,
    pub server_type: &'a ServerType,
    pub location: &'a str,
    /// What the planner ranks by: the hourly price, as overlays have it. It is never reported as a cost.
    pub price: Price,
    /// The name of the overlay that has set `price`.
    pub priced_by: Option<String>,
    /// What is billed. It includes the IPv4 address, if the class has one.
    pub tariff: Tariff,
    pub size: Size,
    pub extended: NamedAmounts,
    pub has_overlaid_capacity: bool,
    pub labels: Labels,
    /// Hetzner has refused it a moment ago.
    pub sold_out: bool,
    /// Hetzner lists it as unavailable, or has kept refusing it. It is still tried for pending pods, as trying costs
    /// one request, but nothing that can wait is planned with it.
    pub is_scarce: bool,
}

/// Cheapest first. At equal prices, those that are not scarce come first, in the class's order of locations.
pub fn of_class<'a>(fleet: &Fleet<'a>, class: &'a HCloudNodeClass) -> Vec<Offering<'a>> {
    let snapshot = fleet.snapshot;
    let sizes = Sizes::new(fleet, class);
    let style = zone::expected(fleet, class);
    let stock_outs = StockOuts::of(class);
    let mut offerings = Vec::new();
    for (index, location) in class.spec.locations.iter().enumerate() {
        if class.spec.locations[..index].contains(location) {
            continue;
        }
        for server_type in &snapshot.catalogue.server_types {
            let listed =
                server_type.locations.get(location).is_some_and(|at| at.retires.is_none_or(|end| snapshot.now < end));
            let boots =
                class.image_for(&server_type.architecture).is_some_and(|image| image.disk_gb <= server_type.disk_gb);
            if !listed || !boots {
                continue;
            }
            let tariff = snapshot.catalogue.tariff(server_type, location, class.spec.enable_public_ipv4);
            let Some(tariff) = tariff else { continue };
            let sold_out = snapshot.currently_unavailable().any(|refused| match refused {
                Unavailable::Offering { server_type: name, location: at } => {
                    *name == server_type.name && at == location
                }
                Unavailable::Location(at) => at == location,
                Unavailable::Quota { .. } => false,
            });
            let is_scarce = server_type.locations.get(location).is_some_and(|at| at.flagged_sold_out)
                || stock_outs.lasts(&server_type.name, location, snapshot.now);
            let size = sizes.of(server_type);
            let labels = labels_of(server_type, location, style);
            offerings.push(Offering {
                class,
                server_type,
                location,
                price: tariff.hourly,
                priced_by: None,
                tariff,
                size,
                extended: NamedAmounts::new(),
                has_overlaid_capacity: false,
                labels,
                sold_out,
                is_scarce,
            });
        }
    }
    offerings.sort_by_key(|offering| (offering.price, offering.is_scarce));
    offerings
}

/// The class's offerings with the pool's overlays and extended resources, cheapest first.
pub fn of_pool<'a>(
    fleet: &Fleet<'a>,
    pool: &NodePool,
    class: &'a HCloudNodeClass,
    overlays: &Overlays,
) -> Vec<Offering<'a>> {
    let extended = ExtendedResources::new(fleet, pool, overlays);
    let mut offerings = of_class(fleet, class);
    for offering in &mut offerings {
        let server_type = &offering.server_type.name;
        offering.extended = extended.of(server_type);
        offering.size = extended.less_huge_pages(server_type, offering.size);
        offering.has_overlaid_capacity = !overlays.capacity(pool, server_type).is_empty();
        if let Some(overlay) = overlays.pricing(pool, offering.server_type, offering.location) {
            offering.price = overlay.spec.price_for(offering.price).unwrap_or(offering.price);
            offering.priced_by = Some(overlay.name().to_owned());
        }
    }
    offerings.sort_by_key(|offering| offering.price);
    offerings
}

pub fn labels_of(server_type: &ServerType, location: &str, style: ZoneStyle) -> Labels {
    labels([
        (label::INSTANCE_TYPE, &server_type.name),
        (label::FAMILY, server_type.name.trim_end_matches(|c: char| c.is_ascii_digit())),
        (label::CPU_TYPE, &server_type.cpu_type),
        (label::ARCH, if server_type.architecture == "arm" { "arm64" } else { "amd64" }),
        (label::OS, "linux"),
        (label::REGION, location),
        (label::ZONE, &zone::name(location, style)),
        (label::CSI_LOCATION, location),
        (label::CAPACITY_TYPE, ON_DEMAND),
        (label::PROVIDED_BY, "cloud"),
    ])
}

pub fn is_offering_label(key: &str) -> bool {
    label::OF_OFFERING.contains(&label::canonical(key))
}

/// Whether labels meet a requirement of a pool or a claim. Unlike a pod, those may spell a zone either way.
pub fn meets(requirement: &Requirement, labels: &Labels) -> bool {
    let key = label::canonical(&requirement.key);
    let value = labels.get(key).map(String::as_str);
    match (value, requirement.operator) {
        (Some(zone), Operator::In | Operator::NotIn) if key == label::ZONE => {
            let listed = requirement.values.iter().any(|listed| zone::location(listed) == zone::location(zone));
            listed == (requirement.operator == Operator::In)
        }
        _ => requirement.accepts(value),
    }
}

impl Offering<'_> {
    /// Requirements on other labels are met by choosing those labels, so they are ignored here.
    pub fn meets_all<'r>(&self, requirements: impl IntoIterator<Item = &'r Requirement>) -> bool {
        requirements
            .into_iter()
            .all(|requirement| !is_offering_label(&requirement.key) || meets(requirement, &self.labels))
    }
}
