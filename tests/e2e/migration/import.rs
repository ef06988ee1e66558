//! `zimmerer import cluster-autoscaler --deployment`

use sandbox::hetzner::{NETWORK_ID, NewSnapshot};

use super::*;
use crate::{rollout::steps::existing, support::*};

fn assert_tells_no_secret(ran: &Ran) {
    for secret in [JOIN_TOKEN, &base64(cloud_init())] {
        assert!(!ran.out.contains(secret) && !ran.error.contains(secret), "{}{}", ran.out, ran.error);
    }
}

#[tokio::test]
async fn a_name_that_the_clusters_project_lacks_is_left_out_and_an_encoded_cloud_init_is_read() {
    let sandbox = Sandbox::start(BINARY).await;
    let join =
        format!("#!/bin/sh\njoin {JOIN_TOKEN} --node-label=a=b --kubelet-arg=kube-reserved=cpu=300m,memory=600Mi\n");
    let cloud_init = format!("#cloud-config\nwrite_files:\n- content: {}\n", base64(join));
    let config = json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": {"web": {"cloudInit": cloud_init}}});
    install_autoscaler(&sandbox, &["--nodes=0:2:cx23:fsn1:web"], &config).await;
    let refused =
        zimmerer(&sandbox, &["import", "cluster-autoscaler", "--deployment=default/cluster-autoscaler"]).await;
    assert!(refused.code == 1 && refused.error.contains("not known to be this cluster's"), "{}", refused.error);

    sandbox.hetzner.insert_server(hetzner::NewServer::named("control")).unwrap();
    let has_joined = async || sandbox.list("Node").await.iter().any(|node| node["spec"]["providerID"].is_string());
    sandbox.wait_for("a Node", has_joined).await;
    let ran = import_deployment(&sandbox).await;
    assert_tells_no_secret(&ran);
    for note in [r#"firewall "workers": LEFT OUT"#, "it has nodes (3801)", "sets node labels"] {
        assert!(ran.error.contains(note), "{}", ran.error);
    }
    let class = &serde_saphyr::from_multiple::<Value>(&ran.out).unwrap()[0]["spec"];
    assert_eq!(class["kubelet"], json!({"kubeReserved": {"cpu": "300m", "memory": "600Mi"}}));
    assert!(class["firewallIDs"].is_null());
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
        &format!("pinned to today's match, {snapshot}"),
        "group bare: left out",
        "nodeConfigs.retired: left out",
        "surprise",
        "EXPENDABLE_PODS_PRIORITY_CUTOFF=-10",
        "underused",
    ];
    assert!(listed.iter().all(|note| ran.error.contains(note)), "{}", ran.error);
    assert_eq!(ran.error.matches("\n- ").count(), listed.len(), "{}", ran.error);
    apply_import(&sandbox, &ran).await;
    for (name, wait) in [("big-jobs", "90m"), ("arm", "90m")] {
        let is_ready = async || Some(existing(&sandbox, "NodePool", name).await).filter(|pool| pool.is("Ready"));
        let pool = sandbox.wait_for(&format!("pool {name} to be ready"), is_ready).await;
        assert_eq!(pool["spec"]["disruption"]["consolidateAfter"], wait);
        assert_eq!(pool["spec"]["template"]["spec"]["expireAfter"], "Never");
    }

    let placement = json!({"nodeSelector": labels.with(json!({GROUP: "Big_Jobs"})), "tolerations": [{"key": "jobs", "value": "true"}]});
    sandbox.apply(deployment("jobs", 3, "1500m", "1Gi").with(template_spec(placement))).await;
    running(&sandbox, "jobs", 2).await;
    event(&sandbox, "FailedScheduling", "limits.nodes (2)").await;
    let (minimum, servers): (Vec<_>, Vec<_>) = sandbox.hetzner.servers().into_iter().partition(|server| server.arm);
    assert_eq!((minimum.len(), servers.len()), (1, 2));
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
