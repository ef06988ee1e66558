//! `zimmerer import cluster-autoscaler`

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use sandbox::hetzner::{NETWORK_ID, NewSnapshot};
use tempfile::TempDir;

use super::*;
use crate::{rollout::steps::existing, support::*};

const WORKERS: &str = "--nodes=0:5:cx23:fsn1:workers";

fn config() -> Value {
    json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": {"workers": {"cloudInit": cloud_init()}}})
}

fn numbered(count: usize) -> Value {
    (0..count).map(|index| (format!("key-{index}"), "")).collect()
}

/// Without a token or a cluster.
fn offline(folder: &TempDir, arguments: &[&str], variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(BINARY);
    command.env_clear().env("HCLOUD_ENDPOINT", "http://127.0.0.1:1").env("KUBECONFIG", folder.path().join("none"));
    command.current_dir(folder).args(["import", "cluster-autoscaler"]).args(arguments).envs(variables.iter().copied());
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    let ran = Ran { code: output.status.code().unwrap(), out: text(output.stdout), error: text(output.stderr) };
    assert_tells_no_secret(&ran);
    ran
}

fn assert_tells_no_secret(ran: &Ran) {
    for secret in [JOIN_TOKEN, &base64(cloud_init())] {
        assert!(!ran.out.contains(secret) && !ran.error.contains(secret), "{}{}", ran.out, ran.error);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deployment_becomes_ready_pools_that_launch_as_its_groups_did() {
    let (sandbox, _controller) = start(&[]).await;
    let firewall = sandbox.hetzner.add_firewall("workers");
    let arm = NewSnapshot { arm: true, ..NewSnapshot::described("base").labelled(&[("os", "base")]) };
    let snapshot = sandbox.hetzner.add_snapshot(arm);
    // YAML would read these as something else than text.
    let labels = json!({"a": "yes", "b": "010", "c": "1e3", "d": "null", "e": "1_000", "f": "", "g": "0x1F", "h": "y"});
    let config = json!({
        "imagesForArch": {"amd64": "ubuntu-24.04", "arm64": "os=base"},
        "defaultSubnetIPRange": "10.0.1.0/24",
        "surprise": JOIN_TOKEN,
        "nodeConfigs": {
            "Big_Jobs": {
                "CloudInit": cloud_init(),
                "labels": labels.clone().with(json!({"karpenter.sh/x": "1", "kubernetes.io/arch": "amd64"})),
                "taints": [{"key": "jobs", "value": "true", "effect": "NoSchedule"}, {"key": "x", "effect": "Never"}],
                "serverLabels": {"team": "data", "karpenter.sh/cluster": "other"},
                "placementGroup": "jobs",
            },
            "arm": {"cloudInit": cloud_init(), "imagesForArch": {"arm64": "os"}},
            "retired": {"cloudInit": cloud_init()},
        },
    });
    let groups = ["--nodes=0:2:CX23:$(REGION):Big_Jobs", "--nodes", "1:3:cax11:fsn1:arm", "--nodes=0:0:cx23:fsn1:bare"];
    let flags = [&groups[..], &["--expander=priority", "--scale-down-unneeded-time=1h30m"]].concat();
    install_autoscaler(&sandbox, &flags, &config).await;

    let ran = import_deployment(&sandbox).await;
    assert_tells_no_secret(&ran);
    let listed = [
        "--expander",
        "group Big_Jobs: its class and pool are named big-jobs",
        r#"label "karpenter.sh/x""#,
        r#"label "kubernetes.io/arch""#,
        r#"server label "karpenter.sh/cluster""#,
        "nodeConfigs.Big_Jobs.taints[1]",
        "nodeConfigs.Big_Jobs.placementGroup",
        "group arm, min size 1",
        &format!("pinned to today's match, {snapshot}"),
        "group bare: left out",
        "nodeConfigs.retired: left out",
        "surprise",
        "underused",
    ];
    assert!(listed.iter().all(|note| ran.error.contains(note)), "{}", ran.error);
    assert_eq!(ran.error.matches("\n- ").count(), listed.len(), "{}", ran.error);
    apply_import(&sandbox, &ran).await;
    for (name, wait) in [("big-jobs", "90m"), ("arm", "Never")] {
        let is_ready = async || Some(existing(&sandbox, "NodePool", name).await).filter(|pool| pool.is("Ready"));
        let pool = sandbox.wait_for(&format!("pool {name} to be ready"), is_ready).await;
        assert_eq!(pool["spec"]["disruption"]["consolidateAfter"], wait);
        assert_eq!(pool["spec"]["template"]["spec"]["expireAfter"], "Never");
    }

    let placement = json!({"nodeSelector": labels.with(json!({GROUP: "Big_Jobs"})), "tolerations": [{"key": "jobs", "value": "true"}]});
    sandbox.apply(deployment("jobs", 3, "1500m", "1Gi").with(template_spec(placement))).await;
    running(&sandbox, "jobs", 2).await;
    event(&sandbox, "FailedScheduling", "limits.nodes (2)").await;
    let servers = sandbox.hetzner.servers();
    assert_eq!(servers.len(), 2);
    for server in servers {
        assert_eq!((&*server.server_type, &*server.location), ("cx23", "fsn1"));
        assert_eq!((&*server.labels[GROUP], &*server.labels["team"]), ("Big_Jobs", "data"));
        assert_eq!((server.firewalls, server.networks[0].network), (vec![firewall], NETWORK_ID));
        assert_eq!(server.user_data, Some(cloud_init()));
        assert_eq!(existing(&sandbox, "Node", &server.name).await["spec"]["taints"][0]["key"], "jobs");
    }

    // The same config as a mounted file.
    let mut container =
        existing(&sandbox, "Deployment", "cluster-autoscaler").await["spec"]["template"]["spec"]["containers"][0]
            .take();
    container["env"][1] = json!({"name": "HCLOUD_CLUSTER_CONFIG_FILE", "value": "/etc/ca/cluster.json"});
    container["volumeMounts"] = json!([{"name": "ca", "mountPath": "/etc/ca"}]);
    let volume =
        json!({"name": "ca", "secret": {"secretName": "ca", "items": [{"key": "config", "path": "cluster.json"}]}});
    let pod = template_spec(json!({"containers": [container], "volumes": [volume]}));
    sandbox.patch("Deployment", "cluster-autoscaler", pod).await;
    assert_eq!(import_deployment(&sandbox).await.out, ran.out);
}

#[test]
fn every_spelling_of_the_config_gives_the_same_manifests_and_a_private_file() {
    let folder = TempDir::new().unwrap();
    let plain = format!("{:#}", config());
    let expected = offline(&folder, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &plain)]);
    assert!(expected.code == 0 && expected.out.contains("kind: NodePool"), "{}", expected.error);
    let secrets = folder.path().join("zimmerer-secrets.yaml");
    assert_eq!(fs::metadata(&secrets).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(&secrets).unwrap().contains(&base64(cloud_init())));

    let utf16 = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    fs::write(folder.path().join("windows"), Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let encoded = base64(&plain);
    fs::write(folder.path().join("wrapped"), format!("{}\r\n{}\n", &encoded[..76], &encoded[76..])).unwrap();
    // Other Secrets than the first run's would be refused.
    for ran in [
        offline(&folder, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &encoded)]),
        offline(&folder, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &base64(&encoded))]),
        offline(&folder, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG_FILE", "windows")]),
        offline(&folder, &["--cluster-config-file", "wrapped", "--", "--nodes", "0:5:CX23:FSN1:workers"], &[]),
        offline(&folder, &[WORKERS], &[("HCLOUD_CLOUD_INIT", &base64(cloud_init())), ("HCLOUD_IMAGE", "ubuntu-24.04")]),
    ] {
        assert_eq!((ran.code, &ran.out), (0, &expected.out), "{}", ran.error);
    }

    let before = fs::read(&secrets).unwrap();
    let other = offline(&folder, &[WORKERS], &[("HCLOUD_CLOUD_INIT", "#cloud-config")]);
    assert!(other.code == 1 && other.out.is_empty() && other.error.contains("--secrets-file"), "{}", other.error);
    assert_eq!(fs::read(&secrets).unwrap(), before);
}

