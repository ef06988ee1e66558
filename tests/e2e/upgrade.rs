//! Today's binary takes over from each release in `tests/releases`, wherever that release was stopped.

mod rollback;

use releases::interface;
use releases::scenario::{KEPT, POOL, all_pods_are_ready, start_controller};
use releases::state::{self, Restored, State};
use releases::{CRDS, Release};
use sandbox::*;
use serde_json::Value;

use crate::rollout::steps::{assert_nothing_drained, event_on, existing, revise, settle};
use crate::support::{BINARY, CLUSTER_ID, assert_only_labelled, listings};

const ADOPTED: &str = "karpenter.hetzner.cloud/adopted";
const DISRUPTION: &str = "karpenter.hetzner.cloud/disruption";
const PLANNED_FOR: &str = "karpenter.hetzner.cloud/planned-for";

/// A recorded state in a sandbox, with today's controller running on it.
struct Upgrade {
    controller: Controller,
    sandbox: Sandbox,
    state: State,
    restored: Restored,
}

impl Upgrade {
    async fn from(release: &Release, file: &str) -> Self {
        println!("upgrading from {} with {file}", release.version);
        let sandbox = Sandbox::start(BINARY).await;
        Self::start(sandbox, State::load(release, file)).await
    }

    async fn start(sandbox: Sandbox, state: State) -> Self {
        let restored = state.restore(&sandbox).await;
        let controller = start_controller(&sandbox).await;
        Self { controller, sandbox, state, restored }
    }

    /// Waits until the controller has compared every server with its NodeClaim, and has had the time to act on that.
    async fn settle(&self) {
        listings(&self.sandbox, 3).await;
        settle(&self.sandbox, &self.controller).await;
    }

    async fn assert_finishes_the_work(&self) {
        // The controller first meets the state as it was left, before the servers that were booting join.
        self.settle().await;
        self.assert_no_node_leaves_before_its_replacement_joins().await;
        self.restored.allow_joins(&self.sandbox);
        let what = format!("the remaining work to be done: {:?}", self.state.remaining);
        self.sandbox.wait_for(&what, async || self.is_done().await).await;
        self.settle().await;

        assert_eq!(self.restored.work_done(), self.state.remaining);
        assert!(self.is_done().await, "{}", self.sandbox.report().await);
        self.assert_no_claim_is_newly_drifted_or_adopted().await;
    }

    async fn assert_no_node_leaves_before_its_replacement_joins(&self) {
        for node in self.state.all("Node") {
            let record = node.annotation(DISRUPTION).unwrap_or_default();
            let is_booting = |name: &str| self.state.get("Node", name).is_none();
            if self.state.servers.iter().any(|server| record.contains(&server.name) && is_booting(&server.name)) {
                assert!(!existing(&self.sandbox, "NodeClaim", node.name()).await.is_deleting(), "{}", node.name());
                assert_eq!(existing(&self.sandbox, "Node", node.name()).await.annotation(DISRUPTION), Some(record));
            }
        }
    }

    /// Whether the old servers are gone, all else is Ready, and no taint, record or join token is left.
    async fn is_done(&self) -> bool {
        let sandbox = &self.sandbox;
        let claims = sandbox.list("NodeClaim").await;
        let nodes = sandbox.list("Node").await;
        let is_at_rest =
            |claim: &Value| !claim.is_deleting() && (claim.is("Ready") || claim.annotation(KEPT).is_some());
        let is_clean = |node: &Value| {
            !node["spec"]["taints"].to_string().contains("karpenter") && node.annotation(DISRUPTION).is_none()
        };
        self.state.remaining.delete.iter().all(|name| sandbox.hetzner.server_named(name).is_none())
            && claims.len() == sandbox.hetzner.servers().len()
            && claims.iter().all(is_at_rest)
            && nodes.iter().all(is_clean)
            && sandbox.list("Secret").await.is_empty()
            && all_pods_are_ready(sandbox).await
    }

    async fn assert_no_claim_is_newly_drifted_or_adopted(&self) {
        for claim in self.sandbox.list("NodeClaim").await {
            let recorded = self.state.get("NodeClaim", claim.name()).unwrap_or(&Value::Null);
            assert_eq!(claim.is("Drifted"), recorded.is("Drifted"), "{claim}");
            assert_eq!(claim.annotation(ADOPTED), recorded.annotation(ADOPTED), "{claim}");
        }
        // These also count the NodeClaims that are gone by now.
        for counter in ["zimmerer_drifts_total", "zimmerer_adoptions_total"] {
            assert_eq!(self.controller.metric(counter, &[]).await, 0.0, "{counter}");
        }
    }

