//! What must hold after a crash, whatever the scenario.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Result, bail, ensure};
use sandbox::{hetzner::Server, *};
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::tripwire::{changes, is_effective};
use crate::{
    rollout::steps::{CLASS_HASH, DISRUPTION_RECORD, settle},
    support::*,
};

/// Statuses trail the last step, so the first few spells of watching may still see a write.
const MOST_SPELLS: usize = 5;

/// What a scenario is meant to come to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Totals {
    pub server_types: Vec<String>,
    pub running_pods: usize,
    pub adopted: usize,
    pub created: usize,
    pub deleted: usize,
}

/// The state of both sides, without the names, IDs and times that differ between runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projection {
    pub totals: Totals,
    /// For each name, what there is of a server, a claim and a Node.
    machines: Vec<String>,
    tokens: usize,
    /// How many servers each has.
    placement_groups: Vec<usize>,
    /// Something is unfinished, or left over.
    has_loose_ends: bool,
}

/// Judges one run, counting from when it was made.
pub struct Checker<'a> {
    sandbox: &'a Sandbox,
    created: usize,
    deleted: usize,
}

fn items<'a>(list: &'a Value, field: &str) -> BTreeSet<&'a str> {
    list.as_array().into_iter().flatten().filter_map(|item| item[field].as_str()).collect()
}

fn of_server(server: &Server) -> Value {
    let subnets: Vec<_> = server.networks.iter().map(|it| it.ip.octets()[..3].to_vec()).collect();
    json!({
        "type": server.server_type,
        "status": server.status,
        "labels": server.labels.keys().collect::<Vec<_>>(),
        "subnets": subnets,
        "grouped": server.placement_group.is_some(),
    })
}

fn is_tied(provider_id: &Value, server: Option<&Server>) -> bool {
    server.is_some_and(|server| *provider_id == format!("hcloud://{}", server.id))
}

fn of_claim(claim: &Value, server: Option<&Server>) -> Value {
    let mut conditions = items(&claim["status"]["conditions"], "type");
    conditions.retain(|kind| claim.is(kind));
    let image = server.and_then(|server| server.image_id).map(|id| id.to_string());
    json!({
        "tied": is_tied(&claim["status"]["providerID"], server) && claim["status"]["nodeName"] == claim.name(),
        "knowsImage": claim["status"]["imageID"].as_str() == image.as_deref(),
        "conditions": conditions,
        "hashes": [claim.annotation(CLASS_HASH), claim.annotation("karpenter.sh/nodepool-hash")],
        "finalizers": claim["metadata"]["finalizers"],
        "deleting": claim.is_deleting(),
    })
}

fn of_node(node: &Value, server: Option<&Server>) -> Value {
    json!({
        "tied": is_tied(&node["spec"]["providerID"], server),
        "ready": node.is("Ready"),
        "labels": node["metadata"]["labels"].as_object().map(|labels| labels.keys().collect::<Vec<_>>()),
        "taints": items(&node["spec"]["taints"], "key"),
        "marked": node.annotation(DISRUPTION_RECORD).is_some(),
        "owners": items(&node["metadata"]["ownerReferences"], "kind"),
        "finalizers": node["metadata"]["finalizers"],
        "deleting": node.is_deleting(),
    })
}

fn is_in_service(machine: &Value) -> bool {
    let claim = &machine["claim"];
    let node = &machine["node"];
    [claim, node].iter().all(|part| part["tied"] == true && part["deleting"] == false)
        && claim["conditions"] == json!(["Initialized", "Launched", "Ready", "Registered"])
        && claim["knowsImage"] == true
        && node["taints"] == json!([])
        && node["owners"] == json!([])
        && node["marked"] == false
}

fn named<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object.name() == name)
}

