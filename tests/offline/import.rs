//! `zimmerer import cluster-autoscaler`, from flags, variables and files.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, engine::general_purpose::STANDARD};
use sandbox::Object;
use serde_json::{Value, json};

use crate::support::*;

const WORKERS: &str = "--nodes=0:5:cx23:fsn1:workers";
const JOIN_TOKEN: &str = "K10-join-token-5f3a";

fn cloud_init() -> String {
    format!("#cloud-config\r\nruncmd:\n  - join --token '{JOIN_TOKEN}' --node-name \"$(hostname)\" # größer\n")
}

fn base64(text: impl AsRef<[u8]>) -> String {
    STANDARD.encode(text)
}

fn config() -> Value {
    json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": {"workers": {"cloudInit": cloud_init()}}})
}

fn numbered(count: usize) -> Value {
    (0..count).map(|index| (format!("key-{index}"), "")).collect()
}

/// Runs the command, and asserts that it prints no secret.
async fn import(shell: &Shell, arguments: &[&str], variables: &[(&str, &str)]) -> Ran {
    let mut command = shell.command(BINARY);
    command.args(["import", "cluster-autoscaler"]).args(arguments).envs(variables.iter().copied());
    let ran = Ran::of(&mut command).await;
    for secret in [JOIN_TOKEN, &base64(cloud_init())] {
        assert!(!ran.out.contains(secret) && !ran.error.contains(secret), "{}{}", ran.out, ran.error);
    }
    ran
}

#[tokio::test]
async fn every_spelling_of_the_config_gives_the_same_manifests_and_a_private_file() {
    let shell = Shell::new().await;
    let plain = format!("{:#}", config());
    let expected = import(&shell, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &plain)]).await;
    assert!(expected.code == 0 && expected.out.contains("kind: NodePool"), "{}", expected.error);
    let secrets = shell.folder().join("zimmerer-secrets.yaml");
    assert_eq!(fs::metadata(&secrets).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(&secrets).unwrap().contains(&base64(cloud_init())));

    let utf16 = format!("\u{feff}{}", plain.replace('\n', "\r\n"));
    fs::write(shell.folder().join("windows"), Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    let encoded = base64(&plain);
    fs::write(shell.folder().join("wrapped"), format!("{}\r\n{}\n", &encoded[..76], &encoded[76..])).unwrap();
    // Other Secrets than the first run's would be refused.
    for ran in [
        import(&shell, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &encoded)]).await,
        import(&shell, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &base64(&encoded))]).await,
        import(&shell, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG_FILE", "windows")]).await,
        import(&shell, &["--cluster-config-file", "wrapped", "--", "--nodes", "0:5:CX23:FSN1:workers"], &[]).await,
        import(&shell, &[WORKERS], &[("HCLOUD_CLOUD_INIT", &base64(cloud_init())), ("HCLOUD_IMAGE", "ubuntu-24.04")])
            .await,
    ] {
        assert_eq!((ran.code, &ran.out), (0, &expected.out), "{}", ran.error);
    }

    let before = fs::read(&secrets).unwrap();
    let other = import(&shell, &[WORKERS], &[("HCLOUD_CLOUD_INIT", "#cloud-config")]).await;
    assert!(other.code == 1 && other.out.is_empty() && other.error.contains("--secrets-file"), "{}", other.error);
    assert_eq!(fs::read(&secrets).unwrap(), before);
}

#[tokio::test]
async fn unready_nodes_are_kept_as_long_as_before_and_the_notes_have_an_end() {
    let shell = Shell::new().await;
    let plain = config().to_string();
    for (flags, after) in [
        (&[][..], "20m"),
        (&["--scale-down-unready-time=1h"], "60m"),
        (&["--scale-down-unready-enabled=false"], "Never"),
        (&["--scale-down-enabled=false", "--scale-down-unready-time=1h"], "Never"),
    ] {
        let ran = import(&shell, &[&["--", WORKERS], flags].concat(), &[("HCLOUD_CLUSTER_CONFIG", &plain)]).await;
        assert!(
            ran.out.contains(&format!(" after: {after}\n")) && !ran.error.contains("unready"),
            "{}{}",
            ran.out,
            ran.error
        );
    }
    let ran =
        import(&shell, &[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &config().with(numbered(3000)).to_string())]).await;
    assert!(ran.code == 0 && ran.error.ends_with("then import again\n"), "{}", ran.error);
    assert_eq!(ran.error.matches("\n- ").count(), 1001);
}

#[tokio::test]
async fn bad_input_is_named_without_being_quoted_and_nothing_is_written() {
    let shell = Shell::new().await;
    let good = config().to_string();
    let with = |entry: Value| config().with(json!({"nodeConfigs": {"workers": entry}})).to_string();
    let refuses = async |arguments: &[&str], variables: &[(&str, &str)], expected: &str| {
        let ran = import(&shell, arguments, variables).await;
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
        refuses(&[WORKERS], &[("HCLOUD_CLUSTER_CONFIG", &config)], expected).await;
    }
    let good = ("HCLOUD_CLUSTER_CONFIG", &*good);
    refuses(&["--nodes=0:5:workers"], &[good], "min:max:type:location:name").await;
    refuses(&["--nodes=5:1:cx23:fsn1:workers"], &[good], "the smaller one first").await;
    refuses(&["--nodes=0:5:cx23:fsn1:my workers"], &[good], "letters, digits").await;
    refuses(&[WORKERS, "--nodes=0:1:cx23:nbg1:Workers"], &[good], "two groups would become pool workers").await;
    refuses(&[WORKERS, "-n", "other"], &[good], "--secrets-namespace").await;
    refuses(&[WORKERS, "--secrets-file", "-"], &[good], "never printed").await;
    refuses(&[WORKERS, "--cluster-config-file", "absent"], &[], "cannot read absent").await;
    refuses(&[WORKERS], &[good, ("HCLOUD_FIREWALL", "workers")], "set HCLOUD_TOKEN, or give its ID").await;
    refuses(&[WORKERS], &[good, ("HCLOUD_PUBLIC_IPV4", "maybe")], "HCLOUD_PUBLIC_IPV4 is neither").await;
    refuses(&[WORKERS], &[("HCLOUD_CLOUD_INIT", JOIN_TOKEN)], "neither cloud-init nor base64").await;
    assert_eq!(fs::read_dir(shell.folder()).unwrap().count(), 0);
}
