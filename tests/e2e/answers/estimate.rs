//! `zimmerer estimate`, against the cost that the controller reaches after it has adopted the same fleet.

use sandbox::hetzner::{NETWORK_ID, NewServer};

use super::*;
use crate::commands::plan;

const GROUP: &str = "hcloud/node-group";
const DUMPED_KINDS: &str = "nodes,pods,daemonsets,deployments,pdb,pvc,pv,storageclasses,namespaces";

/// A cluster without zimmerer's CRDs, whose workers are of these types and in these locations.
async fn cluster(servers: &[(&str, &str)], workloads: &[Value]) -> Sandbox {
    let sandbox = Sandbox::builder().binary(BINARY).without_crds().start().await.unwrap();
    sandbox.hetzner.set_rate_limit(1_000_000, 1000.0);
    sandbox.hetzner.set_rate_remaining(1_000_000);
    for (index, (server_type, location)) in servers.iter().enumerate() {
        let new = NewServer::named(&format!("worker-{index}")).labelled(&[(GROUP, "workers")]);
        let (server_type, location) = ((*server_type).into(), (*location).into());
        sandbox.hetzner.insert_server(NewServer { server_type, location, networks: vec![NETWORK_ID], ..new }).unwrap();
    }
    let have_joined = async || {
        sandbox.list("Node").await.iter().filter(|node| node["spec"]["taints"][0].is_null()).count() == servers.len()
    };
    sandbox.wait_for("the servers to join", have_joined).await;
    for workload in workloads {
        sandbox.apply(workload.clone()).await;
    }
    for workload in workloads.iter().filter(|it| it["kind"] == "Deployment") {
        let is_ready = async || sandbox.ready_pods(workload.name()).await.len() == workload["spec"]["replicas"];
        sandbox.wait_for("the pods to run", is_ready).await;
    }
    sandbox
}

/// Run with a read-only token and without a cluster name.
async fn estimate(sandbox: &Sandbox, options: &[&str]) -> Value {
    let proxy = sandbox.proxy().await;
    sandbox.hetzner.set_read_only(true);
    let mut command = sandbox.cli(&[&["estimate", "-o", "json"], options].concat());
    let ran = crate::commands::Ran::of(command.env_remove("CLUSTER_NAME").env("KUBECONFIG", proxy.kubeconfig())).await;
    sandbox.hetzner.set_read_only(false);
    assert!(proxy.writes().is_empty() && proxy.requests().is_empty() == options.contains(&"-f"));
    assert!(sandbox.hetzner.requests().iter().all(|request| request.method == "GET"));
    ran.json()
}

/// Installs zimmerer, adopts the workers, and turns consolidation on. `plan` must foresee that too.
async fn assert_reached(sandbox: &Sandbox, estimate: &Value, locations: &[&str], cpu_type: &str) {
    sandbox.kubectl(&["apply", "--server-side", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/crds")]).await;
    sandbox.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).await;
    let _controller = sandbox.controller().envs(BRISK).start().await;
    let requirements = json!([
        {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64"]},
        {"key": "karpenter.hetzner.cloud/cpu-type", "operator": "In", "values": [cpu_type]},
    ]);
    let pool = steady_pool("workers").with(template_spec(json!({"requirements": requirements})));
    sandbox.apply(impatient_class("workers").with(json!({"spec": {"locations": locations}}))).await;
    sandbox.apply(pool.clone()).await;
    sandbox.wait_for("the pool", async || existing(sandbox, "NodePool", "workers").await.is("Ready")).await;
    let adopted = zimmerer(sandbox, &["adopt", "--confirm"]).await;
    assert!(adopted.out.contains(" 0 skipped"), "{}{}", adopted.out, adopted.error);
    assert_eq!(at_rest(sandbox).await["monthlyCost"], estimate["before"]["monthly"]);

    let consolidating = pool.with(json!({"spec": {"disruption": {"consolidateAfter": "0s"}}}));
    let previewed = plan(sandbox, &consolidating.to_string(), &["-o", "json"]).await;
    assert_eq!(previewed.code, 3);
    sandbox.apply(consolidating).await;
    let reached = at_rest(sandbox).await["monthlyCost"].as_f64().unwrap();
    for (command, foreseen) in [("estimate", estimate), ("plan", &previewed.json())] {
        let monthly = foreseen["after"]["monthly"].as_f64().unwrap();
        println!(
            "{command} foresaw {monthly} from {}, and the controller reached {reached}",
            foreseen["before"]["monthly"]
        );
        assert!((monthly / reached - 1.0).abs() <= 0.05, "{command} foresaw {monthly}, not {reached}: {foreseen:#}");
    }
}

fn apart(name: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}});
    template_spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sparse_fleet_is_estimated_alike_from_the_cluster_and_from_its_dumps() {
    let workloads = [deployment("web", 8, "250m", "512Mi"), daemon_set("agent", "100m", "128Mi")];
    let sandbox = cluster(&[("cpx32", "fsn1"); 4], &workloads).await;
    let page = sandbox.folder().join("page.html");
    let live = estimate(&sandbox, &["--html", page.to_str().unwrap()]).await;
    assert_eq!(live["before"]["monthly"], 143.96);
    assert!(std::fs::read_to_string(&page).unwrap().contains("Deployment default/web"));

    for format in ["yaml", "json"] {
        let dump = sandbox.write_file("dump", sandbox.kubectl(&["get", DUMPED_KINDS, "-A", "-o", format]).await);
        let dumped = estimate(&sandbox, &["-f", dump.to_str().unwrap()]).await;
        assert_eq!((&dumped["after"], &dumped["widerChoices"]), (&live["after"], &live["widerChoices"]), "{format}");
    }
    assert_reached(&sandbox, &live, &["fsn1"], "shared").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_that_anti_affinity_and_a_budget_hold_is_estimated_with_both() {
    let workloads = [
        deployment("quorum", 3, "200m", "256Mi").with(apart("quorum")),
        deployment("pinned", 2, "100m", "128Mi"),
        disruption_budget("pinned", 2),
    ];
    let sandbox =
        cluster(&[("cpx22", "fsn1"), ("cpx22", "nbg1"), ("cpx22", "fsn1"), ("cpx22", "nbg1")], &workloads).await;
    let estimate = estimate(&sandbox, &[]).await;
    for (workload, kind) in [("quorum", "antiAffinity"), ("pinned", "podDisruptionBudget")] {
        let is_named = |it: &Value| it["workload"] == format!("Deployment default/{workload}") && it["kind"] == kind;
        assert!(items(&estimate["obstacles"]).any(is_named), "{estimate:#}");
    }
    assert_reached(&sandbox, &estimate, &["fsn1", "nbg1"], "shared").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_of_dedicated_cpus_is_estimated_on_dedicated_cpus() {
    let workloads = [deployment("api", 4, "700m", "2Gi"), deployment("cache", 2, "200m", "4Gi")];
    let sandbox = cluster(&[("ccx33", "hel1"), ("ccx23", "hel1"), ("ccx23", "hel1")], &workloads).await;
    let estimate = estimate(&sandbox, &[]).await;
    let shared = items(&estimate["widerChoices"]).find(|it| it["choice"] == "cpuType").unwrap();
    assert!(shared["monthlySaving"].as_f64().unwrap() > 50.0, "{shared}");
    assert_reached(&sandbox, &estimate, &["hel1"], "dedicated").await;
}
