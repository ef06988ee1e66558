//! The process around the controllers: start-up, leader election, supervision, health and metrics.

mod connect;
mod dry_run;
mod election;
#[cfg(test)]
mod hash_upgrade_tests;
mod health;
mod metrics;
mod supervisor;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
pub use connect::{Connection, OnOutage, cluster_name, fetch, hetzner, kubernetes, kubernetes_unchecked};
use futures::FutureExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use self::{
    election::{Election, Timing},
    health::Health,
    supervisor::Supervisor,
};
use crate::{
    cluster::Events,
    controller::{self, Context},
    runtime::{LeaderFence, Settings},
};

/// Runs until it is told to stop or can no longer lead.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // Only an election opens a closed leader fence, and a dry run holds none.
    let may_write = !settings.dry_run;
    let leadership = &settings.leadership;
    let leader_fence =
        if may_write && leadership.disable_leader_election { LeaderFence::open() } else { LeaderFence::closed() };
    let connection = Connection::open(&settings.access, leader_fence.clone()).await?;
    let election = if may_write && !leadership.disable_leader_election {
        Some(Arc::new(Election::new(&connection.cluster, leadership, leader_fence.clone())))
    } else {
        None
    };
    let health = Health::default();
    let patience = Timing::of(leadership).answer;
    let mut supervisor = Supervisor::new(health.clone());
    let result = tokio::select! {
        result = serve(settings, connection, election.clone(), &health, &mut supervisor) => result,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    health.set_failed();
    // Before a standby may start, our writes must have landed where it will see them, and the controllers have stopped.
    let mut writes_landed = std::pin::pin!(leader_fence.wait_for_writes());
    let patience = if leader_fence.check().is_ok() { patience } else { Duration::ZERO };
    let _holding_back_writes = timeout(patience, &mut writes_landed).await;
    supervisor.shut_down().await;
    if let Some(election) = election {
        election.resign().await;
    }
    result
}

async fn serve(
    settings: Settings,
    mut connection: Connection,
    election: Option<Arc<Election>>,
    health: &Health,
    supervisor: &mut Supervisor,
) -> anyhow::Result<()> {
    for (name, server) in health.bind(&settings, connection.cluster.store.clone()).await? {
        supervisor.spawn(name, server);
    }
    supervisor.during(connection.load_catalogue(OnOutage::Retry)).await??;
    if let Some(election) = election {
        let standing_by = std::time::Instant::now();
        supervisor.during(election.acquire(|| health.set_ready())).await??;
        supervisor.spawn("leader election", async move { election.keep().await }.boxed());
        if standing_by.elapsed() > settings.catalogue_interval {
            supervisor.during(connection.load_catalogue(OnOutage::Retry)).await??;
        }
    }
    if settings.dry_run {
        // Nobody would take them off the queue.
        connection.changes = None;
    }
    // Watching starts only now, so that nothing the last leader wrote is missing from the first decision.
    let watches = connection.cluster.watches();
    let count = watches.tasks.len();
    let mut reports = watches.reports;
    for watch in watches.tasks {
        supervisor.spawn("watch", watch);
    }
    let synced = async {
        for _ in 0..count {
            while reports.recv().await.context("a watch has ended")?.is_err() {}
        }
        connection.load_servers(OnOutage::Retry).await
    };
    supervisor.during(synced).await??;
    if settings.dry_run {
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            cluster = settings.access.cluster_name,
            "started a dry run"
        );
        connection.cluster.store.update(|snapshot| snapshot.may_restart_deployments = true);
        health.set_ready();
        return supervisor.during(dry_run::run(&settings, &connection)).await?;
    }

    supervisor.during(controller::learn_restart_permission(&connection.cluster)).await?;
    let (events, publisher) = Events::new(connection.cluster.clone());
    supervisor.spawn("events", publisher.boxed());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), cluster = settings.access.cluster_name, "started");
    let changes = connection.changes.take().context("the changes are taken")?;
    let context = Arc::new(Context::new(settings, connection.cluster, connection.hetzner, events));
    health.set_leader();
    for (name, task) in controller::tasks(&context, changes) {
        supervisor.spawn(name, task);
    }
    health.set_ready();
    supervisor.during(std::future::pending()).await
}
