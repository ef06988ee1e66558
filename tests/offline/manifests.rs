//! The faults that `zimmerer plan` finds in a file before it connects to anything.

use sandbox::{Object, manifests::class};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_fault_gets_one_line_that_names_the_file_and_quotes_no_value() {
    let shell = Shell::new().await;
    let class_with = |spec: Value| class("web").with(json!({"spec": spec})).to_string();
    for (manifest, expected) in [
        (class_with(json!({"imageSelector": {"verison": "22.04"}})), "unknown field spec.imageSelector.verison"),
        (class_with(json!({"networkID": "hunter2"})), "spec.networkID"),
        ("spec: {}".to_owned(), "no apiVersion and kind"),
        ("[".repeat(5000), "edited.yaml:1: it is n"),
    ] {
        std::fs::write(shell.folder().join("edited.yaml"), manifest).unwrap();
        let ran = shell.zimmerer(&["plan", "-f", "edited.yaml"]).await;
        assert_eq!((ran.code, ran.error.lines().count()), (1, 1), "{}", ran.error);
        assert!(ran.error.contains("edited.yaml") && ran.error.contains(expected), "{}", ran.error);
        assert!(!ran.error.contains("hunter2"), "{}", ran.error);
    }
}

const APPS: &str = "apiVersion: karpenter.hetzner.cloud/v1
kind: HCloudNodeClass
metadata:
  name: apps
spec:
  locations: [fsn1]
  imageSelector:
    family: ubuntu
    version: \"24.10\"
  networkID: 4711
  userData: secret
";

#[tokio::test]
async fn a_fault_has_its_line_and_its_fix() {
    let shell = Shell::new().await;
    for (from, to, expected) in [
        (
            "\"24.10\"",
            "24.10",
            ":9: HCloudNodeClass apps: spec.imageSelector.version must be text; quote it: \"24.10\"",
        ),
        ("4711", "kubernetes", ":10: HCloudNodeClass apps: spec.networkID must be a numeric ID, not a name"),
        ("networkID", "networkId", ":10: HCloudNodeClass apps: unknown field spec.networkId; did you mean networkID?"),
        ("secret", "123456", ":11: HCloudNodeClass apps: spec.userData must be text; put it in quotes"),
        (
            "ubuntu",
            "Ubuntu",
            ":8: HCloudNodeClass apps: spec.imageSelector.family has an unknown value; did you mean ubuntu?",
        ),
        ("  locations: [fsn1]\n", "", ":5: HCloudNodeClass apps: spec.locations is missing"),
        ("apps", "Apps_1", "write it like apps-1"),
        (
            "HCloud",
            "Hcloud",
            ":2: HcloudNodeClass apps: kind HcloudNodeClass does not exist, so it is skipped; did you mean",
        ),
    ] {
        std::fs::write(shell.folder().join("apps.yaml"), APPS.replace(from, to)).unwrap();
        let ran = shell.zimmerer(&["plan", "-f", "."]).await;
        assert!(ran.code == 1 && ran.error.contains("apps.yaml:") && ran.error.contains(expected), "{}", ran.error);
    }
}

#[tokio::test]
async fn a_file_past_the_limit_is_refused_unread() {
    let shell = Shell::new().await;
    std::fs::File::create(shell.folder().join("huge.yaml")).unwrap().set_len((1 << 30) + 1).unwrap();
    let ran = shell.zimmerer(&["plan", "-f", "huge.yaml"]).await;
    assert!(ran.code == 1 && ran.error.contains("huge.yaml: it is larger than 1024 MiB"), "{}", ran.error);
}
