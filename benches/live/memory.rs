//! Peak resident memory, from an empty cluster to a large one, and the adoption of that large one.

use std::time::Instant;

use futures::{StreamExt, stream};

use super::*;

const HASH: &str = "karpenter.hetzner.cloud/hcloudnodeclass-hash";
/// Long enough for the controller to look for savings and to be scraped a few times.
const WATCHED_FOR: Duration = Duration::from_secs(45);

/// Without the proxy, so that the connections are TLS, as they are in a cluster.
async fn start(subject: &Subject, sandbox: &Sandbox) -> Result<Controller> {
    subject.start(sandbox, subject.controller(sandbox).env("KUBECONFIG", sandbox.kubeconfig())).await
}

/// The peak after `work` and a while longer, with the metrics scraped throughout, as Prometheus would.
async fn peak_after(controller: &Controller, work: impl Future<Output = Result<()>>) -> Result<String> {
    let http = reqwest::Client::builder().no_proxy().build()?;
    let scrape = async {
        while controller.is_running() {
            // Another controller may serve none.
            if let Ok(response) = http.get(controller.metrics_url()).send().await {
                drop(response.bytes().await);
            }
            tokio::time::sleep(Duration::from_secs(15)).await;
        }
    };
    tokio::select! {
        () = scrape => {}
        done = async { while_running(controller, work).await?; watch_for(controller, WATCHED_FOR).await } => done?,
    }
    ensure_running(controller)?;
    Ok(format!("{:.1} MiB", controller.peak_memory_mib()))
}

/// Deployments of 100 pods each, of which a cx23 holds 20, all at once.
async fn run_pods(sandbox: &Sandbox, controller: &Controller, pods: u64) -> Result<()> {
    for index in 0..pods / 100 {
        sandbox.apply(deployment(&format!("app-{index}"), 100, "96m", "100Mi")).await;
    }
    until_running(sandbox, controller, pods).await
}

pub async fn memory(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let controller = start(subject, &sandbox).await?;
    let idle = peak_after(&controller, async { Ok(()) }).await?;
    let busy = peak_after(&controller, run_pods(&sandbox, &controller, 1000)).await?;
    let busy = format!("{busy}, on {} nodes", sandbox.hetzner.servers().len());
    print_results("Peak memory", [("Idle", idle, "under 25 MiB"), ("1,000 pods, from none", busy, "at most 32 MiB")]);
    Ok(())
}

/// Waits until the watch shows this many claims with a hash. Listing them again and again would slow the adoption down.
async fn until_stamped(sandbox: &Sandbox, claims: usize) -> Result<()> {
    let claims_api = kube::Api::<kube::core::PartialObjectMeta<zimmerer::api::NodeClaim>>::all(sandbox.client());
    let mut events =
        kube::runtime::WatchStreamExt::applied_objects(kube::runtime::watcher(claims_api, Default::default())).boxed();
    let mut stamped = std::collections::HashSet::new();
    while stamped.len() < claims {
        let Some(claim) = tokio::time::timeout(PATIENCE, events.next()).await? else {
            anyhow::bail!("the watch ended")
        };
        let metadata = claim?.metadata;
        if metadata.annotations.is_some_and(|it| it.contains_key(HASH)) {
            stamped.insert(metadata.name);
        }
    }
    Ok(())
}

pub async fn scale(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let mut controller = start(subject, &sandbox).await?;
    let grown = peak_after(&controller, run_pods(&sandbox, &controller, 10_000)).await?;
    controller.terminate().await;
    controller.respawn();
    let restarted = peak_after(&controller, async { Ok(()) }).await?;

    controller.terminate().await;
    let claims = sandbox.list("NodeClaim").await;
    let strip = async |claim: &Value| {
        let keys = claim["metadata"]["annotations"].as_object().into_iter().flatten().map(|(key, _)| key);
        let hashes: Value = keys.filter(|key| key.contains("-hash")).map(|key| (key.clone(), Value::Null)).collect();
        sandbox.patch("NodeClaim", claim.name(), json!({"metadata": {"annotations": hashes}})).await;
    };
    stream::iter(&claims).for_each_concurrent(16, strip).await;
    let changes = || sandbox.hetzner.created().len() + sandbox.hetzner.deleted().len();
    let before = changes();
    let started = Instant::now();
    controller.respawn();
    let mut took = Duration::ZERO;
    let adopt = async { until_stamped(&sandbox, claims.len()).await.inspect(|()| took = started.elapsed()) };
    let adopting = peak_after(&controller, adopt).await?;

    let nodes = sandbox.hetzner.servers().len();
    let changed = changes() - before;
    print_results(
        &format!("10,000 pods on {nodes} nodes, of {} that were created", sandbox.hetzner.created().len()),
        [
            ("Peak memory, from no pods", grown, "at most 64 MiB"),
            ("Peak memory after a restart", restarted, "at most 64 MiB"),
            ("Peak memory after a restart that adopts", adopting, "at most 64 MiB"),
            ("Time to adopt", format!("{:.1} s for {} claims", took.as_secs_f64(), claims.len()), "under 30 s"),
            ("Servers created or deleted meanwhile", changed.to_string(), "none"),
        ],
    );
    Ok(())
}
