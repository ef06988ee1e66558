//! Why one node was bought, and why it is still there or has gone. The JSON form is part of the public contract.

use jiff::Timestamp;
use serde::Serialize;

use super::report::{NodeReport, StatusReport};
use crate::{
    api::{
        Meta, Price,
        history_records::{GoneNode, Purchase},
    },
    model::{Snapshot, costs::BilledServer, fleet::StateNode, history::History},
};

#[derive(Serialize)]
#[serde(tag = "outlook", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum NodeExplanation {
    Present {
        currency: String,
        #[serde(flatten)]
        report: Box<NodeReport>,
        monthly_cost: Option<Price>,
        created: Timestamp,
        /// `None` if it was adopted, or launched by a release that noted nothing.
        bought: Option<Box<Purchase>>,
    },
    Gone {
        currency: String,
        #[serde(flatten)]
        entry: Box<HistoryEntry>,
    },
    /// The Node has no claim.
    Unmanaged { node: String },
}

#[derive(Serialize)]
pub struct HistoryEntry {
    #[serde(flatten)]
    pub node: GoneNode,
    /// Over its whole life.
    pub billed: Price,
}

impl HistoryEntry {
    pub fn new(node: &GoneNode) -> Self {
        Self { billed: BilledServer::of_gone(node).bill.until(node.deleted), node: node.clone() }
    }
}

/// `name` is that of the Node or of its claim.
pub fn of(snapshot: &Snapshot, status: StatusReport, history: &History, name: &str) -> Option<NodeExplanation> {
    let currency = status.currency;
    let report = status.nodes.into_iter().find(|it| it.claim == name || it.node.as_deref() == Some(name));
    let claim = report.as_ref().and_then(|report| snapshot.claims.get(&report.claim));
    let mut entries = history.nodes.iter().rev().filter(|it| it.claim == name || it.node.as_deref() == Some(name));
    // A claim outlasts its server for a while, and the history may have an earlier server of the same name.
    let gone = entries.find(|entry| claim.is_none_or(|claim| claim.server_id() == Some(entry.server_id)));
    match (report.zip(claim), gone) {
        (None, _) if snapshot.nodes.contains_key(name) => Some(NodeExplanation::Unmanaged { node: name.to_owned() }),
        (_, Some(gone)) => Some(NodeExplanation::Gone { currency, entry: Box::new(HistoryEntry::new(gone)) }),
        (Some((report, claim)), None) => Some(NodeExplanation::Present {
            currency,
            report: Box::new(report),
            monthly_cost: StateNode::of_claim(snapshot, claim).tariff(snapshot).map(|tariff| tariff.monthly),
            created: snapshot.server_of(claim).map_or(claim.created(), |server| server.created),
            bought: Purchase::of(claim).map(Box::new),
        }),
        (None, None) => None,
    }
}
