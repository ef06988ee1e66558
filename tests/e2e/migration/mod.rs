//! Moving over from cluster-autoscaler, and back.

mod adopt;
mod import;

use base64::{Engine, engine::general_purpose::STANDARD};
use sandbox::{manifests::*, *};
use serde_json::{Value, json};

use crate::commands::{Ran, zimmerer};

const GROUP: &str = "hcloud/node-group";
const JOIN_TOKEN: &str = "K10-join-token-5f3a";

fn cloud_init() -> String {
    format!("#cloud-config\r\nruncmd:\n  - join --token '{JOIN_TOKEN}' --node-name \"$(hostname)\" # größer\n")
}

fn base64(text: impl AsRef<[u8]>) -> String {
    STANDARD.encode(text)
}

/// cluster-autoscaler as its chart installs it, with the config in a Secret.
async fn install_autoscaler(sandbox: &Sandbox, flags: &[&str], config: &Value) {
    let data = json!({"config": base64(config.to_string())});
    sandbox.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ca"}, "stringData": data})).await;
    let data = json!({"NETWORK": "kubernetes"});
    sandbox.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": data})).await;
    let container = json!({
        "name": "main",
        "image": "example.org/autoscaling/cluster-autoscaler:v1.34.0",
        "command": ["./cluster-autoscaler", "--cloud-provider=hetzner"],
        "args": flags,
        "envFrom": [{"prefix": "HCLOUD_", "configMapRef": {"name": "ca"}}],
        "env": [
            {"name": "HCLOUD_TOKEN", "valueFrom": {"secretKeyRef": {"name": "not-needed", "key": "token"}}},
            {"name": "HCLOUD_CLUSTER_CONFIG", "valueFrom": {"secretKeyRef": {"name": "ca", "key": "config"}}},
            {"name": "HCLOUD_FIREWALL", "value": "workers"},
            {"name": "REGION", "value": "FSN1"},
        ],
    });
    // Pending, it is a rival all the same, and makes no node busy.
    let pod = json!({"containers": [container], "nodeSelector": {"role": "nowhere"}});
    sandbox.apply(deployment("cluster-autoscaler", 1, "1m", "1Mi").with(template_spec(pod))).await;
}

async fn import_deployment(sandbox: &Sandbox) -> Ran {
    let secrets = sandbox.folder().join("secrets.yaml");
    let command = ["import", "cluster-autoscaler", "--deployment", "default/cluster-autoscaler", "--secrets-file"];
    let ran = zimmerer(sandbox, &[&command[..], &[secrets.to_str().unwrap()]].concat()).await;
    assert_eq!(ran.code, 0, "{}", ran.error);
    ran
}

async fn apply_import(sandbox: &Sandbox, ran: &Ran) {
    let files = [sandbox.folder().join("secrets.yaml"), sandbox.write_file("pools.yaml", &ran.out)];
    let [secrets, pools] = files.each_ref().map(|file| file.to_str().unwrap());
    sandbox.kubectl(&["apply", "-f", secrets, "-f", pools]).await;
}
