//! The operator's own parts, private-only servers, and user data that is large or wrong.

use super::{
    machine::{self, Machine, passes},
    *,
};
use crate::{
    classes::{incompressible, secret, secret_ref},
    lifecycle::with_reason,
    rollout::steps::launched_servers,
};

/// Quotes, expansions, YAML's marks and letters beyond ASCII, none of which may mean anything on the way.
const AWKWARD: &str = "it's \"$(touch /run/ran)\" `true` \\n #: {é} — 🪵";

fn inline(text: impl Into<String>) -> Value {
    json!({"inline": text.into()})
}

async fn boot(sandbox: &Sandbox, class: Value) -> (Machine, Server) {
    let name = class.name().to_owned();
    sandbox.apply(class).await;
    sandbox.apply(one_node(&name)).await;
    let server = server_of(sandbox, &name).await;
    (Machine::boot(sandbox, &server).await, server)
}

async fn scripts_run_around_the_join_and_can_add_kubelet_flags(sandbox: &Sandbox) {
    let flags =
        r#"KUBELET_EXTRA_ARGS="--v=9 --register-with-taints=own:NoSchedule --v 2 --fail-swap-on --x=it's:\$(id)#*""#;
    let before = format!(
        "\u{feff}#!/bin/sh\nsystemctl before\ncat >/run/text <<'END'\n{AWKWARD}\nEND\n\
         cat >>/etc/karpenter-hetzner/join.env <<'END'\n{flags}\nEND\n"
    );
    sandbox.apply(secret("before", &before.replace('\n', "\r\n"))).await;
    let after = inline(format!("#!/bin/sh\nsystemctl after\n{}", "# It takes up room.\n".repeat(2000)));
    let bootstrap = json!({"kubeadm": {}, "beforeJoin": {"secretRef": secret_ref("before")}, "afterJoin": after});
    let class = joining_class("scripts", bootstrap).with(json!({"spec": {"networkID": null}}));
    let (machine, server) = boot(sandbox, class).await;

    assert!(server.user_data.as_ref().unwrap().len() < 10_000, "over 32 KiB, it is compressed");
    machine.assert_called(&["systemctl before", "kubeadm join", "systemctl after"]);
    assert_eq!((machine.read("run/text").trim(), machine.path("run/ran").exists()), (AWKWARD, false));
    let config = machine.yaml("etc/karpenter-hetzner/kubeadm.yaml");
    let flags = config["nodeRegistration"]["kubeletExtraArgs"].as_array().unwrap();
    assert_eq!(flags[1], json!({"name": "node-ip", "value": server.ipv4}));
    assert_eq!(config["nodeRegistration"]["taints"][1], json!({"key": "own", "value": "", "effect": "NoSchedule"}));
    assert_eq!(flags.iter().filter(|flag| flag["name"] == "v").count(), 1);
    let added = [("v", "2"), ("fail-swap-on", "true"), ("x", "it's:$(id)#*")];
    assert_eq!(flags[flags.len() - 3..], added.map(|(name, value)| json!({"name": name, "value": value})));
}

async fn cloud_configs_keep_their_place_around_a_custom_join(sandbox: &Sandbox) {
    let config = |name: &str| {
        let file = json!({"path": format!("/run/{name}"), "content": AWKWARD});
        inline(format!("#cloud-config\nwrite_files: [{file}]\nruncmd: [systemctl {name}]\n"))
    };
    let join =
        inline("#!/bin/sh\n. /etc/karpenter-hetzner/join.env\nsystemctl join \"$NODE_NAME\" \"$REGISTER_TAINTS\"");
    let bootstrap = json!({"beforeJoin": config("before"), "join": join, "afterJoin": config("after")});
    let (machine, server) = boot(sandbox, joining_class("custom", bootstrap)).await;

    let join = format!("join {} karpenter.sh/unregistered=:NoExecute", server.name);
    machine.assert_called(&["systemctl before", &join, "systemctl after"]);
    assert_eq!([machine.read("run/before"), machine.read("run/after")], [AWKWARD; 2]);
    let token = machine.variable("BOOTSTRAP_TOKEN").await;
    assert_in_group(sandbox, &token, "system:bootstrappers:kubeadm:default-node-token").await;
    let k0s_token = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, machine.variable("JOIN_TOKEN").await);
    assert!(machine::gunzip(&k0s_token.unwrap()).contains(&token));
}

