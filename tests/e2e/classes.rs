//! What a class resolves to, and how it reports what is wrong with it.

use sandbox::{hetzner::*, manifests::*, *};
use serde_json::{Value, json};

use crate::{
    drift::servers::assert_never_drifted,
    lifecycle::with_reason,
    rollout::steps::{Fleet, assert_nothing_drained, assert_untouched, existing, settle},
    support::*,
};

pub fn class_with(name: &str, spec: Value) -> Value {
    class(name).with(json!({"spec": spec}))
}

pub fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": value}})
}

pub fn secret_ref(name: &str) -> Value {
    json!({"namespace": "default", "name": name, "key": "value"})
}

/// Text that is too large for Hetzner even when it is compressed.
pub fn incompressible() -> String {
    use rand::{RngExt, SeedableRng, distr::Alphanumeric, rngs::StdRng};
    StdRng::seed_from_u64(1).sample_iter(Alphanumeric).take(40_000).map(char::from).collect()
}

async fn ready(sandbox: &Sandbox, name: &str) -> Value {
    let find = async || sandbox.get("HCloudNodeClass", name).await.filter(|class| class.is("Ready"));
    sandbox.wait_for(&format!("class {name} to be ready"), find).await
}

/// The x86 image and the ARM one.
fn images(class: &Value) -> [Option<i64>; 2] {
    let resolved = class["status"]["resolvedImages"].as_array().unwrap();
    ["x86", "arm"].map(|wanted| resolved.iter().find(|it| it["architecture"] == wanted)?["imageID"].as_i64())
}

#[tokio::test]
async fn a_class_resolves_the_newest_matching_image_per_architecture() {
    let (sandbox, _controller) = start(&[]).await;
    let system = |name| [false, true].map(|arm| sandbox.hetzner.image_id(name, arm));
    let add = |description, role, arm| {
        let snapshot = NewSnapshot::described(description).labelled(&[("role", role)]);
        Some(sandbox.hetzner.add_snapshot(NewSnapshot { arm, ..snapshot }))
    };
    let old = add("May", "worker", false);
    let new = add("June", "worker", false);
    let arm = add("May", "worker", true);
    let talos = add("Talos v1.9.5", "os", false);
    let _newer = add("Talos v1.10.0", "os", false);
    for (name, selector, expected) in [
        ("pinned", json!({"version": "22.04"}), system("ubuntu-22.04")),
        ("newest", json!({"family": "debian", "version": null}), system("debian-13")),
        ("labelled", json!({"family": "snapshot", "version": null, "selector": {"role": "worker"}}), [new, arm]),
        ("exact", json!({"family": "snapshot", "ids": [old]}), [old, None]),
        ("talos", json!({"family": "talos", "version": "v1.9"}), [talos, None]),
    ] {
        sandbox.apply(class_with(name, json!({"imageSelector": selector}))).await;
        assert_eq!(images(&ready(&sandbox, name).await), expected, "{name}");
    }
}

#[tokio::test]
async fn each_fault_of_a_class_names_its_field_and_heals_when_it_is_put_right() {
    let (sandbox, _controller) = start(&[]).await;
    let faults = [
        ("locations", json!(["mars1"]), "LocationNotFound"),
        ("imageSelector", json!({"version": "4.10"}), "ImageNotFound"),
        ("networkID", json!(99), "NetworkNotFound"),
        ("firewallIDs", json!([FIREWALL_IDS[0], 99]), "FirewallNotFound"),
        ("sshKeyIDs", json!([99]), "SSHKeyNotFound"),
        ("labels", json!({"karpenter.sh/cluster": "other"}), "InvalidSpec"),
        ("userData", json!(incompressible()), "UserDataTooLarge"),
        ("subnet", json!("10.0.7.0/24"), "SubnetNotFound"),
        ("userDataSecretRef", secret_ref("join"), "SecretNotFound"),
    ];
    for (field, value, reason) in &faults {
        let name = field.to_lowercase();
        sandbox.apply(class_with(&name, json!({*field: value}))).await;
        let class = with_reason(&sandbox, ("HCloudNodeClass", &name), "Ready", reason).await;
        let verdict = condition(&class, "Ready");
        assert_eq!(verdict["status"], "False");
        assert!(verdict["message"].as_str().unwrap().contains(&format!("spec.{field}")), "{verdict}");
        event(&sandbox, reason, field).await;
    }
    sandbox.apply(steady_pool("networkid")).await;
    sandbox.apply(one_per_node("networkid", 1)).await;
    event(&sandbox, "FailedScheduling", "spec.networkID").await;
    assert!(sandbox.list("NodeClaim").await.is_empty());

    // The last two heal with no edit of the class.
    for (field, ..) in &faults[..faults.len() - 2] {
        sandbox.apply(class(&field.to_lowercase())).await;
    }
    sandbox.hetzner.add_subnet(NETWORK_ID, "10.0.7.0/24", "eu-central").unwrap();
    sandbox.apply(secret("join", "#cloud-config")).await;
    for (field, ..) in &faults {
        ready(&sandbox, &field.to_lowercase()).await;
    }
    running(&sandbox, "networkid", 1).await;
}