#[test]
fn unready_nodes_are_kept_as_long_as_before_and_the_notes_have_an_end() {
    let folder = TempDir::new().unwrap();
    let plain = config().to_string();
    for (flags, after) in [
        (&[][..], "20m"),
        (&["--scale-down-unready-time=1h"], "60m"),
        (&["--scale-down-unready-enabled=false"], "Never"),
        (&["--scale-down-enabled=false", "--scale-down-unready-time=1h"], "Never"),
    ] {
        let ran = offline(&folder, &[&["--", WORKERS], flags].concat(), &[("HCLOUD_CLUSTER_CONFIG", &plain)]);
        assert!(
            ran.out.contains(&format!(" after: {after}\n")) && !ran.error.contains("unready"),
            "{}{}",
            ran.out,
            ran.error
        );
    }
    let ran = offline(&folder, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &config().with(numbered(3000)).to_string())]);
    assert!(ran.code == 0 && ran.error.ends_with("then import again\n"), "{}", ran.error);
    assert_eq!(ran.error.matches("\n- ").count(), 1001);
}

#[test]
fn bad_input_is_named_without_being_quoted_and_nothing_is_written() {
    let folder = TempDir::new().unwrap();
    let good = config().to_string();
    let with = |entry: Value| config().with(json!({"nodeConfigs": {"workers": entry}})).to_string();
    let refuses = |arguments: &[&str], variables: &[(&str, &str)], expected: &str| {
        let ran = offline(&folder, arguments, variables);
        assert!(ran.code == 1 && ran.out.is_empty() && ran.error.contains(expected), "{expected}: {}", ran.error);
    };
    for (config, expected) in [
        (good[..good.len() - 5].to_owned(), "neither JSON nor base64"),
        (cloud_init(), "neither JSON nor base64"),
        ("[".repeat(10_000), "recursion limit"),
        (json!(cloud_init()).to_string(), "must be a JSON object"),
        (with(json!(cloud_init())), "nodeConfigs.workers must be an object"),
        (with(json!({"labels": cloud_init()})), "nodeConfigs.workers.labels must be an object"),
        (with(json!({"cloudInit": [cloud_init()]})), "nodeConfigs.workers.cloudInit must be text"),
        (with(json!({"subnetIPRange": cloud_init()})), "subnet range"),
        (with(json!({"firewalls": [1, 2, 3, 4, 5, "6"]})), "at most 5 firewalls"),
        (with(json!({"taints": vec![json!({}); 100]})), "has 100 taints"),
        (with(json!({"labels": numbered(100)})), "has 100 labels"),
        (with(json!({"serverLabels": numbered(100)})), "has 100 server labels"),
        (json!({"nodeConfigs": {"workers": {}}}).to_string(), "has no image"),
        ("{}".to_owned(), "none of the groups"),
        (String::new(), "set HCLOUD_CLUSTER_CONFIG"),
    ] {
        refuses(&[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &config)], expected);
    }
    let good = ("HCLOUD_CLUSTER_CONFIG", &*good);
    refuses(&["--nodes=0:5:workers"], &[good], "min:max:type:location:name");
    refuses(&["--nodes=5:1:cx23:fsn1:workers"], &[good], "the smaller one first");
    refuses(&["--nodes=0:5:cx23:fsn1:my workers"], &[good], "letters, digits");
    refuses(&[WORKERS, "--nodes=0:1:cx23:nbg1:Workers"], &[good], "two groups would become pool workers");
    refuses(&[WORKERS, "-n", "other"], &[good], "--secrets-namespace");
    refuses(&[WORKERS, "--secrets-file", "-"], &[good], "never printed");
    refuses(&[WORKERS, "--cluster-config-file", "absent"], &[], "cannot read absent");
    refuses(&[WORKERS], &[good, ("HCLOUD_FIREWALL", "workers")], "set HCLOUD_TOKEN, or give its ID");
    refuses(&[WORKERS], &[good, ("HCLOUD_PUBLIC_IPV4", "maybe")], "HCLOUD_PUBLIC_IPV4 is neither");
    refuses(&[WORKERS], &[("HCLOUD_CLOUD_INIT", JOIN_TOKEN)], "neither cloud-init nor base64");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
