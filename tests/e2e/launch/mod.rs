//! Launching a server: what the request carries, and that no failure leaks a server or creates one twice.

mod placement;
mod recovery;
mod request;
mod retired;
mod stock;

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::json;

use crate::{classes::class_with, support::*};

/// Holds the next request to create a server, before or after Hetzner carries it out.
fn hold_create(sandbox: &Sandbox, effect: fn(Hold) -> Effect) -> Hold {
    let hold = Hold::new();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", effect(hold.clone())).times(1));
    hold
}

async fn arrived(sandbox: &Sandbox, hold: &Hold) {
    sandbox.wait_for("a held request", async || futures::FutureExt::now_or_never(hold.arrived()).is_some()).await;
}

/// Waits until the request is held, and returns the name of its server.
async fn held_create(sandbox: &Sandbox, hold: &Hold) -> String {
    arrived(sandbox, hold).await;
    let held = creates(sandbox).into_iter().rfind(|create| create.fault.is_some()).unwrap();
    held.body.unwrap()["name"].as_str().unwrap().to_owned()
}

fn posts(sandbox: &Sandbox, path: &str) -> Vec<Request> {
    sandbox.hetzner.requests().into_iter().filter(|it| it.method == "POST" && it.path == path).collect()
}

fn creates(sandbox: &Sandbox) -> Vec<Request> {
    posts(sandbox, "/servers")
}

async fn demand(sandbox: &Sandbox, name: &str, pods: u32) {
    sandbox.apply(class(name)).await;
    sandbox.apply(steady_pool(name).with(only_types(&["cx23"]))).await;
    sandbox.apply(one_per_node(name, pods)).await;
}
