//! A first class, pool and chart values for a cluster: new servers are built as its present ones are.

mod class;
pub mod installer;
mod join;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use self::installer::{Installer, UPGRADE_LABELS};
use super::import::manifest;
use crate::{
    api::{
        Operator, Price, Requirement,
        names::{CLASS_GROUP, CLASS_KIND, MONTHLY_COST, label},
        selector::ResourceKind,
        validate,
    },
    model::{
        Node, Snapshot,
        cloud::{Image, Network, ProjectResource, Server},
    },
};

/// The cost limit is a multiple of this, in the account's currency.
const LIMIT_STEP: f64 = 100.0;

/// All that has been read. The snapshot holds every server of the project.
#[derive(Default)]
pub struct ClusterFacts {
    pub snapshot: Snapshot,
    pub api_server_version: String,
    /// What a generated join would find.
    pub api_server_url: Option<String>,
    pub token_secret: Option<HetznerSecret>,
    /// What kubeadm keeps for joining kubelets.
    pub kubelet_config: Option<String>,
    pub resources: BTreeMap<ResourceKind, Vec<ProjectResource>>,
    pub networks: BTreeMap<i64, Network>,
    /// That of the example server.
    pub image: Option<Image>,
    /// A running cluster-autoscaler's Deployment, as `namespace/name`, and whether its groups can be imported.
    pub autoscaler: Option<(String, bool)>,
}

/// Everything about it but the token.
pub struct HetznerSecret {
    pub name: &'static str,
    pub key: &'static str,
    /// A name or an ID.
    pub network: Option<String>,
    pub api_server_url: Option<String>,
}

/// The JSON form is part of the public contract.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InitialSetup {
    pub found: Vec<FoundSetting>,
    /// What could not be told, each with what to do.
    pub unknown: Vec<String>,
    pub manifests: Vec<Value>,
    pub values: Value,
    pub next_steps: Vec<String>,
}

#[derive(Serialize)]
pub struct FoundSetting {
    pub setting: &'static str,
    pub value: String,
    pub source: String,
}

impl InitialSetup {
    fn find(&mut self, setting: &'static str, value: impl Into<String>, source: impl Into<String>) {
        self.found.push(FoundSetting { setting, value: value.into(), source: source.into() });
    }

    fn lack(&mut self, advice: impl Into<String>) {
        self.unknown.push(advice.into());
    }
}

impl ClusterFacts {
    fn servers(&self) -> impl Iterator<Item = (&Node, &Server)> {
        let snapshot = &self.snapshot;
        snapshot.nodes.values().filter_map(|node| Some((&**node, &**snapshot.servers.get(&node.server_id?)?)))
    }

    /// The newest worker, or else the newest control plane node.
    pub fn example(&self) -> Option<(&Node, &Server)> {
        self.servers().max_by_key(|(node, server)| (!node.is_control_plane(), node.ready, server.created, server.id))
    }

    fn all(&self, kind: ResourceKind) -> &[ProjectResource] {
        self.resources.get(&kind).map_or(&[], Vec::as_slice)
    }
}

/// `name` is that of the class and the pool. `None` if no Node is a server of the project.
pub fn propose(facts: &ClusterFacts, name: &str, repository: Option<&str>) -> Option<InitialSetup> {
    let (node, server) = facts.example()?;
    let mut setup = InitialSetup::default();
    let installer = Installer::of(facts).map(|(installer, sign)| {
        setup.find("installer", installer.name(), sign);
        installer
    });
    let (cluster_name, source) = cluster_name(facts, server);
    setup.find("cluster name", &cluster_name, source);

    let mut spec = class::spec(facts, server, node.runs_talos, &cluster_name, &mut setup);
    spec["bootstrap"] = join::bootstrap(facts, node, installer, &mut setup);
    let pool = pool_spec(facts, node, name, &mut setup);
    // hcloud-k8s upgrades only the nodes whose names begin with the cluster's.
    if installer == Some(Installer::HcloudK8s) && !name.starts_with(&format!("{cluster_name}-")) {
        setup.lack(format!(
            "Which of its cluster_autoscaler_nodepools this is. hcloud-k8s fails its health check on other nodes, so pass \
             --name {cluster_name}-POOL, with that pool's name."
        ));
    }
    setup.manifests = vec![
        manifest(&format!("{CLASS_GROUP}/v1"), CLASS_KIND, name, spec),
        manifest("karpenter.sh/v1", "NodePool", name, pool),
    ];
    setup.values = values(facts, installer, &cluster_name, repository, &mut setup);
    setup.next_steps = next_steps(facts, installer, &setup.values);
    Some(setup)
}

fn cluster_name(facts: &ClusterFacts, server: &Server) -> (String, String) {
    let given = &facts.snapshot.policy.cluster_name;
    if !given.is_empty() {
        return (given.clone(), "CLUSTER_NAME".to_owned());
    }
    let of_label = |(key, value): (&String, &String)| match key.strip_prefix("caph-cluster-") {
        Some(name) => Some(name.to_owned()),
        None => [label::SERVER_CLUSTER, "cluster", "kubeone_cluster_name"].contains(&&**key).then(|| value.clone()),
    };
    for server in std::iter::once(server).chain(facts.servers().map(|(_, server)| server)) {
        for (key, value) in &server.labels {
            if let Some(name) = of_label((key, value)).filter(|name| !name.is_empty() && validate::is_label_value(name))
            {
                return (name, format!("the label {key} of server {}", server.name));
            }
        }
    }
    let id: String = facts.snapshot.cluster_id().unwrap_or_default().chars().take(8).collect();
    (format!("cluster-{id}"), "the UID of kube-system, as no server's label names the cluster".to_owned())
}

