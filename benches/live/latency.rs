//! From a pod being unschedulable to the request that creates its server.

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::watcher::{self, Event, watcher},
};

use super::*;

const PODS: u32 = 31;

/// Adds a pod, and returns when a watch, like the controller's own, first shows it as unschedulable.
async fn add_pod(sandbox: &Sandbox, name: &str) -> Result<Timestamp> {
    let its_pod = watcher::Config::default().labels(&format!("app={name}"));
    let mut events = watcher(Api::<Pod>::all(sandbox.client()), its_pod).boxed();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::InitDone => drop(sandbox.apply(one_per_node(name, 1)).await),
            Event::Apply(pod) if sandbox::condition(&json!(pod), "PodScheduled")["reason"] == "Unschedulable" => {
                return Ok(Timestamp::now());
            }
            _ => {}
        }
    }
    anyhow::bail!("the pod of {name} was never unschedulable")
}

pub async fn latency(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    let mut millis = Vec::new();
    for count in 1..=PODS {
        let unschedulable = add_pod(&sandbox, &format!("app-{count}")).await?;
        until_running(&sandbox, &controller, count.into()).await?;
        let mut creates =
            sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == "/servers");
        let Some(create) = creates.find(|create| create.time >= unschedulable) else {
            anyhow::bail!("no server was created")
        };
        millis
            .push(unschedulable.duration_until(create.time).as_millis_f64() - subject.batch_window.as_secs_f64() * 1e3);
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
