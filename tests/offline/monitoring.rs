//! The alert rules and the dashboard, as promtool sees them.

use std::collections::BTreeSet;

use sandbox::tool;
use serde_json::{Value, json};

use crate::support::*;

const ALERT_TESTS: &str = "tests/monitoring/alerts.yaml";

async fn assert_promtool_accepts(shell: &Shell, arguments: &[&str]) {
    Ran::of(shell.command(tool("promtool").unwrap()).args(arguments)).await.success();
}

fn has_word(text: &str, word: &str) -> bool {
    text.split(|it: char| !it.is_alphanumeric() && it != '_').any(|it| it == word)
}

#[tokio::test]
async fn each_alert_fires_and_stays_silent_when_it_should() {
    assert_promtool_accepts(&Shell::new().await, &["test", "rules", &in_repository(ALERT_TESTS)]).await;

    let tests = read_yaml(ALERT_TESTS);
    let cases: Vec<&Value> = items(&tests["tests"]).flat_map(|test| items(&test["promql_expr_test"])).collect();
    let manual = read_text("docs/monitoring.md");
    let rules = read_yaml("charts/zimmerer/files/alerts.yaml");
    for rule in items(&rules["groups"]).flat_map(|group| items(&group["rules"])) {
        let name = rule["alert"].as_str().unwrap();
        let own = cases.iter().filter(|case| has_word(case["expr"].as_str().unwrap(), name));
        let outcomes: BTreeSet<bool> = own.map(|case| case["exp_samples"] == json!([])).collect();
        assert_eq!(outcomes.len(), 2, "{name} needs a firing and a silent case");
        assert!(rule["annotations"]["summary"].is_string() && rule["labels"]["severity"].is_string(), "{name}");
        assert!(manual.contains(&format!("| `{name}` |")), "{name} is not in the manual");
    }
}

#[tokio::test]
async fn every_dashboard_expression_parses() {
    let dashboard: Value = serde_json::from_str(&read_text("charts/zimmerer/files/dashboard.json")).unwrap();
    let mut expressions = Vec::new();
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        let expression = target["expr"].as_str().unwrap();
        expressions.push(expression.replace("$__rate_interval", "5m").replace("$__interval", "5m"));
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
        let arguments = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
        let (selector, _label) = arguments.rsplit_once(", ").unwrap();
        expressions.push(selector.to_owned());
    }
    assert!(!expressions.is_empty());

    let as_rule = |(index, expression)| json!({"record": format!("panel_{index}"), "expr": expression});
    let rules: Value = expressions.iter().enumerate().map(as_rule).collect();
    let shell = Shell::new().await;
    let file = json!({"groups": [{"name": "dashboard", "rules": rules}]});
    std::fs::write(shell.folder().join("rules.json"), file.to_string()).unwrap();
    assert_promtool_accepts(&shell, &["check", "rules", "rules.json"]).await;
}
