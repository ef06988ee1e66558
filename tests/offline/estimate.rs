//! `zimmerer estimate` on a dump, with no cluster to reach.

use sandbox::{Object, manifests::pod};
use serde_json::{Value, json};

use crate::support::*;

const MARKUP: &str = "\"><script>alert(1)</script>";

fn node(name: &str, id: u32) -> Value {
    let labels = json!({"node.kubernetes.io/instance-type": "cpx42", "topology.kubernetes.io/zone": "fsn1-dc14"});
    let room = json!({"cpu": 8, "memory": "15Gi", "pods": 110});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "creationTimestamp": "2026-09-01T00:00:00Z"},
        "spec": {"providerID": format!("hcloud://{id}"), "fieldOfALaterKubernetes": true},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn pod_on(node: &str, name: &str, phase: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": MARKUP, "uid": "1", "controller": true});
    let metadata = json!({"namespace": "shop", "ownerReferences": [owner]});
    pod(name, "1", "1Gi").with(json!({"metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": phase}}))
}

async fn estimate(shell: &Shell, items: &[Value]) -> Ran {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    std::fs::write(shell.folder().join("dump.json"), list.to_string()).unwrap();
    let arguments = ["estimate", "-f", "dump.json", "--html", "page.html"];
    Ran::of(shell.command(BINARY).env("HCLOUD_TOKEN", shell.token()).args(arguments)).await
}

#[tokio::test]
async fn the_page_stands_alone_and_names_from_the_cluster_stay_text() {
    let shell = Shell::new().await;
    let dump =
        [node(MARKUP, 1), node("other", 2), pod_on(MARKUP, "running", "Running"), pod_on("other", "done", "Succeeded")];
    let text = estimate(&shell, &dump).await.success();
    assert!(text.contains("With zimmerer: 1 node, EUR 5.99 a month") && text.contains("save EUR 133.99"), "{text}");
    assert!(text.contains("The dump holds no DaemonSet"), "{text}");

    let page = std::fs::read_to_string(shell.folder().join("page.html")).unwrap();
    assert!(page.contains("save EUR 133.99") && page.contains("&quot;&gt;&lt;script&gt;"), "{page}");
    for absent in ["<script", "src=", "href=", "url(", &shell.token()] {
        assert!(!page.contains(absent), "{absent}");
    }
}

#[tokio::test]
async fn a_dump_that_cannot_be_estimated_says_what_it_lacks() {
    let shell = Shell::new().await;
    let running = pod_on("one", "web", "Running");
    for (dump, expected) in [
        (vec![node("one", 1)], "hold no Pod; make a dump with: kubectl get"),
        (
            vec![node("one", 1).with(json!({"spec": {"providerID": "aws:///i-1"}})), running.clone()],
            "provider ID like hcloud://",
        ),
        (vec![node("", 1), running], "dump.json:1: Node : metadata.name is missing"),
    ] {
        let ran = estimate(&shell, &dump).await;
        assert!(ran.code == 1 && ran.error.contains(expected), "{}", ran.error);
    }
}
