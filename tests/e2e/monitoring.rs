//! The metrics, and that they have all that the alert rules, the dashboard and the manual name.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    process::Command,
};

use futures::FutureExt;
use sandbox::{hetzner::*, manifests::*, *};
use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = include_str!("../../charts/zimmerer/files/alerts.yaml");
const DASHBOARD: &str = include_str!("../../charts/zimmerer/files/dashboard.json");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

/// The names of the labels that each series name has.
type Names = BTreeMap<String, BTreeSet<String>>;

/// A metric, some of its labels, and the sum of the series that have them.
type Expected<'a> = (&'a str, &'a [(&'a str, &'a str)], f64);

/// An expression, and the labels that its legend or annotations show.
struct Query {
    expression: String,
    shown: Vec<String>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn rules() -> Vec<Value> {
    let file: Value = serde_saphyr::from_str(RULES).unwrap();
    items(&file["groups"]).flat_map(|group| items(&group["rules"])).cloned().collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

fn words_after(marker: &str, text: &str) -> Vec<String> {
    text.split(marker).skip(1).map(|rest| words(rest).next().unwrap().to_owned()).collect()
}

fn rule_queries() -> Vec<Query> {
    let query = |rule: &Value| Query {
        expression: rule["expr"].as_str().unwrap().to_owned(),
        shown: words_after("$labels.", &rule["annotations"].to_string()),
    };
    rules().iter().map(query).collect()
}

fn dashboard_queries() -> Vec<Query> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])).map(|target| {
        assert_eq!(target["datasource"]["uid"], "${datasource}");
        let expression = target["expr"].as_str().unwrap();
        Query {
            expression: expression.replace("$__rate_interval", "5m").replace("$__interval", "5m"),
            shown: words_after("{{", target["legendFormat"].as_str().unwrap_or_default()),
        }
    });
    let variables = items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query").map(|variable| {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (selector, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        Query { expression: selector.to_owned(), shown: vec![label.to_owned()] }
    });
    targets.chain(variables).collect()
}

/// Each `name{…}` with its label names, and the text around them. No label value here holds a quote.
fn selectors(text: &str) -> (Vec<(String, BTreeSet<String>)>, String) {
    let unquoted: String = text.split('"').step_by(2).collect();
    let mut found = Vec::new();
    let mut around = String::new();
    for part in unquoted.split('}') {
        let Some((before, labels)) = part.split_once('{') else {
            around += part;
            continue;
        };
        let name = words(before).last().unwrap();
        found.push((name.to_owned(), words(labels).map(str::to_owned).collect()));
        around += before.strip_suffix(name).unwrap();
    }
    (found, around)
}

fn exported(scrape: &str) -> Names {
    let mut names = Names::new();
    for line in scrape.lines().filter(|line| !line.starts_with('#')) {
        let labels = selectors(line).0.into_iter().flat_map(|(_, labels)| labels);
        names.entry(words(line).next().unwrap().to_owned()).or_default().extend(labels);
    }
    names
}

/// Every word of the query must be PromQL's own, an exported metric, or a label of a metric that the query reads.
fn assert_is_answerable(Query { expression, shown }: &Query, exported: &Names) {
    const PROMQL: &str = "absent by count histogram_quantile increase label_replace last_over_time max max_over_time min offset or rate sum unless vector";
    let (selectors, around) = selectors(expression);
    let mut available = BTreeSet::new();
    for (name, mut labels) in selectors {
        let has = exported.get(&name).unwrap_or_else(|| panic!("{name} is not exported: {expression}"));
        assert!(labels.remove("job"), "{name} would match other programs' series: {expression}");
        assert!(labels.is_subset(has), "{name} has only the labels {has:?}: {expression}");
        available.extend(has.iter().map(String::as_str));
    }
    let is_own = |word: &str| word.starts_with(|it: char| it.is_ascii_digit()) || words(PROMQL).any(|it| it == word);
    for label in words(&around).filter(|word| !is_own(word)) {
        assert!(available.contains(label), "{label} is no label of what this reads: {expression}");
    }
    for label in shown {
        let is_kept = around.trim().is_empty() || words(&around).any(|word| word == label);
        assert!(available.contains(&**label) && is_kept, "{label} is not in the result of: {expression}");
    }
}