async fn a_join_downloads_from_a_mirror_and_only_what_is_not_installed(sandbox: &Sandbox) {
    let before = "#!/bin/sh\necho DOWNLOAD_URL=https://mirror.example.com/deb >>/etc/karpenter-hetzner/join.env\n\
                  mkdir /etc/containerd\necho '# registry mirrors' >/etc/containerd/config.toml";
    let bootstrap = json!({"kubeadm": {}, "beforeJoin": inline(before)});
    let (machine, _) = boot(sandbox, joining_class("mirrored", bootstrap)).await;
    machine.assert_called(&["install containerd", "https://mirror.example.com/deb/Release.key", "kubeadm join"]);
    assert!(machine.read("etc/apt/sources.list.d/kubernetes.list").contains(" https://mirror.example.com/deb/ "));
    assert!(!machine.read("calls").contains("k8s.io"));
    assert_eq!(machine.read("etc/containerd/config.toml"), "# registry mirrors\n");

    let snapshot = sandbox.hetzner.add_snapshot(hetzner::NewSnapshot::described("prebuilt"));
    let image = json!({"spec": {"imageSelector": {"family": "snapshot", "ids": [snapshot]}}});
    sandbox.apply(joining_class("prebuilt", json!({"kubeadm": {}})).with(image)).await;
    sandbox.apply(one_node("prebuilt")).await;
    let server = server_of(sandbox, "prebuilt").await;
    let machine = Machine::boot_with_programs(sandbox, &server, &["containerd", "kubeadm"]).await;
    machine.assert_called(&["kubeadm join"]);
    let calls = machine.read("calls");
    assert!(server.image_id == Some(snapshot) && !calls.contains("apt-get") && !calls.contains("https://"), "{calls}");
}

async fn a_failed_script_stops_the_join(sandbox: &Sandbox) {
    let bootstrap = json!({"kubeadm": {}, "beforeJoin": inline("#!/bin/sh\nsystemctl before\nexit 3")});
    let (machine, _) = boot(sandbox, joining_class("failing", bootstrap)).await;
    assert!(machine.read("calls").ends_with("systemctl before\n"));
}

async fn a_private_server_gets_a_route_and_dns_before_any_download(sandbox: &Sandbox) {
    let private = json!({"subnet": "10.0.1.0/24", "enablePublicIPv4": false, "enablePublicIPv6": false});
    let bootstrap = json!({"kubeadm": {}, "beforeJoin": inline("#cloud-config\nruncmd: [apt-get install jq]\n")});
    let (machine, _) = boot(sandbox, joining_class("private", bootstrap).with(json!({"spec": private}))).await;

    let route = "ip route replace default via 10.0.0.1 dev enp7s0 onlink";
    machine.assert_called(&["zimmerer-route.service", route, "apt-get install jq", "Release.key", "kubeadm join"]);
    assert!(machine.read("run/systemd/system/zimmerer-route.service").contains("Before=cloud-config.service"));
    assert!(machine.read("etc/resolv.conf").contains("nameserver 185.12.64.1"));
    let boothook = machine.path("var/lib/cloud/instances/nocloud/boothooks/00-private-route");
    passes(sandbox, "shellcheck", [boothook]).await;
}

async fn plain_user_data_is_untouched_or_compressed(sandbox: &Sandbox) {
    for (name, text) in [("small", format!("#!/bin/sh\r\n{AWKWARD}")), ("large", "version: v1alpha1\n".repeat(2300))] {
        sandbox.apply(class(name).with(json!({"spec": {"userData": text}}))).await;
        sandbox.apply(one_node(name)).await;
        let server = server_of(sandbox, name).await;
        assert_eq!((machine::user_data(&server), server.user_data == Some(text.clone())), (text, name == "small"));
    }
}

async fn a_large_talos_configuration_is_compressed_or_refused_by_its_rendered_size(sandbox: &Sandbox) {
    let snapshot = sandbox.hetzner.add_snapshot(hetzner::NewSnapshot::described("Talos v1.12.6"));
    let apply = async |name: &str, file: &str| {
        let worker = json!({"machine": {"type": "worker", "files": [{"path": "/var/bulk", "content": file}]}});
        let image = json!({"spec": {"imageSelector": {"family": "snapshot", "ids": [snapshot]}}});
        sandbox.apply(joining_class(name, json!({"talos": inline(worker.to_string())})).with(image)).await;
        sandbox.apply(one_node(name)).await;
    };
    let wordy = "compressible ".repeat(3100);
    apply("wordy", &wordy).await;
    let server = server_of(sandbox, "wordy").await;
    let worker: Value = serde_saphyr::from_str(&machine::user_data(&server)).unwrap();
    assert!(worker["machine"]["files"][0]["content"] == wordy && server.user_data.unwrap().len() <= 32_768);

    // The second fits as it is given, but not with the token, the labels and the taints.
    for (name, size) in [("dense", 40_000), ("marginal", 32_650)] {
        apply(name, &incompressible()[..size]).await;
        let class = with_reason(sandbox, ("HCloudNodeClass", name), "Ready", "UserDataTooLarge").await;
        let message = condition(&class, "Ready")["message"].as_str().unwrap();
        let numbers = Vec::from_iter(message.split([' ', ';']).filter_map(|word| word.parse::<usize>().ok()));
        let [rendered, compressed, 32_768] = numbers[..] else { panic!("{message}") };
        assert!((size..size + 2000).contains(&rendered) && rendered.min(compressed) > 32_768, "{message}");
        assert!(launched_servers(sandbox, name).is_empty());
    }
}

