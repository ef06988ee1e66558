//! What planning knows of Hetzner: the catalogue, our servers, and what was refused lately.

use std::{collections::BTreeMap, net::Ipv4Addr};

use ipnet::Ipv6Net;
use jiff::Timestamp;

use super::{billing::Tariff, label_selector::LabelSelector};
use crate::api::{Labels, labels, names::label};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    pub server_types: Vec<ServerType>,
    /// The network zone of each location.
    pub locations: BTreeMap<String, String>,
    /// The price of a primary IPv4 address by location.
    pub ipv4: BTreeMap<String, Tariff>,
    pub currency: String,
}

impl Catalogue {
    pub fn server_type(&self, name: &str) -> Option<&ServerType> {
        self.server_types.iter().find(|server_type| server_type.name == name)
    }

    /// Retired types keep their price, so that running servers stay priced.
    pub fn tariff(&self, server_type: &ServerType, location: &str, ipv4: bool) -> Option<Tariff> {
        Some(*server_type.prices.get(location)? + self.address_tariff(location, ipv4))
    }

    pub fn address_tariff(&self, location: &str, ipv4: bool) -> Tariff {
        if ipv4 { self.ipv4.get(location).copied().unwrap_or_default() } else { Tariff::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerType {
    pub name: String,
    pub cores: i64,
    pub memory_gb: f64,
    pub disk_gb: i64,
    pub cpu_type: String,
    /// In Hetzner's spelling: x86 or arm.
    pub architecture: String,
    pub prices: BTreeMap<String, Tariff>,
    /// The locations that list the type.
    pub locations: BTreeMap<String, Listing>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Listing {
    pub retires: Option<Timestamp>,
    /// Hetzner's stock flag has been wrong both ways, so it never keeps a launch from being tried.
    pub flagged_sold_out: bool,
}

impl ServerType {
    pub fn is_dedicated(&self) -> bool {
        self.cpu_type == "dedicated"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    Running,
    Off,
    Deleting,
    /// On its way from one state to another, or in one that this release does not know.
    Changing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub id: i64,
    pub name: String,
    pub power: Power,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: String,
    pub location: String,
    /// The list price of its type, which Hetzner still reports with the server once the type has left the catalogue.
    pub type_price: Option<Tariff>,
    /// `None` once the snapshot that it was built from is deleted.
    pub image: Option<(i64, Timestamp)>,
    pub networks: Vec<(i64, Option<Ipv4Addr>)>,
    pub firewalls: Vec<i64>,
    /// The public address.
    pub ipv4: Option<String>,
    pub has_ipv6: bool,
    /// The public IPv6 network, if Hetzner has told it.
    pub ipv6_range: Option<Ipv6Net>,
    pub placement_group: Option<i64>,
    pub protected: bool,
    /// When the request that returned this was sent.
    pub seen: Timestamp,
}

impl Server {
    /// The labels that make a server ours.
    pub fn cluster_labels(cluster: &str) -> Labels {
        labels([(label::SERVER_MANAGED_BY, "karpenter"), (label::SERVER_CLUSTER, cluster)])
    }

    /// `None` for a server that a release before 0.4.0 or another provider launched.
    pub fn cluster_id(&self) -> Option<&str> {
        self.labels.get(label::SERVER_CLUSTER_ID).map(String::as_str)
    }

    /// The claim that this server was launched for, if a cluster of this name launched it.
    pub(super) fn claim(&self, cluster: &str) -> Option<&str> {
        let value = |key| self.labels.get(key).map(String::as_str);
        let ours =
            value(label::SERVER_MANAGED_BY) == Some("karpenter") && value(label::SERVER_CLUSTER) == Some(cluster);
        if ours { value(label::SERVER_CLAIM) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub id: i64,
    pub architecture: String,
    pub is_snapshot: bool,
    pub flavor: String,
    pub version: String,
    pub description: String,
    pub labels: Labels,
    pub disk_gb: i64,
    pub created: Timestamp,
    pub available: bool,
    pub retires: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// The range and the network zone of each subnet.
    pub subnets: Vec<(String, String)>,
    pub gateway: Option<String>,
    pub servers: usize,
}

impl Network {
    /// By the limit that Hetzner documents for every project.
    pub fn is_full(&self) -> bool {
        self.servers >= 100
    }
}

/// A network, a firewall or an SSH key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProjectResource {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    /// Of a firewall: it applies to every server that one of these selects.
    pub server_selectors: Vec<LabelSelector>,
}

/// Something that Hetzner refused, and that is not asked for again for a while.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unavailable {
    Offering {
        server_type: String,
        location: String,
    },
    Location(String),
    /// A quota of the account, with the cores of the server that it refused.
    Quota {
        name: String,
        cores: i64,
        dedicated: bool,
        /// The network that is full, if that is the limit.
        network: Option<i64>,
    },
}
