//! What an edit of each field of a class or a pool does to a running node.

use std::collections::BTreeSet;

use sandbox::{
    hetzner::{FIREWALL_IDS, SSH_KEY_IDS},
    manifests::*,
    *,
};
use serde_json::{Value, json};

use self::Effect::*;
use crate::{rollout::steps::*, support::*};

#[derive(Clone, Copy)]
enum Effect {
    /// The reason, and the field that the message names.
    Drifts(&'static str, &'static str),
    Nothing,
    /// The API server refuses the edit.
    Refused,
}

/// The path below `spec`, the new value, and the effect.
type Row = (&'static str, Value, Effect);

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
        // First, since it waits until the server has been read, which the rows without an effect rely on.
        ("locations", json!(["nbg1"]), Drifts("LocationDrift", "locations")),
        ("locations", json!(["nbg1", "fsn1"]), Nothing),
        ("locations", json!(["fsn1"]), Nothing),
        ("locations", json!(["fsn1", "nbg1", "hel1"]), Nothing),
        ("networkID", json!(4712), Drifts("NetworkDrift", "networkID")),
        ("networkID", Value::Null, Nothing),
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
        ("template.spec.nodeClassRef.name", json!("secret"), hashed("nodeClassRef")),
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

/// Makes each edit of `base`, checks the claim, and reverts.
async fn check(sandbox: &Sandbox, base: &Value, claim: &str, rows: Vec<Row>) {
    // A harmless edit travels with one that drifts. Once that one is reported alone, the other has been judged.
    let (marker, marked_field) = match base["kind"].as_str() {
        Some("NodePool") => (template_annotations(json!({"marker": "set"})), "annotations"),
        _ => (json!({"spec": {"revision": "marker"}}), "revision"),
    };
    let marker_alone = format!("{} {} changed: {marked_field}", base["kind"].as_str().unwrap(), base.name());
    for (path, value, effect) in rows {
        let edited = base.clone().with(patch_of(path, &value));
        let row = format!("{path}: {value}");
        match effect {
            Drifts(expected, field) => {
                sandbox.apply(edited).await;
                let (reason, message) = drifted(sandbox, claim).await;
                assert_eq!(reason, expected, "{row}");
                assert!(message.contains(field) && !message.contains(';'), "{row} gave {message:?}");
            }
            Nothing => {
                sandbox.apply(edited.with(marker.clone())).await;
                assert_eq!(drifted(sandbox, claim).await.1, marker_alone, "{row}");
            }
            Refused => assert!(sandbox.try_apply(edited).await.is_err(), "{row}"),
        }
        sandbox.apply(base.clone()).await;
        undrifted(sandbox, claim).await;
    }
}

#[tokio::test]
async fn each_field_drifts_for_its_reason_or_not_at_all() {
    let (sandbox, mut controller) = start(&[]).await;
    let metadata = json!({"name": "join"});
    sandbox
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"data": "x"}}))
        .await;
    let plain = Fleet::new("plain", 1)
        .budget("0")
        .class(json!({"locations": ["fsn1", "nbg1"], "labels": {"team": "a"}}))
        .class(json!({"firewallIDs": FIREWALL_IDS, "sshKeyIDs": SSH_KEY_IDS}))
        .pool(template_spec(json!({"requirements": requirements(&["cx23"]), "taints": soft_taints(["a", "b"])})));
    let reference = json!({"namespace": "default", "name": "join", "key": "data"});
    let secret = Fleet::new("secret", 1).budget("0").class(json!({"userDataSecretRef": reference}));
    let plain_class = plain.class.clone();
    let plain_pool = plain.pool.clone();
    let secret_class = secret.class.clone();
    let [plain, secret] = launch(&sandbox, [plain, secret]).await;

    check(&sandbox, &plain_class, &plain[0], class_rows()).await;
    check(&sandbox, &plain_pool, &plain[0], pool_rows()).await;
    check(&sandbox, &secret_class, &secret[0], secret_class_rows()).await;
    for (bootstrap, rows) in bootstrap_rows() {
        // Adoption stands in for a launch from this class.
        let base = plain_class.clone().with(json!({"spec": {"userData": null, "bootstrap": bootstrap}}));
        controller.kill();
        sandbox.apply(base.clone()).await;
        sandbox.patch("NodeClaim", &plain[0], annotated("karpenter.hetzner.cloud/hcloudnodeclass-hash", None)).await;
        controller.restart().await;
        let is_stamped = |claim: Value| claim.annotation("karpenter.hetzner.cloud/hcloudnodeclass-hash").is_some();
        sandbox.wait_for("the adoption", async || is_stamped(existing(&sandbox, "NodeClaim", &plain[0]).await)).await;
        check(&sandbox, &base, &plain[0], rows).await;
    }
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.deleted().len()), (2, 0));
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
