//! From a pod being unschedulable to the request that creates its server.

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
};

use super::*;

const PODS: u32 = 31;

/// Adds a pod, and returns when a watch, like the controller's own, first shows it as unschedulable.
async fn add_pod(sandbox: &Sandbox, name: &str) -> Result<Timestamp> {
    let its_pod = WatchParams::default().labels(&format!("app={name}"));
    let mut events = Api::<Pod>::all(sandbox.client()).watch(&its_pod, "0").await?.boxed();
    sandbox.apply(one_per_node(name, 1)).await;
    while let Some(event) = events.try_next().await? {
        if let WatchEvent::Added(pod) | WatchEvent::Modified(pod) = event
            && sandbox::condition(&json!(pod), "PodScheduled")["reason"] == "Unschedulable"
        {
            return Ok(Timestamp::now());
        }
    }
    anyhow::bail!("the pod of {name} was never unschedulable")
}

pub async fn latency(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let _controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    let mut millis = Vec::new();
    for count in 1..=PODS {
        let unschedulable = add_pod(&sandbox, &format!("app-{count}")).await?;
        until_running(&sandbox, count.into()).await?;
        let mut orders =
            sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == "/servers");
        let Some(order) = orders.find(|order| order.time >= unschedulable) else {
            anyhow::bail!("no server was ordered")
        };
        millis
            .push(unschedulable.duration_until(order.time).as_millis_f64() - subject.batch_window.as_secs_f64() * 1e3);
    }
    millis.sort_by(f64::total_cmp);
    print_results(
        &format!("From unschedulable to the create request, beyond the batch window, over {PODS} pods"),
        [
            ("Median", format!("{:.0} ms", millis[millis.len() / 2]), "under 100 ms"),
            ("Slowest", format!("{:.0} ms", millis[millis.len() - 1]), ""),
        ],
    );
    Ok(())
}
