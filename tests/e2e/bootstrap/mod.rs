//! Generated joins: what a server does with its user data, and the token in it.

mod distributions;
mod kubelet;
mod machine;
mod parts;
pub mod tokens;

use sandbox::{hetzner::Server, manifests::*, *};
use serde_json::{Value, json};

use crate::{rollout::steps::nth_launch, support::*};

/// Only ever written into user data.
const API_SERVER_URL: (&str, &str) = ("API_SERVER_URL", "https://api.example.com:6443\n");

fn joining_class(name: &str, bootstrap: Value) -> Value {
    class(name).with(json!({"spec": {"userData": null, "bootstrap": bootstrap}}))
}

/// A pool that keeps one cx23 of the class with its name.
fn one_node(name: &str) -> Value {
    steady_pool(name).with(only_types(&["cx23"])).with(json!({"spec": {"replicas": 1}}))
}

/// The first server of the pool, once it runs.
async fn server_of(sandbox: &Sandbox, pool: &str) -> Server {
    let name = nth_launch(sandbox, pool, 1).await;
    sandbox.wait_for("the server to run", async || sandbox.hetzner.server_named(&name).filter(Server::running)).await
}

/// The groups that the API server puts the bearer of `token` in, if it knows the token.
async fn groups_of(sandbox: &Sandbox, token: &str) -> Option<Vec<String>> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}});
    let reviews = kube::Api::<k8s_openapi::api::authentication::v1::TokenReview>::all(sandbox.client());
    let status = reviews.create(&Default::default(), &serde_json::from_value(review).unwrap()).await.unwrap().status?;
    status.user.filter(|_| status.authenticated == Some(true))?.groups
}

pub async fn assert_in_group(sandbox: &Sandbox, token: &str, group: &str) {
    let groups = sandbox.wait_for("the token to be accepted", async || groups_of(sandbox, token).await).await;
    assert!(groups.iter().any(|it| it == group), "{groups:?}");
}
