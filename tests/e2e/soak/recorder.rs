//! Turns what the API server, the proxy and the simulator saw into a history.

use std::{collections::BTreeSet, sync::Arc, time::Duration, time::Instant};

use futures::StreamExt;
use jiff::Timestamp;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event, watcher},
};
use parking_lot::Mutex;
use sandbox::{hetzner::Status, *};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::history::*;

pub const EDITION: &str = "edition";
pub const POOL: &str = "karpenter.sh/nodepool";
pub const CLAIM: &str = "karpenter.sh/nodeclaim";
pub const DISRUPTION_RECORD: &str = "karpenter.hetzner.cloud/disruption";

/// Each with its resource version. Those are etcd's revisions, which order the changes of all kinds.
type Changes = Arc<Mutex<Vec<(u64, Change)>>>;
/// Takes a name, and the object unless it is gone.
type Reader = fn(String, Option<&Value>) -> Option<Change>;

pub struct Recorder {
    began: (Instant, Timestamp),
    changes: Changes,
    _watches: JoinSet<()>,
}

impl Recorder {
    pub fn start(sandbox: &Sandbox) -> Self {
        let kinds: [(&str, &str, &str, Reader); 5] = [
            ("karpenter.hetzner.cloud", "HCloudNodeClass", "hcloudnodeclasses", |name, class| {
                Some(Change::Class(name, edition_of_class(class?)))
            }),
            ("karpenter.sh", "NodeClaim", "nodeclaims", |name, claim| Some(Change::Claim(name, claim.map(read_claim)))),
            ("", "Node", "nodes", |name, node| Some(Change::Node(name, node.map(read_node)))),
            ("", "Pod", "pods", |name, pod| {
                let node = pod.filter(|pod| !pod.is_deleting()).and_then(|pod| pod["spec"]["nodeName"].as_str());
                Some(Change::Pod(name, node.map(str::to_owned)))
            }),
            ("", "Pod", "pods", |name, pod| {
                let workload = pod.filter(|pod| pod.is("Ready") && !pod.is_deleting()).and_then(|pod| pod.label("app"));
                Some(Change::Readiness(name, workload.map(str::to_owned)))
            }),
        ];
        let changes = Changes::default();
        let mut watches = JoinSet::new();
        for (group, kind, plural, read) in kinds {
            let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, "v1", kind), plural);
            watches.spawn(follow(Api::all_with(sandbox.client(), &resource), read, changes.clone()));
        }
        Self { began: (Instant::now(), Timestamp::now()), changes, _watches: watches }
    }

    pub fn now(&self) -> Seconds {
        self.seconds(Timestamp::now())
    }

    fn seconds(&self, time: Timestamp) -> Seconds {
        time.duration_since(self.began.1).as_secs_f64()
    }

    pub fn count(&self, matches: impl Fn(&Change) -> bool) -> usize {
        self.changes.lock().iter().filter(|(_, change)| matches(change)).count()
    }

    pub fn changes(&self) -> Vec<Change> {
        let mut changes = self.changes.lock().clone();
        changes.sort_by_key(|(revision, _)| *revision);
        changes.into_iter().map(|(_, change)| change).collect()
    }

    pub fn servers(&self, sandbox: &Sandbox, deleted_by_hand: &[(Seconds, i64)]) -> Vec<Server> {
        let deleted = sandbox.hetzner.deleted();
        let read = |hetzner::Record { time, server }| {
            let by_hand = deleted_by_hand.iter().find(|(_, id)| *id == server.id).map(|(time, _)| (*time, End::ByHand));
            let by_api = deleted.iter().find(|record| record.server.id == server.id).map(|record| {
                let joined = self.count(|change| matches!(change, Change::Node(name, _) if *name == server.name)) > 0;
                // A Node may also be that of the claim's next server.
                let has_successor =
                    sandbox.hetzner.created().iter().any(|it| it.server.name == server.name && it.time > time);
                let never_ran = record.server.status == Status::Off && (!joined || has_successor);
                (self.seconds(record.time), if never_ran { End::Stillborn } else { End::Deleted })
            });
            Server {
                id: server.id,
                claim: server.labels[CLAIM].clone(),
                pool: server.labels[POOL].clone(),
                cores: server.cores,
                hourly: server.hourly,
                edition: edition_of_server(&server),
                created: self.seconds(time),
                end: by_api.or(by_hand),
            }
        };
        sandbox.hetzner.created().into_iter().map(read).collect()
    }

    pub fn calls(&self, sandbox: &Sandbox) -> Vec<Call> {
        let requests = sandbox.hetzner.requests().into_iter();
        requests.map(|it| Call { time: self.seconds(it.time), method: it.method, path: it.path }).collect()
    }

    pub fn writes(&self, controller: &Controller) -> Vec<(Seconds, Write)> {
        let read = |request: &proxy::Request| {
            let write = match (&*request.method, request.resource(), request.subresource()) {
                ("DELETE", "nodeclaims", _) => Write::DeleteClaim,
                ("PATCH", "nodeclaims", "") if request.body["metadata"]["finalizers"] == json!([]) => {
                    Write::ReleaseClaim
                }
                (_, "nodes", _) => Write::Node,
                ("POST", "pods", "eviction") => Write::Evict,
                ("DELETE", "pods", _) => Write::DeletePod,
                _ => return None,
            };
            Some((request.at.duration_since(self.began.0).as_secs_f64(), write(request.name().to_owned())))
        };
        // A conflict is the API server's guard against a stale write, and has changed nothing.
        controller.proxy.writes().iter().filter(|request| request.status != Some(409)).filter_map(read).collect()
    }
}

