//! A simulated server.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde::Serialize;

use super::catalogue::{IPV4_HOURLY, IPV4_MONTHLY, Offering, ServerType};
use super::labels::Labels;

pub const FIREWALLS_PER_SERVER: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Server {
    pub id: i64,
    pub name: String,
    pub status: Status,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: String,
    pub cores: u32,
    pub memory_gb: f64,
    pub disk_gb: u32,
    pub arm: bool,
    pub dedicated: bool,
    pub location: String,
    /// `None` once the snapshot it came from is deleted.
    pub image_id: Option<i64>,
    pub user_data: Option<String>,
    pub ssh_keys: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub networks: Vec<PrivateNet>,
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: bool,
    pub placement_group: Option<i64>,
    /// Whether deleting it through the API is refused.
    pub protected: bool,
    /// Net euros an hour with IPv4, at the price when it was created or last rescaled.
    pub hourly: f64,
    /// The most that it is billed in one calendar month.
    pub monthly: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrivateNet {
    pub network: i64,
    pub ip: Ipv4Addr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Initializing,
    Starting,
    Running,
    Stopping,
    Off,
    Deleting,
}

impl Server {
    pub fn running(&self) -> bool {
        self.status == Status::Running
    }

    pub(super) fn address_in(&self, network: i64) -> Option<Ipv4Addr> {
        self.networks.iter().find(|attachment| attachment.network == network).map(|attachment| attachment.ip)
    }

    pub(super) fn is_public(&self) -> bool {
        self.ipv4.is_some() || self.ipv6
    }

    /// Takes its size, place and price from an offering. Set `ipv4` first, because the price includes it.
    pub(super) fn run_on(&mut self, server_type: &ServerType, offering: &Offering) {
        self.server_type = server_type.name.into();
        self.cores = server_type.cores;
        self.memory_gb = server_type.memory_gb;
        self.disk_gb = server_type.disk_gb;
        self.arm = server_type.arm;
        self.dedicated = server_type.dedicated;
        self.location = offering.location.name.into();
        self.hourly = offering.hourly + if self.ipv4.is_some() { IPV4_HOURLY } else { 0.0 };
        self.monthly = offering.monthly + if self.ipv4.is_some() { IPV4_MONTHLY } else { 0.0 };
    }
}

/// An address in 198.18.0.0/15, which is set aside for benchmarks and belongs to nobody.
pub fn public_ipv4(server_id: i64) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() | (server_id & 0x1_ffff) as u32)
}
