//! `check --launch`: one server from its order to a running pod, and back.
//!
//! The server has no NodeClaim and none of the labels of ownership, so a controller that runs meanwhile leaves it alone.

mod steps;

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use backon::{ConstantBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::steps::TrialLaunch;
use super::{CheckResult, CheckStatus, resources::ReadableCluster};
use crate::{
    api::{HCloudNodeClass, names::label, spelling},
    cluster::Cluster,
    hetzner::{Actions, Hetzner, HetznerError, Remedy},
    model::{Snapshot, cloud::Server},
    operator,
    plan::capacity::readiness,
    runtime::{Access, LeaderFence},
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Ctrl-C does not end the removal, so something else must.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(300);

/// Takes in each step as it ends.
type StepListener<'a> = &'a mut dyn FnMut(&'static str, CheckResult);

/// The servers of this cluster's launch checks.
pub async fn leftovers(hetzner: &Hetzner, snapshot: &Snapshot) -> Result<Vec<Server>, HetznerError> {
    let mut servers = hetzner.servers_labelled(label::LAUNCH_CHECK).await?;
    servers.retain(|server| server.labels.get(label::LAUNCH_CHECK).map(String::as_str) == snapshot.cluster_id());
    Ok(servers)
}

pub(super) async fn warn_of_leftovers(view: &ReadableCluster<'_>) -> Vec<CheckResult> {
    let Some(hetzner) = &view.hetzner else { return Vec::new() };
    let warning = |Server { name, .. }: Server| {
        let advice = format!("unless that is still running, delete it: hcloud server delete {name}");
        (CheckStatus::Warning, format!("server {name} of a `check --launch` is being billed; {advice}"))
    };
    leftovers(hetzner, &view.cluster.store.snapshot()).await.unwrap_or_default().into_iter().map(warning).collect()
}

/// Deletes a launch check's server, and then its Node.
pub async fn remove_server(cluster: &Cluster, hetzner: &Hetzner, server: &Server) -> anyhow::Result<()> {
    let delete = async {
        // A server that is still being created is locked.
        let attempts = ConstantBuilder::new().with_delay(POLL_INTERVAL).without_max_times();
        let is_passing = |error: &HetznerError| matches!(error.remedy(), Remedy::Retry | Remedy::LookUp);
        let actions = (|| hetzner.delete_server(server)).retry(attempts).when(is_passing).await?;
        Actions::wait(hetzner, &actions, POLL_INTERVAL).await
    };
    tokio::time::timeout(REMOVAL_TIMEOUT, delete).await.context("Hetzner has not deleted it in time")??;
    if let Some(node) = cluster.read::<core::Node>(&server.name).await? {
        cluster.delete::<core::Node>(&node.name, &node.uid).await?;
    }
    Ok(())
}

fn chosen_class<'a>(snapshot: &'a Snapshot, name: &str) -> anyhow::Result<&'a HCloudNodeClass> {
    let names = || snapshot.classes.keys().map(String::as_str);
    let name = match (name, &Vec::from_iter(names())[..]) {
        ("", []) => bail!("there is no class; apply one first"),
        ("", [only]) => only,
        ("", _) => bail!("there are several classes; write --launch CLASS, and {}", spelling::hint("", names())),
        _ => name,
    };
    readiness::ready_class(snapshot, name).map_err(|cause| anyhow!(cause.message))
}

/// Ctrl-C, a closed terminal and `kill`. From here on, they no longer end the process.
struct Interruptions([Signal; 3]);

impl Interruptions {
    fn catch() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

pub(super) async fn run(
    view: &ReadableCluster<'_>,
    access: &Access,
    class: &str,
    pod_image: &str,
    progress: StepListener<'_>,
) {
    if let Err(error) = try_run(view, access, class, pod_image, progress).await {
        progress("launch", (CheckStatus::Failed, format!("no server was ordered: {error:#}")));
    }
}

async fn try_run(
    view: &ReadableCluster<'_>,
    access: &Access,
    class: &str,
    pod_image: &str,
    progress: StepListener<'_>,
) -> anyhow::Result<()> {
    let snapshot =
        Snapshot { classes: view.checked_classes.clone(), now: Timestamp::now(), ..view.cluster.store.snapshot() };
    view.hetzner.as_ref().and(snapshot.cluster_id()).context("it needs a working token, and to read namespaces")?;
    let class = chosen_class(&snapshot, class)?;
    let hetzner = operator::hetzner(access, LeaderFence::open())?;
    let (cluster, _) = operator::kubernetes_unchecked(access, LeaderFence::open()).await?;
    // One that is older than all of its steps together belongs to a check that was killed.
    let longest = snapshot.policy.disruption_timeout() + snapshot.policy.pod_ready_timeout;
    for server in leftovers(&hetzner, &snapshot).await?.iter().filter(|it| snapshot.has_passed(it.created, longest)) {
        remove_server(&cluster, &hetzner, server).await?;
        progress(
            "launch",
            (CheckStatus::Ok, format!("deleted server {}, which an earlier check had left", server.name)),
        );
    }

    let mut interruptions = Interruptions::catch()?;
    let mut trial = TrialLaunch::new(&cluster, &hetzner, &snapshot, class, progress);
    // The order is never cut short, or its server could appear after we have looked for it.
    if let Some((server, actions)) = trial.order().await {
        let is_interrupted = tokio::select! {
            biased;
            () = interruptions.next() => true,
            _ = trial.follow(&server, &actions, pod_image) => false,
        };
        if is_interrupted {
            trial.note_interruption();
        }
    }
    trial.remove().await;
    Ok(())
}
