//! A rollout whose pods do not become Ready halts, and goes on or back when the operator says so.

use jiff::Timestamp;
use sandbox::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    commands::{plan, zimmerer},
    rollout::steps::*,
    support::*,
};

const IMPATIENT: &[(&str, &str)] = &[("POD_READY_TIMEOUT", "3s")];

fn bad_image() -> Value {
    json!({"userData": format!("#cloud-config\n# {BREAKS_PODS}\n")})
}

async fn halt(sandbox: &Sandbox, pool: &str) -> String {
    let find = async || {
        let pool = existing(sandbox, "NodePool", pool).await;
        condition(&pool, "RolloutHalted")["message"].as_str().map(str::to_owned)
    };
    sandbox.wait_for("the rollout to halt", find).await
}

async fn no_halt(sandbox: &Sandbox, pool: &str) {
    let is_lifted = async || !existing(sandbox, "NodePool", pool).await.is("RolloutHalted");
    sandbox.wait_for("the halt to end", is_lifted).await;
}

#[tokio::test]
async fn a_bad_image_costs_one_nodes_pods_and_undoing_the_edit_rolls_back() {
    let (sandbox, mut controller) = start(IMPATIENT).await;
    let fleet = Fleet::new("web", 4).budget("100%");
    let good = fleet.class.clone();
    fleet.launch(&sandbox).await;
    let availability = Availability::watch(&sandbox).await;
    edit_class(&sandbox, "web", bad_image()).await;

    assert!(halt(&sandbox, "web").await.contains("Deployment default/web"));
    event_on(&sandbox, "web", "RolloutHalted", "Deployment default/web").await;
    let watched = zimmerer(&sandbox, &["status", "--watch"]).await;
    assert!(watched.code == 1 && watched.error.contains("Deployment default/web"), "{}", watched.error);
    let planned = plan(&sandbox, &good.clone().with(json!({"spec": bad_image()})).to_string(), &[]).await;
    assert!(planned.out.contains("is blocked: the rollout is halted: pods of Deployment"), "{}", planned.out);
    controller.restart().await;
    settle(&sandbox, &controller).await;
    let halted = [("workload", "Deployment default/web")];
    assert_eq!(controller.metric("zimmerer_rollout_halted_workloads", &halted).await, 1.0);
    assert_eq!((availability.fewest_ready("web"), launched_servers(&sandbox, "web").len()), (Some(3), 5));

    let resumed = zimmerer(&sandbox, &["rollout", "resume", "web"]).await;
    assert!(resumed.out.contains("goes on"), "{}{}", resumed.out, resumed.error);
    nth_launch(&sandbox, "web", 6).await;
    sandbox.wait_for("a second node to go", async || sandbox.hetzner.deleted().len() == 2).await;
    halt(&sandbox, "web").await;
    assert_eq!(launched_servers(&sandbox, "web").len(), 6);

    controller.set_env("POD_READY_TIMEOUT", "10m");
    controller.restart().await;
    edit_class(&sandbox, "web", json!({"userData": good["spec"]["userData"]})).await;
    running(&sandbox, "web", 4).await;
    no_halt(&sandbox, "web").await;
    assert_eq!(availability.fewest_ready("web"), Some(2));
}

#[tokio::test]
async fn a_single_replica_outlives_a_bad_image_until_it_is_undone_fixed_or_exempted() {
    let (sandbox, _controller) = start(IMPATIENT).await;
    let pools = ["undone", "fixed", "exempted"];
    let old = launch(&sandbox, pools.map(|name| Fleet::new(name, 1).budget("1"))).await;
    let availability = Availability::watch(&sandbox).await;
    for name in pools {
        edit_class(&sandbox, name, bad_image()).await;
    }
    for name in pools {
        assert!(halt(&sandbox, name).await.contains(name));
    }
    assert!(sandbox.hetzner.deleted().is_empty());

    edit_class(&sandbox, "undone", json!({"userData": "#cloud-config\n"})).await;
    sandbox.patch("Node", &nth_launch(&sandbox, "fixed", 2).await, annotated(BREAKS_PODS, None)).await;
    sandbox.patch("Deployment", "exempted", annotated("karpenter.hetzner.cloud/wait-for-ready", Some("false"))).await;
    for (name, old) in pools.iter().zip(&old) {
        gone(&sandbox, &old[0]).await;
        no_halt(&sandbox, name).await;
    }
    assert_eq!(Vec::from_iter(availability.gaps().into_keys()), ["exempted"]);
}

#[tokio::test]
async fn pods_that_were_unready_already_hold_nothing_up() {
    let (sandbox, _controller) = start(&[]).await;
    let old = Fleet::new("web", 2).budget("1").launch(&sandbox).await;
    let broken = deployment("broken", 2, "10m", "10Mi").with(template_annotations(json!({"sandbox/ready": "false"})));
    sandbox.apply(broken).await;
    sandbox.apply(deployment("degraded", 2, "10m", "10Mi")).await;
    running(&sandbox, "degraded", 2).await;
    let pods = sandbox.ready_pods("degraded").await;
    let (last_ready, pod) = (&pods[0], &pods[1]);
    // Timestamps count whole seconds, and within its first a pod cannot be told from one that is still starting.
    let started: Timestamp = pod["status"]["startTime"].as_str().unwrap().parse().unwrap();
    sandbox.wait_for("its first second to end", async || Timestamp::now().as_second() > started.as_second()).await;
    sandbox.patch("Pod", pod.name(), annotated("sandbox/ready", Some("false"))).await;
    running(&sandbox, "degraded", 1).await;
    let availability = Availability::watch(&sandbox).await;
    // The last Ready pod's node goes first, because moving the unready pod would heal the workload.
    let first = last_ready["spec"]["nodeName"].as_str().unwrap();
    let second = old.iter().find(|name| *name != first).unwrap();
    sandbox.patch("Node", second, annotated("karpenter.sh/do-not-disrupt", Some("true"))).await;
    revise(&sandbox, &["web"]).await;

    gone(&sandbox, first).await;
    sandbox.patch("Node", second, annotated("karpenter.sh/do-not-disrupt", None)).await;
    replaced(&sandbox, "web", &old).await;
    availability.assert_no_gap();
}
