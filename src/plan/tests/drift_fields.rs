//! What an edit of each field of a class or a pool does to a running node.

use std::collections::BTreeSet;

use sandbox::{
    Object,
    hetzner::{FIREWALL_IDS, SSH_KEY_IDS},
    manifests::{class, template_spec},
};
use serde_json::{Value, json};

use self::EditEffect::*;
use crate::simulate::test_cluster::{TestCluster, budget};

#[derive(Clone, Copy)]
enum EditEffect {
    /// The reason, and the field that the message names.
    Drifts(&'static str, &'static str),
    Nothing,
    /// The API server refuses the edit, which `tests/e2e/resources.rs` shows.
    Refused,
}

/// The path below `spec`, the new value, and the effect.
type Row = (&'static str, Value, EditEffect);

fn soft_taints(keys: [&str; 2]) -> Value {
    keys.iter().map(|key| json!({"key": key, "effect": "PreferNoSchedule"})).collect()
}

fn requirements(server_types: &[&str]) -> Value {
    json!([
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": server_types},
        {"key": "topology.kubernetes.io/region", "operator": "In", "values": ["fsn1"]},
    ])
}

fn class_rows() -> Vec<Row> {
    let hashed = |field| Drifts("NodeClassDrift", field);
    let [firewall, other_firewall] = FIREWALL_IDS;
    let [key, other_key] = SSH_KEY_IDS;
    vec![
        ("locations", json!(["nbg1"]), Drifts("LocationDrift", "locations")),
        ("locations", json!(["nbg1", "fsn1"]), Nothing),
        ("locations", json!(["fsn1"]), Nothing),
        ("locations", json!(["fsn1", "nbg1", "hel1"]), Nothing),
        ("networkID", json!(4712), Drifts("NetworkDrift", "networkID")),
        ("networkID", Value::Null, Nothing),
        // Terms prove nothing until they have been looked up.
        ("networkSelectorTerms", json!([{"name": "other"}]), Nothing),
        ("firewallSelectorTerms", json!([{"name": "other"}]), Nothing),
        ("sshKeySelectorTerms", json!([{"name": "other"}]), Nothing),
        ("subnet", json!("10.0.2.0/24"), Drifts("NetworkDrift", "subnet")),
        ("subnet", json!("10.0.1.0/24"), Nothing),
        ("firewallIDs", json!([firewall, other_firewall, 99]), Drifts("FirewallDrift", "firewallIDs")),
        ("firewallIDs", json!([other_firewall, firewall]), Nothing),
        ("firewallIDs", json!([firewall]), Nothing),
        ("labels", json!({"team": "b"}), Drifts("LabelsDrift", "labels")),
        ("labels", json!({"stage": "live"}), Drifts("LabelsDrift", "labels")),
        ("labels", Value::Null, Nothing),
        ("imageSelector.family", json!("debian"), hashed("imageSelector.family")),
        ("imageSelector.version", json!("22.04"), hashed("imageSelector.version")),
        ("imageSelector.selector", json!({"os": "mine"}), hashed("imageSelector.selector")),
        ("imageSelector.selector", json!({}), Nothing),
        ("imageSelector.ids", json!([160_000_001]), hashed("imageSelector.ids")),
        ("imageSelector.ids", json!([]), Nothing),
        ("sshKeyIDs", json!([key]), hashed("sshKeyIDs")),
        ("sshKeyIDs", json!([other_key, key]), Nothing),
        ("placementGroupStrategy", json!("none"), hashed("placementGroupStrategy")),
        ("placementGroupStrategy", json!("spread"), Nothing),
        ("userData", json!("#cloud-config\nhostname: other\n"), hashed("userData")),
        (
            "userDataSecretRef",
            json!({"namespace": "default", "name": "join", "key": "data"}),
            hashed("userDataSecretRef"),
        ),
        ("enablePublicIPv4", json!(false), hashed("enablePublicIPv4")),
        ("enablePublicIPv4", json!(true), Nothing),
        ("enablePublicIPv6", json!(false), hashed("enablePublicIPv6")),
        ("enablePublicIPv6", json!(true), Nothing),
        ("revision", json!("2"), hashed("revision")),
        ("kubelet.systemReserved", json!({"cpu": "100m"}), Nothing),
        ("kubelet.kubeReserved", json!({"memory": "200Mi"}), Nothing),
        ("kubelet.evictionHard", json!({"memory.available": "5%"}), Nothing),
        ("kubelet.maxPods", json!(50), Nothing),
        ("rollout.paused", json!(true), Nothing),
        ("rollout.whenNoCapacity", json!("DeleteFirst"), Nothing),
        ("rollout.inPlace", json!(true), Nothing),
        ("rollout.followImage", json!(true), Nothing),
        ("scaleDown.minSavingsPercent", json!(20), Nothing),
        ("scaleDown.usePaidHour", json!(true), Nothing),
        ("repair.after", json!("1h"), Nothing),
        ("repair.keepFailedServer", json!(true), Nothing),
    ]
}

/// For a class that takes its user data from a Secret.
fn secret_class_rows() -> Vec<Row> {
    let drifts = Drifts("NodeClassDrift", "userDataSecretRef");
    vec![
        ("userDataSecretRef.namespace", json!("other"), drifts),
        ("userDataSecretRef.name", json!("other"), drifts),
        ("userDataSecretRef.key", json!("other"), drifts),
        ("userData", json!("reaches no server"), Nothing),
    ]
}

/// For each way to join: the class's `bootstrap`, and the edits of it.
fn bootstrap_rows() -> Vec<(Value, Vec<Row>)> {
    let drifts = |path: &'static str, value: &str| {
        let field = path.split_inclusive("secretRef").next().unwrap();
        (path, json!(value), Drifts("NodeClassDrift", field))
    };
    let reference = json!({"secretRef": {"namespace": "default", "name": "join", "key": "data"}});
    let script = json!({"inline": "#!/bin/sh\ntrue\n"});
    let parts = |part: &Value| json!({"join": part, "beforeJoin": part, "afterJoin": part});
    let each = |paths: &[&'static str], value| paths.iter().map(|path| drifts(path, value)).collect::<Vec<_>>();
    let mut inline =
        each(&["bootstrap.join.inline", "bootstrap.beforeJoin.inline", "bootstrap.afterJoin.inline"], "#!/bin/sh");
    inline.push(("bootstrap.join.inline", json!("#!/bin/sh\r\ntrue\r\n"), Nothing));
    let references = [
        "bootstrap.join.secretRef.namespace",
        "bootstrap.join.secretRef.name",
        "bootstrap.join.secretRef.key",
        "bootstrap.beforeJoin.secretRef.namespace",
        "bootstrap.beforeJoin.secretRef.name",
        "bootstrap.beforeJoin.secretRef.key",
        "bootstrap.afterJoin.secretRef.namespace",
        "bootstrap.afterJoin.secretRef.name",
        "bootstrap.afterJoin.secretRef.key",
    ];
    let talos =
        ["bootstrap.talos.secretRef.namespace", "bootstrap.talos.secretRef.name", "bootstrap.talos.secretRef.key"];
    let same_version = ("bootstrap.kubeadm.version", json!("1.34.1"), Nothing);
    let server = "https://api.example.com";
    vec![
        (parts(&script), inline),
        (parts(&reference), each(&references, "other")),
        (
            json!({"kubeadm": {"version": "v1.34.1"}}),
            vec![drifts("bootstrap.kubeadm.version", "v1.34.2"), same_version],
        ),
        (
            json!({"k3s": {}}),
            vec![drifts("bootstrap.k3s.version", "v1.34.2+k3s1"), drifts("bootstrap.k3s.server", server)],
        ),
        (
            json!({"rke2": {}}),
            vec![drifts("bootstrap.rke2.version", "v1.34.2+rke2r1"), drifts("bootstrap.rke2.server", server)],
        ),
        (json!({"k0sVersion": "v1.34.1+k0s.0"}), vec![drifts("bootstrap.k0sVersion", "v1.34.2+k0s.0")]),
        (json!({"talos": {"inline": "a"}}), vec![drifts("bootstrap.talos.inline", "b")]),
        (json!({"talos": reference}), each(&talos, "other")),
    ]
}

fn pool_rows() -> Vec<Row> {
    let hashed = |field| Drifts("NodePoolDrifted", field);
    vec![
        ("template.metadata.labels", json!({"team": "b"}), hashed("labels")),
        ("template.metadata.labels", json!({}), Nothing),
        ("template.metadata.annotations", json!({"note": "b"}), hashed("annotations")),
        ("template.spec.nodeClassRef.name", json!("other"), hashed("nodeClassRef")),
        ("template.spec.nodeClassRef.group", json!("example.com"), Refused),
        ("template.spec.nodeClassRef.kind", json!("OtherClass"), Refused),
        ("template.spec.requirements", requirements(&["cx33"]), Drifts("RequirementsDrifted", "instance-type")),
        ("template.spec.requirements", requirements(&["cx33", "cx23"]), Nothing),
        ("template.spec.requirements", json!([]), Nothing),
        ("template.spec.taints", soft_taints(["a", "c"]), hashed("taints")),
        ("template.spec.taints", soft_taints(["b", "a"]), Nothing),
        ("template.spec.startupTaints", soft_taints(["c", "d"]), hashed("startupTaints")),
        ("template.spec.startupTaints", json!([]), Nothing),
        ("template.spec.expireAfter", json!("Never"), hashed("expireAfter")),
        ("template.spec.expireAfter", json!("43200m"), Nothing),
        ("template.spec.terminationGracePeriod", json!("1h"), hashed("terminationGracePeriod")),
        ("disruption.consolidateAfter", json!("1h"), Nothing),
        ("disruption.consolidationPolicy", json!("WhenEmpty"), Nothing),
        ("disruption.budgets", json!([{"nodes": "0%"}]), Nothing),
        ("limits", json!({"cpu": "1"}), Nothing),
        ("weight", json!(10), Nothing),
        ("replicas", json!(3), Refused),
    ]
}

fn patch_of(path: &str, value: &Value) -> Value {
    json!({"spec": path.rsplit('.').fold(value.clone(), |inner, field| json!({field: inner}))})
}

/// One node of the class and the pool `web`, which its budget keeps in place. `spec` patches the class.
fn one_node(spec: Value) -> TestCluster {
    let mut cluster = TestCluster::empty();
    cluster.deploy("web", 1, "cx23");
    cluster.edit_class("web", json!({"locations": ["fsn1", "nbg1"], "labels": {"team": "a"}}));
    cluster.edit_class("web", json!({"firewallIDs": FIREWALL_IDS, "sshKeyIDs": SSH_KEY_IDS}));
    cluster.edit_class("web", spec);
    let template = json!({"requirements": requirements(&["cx23"]), "taints": soft_taints(["a", "b"])});
    cluster.patch("NodePool", "web", template_spec(template).with(budget("0")));
    cluster.settle();
    cluster
}

/// Makes each edit of the class or the pool, checks the claim, and takes the edit back.
fn check(mut cluster: TestCluster, kind: &str, rows: Vec<Row>) {
    let claim = cluster.only_claim_of("web");
    let base = cluster.manifest(kind, "web");
    for (path, value, effect) in rows {
        let row = format!("{path}: {value}");
        let expected = match effect {
            Drifts(reason, field) => Some((reason, field)),
            Nothing => None,
            Refused => continue,
        };
        cluster.patch(kind, "web", patch_of(path, &value));
        cluster.tick();
        let drift = cluster.drift_of(&claim);
        if let Some((reason, field)) = expected {
            let cause = drift.unwrap_or_else(|| panic!("{row} does not drift"));
            assert_eq!(cause.reason, reason, "{row}");
            assert!(cause.message.contains(field) && !cause.message.contains(';'), "{row} gave {cause:?}");
        } else {
            assert_eq!(drift, None, "{row}");
        }

        cluster.apply(base.clone());
        cluster.tick();
        assert_eq!(cluster.drift_of(&claim), None, "after {row} was taken back");
    }
    cluster.assert_kept("web");
}

#[test]
fn each_field_of_a_class_drifts_for_its_reason_or_not_at_all() {
    check(one_node(json!({})), "HCloudNodeClass", class_rows());
}

#[test]
fn each_field_of_a_secret_reference_drifts() {
    let reference = json!({"namespace": "default", "name": "join", "key": "data"});
    check(one_node(json!({"userDataSecretRef": reference})), "HCloudNodeClass", secret_class_rows());
}

#[test]
fn each_field_of_a_bootstrap_drifts_unless_only_its_spelling_changes() {
    for (bootstrap, rows) in bootstrap_rows() {
        check(one_node(json!({"userData": null, "bootstrap": bootstrap})), "HCloudNodeClass", rows);
    }
}

#[test]
fn each_field_of_a_pool_drifts_for_its_reason_or_not_at_all() {
    let mut cluster = one_node(json!({}));
    cluster.apply(class("other"));
    check(cluster, "NodePool", pool_rows());
}

/// Lists and maps count as one field.
fn fields(schema: &Value, path: &str) -> Vec<String> {
    let Some(properties) = schema["properties"].as_object() else { return vec![path[1..].to_owned()] };
    properties.iter().flat_map(|(name, inner)| fields(inner, &format!("{path}.{name}"))).collect()
}

#[test]
fn every_field_of_a_class_and_a_pool_has_a_row() {
    let tables = [
        (
            include_str!("../../../crds/hcloudnodeclasses.karpenter.hetzner.cloud.yaml"),
            [class_rows(), secret_class_rows(), bootstrap_rows().into_iter().flat_map(|(_, rows)| rows).collect()]
                .concat(),
        ),
        (include_str!("../../../crds/nodepools.karpenter.sh.yaml"), pool_rows()),
    ];
    for (crd, rows) in tables {
        let crd: Value = serde_saphyr::from_str(crd).unwrap();
        let covered: BTreeSet<&str> = rows.iter().map(|(path, ..)| *path).collect();
        let mut missing = fields(&crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"], "");
        missing.retain(|field| !covered.contains(field.as_str()));
        assert!(missing.is_empty(), "{} has no row for {missing:?}", crd.name());
    }
}
