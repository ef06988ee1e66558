//! Hetzner's replies, read tolerantly: only the fields that we use, and every enum as text.
//!
//! The `hcloud` crate's models of these require fields that the API no longer sends, or fail on a new enum value. So
//! the crate builds request bodies, and decodes nothing.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::HetznerError;
use crate::{
    api::{Labels, Price},
    model::{
        billing::Tariff,
        cloud::{self, Listing, Power},
        label_selector::LabelSelector,
    },
};

const LONGEST_MESSAGE: usize = 500;

/// Reads null like an absent field.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Deserialize)]
pub struct ErrorReply {
    pub error: ErrorJson,
}

#[derive(Clone, Default, Deserialize)]
pub struct ErrorJson {
    code: String,
    #[serde(default, deserialize_with = "or_default")]
    message: String,
    #[serde(default)]
    details: Value,
}

impl ErrorJson {
    pub fn of_action(self, command: &str) -> Self {
        Self { message: format!("{} (in the action {command})", self.message), ..self }
    }

    pub fn into_error(self, status: Option<u16>, scrub: impl Fn(&str) -> String) -> HetznerError {
        let clean = |text: &str| scrub(text).chars().take(LONGEST_MESSAGE).collect::<String>();
        let fields = self.details["fields"].as_array().into_iter().flatten();
        let fields: String = fields.map(|field| format!(" ({}: {})", field["name"], field["messages"])).collect();
        let limit = self.details["limits"][0]["name"].as_str().map(clean);
        HetznerError::Refused { status, code: clean(&self.code), message: clean(&(self.message + &fields)), limit }
    }
}

#[derive(Clone, Deserialize)]
pub struct ActionJson {
    pub id: i64,
    #[serde(default, deserialize_with = "or_default")]
    pub command: String,
    pub status: String,
    pub error: Option<ErrorJson>,
}

#[derive(Deserialize)]
pub struct IdJson {
    pub id: i64,
}

#[derive(Deserialize)]
struct LocationOfServer {
    name: String,
}

#[derive(Deserialize)]
pub struct LocationJson {
    pub name: String,
    pub network_zone: String,
}

#[derive(Deserialize)]
struct Deprecation {
    unavailable_after: Option<Timestamp>,
}

#[derive(Deserialize)]
pub struct ServerJson {
    id: i64,
    name: String,
    status: String,
    created: Timestamp,
    labels: Labels,
    server_type: TypeOfServer,
    location: LocationOfServer,
    image: Option<ImageOfServer>,
    private_net: Vec<PrivateNet>,
    public_net: PublicNet,
    placement_group: Option<IdJson>,
    protection: ProtectionOfServer,
}

#[derive(Deserialize)]
struct ImageOfServer {
    id: i64,
    created: Timestamp,
}

#[derive(Deserialize)]
struct TypeOfServer {
    name: String,
    /// These are read loosely, as no server may become unreadable over a price.
    #[serde(default)]
    prices: Value,
}

#[derive(Deserialize)]
struct Address {
    #[serde(default, deserialize_with = "or_default")]
    ip: String,
}

#[derive(Deserialize)]
struct PrivateNet {
    network: i64,
    ip: Option<String>,
}

#[derive(Deserialize)]
struct PublicNet {
    ipv4: Option<Address>,
    ipv6: Option<Address>,
    #[serde(default, deserialize_with = "or_default")]
    firewalls: Vec<IdJson>,
}

#[derive(Deserialize)]
struct ProtectionOfServer {
    delete: bool,
}

impl ServerJson {
    pub fn into_model(self, seen: Timestamp) -> cloud::Server {
        let mut prices = by_location(serde_json::from_value(self.server_type.prices).unwrap_or_default());
        cloud::Server {
            id: self.id,
            name: self.name,
            power: match self.status.as_str() {
                "running" => Power::Running,
                "off" => Power::Off,
                "deleting" => Power::Deleting,
                _ => Power::Changing,
            },
            created: self.created,
            labels: self.labels,
            server_type: self.server_type.name,
            type_price: prices.find(|(location, _)| *location == self.location.name).map(|(_, price)| price),
            location: self.location.name,
            image: self.image.map(|image| (image.id, image.created)),
            networks: self
                .private_net
                .iter()
                .map(|net| (net.network, net.ip.as_ref().and_then(|ip| ip.parse().ok())))
                .collect(),
            firewalls: self.public_net.firewalls.iter().map(|firewall| firewall.id).collect(),
            ipv4: self.public_net.ipv4.map(|address| address.ip),
            has_ipv6: self.public_net.ipv6.is_some(),
            ipv6_range: self.public_net.ipv6.and_then(|range| range.ip.parse().ok()),
            placement_group: self.placement_group.map(|group| group.id),
            protected: self.protection.delete,
            seen,
        }
    }
}

