//! From a cluster that some installer has built to a first node, and back.

mod certificates;
mod flux;
mod init;
mod launch_check;
mod selector_terms;
mod uninstall;
mod warnings;

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::{Value, json};

use crate::{
    classes::class_with,
    commands::{Ran, zimmerer},
    preflight::assert_finds,
    rollout::steps::*,
    support::*,
};

async fn check(sandbox: &Sandbox) -> Value {
    zimmerer(sandbox, &["check", "-o", "json"]).await.json()
}

/// A class with a generated join.
fn joining(bootstrap: Value) -> Value {
    json!({"userData": null, "bootstrap": bootstrap})
}