    fn assert_servers_were_only_labelled(&self) {
        assert_only_labelled(&self.restored.writes());
        for then in &self.state.servers {
            let mut labels = self.sandbox.hetzner.server_named(&then.name).unwrap().labels;
            assert!(labels.remove(CLUSTER_ID).is_some(), "{} has no cluster ID", then.name);
            assert_eq!(labels, then.labels);
        }
        assert_nothing_drained(&self.sandbox, &self.controller);
    }
}

#[tokio::test]
async fn a_fleet_at_rest_is_taken_as_it_stands() {
    for release in Release::all_with(state::AT_REST) {
        let upgrade = Upgrade::from(&release, state::AT_REST).await;
        let Upgrade { sandbox, state, controller, .. } = &upgrade;
        upgrade.assert_finishes_the_work().await;
        upgrade.assert_servers_were_only_labelled();

        for kind in ["HCloudNodeClass", "NodePool", "NodeClaim", "Node"] {
            for then in state.all(kind) {
                let now = existing(sandbox, kind, then.name()).await;
                for part in ["labels", "annotations", "finalizers"] {
                    assert_eq!(now["metadata"][part], then["metadata"][part], "{part} of {kind} {}", then.name());
                }
                assert_eq!(now["status"]["learned"], then["status"]["learned"], "{kind} {}", then.name());
                assert_eq!(now.is("RolloutHalted"), then.is("RolloutHalted"), "{kind} {}", then.name());
            }
        }
        let adopted = state.all("NodeClaim").filter(|claim| claim.annotation(ADOPTED).is_some()).count();
        assert_eq!(controller.metric("zimmerer_nodeclaims_adopted", &[]).await, adopted as f64);

        // The digests of single fields are still understood too.
        let claim = state.all("NodeClaim").find(|claim| claim.label(POOL) == Some("web")).unwrap();
        revise(sandbox, &["web"]).await;
        event_on(sandbox, claim.name(), "Drifted", "HCloudNodeClass web changed: revision").await;
    }
}

#[tokio::test]
async fn launches_are_finished_from_any_step_with_no_second_server() {
    for release in Release::all_with(state::LAUNCHING) {
        let upgrade = Upgrade::from(&release, state::LAUNCHING).await;
        upgrade.assert_finishes_the_work().await;

        // A reservation names its pods by a digest. It is understood only if an equal pod still gets the same one.
        let sandbox = &upgrade.sandbox;
        let is_in_pool = |claim: &Value| claim.label(POOL) == Some("steering");
        let old = upgrade.state.all("NodeClaim").find(|claim| is_in_pool(claim)).unwrap();
        sandbox.scale("steering", 2).await;
        let find =
            async || sandbox.list("NodeClaim").await.into_iter().find(|it| is_in_pool(it) && it.name() != old.name());
        let new = sandbox.wait_for("a NodeClaim for the second pod", find).await;
        assert_eq!(new.annotation(PLANNED_FOR).unwrap(), old.annotation(PLANNED_FOR).unwrap());
    }
}

#[tokio::test]
async fn rollouts_are_finished_with_no_extra_replacement() {
    for release in Release::all_with(state::ROLLING_OUT) {
        Upgrade::from(&release, state::ROLLING_OUT).await.assert_finishes_the_work().await;
    }
}

#[tokio::test]
async fn rollouts_are_finished_before_the_crds_are_upgraded() {
    for release in Release::all_with(CRDS) {
        let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
        for crd in sandbox.apply_yaml(&release.read(CRDS)).await {
            let is_served = async || existing(&sandbox, "CustomResourceDefinition", crd.name()).await.is("Established");
            sandbox.wait_for(&format!("{} to be served", crd.name()), is_served).await;
        }
        Upgrade::start(sandbox, State::load(&release, state::ROLLING_OUT)).await.assert_finishes_the_work().await;
    }
}

#[tokio::test]
async fn consolidations_are_finished_with_no_extra_replacement() {
    for release in Release::all_with(state::CONSOLIDATING) {
        Upgrade::from(&release, state::CONSOLIDATING).await.assert_finishes_the_work().await;
    }
}

#[tokio::test]
async fn every_json_key_and_metric_of_a_release_is_still_there() {
    let today = interface::tour(BINARY).await;
    let missing_keys = interface::missing(interface::JSON_KEYS, &today.json_keys);
    let missing_metrics = interface::missing(interface::METRICS, &today.metrics);
    assert!(missing_keys.is_empty() && missing_metrics.is_empty(), "{missing_keys}{missing_metrics}");
}