#[tokio::test]
async fn an_outage_of_hetzner_leaves_classes_ready_and_nodes_alone_and_the_last_good_reads_in_use() {
    let often = [("CLASS_CHECK_INTERVAL", "300ms"), ("CATALOGUE_INTERVAL", "300ms"), ("HCLOUD_API_TIMEOUT", "1s")];
    let (sandbox, controller) = start(&often).await;
    let spec = json!({"firewallIDs": FIREWALL_IDS, "labels": {"team": "a"}, "rollout": {"followImage": true}});
    let node = Fleet::new("web", 1).class(spec).launch(&sandbox).await.remove(0);
    let before = ready(&sandbox, "web").await;

    // A reader comes back to a silent API only if its request has a deadline.
    let all = ["/images", "/locations", "/servers"];
    let catalogue = ["/images", "/locations"];
    for (effect, pattern, paths) in [
        (Effect::Hang, "/**", &all[..]),
        (Effect::error(503, "unavailable"), "/**", &all),
        (Effect::Html502, "/**", &all),
        (Effect::error(403, "forbidden"), "/**", &all),
        (Effect::error(429, "rate_limit_exceeded"), "/images", &catalogue[..1]),
    ] {
        sandbox.hetzner.clear_faults();
        let earlier = sandbox.hetzner.request_count();
        sandbox.hetzner.inject(Fault::request("*", pattern, effect));
        let have_come_back = async || {
            let requests = sandbox.hetzner.requests().split_off(earlier);
            paths.iter().all(|path| requests.iter().filter(|it| it.path == *path && it.fault.is_some()).count() >= 2)
        };
        sandbox.wait_for("each reader to fail and try again", have_come_back).await;
        settle(&sandbox, &controller).await;
    }
    sandbox.hetzner.clear_faults();
    for path in catalogue {
        sandbox.hetzner.inject(Fault::request("GET", path, Effect::error(503, "unavailable")));
    }
    assert_never_drifted(&sandbox, &controller, "web").await;
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;

    let after = existing(&sandbox, "HCloudNodeClass", "web").await;
    for field in ["conditions", "resolvedImages"] {
        assert_eq!(after["status"][field], before["status"][field]);
    }
    assert!(sandbox.hetzner.servers().iter().all(|server| server.image_id == images(&before)[0]));
    assert_eq!(controller.metric("zimmerer_drifts_total", &[]).await, 0.0);
    assert_untouched(&sandbox, &node).await;
    assert_nothing_drained(&sandbox, &controller);
}

#[tokio::test]
async fn a_class_that_is_deleted_while_in_use_goes_on_serving_until_its_claims_and_pools_are_gone() {
    let (sandbox, _controller) = start(&[]).await;
    fleet(&sandbox, "web", 1).await;
    sandbox.delete("HCloudNodeClass", "web").await;
    event(&sandbox, "WaitingOnNodeClaimTermination", "goes on serving").await;
    sandbox.apply(class("web").with(json!({"spec": {"locations": ["fsn1", "nbg1"]}}))).await;
    sandbox.scale("web", 2).await;
    running(&sandbox, "web", 2).await;
    assert!(sandbox.hetzner.deleted().is_empty());

    sandbox.scale("web", 0).await;
    sandbox.patch("NodePool", "web", json!({"spec": {"disruption": {"consolidateAfter": "0s"}}})).await;
    sandbox.wait_for("the claims to go", async || sandbox.list("NodeClaim").await.is_empty()).await;
    sandbox.scale("web", 1).await;
    running(&sandbox, "web", 1).await;

    sandbox.delete("NodePool", "web").await;
    sandbox.wait_for("the class to go", async || sandbox.get("HCloudNodeClass", "web").await.is_none()).await;
    assert_eq!((sandbox.hetzner.created().len(), sandbox.hetzner.servers().len()), (3, 0));
}
