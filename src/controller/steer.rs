//! Nominates pods to the new nodes that they were planned for, and then opens those nodes.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use tokio::time::timeout;

use super::{Context, worker};
use crate::{
    api::names::taint,
    plan::{
        node::NodeEdit,
        pod::PodRef,
        steer::{self, Steering},
    },
};

const NAME: &str = "steering";

pub async fn run(context: Arc<Context>) {
    loop {
        if !context.snapshot().nodes.values().any(|node| steer::is_held(node)) {
            context.steer_due.notified().await;
            continue;
        }
        let Steering { nominations, open } = context.decide(NAME, steer::plan).await;
        join_all(nominations.iter().map(|(pod, node)| nominate(&context, pod, node))).await;
        let opened = open.iter().map(async |node| {
            let mut edit = NodeEdit::default();
            edit.untaint(node, taint::STEERING);
            context.cluster.edit_node(node, edit).await.map_err(|error| worker::report(NAME, &node.name, &error.into()))
        });
        if join_all(opened).await.contains(&Err(false)) {
            tokio::time::sleep(worker::RETRY).await;
        }
        _ = timeout(worker::RETRY, context.steer_due.notified()).await;
    }
}

/// A nomination is only advice, so a node is opened even where it could not be given.
async fn nominate(context: &Context, pod: &PodRef, node: &str) {
    let pods = Api::<Pod>::namespaced(context.cluster.client(), &pod.namespace);
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}}));
    if let Err(error) = context.cluster.write(pods.patch_status(&pod.name, &PatchParams::default(), &patch)).await {
        tracing::info!(namespace = pod.namespace, pod = pod.name, node, %error, "cannot nominate a pod");
    }
}
