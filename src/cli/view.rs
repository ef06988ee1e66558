//! The controller's view of the cluster, for commands that work beside it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, anyhow};
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};

use crate::{
    api::{condition, span},
    cluster::Cluster,
    operator::{Connection, OnOutage},
    runtime::{Access, LeaderFence},
};

/// The controller repeats an event every five minutes for as long as it holds.
const EVENT_HOLDS_FOR: Duration = Duration::from_secs(360);

/// Its leader fence is closed, so nothing can be written through it.
pub async fn read_only(access: &Access) -> anyhow::Result<Connection> {
    let mut connection = Connection::open(&super::installed::complete(access).await?, LeaderFence::closed()).await?;
    connection.changes = None;
    tokio::try_join!(
        connection.load_catalogue(OnOutage::Fail),
        connection.load_servers(OnOutage::Fail),
        follow(&connection.cluster)
    )?;
    // Only the controller knows its own permissions, and this is how it tells.
    connection.cluster.store.update(|snapshot| {
        let mut statuses = snapshot.pools.values().filter_map(|pool| pool.status.as_ref());
        snapshot.may_restart_deployments = !statuses.any(|it| it.conditions.is_true(condition::RESTARTS_FORBIDDEN));
    });
    Ok(connection)
}

/// Fills the store, and keeps it filled for as long as the command runs.
pub async fn follow(cluster: &Cluster) -> anyhow::Result<()> {
    let mut watches = cluster.watches();
    for _ in watches.tasks.drain(..).map(tokio::spawn).collect::<Vec<_>>() {
        watches.reports.recv().await.context("a watch has ended")?.map_err(|problem| anyhow!(problem))?;
    }
    Ok(())
}

/// The controller's current events with this reason that blame a stock-out or a quota, by the object's name.
///
/// Only the controller knows what Hetzner has refused lately, and this is how it tells.
pub async fn recent_unavailable_offerings(
    cluster: &Cluster,
    namespace: &str,
    reason: &str,
) -> BTreeMap<String, String> {
    let events = Api::<Event>::namespaced(cluster.client(), namespace);
    let fields = ListParams::default().fields(&format!("source=zimmerer,reason={reason}"));
    // They only add detail, so a user who may not read events does without.
    let mut events = cluster.call(events.list(&fields)).await.map(|list| list.items).unwrap_or_default();
    let now = jiff::Timestamp::now();
    events.retain(|event| event.last_timestamp.as_ref().is_some_and(|at| span::between(at.0, now) < EVENT_HOLDS_FOR));
    events.sort_by_key(|event| event.last_timestamp.as_ref().map(|at| at.0));
    let mut latest: BTreeMap<_, _> =
        events.into_iter().filter_map(|it| Some((it.involved_object.name?, it.message?))).collect();
    latest
        .retain(|_, message| ["sold out", "Hetzner quota", "servers in network"].iter().any(|it| message.contains(it)));
    latest
}
