//! Private networks, and which address a server gets in one.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::catalogue;
use super::error::{ApiError, Result};
use super::labels::Labels;
use super::project::Project;
use super::server::{PrivateNet, Server};

const SERVERS_PER_NETWORK: usize = 100;

pub struct Network {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    pub ip_range: Ipv4Net,
    /// Oldest first.
    pub subnets: Vec<Subnet>,
}

pub struct Subnet {
    pub ip_range: Ipv4Net,
    pub zone: String,
}

impl Network {
    pub fn gateway(&self) -> Option<Ipv4Addr> {
        self.ip_range.hosts().next()
    }
}

impl Project {
    /// A free address for `server`, inside `wanted` if that is given. Nothing is reserved until it is stored.
    ///
    /// Left to itself, Hetzner picks the newest subnet of the zone, which has put nodes out of their cluster's reach.
    pub(super) fn free_address(&self, server: &Server, network_id: i64, wanted: Option<Ipv4Net>) -> Result<PrivateNet> {
        let network = self.networks.get(&network_id).ok_or_else(|| ApiError::not_found("network"))?;
        for attached in server.networks.iter().filter_map(|attachment| self.networks.get(&attachment.network)) {
            if attached.id == network_id {
                return Err(ApiError::new(422, "server_already_attached", "the server is in this network already"));
            }
            if overlap(attached.ip_range, network.ip_range) {
                return Err(ApiError::new(422, "networks_overlap", "the server has a network with these addresses"));
            }
        }
        let taken: BTreeSet<_> = self.servers.values().filter_map(|other| other.address_in(network_id)).collect();
        if taken.len() >= SERVERS_PER_NETWORK {
            return Err(ApiError::limit_exceeded("servers_per_network_limit"));
        }

        let zone = catalogue::location(&server.location).map(|location| location.zone);
        let mut subnets = network.subnets.iter().rev().filter(|subnet| zone == Some(subnet.zone.as_str()));
        let free_in = |subnet: &Subnet| match wanted {
            Some(range) if !subnet.ip_range.contains(&range) => None,
            _ => (wanted.unwrap_or(subnet.ip_range).hosts())
                .find(|ip| Some(*ip) != network.gateway() && !taken.contains(ip)),
        };
        match subnets.find_map(free_in) {
            Some(ip) => Ok(PrivateNet { network: network_id, ip }),
            None if wanted.is_some_and(|range| range.prefix_len() == 32) => {
                Err(ApiError::new(422, "ip_not_available", "the address is taken or outside the zone's subnets"))
            }
            None => Err(ApiError::new(422, "no_subnet_available", "no subnet in the server's zone has an address")),
        }
    }
}

pub fn overlap(one: Ipv4Net, other: Ipv4Net) -> bool {
    one.contains(&other) || other.contains(&one)
}