async fn a_class_says_what_is_wrong_with_its_bootstrap(sandbox: &Sandbox) {
    let before = |text: String| json!({"kubeadm": {}, "beforeJoin": inline(text)});
    let talos = |text: &str| json!({"talos": inline(text)});
    let faults = [
        (before(format!("#!/bin/sh\n# {}", incompressible())), "UserDataTooLarge", "bytes, and"),
        (before("echo hunter2".into()), "PartInvalid", "beforeJoin: its first line"),
        (before("#cloud-config\nruncmd: [\"hunter2]\n".into()), "PartInvalid", "beforeJoin: line"),
        (json!({"join": {"secretRef": secret_ref("absent")}}), "SecretNotFound", "spec.bootstrap.join"),
        (json!({"k3s": {}}), "VersionUnusable", "k3s.version"),
        (json!({"rke2": {"version": "v1.31.0+k3s1"}}), "VersionUnusable", "lacks +rke2"),
        (json!({"kubeadm": {"version": "v1.99.0"}}), "VersionUnusable", "newer than the API server"),
        (talos("machine: {type: controlplane, token: hunter2}"), "PartInvalid", "machine.type: worker"),
        (talos("machine: {type: worker}\n---\nmachine: {type: controlplane}"), "PartInvalid", "one machine"),
        (
            json!({"join": inline("## template: jinja\n#!/bin/sh"), "afterJoin": inline("#!/bin/sh")}),
            "PartInvalid",
            "template",
        ),
        (talos("machine: {type: worker, network: {hostname: one}}"), "PartInvalid", "hostname"),
    ];
    let snapshot = sandbox.hetzner.add_snapshot(hetzner::NewSnapshot::described("any"));
    let image = json!({"spec": {"imageSelector": {"family": "snapshot", "ids": [snapshot]}}});
    for (at, (bootstrap, reason, text)) in faults.into_iter().enumerate() {
        let name = format!("fault-{at}");
        sandbox.apply(joining_class(&name, bootstrap).with(image.clone())).await;
        let class = with_reason(sandbox, ("HCloudNodeClass", &name), "Ready", reason).await;
        let message = condition(&class, "Ready")["message"].as_str().unwrap();
        assert!(message.contains(text) && !message.contains("hunter2"), "{message}");
    }

    let half_public = json!({"spec": {"enablePublicIPv4": false}});
    sandbox.apply(joining_class("links", talos("machine: {type: worker}")).with(image).with(half_public)).await;
    with_reason(sandbox, ("HCloudNodeClass", "links"), "Ready", "PartInvalid").await;

    let refused = [
        (joining_class("none", json!({})), "exactly one of"),
        (joining_class("two", json!({"kubeadm": {}, "k3s": {}})), "exactly one of"),
        (joining_class("part", json!({"join": {}})), "either inline or secretRef"),
        (joining_class("script", talos("").with(json!({"afterJoin": inline("")}))), "Talos runs no scripts"),
        (joining_class("version", json!({"k0sVersion": "v1.34.1+k0s.0; id"})), "k0sVersion"),
        (class("both").with(json!({"spec": {"bootstrap": {"kubeadm": {}}}})), "remove userData"),
    ];
    for (class, text) in refused {
        let error = sandbox.try_apply(class).await.unwrap_err().to_string();
        assert!(error.contains(text), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn user_data_carries_the_operators_parts_as_they_were_meant() {
    let (sandbox, _controller) = start(&[API_SERVER_URL]).await;
    sandbox.kubelets.set_join(|_| Join::NeverRegisters);
    scripts_run_around_the_join_and_can_add_kubelet_flags(&sandbox).await;
    cloud_configs_keep_their_place_around_a_custom_join(&sandbox).await;
    a_join_downloads_from_a_mirror_and_only_what_is_not_installed(&sandbox).await;
    a_failed_script_stops_the_join(&sandbox).await;
    a_private_server_gets_a_route_and_dns_before_any_download(&sandbox).await;
    plain_user_data_is_untouched_or_compressed(&sandbox).await;
    a_large_talos_configuration_is_compressed_or_refused_by_its_rendered_size(&sandbox).await;
    a_class_says_what_is_wrong_with_its_bootstrap(&sandbox).await;
}
