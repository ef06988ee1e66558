//! `zimmerer types`

use serde_json::Value;

use crate::support::*;

#[tokio::test]
async fn the_types_of_a_location_are_listed_cheapest_first_with_their_stock() {
    let shell = Shell::new().await;
    shell.hetzner.set_available("cx23", "nbg1", false).unwrap();
    let types = async |options: &[&str]| {
        Ran::of(shell.command(BINARY).arg("types").args(options).env("HCLOUD_TOKEN", shell.token())).await
    };
    let text = types(&["--location", "FSN1, nbg1"]).await.success();
    let row: Vec<&str> = text.lines().find(|line| line.starts_with("cx23")).unwrap().split_whitespace().collect();
    assert_eq!(row, ["cx23", "amd64", "2", "shared", "4", "GB", "40", "GB", "0.0096", "5.99", "fsn1", "nbg1"]);

    let list: Value = serde_json::from_str(&types(&["-o", "json"]).await.success()).unwrap();
    assert!(items(&list["serverTypes"]).map(|listed| listed["monthlyCost"].as_f64().unwrap()).is_sorted());
    assert!(types(&["-l", "fns1"]).await.error.contains("did you mean fsn1?"));
}