/// A restart of the API server breaks the watch. The listing that follows fills the moment that it missed.
async fn follow(api: Api<DynamicObject>, read: Reader, changes: Changes) {
    let mut events = watcher(api, watcher::Config::default()).boxed();
    let mut present = BTreeSet::new();
    let mut unlisted = BTreeSet::new();
    let mut latest = 0;
    while let Some(event) = events.next().await {
        let (object, exists) = match event {
            Ok(Event::Apply(object) | Event::InitApply(object)) => (object, true),
            Ok(Event::Delete(object)) => (object, false),
            Ok(Event::Init) => {
                unlisted.append(&mut present);
                latest = changes.lock().iter().map(|(revision, _)| *revision).max().unwrap_or_default();
                continue;
            }
            Ok(Event::InitDone) => {
                let gone = std::mem::take(&mut unlisted).into_iter().filter_map(|name| read(name, None));
                changes.lock().extend(gone.map(|change| (latest, change)));
                continue;
            }
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let revision = object.metadata.resource_version.as_ref().and_then(|it| it.parse().ok()).expect("a revision");
        let object = json!(object);
        let name = object.name().to_owned();
        unlisted.remove(&name);
        if exists {
            present.insert(name.clone());
        } else {
            present.remove(&name);
        }
        changes.lock().extend(read(name, exists.then_some(&object)).map(|change| (revision, change)));
    }
}

pub fn edition_of_class(class: &Value) -> Edition {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Edition { user_data: text(&class["spec"]["userData"]), label: text(&class["spec"]["labels"][EDITION]) }
}

pub fn edition_of_server(server: &hetzner::Server) -> Edition {
    let label = server.labels.get(EDITION).cloned().unwrap_or_default();
    Edition { user_data: server.user_data.clone().unwrap_or_default(), label }
}

fn read_claim(claim: &Value) -> Claim {
    Claim {
        pool: claim.label(POOL).unwrap_or_default().to_owned(),
        server: claim["status"]["providerID"].as_str().and_then(|id| id.strip_prefix("hcloud://")?.parse().ok()),
        is_drifted: claim.is("Drifted"),
        is_deleting: claim.is_deleting(),
    }
}

fn read_node(node: &Value) -> Node {
    let disruption =
        node.annotation(DISRUPTION_RECORD).map(|record| serde_json::from_str(record).expect("the record is JSON"));
    Node { is_ready: node.is("Ready") && !node.is_deleting(), disruption }
}
