//! Nominates pods to the new nodes that they were planned for, and then opens those nodes.
//! Also withdraws the nominations that the provisioner finds stale.

use std::sync::Arc;

use futures::{StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Context,
    worker::{self, Failed},
};
use crate::{
    api::names::taint,
    cluster::CALLS_AT_ONCE,
    model::{
        node::{Node, NodeEdit},
        pod::PodRef,
    },
    plan::nodeclaim::steering::{self, Steering},
};

const NAME: &str = "steering";

pub async fn run(context: Arc<Context>) {
    loop {
        if !context.snapshot().nodes.values().any(|node| steering::is_held(node)) {
            context.steer_due.notified().await;
            continue;
        }
        let Steering { nominations, open } = context.decide(NAME, steering::plan).await;
        // Thousands of waiting calls would cost more memory than the pods themselves.
        let nominating = stream::iter(&nominations);
        nominating.for_each_concurrent(CALLS_AT_ONCE, |(pod, node)| set_nomination(&context, pod, Some(node))).await;
        let outcomes = join_all(open.iter().map(|node| release(&context, node))).await;
        if outcomes.contains(&Err(Failed::Outright)) {
            tokio::time::sleep(worker::RETRY).await;
        }
        _ = timeout(worker::RETRY, context.steer_due.notified()).await;
    }
}

async fn release(context: &Context, node: &Node) -> Result<(), Failed> {
    // The Node may have changed during the nominations, and a conflict would open it later than its siblings.
    let snapshot = context.snapshot();
    let node = snapshot.nodes.get(&node.name).filter(|latest| latest.uid == node.uid).map_or(node, |latest| latest);
    let mut edit = NodeEdit::default();
    edit.untaint(node, taint::STEERING);
    let edited = context.cluster.edit_node(node, edit).await;
    edited.map(drop).map_err(|error| worker::report(NAME, &node.name, &error.into()))
}

/// A nomination that cannot be withdrawn now is found again by the next plan.
pub async fn withdraw_nominations(context: &Context, pods: &[PodRef]) {
    stream::iter(pods).for_each_concurrent(CALLS_AT_ONCE, |pod| set_nomination(context, pod, None)).await;
}

/// A nomination is only advice, so a node is opened even where it could not be given.
async fn set_nomination(context: &Context, pod: &PodRef, node: Option<&str>) {
    let pods = Api::<Pod>::namespaced(context.cluster.client(), &pod.namespace);
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}));
    if let Err(error) = context.cluster.write(pods.patch_status(&pod.name, &PatchParams::default(), &patch)).await {
        tracing::info!(namespace = pod.namespace, pod = pod.name, node, %error, "cannot change a pod's nomination");
    }
}
