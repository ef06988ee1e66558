//! Text stays text, whatever it holds, and Talos's newer layout is patched in its own documents.

use std::process::Command;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{cloud_init::quote, registration::Registration, talos, token::JoinToken, yaml::Yaml};
use crate::api::{NodeClaim, node_class::ClassSpec};

/// Any text, with the characters and words that mean something to a shell or to YAML made likely.
fn any_text() -> impl Strategy<Value = String> {
    let words = r#"(yes|no|~|null|0644|1\.10|1e3|12:30|---|\.\.\.|\$\(id\)|<<)"#;
    prop_oneof![
        words,
        r#"[ \t\n\r'"\\$`#:{}&*!|>%@,a-c\x7f\u{85}\u{2028}\u{feff}é🪵-]{0,12}"#,
        r"([ a-c#:-]{0,5}\n){1,4}"
    ]
}

fn claim(labels: Value, taints: Value) -> NodeClaim {
    let class = json!({"group": "karpenter.hetzner.cloud", "kind": "HCloudNodeClass", "name": "default"});
    let spec = json!({"nodeClassRef": class, "requirements": [], "taints": taints});
    serde_json::from_value(json!({"metadata": {"name": "node", "labels": labels}, "spec": spec})).unwrap()
}

fn patched(worker: &str, claim: &NodeClaim) -> Vec<Value> {
    let class =
        json!({"locations": [], "imageSelector": {"family": "talos"}, "networkID": 1, "kubelet": {"maxPods": 50}});
    let class: ClassSpec = serde_json::from_value(class).unwrap();
    let text = talos::patch(worker, &class, None, &Registration::of(claim), &JoinToken::sample()).unwrap();
    serde_saphyr::from_multiple(&text).unwrap()
}

proptest! {
    #![proptest_config(crate::simulate::seeded(64))]

    #[test]
    fn a_shell_reads_back_each_quoted_value(values in prop::collection::vec(any_text(), 20)) {
        let script: String = values.iter().map(|value| format!("V={}\nprintf '%s\\0' \"$V\"\n", quote(value))).collect();
        let printed = Command::new("sh").env_clear().args(["-c", &script]).output().unwrap().stdout;
        let expected: String = values.iter().map(|value| format!("{value}\0")).collect();
        prop_assert_eq!(String::from_utf8(printed).unwrap(), expected);
    }

    #[test]
    fn a_yaml_parser_reads_back_each_text(values in prop::collection::vec(any_text(), 20)) {
        let document = json!({"list": values, "maps": values.iter().map(|it| json!({"key": it})).collect::<Vec<_>>()});
        let written = Yaml::from(document.clone()).render();
        prop_assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), document);
        prop_assert_eq!(Yaml::parse(&written).unwrap()[0].render(), written);
    }

    #[test]
    fn a_label_or_taint_cannot_add_to_a_talos_configuration(text in any_text()) {
        let taint = json!({"key": "k", "value": format!("v{text}"), "effect": "NoSchedule"});
        let documents = patched("machine: {type: worker}", &claim(json!({"k": text}), json!([taint])));
        let kubelet = &documents[0]["machine"]["kubelet"];
        prop_assert_eq!(&kubelet["extraArgs"]["node-labels"], &json!(format!("k={text}")));
        prop_assert_eq!(&kubelet["extraConfig"]["registerWithTaints"][1], &taint);
        prop_assert_eq!(documents.len(), 1);
    }
}

#[test]
fn talos_documents_of_the_newer_layout_are_patched_in_place_of_machine_kubelet() {
    let worker = "machine: {type: worker}\n---\nkind: KubeletConfig\nconfig:\n  registerWithTaints:\n    \
                  - {key: own, effect: NoSchedule}\n    - {key: karpenter.sh/unregistered, effect: NoExecute}\n";
    let documents = patched(worker, &claim(json!({"k": "v"}), json!([])));
    assert_eq!(
        documents[0],
        json!({"machine": {"type": "worker"}, "cluster": {"token": JoinToken::sample().expose()}})
    );
    assert_eq!(
        documents[1]["extraArgs"],
        json!({"node-labels": "k=v", "cloud-provider": "external", "max-pods": "50"})
    );
    let taints =
        json!([{"key": "own", "effect": "NoSchedule"}, {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}]);
    assert_eq!(documents[1]["config"]["registerWithTaints"], taints);
    assert_eq!([&documents[2]["kind"], &documents[2]["nodeIP"]["validSubnets"][0]], ["KubeNodeConfig", "10.0.0.0/8"]);
}

#[test]
fn taints_join_the_operators_flag_where_a_talos_configuration_has_one() {
    let worker = "machine: {type: worker, kubelet: {extraArgs: {register-with-taints: ['own=1:NoSchedule']}}}";
    let kubelet = &patched(worker, &claim(json!({}), json!([])))[0]["machine"]["kubelet"];
    assert_eq!(kubelet["extraArgs"]["register-with-taints"], "own=1:NoSchedule,karpenter.sh/unregistered=:NoExecute");
}

#[test]
fn aliases_are_resolved_and_cannot_fill_the_memory() {
    assert_eq!(
        Yaml::parse("a: &x [0644, 'on']\nb: *x").unwrap()[0].get(&["b"]).unwrap().render(),
        "- 0644\n- \"on\"\n"
    );
    let doubling: String = (1..60).map(|level| format!("k{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert!(Yaml::parse(&format!("k0: &a0 x\n{doubling}")).unwrap_err().contains("too large"));
    assert!(Yaml::parse(&"- ".repeat(100)).unwrap_err().contains("too deeply"));
}

#[test]
fn a_key_that_looks_like_a_document_marker_stays_a_key() {
    let written = Yaml::parse("{--- a: 1, ... b: 2}").unwrap()[0].render();
    assert_eq!(Yaml::parse(&written).unwrap()[0].get(&["... b"]).and_then(Yaml::text), Some("2"), "{written}");
}

#[test]
fn text_that_looks_like_an_indicator_stays_text() {
    for text in ["?", "-", "a:"] {
        let written = Yaml::List(vec![Yaml::Plain(text.to_owned())]).render();
        assert_eq!(serde_saphyr::from_str::<Value>(&written).unwrap(), json!([text]), "{written}");
    }
}
