//! Puts a recorded state into an empty sandbox.
//!
//! Kubernetes assigns new UIDs and creation times, and Hetzner new server IDs. References to them are rewritten, and
//! all else that the release wrote is restored as it was.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::join_all;
use sandbox::hetzner::{self, Durations, Hetzner, Status};
use sandbox::{Join, Object, Sandbox, condition};
use serde_json::{Value, json};

use super::{Phase, Server, State, Work, join_token};
use crate::items;
use crate::scenario::{KEPT, POOL};

/// Long enough for a controller to start while Hetzner is still creating a server.
const REMAINING_CREATION: Duration = Duration::from_secs(3);

/// Tells what has happened at Hetzner since the restore.
pub struct Restored {
    hetzner: Hetzner,
    earlier_requests: usize,
    restored_servers: usize,
    failed_servers: HashSet<String>,
}

impl Restored {
    /// Lets the servers join that had no Node yet, and new ones. Those kept for inspection never join.
    pub fn allow_joins(&self, sandbox: &Sandbox) {
        let failed = self.failed_servers.clone();
        sandbox.kubelets.set_join(move |it| if failed.contains(&it.name) { Join::NeverRegisters } else { Join::Joins });
    }

    /// Every request but the reads.
    pub fn writes(&self) -> Vec<hetzner::Request> {
        let requests = self.hetzner.requests().into_iter().skip(self.earlier_requests);
        requests.filter(|request| request.method != "GET").collect()
    }

    pub fn work_done(&self) -> Work {
        let launched = self.hetzner.created().into_iter().skip(self.restored_servers);
        let mut launch: Vec<String> = launched.map(|record| record.server.labels[POOL].clone()).collect();
        let mut delete: Vec<String> = self.hetzner.deleted().into_iter().map(|record| record.server.name).collect();
        launch.sort();
        delete.sort();
        Work { launch, delete }
    }
}

impl State {
    /// No server without a Node joins until [`Restored::allow_joins`].
    pub async fn restore(&self, sandbox: &Sandbox) -> Restored {
        let hetzner = &sandbox.hetzner;
        hetzner.set_rate_limit(1_000_000, 1000.0);
        // The restored Nodes are past their registration, so they never get its taint, which evicts pods.
        sandbox.kubelets.configure(|settings| settings.unregistered_taint = false);
        let nodes: HashSet<String> = self.all("Node").map(|node| node.name().to_owned()).collect();
        sandbox.kubelets.set_join(move |it| if nodes.contains(&it.name) { Join::Joins } else { Join::NeverRegisters });

        for group in &self.placement_groups {
            post(hetzner, "placement_groups", json!({"name": group.name, "type": "spread", "labels": group.labels}))
                .await;
        }
        for server in self.servers.iter().filter(|server| server.phase != Phase::Creating) {
            create_server(hetzner, server).await;
        }
        let is_created = |server: &hetzner::Server| matches!(server.status, Status::Running | Status::Off);
        sandbox.wait_for("the servers to be created", async || hetzner.servers().iter().all(is_created)).await;

        for class in self.all("HCloudNodeClass") {
            create_at_generation(sandbox, class, "revision", |number| format!("placeholder {number}").into()).await;
        }
        for pool in self.all("NodePool") {
            create_at_generation(sandbox, pool, "weight", Value::from).await;
        }
        for claim in self.all("NodeClaim") {
            sandbox.create(with_new_owners(sandbox, claim).await).await;
        }
        for secret in self.all("Secret") {
            sandbox.create(join_token::for_new_owner(with_new_owners(sandbox, secret).await)).await;
        }
        join_all(self.all("Node").map(|node| restore_node(sandbox, node))).await;
        sandbox.kubelets.configure(|settings| settings.unregistered_taint = true);
        self.restore_workloads(sandbox).await;

        hetzner.set_durations(Durations { create: REMAINING_CREATION, ..Durations::default() });
        for server in self.servers.iter().filter(|server| server.phase == Phase::Creating) {
            create_server(hetzner, server).await;
        }
        hetzner.set_durations(Durations::default());
        let with_status = self.objects.iter().filter(|object| object["status"].is_object());
        join_all(with_status.map(|object| restore_status(sandbox, object))).await;
        for object in self.objects.iter().filter(|object| object.is_deleting()) {
            sandbox.delete(kind(object), object.name()).await;
        }

        let failed = self.all("NodeClaim").filter(|claim| claim.annotation(KEPT).is_some());
        Restored {
            hetzner: hetzner.clone(),
            earlier_requests: hetzner.request_count(),
            restored_servers: hetzner.created().len(),
            failed_servers: failed.map(|claim| claim.name().to_owned()).collect(),
        }
    }

