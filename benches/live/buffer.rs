//! How long a pod waits that fits a CapacityBuffer.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    runtime::watcher::{self, Event, watcher},
};

use super::*;

const PODS: u32 = 11;

/// From asking for the pod until a watch shows it Ready.
async fn wait_of_new_pod(sandbox: &Sandbox, name: &str) -> Result<Duration> {
    let its_pod = watcher::Config::default().labels(&format!("app={name}"));
    let mut events = watcher(Api::<Pod>::all(sandbox.client()), its_pod).boxed();
    let mut asked = Instant::now();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::InitDone => {
                asked = Instant::now();
                sandbox.apply(one_per_node(name, 1)).await;
            }
            Event::Apply(pod) if json!(pod).is("Ready") => return Ok(asked.elapsed()),
            _ => {}
        }
    }
    anyhow::bail!("the pod of {name} never ran")
}

pub async fn buffer_wait(subject: &Subject) -> Result<()> {
    let sandbox = subject.sandbox().await?;
    let controller = subject.start(&sandbox, subject.controller(&sandbox)).await?;
    sandbox.apply(one_per_node("spare", 0)).await;
    sandbox.apply(buffer("spare", json!({"replicas": 1}))).await;
    let mut waits = Vec::new();
    for count in 1..=PODS {
        let is_refilled =
            async || sandbox.list("NodeClaim").await.iter().filter(|claim| claim.is("Ready")).count() == count as usize;
        while_running(&controller, sandbox.try_wait_for("the buffer's room", PATIENCE, is_refilled)).await?;
        waits.push(wait_of_new_pod(&sandbox, &format!("app-{count}")).await?);
    }
    waits.sort();
    let show = |wait: Duration| format!("{} ms", wait.as_millis());
    print_results(
        &format!("From creating a Deployment to its Ready pod, in a buffer's room, over {PODS} pods"),
        [("Median", show(waits[waits.len() / 2]), "under 1 s"), ("Slowest", show(waits[waits.len() - 1]), "")],
    );
    Ok(())
}
