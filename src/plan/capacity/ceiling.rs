//! What caps growth: the limits of pools, and the account quotas that Hetzner has refused orders for.

use super::offering::Offering;
use crate::{
    api::{HCloudNodeClass, Meta, NodePool, records::LaunchFailures},
    model::{
        Amounts,
        amounts::{self, MEMORY, NAMES, STORAGE},
        cloud::{ServerType, Unavailable},
        fleet::{Fleet, StateNode},
    },
};

pub struct Ceiling<'a> {
    /// Names the limit for people.
    pub name: String,
    pub left: i64,
    measure: Measure<'a>,
}

enum Measure<'a> {
    /// A dimension of a pool's capacity, or its nodes.
    Pool(&'a NodePool, Option<usize>),
    Cores {
        dedicated: bool,
    },
    Addresses,
    Servers,
    ServersIn {
        network: i64,
    },
    /// A quota that this release does not know: every order counts, and no deletion is known to help.
    Unknown,
}

/// What one machine takes from ceilings.
pub struct Use<'a> {
    pool: Option<&'a NodePool>,
    capacity: Amounts,
    server_type: Option<&'a ServerType>,
    addresses: i64,
    networks: Vec<i64>,
}

impl<'a> Use<'a> {
    pub fn of_offering(pool: Option<&'a NodePool>, offering: &Offering<'a>) -> Self {
        let class = &offering.class.spec;
        let addresses = i64::from(class.enable_public_ipv4) + i64::from(class.enable_public_ipv6);
        let capacity = largest_capacity(offering.server_type, offering.class);
        Self {
            pool,
            capacity,
            server_type: Some(offering.server_type),
            addresses,
            networks: Vec::from_iter(class.network_id),
        }
    }

    pub fn of_state_node(fleet: &Fleet<'a>, state_node: &StateNode<'a>) -> Self {
        let server_type = state_node.server_type().and_then(|name| fleet.snapshot.catalogue.server_type(name));
        let capacity = match (state_node.node, server_type, state_node.class) {
            (None, Some(server_type), Some(class)) => largest_capacity(server_type, class),
            _ => state_node.capacity(),
        };
        let addresses =
            state_node.server.map_or(0, |server| i64::from(server.ipv4.is_some()) + i64::from(server.has_ipv6));
        let networks = state_node.server.iter().flat_map(|server| &server.networks).map(|(id, _)| *id).collect();
        Self { pool: state_node.pool, capacity, server_type, addresses, networks }
    }
}

/// Until a Node reports its capacity it is charged the advertised one, which it cannot exceed.
fn largest_capacity(server_type: &ServerType, class: &HCloudNodeClass) -> Amounts {
    let bytes = |gigabytes: f64| (gigabytes * f64::from(1 << 30)) as i64;
    let predicted = crate::plan::capacity::allocatable::predict(server_type, &class.spec).capacity;
    predicted.with(MEMORY, bytes(server_type.memory_gb)).with(STORAGE, bytes(server_type.disk_gb as f64))
}

impl Ceiling<'_> {
    pub fn cost(&self, used: &Use) -> i64 {
        match self.measure {
            Measure::Pool(pool, _) if !used.pool.is_some_and(|own| std::ptr::eq(own, pool)) => 0,
            Measure::Pool(_, Some(dimension)) => used.capacity[dimension],
            Measure::Cores { dedicated } => {
                used.server_type.filter(|kind| kind.is_dedicated() == dedicated).map_or(0, |kind| kind.cores)
            }
            Measure::Addresses => used.addresses,
            Measure::ServersIn { network } => used.networks.contains(&network).into(),
            Measure::Pool(_, None) | Measure::Servers | Measure::Unknown => 1,
        }
    }

    /// What is certain to be left once the machine is gone, given that `left` remains now.
    pub fn left_without(&self, left: i64, used: &Use) -> i64 {
        match self.measure {
            Measure::Pool(..) => left + self.cost(used),
            Measure::Unknown => 0,
            // What remains of a quota is a guess, so only what is given back counts.
            _ => self.cost(used),
        }
    }
}

/// Every ceiling, as if the claim `except` did not exist.
pub fn all<'a>(fleet: &Fleet<'a>, except: Option<&str>) -> Vec<Ceiling<'a>> {
    let mut ceilings = Vec::new();
    for pool in fleet.snapshot.pools.values().filter(|pool| !pool.spec.limits.is_empty()) {
        // A node that is being drained must not block the room that its pods need, unless that is the arrangement.
        let counts = |state_node: &&StateNode| {
            !state_node.is_deleting() || state_node.disruption_record.as_ref().is_some_and(|m| m.delete_first)
        };
        let state_nodes = fleet.in_pool(pool).filter(counts).filter(|state_node| Some(state_node.name()) != except);
        let uses: Vec<Use> = state_nodes.map(|state_node| Use::of_state_node(fleet, state_node)).collect();
        for (resource, limit) in &pool.spec.limits {
            let dimension = NAMES.iter().position(|name| name == resource);
            if dimension.is_some() || resource == "nodes" {
                let name = format!("limits.{resource} ({limit}) of NodePool {}", pool.name());
                let mut ceiling = Ceiling { name, left: 0, measure: Measure::Pool(pool, dimension) };
                let used: i64 = uses.iter().map(|used| ceiling.cost(used)).sum();
                ceiling.left = amounts::parse(resource, &limit.0) - used;
                ceilings.push(ceiling);
            }
        }
    }
    for shortage in fleet.snapshot.currently_unavailable() {
        let Unavailable::Quota { name, cores, dedicated, network } = shortage else { continue };
        if let Some(network) = *network {
            let name = format!("the limit of servers in network {network}");
            ceilings.push(Ceiling { name, left: 0, measure: Measure::ServersIn { network } });
            continue;
        }
        let (measure, left) = match name {
            _ if name.contains("core") => (Measure::Cores { dedicated: *dedicated }, cores - 1),
            _ if name.contains("primary_ip") => (Measure::Addresses, 0),
            _ if name.contains("server") => (Measure::Servers, 0),
            _ => (Measure::Unknown, 0),
        };
        ceilings.push(Ceiling { name: format!("the Hetzner quota {name}"), left, measure });
    }
    ceilings
}

/// Pools whose launches keep failing order one server at a time, with growing waits in between.
pub fn pauses<'a>(fleet: &Fleet<'a>) -> Vec<Ceiling<'a>> {
    let snapshot = fleet.snapshot;
    let pause = |pool: &'a NodePool| {
        let failures = LaunchFailures::of(pool, snapshot.class(pool.class_name())?);
        let next_try = failures.next_try(snapshot.policy.launch_backoff)?;
        let is_trying = fleet.in_pool(pool).any(|state_node| state_node.is_in_flight() && !state_node.is_deleting());
        let name = format!("the pace of one server at a time after failed launches ({})", failures.last_cause);
        Some(Ceiling {
            name,
            left: i64::from(!is_trying && snapshot.now >= next_try),
            measure: Measure::Pool(pool, None),
        })
    };
    snapshot.pools.values().filter_map(|pool| pause(pool)).collect()
}

/// The first ceiling that has no room for the machine.
pub fn exceeded<'c, 'a>(ceilings: &'c [Ceiling<'a>], used: &Use) -> Option<&'c Ceiling<'a>> {
    ceilings.iter().find(|ceiling| ceiling.cost(used) > ceiling.left.max(0))
}
