//! What one server counts for against limits, quotas and launch back-off.

use super::{allocatable, offering::Offering};
use crate::{
    api::{HCloudNodeClass, Meta, NodePool, Price},
    model::{
        Amounts,
        amounts::{MEMORY, STORAGE},
        cloud::ServerType,
        fleet::{Fleet, StateNode},
    },
};

#[derive(Default)]
pub struct Usage<'a> {
    pub pool: Option<&'a str>,
    pub capacity: Amounts,
    /// Zero for a node that zimmerer does not manage.
    pub monthly_price: Price,
    pub server_type: Option<&'a ServerType>,
    pub primary_ips: i64,
    pub networks: Vec<i64>,
}

impl<'a> Usage<'a> {
    /// The usage of a server that would be launched from the offering.
    pub fn of_offering(pool: Option<&'a NodePool>, offering: &Offering<'a>) -> Self {
        let class = &offering.class.spec;
        Self {
            pool: pool.map(Meta::name),
            capacity: advertised_capacity(offering.server_type, offering.class),
            monthly_price: offering.tariff.monthly,
            server_type: Some(offering.server_type),
            primary_ips: i64::from(class.enable_public_ipv4) + i64::from(class.enable_public_ipv6),
            networks: Vec::from_iter(class.network_id),
        }
    }

    pub fn of_node(fleet: &Fleet<'a>, node: &StateNode<'a>) -> Self {
        let server_type = node.server_type().and_then(|name| fleet.snapshot.catalogue.server_type(name));
        let capacity = match (node.node, server_type, node.class) {
            (None, Some(server_type), Some(class)) => advertised_capacity(server_type, class),
            _ => node.capacity(),
        };
        let monthly_price = node.claim.and_then(|_| node.tariff(fleet.snapshot)).unwrap_or_default().monthly;
        let mut usage =
            Self { pool: node.pool.map(Meta::name), capacity, monthly_price, server_type, ..Self::default() };
        if let Some(server) = node.server {
            usage.primary_ips = i64::from(server.ipv4.is_some()) + i64::from(server.has_ipv6);
            usage.networks = server.networks.iter().map(|(id, _)| *id).collect();
        }
        usage
    }

    pub fn is_in(&self, pool: &NodePool) -> bool {
        self.pool == Some(pool.name())
    }
}

/// Until a Node reports its capacity, it counts with the advertised one, which it cannot exceed.
fn advertised_capacity(server_type: &ServerType, class: &HCloudNodeClass) -> Amounts {
    let bytes = |gigabytes: f64| (gigabytes * f64::from(1 << 30)) as i64;
    let predicted = allocatable::predict(server_type, &class.spec).capacity;
    predicted.with(MEMORY, bytes(server_type.memory_gb)).with(STORAGE, bytes(server_type.disk_gb as f64))
}
