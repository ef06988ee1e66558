//! The commands that answer an operator's questions, each held against what the controller then does.

mod estimate;
mod findings;
mod history;
mod plan;

use std::time::Duration;

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{commands::zimmerer, rollout::steps::*, support::*};

/// A consolidation takes several seconds for each node.
const SETTLING: Duration = Duration::from_secs(240);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A pool that has paid twice for an hour would otherwise keep its nodes until their hours end.
fn impatient_class(name: &str) -> Value {
    class(name).with(json!({"spec": {"scaleDown": {"usePaidHour": false}}}))
}

/// The JSON that a command prints.
async fn answer(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    zimmerer(sandbox, &[arguments, &["-o", "json"]].concat()).await.json()
}

/// Waits until the controller has nothing left to do, and returns the status then.
async fn at_rest(sandbox: &Sandbox) -> Value {
    const FOR_GOOD: [&str; 6] =
        ["Needed", "NotEmpty", "NeverConsolidated", "Replicas", "DoNotDisrupt", "PodDisruptionBudget"];
    let status = async || {
        let output = sandbox.cli(&["status", "-o", "json"]).envs(BRISK.iter().copied()).output().await.unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let rests = async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let is_changing = |claim: &Value| claim.is_deleting() || !claim.is("Ready") || claim.is("Drifted");
        let are_all_ready = async || sandbox.list("Pod").await.iter().all(|pod| pod.is("Ready") && !pod.is_deleting());
        if sandbox.list("NodeClaim").await.iter().any(is_changing) || !are_all_ready().await {
            return None;
        }
        let status = status().await;
        let stays =
            |node: &Value| node["driftReason"].is_null() && FOR_GOOD.iter().any(|it| node["stays"]["reason"] == *it);
        let is_at_rest = items(&status["nodes"]).all(stays) && are_all_ready().await;
        is_at_rest.then_some(status)
    };
    match sandbox.try_wait_for("the fleet to come to rest", SETTLING, rests).await {
        Ok(status) => status,
        Err(error) => panic!("{error:#}\n{:#}", status().await),
    }
}
