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
