//! The nodes that are gone. The list is bounded, and what its dropped entries cost this month is kept as totals.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    billing::{self, HOUR},
    costs::BilledServer,
};
use crate::api::{Price, history_records::GoneNode, span};

pub const MOST_NODES: usize = 500;
/// A ConfigMap holds at most 1 MiB.
const MOST_BYTES: usize = 600 << 10;
const MOST_NAMESPACES: usize = 500;
/// Stands for the cheapest namespaces once there are too many. No namespace can have this name.
const OTHER_NAMESPACES: &str = "(others)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// When the first node was added.
    pub since: Option<Timestamp>,
    /// Oldest first.
    pub nodes: Vec<GoneNode>,
    pub dropped: MonthTotals,
}

/// What some servers cost in one month.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MonthTotals {
    /// Its start.
    pub month: Timestamp,
    pub pools: BTreeMap<String, Price>,
    /// What these leave of the total is idle.
    pub namespaces: BTreeMap<String, Price>,
    /// By date, in UTC.
    pub days: BTreeMap<String, Price>,
}

impl MonthTotals {
    /// Adds the hours that the server starts in this month, before `end`.
    pub fn add(&mut self, server: &BilledServer, end: Timestamp) {
        let add_to = |totals: &mut BTreeMap<String, Price>, key: &str, amount: Price| {
            if amount.0 > 0 {
                let total = totals.entry(key.to_owned()).or_default();
                *total = *total + amount;
            }
        };
        let end = end.min(billing::next_month(self.month));
        let amount = server.between(self.month, end);
        add_to(&mut self.pools, &server.pool, amount);
        for (namespace, part) in server.split(amount) {
            add_to(&mut self.namespaces, namespace, part);
        }
        let mut day = self.month;
        while day < end {
            let next = span::after(day, HOUR * 24);
            add_to(&mut self.days, &day.strftime("%F").to_string(), server.between(day, next.min(end)));
            day = next;
        }
    }

    pub fn total(&self) -> Price {
        self.pools.values().copied().sum()
    }

    fn merge_cheapest_namespaces(&mut self) {
        let mut all = Vec::from_iter(std::mem::take(&mut self.namespaces));
        all.sort_by_key(|(name, amount)| (name == OTHER_NAMESPACES, Reverse(*amount)));
        let others = all.split_off(all.len().min(MOST_NAMESPACES));
        self.namespaces = all.into_iter().collect();
        if !others.is_empty() {
            self.namespaces.insert(OTHER_NAMESPACES.to_owned(), others.into_iter().map(|(_, amount)| amount).sum());
        }
    }
}

impl History {
    pub fn has(&self, server_id: i64) -> bool {
        self.nodes.iter().any(|node| node.server_id == server_id)
    }

    /// The totals of the dropped entries, or none if they are of an earlier month.
    pub fn dropped_in_month_of(&self, now: Timestamp) -> MonthTotals {
        let month = billing::start_of_month(now);
        if self.dropped.month == month { self.dropped.clone() } else { MonthTotals { month, ..MonthTotals::default() } }
    }

    /// A server that is listed already stays as it is, so adding it again after a restart counts nothing twice.
    pub fn add(&mut self, gone: &[GoneNode], now: Timestamp) {
        for node in gone {
            if !self.has(node.server_id) {
                self.since.get_or_insert(node.deleted);
                self.nodes.push(node.clone());
            }
        }
        let mut bytes = 0;
        let fitting = self.nodes.iter().rev().take(MOST_NODES).take_while(|node| {
            bytes += serde_json::to_vec(node).map_or(0, |json| json.len());
            bytes <= MOST_BYTES
        });
        let too_many = self.nodes.len() - fitting.count();
        if too_many > 0 {
            self.dropped = self.dropped_in_month_of(now);
            for node in self.nodes.drain(..too_many) {
                self.dropped.add(&BilledServer::of_gone(&node), Timestamp::MAX);
            }
            self.dropped.merge_cheapest_namespaces();
        }
    }
}
