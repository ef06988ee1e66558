//! The commands that work beside the controller: `plan`, `status` and `replace`.

use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::{lifecycle::claim_that_is, support::*};

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub error: String,
}

impl Ran {
    pub async fn of(command: &mut tokio::process::Command) -> Self {
        let output = command.output().await.unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), out: text(output.stdout), error: text(output.stderr) }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("not JSON: {} {}", self.out, self.error))
    }
}

pub async fn zimmerer(sandbox: &Sandbox, arguments: &[&str]) -> Ran {
    Ran::of(&mut sandbox.cli(arguments)).await
}

pub async fn plan(sandbox: &Sandbox, manifests: &str, options: &[&str]) -> Ran {
    let file = sandbox.write_file("edited.yaml", manifests);
    zimmerer(sandbox, &[&["plan", "-f", file.to_str().unwrap()], options].concat()).await
}

fn budget(nodes: &str) -> Value {
    json!({"spec": {"disruption": {"budgets": [{"nodes": nodes}]}}})
}

async fn claim_names(sandbox: &Sandbox) -> Vec<String> {
    sandbox.list("NodeClaim").await.iter().map(|claim| claim.name().to_owned()).collect()
}

async fn plan_reads_manifests_however_they_were_saved_and_names_what_is_wrong(sandbox: &Sandbox) {
    let edited = class("web").with(json!({"spec": {"revision": "2"}}));
    let clean = plan(sandbox, &edited.to_string(), &["-o", "json"]).await;
    assert_eq!(clean.code, 3, "{}", clean.error);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [edited, {"apiVersion": "v1", "kind": "Secret"}]});
    for variant in [format!("\u{feff}# note\r\n---\r\n---\r\n{edited}\r\n---\r\n# end\r\n"), list.to_string()] {
        // Warnings name the line of their object, which is the fourth in the first variant.
        let out = plan(sandbox, &variant, &["-o", "json"]).await.out.replace(".yaml:4:", ".yaml:1:");
        assert_eq!(out, clean.out, "{variant}");
    }

    // The faults that are found without a cluster are in `tests/offline`.
    for (manifest, expected) in [
        (class("web").with(json!({"spec": {"locations": ["mars"]}})), "spec.locations"),
        (pool("web", "absent"), "HCloudNodeClass absent does not exist"),
    ] {
        let ran = plan(sandbox, &manifest.to_string(), &[]).await;
        assert_eq!((ran.code, ran.error.lines().count()), (1, 1), "{}", ran.error);
        assert!(ran.error.contains("edited.yaml") && ran.error.contains(expected), "{}", ran.error);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plan_names_the_nodes_fields_blockers_and_cost_and_writes_nothing() {
    let (sandbox, controller) = start(&[]).await;
    fleet(&sandbox, "web", 2).await;
    let static_pool =
        |replicas: u32| steady_pool("other").with(only_types(&["cx23"])).with(json!({"spec": {"replicas": replicas}}));
    sandbox.apply(class("other")).await;
    sandbox.apply(static_pool(1)).await;
    claim_that_is(&sandbox, "other", "Ready").await;
    controller.terminate().await;
    let protected = claim_names(&sandbox).await.into_iter().find(|name| name.starts_with("web")).unwrap();
    sandbox
        .patch("Node", &protected, json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}))
        .await;
    let proxy = sandbox.proxy().await;
    let asked = sandbox.hetzner.request_count();

    let edited = class("web").with(json!({"spec": {"revision": "2", "enablePublicIPv4": false}})).to_string();
    let kubeconfig = proxy.kubeconfig();
    let ran = plan(&sandbox, &edited, &["-o", "json", "--kubeconfig", kubeconfig.to_str().unwrap()]).await;

    assert_eq!(ran.code, 3, "{}", ran.error);
    let preview = ran.json();
    let nodes = preview["nodes"].as_array().unwrap();
    assert_eq!(nodes.len(), 2);
    for node in nodes {
        assert_eq!(
            (&node["pool"], &node["action"], &node["reason"]),
            (&json!("web"), &json!("replace"), &json!("NodeClassDrift"))
        );
        assert_eq!(node["fields"], json!(["enablePublicIPv4", "revision"]));
        let is_blocked = node["blocker"].as_str().is_some_and(|cause| cause.contains("do-not-disrupt"));
        assert_eq!(is_blocked, node["claim"] == protected, "{node}");
    }
    assert_eq!((&preview["before"]["hourly"], &preview["after"]["hourly"]), (&json!(0.0288), &json!(0.0272)));
    assert!(!proxy.requests().is_empty() && proxy.writes().is_empty());
    assert!(sandbox.hetzner.requests()[asked..].iter().all(|request| request.method == "GET"));

    let text = plan(&sandbox, &edited, &[]).await.out;
    assert!(text.contains("2 nodes to replace") && text.contains(&format!("{protected} is blocked")), "{text}");
    let harmless = class("web").with(json!({"spec": {"kubelet": {"maxPods": 50}, "enablePublicIPv6": true}}));
    let ran = plan(&sandbox, &harmless.to_string(), &["-o", "json"]).await;
    assert_eq!((ran.code, &ran.json()["nodes"]), (0, &json!([])));
    let in_place = class("web").with(json!({"spec": {"labels": {"team": "a"}, "rollout": {"inPlace": true}}}));
    let is_update =
        async || plan(&sandbox, &in_place.to_string(), &["-o", "json"]).await.json()["nodes"][1]["action"] == "mend";
    sandbox.wait_for("a preview of an update in place", is_update).await;
    let larger = static_pool(1).with(only_types(&["cx33"]));
    let preview = plan(&sandbox, &larger.to_string(), &["-o", "json"]).await.json();
    assert_eq!(
        (&preview["nodes"][0]["reason"], &preview["after"]["hourly"]),
        (&json!("RequirementsDrifted"), &json!(0.0336))
    );
    for (replicas, code, hourly) in [(3, 0, 0.048), (0, 3, 0.0192)] {
        let ran = plan(&sandbox, &static_pool(replicas).to_string(), &["-o", "json"]).await;
        assert_eq!((ran.code, &ran.json()["after"]["hourly"]), (code, &json!(hourly)), "{}", ran.out);
    }

    plan_reads_manifests_however_they_were_saved_and_names_what_is_wrong(&sandbox).await;

    // Neither the claim, the catalogue nor the server then gives a price that can be read.
    let no_price = json!({"metadata": {"annotations": {"karpenter.hetzner.cloud/hourly-price": null}}});
    sandbox.patch("NodeClaim", &protected, no_price).await;
    sandbox.hetzner.set_price("cx23", "fsn1", f64::NAN).unwrap();
    let text = zimmerer(&sandbox, &["status"]).await.out;
    assert!(text.contains("The totals leave out 1 node of unknown price."), "{text}");
}

