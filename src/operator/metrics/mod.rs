//! Prometheus metrics. Those that mean the same as one of Karpenter's have its name.
//!
//! What has happened is counted in `METRICS`. What is so now is written from a snapshot for each scrape, so that no
//! series outlives its object and none takes memory between scrapes.

mod conditions;
mod costs;
mod nodes;
mod pods;
mod pools;
mod zeros;

pub use crate::runtime::metrics::text::CONTENT_TYPE;

use crate::{
    model::{Snapshot, fleet::Fleet},
    runtime::{
        METRICS,
        metrics::text::{Pieces, single},
    },
};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It holds the lease, has read the cluster, and runs the controllers.
    Leader,
    /// It does not act: it waits for the lease, is still reading the cluster, or is a dry run.
    Standby,
}

/// The text of one scrape. The lines about single nodes, claims and pods are written only as they are read.
pub fn scrape(snapshot: &Snapshot, role: Role) -> Pieces {
    zeros::seed(snapshot);
    let mut text = METRICS.render();
    text += &single("karpenter_build_info", "The running version.", &[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    // A standby watches nothing, and must not report an empty cluster.
    if role == Role::Standby {
        return Box::new([text].into_iter());
    }
    text += &METRICS.render_of_leader();
    text += &single("karpenter_cluster_state_node_count", "Nodes in the cluster.", &[], snapshot.nodes.len() as f64);
    let help = "Pods of a cluster-autoscaler that can delete zimmerer's servers.";
    text += &single("zimmerer_cluster_autoscaler_pods", help, &[], snapshot.cluster_autoscaler_pods.len() as f64);
    let fleet = Fleet::new(snapshot);
    text += &pools::describe(&fleet);
    text += &costs::describe(&fleet);
    let objects = nodes::describe(&fleet).chain(conditions::describe(snapshot)).chain(pods::describe(snapshot));
    Box::new([text].into_iter().chain(objects))
}
