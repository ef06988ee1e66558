use std::io::Write;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};

use proptest::prelude::*;
use sandbox::Object;

use super::{documents::DEEPEST, *};
use crate::api::HCloudNodeClass;

const CLEAN: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  script: |\n    one\n    # two\n";

fn manifests(bytes: impl AsRef<[u8]>) -> anyhow::Result<Vec<Manifest>> {
    let mut file = tempfile::Builder::new().suffix("-given.yaml").tempfile().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    read_all(&[file.path().to_owned()])
}

fn maps(bytes: impl AsRef<[u8]>) -> Vec<ConfigMap> {
    manifests(bytes).unwrap().iter().map(|manifest| manifest.parse_built_in().unwrap().unwrap()).collect()
}

fn listed(kind: &str, text: &str) -> String {
    format!("apiVersion: v1\nkind: {kind}\nitems:\n- {}\n", text.trim_end().replace('\n', "\n  "))
}

#[test]
fn block_text_reads_the_same_however_the_file_was_saved() {
    let clean = maps(CLEAN);
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    assert_eq!(clean[0].data.as_ref().unwrap()["script"], "one\n# two\n");
    for variant in [
        windows.clone(),
        format!("# note\n---\n---\n# nothing\n---\n{CLEAN}---\nnull\n...\n"),
        CLEAN.replace("name: a", "name: a # note\n  labels:"),
        listed("List", CLEAN),
        listed("List", &listed("ConfigMapList", CLEAN)),
        format!("apiVersion: v1\nkind: List\nitems: []\n---\n{CLEAN}"),
    ] {
        assert_eq!(maps(&variant), clean, "{variant}");
    }
    assert_eq!(maps(windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), clean);
    assert_eq!(maps(format!("{windows}---\r\n{CLEAN}")).len(), 2);
    assert!(maps("").is_empty());
}

#[test]
fn an_unknown_field_of_a_listed_built_in_kind_is_named_with_its_file() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: a, resouces: {}}]}";
    let error = manifests(listed("List", pod)).unwrap()[0].parse_built_in::<Pod>().unwrap_err().to_string();
    assert!(
        error.contains("given.yaml:7: Pod a: unknown field spec.containers[0].resouces; did you mean resources?"),
        "{error}"
    );
}

#[test]
fn depth_is_limited_as_stated_and_aliases_cannot_multiply_a_file() {
    let nested = |depth| format!("{CLEAN}extra: {}{}", "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert!(manifests(nested(DEEPEST)).is_ok());
    let levels = (1..20).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)));
    let multiplying = format!("{CLEAN}a0: &a0 [x]\n{}", levels.collect::<String>());
    let long = format!("{CLEAN}a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a, ".repeat(90));
    for (text, expected) in [
        (nested(DEEPEST + 1), "more than 64 levels"),
        (multiplying, "aliases repeat too much"),
        (long, "aliases repeat too much"),
        (format!("{CLEAN}kind: Twice\n"), "given.yaml:9: it is not valid YAML"),
        ("just text".to_owned(), "no apiVersion and kind"),
    ] {
        let error = manifests(&text).err().unwrap().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Fields whose keys have no dot, with values of every type.
fn any_spec() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<i32>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from),
        "[ -~é\n]{0,12}".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let key = "locations|imageSelector|family|labels|kubelet|rollout|[a-z]{1,3}";
        let fields = prop::collection::btree_map(key, inner.clone(), 1..4).prop_map(|fields| json!(fields));
        prop_oneof![prop::collection::vec(inner, 1..4).prop_map(Value::from), fields]
    })
}

proptest! {
    #![proptest_config(crate::simulate::seeded(64))]

    #[test]
    fn yaml_and_json_read_alike_and_a_fault_has_a_line_and_no_rust_type(spec in any_spec()) {
        let class = sandbox::manifests::class("web").with(json!({"spec": spec}));
        let outcomes = [serde_saphyr::to_string(&class).unwrap(), format!("{class:#}")].map(|text| {
            let manifest = of_text("f".to_owned(), text).unwrap().remove(0);
            assert_eq!(manifest.decode::<Value>().unwrap(), class);
            let error = manifest.parse_custom::<HCloudNodeClass>().err()?.to_string();
            let (line, message) = error.strip_prefix("f:").unwrap().split_once(": ").unwrap();
            assert!(line.parse::<usize>().unwrap() > 0 && !message.contains("invalid type"), "{error}");
            Some(message.to_owned())
        });
        prop_assert_eq!(&outcomes[0], &outcomes[1]);
    }

    #[test]
    fn a_field_is_found_on_its_line_whatever_stands_before_it(before in any_spec(), documents in 0..3_usize) {
        let other = serde_saphyr::to_string(&json!({"a": before})).unwrap();
        let start = format!("{}{other}z:\n  - first\n  - x.y: ", format!("---\n# empty\n---\n{other}---\n").repeat(documents));
        let found = position::find(&format!("{start}1.10\n"), documents, "z[1].x.y");
        prop_assert_eq!((found.line, found.literal.as_deref()), (start.lines().count(), Some("1.10")));
    }
}