fn pool_spec(facts: &ClusterFacts, node: &Node, class: &str, setup: &mut InitialSetup) -> Value {
    let catalogue = &facts.snapshot.catalogue;
    let workers = || facts.servers().filter(|(node, _)| !node.is_control_plane());
    let today: Price = workers().filter_map(|(_, server)| Some(server.type_price?.monthly)).sum();
    let limit = (2.0 * today.as_f64() / LIMIT_STEP).ceil().max(1.0) * LIMIT_STEP;
    let source = format!("twice the workers' {today:.2} today, rounded up");
    setup.find("cost limit", format!("{limit} {} a month", catalogue.currency), source);

    let nodes = workers().map(|(node, _)| node).chain([node]);
    let architectures: BTreeSet<&str> = nodes.filter_map(|node| Some(&**node.labels.get(label::ARCH)?)).collect();
    let architectures = if architectures.len() == 1 { Vec::from_iter(architectures) } else { vec!["amd64"] };
    setup.find("architecture", architectures.join(", "), "the Nodes; amd64 where they differ");
    let mut spec = json!({
        "template": {"spec": {
            "nodeClassRef": {"group": CLASS_GROUP, "kind": CLASS_KIND, "name": class},
            "requirements": [Requirement::new(label::ARCH, Operator::In, architectures)],
        }},
        "limits": {MONTHLY_COST: limit.to_string()},
        "disruption": {"consolidateAfter": "5m"},
    });
    for key in UPGRADE_LABELS {
        if let Some(value) = node.labels.get(key) {
            spec["template"]["metadata"]["labels"][key] = json!(value);
        }
    }
    spec
}

fn values(
    facts: &ClusterFacts,
    installer: Option<Installer>,
    cluster_name: &str,
    repository: Option<&str>,
    setup: &mut InitialSetup,
) -> Value {
    let mut values = json!({"clusterName": cluster_name});
    match repository {
        Some(repository) => values["image"] = json!({"repository": repository}),
        None => setup.lack("Where zimmerer's image is. Push it with hack/image, and pass --image or set IMAGE."),
    }
    match &facts.token_secret {
        Some(HetznerSecret { name, key, .. }) => {
            setup.find("token", format!("key {key} of Secret kube-system/{name}"), "it exists");
            values["token"] = json!({"secretName": name, "key": key});
        }
        None => setup.lack(
            "Which Secret has the token. Make one: kubectl -n kube-system create secret generic hcloud \
             --from-literal=token=\"$HCLOUD_TOKEN\"",
        ),
    }
    let given = facts.snapshot.policy.api_server_url.as_ref().map(|url| (url, "API_SERVER_URL"));
    let of_secret = facts.token_secret.as_ref().and_then(|it| Some((it.api_server_url.as_ref()?, "the token Secret")));
    match (given.or(of_secret), &facts.api_server_url) {
        (Some((url, source)), _) => {
            setup.find("API server", url, source);
            values["apiServerURL"] = json!(url);
        }
        (None, Some(url)) => setup.find("API server", url, "cluster-info or the EndpointSlice kubernetes"),
        (None, None) if facts.servers().any(|(node, _)| node.runs_talos) => {}
        (None, None) => setup.lack("Where new servers reach the API server. Pass --api-server-url."),
    }
    let asks = facts.kubelet_config.as_ref().is_some_and(|config| config.contains("serverTLSBootstrap: true"));
    if asks || matches!(installer, Some(Installer::KubeOne | Installer::ClusterApi)) {
        setup.find("kubelet certificates", "approved by zimmerer", "kubelets run with serverTLSBootstrap");
        values["approveKubeletCertificates"] = json!(true);
    }
    values
}

/// Lines for a shell.
fn next_steps(facts: &ClusterFacts, installer: Option<Installer>, values: &Value) -> Vec<String> {
    let image = if values.get("image").is_none() { r#" --set image.repository="$IMAGE""# } else { "" };
    let install = format!("helm install zimmerer charts/zimmerer -n kube-system -f zimmerer-values.yaml{image} --wait");
    let switch = installer::autoscaler_switch(installer);
    match &facts.autoscaler {
        Some((deployment, true)) => {
            let (namespace, name) = deployment.split_once('/').unwrap_or_default();
            vec![
                "# cluster-autoscaler is running. Its node groups are a better start than these manifests.".to_owned(),
                format!("zimmerer import cluster-autoscaler --deployment {deployment} > pools.yaml"),
                format!("# So that it does not come back, {switch}."),
                format!("kubectl -n {namespace} scale deployment/{name} --replicas=0"),
                install,
                "kubectl apply -f zimmerer-secrets.yaml -f pools.yaml && rm zimmerer-secrets.yaml".to_owned(),
                "zimmerer adopt --confirm".to_owned(),
            ]
        }
        other => {
            let note =
                other.as_ref().map(|_| format!("# cluster-autoscaler would add nodes for the same pods; {switch}."));
            let apply = ["kubectl apply -f zimmerer.yaml", "zimmerer check --launch"].map(str::to_owned);
            note.into_iter().chain([install]).chain(apply).collect()
        }
    }
}