#[derive(Deserialize)]
pub struct ImageJson {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
    status: String,
    architecture: String,
    created: Timestamp,
    disk_size: f64,
    description: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    labels: Labels,
    os_flavor: Option<String>,
    os_version: Option<String>,
    deprecation: Option<Deprecation>,
}

impl From<ImageJson> for cloud::Image {
    fn from(image: ImageJson) -> Self {
        Self {
            id: image.id,
            architecture: image.architecture,
            is_snapshot: image.kind == "snapshot",
            flavor: image.os_flavor.unwrap_or_default(),
            version: image.os_version.unwrap_or_default(),
            description: image.description.unwrap_or_default(),
            labels: image.labels,
            disk_gb: image.disk_size.ceil() as i64,
            created: image.created,
            available: image.status == "available",
            retires: image.deprecation.and_then(|it| it.unavailable_after),
        }
    }
}

#[derive(Deserialize)]
pub struct ServerTypeJson {
    name: String,
    cores: f64,
    memory: f64,
    disk: f64,
    cpu_type: String,
    architecture: String,
    prices: Vec<LocalPrice>,
    locations: Vec<TypeLocation>,
}

#[derive(Deserialize)]
struct TypeLocation {
    name: String,
    available: Option<bool>,
    deprecation: Option<Deprecation>,
}

#[derive(Deserialize)]
struct LocalPrice {
    location: String,
    price_hourly: Money,
    #[serde(default)]
    price_monthly: Value,
}

#[derive(Deserialize)]
struct Money {
    net: String,
}

fn by_location(prices: Vec<LocalPrice>) -> impl Iterator<Item = (String, Tariff)> {
    prices.into_iter().filter_map(|price| {
        let hourly = Price::parse(&price.price_hourly.net)?;
        let monthly = price.price_monthly["net"].as_str().and_then(Price::parse).filter(|monthly| *monthly >= hourly);
        Some((price.location, monthly.map_or(Tariff::of_hourly(hourly), |monthly| Tariff { hourly, monthly })))
    })
}

impl From<ServerTypeJson> for cloud::ServerType {
    fn from(wire: ServerTypeJson) -> Self {
        let listing = |at: TypeLocation| {
            let retires = at.deprecation.and_then(|it| it.unavailable_after);
            (at.name, Listing { retires, flagged_sold_out: at.available == Some(false) })
        };
        Self {
            name: wire.name,
            cores: wire.cores as i64,
            memory_gb: wire.memory,
            disk_gb: wire.disk as i64,
            cpu_type: wire.cpu_type,
            architecture: wire.architecture,
            prices: by_location(wire.prices).collect(),
            locations: wire.locations.into_iter().map(listing).collect(),
        }
    }
}

#[derive(Deserialize)]
pub struct PricingJson {
    pub currency: String,
    primary_ips: Vec<AddressPrices>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum AddressPrices {
    Ipv4 {
        prices: Vec<LocalPrice>,
    },
    #[serde(other)]
    Other,
}

impl PricingJson {
    pub fn ipv4(self) -> impl Iterator<Item = (String, Tariff)> {
        self.primary_ips.into_iter().flat_map(|address| match address {
            AddressPrices::Ipv4 { prices } => by_location(prices),
            AddressPrices::Other => by_location(Vec::new()),
        })
    }
}

#[derive(Deserialize)]
pub struct ResourceJson {
    id: i64,
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    labels: Labels,
    #[serde(default, deserialize_with = "or_default")]
    applied_to: Vec<Value>,
}

impl From<ResourceJson> for cloud::ProjectResource {
    fn from(ResourceJson { id, name, labels, applied_to }: ResourceJson) -> Self {
        let selectors = applied_to.iter().filter_map(|target| target["label_selector"]["selector"].as_str());
        Self { id, name, labels, server_selectors: selectors.map(LabelSelector::parse).collect() }
    }
}

#[derive(Deserialize)]
pub struct NetworkJson {
    pub subnets: Vec<SubnetJson>,
    #[serde(default, deserialize_with = "or_default")]
    pub servers: Vec<i64>,
}

#[derive(Deserialize)]
pub struct SubnetJson {
    #[serde(rename = "type")]
    pub kind: String,
    pub ip_range: String,
    pub network_zone: String,
    pub gateway: Option<String>,
}

#[derive(Deserialize)]
pub struct PlacementGroupJson {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    pub servers: Vec<i64>,
}
