//! Tests of the sandbox itself. None needs the product.

mod control_plane;
mod kubelets;
mod processes;
mod proxy;
mod reuse;

use sandbox::hetzner::{NewServer, Server};
use sandbox::{Object, Sandbox};
use serde_json::Value;

async fn start() -> Sandbox {
    Sandbox::builder().start().await.unwrap()
}

async fn start_with_stand_in() -> Sandbox {
    Sandbox::start(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/stand-in")).await
}

fn add_server(sandbox: &Sandbox, name: &str) -> Server {
    sandbox.hetzner.insert_server(NewServer::named(name)).unwrap()
}

async fn schedulable_node(sandbox: &Sandbox, name: &str) -> Value {
    let is_schedulable = |node: &Value| node.is("Ready") && node["spec"]["taints"].is_null();
    sandbox.wait_for("a schedulable Node", async || sandbox.get("Node", name).await.filter(is_schedulable)).await
}

async fn ready_pods(sandbox: &Sandbox, app: &str, count: usize) -> Vec<Value> {
    let counted = async || Some(sandbox.ready_pods(app).await).filter(|pods| pods.len() == count);
    sandbox.wait_for(&format!("{count} ready pods of {app}"), counted).await
}

async fn gone(sandbox: &Sandbox, kind: &str, name: &str) {
    sandbox.wait_for(&format!("{kind} {name} to go"), async || sandbox.get(kind, name).await.is_none()).await;
}
