//! Everything the simulator knows, and what a new project starts with.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rand::distr::{Alphanumeric, SampleString};

use super::actions::{Durations, Timeline};
use super::catalogue::{self, ServerType};
use super::conditions::{GroupFull, Quota};
use super::error::{ApiError, Result};
use super::faults::Faults;
use super::images::{self, Image};
use super::labels::{self, Labels};
use super::networks::{Network, Subnet};
use super::observation::{History, Record};
use super::rate_limit::RateLimit;
use super::server::Server;

/// The network `kubernetes`: 10.0.0.0/16, with the subnet 10.0.1.0/24 in eu-central.
pub const NETWORK_ID: i64 = 4711;
/// The firewalls `nodes` and `ingress`.
pub const FIREWALL_IDS: [i64; 2] = [3801, 4_300_003_802];
/// The SSH keys `admin` and `deploy`.
pub const SSH_KEY_IDS: [i64; 2] = [2301, 4_300_002_302];

/// Beyond 32 bits, to catch clients that truncate.
const FIRST_ID: i64 = 5_000_000_001;

#[derive(Clone, Debug)]
pub struct PlacementGroup {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    pub created: Timestamp,
    pub servers: Vec<i64>,
}

/// A firewall or an SSH key, whose content makes no difference to the simulation.
#[derive(Default)]
pub struct Named {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    /// A firewall also applies to the servers that this label selector matches.
    pub selector: Option<String>,
}

pub struct Project {
    /// When the lock was taken. It never runs backwards.
    pub now: Timestamp,
    next_id: i64,

    pub token: String,
    pub read_only: bool,
    pub rate_limit: RateLimit,
    pub quotas: BTreeMap<Quota, u32>,
    pub disabled_locations: BTreeSet<&'static str>,
    pub group_full: GroupFull,
    pub durations: Durations,
    pub faults: Faults,

    pub server_types: Vec<ServerType>,
    pub images: BTreeMap<i64, Image>,
    pub networks: BTreeMap<i64, Network>,
    pub firewalls: BTreeMap<i64, Named>,
    pub ssh_keys: BTreeMap<i64, Named>,
    pub placement_groups: BTreeMap<i64, PlacementGroup>,
    pub servers: BTreeMap<i64, Server>,

    pub timeline: Timeline,
    pub history: History,
}

impl Project {
    pub fn seeded() -> anyhow::Result<Self> {
        let now = Timestamp::now();
        let network = Network {
            id: NETWORK_ID,
            name: "kubernetes".into(),
            labels: Labels::new(),
            ip_range: "10.0.0.0/16".parse()?,
            subnets: vec![Subnet { ip_range: "10.0.1.0/24".parse()?, zone: "eu-central".into() }],
        };
        let named = |ids: [i64; 2], names: [&str; 2]| {
            ids.into_iter()
                .zip(names)
                .map(|(id, name)| (id, Named { id, name: name.into(), ..Named::default() }))
                .collect()
        };
        Ok(Self {
            now,
            next_id: FIRST_ID,
            token: new_token(),
            read_only: false,
            rate_limit: RateLimit::full(now),
            quotas: BTreeMap::new(),
            disabled_locations: BTreeSet::new(),
            group_full: GroupFull::default(),
            durations: Durations::default(),
            faults: Faults::default(),
            server_types: catalogue::server_types()?,
            images: images::system_images().into_iter().map(|image| (image.id, image)).collect(),
            networks: [(NETWORK_ID, network)].into(),
            firewalls: named(FIREWALL_IDS, ["nodes", "ingress"]),
            ssh_keys: named(SSH_KEY_IDS, ["admin", "deploy"]),
            placement_groups: BTreeMap::new(),
            servers: BTreeMap::new(),
            timeline: Timeline::default(),
            history: History::default(),
        })
    }

    pub fn advance(&mut self) {
        self.now = self.now.max(Timestamp::now());
        self.rate_limit.refill(self.now);
        self.apply_due_changes();
    }

    pub fn new_id(&mut self) -> i64 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn server(&self, id: i64) -> Result<&Server> {
        self.servers.get(&id).ok_or_else(|| ApiError::not_found("server"))
    }

    pub fn server_mut(&mut self, id: i64) -> Result<&mut Server> {
        self.servers.get_mut(&id).ok_or_else(|| ApiError::not_found("server"))
    }

    /// Removed types too.
    pub fn server_type(&self, name: &str) -> Result<&ServerType> {
        self.server_types.iter().find(|known| known.name == name).ok_or_else(|| ApiError::not_found("server type"))
    }

    pub fn image_named(&self, name: &str, arm: bool) -> Option<&Image> {
        self.images.values().find(|image| image.goes_by(name) && image.arm == arm)
    }

    pub fn check_server_name(&self, name: &str) -> Result<()> {
        if !labels::is_hostname(name) {
            return Err(ApiError::invalid("name", "the name must be a valid hostname"));
        }
        if self.servers.values().any(|server| server.name == name) {
            return Err(ApiError::name_taken(name));
        }
        Ok(())
    }

    pub fn add_server(&mut self, server: Server) {
        if let Some(group) = server.placement_group.and_then(|id| self.placement_groups.get_mut(&id)) {
            group.servers.push(server.id);
        }
        self.servers.insert(server.id, server);
        self.history.peak_servers = self.history.peak_servers.max(self.servers.len());
    }

    pub fn remove_server(&mut self, id: i64) {
        let Some(server) = self.servers.remove(&id) else { return };
        let group = server.placement_group;
        self.history.removed.push(Record { time: self.now, server });
        if let Some(group) = group.and_then(|id| self.placement_groups.get_mut(&id)) {
            group.servers.retain(|member| *member != id);
        }
    }
}

pub fn new_token() -> String {
    random_text(64)
}

pub fn random_text(length: usize) -> String {
    Alphanumeric.sample_string(&mut rand::rng(), length)
}