async fn replace_takes_a_node_or_a_pool_and_can_be_withdrawn(sandbox: &Sandbox) {
    let names = claim_names(sandbox).await;
    let launched = sandbox.hetzner.created().len();
    let requested = async |expected: &[String]| {
        let has_them = async || {
            let claims = sandbox.list("NodeClaim").await;
            let requested =
                claims.iter().filter(|claim| condition(claim, "Drifted")["reason"] == "ReplacementRequested");
            requested.map(|claim| claim.name()).eq(expected)
        };
        sandbox.wait_for("the requests to show", has_them).await;
    };

    let ran = zimmerer(sandbox, &["replace", &names[0], "typo"]).await;
    assert!(ran.code == 1 && ran.error.contains("typo"), "{}", ran.error);
    assert!(zimmerer(sandbox, &["replace", "--pool", "web", "--dry-run"]).await.out.contains("2 nodes selected"));
    zimmerer(sandbox, &["replace", &names[1]]).await;
    requested(&names[1..]).await;
    zimmerer(sandbox, &["replace", "--pool", "web"]).await;
    requested(&names).await;
    zimmerer(sandbox, &["replace", "--pool", "web", "--cancel"]).await;
    requested(&[]).await;
    assert_eq!(sandbox.hetzner.created().len(), launched);
}

