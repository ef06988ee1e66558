//! What the Helm chart renders.

use sandbox::{Object, tool};
use serde_json::{Value, json};

use crate::support::*;

/// The objects that the chart renders with these values on top of the required ones, or helm's error.
async fn render(values: Value) -> Result<Vec<Value>, String> {
    let shell = Shell::new().await;
    let required = json!({"clusterName": "sandbox", "image": {"repository": "example.org/zimmerer"}});
    std::fs::write(shell.folder().join("values.json"), required.with(values).to_string()).unwrap();
    let chart = in_repository("charts/zimmerer");
    let arguments = ["template", "zimmerer", &chart, "-n", "autoscaling", "-f", "values.json"];
    let ran = Ran::of(shell.command(tool("helm").unwrap()).args(arguments)).await;
    if ran.code == 0 { Ok(serde_saphyr::from_multiple(&ran.out).unwrap()) } else { Err(ran.error) }
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind} is rendered"))
}

#[tokio::test]
async fn bad_values_are_refused_with_the_name_of_the_value() {
    for (values, expected) in [
        (json!({"clusterName": null}), "set clusterName"),
        (json!({"image": null}), "set image.repository"),
        (json!({"clusterName": "two words"}), "/clusterName"),
        (json!({"clusterName": 1.1}), "/clusterName"),
        (json!({"image": {"repository": "example.org/zimmerer:1"}}), "/image/repository"),
        (json!({"replicaCount": 3}), "replicaCount"),
        (json!({"settings": {"HCLOUD_TOKEN": "secret"}}), "token.secretName"),
        (json!({"extraEnv": [{"name": "DISABLE_LEADER_ELECTION", "value": "true"}]}), "DISABLE_LEADER_ELECTION"),
    ] {
        let error = render(values.clone()).await.err().unwrap_or_else(|| panic!("{values} is accepted"));
        assert!(error.contains(expected), "{values}: {error}");
    }
}

#[tokio::test]
async fn values_stay_text_and_cannot_put_the_pods_on_managed_nodes() {
    let term = |key: &str| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let objects = render(json!({
        "clusterName": 20260101,
        "apiServerURL": "https://10.0.0.2:6443",
        "dryRun": true,
        "image": {"tag": 20260102},
        "settings": {"HCLOUD_RESERVE": 0, "KUBE_CLIENT_QPS": 1000000, "NOTE": "a: \"b\"\n$(HOME) {{ c }}"},
        "podLabels": {"team": 7, "app.kubernetes.io/name": "other"},
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [term("a"), term("b")]}}},
        "rbac": {"secretNamespaces": [], "joinTokens": false},
    }));
    let objects = objects.await.unwrap();
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"];
    let environment: Vec<&Value> = items(&pod["spec"]["containers"][0]["env"]).collect();
    for (name, value) in [
        ("CLUSTER_NAME", "20260101"),
        ("API_SERVER_URL", "https://10.0.0.2:6443"),
        ("LEADER_ELECTION_NAMESPACE", "autoscaling"),
        ("HCLOUD_RESERVE", "0"),
        ("KUBE_CLIENT_QPS", "1000000"),
        ("NOTE", "a: \"b\"\n$$(HOME) {{ c }}"),
    ] {
        assert!(environment.contains(&&json!({"name": name, "value": value})), "{name}={value} is not in {pod}");
    }
    assert_eq!(pod["spec"]["containers"][0]["image"], "example.org/zimmerer:20260102");
    assert_eq!(pod["spec"]["containers"][0]["args"], json!(["run", "--dry-run"]));
    assert_eq!((pod.label("team"), pod.label("app.kubernetes.io/name")), (Some("7"), Some("zimmerer")));
    let unmanaged = json!({"key": "karpenter.sh/nodepool", "operator": "DoesNotExist"});
    let narrowed = |key: &str| json!({"matchExpressions": [term(key)["matchExpressions"][0], unmanaged]});
    let terms = &pod["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"];
    assert_eq!(terms, &json!([narrowed("a"), narrowed("b")]));
    assert!(!objects.iter().any(|object| object["rules"].to_string().contains("secrets")));
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_are_shipped_as_they_are() {
    let on = json!({"enabled": true, "labels": {"release": "prometheus"}});
    let objects = render(json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on})).await.unwrap();
    let [service, monitor, rule, dashboard] =
        ["Service", "ServiceMonitor", "PrometheusRule", "ConfigMap"].map(|kind| of_kind(&objects, kind));
    assert_eq!(rule["spec"], read_yaml("charts/zimmerer/files/alerts.yaml"));
    assert_eq!(dashboard["data"]["zimmerer.json"], read_text("charts/zimmerer/files/dashboard.json"));
    assert_eq!(dashboard.label("grafana_dashboard"), Some("1"));
    assert!([monitor, rule, dashboard].iter().all(|object| object.label("release") == Some("prometheus")));
    assert_eq!(service.label(monitor["spec"]["jobLabel"].as_str().unwrap()), Some("zimmerer"));
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
}

#[test]
fn the_chart_has_the_version_of_the_crate_and_documents_every_value() {
    let chart = read_yaml("charts/zimmerer/Chart.yaml");
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    let values = read_yaml("charts/zimmerer/values.yaml");
    let manual = read_text("docs/install.md");
    for name in values.as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{name}")), "docs/install.md lacks the value {name}");
    }
}

#[tokio::test]
async fn the_plain_manifests_are_what_the_chart_renders() {
    let printed = Ran::of(&mut Shell::new().await.command(in_repository("hack/manifests"))).await.success();
    assert!(printed == read_text("deploy/zimmerer.yaml"), "run: hack/manifests > deploy/zimmerer.yaml");
}
