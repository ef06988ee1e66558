//! `zimmerer adopt`

use sandbox::hetzner::{Effect, Fault, NETWORK_ID, NewServer};

use super::*;
use crate::{garbage_collection::insert_orphan, rollout::steps::*, support::*};

/// A sandbox with the group `web` imported, cluster-autoscaler still running, and no controller. Also a server of
/// that group, to be named.
async fn imported() -> (Sandbox, NewServer) {
    let sandbox = Sandbox::start(BINARY).await;
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    sandbox.kubelets.set_join(|it| if it.name.contains("elsewhere") { Join::NeverRegisters } else { Join::Joins });
    let firewalls = vec![sandbox.hetzner.add_firewall("workers")];
    let config = json!({
        "imagesForArch": {"amd64": "ubuntu-24.04"},
        "nodeConfigs": {"web": {"cloudInit": cloud_init(), "labels": {"tier": "web"}}},
    });
    install_autoscaler(&sandbox, &["--nodes=0:9:cx23:fsn1:web"], &config).await;
    apply_import(&sandbox, &import_deployment(&sandbox).await).await;
    let created = Some(jiff::Timestamp::now() - jiff::SignedDuration::from_hours(2000));
    let server = NewServer::named("").labelled(&[(GROUP, "web"), ("team", "shop")]);
    (sandbox, NewServer { networks: vec![NETWORK_ID], firewalls, created, ..server })
}

async fn add_servers(sandbox: &Sandbox, like: &NewServer, names: &[&str]) {
    for name in names {
        sandbox.hetzner.insert_server(NewServer { name: (*name).into(), ..like.clone() }).unwrap();
    }
    for name in names.iter().filter(|name| !name.contains("elsewhere")) {
        let joined = async || sandbox.get("Node", name).await.is_some_and(|node| node["spec"]["taints"][0].is_null());
        sandbox.wait_for(&format!("{name} to join"), joined).await;
    }
}

async fn stop_autoscaler(sandbox: &Sandbox) {
    sandbox.scale("cluster-autoscaler", 0).await;
    let is_gone = async || sandbox.list("Pod").await.iter().all(|pod| pod.label("app") != Some("cluster-autoscaler"));
    sandbox.wait_for("cluster-autoscaler to stop", is_gone).await;
}

async fn adopt(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    zimmerer(sandbox, &[&["adopt", "-o", "json"], arguments].concat()).await.json()
}

#[track_caller]
fn assert_verdict(report: &Value, server: &str, action: &str, note: &str) {
    let verdict = report["servers"].as_array().unwrap().iter().find(|it| it["server"] == server).expect(server);
    assert!(verdict["action"] == action && verdict["notes"].to_string().contains(note), "{verdict}");
}

fn label_sets(sandbox: &Sandbox) -> Vec<hetzner::Labels> {
    sandbox.hetzner.servers().into_iter().map(|server| server.labels).collect()
}

