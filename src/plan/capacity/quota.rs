//! A quota of the Hetzner account that has refused a server lately.
//!
//! A quota counts the servers of every pool. Hetzner does not say how large it is, so all that is known is that the
//! refused server did not fit. Deleting a node gives back what it counted, unless the kind of quota is unknown.

use super::usage::Usage;
use crate::model::{Snapshot, cloud::Unavailable};

pub struct Quota<'a> {
    name: &'a str,
    kind: QuotaKind,
    /// The most that may remain.
    pub remaining: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum QuotaKind {
    SharedCores,
    DedicatedCores,
    PrimaryIps,
    Servers,
    ServersInNetwork(i64),
    /// A quota that this release does not know. Every server counts against it.
    Unknown,
}

impl<'a> Quota<'a> {
    pub fn all(snapshot: &'a Snapshot) -> Vec<Self> {
        snapshot.currently_unavailable().filter_map(Self::of_refusal).collect()
    }

    /// Hetzner does not document the names of its quotas, so the kind is told by a word in the name.
    fn of_refusal(refusal: &'a Unavailable) -> Option<Self> {
        let Unavailable::Quota { name, cores, dedicated, network } = refusal else { return None };
        let kind = if let Some(network) = network {
            QuotaKind::ServersInNetwork(*network)
        } else if name.contains("core") {
            if *dedicated { QuotaKind::DedicatedCores } else { QuotaKind::SharedCores }
        } else if name.contains("primary_ip") {
            QuotaKind::PrimaryIps
        } else if name.contains("server") {
            QuotaKind::Servers
        } else {
            QuotaKind::Unknown
        };
        let remaining = match kind {
            // A server with fewer cores than the refused one may still fit.
            QuotaKind::SharedCores | QuotaKind::DedicatedCores => cores - 1,
            QuotaKind::PrimaryIps | QuotaKind::Servers | QuotaKind::ServersInNetwork(_) | QuotaKind::Unknown => 0,
        };
        Some(Self { name, kind, remaining })
    }

    pub fn cost(&self, usage: &Usage) -> i64 {
        match self.kind {
            QuotaKind::SharedCores => usage.server_type.filter(|it| !it.is_dedicated()).map_or(0, |it| it.cores),
            QuotaKind::DedicatedCores => usage.server_type.filter(|it| it.is_dedicated()).map_or(0, |it| it.cores),
            QuotaKind::PrimaryIps => usage.primary_ips,
            QuotaKind::ServersInNetwork(network) => i64::from(usage.networks.contains(&network)),
            QuotaKind::Servers | QuotaKind::Unknown => 1,
        }
    }

    /// What remained before is a guess, so only the deleted server's own share is certain to be free.
    pub fn remaining_after_deleting(&self, deleted: &Usage) -> i64 {
        if self.kind == QuotaKind::Unknown { 0 } else { self.cost(deleted) }
    }

    pub fn has_room_for(&self, usage: &Usage) -> bool {
        self.cost(usage) <= self.remaining.max(0)
    }

    pub fn message(&self) -> String {
        match self.kind {
            QuotaKind::ServersInNetwork(network) => format!("the limit of servers in network {network} is reached"),
            _ => format!("the Hetzner quota {} is reached", self.name),
        }
    }
}