async fn status_shows_drift_and_its_blocker_and_watch_follows_the_rollout(sandbox: &Sandbox) {
    sandbox.patch("HCloudNodeClass", "web", json!({"spec": {"revision": "2"}})).await;
    event(sandbox, "DisruptionBlocked", "disruption budget").await;
    sandbox
        .wait_for("both drifted", async || sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Drifted")))
        .await;

    let report = zimmerer(sandbox, &["status", "-o", "json"]).await.json();
    assert_eq!((&report["hourlyCost"], &report["pools"][0]["drifted"]), (&json!(0.0192), &json!(2)));
    let node = &report["nodes"][0];
    assert_eq!((&node["driftReason"], &node["driftedFields"]), (&json!("NodeClassDrift"), &json!(["revision"])));
    assert!(node["blocker"].as_str().unwrap().contains("disruption budget"), "{node}");
    let text = zimmerer(sandbox, &["status"]).await.out;
    assert!(text.contains("0/2 up to date") && text.contains("NodeClassDrift (revision)"), "{text}");

    let mut watch = sandbox.cli(&["status", "--watch"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = tokio::io::AsyncBufReadExt::lines(tokio::io::BufReader::new(watch.stdout.take().unwrap()));
    assert!(lines.next_line().await.unwrap().unwrap().starts_with("[0/2]"));
    sandbox.patch("NodePool", "web", budget("1")).await;
    let mut followed = String::new();
    while let Some(line) = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap() {
        followed += &line;
    }
    assert!(watch.wait().await.unwrap().success());
    assert!(followed.contains("[2/2]") && followed.contains("No node is drifted"), "{followed}");
}

async fn status_tells_of_a_stock_out_that_only_the_controller_has_seen(sandbox: &Sandbox) {
    sandbox.hetzner.sell_out("*", "*", hetzner::SoldOut::Refused).unwrap();
    sandbox.patch("HCloudNodeClass", "web", json!({"spec": {"revision": "3"}})).await;
    let tells = async || zimmerer(sandbox, &["status"]).await.out.contains("sold out");
    sandbox.wait_for("status to name the stock-out", tells).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn status_and_replace_follow_one_fleet_through_a_rollout() {
    let (sandbox, _controller) = start(&[]).await;
    fleet(&sandbox, "web", 2).await;
    sandbox.patch("NodePool", "web", budget("0")).await;
    status_shows_drift_and_its_blocker_and_watch_follows_the_rollout(&sandbox).await;
    running(&sandbox, "web", 2).await;
    sandbox.patch("NodePool", "web", budget("0")).await;
    replace_takes_a_node_or_a_pool_and_can_be_withdrawn(&sandbox).await;
    sandbox.patch("NodePool", "web", budget("1")).await;
    status_tells_of_a_stock_out_that_only_the_controller_has_seen(&sandbox).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replace_rolls_adopted_nodes_within_the_budget_and_no_others() {
    let (sandbox, _controller) = start(&[]).await;
    fleet(&sandbox, "web", 3).await;
    let before = claim_names(&sandbox).await;
    for name in &before[..2] {
        sandbox
            .patch(
                "NodeClaim",
                name,
                json!({"metadata": {"annotations": {"karpenter.hetzner.cloud/hcloudnodeclass-hash": null}}}),
            )
            .await;
    }
    sandbox.wait_for("two adoptions", async || sandbox.events("Adopted").await.len() == 2).await;

    let ran = zimmerer(&sandbox, &["replace", "--adopted"]).await;
    assert!(ran.out.contains("2 nodes marked"), "{} {}", ran.out, ran.error);
    sandbox
        .wait_for("both to go", async || claim_names(&sandbox).await.iter().all(|name| !before[..2].contains(name)))
        .await;
    running(&sandbox, "web", 3).await;

    assert!(claim_names(&sandbox).await.contains(&before[2]));
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.peak_servers()), (5, 4));
    assert_eq!(zimmerer(&sandbox, &["replace", "--adopted"]).await.out, "No node matches.\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_examples_apply_and_get_their_pods_running() {
    let (sandbox, _controller) = start(&[]).await;
    // Those of the distributions are applied where their joins are tested.
    for name in ["default", "careful-rollouts", "inflate"] {
        let file = format!("{}/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        sandbox.kubectl(&["apply", "--validate=strict", "-f", &file]).await;
    }
    running(&sandbox, "inflate", 5).await;
    sandbox
        .wait_for("every pool to be ready", async || sandbox.list("NodePool").await.iter().all(|pool| pool.is("Ready")))
        .await;
}
