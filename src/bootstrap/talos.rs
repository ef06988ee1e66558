//! The join of Talos: the operator's worker configuration, patched for one server.

use serde_json::json;

use super::{
    Failure,
    registration::{self, Registration},
    token::JoinToken,
    yaml::Yaml,
};
use crate::api::node_class::ClassSpec;

/// Every Hetzner network lies in one of these. Talos itself rules out the ranges of pods and services.
const PRIVATE_RANGES: [&str; 3] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"];
/// Documents by which a configuration sets up its own links.
const LINK_KINDS: [&str; 3] = ["LinkConfig", "LinkAliasConfig", "DHCPv4Config"];

const MOVED_TO_NODE_CONFIG: [[&str; 2]; 4] = [
    ["machine", "nodeLabels"],
    ["machine", "nodeAnnotations"],
    ["machine", "nodeTaints"],
    ["cluster", "allowSchedulingOnControlPlanes"],
];

fn invalid(problem: impl std::fmt::Display) -> Failure {
    Failure::fault("PartInvalid", format!("spec.bootstrap.talos: {problem}"))
}

struct TalosConfig {
    documents: Vec<Yaml>,
    /// The document with `machine` and `cluster`.
    main: usize,
}

/// Where a setting lives: a document, and the path in it.
type Place = (usize, Vec<&'static str>);

impl TalosConfig {
    fn parse(text: &str) -> Result<Self, Failure> {
        let documents = Yaml::parse(text).map_err(|problem| invalid(format!("{problem}; correct it")))?;
        let role = |document: &Yaml| {
            document.get(&["machine"]).map(|it| it.get(&["type"]).and_then(Yaml::text) == Some("worker"))
        };
        let machines = documents.iter().filter_map(role).count();
        // A control plane's configuration holds the cluster's keys, and any pod could read them from the metadata.
        let main = match documents.iter().position(|it| role(it) == Some(true)) {
            Some(worker) if machines == 1 => worker,
            _ => {
                return Err(invalid(
                    "it needs one machine, with machine.type: worker; give the worker.yaml of your cluster",
                ));
            }
        };
        let config = Self { documents, main };
        let hostname = config.find("HostnameConfig").and_then(|at| config.documents[at].get(&["hostname"]));
        if hostname.or(config.documents[main].get(&["machine", "network", "hostname"])).is_some() {
            return Err(invalid("it sets a hostname, which every server would then have; remove that"));
        }
        Ok(config)
    }

    fn find(&self, kind: &str) -> Option<usize> {
        self.documents.iter().position(|document| document.get(&["kind"]).and_then(Yaml::text) == Some(kind))
    }

    /// Since Talos 1.14 a setting may have a document of its own, which is refused beside the older place.
    fn place(&self, kind: &str, field: &'static str) -> Place {
        self.find(kind).map_or((self.main, vec!["machine", "kubelet", field]), |at| (at, vec![field]))
    }

    fn get(&self, (at, path): &Place, key: &str) -> Option<&Yaml> {
        self.documents[*at].get(path)?.get(&[key])
    }

    /// The items of a flag that takes a list, which Talos lets one write as text or as a list.
    fn flag_items(&self, flags: &Place, flag: &str) -> Vec<String> {
        let values = match self.get(flags, flag) {
            Some(Yaml::List(values)) => values.iter().collect(),
            value => Vec::from_iter(value),
        };
        let items = values.into_iter().filter_map(Yaml::text).flat_map(|text| text.split(','));
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn set(&mut self, (at, path): &Place, key: &str, value: impl Into<Yaml>) {
        self.documents[*at].set(&[&path[..], &[key]].concat(), value);
    }
}

pub fn patch(
    text: &str,
    class: &ClassSpec,
    gateway: Option<&str>,
    node: &Registration,
    token: &JoinToken,
) -> Result<String, Failure> {
    let mut config = TalosConfig::parse(text)?;
    config.set(&(config.main, vec!["cluster"]), "token", json!(token.expose()));
    register(&mut config, class, node);
    if class.network_id.is_some() {
        pick_node_ip(&mut config, class)?;
    }
    if !class.enable_public_ipv4
        && let Some(gateway) = gateway
    {
        route_through(&mut config, class, gateway)?;
    }
    Ok(config.documents.iter().map(Yaml::render).collect::<Vec<_>>().join("---\n"))
}

/// The provider ID is left to the cloud controller manager, as the server has no ID yet.
fn register(config: &mut TalosConfig, class: &ClassSpec, node: &Registration) {
    let flags = config.place("KubeletConfig", "extraArgs");
    let settings = match config.find("KubeletConfig") {
        Some(_) => config.place("KubeletConfig", "config"),
        None => config.place("KubeletConfig", "extraConfig"),
    };
    let labels = [config.flag_items(&flags, "node-labels"), vec![node.label_list()]].concat();
    config.set(&flags, "node-labels", json!(labels.join(",")));
    config.set(&flags, "cloud-provider", json!("external"));
    for (flag, value) in registration::kubelet_flags(&class.kubelet) {
        config.set(&flags, flag, json!(value));
    }
    // The flag would hide the setting, so ours go where the operator's are.
    let mut own = config.flag_items(&flags, "register-with-taints");
    if !own.is_empty() {
        own.retain(|taint| !node.taints.iter().any(|it| taint.split(['=', ':']).next() == Some(&it.key)));
        own.push(node.taint_list());
        return config.set(&flags, "register-with-taints", json!(own.join(",")));
    }
    let mut taints = match config.get(&settings, "registerWithTaints") {
        Some(Yaml::List(own)) => own.clone(),
        _ => Vec::new(),
    };
    taints.retain(|own| !node.taints.iter().any(|it| own.get(&["key"]).and_then(Yaml::text) == Some(&it.key)));
    taints.extend(node.taints.iter().map(|taint| Yaml::from(json!(taint))));
    config.set(&settings, "registerWithTaints", Yaml::List(taints));
}

fn pick_node_ip(config: &mut TalosConfig, class: &ClassSpec) -> Result<(), Failure> {
    if config.find("KubeletConfig").is_some() && config.find("KubeNodeConfig").is_none() {
        if let Some(path) = MOVED_TO_NODE_CONFIG.iter().find(|path| config.documents[config.main].get(*path).is_some())
        {
            let field = path.join(".");
            return Err(invalid(format!(
                "the node IP needs a KubeNodeConfig, which rules out {field}; move that there"
            )));
        }
        config.documents.push(json!({"apiVersion": "v1alpha1", "kind": "KubeNodeConfig"}).into());
    }
    let place = config.place("KubeNodeConfig", "nodeIP");
    match &class.subnet {
        Some(subnet) => config.set(&place, "validSubnets", json!([subnet])),
        None if config.get(&place, "validSubnets").is_none() => {
            config.set(&place, "validSubnets", json!(PRIVATE_RANGES))
        }
        None => {}
    }
    Ok(())
}

/// Gives a server without public IPv4 its way to the registries, unless the operator has set the links up.
fn route_through(config: &mut TalosConfig, class: &ClassSpec, gateway: &str) -> Result<(), Failure> {
    let network = (config.main, vec!["machine", "network"]);
    if config.get(&network, "interfaces").is_some() || LINK_KINDS.iter().any(|kind| config.find(kind).is_some()) {
        return Ok(());
    }
    if class.enable_public_ipv6 {
        return Err(invalid(
            "a server needs an IPv4 route, and with two links the private one cannot be told beforehand; set \
             enablePublicIPv6: false, or set up the links in the configuration",
        ));
    }
    let routes = json!([{"network": "0.0.0.0/0", "gateway": gateway}]);
    config.set(&network, "interfaces", json!([{"deviceSelector": {"physical": true}, "dhcp": true, "routes": routes}]));
    Ok(())
}