fn assert_none_created_or_deleted(sandbox: &Sandbox) {
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn only_this_clusters_matching_workers_are_adopted_and_they_live_on_as_any_node() {
    let (sandbox, web) = imported().await;
    let ours = ["web-1", "web-2"];
    add_servers(&sandbox, &web, &ours).await;
    sandbox
        .apply(deployment("web", 2, "1500m", "1Gi").with(template_spec(json!({"nodeSelector": {GROUP: "web"}}))))
        .await;
    for name in ours {
        sandbox.patch("Node", name, json!({"metadata": {"labels": {GROUP: "web"}}})).await;
    }
    running(&sandbox, "web", 2).await;
    let of_other_cluster = web.clone().labelled(&[(GROUP, "web"), ("karpenter.sh/cluster", "other")]);
    add_servers(&sandbox, &web, &["web-elsewhere", "web-master", "web-off", "web-sick", "web-other-tier"]).await;
    add_servers(&sandbox, &of_other_cluster, &["web-owned"]).await;
    add_servers(&sandbox, &NewServer { firewalls: Vec::new(), ..web.clone() }, &["web-open"]).await;
    add_servers(&sandbox, &NewServer { server_type: "cx33".into(), ..web.clone() }, &["web-large"]).await;
    add_servers(&sandbox, &web.clone().labelled(&[(GROUP, "db")]), &["db-1"]).await;
    add_servers(&sandbox, &web.clone().labelled(&[]), &["by-hand"]).await;
    for (name, key, value) in
        [("web-master", "node-role.kubernetes.io/control-plane", ""), ("web-other-tier", "tier", "db")]
    {
        sandbox.patch("Node", name, json!({"metadata": {"labels": {key: value}}})).await;
    }
    sandbox.hetzner.power_off(server_id(&sandbox, "web-off")).unwrap();
    sandbox.kubelets.set_ready("web-sick", false).await;

    let refused = zimmerer(&sandbox, &["adopt", "--confirm"]).await;
    assert!(refused.code == 1 && refused.error.contains("scale deployment/cluster-autoscaler"), "{}", refused.error);
    stop_autoscaler(&sandbox).await;
    let preview = zimmerer(&sandbox, &["adopt"]).await;
    assert!(preview.out.contains("2 servers would be adopted, 9 skipped"), "{}{}", preview.out, preview.error);
    assert!(preview.out.starts_with(&format!("Cluster name: {CLUSTER_NAME}\n")) && !preview.out.contains("Warning"));

    // The shell has another cluster's name.
    let refuses = async |name: &str, cause: &str| {
        let ran = zimmerer(&sandbox, &["adopt", "--confirm", "--cluster-name", name]).await;
        assert!(ran.code == 1 && ran.error.contains(cause), "{}{}", ran.out, ran.error);
    };
    insert_orphan(&sandbox, "staging-elsewhere", "staging");
    refuses("staging", "every server with the name staging has neither claim nor Node here").await;
    let container =
        json!({"name": "main", "image": "zimmerer", "env": [{"name": "CLUSTER_NAME", "value": CLUSTER_NAME}]});
    let installed = deployment("zimmerer", 0, "1m", "1Mi").with(template_spec(json!({"containers": [container]})));
    sandbox.apply(installed.with(json!({"metadata": {"namespace": "kube-system"}}))).await;
    refuses("unused", &format!("is unused here, but {CLUSTER_NAME} in Deployment")).await;
    assert_verdict(&adopt(&sandbox, &["--undo", "--cluster-name", "unused"]).await, "web-1", "Keep", "not zimmerer's");
    let before = label_sets(&sandbox);
    assert!(sandbox.hetzner.requests().iter().all(|request| request.method == "GET"));
    assert!(sandbox.list("NodeClaim").await.is_empty());

    let report = adopt(&sandbox, &["--confirm"]).await;
    for (server, cause) in [
        ("web-elsewhere", "it is billed all the same; run adopt again"),
        ("web-master", "control-plane"),
        ("web-off", "not running"),
        ("web-sick", "not ready"),
        ("web-other-tier", "disagree on the label tier"),
        ("web-owned", "another cluster"),
        ("web-open", "lacks firewall"),
        ("web-large", "instance-type"),
        ("db-1", "no NodePool"),
    ] {
        assert_verdict(&report, server, "Skip", cause);
    }
    assert_eq!(claims_of(&sandbox, "web").await, ours);
    let after = label_sets(&sandbox);
    assert_eq!(after[2..], before[2..]);
    assert!(before[0].iter().all(|(key, value)| after[0].get(key) == Some(value)));
    assert_verdict(&adopt(&sandbox, &["--confirm"]).await, "web-1", "Keep", "already");
    assert_eq!(sandbox.hetzner.requests().iter().filter(|request| request.method != "GET").count(), 2);

    // As if it were started long afterwards, with every deadline of a new claim past.
    let late =
        ["LAUNCH_TIMEOUT", "CREATE_TIMEOUT", "REGISTRATION_TIMEOUT", "INITIALIZATION_TIMEOUT", "ORPHAN_GRACE_PERIOD"];
    let controller = sandbox.controller().envs(BRISK).envs(&late.map(|name| (name, "1ms"))).start().await;
    for name in ours {
        event_on(&sandbox, name, "Adopted", "unverified").await;
    }
    let is_labelled = async || existing(&sandbox, "Node", "web-1").await.label("tier") == Some("web");
    sandbox.wait_for("the pool's label on the Node", is_labelled).await;
    listings(&sandbox, 4).await;
    settle(&sandbox, &controller).await;
    assert!(sandbox.list("NodeClaim").await.iter().all(|claim| claim.is("Ready") && !claim.is("Drifted")));
    assert_nothing_drained(&sandbox, &controller);
    assert_none_created_or_deleted(&sandbox);
    drop(controller);

    let _controller = sandbox.controller().envs(BRISK).start().await;
    assert_eq!(existing(&sandbox, "HCloudNodeClass", "web").await["spec"]["scaleDown"]["usePaidHour"], true);
    edit_class(&sandbox, "web", json!({"scaleDown": {"usePaidHour": false}})).await;
    sandbox.scale("web", 1).await;
    sandbox.patch("NodePool", "web", json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
    sandbox.wait_for("the empty node to go", async || claims_of(&sandbox, "web").await.len() == 1).await;
    revise(&sandbox, &["web"]).await;
    for name in ours {
        gone(&sandbox, name).await;
    }
    running(&sandbox, "web", 1).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (1, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn beside_a_running_controller_no_server_is_lost_to_a_cut_short_adoption_or_the_way_back() {
    let (sandbox, web) = imported().await;
    let names = ["web-1", "web-2", "web-3"];
    add_servers(&sandbox, &web, &names).await;
    stop_autoscaler(&sandbox).await;
    let before = label_sets(&sandbox);
    let controller = sandbox.controller().envs(BRISK).env("ORPHAN_GRACE_PERIOD", "0s").start().await;
    sandbox.wait_for("a ready pool", async || existing(&sandbox, "NodePool", "web").await.is("Ready")).await;

    // What else a pool's settings mean for an adoption is tested in memory, in `src/migrate`.
    sandbox.patch("NodePool", "web", json!({"spec": {"disruption": {"consolidateAfter": "10m"}}})).await;
    let report = adopt(&sandbox, &[]).await;
    for name in names {
        assert_verdict(&report, name, "Adopt", "it is empty");
    }

    // The labels arrive, and the command gets no further.
    let cut_short = async |arguments: &[&str]| {
        sandbox.hetzner.inject(Fault::request("PUT", "/servers/*", Effect::error_after(400, "unknown")).times(1));
        let ran = zimmerer(&sandbox, arguments).await;
        assert!(ran.code == 1 && ran.error.contains("again is safe"), "{}{}", ran.out, ran.error);
    };
    cut_short(&["adopt", "--confirm"]).await;
    event_on(&sandbox, "web-1", "Adopted", "unverified").await;
    assert_verdict(&adopt(&sandbox, &["--confirm", "web-2"]).await, "web-2", "Adopt", "");
    assert_eq!(claims_of(&sandbox, "web").await, names[..2]);
    adopt(&sandbox, &["--confirm", "--group", "web"]).await;
    for name in names {
        let is_ours = async || existing(&sandbox, "Node", name).await.label("karpenter.sh/initialized").is_some();
        sandbox.wait_for(&format!("{name} to be zimmerer's"), is_ours).await;
    }
    settle(&sandbox, &controller).await;

    assert_verdict(&adopt(&sandbox, &["--undo"]).await, "web-1", "Release", "");
    assert_eq!(claims_of(&sandbox, "web").await, names);
    cut_short(&["adopt", "--undo", "--confirm"]).await;
    listings(&sandbox, 2).await;
    adopt(&sandbox, &["--undo", "--confirm", "web-1", "web-2"]).await;
    listings(&sandbox, 3).await;
    assert_nothing_drained(&sandbox, &controller);
    controller.terminate().await;
    adopt(&sandbox, &["--undo", "--confirm"]).await;

    assert_eq!(label_sets(&sandbox), before);
    assert!(sandbox.list("NodeClaim").await.is_empty());
    for name in names {
        let node = existing(&sandbox, "Node", name).await;
        assert!(
            node["metadata"]["finalizers"].is_null() && node.label(POOL).is_none() && !node.is_deleting(),
            "{node}"
        );
    }
    assert_none_created_or_deleted(&sandbox);
    let report = adopt(&sandbox, &[]).await;
    assert_verdict(&report, "web-1", "Adopt", "");
    assert!(report["warnings"].to_string().contains("no ready Node remains outside"), "{report}");

    // A static pool takes as many as it has replicas, and then launches none.
    let spec = existing(&sandbox, "NodePool", "web").await["spec"]["template"].take();
    sandbox.delete("NodePool", "web").await;
    sandbox.apply(manifests::pool("fixed", "web").with(json!({"spec": {"replicas": 2, "template": spec}}))).await;
    assert_verdict(&adopt(&sandbox, &["--confirm"]).await, "web-3", "Skip", "has its replicas");
    let controller = sandbox.controller().envs(BRISK).start().await;
    sandbox
        .wait_for("a full pool", async || existing(&sandbox, "NodePool", "fixed").await["status"]["nodes"] == 2)
        .await;
    listings(&sandbox, 2).await;
    settle(&sandbox, &controller).await;
    assert_eq!(claims_of(&sandbox, "fixed").await, names[..2]);
    assert_nothing_drained(&sandbox, &controller);
    assert_none_created_or_deleted(&sandbox);
}
