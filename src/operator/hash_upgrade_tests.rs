//! An upgrade from an earlier hash version, end to end. That version exists only in this crate's tests, so the
//! controller runs in this process.

use clap::Parser;
use sandbox::{Object, Sandbox, condition, manifests};
use serde_json::{Value, json};

use crate::{
    api::{
        Labels, crds,
        hash::{
            CLASS, POOL,
            tests::{EARLIER_CLASS, EARLIER_POOL},
        },
        names,
    },
    operator,
    runtime::Settings,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

/// Runs a controller for as long as `work` takes.
async fn with_controller(sandbox: &Sandbox, work: impl Future<Output = ()>) {
    let token_file = sandbox.write_file("token", sandbox.hetzner.token());
    let flags = Flags::parse_from([
        "zimmerer",
        &format!("--hcloud-endpoint={}", sandbox.hetzner.endpoint()),
        &format!("--hcloud-token-file={}", token_file.display()),
        &format!("--kubeconfig={}", sandbox.kubeconfig().display()),
        &format!("--cluster-name={}", sandbox::CLUSTER_NAME),
        "--bind-address=127.0.0.1",
        "--metrics-port=0",
        "--health-probe-port=0",
        "--disable-leader-election",
        "--batch-idle-duration=300ms",
        "--action-poll-interval=100ms",
    ]);
    tokio::select! {
        ended = operator::run(flags.settings) => panic!("the controller ended: {ended:?}"),
        () = work => {}
    }
}

async fn spec_of<Spec: serde::de::DeserializeOwned>(sandbox: &Sandbox, kind: &str, name: &str) -> Spec {
    serde_json::from_value(sandbox.get(kind, name).await.unwrap()["spec"].take()).unwrap()
}

async fn claim_of(sandbox: &Sandbox, pool: &str) -> Option<Value> {
    sandbox.list("NodeClaim").await.into_iter().find(|claim| claim.label(names::label::POOL) == Some(pool))
}

fn carries(claim: &Value, stamp: &Labels) -> bool {
    stamp.iter().all(|(key, value)| claim.annotation(key) == Some(value))
}

#[tokio::test]
async fn an_upgrade_restamps_what_matches_and_keeps_an_edit_made_meanwhile() {
    let sandbox = Sandbox::builder().start().await.unwrap();
    for crd in crds::all() {
        let crd = sandbox.apply(json!(crd)).await;
        let is_served = async || sandbox.try_list(crd["spec"]["names"]["kind"].as_str().unwrap()).await.is_ok();
        sandbox.wait_for("the CRD to be served", is_served).await;
    }
    let pools = ["unedited", "class-edited", "pool-edited"];
    for name in pools {
        let held = json!({"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}});
        let in_pool = json!({"spec": {"nodeSelector": {names::label::POOL: name}}});
        sandbox.apply(manifests::class(name)).await;
        sandbox.apply(manifests::pool(name, name).with(held)).await;
        sandbox.apply(manifests::pod(name, "1", "1Gi").with(in_pool)).await;
    }
    let are_ready = async || sandbox.list("NodeClaim").await.iter().filter(|claim| claim.is("Ready")).count() == 3;
    with_controller(&sandbox, sandbox.wait_for("three nodes", are_ready)).await;

    let mut stamps = Vec::new();
    for name in pools {
        let class = spec_of(&sandbox, "HCloudNodeClass", name).await;
        let pool = spec_of(&sandbox, "NodePool", name).await;
        let earlier = [CLASS.stamp_as(&EARLIER_CLASS, &class), POOL.stamp_as(&EARLIER_POOL, &pool)];
        let claim = claim_of(&sandbox, name).await.unwrap();
        for stamp in &earlier {
            sandbox.patch("NodeClaim", claim.name(), json!({"metadata": {"annotations": stamp}})).await;
        }
        stamps.push((earlier, [CLASS.stamp(&class), POOL.stamp(&pool)]));
    }
    sandbox.patch("HCloudNodeClass", "class-edited", json!({"spec": {"revision": "2"}})).await;
    sandbox.patch("NodePool", "pool-edited", manifests::template_annotations(json!({"note": "new"}))).await;

    let expect = async |index: usize, is_edited: [bool; 2], drift: Option<&str>| {
        let (earlier, current) = &stamps[index];
        let is_judged = |claim: &Value| {
            (0..2).all(|it| carries(claim, if is_edited[it] { &earlier[it] } else { &current[it] }))
                && condition(claim, "Drifted")["message"].as_str() == drift
        };
        let judged = async || claim_of(&sandbox, pools[index]).await.filter(is_judged);
        let claim = sandbox.wait_for(&format!("{} to be judged", pools[index]), judged).await;
        assert_eq!(claim.annotation(names::annotation::ADOPTED), None);
    };
    with_controller(&sandbox, async {
        expect(1, [true, false], Some("HCloudNodeClass class-edited changed: revision")).await;
        expect(2, [false, true], Some("NodePool pool-edited changed: annotations")).await;
        expect(0, [false, false], None).await;
        // The earlier stamp was kept, so a revert is still recognised.
        sandbox.patch("HCloudNodeClass", "class-edited", json!({"spec": {"revision": null}})).await;
        expect(1, [false, false], None).await;
    })
    .await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (3, 0));
}
