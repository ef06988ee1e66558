//! `zimmerer history`

use clap::Args;
use serde::Serialize;

use super::{
    output::{Output, or_dash, paragraphs, table},
    view,
};
use crate::{cluster::Cluster, model::history::History, preview::explain_node::HistoryEntry, runtime::Access};

#[derive(Args)]
pub struct HistoryArguments {
    /// Only the nodes of this NodePool
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    access: Access,
}

/// The JSON form is part of the public contract.
#[derive(Serialize)]
struct HistoryReport {
    currency: String,
    /// Oldest first.
    nodes: Vec<HistoryEntry>,
    notes: Vec<String>,
}

/// If there is no history to read, an empty one and a sentence on why.
pub async fn read(cluster: &Cluster) -> (History, Option<String>) {
    let lack = match cluster.read_history().await {
        Ok(Some(history)) => return (history, None),
        Ok(None) => "There is no history: no node has gone yet, or the controller may not keep one, which `zimmerer \
                     check --service-account` shows."
            .to_owned(),
        Err(error) => format!("Nodes that are gone are left out, as the history cannot be read: {error}"),
    };
    (History::default(), Some(lack))
}

pub async fn run(arguments: HistoryArguments) -> anyhow::Result<()> {
    let cluster = view::read_only(&arguments.access).await?.cluster;
    let (history, lack) = read(&cluster).await;
    let nodes = history.nodes.iter().filter(|node| arguments.pool.as_ref().is_none_or(|pool| node.pool == *pool));
    let report = HistoryReport {
        currency: cluster.store.snapshot().catalogue.currency.clone(),
        nodes: nodes.map(HistoryEntry::new).collect(),
        notes: lack.into_iter().collect(),
    };
    arguments.output.print(&report, as_text)
}

fn as_text(report: &HistoryReport) -> String {
    let rows = report.nodes.iter().map(|HistoryEntry { node, billed }| {
        let replacements = Vec::from_iter(node.removal.replacements.keys().map(String::as_str)).join(", ");
        [
            node.deleted.strftime("%F %R").to_string(),
            node.claim.clone(),
            node.pool.clone(),
            node.server_type.clone(),
            billed.to_string(),
            node.removal.reason.clone(),
            or_dash(Some(replacements).filter(|names| !names.is_empty())),
            or_dash(node.removal.monthly_saving.map(|saving| format!("{saving:.2}"))),
        ]
    });
    let billed = format!("BILLED {}", report.currency);
    let listed = table(["GONE (UTC)", "NODE", "POOL", "TYPE", &billed, "REASON", "REPLACED BY", "SAVED/MONTH"], rows);
    let last_line = match report.notes.first() {
        Some(note) => note,
        None if listed.is_none() => "No such node is in the history.",
        None => "`zimmerer explain node/NAME` says more about one.",
    };
    paragraphs([listed, Some(last_line.to_owned())])
}