/// The metrics in the manual's tables with their labels, which are the code spans of the first two columns.
fn documented() -> Names {
    let spans = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(str::to_owned));
    let rows = MANUAL.split_once("\n## Metrics").unwrap().1.lines().filter(|line| line.starts_with("| `"));
    let cells = rows.map(|row| Vec::from_iter(row.split('|').map(spans)));
    cells.flat_map(|row| row[1].clone().into_iter().map(move |name| (name, row[2].iter().cloned().collect()))).collect()
}

/// As the manual has them: histograms and summaries under one name, without `le` and `quantile`.
fn families(scrape: &str, exported: &Names) -> Names {
    let family = |name: String| {
        let labels = exported.get(&format!("{name}_count")).or(exported.get(&name));
        let labels = labels.unwrap_or_else(|| panic!("the scenario gave {name} no sample")).clone();
        (name, labels)
    };
    words_after("# TYPE ", scrape).into_iter().map(family).collect()
}

fn assert_is_well_formed(sandbox: &Sandbox, scrape: &str) {
    let input = File::open(sandbox.write_file("scrape.txt", scrape)).unwrap();
    let output = Command::new(tool("promtool").unwrap()).args(["check", "metrics"]).stdin(input).output().unwrap();
    let complaints = String::from_utf8_lossy(&output.stderr);
    // Karpenter has gauges that end in _count and _total.
    let is_inherited = |line: &str| line.ends_with("suffix") && !line.starts_with("zimmerer_");
    assert!(matches!(output.status.code(), Some(0 | 3)) && complaints.lines().all(is_inherited), "{complaints}");
    let mut series = BTreeSet::new();
    for line in scrape.lines().filter(|line| !line.starts_with('#')) {
        assert!(series.insert(line.rsplit_once(' ').unwrap().0), "{line} is there twice");
    }
}