    /// Pods come first and without owners. Their ReplicaSets then adopt them instead of creating others.
    async fn restore_workloads(&self, sandbox: &Sandbox) {
        let create_all = async |kind: &str| {
            let orphans = self.all(kind).map(|it| as_new(it).with(json!({"metadata": {"ownerReferences": null}})));
            join_all(orphans.map(|orphan| sandbox.create(orphan))).await;
        };
        let is_settled = |pod: &Value| pod.is("Ready") || condition(pod, "PodScheduled")["status"] == "False";
        let is_owned = |object: &Value| !items(&object["metadata"]["ownerReferences"]).is_empty();
        create_all("Pod").await;
        sandbox.wait_for("the pods to settle", async || sandbox.list("Pod").await.iter().all(is_settled)).await;
        create_all("ReplicaSet").await;
        sandbox.wait_for("the pods to be adopted", async || sandbox.list("Pod").await.iter().all(is_owned)).await;
        create_all("Deployment").await;
    }
}

fn kind(object: &Value) -> &str {
    object["kind"].as_str().unwrap_or_default()
}

/// Through the API and not the console, so that the server has the actions that a controller may ask about.
async fn create_server(hetzner: &Hetzner, server: &Server) {
    let group = hetzner.placement_groups().into_iter().find(|it| Some(&it.name) == server.placement_group.as_ref());
    let firewalls: Vec<Value> = server.firewalls.iter().map(|id| json!({"firewall": id})).collect();
    let request = json!({
        "name": server.name,
        "labels": server.labels,
        "server_type": server.server_type,
        "location": server.location,
        "image": server.image,
        "ssh_keys": server.ssh_keys,
        "firewalls": firewalls,
        "networks": server.networks,
        "public_net": {"enable_ipv4": server.ipv4, "enable_ipv6": server.ipv6},
        "placement_group": group.map(|group| group.id),
        "start_after_create": server.phase != Phase::Off,
    });
    post(hetzner, "servers", request).await;
    let id = hetzner.server_named(&server.name).expect("the server was just created").id;
    hetzner.set_created(id, server.created).expect("the server was just created");
}

async fn post(hetzner: &Hetzner, collection: &str, body: Value) {
    let client = reqwest::Client::builder().no_proxy().build().expect("an HTTP client can be built");
    let request = client.post(format!("{}/{collection}", hetzner.endpoint())).bearer_auth(hetzner.token());
    let response = request.json(&body).send().await.expect("the simulated Hetzner API answers");
    if !response.status().is_success() {
        panic!("Hetzner refused {body}: {}", response.text().await.unwrap_or_default());
    }
}

/// The object without what only the API server may set.
fn as_new(object: &Value) -> Value {
    let assigned = json!({
        "uid": null,
        "generation": null,
        "creationTimestamp": null,
        "deletionTimestamp": null,
        "deletionGracePeriodSeconds": null,
    });
    object.clone().with(json!({"metadata": assigned, "status": null}))
}

/// Like [`as_new`], with references to the restored owners.
async fn with_new_owners(sandbox: &Sandbox, recorded: &Value) -> Value {
    let mut object = as_new(recorded);
    if let Some(Value::Array(owners)) = object["metadata"].get_mut("ownerReferences") {
        for owner in owners {
            let restored = sandbox.get(kind(owner), owner["name"].as_str().unwrap_or_default()).await;
            owner["uid"] = restored.expect("an owner is restored before what it owns").uid().into();
        }
    }
    object
}

/// Creates a class or a pool. Conditions and launch-failure records name the generation that they are about, so it must
/// be the same again. Only edits of the spec raise it, so one field is given placeholders before its recorded value.
async fn create_at_generation(sandbox: &Sandbox, recorded: &Value, field: &str, placeholder: fn(u64) -> Value) {
    let generation = recorded["metadata"]["generation"].as_u64().unwrap_or(1);
    let spec_at = |number: u64| {
        let value = if number == generation { recorded["spec"][field].clone() } else { placeholder(number) };
        json!({"spec": {field: value}})
    };
    let mut stored = sandbox.create(as_new(recorded).with(spec_at(1))).await;
    for number in 2..=generation {
        stored = sandbox.patch(kind(recorded), recorded.name(), spec_at(number)).await;
    }
    assert_eq!(stored["metadata"]["generation"], generation, "the generation of {}", recorded.name());
}

/// The simulated kubelet registers the Node. Once Kubernetes has lifted its own taints, the release's edits go on top.
async fn restore_node(sandbox: &Sandbox, recorded: &Value) {
    let name = recorded.name();
    let has_joined = async || sandbox.get("Node", name).await.is_some_and(|node| node["spec"]["taints"][0].is_null());
    sandbox.wait_for(&format!("{name} to join"), has_joined).await;
    let metadata = with_new_owners(sandbox, recorded).await["metadata"].take();
    sandbox.patch("Node", name, json!({"metadata": metadata, "spec": {"taints": recorded["spec"]["taints"]}})).await;
}

async fn restore_status(sandbox: &Sandbox, recorded: &Value) {
    let mut status = recorded["status"].clone();
    if let Some(provider_id) = status.get_mut("providerID") {
        let server = sandbox.hetzner.server_named(recorded.name()).expect("a server has the name of its NodeClaim");
        *provider_id = format!("hcloud://{}", server.id).into();
    }
    sandbox.patch_status(kind(recorded), recorded.name(), json!({"status": status})).await;
}