impl<'a> Checker<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, created: sandbox.hetzner.created().len(), deleted: sandbox.hetzner.deleted().len() }
    }

    pub async fn project(&self) -> Projection {
        let sandbox = self.sandbox;
        let hetzner = &self.sandbox.hetzner;
        let (claims, nodes, pods, secrets) =
            tokio::join!(sandbox.list("NodeClaim"), sandbox.list("Node"), sandbox.list("Pod"), sandbox.list("Secret"));
        let servers = hetzner.servers();
        let names = servers.iter().map(|server| &*server.name).chain(claims.iter().chain(&nodes).map(Object::name));
        let of_machine = |name: &str| {
            let server = servers.iter().find(|server| server.name == name);
            json!({
                "server": server.map(of_server),
                "claim": named(&claims, name).map(|claim| of_claim(claim, server)),
                "node": named(&nodes, name).map(|node| of_node(node, server)),
            })
        };
        let mut machines: Vec<Value> = names.collect::<BTreeSet<_>>().into_iter().map(of_machine).collect();
        machines.sort_by_cached_key(Value::to_string);
        let mut server_types: Vec<String> = servers.iter().map(|server| server.server_type.clone()).collect();
        server_types.sort();
        let is_adopted =
            |claim: &&Value| claim.annotation("karpenter.hetzner.cloud/adopted").is_some_and(|when| !when.is_empty());
        let totals = Totals {
            server_types,
            running_pods: pods.iter().filter(|pod| pod.is("Ready") && !pod.is_deleting()).count(),
            adopted: claims.iter().filter(is_adopted).count(),
            created: hetzner.created().len() - self.created,
            deleted: hetzner.deleted().len() - self.deleted,
        };
        let tokens = secrets.iter().filter(|secret| secret["type"] == "bootstrap.kubernetes.io/token").count();
        let size = |group: &hetzner::PlacementGroup| {
            servers.iter().filter(|server| server.placement_group == Some(group.id)).count()
        };
        let placement_groups: Vec<usize> = hetzner.placement_groups().iter().map(size).collect();
        let has_loose_ends = !machines.iter().all(is_in_service)
            || pods.len() > totals.running_pods
            || tokens > 0
            || placement_groups.contains(&0);
        let machines = machines.iter().map(Value::to_string).collect();
        Projection { totals, machines, tokens, placement_groups, has_loose_ends }
    }

    /// Waits for a state with these totals and no loose ends.
    pub async fn reaches(&self, totals: &Totals) -> Result<()> {
        let is_reached = async || {
            let state = self.project().await;
            state.totals == *totals && !state.has_loose_ends
        };
        if let Err(error) = self.sandbox.try_wait_for(&format!("{totals:?}"), DEADLINE, is_reached).await {
            bail!("{error}\nIt stands at {:#?}", self.project().await);
        }
        Ok(())
    }

    /// Returns the state once every controller has looked at it again without writing anything.
    pub async fn comes_to_rest(&self, controller: &Controller, totals: &Totals) -> Result<Projection> {
        self.reaches(totals).await?;
        let sandbox = self.sandbox;
        let writes =
            || controller.proxy.writes().iter().filter(|it| is_effective(it)).count() + changes(&sandbox.hetzner).len();
        for _ in 0..MOST_SPELLS {
            let before = writes();
            tokio::join!(
                listings(sandbox, 3),
                settle(sandbox, controller),
                passes(sandbox, controller, "provisioner", 2),
            );
            let state = self.project().await;
            ensure!(state.totals == *totals && !state.has_loose_ends, "it converged, and then came to {state:#?}");
            if writes() == before {
                return Ok(state);
            }
        }
        bail!("it keeps writing\n{}", sandbox.report().await)
    }

    /// Stops the first step of a drain on its way, and yields whether a new Node was Ready at that moment.
    pub fn replacement_comes_first(&self, proxy: &Proxy) -> impl Future<Output = bool> {
        let sandbox = self.sandbox;
        let old = self.sandbox.hetzner.servers();
        let arrived = Arc::new(Notify::new());
        let arrival = arrived.clone();
        let hold = proxy.hold_before(move |request| {
            let removals =
                [("DELETE", "nodeclaims"), ("DELETE", "nodes"), ("DELETE", "pods"), ("POST", "pods/eviction")];
            let is_removal = removals.iter().any(|(method, kind)| request.is(method, kind));
            if is_removal {
                arrived.notify_one();
            }
            is_removal
        });
        async move {
            arrival.notified().await;
            let nodes = sandbox.list("Node").await;
            hold.release();
            nodes.iter().any(|node| node.is("Ready") && old.iter().all(|server| server.name != node.name()))
        }
    }
}
