//! Prometheus metrics. Those that mean the same as one of Karpenter's have its name.
//!
//! What has happened is counted in `METRICS`. What is so now is written from a snapshot for each scrape, so that no
//! series outlives its object and none takes memory between scrapes.

mod conditions;
mod nodes;
mod pods;
mod pools;
mod zeros;

pub use crate::runtime::metrics::text::CONTENT_TYPE;

use crate::{
    model::{Snapshot, fleet::Fleet},
    runtime::{
        METRICS,
        metrics::text::{Pieces, gauge, single},
    },
};

/// The text of one scrape. The lines about single nodes, claims and pods are written only as they are read.
pub fn scrape(snapshot: &Snapshot) -> Pieces {
    let is_leading = METRICS.is_synced.get() == 1;
    zeros::seed(snapshot);
    let mut text = METRICS.render(is_leading);
    text.extend(gauge(
        "karpenter_build_info",
        "The running version.",
        [env!("CARGO_PKG_VERSION")],
        |lines, version| {
            lines.add(&[("version", version)], 1.0);
        },
    ));
    // A standby watches nothing, and must not report an empty cluster.
    if !is_leading {
        return Box::new([text].into_iter());
    }
    text += &single("karpenter_cluster_state_node_count", "Nodes in the cluster.", snapshot.nodes.len() as f64);
    let fleet = Fleet::new(snapshot);
    text += &pools::describe(&fleet);
    let objects = nodes::describe(&fleet).chain(conditions::describe(snapshot)).chain(pods::describe(snapshot));
    Box::new([text].into_iter().chain(objects))
}