async fn reach(sandbox: &Sandbox, controller: &Controller, expected: &[Expected<'_>]) {
    for (name, labels, value) in expected {
        let has_it = async || (controller.metric(name, labels).await - value).abs() < 1e-9;
        sandbox.wait_for(&format!("{name}{labels:?} to be {value}"), has_it).await;
    }
}

#[tokio::test]
async fn the_metrics_follow_the_fleet_and_have_all_that_alerts_dashboard_and_manual_name() {
    const WEB: (&str, &str) = ("nodepool", "web");
    const CPU: (&str, &str) = ("resource_type", "cpu");
    const COST: &str = "karpenter_nodepools_cost_total";
    let election = [("DISABLE_LEADER_ELECTION", "false"), ("LEADER_ELECTION_LEASE_DURATION", "75s")];
    let (sandbox, leader) =
        start(&[&election[..], &[("POD_READY_TIMEOUT", "5s"), ("MAX_NODES_TOTAL", "50")]].concat()).await;
    let standby = sandbox.controller().envs(BRISK).envs(&election).start().await;
    let reach = async |expected: &[Expected<'_>]| reach(&sandbox, &leader, expected).await;

    // Counters are there before their first event, and a claim costs nothing before it has a server.
    let create_request = Hold::new();
    sandbox.hetzner.inject(Fault::request("POST", "/servers", Effect::HoldBefore(create_request.clone())).times(1));
    sandbox.hetzner.sell_out("cx23", "fsn1", SoldOut::Refused).unwrap();
    sandbox.apply(class("web").with(json!({"spec": {"locations": ["fsn1", "nbg1"]}}))).await;
    let frozen = json!({"spec": {"limits": {"cpu": 100}, "disruption": {"budgets": [{"nodes": "0"}]}}});
    sandbox.apply(steady_pool("web").with(only_types(&["cx23"])).with(frozen)).await;
    sandbox.apply(daemon_set("agent", "100m", "64Mi")).await;
    sandbox.apply(one_per_node("web", 1)).await;
    sandbox.wait_for("a create request", async || create_request.arrived().now_or_never().is_some()).await;
    let scrape = leader.metrics().await;
    for series in [
        r#"karpenter_nodepools_cost_total{nodepool="web"}"#,
        r#"zimmerer_stock_outs_total{location="fsn1",server_type="cx23"}"#,
        r#"zimmerer_quota_refusals_total{limit="server_limit"}"#,
        r#"zimmerer_drifts_total{nodepool="web",reason="NodePoolDrifted"}"#,
        r#"controller_runtime_reconcile_errors_total{controller="steering"}"#,
        "zimmerer_orphans_deleted_total",
    ] {
        assert!(scrape.contains(&format!("\n{series} 0\n")), "{series} is not zero in:\n{scrape}");
    }
    create_request.release();
    running(&sandbox, "web", 1).await;
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    reach(&[
        (COST, &[WEB], sandbox.hetzner.hourly_cost()),
        ("zimmerer_cluster_usage", &[("resource_type", "nodes")], 2.0),
        ("zimmerer_cluster_limit", &[("resource_type", "nodes")], 50.0),
        ("zimmerer_stock_outs_total", &[("server_type", "cx23"), ("location", "fsn1")], 1.0),
        ("karpenter_cloudprovider_errors_total", &[("method", "Create"), ("error", "InsufficientCapacityError")], 1.0),
        ("karpenter_cloudprovider_duration_seconds_count", &[("method", "Create")], 3.0),
        ("karpenter_nodes_total_pod_requests", &[WEB, CPU, ("managed", "true"), ("instance_type", "cx23")], 3.2),
        ("karpenter_nodes_total_daemon_requests", &[WEB, CPU, ("capacity_type", "on-demand")], 0.2),
        ("karpenter_pods_state", &[WEB, ("phase", "Running"), ("ready", "true"), ("managed", "true")], 4.0),
        ("karpenter_pods_startup_duration_seconds_count", &[], 4.0),
        ("karpenter_pods_bound_duration_seconds_count", &[], 4.0),
    ])
    .await;
    let allocatable = leader.metric("karpenter_nodes_allocatable", &[CPU]).await;
    reach(&[
        ("karpenter_nodes_system_overhead", &[CPU], 4.0 - allocatable),
        ("karpenter_cluster_utilization_percent", &[CPU], 320.0 / allocatable),
    ])
    .await;

    // A quota, and a pool without a class.
    sandbox.hetzner.set_quota(Quota::Servers, 2);
    sandbox.scale("web", 3).await;
    sandbox.apply(steady_pool("classless")).await;
    reach(&[
        ("zimmerer_quota_refusals_total", &[("limit", "server_limit")], 1.0),
        ("karpenter_scheduler_unschedulable_pods_count", &[], 1.0),
        ("karpenter_pods_state", &[("phase", "Pending"), ("scheduled", "false")], 1.0),
        (
            "operator_nodepool_status_condition_count",
            &[("name", "classless"), ("type", "Ready"), ("status", "False")],
            1.0,
        ),
        ("operator_hcloudnodeclass_status_condition_count", &[("type", "Ready"), ("status", "True")], 1.0),
    ])
    .await;
    sandbox.scale("web", 2).await;

    // A claim with another provider's stamp is adopted. Then both drift, and the budget holds them.
    let claims = async || Vec::from_iter(sandbox.list("NodeClaim").await.iter().map(|it| it.name().to_owned()));
    let names = sandbox.wait_for("two claims", async || Some(claims().await).filter(|names| names.len() == 2)).await;
    let foreign = json!({
        "karpenter.hetzner.cloud/hcloudnodeclass-hash-version": "v1",
        "karpenter.hetzner.cloud/hcloudnodeclass-field-hashes": null,
    });
    sandbox.patch("NodeClaim", &names[0], json!({"metadata": {"annotations": foreign}})).await;
    reach(&[("zimmerer_adoptions_total", &[WEB], 1.0), ("zimmerer_nodeclaims_adopted", &[WEB], 1.0)]).await;
    sandbox.patch("NodePool", "web", json!({"spec": {"template": {"metadata": {"labels": {"tier": "2"}}}}})).await;
    reach(&[
        ("zimmerer_drifts_total", &[WEB, ("reason", "NodePoolDrifted")], 2.0),
        ("zimmerer_nodeclaims_drifted", &[WEB, ("reason", "NodePoolDrifted")], 2.0),
        ("karpenter_voluntary_disruption_eligible_nodes", &[("reason", "drifted")], 2.0),
        ("karpenter_nodepools_allowed_disruptions", &[WEB], 0.0),
    ])
    .await;

    // A drain that is held up shows, and its server is still paid for.
    sandbox.apply(disruption_budget("web", 2)).await;
    sandbox.delete("NodeClaim", &names[0]).await;
    let is_refused = async || leader.metric("karpenter_pods_eviction_requests_total", &[("code", "429")]).await > 0.0;
    sandbox.wait_for("a refused eviction", is_refused).await;
    reach(&[
        ("karpenter_nodepools_nodes_consuming_budgets", &[WEB, ("reason", "Drifted")], 1.0),
        (COST, &[WEB], sandbox.hetzner.hourly_cost()),
    ])
    .await;
    let while_draining = leader.metrics().await;

    // Scale down, with the drift taken back so that the last node goes for being empty.
    sandbox.patch("NodePool", "web", json!({"spec": {"template": {"metadata": {"labels": null}}}})).await;
    reach(&[("zimmerer_nodeclaims_drifted", &[], 0.0)]).await;
    sandbox.delete("Deployment", "web").await;
    let eager = json!({"spec": {"disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}}});
    sandbox.patch("NodePool", "web", eager).await;
    reach(&[
        ("karpenter_nodes_terminated_total", &[WEB], 2.0),
        ("karpenter_nodes_termination_duration_seconds_count", &[WEB], 2.0),
        ("karpenter_nodeclaims_disrupted_total", &[WEB, ("reason", "empty"), ("capacity_type", "on-demand")], 1.0),
        ("karpenter_voluntary_disruption_decisions_total", &[("consolidation_type", "empty")], 1.0),
        ("karpenter_nodes_allocatable", &[], 0.0),
        (COST, &[WEB], 0.0),
    ])
    .await;
    let is_timed =
        async || leader.metric("karpenter_nodeclaims_instance_termination_duration_seconds_count", &[]).await;
    sandbox.wait_for("both servers' deletions to be timed", async || is_timed().await >= 2.0).await;

    // A rollout halts.
    sandbox.apply(one_per_node("web", 1)).await;
    running(&sandbox, "web", 1).await;
    sandbox
        .patch("HCloudNodeClass", "web", json!({"spec": {"userData": format!("#cloud-config\n# {BREAKS_PODS}")}}))
        .await;
    reach(&[("zimmerer_rollout_halted_workloads", &[WEB, ("workload", "Deployment default/web")], 1.0)]).await;

    sandbox.hetzner.set_rate_limit(3600, 0.001);
    sandbox.hetzner.set_rate_remaining(3000);
    let remaining = async || leader.metric("zimmerer_hetzner_requests_remaining", &[]).await;
    sandbox.wait_for("the budget to show", async || (2000.0..3000.0).contains(&remaining().await)).await;

    let scrapes = [while_draining, leader.metrics().await];
    for scrape in &scrapes {
        assert_is_well_formed(&sandbox, scrape);
    }
    let both = scrapes.concat();
    let names = exported(&both);
    for query in rule_queries().iter().chain(&dashboard_queries()) {
        assert_is_answerable(query, &names);
    }
    let families = families(&both, &names);
    let documented = documented();
    for name in families.keys().chain(documented.keys()) {
        assert_eq!(families.get(name), documented.get(name), "{name} as exported, and as documented");
    }

    // A standby says that it is one, and has no gauge that could be taken for the cluster's state.
    let scrape = standby.metrics().await;
    assert_is_well_formed(&sandbox, &scrape);
    let gauges = scrape.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" gauge"));
    let of_process = ["karpenter_build_info", "karpenter_cluster_state_synced", "leader_election_master_status"];
    assert_eq!(BTreeSet::from_iter(gauges), of_process.into());
    for (replica, value) in [(&leader, 1.0), (&standby, 0.0)] {
        assert_eq!(replica.metric("karpenter_cluster_state_synced", &[]).await, value);
    }
}
